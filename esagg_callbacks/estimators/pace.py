"""How a member's refit differs from its validated run: more rounds, and smaller steps."""

from __future__ import annotations

from typing import NamedTuple

_MOST_ROUNDS = 4000  # that slowing and going on may lead to


class Pace(NamedTuple):
    stretch: float = 1.0  # a refit's rounds over the validated ones, for its extra rows
    slowing: float = 0.0  # a member with all the weight takes this many more steps for each one
    onward: float = 1.0  # how much further a member goes that was still gaining at its end

    def for_member(
        self, rounds: int, share: float, is_gaining: bool, affordable: float
    ) -> tuple[float, float]:
        """The factor on its rounds, and the divisor of its rate.

        The time left would allow `affordable` times the stretched rounds, if it were all its own.
        """
        limit = max(min(affordable * share, _MOST_ROUNDS / (self.stretch * rounds)), 1)
        onward = min(self.onward if is_gaining else 1, limit)
        divisor = min(1 + self.slowing * share, limit / onward)
        return self.stretch * onward * divisor, divisor
