"""`AggregatedRegressor` and `AggregatedClassifier`."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.metrics import accuracy_score, d2_pinball_score, r2_score
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets

from ..core.checks import Array, ArrayLike, Features
from ..core.docstrings import documented
from ..exceptions import public
from .base import Aggregated


@public
@dataclass(eq=False, repr=False, kw_only=True)
class AggregatedRegressor(RegressorMixin, Aggregated):  # type: ignore[misc]
    __doc__ = Aggregated.__doc__
    objective: str | None = None

    @documented
    def predict(self, X: Features, offset: ArrayLike | None = None) -> Array:
        """Predict with the blend.

        Returns
        -------
        One value for each row, or a rising column for each of several quantiles.

        Examples
        --------
        >>> values = esagg.AggregatedRegressor().fit(X, y).predict(X_valid)
        """
        features = self._features(X, offset)
        return self.booster_.predict(features, offset=offset).astype(float, copy=False)

    @documented
    def score(
        self,
        X: Features,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        offset: ArrayLike | None = None,
    ) -> float:
        """Score the predictions, as scikit-learn does, but with an offset if fitting had one.

        Returns
        -------
        R². For several quantiles, the mean of their D², which is 0 for the best constants.

        Examples
        --------
        >>> score = esagg.AggregatedRegressor().fit(X, y).score(X_valid, y_valid)
        """
        values, loss = self.predict(X, offset), self.booster_.recipe.objective.loss
        if values.ndim == 1 or loss is None:
            return float(r2_score(y, values, sample_weight=sample_weight))
        score = partial(d2_pinball_score, y, sample_weight=sample_weight)
        pairs = zip(values.T, loss.parameters, strict=True)
        return float(np.mean([score(column, alpha=level) for column, level in pairs]))


@public
@dataclass(eq=False, repr=False, kw_only=True)
class AggregatedClassifier(ClassifierMixin, Aggregated):  # type: ignore[misc]
    __doc__ = Aggregated.__doc__
    class_weight: Mapping[Any, float] | Literal["balanced"] | None = None

    def _classes(self, y: Array) -> Array:
        if y.dtype.kind == "f" and np.isnan(y).any():
            raise ValueError("y holds missing labels (None, NaN or NA). Drop those rows.")
        check_classification_targets(y)
        labels = np.unique(y)
        if len(labels) < 2:
            raise ValueError("A classifier needs at least two classes, but y has one class.")
        return labels

    def _class_weights(self, labels: Array | None, y: Array) -> Array | None:
        if self.class_weight is None:
            return None
        weights = compute_class_weight(self.class_weight, classes=labels, y=y)
        if not (np.isfinite(weights) & (weights >= 0)).all():
            raise ValueError(f"class_weight must be finite and non-negative, got {weights}.")
        return weights

    @documented
    def predict_proba(self, X: Features, offset: ArrayLike | None = None) -> Array:
        """Predict each class's probability.

        Returns
        -------
        An array of shape (rows, classes), in the order of `classes_`.

        Examples
        --------
        >>> p = esagg.AggregatedClassifier().fit(X, y > 150).predict_proba(X_valid)
        """
        features = self._features(X, offset)
        p = self.booster_.predict_proba(features, offset=offset).astype(float, copy=False)
        return p / p.sum(axis=1, keepdims=True)  # one-vs-all members' do not add up

    @documented
    def predict(self, X: Features, offset: ArrayLike | None = None) -> Array:
        """Predict the most probable class.

        Returns
        -------
        One of `classes_` for each row.

        Examples
        --------
        >>> labels = esagg.AggregatedClassifier().fit(X, y > 150).predict(X_valid)
        """
        features = self._features(X, offset)
        # A loaded model holds its labels in the nearest type that JSON has.
        return self.booster_.predict_label(features, offset=offset).astype(self.classes_.dtype)

    @documented
    def score(
        self,
        X: Features,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        offset: ArrayLike | None = None,
    ) -> float:
        """Score the predictions, as scikit-learn does, but with an offset if fitting had one.

        Returns
        -------
        The accuracy.

        Examples
        --------
        >>> score = esagg.AggregatedClassifier().fit(X, y > 150).score(X_valid, y_valid > 150)
        """
        return float(accuracy_score(y, self.predict(X, offset), sample_weight=sample_weight))
