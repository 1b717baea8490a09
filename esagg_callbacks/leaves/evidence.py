"""Whether some rows can have grown a model's trees. See docs/refining.md for the method.

A tree stores sums over its rows: each leaf's mass, which is its curvature or its weight, and its
step. The rows must add up to the same, but for a factor and for the noise of any sampling.
"""

from collections.abc import Container, Iterator
from typing import NamedTuple

import numpy as np

from ..core.checks import Array
from ..core.loss import Scoring
from ..core.loss.slopes import Slopes
from ..trees import Leaves, Trees
from ..trees.hashing import row_blocks
from .rows import LeafRows

_TINY = 1e-300


class Evidence(NamedTuple):
    """Of one round. A gap is a mean square over its leaves, which is about 1 for other rows."""

    round: int
    share: float  # of our rows, on which the round seems to have grown
    place_gap: float  # in the leaves' numbers of rows, or their masses where only those are kept
    mass_gap: float
    step_gap: float
    inner_step_gap: float  # without the highest and the lowest leaf, which may have been clipped
    unexplained: float  # the share of the gradients that `step_gap` is


def evidence(
    leaves: Leaves[Trees], rows: LeafRows, scoring: Scoring, rounds: Container[int]
) -> list[Evidence]:
    outputs, width = leaves.values.shape[1:]
    counts = np.array([np.bincount(each, minlength=width) for each in rows.numbers[0]])
    level = (leaves.values[0] * counts).sum(axis=1, keepdims=True) / len(rows.targets)
    reached = np.broadcast_to(counts > 0, (outputs, width))
    spread = np.full(outputs, np.ptp((leaves.values[0] - level)[reached]) or 1e-9)
    totals: dict[int, Array] = {}
    for block in row_blocks(len(rows.targets), 8 * outputs) if scoring.rowwise else [slice(None)]:
        slopes = Slopes(scoring, (part := rows.take(block)).targets, spread)
        weights = scoring.loss.row_weights(part.targets)
        for step, sums in _sums(leaves, part, slopes, weights, level, rounds):
            totals[step] = totals.get(step, 0) + sums
    with np.errstate(all="ignore"):
        return [
            _compared(step // leaves.steps_per_round, leaves.values[step], leaves.sums[:, step], s)
            for step, s in totals.items()
        ]


def _sums(
    leaves: Leaves[Trees],
    rows: LeafRows,
    slopes: Slopes,
    weights: Array | None,
    level: Array,  # of the first step, which may hold the intercept
    rounds: Container[int],
) -> Iterator[tuple[int, Array]]:
    outputs, width = leaves.values.shape[1:]
    shifts, margins = np.arange(outputs)[:, None] * width, rows.offset + leaves.intercept[:, None]
    for step, numbers in enumerate(rows.numbers):
        places, (round, later) = numbers + shifts, divmod(step, leaves.steps_per_round)
        if round in rounds and not later:
            with np.errstate(all="ignore"):
                first, second = slopes(margins if step else margins + level)
                parts = first, second, np.abs(first), 1.0 if weights is None else weights, 1.0
                yield step, np.array([_by_leaf(each, places, width) for each in parts])
        margins = margins + leaves.values[step].take(places)


def _by_leaf(values: Array | float, places: Array, width: int) -> Array:
    """The sums, and the sums of squares."""
    flat, bins = np.broadcast_to(values, places.shape).ravel(), len(places) * width
    sums = [np.bincount(places.ravel(), each, bins) for each in (flat, flat * flat)]
    return np.reshape(sums, (2, len(places), width))


def _compared(round: int, values: Array, stored: Array, sums: Array) -> Evidence:
    gradient, curvature, size, weight, count = sums
    # Frameworks and their releases differ in what they take for the curvature.
    masses = curvature, size, weight
    gaps, shares = zip(*(_distance(stored[0], each) for each in masses), strict=True)
    place_gap, share = min(gaps), min(shares[::2], key=lambda each: abs(np.log(each + _TINY)))
    if len(stored) > 1:
        place_gap, share = _distance(stored[1], count)
    # A step is the gradient over a mass and a penalty, and an L1 penalty takes a little off.
    columns = [stored[0] * values, curvature[0] * values, values, np.sign(values)]
    levels = np.eye(len(values))[:, :, None] * curvature[0]
    columns += [] if round else [*levels, *-levels]
    typical = gradient[1].sum(axis=1, keepdims=True) / count[0].sum(axis=1, keepdims=True)
    noise = np.sqrt(np.maximum(gradient[1], typical * count[0]))
    system = np.stack([*columns, -gradient[0]], axis=-1) / noise[..., None]
    used = (values != 0) & np.isfinite(system).all(axis=-1)
    ends = [values == end(values, axis=1, keepdims=True) for end in (np.min, np.max)]
    tied = [each & (each.sum(axis=1, keepdims=True) > 1) for each in ends]  # surely clipped
    used, inner = used & ~(tied[0] | tied[1]), used & ~(ends[0] | ends[1])
    left, sizes = _misfit(system[used]), noise[used]
    # A lost offset shows most in the level of all leaves together.
    gap = max(left @ left / (len(left) + 4), (left @ sizes) ** 2 / (6 * sizes @ sizes + _TINY))
    unexplained = left @ left / (np.sum(system[used, -1] ** 2) + _TINY)
    inner_gap = np.mean(_misfit(system[inner]) ** 2) if inner.sum() > 3 else np.nan  # or any fit
    return Evidence(round, share, place_gap, min(gaps), gap, inner_gap, unexplained)


def _distance(stored: Array, ours: Array) -> tuple[float, float]:
    """The gap that is left after scaling, and that scale."""
    ours = ours.sum(axis=1, keepdims=True) if len(stored) < ours.shape[1] else ours
    total, squares = ours * stored.any(axis=1, keepdims=True)  # a tree without a split has none
    scaled = stored * total.sum(axis=1, keepdims=True) / (stored.sum(axis=1, keepdims=True) + _TINY)
    typical = squares.sum() / (total.sum() + _TINY)
    variance = (squares + typical * scaled) / 2 + typical**2 + _TINY
    gap = ((scaled - total) ** 2 / variance).sum() / (np.count_nonzero(stored + total) + 4)
    return float(gap), float(stored.sum() / (total.sum() + _TINY))


def _misfit(system: Array) -> Array:
    """What the best positive mix of the other columns leaves of the last."""
    from scipy.optimize import nnls

    columns, target = system[:, :-1], system[:, -1]
    columns = columns / (np.linalg.norm(columns, axis=0) + _TINY)
    return target - columns @ nnls(columns, target, maxiter=1000)[0] if len(target) else target
