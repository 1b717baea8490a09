import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from kit import assert_close, learner, make_data, margins, parts, prefix_blend, train
from scipy.special import expit, softmax

import esagg_callbacks as esagg


def test_weights_from_anywhere(framework, task):
    data = make_data(task)
    booster = train(framework, data, callback=None).booster
    model = esagg.AggregatedBooster(booster, [30, 5, 30, 40], [1, 2, 1, 0])
    assert model.rounds.tolist() == [5, 30, 40] and model.weights.tolist() == [0.5, 0.5, 0]
    assert_close(model.predict(data.test.X, raw=True), prefix_blend(model, booster, data.test.X))
    assert model.n_trees == 30 * (3 if task == "multiclass" and framework != "catboost" else 1)
    assert f"{framework}, " in repr(
        model
    ) and "2 of 3 checkpoints weighted, rounds 5 to 30" in repr(model)
    for rounds, weights in (
        [[41], [1]],
        [[0], [1]],
        [[1.5], [1]],
        [[1, 2], [1]],
        [[1], [-1]],
        [[], []],
    ):
        with pytest.raises(ValueError, match=r"past the end|must be"):
            esagg.AggregatedBooster(booster, rounds, weights)


def test_rounds_past_the_end_may_have_no_weight(framework):
    data = make_data()
    booster = train(framework, data, callback=None).booster
    model = esagg.AggregatedBooster(booster, [5, 30, 90], [1, 1, 0])
    for each in model, pickle.loads(pickle.dumps(model)):
        assert each.rounds.tolist() == [5, 30, 90] and each.weights.tolist() == [0.5, 0.5, 0]
        assert_close(each.predict(data.test.X), prefix_blend(model, booster, data.test.X))


@pytest.mark.parametrize("task", ["binary", "multiclass"])
@pytest.mark.parametrize("blend", ["response", "vote"])
def test_other_blends_average_after_the_link_and_do_not_fold(framework, task, blend):
    data = make_data(task)
    run = train(framework, data, X_test=data.test.X)
    model = run.aggregate(blend=blend)
    each = np.array([margins(run.booster, data.test.X, r) for r in model.rounds])
    if task == "binary":
        each = expit(each) if blend == "response" else each > 0
    else:
        each = softmax(each, axis=2) if blend == "response" else np.eye(3)[each.argmax(axis=2)]
    expected = np.tensordot(model.weights, each, 1)
    for values in (model.predict(data.test.X), model.test_predictions):
        assert_close(values, expected)
    assert_close(pickle.loads(pickle.dumps(model)).predict(data.test.X), expected)
    proba = model.predict_proba(data.valid.X)
    assert np.array_equal(model.predict_label(data.valid.X), proba.argmax(axis=1))
    if blend == "response":
        assert (
            -np.log(proba[np.arange(300), data.valid.y]).mean()
            <= model.recording.losses.min() + 1e-6
        )
    with pytest.raises(ValueError, match="blend='margin'"):
        model.to_native()


def test_regressor_has_no_classes():
    data = make_data()
    run = train("lightgbm", data)
    assert not hasattr(run.aggregate(), "classes_")
    for call in (
        lambda: run.aggregate().predict_proba(data.test.X),
        lambda: run.aggregate(blend="vote"),
    ):
        with pytest.raises(ValueError, match="needs a classifier"):
            call()


def test_start_and_max_rounds_bound_the_checkpoints(framework):
    data = make_data()
    run = train(framework, data, rounds=60)
    model = run.aggregate(start=5, max_rounds=20, weighting="stack")
    assert model.rounds.min() >= 5 and model.rounds.max() <= 20 and model.n_trees <= 20
    assert_close(model.weights, model.recording.weights("stack"))
    for options in (
        {"start": 61},
        {"start": 30, "max_rounds": 20},
        {"max_rounds": 0},
        {"blend": "x"},
    ):
        with pytest.raises(ValueError, match=list(options)[-1]):
            run.aggregate(**options)


