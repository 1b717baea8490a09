"""The same rows give the same model and the same predictions, whatever holds them."""

import pickle
import tracemalloc
from importlib import import_module

import numpy as np
import pandas as pd
import pytest
from kit import assert_close, learner, make_data, pairs, train
from scipy import sparse
from sklearn.base import clone

import esagg_callbacks as esagg

NAMES = list("abcde")
QUIET = {"lightgbm": {"verbose": -1}, "xgboost": {}}
QUIET["catboost"] = {"verbose": 0, "allow_writing_files": False, "thread_count": 1}


def member(framework, task="regression", **params):
    return learner(framework, task, **{"n_estimators": 12} | QUIET[framework] | params)


def counts(seed):
    """Half of the values are zeros, which XGBoost takes for missing in a sparse matrix."""
    data, rng = make_data(rows=(300, 150, 50)), np.random.default_rng(seed)
    for part in data.train, data.valid, data.test:
        part.X = rng.poisson(0.7, part.X.shape) * [1, 1, -1, 1, 1]
        part.y = 3 * (part.X[:, 0] > 0) + part.X[:, 1] * part.X[:, 2] + rng.normal(size=len(part.y))
    return data


def frame_of(X):
    return pd.DataFrame(X, columns=NAMES)


FORMS = {
    "floats": lambda X: X.astype(float),
    "float32": lambda X: np.asfortranarray(X, np.float32),
    "integers": lambda X: X,
    "list": lambda X: X.tolist(),
    "csr": sparse.csr_matrix,
    "coo": lambda X: sparse.coo_array(X.astype(float)),
    "frame": frame_of,
    "sparse frame": lambda X: frame_of(X).astype(pd.SparseDtype(float, 0)),
    "partly sparse frame": lambda X: frame_of(X).astype({"b": pd.SparseDtype(int, 0)}),
}


@pytest.mark.usefixtures("few_rounds")
@pytest.mark.parametrize("source", ["preset", "lightgbm", "xgboost", "catboost"])
def test_an_estimator_learns_and_predicts_alike_from_every_container(source):
    data = counts(0)
    estimator = esagg.AggregatedRegressor(None if source == "preset" else member(source))
    estimator.set_params(random_state=0)
    expected = clone(estimator).fit(data.train.X * 1.0, data.train.y).predict(data.test.X * 1.0)
    for form in FORMS.values():
        fitted = clone(estimator).fit(form(data.train.X), data.train.y)
        for other in form, FORMS["csr"], FORMS["floats"]:
            assert_close(fitted.predict(other(data.test.X)), expected)


def test_refit_gives_one_model_from_every_container(framework):
    data = counts(1)
    data.train.X, data.valid.X = data.train.X * 1.0, data.valid.X * 1.0
    model = train(framework, data, rounds=12).aggregate()
    expected = esagg.refit(model, *pairs(data)).predict(data.test.X * 1.0)
    forms = list(FORMS.values())
    for form, other in zip(forms, forms[3:] + forms[:3], strict=True):
        sets = (form(data.train.X), data.train.y), (other(data.valid.X), data.valid.y)
        assert_close(esagg.refit(model, *sets).predict(form(data.test.X)), expected)


def test_the_named_columns_of_a_native_dataset_may_come_in_any_order(framework):
    data, library = make_data(), import_module(framework)
    fitted = member(framework).fit(frame_of(data.train.X), data.train.y)

    def dataset(part, order):
        X, names = part.X[:, order], [NAMES[place] for place in order]
        if framework == "lightgbm":
            return library.Dataset(X, part.y, feature_name=names, free_raw_data=False)
        kind = library.DMatrix if framework == "xgboost" else library.Pool
        return kind(X, part.y, feature_names=names)

    expected = esagg.refit(fitted, *pairs(data)).predict(data.test.X)
    final = esagg.refit(
        fitted, dataset(data.train, [1, 0, 2, 4, 3]), dataset(data.valid, np.r_[4:-1:-1])
    )
    assert_close(final.predict(data.test.X), expected)


@pytest.mark.usefixtures("few_rounds")
@pytest.mark.parametrize("form", ["integers", "list", "csr", "frame"])
def test_large_integers_are_not_rounded(form):
    X = np.random.default_rng(0).integers(0, 100, (300, 5)) + np.array([1_700_000_000, 0, 0, 0, 0])
    y = X[:, 0] % 1000 / 10
    fitted = esagg.AggregatedRegressor(random_state=0).fit(FORMS[form](X), y)
    assert_close(fitted.predict(FORMS[form](X)), fitted.predict(X.astype(float)))
    assert fitted.score(X, y) > 0.99


def test_xgboost_reads_zeros_as_it_did_in_training():
    data, callback = counts(2), esagg.XGBoostCallback()
    rows, valid = sparse.csr_matrix(data.test.X), sparse.csr_matrix(data.valid.X)
    wrapper = member("xgboost", callbacks=[callback])
    wrapper.fit(sparse.csr_matrix(data.train.X), data.train.y, eval_set=[(valid, data.valid.y)])
    model = pickle.loads(pickle.dumps(callback.aggregate()))
    expected = model.to_native().inplace_predict(rows)
    assert_close(model.predict(data.test.X), expected)
    assert_close(model.to_sklearn().predict(data.test.X), expected)
    assert_close(model.to_native().inplace_predict(model.native_input(data.test.X)), expected)

    estimator = esagg.AggregatedRegressor(member("xgboost"), random_state=0)
    native = estimator.fit(sparse.csr_matrix(data.train.X), data.train.y).booster_.to_native()
    for form in rows, data.test.X:
        assert_close(native.inplace_predict(form), estimator.predict(rows))


