"""Reading and writing the leaves in a LightGBM tree's text."""

import re

import numpy as np

from ...core.checks import Array
from ...trees.leaves import Tree
from .model_text import field

_VALUES = re.compile(r"\n(leaf_value|internal_value)=(.*)")
_SUMS = re.compile(r"\n((?:leaf|internal)_(?:weight|count))=.*")


def read_tree(tree: str) -> Tree:
    """Inner nodes are numbered after the leaves. The text writes leaf k as ~k."""
    values = list(map(float, field(tree, "leaf_value")))
    leaves = len(values)
    sides = (map(int, field(tree, side)) for side in ("left_child", "right_child"))
    left, right = ([-1] * leaves + [~k if k < 0 else k + leaves for k in side] for side in sides)
    return Tree(values + [0.0] * (leaves - 1), left, right, leaves if leaves > 1 else 0)


def read_sums(tree: str) -> Array:
    """A tree without a split has none."""
    sums = field(tree, "leaf_weight"), field(tree, "leaf_count")
    return np.array(sums, float).T if len(sums[0]) > 1 else np.zeros((1, 2))


def write_sums(tree: str, shape: Tree, by_node: Array) -> str:
    if not shape.root:
        return tree
    weights, counts = by_node[: len(shape.left)].T
    lines = {}
    for kind, nodes in ("leaf", slice(shape.root)), ("internal", slice(shape.root, None)):
        lines[f"{kind}_weight"] = " ".join(map("{:g}".format, weights[nodes].tolist()))
        lines[f"{kind}_count"] = " ".join(map("{:.0f}".format, counts[nodes].tolist()))
    return _SUMS.sub(lambda line: f"\n{line[1]}={lines[line[1]]}", tree)


def shift_tree(tree: str, constant: float) -> str:
    def shift_line(line: re.Match[str]) -> str:
        return f"\n{line[1]}={' '.join(repr(float(n) + constant) for n in line[2].split())}"

    return _VALUES.sub(shift_line, tree)


def write_tree(tree: str, shape: Tree, by_node: Array) -> str:
    nodes, leaves = len(shape.left), max(shape.root, 1)
    values = np.ravel(by_node)[:nodes].tolist()
    counts = [int(count) or 1 for count in field(tree, "leaf_count")] + [0] * (leaves - 1)
    for node in range(nodes - 1, leaves - 1, -1):  # plots show an inner node's mean
        a, b = shape.left[node], shape.right[node]
        counts[node] = counts[a] + counts[b]
        values[node] = (values[a] * counts[a] + values[b] * counts[b]) / counts[node]
    lines = {
        "leaf_value": " ".join(map(repr, values[:leaves])),
        "internal_value": " ".join(map("{:g}".format, values[leaves:])),
    }
    return _VALUES.sub(lambda line: f"\n{line[1]}={lines[line[1]]}", tree)
