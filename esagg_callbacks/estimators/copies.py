"""Telling copies of a row, which must not straddle a split, from rows that are equal by chance."""

from typing import Any

import numpy as np

from ..core.checks import Array
from ..trees.hashing import row_hashes
from ..trees.tables import is_sparse

_NOISY_LABELS = 0.15  # equal rows disagree at least this share as often as any two rows
_CROWDED = 0.25  # distinct rows over the rows that the columns' values could make
_FEW_ROWS, _MANY_TIMES = 100, 10
_LARGEST_SHARE = 0.1  # of all rows; a larger set of equal ones would unbalance any split
_CONTINUOUS = 255  # more values than a column has bins
_SAMPLE = 1000


def originals(matrix: Any, y: Array, categorical: list[int]) -> Array:
    """For each row, the first row of which it is a copy; for most, the row itself."""
    hashes, everyone = row_hashes(matrix), np.arange(len(y))
    _, first, kinds, counts = np.unique(
        hashes, return_index=True, return_inverse=True, return_counts=True
    )
    few = len(first) < _FEW_ROWS and len(y) >= _MANY_TIMES * len(first)
    if counts.max() == 1 or few or _labels_are_noisy(kinds, counts, y):
        return everyone
    if _is_crowded(matrix[first[:_SAMPLE]], len(first), categorical):
        return everyone
    return np.where(counts[kinds] > _LARGEST_SHARE * len(y), everyone, first[kinds])


def _labels_are_noisy(kinds: Array, counts: Array, y: Array) -> bool:
    """Copies share their label. Separate observations with equal features often do not."""
    _, labels, totals = np.unique(y, return_inverse=True, return_counts=True)
    cells, sizes = np.unique(kinds * len(totals) + labels, return_counts=True)
    agreeing = np.bincount(cells // len(totals), sizes * (sizes - 1.0))[counts > 1]
    pairs = (counts * (counts - 1.0))[counts > 1]
    by_chance = 1 - np.sum((totals / len(y)) ** 2)
    return bool(np.mean(1 - agreeing / pairs) > _NOISY_LABELS * by_chance)


def _is_crowded(sample: Any, distinct: int, categorical: list[int]) -> bool:
    """Whether the columns have so few values that rows are bound to repeat."""
    if is_sparse(sample):
        used = np.unique(sample.indices)
        sample, categorical = sample[:, used[: 5 * _SAMPLE]].toarray(), []
    entropy = 0.0
    for place, column in enumerate(sample.T):
        shares = np.unique(column, return_counts=True)[1] / len(column)
        if len(shares) > _CONTINUOUS and place not in categorical:
            return False
        entropy -= shares @ np.log(shares)
    return bool(np.log(distinct) - entropy > np.log(_CROWDED))
