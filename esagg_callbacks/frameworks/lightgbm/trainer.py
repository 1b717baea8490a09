"""Training with LightGBM."""

from __future__ import annotations

import copy
import inspect
import threading
from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from ...core.checks import Array
from ...core.loss import Objective
from ...exceptions import UnsupportedError
from ...trees import Recipe, Rows, Setup
from ...trees.columns import Kind
from ...trees.tables import is_sparse
from ...trees.trainer import MAX_ROUNDS, PREDICTING, at_round, refuse_overrides
from .capture import canonical, typed
from .features import accepted_names
from .grower import LightGBMGrower
from .library import lgb
from .scoring import dataset_of
from .trees import LightGBMTrees

_OBJECTIVES = {"squared_error": "regression", "absolute_error": "regression_l1"}


grower = LightGBMGrower


def declared_kinds(estimator: Any, names: list[Any] | None) -> dict[int, Kind]:
    """None: a column that it is told to take as categorical already holds codes."""
    refuse_overrides(estimator, "lightgbm", PREDICTING)
    return {}


def planned(member: Recipe, seed: int) -> Recipe:
    loss, given = member.loss, canonical(member.wrapper.get_params() if member.wrapper else {})
    if len(member.levels) > 1 and given.get("boosting") in ("dart", "rf"):
        raise UnsupportedError(
            f"several quantiles need boosting_type='gbdt', not {given['boosting']!r}"
        )
    job: dict[str, Any] = {"monotone_constraints": list(member.monotone)} if member.monotone else {}
    if loss is not None:
        job["objective"] = _OBJECTIVES.get(loss.name, loss.name)
    if member.levels:
        name = "tweedie_variance_power" if job["objective"] == "tweedie" else "alpha"
        job[name] = member.levels[0]
    if member.wrapper is not None:
        job |= {"seed": seed} if given["seed"] is None else {}
        job |= {"early_stopping_round": 0} if "early_stopping_round" in given else {}
        job["verbosity"] = given.get("verbosity", -1)
        return replace(member, parameters=job, rounds=given["num_iterations"] or MAX_ROUNDS)
    job |= {"seed": seed, "deterministic": True, "force_col_wise": True}
    if member.classes is not None:
        job |= {"objective": member.objective.task, "num_class": member.outputs}
    if member.classes is not None or (loss is not None and loss.link == "exp"):
        job["max_delta_step"] = 3  # without a cap, leaves of nearly pure nodes grow without bound
    if loss is not None and loss.name == "huber":
        member = replace(member, function=partial(_huber, member.levels[0] / member.unit))
    return member.with_parameters(**job)


def _huber(threshold: float, margins: Array, rows: lgb.Dataset) -> tuple[Array, Array]:
    """As reweighted least squares. LightGBM's own moves by less than the threshold in a round."""
    residuals, weight = margins - rows.get_label(), rows.get_weight()
    sizes = np.abs(residuals)
    # Rows that are fitted by luck must not hold their leaves back.
    curvature = threshold / np.maximum(sizes, max(threshold, np.median(sizes)))
    scale = (1 if weight is None else weight) / curvature.mean()
    return scale * residuals.clip(-threshold, threshold), scale * curvature


def train(recipe: Recipe, rows: Rows, rounds: int, setup: Setup) -> Any:
    callbacks = [setup.make_callback()] if setup.valid else []
    if recipe.wrapper is not None:
        return _fit(recipe, rows, rounds, setup, callbacks)
    params = typed(recipe) | {"verbosity": -1}
    for name, path in params.items():
        if name.endswith("_filename") and not Path(str(path)).exists():  # LightGBM would do without
            raise UnsupportedError(
                f"New trees need the model's {name}, {path!r}, which is gone. Put the file back, "
                "or pass new_trees=False."
            )
    params |= {"num_threads": setup.threads} if setup.threads else {}
    params |= {"objective": recipe.function} if recipe.function else {}
    params |= {"metric": "None"} if recipe.function or not setup.is_scored else {}
    data = _dataset(rows, params, setup, None, _names(recipe, rows))
    valid = [_dataset(setup.valid, params, setup, data)] if setup.valid else []
    params.pop("categorical_feature", None)  # which only a Dataset takes
    if changing := {name: partial(at_round, each) for name, each in recipe.schedules.items()}:
        callbacks.append(lgb.reset_parameter(**changing))
    # Kept as it is, since otherwise LightGBM writes out and reloads trees that may never be used.
    options = {"callbacks": callbacks, "keep_training_booster": True, "init_model": setup.start}
    booster = lgb.engine.train(data.get_params() | params, data, rounds, valid, **options)
    return booster.free_dataset()


