"""The user's features in a form that all three frameworks take."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.utils import check_array

from ..core.checks import Array
from ..frameworks.tables import Columns, column_names, is_pandas, is_sparse, safe_name, to_pandas


@dataclass(frozen=True)
class Encoder:
    """Frames become pandas frames with fixed categories; anything else a numeric matrix."""

    columns: Columns
    categories: dict[int, Any]

    @classmethod
    def fit(cls, X: Any) -> Encoder:
        frame = _as_frame(X)
        if frame is None:
            return cls(Columns(_as_matrix(X).shape[1]), {})
        if not all(frame.shape):
            raise ValueError(f"X must have rows and columns, got shape {frame.shape}.")
        if dated := [name for name, dtype in frame.dtypes.items() if dtype.kind in "mM"]:
            raise ValueError(
                f"The columns {dated} hold dates or durations. Turn them into numbers."
            )
        categories = {
            place: _categories(column)
            for place, (_, column) in enumerate(frame.infer_objects().items())
            if column.dtype.kind in "OU"
        }
        return cls(Columns(frame.shape[1], tuple(map(str, frame.columns))), categories)

    def transform(self, X: Any) -> Any:
        if self.columns.names is None:
            return _as_matrix(X)
        import pandas as pd

        X = self.columns.match(X)
        frame = _as_frame(X)
        if frame is None:
            frame = pd.DataFrame(X.toarray() if is_sparse(X) else X)
        columns = {}
        for place, (given, (_, column)) in enumerate(
            zip(self.columns.names, frame.items(), strict=True)
        ):
            name = safe_name(given)
            name = f"{name}_{place}" if name in columns else name
            if place in self.categories:
                columns[name] = _with_categories(column, self.categories[place])
            else:
                columns[name] = column.to_numpy(dtype=float, na_value=np.nan)
                if np.isinf(columns[name]).any():
                    raise ValueError(f"The column {given!r} holds infinite values.")
        return pd.DataFrame(columns)


def _as_matrix(X: Any) -> Any:
    matrix = check_array(
        X, accept_sparse="csr", dtype=[np.float64, np.float32], ensure_all_finite="allow-nan"
    )
    return Columns(matrix.shape[1]).match(matrix)


def _as_frame(X: Any) -> Any:
    return None if column_names(X) is None else to_pandas(X)


def _categories(column: Any) -> Any:
    """The values that occur, as integers or else as text: XGBoost takes no other kind."""
    found = column.astype("category").cat.remove_unused_categories().cat.categories
    if not len(found):
        return found.astype(str).insert(0, "")
    whole = found.dtype.kind in "iu" or (found.dtype.kind == "f" and (found % 1 == 0).all())
    return (found.astype("int64") if whole else found.astype(str)).unique().sort_values()


def _with_categories(column: Any, categories: Any) -> Any:
    """A value that training did not see becomes a missing one."""
    import pandas as pd

    values = column.astype("category").array
    own = values.categories
    own = pd.to_numeric(own, errors="coerce") if categories.dtype.kind == "i" else own.astype(str)
    codes = np.append(categories.get_indexer(own), -1)[values.codes]
    return pd.Categorical.from_codes(codes, categories)


def row_hashes(X: Any) -> Array:
    """64 bits for each row, equal where the rows are."""
    if is_pandas(X):
        import pandas as pd

        return pd.util.hash_pandas_object(X, index=False).to_numpy()
    salts = np.random.default_rng(0).integers(2**63, size=X.shape[1], dtype=np.uint64)
    if is_sparse(X):
        totals = np.append(np.uint64(0), mixed(X.data, salts[X.indices]).cumsum())
        return np.diff(totals[X.indptr])
    hashes = np.zeros(len(X), np.uint64)
    for column, salt in zip(X.T, salts, strict=True):
        hashes += mixed(column, salt)
    return hashes


def mixed(values: Array, salt: Any) -> Array:
    bits = values.astype(np.float64).view(np.uint64) ^ salt
    for multiplier in (0xBF58476D1CE4E5B9, 0x94D049BB133111EB):
        bits = (bits ^ (bits >> np.uint64(31))) * np.uint64(multiplier)
    return bits
