"""The schema that an XGBoost model implies, and rows in the form that it takes."""

from __future__ import annotations

import gc
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np

from ...trees import Schema, Table
from ...trees.categories import Category, as_text
from ...trees.columns import Column
from ...trees.schema import as_categorical
from ...trees.tables import as_table, is_pandas, is_sparse
from . import binary, document
from .library import xgb

_LARGEST = float(np.finfo(np.float32).max)
_FEW_CELLS, _FILLING = 2**20, 10  # a sparse matrix may grow to so many cells, or so many times


def schema_of(booster: xgb.Booster) -> Schema:
    names = booster.feature_names
    places = [place for place, kind in enumerate(booster.feature_types or []) if kind == "c"]
    encodings = _encodings(booster) if places else []
    categories = {place: _categories(encodings[place]) for place in places if encodings}
    columns = {place: Column("category", categories.get(place)) for place in places}
    return Schema(booster.num_features(), None if names is None else tuple(names), columns)


def _encodings(booster: xgb.Booster) -> list[dict[str, Any]]:
    """From 3.1 a model records its categories. Its public way to them needs pyarrow."""
    cats = document.forest(document.read(document.content_of(booster))).get("cats", {"enc": []})
    return [
        {key: each.tolist() for key, each in encoding.items() if isinstance(each, binary.Packed)}
        for encoding in cats["enc"]
    ]


def _categories(encoding: dict[str, Any]) -> tuple[Category, ...] | None:
    if "offsets" not in encoding:
        return tuple(encoding["values"])
    content = bytes(byte % 256 for byte in encoding.get("utf8_bytes", encoding.get("values", ())))
    if not content.isascii() and xgb.__version__.startswith(("3.1.", "3.2.")):
        return None  # these releases count letters as bytes, and so cut the list short
    return tuple(content[a:b].decode() for a, b in pairwise(encoding["offsets"])) or None


def with_recorded_categories(schema: Schema, training_frame: Any) -> Schema:
    """Fill in the categories that the model did not record."""
    unknown = [place for place, column in schema.columns.items() if column.categories is None]
    if not unknown or not is_pandas(training_frame):
        return schema
    table = schema.match(training_frame)
    learned = {p: Column.learn(table, p, None, True) for p in unknown if table.is_categorical(p)}
    return replace(schema, columns={**schema.columns, **learned})


def missing_of(sources: list[Any]) -> float | None:
    """The `missing=` of an estimator or of one run's matrices, unless it is NaN."""
    for source in sources:
        if (missing := getattr(source, "missing", None)) is not None and not np.isnan(missing):
            return float(missing)
    return _missing_before_slicing(sources[0]) if type(sources[0]) is xgb.DMatrix else None


def _missing_before_slicing(data: xgb.DMatrix) -> float | None:
    """A slice forgets `missing=` and does not say that it is one, so look for its source."""
    if data.num_nonmissing() == data.num_row() * data.num_col():
        return None
    for other in gc.get_referrers(xgb.DMatrix):
        if (
            type(other) is xgb.DMatrix
            and getattr(other, "handle", None)
            and not np.isnan(other.missing)
            and (other.num_col(), other.feature_names) == (data.num_col(), data.feature_names)
            and np.isin(data.get_label(), other.get_label()).all()
            and np.float32(other.missing) not in data.get_data().data
        ):
            return float(other.missing)
    return None


def finite(values: Any, missing: float = np.nan) -> Any:
    """A DMatrix refuses infinity, which the trees would treat as any very large number."""
    numbers = values.data if is_sparse(values) else values
    if numbers.dtype.kind != "f" or not numbers.size:
        return values
    if max(np.fmax.reduce(numbers, None), -np.fmin.reduce(numbers, None)) <= _LARGEST:
        return values
    values, large = values.copy(), (np.abs(numbers) > _LARGEST) & (numbers != missing)
    (values.data if is_sparse(values) else values)[large] = np.sign(numbers[large]) * _LARGEST
    return values


def stays_sparse(X: Any) -> bool:
    """In an estimator's training. Other rows are filled in, so that their zeros are numbers."""
    cells = X.shape[0] * X.shape[1]
    return is_sparse(X) and cells > max(_FEW_CELLS, _FILLING * X.nnz)


def table_of(schema: Schema, matrix: Any) -> Table:
    """From what a DMatrix holds: codes for categories, and no entry for a missing value."""
    if stays_sparse(matrix) and not schema.columns:
        return Table(matrix)
    cells, values = matrix.tocoo(), np.full(matrix.shape, np.nan, np.float32)
    values[cells.row, cells.col] = cells.data
    listed = {place: column for place, column in schema.columns.items() if column.categories}
    if not listed:
        return Table(values)
    import pandas as pd

    frame = pd.DataFrame(values)
    for place, column in listed.items():
        codes = np.nan_to_num(values[:, place], nan=-1).astype(int)
        frame[place] = pd.Categorical.from_codes(codes, column.categories)
    return as_table(frame if schema.names is None else frame.set_axis(schema.names, axis=1))


def native_input(schema: Schema, X: Any, training: bool = False, missing: float = np.nan) -> Any:
    def convert(column: Column, table: Table, place: int) -> Any:
        if column.categories is None:
            return column.numbers(table, place)
        # XGBoost takes integers or text, and at least one of them.
        texts = list(map(as_text, column.categories)) or [""]
        whole = all(not isinstance(c, str) and c == int(c) for c in column.categories or [""])
        return as_categorical(column, table, place, list(map(int, texts)) if whole else texts)

    if training and is_sparse((X := schema.match(X)).native):
        if stays_sparse(X.native):
            (X := Table(X.native.copy(), X.names)).native.eliminate_zeros()
        else:
            X = Table(X.native.toarray(), X.names)
    rows = schema.frame(X, schema.accepted_names(r"[\[\]<]", "{}"), convert)
    if not is_pandas(rows):
        return finite(_without(rows, missing))
    for name in rows.select_dtypes("floating" if np.isnan(missing) else ["number", "bool"]):
        rows[name] = finite(_without(rows[name].to_numpy(), missing))
    return rows


def _without(values: Any, missing: float) -> Any:
    """With NaN for that marker, which a native model does not remember."""
    if np.isnan(missing):
        return values
    values = values.astype(np.float32)
    numbers = values.data if is_sparse(values) else values
    numbers[numbers == np.float32(missing)] = np.nan
    return values
