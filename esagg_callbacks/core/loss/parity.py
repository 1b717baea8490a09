"""Checking our metric against the framework's own, so that a mismatch is never acted on."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ...exceptions import UnsupportedError
from ..checks import Array
from .metrics import Metric
from .scoring import Objective, Scoring
from .targets import Targets

_TOLERANCE = 1e-4  # the frameworks hold labels, weights and some margins in float32
_LOG_TOLERANCE = 2e-3
_SAMPLE = 2000


def scoring_like(
    reference: Metric | None,
    objective: Objective,
    metric: Metric | None,
    margins: Array,
    targets: Targets,
    whole: bool = True,
) -> Scoring:
    """Scoring by `metric`, or by the framework's own `reference` where ours gives other values."""
    assert objective.loss is not None
    is_binary = metric is not None and metric.needs_two_classes and margins.ndim == 1
    if reference is not None and is_binary and np.ptp(targets.y) > 1:
        metric = reference  # it has its own idea of a positive count
    make = Scoring.checked if whole else Scoring.tried
    scoring = make(objective.loss, objective.link, metric, margins, targets)
    return scoring if scoring.replaced(metric) else _following(reference, scoring, margins, targets)


def _following(
    reference: Metric | None, scoring: Scoring, margins: Array, targets: Targets
) -> Scoring:
    if reference is None or scoring.metric is reference or not np.isfinite(margins).all():
        return scoring
    if reference.any_rows and targets.group is None and len(targets) > _SAMPLE:
        rows = np.linspace(0, len(targets) - 1, _SAMPLE).astype(int)
        if np.ptp(targets.y[rows]) > 0:
            margins, targets = margins[rows], targets.take(rows)
    # Noise breaks the ties of a first round, and takes some rows across any threshold.
    known = targets.y[np.isfinite(targets.y)]
    spread = 0.5 if scoring.link.name != "identity" else float(known.std()) or 0.5
    noise = np.random.default_rng(0).normal(scale=spread, size=(2, *margins.shape))
    theirs = replace(scoring, metric=reference)
    sizes = np.array([0.5, 1.5]).reshape(-1, *[1] * margins.ndim)
    points = (margins + noise * sizes).astype(np.float32)
    a, b = (np.array([each.metric_value(z, targets) for z in points]) for each in (scoring, theirs))
    if not np.isfinite(b).all() or _agree(a, b, scoring, margins[0].size):
        return scoring
    return theirs


def _agree(ours: Array, theirs: Array, scoring: Scoring, outputs: int) -> bool:
    if scoring.metric is not None and not scoring.metric.is_loss:
        return bool(np.allclose(ours, theirs, rtol=_TOLERANCE, atol=0))
    # A loss may be logged as a multiple, as its root, or with another constant.
    return bool(np.isclose(ours[0] * theirs[1], ours[1] * theirs[0], _TOLERANCE, 0)) or any(
        abs(factor * np.diff(ours) - np.diff(values))[0] <= _TOLERANCE * np.abs(values).max()
        for values in (theirs, theirs**2)
        for factor in {1, 2, outputs}
    )


def fold_scores(scoring: Scoring, margins: Array, folds: Sequence[Targets]) -> Array:
    pieces = np.split(margins, np.cumsum([len(fold) for fold in folds])[:-1])
    return np.array([scoring.metric_value(*pair) for pair in zip(pieces, folds, strict=True)])


def reproduces_log(
    reference: Metric, scoring: Scoring, margins: Array, folds: Sequence[Targets], logged: float
) -> bool:
    """False where the log is of no use, being infinite. One we cannot explain is an error."""
    if not np.isfinite(logged):
        return False
    ours = fold_scores(scoring, margins, folds)
    if any(np.isclose(np.mean(np.abs(ours) ** p), abs(logged), _TOLERANCE, 0) for p in (1, 0.5)):
        return True
    # Rounding may make or break ties, so any value between the best and the worst order will do.
    y = np.concatenate([fold.relevance for fold in folds])
    if margins.ndim > y.ndim:
        y = y[:, None] == np.arange(margins.shape[1])
    has_ties = y.shape == margins.shape and not reference.is_loss
    nudge = 1e-11 * np.nan_to_num(y, posinf=0) if has_ties else 0
    theirs = replace(scoring, metric=reference)
    values = [fold_scores(theirs, margins + sign * nudge, folds).mean() for sign in (0, 1, -1)]
    slack = _LOG_TOLERANCE * abs(logged) + 1e-9
    if not min(values) - slack <= logged <= max(values) + slack:
        raise UnsupportedError(
            f"The metric {reference.name!r} is not supported here: the framework logged {logged:g} "
            f"where we get {values[0]:g}. Pass metric= to follow one of ours, or train without the "
            "callback and call esagg_callbacks.aggregate."
        )
    return True