@pytest.mark.parametrize("blend", ["margin", "response"])
def test_predict_is_safe_in_threads(framework, blend):
    data = make_data("binary", rows=(1000, 300, 1500))
    wide = {"num_leaves": 63} if framework == "lightgbm" else {}
    run = train(framework, data, wide, 80)
    expected = run.aggregate(weighting="uniform", blend=blend).predict(data.test.X)
    model = run.aggregate(weighting="uniform", blend=blend)
    model.n_threads = 1
    sizes = [1, 1500, 40, 700] * 8
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda size: model.predict(data.test.X[:size]), sizes))
    for size, result in zip(sizes, results, strict=True):
        assert_close(result, expected[:size], 1e-6)


def assert_as_close_as_a_regression(framework, student, teacher, data):
    """The framework's own, on the same margins and with as many rounds."""

    def centred(model, X):  # to a softmax, a constant for each row is nothing
        z = model.predict(X, raw=True).reshape(len(X), -1)
        return z - z.mean(axis=1, keepdims=True) if z.shape[1] > 1 else z

    options = {"n_estimators": student.members[0].n_rounds, "learning_rate": 0.3, "max_depth": 6}
    options |= {
        "lightgbm": {"verbose": -1, "n_jobs": 1},
        "xgboost": {"enable_categorical": True},
        "catboost": {"cat_features": ["colour"], "verbose": 0, "allow_writing_files": False},
    }[framework]
    X, unseen = data.test.X, data.valid.X
    own = [learner(framework, **options).fit(X, z).predict(unseen) for z in centred(teacher, X).T]
    ours, theirs = (
        np.mean((z - centred(teacher, unseen)) ** 2)
        for z in (centred(student, unseen), np.column_stack(own))
    )
    assert ours < 1.25 * theirs  # the student holds out a tenth of the rows


def test_student_is_small_close_and_keeps_the_link(framework, task, tmp_path):
    data = make_data(task, rows=(1500, 300, 3000), frame=True)
    data.train.y, data.valid.y = (p.y + 1000 * (task == "regression") for p in parts(data)[:2])
    slow = {"eta" if framework == "xgboost" else "learning_rate": 0.05}
    teacher = train(framework, data, slow, 150).aggregate()
    student = teacher.distill(data.test.X, max_rounds=25)
    assert student.members[0].n_rounds == 25 and student.n_trees < teacher.n_trees
    assert student.fidelity.r2 > 0.96 and "from its teacher" in repr(student)
    ours, theirs = student.predict(data.valid.X), teacher.predict(data.valid.X)
    assert np.mean((ours - theirs) ** 2) < 0.05 * theirs.var(axis=0).mean()
    assert_as_close_as_a_regression(framework, student, teacher, data)
    native = student.to_native()
    assert_close(margins(native, data.valid.X), student.predict(data.valid.X, raw=True))
    if task != "regression" and framework != "xgboost":
        own = native.predict_proba if framework == "catboost" else native.predict
        assert_close(own(data.valid.X).reshape(300, -1)[:, -1], ours.reshape(300, -1)[:, -1])
    student.save(tmp_path / "student")
    assert esagg.AggregatedBooster.load(tmp_path / "student").fidelity == student.fidelity


def test_student_of_a_loaded_model_keeps_monotone_constraints(framework):
    data = make_data()
    signs = [0, 1, 0, 0, 0]  # against the data, so that only the constraint can hold it
    params = {"monotone_constraints": tuple(signs) if framework == "xgboost" else signs}
    teacher = pickle.loads(pickle.dumps(train(framework, data, params).aggregate()))
    student = teacher.distill(data.train.X, max_rounds=30)
    for step in (0.1, 0.5, 2):
        higher = student.predict(data.test.X + step * np.array(signs))
        assert (higher >= student.predict(data.test.X) - 1e-6).all()
