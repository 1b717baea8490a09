"""A model's columns and class labels: learned in training, and applied to all later rows."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from ..core.checks import Array
from ..exceptions import FeatureError
from .calendar import PARTS, WithCalendar, part_of, recurring_parts
from .categories import Category
from .columns import KINDS, NUMBER, Column, Kind, holds_words
from .tables import Table, as_table, dense, is_sparse


@dataclass(frozen=True)
class Schema:
    count: int
    names: tuple[str, ...] | None = None  # None if the model was trained without names
    columns: Mapping[int, Column] = field(default_factory=dict)  # those that are not numbers
    labels: Array | None = field(default=None, compare=False)  # None: classes are 0..C-1
    # Categories that a model lists in order without saying whose they are. A frame that has as
    # many categorical columns settles it; until then `columns` holds what could be inferred.
    unplaced: tuple[tuple[Category, ...], ...] = ()
    # The last columns are not given, but are each a part of a date: (its place, the part).
    calendar: tuple[tuple[int, str], ...] = ()

    @classmethod
    def learn(
        cls, X: Any, declared: Mapping[int, Kind] | None = None, as_listed: bool = False
    ) -> Schema:
        """`declared` gives the kinds that the values alone do not tell."""
        table, declared = as_table(X), declared or {}
        schema = cls(table.shape[1], (table.names and tuple(map(str, table.names))) or None)
        columns = {}
        for place in sorted(declared) if table.is_numeric_array else range(schema.count):
            with schema.reading(place):
                columns[place] = Column.learn(table, place, declared.get(place), as_listed)
        return replace(schema, columns={p: c for p, c in columns.items() if c != NUMBER})

    def with_calendar(self, table: Table, leave_out: Sequence[int]) -> Schema:
        """With further columns for the parts of dates that recur in these training rows."""
        dates = (place for place in self.places("date") if place not in leave_out)
        times = {place: self.columns[place].numbers(table, place) for place in dates}
        parts = [(place, part) for place in times for part in recurring_parts(times[place])]
        names = self.names and (*self.names, *(f"{self.names[p]}_{part}" for p, part in parts))
        return replace(self, count=self.count + len(parts), names=names, calendar=tuple(parts))

    def with_categories_of(self, X: Any) -> Schema:
        """With those that only these rows have, after the known ones, whose codes stay."""
        if self.unplaced or not self.places("category"):
            return self
        table, columns = self.read(X)[1], dict(self.columns)
        for place in self.places("category"):
            with self.reading(place):
                columns[place] = columns[place].with_categories_of(table, place)
        return replace(self, columns=columns)

    @cached_property
    def given(self) -> Schema:
        """Of the columns that the user gives."""
        count = self.count - len(self.calendar)
        return replace(self, count=count, names=self.names and self.names[:count], calendar=())

    def to_json(self) -> dict[str, Any]:
        labels = None if self.labels is None else self.labels.tolist()
        if not all(isinstance(label, str | int | float) for label in labels or []):
            raise ValueError(
                "Only class labels that are strings, numbers or booleans can be saved."
            )
        columns = [{"place": place} | asdict(column) for place, column in self.columns.items()]
        parts: dict[str, Any] = {"count": self.count, "names": self.names, "columns": columns}
        parts["label_type"] = None if self.labels is None else self.labels.dtype.str
        return parts | {"labels": labels, "unplaced": self.unplaced, "calendar": self.calendar}

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> Schema:
        columns = {}
        for entry in map(dict, saved["columns"]):
            place, categories = entry.pop("place"), entry.pop("categories")
            if entry["kind"] not in KINDS or not 0 <= place < saved["count"]:
                raise ValueError(f"it is damaged: column {place} is of the kind {entry['kind']!r}")
            categories = None if categories is None else tuple(categories)
            columns[place] = Column(categories=categories, **entry)
        names, labels = saved["names"], saved["labels"]
        unplaced = tuple(map(tuple, saved["unplaced"]))
        labels = None if labels is None else _labels(labels, saved["label_type"])
        calendar = tuple(map(tuple, saved["calendar"]))
        if not all(columns.get(p) == Column("date") and part in PARTS for p, part in calendar):
            raise ValueError(f"it is damaged: {calendar} are not all parts of dates")
        return cls(saved["count"], names and tuple(names), columns, labels, unplaced, calendar)

    def places(self, kind: Kind) -> list[int]:
        return sorted(place for place, column in self.columns.items() if column.kind == kind)

    @contextmanager
    def reading(self, place: int) -> Iterator[None]:
        """Name the column in an error about its values."""
        name = repr(self.names[place]) if self.names else place
        try:
            yield
        except ValueError as error:
            raise FeatureError(f"The column {name} cannot be read: {error}.") from error
        except TypeError as error:
            raise TypeError(
                f"The column {name} cannot be read: each argument must be a string, a date or a "
                f"number ({error})."
            ) from error

    def check_count(self, count: int) -> None:
        if count != self.count:
            raise FeatureError(f"X has {count} features, but the model expects {self.count}.")

    def match(self, X: Any) -> Table:
        """`X` with the model's columns in the model's order: a frame by name, else by position."""
        table = as_table(X)
        if self.calendar:
            return self._with_parts(table)
        if table.names is not None and self.names is not None and table.names != self._name_list:
            places = self._places_among(table.names)
            table = table if places is None else table.select(places)
        if len(table.shape) != 2:
            raise FeatureError(
                f"X must have shape (rows, {self.count}), got {table.shape}. "
                "For one row, pass [row] or reshape(1, -1)."
            )
        self.check_count(table.shape[1])
        return table

    def _with_parts(self, table: Table) -> Table:
        if isinstance(table, WithCalendar) and table.schema is self:
            return table
        table = self.given.match(table.source if isinstance(table, WithCalendar) else table)
        times = {}
        for place in {place for place, _ in self.calendar}:
            with self.reading(place):
                times[place] = self.columns[place].numbers(table, place)
        parts = [part_of(times[place], part) for place, part in self.calendar]
        return WithCalendar(table, parts, self)

    def places_of(self, other: Schema) -> Array:
        """For each column of `other`, the given column here that it is or comes from."""
        ours, theirs, places = self.given, other.given, None
        if ours.names is None or theirs.names is None:
            theirs.check_count(ours.count)
        else:
            places = theirs._places_among(list(ours.names))
        sources = [*range(theirs.count), *(place for place, _ in other.calendar)]
        return np.array(places or range(ours.count))[sources]

    @cached_property
    def _name_list(self) -> list[str]:
        return list(self.names or ())

    def _places_among(self, given: list[Any]) -> list[int] | None:
        """Where each column lies among the `given` names. None if they stay as they are."""
        names = self._name_list
        if "" not in names:  # CatBoost calls a column without a name by its number
            given = [place if name == "" else name for place, name in enumerate(given)]
        options = []
        for spell in _SPELLINGS:
            found, wanted = list(map(spell, given)), list(map(spell, names))
            if found == wanted:
                return None
            places = {name: place for place, name in enumerate(found)}
            missing = [n for n, key in zip(names, wanted, strict=True) if key not in places]
            options.append(missing)
            if missing:
                continue
            if len(places) < len(found) and (twice := [n for n in wanted if found.count(n) > 1]):
                raise FeatureError(f"X has more than one column named {twice}.")
            return [places[name] for name in wanted]
        missing = min(options, key=len)
        if missing == list(map(str, range(self.count))):
            return None  # numbers are what some frameworks make up for unnamed features
        raise FeatureError(f"X lacks the columns {missing}, which the model was trained on.")

    def settled_by(self, table: Table) -> Schema:
        """With the `unplaced` categories in their columns, if the types in `table` tell which."""
        if not self.unplaced or table.is_numeric_array:
            return self
        places = [place for place in range(self.count) if table.is_categorical(place)]
        if len(places) != len(self.unplaced) and len(self.columns) < len(self.unplaced):
            worded = (place for place in range(self.count) if holds_words(table, place))
            places = sorted({*places, *self.columns, *worded})
        if len(places) != len(self.unplaced):
            return self
        if places == self.places("category"):
            return replace(self, unplaced=())
        columns = (Column("category", categories) for categories in self.unplaced)
        return replace(self, columns=dict(zip(places, columns, strict=True)), unplaced=())

    def read(self, X: Any) -> tuple[Schema, Table]:
        """The matched rows, and the schema by which their columns are to be read."""
        table = self.match(X)
        if table.is_numeric_array and self._takes_codes:
            return self, table if self.unplaced else self._decoded(table)
        schema = self.settled_by(table)
        if len(schema.columns) < len(schema.unplaced):
            known = [column.categories for column in schema.columns.values()]
            lost = [list(each[:3]) for each in schema.unplaced if each not in known]
            raise FeatureError(
                f"The model does not record which of its columns had the categories {lost}. Pass "
                f"a pandas frame in which those {len(schema.unplaced)} columns are categorical "
                "that were so in training."
            )
        return schema, table

    @cached_property
    def _takes_codes(self) -> bool:
        """An array of numbers cannot hold words, so it must hold the categories' codes."""
        listed = [c for c in self.columns.values() if c.complete and c.categories]
        unknown = len(self.columns) < len(self.unplaced)
        return unknown or any(column.codebook.holds_words for column in listed)

    def _decoded(self, table: Table) -> Table:
        cells = dense(table.native).astype(object)
        for place, column in self.columns.items():
            if column.categories:
                by_code = dict(enumerate(column.categories))
                cells[:, place] = [by_code.get(code) for code in cells[:, place]]
        return Table(cells)

    def matrix(self, X: Any) -> Any:
        """The rows as an array or a sparse matrix of numbers, with categories as their codes."""
        is_floats = type(X) is np.ndarray and X.dtype.kind == "f"
        if is_floats and not self.columns and X.shape[1:] == (self.count,):
            return X  # one row's prediction is quick enough for the rest to show
        table = self.match(X)
        if table.is_numeric_array and (not self.columns or self._takes_codes):
            return table.native
        schema, table = self.read(table)
        if not schema.columns and (numeric := table.numeric_matrix()) is not None:
            return numeric
        matrix = np.empty(table.shape, order="F")
        plain, numbers = table.plain_numbers(schema.columns)
        if plain:
            matrix[:, plain] = numbers.numeric_matrix()
        for place in self._all_but(plain):
            with schema.reading(place):
                matrix[:, place] = schema.columns.get(place, NUMBER).numbers(table, place)
        return matrix

    def _all_but(self, places: list[int]) -> Sequence[int]:
        return sorted(set(range(self.count)) - set(places)) if places else range(self.count)

    def frame(
        self, X: Any, names: Sequence[str], convert: Callable[[Column, Table, int], Any]
    ) -> Any:
        """The rows as a framework trains on them. `convert` gives its form of a non-numeric column.

        What it could take as it is stays as it is: a numeric array, or a pandas column's type.
        """
        schema, table = self.read(X)
        if not schema.columns and (schema.names is None or is_sparse(table.native)):
            return schema.matrix(table)
        import pandas as pd

        if is_sparse(table.native):
            table = Table(table.native.toarray())
        plain, numbers = table.plain_numbers(schema.columns)
        plain, columns = plain if isinstance(numbers.native, pd.DataFrame) else [], {}
        for place in self._all_but(plain):
            column = schema.columns.get(place, NUMBER)
            with schema.reading(place):
                if column.kind in ("category", "text", "embedding"):
                    columns[place] = convert(column, table, place)
                elif column is NUMBER and table.values(place).dtype.kind in "biuf":
                    columns[place] = table.values(place)
                else:
                    columns[place] = column.numbers(table, place)
        frame = pd.DataFrame(columns, pd.RangeIndex(table.shape[0]), copy=False)
        if plain:
            together = numbers.native.set_axis(plain, axis=1).reset_index(drop=True)
            frame = pd.concat([together, frame], axis=1).sort_index(axis=1)
        return frame.set_axis(list(names), axis=1)

    def accepted_names(self, refused: str, unnamed: str) -> list[str]:
        """The names, with `_` for what matches `refused`. `unnamed` formats a column's number."""
        if self.names is None:
            return [unnamed.format(place) for place in range(self.count)]
        accepted: dict[str, None] = {}
        for name in map(partial(re.compile(refused).sub, "_"), self.names):
            while name in accepted:
                name += "_"
            accepted[name] = None
        return list(accepted)


def _labels(values: list[Any], saved_type: str | None) -> Array:
    """A file's word is taken only for types whose size it cannot inflate."""
    is_fixed = saved_type is not None and np.dtype(saved_type).kind in "biufO"
    return np.array(values, saved_type if is_fixed else None)


def as_categorical(column: Column, table: Table, place: int, categories: Sequence[Any]) -> Any:
    """A pandas column in which `categories` stand for those of `column`."""
    import pandas as pd

    codes = np.nan_to_num(column.numbers(table, place), nan=-1).astype(int)
    return pd.Categorical.from_codes(codes, categories, column.ordered)


def _joined(name: Any) -> str:
    """As XGBoost spells the levels of a MultiIndex."""
    return " ".join(map(str, name)) if isinstance(name, tuple) else str(name)


def _without_punctuation(name: Any) -> str:
    """LightGBM writes `_` for a space, and the estimators for whatever a framework refuses."""
    return re.sub(r'[\s,:"<\[\]{}]|^$', "_", str(name))


_SPELLINGS: tuple[Callable[[Any], str], ...] = (str, _joined, _without_punctuation)
