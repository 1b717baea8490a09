"""The weightings by name, and the options that every aggregation takes."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from .budget import affordable_sets
from .candidates import C, Candidates
from .checks import Array, number_in, positive_int, shares
from .links import softmax
from .selection import auto, greedy
from .stacking import stack

Weighting: TypeAlias = str | Callable[[Any], Any]
BLENDS = ("margin", "response", "vote")


class Streaming:
    """A weighting in which a checkpoint's unnormalised weight is known when it is recorded."""

    def log_weights(self, losses: Array) -> Array:
        return np.zeros(len(losses))

    def __call__(self, candidates: Candidates) -> Array:
        return softmax(self.log_weights(candidates.losses))


@dataclass(frozen=True)
class EMA(Streaming):
    """Exponential moving average: each checkpoint weighs `decay` times the next one."""

    decay: float = 0.8

    def __post_init__(self) -> None:
        number_in("decay", self.decay, 1e-12, 1)

    def log_weights(self, losses: Array) -> Array:
        return -np.log(self.decay) * np.arange(len(losses))

    def __call__(self, candidates: Candidates) -> Array:
        weights = np.zeros(len(candidates))
        for path in candidates.each_path():
            weights[path] = softmax(self.log_weights(candidates.losses[path]))
        return weights


@dataclass(frozen=True)
class Softmax(Streaming):
    """Weights in proportion to `exp(-eta * mean validation loss)`.

    Parameters
    ----------
    eta : float, "rows", "variance" or "cv"
        A number is used as it is, so the result depends on the units of y, as it does for
        "variance", which is 1 / (2 x the variance of the checkpoints' losses). "rows" is
        rows / (2 x the lowest loss). "cv" cross-validates eta inside the validation rows.
    """

    eta: float | str = "rows"

    def __post_init__(self) -> None:
        if not isinstance(self.eta, str):
            number_in("eta", self.eta, 0)
        elif self.eta not in ("rows", "variance", "cv"):
            raise ValueError(f"eta must be a number, 'rows', 'variance' or 'cv', got {self.eta!r}.")

    def log_weights(self, losses: Array) -> Array:
        return -float(self.eta) * losses

    def __call__(self, candidates: Candidates) -> Array:
        gaps = candidates.losses - candidates.losses.min()
        if not gaps.any():
            return np.ones(len(gaps))
        eta = self.eta
        if eta == "cv":
            eta = _cross_validated_eta(candidates)
        elif isinstance(eta, str):
            scale = gaps.var() if eta == "variance" else abs(candidates.losses.min())
            if scale == 0:
                return gaps == 0
            eta = (1 if eta == "variance" else candidates.n_rows) / (2 * scale)
        return softmax(-eta * gaps)


def eta_grid(losses: Array) -> Array:
    """From nearly uniform to nearly all on the best checkpoint, in the losses' own units."""
    gaps = losses[np.isfinite(losses)] - losses.min()
    gaps = gaps[gaps > 0]
    return np.geomspace(0.1 / gaps.max(), 10 / gaps.min(), 15) if len(gaps) else np.ones(1)


def _cross_validated_eta(candidates: Candidates) -> float:
    folds = getattr(candidates, "folds", None)
    if folds is None:
        raise ValueError("Softmax(eta='cv') needs the validation rows on one machine.")
    grid = eta_grid(candidates.losses)
    total = np.zeros(len(grid))
    for fitting, held_out, _ in folds():
        blends = softmax(-np.outer(grid, fitting.losses - fitting.losses.min()))
        total += held_out.n_rows * held_out.blend_losses(blends)
    return float(grid[total.argmin()])


def _best(candidates: Candidates) -> Array:
    return candidates.one_hot(candidates.scores.argmin())


def _inverse_rank(candidates: Candidates) -> Array:
    return 1 / (1 + candidates.scores.argsort(kind="stable").argsort())


WEIGHTINGS: dict[str, Callable[[Candidates], Array]] = {
    "auto": auto,
    "stack": stack,
    "greedy": greedy,
    "softmax": Softmax(),
    "rank": _inverse_rank,
    "uniform": Streaming(),
    "best": _best,
    "ema": EMA(),
}


def parse_weighting(weighting: Weighting) -> Callable[[Any], Any]:
    if callable(weighting) and not isinstance(weighting, type):
        return weighting
    if not isinstance(weighting, str) or weighting not in WEIGHTINGS:
        raise ValueError(
            f"Unknown weighting {weighting!r}. Use one of {list(WEIGHTINGS)}, "
            "an object such as Softmax(eta=1.0), or a function of the recording."
        )
    return WEIGHTINGS[weighting]


@dataclass(frozen=True)
class Recipe:
    """The options of one aggregation, checked."""

    weighting: Weighting = "auto"
    start: int | None = None
    max_rounds: int | None = None
    blend: str = "margin"

    def __post_init__(self) -> None:
        parse_weighting(self.weighting)
        if self.start is not None:
            number_in("start", self.start, 0)
        if self.max_rounds is not None:
            positive_int("max_rounds", self.max_rounds)
        if self.blend not in BLENDS:
            raise ValueError(f"blend must be one of {BLENDS}, got {self.blend!r}.")

    def eligible(self, rounds: Array, costs: Array) -> Array:
        return (rounds >= (self.start or 0)) & (costs <= (self.max_rounds or np.inf))

    def blended(self, candidates: C) -> C:
        """The candidates on the scale on which the blend is taken."""
        curved = candidates.scoring.link.name not in ("identity", "step")
        return candidates.on_responses() if self.blend == "response" and curved else candidates

    def weights(self, candidates: Candidates) -> Array:
        """One weight per checkpoint: zero where it is excluded or has diverged."""
        late = candidates.rounds >= (self.start or 0)
        if not late.any():
            raise ValueError(
                f"start={self.start} is past the last checkpoint, {candidates.rounds.max()}."
            )
        usable = np.flatnonzero(late & np.isfinite(candidates.losses))
        if not len(usable):
            raise ValueError(
                "No checkpoint has a finite validation loss: the run diverged, or the "
                "predictions hold NaN or infinite values."
            )
        candidates, rule = self.blended(candidates), parse_weighting(self.weighting)
        singles = []
        scores_blends = not isinstance(rule, Streaming) and rule not in (_best, _inverse_rank)
        if scores_blends and candidates.inexact is not None and candidates.inexact[usable].any():
            # A checkpoint whose margins are only bounds has a known score, but its blends do not.
            within = usable[candidates.costs[usable] <= (self.max_rounds or np.inf)]
            if len(within):
                singles = [within[[candidates.scores[within].argmin()]]]
                usable = within[~candidates.inexact[within]]
        sets = [usable] if len(usable) else []
        if self.max_rounds is not None and sets:
            sets = [usable[s] for s in affordable_sets(candidates.select(usable), self.max_rounds)]
        sets += singles
        options = np.zeros((len(sets), len(candidates)))
        for option, indices in zip(options, sets, strict=True):
            found = rule(candidates.select(indices))
            option[indices] = shares("The weighting's result", found, len(indices))
        return options[candidates.blend_scores(options).argmin() if len(sets) > 1 else 0]
