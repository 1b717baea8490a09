"""XGBoost's classifier knows only the labels 0, 1, ... Importing this module imports XGBoost."""

import json
from typing import Any

import numpy as np
from xgboost import XGBClassifier

from ...core.checks import Array, flat_column
from ...core.loss.targets import encode_labels
from ...exceptions import public
from .document import LABELS


@public
class LabelledXGBClassifier(XGBClassifier):  # type: ignore[misc]
    """An `XGBClassifier` with any class labels. Its booster holds them, so `save_model` does."""

    @property
    def classes_(self) -> Array:
        saved = self.__sklearn_is_fitted__() and self.get_booster().attr(LABELS)
        return np.array(json.loads(saved)) if saved else super().classes_

    @classes_.setter
    def classes_(self, labels: Array | None) -> None:
        text = None if labels is None else json.dumps(labels.tolist())
        self.get_booster().set_attr(**{LABELS: text})

    def fit(self, X: Any, y: Any, *, sample_weight: Any = None, **options: Any) -> Any:
        labels, codes = np.unique(flat_column(y), return_inverse=True)
        sets = options.pop("eval_set", None)
        sets = sets and [(rows, encode_labels(flat_column(own), labels)) for rows, own in sets]
        if self.__sklearn_is_fitted__():
            self.classes_ = None  # XGBoost compares them with the codes
        super().fit(X, codes, sample_weight=sample_weight, eval_set=sets, **options)
        self.classes_ = labels
        return self

    def predict(self, X: Any, *, output_margin: bool = False, **options: Any) -> Array:
        values = super().predict(X, output_margin=output_margin, **options)
        return values if output_margin else self.classes_[values.astype(int)]
