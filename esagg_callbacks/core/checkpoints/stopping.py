"""When to stop a run."""

from __future__ import annotations

import math
from dataclasses import KW_ONLY, dataclass
from typing import Literal, TypeAlias

from ...exceptions import public
from ..checks import number_in, positive_int


@public
@dataclass(frozen=True)
class Patience:
    """Stop after `rounds + growth * best round` rounds without a better metric.

    Parameters
    ----------
    rounds
        The rounds to wait in any case.
    growth
        The further rounds to wait for each one up to the best.
    min_delta
        A round is better only if it beats the best by more than this, in the metric's units.
    warmup
        The first rounds, none of which is the best round or a checkpoint unless the run ends there.

    Examples
    --------
    >>> callback = esagg.LightGBMCallback(stop=esagg.Patience(100))
    """

    rounds: int = 50
    _: KW_ONLY
    growth: float = 0.0
    min_delta: float = 0.0
    warmup: int = 0

    def __post_init__(self) -> None:
        positive_int("rounds", self.rounds)
        number_in("growth", self.growth, 0)
        number_in("min_delta", self.min_delta, 0)
        if number_in("warmup", self.warmup, 0):
            positive_int("warmup", self.warmup)

    def is_exhausted(self, waited: int, best_round: int) -> bool:
        return waited >= self.rounds + self.growth * best_round


StopLike: TypeAlias = Patience | Literal["auto"] | None

# Much of the gain comes from checkpoints well past the best round. See docs/accuracy.md.
AUTO = Patience(50, growth=1.0)


def for_metric(patience: Patience | None, guards_probabilities: bool) -> Patience | None:
    """Past early stopping's end, a rank metric's best round is often a lucky, overconfident one."""
    return Patience(AUTO.rounds) if patience is AUTO and guards_probabilities else patience


def parse_stop(stop: StopLike) -> Patience | None:
    if stop is None or isinstance(stop, Patience):
        return stop
    if isinstance(stop, str) and stop == "auto":
        return AUTO
    raise ValueError(f"stop must be 'auto', Patience(...) or None, got {stop!r}.")


@dataclass
class Progress:
    """Follows the best round of a run. Lower scores are better, and NaN never is."""

    patience: Patience | None
    round: int = 0
    best_round: int = 0
    best_score: float = math.inf
    waited: int = 0

    def update(self, round: int, score: float) -> bool:
        """Whether this is the best round so far. A round that added no tree counts as waiting."""
        rule = self.patience or AUTO
        early, better = round <= rule.warmup, -math.inf < score < self.best_score - rule.min_delta
        improved = round > self.round and (early or better)
        if improved:
            self.best_round, self.best_score, self.waited = round, math.inf if early else score, 0
        else:
            self.waited += max(round - self.round, 1)
        self.round = round
        return improved

    @property
    def is_warm(self) -> bool:
        return self.round > (self.patience or AUTO).warmup

    @property
    def exhausted(self) -> bool:
        rule = self.patience
        return rule is not None and rule.is_exhausted(self.waited, self.best_round)
