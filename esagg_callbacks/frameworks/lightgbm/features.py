"""The schema that a LightGBM model implies, and rows in the form that it takes."""

from functools import lru_cache
from typing import Any

import numpy as np

from ...trees import Schema, Table
from ...trees.columns import Column
from ...trees.schema import as_categorical
from ...trees.tables import is_sparse
from .model_text import ModelText


@lru_cache(maxsize=1)
def _default_names(count: int) -> str:
    return "Column_" + " Column_".join(map(str, range(count)))


def schema_of(text: ModelText) -> Schema:
    listed, count = text.header["feature_names"], int(text.header["max_feature_idx"]) + 1
    names = None if listed == _default_names(count) else tuple(listed.split(" "))
    lists = tuple(map(tuple, text.categories))
    columns = {place: Column("category", lists[k]) for k, place in _likely_places(text).items()}
    return Schema(count, names, columns, unplaced=lists)


def _columns(text: ModelText) -> list[tuple[str, bool]]:
    """Each one's range or list of codes, and whether it was declared categorical."""
    infos = text.header["feature_infos"].split(" ")
    declared = set(text.parameters.get("categorical_feature", "").split(","))
    return [(info, str(place) in declared) for place, info in enumerate(infos)]


def categorical_places(outline: ModelText) -> list[int]:
    found = [declared if info == "none" else info[0] != "[" for info, declared in _columns(outline)]
    return np.flatnonzero(found).tolist()


def _likely_places(text: ModelText) -> dict[int, int]:
    """The column of each list of pandas categories, where only one fits best.

    LightGBM stores the lists in the columns' order, but not their columns. Its categorical
    features need not be those: an ordered category is a number, and integers may be declared.
    """
    if not text.categories:
        return {}
    columns = _columns(text)
    fits = np.array([[_fit(*column, len(each)) for column in columns] for each in text.categories])

    def best_before(fits: Any) -> Any:
        totals = np.zeros(fits.shape)
        for k in range(1, len(fits)):
            totals[k] = np.r_[-np.inf, np.maximum.accumulate(totals[k - 1] + fits[k - 1])[:-1]]
        return totals

    totals = best_before(fits) + fits + best_before(fits[::-1, ::-1])[::-1, ::-1]
    options = [np.flatnonzero(np.isfinite(row) & (row == totals.max())) for row in totals]
    return {k: int(places[0]) for k, places in enumerate(options) if len(places) == 1}


def _fit(info: str, declared: bool, categories: int) -> float:
    """How well a feature's range, or its list of codes, suits that many categories."""
    if info == "none":
        return 2 * declared
    values = [float(value) for value in info.strip("[]").split(":")]
    if max(values) >= categories or any(value % 1 for value in values):
        return -np.inf
    if not info.startswith("["):
        return 2
    return -np.inf if min(values) < 0 else float(values == [0, categories - 1])


def to_matrix(schema: Schema, X: Any) -> Any:
    """LightGBM itself would round large integers to float32."""
    matrix = schema.matrix(X)
    if matrix.dtype.char in "fd":
        return matrix
    return matrix.astype(np.float32 if matrix.dtype.itemsize <= 2 else np.float64)


def stored_categories(schema: Schema) -> list[list[Any]]:
    """The lists by which a native model may recode a frame.

    Given text for values such as intervals, it would take them all for missing. Without their
    list it refuses the frame.
    """
    columns = (schema.columns[place] for place in schema.places("category"))
    return [list(column.categories or ()) for column in columns if not column.converted]


def native_input(schema: Schema, X: Any, training: bool = False) -> Any:
    def convert(column: Column, table: Table, place: int) -> Any:
        if column.converted and not training:
            return column.numbers(table, place)
        return as_categorical(column, table, place, column.categories or ())

    table = schema.match(X)
    is_plain = not schema.columns and (schema.names is None or is_sparse(table.native))
    if is_plain or (table.is_numeric_array and not training):
        return to_matrix(schema, table)
    return schema.frame(table, accepted_names(schema), convert)


def accepted_names(schema: Schema) -> list[str]:
    return schema.accepted_names(r'[ \r\n,:"\[\]{}]|^$', "Column_{}")
