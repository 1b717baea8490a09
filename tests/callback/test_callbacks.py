import logging
import threading
import tracemalloc

import catboost
import lightgbm as lgb
import numpy as np
import pytest
import xgboost as xgb
from kit import (
    BASE,
    XGBOOST,
    assert_close,
    assert_keeps_what_was_weighted,
    make_callback,
    make_data,
    native_data,
    prefix_blend,
    refused,
    train,
)

import esagg_callbacks as esagg


def each_round(framework, action):
    """A callback of the user's that calls `action(completed rounds)`."""
    if framework == "lightgbm":

        def callback(env):
            action(env.iteration + 1)

        callback.order = 40
        return callback

    class Callback(xgb.callback.TrainingCallback if framework == "xgboost" else object):
        def after_iteration(self, model, epoch=None, evals_log=None):
            action(model.iteration if epoch is None else epoch + 1)
            return epoch is None

    return Callback()


def fit_with_sets(framework, callback, train_set, sets):
    if framework == "lightgbm":
        return lgb.train(
            BASE[framework], train_set, 9, list(sets.values()), list(sets), callbacks=[callback]
        )
    if framework == "xgboost":
        evals = [(data, name) for name, data in sets.items()]
        return xgb.train({}, train_set, 9, evals=evals, callbacks=[callback], verbose_eval=False)
    model = catboost.CatBoostRegressor(9, **BASE[framework])
    return model.fit(train_set, eval_set=list(sets.values()) or None, callbacks=[callback])


def test_no_validation_set_is_refused(framework):
    data = make_data()
    callback = make_callback(framework, native_data(framework, data.valid))
    with refused("no validation set"):
        fit_with_sets(framework, callback, native_data(framework, data.train), {})


@pytest.mark.parametrize("rebuilt", [False, True])
def test_training_set_never_gives_the_weights(framework, rebuilt):
    data = make_data()
    train_set = native_data(framework, data.train)
    listed = native_data(framework, data.train, train_set) if rebuilt else train_set
    with refused("Only the training set"):
        fit_with_sets(framework, make_callback(framework, listed), train_set, {"a": listed})


def test_rows_that_only_share_their_labels_with_training_are_accepted(framework):
    data = make_data(rows=(300, 300, 10))
    data.valid.y = data.train.y
    assert_keeps_what_was_weighted(train(framework, data).aggregate(), data.valid.X)


def test_several_sets_need_a_name_and_are_listed(live_framework):
    data = make_data()
    train_set = native_data(live_framework, data.train)
    sets = {"train": train_set} | {
        name: native_data(live_framework, part, train_set)
        for name, part in (("first", data.valid), ("second", data.test))
    }
    with pytest.raises(ValueError, match=r"\['first', 'second'\].*valid_name"):
        fit_with_sets(live_framework, make_callback(live_framework, None), train_set, sets)
    with pytest.raises(ValueError, match=r"'third' is not among.*first"):
        fit_with_sets(
            live_framework, make_callback(live_framework, None, valid_name="third"), train_set, sets
        )
    callback = make_callback(live_framework, None, valid_name="second")
    fit_with_sets(live_framework, callback, train_set, sets)
    assert_keeps_what_was_weighted(callback.aggregate(), data.test.X)


@pytest.mark.parametrize("rows", [np.empty((0, 5)), np.ones((4, 3))])
def test_unusable_test_rows_are_refused_in_the_first_round(framework, rows):
    seen = []
    spy = each_round(framework, seen.append)
    with refused(r"X_test cannot be used: .*(no rows|3 features)"):
        train(framework, make_data(), X_test=rows, beside=lambda ours: [*ours, spy])
    assert seen in ([], [1])


@pytest.mark.parametrize(
    "options",
    [
        {"schedule": "often"},
        {"schedule": []},
        {"schedule": [0, 5]},
        {"stop": 50},
        {"weighting": "mean"},
        {"loss": "nope"},
        {"metric": "nope"},
        {"metric": lambda y, p: 0},
        {"metric": "auc", "maximize": False},
        {"memory_limit": 0},
        {"online": True, "weighting": "stack"},
        {"online": True, "weighting": "softmax"},
    ],
)
def test_senseless_options_are_refused_before_training(options):
    with pytest.raises(ValueError, match=list(options)[-1]):
        esagg.LightGBMCallback(**options)


def test_aggregate_before_training_is_refused(framework):
    with pytest.raises(ValueError, match="nothing to aggregate yet"):
        make_callback(framework, native_data(framework, make_data().valid)).aggregate()


