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

    Examples
    --------
    >>> callback = esagg.LightGBMCallback(stop=esagg.Patience(100))
    """

    rounds: int = 50
    _: KW_ONLY
    growth: float = 0.0

    def __post_init__(self) -> None:
        positive_int("rounds", self.rounds)
        number_in("growth", self.growth, 0)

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
        improved = round > self.round and -math.inf < score < self.best_score
        if improved:
            self.best_round, self.best_score, self.waited = round, score, 0
        else:
            self.waited += max(round - self.round, 1)
        self.round = round
        return improved

    @property
    def exhausted(self) -> bool:
        rule = self.patience
        return rule is not None and rule.is_exhausted(self.waited, self.best_round)
