"""Paths other than boosting rounds: bandwidths, penalties, depths and epochs.

Each path yields its models from the simplest on, and is left as soon as the recording says stop.
"""

import numpy as np
from sklearn.datasets import make_friedman1
from sklearn.linear_model import Ridge
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures, scale
from sklearn.tree import DecisionTreeRegressor

import esagg_callbacks as esagg

X, y = map(scale, make_friedman1(1900, n_features=6, noise=2, random_state=0))
(X, X_valid, X_test), (y, y_valid, y_test) = (np.split(values, [400, 900]) for values in (X, y))


def kernel_regression():
    for bandwidth in np.geomspace(3, 0.2, 20):

        def predict(rows, gamma=0.5 / bandwidth**2):
            nearness = rbf_kernel(rows, X, gamma)
            return nearness @ y / nearness.sum(axis=1)

        yield bandwidth, predict


def ridge():
    for penalty in np.geomspace(1e4, 1e-3, 25):
        yield penalty, make_pipeline(PolynomialFeatures(3), Ridge(penalty)).fit(X, y).predict


def tree():
    for depth in range(1, 30):
        yield depth, DecisionTreeRegressor(max_depth=depth, random_state=0).fit(X, y).predict


def neural_network():
    network = MLPRegressor(
        hidden_layer_sizes=64, learning_rate_init=0.02, batch_size=32, random_state=0
    )
    for epoch in range(1, 300):
        yield epoch, network.partial_fit(X, y).predict


for path in (kernel_regression, ridge, tree, neural_network):
    recording = esagg.Recording(None, y_valid, stop=esagg.Patience(4, growth=0.5))
    for step, predict in path():
        if recording.add(predict(X_valid), step=step, test_predictions=predict(X_test)):
            break
    losses = recording.report(y_test).to_dict()["metrics"]
    print(
        f"{path.__name__:18}{len(recording):3} steps fitted; test MSE of the blend "
        f"{losses['aggregate_test']:.4f}, of the best step {losses['best_test']:.4f}"
    )
