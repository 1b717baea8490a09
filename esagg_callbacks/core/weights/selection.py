"""Greedy selection, and the default weighting that is built on it and on stacking."""

import numpy as np

from ..checkpoints.base import TRAINING_RUN, Checkpoints
from ..checks import Array
from ..tuning import TUNED
from .stacking import stack

_GREEDY_STEPS = 30
_GREEDY_PATIENCE = 3
_GREEDY_POOL = 60
_GUARDED_STEPS = 4
_GUARDED_LENGTHS = (0.75, 0.5, 0.25, 0.1)


def _pool(checkpoints: Checkpoints) -> Array:
    """Rows of weights for single checkpoints: the best, and a bounded spread of the others."""
    count = len(checkpoints)
    spread = np.linspace(0, count - 1, min(count, _GREEDY_POOL)).round()
    return (np.union1d(spread, checkpoints.scores.argmin())[:, None] == np.arange(count)) * 1.0


def greedy(checkpoints: Checkpoints) -> Array:
    """Forward selection with replacement on the metric, from the best checkpoint."""
    first, additions = checkpoints.scores.argmin(), _pool(checkpoints)
    best = picks = checkpoints.one_hot(first)
    best_score, best_size = checkpoints.scores[first], 1
    for size in range(2, _GREEDY_STEPS + 1):
        scores = checkpoints.blend_scores((picks + additions) / size)
        picks = picks + additions[_first_lowest(scores)]
        if scores.min() < best_score - 1e-12 * abs(best_score):
            best, best_score, best_size = picks / size, scores.min(), size
        elif size - best_size >= _GREEDY_PATIENCE:
            break
    return best


def _first_lowest(scores: Array) -> int:
    """Rounding must not break ties, or the result would depend on the order of the rows."""
    return int(np.argmax(scores <= scores.min() + 1e-13 * abs(scores.min())))


def auto(checkpoints: Checkpoints) -> Array:
    """Stack, lean towards a smooth window where the evidence is thin, and drop an idle tail.

    The result is never worse in the metric than the best checkpoint. Where the metric may be blind
    to the scale of the margins, it is no worse in the loss either.
    """
    stacked = stack(checkpoints, tolerance=1e-5)
    window = _window(checkpoints, stacked)
    excess, error = checkpoints.compare(window, stacked)
    doubt = TUNED.shrinkage * error * error
    share = doubt / (doubt + excess * excess) if 0 < doubt < np.inf else 0.0
    regularised, best = share * window + (1 - share) * stacked, checkpoints.scores.argmin()
    guards_loss = checkpoints.scoring.guards_loss
    for weights in (regularised, stacked):
        if guards_loss and checkpoints.loss_of(weights) > checkpoints.losses[best]:
            continue
        if (score := checkpoints.score_of(weights)) <= checkpoints.scores[best]:
            return _trim(checkpoints, weights, score)
    weights = _guarded(checkpoints, regularised) if guards_loss else greedy(checkpoints)
    return _trim(checkpoints, weights, checkpoints.score_of(weights))


def _guarded(checkpoints: Checkpoints, goal: Array) -> Array:
    """From the best checkpoint, lower the loss by steps that do not lose on the metric.

    Searching on AUC itself would favour the first rounds, which shrink every probability to the
    base rate and leave the ranking as it is.
    """
    best = checkpoints.scores.argmin()
    weights, loss = checkpoints.one_hot(best), checkpoints.losses[best]
    goals = np.vstack([goal, _pool(checkpoints)])
    for _ in range(_GUARDED_STEPS):
        trials = np.vstack([weights + length * (goals - weights) for length in _GUARDED_LENGTHS])
        losses = checkpoints.blend_losses(trials)
        lower = (k for k in losses.argsort(kind="stable") if losses[k] < loss - 1e-9 * abs(loss))
        holding = (k for k in lower if checkpoints.score_of(trials[k]) <= checkpoints.scores[best])
        step = next(holding, None)
        if step is None:
            break
        weights, loss = trials[step], losses[step]
    return weights


def _window(checkpoints: Checkpoints, stacked: Array) -> Array:
    """A triangle in log rounds around each path's best checkpoint, with the path's weight."""
    window, shares = np.zeros(len(checkpoints)), stacked
    if (second := checkpoints.kinds != TRAINING_RUN).any():
        usual = np.where(second, TUNED.second_share, 1 - TUNED.second_share)
        shares = np.bincount(checkpoints.runs, stacked)[checkpoints.runs] * usual
        shares /= np.bincount(checkpoints.paths)[checkpoints.paths]
        shares /= shares.sum()
    for path in checkpoints.each_path():
        place = np.log(checkpoints.rounds[path])
        centre = place[checkpoints.scores[path].argmin()] + TUNED.window_shift
        spacing = np.gradient(place) + 1e-12 if len(path) > 1 else 1
        mass = np.maximum(1 - np.abs(place - centre) / TUNED.window_reach, 0) * spacing
        window[path] = shares[path].sum() * mass / mass.sum()
    return window


def _trim(checkpoints: Checkpoints, weights: Array, score: float) -> Array:
    """Cut each path's last weights while that costs next to nothing, then drop slight paths."""
    best = checkpoints.scores.min()
    allowed = score + TUNED.trim_share * max(best - score, 0)
    allowed_loss = np.inf
    if checkpoints.scoring.guards_loss:
        loss = checkpoints.loss_of(weights)
        gain = checkpoints.losses[checkpoints.scores.argmin()] - loss
        allowed_loss = loss + TUNED.trim_share * gain

    def scores_of(blends: Array) -> Array:
        scores = checkpoints.blend_scores(blends)
        if allowed_loss < np.inf:
            scores[checkpoints.blend_losses(blends) > allowed_loss] = np.inf
        return scores

    for path in checkpoints.each_path():
        used = np.flatnonzero(weights[path])
        low, high, start = used.min(initial=len(path)), used.max(initial=0), weights
        while low < high:
            middle = (low + high) // 2
            # What is cut off goes to the new last checkpoint, or to all others in proportion.
            cuts = np.array([start, start])
            cuts[:, path[middle + 1 :]] = 0
            cuts[0, path[middle]] = start[path[middle:]].sum()
            cuts = cuts[cuts.any(axis=1)]
            cuts /= cuts.sum(axis=1, keepdims=True)
            if (scores := scores_of(cuts)).min() <= allowed:
                weights, high = cuts[_first_lowest(scores)], middle
            else:
                low = middle + 1
    shares = np.bincount(checkpoints.paths, weights)[checkpoints.paths]
    major = np.where(shares < min(TUNED.slight_share, shares.max()), 0, weights)
    if (major != weights).any() and scores_of(major[None] / major.sum())[0] <= best:
        return major / major.sum()
    return weights
