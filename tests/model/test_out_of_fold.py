import pickle

import lightgbm as lgb
import numpy as np
import pytest
import xgboost as xgb
from kit import (
    BASE,
    OBJECTIVES,
    assert_close,
    learner,
    make_callback,
    make_data,
    margins,
    native_data,
    train,
)
from scipy.special import expit
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import KFold, RepeatedKFold, ShuffleSplit, TimeSeriesSplit

import esagg_callbacks as esagg

ROUNDS = [2, 10, 30]


def cross_validate(framework, data, params=None, options=None, **arguments):
    """The callback, and each fold's booster with the rows that it validated.

    The rows' weights differ in their last digits, which is how those are recognised.
    """
    rows, seen = data.train, []
    weight = (1 + np.arange(len(rows.y)) * 2.0**-20).astype(np.float32)
    callback = make_callback(framework, None, schedule=ROUNDS, stop=None, **options or {})
    params = BASE[framework] | OBJECTIVES[framework][data.kind] | (params or {})
    if framework == "lightgbm":
        dataset, arguments = (
            lgb.Dataset(rows.X, rows.y, weight=weight),
            {"stratified": False} | arguments,
        )
        result = lgb.cv(
            params, dataset, 30, callbacks=[callback], return_cvbooster=True, **arguments
        )
        seen = [(each, each.valid_sets[0]) for each in result["cvbooster"].boosters]
    else:

        class Keep(xgb.callback.TrainingCallback):
            def after_training(self, model):
                seen.extend((fold.bst, fold.dtest) for fold in model.cvfolds)
                return model

        matrix = xgb.DMatrix(rows.X, rows.y, weight=weight)
        xgb.cv(params, matrix, 30, callbacks=[callback, Keep()], **arguments)
    return callback, [(booster, weight.searchsorted(valid.get_weight())) for booster, valid in seen]


def expected_margins(data, folds):
    X, y = data.train.X, data.train.y
    staged = [np.array([margins(booster, X[rows], r) for r in ROUNDS]) for booster, rows in folds]
    pooled, places = np.concatenate(staged, axis=1), np.concatenate([rows for _, rows in folds])
    loss = "squared_error" if data.kind == "regression" else "log_loss"
    found = np.full((len(folds), len(y), *pooled.shape[2:]), np.nan)
    for result, own, (_, rows) in zip(found, staged, folds, strict=True):
        rest = ~np.isin(places, rows)
        others = esagg.Recording(pooled[:, rest], y[places[rest]], loss=loss, raw=True)
        result[rows] = np.tensordot(others.weights("stack"), own, 1)
    return np.ma.masked_invalid(found).mean(axis=0).filled(np.nan)


@pytest.mark.parametrize(
    "arguments",
    [
        {"nfold": 3, "seed": 5},
        {"nfold": 4, "shuffle": False},
        {"nfold": 3, "stratified": True},
        {"folds": TimeSeriesSplit(3)},
        {"folds": RepeatedKFold(n_splits=2, n_repeats=2, random_state=0)},
        {"folds": list(ShuffleSplit(3, test_size=0.3, random_state=0).split(range(500)))},
    ],
)
def test_each_fold_is_blended_with_the_weights_of_the_others(live_framework, arguments):
    data = make_data("binary")
    callback, folds = cross_validate(live_framework, data, **arguments)
    found = callback.aggregate(weighting="stack").oof_predictions
    assert_close(found, expit(expected_margins(data, folds)), 2e-3)


def test_the_shape_is_that_of_predict(live_framework, task):
    data = make_data(task)
    callback, folds = cross_validate(live_framework, data, folds=TimeSeriesSplit(4))
    for blend in ["margin", "response"] + ["vote"] * (task != "regression"):
        model = callback.aggregate(weighting="best", blend=blend)
        found = model.oof_predictions
        assert found.shape == model.predict(data.train.X).shape
        assert np.isnan(found[:100]).all() and np.isfinite(found[100:]).all()
    model = callback.aggregate(weighting="stack")
    assert_close(
        model.oof_predictions, model.recipe.objective.link(expected_margins(data, folds)), 2e-3
    )


