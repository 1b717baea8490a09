"""Reading and writing the leaves of a CatBoost model."""

from __future__ import annotations

from functools import cache

import numpy as np

from ...core.checks import Array
from ...trees.leaves import Tree
from .library import catboost


@cache
def _symmetric(leaves: int) -> tuple[Array, Array, int]:
    """Children and root, with inner nodes after the leaves. The root sets a leaf's lowest bit."""
    left, right = np.full((2, 2 * leaves - 1), -1)
    below = np.arange(leaves)
    while len(below) > 1:
        level = below[-1] + 1 + np.arange(len(below) // 2)
        left[level], right[level] = np.split(below, 2)
        below = level
    return left, right, int(below[0])


def read_trees(model: catboost.CatBoost, rounds: int, outputs: int) -> list[Tree]:
    """With the model's scale in all leaves, and its bias in those of the first tree."""
    scale, bias = model.get_scale_and_bias()
    ends = model.get_tree_leaf_counts().astype(int).cumsum()
    values = np.split(scale * model.get_leaf_values().reshape(-1, outputs), ends)[:rounds]
    values[0] += bias
    if not model._object._is_oblivious():
        return list(map(Tree, values))
    return [Tree(np.vstack([each, each[1:]]), *_symmetric(len(each))) for each in values]


def write_trees(model: catboost.CatBoost, by_node: Array) -> None:
    """Trees that have no values are left with zeros."""
    counts = model.get_tree_leaf_counts().astype(int)
    values = by_node[np.arange(by_node.shape[1]) < counts[: len(by_node), None]]
    model.set_leaf_values(np.pad(values, ((0, counts.sum() - len(values)), (0, 0))).ravel())
    model.set_scale_and_bias(1.0, [0.0] * by_node.shape[2])
