"""One column: its kind, learned from training's values, and the reading of any others."""

from __future__ import annotations

from dataclasses import dataclass, replace
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from functools import cached_property
from numbers import Real
from typing import Any, Literal, TypeAlias, get_args

import numpy as np

from ..core.checks import Array
from .categories import MISSING, UNSEEN, Category, Codebook, as_text, is_missing, meaning, plain
from .tables import Table

Kind: TypeAlias = Literal["number", "category", "date", "time", "duration", "text", "embedding"]
KINDS = get_args(Kind)

_NUMBERS = (Real, Decimal, np.bool_)
_TYPES: dict[Kind, Any] = {
    "duration": (timedelta, np.timedelta64),  # first, since NumPy counts its own as an integer
    "date": (date, np.datetime64),
    "time": time,
    "number": _NUMBERS,
}
_DTYPES: dict[Kind, str] = {"number": "biuf", "date": "M", "duration": "m", "time": "m"}


@dataclass(frozen=True)
class Column:
    kind: Kind = "number"
    # In the order of their codes. None where the model takes codes without knowing their values.
    categories: tuple[Category, ...] | None = None
    ordered: bool = False
    complete: bool = True  # False: the model knows further categories, by their text alone
    converted: bool = False  # the categories stand for values that JSON cannot hold

    @classmethod
    def learn(cls, table: Table, place: int, kind: Kind | None, as_listed: bool) -> Column:
        """`as_listed` keeps a categorical type's own list; otherwise the values are sorted."""
        kind = kind or _kind_of(table, place)
        if kind != "category":
            return cls(kind)
        codes, values = table.distinct(place)
        as_listed &= table.is_categorical(place)
        if not as_listed:
            values = [values[code] for code in np.unique(codes[codes >= 0])]
        values = [value for value in values if not is_missing(value)]
        categories = list({as_text(each): each for each in map(plain, values)}.values())
        if not as_listed:
            categories.sort(key=lambda each: (isinstance(each, str), each))
        storable = (str, int, float, np.integer, np.floating, np.bool_)
        converted = not all(isinstance(v, storable) and plain(v) == v for v in values)
        ordered = as_listed and table.is_ordered(place)
        return cls(kind, tuple(categories), ordered, converted=converted)

    def with_categories_of(self, table: Table, place: int) -> Column:
        """An ordered column has no place for further ones."""
        if self.categories is None or self.ordered or not self.complete:
            return self
        self.codes(table, place)  # which refuses numbers in place of words
        theirs = Column.learn(table, place, "category", False)
        new = [each for each in theirs.categories or () if self.codebook.code(each) == UNSEEN]
        if theirs.converted and not self.converted:
            return self
        return replace(self, categories=(*self.categories, *new))

    @cached_property
    def codebook(self) -> Codebook:
        return Codebook(self.categories or ())

    def codes(self, table: Table, place: int) -> tuple[Array, Array, list[Any]]:
        """(rows, codes, values): each row's distinct value, and those values' codes."""
        rows, values = table.distinct(place)
        codes = np.array([*map(self.codebook.code, values), MISSING])
        if self.complete and self.codebook.holds_words and not self.codebook.holds_numbers:
            given = [value for value in values if not is_missing(value)]
            if given and all(isinstance(value, _NUMBERS) for value in given):
                raise ValueError(
                    f"it holds numbers, where training had categories such as "
                    f"{(self.categories or ())[0]!r}"
                )
        return rows, codes, values

    def numbers(self, table: Table, place: int) -> Array:
        """Numbers as they are, categories as their codes, and times in nanoseconds."""
        if self.categories is not None:
            rows, codes, _ = self.codes(table, place)
            return np.where(codes < 0, np.nan, codes)[rows]
        if self.kind == "category" and table.is_categorical(place):
            rows = table.distinct(place)[0]
            return np.where(rows < 0, np.nan, rows)
        values, dated = table.values(place), self.kind in ("date", "time", "duration")
        if values.dtype.kind in _DTYPES[self.kind if dated else "number"]:
            return _nanoseconds(values) if dated else values.astype(float, copy=False)
        rows, distinct = table.distinct(place)
        return np.array([*map(self._number, distinct), np.nan])[rows]

    def _number(self, value: Any) -> float:
        if is_missing(value):
            return np.nan
        kind: Kind = "number" if self.kind == "category" else self.kind
        try:
            if kind == "date" and isinstance(value, str):
                value = datetime.fromisoformat(value.replace("Z", "+00:00"))
            elif kind == "time" and isinstance(value, str):
                value = time.fromisoformat(value)
            elif kind == "number" and isinstance(value, str):
                value = float(meaning(value))
        except ValueError:
            pass
        if _kind_of_value(value) != kind:
            if self.kind == "category":
                raise ValueError(
                    f"it holds {value!r}, and the model did not record its categories. Give the "
                    "column the pandas categories that it had in training, in their order"
                )
            raise ValueError(f"it holds {value!r}, where training had {kind}s")
        if kind == "number":
            return float(value)
        if kind == "time":  # as the clock shows it
            value = datetime.combine(date.min, value, None) - datetime.min
        if getattr(value, "tzinfo", None):
            value = value.astimezone(timezone.utc).replace(tzinfo=None)
        return float(_nanoseconds(np.array([value], f"{_DTYPES[kind]}8[us]"))[0])


NUMBER = Column()


def _nanoseconds(times: Array) -> Array:
    """By way of microseconds, which reach years that 64 bits of nanoseconds do not."""
    microseconds = times.astype(f"{times.dtype.kind}8[us]")
    return np.where(np.isnat(times), np.nan, microseconds.view(np.int64) * 1000.0)


def _kind_of_value(value: Any) -> Kind:
    return next((kind for kind, types in _TYPES.items() if isinstance(value, types)), "category")


def _kind_of(table: Table, place: int) -> Kind:
    """Objects that are all numbers, dates or durations are of that kind, and not categories."""
    if table.is_categorical(place):
        return "category"
    dtype = table.values(place).dtype
    for kind, letters in _DTYPES.items():
        if dtype.kind in letters:
            return kind
    kinds = {_kind_of_value(value) for value in table.distinct(place)[1] if not is_missing(value)}
    return kinds.pop() if len(kinds) == 1 else "category"


def holds_words(table: Table, place: int) -> bool:
    return table.values(place).dtype == object and any(
        isinstance(value, str) and isinstance(meaning(value), str)
        for value in table.distinct(place)[1]
    )
