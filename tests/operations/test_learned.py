"""Rows that a model has learned from never give its weights, and other rows are never refused."""

import json
import pickle
import zipfile
from copy import copy
from importlib import import_module

import numpy as np
import pandas as pd
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from kit import BASE, OBJECTIVES, learner, make_data, native_data, pairs, refused, train
from scipy import sparse

import esagg_callbacks as esagg
from esagg_callbacks.trees.fingerprint import Fingerprint, Marks, View
from esagg_callbacks.trees.hashing import row_hashes

LEARNED = "holds training rows"


def mixed_in(part, learned, share):
    """`part`, with that share of its rows replaced by learned ones, in another order."""
    count = round(share * len(part.y))
    mixed, order = copy(part), np.random.default_rng(0).permutation(len(part.y))
    if isinstance(part.X, pd.DataFrame):
        mixed.X = pd.concat([learned.X[:count], part.X[count:]]).iloc[order]
    else:
        mixed.X = np.vstack([learned.X[:count], part.X[count:]])[order]
    mixed.y = np.concatenate([learned.y[:count], part.y[count:]])[order]
    return mixed


def forms(model, tmp_path):
    model.save(tmp_path / "model")
    loaded = esagg.AggregatedBooster.load(tmp_path / "model")
    return model, loaded, pickle.loads(pickle.dumps(model)), model.to_native(), model.to_sklearn()


def containers_of(framework, part):
    yield part.X, part.y
    if not isinstance(part.X, pd.DataFrame):
        yield sparse.csr_matrix(part.X), part.y[:, None]
        yield part.X.astype(np.float32).tolist(), part.y.tolist()
    native = native_data(framework, part)
    if framework == "lightgbm":
        native.free_raw_data = False
    yield native


@pytest.mark.parametrize("frame", [False, True])
def test_a_refitted_model_remembers_its_rows_in_every_form_and_container(
    framework, frame, tmp_path
):
    data = make_data("binary", frame=frame)
    sets = pairs(data)
    final = esagg.refit(train(framework, data, rounds=20).aggregate(), *sets)
    partly = mixed_in(data.test, data.valid, 0.5)
    for model in forms(final, tmp_path):
        for valid in containers_of(framework, partly):
            with refused(LEARNED):
                esagg.refine(model, sets[0], valid)
    with refused(LEARNED):
        esagg.aggregate(final.to_native(), partly.X, partly.y)
    assert esagg.refine(final, sets[0], (data.test.X, data.test.y)).n_trees


@pytest.mark.parametrize("frame", [False, True])
def test_a_callbacks_model_remembers_its_training_rows(framework, task, frame, tmp_path):
    data = make_data(task, frame=frame)
    model = train(framework, data, rounds=20).aggregate(weighting="uniform")
    part = data.train.X[100:300], data.train.y[100:300]
    for each in forms(model, tmp_path)[:2]:
        with refused(LEARNED):
            esagg.refine(each, pairs(data)[1], part)
    with refused(LEARNED):
        esagg.aggregate(model.to_native(), *part)
    assert esagg.aggregate(model.to_native(), data.test.X, data.test.y).n_trees


@pytest.mark.parametrize("frame", [False, True])
def test_a_callback_refuses_a_validation_set_that_is_partly_training_rows(framework, task, frame):
    data = make_data(task, frame=frame)
    data.valid = mixed_in(data.valid, data.train, 0.7)
    with refused(LEARNED):
        train(framework, data, rounds=70).aggregate()


@pytest.mark.parametrize("params", [{"learning_rate": 0.001}, {"max_depth": 1}])
def test_overlap_shows_however_slowly_the_model_learns(framework, params):
    data = make_data("binary")
    quiet = {"verbose": 0, "allow_writing_files": False} if framework == "catboost" else {}
    fitted = learner(framework, "binary", n_estimators=12, **params, **quiet)
    fitted.fit(*pairs(data)[0])
    partly = mixed_in(data.valid, data.train, 0.15)
    with refused(LEARNED):
        esagg.refine(fitted, pairs(data)[0], (partly.X, partly.y))


def test_a_bare_booster_knows_its_whole_training_set_by_its_trees(framework, task):
    data = make_data(task)
    booster = train(framework, data, rounds=12, callback=None).booster
    backwards = data.train.X[::-1], data.train.y[::-1]
    with refused(LEARNED):
        esagg.aggregate(booster, *backwards)
    with refused(LEARNED):
        esagg.refine(booster, pairs(data)[1], backwards)
    # The same design, with other outcomes.
    again = np.random.default_rng(0).permutation(data.train.y)
    assert esagg.aggregate(booster, data.train.X, again).n_trees


def test_a_model_from_cv_has_learned_all_rows(live_framework, task):
    library, data = import_module(live_framework), make_data(task)
    params = BASE[live_framework] | OBJECTIVES[live_framework][task]
    callback = (esagg.LightGBMCallback if live_framework == "lightgbm" else esagg.XGBoostCallback)()
    rows = native_data(live_framework, data.train)
    library.cv(params, rows, 20, nfold=3, stratified=False, callbacks=[callback])
    model, (X, y) = callback.aggregate(weighting="uniform"), pairs(data)[0]
    with refused(LEARNED):
        esagg.refine(pickle.loads(pickle.dumps(model)), (X[:300], y[:300]), (X[300:], y[300:]))


