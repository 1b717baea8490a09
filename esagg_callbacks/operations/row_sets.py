"""The `train` and `valid` that `refine` and `refit` take, read and checked."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ..core.checks import Array
from ..core.loss.scoring import Scoring, check_shapes
from ..core.loss.targets import Targets
from ..trees.leaves import Leaves
from ..trees.protocol import Converted, Trees
from ..trees.registry import framework_of

_SIGNING_ROUNDS = 12


class Given(NamedTuple):
    X: Any
    y: Any = None
    sample_weight: Any = None

    @classmethod
    def parse(cls, name: str, rows: Any) -> Given:
        if isinstance(rows, tuple | list) and len(rows) in (2, 3):
            return cls(*rows)
        if framework_of(rows) is None:
            raise TypeError(
                f"{name} must be (X, y), (X, y, sample_weight), or a Dataset, DMatrix or Pool, "
                f"got {type(rows).__name__}."
            )
        return cls(rows)


class RowSet(NamedTuple):
    """The rows as one model reads them."""

    X: Any
    data: Converted
    targets: Targets
    offset: Array | None

    @classmethod
    def read(cls, name: str, given: Given, trees: Trees) -> RowSet:
        if framework_of(given.X) not in (None, trees.framework):
            raise TypeError(f"A {trees.framework} model cannot read {name}: pass it as (X, y).")
        carried, container = trees.carried(given.X), "as a Dataset, DMatrix or Pool that carries"
        if given.y is None and carried.y is None:
            raise ValueError(f"{name} has no labels.")
        if trees.facts.needs_offset and carried.offset is None:
            raise ValueError(f"This model was trained with an offset. Pass {name} {container} it.")
        if trees.facts.objective.task == "ranking" and carried.group is None:
            raise ValueError(f"A ranking model needs queries. Pass {name} {container} them.")
        targets, data = trees.targets(*given, None), trees.prepare(given.X, None)
        if (rows := len(next(trees.cumulative(data, [1])))) != len(targets):
            raise ValueError(f"{name} has {rows} rows but {len(targets)} labels.")
        if not targets.weight_or_ones.any():
            raise ValueError(f"The weight of every row of {name} is zero.")
        offset = trees.offset_for(rows, None, carried.offset) if trees.facts.needs_offset else None
        return cls(given.X, data, targets, offset)


def as_training(train: RowSet, valid: RowSet, scoring: Scoring, outputs: int) -> RowSet:
    """Checked against the loss, and without weights that the loss applies by itself."""
    targets, loss = train.targets, scoring.loss
    shape = (len(targets), outputs) if outputs > 1 else (len(targets),)
    check_shapes(loss, np.broadcast_to(0.0, shape), targets)
    if loss.class_weights and targets.weight is not None and valid.targets.weight is None:
        plain = replace(targets, weight=None)
        by_class = np.asarray(loss.row_weights(plain))
        if np.allclose(targets.weight / targets.weight.max(), by_class / by_class.max()):
            return train._replace(targets=plain)
    return train


def refuse_overlap(train: RowSet, valid: RowSet, leaves: Leaves[Trees], rounds: int) -> None:
    """Rows are told apart by their labels and first leaves, which every container can give."""
    rounds, rng = min(rounds, _SIGNING_ROUNDS), np.random.default_rng(0)
    codes = rng.integers(
        2**63, size=(rounds * leaves.steps_per_round, leaves.width), dtype=np.uint64
    )

    def signatures(rows: RowSet) -> Array:
        y = rows.targets.y.astype(np.float32).view(np.uint32).reshape(len(rows.targets), -1)
        numbers = leaves.numbers(rows.data, 0, rounds, slice(None))
        return sum((c[n[0]] for c, n in zip(codes, numbers, strict=True)), y.sum(1, np.uint64))

    trained, held_out = np.sort(signatures(train)), np.sort(signatures(valid))
    # Where rows repeat, a new row has a twin in training as often as a training row does.
    alone = np.sum(np.unique(trained, return_counts=True)[1] == 1)
    new = np.sum(trained[np.searchsorted(trained, held_out).clip(max=len(trained) - 1)] != held_out)
    expected = alone / len(trained) * len(held_out)
    if (expected >= 15 and new < expected / 3) or np.array_equal(trained, held_out):
        raise ValueError(
            "valid holds training rows, and weights learned on those would favour the most "
            "overfitted leaves. Pass rows that the model was not trained on."
        )
