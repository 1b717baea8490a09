import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import polars as pl
import pytest
from kit import assert_close, learner
from sklearn.metrics import r2_score

import esagg_callbacks as esagg
from esagg_callbacks.estimators import portfolio
from esagg_callbacks.trees.calendar import PARTS, part_of, recurring_parts

pytestmark = pytest.mark.usefixtures("few_rounds")


def shop(start, days, rows=1200):
    """Sales that follow the weekday and the hour."""
    rng = np.random.default_rng(days)
    when = pd.Series(
        pd.Timestamp(start) + pd.to_timedelta(rng.integers(days * 1440, size=rows), "min")
    )
    X = pd.DataFrame(
        {"price": rng.normal(size=rows), "when": when, "shop": rng.choice(["a", "b"], rows)}
    )
    return X, 2.0 * (when.dt.weekday > 4) + 2.0 * when.dt.hour.between(9, 17) + X["price"] / 4


def test_the_parts_are_those_of_pandas():
    seconds = np.random.default_rng(0).integers(-4e9, 4e9, 500)
    times = pd.Series(pd.to_datetime(np.r_[seconds, seconds // 86_400 * 86_400], unit="s")).dt
    expected = [
        times.hour + times.minute / 60 + times.second / 3600,
        times.weekday,
        times.day,
        times.dayofyear,
    ]
    nanoseconds = np.r_[seconds, seconds // 86_400 * 86_400, np.nan] * 1e9
    for part, values in zip(PARTS, expected, strict=True):
        assert_close(part_of(nanoseconds, part), np.r_[values, np.nan])


@pytest.mark.parametrize(
    ("step", "count", "expected"),
    [
        (1 / 24, 30, []),
        (1 / 24, 99, ["hour"]),
        (1, 20, ["weekday"]),
        (7, 99, ["day_of_month", "day_of_year"]),
    ],
)
def test_only_parts_that_vary_and_recur_are_taken(step, count, expected):
    assert recurring_parts(np.arange(count) * round(step * 86_400) * 1e9) == expected


@pytest.mark.parametrize("member", [0, 1, 8])  # of each framework
def test_later_dates_are_predicted_by_every_form_of_the_model(member, monkeypatch, tmp_path):
    short = replace(portfolio._BEST[member], rounds=None if member == 1 else 30)
    monkeypatch.setattr(portfolio, "_BEST", [short])
    (X, y), (later, truth) = shop("2021-01-01", 40), shop("2023-06-01", 20, 200)
    X.loc[::50, "when"] = pd.NaT
    estimator = esagg.AggregatedRegressor(preset="best", random_state=0).fit(X, y)
    found, model = estimator.predict(later), estimator.booster_
    assert r2_score(truth, found) > 0.9 and estimator.n_features_in_ == 3

    model.save(tmp_path / "model")
    loaded, when = esagg.AggregatedBooster.load(tmp_path / "model"), later["when"]
    for rows in [
        later.iloc[:, ::-1],
        later.assign(when=when.astype(str)),
        later.assign(when=when.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo")),
        later.to_dict("records"),
        pl.from_pandas(later),
    ]:
        assert_close(loaded.predict(rows), found)
    assert_close(pickle.loads(pickle.dumps(estimator)).predict(later[:1]), found[:1])
    assert_close(model.to_sklearn().predict(model.native_input(later)), found)
    # Beyond the dates that it saw, a student now and then follows a chance split on the last ones.
    rows = shop("2021-01-01", 40, 2000)[0]
    students = [model.distill(rows, max_rounds=30, random_state=seed) for seed in range(3)]
    student = sorted(students, key=lambda each: r2_score(found, each.predict(later)))[1]
    assert r2_score(truth, student.predict(later)) > 0.9
    assert r2_score(found, student.predict(later)) > 0.96 and student.fidelity.r2 > 0.98

    assert estimator.feature_importances_.shape == (3,) and estimator.feature_importances_[1] > 0.7
    values = model.shap_values(later)
    assert_close(values.sum(axis=1), found, 1e-4)
    assert values.shape == (200, 4) and values.std(axis=0).argmax() == 1


def test_a_model_with_parts_is_refined_and_refitted():
    (X, y), valid, (later, truth) = (
        shop("2021-01-01", 40),
        shop("2021-03-01", 21, 300),
        shop("2023-06-01", 20, 200),
    )
    model = esagg.AggregatedRegressor(refit=False, max_rounds=60, random_state=0).fit(X, y).booster_
    assert r2_score(truth, esagg.refit(model, (X, y), valid).predict(later)) > 0.9


def test_a_constrained_date_and_a_given_member_get_no_parts():
    X, y = shop("2021-01-01", 40)
    rows = X[:1].iloc[np.zeros(500, int)].assign(when=X["when"][:500].sort_values().to_numpy())
    rising = esagg.AggregatedRegressor(monotone_constraints={"when": 1}).fit(X, y)
    assert np.diff(rising.predict(rows)).min() >= 0
    by_price = esagg.AggregatedRegressor(monotone_constraints={"price": 1}).fit(X, y)
    assert by_price.score(X, y) > 0.95
    given = esagg.AggregatedRegressor(learner("lightgbm", verbose=-1)).fit(X, y)
    assert given.booster_.to_native().num_feature() == 3


def test_a_time_of_day_is_a_number():
    (X, y), (later, truth) = shop("2021-01-04", 5), shop("2023-06-05", 4, 200)
    X, later = (each.assign(when=each["when"].dt.time) for each in (X, later))
    estimator = esagg.AggregatedRegressor(random_state=0).fit(X, y)
    assert estimator.score(later, truth) > 0.95
    for rows in later.assign(when=later["when"].astype(str)), pl.from_pandas(later):
        assert_close(pickle.loads(pickle.dumps(estimator)).predict(rows), estimator.predict(later))
