"""Aggregating a model that was trained without a callback."""

from __future__ import annotations

from ..core.checkpoints.schedules import ScheduleLike
from ..core.checks import ArrayLike, Features
from ..core.docstrings import documented
from ..core.loss import LossLike, MetricLike
from ..core.options import MEMORY_LIMIT, Blend, Options
from ..core.weights.rules import Weighting
from ..exceptions import each_warning_once
from ..model.booster import AggregatedBooster, from_run
from ..trees import Rows
from ..trees.registry import trees_of
from .replay import local_rows, replay


@each_warning_once()
@documented
def aggregate(
    fitted: object,
    X_valid: Features,
    y_valid: ArrayLike | None = None,
    *,
    schedule: ScheduleLike = None,
    weighting: Weighting = "auto",
    start: int | None = None,
    max_rounds: int | None = None,
    blend: Blend = "margin",
    loss: LossLike | None = None,
    metric: MetricLike | None = None,
    maximize: bool | None = None,
    sample_weight: ArrayLike | None = None,
    offset: ArrayLike | None = None,
    group: ArrayLike | None = None,
    X_test: Features | None = None,
    test_offset: ArrayLike | None = None,
    memory_limit: int = MEMORY_LIMIT,
) -> AggregatedBooster:
    """Blend the checkpoints of a model that was trained without a callback.

    Parameters
    ----------
    fitted : a LightGBM, XGBoost or CatBoost model, or its scikit-learn wrapper
        It is not changed. The gain is largest if it was trained to about twice its best round.
    X_valid, y_valid
        Rows that it was not trained on. A Rows, Dataset, DMatrix or Pool may carry the labels.

    Returns
    -------
    AggregatedBooster

    Examples
    --------
    >>> esagg.aggregate(booster, X_valid, y_valid, max_rounds=20).n_trees <= 20
    True
    """
    options = Options.parse(
        weighting, start, max_rounds, blend, loss, metric, maximize, schedule, memory_limit
    )
    given = Rows(X_valid, y_valid, sample_weight, offset, group)
    rows = local_rows(trees_of(fitted), given, options.memory_limit)
    return from_run(replay(rows, options, (X_test, test_offset)), options)