def test_queries_come_back_in_their_order(live_framework):
    rows, callback = make_data("relevance").train, make_callback(live_framework, None, stop=None)
    if live_framework == "lightgbm":
        params = BASE["lightgbm"] | {"objective": "lambdarank"}
        lgb.cv(params, lgb.Dataset(rows.X, rows.y, group=[20] * 25), 15, callbacks=[callback])
    else:
        matrix = xgb.DMatrix(rows.X, rows.y, group=[20] * 25)
        xgb.cv({"objective": "rank:ndcg"}, matrix, 15, callbacks=[callback])
    assert np.corrcoef(callback.aggregate().oof_predictions, rows.y)[0, 1] > 0.5


@pytest.mark.parametrize(
    ("kind", "objective"), [("multioutput", "reg:squarederror"), ("interval", "survival:aft")]
)
def test_xgboost_labels_with_several_columns(kind, objective):
    rows, callback = make_data(kind).train, esagg.XGBoostCallback()
    xgb.cv({"objective": objective}, native_data("xgboost", rows), 15, callbacks=[callback])
    found = callback.aggregate().oof_predictions
    assert np.corrcoef(found.reshape(500, -1)[:, 0], rows.y[:, 0])[0, 1] > 0.5


def test_combined_and_averaged_runs_have_them(live_framework):
    data = make_data()
    a, b, other_folds = (
        cross_validate(live_framework, data, {"max_depth": depth}, nfold=4, seed=seed)[
            0
        ].aggregate()
        for depth, seed in ((1, 0), (4, 0), (4, 1))
    )
    assert np.corrcoef(esagg.combine([a, b]).oof_predictions, b.oof_predictions)[0, 1] > 0.9
    mean = esagg.average([a, other_folds], [1, 3]).oof_predictions
    assert_close(mean, (a.oof_predictions + 3 * other_folds.oof_predictions) / 4)
    holdout = train(live_framework, data).aggregate()
    for model in holdout, esagg.average([a, holdout]), pickle.loads(pickle.dumps(a)):
        assert model.oof_predictions is None


def test_folds_that_cannot_be_told_are_not_guessed():
    data = make_data()
    restless = KFold(3, shuffle=True, random_state=np.random.RandomState(0))

    def rebuilt(_, __, params):
        trained = lgb.Dataset(data.train.X, data.train.y)
        return trained, trained.create_valid(data.valid.X, data.valid.y, np.arange(1, 301)), params

    for callback, _ in [
        cross_validate("xgboost", data, folds=restless),
        cross_validate("lightgbm", data, nfold=2, fpreproc=rebuilt),
    ]:
        model = callback.aggregate()
        assert np.corrcoef(model.predict(data.test.X), data.test.y)[0, 1] > 0.6
        with pytest.raises(esagg.MissingRowsError, match="folds= as a list"):
            _ = model.oof_predictions


@pytest.mark.parametrize("refit", [False, True])
@pytest.mark.parametrize("cv", [3, ShuffleSplit(1, test_size=0.5, random_state=0)])
@pytest.mark.parametrize("member", [None, "catboost"])
@pytest.mark.usefixtures("few_rounds")
def test_an_estimator_has_them_in_the_order_of_its_rows(member, cv, refit):
    rows = make_data("binary").train
    member = member and learner(member, "binary", verbose=False, allow_writing_files=False)
    estimator = esagg.AggregatedClassifier(member, cv=cv, refit=refit, random_state=0)
    found = estimator.fit(rows.X, np.array(["no", "yes"])[rows.y]).oof_predictions
    known = np.isfinite(found)
    assert known.sum() == (500 if cv == 3 else 250)
    seen = roc_auc_score(rows.y, estimator.predict_proba(rows.X)[:, 1])
    assert 0.78 < roc_auc_score(rows.y[known], found[known]) < seen - 0.01
    assert pickle.loads(pickle.dumps(estimator)).oof_predictions is None


@pytest.mark.usefixtures("few_rounds")
def test_an_estimator_without_cv_has_none():
    rows = make_data().train
    assert esagg.AggregatedRegressor().fit(rows.X, rows.y).oof_predictions is None