@pytest.mark.usefixtures("few_rounds")
def test_an_estimator_refuses_and_remembers(tmp_path):
    data = make_data(frame=True)
    (X, y), (X_val, y_val) = sets = pairs(data)
    partly = mixed_in(data.valid, data.train, 0.15)
    with refused("X_val holds the training rows"):
        esagg.AggregatedRegressor().fit(X, y, X_val=partly.X[X.columns[::-1]], y_val=partly.y)
    fitted = esagg.AggregatedRegressor(random_state=0).fit(X, y, X_val=X_val, y_val=y_val)
    for each in (pickle.loads(pickle.dumps(fitted)), fitted.booster_.distill(X, max_rounds=3)):
        with refused(LEARNED):
            esagg.refine(each, *sets)
    fitted.booster_.save(tmp_path / "model")
    manifest = json.loads(zipfile.ZipFile(tmp_path / "model").read("manifest.json"))
    assert len(manifest["members"]) > 1 == len(manifest["fingerprints"])
    assert esagg.refine(fitted.set_params(refit=False).fit(X, y, X_val=X_val, y_val=y_val), *sets)


def test_rows_that_repeat_by_nature_pass_every_call(framework):
    data, rng = make_data("binary"), np.random.default_rng(0)
    for part in data.train, data.valid, data.test:
        part.X = rng.integers(3, size=part.X.shape).astype(float)
        part.y = (part.X[:, :2].sum(axis=1) > 2).astype(int)
    final = esagg.refit(
        train(framework, data, rounds=20).aggregate(), *pairs(data), new_trees=False
    )
    refined = esagg.refine(final, pairs(data)[0], (data.test.X, data.test.y))
    assert (refined.predict_label(data.test.X) == data.test.y).all()


def labelled(X, y):
    return Marks.of_features([X]).labelled(y)


@settings(max_examples=150)
@given(
    st.integers(0, 2**31),
    st.sampled_from([5, 40, 300, 3000]),
    st.sampled_from([5, 40, 300, 3000]),
    st.sampled_from([2, 4, 30, 1000]),
    st.sampled_from([1, 3, 8]),
    st.sampled_from(["as drawn", "skewed", "without twins", "copied"]),
)
def test_rows_from_one_source_are_never_taken_for_each_other(seed, n, m, levels, columns, kind):
    assume(kind != "without twins" or levels < 1000)  # or nothing would show that rows must repeat
    rng = np.random.default_rng(seed)
    X = (levels * rng.random((n + m, columns)) ** (4 if kind == "skewed" else 1)).round()
    X = X[rng.integers(n + m, size=n + m)] if kind == "copied" else X
    y = (X[:, 0] % 2 + (rng.random(n + m) < 0.1)) % 2
    own = np.unique(np.column_stack([X, y])[:n], axis=0) if kind == "without twins" else None
    learned = labelled(X[:n], y[:n]) if own is None else labelled(own[:, :-1], own[:, -1])
    others = labelled(X[n:], y[n:])
    is_same = np.array_equal(learned.hashes, others.hashes)
    assert learned.holds(others) == is_same and not Fingerprint.of(learned, View()).holds(others)


@pytest.mark.parametrize(("rows", "valid", "share"), [(300, 100, 0.4), (300_000, 30_000, 0.3)])
def test_a_fingerprint_is_small_sees_a_part_and_confirms_no_row(rows, valid, share):
    X = np.random.default_rng(0).normal(size=(rows + valid, 3))
    fingerprint = Fingerprint.of(labelled(X[:rows], X[:rows, 0] > 0), View())
    start = rows - round(share * valid)
    partly, new = X[start : start + valid], X[rows:]
    assert fingerprint.holds(labelled(partly, partly[:, 0] > 0))
    assert not fingerprint.holds(labelled(new, new[:, 0] > 0))
    assert len(json.dumps(fingerprint.to_json())) < 6000
    # So many bits are set that a guessed row often finds its own.
    assert np.unpackbits(np.frombuffer(fingerprint.bits, np.uint8)).mean() > 0.1


def test_the_hashes_that_saved_models_rely_on_stay_as_they_are():
    X = np.array([[0.0, 1.5, np.nan], [-0.0, 2, 3]])
    expected = [1672160677563417601, 17285977993644882473]
    assert row_hashes(X).tolist() == row_hashes(sparse.csr_matrix(X)).tolist() == expected
    expected = [1642510963956492540, 17791626273849095684]
    assert labelled(X, np.array([0, 1])).hashes.tolist() == expected


def test_a_wrappers_callback_sees_overlap_in_its_first_round(live_framework):
    data = make_data("binary", frame=True)
    partly = mixed_in(data.valid, data.train, 0.15)
    callback = (esagg.LightGBMCallback if live_framework == "lightgbm" else esagg.XGBoostCallback)()
    wrapper = learner(
        live_framework, "binary", n_estimators=2, max_depth=1, enable_categorical=True
    )
    options = {"callbacks": [callback]}
    if live_framework == "xgboost":
        wrapper, options = wrapper.set_params(**options), {}
    wrapper.fit(*pairs(data)[0], eval_set=list(pairs(data)), **options)
    with refused(LEARNED):
        wrapper.fit(*pairs(data)[0], eval_set=[pairs(data)[0], (partly.X, partly.y)], **options)
