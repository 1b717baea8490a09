"""Training with CatBoost."""

from __future__ import annotations

import copy
from dataclasses import replace
from typing import Any

import numpy as np

from ...exceptions import UnsupportedError
from ...trees import Recipe, Rows, Setup
from ...trees.columns import Kind
from ...trees.tables import is_pandas
from ...trees.trainer import MAX_ROUNDS, PREDICTING, NothingToLearnError, refuse_overrides
from .features import ARGUMENTS, pool_arguments
from .grower import CatBoostGrower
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
_NO_SPLIT = "no column varies among its training rows"
_CAUSES = {
    "All train targets are equal": "all of its training rows have the same label",
    "All features are either constant": _NO_SPLIT,
}
_BY_TASK = {"regression": "RMSE", "binary": "Logloss", "multiclass": "MultiClass"}


grower = CatBoostGrower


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


def planned(member: Recipe, seed: int) -> Recipe:
    given = member.wrapper.get_params() if member.wrapper else member.parameters
    name = member.loss and member.loss.name
    params = {key: value for key, value in given.items() if key not in _REPLACED}
    if member.needs_offset and len(member.levels) > 1:
        raise UnsupportedError("it takes no offset for several quantiles")
    if member.monotone:
        if params.get("class_names") or isinstance(params.get("class_weights"), dict):
            raise UnsupportedError(
                "its own class order could turn monotone_constraints around. Use class_weight="
            )
        params = {"model_shrink_rate": 0} | params | {"monotone_constraints": list(member.monotone)}
    if name and name not in _OBJECTIVES:
        raise UnsupportedError(f"it has no objective {name!r}")
    params.setdefault("loss_function", params.pop("objective", _BY_TASK[member.objective.task]))
    if name:
        several = "Multi" * (len(member.levels) > 1)
        levels = getattr(member.loss_as_trained, "parameters", ())
        params["loss_function"] = several + _OBJECTIVES[name] + ",".join(map(repr, levels))
    stated = [params.pop(alias) for alias in _ROUND_ALIASES if alias in params]
    # Left automatic, the rate follows the rounds, and a refit would not match its taper.
    params["learning_rate"] = params.pop("eta", params.get("learning_rate", 0.1))
    if "class_weights" not in params:  # the estimator has counted the classes
        params.pop("classes_count", None)
    if not params.keys() & {"random_seed", "random_state"}:
        params["random_seed"] = seed
    return replace(member, parameters=params, rounds=(stated or [member.rounds or MAX_ROUNDS])[0])


def quiet(recipe: Recipe, rounds: int, threads: int | None) -> dict[str, Any]:
    """The parameters of a run that keeps all its rounds, and neither prints nor writes unasked."""
    params = {"allow_writing_files": False, **recipe.parameters}
    params |= {"iterations": rounds, "use_best_model": False}
    if not params.keys() & {"verbose", "silent", "logging_level"}:
        params["logging_level"] = "Silent"
    return params | ({"thread_count": threads} if threads else {})


def train(recipe: Recipe, rows: Rows, rounds: int, setup: Setup) -> Any:
    params = copy.deepcopy(quiet(recipe, rounds, setup.threads))
    if recipe.wrapper is None:
        params.pop("target_border", None)  # reading the rows has applied it
    if recipe.function is not None:  # which needs a metric
        params |= {"loss_function": recipe.function, "eval_metric": _BY_TASK[recipe.objective.task]}
    if not setup.is_scored and recipe.wrapper is None:
        params["metric_period"] = rounds  # else each round copies all the scores so far

    def pool(rows: Rows) -> catboost.Pool:
        y = np.where(np.isinf(rows.y), -1, rows.y)  # as SurvivalAft writes an open end
        if recipe.labels is not None:
            y = y.astype(int) if recipe.wrapper is None else recipe.labels[y]
        if y.dtype == bool and catboost.__version__ == "1.2":  # which reads False back as True
            y = y.astype(str)
        names = None if is_pandas(rows.X) else recipe.schema.names
        return catboost.Pool(
            rows.X,
            y,
            weight=rows.sample_weight,
            group_id=rows.group,
            baseline=rows.offset,
            feature_names=names and list(names),
            thread_count=setup.threads or -1,
            **pool_arguments(recipe.schema),
        )

    valid = setup.valid and pool(setup.valid)
    callbacks = setup.valid and [setup.make_callback(valid)]
    model = catboost.CatBoost(params)
    try:
        model.fit(pool(rows), eval_set=valid, callbacks=callbacks, init_model=setup.start)
    except catboost.CatBoostError as error:
        if cause := next((ours for theirs, ours in _CAUSES.items() if theirs in str(error)), None):
            raise NothingToLearnError(f"CatBoost cannot train, since {cause}.") from None
        raise
    if model.get_tree_leaf_counts().max(initial=1) == 1:  # such a model cannot be edited
        raise NothingToLearnError(f"CatBoost cannot train, since {_NO_SPLIT}.")
    return model
