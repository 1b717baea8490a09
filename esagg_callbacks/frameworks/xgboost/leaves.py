"""Reading and writing the leaves of an XGBoost tree."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ...core.checks import Array
from ...trees.leaves import Tree
from . import binary
from .document import Document

# In a model that lacks its parameters, a feature is taken to be constrained from this many splits.
_TELLING_SPLITS = 20


def read_tree(tree: binary.Tree) -> Tree:
    left, right, size = tree["left_children"], tree["right_children"], tree.leaf_size
    if size == 1:
        return Tree(tree["split_conditions"], left, right)
    if "leaf_weights" not in tree:
        return Tree(tree["base_weights"].reshape(-1, size), left, right)
    places = np.where(left < 0, right, 0)  # a leaf's right child is its place among the leaves
    return Tree(tree["leaf_weights"].reshape(-1, size)[places], left, right)


def write_tree(tree: binary.Tree, by_node: Array) -> binary.Tree:
    is_leaf = tree["left_children"] < 0
    values, size = by_node[: len(is_leaf)], tree.leaf_size
    if size > 1 and "leaf_weights" in tree:
        return tree.having(leaf_weights=values[is_leaf][tree["right_children"][is_leaf].argsort()])
    name = "split_conditions" if size == 1 else "base_weights"
    old = tree[name].reshape(values.shape)
    return tree.having(**{name: np.where(is_leaf[:, None], values, old)})


def write_sums(tree: binary.Tree, by_node: Array) -> binary.Tree:
    """And each node's mean, which plots and approximate contributions show."""
    left, right = tree["left_children"].tolist(), tree["right_children"].tolist()
    mass, means = by_node[: len(left), 0], tree["split_conditions"].astype(float)
    for node in reversed(range(len(left))):
        if (a := left[node]) >= 0:
            means[node] = (means[a] * mass[a] + means[right[node]] * mass[right[node]]) / mass[node]
    return tree.having(sum_hessian=mass, base_weights=means)


def step_order(forest: Document, rounds: int) -> Array:
    """A round holds all parallel trees of one output before those of the next."""
    parallel = int(forest["gbtree_model_param"]["num_parallel_tree"])
    trees = np.arange(forest["iteration_indptr"][rounds])
    return trees.reshape(rounds, -1, parallel).transpose(0, 2, 1).ravel()


def rate_of(tree: binary.Tree, params: Mapping[str, Any]) -> float:
    """Two leaves' gradients add up to their parent's, which shows it. NaN if pairs disagree."""
    left, right = tree["left_children"], tree["right_children"]
    if tree.leaf_size > 1:
        return np.nan
    parents = np.flatnonzero((left > 0) & (left[left] < 0) & (left[right] < 0))
    mass = tree["sum_hessian"].astype(float) + float(params["reg_lambda"])
    steps, weights = tree["split_conditions"], tree["base_weights"]
    pairs = np.array([left[parents], right[parents]])
    signs = np.sign(weights[parents]) - np.sign(steps[pairs]).sum(0)
    penalty = float(params["reg_alpha"]) * signs
    with np.errstate(all="ignore"):
        rates = (mass * steps)[pairs].sum(0) / ((mass * weights)[parents] + penalty)
    rates = np.sort(rates[rates > 0]) * int(params["num_parallel_tree"])
    agreeing = rates[np.isclose(rates, rates[len(rates) // 2 :][:1], 1e-4)] if len(rates) else rates
    return float(np.median(agreeing)) if len(agreeing) > max(len(rates) / 2, 1) else np.nan


def signs_shown(forest: Document, count: int) -> list[int]:
    """The features whose many splits all put the higher leaves on one side, by that side."""
    sides: dict[int, list[int]] = {}
    for tree in forest["trees"] if forest["trees"][0].leaf_size == 1 else ():
        names = "split_conditions", "split_conditions", "left_children", "right_children"
        low, high, left, right, features = (tree[n].tolist() for n in (*names, "split_indices"))
        for node in reversed(range(len(low))):
            if (a := left[node]) >= 0:
                b = right[node]
                side = (high[a] <= low[b]) - (high[b] <= low[a])
                if not low[a] == high[a] == low[b] == high[b]:
                    sides.setdefault(features[node], []).append(side)
                low[node], high[node] = min(low[a], low[b]), max(high[a], high[b])
    listed = (sides.get(feature, []) for feature in range(count))
    return [each[0] if abs(sum(each)) == len(each) >= _TELLING_SPLITS else 0 for each in listed]
