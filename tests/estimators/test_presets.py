"""How the presets spend their time: hasty runs, slow refits, and folds where they are cheap."""

import lightgbm as lgb
import numpy as np
import pytest
from kit import make_data

import esagg_callbacks as esagg
from esagg_callbacks.estimators import fitting, portfolio

PACED = portfolio.Portfolio([], stretch=1.2, slowing=4, onward=1.7)


@pytest.fixture
def runs(monkeypatch):
    """The rate, training rows and rounds of each run of a preset that has a single member."""
    seen, train = [], lgb.engine.train

    def watched(params, data, *arguments, **options):
        booster = train(params, data, *arguments, **options)
        seen.append((params["learning_rate"], data.num_data(), booster.current_iteration()))
        return booster

    monkeypatch.setattr(lgb.engine, "train", watched)
    for name in ("_FAST", "_BEST"):
        monkeypatch.setattr(portfolio, name, [portfolio._SAMPLED])
    return seen


def fitted(**options):
    rows = make_data().train
    return esagg.AggregatedRegressor(random_state=0, **options).fit(rows.X, rows.y).booster_


def test_refit_covers_the_validated_distance_in_smaller_steps(runs):
    model = fitted()
    (hasty, some, _), (slow, every, rounds) = runs
    validated = model.origin.blends[0]
    distance = hasty * validated.recording.rounds[validated.weights > 0][-1]
    assert slow == pytest.approx(hasty / 5) and model.n_trees == rounds
    assert slow * rounds == pytest.approx(distance * (every / some) ** 0.8, rel=0.01)


def test_without_a_refit_the_rate_stays(runs):
    model = fitted(refit=False)
    assert {rate for rate, _, _ in runs} == {portfolio._SAMPLED.parameters["learning_rate"]}
    assert model.n_trees <= runs[0][2]


def test_member_that_is_still_gaining_goes_on(runs):
    X = np.random.default_rng(0).normal(size=(3000, 3))
    esagg.AggregatedRegressor(random_state=0).fit(X, np.sin(3 * X).sum(axis=1) + X[:, 0] * X[:, 1])
    (hasty, _, cap), (slow, _, rounds) = runs
    assert cap == 350 and slow * rounds > 1.7 * hasty * cap


@pytest.mark.parametrize("affordable", [1, 2.5, 10, np.inf])
def test_refit_takes_no_more_than_its_share_of_the_time_left(affordable):
    factor, divisor = PACED.refit_pace(100, 0.5, True, affordable)
    assert divisor >= 1 and factor == pytest.approx(1.2 * min(max(affordable / 2, 1), 1.7 * 3))


@pytest.mark.parametrize(("rounds", "expected"), [(1000, 4000), (3000, 4000), (5000, 6000)])
def test_long_member_is_slowed_only_up_to_a_limit(rounds, expected):
    factor, _ = PACED.refit_pace(rounds, 1, True, np.inf)
    assert factor * rounds == pytest.approx(expected)


@pytest.mark.parametrize(
    ("options", "validated"),
    [
        ({}, 500),
        ({"preset": "fast"}, 100),
        ({"refit": False}, 100),
        ({"time_budget": 1000}, 100),
        ({"validation_fraction": 0.3}, 150),
    ],
)
def test_best_cross_validates_few_noisy_rows(runs, options, validated):
    model = fitted(**{"preset": "best"} | options)
    assert len(model.origin.blends[0].recording.y) == validated and model.oof_predictions is None


def test_best_keeps_to_one_fold_after_long_runs(runs, monkeypatch):
    monkeypatch.setattr(fitting, "MOST_ROUNDS_FOR_FOLDS", 10)
    fitted(preset="best")
    assert [rows for _, rows, _ in runs] == [400, 500]
