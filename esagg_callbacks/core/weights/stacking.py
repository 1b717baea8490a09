"""The weights on the simplex with the lowest validation loss, by Newton's method."""

import numpy as np

from ..checkpoints import sums
from ..checkpoints.base import Checkpoints
from ..checks import Array

_MAX_STEPS = 100
_FIRST_WIDTH = 0.1
_RIDGE = 1e-11


def solve_quadratic(gradient: Array, hessian: Array, start: Array) -> Array:
    """Minimise `g.d + d.H.d / 2` over the `start + d` that lie on the simplex.

    Completing the square turns this into the point of a convex hull nearest the origin, which
    one non-negative least-squares problem solves exactly.
    """
    from scipy.optimize import nnls

    scale = np.sqrt(np.abs(np.diag(hessian)))
    if not scale.any():
        return np.eye(len(start))[gradient.argmin()] if gradient.any() else start
    scale = np.maximum(scale, np.quantile(scale[scale > 0], 0.25))
    values, vectors = np.linalg.eigh(hessian / np.outer(scale, scale))
    roots = np.sqrt(np.maximum(values, 0) + _RIDGE)
    factor = (vectors * roots).T * scale
    corners = factor + (vectors.T @ (gradient / scale) / roots - factor @ start)[:, None]
    lengths = np.linalg.norm(corners, axis=0)
    if not lengths.all():
        return np.eye(len(start))[lengths.argmin()]
    system = np.vstack([corners, np.full(len(start), lengths.min())]) / lengths
    weights = nnls(system, np.eye(len(system))[-1], maxiter=100 * len(start))[0] / lengths
    return weights / weights.sum()


def expand(
    checkpoints: Checkpoints, weights: Array, columns: Array, width: float = _FIRST_WIDTH
) -> tuple[Array, Array]:
    """The loss's gradient towards every checkpoint, and its Hessian towards `columns`."""
    count, size = len(checkpoints), len(columns)
    if checkpoints.scoring.rowwise:
        total = checkpoints.total(sums.expansion_sums, weights, columns, width)
        means = total[1:] / total[0]
        return means[:count], means[count:].reshape(size, size)
    # Rows that depend on each other offer only the loss itself, so difference that.
    moves = width * (np.eye(count) - weights)
    a, b = np.triu_indices(size)
    points = np.vstack([np.zeros(count), moves, moves[columns[a]] + moves[columns[b]]])
    here, *rest = checkpoints.blend_losses(weights + points)
    single, double = np.array(rest[:count]) - here, np.array(rest[count:]) - here
    hessian = np.zeros((size, size))
    hessian[a, b] = hessian[b, a] = (double - single[columns[a]] - single[columns[b]]) / width**2
    gradient = single / width
    gradient[columns] -= width * np.diag(hessian) / 2
    return np.nan_to_num(gradient, posinf=0), np.nan_to_num(hessian, posinf=0, neginf=0)


def _working_set(weights: Array, gradient: Array | None, size: int) -> Array:
    """The checkpoints in play. Bounding them keeps the cost linear in the checkpoints."""
    count = len(weights)
    if count <= size:
        return np.arange(count)
    spread = np.linspace(0, count - 1, size if gradient is None else size // 2).round().astype(int)
    if gradient is None:
        return np.union1d(spread, weights.nonzero()[0])
    steepest = np.argsort(gradient)[: size // 4]
    return np.unique(np.concatenate([spread, steepest, weights.nonzero()[0]]))


def stack(checkpoints: Checkpoints, tolerance: float = 1e-8) -> Array:
    """Stop when a step gains less than `tolerance`, as a share of the loss."""
    weights = checkpoints.one_hot(checkpoints.losses.argmin())
    loss = float(checkpoints.losses.min())
    scoring = checkpoints.scoring
    size = 80 if scoring.rowwise else 8
    width, gradient = _FIRST_WIDTH, None
    for _ in range(_MAX_STEPS if len(checkpoints) > 1 else 0):
        columns = _working_set(weights, gradient, size)
        gradient, hessian = expand(checkpoints, weights, columns, width)
        move = np.zeros(len(weights))
        move[columns] = solve_quadratic(gradient[columns], hessian, weights[columns])
        move -= weights
        before = loss
        for length in 0.5 ** np.arange(12):
            trial = weights + length * move
            if (value := checkpoints.loss_of(trial)) < loss:
                weights, loss = trial, value
                break
            if -length * (gradient @ move) <= tolerance * abs(loss):
                break
        if before - loss > tolerance * abs(loss):
            continue
        if gradient.argmin() not in columns and gradient.min() < -tolerance * abs(loss):
            continue
        if scoring.exact_derivatives or width**2 < tolerance:
            break
        width /= 4
    weights[weights < 1e-12] = 0
    return weights / weights.sum()
