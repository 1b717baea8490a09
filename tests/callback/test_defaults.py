"""Swapping in the callback is never worse than the early stopping that it replaces."""

import pickle
import subprocess
import sys
import threading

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
    learner,
    make_callback,
    make_data,
    margins,
    parts,
    prefix_blend,
    train,
)
from sklearn import metrics
from sklearn.datasets import make_classification
from sklearn.model_selection import GridSearchCV, KFold, TimeSeriesSplit

import esagg_callbacks as esagg
from esagg_callbacks.core.checkpoints.folds import fold_shares
from esagg_callbacks.estimators import members

pytestmark = pytest.mark.filterwarnings("ignore:.*eval_set")


def with_early_stopping(framework, data, params, rounds):
    if framework == "lightgbm":
        return train(
            framework, data, params, rounds, callback=lgb.early_stopping(50, verbose=False)
        )
    return train(framework, data, params, rounds, callback=xgb.callback.EarlyStopping(rounds=50))


def test_run_that_reaches_its_cap_is_left_as_early_stopping_leaves_it(live_framework):
    data = make_data()
    theirs = with_early_stopping(live_framework, data, {}, 60).booster
    run, whole = (train(live_framework, data, rounds=60, stop=stop) for stop in ("auto", None))
    assert run.booster.best_iteration == theirs.best_iteration < 55
    assert run.booster.best_score == theirs.best_score
    assert np.array_equal(margins(run.booster, data.test.X), margins(theirs, data.test.X))
    assert np.array_equal(run.aggregate().weights, whole.aggregate().weights)
    if live_framework == "lightgbm":
        assert (whole.booster.num_trees(), whole.booster.best_iteration) == (60, 0)
    else:
        assert whole.booster.attr("best_iteration") is None


@pytest.mark.parametrize("name", ["auc", "binary_error"])
def test_metric_of_ranks_or_labels_keeps_the_probabilities(name):
    changes, params = [], {"metric": name, "learning_rate": 0.1}
    for seed in range(8):
        X, y = make_classification(
            7000, 8, n_informative=4, weights=[0.93], flip_y=0.12, random_state=seed
        )
        data = make_data("binary")
        for part, rows in zip(parts(data), np.split(np.arange(7000), [2000, 2700]), strict=True):
            part.X, part.y = X[rows], y[rows]
        theirs = with_early_stopping("lightgbm", data, params, 500).booster.predict(data.test.X)
        model = train("lightgbm", data, params, 500, stop="auto").aggregate()
        recording, ours = model.recording, model.predict(data.test.X)
        best = recording.scores.argmin()
        assert recording.score_of(model.weights) <= recording.scores[best]
        assert recording.loss_of(model.weights) <= recording.losses[best]
        scores = (metrics.log_loss, metrics.roc_auc_score)
        changes.append([f(data.test.y, ours) / f(data.test.y, theirs) for f in scores])
    loss, auc = np.transpose(changes)
    assert loss.mean() < 1 and loss.max() < 1.02 and auc.mean() > 0.998


@pytest.mark.parametrize("online", [False, True])
@pytest.mark.parametrize("weighting", ["auto", "best"])
def test_saturated_probabilities_still_give_a_model(online, weighting):
    saturated = 0
    for seed in range(4):
        data = make_data("rare", seed, rows=(4000, 3000, 10))
        params = {"objective": "binary", "learning_rate": 0.6}
        run = train("lightgbm", data, params, 60, online=online, weighting=weighting)
        saturated += margins(run.booster, data.valid.X).max() > 37
        for model in (
            run.aggregate(),
            run.aggregate(X_valid=data.valid.X),
            run.aggregate(max_rounds=60),
        ):
            p = model.predict(data.valid.X)
            assert metrics.log_loss(data.valid.y, p) <= run.log["binary_logloss"].min() * 1.05
    assert saturated


def test_only_checkpoints_that_are_known_exactly_are_blended():
    data = make_data("rare", rows=(4000, 3000, 10))
    run = train("lightgbm", data, {"objective": "binary", "learning_rate": 0.6}, 60)
    model = run.aggregate(weighting="stack")
    inexact = model.recording.inexact
    assert inexact.any() and (model.weights.max() == 1 or not model.weights[inexact].any())


