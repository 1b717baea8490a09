"""The weightings, and their names."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import numpy as np

from ...exceptions import UnsupportedError, public
from ..checkpoints.base import Checkpoints
from ..checks import Array, number_in
from ..loss.links import softmax
from .selection import auto, greedy
from .stacking import stack

Weighting: TypeAlias = (
    Literal["auto", "stack", "greedy", "softmax", "rank", "uniform", "best", "ema"]
    | Callable[[Any], Any]
)


class Streaming:
    """A weighting in which a checkpoint's unnormalised weight is known when it is recorded."""

    def log_weights(self, losses: Array) -> Array:
        return np.zeros(len(losses))

    def __call__(self, checkpoints: Checkpoints) -> Array:
        return softmax(self.log_weights(checkpoints.losses))


@public
@dataclass(frozen=True)
class EMA(Streaming):
    """Exponential moving average: each checkpoint weighs `decay` times the next one.

    Parameters
    ----------
    decay
        Between 0 and 1.

    Examples
    --------
    >>> model = callback.aggregate(weighting=esagg.EMA(0.5))
    """

    decay: float = 0.8

    def __post_init__(self) -> None:
        number_in("decay", self.decay, 1e-12, 1)

    def log_weights(self, losses: Array) -> Array:
        return -np.log(self.decay) * np.arange(len(losses))

    def __call__(self, checkpoints: Checkpoints) -> Array:
        weights = np.zeros(len(checkpoints))
        for path in checkpoints.each_path():
            weights[path] = softmax(self.log_weights(checkpoints.losses[path]))
        return weights


@public
@dataclass(frozen=True)
class Softmax(Streaming):
    """Weights in proportion to `exp(-eta * mean validation loss)`.

    Parameters
    ----------
    eta : float, "rows", "variance" or "cv"
        A number is used as it is, so the result depends on the units of y, as it does for
        "variance", which is 1 / (2 x the variance of the checkpoints' losses). "rows" is
        rows / (2 x the lowest loss). "cv" cross-validates eta inside the validation rows.

    Examples
    --------
    >>> model = callback.aggregate(weighting=esagg.Softmax(eta="cv"))
    """

    eta: float | Literal["rows", "variance", "cv"] = "rows"

    def __post_init__(self) -> None:
        if not isinstance(self.eta, str):
            number_in("eta", self.eta, 0)
        elif self.eta not in ("rows", "variance", "cv"):
            raise ValueError(f"eta must be a number, 'rows', 'variance' or 'cv', got {self.eta!r}.")

    def log_weights(self, losses: Array) -> Array:
        return -float(self.eta) * losses

    def __call__(self, checkpoints: Checkpoints) -> Array:
        gaps = checkpoints.losses - checkpoints.losses.min()
        if not gaps.any():
            return np.ones(len(gaps))
        eta = self.eta
        if eta == "cv":
            eta = _cross_validated_eta(checkpoints)
        elif isinstance(eta, str):
            scale = gaps.var() if eta == "variance" else abs(checkpoints.losses.min())
            if scale == 0:
                return gaps == 0
            eta = (1 if eta == "variance" else checkpoints.n_rows) / (2 * scale)
        return softmax(-eta * gaps)


def eta_grid(losses: Array) -> Array:
    """From nearly uniform to nearly all on the best checkpoint, in the losses' own units."""
    gaps = losses[np.isfinite(losses)] - losses.min()
    gaps = gaps[gaps > 0]
    return np.geomspace(0.1 / gaps.max(), 10 / gaps.min(), 15) if len(gaps) else np.ones(1)


def _cross_validated_eta(checkpoints: Checkpoints) -> float:
    if not checkpoints.margins:
        raise UnsupportedError("Softmax(eta='cv') needs the validation rows on one machine.")
    grid = eta_grid(checkpoints.losses)
    total = np.zeros(len(grid))
    for fitting, held_out, _ in checkpoints.folds():
        blends = softmax(-np.outer(grid, fitting.losses - fitting.losses.min()))
        total += held_out.n_rows * held_out.blend_losses(blends)
    return float(grid[total.argmin()])


def _best(checkpoints: Checkpoints) -> Array:
    return checkpoints.one_hot(checkpoints.scores.argmin())


def _inverse_rank(checkpoints: Checkpoints) -> Array:
    return 1 / (1 + checkpoints.scores.argsort(kind="stable").argsort())


WEIGHTINGS: dict[str, Callable[[Checkpoints], Array]] = {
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


def scores_blends(rule: Callable[[Any], Any]) -> bool:
    """Whether a rule looks at blends of the checkpoints, and not only at each one's score."""
    return not isinstance(rule, Streaming) and rule not in (_best, _inverse_rank)
