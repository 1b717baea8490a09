"""A model reads rows as it read them in training, or names the column that it cannot read."""

import json
import pickle
import zipfile
from datetime import date, timedelta
from decimal import Decimal
from functools import cache

import catboost
import lightgbm as lgb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xgboost as xgb
from hypothesis import given, settings
from hypothesis import strategies as st
from kit import BASE, XGBOOST, assert_close, learner, make_data, margins, parts, train

import esagg_callbacks as esagg

pytestmark = pytest.mark.usefixtures("few_rounds")
WORDS = np.array(["oslo", "são paulo", "lima", "rome"], object)
DAYS = [date(2020, 1, 1) + timedelta(40 * k) for k in range(4)]


def with_gaps(values, gap):
    return [gap if row % 11 == 0 else value for row, value in enumerate(values)]


# Each turns levels from 0 to 3 into a column. The level is what predicts the label.
COLUMNS = {
    "float": lambda level: level / 3,
    "integer": lambda level: level * 10,
    "boolean": lambda level: level > 1,
    "nullable": lambda level: pd.array(with_gaps(level, None), "Int64"),
    "decimal": lambda level: [Decimal(int(k)) / 10 for k in level],
    "floats and NA": lambda level: with_gaps(level / 3, pd.NA),
    "infinite": lambda level: np.array([-np.inf, 0, 1, np.inf])[level],
    "date": lambda level: with_gaps([DAYS[k] for k in level], None),
    "timestamp": lambda level: pd.to_datetime([DAYS[k] for k in level]).tz_localize("UTC"),
    "duration": lambda level: pd.to_timedelta(level, "h"),
    "text": lambda level: with_gaps(WORDS[level], None),
    "text category": lambda level: pd.Categorical(WORDS[level], WORDS),
    "ordered category": lambda level: pd.Categorical(WORDS[level], WORDS, ordered=True),
    "integer category": lambda level: pd.Categorical(with_gaps(30 - level * 10, None)),
    "float category": lambda level: pd.Categorical(level / 10),
    "boolean category": lambda level: pd.Categorical(level > 1),
    "date category": lambda level: pd.Categorical(pd.to_datetime([DAYS[k] for k in level])),
    "interval": lambda level: pd.cut(level, [-1, 0, 1, 2, 3]),
}
NAMES = [
    "a",
    "unit price",
    "wind:ms",
    "d[0] <x>",
    "",
    "two\nlines",
    "größe",
    '"{a,b}"',
    "a_b",
    "a b",
]
LABELS = {
    "regression": lambda level: level * 1.0,
    "from one": lambda level: (level > 1) + 1,
    "words": lambda level: np.array(["zebra", "mole", "äffchen", "mole"])[level],
    "booleans": lambda level: level > 1,
    "floats": lambda level: np.array([-1.0, -1.0, 5.0, 2.0])[level],
}


def as_objects(X):
    return X.astype(object).where(X.notna(), None)


def in_library(X, library):
    """The same values, in whichever types that library gives them."""
    if library == "pandas":
        return X
    lists = {name: [None if pd.isna(v) else v for v in X[name].tolist()] for name in X}
    lists = {
        name: [str(v) if isinstance(v, pd.Interval) else v for v in values]
        for name, values in lists.items()
    }
    return pl.DataFrame(lists) if library == "polars" else pa.table(lists)