def test_schedule_beyond_the_run_loses_no_training(framework):
    run = train(framework, make_data(), rounds=10, schedule=[50])
    with pytest.raises(ValueError, match="schedule"):
        run.aggregate()
    assert len(next(iter(run.log.values()))) == 10


def test_listed_rounds_are_the_only_checkpoints(framework):
    assert train(framework, make_data(), schedule=[7, 3, 99]).aggregate().rounds.tolist() == [3, 7]


def test_fixed_patience_stops_where_early_stopping_would(framework):
    run = train(framework, make_data(), rounds=500, stop=esagg.Patience(7))
    (logged,) = run.log.values()
    assert len(logged) == logged.argmin() + 1 + 7


def test_reused_callback_starts_afresh(framework):
    data = make_data()
    callback = make_callback(framework, (data.valid.X, data.valid.y), stop=None)
    train(framework, data, rounds=30, callback=callback).aggregate()
    second = train(
        framework,
        data,
        {"learning_rate" if framework != "xgboost" else "eta": 0.05},
        8,
        callback=callback,
    )
    model = second.aggregate()
    assert model.rounds[-1] == 8
    assert_close(model.predict(data.test.X), prefix_blend(model, second.booster, data.test.X))


def test_callback_shared_by_concurrent_runs_raises(framework):
    data = make_data()
    callback = make_callback(framework, (data.valid.X, data.valid.y), stop=None)

    def intrude(round):
        if round == 5:
            other = threading.Thread(
                target=lambda: train(framework, data, rounds=5, callback=callback)
            )
            other.start()
            other.join()

    intruder = each_round(framework, intrude)
    with refused("another training run", RuntimeError):
        train(framework, data, callback=callback, beside=lambda ours: [*ours, intruder])


def test_interrupted_run_can_be_aggregated(live_framework):
    def interrupt(round):
        if round == 26:
            raise KeyboardInterrupt

    data, callback = make_data(), make_callback(live_framework, None)
    with pytest.raises(KeyboardInterrupt):
        train(
            live_framework,
            data,
            callback=callback,
            beside=lambda ours: [each_round(live_framework, interrupt), *ours],
        )
    model = callback.aggregate(weighting="uniform")
    assert model.rounds[-1] == 26
    assert_keeps_what_was_weighted(model, data.valid.X)


def test_pruned_trial_can_be_aggregated(live_framework):
    optuna = pytest.importorskip("optuna")
    data, callback = make_data(), make_callback(live_framework, None)

    def objective(trial):
        def report(round):
            for entry in callback.history[-1:]:
                trial.report(entry["blend_loss"], round)
            if round == 12:
                raise optuna.TrialPruned

        train(
            live_framework,
            data,
            callback=callback,
            beside=lambda ours: [*ours, each_round(live_framework, report)],
        )

    study = optuna.create_study()
    study.optimize(objective, n_trials=1)
    assert study.trials[0].state == optuna.trial.TrialState.PRUNED
    assert callback.aggregate().rounds[-1] == 12


@pytest.mark.parametrize("online", [False, True])
def test_aggregates_taken_during_training_stay_valid_and_change_nothing(live_framework, online):
    data, taken = make_data(rows=(200, 100, 50)), {}
    callback = make_callback(live_framework, None, online=online)
    peek = each_round(live_framework, lambda r: r > 1 and taken.update({r: callback.aggregate()}))
    train(live_framework, data, rounds=300, callback=callback, beside=lambda ours: [*ours, peek])
    undisturbed = train(live_framework, data, rounds=300, stop="auto", online=online).aggregate()
    assert np.array_equal(callback.weights, undisturbed.weights)
    shorter = train(live_framework, data, rounds=33, online=online).aggregate()
    if live_framework == "lightgbm" or XGBOOST >= (3, 0):  # before, callbacks run in any order
        assert_close(taken[33].predict(data.test.X), shorter.predict(data.test.X))


@pytest.mark.parametrize("online", [False, True])
def test_history_and_log_show_each_checkpoint_beside_the_blend(live_framework, online, caplog):
    data = make_data()
    with caplog.at_level(logging.INFO, "esagg_callbacks"):
        run = train(live_framework, data, schedule=esagg.Every(10), verbose=True, online=online)
    history, model = run.callback.history, run.aggregate()
    assert [entry["round"] for entry in history] == model.rounds.tolist()
    error = np.mean((model.predict(data.valid.X) - data.valid.y) ** 2)
    assert history[-1]["blend_loss"] == pytest.approx(error, rel=1e-5)
    first = history[0]
    assert caplog.messages[0].startswith(f"[10]\tvalid's squared_error: {first['loss']:g}\tblend: ")
    assert len(caplog.messages) == 4


