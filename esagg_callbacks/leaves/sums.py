"""The margins of every round, from one look-up of the rows' leaves.

Asked for round after round, a framework would read all of each row's features every time.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import chain

import numpy as np

from ..core.checks import Array
from ..exceptions import UnsupportedError
from ..trees import Converted, Leaves, Trees
from .rows import looked_up

_KEPT_CELLS = 2**26  # rows times trees whose leaf numbers may wait for a second pass


class LeafSums:
    """Stands in for `Trees.cumulative` on one set of rows."""

    def __init__(self, trees: Trees, data: Converted, memory_limit: int) -> None:
        self._trees, self._data, self._limit = trees, data, memory_limit
        self._kept: list[tuple[int, Array]] | None = None

    @cached_property
    def _first(self) -> Array:
        """Has the intercept, the offset and the framework's own precision, which leaves lack."""
        return next(self._trees.cumulative(self._data, [1]))

    @cached_property
    def _leaves(self) -> Leaves[Trees]:
        return self._trees.leaves(self._trees.n_rounds)

    def _numbers(self) -> Iterable[tuple[int, Array]] | None:
        """None where leaves do not tell the margins, or the framework has none for these rows."""
        if self._kept is not None or self._trees.extrapolates:
            return self._kept
        try:
            leaves, rows = self._leaves, len(self._first)
            found = looked_up(leaves, self._data, rows, slice(None), self._limit)
            parts = chain([next(found)], found)
        except UnsupportedError:
            return None
        if rows * leaves.depths[..., 0].size <= min(
            max(_KEPT_CELLS, self._data.cells), self._limit // 4
        ):
            self._kept = list(parts)
        return self._kept or parts

    def cumulative(self, data: Converted, rounds: Sequence[int]) -> Iterator[Array]:
        if list(rounds) == [1]:
            yield self._first
            return
        are_few = self._kept is None and len(rounds) < self._trees.n_rounds  # so, few readings
        if are_few or (parts := self._numbers()) is None:
            yield from self._trees.cumulative(data, rounds)
            return
        total = np.array(self._first.reshape(len(self._first), -1).T, order="C")
        values, per_round = self._leaves.values.astype(total.dtype), self._leaves.steps_per_round
        shifts = np.arange(len(total))[:, None] * self._leaves.width
        steps = ((first + k, row) for first, part in parts for k, row in enumerate(part))
        step = -1
        for stop in rounds:
            while step + 1 < stop * per_round:
                step, numbers = next(steps)
                if step >= per_round:
                    total += values[step].take(numbers + shifts, mode="clip")
            yield total.T.reshape(self._first.shape).copy()
