"""Which rows `xgb.cv` has put into each fold, which it keeps no record of."""

from __future__ import annotations

from typing import Any

import numpy as np

from ...core.checkpoints.folds import FoldRows
from ...core.checks import Array
from ...core.threads import in_another_thread
from .library import xgb

SPLITTING = "nfold stratified folds seed shuffle"
_BASE = 2**20  # a row's number is written in two digits, which float32 holds exactly
_COMPARED_ROWS = 100


def splits_of(call: dict[str, Any]) -> list[tuple[Array, Array]]:
    """(training rows, validation rows), from the same call on rows that hold their own numbers."""
    data, splits = call["dtrain"], []
    digits = np.column_stack(np.divmod(np.arange(data.num_row()), _BASE))
    numbered = xgb.DMatrix(digits + 1.0, data.get_label() if data.get_label().size else None)
    if len(sizes := np.diff(data.get_uint_info("group_ptr"))):
        numbered.set_group(sizes)

    def note(train: xgb.DMatrix, valid: xgb.DMatrix, params: Any) -> tuple[Any, ...]:
        a, b = ((each.get_data().toarray().astype(int) - 1) @ [_BASE, 1] for each in (train, valid))
        splits.append((a, b))
        return train, valid, params

    state, options = np.random.get_state(), {name: call[name] for name in SPLITTING.split()}
    in_another_thread(lambda: xgb.cv({}, numbered, 0, fpreproc=note, as_pandas=False, **options))
    np.random.set_state(state)  # which cv reseeds
    return splits


def fold_rows(call: dict[str, Any], splits: list[tuple[Array, Array]], sets: list[Any]) -> FoldRows:
    """`sets` are the validation matrices, against which the `splits` are checked."""
    data = call["dtrain"]

    def head(matrix: xgb.DMatrix, rows: Array) -> Any:
        return matrix.slice(rows[:_COMPARED_ROWS], allow_groups=True).get_data()

    def holds(valid: xgb.DMatrix, rows: Array) -> bool:
        if valid.num_row() != len(rows):
            return False
        if call["fpreproc"] is None:
            return not (head(data, rows) != head(valid, np.arange(len(rows)))).nnz
        labels = data.get_label().reshape(data.num_row(), -1)  # it may have changed the features
        return np.array_equal(labels[rows].ravel(), valid.get_label().ravel())

    places = [rows for _, rows in splits]
    return FoldRows(places if all(map(holds, sets, places)) else None, data.num_row())
