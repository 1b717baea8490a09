"""What a Dataset holds, whether it is constructed, a subset or a file."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np

from ...trees.protocol import Carried
from ...trees.tables import as_table
from .library import lgb


def dataset_contents(dataset: lgb.Dataset) -> Carried:
    # After training with init_model, init_score holds the inherited trees, and is no offset.
    label, offset = dataset.get_label(), None if dataset._predictor else dataset.get_init_score()
    if offset is not None and np.ndim(offset) == 1 and len(offset) > len(label):
        offset = np.reshape(offset, (len(label), -1), order="F")
    sizes = dataset.get_group()
    group = None if sizes is None else np.repeat(np.arange(len(sizes)), np.asarray(sizes, int))
    return Carried(label, dataset.get_weight(), group, offset)


def dataset_features(X: Any, width: int) -> Any:
    """A Dataset's rows, or None if it has freed them. Anything else is given back as it is."""
    if not isinstance(X, lgb.Dataset):
        return X
    if X.used_indices is not None and X.reference is not None:
        whole = dataset_features(X.reference, width)
        return None if whole is None else as_table(whole).take(np.asarray(X.used_indices))
    return _read_rows(X.data, X.params or {}, width) if isinstance(X.data, str | Path) else X.data


def carried_by(X: Any) -> Carried:
    if not isinstance(X, lgb.Dataset):
        return Carried()
    if X._handle is None and X.used_indices is not None:
        rows, (y, *others) = np.asarray(X.used_indices), carried_by(X.reference)
        return Carried(y[rows], *(None if each is None else each[rows] for each in others))
    if X._handle is None:  # constructing it would free its features, so construct a stand-in
        from_file = isinstance(X.data, str | Path)
        blank = None if from_file else np.zeros(np.shape(X.data)[0])
        X = lgb.Dataset(
            X.data if blank is None else blank[:, None],
            blank if X.label is None else X.label,
            weight=X.weight,
            group=X.group,
            init_score=X.init_score,
            params={"verbose": -1} | ((X.params or {}) if from_file else {}),
        ).construct()
    return dataset_contents(X)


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
