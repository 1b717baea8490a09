"""The callback inside scripts as people write them."""

import pickle

import catboost
import lightgbm as lgb
import numpy as np
import pytest
import xgboost as xgb
from kit import (
    BASE,
    OBJECTIVES,
    assert_close,
    assert_keeps_what_was_weighted,
    make_callback,
    make_data,
    margins,
    native_data,
    prefix_blend,
    refused,
    train,
)
from sklearn.base import clone

import esagg_callbacks as esagg

NAMES = np.array(["zebra", "äffchen", "mole"])
pytestmark = pytest.mark.filterwarnings("ignore:.*eval_set")


def stoppers(kind):
    return {
        "lightgbm callback": lambda: {"stopper": lgb.early_stopping(12, verbose=False)},
        "lightgbm parameter": lambda: {"params": {"early_stopping_round": 12}},
        "lightgbm min_delta": lambda: {
            "stopper": lgb.early_stopping(12, verbose=False, min_delta=0.05)
        },
        "xgboost callback": lambda: {"stopper": xgb.callback.EarlyStopping(rounds=12)},
        "xgboost save_best": lambda: {
            "stopper": xgb.callback.EarlyStopping(rounds=12, save_best=True)
        },
        "xgboost argument": lambda: {"fit": {"early_stopping_rounds": 12}},
        "catboost argument": lambda: {"fit": {"early_stopping_rounds": 12}},
    }[kind]()


@pytest.mark.parametrize("rounds", [500, 31])  # patience runs out, or the rounds do
@pytest.mark.parametrize("ours_first", [True, False])
@pytest.mark.parametrize(
    "kind",
    [
        "lightgbm callback",
        "lightgbm parameter",
        "lightgbm min_delta",
        "xgboost callback",
        "xgboost save_best",
        "xgboost argument",
        "catboost argument",
    ],
)
def test_beside_early_stopping_no_tree_is_lost(kind, ours_first, rounds):
    framework, options, data = kind.split()[0], stoppers(kind), make_data(frame=True)
    theirs = [options.pop("stopper")] if "stopper" in options else []
    beside = lambda ours: ours + theirs if ours_first else theirs + ours  # noqa: E731
    run = train(framework, data, rounds=rounds, stop="auto", beside=beside, **options)
    model = run.aggregate(weighting="uniform")
    (logged,) = run.log.values()
    assert logged.argmin() + 1 in model.rounds and model.rounds[-1] == len(logged) < 500
    assert_keeps_what_was_weighted(model, data.valid.X)


def test_lightgbm_stopper_of_the_users_own_loses_only_unrecorded_rounds():
    def stop_at_30(env):
        if env.iteration == 29:
            raise lgb.callback.EarlyStopException(4, env.evaluation_result_list)

    data = make_data()
    run = train("lightgbm", data, schedule=esagg.Every(7), beside=lambda ours: [stop_at_30, *ours])
    model = run.aggregate(weighting="uniform")
    assert run.booster.num_trees() == 5 and model.rounds[-1] == 28
    assert_keeps_what_was_weighted(model, data.valid.X)


def test_catboost_use_best_model_blends_the_survivors_and_says_what_is_better():
    data = make_data()
    run = train("catboost", data, {"use_best_model": True}, 300, stop="auto")
    with pytest.warns(UserWarning, match="use_best_model=False"):
        model = run.aggregate(weighting="uniform")
    assert model.rounds[-1] == run.booster.tree_count_
    assert_close(model.predict(data.test.X), prefix_blend(model, run.booster, data.test.X))


def test_catboost_metric_period_still_finds_the_best_round():
    data = make_data()
    sparse = train("catboost", data, {"metric_period": 7}, 300, stop="auto").aggregate()
    best = train("catboost", data, rounds=300).log["RMSE"][: sparse.rounds[-1]].argmin() + 1
    assert sparse.rounds[-1] < 300 and best in sparse.rounds


