"""What an estimator's members are to train for: its objective and its monotone constraints."""

from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np

from ..core.checks import Array
from ..core.loss import Loss
from ..core.loss.losses import parse_loss
from ..core.options import Options
from ..exceptions import UnsupportedError
from ..trees import Recipe, Rows, Schema
from ..trees.columns import NUMBER

_OBJECTIVES = (
    "squared_error",
    "absolute_error",
    "huber",
    "quantile",
    "poisson",
    "gamma",
    "tweedie",
)


def parse_objective(objective: Any, options: Options, is_implied: bool) -> Loss | None:
    """With its parameters filled in. `is_implied` lets `loss` or `metric` stand in for it."""
    if objective is None:
        named = [options.loss, options.metric.loss if options.metric else None] * is_implied
        loss = next((each for each in named if each and each.name in _OBJECTIVES), None)
    elif not isinstance(objective, str) or (loss := parse_loss(objective)).name not in _OBJECTIVES:
        raise ValueError(
            f"objective must be one of {_OBJECTIVES}, got {objective!r}. For another, pass an "
            "estimator that has it."
        )
    if loss is None:
        return None
    values = loss.parameters or loss.traits.defaults
    if (np.diff(values) <= 0).any():
        raise ValueError(f"The levels of {loss} must rise.")
    if loss.name == "tweedie" and not 1 < values[0] < 2:
        raise ValueError(f"The power of {loss} must lie between 1 ('poisson') and 2 ('gamma').")
    if loss.name == "huber" and not values[0] > 0:
        raise ValueError(f"The threshold of {loss} must be positive.")
    return Loss(loss.name, () if loss.name in ("poisson", "gamma") else values)


def check_labels(objective: Loss | None, y: Array) -> None:
    if objective is None or objective.link != "exp":
        return
    if objective.name == "gamma" and y.min() <= 0:
        raise ValueError(f"gamma needs labels above 0, got {y.min():g}. 'tweedie' allows zeros.")
    if y.min() < 0 or not y.any():
        raise ValueError(f"{objective} needs labels that are not negative, nor all 0 in any split.")


def parse_monotone(
    constraints: Any, names: list[Any] | None, schema: Schema, loss: Loss | None, classes: int
) -> tuple[int, ...]:
    """-1, 0 or 1 for each column, or nothing if none is constrained."""
    if constraints is None:
        return ()
    is_mapping, signs = hasattr(constraints, "items"), [0] * schema.count
    if not is_mapping and np.shape(constraints) != (schema.count,):
        raise ValueError(
            f"monotone_constraints must be a dict, or a list for all {schema.count} columns."
        )
    for key, sign in constraints.items() if is_mapping else enumerate(constraints):
        if is_mapping and names and key in names:
            place = names.index(key)
        elif isinstance(key, Integral) and 0 <= int(key) < schema.count:
            place = int(key)
        else:
            raise ValueError(f"monotone_constraints names {key!r}, which is not a column of X.")
        if sign not in (-1, 0, 1):
            raise ValueError(f"A monotone constraint must be -1, 0 or 1, got {sign!r} for {key!r}.")
        if sign and schema.columns.get(place, NUMBER).kind in ("category", "text", "embedding"):
            raise ValueError(f"The column {key!r} holds no numbers, so it cannot be monotone.")
        signs[place] = int(sign)
    if not any(signs):
        return ()
    if classes > 2:
        raise ValueError(
            "monotone_constraints needs two classes: with more, no probability would keep them."
        )
    # The frameworks set such a leaf to a quantile of its rows, whatever the constraints.
    if loss is not None and loss.name in ("quantile", "absolute_error"):
        raise UnsupportedError(
            f"No framework keeps monotone_constraints under the objective {loss}. A 'huber' "
            "objective with a small threshold comes close to the median."
        )
    return tuple(signs)


def with_start(job: Recipe, rows: Rows) -> Recipe:
    """With the labels' level and unit, without which a preset's members train."""
    y, weight, loss = rows.y, np.abs(rows.sample_weight), job.loss
    offset = np.zeros(len(y)) if rows.offset is None else rows.offset
    if job.objective.task == "binary" and job.needs_offset:
        share = np.average(y > 0, weights=weight)
        return replace(job, lift=float(np.log(share / (1 - share)) - offset.mean()))
    if job.classes is not None:
        return job
    if loss is not None and loss.link == "exp":  # CatBoost would start from 0
        unit = float(y.var() / y.mean() if np.ptp(y) else y[0])  # about 1 for true counts
        rate = (weight @ y) / unit / (weight @ np.exp(offset - offset.max()))
        return replace(job, unit=unit, lift=float(np.log(rate) - offset.max()))
    rest = y - (centre := float(np.median(y))) - offset
    job = replace(job, centre=centre, unit=float(rest.std()) if np.ptp(rest) else 1.0)
    if job.needs_offset or (loss is not None and loss.name == "huber"):
        return replace(job, lift=float(np.median(rest)))
    return job
