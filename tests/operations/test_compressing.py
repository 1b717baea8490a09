"""A budget of rounds gives one small native model, which keeps its teacher's job."""

import json
import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from kit import (
    XGBOOST,
    assert_close,
    assert_keeps_what_was_weighted,
    containers,
    learner,
    make_data,
    margins,
    pairs,
    parts,
    train,
)
from scipy import sparse

import esagg_callbacks as esagg
from esagg_callbacks.core.tuning import TUNED
from esagg_callbacks.model.student import Teacher

SLOW = {
    "lightgbm": {"learning_rate": 0.1},
    "xgboost": {"eta": 0.1},
    "catboost": {"learning_rate": 0.1},
}


@pytest.fixture(autouse=True)
def few_made_rows(monkeypatch):
    monkeypatch.setattr(TUNED, "made_rows", 2500)


@pytest.fixture
def always_the_student(monkeypatch):
    monkeypatch.setattr(Teacher, "closest", lambda *_: 0)


def loss(model, part):
    if model.recipe.classes is None:
        return np.mean((model.predict(part.X) - part.y) ** 2)
    return -np.log(model.predict_proba(part.X)[np.arange(len(part.y)), part.y]).mean()


def leaves_of(model):
    (member,) = model.members
    return member.tapered.leaves(member.n_rounds)


def test_a_small_refit_is_close_to_the_whole_and_far_ahead_of_early_rounds(framework, task):
    data = make_data(task, rows=(500, 300, 2000), frame=True)
    run = train(framework, data, SLOW[framework], 50)
    model = run.aggregate()
    budget = 16 if framework == "catboost" else 8  # a symmetric tree has few splits
    whole, small = (esagg.refit(model, *pairs(data), max_rounds=n) for n in (None, budget))
    assert small.n_rounds == budget and len(small.members) == 1
    assert loss(small, data.test) < 1.15 * loss(whole, data.test)
    assert loss(small, data.test) < 0.9 * loss(run.aggregate(max_rounds=budget), data.test)
    assert leaves_of(small).counts.max() <= leaves_of(model).counts.max()
    assert_close(margins(small.to_native(), data.test.X), small.predict(data.test.X, raw=True))


def test_refine_measures_its_student_on_rows_that_neither_has_learned(framework, monkeypatch):
    data, seen, label = make_data(), [], Teacher._margins_of
    monkeypatch.setattr(Teacher, "_margins_of", lambda t, r: seen.append(r.X.native) or label(t, r))
    model = train(framework, data, SLOW[framework], 50, X_test=data.test.X).aggregate()
    small = esagg.refine(model, *pairs(data), max_rounds=4)
    assert np.isin(np.vstack(seen), data.train.X).all()
    report = small.report(data.test.y)
    assert (report.paths[-1]["path"], report.paths[-1]["share"]) == ("student", 1)
    row = report.to_dict()["comparison"][0]
    assert_close(
        [row["validation"], row["test"]], [loss(small, data.valid), loss(small, data.test)]
    )
    assert row["trees"] == small.n_trees == 4
    assert_keeps_what_was_weighted(small, data.valid.X)
    assert esagg.refit(small, *pairs(data), new_trees=False).n_rounds <= 4


@pytest.mark.parametrize("call", ["refine", "refit", "estimator"])
def test_a_cut_is_kept_where_it_does_better(call, monkeypatch):
    monkeypatch.setattr(TUNED, "squares_damping", 1e9)  # so that no student learns
    data = make_data()
    if call == "estimator":
        estimator = esagg.AggregatedRegressor(learner("lightgbm", verbose=-1), max_rounds=12)
        small = estimator.fit(*pairs(data)[0]).booster_
    else:
        small = getattr(esagg, call)(
            train("lightgbm", data).aggregate(), *pairs(data), max_rounds=12
        )
    assert small.n_rounds <= 12 and loss(small, data.test) < 0.6 * data.test.y.var()


def test_a_model_within_its_budget_is_left_whole():
    data = make_data()
    model = train("lightgbm", data, rounds=10).aggregate()
    for call in esagg.refine, esagg.refit:
        a, b = (call(model, *pairs(data), max_rounds=n) for n in (None, 30))
        assert_close(a.predict(data.test.X), b.predict(data.test.X))


@pytest.mark.parametrize("call", [esagg.refine, esagg.refit])
def test_a_teacher_of_several_frameworks_gives_one_native_model(call):
    data = make_data("binary", frame=True)
    runs = (train(name, data, SLOW[name], 25).aggregate() for name in SLOW)
    small = call(esagg.combine(runs, weighting="uniform"), *pairs(data), max_rounds=6)
    X = small.native_input(data.test.X)
    assert_close(margins(small.to_native(), X), small.predict(data.test.X, raw=True))
    assert small.n_rounds <= 6 and loss(small, data.test) < 0.55


