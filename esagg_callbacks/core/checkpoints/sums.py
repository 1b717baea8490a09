"""Everything a weighting needs from the rows, as sums that add up over blocks of them.

One machine has one block. A cluster has one per partition, and adds the same sums.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ..checks import Array
from ..loss import Scoring, Targets

# Numbers handled at a time: small enough for the processor's cache, which also bounds memory.
_VECTOR_CHUNK = 2**15
_MATRIX_CHUNK = 2**17


class Block(NamedTuple):
    margins: Sequence[Array]  # one array per checkpoint
    targets: Targets
    scoring: Scoring

    def chunks(self, numbers: int, split: bool = True) -> Iterator[tuple[slice, Targets]]:
        rows = max(numbers // self.margins[0][0].size, 64)
        if not split or rows >= len(self.targets):
            yield slice(None), self.targets
            return
        ungrouped = Targets(self.targets.y, self.targets.weight)
        for start in range(0, len(ungrouped), rows):
            yield (part := slice(start, start + rows)), ungrouped.take(part)


def blend(margins: Sequence[Array], weights: Array, rows: slice = slice(None)) -> Array:
    """Skips checkpoints without weight, which may not be finite."""
    first, *others = weights.nonzero()[0].tolist()
    total = np.multiply(margins[first][rows], weights[first], dtype=float)
    for k in others:
        total += np.multiply(margins[k][rows], weights[k], dtype=float)
    return total


def _each(block: Block, blends: Array | None, rows: slice) -> Iterator[Array]:
    if blends is None:
        return (margins[rows] for margins in block.margins)
    return (blend(block.margins, weights, rows) for weights in blends)


def loss_sums(block: Block, blends: Array | None) -> Array:
    """(sum, weight) for each row of `blends`, or for each checkpoint."""
    chunks, total = block.chunks(_VECTOR_CHUNK, block.scoring.rowwise), block.scoring.loss_total
    by_chunk = [[total(z, targets) for z in _each(block, blends, rows)] for rows, targets in chunks]
    return np.sum(by_chunk, axis=0)


def metric_sums(block: Block, blends: Array | None) -> Array:
    values = _each(block, blends, slice(None))
    return np.array([block.scoring.metric_total(z, block.targets) for z in values])


def difference_sums(block: Block, a: Array, b: Array) -> Array:
    """Sums of w, wd, w^2, w^2 d and w^2 d^2, for each row's weight w and loss difference d."""
    total = np.zeros(5)
    scoring = block.scoring
    for rows, targets in block.chunks(_VECTOR_CHUNK, scoring.rowwise):
        blended = _each(block, np.array([a, b]), rows)
        first, second = (scoring.loss_rows(z, targets) for z in blended)
        weight = scoring.loss.row_weights(targets)
        w = np.ones(len(targets)) if weight is None else weight
        wd = w * (first - second)
        total += w.sum(), wd.sum(), w @ w, w @ wd, wd @ wd
    return total


def expansion_sums(block: Block, weights: Array, columns: Array, width: float) -> Array:
    """Total weight, gradient and Hessian of the loss towards each checkpoint, in one vector.

    The directions are `checkpoint - blend`, which stay well scaled however alike the checkpoints
    are. The gradient covers every checkpoint and the Hessian those in `columns`.
    """
    count, scoring = len(block.margins), block.scoring
    total, gradient, hessian = 0.0, np.zeros(count), np.zeros((len(columns), len(columns)))
    multinomial = scoring.exact_derivatives and scoring.link.name == "softmax"
    for rows, targets in block.chunks(max(_MATRIX_CHUNK // count, 2048)):
        z = blend(block.margins, weights, rows)
        # Outputs come before rows, so that NumPy's inner loops are long.
        directions = np.empty((count, *z.T.shape))
        centre = np.ascontiguousarray(z.T)
        for direction, margins in zip(directions, block.margins, strict=True):
            np.subtract(margins[rows].T, centre, out=direction)
        if scoring.exact_derivatives:
            first, second = scoring.loss.derivatives(z, targets, scoring.link)
        else:
            reach = np.median(np.abs(directions[:: count // 5 + 1]), axis=0).T
            first, second = _smoothed_derivatives(scoring, z, targets, reach, width)
        weight = scoring.loss.row_weights(targets)
        w = np.ones(len(z)) if weight is None else weight
        total += w.sum()
        gradient += directions.reshape(count, -1) @ (first.T * w).ravel()
        if len(columns) < count:
            directions = directions[columns]
        if multinomial:
            directions -= np.einsum("kcn,cn->kn", directions, second.T)[:, None]
        directions *= np.sqrt(second.T * w)
        flat = directions.reshape(len(columns), -1)
        hessian += flat @ flat.T
    return np.concatenate([[total], gradient, hessian.ravel()])


def _smoothed_derivatives(
    scoring: Scoring, z: Array, targets: Targets, reach: Array, width: float
) -> tuple[Array, Array]:
    """Differences over a finite step, which give a kinked loss such as L1 a usable curvature."""
    here, step = scoring.loss_rows(z, targets), width * reach
    first, second = np.zeros(z.shape), np.zeros(z.shape)
    for output in [np.s_[:]] if z.ndim == 1 else [np.s_[:, c] for c in range(z.shape[1])]:
        move = np.zeros(z.shape)
        move[output] = step[output]
        up, down = (scoring.loss_rows(z + sign * move, targets) for sign in (1, -1))
        with np.errstate(all="ignore"):
            # The floor keeps the step finite where the loss is straight, or not convex.
            bend = np.maximum(up + down - 2 * here, width**2 * np.abs(up - down) / 10)
            first[output] = (up - down) / (2 * step[output])
            second[output] = bend / step[output] ** 2
    usable = np.isfinite(first) & np.isfinite(second)
    return np.where(usable, first, 0), np.where(usable, second, 0)
