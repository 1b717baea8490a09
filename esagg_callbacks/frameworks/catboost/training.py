"""Training one member of an estimator's portfolio with CatBoost."""

from __future__ import annotations

from typing import Any

import catboost

from ..tables import is_pandas
from ..training import MAX_ROUNDS, Job, Rows
from .model import with_plain_categories

_ROUND_ALIASES = ("iterations", "n_estimators", "num_boost_round", "num_trees")
_REPLACED = ("early_stopping_rounds", "od_type", "od_wait", "od_pval", "cat_features")


def fit_estimator(estimator: Any, job: Job) -> tuple[Any, Any]:
    """`estimator` is an unfitted wrapper, or a dict of parameters."""
    params = dict(estimator if isinstance(estimator, dict) else estimator.get_params())
    named = params.get("cat_features") or []
    params = {name: value for name, value in params.items() if name not in _REPLACED}
    stated = [params.pop(name) for name in _ROUND_ALIASES if name in params]
    params |= {"use_best_model": False, "thread_count": job.threads}
    params["iterations"] = job.rounds or (stated or [MAX_ROUNDS])[0]
    # Left automatic, the rate follows the rounds, and a refit would not match its taper.
    params.setdefault("learning_rate", 0.1)
    params.setdefault("allow_writing_files", False)
    if not params.keys() & {"random_seed", "random_state"}:
        params["random_seed"] = job.seed
    if not params.keys() & {"verbose", "silent", "logging_level"}:
        params["logging_level"] = "Silent"
    texts = params.pop("text_features", None) or []

    def pool(rows: Rows) -> catboost.Pool:
        X, categorical, text = rows.X, list(named), list(texts)
        if is_pandas(X):
            categorical, text = (
                [X.columns.get_loc(c) if isinstance(c, str) else c for c in cs]
                for cs in (named, texts)
            )
            found = [i for i, dtype in enumerate(X.dtypes) if dtype.name == "category"]
            categorical = sorted({*categorical, *found} - set(text))
            X = with_plain_categories(X, categorical, text)
        options = {"cat_features": categorical, "text_features": text, "thread_count": job.threads}
        return catboost.Pool(X, rows.y, weight=rows.weight, **options)

    valid = pool(job.valid)
    callback = job.make_callback(valid)
    model = (catboost.CatBoostClassifier if job.classes else catboost.CatBoostRegressor)(**params)
    return model.fit(pool(job.train), eval_set=valid, callbacks=[callback]), callback
