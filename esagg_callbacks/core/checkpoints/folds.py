"""Cross-validation: which rows its folds have validated, and how they share the aggregate."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..checks import Array


class FoldRows(NamedTuple):
    """Where each fold's validation rows, which a recording holds in turn, lie among all rows."""

    places: Sequence[Array] | None  # None if they cannot be told
    total: int

    def equals(self, other: FoldRows | None) -> bool:
        ours, theirs = self.places or [], (other and other.places) or []
        return len(ours) == len(theirs) and all(map(np.array_equal, ours, theirs))


def fold_shares(splits: Sequence[tuple[Any, Any]]) -> list[float]:
    """Equal shares, from (training rows, validation rows), but none for a fold that is out of date.

    A fold is out of date if another has trained on its validation rows, and is validated on rows
    that it has never seen, as in a time series. In plain k-fold each has seen the other's.
    """
    pairs = [(np.asarray(train), np.asarray(valid)) for train, valid in splits]
    count = max(max(train.max(), valid.max()) for train, valid in pairs) + 1
    seen = np.zeros((len(pairs), len(pairs)))  # the share of fold j's validation that i trained on
    for row, (train, _) in zip(seen, pairs, strict=True):
        trained = np.bincount(train, minlength=count) > 0
        row[:] = [trained[valid].mean() for _, valid in pairs]
    current = ~((seen > 0.5) & (seen.T == 0)).any(axis=0)
    return list(current / current.sum()) if current.any() else [1 / len(pairs)] * len(pairs)
