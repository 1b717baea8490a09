"""What is made from a model keeps the job that the model was trained for."""

import json
import pickle
import warnings

import lightgbm as lgb
import numpy as np
import pytest
import xgboost as xgb
from kit import (
    assert_close,
    containers,
    learner,
    make_data,
    margins,
    pairs,
    parts,
    train,
)
from sklearn.base import clone

import esagg_callbacks as esagg
from esagg_callbacks.model import training
from esagg_callbacks.operations.replay import local_rows
from esagg_callbacks.trees.trainer import Setup

pytestmark = pytest.mark.filterwarnings("error::esagg_callbacks.AggregationWarning")
QUIET = {
    "lightgbm": {"verbose": -1},
    "xgboost": {},
    "catboost": {"verbose": 0, "allow_writing_files": False, "border_count": 32, "thread_count": 1},
}


def trained_again(model, data, rounds):
    """The margins on the test rows of what the model's recipe trains."""
    trees = model.members[0].trees
    rows = local_rows(trees, esagg.Rows(*pairs(data)[0])).for_training()
    return margins(training.train(trees.recipe, rows, rounds, Setup()).export(), data.test.X)


def rare_rows():
    data = make_data(rows=(1200, 600, 1000))
    for part in parts(data):
        part.y = (part.y > 1.8) * 1
    return data


@pytest.mark.parametrize("operation", [esagg.refine, esagg.refit])
@pytest.mark.parametrize(
    "weights",
    [
        {"class_weight": "balanced"},
        {"class_weight": {0: 1, 1: 4}, "scale_pos_weight": 2},
        {"subsample_freq": 1, "neg_bagging_fraction": 0.15},
    ],
    ids=str,
)
def test_lightgbms_class_weights_keep_the_level_by_every_route(operation, weights):
    if "subsample_freq" in weights:  # a sample of so few rows may make poor new trees
        warnings.filterwarnings("ignore", ".*afresh")
    data = rare_rows()
    trained, valid = pairs(data)
    make = lambda: learner("lightgbm", "binary", max_depth=2, verbose=-1, **weights)  # noqa: E731
    fitted, callback = make().fit(*trained), esagg.LightGBMCallback(stop=None)
    level = fitted.predict_proba(data.test.X)[:, 1].mean()
    routes = [fitted, esagg.AggregatedBooster(fitted, [40], [1]).to_sklearn()]
    if "class_weight" in weights:
        blend = make().fit(
            *trained, eval_set=[valid], callbacks=[esagg.LightGBMCallback(in_place=True)]
        )
        options = {"eval_class_weight": [weights["class_weight"]], "callbacks": [callback]}
        make().fit(*trained, eval_set=[valid], **options)
        routes += [blend, blend.booster_, callback.aggregate()]
    assert level > data.test.y.mean() + 0.12
    for model in routes:
        assert operation(model, trained, valid).predict(data.test.X).mean() == pytest.approx(
            level, abs=0.06
        )


def test_an_estimators_class_weights_keep_the_level(framework):
    data = rare_rows()
    trained, valid = pairs(data)
    member = learner(framework, "binary", max_depth=2, **QUIET[framework])
    estimator = esagg.AggregatedClassifier(member, class_weight="balanced", refit=False)
    level = (
        estimator.fit(*trained, X_val=valid[0], y_val=valid[1]).booster_.predict(data.test.X).mean()
    )
    found = [esagg.refit(estimator, trained, valid).predict(data.test.X)]
    if hasattr(wrapper := estimator.booster_.to_sklearn(), "__sklearn_tags__"):
        found.append(clone(wrapper).fit(*trained).predict_proba(data.test.X)[:, 1])
    assert level > data.test.y.mean() + 0.15
    assert np.mean(found, axis=1) == pytest.approx(level, abs=0.06)


def expectile(z, rows):
    weights = np.where(z < rows.get_label(), 0.9, 0.1)
    return weights * (z - rows.get_label()), weights


class Expectile:
    def calc_ders_range(self, margins, labels, weights):
        sides = [(0.9 if z < y else 0.1, y - z) for z, y in zip(margins, labels, strict=True)]
        return [(side * residual, -side) for side, residual in sides]


