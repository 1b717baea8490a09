"""At which rounds validation margins are recorded."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Iterable
from dataclasses import KW_ONLY, asdict, dataclass
from functools import cached_property
from typing import Any, TypeAlias

from ...exceptions import public
from ..checks import increasing_rounds, number_in, positive_int


class Schedule(ABC):
    adds_best_and_last = True

    @abstractmethod
    def is_due(self, round: int, score: float, recorded_score: float | None) -> bool:
        """`recorded_score` belongs to the last recorded round. Lower scores are better."""


@public
@dataclass(frozen=True)
class Geometric(Schedule):
    """Log-spaced rounds from 1.

    Parameters
    ----------
    ratio : float, default 1.25
        Each checkpoint lies this many times further than the last. Needs no planned total.
    count, total : int, optional
        Instead of a ratio: exactly `count` distinct rounds, the last of which is `total`.

    Examples
    --------
    >>> callback = esagg.LightGBMCallback(schedule=esagg.Geometric(count=50, total=500))
    """

    ratio: float | None = None
    _: KW_ONLY
    count: int | None = None
    total: int | None = None

    def __post_init__(self) -> None:
        if self.count is None and self.total is None:
            if self.ratio is not None and number_in("ratio", self.ratio, 1) == 1:
                raise ValueError("ratio must be above 1. Every(1) records each round.")
        elif self.ratio is not None or self.count is None or self.total is None:
            raise ValueError("Geometric takes either a ratio, or both count and total.")
        elif positive_int("count", self.count) > positive_int("total", self.total):
            raise ValueError(f"count={self.count} is more than total={self.total} rounds.")

    def __getstate__(self) -> dict[str, Any]:
        return asdict(self)

    @cached_property
    def _planned(self) -> frozenset[int]:
        assert self.count is not None and self.total is not None
        rounds = [1]
        for left in range(self.count - 1, 0, -1):
            step = round(rounds[-1] * (self.total / rounds[-1]) ** (1 / left))
            rounds.append(max(step, rounds[-1] + 1))
        return frozenset([*rounds[:-1], self.total])

    def is_due(self, round: int, score: float, recorded_score: float | None) -> bool:
        if self.count is not None:
            return round in self._planned
        ratio = self.ratio or 1.25
        # Due if some power of the ratio rounds to this round.
        return math.floor(math.log(round + 0.5, ratio)) > math.floor(math.log(round - 0.5, ratio))


@public
@dataclass(frozen=True)
class Every(Schedule):
    """Rounds n, 2n, 3n and so on.

    Parameters
    ----------
    n
        The rounds between two checkpoints.

    Examples
    --------
    >>> callback = esagg.LightGBMCallback(schedule=esagg.Every(10))
    """

    n: int

    def __post_init__(self) -> None:
        positive_int("n", self.n)

    def is_due(self, round: int, score: float, recorded_score: float | None) -> bool:
        return round % self.n == 0


@public
@dataclass(frozen=True)
class OnImprovement(Schedule):
    """The first round, then each that beats the last recorded one by `share` of its metric.

    Parameters
    ----------
    share
        From 0 to 1.

    Examples
    --------
    >>> callback = esagg.LightGBMCallback(schedule=esagg.OnImprovement(0.02))
    """

    share: float = 0.05

    def __post_init__(self) -> None:
        number_in("share", self.share, 0, 1)

    def is_due(self, round: int, score: float, recorded_score: float | None) -> bool:
        return recorded_score is None or recorded_score - score > self.share * abs(recorded_score)


@dataclass(frozen=True)
class Listed(Schedule):
    rounds: tuple[int, ...]
    adds_best_and_last = False

    def is_due(self, round: int, score: float, recorded_score: float | None) -> bool:
        return self.rounds[bisect_right(self.rounds, round) - 1] == round


ScheduleLike: TypeAlias = Schedule | Iterable[int] | None


def parse_schedule(schedule: ScheduleLike) -> Schedule:
    if schedule is None:
        return Geometric()
    if isinstance(schedule, Schedule):
        return schedule
    if isinstance(schedule, str) or not isinstance(schedule, Iterable):
        raise ValueError(
            "schedule must be Geometric(), Every(n), OnImprovement() or a list of rounds, "
            f"got {schedule!r}."
        )
    rounds = sorted({positive_int("Each round of the schedule", round) for round in schedule})
    return Listed(tuple(increasing_rounds("schedule", rounds).tolist()))