@pytest.mark.parametrize("member", [None, "lightgbm", "xgboost", "catboost"])
@pytest.mark.rounds(10)
@settings(max_examples=12)
@given(
    kinds=st.lists(st.sampled_from(list(COLUMNS)), min_size=2, max_size=4, unique=True),
    names=st.permutations(NAMES),
    labels=st.sampled_from(list(LABELS)),
    library=st.sampled_from(["pandas", "polars", "arrow"]),
)
def test_every_way_of_predicting_agrees(member, kinds, names, labels, library, tmp_path_factory):
    rng = np.random.default_rng(0)
    levels = rng.integers(4, size=(len(kinds), 240))
    X = pd.DataFrame({n: COLUMNS[k](v) for n, k, v in zip(names, kinds, levels, strict=False)})
    y = LABELS[labels](
        np.round(levels.mean(axis=0) + rng.normal(0, 0.1, 240)).clip(0, 3).astype(int)
    )
    task = "regression" if labels == "regression" else "binary"
    kind = esagg.AggregatedRegressor if task == "regression" else esagg.AggregatedClassifier
    base = member and learner(member, task, n_estimators=15, learning_rate=0.4)
    estimator = kind(base, refit=False, max_rounds=60, random_state=0)
    model = estimator.fit(in_library(X, library), y).booster_
    assert estimator.score(X, y) > (0.3 if task == "regression" else 0.55)
    expected = model.predict(X, raw=True)
    path = tmp_path_factory.mktemp("model") / "model.esagg"
    model.save(path)
    loaded, student = esagg.AggregatedBooster.load(path), model.distill(X, max_rounds=12)
    learned = student.predict(X, raw=True)
    assert np.var(learned - expected) < 0.25 * np.var(expected)
    combined = esagg.combine([model], max_rounds=60)
    unpickled = pickle.loads(pickle.dumps(estimator)).booster_
    for rows in (
        *(in_library(X, each) for each in ("pandas", "polars", "arrow")),
        X[X.columns[::-1]],
        as_objects(X),
        as_objects(X).to_numpy(),
        X.to_dict("records"),
    ):
        for each in (model, loaded, unpickled, combined):
            assert_close(each.predict(rows, raw=True), expected)
        assert_close(student.predict(rows, raw=True), learned)
        own = loaded.predict(rows) if task == "regression" else loaded.predict_label(rows)
        assert np.array_equal(estimator.predict(rows), own)
    for row in (0, 1):
        alone = pd.DataFrame(as_objects(X)[row : row + 1].to_dict("records"))
        assert_close(model.predict(alone, raw=True), expected[row : row + 1])
    for each in (model, loaded):
        assert_close(margins(each.to_native(), each.native_input(X)), expected)


@pytest.mark.parametrize("kind", COLUMNS)
def test_each_kind_of_column_is_learned_and_saved(kind, tmp_path):
    level = np.random.default_rng(0).integers(4, size=600)
    X, y = pd.DataFrame({"x": COLUMNS[kind](level)}), (level > 1) * 1.0
    esagg.AggregatedRegressor(random_state=0).fit(X, y).booster_.save(tmp_path / "model")
    known = X["x"].notna().to_numpy()
    predictions = esagg.AggregatedBooster.load(tmp_path / "model").predict(X)
    assert np.abs(predictions - y)[known].max() < 0.1
    manifest = json.loads(zipfile.Path(tmp_path / "model", "manifest.json").read_text())
    added = ["x_weekday", "x_day_of_month"] if kind in ("timestamp", "date") else []
    assert manifest["version"] == 3 and manifest["schemas"][0]["names"] == ["x", *added]


@pytest.mark.parametrize(
    "column",
    [
        lambda x: [Decimal(f"{v:.5f}") for v in x],
        lambda x: [pd.NA, *x[1:]],
        lambda x: [date(2000, 1, 1) + timedelta(int(9000 * v)) for v in x],
    ],
)
def test_objects_that_are_numbers_reach_values_that_training_did_not_see(column):
    x = np.random.default_rng(0).random(1500)
    X = pd.DataFrame({"price": column(x)})
    estimator = esagg.AggregatedRegressor(random_state=0).fit(X[:1000], x[:1000])
    assert estimator.score(X[1000:], x[1000:]) > 0.999


