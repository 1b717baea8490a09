"""Equal rows: separate observations are split like any others, and copies stay together."""

import lightgbm as lgb
import numpy as np
import pandas as pd
import pytest
from kit import make_data
from scipy import sparse
from sklearn.metrics import log_loss

import esagg_callbacks as esagg
from esagg_callbacks.estimators.copies import originals


@pytest.mark.parametrize("cv", [None, 2])
@pytest.mark.usefixtures("few_rounds")
def test_few_distinct_rows_are_learned_as_lightgbm_learns_them(cv):
    rng = np.random.default_rng(0)
    flag = rng.random((6000, 1)) < 0.1
    y = rng.random(6000) < np.where(flag[:, 0], 0.8, 0.1)
    ours = esagg.AggregatedClassifier(cv=cv, random_state=0).fit(flag, y)
    theirs = lgb.LGBMClassifier(verbose=-1).fit(flag, y)
    assert ours.predict_proba([[0], [1]]) == pytest.approx(
        theirs.predict_proba([[0], [1]]), abs=0.04
    )
    level = np.arange(3000)[:, None] % 3
    fitted = esagg.AggregatedRegressor(cv=cv, random_state=0).fit(level, level[:, 0] ** 2 * 10)
    assert fitted.predict([[0], [1], [2]]) == pytest.approx([0, 10, 40], abs=0.1)


@pytest.mark.usefixtures("few_rounds")
def test_two_categorical_columns():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"plan": rng.choice(list("abcde"), 6000), "sex": rng.choice(["f", "m"], 6000)})
    p = X["plan"].map({"a": 0.1, "b": 0.2, "c": 0.5, "d": 0.1, "e": 0.9}).to_numpy(float)
    fitted = esagg.AggregatedClassifier(random_state=0).fit(X, rng.random(6000) < p)
    assert np.abs(fitted.predict_proba(X)[:, 1] - p).max() < 0.06


@pytest.mark.parametrize("cv", [None, 3])
def test_copied_rows_give_the_model_of_the_rows_themselves(cv):
    data = make_data("binary", rows=(700, 1, 3000))

    def loss(times):
        X, y = data.train.X.repeat(times, axis=0), data.train.y.repeat(times)
        fitted = esagg.AggregatedClassifier(cv=cv, random_state=0).fit(X, y)
        return log_loss(data.test.y, fitted.predict_proba(data.test.X))

    assert loss(3) < 1.06 * loss(1)


rng = np.random.default_rng(0)
MEASURED, CLASSES = rng.normal(size=(1000, 4)), (rng.random(1000) < 0.1) * 1
GRID = rng.integers(8, size=(4000, 3)) * 1.0
SHOP = rng.integers(400, size=4000)


@pytest.mark.parametrize(
    ("X", "y", "rows"),
    [
        (MEASURED, CLASSES, np.tile(np.arange(1000), 3)),
        (MEASURED[:, :1], CLASSES, np.tile(np.arange(1000), 3)),
        (MEASURED, CLASSES, np.r_[np.arange(1000), rng.choice(np.flatnonzero(CLASSES), 800)]),
        (MEASURED, MEASURED[:, 0] + CLASSES, rng.integers(1000, size=1000)),
        (sparse.csr_matrix(MEASURED * (MEASURED > -1)), CLASSES, np.tile(np.arange(1000), 2)),
    ],
    ids=["thrice", "one column", "oversampled", "bootstrap", "sparse"],
)
def test_copies_are_found(X, y, rows):
    found = originals(X[rows], y[rows], [])
    assert np.array_equal(rows[found], rows) and len(set(found)) == len(set(rows))


@pytest.mark.parametrize(
    ("X", "y"),
    [
        (GRID, rng.integers(2, size=4000)),
        (GRID, GRID.prod(axis=1) % 5),
        (MEASURED[SHOP], rng.random(4000) < 0.02),
        (MEASURED[SHOP % 20], SHOP % 20),
    ],
    ids=["noisy grid", "exact grid", "attributes of a shop", "look-up table"],
)
def test_rows_that_are_equal_by_chance_are_not_copies(X, y):
    assert np.array_equal(originals(X, y, []), np.arange(4000))
