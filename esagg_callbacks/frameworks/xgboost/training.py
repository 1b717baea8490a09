"""Training one member of an estimator's portfolio with XGBoost."""

from __future__ import annotations

from typing import Any

import xgboost as xgb

from ..tables import is_pandas
from ..training import MAX_ROUNDS, Job


def fit_estimator(estimator: Any, job: Job) -> tuple[Any, Any]:
    """`estimator` is an unfitted wrapper, or a dict of parameters."""
    if isinstance(estimator, dict):
        estimator = (xgb.XGBClassifier if job.classes else xgb.XGBRegressor)(**estimator)
    callback = job.make_callback()
    estimator.set_params(
        n_estimators=job.rounds or estimator.n_estimators or MAX_ROUNDS,
        callbacks=[*(estimator.callbacks or []), callback],
        early_stopping_rounds=None,
        enable_categorical=estimator.enable_categorical or is_pandas(job.train.X),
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
