"""Sharing a budget of rounds between several paths."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from ..checkpoints.base import Checkpoints
from ..checks import Array
from .stacking import expand, solve_quadratic, stack

_AVERAGING_GAIN = 0.05  # of the loss, that many folds or seeds usually gain over one
_IN_PLAY = 80  # of more checkpoints, only those with weight or next to an end are weighed again


def affordable_sets(checkpoints: Checkpoints, max_rounds: int) -> list[Array]:
    """Sets of checkpoints worth trying, each of which fits the budget as a whole."""
    within = checkpoints.costs <= max_rounds
    if not within.any():
        raise ValueError(
            f"max_rounds={max_rounds} is below the cheapest checkpoint, "
            f"which needs {checkpoints.costs.min()} rounds."
        )
    indices = np.flatnonzero(within)
    if checkpoints.cost_of(within) <= max_rounds:
        return [indices]
    several = checkpoints.select(indices)
    return [indices[chosen] for chosen in (*several.each_path(), _shorten(several, max_rounds))]


def best_count(losses: Sequence[float]) -> int:
    """How many models to average, from the loss of one if 1, 2, ... of them share the budget."""
    single, counts = np.array(losses), np.arange(1, len(losses) + 1)
    gains = _AVERAGING_GAIN * np.abs(single.min()) * (1 - 1 / counts)
    return int(counts[np.argmin(single - gains)]) if np.isfinite(single.min()) else 1


def _shorten(checkpoints: Checkpoints, max_rounds: int) -> Array:
    """Cut the paths whose ends add least per round, again and again, until the rest fits."""
    weights = stack(checkpoints, tolerance=1e-4)
    while True:
        paths = [p for p in checkpoints.each_path() if weights[p].any()]
        paths = [p[: weights[p].nonzero()[0][-1] + 1] for p in paths]
        kept, ends = np.concatenate(paths), np.array([path[-1] for path in paths])
        if (excess := checkpoints.cost_of(weights) - max_rounds) <= 0:
            return kept
        if len(kept) > _IN_PLAY:
            kept = np.union1d(weights.nonzero()[0], np.concatenate([p[-2:] for p in paths]))
        without = partial(_best_without, kept, *expand(checkpoints, weights, kept))
        options = np.array([without([end]) for end in ends])
        rise = checkpoints.blend_losses(options) - checkpoints.loss_of(weights)
        saved = np.array([excess + max_rounds - checkpoints.cost_of(each) for each in options])
        order = np.argsort(rise / np.minimum(saved, excess), kind="stable")
        # Of many paths several go at once, so that the steps do not grow with their number.
        safe = np.count_nonzero(saved[order[: len(ends) // 3]].cumsum() <= excess / 2)
        weights = without(ends[order[:safe]]) if safe > 1 else options[order[0]]


def _best_without(kept: Array, gradient: Array, hessian: Array, cut: Any) -> Array:
    rest, weights = ~np.isin(kept, cut), np.zeros(len(gradient))
    # Directions start at the current blend, so that is the origin of the quadratic.
    weights[kept[rest]] = solve_quadratic(
        gradient[kept[rest]], hessian[np.ix_(rest, rest)], np.zeros(rest.sum())
    )
    return weights
