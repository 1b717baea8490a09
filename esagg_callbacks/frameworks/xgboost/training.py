"""Training one member of an estimator's portfolio with XGBoost."""

from __future__ import annotations

from typing import Any

import numpy as np

from ...trees.columns import Kind
from ...trees.training import MAX_ROUNDS, PREDICTING, Goal, Job, refuse_overrides
from .library import xgb

_OBJECTIVES = {
    "squared_error": "reg:squarederror",
    "absolute_error": "reg:absoluteerror",
    "quantile": "reg:quantileerror",
    "poisson": "count:poisson",
    "gamma": "reg:gamma",
    "tweedie": "reg:tweedie",
}


def declared_kinds(estimator: Any, names: list[Any] | None) -> dict[int, Kind]:
    """None: a column that it is told to take as categorical already holds codes."""
    refuse_overrides(estimator, "xgboost", PREDICTING)
    return {}


def lacks(estimator: Any, goal: Goal) -> str | None:
    if goal.is_far:
        return "it adds up its trees in float32"
    return None if goal.name in (None, *_OBJECTIVES) else f"it has no objective {goal.name!r}"


def _parameters(goal: Goal) -> dict[str, Any]:
    params: dict[str, Any] = {"monotone_constraints": goal.monotone} if goal.monotone else {}
    if goal.name is not None:
        params["objective"] = _OBJECTIVES[goal.name]
    if goal.name == "quantile":
        params["quantile_alpha"] = np.array(goal.values)
    elif goal.name == "tweedie":
        params["tweedie_variance_power"] = goal.values[0]
    return params


def fit_estimator(estimator: Any, job: Job) -> tuple[Any, Any]:
    """`estimator` is an unfitted wrapper, or a dict of parameters.

    XGBoost takes only classes that are numbered from 0.
    """
    if isinstance(estimator, dict):
        estimator = (xgb.XGBClassifier if job.classes else xgb.XGBRegressor)(**estimator)
    callback = job.make_callback()
    rounds = job.rounds or estimator.n_estimators or MAX_ROUNDS
    estimator.set_params(
        n_estimators=rounds,
        callbacks=[*(estimator.callbacks or []), callback],
        # Out of reach, but still there to tell the direction of a metric function.
        early_stopping_rounds=estimator.early_stopping_rounds and rounds + 1,
        enable_categorical=estimator.enable_categorical or bool(job.schema.places("category")),
        random_state=job.seed if estimator.random_state is None else estimator.random_state,
        n_jobs=job.threads,
        **_parameters(job.goal),
    )
    estimator.fit(
        job.train.X,
        job.train.y,
        sample_weight=job.train.weight,
        eval_set=[(job.valid.X, job.valid.y)],
        sample_weight_eval_set=None if job.valid.weight is None else [job.valid.weight],
        base_margin=job.offset_of(job.train),
        base_margin_eval_set=[job.offset_of(job.valid)],
        verbose=False,
    )
    return None, callback
