"""A Dataset's features, whether it is constructed, a subset or a file."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np

from ...trees.tables import Table, as_table
from .library import lgb


def dataset_features(X: Any, width: int) -> Any:
    """A Dataset's rows, or None if it has freed them. Anything else is given back as it is."""
    if not isinstance(X, lgb.Dataset):
        return X
    if X.used_indices is not None and X.reference is not None:
        whole = dataset_features(X.reference, width)
        return None if whole is None else as_table(whole).take(np.asarray(X.used_indices))
    if isinstance(X.data, str | Path):
        return _read_rows(X.data, X.params or {}, width)
    names = X.feature_name if isinstance(X.feature_name, list) else ["Column_0"]
    if X.data is None or names[0] == "Column_0" or (table := as_table(X.data)).names is not None:
        return X.data
    return Table(table.native, names)


def _read_rows(path: str | Path, params: dict[str, Any], width: int) -> Any:
    header = str(params.get("header", params.get("has_header"))).lower() in ("true", "1")
    label = str(params.get("label_column", params.get("label", 0)))
    with open(path, errors="replace") as file:
        first, second = file.readline(), file.readline()
    line = second if header else first
    if "\0" in first or "LightGBM_Binary_File" in first:
        raise ValueError("A binary Dataset file holds only bins. Pass the features themselves.")
    if ":" in line:
        from sklearn.datasets import load_svmlight_file

        return load_svmlight_file(str(path), n_features=width, zero_based=True)[0]
    separator = "," if "," in line else "\t"
    table = np.genfromtxt(path, delimiter=separator, skip_header=header, ndmin=2)
    names = first.rstrip().split(separator)
    place = names.index(label[5:]) if label.startswith("name:") else int(label)
    return np.delete(table, place, axis=1)


def check_validation_set(valid: lgb.Dataset, training: lgb.Dataset) -> None:
    """LightGBM itself goes on in silence in both cases."""
    ours, theirs = valid.feature_name, training.feature_name  # asking again is slow if wide
    if ours != theirs and sorted(ours) == sorted(theirs):
        raise ValueError(
            f"The validation set has its columns in the order {ours}, but the training set has "
            f"{theirs}. LightGBM matches a Dataset's columns by position: reorder them."
        )
    if np.abs(valid.get_label()).max() >= 1e37:  # what LightGBM puts for infinity
        raise ValueError("Some of the validation labels are infinite. Drop those rows.")