def test_callback_is_silent_unless_verbose(framework, caplog):
    with caplog.at_level(logging.INFO, "esagg_callbacks"):
        train(framework, make_data())
        assert not caplog.messages
        train(framework, make_data(), schedule=esagg.Every(5), verbose=4)
    assert [message.partition("\t")[0] for message in caplog.messages] == ["[5]", "[25]"]


@pytest.mark.parametrize("weighting", ["uniform", "ema", "best", esagg.Softmax(eta=30.0)])
@pytest.mark.parametrize("schedule", [None, esagg.Every(1), [3, 10, 20]])
def test_streamed_weights_equal_their_offline_result(live_framework, weighting, schedule):
    data = make_data("multiclass", rows=(150, 100, 50))
    options = {"weighting": weighting, "schedule": schedule, "X_test": data.test.X, "rounds": 22}
    online, offline = (
        train(live_framework, data, online=o, **options).aggregate() for o in (True, False)
    )
    assert np.array_equal(online.rounds, offline.rounds)
    assert_close(online.weights, offline.weights, 1e-9)
    assert_close(online.test_predictions, offline.test_predictions)


def test_online_default_beats_the_best_round_and_fixes_its_weighting(live_framework, task):
    data = make_data(task)
    run = train(live_framework, data, rounds=90, online=True, schedule=esagg.Every(1))
    exact = train(live_framework, data, rounds=90, schedule=esagg.Every(1)).aggregate().recording
    assert exact.loss_of(run.aggregate().weights) < exact.losses.min()
    assert run.aggregate(max_rounds=15).members[0].n_rounds <= 15
    with pytest.raises(ValueError, match="weighting is fixed"):
        run.aggregate(weighting="uniform")


def peak_vectors(framework, rounds, **options):
    data = make_data(rows=(300, 30_000, 10))
    tracemalloc.start()
    model = train(framework, data, rounds=rounds, schedule=esagg.Every(1), **options).aggregate()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / (30_000 * 8), model


def test_online_memory_does_not_grow_with_the_checkpoints(live_framework):
    peak_vectors(live_framework, 3, online=True)  # imports are not the callback's memory
    short, long = (peak_vectors(live_framework, rounds, online=True)[0] for rounds in (40, 200))
    assert long < short + 8 and long < 40


def test_memory_limit_thins_the_checkpoints_and_keeps_the_best_and_last(framework):
    data = make_data()
    run = train(framework, data, rounds=120, schedule=esagg.Every(1), memory_limit=300 * 8 * 10)
    model = run.aggregate()
    (logged,) = run.log.values()
    assert model.recording.predictions.nbytes <= 300 * 8 * 10
    assert {1, logged.argmin() + 1, 120} <= set(model.rounds)
    assert_keeps_what_was_weighted(model, data.valid.X)
    assert train(framework, data, memory_limit=1).aggregate().rounds[-1] == 40


def test_non_finite_validation_labels_are_refused(framework):
    data = make_data()
    booster = train(framework, data, callback=None).booster
    data.valid.y[3] = np.nan
    with pytest.raises(ValueError, match="NaN or infinite, the first in row 3"):
        esagg.aggregate(booster, data.valid.X, data.valid.y)


def test_one_class_in_validation_warns_and_gives_finite_weights(framework):
    data = make_data("binary")
    data.valid.y = np.zeros_like(data.valid.y)
    auc = {"lightgbm": {"metric": "auc"}, "xgboost": {"eval_metric": "auc"}, "catboost": {}}
    with pytest.warns(UserWarning, match="one class only"):
        model = train(framework, data, auc[framework], stop="auto").aggregate()
    assert model.weights.sum() == pytest.approx(1)


def test_diverged_rounds_get_no_weight():
    data = make_data()
    rates = lgb.reset_parameter(learning_rate=[0.2] * 20 + [1e30] * 20)
    run = train("lightgbm", data, beside=lambda ours: [*ours, rates])
    for weighting in ("auto", "stack", "greedy", "softmax"):
        model = run.aggregate(weighting=weighting)
        assert (
            np.mean((model.predict(data.valid.X) - data.valid.y) ** 2)
            <= run.log["l2"][:20].min() * 1.01
        )
