"""Sharing a budget of rounds between several paths."""

from __future__ import annotations

import numpy as np

from .candidates import Candidates
from .checks import Array
from .stacking import expand, solve_quadratic, stack


def affordable_sets(candidates: Candidates, max_rounds: int) -> list[Array]:
    """Sets of checkpoints worth trying, each of which fits the budget as a whole."""
    within = candidates.costs <= max_rounds
    if not within.any():
        raise ValueError(
            f"max_rounds={max_rounds} is below the cheapest checkpoint, "
            f"which needs {candidates.costs.min()} rounds."
        )
    indices = np.flatnonzero(within)
    if candidates.cost_of(within) <= max_rounds:
        return [indices]
    several = candidates.select(indices)
    return [indices[chosen] for chosen in (*several.each_path(), _shorten(several, max_rounds))]


def _shorten(candidates: Candidates, max_rounds: int) -> Array:
    """Cut the path whose end adds least per round, again and again, until the rest fits."""
    weights = stack(candidates, tolerance=1e-4)
    while True:
        ends = [path[weights[path] > 0][-1:] for path in candidates.each_path()]
        kept = np.concatenate(
            [p[p <= e[0]] for p, e in zip(candidates.each_path(), ends, strict=True) if len(e)]
        )
        if (cost := candidates.cost_of(weights)) <= max_rounds:
            return kept
        gradient, hessian = expand(candidates, weights, kept)
        options = []
        for end in np.concatenate(ends):
            rest = kept != end
            shorter = np.zeros(len(weights))
            # Directions start at the current blend, so that is the origin of the quadratic.
            shorter[kept[rest]] = solve_quadratic(
                gradient[kept[rest]], hessian[np.ix_(rest, rest)], np.zeros(rest.sum())
            )
            options.append(shorter)
        rise = candidates.blend_losses(np.array(options)) - candidates.loss_of(weights)
        saved = [min(cost - candidates.cost_of(option), cost - max_rounds) for option in options]
        weights = options[int(np.argmin(rise / saved))]
