"""Matching the columns of the user's table to the model's features."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..core.checks import Array


def column_names(X: Any) -> list[Any] | None:
    """The names of a pandas, polars or Arrow frame, and None for anything else."""
    if hasattr(type(X), "column_names"):
        return list(X.column_names)
    return list(X.columns) if hasattr(type(X), "columns") else None


def is_pandas(X: Any) -> bool:
    return hasattr(type(X), "iloc")


def is_sparse(X: Any) -> bool:
    return hasattr(X, "tocsr")


def to_pandas(X: Any) -> Any:
    if not hasattr(type(X), "iter_columns"):
        return X if is_pandas(X) else X.to_pandas()
    import pandas as pd

    # polars' own conversion needs pyarrow, which its users may not have.
    return pd.DataFrame({column.name: column.to_numpy() for column in X.iter_columns()})


def take_rows(X: Any, rows: Array) -> Any:
    if column_names(X) is None:
        return (X.tocsr() if is_sparse(X) else np.asarray(X))[rows]
    import narwhals

    return narwhals.from_native(X, eager_only=True)[rows].to_native()


@dataclass(frozen=True)
class Columns:
    count: int
    names: tuple[str, ...] | None = None  # None if the model was trained without names

    def match(self, X: Any) -> Any:
        """`X` with the model's columns in the model's order: a frame by name, else by position."""
        if type(X) is not np.ndarray:
            if (given := column_names(X)) is None:
                X = _as_matrix(X)
            elif self.names is not None:
                X = self._by_name(X, given, self.names)
        if len(X.shape) != 2:
            raise ValueError(
                f"X must have shape (rows, {self.count}), got {X.shape}. "
                "For one row, pass [row] or reshape(1, -1)."
            )
        self.check_count(X.shape[1])
        return X

    def check_count(self, count: int) -> None:
        if count != self.count:
            raise ValueError(f"X has {count} features, but the model expects {self.count}.")

    def _by_name(self, X: Any, given: list[Any], names: tuple[str, ...]) -> Any:
        found = tuple(map(str, given))
        if found != names and not set(found) >= set(names):
            found, names = tuple(map(safe_name, found)), tuple(map(safe_name, names))
        if found == names:
            return X
        places = {name: place for place, name in enumerate(found)}
        if missing := [name for name in names if name not in places]:
            if names == tuple(map(str, range(self.count))) and not places.keys() & set(names):
                return X  # numbers are what some frameworks make up for unnamed features
            raise ValueError(f"X lacks the columns {missing}, which the model was trained on.")
        if len(places) < len(found) and (twice := [n for n in names if found.count(n) > 1]):
            raise ValueError(f"X has more than one column named {twice}.")
        order = [places[name] for name in names]
        if is_pandas(X):
            return X.iloc[:, order]
        import narwhals

        return narwhals.from_native(X, eager_only=True)[:, order].to_native()


def safe_name(name: str) -> str:
    """A name as LightGBM writes it, and as the estimators do for what a framework refuses."""
    return re.sub(r'[ ,:"<\[\]{}]', "_", name)


def _as_matrix(X: Any) -> Any:
    if is_sparse(X):
        from scipy.sparse import csr_matrix

        return csr_matrix(X)
    array = np.asarray(X)
    # NumPy would turn the numbers of a mixed list into text.
    return np.asarray(X, dtype=object) if array.dtype.kind in "US" else array
