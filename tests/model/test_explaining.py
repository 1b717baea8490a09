import copy
import pickle

import numpy as np
import pytest
from kit import assert_close, containers, learner, make_data, pairs, parts, train
from scipy import sparse
from sklearn.exceptions import NotFittedError
from sklearn.feature_selection import RFE, SelectFromModel

import esagg_callbacks as esagg

FRAMEWORKS = ("lightgbm", "xgboost", "catboost")


def own_importances(framework, booster, rounds):
    if framework == "lightgbm":
        return booster.feature_importance("gain", iteration=rounds)
    if framework == "xgboost":
        gains = booster[:rounds].get_score(importance_type="total_gain")
        return np.array([gains.get(f"f{place}", 0) for place in range(5)])
    (booster := booster.copy()).shrink(rounds)
    return booster.get_feature_importance()


def test_importances_follow_the_weights(framework, task):
    booster = train(framework, make_data(task), callback=None).booster
    first, last = (own_importances(framework, booster, rounds) for rounds in (2, 40))
    cases = [([1, 0], first), ([0, 1], last)]
    if framework != "catboost":  # whose measure is not a sum over trees
        cases.append(([3, 1], 3 * first + last))
    for weights, expected in cases:
        model = esagg.AggregatedBooster(booster, [2, 40], weights)
        for each in model, pickle.loads(pickle.dumps(model)):
            assert_close(each.feature_importances_, expected / expected.sum(), 1e-4)


def test_every_kind_of_model_is_explained(framework, task):
    data = make_data(task, frame=True)
    model, X = train(framework, data, rounds=12).aggregate(), data.test.X[:20]
    for each in [
        model,
        esagg.refine(model, *containers(framework, data)),
        esagg.refit(model, *pairs(data)),
        model.distill(data.train.X, max_rounds=10),
    ]:
        values = each.feature_importances_
        assert values.sum() == pytest.approx(1) and values[0] > 2 * values[4]
        assert_close(each.shap_values(X).sum(axis=-1), each.predict(X, raw=True), 1e-4)
    assert model.shap_values(X[:0]).shape == (0, *model.shap_values(X).shape[1:])


def test_members_of_all_frameworks_line_up_by_name(task):
    data = make_data(task, frame=True)
    X, orders = data.test.X[:20], [[0, 1, 2, 3, 4, 5], [5, 3, 2, 1, 0, 4], [2, 1, 0]]
    models, importances, values = [], np.zeros(6), 0
    for framework, order in zip(FRAMEWORKS, orders, strict=True):
        own = copy.deepcopy(data)
        for part in parts(own):
            part.X = part.X.iloc[:, order]
        models.append(train(framework, own).aggregate())
        importances[order] += models[-1].feature_importances_ / 3
        values += models[-1].shap_values(X)[..., order.index(1)] / 3
    model = esagg.average(models)
    assert_close(model.feature_importances_, importances)
    assert_close(model.shap_values(X)[..., 1], values)
    assert_close(model.shap_values(X).sum(axis=-1), model.predict(X, raw=True), 1e-4)


def test_shap_values_leave_out_the_offset(framework):
    data = make_data()
    for part in parts(data):
        part.offset = part.X[:, 0]
    model = train(framework, data).aggregate()
    for X in data.test.X, containers(framework, data)[1]:
        expected = (
            model.predict(X, offset=0) if X is data.test.X else model.predict(X) - data.valid.offset
        )
        assert_close(model.shap_values(X).sum(axis=1), expected, 1e-4)


def test_sparse_rows_are_explained_as_they_are_predicted(framework, task):
    data = make_data(task)
    for part in parts(data):
        part.X = sparse.csr_matrix(part.X * (part.X > -0.5))
    model = train(framework, data).aggregate()
    assert_close(
        model.shap_values(data.test.X).sum(axis=-1), model.predict(data.test.X, raw=True), 1e-4
    )


def test_what_has_no_shap_values_is_refused():
    data = make_data("binary")
    with pytest.raises(esagg.UnsupportedError, match="blend="):
        train("xgboost", data).aggregate(blend="vote").shap_values(data.test.X)
    uncertain = train("catboost", data, {"loss_function": "RMSEWithUncertainty"}).aggregate()
    with pytest.raises(esagg.UnsupportedError, match="every output"):
        uncertain.shap_values(data.test.X)
    with pytest.raises(esagg.UnsupportedError, match="linear_tree"):
        train("lightgbm", data, {"linear_tree": True}).aggregate().shap_values(data.test.X)


def test_a_model_without_splits_has_no_important_feature(live_framework):
    params = {"min_gain_to_split" if live_framework == "lightgbm" else "gamma": 1e9}
    assert not train(live_framework, make_data(), params).aggregate().feature_importances_.any()


def test_estimators_select_features():
    data = make_data()
    members = [learner("lightgbm", verbose=-1), learner("xgboost")]
    estimator = esagg.AggregatedRegressor(members, random_state=0)
    with pytest.raises(NotFittedError):
        _ = estimator.feature_importances_
    for selector in (
        SelectFromModel(estimator, threshold=0.15),
        RFE(estimator, n_features_to_select=2, step=3),
    ):
        assert selector.fit(data.train.X, data.train.y).get_support(indices=True).tolist() == [0, 1]