def _names(recipe: Recipe, rows: Rows) -> Any:
    """Of a frame that has become a sparse matrix."""
    return accepted_names(recipe.schema) if is_sparse(rows.X) and recipe.schema.names else "auto"


def _dataset(
    rows: Rows, params: dict[str, Any], setup: Setup, like: Any, names: Any = "auto"
) -> lgb.Dataset:
    places = params.get("categorical_feature") or "auto"
    options = {"reference": like, "categorical_feature": places, "free_raw_data": False}
    options["feature_name"] = names
    if setup.binned is None:
        return dataset_of(rows, **options)
    # Training changes a Dataset, so each thread has its own.
    key = threading.get_ident(), id(rows.X), params["max_bin"], like
    if key not in setup.binned:
        shared = {name: params[name] for name in ("max_bin", "num_threads", "verbosity")}
        # No member has smaller leaves, so columns that set apart a single row can be left out.
        shared |= {"feature_pre_filter": True, "min_data_in_leaf": 2}
        shared |= {"min_data_in_bin": 1, "data_random_seed": 1}
        made = dataset_of(rows, params=shared, **options)
        # LightGBM would read the names back, and write them again for every member, one by one.
        made.get_feature_name = lambda: "auto"
        setup.binned[key] = made.construct()
    return setup.binned[key]


@cache
def _encodes_eval_y() -> bool:
    """LightGBM 4.7 encodes the labels in `eval_set`, but not those in `eval_y`."""
    X, y = np.eye(2), np.array(["a", "b"])
    try:
        lgb.LGBMClassifier(n_estimators=1, n_jobs=1, verbose=-1).fit(X, y, eval_X=X, eval_y=y)
    except ValueError:
        return False
    return True


def _fit(recipe: Recipe, rows: Rows, rounds: int, setup: Setup, callbacks: list[Any]) -> Any:
    """Our parameters replace the wrapper's own, under whichever alias it has them."""
    wrapper, labels, valid = copy.deepcopy(recipe.wrapper), recipe.labels, setup.valid
    ours = {**recipe.parameters, "num_iterations": rounds, "num_threads": setup.threads}
    given = {name: next(iter(canonical({name: 0}))) for name in wrapper.get_params()}
    aliased = {name: ours[main] for name, main in given.items() if main in ours}
    wrapper.set_params(**aliased, **{k: v for k, v in ours.items() if k not in given.values()})
    options: dict[str, Any] = {"sample_weight": rows.sample_weight, "init_score": rows.offset}
    options |= {"feature_name": names} if (names := _names(recipe, rows)) != "auto" else {}
    if valid is not None:
        y = valid.y if labels is None else labels[valid.y]
        options |= {"eval_sample_weight": [valid.sample_weight], "eval_init_score": [valid.offset]}
        if "eval_X" in inspect.signature(wrapper.fit).parameters:  # which deprecates eval_set
            numbered = labels is None or not _encodes_eval_y()
            options |= {"eval_X": valid.X, "eval_y": valid.y if numbered else y}
        else:
            options["eval_set"] = [(valid.X, y)]
    y = rows.y if labels is None else labels[rows.y]
    wrapper.fit(rows.X, y, callbacks=callbacks, **options)
    return wrapper


def by_output(recipe: Recipe) -> list[Recipe]:
    """LightGBM trains one quantile, or one output of a regression, in a run."""
    if recipe.outputs == 1 or recipe.loss is None or recipe.loss.traits.on_classes:
        return [recipe]
    single = replace(recipe, outputs=1)
    return [single.with_parameters(alpha=a) for a in recipe.levels] or [single] * recipe.outputs


def side_by_side(parts: Sequence[LightGBMTrees], whole: Recipe) -> LightGBMTrees:
    """One model with an output for each. One that has fewer rounds stays at its last."""
    text = parts[0].text.with_outputs([each.text.trees for each in parts])
    objective = Objective("custom", loss=whole.loss)
    recipe = replace(parts[0].recipe, objective=objective, loss=whole.loss, outputs=len(parts))
    return LightGBMTrees(text, recipe)
