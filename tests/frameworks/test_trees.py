"""Kinds of model, above all those where a prefix of the final model is not an earlier model."""

import pickle

import catboost
import lightgbm as lgb
import numpy as np
import pandas as pd
import pytest
import xgboost as xgb
from kit import (
    BASE,
    assert_close,
    assert_keeps_what_was_weighted,
    make_data,
    margins,
    parts,
    train,
)

import esagg_callbacks as esagg

FOREST = {"boosting": "rf", "bagging_fraction": 0.6, "bagging_freq": 1}
DART = {
    "lightgbm": {"boosting_type": "dart", "drop_rate": 0.3},
    "xgboost": {"booster": "dart", "rate_drop": 0.3},
}
KINDS = [
    *DART.items(),
    ("lightgbm", DART["lightgbm"] | {"xgboost_dart_mode": True, "linear_tree": True}),
    ("lightgbm", FOREST),
    ("lightgbm", {"data_sample_strategy": "goss"}),
    ("lightgbm", {"linear_tree": True, "linear_lambda": 1}),
    ("xgboost", {"num_parallel_tree": 3, "subsample": 0.7}),
    ("xgboost", DART["xgboost"] | {"num_parallel_tree": 2}),
    ("catboost", {"grow_policy": "Depthwise"}),
    ("catboost", {"grow_policy": "Lossguide"}),
    ("catboost", {"boosting_type": "Ordered"}),
    ("catboost", {"model_shrink_rate": 0.05}),
    ("catboost", {"model_shrink_rate": 0.3, "model_shrink_mode": "Decreasing"}),
    ("catboost", {"posterior_sampling": True}),
]
pytestmark = pytest.mark.filterwarnings("ignore:.*booster=dart")


def true_margins(framework, data, params, rounds, X):
    """From a run that really ends at `rounds`."""
    booster = train(framework, data, params, rounds, callback=None).booster
    return margins(booster, X) / (rounds if params is FOREST else 1)


@pytest.mark.parametrize("task", ["regression", "multiclass"])
@pytest.mark.parametrize(("framework", "params"), KINDS, ids=str)
def test_checkpoints_are_the_models_of_shorter_runs(framework, params, task):
    data, rounds = make_data(task, rows=(250, 150, 50)), [3, 7, 12]
    data.train.y, data.valid.y = (part.y + 5 * (task == "regression") for part in parts(data)[:2])
    run = train(framework, data, params, 15, schedule=rounds, X_test=data.test.X)
    model = run.aggregate(weighting=lambda recording: [0.2, 0.3, 0.5])
    assert_keeps_what_was_weighted(model, data.valid.X)
    assert_close(model.test_predictions, model.predict(data.test.X))
    (logged,) = run.log.values()
    losses = model.recording.losses
    assert_close(
        np.sqrt(losses) if {"rmse", "RMSE"} & set(run.log) else losses, logged[np.array(rounds) - 1]
    )
    if framework != "catboost":  # whose random stream depends on the planned total
        truths = [true_margins(framework, data, params, r, data.test.X) for r in rounds]
        assert_close(model.predict(data.test.X, raw=True), np.tensordot(model.weights, truths, 1))
        plain = train(framework, data, params, 15, callback=None).booster
        assert np.array_equal(margins(plain, data.test.X), margins(run.booster, data.test.X))
    mixed = run.aggregate(weighting="uniform", blend="response")
    assert_close(pickle.loads(pickle.dumps(mixed)).predict(data.test.X), mixed.test_predictions)


def test_dart_stops_and_needs_the_callback(live_framework):
    data = make_data()
    run = train(live_framework, data, DART[live_framework], 400, stop=esagg.Patience(15))
    model = run.aggregate()
    assert model.rounds[-1] < 400
    assert_keeps_what_was_weighted(model, data.valid.X)
    with pytest.raises(ValueError, match=r"DART.*callback"):
        esagg.aggregate(run.booster, data.valid.X, data.valid.y)
    with pytest.raises(ValueError, match="DART"):
        esagg.AggregatedBooster(run.booster, [1, 2], [1, 1])


def test_gblinear_is_refused():
    with pytest.raises(ValueError, match="gblinear"):
        train("xgboost", make_data(), {"booster": "gblinear", "max_depth": None})