JOBS = [
    ("lightgbm", "count", {"objective": "poisson"}),
    ("lightgbm", "positive", {"objective": "tweedie"}),
    ("lightgbm", "regression", {"objective": "quantile", "alpha": 0.9}),
    ("lightgbm", "regression", {"boosting": "dart", "reg_sqrt": True}),
    ("lightgbm", "multiclass", {"objective": "multiclassova", "sigmoid": 2}),
    ("lightgbm", "relevance", {"objective": "lambdarank"}),
    ("xgboost", "positive", {"objective": "reg:gamma"}),
    ("xgboost", "multilabel", {"objective": "binary:logistic"}),
    ("xgboost", "multioutput", {"multi_strategy": "multi_output_tree"}),
    ("xgboost", "signed_time", {"objective": "survival:cox", "num_parallel_tree": 2}),
    ("xgboost", "interval", {"objective": "survival:aft"}),
    ("catboost", "count", {"loss_function": "Poisson"}),
    ("catboost", "regression", {"loss_function": "MultiQuantile:alpha=0.2,0.8"}),
    ("catboost", "regression", {"loss_function": "RMSEWithUncertainty"}),
    ("catboost", "relevance", {"loss_function": "QueryRMSE", "grow_policy": "Depthwise"}),
]


@pytest.mark.usefixtures("always_the_student")
@pytest.mark.parametrize(("framework", "kind", "params"), JOBS, ids=str)
def test_every_kind_of_objective_is_kept(framework, kind, params):
    data = make_data(kind)
    for part in parts(data) if kind == "relevance" else ():
        part.group = [10] * (len(part.y) // 10)
    model, sets = train(framework, data, params, 25).aggregate(), containers(framework, data)
    whole, small = (esagg.refit(model, *sets, max_rounds=n) for n in (None, 10))
    ours, theirs = (each.predict(data.test.X, raw=True) for each in (small, whole))
    assert small.recipe.objective == whole.recipe.objective and small.n_rounds == 10
    assert np.mean((ours - theirs) ** 2) < 0.2 * theirs.var(axis=0).mean()
    assert_close(margins(small.to_native(), data.test.X), ours)


@pytest.mark.usefixtures("always_the_student")
def test_weights_and_offsets_are_kept(framework):
    """Only the heavy rows have the slope of 1, and the offset holds a large part of the labels."""
    data, rng = make_data(), np.random.default_rng(0)
    for part in parts(data):
        part.weight, part.offset = rng.choice([0.01, 1], len(part.y)), 5 * part.X[:, 1]
        part.y = np.where(part.weight == 1, 1, -1) * part.X[:, 0] + part.offset
    small = esagg.refit(
        train(framework, data).aggregate(), *containers(framework, data), max_rounds=6
    )
    X = data.test.X
    assert np.mean((small.predict(X, offset=5 * X[:, 1]) - X[:, 0] - 5 * X[:, 1]) ** 2) < 0.1
    with pytest.raises(ValueError, match="trained with an offset"):
        small.predict(X)


def test_a_monotone_constraint_holds_on_a_grid(framework, task):
    if task == "multiclass":
        pytest.skip("no probability is monotone")
    data = make_data(task)
    quiet = {"verbose": 0, "allow_writing_files": False} if framework == "catboost" else {}
    kind = esagg.AggregatedRegressor if task == "regression" else esagg.AggregatedClassifier
    estimator = kind(learner(framework, task, **quiet), monotone_constraints={0: 1, 1: -1})
    small = estimator.fit(*pairs(data)[0]).booster_.distill(data.train.X, max_rounds=9)
    for column, sign in (0, 1), (1, -1):
        grid = np.repeat(3 * data.test.X[:50], 41, axis=0)
        grid[:, column] = np.tile(np.linspace(-4, 4, 41), 50)
        assert (sign * np.diff(small.predict(grid, raw=True).reshape(50, 41)) > -1e-6).all()
    assert small.fidelity.r2 > 0.85


@pytest.mark.usefixtures("always_the_student")
def test_interaction_constraints_and_excluded_features_are_kept(live_framework):
    if live_framework == "xgboost" and XGBOOST < (3, 0):
        pytest.skip("its wrapper has no parameter feature_weights")
    data = make_data()
    data.train.X[:, 4] = data.train.X[:, 0] + data.train.y / 5  # which would be of great use
    params = {
        "lightgbm": {
            "interaction_constraints": [[0, 1], [2], [3, 4]],
            "feature_contri": [1] * 4 + [0],
        },
        "xgboost": {"interaction_constraints": "[[0, 1], [2], [3, 4]]", "colsample_bytree": 0.8},
    }[live_framework]
    options = {"feature_weights": [1] * 4 + [0]} if live_framework == "xgboost" else {}
    fitted = learner(live_framework, **params, **options)
    small = esagg.refit(fitted.fit(*pairs(data)[0]), *pairs(data), max_rounds=8)

    def moved(*columns):
        return small.predict(data.test.X + np.isin(np.arange(5), columns))

    assert_close(moved(4), moved())
    assert_close(moved(2, 3) - moved(2), moved(3) - moved())


@pytest.mark.usefixtures("always_the_student")
def test_node_statistics_describe_the_users_rows(framework):
    data = make_data()
    small = esagg.refit(train(framework, data).aggregate(), *pairs(data), max_rounds=6)
    X = np.vstack([data.train.X, data.valid.X])
    assert_close(
        leaves_of(small).sums.sum(axis=-1).ravel() / 800,
        np.ones(6 * len(leaves_of(small).sums)),
        1e-3,
    )
    values = small.shap_values(X)
    assert_close(values.sum(axis=1), small.predict(X), 1e-4)
    assert values[0, -1] == pytest.approx(small.predict(X).mean(), abs=0.02)


def test_labels_far_from_zero_lose_nothing():
    def errors(shift):
        data = make_data()
        fitted = esagg.AggregatedRegressor(learner("lightgbm", verbose=-1), random_state=0)
        trees = fitted.fit(*pairs(data)[0]).booster_.members[0].tapered.lifted(shift, False)
        teacher = esagg.AggregatedBooster(trees.export(), [trees.n_rounds], [1])
        return teacher.distill(data.train.X, max_rounds=8).predict(data.test.X) - shift

    assert_close(errors(1e9), errors(0), 0.05)


@pytest.mark.usefixtures("always_the_student")
def test_the_container_changes_no_student(framework):
    data = make_data()
    for part in parts(data):
        part.X = np.where(part.X > -0.5, part.X, 0)
    model = train(framework, data, rounds=15).aggregate()
    forms = [np.asarray, sparse.csr_matrix, pd.DataFrame, np.ndarray.tolist]
    sets = [[(form(X), y) for X, y in pairs(data)] for form in forms] + [
        containers(framework, data)
    ]
    first, *others = (esagg.refit(model, *each, max_rounds=3).predict(data.test.X) for each in sets)
    for other in others:
        assert_close(other, first)


def test_sparse_rows_stay_sparse_and_made_rows_keep_to_the_limit(live_framework, monkeypatch):
    monkeypatch.setattr(TUNED, "made_rows", 40_000)
    X = sparse.random(2000, 2000, density=0.002, format="csr", random_state=0)
    X = sparse.hstack([sparse.random(2000, 2, density=0.5, random_state=1), X], format="csr")
    y = X[:, :2].toarray() @ [1, -1]
    model = esagg.AggregatedBooster(learner(live_framework, n_estimators=15).fit(X, y), [15], [1])
    peaks = []
    for limit in 2**30, 2**20:
        tracemalloc.start()
        assert model.distill(X, max_rounds=3, memory_limit=limit).fidelity.r2 > 0.9
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[0] < 8 * 2000 * 2000 and peaks[1] < peaks[0] / 3
    with pytest.raises(ValueError, match="needs a memory_limit of at least"):
        model.distill(X, memory_limit=1000)


def test_max_leaves_and_the_progress_bar(framework, capsys):
    data = make_data()
    model = train(framework, data, rounds=10).aggregate()
    assert leaves_of(model.distill(data.train.X, max_rounds=4, max_leaves=5)).counts.max() in (4, 5)
    assert not capsys.readouterr().err
    model.distill(data.train.X, max_rounds=4, verbose=True)
    assert "Compressing: 100%" in capsys.readouterr().err
    with pytest.raises(ValueError, match="max_leaves"):
        model.distill(data.train.X, max_leaves=1)


def test_a_constant_teacher_gives_a_constant_student(live_framework):
    X = make_data().train.X
    teacher = esagg.AggregatedBooster(learner(live_framework).fit(X, np.full(500, 3.0)), [1], [1])
    assert_close(teacher.distill(X, max_rounds=3).predict(X), np.full(500, 3.0))


@pytest.mark.usefixtures("few_rounds", "always_the_student")
@pytest.mark.parametrize("options", [{}, {"cv": 3}, {"cv": 3, "refit": False}], ids=str)
def test_an_estimators_budget(options):
    data = make_data("multiclass", rows=(400, 1, 1000), frame=True)
    for part in parts(data):
        part.X["day"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(part.X["e"] * 30, "D")
    X, y = data.train.X, np.array(["a", "b", "c"])[data.train.y]
    options = options | {"class_weight": "balanced", "random_state": 0}
    whole, small = (
        esagg.AggregatedClassifier(max_rounds=n, **options).fit(X, y) for n in (None, 8)
    )
    loaded = pickle.loads(pickle.dumps(small))
    assert loaded.booster_.n_rounds == 8 and loaded.classes_.tolist() == ["a", "b", "c"]
    assert loss(loaded.booster_, data.test) < 1.05 * loss(whole.booster_, data.test)
    assert loaded.booster_.recipe.class_weights == whole.booster_.recipe.class_weights
    with pytest.raises(ValueError, match="holds training rows"):
        esagg.refine(loaded, (X, y), (X[:200], y[:200]))


def test_a_cut_keeps_fewer_folds_or_models_rather_than_cut_them_all_short(live_framework):
    import lightgbm as lgb

    data, callback = make_data(rows=(600, 300, 1000)), esagg.LightGBMCallback()
    rows, params = lgb.Dataset(*pairs(data)[0]), {"verbose": -1, "num_leaves": 7}
    lgb.cv(params, rows, 60, stratified=False, callbacks=[callback])
    single = train("lightgbm", data, params | SLOW["lightgbm"], 25).aggregate()
    runs = [train(live_framework, data, SLOW[live_framework] | {"seed": s}) for s in range(5)]
    for small in (
        callback.aggregate(max_rounds=25),
        esagg.average([run.aggregate() for run in runs], max_rounds=25),
    ):
        assert small.n_rounds <= 25 and loss(small, data.test) < 1.1 * loss(single, data.test)
    assert len(callback.aggregate(max_rounds=300).members) == 5


def test_budgets_are_compared_with_early_stopping(framework):
    data = make_data()
    run = train(framework, data, SLOW[framework], 40)
    model = run.aggregate()
    table = esagg.compare_budgets(model, *pairs(data), max_rounds=[10, 3])
    stopped, *ours = table
    (logged,) = run.log.values()
    assert (stopped["model"], stopped["rounds"]) == ("early stopping", logged.argmin() + 1)
    assert [row["rounds"] for row in ours[:2]] == [3, 10] and ours[2]["model"] == "refined"
    assert_close(
        ours[0]["validation"], loss(esagg.refine(model, *pairs(data), max_rounds=3), data.valid)
    )
    for cost in "leaves", "bytes":
        assert ours[0][cost] < ours[1][cost] < stopped[cost]
    assert all(row["seconds"] > 0 for row in table) and json.dumps(table)
    assert table.plot()[0].get_xlabel() == "Rounds"


def test_rows_that_cannot_be_mixed_or_unknown_constraints_lead_to_a_cut():
    data = make_data(frame=True)
    hidden = train("catboost", data).aggregate(), *containers("catboost", data)
    booster = train("xgboost", data := make_data(), callback=None).booster
    loaded = type(booster)(model_file=booster.save_raw()), *pairs(data)
    for arguments in hidden, loaded:
        small = esagg.refine(*arguments, max_rounds=5)
        assert small.n_rounds <= 5 and "student" not in small.recording.kinds


def test_a_student_reads_text_and_many_categories():
    data, rng = make_data("multiclass", frame=True), np.random.default_rng(0)
    X, y = data.train.X, data.train.y
    X["shop"] = (100 * y + rng.integers(100, size=500)).astype(str)
    X["note"] = np.array(["good one", "bad one", "so so"])[(y + (rng.random(500) < 0.2)) % 3]
    quiet = {"verbose": 0, "allow_writing_files": False, "n_estimators": 10}
    for columns, labels in ({"text_features": ["note"]}, y), ({}, y), ({}, y > 0):
        own = {"cat_features": ["colour", "shop", "note"][: 3 - len(columns)]} | columns
        fitted = esagg.AggregatedClassifier(learner("catboost", "binary", **quiet, **own))
        small = fitted.set_params(random_state=0).fit(X, labels).booster_.distill(X, max_rounds=8)
        assert pickle.loads(pickle.dumps(small)).n_rounds == 8 and small.fidelity.r2 > 0.7
