"""Telling copies of a row, which must not straddle a split, from rows that are equal by chance."""

from typing import Any

import numpy as np

from ..core.checks import Array
from ..trees import Schema
from ..trees.columns import NUMBER
from ..trees.tables import is_sparse

_NOISY_LABELS = 0.15  # equal rows disagree at least this share as often as any two rows
_CROWDED = 0.25  # distinct rows over the rows that the columns' values could make
_FEW_ROWS, _MANY_TIMES = 100, 10
_LARGEST_SHARE = 0.1  # of all rows; a larger set of equal ones would unbalance any split
_CONTINUOUS = 255  # more values than a column has bins
_SAMPLE = 1000


def comparable(schema: Schema, X: Any) -> Any:
    """A matrix of numbers whose rows are equal where those of `X` are."""
    if not schema.places("text") and not schema.places("embedding"):
        return schema.matrix(X)
    table = schema.match(X)

    def numbers(place: int) -> Any:
        column = schema.columns.get(place, NUMBER)
        if column.kind == "embedding":
            return row_hashes(np.array(list(table.values(place)), float))
        return table.distinct(place)[0] if column.kind == "text" else column.numbers(table, place)

    return np.column_stack([numbers(place) for place in range(schema.count)])


def row_hashes(matrix: Any) -> Array:
    """64 bits for each row, equal where the rows are."""
    salts = np.random.default_rng(0).integers(2**63, size=matrix.shape[1], dtype=np.uint64)
    if is_sparse(matrix):
        totals = np.append(np.uint64(0), mixed(matrix.data, salts[matrix.indices]).cumsum())
        return np.diff(totals[matrix.indptr])
    hashes = np.zeros(len(matrix), np.uint64)
    for column, salt in zip(matrix.T, salts, strict=True):
        hashes += mixed(column, salt)
    return hashes


def mixed(values: Array, salt: Any) -> Array:
    numbers = np.where(np.isnan(values), np.nan, values.astype(np.float64) + 0.0)  # one NaN, one 0
    bits = numbers.view(np.uint64) ^ salt
    for multiplier in (0xBF58476D1CE4E5B9, 0x94D049BB133111EB):
        bits = (bits ^ (bits >> np.uint64(31))) * np.uint64(multiplier)
    return bits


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
