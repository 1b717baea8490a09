"""Rows as users have them, behind one way to ask for a column's values."""

from __future__ import annotations

from collections.abc import Container, Mapping, Sequence
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np

from ..core.checks import Array

_SUPPORTED = (
    "Pass a NumPy array, a list of rows, a SciPy sparse matrix, or a pandas, polars or Arrow frame "
    "that is in memory."
)
_NUMERIC = "biuf"
# Asking a frame for a column costs more than reading so many rows of it.
_SHORT, _WIDE = 10_000, 32


def is_sparse(X: Any) -> bool:
    return hasattr(X, "tocsr")


def dense(X: Any) -> Any:
    return X.toarray() if is_sparse(X) else X


def is_pandas(X: Any) -> bool:
    from narwhals.dependencies import is_pandas_dataframe

    return bool(is_pandas_dataframe(X))


def rows_at(X: Any, rows: Array | slice) -> Any:
    if isinstance(X, Table):
        return X.take(rows)
    return X.iloc[rows] if is_pandas(X) else X[rows]


def stacked(parts: Sequence[Any]) -> Any:
    """The rows of arrays, sparse matrices or pandas frames, one after another."""
    if all(map(is_pandas, parts)):
        import pandas as pd

        return pd.concat(parts, ignore_index=True)
    if any(map(is_sparse, parts)):
        from scipy import sparse

        return sparse.vstack([sparse.csr_matrix(part) for part in parts], format="csr")
    return np.concatenate(parts)


class Table:
    """An array or a sparse matrix. The subclasses are frames."""

    def __init__(self, native: Any, names: list[Any] | None = None) -> None:
        self.native, self.names = native, names

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.native.shape)

    @property
    def is_numeric_array(self) -> bool:
        return type(self) is Table and self.native.dtype.kind in _NUMERIC

    def select(self, places: list[int]) -> Table:
        names = self.names and [self.names[place] for place in places]
        return type(self)(self.native[:, places], names)

    def take(self, rows: Array | slice) -> Table:
        return type(self)(self.native[rows], self.names)

    def numeric_matrix(self) -> Any:
        """All columns at once, if they all have a numeric type; otherwise None."""
        return self.native if self.is_numeric_array else None

    def plain_numbers(self, leave_out: Container[int]) -> tuple[list[int], Table]:
        """Numeric columns that are quicker to read together: their places, and a table of them."""
        is_worth_it = self.shape[0] <= _SHORT and self.shape[1] >= _WIDE
        places = [p for p in self._numeric_places() if p not in leave_out] if is_worth_it else []
        return places, self.select(places) if places else self

    def _numeric_places(self) -> list[int]:
        return []

    def values(self, place: int) -> Array:
        """Numbers and dates in NumPy's own types, and anything else as objects."""
        if is_sparse(self.native):
            return self.native[:, [place]].toarray().ravel()
        return self.native[:, place]

    def column_at(self, place: int, rows: Array | slice) -> Any:
        """Those rows of a column, for a pandas frame."""
        return self.values(place)[rows]

    def distinct(self, place: int) -> tuple[Array, list[Any]]:
        """(codes, values): each row's place among the column's values. -1 is a missing value."""
        values = self.values(place)
        if values.dtype == object:
            return _factorized(values)
        unique, codes = np.unique(values, return_inverse=True)
        return codes, list(unique)

    def is_categorical(self, place: int) -> bool:
        """Whether the column's type lists categories, which `distinct` then gives in order."""
        return False

    def is_ordered(self, place: int) -> bool:
        return False


def _factorized(values: Any) -> tuple[Array, list[Any]]:
    places: dict[Any, int] = {}
    codes = [places.setdefault(value, len(places)) for value in values]
    return np.array(codes, dtype=int), list(places)


def _leaves_out_zeros(dtype: Any) -> bool:
    fill = getattr(dtype, "fill_value", None)
    return isinstance(fill, Real | np.bool_) and not fill


class _PandasTable(Table):
    """Read directly: narwhals refuses repeated names, and costs more than one row's prediction."""

    @cached_property
    def _columns(self) -> list[Any]:
        is_wide = self.shape[1] >= _WIDE  # then most are not read singly
        return [None] * self.shape[1] if is_wide else [each for _, each in self.native.items()]

    def _column(self, place: int) -> Any:
        if self._columns[place] is None:
            self._columns[place] = self.native.iloc[:, place]
        return self._columns[place]

    @cached_property
    def _dtypes(self) -> list[Any]:
        return list(self.native.dtypes.tolist())

    def _numeric_places(self) -> list[int]:
        dtypes = enumerate(self._dtypes)
        return [p for p, each in dtypes if isinstance(each, np.dtype) and each.kind in _NUMERIC]

    def sparse_if_any_is(self) -> Table:
        """A frame of numbers, some of whose columns leave out their zeros, as a sparse matrix."""
        dtypes = self._dtypes
        if "SparseDtype" not in (kind.__name__ for kind in set(map(type, dtypes))):
            return self  # quickly, since one row's prediction comes this way
        if not any(map(_leaves_out_zeros, dtypes)) or any(d.kind not in _NUMERIC for d in dtypes):
            return self
        from scipy.sparse import csc_matrix

        rows, values = [], []
        for place, (_, column) in enumerate(self.native.items()):
            if _leaves_out_zeros(column.dtype):
                rows.append(column.array.sp_index.to_int_index().indices)
                values.append(column.array.sp_values)
            else:
                rows.append(np.flatnonzero(whole := self.values(place)))
                values.append(whole[rows[-1]])
        parts = np.concatenate(values), np.concatenate(rows), np.cumsum([0, *map(len, rows)])
        return Table(csc_matrix(parts, self.shape).tocsr(), self.names)

    def select(self, places: list[int]) -> Table:
        return as_table(self.native.iloc[:, places])

    def take(self, rows: Array | slice) -> Table:
        return _PandasTable(self.native.iloc[rows], self.names)

    def numeric_matrix(self) -> Any:
        dtypes = set(self._dtypes)
        if any(dtype.kind not in _NUMERIC for dtype in dtypes):
            return None
        if len(dtypes) == 1 and isinstance(dtype := dtypes.pop(), np.dtype) and dtype.kind == "f":
            return self.native.to_numpy()
        return self.native.to_numpy(dtype=float, na_value=np.nan)

    def values(self, place: int) -> Array:
        column = self._column(place)
        if isinstance(column.dtype, np.dtype):
            return column.to_numpy()
        if column.dtype.kind in _NUMERIC:
            return column.to_numpy(dtype=float, na_value=np.nan)
        return column.to_numpy(dtype="M8[us]" if column.dtype.kind == "M" else object)

    def column_at(self, place: int, rows: Array | slice) -> Any:
        return self._column(place).array[rows]

    def distinct(self, place: int) -> tuple[Array, list[Any]]:
        column = self._column(place)
        if self.is_categorical(place):
            return column.array.codes, column.dtype.categories.tolist()
        codes, unique = column.factorize()
        return codes, unique.tolist()

    def is_categorical(self, place: int) -> bool:
        column = self._columns[place]
        dtype = self._dtypes[place] if column is None else column.dtype
        return not isinstance(dtype, np.dtype) and dtype.name == "category"

    def is_ordered(self, place: int) -> bool:
        return self.is_categorical(place) and bool(self._column(place).dtype.ordered)


