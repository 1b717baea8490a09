"""The features of a Dataset that was given as a file, which LightGBM does not hand back."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np


def read_rows(path: str | Path, params: dict[str, Any], width: int) -> Any:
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
