"""What the estimators ask of a framework's `fit_estimator`.

That function trains a model with our callback, and returns the model, if the callback needs it to
aggregate, and the callback.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ..core.checks import Array
from .schema import Schema


@dataclass
class Rows:
    """Features as an array, a sparse matrix or a pandas frame, and labels as numbers."""

    X: Any
    y: Array
    weight: Array | None
    cache: dict[Any, Any] = field(default_factory=dict)  # a framework's own form of the rows

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"cache": {}}


class Job(NamedTuple):
    train: Rows
    valid: Rows
    classes: int  # 0 for regression
    labels: Array | None  # the user's, for a member of the user's
    schema: Schema
    make_callback: Callable[..., Any]
    rounds: int | None  # exactly this many; None leaves it to the estimator and the callback
    threads: int
    seed: int

    def labels_of(self, rows: Rows) -> Array:
        return rows.y if self.labels is None else self.labels[rows.y]


def refuse_overrides(estimator: Any, framework: str, methods: Iterable[str]) -> None:
    for name in methods:
        owner = next((kind for kind in type(estimator).__mro__ if name in vars(kind)), None)
        if owner is not None and owner.__module__.partition(".")[0] != framework:
            raise TypeError(
                f"{owner.__name__} overrides {name}, which a blend of its trees cannot follow. "
                "Pass the framework's own estimator, and wrap ours instead: in a Pipeline, a "
                "TransformedTargetRegressor or a subclass."
            )


PREDICTING = ("predict", "predict_proba", "decision_function")

# For an estimator that does not say. The frameworks' own defaults assume no early stopping.
MAX_ROUNDS = 2000