def shops(rows=900):
    rng = np.random.default_rng(0)
    store, price = rng.integers(1, 6, rows) * 10, rng.random(rows)
    X = pd.DataFrame({"price": price, "store": pd.Categorical(store), "sale": store % 20 // 10})
    return X.assign(sale=rng.permutation(X["sale"])), store + price


@cache
def shop_model(framework):
    """Trained as users of each framework train, with that framework's own predictions."""
    X, y = shops()
    if framework == "xgboost":  # through its wrapper, which shows us the categories before 3.1
        callback = esagg.XGBoostCallback()
        wrapper = xgb.XGBRegressor(n_estimators=30, enable_categorical=True, callbacks=[callback])
        wrapper.fit(X[:600], y[:600], eval_set=[(X[600:], y[600:])], verbose=False)
        model = callback.aggregate()
    else:
        data = make_data()
        data.train.X, data.train.y, data.valid.X, data.valid.y = X[:600], y[:600], X[600:], y[600:]
        model = train(framework, data).aggregate()
    return model, X, margins(model.to_native(), X)


def test_categories_are_matched_by_column_and_value_in_any_type(framework):
    model, X, expected = shop_model(framework)
    store = X["store"].astype(int)
    for rows in (
        X.assign(store=store),
        X.assign(store=store * 1.0),
        X.assign(store=store.astype(str)),
        X.assign(store=store.astype("Int64")),
        X.assign(store=[Decimal(k) for k in store]),
        X.assign(store=store).to_numpy(),
        pl.from_pandas(X.assign(store=store)),
    ):
        assert_close(model.predict(rows), expected)
    gap = X.assign(store=store.where(np.arange(len(X)) > 0))
    for rows in (gap, pl.from_pandas(gap), gap.astype({"store": "category"})):
        assert_close(model.predict(rows)[1:], expected[1:])
    row = {"price": None, "store": 50, "sale": 0}
    own = pd.DataFrame({"price": [np.nan], "store": pd.Categorical([50], range(10, 60, 10))})
    for rows in ([row], pd.DataFrame([row])):
        assert_close(model.predict(rows), margins(model.to_native(), own.assign(sale=0)))


def test_unseen_category_is_handled_as_the_framework_does_or_as_missing(framework):
    model, X, expected = shop_model(framework)
    store = X["store"].astype(int).where(np.arange(len(X)) % 2 == 0, 99)
    theirs = pd.Categorical(store)
    if framework == "xgboost":  # which raises
        theirs = theirs.set_categories(X["store"].cat.categories)
    predictions = model.predict(X.assign(store=store))
    assert_close(predictions, margins(model.to_native(), X.assign(store=theirs)))
    assert_close(predictions[::2], expected[::2])


def test_column_that_cannot_be_read_is_named(framework):
    model, X, expected = shop_model(framework)
    assert_close(model.predict(X.assign(price=list(map(repr, X["price"].tolist())))), expected)
    for price in ("cheap", pd.Timestamp("2020"), pd.Categorical(["cheap"] * len(X))):
        with pytest.raises(ValueError, match=r"'price' cannot be read.*training had numbers"):
            model.predict(X.assign(price=price))


def test_lightgbm_categories_find_their_column_beside_declared_integers():
    rng = np.random.default_rng(0)
    size = pd.Categorical.from_codes(rng.integers(3, size=900), [30, 10, 20], ordered=True)
    X = pd.DataFrame({"code": rng.integers(3, size=900), "size": size, "rooms": size.codes[::-1]})
    y = X["code"] % 2 + size.codes + X["rooms"]
    for declared in (["code"], []):
        dataset = lgb.Dataset(X, y, categorical_feature=declared)
        options = {"categorical_feature": declared} if lgb.__version__ < "4.6" else {}
        booster = lgb.train(BASE["lightgbm"], dataset, 20, **options)
        blind = esagg.AggregatedBooster(booster, [20], [1])
        assert_close(blind.predict(X), booster.predict(X))
        told = esagg.aggregate(booster, X[:99], y[:99], start=20)
        assert_close(told.predict(X.astype({"size": int})), booster.predict(X))
    with pytest.raises(ValueError, match=r"which of its columns had the categories \[\[30, 10"):
        blind.predict(X.astype({"size": int}))


def test_array_of_numbers_holds_the_codes_of_categories_that_are_words(live_framework):
    data = make_data(frame=True)
    model, X = train(live_framework, data).aggregate(), data.test.X
    codes = X.assign(colour=X["colour"].cat.codes).to_numpy()
    assert_close(model.predict(codes), margins(model.to_native(), X))


@pytest.mark.parametrize("spell", [lambda k: f"{k}.0", lambda k: f"00{k}"])
def test_catboost_finds_numbers_that_training_spelt_as_text(spell):
    X, y = shops()
    text = X.assign(store=pd.Series(map(spell, X["store"]), dtype=object))
    booster = catboost.CatBoostRegressor(30, cat_features=["store"], **BASE["catboost"])
    model = esagg.aggregate(booster.fit(text[:600], y[:600]), text[600:], y[600:])
    assert_close(model.predict(X.astype({"store": float})), model.to_native().predict(text))


def test_native_model_takes_the_training_frame_or_refuses_it(framework):
    level = np.random.default_rng(0).integers(4, size=(3, 400))
    X = pd.DataFrame({"unit price": level[0] / 2, "wind:ms": pd.Categorical(level[1] * 10)})
    X["city"], y = pd.Categorical(WORDS[level[2]], WORDS), (level % 2).sum(axis=0)
    if framework == "lightgbm":  # which refuses a colon, and takes categories of more kinds
        X = X.rename(columns={"wind:ms": "wind"}).assign(flag=pd.Categorical(level[0] > 1))
    if framework == "xgboost" and XGBOOST in ((3, 1), (3, 2)):
        X["city"] = X["city"].cat.rename_categories(list("abcd"))  # they misread other letters
    estimator = esagg.AggregatedRegressor(learner(framework)).fit(X, y)
    assert_close(margins(estimator.booster_.to_native(), X), estimator.predict(X))
    if framework == "lightgbm":
        X["city"] = COLUMNS["interval"](level[2])
        with pytest.raises(ValueError, match="do not match"):
            estimator.fit(X, y).booster_.to_native().predict(X)


@pytest.mark.parametrize("names", [[("a", "mean"), ("a", "sum")], ["", "c"], ["a\nb", 1]], ids=str)
def test_any_names_that_a_framework_takes(names):
    data = make_data()
    for part in parts(data):
        part.X = pd.DataFrame(part.X[:, :2], columns=pd.Index(names))
    X = data.test.X
    for framework in ("xgboost", "catboost"):
        booster = train(framework, data, callback=None).booster
        model = esagg.aggregate(booster, data.valid.X, data.valid.y, start=40)
        assert_close(model.predict(X), margins(booster, X))
        if "" not in names:  # CatBoost calls that one by its number
            assert_close(model.predict(X.iloc[:, ::-1]), margins(booster, X))
    estimator = esagg.AggregatedRegressor(random_state=0).fit(data.train.X, data.train.y)
    assert estimator.score(X.iloc[:, ::-1], data.test.y) > 0.4


def test_infinite_features_are_very_large_ones(framework):
    data = make_data()
    booster = train(framework, data, callback=None).booster
    X = np.where(data.valid.X > 2, np.inf, data.valid.X)
    model = esagg.aggregate(booster, X, data.valid.y, start=40)
    assert_close(model.predict(X), margins(booster, np.minimum(X, 1e9)))
    assert_close(model.recording.predictions[-1], model.predict(X))


@pytest.mark.parametrize("sliced", ["train", "valid", "both"])
def test_xgboost_missing_value_survives_slicing(sliced):
    data = make_data(rows=(800, 10, 200))
    X, X_test = (np.where(part.X > 0.5, -999.0, part.X) for part in (data.train, data.test))
    whole, y = xgb.DMatrix(X, data.train.y, missing=-999.0), data.train.y
    sets = {
        name: whole.slice(rows)
        if sliced in (name, "both")
        else xgb.DMatrix(X[rows], y[rows], missing=-999.0)
        for name, rows in (("train", np.arange(500)), ("valid", np.arange(500, 800)))
    }
    callback = esagg.XGBoostCallback()
    options = {"evals": [(sets["valid"], "valid")], "callbacks": [callback], "verbose_eval": False}
    booster = xgb.train(BASE["xgboost"], sets["train"], 30, **options)
    wrapper = xgb.XGBRegressor(n_estimators=30, missing=-999.0).fit(X[:500], y[:500])
    for model in (
        callback.aggregate(),
        *(esagg.aggregate(m, sets["valid"]) for m in (booster, wrapper)),
    ):
        expected = margins(model.to_native(), xgb.DMatrix(X_test, missing=-999.0))
        assert_close(model.predict(X_test), expected)


def test_unsupported_kinds_are_refused_by_name():
    class OnDevice:
        __module__, __cuda_array_interface__ = "cupy._core", None

        def __array__(self):
            raise AssertionError

    data = make_data()
    model = train("lightgbm", data).aggregate()
    lazy = pl.DataFrame(data.test.X).lazy()
    for X, name in (
        (lazy, "polars.LazyFrame"),
        (OnDevice(), "cupy.OnDevice"),
        ({"a": [1]}, "dict"),
    ):
        for call in (model.predict, lambda X: esagg.AggregatedRegressor().fit(X, data.test.y)):
            with pytest.raises(TypeError, match=f"kind {name} are not supported"):
                call(X)


@pytest.mark.filterwarnings("ignore:.*eval_set")
@pytest.mark.parametrize("labels", [[1, 2], ["yes", "no"], [7, 3, 5]])
def test_callback_knows_the_labels_of_the_lightgbm_wrapper(labels):
    data, callback = (
        make_data("binary" if len(labels) == 2 else "multiclass"),
        esagg.LightGBMCallback(),
    )
    y, y_valid = (np.array(labels)[part.y] for part in (data.train, data.valid))
    wrapper = lgb.LGBMClassifier(n_estimators=20, verbose=-1)
    wrapper.fit(data.train.X, y, eval_set=[(data.valid.X, y_valid)], callbacks=[callback])
    model = callback.aggregate(weighting="best")
    assert model.classes_.tolist() == sorted(labels) == model.recording.classes.tolist()
    best = model.rounds[model.weights.argmax()]
    expected = wrapper.predict(data.test.X, num_iteration=best)
    assert np.array_equal(model.predict_label(data.test.X), expected)


def test_callback_knows_the_labels_of_the_catboost_wrapper():
    data = make_data("binary")
    valid = data.valid.X, data.valid.y + 1
    callback, wrapper = (
        esagg.CatBoostCallback(valid),
        catboost.CatBoostClassifier(20, **BASE["catboost"]),
    )
    wrapper.fit(data.train.X, data.train.y + 1, eval_set=valid, callbacks=[callback])
    model = callback.aggregate(start=20)
    assert np.array_equal(model.predict_label(data.test.X), wrapper.predict(data.test.X))


def test_lightgbm_takes_negative_training_weights():
    data = make_data()
    data.train.weight = np.where(np.arange(500) % 20, 1, -0.2)
    run = train("lightgbm", data)
    assert_close(run.aggregate().recording.losses, run.log["l2"][run.aggregate().rounds - 1])
    estimator = esagg.AggregatedRegressor(learner("lightgbm"), cv=3, random_state=0)
    assert (
        estimator.fit(data.train.X, data.train.y, data.train.weight).score(data.test.X, data.test.y)
        > 0.4
    )
