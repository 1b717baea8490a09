"""What the estimators ask of a framework's `fit_estimator`.

That function trains a model with our callback, and returns the model, if the callback needs it to
aggregate, and the callback.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ..core.checks import Array
from ..core.loss.losses import Loss
from .schema import Schema


@dataclass
class Rows:
    """Features as an array, a sparse matrix or a pandas frame, and labels as numbers."""

    X: Any
    y: Array
    weight: Array | None
    offset: Array | None
    cache: dict[Any, Any] = field(default_factory=dict)  # a framework's own form of the rows

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"cache": {}}


class Goal(NamedTuple):
    """What the estimator asks of every member, in place of the member's own parameters."""

    objective: Loss | None = None
    monotone: tuple[int, ...] = ()  # for each column, if any is constrained
    has_offset: bool = False
    is_far: bool = False  # the predictions lie too far from 0 for float32

    @property
    def name(self) -> str | None:
        return self.objective.name if self.objective else None

    @property
    def values(self) -> tuple[float, ...]:
        """The objective's levels, threshold or power."""
        return self.objective.parameters if self.objective else ()

    @property
    def is_order_statistic(self) -> bool:
        """The frameworks then set each leaf to a quantile of its rows, whatever the constraints."""
        return self.name in ("quantile", "absolute_error")


class Job(NamedTuple):
    train: Rows
    valid: Rows
    classes: int  # 0 for regression
    labels: Array | None  # the user's, for a member of the user's
    schema: Schema
    goal: Goal
    rounds: int | None  # exactly this many; None leaves it to the estimator and the callback
    threads: int
    seed: int
    # Takes what the callback needs first, and `loss=` for an objective that does not tell its own.
    make_callback: Any = None

    def labels_of(self, rows: Rows) -> Array:
        return rows.y if self.labels is None else self.labels[rows.y]

    def offset_of(self, rows: Rows) -> Array | None:
        """With a column for each of several quantiles."""
        if rows.offset is None or len(self.goal.values) < 2:
            return rows.offset
        return rows.offset[:, None].repeat(len(self.goal.values), axis=1)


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
