"""Boosting again through trees that are already grown. See docs/refining.md."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from ..core.checks import Array
from ..core.tuning import TUNED
from ..trees.leaves import Leaves
from ..trees.protocol import Trees
from .leaf_rows import Walk

_SHORTEST = 16
_TINY = 1e-300


def haste_for(rows: int) -> float:
    """Many rows pin a leaf down well enough for fewer and longer steps."""
    return float(np.clip(np.sqrt(rows / TUNED.unhurried_rows), 1, TUNED.most_haste))


def checkpoint_steps(best_steps: float) -> list[int]:
    """The first is nearly a constant, with which an overconfident model can be shrunk."""
    return [1, *(round(length * max(best_steps, _SHORTEST)) for length in TUNED.lengths)]


def _prior(walk: Walk, curvature: Array, rows: float, pooled: bool) -> Array:
    """In rows of mean curvature, so that it has no units. Classes share theirs."""
    total = curvature.sum() / len(curvature) if pooled else curvature.sum(axis=1, keepdims=True)
    return total * (rows / walk.weighted_rows) + _TINY


def _best_constant(walk: Walk) -> Array:
    """How far Newton's method moves all margins together."""
    total = np.zeros(1)
    for _ in range(8):
        gradient, curvature = walk.sums(None)
        walk.move(move := walk.bounded(-gradient / (curvature + _TINY)))
        total = total + move[:, 0]
    return total


def second_path(
    leaves: Leaves[Trees],
    walk: Walk,
    marks: Sequence[int],
    haste: float,
    pooled: bool,
    seed: int,
    advance: Callable[[], object],
) -> Array:
    """Leaf values after each number of steps in `marks`, which add to where `walk` started."""
    count, outputs, width = leaves.values.shape
    rng, values = np.random.default_rng(seed), np.zeros(leaves.values.shape)
    order = np.concatenate([rng.permutation(count) for _ in range(marks[-1] // count + 1)])
    values[0] = _best_constant(walk)[:, None]

    shifts = np.arange(outputs)[:, None] * (width + 1)
    above = np.maximum(leaves.depths - 1, 0)
    inner_shares = -TUNED.rate * haste * TUNED.inner_share / np.maximum(above, 1)
    own_shares = -TUNED.rate * haste * (1 - TUNED.inner_share * (above > 0))
    running = np.zeros((2, outputs, width + 1))
    flat, checkpoints = running.reshape(2, -1), np.empty((len(marks), *values.shape))
    first_root = np.zeros(1)
    for done, step in enumerate(order[: marks[-1]].tolist(), start=1):
        gradient, curvature = walk.sums(step)
        prior = _prior(walk, curvature, TUNED.prior_rows, pooled)
        # A classifier's curvature fades as it learns. Following it all the way down is unstable.
        first_root = np.sqrt(prior) if done == 1 else first_root
        prior = first_root * np.sqrt(prior)
        # A node's leaves are a range, so running sums lead to the nodes and back again.
        starts, stops = leaves.starts[step] + shifts, leaves.stops[step] + shifts
        gradient.cumsum(axis=1, out=running[0, :, 1:])
        curvature.cumsum(axis=1, out=running[1, :, 1:])
        nodes = flat.take(stops, axis=1) - flat.take(starts, axis=1)
        by_node = (nodes[0] / (nodes[1] + prior)).ravel()
        edges = np.bincount(starts.ravel(), by_node, flat.shape[1])
        edges -= np.bincount(stops.ravel(), by_node, flat.shape[1])
        inherited = edges.reshape(outputs, -1).cumsum(axis=1)[:, :-1]
        move = own_shares[step] * gradient / (curvature + prior) + inner_shares[step] * inherited
        walk.move(move := walk.bounded(move))
        values[step] += move
        if done in marks:
            checkpoints[marks.index(done)] = values
        advance()
    return checkpoints


def with_more_rows(
    values: Array, trained: Walk, extended: Walk, pooled: bool, advance: Callable[[], object]
) -> Array:
    """The leaves that the run would have had, had its trees seen the rows of `extended`.

    Each leaf changes by as much as its Newton step does. Whatever else the framework did to it,
    such as sampling rows or penalising it, stays as it was.
    """
    corrected = values.copy()
    for step, (old, new) in enumerate(zip(values, corrected, strict=True)):
        sums = trained.sums(step), extended.sums(step)
        curvature = sums[0][1]
        prior = _prior(trained, curvature, TUNED.correction_prior_rows, pooled)
        before, after = (trained.bounded(-g / (h + prior)) for g, h in sums)
        # The learning rate is read off the leaves, which may have been scaled since training.
        axis = None if pooled else 1
        explained = (curvature * before * old).sum(axis, keepdims=True)
        rate = explained / ((curvature * before * before).sum(axis, keepdims=True) + _TINY)
        new += rate.clip(0, 1) * (after - before)
        trained.move(old)
        extended.move(new)
        advance()
    return corrected
