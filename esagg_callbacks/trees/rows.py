"""The one type for rows, with all that belongs to each of them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from ..core.checks import Array, Features
from ..core.docstrings import documented
from ..exceptions import public
from .tables import rows_at, stacked


@public
@documented
@dataclass(frozen=True, eq=False, repr=False)
class Rows:
    """Features with their labels, weights, offsets and queries, for `train` or `valid`.

    Parameters
    ----------
    y
        The labels. Whatever is left out is taken from `X`, if that is a Rows, Dataset,
        DMatrix or Pool.

    Examples
    --------
    >>> rows = esagg.Rows(X_valid, y_valid, sample_weight=1 + X_valid[:, 0])
    >>> refined = esagg.refine(model, esagg.Rows(X, y), rows)
    """

    X: Features
    y: Any = None
    sample_weight: Any = None
    offset: Any = None
    group: Any = None

    def __post_init__(self) -> None:
        if isinstance(inner := self.X, Rows):
            stated = {name: each for name, each in vars(self).items() if each is not None}
            vars(self).update(vars(inner) | stated | {"X": inner.X})

    # What follows takes rows that have been read: arrays of numbers, and queries numbered from 0.

    def take(self, rows: Array | slice) -> Rows:
        X, *others = vars(self).values()
        return Rows(rows_at(X, rows), *(None if each is None else each[rows] for each in others))

    @staticmethod
    def joined(parts: Sequence[Rows]) -> Rows:
        def column(name: str) -> Array | None:
            values = [getattr(part, name) for part in parts]
            return None if values[0] is None else np.concatenate(values)

        if (group := column("group")) is not None:
            sets = np.repeat(np.arange(len(parts)), [len(part.y) for part in parts])
            group = np.unique(sets * len(group) + group, return_inverse=True)[1]
        features = stacked([part.X for part in parts])
        return Rows(features, column("y"), column("sample_weight"), column("offset"), group)

    def by_query(self) -> Rows:
        """With each query's rows side by side, as the frameworks need them."""
        if self.group is None or (np.diff(self.group) >= 0).all():
            return self
        return self.take(np.argsort(self.group, kind="stable"))

    def weighted_by(self, factors: Array | float = 1.0) -> Rows:
        """Weights that are all 1 become none."""
        weights = factors * (1 if self.sample_weight is None else self.sample_weight)
        return replace(self, sample_weight=None if np.all(weights == 1) else weights)


class Split(NamedTuple):
    train: Rows
    valid: Rows