def test_fold_shares():
    rows = np.arange(100)
    assert fold_shares(list(KFold(4).split(rows))) == [0.25] * 4
    for options in ({}, {"gap": 3}, {"max_train_size": 25}):
        assert fold_shares(list(TimeSeriesSplit(4, **options).split(rows))) == [0, 0, 0, 1]


@pytest.mark.parametrize("way", ["lightgbm", "online", "xgboost", "estimator"])
def test_expanding_windows_give_the_model_to_the_newest_fold(way):
    data = make_data(rows=(1500, 1, 1))
    X, y = data.train.X, data.train.y + data.train.X[:, 4] * np.arange(1500) / 400
    folds = list(TimeSeriesSplit(4).split(X))
    if way == "estimator":
        model = (
            esagg.AggregatedRegressor(learner("lightgbm"), cv=folds, refit=False).fit(X, y).booster_
        )
        newest = learner("lightgbm", verbose=-1).fit(X[:1200], y[:1200]).booster_
    elif way == "xgboost":
        callback = esagg.XGBoostCallback()
        xgb.cv(BASE[way], xgb.DMatrix(X, y), 40, folds=TimeSeriesSplit(4), callbacks=[callback])
        model, newest = (
            callback.aggregate(),
            xgb.train(BASE[way], xgb.DMatrix(X[:1200], y[:1200]), 40),
        )
    else:
        callback = esagg.LightGBMCallback(online=way == "online", X_test=X)
        options = {"callbacks": [callback], "return_cvbooster": True}
        newest = lgb.cv(BASE["lightgbm"], lgb.Dataset(X, y), 40, folds, **options)[
            "cvbooster"
        ].boosters[-1]
        model = callback.aggregate()
        assert_close(model.test_predictions, model.predict(X))
    assert len(model.members) == 1
    assert_close(model.predict(X), prefix_blend(model, newest, X))


@pytest.mark.parametrize("online", [False, True])
def test_pickled_callback_holds_no_rows_and_keeps_its_default(framework, online):
    data = make_data(rows=(300, 30_000, 30_000))
    online &= framework != "catboost"
    run = train(
        framework, data, rounds=8, X_test=data.test.X, **({"online": True} if online else {})
    )
    content, expected = pickle.dumps(run.callback), run.aggregate()
    assert len(content) < 25_000
    restored = pickle.loads(pickle.dumps(pickle.loads(content)))
    model = restored.aggregate()
    assert np.array_equal(model.weights, expected.weights) and restored.X_test is None
    assert_close(model.predict(data.test.X[:99]), expected.predict(data.test.X[:99]))
    if framework != "catboost":
        assert restored.history == run.callback.history and restored.recording is None
        assert np.array_equal(restored.rounds, expected.rounds)
    with pytest.raises(ValueError, match="X_valid= and y_valid="):
        restored.aggregate(max_rounds=5)
    with pytest.raises(ValueError, match="do not hold the validation rows"):
        restored.aggregate(max_rounds=5, X_valid=data.test.X, y_valid=data.valid.y)
    again = restored.aggregate(max_rounds=5, X_valid=data.valid.X, y_valid=data.valid.y)
    assert again.n_trees <= 5
    if not online:
        assert_close(again.weights, run.aggregate(max_rounds=5).weights, 1e-3)


@pytest.mark.skipif(XGBOOST < (2, 2), reason="its wrapper predates scikit-learn's tags")
def test_search_hands_back_the_default_aggregate_across_processes():
    data = make_data()
    wrapper = xgb.XGBRegressor(n_estimators=20, callbacks=[esagg.XGBoostCallback()])
    search = GridSearchCV(wrapper, {"max_depth": [2, 3]}, cv=2)
    search.fit(data.train.X, data.train.y, eval_set=[(data.valid.X, data.valid.y)], verbose=False)
    code = "import pickle, sys; search = pickle.load(sys.stdin.buffer); "
    code += "print(search.best_estimator_.callbacks[0].aggregate())"
    printed = subprocess.run(
        [sys.executable, "-c", code], input=pickle.dumps(search), capture_output=True
    )
    assert printed.stdout.decode().strip() == repr(search.best_estimator_.callbacks[0].aggregate())