@pytest.mark.filterwarnings("ignore:.*(numba|JIT|optimize)")
def test_a_custom_objective_in_memory_trains_the_new_trees(framework):
    data = make_data(rows=(300, 200, 500))
    params, fit = {
        "lightgbm": ({"objective": expectile, "metric": "None"}, None),
        "xgboost": ({}, {"obj": expectile}),
        "catboost": ({"loss_function": Expectile(), "eval_metric": "RMSE"}, None),
    }[framework]
    run = train(framework, data, params, 15, fit=fit, loss="expectile@0.9")
    model = run.aggregate()
    assert_close(trained_again(model, data, 15), margins(run.booster, data.test.X), 1e-4)
    final = esagg.refit(model, *pairs(data))
    assert final.n_trees > 15 and np.mean(final.predict(data.test.X) > data.test.y) > 0.7
    with pytest.raises(esagg.UnsupportedError, match="custom objective"):
        esagg.refit(pickle.loads(pickle.dumps(model)), *pairs(data))


def test_a_wrappers_custom_objective_trains_the_new_trees(live_framework):
    def objective(y, z):
        return (weights := np.where(z < y, 0.9, 0.1)) * (z - y), weights

    data = make_data()
    fitted = learner(live_framework, objective=objective, **QUIET[live_framework])
    final = esagg.refit(fitted.fit(*pairs(data)[0]), *pairs(data), loss="expectile@0.9")
    assert final.n_trees > 40 and np.mean(final.predict(data.test.X) > data.test.y) > 0.7


def test_a_blend_in_place_remembers_its_loss(live_framework):
    data = make_data()
    params, fit = (
        ({"objective": expectile}, None)
        if live_framework == "lightgbm"
        else ({}, {"obj": expectile})
    )
    run = train(live_framework, data, params, fit=fit, in_place=True, loss="expectile@0.9")
    refined = esagg.refine(run.booster, *pairs(data))
    assert np.mean(refined.predict(data.test.X) > data.test.y) > 0.7


@pytest.mark.parametrize("has_callback", [True, False])
def test_a_rate_schedule_is_followed(live_framework, has_callback):
    data, rates = make_data(), [0.4] * 3 + np.geomspace(0.4, 0.01, 17).tolist()
    schedule = {
        "lightgbm": lambda: lgb.reset_parameter(learning_rate=rates),
        "xgboost": lambda: xgb.callback.LearningRateScheduler(rates),
    }[live_framework]()
    run = train(live_framework, data, rounds=20, beside=lambda ours: [*ours, schedule])
    model = run.aggregate() if has_callback else esagg.aggregate(run.booster, *pairs(data)[1])
    model = pickle.loads(pickle.dumps(model))
    assert_close(trained_again(model, data, 20), margins(run.booster, data.test.X), 1e-4)
    assert esagg.refit(model, *pairs(data)).n_trees > 1.9 * model.n_trees
    if live_framework == "xgboost" and hasattr(wrapper := model.to_sklearn(), "__sklearn_tags__"):
        again = clone(pickle.loads(pickle.dumps(wrapper))).set_params(n_estimators=20)
        assert_close(
            again.fit(*pairs(data)[0]).predict(data.test.X), margins(run.booster, data.test.X), 1e-4
        )


def test_a_callback_sees_any_schedule_of_lightgbms():
    data, schedule = make_data(), lgb.reset_parameter(sub_feature=lambda k: 1 - k / 12)
    run = train("lightgbm", data, rounds=8, beside=lambda ours: [*ours, schedule])
    assert_close(trained_again(run.aggregate(), data, 8), margins(run.booster, data.test.X))