def test_catboost_refuses_other_rows_and_other_models():
    data = make_data()
    with refused("not in eval_set"):
        train("catboost", data, callback=esagg.CatBoostCallback((data.test.X, data.test.y)))
    run = train("catboost", data)
    assert np.array_equal(run.callback.aggregate().weights, run.aggregate().weights)
    with pytest.raises(ValueError, match="trained with it"):
        run.callback.aggregate(train("catboost", data, rounds=9, callback=None).booster)


def test_continued_training_counts_inherited_rounds(framework, task):
    data = make_data(task)
    first = train(framework, data, rounds=6, callback=None).booster
    argument = "xgb_model" if framework == "xgboost" else "init_model"
    run = train(framework, data, rounds=40, fit={argument: first})
    model = run.aggregate(weighting="uniform")
    (logged,) = run.log.values()
    assert model.rounds[-1] == 46 and logged.argmin() + 7 in model.rounds
    assert_keeps_what_was_weighted(model, data.valid.X)
    assert_close(
        model.predict(data.test.X, raw=True), prefix_blend(model, run.booster, data.test.X)
    )


def test_model_does_not_change_when_its_booster_does(framework):
    data = make_data()
    fit = {"keep_training_booster": True} if framework == "lightgbm" else {}
    run = train(framework, data, fit=fit)
    model = run.aggregate(weighting="uniform")
    expected = prefix_blend(model, run.booster, data.test.X)
    other = train(framework, make_data(seed=1), rounds=3, callback=None).booster
    if framework == "lightgbm":
        run.booster.model_from_string(other.model_to_string())
    elif framework == "xgboost":
        run.booster.load_model(other.save_raw())
    else:
        run.booster.shrink(2)
    assert_close(model.predict(data.test.X), expected)


@pytest.mark.parametrize("task", ["binary", "multiclass"])
@pytest.mark.parametrize("framework", ["lightgbm", "catboost"])
def test_wrapper_keeps_string_labels(framework, task):
    data = make_data(task)
    valid = data.valid.X, NAMES[data.valid.y]
    callback = make_callback(framework, valid, X_test=data.test.X, stop=None)
    kind = lgb.LGBMClassifier if framework == "lightgbm" else catboost.CatBoostClassifier
    wrapper = kind(
        n_estimators=30, **{k: v for k, v in BASE[framework].items() if k != "min_data_in_leaf"}
    )
    wrapper.fit(data.train.X, NAMES[data.train.y], eval_set=[valid], callbacks=[callback])
    for model in (
        callback.aggregate(wrapper, start=30),
        esagg.aggregate(wrapper, *valid, start=30),
    ):
        assert model.classes_.tolist() == wrapper.classes_.tolist()
        assert_close(model.predict_proba(data.test.X), wrapper.predict_proba(data.test.X))
        assert (
            model.predict_label(data.test.X).tolist()
            == np.ravel(wrapper.predict(data.test.X)).tolist()
        )
    report = callback.aggregate(wrapper).report(NAMES[data.test.y])
    assert report.to_dict()["metrics"]["aggregate_test"] < np.log(len(wrapper.classes_))


def test_xgboost_wrapper_clones_and_pickles_with_its_callback():
    data = make_data("multiclass", frame=True)
    original = esagg.XGBoostCallback(X_test=xgb.DMatrix(data.test.X, enable_categorical=True))
    wrapper = clone(
        xgb.XGBClassifier(n_estimators=300, enable_categorical=True, callbacks=[original])
    )
    sets = [(part.X, part.y) for part in (data.train, data.valid)]
    wrapper.fit(*sets[0], eval_set=sets, verbose=False)
    model = wrapper.callbacks[0].aggregate(wrapper)
    assert_keeps_what_was_weighted(model, data.valid.X)
    restored = pickle.loads(pickle.dumps(wrapper)).callbacks[0].aggregate()
    assert_close(restored.predict(data.test.X), model.test_predictions)
    best = wrapper.callbacks[0].aggregate(weighting="best")
    assert_close(wrapper.predict_proba(data.test.X), best.predict(data.test.X))
    for unused in (original, clone(wrapper).callbacks[0]):
        with pytest.raises(ValueError, match="cloned"):
            unused.aggregate()


