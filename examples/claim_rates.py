"""Claim counts with an exposure and weights, refined and refitted on each framework."""

import catboost
import lightgbm as lgb
import numpy as np
import xgboost as xgb

import esagg_callbacks as esagg

rng = np.random.default_rng(0)


def policies(count):
    """Generated ones, of which the recent count twice as much."""
    age, power = rng.uniform(18, 80, count), rng.uniform(40, 250, count)
    years, is_recent = rng.uniform(0.1, 2, count), rng.random(count) < 0.5
    claims = rng.poisson(years * rate_of(X := np.column_stack([age, power])))
    return esagg.Rows(X, claims, sample_weight=1.0 + is_recent, offset=np.log(years))


def rate_of(X):
    return X[:, 1] / X[:, 0] / 4


train, valid, test = policies(4000), policies(1500), policies(4000)
sizes = {"n_estimators": 80, "learning_rate": 0.15, "max_depth": 3}
quiet = {"verbose": False, "allow_writing_files": False}
# Each framework has a name of its own for the offset.
wrappers = {
    "init_score": lgb.LGBMRegressor(objective="poisson", verbose=-1, **sizes),
    "base_margin": xgb.XGBRegressor(objective="count:poisson", **sizes),
    "baseline": catboost.CatBoostRegressor(objective="Poisson", **quiet, **sizes),
}

rates = {}
for offset, wrapper in wrappers.items():
    wrapper.fit(train.X, train.y, sample_weight=train.sample_weight, **{offset: train.offset})
    refined = esagg.refine(wrapper, train, valid)
    served = esagg.refit(refined, train, valid).to_sklearn()

    # Claims in one year. XGBoost takes a missing base_margin for its intercept, and not for 0.
    no_offset = {offset: np.zeros(len(test.y))} if offset == "base_margin" else {}
    name = type(served).__name__
    rates[name] = served.predict(test.X, **no_offset)
    expected = rates[name] @ np.exp(test.offset)
    print(f"{name} expects {expected:.0f} claims on the test policies, which had {test.y.sum()}.")
