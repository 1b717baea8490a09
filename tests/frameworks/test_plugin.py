"""A fourth framework needs no change to the package: one module, and one call to register it."""

import json
import pickle
import sys
from itertools import accumulate

import numpy as np
import pytest

import esagg_callbacks as esagg
from esagg_callbacks.callback.live import LiveCallback
from esagg_callbacks.core.loss.losses import Loss
from esagg_callbacks.core.loss.scoring import Objective
from esagg_callbacks.core.loss.targets import make_targets
from esagg_callbacks.trees import protocol, registry
from esagg_callbacks.trees.recipe import Recipe
from esagg_callbacks.trees.schema import Schema


class Stumps:
    """The toy framework: each round splits one column at a random value."""

    __module__ = "toy"

    def __init__(self, width, stumps=()):
        self.width, self.stumps = width, list(stumps)

    def steps(self, X):
        return [np.where(X[:, column] > cut, high, low) for column, cut, low, high in self.stumps]

    def predict(self, X):
        return sum(self.steps(X), np.zeros(len(X)))

    def fit(self, X, y, valid, callback):
        rng = np.random.default_rng(0)
        for round in range(400):
            residual, column, cut = y - self.predict(X), round % self.width, rng.uniform(-1, 1)
            above = X[:, column] > cut
            self.stumps.append((column, cut, residual[~above].mean(), residual[above].mean()))
            if callback.after_round(self, valid):
                break
        return self


class Trees(protocol.Trees):
    framework, file_suffix = "toy", "json"
    # Estimators, new leaves and explanations need these, and the toy does without.
    lifted = adopting = importances = shap_values = None

    def __init__(self, stumps, recipe):
        self.native, self.recipe, self.n_rounds = (
            Stumps(recipe.schema.count, stumps),
            recipe,
            len(stumps),
        )

    @classmethod
    def from_fitted(cls, fitted):
        objective = Objective("squares", loss=Loss("squared_error"))
        return cls(fitted.stumps, Recipe("toy", {}, objective, 1, Schema(fitted.width)))

    @classmethod
    def from_bytes(cls, content, recipe):
        return cls(json.loads(content), recipe)

    def leaves(self, rounds):
        raise esagg.UnsupportedError("Its stumps are no trees.")

    def to_bytes(self):
        return json.dumps(self.native.stumps).encode()

    def export(self, note=""):
        return Stumps(self.native.width, self.native.stumps)

    def cumulative(self, data, rounds):
        totals = list(accumulate(self.native.steps(data.features)))
        return (totals[round - 1] + data.offset for round in rounds)

    def scaled(self, factors):
        pairs = zip(self.native.stumps, factors, strict=False)
        return Trees([(c, cut, f * low, f * high) for (c, cut, low, high), f in pairs], self.recipe)


class Callback(LiveCallback):
    framework = "toy"

    def after_round(self, model, valid):
        if len(model.stumps) == 1:
            with self._starting():
                self._model, self._X, self._name = model, valid[0], "valid"
                self._fold_targets, self._shares = [make_targets(valid[1])], [1.0]
                self._begin(self._trees()[0].recipe.objective, None, False, None)
        self._step()
        return self._recorder.should_stop

    def _round(self):
        return len(self._model.stumps)

    def _logged_score(self):
        raise AssertionError("it logs nothing")

    def _scores(self):
        return self._model.predict(self._X)

    def _states(self):
        return [protocol.Prefix(self._round())]

    def _trees(self):
        return [Trees.from_fitted(self._model)]


@pytest.mark.parametrize("online", [False, True])
def test_toy_framework_records_aggregates_saves_and_converts(online, tmp_path, request):
    registry.register("toy", request.module)
    assert "toy" not in sys.modules
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 3))
    y, callback = X[:, 0] + rng.normal(size=300), Callback(online=online)
    fitted = Stumps(3).fit(X[:150], y[:150], (X[150:], y[150:]), callback)
    model, after = callback.aggregate(fitted), esagg.aggregate(fitted, X[150:], y[150:])
    totals = np.cumsum(fitted.steps(X), axis=0)
    expected = model.weights @ totals[model.rounds - 1]
    assert len(fitted.stumps) < 400
    assert np.mean((expected - y)[150:] ** 2) < ((totals - y)[:, 150:] ** 2).mean(axis=1).min()
    model.save(tmp_path / "model")
    loaded, averaged = esagg.AggregatedBooster.load(tmp_path / "model"), esagg.average([model] * 2)
    for each in (model, model.to_native(), loaded, pickle.loads(pickle.dumps(model)), averaged):
        np.testing.assert_allclose(each.predict(X), expected)
    if not online:
        np.testing.assert_allclose(after.weights, model.weights, atol=1e-9)
        assert model.report().comparison[0]["trees"] == model.n_trees
