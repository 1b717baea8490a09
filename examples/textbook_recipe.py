"""The textbook recipe: 500 rounds, 50 log-spaced checkpoints, and a softmax of validation loss.

With eta fixed at 1 the weights depend on the units of y: the same run is shown in two units.
"""

import lightgbm as lgb
from sklearn.datasets import load_diabetes
from sklearn.metrics import mean_squared_error

import esagg_callbacks as esagg

X, target = load_diabetes(return_X_y=True)
weightings = [esagg.Softmax(eta=1.0), "best", "uniform", "auto"]

for unit in (1, 100):
    y = target / unit
    callback = esagg.LightGBMCallback(
        schedule=esagg.Geometric(count=50, total=500), stop=None, X_test=X[350:]
    )
    train, valid = lgb.Dataset(X[:260], y[:260]), lgb.Dataset(X[260:350], y[260:350])
    lgb.train({"learning_rate": 0.05, "verbose": -1}, train, 500, [valid], callbacks=[callback])
    print(f"y in units of {unit}; test MSE in the original units:")
    for weighting in weightings:
        predictions = callback.aggregate(weighting=weighting).test_predictions
        print(f"  {weighting!s:18}{mean_squared_error(target[350:], predictions * unit):8.1f}")
