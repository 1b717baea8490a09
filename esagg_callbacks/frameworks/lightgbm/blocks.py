"""Predicting a batch in small blocks of similar trees.

LightGBM walks every tree for one row before the next row, so a large model keeps falling out of
the processor's cache and branch predictor. A sum can be taken in any order: here a few trees that
start alike see many rows that are alike. LightGBM itself still evaluates every tree.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...core.checks import Array
from ...trees.tables import is_sparse
from .library import lgb
from .model_text import ModelText, field

MIN_ROWS = 256
_BLOCK_LEAVES = 560
_MIN_TREES = 12
_LEAVES_PER_FEATURE = 12  # each block reads every row again, which wide rows make dear
_CHUNK_NUMBERS = 2**20
_SORTING_SPLITS = 16  # the bits of a key


@dataclass(frozen=True)
class Blocks:
    boosters: list[list[lgb.Booster]]  # for each output; each its own, so threads share no state
    features: Array  # of the splits by which rows are sorted
    thresholds: Array

    @classmethod
    def of(cls, text: ModelText, n_features: int) -> Blocks | None:
        """None where the model is too small to gain."""
        outputs = text.trees_per_round
        leaves = np.mean([int(field(tree, "num_leaves")[0]) for tree in text.trees])
        size = max(round(max(_BLOCK_LEAVES, _LEAVES_PER_FEATURE * n_features) / leaves), _MIN_TREES)
        if len(text.trees) < 3 * size * outputs:
            return None
        head = text.head_for_margins(1)
        boosters, roots = [], []
        for output in range(outputs):
            trees = sorted(text.trees[output::outputs], key=lambda t: field(t, "split_feature")[:2])
            parts = (tuple(trees[start : start + size]) for start in range(0, len(trees), size))
            boosters.append([lgb.Booster(model_str=str(ModelText(head, p, ""))) for p in parts])
            roots += [(field(t, "split_feature"), field(t, "threshold")) for t in trees]
        splits = [(int(f[0]), float(t[0])) for f, t in roots if f] or [(0, 0.0)]
        chosen = np.array(splits)[np.linspace(0, len(splits) - 1, _SORTING_SPLITS).astype(int)]
        return cls(boosters, chosen[:, 0].astype(int), chosen[:, 1])

    def margins(self, matrix: Any, call: Callable[..., Array]) -> Array:
        """Of shape (rows, outputs). `call(booster, rows)` gives a booster's raw scores."""
        result = np.empty((matrix.shape[0], len(self.boosters)))
        size = max(_CHUNK_NUMBERS // matrix.shape[1], 4096)
        for start in range(0, len(result), size):
            chunk = matrix[start : start + size]
            order = np.arange(chunk.shape[0])
            if not is_sparse(chunk):
                sides = chunk[:, self.features] > self.thresholds
                # Not a matrix product: BLAS's threads would go on spinning beside LightGBM's.
                keys = np.packbits(np.ascontiguousarray(sides)).view(">u2")
                order = np.argsort(keys.astype(np.uint16), kind="stable")
                chunk = np.ascontiguousarray(chunk).take(order, axis=0)
            for output, boosters in enumerate(self.boosters):
                result[start + order, output] = sum(call(booster, chunk) for booster in boosters)
        return result
