"""The user's rows as the matrix that LightGBM would make of them, converted once."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...core.checks import Array
from ..tables import is_pandas, is_sparse


def to_matrix(X: Any, categories: Sequence[dict[Any, int]]) -> Any:
    """`categories` maps each category to its training code, per categorical column."""
    if isinstance(X, np.ndarray):
        return X if X.dtype.char in "fd" else X.astype(np.float32)
    if is_sparse(X):
        return X if X.dtype.char in "fd" else X.astype(np.float32)
    if is_pandas(X):
        return _from_pandas(X, categories)
    import narwhals as nw

    frame = nw.from_native(X, eager_only=True)
    textual = (nw.String, nw.Categorical, nw.Enum)
    coded = [name for name, dtype in frame.schema.items() if dtype in textual]
    codes = dict(zip(coded, _one_for_each(coded, categories), strict=True))
    matrix = np.empty(frame.shape, order="F")
    for place, column in enumerate(frame.iter_columns()):
        if column.name in codes:
            known = {str(label): code for label, code in codes[column.name].items()}
            matrix[:, place] = _look_up(column.cast(nw.String).to_list(), known)
        else:
            matrix[:, place] = column.cast(nw.Float64).to_numpy()
    return matrix


def _from_pandas(X: Any, categories: Sequence[dict[Any, int]]) -> Array:
    kinds = [dtype.kind for dtype in X.dtypes]
    coded = [place for place, kind in enumerate(kinds) if kind in "OU"]
    if len(coded) > len(categories):  # a None among numbers makes a column of objects
        coded = [p for p in coded if X.dtypes.iloc[p] != "object" or _holds_text(X.iloc[:, p])]
    if dated := [X.columns[place] for place, kind in enumerate(kinds) if kind in "mM"]:
        raise ValueError(f"LightGBM takes no dates or durations, but {dated} hold them.")
    codes = dict(zip(coded, _one_for_each(X.columns[coded], categories), strict=True))
    if not coded:
        return np.asarray(X.to_numpy(dtype=float, na_value=np.nan))
    matrix = np.empty(X.shape, order="F")
    for place, (_, column) in enumerate(X.items()):
        if place in codes:
            values = column.astype("category").array
            table = np.append(_look_up(values.categories.tolist(), codes[place]), np.nan)
            matrix[:, place] = table[values.codes]
        else:
            matrix[:, place] = column.to_numpy(dtype=float, na_value=np.nan)
    return matrix


def _holds_text(column: Any) -> bool:
    return any(isinstance(value, str) for value in column)


def _look_up(labels: list[Any], codes: dict[Any, int]) -> Array:
    """As in LightGBM, a category that training did not see is a missing value."""
    return np.array([codes.get(label, np.nan) for label in labels], dtype=float)


def _one_for_each(
    names: Sequence[Any], categories: Sequence[dict[Any, int]]
) -> Sequence[dict[Any, int]]:
    if len(names) != len(categories):
        raise ValueError(
            f"The model was trained with {len(categories)} categorical columns, but X has "
            f"{len(names)} that hold categories or text: {list(names)}. Give the columns the "
            "types they had in training."
        )
    return categories
