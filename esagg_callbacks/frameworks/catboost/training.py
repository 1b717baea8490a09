"""Training one member of an estimator's portfolio with CatBoost."""

from __future__ import annotations

from typing import Any

from ...trees.columns import Kind
from ...trees.training import MAX_ROUNDS, PREDICTING, Goal, Job, Rows, refuse_overrides
from .features import ARGUMENTS, pool_arguments
from .library import catboost

_ROUND_ALIASES = ("iterations", "n_estimators", "num_boost_round", "num_trees")
_REPLACED = ("early_stopping_rounds", "od_type", "od_wait", "od_pval", *ARGUMENTS.values())
_OBJECTIVES = {
    "squared_error": "RMSE",
    "absolute_error": "MAE",
    "huber": "Huber:delta=",
    "quantile": "Quantile:alpha=",
    "poisson": "Poisson",
    "tweedie": "Tweedie:variance_power=",
}


def declared_kinds(estimator: Any, names: list[Any] | None) -> dict[int, Kind]:
    refuse_overrides(estimator, "catboost", ("fit", *PREDICTING))
    kinds = {}
    for kind, argument in ARGUMENTS.items():
        listed = estimator.get_params().get(argument)
        for column in () if listed is None else listed:
            if isinstance(column, str) and column not in (names or []):
                raise ValueError(f"{argument} names {column!r}, which is not a column of X.")
            kinds[(names or []).index(column) if isinstance(column, str) else int(column)] = kind
    return kinds


def lacks(estimator: Any, goal: Goal) -> str | None:
    params = estimator if isinstance(estimator, dict) else estimator.get_params()
    if goal.has_offset and len(goal.values) > 1:
        return "it takes no offset for several quantiles"
    if goal.monotone and (
        params.get("class_names") or isinstance(params.get("class_weights"), dict)
    ):
        return "its own class order could turn monotone_constraints around. Use class_weight="
    return None if goal.name in (None, *_OBJECTIVES) else f"it has no objective {goal.name!r}"


def _with_goal(params: dict[str, Any], goal: Goal) -> dict[str, Any]:
    if goal.monotone:
        params = {"model_shrink_rate": 0} | params | {"monotone_constraints": list(goal.monotone)}
    if goal.name is not None:
        name = "Multi" * (len(goal.values) > 1) + _OBJECTIVES[goal.name]
        params.pop("objective", None)
        params["loss_function"] = name + ",".join(map(repr, goal.values))
    return params


def fit_estimator(estimator: Any, job: Job) -> tuple[Any, Any]:
    """`estimator` is an unfitted wrapper, or a dict of parameters."""
    params = dict(estimator if isinstance(estimator, dict) else estimator.get_params())
    params = {name: value for name, value in params.items() if name not in _REPLACED}
    params = _with_goal(params, job.goal)
    stated = [params.pop(name) for name in _ROUND_ALIASES if name in params]
    params |= {"use_best_model": False, "thread_count": job.threads}
    params["iterations"] = job.rounds or (stated or [MAX_ROUNDS])[0]
    if job.rounds and isinstance(estimator, dict):
        params["metric_period"] = job.rounds  # else each round copies all the scores so far
    # Left automatic, the rate follows the rounds, and a refit would not match its taper.
    params["learning_rate"] = params.pop("eta", params.get("learning_rate", 0.1))
    if "class_weights" not in params:  # the estimator has counted the classes
        params.pop("classes_count", None)
    params.setdefault("allow_writing_files", False)
    if not params.keys() & {"random_seed", "random_state"}:
        params["random_seed"] = job.seed
    if not params.keys() & {"verbose", "silent", "logging_level"}:
        params["logging_level"] = "Silent"

    def pool(rows: Rows) -> catboost.Pool:
        options = {
            "weight": rows.weight,
            "baseline": job.offset_of(rows),
            "thread_count": job.threads,
        }
        y = job.labels_of(rows)
        if y.dtype == bool and catboost.__version__ == "1.2":  # which reads False back as True
            y = y.astype(str)
        return catboost.Pool(rows.X, y, **options, **pool_arguments(job.schema))

    valid = pool(job.valid)
    callback = job.make_callback(valid)
    model = (catboost.CatBoostClassifier if job.classes else catboost.CatBoostRegressor)(**params)
    return model.fit(pool(job.train), eval_set=valid, callbacks=[callback]), callback
