"""Publish the aggregate so far to current.esagg while training goes on."""

import lightgbm as lgb
from sklearn.datasets import make_friedman1

import esagg_callbacks as esagg

X, y = make_friedman1(4000, noise=2, random_state=0)
callback = esagg.LightGBMCallback(online=True, schedule=esagg.Every(1))


def publish(env):
    if (env.iteration + 1) % 50 == 0:
        # save replaces the file in one step, so a reader never meets half a model.
        callback.aggregate().save("current.esagg")
        print(callback.history[-1], esagg.AggregatedBooster.load("current.esagg"))


publish.order = 40  # LightGBM sorts callbacks by this; ours has 25, and must see the round first

train, valid = lgb.Dataset(X[:3000], y[:3000]), lgb.Dataset(X[3000:], y[3000:])
params = {"learning_rate": 0.05, "verbose": -1}
lgb.train(params, train, 2000, [valid], callbacks=[callback, publish])
callback.aggregate().save("current.esagg")
