"""Splits of any size, with waves and interactions that take hundreds of rounds to learn."""

from __future__ import annotations

import numpy as np
import pandas as pd
from protocol import Rows, Split

FEATURES = 30


def generated(task: str, rows: int) -> Split:
    rng = np.random.default_rng(0)
    X = rng.normal(size=(rows * 3 // 2, FEATURES)).astype(np.float32)
    z = np.sin(2 * X[:, :8]).sum(axis=1) + (X[:, 8:12] * X[:, 12:16]).sum(axis=1) / 2
    z += rng.normal(size=len(z))
    y = z.astype(float) if task == "regression" else (z > 0).astype(int)
    parts = np.split(np.arange(len(y)), [rows, rows * 5 // 4])
    return Split(task, 2, *(Rows(pd.DataFrame(X[p]).add_prefix("x"), y[p]) for p in parts))
