"""Training with XGBoost."""

import copy
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ...exceptions import UnsupportedError
from ...trees import Recipe, Rows, Setup
from ...trees.columns import Kind
from ...trees.tables import is_pandas
from ...trees.trainer import MAX_ROUNDS, PREDICTING, refuse_overrides
from . import binary, document
from .grower import XGBoostGrower
from .library import xgb
from .scoring import matrix_of

_FAR = 100  # spreads between the labels and 0, beyond which float32 begins to blur them
_OBJECTIVES = {
    "squared_error": "reg:squarederror",
    "absolute_error": "reg:absoluteerror",
    "quantile": "reg:quantileerror",
    "poisson": "count:poisson",
    "gamma": "reg:gamma",
    "tweedie": "reg:tweedie",
}


grower = XGBoostGrower


def declared_kinds(estimator: Any, names: list[Any] | None) -> dict[int, Kind]:
    """None: a column that it is told to take as categorical already holds codes."""
    refuse_overrides(estimator, "xgboost", PREDICTING)
    return {}


def planned(member: Recipe, seed: int) -> Recipe:
    name, wrapper = member.loss and member.loss.name, member.wrapper
    if abs(member.centre) > _FAR * member.unit:
        raise UnsupportedError("it adds up its trees in float32")
    if name and name not in _OBJECTIVES:
        raise UnsupportedError(f"it has no objective {name!r}")
    signs = tuple(member.monotone)
    job: dict[str, Any] = {"monotone_constraints": signs} if signs else {}
    if name:
        job["objective"] = _OBJECTIVES[name]
    if name == "quantile":
        job["quantile_alpha"] = np.array(member.levels)
    elif name == "tweedie":
        job["tweedie_variance_power"] = member.levels[0]
    if wrapper is not None:
        job |= {"random_state": seed} if wrapper.random_state is None else {}
        return replace(member, parameters=job, rounds=wrapper.n_estimators or MAX_ROUNDS)
    if member.objective.task == "multiclass":
        job |= {"objective": "multi:softprob", "num_class": member.outputs}
    elif member.objective.task == "binary":
        job["objective"] = "binary:logistic"
    return member.with_parameters(**job, seed=seed)


def scheduled(recipe: Recipe) -> dict[str, Any]:
    """A wrapper's arguments for the rates."""
    if not (rates := list(recipe.schedules.get("learning_rate", ()))):
        return {}
    is_late = "before_iteration" not in vars(xgb.callback.LearningRateScheduler)  # by a round
    later = partial(np.take, rates[is_late:] or rates, mode="clip")  # which pickles without us
    return {"learning_rate": rates[0], "callbacks": [xgb.callback.LearningRateScheduler(later)]}


def train(recipe: Recipe, rows: Rows, rounds: int, setup: Setup) -> Any:
    callbacks = [setup.make_callback()] if setup.valid else []
    if recipe.wrapper is not None:
        return _fit(recipe, rows, rounds, setup, callbacks)
    params = {**recipe.parameters, **scheduled(recipe), "validate_parameters": False}
    params |= {"nthread": setup.threads} if setup.threads else {}
    options: dict[str, Any] = {"missing": recipe.missing, "nthread": setup.threads}
    options["enable_categorical"] = True
    options["feature_weights"] = params.pop("feature_weights", None)
    if not is_pandas(rows.X) and (places := recipe.schema.places("category")):
        options["feature_types"] = ["qc"[p in places] for p in range(recipe.schema.count)]
    if (start := setup.start) is not None:  # it is to take the categories' codes, as the rows do
        options["feature_names"] = start.feature_names
        model = document.read(document.content_of(start))
        document.forest(model).pop("cats", None)
        start = bytearray(binary.dumps(model))
    is_interval = params.get("objective") == "survival:aft"
    data = matrix_of(rows, is_interval, **options)
    evals = [(matrix_of(setup.valid, is_interval, **options), "valid")] if setup.valid else None
    callbacks += params.pop("callbacks", [])
    run = {"evals": evals, "obj": recipe.function, "xgb_model": start, "callbacks": callbacks}
    return xgb.training.train(params, data, rounds, verbose_eval=False, **run)


def _fit(recipe: Recipe, rows: Rows, rounds: int, setup: Setup, callbacks: list[Any]) -> Any:
    """XGBoost takes only classes that are numbered from 0."""
    wrapper, valid = copy.deepcopy(recipe.wrapper), setup.valid
    wrapper.set_params(
        n_estimators=rounds,
        callbacks=[*(wrapper.callbacks or []), *callbacks],
        # Out of reach, but still there to tell the direction of a metric function.
        early_stopping_rounds=valid and wrapper.early_stopping_rounds and rounds + 1,
        enable_categorical=wrapper.enable_categorical or bool(recipe.schema.places("category")),
        n_jobs=setup.threads,
        **recipe.parameters,
    )
    options = {"sample_weight": rows.sample_weight, "base_margin": rows.offset, "verbose": False}
    if valid is not None:
        options["eval_set"], options["base_margin_eval_set"] = [(valid.X, valid.y)], [valid.offset]
        options["sample_weight_eval_set"] = [valid.sample_weight]
    wrapper.fit(rows.X, rows.y, **options)
    return wrapper
