"""What went wrong with a run, in plain words and with the remedy."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..core.checkpoints.base import Checkpoints
from ..core.checks import Array
from .comparison import Weighted, residual_correlation


class Case(NamedTuple):
    recording: Checkpoints
    weights: Array
    path: Array  # the checkpoints of the path that holds the best one
    best: int  # its place on that path
    test: Checkpoints | None

    def step(self, place: int) -> str:
        return f"{self.recording.steps[self.path[place]]:g}"


def _cut_short(case: Case) -> str | None:
    if not case.recording.cut_short:
        return None
    return (
        f"Early stopping has cut the model at its best round, {case.step(-1)}, and most of the "
        "gain lies in the rounds after it. Train with the callback instead, or keep all the trees."
    )


def _not_converged(case: Case) -> str | None:
    if case.recording.cut_short:
        return None
    rounds, scores = case.recording.rounds[case.path], case.recording.scores[case.path]
    earlier = scores[rounds <= 0.8 * rounds[-1]]
    if rounds[case.best] < 0.95 * rounds[-1] or not len(earlier):
        return None
    if earlier.min() - scores[case.best] <= 1e-3 * abs(scores[case.best]):
        return None
    return (
        f"The run had not converged: it was still improving when it ended, at {case.step(-1)}. "
        "Allow more rounds or raise the learning rate; blending gains little before then."
    )


def _small_validation(case: Case) -> str | None:
    targets = case.recording.targets
    weight, lacks = targets.weight_or_ones, None
    if (rows := weight.sum() ** 2 / (weight @ weight)) < 200:
        lacks = f"{rows:.0f} rows" + ("" if targets.weight is None else " in effect")
    elif targets.group is not None and targets.group.max() < 29:
        lacks = f"{targets.group.max() + 1} queries"
    elif case.recording.scoring.loss.traits.on_classes and targets.y.ndim == 1:
        others = len(targets) - np.bincount(targets.y.round().astype(int)).max()
        lacks = f"{others} rows outside its largest class" if others < 20 else None
    return lacks and (
        f"The validation set is too small, with {lacks}: the weights are largely noise. Hold out "
        "more rows, or pool them with cross-validation."
    )


def _curves_disagree(case: Case) -> str | None:
    if case.test is None:
        return None
    ours, theirs = case.recording.losses.argmin(), case.test.losses.argmin()
    excess, error = case.test.compare(case.test.one_hot(ours), case.test.one_hot(theirs))
    back, back_error = case.recording.compare(case.test.one_hot(theirs), case.test.one_hot(ours))
    # Both sets are samples, so the gap between their verdicts must beat the noise of both.
    is_noise = excess + back <= 3.5 * np.hypot(error, back_error)
    if is_noise or excess <= 0.03 * abs(case.test.losses[theirs]):
        return None
    steps = case.recording.steps
    return (
        f"The validation and test curves disagree: one is lowest at {steps[ours]:g}, the other at "
        f"{steps[theirs]:g}. Look for a leak into the validation rows or a shift in the data, and "
        "split them the way the test rows were split."
    )


def _one_checkpoint(case: Case) -> str | None:
    if case.weights.max() < 0.99:
        return None
    step = case.recording.steps[case.weights.argmax()]
    return (
        f"The weights are all on one checkpoint, at {step:g}, so this is early stopping by another "
        "name. Train further past the best round, use weighting='auto', or combine several runs."
    )


def _bad_early_checkpoints(case: Case) -> str | None:
    losses, rounds = case.recording.losses, case.recording.rounds
    lowest = losses.min()
    bad = (losses > lowest + 0.1 * abs(lowest)) & (rounds < rounds[losses.argmin()])
    if (share := case.weights[bad].sum()) < 0.1:
        return None
    if case.recording.score_of(case.weights) <= case.recording.scores.min():
        return None
    return (
        f"{share:.0%} of the weight is spread onto bad early checkpoints, and the blend is worse "
        "than the best one alone. Use weighting='auto', or drop them with start=."
    )


def _too_alike(case: Case) -> str | None:
    correlation = residual_correlation(case.recording)[1]
    if len(correlation) < 2 or not correlation.min() > 0.995:
        return None
    return (
        "The checkpoints are too alike to gain from: their residuals all correlate above 0.995. "
        "Record a wider range of rounds, raise the learning rate, or combine varied runs."
    )


def _sparse_schedule(case: Case) -> str | None:
    rounds = case.recording.rounds[case.path]
    for place in range(max(case.best - 1, 0), min(case.best + 1, len(rounds) - 1)):
        if rounds[place + 1] >= max(2 * rounds[place], rounds[place] + 15):
            return (
                f"The schedule is too sparse near the best round: nothing is recorded between "
                f"{case.step(place)} and {case.step(place + 1)}. Use the default, Geometric()."
            )
    return None


_CHECKS: dict[str, Callable[[Case], str | None]] = {
    "cut_short": _cut_short,
    "not_converged": _not_converged,
    "small_validation": _small_validation,
    "curves_disagree": _curves_disagree,
    "one_checkpoint": _one_checkpoint,
    "bad_early_checkpoints": _bad_early_checkpoints,
    "too_alike": _too_alike,
    "sparse_schedule": _sparse_schedule,
}


def diagnose(blend: Weighted, test: Checkpoints | None) -> dict[str, str]:
    recording = blend.recording
    best = recording.best_trained
    path = np.flatnonzero(recording.paths == recording.paths[best])
    case = Case(blend.recording, blend.weights, path, int(np.searchsorted(path, best)), test)
    return {code: message for code, check in _CHECKS.items() if (message := check(case))}
