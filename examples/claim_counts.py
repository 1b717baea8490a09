"""Claim counts of generated policies that ran for different times. Needs pandas."""

import numpy as np
import pandas as pd
from sklearn.model_selection import train_test_split

import esagg_callbacks as esagg

rng, count = np.random.default_rng(0), 20_000
policies = pd.DataFrame({"age": rng.integers(18, 80, count), "years": rng.uniform(0.1, 2, count)})
policies["region"] = rng.choice(["city", "town", "country"], count)
policies["true rate"] = (6 / policies["age"]) * np.where(policies["region"] == "city", 2, 1)
policies["claims"] = rng.poisson(policies["true rate"] * policies["years"])
train, test = train_test_split(policies, random_state=0)
features = ["age", "region"]

estimator = esagg.AggregatedRegressor(
    objective="poisson", monotone_constraints={"age": -1}, random_state=0
)
estimator.fit(train[features], train["claims"], offset=np.log(train["years"]))

expected = estimator.predict(test[features], offset=np.log(test["years"]))
rates = estimator.predict(test[features], offset=0)  # claims in one year
print(f"Expected {expected.sum():.0f} claims on the test policies, and saw {test['claims'].sum()}.")
print(test.assign(rate=rates).groupby("region")[["rate", "true rate"]].mean().round(3))
