"""Shifting or scaling the labels shifts or scales the result."""

import numpy as np
import pytest
from kit import assert_close, learner, make_data, pairs, parts, train

import esagg_callbacks as esagg

# (factor, shift). Powers of two and whole labels lose no bit, so any gap is ours.
SCALES, SHIFTS = [(2.0**-30, 0), (2.0**30, 0)], [(1, 2.0**30)]


def in_units(kind, factor, shift):
    data = make_data(kind, rows=(200, 100, 20))
    for part in parts(data):
        part.y = np.ceil(64 * part.y) * factor + shift
    return data


@pytest.mark.usefixtures("few_rounds")
@pytest.mark.parametrize(
    "objective",
    ["squared_error", "absolute_error", "huber", "quantile@0.2,0.8", "poisson", "gamma", "tweedie"],
)
def test_a_preset_and_its_shap_values(objective):
    is_log = objective in ("poisson", "gamma", "tweedie")

    def result(factor, shift, refit):
        data = in_units("positive" if is_log else "regression", factor, shift)
        name = f"huber@{50 * factor!r}" if objective == "huber" else objective
        fitted = esagg.AggregatedRegressor(objective=name, refit=refit, random_state=0).fit(
            *pairs(data)[0]
        )
        shap = fitted.booster_.shap_values(data.test.X)[..., :-1] / (1 if is_log else factor)
        return (fitted.predict(data.test.X) - shift) / factor, shap

    # A refit's rate follows the weights, whose last digits are lost far from 0.
    for refit, cases in [(True, SCALES), (False, SHIFTS)][: 2 - is_log]:
        expected = result(1, 0, refit)
        for units in cases:
            for found, wanted in zip(result(*units, refit), expected, strict=True):
                assert_close(found, wanted, 1e-3)


@pytest.mark.parametrize("objective", ["squared_error", "poisson"])
def test_the_preset_of_all_frameworks(objective, monkeypatch):
    from esagg_callbacks.estimators import portfolio

    few = {each.framework: each for each in portfolio._BEST}.values()
    monkeypatch.setattr(portfolio, "_BEST", [each.knowing(rounds=10) for each in few])

    def result(factor):
        data = in_units("positive", factor, 0)
        options = {"objective": objective, "weighting": "uniform", "refit": False}
        fitted = esagg.AggregatedRegressor(preset="best", random_state=0, **options)
        assert len(fitted.fit(*pairs(data)[0]).booster_.members) == 3
        return fitted.predict(data.test.X) / factor

    for factor in 1e-9, 1e9:
        assert_close(result(factor), result(1), 1e-4)


@pytest.mark.usefixtures("few_rounds")
@pytest.mark.parametrize("objective", ["squared_error", "quantile@0.7"])
def test_refining_an_estimators_model(objective):
    def result(factor, shift):
        (X, y), (X_val, y_val) = sets = pairs(data := in_units("regression", factor, shift))
        fitted = esagg.AggregatedRegressor(objective=objective, refit=False, random_state=0)
        fitted.fit(X, y, X_val=X_val, y_val=y_val)
        return (esagg.refit(fitted, *sets).predict(data.test.X) - shift) / factor

    expected = result(1, 0)
    for units in SCALES + SHIFTS:
        assert_close(result(*units), expected, 0.02)


def test_refine_and_its_shap_values(framework):
    def result(factor, shift):
        data = in_units("regression", factor, shift)
        model = esagg.refine(train(framework, data, rounds=15).aggregate(), *pairs(data))
        shap = model.shap_values(data.test.X)[:, :-1]
        return np.column_stack([model.predict(data.test.X) - shift, shap]) / factor

    # XGBoost itself grows no tree for tiny labels, and each framework holds them in float32.
    expected, small = result(1, 0), SCALES[:1] * (framework != "xgboost")
    for units in *small, SCALES[1], (1, 2.0**14):
        assert_close(result(*units), expected, 0.02)


def test_two_validation_sets_far_from_zero_are_told_apart():
    data = make_data(rows=(300, 100, 100))
    for part in parts(data):
        part.y = 1.7e9 + 300 * part.y
    fitted = learner("lightgbm", verbose=-1).fit(*pairs(data)[0])
    a, b = (esagg.aggregate(fitted, part.X, part.y) for part in (data.valid, data.test))
    with pytest.raises(ValueError, match="labels of model 1 differ"):
        esagg.combine([a, b])
    assert esagg.combine([a, train("xgboost", data, rounds=5).aggregate()]).n_trees