@pytest.mark.parametrize("as_frame", [False, True])
def test_wide_sparse_rows_stay_sparse(framework, as_frame):
    X = sparse.random(4000, 1000, density=0.001, format="csr", random_state=0)
    X = sparse.hstack([sparse.random(4000, 1, density=0.5, random_state=1), X], format="csr")
    y, rows = X[:, 0].toarray().ravel(), X
    if as_frame:
        columns = {
            f"x{k}": pd.arrays.SparseArray(v, fill_value=0) for k, v in enumerate(X.T.toarray())
        }
        rows = pd.DataFrame(columns)
    estimator = esagg.AggregatedRegressor(member(framework, n_estimators=4), random_state=0)
    tracemalloc.start()
    predictions = estimator.fit(rows, y).predict(rows)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4 * X.shape[0] * X.shape[1]  # a dense copy in float32
    assert_close(estimator.predict(X[:100].toarray()), predictions[:100])
    assert np.corrcoef(predictions, y)[0, 1] > 0.9


LEVELS = {"p": 0, "q": 3, "r": -2, "s": 8, "t": -8}


def shops(seed, count, names):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"x": rng.normal(size=count), "shop": rng.choice(list(names), count)})
    return X.astype({"shop": "category"}), X.x + X.shop.map(LEVELS) + rng.normal(0, 0.5, count)


@pytest.mark.usefixtures("few_rounds")
@pytest.mark.parametrize("way", ["refit", "member", "preset"])
def test_a_refit_learns_the_categories_that_only_validation_has(framework, way):
    sets, (X, y) = (shops(0, 600, "pqr"), shops(1, 600, "stpqr")), shops(2, 300, "tsrqp")
    options = {
        "lightgbm": {"min_data_per_group": 10},
        "xgboost": {"enable_categorical": True},
        "catboost": {"cat_features": ["shop"]},
    }
    own = member(framework, n_estimators=40, learning_rate=0.3, **options[framework])
    if way == "refit":
        callback = {"callbacks": [esagg.XGBoostCallback()]} if framework == "xgboost" else {}
        own.set_params(**callback).fit(
            *sets[0], **({"eval_set": [shops(3, 99, "pqr")]} if callback else {})
        )
        model = esagg.refit(callback["callbacks"][0].aggregate() if callback else own, *sets)
    else:
        estimator = esagg.AggregatedRegressor(own if way == "member" else None, random_state=0)
        model = estimator.fit(*sets[0], X_val=sets[1][0], y_val=sets[1][1]).booster_
    model = pickle.loads(pickle.dumps(model))
    assert np.mean((model.predict(X) - y) ** 2) < 1  # 26 if the two are read as missing
    assert_close(model.to_sklearn().predict(model.native_input(X)), model.predict(X))


@pytest.mark.parametrize("way", ["aggregate", "callback"])
def test_nothing_that_is_kept_changes_with_the_users_arrays(framework, way):
    def figures(factor):
        data = make_data()
        data.test.X = np.asfortranarray(data.test.X, np.float32)
        if way == "aggregate":
            booster = train(framework, data, rounds=12, callback=None).booster
            model = esagg.aggregate(booster, data.valid.X, data.valid.y, X_test=data.test.X)
        else:
            pair = pairs(data)[1]
            own = (
                esagg.CatBoostCallback(pair, X_test=data.test.X)
                if framework == "catboost"
                else True
            )
            run = train(framework, data, rounds=12, callback=own, X_test=data.test.X)
        for array in data.valid.X, data.valid.y, data.test.X:
            array *= factor
        report = (model if way == "aggregate" else run.aggregate()).report(data.test.y)
        return report.to_dict()

    assert figures(3) == figures(1)


def test_a_recording_has_its_own_copy():
    predictions, y = np.random.default_rng(0).normal(size=(3, 20)), np.arange(20.0)
    recording, expected = esagg.Recording(predictions, y), predictions.copy()
    predictions[:], y[:] = 0, 0
    assert (recording.predictions == expected).all() and (recording.y == np.arange(20)).all()


@pytest.mark.usefixtures("few_rounds")
@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        *[("boolean", bool), ("Int8", np.int8), ("Int64", np.int64), ("uint8", np.uint8)],
        *[("float32", np.float32), ("string", object), ("category", np.int64)],
    ],
)
def test_labels_come_back_in_their_own_type(kind, expected):
    data = make_data("binary", rows=(100, 1, 1))
    y = pd.Series(data.train.y).astype(kind)
    fitted = esagg.AggregatedClassifier(member("lightgbm", "binary")).fit(data.train.X, y)
    loaded = pickle.loads(pickle.dumps(fitted))
    for predict in (
        loaded.predict,
        loaded.booster_.predict_label,
        loaded.booster_.to_sklearn().predict,
    ):
        assert predict(data.train.X).dtype == expected
    if kind[0] in "bIs":
        y[3] = pd.NA
        with pytest.raises(ValueError, match="missing"):
            esagg.AggregatedClassifier().fit(data.train.X, y)


def test_an_estimator_with_lists_in_a_catboost_member_can_be_cloned():
    data = make_data(frame=True)
    own = member("catboost", cat_features=["colour"], monotone_constraints={"c": 1})
    estimator = esagg.AggregatedRegressor([own], random_state=0)
    a, b = (
        each.fit(*pairs(data)[0]).predict(data.test.X) for each in (clone(estimator), estimator)
    )
    assert_close(a, b)
    assert clone(estimator).estimator[0] is not own
