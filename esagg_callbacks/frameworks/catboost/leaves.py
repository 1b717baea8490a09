"""Reading and writing the leaves of a CatBoost model."""

from __future__ import annotations

import struct
from functools import cache

import numpy as np

from ...core.checks import Array
from ...trees.leaves import Tree
from .capture import is_symmetric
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
    if not is_symmetric(model):
        return list(map(Tree, values))
    return [Tree(np.vstack([each, each[1:]]), *_symmetric(len(each))) for each in values]


def read_weights(content: bytes | bytearray) -> Array:
    """Of all leaves, from the model's file: `get_leaf_weights` fails for several outputs."""

    def number(at: int, form: str = "<i") -> int:
        return int(struct.unpack_from(form, content, at)[0])

    at = 8 + number(8)  # the root of a FlatBuffer, after the file's mark and size
    for field in (1, 9):  # the trees, and their leaves' weights
        at += number(at - number(at) + 4 + 2 * field, "<H")
        at += number(at)
    return np.frombuffer(content, "<f8", number(at), at + 4)


def write_trees(model: catboost.CatBoost, by_node: Array, has_bias: bool) -> None:
    """Trees that have no values are left with zeros."""
    counts = model.get_tree_leaf_counts().astype(int)
    # SHAP would credit a constant in the leaves to the splits whose other side has no rows.
    bias, by_node = has_bias * by_node[0, : counts[0]].mean(axis=0), by_node.copy()
    by_node[0] -= bias
    values = by_node[np.arange(by_node.shape[1]) < counts[: len(by_node), None]]
    model.set_leaf_values(np.pad(values, ((0, counts.sum() - len(values)), (0, 0))).ravel())
    model.set_scale_and_bias(1.0, bias.tolist())
