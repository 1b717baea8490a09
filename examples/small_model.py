"""From a training script to a model with a quarter of the trees, beside early stopping's."""

import timeit
from functools import partial
from pathlib import Path

import lightgbm as lgb
from sklearn.datasets import make_friedman1
from sklearn.metrics import mean_squared_error

import esagg_callbacks as esagg

X, y = make_friedman1(7000, noise=2, random_state=0)
train, valid, test = (X[:1500], y[:1500]), (X[1500:2000], y[1500:2000]), (X[2000:], y[2000:])
params = {"objective": "regression", "verbose": -1}


def trained(callback):
    return lgb.train(params, lgb.Dataset(*train), 2000, [lgb.Dataset(*valid)], callbacks=[callback])


# What a careful user does today: stop early, and then train again on all rows.
best_round = trained(lgb.early_stopping(50, verbose=False)).best_iteration
stopped = lgb.train(params, lgb.Dataset(X[:2000], y[:2000]), round(1.15 * best_round))
stopped.save_model("stopped.txt")

trained(callback := esagg.LightGBMCallback())
small = esagg.refit(callback.aggregate(), train, valid, max_rounds=stopped.num_trees() // 4)
small.to_native().save_model("small.txt")

# Serving needs nothing from esagg_callbacks.
figures = {}
for name in "stopped.txt", "small.txt":
    booster = lgb.Booster(model_file=name)
    loss = mean_squared_error(test[1], booster.predict(test[0]))
    seconds = min(timeit.repeat(partial(booster.predict, test[0]), number=1))
    size = Path(name).stat().st_size
    figures[name] = loss, booster.num_trees(), size
    print(
        f"{name}: test MSE {loss:.2f}, {booster.num_trees()} trees, "
        f"{size / 1000:.0f} kB, {1e6 * seconds / len(test[1]):.2f} microseconds a row"
    )
