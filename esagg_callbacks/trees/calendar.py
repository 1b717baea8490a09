"""The parts of a date that come round again, which no split on the date itself can reach."""

from collections.abc import Callable, Container
from typing import Any

import numpy as np

from ..core.checks import Array
from .tables import Table

_DAY = 86_400e9  # in nanoseconds
_CYCLES = 1.5  # that the training rows must span, lest a part merely repeat the trend


def _since(unit: str) -> Callable[[Array], Array]:
    return lambda times: (times.astype("M8[D]") - times.astype(f"M8[{unit}]")).astype(int) + 1


# name: (its period in days, its value for times in seconds)
PARTS: dict[str, tuple[float, Callable[[Array], Array]]] = {
    "hour": (1, lambda times: times.astype(np.int64) % 86_400 / 3600),
    "weekday": (7, lambda times: (times.astype("M8[D]").astype(np.int64) + 3) % 7),  # Monday is 0
    "day_of_month": (31, _since("M")),
    "day_of_year": (365, _since("Y")),
}


def part_of(nanoseconds: Array, part: str) -> Array:
    times = np.floor(np.nan_to_num(nanoseconds / 1e9).round(3)).astype(np.int64).astype("M8[s]")
    return np.where(np.isnan(nanoseconds), np.nan, PARTS[part][1](times))


def recurring_parts(nanoseconds: Array) -> list[str]:
    known = nanoseconds[~np.isnan(nanoseconds)]
    days = np.ptp(known) / _DAY if len(known) else 0
    spanned = (part for part, (period, _) in PARTS.items() if days > _CYCLES * period)
    return [part for part in spanned if np.ptp(part_of(known, part))]


class WithCalendar(Table):
    """A table's columns, and after them some columns of numbers."""

    def __init__(self, source: Table, added: list[Array], schema: object) -> None:
        super().__init__(source.native)
        self.source, self.schema, self._added, self._own = source, schema, added, source.shape[1]

    @property
    def shape(self) -> tuple[int, ...]:
        return self.source.shape[0], self._own + len(self._added)

    def plain_numbers(self, leave_out: Container[int]) -> tuple[list[int], Table]:
        return self.source.plain_numbers(leave_out)

    def values(self, place: int) -> Array:
        return self.source.values(place) if place < self._own else self._added[place - self._own]

    def distinct(self, place: int) -> tuple[Array, list[Any]]:
        return self.source.distinct(place) if place < self._own else super().distinct(place)

    def is_categorical(self, place: int) -> bool:
        return place < self._own and self.source.is_categorical(place)