@pytest.mark.parametrize("operation", [esagg.refine, esagg.refit])
@pytest.mark.parametrize("has_callback", [True, False])
@pytest.mark.parametrize("frame", [False, True])
def test_a_continued_model_keeps_what_it_inherited(framework, operation, has_callback, frame):
    old, new = (
        make_data(seed=seed, rows=(700 - 200 * seed, 300, 300), frame=frame) for seed in (0, 1)
    )
    if framework == "catboost" and frame and has_callback:
        pytest.skip("CatBoost's sum of the two models no longer gives what it logged")
    first = 0 if not frame else "größe"
    for part in parts(old):
        part.y = part.y + 2 * np.asarray(part.X)[:, 0].astype(float)
    for part in parts(new):  # in which the first feature shows nothing
        part.y, part.X = part.y - np.asarray(part.X)[:, 0].astype(float), part.X.copy()
        part.X[first if frame else (slice(None), 0)] = 0.0
    start = train(framework, old, rounds=30, callback=None).booster
    fit = {"xgb_model" if framework == "xgboost" else "init_model": start}
    run = train(framework, new, rounds=20, fit=fit)
    model = operation(run.aggregate() if has_callback else run.booster, *pairs(new))
    values = np.asarray(old.test.X)[:, 0].astype(float)
    ours, theirs = (
        np.polyfit(values, z, 1)[0]
        for z in (model.predict(old.test.X), margins(run.booster, old.test.X))
    )
    assert theirs > 2.5 and ours == pytest.approx(theirs, abs=0.15)
    errors = [
        np.mean((z - new.test.y) ** 2)
        for z in (model.predict(new.test.X), margins(start, new.test.X))
    ]
    assert errors[0] < errors[1]


def effect_of_first(model, X):
    return np.abs(model.predict(X) - model.predict(X * [0, 1, 1, 1, 1])).max()


@pytest.mark.parametrize("route", ["callback", "booster", "matrix", "saved"])
def test_xgboosts_feature_weights_keep_a_column_out(route):
    data = make_data()
    sets = containers("xgboost", data)
    sets[0].set_info(feature_weights=np.array([0.0, 1, 1, 1, 1]))
    options = {"evals": [(sets[1], "valid")], "callbacks": [callback := esagg.XGBoostCallback()]}
    booster = xgb.train(
        {"colsample_bynode": 0.5, "max_depth": 3}, sets[0], 20, verbose_eval=False, **options
    )
    model = {
        "callback": callback.aggregate(),
        "saved": pickle.loads(pickle.dumps(callback.aggregate())),
    }.get(route, booster)
    final = esagg.refit(model, *(sets if route == "matrix" else pairs(data)))
    assert final.n_trees > 20 and effect_of_first(final, data.test.X) == 0


def test_a_student_keeps_a_column_out_and_two_apart(framework):
    data, groups = make_data(), [[1, 2], [3, 4]]
    params = {
        "lightgbm": {"interaction_constraints": groups},
        "xgboost": {"interaction_constraints": json.dumps(groups), "colsample_bytree": 0.8},
        "catboost": {"ignored_features": [0]},
    }[framework]
    if framework == "xgboost":
        data.train.X = data.train.X * [0, 1, 1, 1, 1]
    X = make_data(seed=1, rows=(1000, 1, 1)).train.X
    X[:, 0] = X[:, 1] + X[:, 2]  # which would be of use
    student = train(framework, data, params, 20).aggregate().distill(X, max_rounds=20)
    assert effect_of_first(student, X) == 0
    steps = [0, 0, 1, 1, 0], [0, 0, 1, 0, 0], [0, 0, 0, 1, 0], [0] * 5
    both, one, other, plain = (student.predict(X + step) for step in steps)
    assert np.abs(both - one - other + plain).max() < 1e-5 or framework == "catboost"


def test_a_student_of_a_loaded_xgboost_model_stays_monotone():
    data = make_data()
    run = train("xgboost", data, {"monotone_constraints": (0, 1, 0, 0, 0)}, 60, callback=None)
    teacher = esagg.aggregate(xgb.Booster(model_file=run.booster.save_raw()), *pairs(data)[1])
    student, X = teacher.distill(data.train.X, max_rounds=30), data.test.X
    assert (student.predict(X + np.eye(5)[1] / 3) - student.predict(X)).min() > -1e-6
    with pytest.raises(esagg.UnsupportedError, match="monotone_constraints"):
        esagg.refine(student.to_sklearn(), *pairs(data))


