"""Fitting a few trees closely to a teacher's margins. See docs/compression.md for the method.

The framework grows each tree's splits from our gradients, and we set the leaves.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..core.checks import Array
from ..core.tuning import TUNED
from ..trees import Converted, Leaves, Trees
from ..trees.trainer import Grower, Grown
from .imitation import Imitation
from .rows import looked_up

_HIGHEST_RATE = 0.8
_LONGEST_STEP = 3  # in log-odds


@dataclass
class _Batch:
    """Rounds that were grown in one call."""

    grown: Grown
    values: Array  # (rounds, outputs, nodes)


class Student:
    """`is_monotone` keeps to the framework's own leaves, times a positive factor."""

    def __init__(self, grower: Grower, goal: Imitation, is_monotone: bool, seed: int) -> None:
        self._grower, self._goal, self._is_monotone = grower, goal, is_monotone
        self._rng, self._batches = np.random.default_rng(seed), list[_Batch]()
        self._margins = np.zeros(goal.goal.shape)
        self._shifts = np.arange(len(self._margins))[:, None] * grower.nodes

    def fit(self, rounds: int, bar: Any) -> tuple[list[Grown], Array]:
        """The rounds, and their leaves as (rounds, outputs, nodes) in the teacher's units."""
        habits = self._grower.habits
        rate = min(habits.pace * TUNED.student_rate / rounds**0.5, _HIGHEST_RATE)
        parts = np.array_split(np.arange(rounds), min(habits.most_batches, rounds))
        regrows = len(parts) == rounds > 1
        bar.total = rounds * (1 + regrows)
        for part in parts:
            self._batches.append(self._grown(len(part), rate))
            bar.update(len(part))
        self._backfit(TUNED.backfits)
        for place in self._rng.permutation(rounds).tolist() if regrows else ():
            self._regrow(place)
            bar.update()
        self._backfit(TUNED.backfits - regrows)
        values = np.concatenate([batch.values for batch in self._batches]) * self._goal.unit
        values[0] += self._goal.centre
        return [batch.grown for batch in self._batches], values

    def _grown(self, rounds: int, rate: float) -> _Batch:
        """On what the margins leave unexplained, to which it is then added."""
        gradient, curvature = self._goal.slopes(self._margins)
        grown = self._grower.grow(gradient, curvature, rounds, rate)
        batch = _Batch(grown, np.zeros(grown.values.shape))
        for round in range(rounds):
            self._step(batch, round, rate, None if round else (gradient, curvature))
        return batch

    def _step(
        self, batch: _Batch, round: int, share: float, slopes: tuple[Array, Array] | None = None
    ) -> None:
        """A share of Newton's step for the leaves of one round."""
        places, values = batch.grown.numbers[round] + self._shifts, batch.values[round]
        by_row = slopes or self._goal.slopes(self._margins)
        gradient, curvature = (
            np.bincount(places.ravel(), each.ravel(), values.size).reshape(values.shape)
            for each in by_row
        )
        # Leaves are drawn towards zero as far as they are small beside what is left to explain.
        noise = np.vdot(by_row[0], by_row[0])
        signal = np.sum(curvature * values**2) + 1e-3 * noise
        penalty = TUNED.leaf_shrinkage * noise / signal if noise and values.any() else 0
        gradient, curvature = gradient + penalty * values, curvature + self._goal.damping + penalty
        if self._is_monotone:
            move = _along(batch.grown.values[round], values, gradient, curvature, share)
        else:
            move = -share * gradient / curvature
            if not self._goal.is_quadratic:
                move = move.clip(-_LONGEST_STEP, _LONGEST_STEP)
        values += move
        self._margins += move.take(places)

    def _backfit(self, passes: int) -> None:
        rounds = [(batch, k) for batch in self._batches for k in range(len(batch.values))]
        for _ in range(passes):
            for place in self._rng.permutation(len(rounds)).tolist():
                self._step(*rounds[place], 1.0)

    def _regrow(self, place: int) -> None:
        """Take a round out, grow another on what the rest leave, and keep the better."""
        old, before = self._batches[place], self._margins.copy()
        self._margins -= old.values[0].take(old.grown.numbers[0] + self._shifts)
        new = self._grown(1, 1.0)
        if not self._goal.is_quadratic:
            self._step(new, 0, 1.0)
        if self._goal.loss(self._margins) < self._goal.loss(before):
            self._batches[place] = new
        else:
            self._margins = before


def _along(own: Array, values: Array, gradient: Array, curvature: Array, share: float) -> Array:
    """Newton's step for a constant, and for a factor on `own` that must stay positive."""
    total = curvature.sum(axis=1, keepdims=True)
    own = own - (curvature * own).sum(axis=1, keepdims=True) / total
    size = (curvature * own * own).sum(axis=1, keepdims=True) + 1e-300
    factor = (curvature * own * values).sum(axis=1, keepdims=True) / size
    change = np.maximum(-share * (gradient * own).sum(axis=1, keepdims=True) / size, -factor)
    return change * own - share * gradient.sum(axis=1, keepdims=True) / total


def node_sums(leaves: Leaves[Trees], data: Converted, weight: Array, memory_limit: int) -> Array:
    """Each leaf's weight and number of these rows, as (2, steps, outputs or 1, width)."""
    weights, counts = sums = np.zeros((2, *leaves.depths.shape))
    for first, part in looked_up(leaves, data, len(weight), slice(None), memory_limit):
        for step, output in np.ndindex(part.shape[:2]):
            weights[first + step, output] = np.bincount(part[step, output], weight, leaves.width)
            counts[first + step, output] = np.bincount(part[step, output], None, leaves.width)
    # SHAP divides by these, so a leaf that only made rows reach borrows a row from the fullest.
    is_leaf = np.arange(leaves.width) < leaves.counts[..., None]
    weights[is_leaf] = np.maximum(weights, 1e-6 * weights.max())[is_leaf]
    is_empty = is_leaf & (counts == 0)
    fullest = np.arange(leaves.width) == counts.argmax(axis=2)[..., None]
    counts += is_empty - fullest * np.minimum(is_empty.sum(2), counts.max(2) - 1)[..., None]
    return sums
