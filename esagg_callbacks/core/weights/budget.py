"""Sharing a budget of rounds between several paths."""

from __future__ import annotations

import numpy as np

from ..checkpoints.base import Checkpoints
from ..checks import Array
from .stacking import expand, solve_quadratic, stack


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


def _shorten(checkpoints: Checkpoints, max_rounds: int) -> Array:
    """Cut the path whose end adds least per round, again and again, until the rest fits."""
    weights = stack(checkpoints, tolerance=1e-4)
    while True:
        ends = [path[weights[path] > 0][-1:] for path in checkpoints.each_path()]
        kept = np.concatenate(
            [p[p <= e[0]] for p, e in zip(checkpoints.each_path(), ends, strict=True) if len(e)]
        )
        if (cost := checkpoints.cost_of(weights)) <= max_rounds:
            return kept
        gradient, hessian = expand(checkpoints, weights, kept)
        options = []
        for end in np.concatenate(ends):
            rest = kept != end
            shorter = np.zeros(len(weights))
            # Directions start at the current blend, so that is the origin of the quadratic.
            shorter[kept[rest]] = solve_quadratic(
                gradient[kept[rest]], hessian[np.ix_(rest, rest)], np.zeros(rest.sum())
            )
            options.append(shorter)
        rise = checkpoints.blend_losses(np.array(options)) - checkpoints.loss_of(weights)
        saved = [min(cost - checkpoints.cost_of(option), cost - max_rounds) for option in options]
        weights = options[int(np.argmin(rise / saved))]
