"""A model's trees as the second path sees them: which leaf a row is in, and what leaves hold."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from ..core.checks import Array

Model = TypeVar("Model")


class Tree(NamedTuple):
    """Arrays over the nodes, numbered so that a leaf has the number that the framework gives it."""

    values: Any  # (nodes,) or (nodes, outputs). Those of inner nodes are not read.
    left: Any = ()  # negative for a leaf. Empty where the framework hides the tree's shape.
    right: Any = ()
    root: int = 0


def _padded(rows: Sequence[Any], width: int, fill: float) -> Array:
    joined, sizes = np.concatenate(rows), np.array(list(map(len, rows)))
    table = np.full((len(rows), width, *joined.shape[1:]), fill)
    table[np.arange(width) < sizes[:, None]] = joined
    return table


class Leaves(Generic[Model]):
    """The trees in steps, each of which has one tree for every output, or one for all of them.

    Leaves are numbered from left to right here, so that those under a node form a range.

    `look_up(data, start, stop)` gives the framework's leaf numbers in those rounds, as (rows,
    trees). `build(values, sums)` makes a model of the first trees, from values as (trees, nodes,
    size) and, unless they are to stay, each node's weight and rows as (trees, nodes, 2).
    `stored()` gives what each tree records of the rows that grew it: see `sums`.
    `order` lists the trees step by step, where the framework holds them in another order.
    """

    def __init__(
        self,
        trees: Sequence[Tree],
        rounds: int,
        intercept: Array,  # of each output: the margin when all leaves are zero
        look_up: Callable[[Any, int, int], Array],
        build: Callable[[Array, Array | None], Model],
        stored: Callable[[], Sequence[Array]],
        order: Array | None = None,
    ) -> None:
        self.intercept, self._look_up, self._build = intercept, look_up, build
        self._stored = stored
        self._order = np.arange(len(trees)) if order is None else order
        trees = [trees[k] for k in self._order.tolist()]
        nodes = max(len(tree.values) for tree in trees)
        values = _padded([tree.values for tree in trees], nodes, 0.0).reshape(len(trees), nodes, -1)
        self._trees_per_step = len(intercept) // values.shape[2]
        self._trees_per_round = len(trees) // rounds
        self.steps_per_round = self._trees_per_round // self._trees_per_step
        self._first, self._count, self._is_leaf, depths = _ranges(trees, nodes)
        self.width = int((self._first + self._count).max())
        self.values = self._by_step(values, self._is_leaf, self._first)
        self.depths = self._by_step(depths[..., None], self._is_leaf, self._first)
        is_inner = ~self._is_leaf & (depths > 0)
        places = is_inner.cumsum(axis=1) - 1
        # The inner nodes but the root, as ranges of leaves. Unused places are empty ranges.
        self.starts, self.stops = (
            self._by_step(ends[..., None], is_inner, places)
            for ends in (self._first, self._first + self._count)
        )

    def _by_step(self, by_node: Array, chosen: Array, places: Array) -> Array:
        """As (steps, outputs or 1, width)."""
        table = np.zeros((len(by_node), self.width, by_node.shape[2]), by_node.dtype)
        table[chosen.nonzero()[0], places[chosen]] = by_node[chosen]
        steps = len(by_node) // self._trees_per_step
        return table.transpose(0, 2, 1).reshape(steps, -1, self.width)

    @cached_property
    def sums(self) -> Array:
        """Each leaf's curvature or weight in training, and its number of rows where that is kept.

        As (1 or 2, steps, outputs or 1, width).
        """
        by_node = _padded(self._stored(), self._first.shape[1], 0.0)[self._order]
        parts = np.split(by_node, by_node.shape[2], axis=2)
        return np.array([self._by_step(part, self._is_leaf, self._first) for part in parts])

    @property
    def number_type(self) -> np.dtype[Any]:
        return np.min_scalar_type(self.width - 1)

    def numbers(self, data: Any, start: int, stop: int, rows: Array | slice) -> Array:
        """Of the leaves that the rows are in, as (steps, outputs or 1, rows)."""
        trees = np.arange(start * self._trees_per_round, stop * self._trees_per_round)
        theirs = self._look_up(data, start, stop)[rows].reshape(-1, len(trees))
        places = self._order[trees] - trees[0]
        theirs = theirs.astype(np.min_scalar_type(self._first.shape[1])).T[places]
        ours = np.empty(theirs.shape, self.number_type)
        tables = self._first[trees].astype(ours.dtype)
        for row, table, nodes in zip(ours, tables, theirs, strict=True):
            table.take(nodes, out=row, mode="clip")
        return ours.reshape(-1, self._trees_per_step, ours.shape[1])

    def factors(self, taper: Array) -> Array:
        """A factor for each round, or for each of its trees, in a shape that fits `values`."""
        by_tree = np.zeros((len(self._order) // self._trees_per_round, self._trees_per_round))
        by_tree[: len(taper)] = taper.reshape(len(taper), -1)
        return by_tree.ravel()[self._order].reshape(-1, self._trees_per_step, 1)

    def of_nodes(self, values: Array) -> Array:
        """From (steps, outputs, nodes) in the framework's own numbers, to the shape of `values`."""
        by_tree = values.reshape(len(self._order), -1, values.shape[2]).transpose(0, 2, 1)
        padded = np.zeros((*self._first.shape, by_tree.shape[2]))
        padded[:, : by_tree.shape[1]] = by_tree[:, : padded.shape[1]]
        return self._by_step(padded, self._is_leaf, self._first)

    @property
    def counts(self) -> Array:
        """Of each tree's leaves, as (steps, outputs or 1)."""
        return self._is_leaf.sum(axis=1).reshape(len(self.values), -1)

    def model(self, values: Array, rounds: int, sums: Array | None = None) -> Model:
        """An ordinary model of the first `rounds`, with these leaves, and with these `sums`."""
        by_tree = values.reshape(len(self._order), -1, self.width).transpose(0, 2, 1)
        by_node = np.take_along_axis(by_tree, self._first[..., None], axis=1)
        by_node[~self._is_leaf] = 0
        trees = np.argsort(self._order)[: rounds * self._trees_per_round]
        if sums is None:
            return self._build(by_node[trees], None)
        running = np.pad(sums.reshape(2, -1, self.width).cumsum(axis=2), ((0, 0), (0, 0), (1, 0)))
        ends = self._first, self._first + self._count
        below, through = (np.take_along_axis(running, each[None], axis=2) for each in ends)
        return self._build(by_node[trees], np.moveaxis(through - below, 0, 2)[trees])


