"""The aggregate beside its alternatives, on rows that did and did not fit its weights."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ..core.checkpoints import sums
from ..core.checkpoints.base import Checkpoints
from ..core.checks import Array
from ..core.loss import Scoring, Targets
from ..core.options import Options

MODELS = ("aggregate", "best", "last", "uniform")
_JACKKNIFE_BLOCKS = 20


class Weighted(NamedTuple):
    """One weighted recording. The report of an average has several, on different rows."""

    recording: Checkpoints
    weights: Array
    options: Options
    share: float = 1.0
    trees_used: Callable[[Array], int] | None = None

    @property
    def blended(self) -> Checkpoints:
        return self.options.blended(self.recording)

    @property
    def score(self) -> float:
        return self.blended.for_choosing().score_of(self.weights)


def alternatives(recording: Checkpoints) -> list[Array]:
    """Weights of the best checkpoint, of the last one on its path, and of all alike."""
    best = recording.best_trained
    last = np.flatnonzero(recording.paths == recording.paths[best])[-1]
    finite = np.isfinite(recording.losses)
    return [recording.one_hot(best), recording.one_hot(last), finite / finite.sum()]


def cross_fitted(blend: Weighted) -> list[Array]:
    """For each of `MODELS`, every row's margins under weights that were fitted without it."""
    shape = blend.recording.margins[0].shape
    results = [np.empty(shape) for _ in MODELS]
    for fitting, held_out, rows in blend.recording.folds():
        margins = blend.options.blended(held_out).margins
        rivals = [blend.options.weights(fitting), *alternatives(fitting)]
        for result, weights in zip(results, rivals, strict=True):
            result[rows] = sums.blend(margins, weights)
    return results


def on_test(blends: Sequence[Weighted], weights: Sequence[Array]) -> Array:
    """The test rows' margins, with one set of weights for each blend."""
    parts = [
        blend.share * sums.blend(blend.blended.test_margins or [], each)
        for blend, each in zip(blends, weights, strict=True)
    ]
    return np.sum(parts, axis=0)


def intervals(
    values: Sequence[Array], targets: Targets, scoring: Scoring
) -> Sequence[list[float] | None]:
    """95% intervals for the first model's metric less each one's.

    A jackknife over blocks of rows, or of whole queries, serves any metric.
    """
    from scipy.stats import t

    units = np.arange(len(targets)) if targets.group is None else targets.group
    count = min(_JACKKNIFE_BLOCKS, units.max() + 1)
    if count < 2:
        return [None] * len(values)
    block = (np.random.default_rng(0).permutation(units.max() + 1) % count)[units]
    subsets = [np.arange(len(targets))] + [np.flatnonzero(block != b) for b in range(count)]
    scores = []
    for rows in subsets:
        part = targets.take(rows)
        scores.append([scoring.metric_value(margins[rows], part) for margins in values])
    with np.errstate(invalid="ignore"):  # a diverged checkpoint has no interval
        differences = np.array(scores)[:, :1] - scores
        reach = t.ppf(0.975, count - 1) * np.sqrt((count - 1) * differences[1:].var(axis=0))
    ends = np.column_stack([differences[0] - reach, differences[0] + reach])
    return [None] + [pair.tolist() if np.isfinite(pair).all() else None for pair in ends[1:]]


def residual_correlation(recording: Checkpoints) -> tuple[Array, Array]:
    """Up to 60 checkpoints, and the correlation of their residuals on up to 5,000 rows."""
    finite = np.flatnonzero(np.isfinite(recording.losses))
    chosen = finite[np.unique(np.linspace(0, len(finite) - 1, 60).round().astype(int))]
    rows, scoring = slice(None, None, recording.n_rows // 5000 + 1), recording.scoring
    values = np.array([recording.margins[k][rows] for k in chosen], dtype=float)
    if scoring.loss.link is not None:  # otherwise labels and margins share no scale
        y = recording.y[rows]
        if values.ndim - 1 > y.ndim:
            y = y[:, None]
            y = y == np.arange(values.shape[2]) if scoring.loss.traits.on_classes else y
        values = np.array([scoring.link(margins) for margins in values]) - y
        values[np.isnan(values)] = 0  # a label that is not known
    with np.errstate(all="ignore"):
        return chosen, np.atleast_2d(np.corrcoef(values.reshape(len(chosen), -1)))
