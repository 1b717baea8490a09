"""With `in_place=True`, what the framework returns is the blend."""

import copy
import pickle
import warnings

import lightgbm as lgb
import numpy as np
import pytest
import xgboost as xgb
from kit import (
    BASE,
    XGBOOST,
    assert_close,
    learner,
    make_callback,
    make_data,
    margins,
    native_data,
    pairs,
    parts,
    train,
)
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV

import esagg_callbacks as esagg

MODELS = [
    ("lightgbm", {"boosting": "dart"}),
    ("lightgbm", {"boosting": "rf", "bagging_freq": 1, "bagging_fraction": 0.5}),
    ("lightgbm", {"linear_tree": True}),
    ("xgboost", {"booster": "dart", "rate_drop": 0.2}),
    ("xgboost", {"num_parallel_tree": 2, "subsample": 0.7, "base_score": 3}),
]


def reloaded(booster):
    if isinstance(booster, lgb.Booster):
        return lgb.Booster(model_str=booster.model_to_string())
    return xgb.Booster(model_file=booster.save_raw("json"))


def fit_wrapper(framework, data, task, callback, **params):
    valid = [(data.valid.X, data.valid.y)]
    if framework == "lightgbm":
        wrapper = learner(framework, task, verbose=-1, **params)
        return wrapper.fit(data.train.X, data.train.y, eval_set=valid, callbacks=[callback])
    wrapper = learner(framework, task, callbacks=[callback], enable_categorical=True, **params)
    return wrapper.fit(data.train.X, data.train.y, eval_set=valid, verbose=False)


@pytest.mark.parametrize(
    "options",
    [
        {"rounds": 300, "stop": esagg.Patience(8)},
        {"stop": "auto"},
        {"rounds": 20, "stop": None},
        {"rounds": 20, "online": True},
        {"rounds": 20, "schedule": [3, 6, 10], "weighting": "uniform"},
    ],
)
def test_the_booster_is_the_blend(live_framework, task, options):
    data = make_data(task, rows=(200, 150, 50), frame=True)
    expected = train(live_framework, data, **options).aggregate()
    run = train(live_framework, data, in_place=True, **options)
    wanted = expected.predict(data.test.X, raw=True)
    for booster in run.booster, reloaded(run.booster), pickle.loads(pickle.dumps(run.booster)):
        assert_close(margins(booster, data.test.X), wanted)
    assert (
        run.booster.best_iteration + (live_framework == "xgboost") == expected.members[0].n_rounds
    )
    for callback in run.callback, pickle.loads(pickle.dumps(run.callback)):
        for model in callback.aggregate(), callback.aggregate(reloaded(run.booster)):
            assert_close(model.predict(data.test.X, raw=True), wanted)


@pytest.mark.parametrize(("framework", "params"), MODELS)
def test_other_kinds_of_model(framework, params):
    data = make_data()
    expected = train(framework, data, params).aggregate().predict(data.test.X)
    run = train(framework, data, params, in_place=True)
    assert_close(margins(run.booster, data.test.X), expected)
    assert_close(run.callback.aggregate(run.booster).predict(data.test.X), expected)


def test_offsets_and_inherited_trees(live_framework):
    data, name = make_data(), "init_model" if live_framework == "lightgbm" else "xgb_model"
    start = train(live_framework, data, rounds=10, in_place=True).booster
    warm = [train(live_framework, data, fit={name: start}, in_place=flag) for flag in (False, True)]
    assert_close(margins(warm[1].booster, data.test.X), warm[0].aggregate().predict(data.test.X))
    for part in parts(data):
        part.offset = part.X[:, 0]
    run = train(live_framework, data, in_place=True)
    if live_framework == "lightgbm":
        found = run.booster.predict(data.test.X) + data.test.offset
    else:
        found = run.booster.predict(native_data("xgboost", data.test))
    assert_close(found, run.aggregate().predict(data.test.X, offset=data.test.offset))


def test_the_wrapper_is_the_blend(live_framework, task):
    data = make_data(task, frame=True)
    if live_framework == "lightgbm" and task != "regression":
        for part in parts(data):
            part.y = np.array(["low", "mid", "high"])[part.y]
    callback = make_callback(live_framework, None, in_place=True)
    wrapper = fit_wrapper(live_framework, data, task, callback, n_estimators=300)
    model, X = callback.aggregate(wrapper), data.test.X
    assert (model.weights > 0).sum() > 1
    for each in wrapper, pickle.loads(pickle.dumps(wrapper)):
        if task == "regression":
            assert_close(each.predict(X), model.predict(X))
        else:
            assert_close(each.predict_proba(X), model.predict_proba(X))
            assert (each.predict(X) == model.predict_label(X)).all()
    assert clone(callback).in_place and copy.deepcopy(callback).in_place