@pytest.mark.parametrize("online", [False, True])
def test_cv_pools_the_folds_and_averages_them(live_framework, task, online):
    data = make_data(task)
    params = BASE[live_framework] | OBJECTIVES[live_framework][task]
    params["eta" if live_framework == "xgboost" else "learning_rate"] = 0.4  # to stop sooner
    places = np.arange(500)
    folds = [(places[places % 3 != k], places[places % 3 == k]) for k in range(3)]
    callback = make_callback(live_framework, None, X_test=data.test.X, online=online)
    train_set = native_data(live_framework, data.train)
    if live_framework == "lightgbm":
        options = {"eval_train_metric": True, "return_cvbooster": True}
        boosters = lgb.cv(params, train_set, 500, folds, callbacks=[callback], **options)[
            "cvbooster"
        ].boosters
    else:

        class Keep(xgb.callback.TrainingCallback):
            def after_training(self, model):
                boosters.extend(fold.bst for fold in model.cvfolds)
                return model

        boosters = []
        xgb.cv(params, train_set, 500, folds=folds, callbacks=[callback, Keep()])
    model = callback.aggregate()
    assert len(model.members) == 3 and model.rounds[-1] < 500
    expected = np.mean([prefix_blend(model, booster, data.test.X) for booster in boosters], axis=0)
    assert_close(model.predict(data.test.X, raw=True), expected)
    assert_close(margins(model.to_native(), data.test.X), expected)
    assert_close(model.test_predictions, model.predict(data.test.X))
    assert sum(member.n_rounds for member in callback.aggregate(max_rounds=60).members) <= 60
    if not online and task != "multiclass":
        held_out = [
            prefix_blend(model, b, data.train.X[v])
            for b, (_, v) in zip(boosters, folds, strict=True)
        ]
        assert_close(model.recording.blend(model.weights, raw=True), np.concatenate(held_out))


def test_lightgbm_takes_minus_one_for_the_negative_class():
    data, signed = make_data("binary"), make_data("binary")
    signed.train.y, signed.valid.y = 2 * data.train.y - 1, 2 * data.valid.y - 1
    run, expected = train("lightgbm", signed), train("lightgbm", data).aggregate()
    for model in (run.aggregate(), esagg.aggregate(run.booster, signed.valid.X, signed.valid.y)):
        assert_close(model.weights, expected.weights)


def test_wrapper_with_a_custom_objective_stops_on_the_loss_and_keeps_its_labels():
    def logistic(y, z):
        p = 1 / (1 + np.exp(-z))
        return p - y, p * (1 - p)

    data, callback = make_data("binary"), esagg.LightGBMCallback(loss="log_loss")
    wrapper = lgb.LGBMClassifier(objective=logistic, n_estimators=300, verbose=-1)
    valid = data.valid.X, NAMES[data.valid.y]
    wrapper.fit(data.train.X, NAMES[data.train.y], eval_set=[valid], callbacks=[callback])
    model = callback.aggregate(wrapper)
    assert wrapper.best_iteration_ == model.rounds[model.recording.losses.argmin()]
    assert np.mean(model.predict_label(valid[0]) == valid[1]) > 0.7


def test_multi_label_wrapper_predicts_its_labels():
    data, callback = make_data("multilabel"), esagg.XGBoostCallback(stop=None)
    wrapper = xgb.XGBClassifier(n_estimators=10, callbacks=[callback])
    wrapper.fit(data.train.X, data.train.y, eval_set=[(data.valid.X, data.valid.y)], verbose=False)
    model = callback.aggregate(wrapper, start=10)
    assert np.array_equal(model.predict_label(data.test.X), wrapper.predict(data.test.X))


def test_catboost_run_that_another_callback_pruned_can_be_aggregated():
    class Prune:
        def after_iteration(self, info):
            return info.iteration < 12

    data = make_data()
    model = train("catboost", data, beside=lambda ours: [Prune(), *ours]).aggregate()
    assert model.rounds[-1] == 12
    assert_keeps_what_was_weighted(model, data.valid.X)