def test_defaults_count_only_if_they_grow_the_same_trees():
    data = make_data()
    sets = containers("xgboost", data)
    plain, apart = (
        xgb.Booster(model_file=xgb.train(params, sets[0], 8).save_raw())
        for params in ({}, {"interaction_constraints": "[[0, 1], [2], [3, 4]]"})
    )
    for loaded in (plain, apart):
        loaded.eval(sets[1])  # which makes it look trained
    assert esagg.refit(plain, *sets).n_trees > 8
    with pytest.raises(esagg.UnsupportedError, match="parameters cannot be recovered"):
        esagg.refit(apart, *sets)


def test_a_file_of_forced_splits_must_still_be_there(tmp_path):
    data, path = make_data(), tmp_path / "splits.json"
    path.write_text(json.dumps({"feature": 4, "threshold": 0.3}))
    booster = train(
        "lightgbm", data, {"forcedsplits_filename": str(path)}, 10, callback=None
    ).booster
    trees = esagg.refit(booster, *pairs(data)).to_native().dump_model()["tree_info"]
    assert len(trees) > 10 and {tree["tree_structure"]["split_feature"] for tree in trees} == {4}
    path.unlink()
    with pytest.raises(esagg.UnsupportedError, match="forcedsplits_filename"):
        esagg.refit(booster, *pairs(data))


@pytest.mark.parametrize("operation", [esagg.refine, esagg.refit])
def test_position_bias_is_refused_by_name(live_framework, operation):
    data = make_data("relevance")
    for part in parts(data):
        part.y, part.group = part.y.clip(0, 1), [10] * (len(part.y) // 10)
    sets = containers(live_framework, data)
    if live_framework == "xgboost":
        run = train("xgboost", data, {"objective": "rank:ndcg", "lambdarank_unbiased": True}, 5)
        routes, name = (
            [(run.booster, sets), (run.aggregate().to_native(), sets)],
            "lambdarank_unbiased",
        )
    elif not hasattr(sets[0], "set_position"):
        pytest.skip("LightGBM 4.0 has no positions")
    else:
        sets[0].set_position(np.arange(500) % 10)
        params, callback = {"objective": "lambdarank", "verbose": -1}, esagg.LightGBMCallback()
        booster = lgb.train(params, sets[0], 5, sets[1:], callbacks=[callback])
        routes, name = (
            [(booster, sets), (callback.aggregate(), containers("lightgbm", data))],
            "position",
        )
    for model, rows in routes:
        with pytest.raises(esagg.UnsupportedError, match=name):
            operation(model, *rows)


def test_validation_weights_of_one_are_weights(framework):
    data = make_data()
    data.train.weight, data.valid.weight = np.linspace(0.2, 1, 500), np.ones(300)
    model = train(framework, data, rounds=10).aggregate()
    trained, valid = pairs(data)
    expected = esagg.refit(model, (*trained, data.train.weight), (*valid, data.valid.weight))
    sets = containers(framework, data)
    if framework == "catboost":  # whose Pool does not tell
        sets[1] = esagg.Rows(sets[1], sample_weight=data.valid.weight)
    assert_close(
        esagg.refit(model, *sets).predict(data.test.X), expected.predict(data.test.X), 1e-4
    )


@pytest.mark.parametrize("alias", ["objective", "application", "loss"])
def test_an_estimators_objective_replaces_a_members_under_any_name(alias):
    X, y = pairs(make_data())[0]
    member = learner("lightgbm", **{alias: "regression"})
    estimator = esagg.AggregatedRegressor(member, objective="quantile@0.9", random_state=0)
    assert np.mean(estimator.fit(X, y).predict(X) > y) > 0.85


@pytest.mark.parametrize("objective", ["quantile@0.2,0.8", "huber@1", "poisson", None])
def test_a_presets_model_can_be_refitted(objective, few_rounds):
    data = make_data("count")
    for part in parts(data):
        part.y = part.y + (0 if objective else 1e9)
    trained, valid = pairs(data)
    estimator = esagg.AggregatedRegressor(objective=objective, refit=False, random_state=0)
    before = estimator.fit(*trained, X_val=valid[0], y_val=valid[1]).predict(data.test.X)
    final = esagg.refit(estimator, trained, valid)
    assert final.n_trees > estimator.booster_.n_trees
    assert np.abs(final.predict(data.test.X) - before).mean() < 0.3 * data.test.y.std()