def _ranges(trees: Sequence[Tree], nodes: int) -> tuple[Array, Array, Array, Array]:
    """Each node's first leaf, its number of leaves, whether it is one, and its depth."""
    first, count, depths = np.zeros((3, len(trees), nodes), np.int32)
    if not len(trees[0].left):
        is_leaf = np.arange(nodes) < np.array([[len(tree.values)] for tree in trees])
        return is_leaf * np.arange(nodes), count + is_leaf, is_leaf, depths
    left = _padded([tree.left for tree in trees], nodes, -1)
    right = _padded([tree.right for tree in trees], nodes, -1)
    levels: list[tuple[Array, ...]] = []
    tree, node = np.arange(len(trees)), np.array([each.root for each in trees])
    while len(tree):  # all trees at once, a level at a time
        count[tree, node], depths[tree, node] = 1, len(levels)
        splits = left[tree, node] >= 0
        tree, node = tree[splits], node[splits]
        levels.append((tree, node, left[tree, node], right[tree, node]))
        tree, node = np.tile(tree, 2), np.concatenate(levels[-1][2:])
    for tree, node, a, b in reversed(levels):
        count[tree, node] = count[tree, a] + count[tree, b]
    for tree, node, a, b in levels:
        first[tree, a], first[tree, b] = first[tree, node], first[tree, node] + count[tree, a]
    return first, count, count == 1, depths