def test_test_rows_change_nothing_under_a_tight_memory_limit(framework):
    data = make_data(rows=(500, 300, 3000))
    runs = [train(framework, data, X_test=X, memory_limit=30_000) for X in (None, data.test.X)]
    options = {"memory_limit": 30_000, "X_test": data.test.X}
    after = esagg.aggregate(runs[0].booster, data.valid.X, data.valid.y, **options)
    plain, tested = (run.aggregate() for run in runs)
    assert np.array_equal(plain.weights, tested.weights) and len(after.rounds) == len(plain.rounds)
    assert_close(tested.recording.blend(tested.weights, test=True), plain.predict(data.test.X))


def test_dataset_once_used_with_init_model_carries_no_offset():
    data = make_data()
    sets = [lgb.Dataset(part.X, part.y, free_raw_data=False) for part in parts(data)[:2]]
    first = lgb.train(BASE["lightgbm"], sets[0], 10)
    booster = lgb.train(BASE["lightgbm"], sets[0], 10, sets[1:], init_model=first)
    model = esagg.aggregate(booster, sets[1], start=20)
    assert_close(model.predict(sets[1]), booster.predict(data.valid.X))
    callback = esagg.LightGBMCallback()
    lgb.train(BASE["lightgbm"], sets[0], 10, sets[1:], callbacks=[callback])
    assert_keeps_what_was_weighted(callback.aggregate(), data.valid.X)


def test_labels_in_eval_y_are_encoded():
    if lgb.__version__ < "4.7":
        pytest.skip("not in this release of LightGBM")
    data, weights = make_data("binary"), []
    X, y = data.valid.X, data.valid.y + 1
    for valid in ({"eval_set": [(X, y)]}, {"eval_X": X, "eval_y": y}):
        callback = esagg.LightGBMCallback()
        wrapper = learner("lightgbm", "binary", verbose=-1)
        wrapper.fit(data.train.X, data.train.y + 1, callbacks=[callback], **valid)
        weights.append(np.r_[callback.weights, wrapper.best_iteration_])
    assert_close(*weights)


def test_model_and_rows_must_belong_to_the_recorded_run(framework):
    data = make_data()
    callback = make_callback(framework, (data.valid.X, data.valid.y), stop=None)
    earlier = train(
        framework,
        data,
        {"eta" if framework == "xgboost" else "learning_rate": 0.1},
        callback=callback,
    )
    last = train(framework, data, callback=callback)
    expected = callback.aggregate(last.booster, X_valid=data.valid.X).weights
    assert_close(expected, last.aggregate().weights, 1e-4)
    for each in (callback, pickle.loads(pickle.dumps(callback))):
        with pytest.raises(ValueError, match="another run"):
            each.aggregate(earlier.booster)
    for X in (data.valid.X[::-1], data.test.X):
        with pytest.raises(ValueError, match=r"validation rows|200 rows"):
            callback.aggregate(X_valid=X)
    if framework == "catboost":
        pool = catboost.Pool(data.valid.X[::-1], data.valid.y[::-1])
        assert_close(callback.aggregate(X_valid=pool).weights, expected, 1e-4)


def test_a_copy_of_the_runs_booster_belongs_to_it_too(live_framework):
    data = make_data()
    trained = train(live_framework, data, callback=make_callback(live_framework, None, stop=None))
    own = trained.callback.aggregate(trained.booster)
    copied = trained.callback.aggregate(pickle.loads(pickle.dumps(trained.booster)))
    assert_close(copied.predict(data.test.X), own.predict(data.test.X))


def test_users_callbacks_are_not_taken_for_lightgbms():
    class Stop:
        __module__, best_iter = "lightgbm_utils", 0

        def __call__(self, env):
            if env.iteration == 29:
                raise lgb.callback.EarlyStopException(4, env.evaluation_result_list)

    data = make_data()
    model = train(
        "lightgbm", data, schedule=esagg.Every(7), beside=lambda ours: [Stop(), *ours]
    ).aggregate()
    assert model.rounds[-1] == 28


