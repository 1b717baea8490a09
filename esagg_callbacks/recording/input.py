"""Reading the predictions and labels that a user hands to a `Recording`."""

from typing import Any

import numpy as np

from ..core.checks import Array, flat_column
from ..core.loss import Link


def are_numbered(labels: Array, predictions: Any) -> bool:
    """Whether labels already are probabilities, or number the prediction columns from 0."""
    if labels.dtype.kind not in "biuf":
        return False
    if not len(labels) or not np.isfinite(labels).all():
        return True  # refused later, with the cause
    if predictions is None or not len(predictions):
        return bool(labels.min() == 0 or (labels.min() > 0 and labels.max() <= 1))
    columns = (*flat_column(next(iter(predictions))).shape, 2, 2)[1]
    return bool(labels.min() >= 0 and labels.max() <= columns - 1)


def as_checkpoints(values: Any, name: str) -> list[Array]:
    rows = list(map(flat_column, values if isinstance(values, list) else np.asarray(values)))
    if not rows or any(row.ndim not in (1, 2) for row in rows):
        raise ValueError(f"{name} must have shape (checkpoints, rows[, classes]).")
    return [row.astype(row.dtype if row.dtype.kind == "f" else float) for row in rows]  # copies


def check_scale(margins: list[Array], link: Link, raw: bool | None) -> None:
    if link.name not in ("sigmoid", "softmax") or raw:
        return
    bounded = all(values.min() >= 0 and values.max() <= 1 for values in margins)
    if raw is None and bounded and any(values.any() for values in margins):
        raise ValueError(
            "Every prediction lies between 0 and 1. Pass raw=False if they are probabilities, "
            "or raw=True if they are logits."
        )
    if raw is False and not bounded:
        raise ValueError("raw=False needs probabilities, but some predictions are outside [0, 1].")
