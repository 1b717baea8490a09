"""Input as users have it gives the result of clean input, or a message that names the cause."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from kit import XGBOOST, assert_close, make_data, margins, parts, train
from scipy import sparse

import esagg_callbacks as esagg

NAMES = list("abcde")
CONTAINERS = {
    "list": lambda X: X.tolist(),
    "float32": lambda X: X.astype(np.float32),
    "objects": lambda X: X.astype(object),
    "fortran": np.asfortranarray,
    "csr": sparse.csr_matrix,
    "coo_array": sparse.coo_array,
    "pandas": lambda X: pd.DataFrame(X, columns=NAMES),
    "nullable": lambda X: pd.DataFrame(X, columns=NAMES).astype("Float64"),
    "polars": lambda X: pl.DataFrame(X, schema=NAMES),
    "arrow": lambda X: pa.table(dict(zip(NAMES, X.T, strict=True))),
}


@pytest.mark.parametrize("named", [False, True])
@pytest.mark.parametrize("container", CONTAINERS)
def test_every_container_gives_the_same_model(framework, container, named):
    data, convert = make_data(), CONTAINERS[container]
    X_valid, X_test = data.valid.X, data.test.X
    for part in parts(data) if named else ():
        part.X = CONTAINERS["pandas"](part.X)
    run = train(framework, data, rounds=6, X_test=convert(X_test))
    expected = margins(run.aggregate().to_native(), data.test.X)
    assert_close(run.aggregate().test_predictions, expected)
    after = esagg.aggregate(run.booster, convert(X_valid), data.valid.y)
    assert_close(after.predict(convert(X_test)), expected, 1e-4)
    assert_close(after.predict(convert(X_test[:1])), expected[:1], 1e-4)


@pytest.mark.parametrize(
    "convert", [list, pd.Series, pl.Series, pa.array, pd.DataFrame, lambda y: y[:, None]]
)
def test_labels_and_weights_may_come_in_any_container(convert):
    data, weight = make_data("binary"), np.linspace(1, 2, 300)
    booster = train("lightgbm", data, callback=None).booster
    expected = esagg.aggregate(booster, data.valid.X, data.valid.y, sample_weight=weight)
    model = esagg.aggregate(
        booster, data.valid.X, convert(data.valid.y), sample_weight=convert(weight)
    )
    assert np.array_equal(model.weights, expected.weights)


def test_columns_are_matched_by_name(framework):
    data = make_data(frame=True)
    model, X = train(framework, data).aggregate(), data.test.X
    expected = margins(model.to_native(), X)
    assert_close(model.predict(X[X.columns[::-1]].assign(extra="ignored")), expected)
    with pytest.raises(ValueError, match=r"lacks the columns \['größe'\]"):
        model.predict(X.drop(columns="größe"))
    with pytest.raises(ValueError, match="more than one column"):
        model.predict(pd.concat([X, X[["c"]]], axis=1))
    assert model.predict(X[:0]).shape == (0,)


def test_categories_are_matched_by_value(framework):
    if framework == "xgboost" and XGBOOST < (3, 1):
        pytest.skip("XGBoost does not record its categories before 3.1")
    data = make_data(frame=True)
    model, X = train(framework, data).aggregate(), data.test.X
    expected, colour = margins(model.to_native(), X), X["colour"]
    reordered = X.assign(colour=colour.cat.reorder_categories(colour.cat.categories[::-1]))
    for frame in (
        reordered,
        X.astype({"colour": str}),
        pl.from_pandas(reordered),
        pa.Table.from_pandas(reordered),
    ):
        assert_close(model.predict(frame), expected)
    red = (colour == "red").to_numpy()
    subset = X[red].assign(colour=colour[red].cat.remove_unused_categories())
    assert_close(model.predict(subset), expected[red])


def test_lightgbm_treats_unseen_and_missing_categories_as_it_does_itself():
    data = make_data(frame=True)
    model = train("lightgbm", data).aggregate()
    X = data.test.X.assign(colour=pd.Categorical(["pink", None, "red", "grey"] * 50))
    assert_close(model.predict(X), model.to_native().predict(X), 1e-12)
    with pytest.raises(ValueError, match="'colour' cannot be read: it holds numbers"):
        model.predict(X.assign(colour=1))


def test_mismatched_input_names_the_cause(framework):
    data = make_data()
    booster = train(framework, data, callback=None).booster
    X, y = data.valid.X, data.valid.y
    for arguments, options, message in [
        ((X, y[:-1]), {}, "300 rows of predictions but 299 labels"),
        ((X[:, :4], y), {}, "4 features"),
        ((X[0], y), {}, "For one row"),
        ((X,), {}, "no labels"),
        ((X, ["a"] * 300), {}, "not numbers"),
        ((X, y), {"sample_weight": -np.ones(300)}, "non-negative"),
        ((X, y), {"sample_weight": np.zeros(300)}, "zero for every"),
        ((X, y), {"offset": np.ones(5)}, "offset must"),
        ((X, y), {"group": [5, 5]}, "group must"),
        ((X, y), {"metric": "ndcg@5"}, "group="),
        ((X, y), {"metric": "auc"}, "labels"),
    ]:
        with pytest.raises(ValueError, match=message):
            esagg.aggregate(booster, *arguments, **options)
    with pytest.raises(TypeError, match="LightGBM, XGBoost or CatBoost"):
        esagg.aggregate("model.txt", X, y)


def test_lightgbm_validation_set_that_it_would_misread_is_refused():
    data = make_data(frame=True)
    data.valid.X = data.valid.X[["c", "b c", "größe", "d", "e", "colour"]]
    with pytest.raises(ValueError, match="columns in the order"):
        train("lightgbm", data)
    data = make_data()
    data.valid.y[0] = np.inf
    with pytest.raises(ValueError, match="infinite"):
        train("lightgbm", data)


def test_none_in_a_row_is_a_missing_number(framework):
    data = make_data(frame=True)
    model, row = train(framework, data).aggregate(), data.test.X[:1]
    assert_close(model.predict(row.assign(e=None)), model.predict(row.assign(e=np.nan)))


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas, pa.table])
@pytest.mark.parametrize("with_category", [False, True])
def test_wide_frame_of_mixed_types_is_read_as_the_framework_reads_it(
    framework, convert, with_category
):
    if framework == "xgboost" and XGBOOST < (3, 1) and with_category:
        pytest.skip("XGBoost does not record its categories before 3.1")
    data = make_data(frame=True)
    for part in parts(data):
        steps = {f"step {k}": (part.y * k).astype(f"i{2 ** (k % 3 + 1)}") for k in range(40)}
        part.X = part.X.assign(**steps, sign=part.y > 0).drop(columns=["colour"][with_category:])
    model = train(framework, data, rounds=10).aggregate()
    X, expected = data.test.X, margins(model.to_native(), data.test.X)
    assert_close(model.predict(convert(X)), expected)
    assert_close(model.predict(convert(X.iloc[3:4, ::-1])), expected[3:4])
