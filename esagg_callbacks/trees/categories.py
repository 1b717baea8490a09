"""Category values: their plain form, and which values count as the same."""

import math
import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import date
from decimal import Decimal
from typing import Any, TypeAlias

import numpy as np

Category: TypeAlias = str | int | float | bool

MISSING, UNSEEN = -1, -2
_FILLER = re.compile(r"\.0(?=[,\])])|[ T]00:00:00(\.0+)?$")  # in an interval, or after a date


def is_missing(value: Any) -> bool:
    try:
        return value is None or bool(value != value)
    except TypeError:  # pandas' NA is neither equal nor unequal to itself
        return True


def plain(value: Any) -> Category:
    """A value as JSON can hold it: as text, unless it is a finite number or a boolean."""
    if isinstance(value, np.datetime64 | np.timedelta64):
        value = value.astype(f"{value.dtype.kind}8[us]")
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, Decimal):
        value = int(value) if value.is_finite() and value == int(value) else float(value)
    if isinstance(value, bytes):
        return value.decode()
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, int) or (isinstance(value, float) and math.isfinite(value)):
        return value
    return _FILLER.sub("", str(value)) if isinstance(value, date) else str(value)


def as_text(category: Category) -> str:
    """As CatBoost spells a value: 10, 10.0 and "10" are one category, and True is "1"."""
    whole = not isinstance(category, str) and category == int(category)
    return str(int(category) if whole else category)


def meaning(category: Category) -> Category:
    """What is left of a value when its type is set aside."""
    if isinstance(category, str):
        if category.lower() in ("true", "false"):
            return category.lower() == "true"
        for number in (int, float):
            with suppress(ValueError):
                return number(category) if math.isfinite(float(category)) else category
        return _FILLER.sub("", category)
    if isinstance(category, float) and category % 1 and float(np.float32(category)) == category:
        return float(str(np.float32(category)))  # 0.1 that has been through a float32
    return category


class Codebook:
    """Finds each value's place among a column's categories."""

    def __init__(self, categories: Sequence[Category]) -> None:
        self._categories = categories
        self._exact = {category: code for code, category in enumerate(categories)}
        self._alike: dict[Category, list[int]] = {}
        for code, category in enumerate(categories):
            self._alike.setdefault(meaning(category), []).append(code)
        self.holds_words = any(isinstance(key, str) for key in self._alike)
        self.holds_numbers = any(not isinstance(key, str) for key in self._alike)

    def code(self, value: Any) -> int:
        if is_missing(value):
            return MISSING
        if (code := self._exact.get(key := plain(value))) is not None:
            return code
        codes = self._alike.get(meaning(key), [])
        if isinstance(value, str):  # two texts are the same only if they are spelt the same
            codes = [code for code in codes if not isinstance(self._categories[code], str)]
        if len(codes) < 2:
            return codes[0] if codes else UNSEEN
        if (code := self._exact.get(as_text(key))) is None:
            options = [self._categories[code] for code in codes]
            raise ValueError(f"{value!r} could be any of the categories {options}")
        return code
