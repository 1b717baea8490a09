"""Training one member of an estimator's portfolio with XGBoost."""

from __future__ import annotations

from typing import Any

from ...trees.columns import Kind
from ...trees.training import MAX_ROUNDS, PREDICTING, Job, refuse_overrides
from .library import xgb


def declared_kinds(estimator: Any, names: list[Any] | None) -> dict[int, Kind]:
    """None: a column that it is told to take as categorical already holds codes."""
    refuse_overrides(estimator, "xgboost", PREDICTING)
    return {}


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
    )
    estimator.fit(
        job.train.X,
        job.train.y,
        sample_weight=job.train.weight,
        eval_set=[(job.valid.X, job.valid.y)],
        sample_weight_eval_set=None if job.valid.weight is None else [job.valid.weight],
        verbose=False,
    )
    return None, callback
