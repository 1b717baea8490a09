"""What the estimators ask of a framework's `fit_estimator`.

That function trains a model with our callback, and returns the model, if the callback needs it to
aggregate, and the callback.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ..core.checks import Array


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
    make_callback: Callable[..., Any]
    rounds: int | None  # exactly this many; None leaves it to the estimator and the callback
    threads: int
    seed: int


# For an estimator that does not say. The frameworks' own defaults assume no early stopping.
MAX_ROUNDS = 2000
