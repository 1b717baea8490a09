"""Training one member of an estimator's portfolio with LightGBM."""

from __future__ import annotations

import inspect
import re
import threading
from functools import cache, partial
from typing import Any

import numpy as np

from ...core.checks import Array
from ...trees.columns import Kind
from ...trees.training import MAX_ROUNDS, PREDICTING, Goal, Job, Rows, refuse_overrides
from .library import lgb

_ROUND_ALIASES = re.compile(
    r"n_estimators|n(um)?_(iter(ations?)?|trees?|(boost_)?rounds?)|nrounds|max_iter"
)
_STOPPING_ALIASES = re.compile(r"early_stopping(_rounds?)?|n_iter_no_change")
_OBJECTIVES = {"squared_error": "regression", "absolute_error": "regression_l1"}


def declared_kinds(estimator: Any, names: list[Any] | None) -> dict[int, Kind]:
    """None: a column that it is told to take as categorical already holds codes."""
    refuse_overrides(estimator, "lightgbm", PREDICTING)
    return {}


def lacks(estimator: Any, goal: Goal) -> str | None:
    boosting = "gbdt" if isinstance(estimator, dict) else estimator.boosting_type
    if len(goal.values) > 1 and boosting in ("dart", "rf"):
        return f"several quantiles need boosting_type='gbdt', not {boosting!r}"
    return None


def _parameters(goal: Goal) -> dict[str, Any]:
    params: dict[str, Any] = {"monotone_constraints": list(goal.monotone)} if goal.monotone else {}
    if goal.name is not None:
        params["objective"] = _OBJECTIVES.get(goal.name, goal.name)
    if goal.values:
        params["tweedie_variance_power" if goal.name == "tweedie" else "alpha"] = goal.values[0]
    return params


def _huber(threshold: float, margins: Array, rows: lgb.Dataset) -> tuple[Array, Array]:
    """As reweighted least squares. LightGBM's own moves by less than the threshold in a round."""
    residuals, weight = margins - rows.get_label(), rows.get_weight()
    sizes = np.abs(residuals)
    # Rows that are fitted by luck must not hold their leaves back.
    curvature = threshold / np.maximum(sizes, max(threshold, np.median(sizes)))
    scale = (1 if weight is None else weight) / curvature.mean()
    return scale * residuals.clip(-threshold, threshold), scale * curvature


@cache
def _encodes_eval_y() -> bool:
    """LightGBM 4.7 encodes the labels in `eval_set`, but not those in `eval_y`."""
    X, y = np.eye(2), np.array(["a", "b"])
    try:
        lgb.LGBMClassifier(n_estimators=1, n_jobs=1, verbose=-1).fit(X, y, eval_X=X, eval_y=y)
    except ValueError:
        return False
    return True


def fit_estimator(estimator: Any, job: Job) -> tuple[Any, Any]:
    """`estimator` is an unfitted wrapper, or a dict of parameters."""
    if isinstance(estimator, dict):
        return None, _train(estimator, job)
    given, callback = estimator.get_params(), job.make_callback()
    changes: dict[str, Any] = dict.fromkeys(filter(_STOPPING_ALIASES.fullmatch, given), 0)
    if job.rounds is not None:
        changes |= dict.fromkeys(filter(_ROUND_ALIASES.fullmatch, given), job.rounds)
    if given["random_state"] is None:
        changes["random_state"] = job.seed
    if not given.keys() & {"verbose", "verbosity"}:
        changes["verbose"] = -1
    estimator.set_params(n_jobs=job.threads, **changes | _parameters(job.goal))
    valid: dict[str, Any] = {"eval_set": [(job.valid.X, job.labels_of(job.valid))]}
    if "eval_X" in inspect.signature(estimator.fit).parameters:  # which deprecates eval_set
        y = job.labels_of(job.valid) if job.classes and _encodes_eval_y() else job.valid.y
        valid = {"eval_X": job.valid.X, "eval_y": y}
    if job.train.offset is not None:
        valid |= {"init_score": job.train.offset, "eval_init_score": [job.valid.offset]}
    estimator.fit(
        job.train.X,
        job.labels_of(job.train),
        sample_weight=job.train.weight,
        eval_sample_weight=None if job.valid.weight is None else [job.valid.weight],
        callbacks=[callback],
        **valid,
    )
    return None, callback


def _dataset(rows: Rows, max_bin: int, threads: int, reference: Any = None) -> lgb.Dataset:
    """Binned once for all members. Training changes a Dataset, so each thread has its own."""
    key = threading.get_ident(), max_bin, reference
    if key not in rows.cache:
        params = {"max_bin": max_bin, "min_data_in_bin": 1}
        # No member has smaller leaves, so columns that set apart a single row can be left out.
        params |= {"feature_pre_filter": True, "min_data_in_leaf": 2}
        params |= {"data_random_seed": 1, "num_threads": threads, "verbose": -1}
        dataset = lgb.Dataset(
            rows.X,
            rows.y,
            reference=reference,
            weight=rows.weight,
            init_score=rows.offset,
            params=params,
            free_raw_data=False,
        )
        # LightGBM would read the names back, and write them again for every member, one by one.
        dataset.get_feature_name = lambda: "auto"
        rows.cache[key] = dataset.construct()
    return rows.cache[key]


def _train(member: dict[str, Any], job: Job) -> Any:
    train = _dataset(job.train, member["max_bin"], job.threads)
    valid = _dataset(job.valid, member["max_bin"], job.threads, train)
    params = train.get_params() | member | _parameters(job.goal)
    params |= {"num_threads": job.threads, "seed": job.seed, "verbose": -1}
    params |= {"deterministic": True, "force_col_wise": True}
    if job.classes:
        # Without a cap, leaves of nearly pure nodes can grow without bound.
        params |= {"objective": "binary", "max_delta_step": 3}
    if job.classes > 2:
        params |= {"objective": "multiclass", "num_class": job.classes}
    if job.goal.objective is not None and job.goal.objective.link == "exp":
        params["max_delta_step"] = 3
    callback = job.make_callback(loss=job.goal.objective if job.goal.name == "huber" else None)
    if job.goal.name == "huber":
        params |= {"objective": partial(_huber, job.goal.values[0]), "metric": "None"}
    if job.rounds is not None:
        params["metric"] = "None"
    params["num_iterations"] = job.rounds or member.get("num_iterations", MAX_ROUNDS)
    # Kept as it is, since otherwise LightGBM writes out and reloads trees that may never be used.
    options = {"callbacks": [callback], "keep_training_booster": True}
    lgb.engine.train(params, train, valid_sets=[valid], **options).free_dataset()
    return callback
