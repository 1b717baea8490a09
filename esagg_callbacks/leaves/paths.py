"""Paths: functions from trees and rows to the leaf values of checkpoints. See docs/refining.md."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeAlias

import joblib
import numpy as np
from tqdm.auto import tqdm

from ..core.checks import Array
from ..core.loss import Scoring
from ..core.options import Options
from ..core.tuning import TUNED
from ..trees import Leaves, Trees
from .rows import LeafRows, Walk

_SHORTEST = 16
_TINY = 1e-300


@dataclass(frozen=True)
class Ground:
    """What a path goes through. Its rows hold the inherited steps in their offset."""

    leaves: Leaves[Trees]
    inherited: int  # the first steps, which stay as they are
    scoring: Scoring
    centre: Array  # of each output's margins
    spread: Array
    best_steps: int  # of the run's best checkpoint, less the inherited ones
    haste: float
    threads: int | None
    options: Options

    @contextmanager
    def walking(self, label: str, steps: int, start: Array, *sets: LeafRows) -> Iterator[Any]:
        """A `Walk` for each set, and then a function that reports a step."""
        cores = self.threads or joblib.cpu_count()
        with (
            ThreadPoolExecutor(cores) as pool,
            tqdm(total=steps, desc=label, disable=not self.options.verbose) as bar,
            np.errstate(all="ignore"),
        ):
            common = self.scoring, self.spread, start, self.leaves.width
            yield *(Walk(rows, *common, pool if cores > 1 else None) for rows in sets), bar.update


# Gives the steps and the leaf values of that many checkpoints, or of all.
Path: TypeAlias = Callable[[Ground, LeafRows, int | None], tuple[list[int], Array]]


def haste_for(rows: int) -> float:
    """Many rows pin a leaf down well enough for fewer and longer steps."""
    return float(np.clip(np.sqrt(rows / TUNED.unhurried_rows), 1, TUNED.most_haste))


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


def second_path(ground: Ground, rows: LeafRows, count: int | None) -> tuple[list[int], Array]:
    """Boost again from zero, through the trees in shuffled order."""
    leaves, first, best = ground.leaves, ground.inherited, ground.best_steps / ground.haste
    # The first is nearly a constant, with which an overconfident model can be shrunk.
    marks = [1, *(round(length * max(best, _SHORTEST)) for length in TUNED.lengths)][:count]
    rng, values = np.random.default_rng(ground.options.seed), leaves.values.copy()
    values[first:], own = 0, len(values) - first
    order = first + np.concatenate([rng.permutation(own) for _ in range(marks[-1] // own + 1)])
    checkpoints = np.empty((len(marks), *values.shape))
    with ground.walking("Second path", marks[-1], ground.centre, rows) as (walk, advance):
        values[first] = (_best_constant(walk) + ground.centre - leaves.intercept)[:, None]
        for done, (step, move) in enumerate(_visits(ground, walk, order[: marks[-1]]), start=1):
            values[step] += move
            if done in marks:
                checkpoints[marks.index(done)] = values
            advance()
    return marks, checkpoints


def _visits(ground: Ground, walk: Walk, order: Array) -> Iterator[tuple[int, Array]]:
    """Each step in turn, with a share of a Newton step for its leaves and the nodes above them."""
    leaves, rate = ground.leaves, TUNED.rate * ground.haste
    _, outputs, width = leaves.values.shape
    shifts, above = np.arange(outputs)[:, None] * (width + 1), np.maximum(leaves.depths - 1, 0)
    inner_shares = -rate * TUNED.inner_share / np.maximum(above, 1)
    own_shares = -rate * (1 - TUNED.inner_share * (above > 0))
    running, first_root = np.zeros((2, outputs, width + 1)), None
    flat, pooled = running.reshape(2, -1), ground.scoring.loss.traits.on_classes
    for step in order.tolist():
        gradient, curvature = walk.sums(step)
        root = np.sqrt(_prior(walk, curvature, TUNED.prior_rows, pooled))
        # A classifier's curvature fades as it learns. Following it all the way down is unstable.
        first_root = root if first_root is None else first_root
        prior = first_root * root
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
        yield step, move


def with_more_rows(ground: Ground, rows: LeafRows, values: Array) -> Array:
    """The leaves that the run would have had, had its trees seen all of `rows`.

    Each leaf changes by as much as its Newton step does. Whatever else the framework did to it,
    such as sampling rows or penalising it, stays as it was.
    """
    first, seen = ground.inherited, rows.take(slice(rows.in_first_set))
    if first >= len(values):
        return values
    # The first trees may hold the intercept, which is no step of boosting.
    places, values = seen.numbers[first].astype(np.intp), values.copy()
    level = np.take_along_axis(values[first], places, axis=1).mean(axis=1, keepdims=True)
    values[first] -= level
    start, pooled = ground.leaves.intercept + level[:, 0], ground.scoring.loss.traits.on_classes
    walking = ground.walking("First path", len(values), start, seen, rows)
    with walking as (trained, extended, advance):
        for step in range(first, len(values)):
            old, sums = values[step].copy(), (trained.sums(step), extended.sums(step))
            curvature = sums[0][1]
            prior = _prior(trained, curvature, TUNED.correction_prior_rows, pooled)
            before, after = (trained.bounded(-g / (h + prior)) for g, h in sums)
            # The rate is read off the leaves, which may have been scaled since training.
            axis = None if pooled else 1
            explained = (curvature * before * old).sum(axis, keepdims=True)
            rate = explained / ((curvature * before * before).sum(axis, keepdims=True) + _TINY)
            values[step] += rate.clip(0, 1) * (after - before)
            trained.move(old)
            extended.move(values[step].copy())
            advance()
    values[first] += level
    return values
