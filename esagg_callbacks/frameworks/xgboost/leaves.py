"""Reading and writing the leaves in XGBoost's JSON model."""

from __future__ import annotations

import numpy as np

from ...core.checks import Array
from ...trees.leaves import Tree
from .document import Document, leaf_size

# In a model that lacks its parameters, a feature is taken to be constrained from this many splits.
_TELLING_SPLITS = 20


def read_tree(tree: Document) -> Tree:
    left, right, size = tree["left_children"], tree["right_children"], leaf_size(tree)
    if size == 1:
        return Tree(tree["split_conditions"], left, right)
    values = np.array(tree.get("leaf_weights", tree["base_weights"])).reshape(-1, size)
    if "leaf_weights" in tree:  # a leaf's right child is its place among those
        values = values[np.where(np.array(left) < 0, right, 0)]
    return Tree(values, left, right)


def write_tree(tree: Document, by_node: Array) -> Document:
    left = np.array(tree["left_children"])
    values, is_leaf = by_node[: len(left)], left < 0
    if "leaf_weights" in tree:
        places = np.argsort(np.array(tree["right_children"])[is_leaf])
        return tree | {"leaf_weights": values[is_leaf][places].ravel().tolist()}
    name = "split_conditions" if leaf_size(tree) == 1 else "base_weights"
    old = np.reshape(tree[name], values.shape)
    return tree | {name: np.where(is_leaf[:, None], values, old).ravel().tolist()}


def step_order(forest: Document, rounds: int) -> Array:
    """A round holds all parallel trees of one output before those of the next."""
    parallel = int(forest["gbtree_model_param"]["num_parallel_tree"])
    trees = np.arange(forest["iteration_indptr"][rounds])
    return trees.reshape(rounds, -1, parallel).transpose(0, 2, 1).ravel()


def looks_monotone(forest: Document) -> bool:
    """Whether all the many splits on some feature put the higher leaves on the same side."""
    sides: dict[int, list[int]] = {}
    for tree in forest["trees"] if leaf_size(forest["trees"][0]) == 1 else ():
        low, high = list(tree["split_conditions"]), list(tree["split_conditions"])
        for node in reversed(range(len(low))):
            if (a := tree["left_children"][node]) >= 0:
                b = tree["right_children"][node]
                side = (high[a] <= low[b]) - (high[b] <= low[a])
                if not low[a] == high[a] == low[b] == high[b]:
                    sides.setdefault(tree["split_indices"][node], []).append(side)
                low[node], high[node] = min(low[a], low[b]), max(high[a], high[b])
    return any(abs(sum(each)) == len(each) >= _TELLING_SPLITS for each in sides.values())
