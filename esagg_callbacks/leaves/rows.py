"""Rows reduced to their leaf numbers: sums over each leaf's rows, and margins of leaf values."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from typing import Any, NamedTuple

import numpy as np

from ..core.checks import Array
from ..core.loss import Scoring, Targets
from ..core.loss.slopes import Slopes
from ..core.loss.targets import join_targets
from ..trees import Leaves, Reading, Trees
from ..trees.hashing import row_hashes

# Rows times trees of one call, at least and at most, unless the rows themselves hold more.
_LOOKUP_CELLS = 2**18, 2**24
_LOOKUP_BYTES = 32  # for each, so that looking up takes a small part of the limit
_BLOCK_CELLS = 2**16  # margins that stay in the cache during a step
_FEWEST_ROWS = 100
_SORTING_STEPS = 64


def looked_up(
    leaves: Leaves[Trees], data: Any, count: int, rows: Array | slice, memory_limit: int
) -> Iterator[tuple[int, Array]]:
    """Leaf numbers of the chosen `rows` out of `count`, a few steps at a time."""
    per_round = leaves.steps_per_round
    rounds, trees = len(leaves.values) // per_round, per_round * leaves.depths.shape[1]
    cells = int(np.clip(memory_limit // _LOOKUP_BYTES, *_LOOKUP_CELLS))
    size = max(max(cells, data.cells) // (count * trees), 1)
    for start in range(0, rounds, size):
        yield start * per_round, leaves.numbers(data, start, min(start + size, rounds), rows)


def margins_of(
    leaves: Leaves[Trees], values: Array, data: Any, count: int, memory_limit: int
) -> Array:
    """What several sets of leaf values add up to, as (sets, rows, outputs)."""
    sets, _, outputs, width = values.shape
    total, shifts = np.zeros((outputs, count, sets)), np.arange(outputs)[:, None] * width
    tables = np.moveaxis(values, 0, -1).reshape(-1, outputs * width, sets)
    for first, numbers in looked_up(leaves, data, count, slice(None), memory_limit):
        for table, places in zip(tables[first:], numbers, strict=False):
            total += np.ascontiguousarray(table).take(places + shifts, axis=0, mode="clip")
    return total.transpose(2, 1, 0)


def _sample(targets: Targets, share: float, rng: np.random.Generator) -> Array | slice:
    """Whole queries, where there are queries."""
    if share >= 1:
        return slice(None)
    units = np.arange(len(targets)) if targets.group is None else targets.group
    order = rng.permutation(units.max() + 1)
    within = np.bincount(units)[order].cumsum() <= share * len(targets)
    within[0] = True
    return np.flatnonzero(np.isin(units, order[within]))


class LeafRows(NamedTuple):
    numbers: Array  # (steps, outputs or 1, rows)
    targets: Targets
    offset: Array  # (outputs or 1, rows)
    in_first_set: int

    @classmethod
    def of(
        cls, leaves: Leaves[Trees], sets: Sequence[Reading[Trees]], memory_limit: int, seed: int
    ) -> LeafRows:
        """Of all rows, or of as large a sample as the limit allows."""
        steps, trees, _ = leaves.depths.shape
        row_bytes = steps * trees * leaves.number_type.itemsize
        total = sum(len(each.targets) for each in sets)
        if memory_limit < (needed := row_bytes * min(total, _FEWEST_ROWS)):
            raise ValueError(f"These trees need a memory_limit of at least {needed} bytes.")
        rng = np.random.default_rng(seed)
        chosen = [_sample(each.targets, memory_limit / (row_bytes * total), rng) for each in sets]
        parts = [each.targets.take(rows) for each, rows in zip(sets, chosen, strict=True)]
        ends = np.cumsum([0, *map(len, parts)])
        numbers = np.empty((steps, trees, ends[-1]), leaves.number_type)
        offset = np.zeros((1 if sets[0].offset is None else len(leaves.intercept), ends[-1]))
        for each, rows, start, stop in zip(sets, chosen, ends, ends[1:], strict=False):
            for first, found in looked_up(leaves, each.data, len(each.targets), rows, memory_limit):
                numbers[first : first + len(found), :, start:stop] = found
            if each.offset is not None:
                offset[:, start:stop] = each.offset[rows].T
        targets = join_targets(parts)
        if targets.group is not None and not targets.has_all_pairs:
            # A long query's pairs are sampled, which must not depend on the order of its rows.
            order = np.lexsort((row_hashes(numbers[:_SORTING_STEPS, 0].T), targets.group))
            for step in numbers:
                step[:] = step[:, order]
            targets, offset = targets.take(order), offset[:, order]
        return cls(numbers, targets, offset, len(parts[0]))

    def after(self, values: Array) -> LeafRows:
        """With the first steps, which have these values, as a part of the offset."""
        steps = zip(values, self.numbers, strict=False)
        parts = (np.take_along_axis(each, places.astype(np.intp), 1) for each, places in steps)
        return self._replace(offset=sum(parts, self.offset))

    def take(self, rows: slice) -> LeafRows:
        parts = self.numbers[..., rows], self.targets.take(rows), self.offset[:, rows]
        return LeafRows(*parts, len(parts[1]))


class _Block:
    def __init__(self, rows: LeafRows, slopes: Slopes, start: Array, width: int) -> None:
        self.numbers, self.slopes, self.margins = rows.numbers, slopes, rows.offset + start[:, None]
        self._shifts, self._bins = np.arange(len(start))[:, None] * width, len(start) * width
        self._places = np.zeros(self.margins.shape, np.intp)

    def advance(self, move: Array, step: int | None, curved: bool) -> Array:
        self.margins += move.take(self._places, mode="clip")
        np.add(0 if step is None else self.numbers[step], self._shifts, out=self._places)
        with np.errstate(all="ignore"):  # a path that diverges gets no weight
            parts = self.slopes(self.margins)[: 1 + curved]
        return np.array([np.bincount(self._places.ravel(), p.ravel(), self._bins) for p in parts])


class Walk:
    """The rows' margins along a path, in blocks that do not depend on the number of threads."""

    def __init__(
        self,
        rows: LeafRows,
        scoring: Scoring,
        spread: Array,
        start: Array,
        width: int,
        threads: Executor | None,
    ) -> None:
        count = len(rows.targets)
        blocks = -(-count * len(start) // _BLOCK_CELLS) if scoring.rowwise else 1
        size = -(-count // min(blocks, count // 2048 + 1))
        parts = [rows.take(slice(first, first + size)) for first in range(0, count, size)]
        self._blocks = [_Block(p, Slopes(scoring, p.targets, spread), start, width) for p in parts]
        self._map: Any = threads.map if threads and len(parts) > 1 else map
        self._move = np.zeros((len(start), width))
        self._curvatures: dict[int | None, Array] = {}
        first = self._blocks[0]
        self._longest = first.slopes.longest_step(first.margins)
        self._is_quadratic = first.slopes.is_quadratic
        self.weighted_rows = np.count_nonzero(rows.targets.weight_or_ones)

    def sums(self, step: int | None) -> tuple[Array, Array]:
        """The gradient and curvature in each leaf of a step. With None all rows are in leaf 0."""
        move, known = self._move, self._curvatures.get(step)
        parts = self._map(lambda block: block.advance(move, step, known is None), self._blocks)
        total = sum(parts, next(parts)).reshape(-1, *move.shape)
        if known is None and self._is_quadratic:
            self._curvatures[step] = total[1]
        return total[0], total[1] if known is None else known

    def bounded(self, move: Array) -> Array:
        if self._is_quadratic:
            return move
        return np.minimum(np.maximum(move, -self._longest), self._longest)

    def move(self, values: Array) -> None:
        """Add to the leaves that `sums` was last asked about. One follows each `sums`."""
        self._move = values
