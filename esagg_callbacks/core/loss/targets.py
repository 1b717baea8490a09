"""Labels, sample weights and query groups of a set of rows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ..checks import Array, flat_column

# A row meets at most twice this many rows of its query, so that pairs grow with rows only.
_PAIR_DISTANCES = 16


@dataclass(frozen=True, eq=False)
class Targets:
    """`y` is numeric, with classes as 0..C-1. `group` holds one query number per row."""

    y: Array
    weight: Array | None = None
    group: Array | None = None
    grades: Array | None = None  # the labels as given, where `y` only says which are positive

    def __len__(self) -> int:
        return len(self.y)

    def take(self, rows: Array | slice) -> Targets:
        weight = None if self.weight is None else self.weight[rows]
        group = None if self.group is None else np.unique(self.group[rows], return_inverse=True)[1]
        grades = None if self.grades is None else self.grades[rows]
        return Targets(self.y[rows], weight, group, grades)

    @property
    def relevance(self) -> Array:
        return self.y if self.grades is None else self.grades

    @property
    def weight_or_ones(self) -> Array:
        return np.ones(len(self)) if self.weight is None else self.weight

    @property
    def queries(self) -> Array:
        if self.group is None:
            raise ValueError("A ranking loss or metric needs the queries: pass group=.")
        return self.group

    def class_counts(self, classes: int) -> Array:
        return np.bincount(self.y.round().astype(int).ravel(), minlength=classes)

    @cached_property
    def has_all_pairs(self) -> bool:
        return bool(np.bincount(self.queries).max() <= 2 * _PAIR_DISTANCES + 1)

    def pairs_by(self, margins: Array) -> tuple[Array, Array]:
        """Like `pairs`, but a long query's sample does not depend on the order of its rows."""
        if self.has_all_pairs:
            return self.pairs
        order, rows = self._by_label, np.empty(len(self), np.intp)
        rows[order] = np.lexsort((margins, self.y, self.queries))
        return rows[self.pairs[0]], rows[self.pairs[1]]

    @cached_property
    def _by_label(self) -> Array:
        return np.lexsort((self.y, self.queries))

    @cached_property
    def pairs(self) -> tuple[Array, Array]:
        """Rows (better, worse) within queries: every pair in queries of up to 33 rows."""
        order, counts = self._by_label, np.bincount(self.queries)
        size, first = np.repeat(counts, counts), np.repeat(np.cumsum(counts) - counts, counts)
        place = np.arange(len(self)) - first
        better, worse = [], []
        for step in range(1, _PAIR_DISTANCES + 1):
            distance = np.maximum(step, step * (size // 2) // _PAIR_DISTANCES)
            once = (2 * distance < size) | ((2 * distance == size) & (place < distance))
            a, b = order[once], order[(first + (place + distance) % size)[once]]
            better += [a[self.y[a] > self.y[b]], b[self.y[a] < self.y[b]]]
            worse += [b[self.y[a] > self.y[b]], a[self.y[a] < self.y[b]]]
        return np.concatenate(better), np.concatenate(worse)

    @cached_property
    def risk_sets(self) -> tuple[Array, Array]:
        """Rows from the longest time down, and each row's last place among those at risk."""
        time = -np.abs(self.y)
        order = np.argsort(time, kind="stable")
        return order, np.searchsorted(time[order], time, side="right") - 1

    def difference_from(self, other: Targets) -> str | None:
        if not same_values(self.y, other.y):
            return "labels"
        if not same_values(self.weight_or_ones, other.weight_or_ones):
            return "sample weights"
        return None if np.array_equal(self.group, other.group) else "groups"  # type: ignore[arg-type]


def same_values(a: Array, b: Array) -> bool:
    """Up to the float32 in which frameworks hold them, and however far from 0 they lie."""
    if a.shape != b.shape:
        return False
    with np.errstate(over="ignore", invalid="ignore"):
        a32, b32 = a.astype(np.float32), b.astype(np.float32)
        if np.array_equal(a, a32, equal_nan=True) or np.array_equal(b, b32, equal_nan=True):
            a, b = a32, b32
        known = a[np.isfinite(a)]
        spread = float(np.ptp(known)) if len(known) else 0.0
        size = np.abs(np.nan_to_num(a))
        is_close = np.abs(a - b) <= 1e-6 * np.minimum(size, spread) + 1e-15 * size
        return bool((is_close | (a == b) | (np.isnan(a) & np.isnan(b))).all())


def join_targets(parts: Sequence[Targets]) -> Targets:
    if len(parts) == 1:
        return parts[0]
    weighted = any(part.weight is not None for part in parts)
    weight = np.concatenate([part.weight_or_ones for part in parts]) if weighted else None
    group = None
    if parts[0].group is not None:
        starts = np.cumsum([0] + [part.queries.max() + 1 for part in parts[:-1]])
        group = np.concatenate([p.queries + s for p, s in zip(parts, starts, strict=True)])
    graded = any(part.grades is not None for part in parts)
    grades = np.concatenate([part.relevance for part in parts]) if graded else None
    return Targets(np.concatenate([part.y for part in parts]), weight, group, grades)


def encode_labels(y: Array, classes: Array) -> Array:
    """Each label's place in `classes`."""
    values, codes = np.unique(y.astype(str) if y.dtype == object else y, return_inverse=True)
    places = {label: place for place, label in enumerate(classes.tolist())}
    places |= {str(label): place for label, place in places.items()}
    found = [places.get(value, places.get(str(value))) for value in values.tolist()]
    if unknown := [v for v, place in zip(values.tolist(), found, strict=True) if place is None]:
        raise ValueError(
            f"The labels {unknown[:5]} are not among the model's classes, {classes.tolist()}."
        )
    return np.array(found, dtype=float)[codes]


def plain_labels(y: Any) -> Array:
    """Nullable numbers and booleans in NumPy's own types. A missing number becomes NaN."""
    labels = np.asarray(y)
    if labels.dtype != object or not labels.ndim:
        return labels
    import pandas as pd

    known = labels[~(is_missing := pd.isna(labels))]
    if pd.api.types.infer_dtype(known) in ("integer", "floating", "mixed-integer-float", "boolean"):
        return np.array(np.where(is_missing, np.nan, labels).tolist())
    if is_missing.any():
        raise ValueError(
            f"{is_missing.sum()} of the labels are missing (None, NaN or NA), the first in row "
            f"{np.nonzero(is_missing)[0][0]}. Drop those rows."
        )
    return labels


def make_targets(
    y: Any,
    sample_weight: Any = None,
    group: Any = None,
    *,
    classes: Array | None = None,
    censored: bool = False,
    gaps: bool = False,
) -> Targets:
    """Check what the user gave.

    `censored` labels are intervals, which may end at infinity. With `gaps`, some of a row's
    several labels may be NaN.
    """
    labels = flat_column(plain_labels(y))
    if labels.ndim not in (1, 2) or not len(labels):
        raise ValueError(f"The labels must be one or more rows, got shape {labels.shape}.")
    if labels.dtype.kind == "f" or classes is None:
        try:
            labels = labels.astype(float)
        except (TypeError, ValueError) as error:
            raise ValueError(
                f"The labels are not numbers, and the model has no class names ({error}). "
                "Encode them as numbers, as in training."
            ) from error
        bad = np.isnan(labels) if censored else ~np.isfinite(labels)
        if gaps and labels.ndim == 2:
            bad &= ~np.isnan(labels)
        if bad.any():
            raise ValueError(
                f"{bad.sum()} of the labels are missing, NaN or infinite, the first in row "
                f"{np.nonzero(bad)[0][0]}. Drop those rows."
            )
    if classes is not None and labels.ndim == 1:
        labels = encode_labels(labels, classes)
    rows = len(labels)
    return Targets(labels, checked_weight(sample_weight, rows), _query_numbers(group, rows))


def checked_weight(sample_weight: Any, rows: int) -> Array | None:
    if sample_weight is None:
        return None
    weight = flat_column(sample_weight).astype(float)
    if weight.shape != (rows,):
        raise ValueError(f"sample_weight has shape {weight.shape}, but there are {rows} rows.")
    if not np.isfinite(weight).all() or (weight < 0).any():
        raise ValueError("sample_weight must be finite and non-negative.")
    return None if (weight == 1).all() else weight


def _query_numbers(group: Any, rows: int) -> Array | None:
    """From one id per row or from sizes, numbered in order of appearance."""
    if group is None:
        return None
    values = flat_column(group)
    if values.shape == (rows,):
        _, first, codes = np.unique(values, return_index=True, return_inverse=True)
        return np.argsort(np.argsort(first))[codes]
    if values.ndim != 1 or values.dtype.kind not in "iuf" or values.sum() != rows:
        raise ValueError(f"group must be one query id per row, or sizes that add up to {rows}.")
    sizes = values[values > 0].astype(int)
    return np.repeat(np.arange(len(sizes)), sizes)