@pytest.mark.skipif(XGBOOST < (2, 2), reason="its wrapper predates scikit-learn's tags")
def test_a_search_scores_and_keeps_blends():
    data = make_data()
    wrapper = learner("xgboost", callbacks=[esagg.XGBoostCallback(in_place=True)])
    search = GridSearchCV(wrapper, {"max_depth": [2, 5]}, cv=2)
    search.fit(data.train.X, data.train.y, eval_set=[pairs(data)[1]], verbose=False)
    model = search.best_estimator_.callbacks[0].aggregate()
    assert_close(search.predict(data.test.X), model.predict(data.test.X))


@pytest.mark.parametrize("order", [0, 99])
def test_a_run_that_the_users_own_callback_stops(live_framework, order):
    def stopper(env):
        if env.iteration == 24:
            raise lgb.callback.EarlyStopException(3, env.evaluation_result_list)

    class Stopper(xgb.callback.TrainingCallback):
        def after_iteration(self, model, epoch, log):
            return epoch == 24

    data, stopper.order = make_data(), order
    other = stopper if live_framework == "lightgbm" else Stopper()
    run = train(
        live_framework,
        data,
        in_place=True,
        beside=lambda ours: [*ours, other] if order else [other, *ours],
    )
    expected = train(live_framework, data, rounds=25).aggregate()
    assert_close(margins(run.booster, data.test.X), expected.predict(data.test.X))


def test_what_cannot_be_done_in_place_is_refused_in_the_first_round():
    data, seen = make_data(), []
    rows = data.train.X, data.train.y
    ours = {name: [make_callback(name, None, in_place=True)] for name in ("lightgbm", "xgboost")}

    def metric(p, _):
        seen.append(1)
        return "m", 0.0, False

    for message, call in [
        (
            "cv",
            lambda: lgb.cv(
                BASE["lightgbm"], lgb.Dataset(*rows), stratified=False, callbacks=ours["lightgbm"]
            ),
        ),
        ("cv", lambda: xgb.cv({}, xgb.DMatrix(*rows), callbacks=ours["xgboost"])),
        ("stop=", lambda: train("xgboost", data, in_place=True, fit={"early_stopping_rounds": 5})),
        (
            "stop=",
            lambda: train(
                "lightgbm", data, {"early_stopping_round": 5}, in_place=True, fit={"feval": metric}
            ),
        ),
        (
            "init_model",
            lambda: train("lightgbm", data, in_place=True, fit={"keep_training_booster": True}),
        ),
    ]:
        with pytest.raises(esagg.UnsupportedError, match=message):
            call()
    assert len(seen) == 1


def test_a_weighting_that_fails_does_not_cost_the_run(live_framework):
    data, stop = make_data(), esagg.Patience(5)
    with pytest.warns(esagg.AggregationWarning, match="is not the blend: division by zero"):
        run = train(live_framework, data, in_place=True, stop=stop, weighting=lambda _: 1 / 0)
    plain = train(live_framework, data, stop=stop)
    assert run.booster.best_iteration == plain.booster.best_iteration
    assert_close(margins(run.booster, data.test.X), margins(plain.booster, data.test.X))
    assert_close(run.aggregate(weighting="auto").weights, plain.aggregate().weights)


def test_a_taper_is_never_applied_twice_in_silence(live_framework):
    data = make_data()
    run = train(live_framework, data, in_place=True, weighting="uniform")
    model, valid = run.aggregate(), pairs(data)[1]
    for booster in run.booster, reloaded(run.booster), pickle.loads(pickle.dumps(run.booster)):
        with pytest.raises(esagg.UnsupportedError, match="taper it twice"):
            esagg.AggregatedBooster(booster, model.rounds, model.weights)
        with pytest.warns(esagg.AggregationWarning, match="a blend already"):
            again = esagg.aggregate(booster, *valid)
    other = train(live_framework, make_data(seed=1), in_place=True, weighting="uniform")
    with pytest.raises(ValueError, match="another run"):
        run.callback.aggregate(other.booster)
    with warnings.catch_warnings():
        warnings.simplefilter("error", esagg.AggregationWarning)
        esagg.aggregate(model.to_native(), *valid)
    assert again.recording.losses[-1] == pytest.approx(model.recording.loss_of(model.weights), 1e-5)


@pytest.mark.parametrize("operation", [esagg.refine, esagg.refit])
def test_the_blend_is_refined_as_its_saved_aggregate_is(live_framework, operation):
    data = make_data()
    run = train(live_framework, data, in_place=True)
    saved = pickle.loads(pickle.dumps(run.aggregate()))
    found, expected = (operation(each, *pairs(data)) for each in (run.booster, saved))
    assert_close(found.predict(data.test.X), expected.predict(data.test.X))


def test_validation_features_still_make_saturated_margins_exact():
    data = make_data("binary")
    params = {"learning_rate": 3, "min_sum_hessian_in_leaf": 0}
    runs = [train("lightgbm", data, params, in_place=flag) for flag in (False, True)]
    assert runs[1].callback.recording.inexact.any()
    expected, found = (run.aggregate(X_valid=data.valid.X).recording for run in runs)
    assert_close(found.predictions, expected.predictions)
    assert not found.inexact.any()