def test_calling_frame_that_is_not_as_expected_is_an_error():
    data, callback = make_data(), esagg.LightGBMCallback()
    booster = train("lightgbm", data, callback=None, fit={"keep_training_booster": True}).booster
    env = lgb.callback.CallbackEnv(booster, {}, 0, 0, 9, booster.eval_valid())
    with pytest.raises(RuntimeError, match=r"only inside lightgbm\.engine"):
        callback(env)
    renamed = {"__name__": "lightgbm.engine"}
    parameters = "callback, env, train_set, keep_training_booster, callbacks_after_iter"
    exec(f"def train({parameters}): callback(env)", renamed)
    with pytest.raises(RuntimeError, match=r"lacks the variables \['feval'\]"):
        renamed["train"](callback, env, None, True, [])


def test_model_that_early_stopping_has_cut_is_said_to_be(framework):
    data = make_data()
    options = {
        "lightgbm": {"callback": lgb.early_stopping(20, verbose=False)},
        "xgboost": {"callback": xgb.callback.EarlyStopping(rounds=20, save_best=True)},
        "catboost": {"callback": None, "params": {"use_best_model": True, "od_wait": 20}},
    }[framework]
    booster = train(framework, data, rounds=500, **options).booster
    found = esagg.aggregate(booster, data.valid.X, data.valid.y).report().diagnoses
    assert "cut_short" in found and "not_converged" not in found


@pytest.mark.parametrize("budget", [None, 3])
def test_catboost_text_features_survive_a_shorter_taper(budget):
    data, rng = make_data("binary", frame=True), np.random.default_rng(0)
    for part in parts(data):
        notes = [" ".join(rng.choice(list("abcdefghij")[k : 8 + k], 5)) for k in part.y]
        part.X = part.X.drop(columns="colour").assign(note=np.array(notes, object))
    valid = data.valid.X, data.valid.y
    booster = catboost.CatBoostClassifier(25, text_features=["note"], **BASE["catboost"])
    model = esagg.aggregate(booster.fit(data.train.X, data.train.y), *valid, max_rounds=budget)
    assert_close(model.predict(data.test.X, raw=True), prefix_blend(model, booster, data.test.X))


def test_catboost_multiclass_auc_absent_classes_and_sums():
    data = make_data("multiclass")
    run = train("catboost", data, {"eval_metric": "AUC"})
    model = run.aggregate()
    assert_close(-model.recording.scores, run.log["AUC:type=Mu"][model.rounds - 1], 1e-4)

    summed = catboost.sum_models([run.booster, run.booster], [0.5, 0.5])
    model = esagg.aggregate(summed, data.valid.X, data.valid.y)
    assert_close(model.predict(data.test.X, raw=True), prefix_blend(model, summed, data.test.X))
    assert_close(model.to_native().predict_proba(data.test.X), model.predict(data.test.X))

    for part in parts(data):
        part.y = 2 * part.y
    run = train("catboost", data, {"classes_count": 6})
    model = run.aggregate()
    assert_close(model.recording.losses, run.log["MultiClass"][model.rounds - 1])
    assert_close(model.predict(data.test.X), model.to_native().predict_proba(data.test.X))
    assert_close(model.predict(data.valid.X), model.recording.blend(model.weights))


def test_catboost_member_may_call_its_rate_eta():
    data = make_data()
    fits = [
        esagg.AggregatedRegressor(catboost.CatBoostRegressor(20, **{name: 0.3}), random_state=0)
        for name in ("eta", "learning_rate")
    ]
    assert_close(*(each.fit(data.train.X, data.train.y).predict(data.test.X) for each in fits))


