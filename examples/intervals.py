"""An 80% prediction interval, on generated rows whose noise grows with the second feature."""

import numpy as np
from sklearn.model_selection import train_test_split

import esagg_callbacks as esagg

rng = np.random.default_rng(0)
X = rng.uniform(size=(4000, 3))
y = np.sin(6 * X[:, 0]) + (0.1 + X[:, 1]) * rng.normal(size=len(X))
X, X_test, y, y_test = train_test_split(X, y, random_state=0)

estimator = esagg.AggregatedRegressor(objective="quantile@0.1,0.9", random_state=0).fit(X, y)
low, high = estimator.predict(X_test).T

covered = (low <= y_test) & (y_test <= high)
print(f"The intervals cover {covered.mean():.0%} of the test rows.")
print(f"Their widths go from {np.min(high - low):.2f} to {np.max(high - low):.2f}.")
