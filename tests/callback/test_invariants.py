import copy
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from kit import (
    OBJECTIVES,
    assert_close,
    assert_keeps_what_was_weighted,
    make_data,
    margins,
    prefix_blend,
    train,
)
from scipy.special import expit, softmax

import esagg_callbacks as esagg

every_case = pytest.mark.parametrize(
    ("framework", "task"), [(f, task) for f in OBJECTIVES for task in OBJECTIVES[f]]
)
SCHEDULES = [None, esagg.Every(7), esagg.OnImprovement(), [2, 9, 10], esagg.Geometric(2)]
WEIGHTINGS = ["auto", "stack", "greedy", "softmax", "rank", "uniform", "best", "ema"]
LINKS = {"regression": lambda z: z, "binary": expit, "multiclass": lambda z: softmax(z, axis=1)}


@every_case
@given(
    seed=st.integers(0, 1000),
    rounds=st.integers(10, 50),
    schedule=st.sampled_from(SCHEDULES),
    weighting=st.sampled_from(WEIGHTINGS),
    frame=st.booleans(),
)
def test_predict_recording_prefixes_and_native_model_agree(
    framework, task, seed, rounds, schedule, weighting, frame
):
    data = make_data(task, seed, (200, 100, 50), frame)
    run = train(framework, data, rounds=rounds, schedule=schedule, X_test=data.test.X)
    model = run.aggregate(weighting=weighting)
    assert model.weights.min() >= 0 and model.weights.sum() == pytest.approx(1)
    assert_keeps_what_was_weighted(model, data.valid.X)
    expected = prefix_blend(model, run.booster, data.test.X)
    assert_close(model.predict(data.test.X, raw=True), expected)
    assert_close(model.predict(data.test.X), LINKS[task](expected))
    assert_close(model.test_predictions, LINKS[task](expected))


@every_case
def test_recording_without_stopping_leaves_training_unchanged(framework, task):
    sampling = {
        "lightgbm": {"bagging_fraction": 0.7, "bagging_freq": 1, "feature_fraction": 0.7},
        "xgboost": {"subsample": 0.7, "colsample_bynode": 0.7},
        "catboost": {"rsm": 0.7},
    }[framework]
    data = make_data(task)
    plain = train(framework, data, sampling, 12, callback=None)
    if framework == "xgboost":  # a metric that XGBoost itself computes for us
        sampling["eval_metric"] = "mphe" if task == "regression" else "auc"
    ours = train(framework, data, sampling, 12, X_test=data.test.X, verbose=True)
    ours.aggregate().to_native()
    assert np.array_equal(margins(ours.booster, data.test.X), margins(plain.booster, data.test.X))


@pytest.mark.parametrize("scale", [2.0**-20, 2.0**20])  # 1e-6 and 1e6, but exact in float32
def test_units_of_y_do_not_change_the_weights(framework, scale):
    data, scaled = make_data(), make_data()
    scaled.train.y, scaled.valid.y = data.train.y * scale, data.valid.y * scale
    weights = train(framework, data).aggregate().weights
    if framework == "xgboost" and scale < 1:
        # XGBoost makes no split that gains less than 1e-6, so scale its trees instead.
        recording = train(framework, data).aggregate().recording
        small = esagg.Recording(
            recording.predictions * scale, recording.y * scale, steps=recording.steps
        )
        assert_close(small.weights(), weights, 1e-6)
    else:
        assert_close(train(framework, scaled).aggregate().weights, weights, 1e-4)


@every_case
def test_default_is_never_worse_on_validation_than_the_best_round(framework, task):
    run = train(framework, make_data(task), rounds=80)
    model = run.aggregate()
    (logged,) = run.log.values()
    assert logged.argmin() + 1 in model.rounds and model.rounds[-1] == 80
    assert model.recording.loss_of(model.weights) <= model.recording.losses.min()


def test_stopped_run_still_uses_the_trees_past_the_best_round(framework):
    data = make_data()
    run = train(framework, data, rounds=1000, stop="auto")
    (logged,) = run.log.values()
    best = logged.argmin() + 1
    model = run.aggregate(weighting="uniform")
    assert model.rounds[-1] == len(logged) == 2 * best + 50
    whole = train(framework, data, rounds=len(logged), callback=None).booster
    assert_close(model.predict(data.test.X), prefix_blend(model, whole, data.test.X))
    if framework == "lightgbm":
        assert run.booster.best_iteration == run.booster.num_trees() == best
        assert run.booster.best_score["valid"]["l2"] == logged.min()
    elif framework == "xgboost":
        assert (run.booster.best_iteration, run.booster.best_score) == (best - 1, logged.min())


def test_test_rows_influence_nothing(framework):
    data = make_data()
    models = [
        train(framework, data, rounds=300, stop="auto", X_test=X).aggregate()
        for X in (None, data.test.X, data.test.X * 100)
    ]
    assert models[0].test_predictions is None
    assert all(np.array_equal(model.weights, models[0].weights) for model in models)


@every_case
def test_aggregate_without_a_callback_matches_the_callback(framework, task):
    data = make_data(task)
    run = train(framework, data)
    after = esagg.aggregate(run.booster, data.valid.X, data.valid.y, X_test=data.test.X)
    assert np.array_equal(after.rounds, run.aggregate().rounds)
    assert_close(after.test_predictions, run.aggregate().predict(data.test.X), 1e-4)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda cb: pickle.loads(pickle.dumps(cb))])
def test_callback_survives_copying_and_pickling(framework, duplicate):
    data = make_data("binary")
    run = train(framework, data, rounds=300, stop="auto", X_test=data.test.X)
    twin = duplicate(run.callback)
    options = {"X_valid": data.valid.X} if framework == "catboost" else {}
    model = twin.aggregate(run.booster, **options)
    assert_close(model.predict(data.test.X), run.aggregate().test_predictions)
    if duplicate is copy.deepcopy:
        assert_close(model.test_predictions, run.aggregate().predict(data.test.X))