class _NarwhalsTable(Table):
    """A polars or Arrow frame."""

    def _column(self, place: int) -> Any:
        return self.native.get_column(self.names and self.names[place])

    @cached_property
    def _dtypes(self) -> list[Any]:
        return list(self.native.schema.values())

    def _numeric_places(self) -> list[int]:
        return [p for p, each in enumerate(self._dtypes) if each.is_float() or each.is_integer()]

    def numeric_matrix(self) -> Any:
        if len(self._numeric_places()) < self.shape[1]:
            return None
        matrix = self.native.to_numpy()
        return matrix if matrix.dtype.kind == "f" else matrix.astype(float)

    def values(self, place: int) -> Array:
        import narwhals as nw

        column = self._column(place)
        if column.dtype.is_numeric() or column.dtype == nw.Boolean:
            whole = not column.dtype.is_decimal() and not column.null_count()
            return (column if whole else column.cast(nw.Float64)).to_numpy()
        if column.dtype in (nw.Date, nw.Datetime, nw.Duration):
            return column.to_numpy()
        return np.fromiter(column.to_list(), object, len(column))

    def distinct(self, place: int) -> tuple[Array, list[Any]]:
        column = self._column(place)
        if column.dtype.is_numeric() and not column.null_count():
            return super().distinct(place)
        return _factorized(column.to_list())


def as_table(X: Any) -> Table:
    if type(X) is np.ndarray and X.dtype.kind in _NUMERIC:
        return Table(X)
    if isinstance(X, Table):
        return X
    if is_pandas(X):
        return _PandasTable(X, X.columns.tolist()).sparse_if_any_is()
    import narwhals as nw

    frame = nw.from_native(X, pass_through=True)
    kind = f"{type(X).__module__.partition('.')[0]}.{type(X).__name__}".removeprefix("builtins.")
    if isinstance(frame, nw.DataFrame) and frame.implementation.value in ("polars", "pyarrow"):
        return _NarwhalsTable(frame, frame.columns)
    on_device = hasattr(X, "__cuda_array_interface__") or kind.startswith("cupyx.")
    if is_sparse(X) and not on_device:
        from scipy.sparse import csr_matrix

        return Table(csr_matrix(X))
    array_like = isinstance(X, Sequence) or hasattr(X, "__array__")
    if frame is not X or on_device or isinstance(X, str | bytes) or not array_like:
        raise TypeError(f"Features of the kind {kind} are not supported. {_SUPPORTED}")
    if isinstance(X, Sequence) and len(X) and isinstance(X[0], Mapping):
        return _from_records(X)
    if isinstance(X, tuple) and X and len(getattr(X[0], "shape", ())) == 2:
        raise TypeError("A tuple such as (X, y) was given for the features. Pass X on its own.")
    return _from_rows(X)


def _from_records(records: Sequence[Mapping[Any, Any]]) -> Table:
    names = list(records[0])
    for record in records:
        if odd := record.keys() ^ records[0].keys():
            raise ValueError(f"Only some rows of X have the columns {sorted(map(str, odd))}.")
    return Table(_cells([[record[name] for name in names] for record in records]), names)


def _cells(rows: Sequence[Sequence[Any]]) -> Array:
    """Each value as it is, even one that is itself a list."""
    if len(widths := {len(row) for row in rows}) > 1:
        raise ValueError(f"The rows of X differ in length: {sorted(widths)}.")
    cells = np.fromiter((value for row in rows for value in row), object)
    return cells.reshape(len(rows), -1)


def _from_rows(X: Any) -> Table:
    if isinstance(X, np.ma.MaskedArray):
        X = X.astype(float if X.dtype.kind in _NUMERIC else object).filled(np.nan)
    try:
        array = np.asarray(X)
    except ValueError:  # rows of several lengths, or embeddings
        return Table(_cells(X))
    if array.dtype.names:
        return Table(_cells(array.tolist()), list(array.dtype.names))
    if array.dtype.kind == "c":
        raise ValueError("Complex data not supported.")
    # NumPy would turn the numbers of a mixed list into text.
    return Table(np.asarray(X, dtype=object) if array.dtype.kind in "US" else array)