def test_xgboost_projected_gradients_fold_and_merge():
    if XGBOOST < (3, 5):
        pytest.skip("not in this release of XGBoost")
    data = make_data("multioutput")
    for part in parts(data):
        part.y = np.column_stack([part.y, part.y + part.X[:, :2]])
    params = {"multi_strategy": "multi_output_tree", "multi_projection_ratio": 0.5}
    models = [train("xgboost", data, params | {"base_score": b}).aggregate() for b in (0, 1)]
    assert_keeps_what_was_weighted(esagg.combine(models, weighting="uniform"), data.valid.X)


def test_quantile_dmatrix_takes_an_offset():
    data, offset = make_data(), np.linspace(-1, 1, 300)
    training = xgb.QuantileDMatrix(data.train.X, data.train.y)
    valid = xgb.QuantileDMatrix(data.valid.X, data.valid.y, ref=training)
    model = esagg.aggregate(xgb.train(BASE["xgboost"], training, 20), valid, offset=offset)
    expected = margins(model.to_native(), xgb.DMatrix(data.valid.X, base_margin=offset))
    assert_close(model.predict(valid, offset=offset), expected)
    assert_close(model.recording.blend(model.weights), expected)


@pytest.mark.parametrize("source", ["csv", "header", "libsvm", "subset"])
def test_lightgbm_dataset_that_is_not_yet_constructed(source, tmp_path):
    from sklearn.datasets import dump_svmlight_file

    data, path = make_data(), tmp_path / "valid.txt"
    booster, table = (
        train("lightgbm", data, callback=None).booster,
        np.c_[data.valid.y, data.valid.X],
    )
    if source == "subset":
        whole = lgb.Dataset(np.r_[data.test.X, data.valid.X], np.r_[data.test.y, data.valid.y])
        valid = whole.subset(list(range(200, 500)))
    elif source == "libsvm":
        dump_svmlight_file(data.valid.X, data.valid.y, str(path))
        valid = lgb.Dataset(path)
    else:
        header = "y,a,b,c,d,e" * (source == "header")
        np.savetxt(path, table, delimiter=",", header=header, comments="")
        valid = lgb.Dataset(path, params={"header": bool(header)})
    expected = esagg.aggregate(booster, data.valid.X, data.valid.y)
    assert_close(esagg.aggregate(booster, valid).weights, expected.weights, 1e-4)


def test_xgboost_model_serves_in_a_thread_that_outlives_the_main_one(tmp_path):
    train("xgboost", make_data(), rounds=3).aggregate().save(tmp_path / "model")
    code = (
        "import threading, xgboost, esagg_callbacks as esagg\n"
        "load = esagg.AggregatedBooster.load\n"
        "def serve():\n"
        "    threading.main_thread().join()\n"
        "    print(load('model').predict([[0] * 5]).shape)\n"
        "threading.Thread(target=serve).start()"
    )
    result = subprocess.run(
        [sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True
    )
    assert result.stdout.strip() == "(1,)", result.stderr


def test_interrupt_ends_the_members_in_other_threads(monkeypatch):
    rounds, real, ended = [], members.Runner.train, threading.Event()
    began = threading.Event()

    class Count(xgb.callback.TrainingCallback):
        def after_iteration(self, model, epoch, evals_log):
            rounds.append(epoch)
            if epoch == 3:
                began.set()
            return False

    def train_member(trainer, spec, *arguments):
        if spec.framework == "lightgbm":
            began.wait(30)
            raise KeyboardInterrupt
        try:
            return real(trainer, spec, *arguments)
        finally:
            ended.set()

    monkeypatch.setattr(members.Runner, "train", train_member)
    monkeypatch.setattr("joblib.cpu_count", lambda: 2)
    slow = learner("xgboost", n_estimators=20_000, learning_rate=1e-5, callbacks=[Count()])
    data = make_data()
    with pytest.raises(KeyboardInterrupt):
        esagg.AggregatedRegressor([learner("lightgbm"), slow], n_jobs=2).fit(
            data.train.X, data.train.y
        )
    assert ended.wait(120) and max(rounds) < 19_000


def test_callback_has_no_run_before_training(live_framework):
    callback = make_callback(live_framework, None)
    assert not any(hasattr(callback, name) for name in ("weights", "rounds", "recording"))
    assert callback.history == []