def test_xgboost_missing_value_is_remembered(tmp_path):
    data = make_data()
    for part in parts(data):
        part.X = np.where(part.X > 0.8, -999.0, part.X)
    matrices = [xgb.DMatrix(part.X, part.y, missing=-999.0) for part in parts(data)]
    callback = esagg.XGBoostCallback(matrices[1])
    booster = xgb.train(BASE["xgboost"], matrices[0], 30, callbacks=[callback])
    wrapper = xgb.XGBRegressor(n_estimators=30, missing=-999.0).fit(data.train.X, data.train.y)
    callback.aggregate().save(tmp_path / "model")
    for model in (
        esagg.AggregatedBooster.load(tmp_path / "model"),
        esagg.aggregate(booster, matrices[1]),
        esagg.aggregate(wrapper, data.valid.X, data.valid.y),
    ):
        assert_close(model.predict(data.test.X), margins(model.to_native(), matrices[2]))


@pytest.mark.filterwarnings("ignore:CatBoost kept")
@pytest.mark.parametrize("use_best_model", [False, True])
def test_catboost_monotone_constraints_hold_and_match_the_log(use_best_model):
    data = make_data()
    data.train.y, data.valid.y = data.train.y + 5, data.valid.y + 5
    params = {"monotone_constraints": [1, 0, 0, 0, 0], "use_best_model": use_best_model}
    run = train("catboost", data, params, 150)
    model = run.aggregate()
    assert_close(np.sqrt(model.recording.losses), run.log["RMSE"][model.rounds - 1])
    assert_keeps_what_was_weighted(model, data.valid.X)
    assert (model.predict(data.test.X + np.eye(5)[0]) >= model.predict(data.test.X) - 1e-12).all()
    if use_best_model:
        assert run.booster.tree_count_ < 150
        with pytest.raises(ValueError, match="use_best_model=False"):
            esagg.aggregate(run.booster, data.valid.X, data.valid.y)


def test_catboost_text_and_categorical_features_fold():
    data = make_data("binary", frame=True)
    pools = []
    for part in parts(data):
        words = np.where(part.X["größe"] > 0, "fine good day", "poor bad day")
        part.X = pd.concat([part.X, pd.Series(words, part.X.index, object, "note")], axis=1)
        pools.append(catboost.Pool(part.X, part.y, cat_features=["colour"], text_features=["note"]))
    callback = esagg.CatBoostCallback(pools[1])
    booster = catboost.CatBoostClassifier(15, **BASE["catboost"])
    booster.fit(pools[0], eval_set=pools[1], callbacks=[callback])
    model = callback.aggregate(booster, weighting="uniform")
    assert_keeps_what_was_weighted(model, data.valid.X)
    assert_close(model.predict_proba(data.test.X), model.to_native().predict_proba(pools[2]))


def test_lightgbm_rounds_that_add_no_tree_are_merged():
    data = make_data()
    params = {"min_gain_to_split": 8, "feature_fraction": 0.3}
    run = train("lightgbm", data, params, 200, schedule=esagg.Every(1))
    model = run.aggregate(weighting="uniform")
    assert model.rounds.tolist() == list(range(1, run.booster.current_iteration() + 1))
    assert model.rounds[-1] < 100
    assert_keeps_what_was_weighted(model, data.valid.X)
    stalled = train("lightgbm", data, {"min_gain_to_split": 1e9}, 200, stop="auto")
    assert len(stalled.log["l2"]) < 60
    assert_close(stalled.aggregate().predict(data.test.X), stalled.booster.predict(data.test.X))


@pytest.mark.parametrize("task", ["binary", "multiclass"])
def test_lightgbm_blocks_predict_what_one_call_does(task):
    from scipy import sparse

    data = make_data(task, rows=(2000, 300, 5000))
    run = train("lightgbm", data, {"num_leaves": 63, "learning_rate": 0.02}, 120)
    model = run.aggregate(weighting="uniform")
    expected = lgb.Booster.predict(model.to_native(), data.test.X)
    assert len(model.members[0].tapered._blocks.boosters[0]) > 2
    for X in (data.test.X, sparse.csc_matrix(data.test.X), pd.DataFrame(data.test.X)):
        assert_close(model.predict(X), expected, 1e-12)
