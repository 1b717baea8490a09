"""How an XGBoost model was trained. Nothing else reads XGBoost's frames or private attributes."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import Any

import numpy as np

from ...callback.inspection import caller_locals, training_locals
from ...core.checkpoints.folds import FoldRows
from ...core.checks import Array
from ...core.threads import in_another_thread
from ...trees import Recipe, Rows
from ...trees.recipe import NOTE, OF_THE_ROWS
from ...trees.tables import is_sparse
from . import document
from .boosters import load_booster
from .features import missing_of, schema_of, with_recorded_categories
from .leaves import rate_of
from .library import xgb
from .scoring import Config, config_of, flattened, objective_of, outputs_of, uses_dropout

_ALIASES = ("eta", "lambda", "alpha", "min_split_loss")  # the configuration has both names
_REFUSED = {"lambdarank_unbiased": "1", "process_type": "update"}
_DEFAULT_RATE = 0.3
_SPLITTING = "nfold stratified folds seed shuffle"
_BASE = 2**20  # a row's number is written in two digits, which float32 holds exactly
_COMPARED_ROWS = 100
COLUMN_SAMPLING = ("colsample_bytree", "colsample_bylevel", "colsample_bynode")


def tree_settings(config: Config) -> Config:
    booster = config["gradient_booster"]
    return dict(booster.get("gbtree", booster))


def parameters_of(config: Config) -> dict[str, Any]:
    settings, booster = tree_settings(config), config["gradient_booster"]
    learner, model = config["learner_train_param"], config["learner_model_param"]
    params = settings["tree_train_param"] | flattened(config["objective"])
    params |= booster["dart_train_param"] if uses_dropout(config) else {}
    params |= {name: config["generic_param"][name] for name in ("seed", "seed_per_iteration")}
    # Where the user has set it, older releases only note that it was not estimated.
    intercept = learner if model["boost_from_average"] == "1" else model
    params |= {
        "tree_method": settings["gbtree_train_param"]["tree_method"],
        "process_type": settings["gbtree_train_param"]["process_type"],
        "booster": booster["name"],
        "objective": config["objective"]["name"],
        "num_parallel_tree": settings["gbtree_model_param"]["num_parallel_tree"],
        "num_class": model["num_class"].removeprefix("0"),
        "multi_strategy": learner["multi_strategy"],
        "base_score": intercept.get("base_score", ""),
    }
    return {k: v for k, v in params.items() if v not in ("", "()", "[]") and k not in _ALIASES}


def recipe_of(booster: xgb.Booster, config: Config, function: Any = None) -> Recipe:
    """What the configuration tells, if the booster has been trained in this process or pickled."""
    params, objective = parameters_of(config), objective_of(config, custom=callable(function))
    signs = list(map(int, re.findall(r"-?\d+", params.get("monotone_constraints", ""))))
    is_drawn_by_gradient = params.get("sampling_method") == "gradient_based"
    return Recipe(
        "xgboost",
        params,
        objective,
        outputs_of(config),
        schema_of(booster),
        objective.loss,
        monotone=signs if any(signs) else (),
        intact=0 if is_drawn_by_gradient else 1 if uses_dropout(config) else None,
        refused=[name for name, value in _REFUSED.items() if params.get(name) == value],
        unknown=OF_THE_ROWS | {"missing", "function"},
        function=function,
    )


def recipe_of_fitted(fitted: Any, booster: xgb.Booster, config: Config) -> Recipe:
    """Loading a file leaves only defaults in the configuration."""
    function = getattr(fitted, "objective", None)
    function = xgb.sklearn._objective_decorator(function) if callable(function) else None
    recipe = recipe_of(booster, config, function)
    if fitted is not booster:
        recipe = recipe.knowing(missing=missing_of([fitted]), function=function)
    planned, rounds = getattr(fitted, "n_estimators", None), booster.num_boosted_rounds()
    recipe = recipe.knowing(inherited=max(rounds - (planned or rounds), 0))
    own_metric = config["learner_train_param"]["disable_default_eval_metric"] == "0"
    is_loaded = own_metric and not config["metrics"]  # training leaves one, but so does `eval`
    if is_loaded or _is_as_loaded(booster, recipe):
        unknown = recipe.unknown | {"parameters", "monotone"}
        recipe = replace(recipe, parameters={} if is_loaded else recipe.parameters, unknown=unknown)
    elif (weights := getattr(fitted, "feature_weights", None)) is not None:
        recipe = recipe.with_parameters(feature_weights=np.asarray(weights, float).tolist())
    elif not hasattr(fitted, "feature_weights"):
        recipe = _without_unused_features(recipe, booster)
    return recipe.corrected_by(booster.attr(NOTE), rounds)


def _is_as_loaded(booster: xgb.Booster, recipe: Recipe) -> bool:
    rate = float(recipe.parameters["learning_rate"])
    if not np.isclose(rate, _DEFAULT_RATE) or not booster.num_boosted_rounds():
        return False
    loaded = load_booster(document.content_of(booster[:1]))
    return parameters_of(config_of(loaded)) == recipe.parameters


def _without_unused_features(recipe: Recipe, booster: xgb.Booster) -> Recipe:
    """A booster forgets `feature_weights`, so new trees keep off any column that they excluded."""
    if (share := min(float(recipe.parameters[name]) for name in COLUMN_SAMPLING)) == 1:
        return recipe
    columns = booster.feature_names or [f"f{place}" for place in range(recipe.schema.count)]
    used = np.isin(columns, list(booster.get_score())) * 1.0
    may_exclude = share <= used.mean() < 1
    return recipe.with_parameters(feature_weights=used.tolist()) if may_exclude else recipe


def with_rates(recipe: Recipe, content: bytes) -> Recipe:
    """The configuration has only the last round's rate, but the trees show each one's."""
    if "parameters" in recipe.unknown:
        return recipe
    forest = document.forest(document.read(content))
    trees = [forest["trees"][first] for first in forest["iteration_indptr"][:-1]]
    stated = float(recipe.parameters["learning_rate"])
    some = [rate_of(tree, recipe.parameters) for tree in trees[:: len(trees) // 3 + 1]]
    if not (np.abs(np.divide(some, stated) - 1) > 1e-3).any():
        return recipe
    rates = np.array([rate_of(tree, recipe.parameters) for tree in trees])
    filled = np.interp(range(len(rates)), np.flatnonzero(rates > 0), rates[rates > 0])
    return recipe.knowing(schedules={"learning_rate": filled.tolist()})


def told_by(recipe: Recipe, matrices: list[xgb.DMatrix]) -> Recipe:
    """With what only the rows' own containers know."""
    if (weights := matrices[0].get_float_info("feature_weights")).size:
        recipe = recipe.with_parameters(feature_weights=weights.tolist())
    missing = missing_of(matrices) if recipe.missing is None else None
    return recipe if missing is None else recipe.knowing(missing=missing)


def contents_of(data: xgb.DMatrix) -> Rows:
    def per_row(values: Any) -> Any:
        return values.reshape(data.num_row(), -1) if values.size else None

    y = per_row(data.get_label())
    if (lower := data.get_float_info("label_lower_bound")).size:
        y = np.column_stack([lower, data.get_float_info("label_upper_bound")])
    weight, sizes = data.get_weight(), np.diff(data.get_uint_info("group_ptr")).astype(int)
    group = np.repeat(np.arange(len(sizes)), sizes) if len(sizes) else None
    if group is not None and len(weight) == len(sizes):
        weight = weight[group]
    return Rows(data, y, weight if weight.size else None, per_row(data.get_base_margin()), group)


def running_call(is_cv: bool) -> dict[str, Any]:
    """The arguments of the `train` or `cv` that is running."""
    names = "params dtrain obj maximize callbacks custom_metric "
    names += f"metrics fpreproc {_SPLITTING}" if is_cv else "evals"
    return training_locals("xgboost.training", "train cv", names)


def wrapper_features(call: dict[str, Any], data: xgb.DMatrix) -> Any:
    """What the wrapper's `fit` was given for that matrix, if it has made this call."""
    fit = caller_locals("xgboost.sklearn", "fit", "X train_dmatrix eval_set") or {}
    if fit.get("train_dmatrix") is not call["dtrain"]:
        return None
    given = zip(call["evals"] or (), fit["eval_set"] or (), strict=False)
    own = fit["X"] if data is call["dtrain"] else None
    return next((pair[0] for (each, _), pair in given if each is data), own)


def recipe_of_run(
    booster: xgb.Booster, call: dict[str, Any], train: xgb.DMatrix, valid: xgb.DMatrix
) -> Recipe:
    """After its first round. `train` holds the rows of this booster's fold."""
    recipe = recipe_of(booster, config_of(booster), call["obj"] if callable(call["obj"]) else None)
    frame = wrapper_features(call, call["dtrain"])
    recipe = told_by(recipe, [call["dtrain"], valid])
    return replace(
        recipe,
        schema=with_recorded_categories(recipe.schema, frame),
        sparse=_is_sparse(frame, call["dtrain"]),
        weighted=bool((train.get_weight() != 1).any()),
        needs_offset=bool(train.get_base_margin().size),
        n_rows=train.num_row(),
        inherited=booster.num_boosted_rounds() - 1,
        unknown=frozenset(),
    )


def _is_sparse(X: Any, matrix: xgb.DMatrix) -> bool | None:
    """A DMatrix does not tell zeros that were left out from values that were missing."""
    if X is None:
        return False if matrix.num_nonmissing() == matrix.num_row() * matrix.num_col() else None
    if not is_sparse(X):
        return False
    return True if X.count_nonzero() == X.nnz else None


def splits_of(call: dict[str, Any]) -> list[tuple[Array, Array]]:
    """The training and validation rows of each fold, which `cv` keeps no record of.

    They come from the same call on rows that hold their own numbers.
    """
    data, splits = call["dtrain"], []
    digits = np.column_stack(np.divmod(np.arange(data.num_row()), _BASE))
    numbered = xgb.DMatrix(digits + 1.0, data.get_label() if data.get_label().size else None)
    if len(sizes := np.diff(data.get_uint_info("group_ptr"))):
        numbered.set_group(sizes)

    def note(train: xgb.DMatrix, valid: xgb.DMatrix, params: Any) -> tuple[Any, ...]:
        a, b = ((each.get_data().toarray().astype(int) - 1) @ [_BASE, 1] for each in (train, valid))
        splits.append((a, b))
        return train, valid, params

    state, options = np.random.get_state(), {name: call[name] for name in _SPLITTING.split()}
    in_another_thread(lambda: xgb.cv({}, numbered, 0, fpreproc=note, as_pandas=False, **options))
    np.random.set_state(state)  # which cv reseeds
    return splits


def fold_rows(call: dict[str, Any], splits: list[tuple[Array, Array]], sets: list[Any]) -> FoldRows:
    """`sets` are the validation matrices, against which the `splits` are checked."""
    data = call["dtrain"]

    def head(matrix: xgb.DMatrix, rows: Array) -> Any:
        return matrix.slice(rows[:_COMPARED_ROWS], allow_groups=True).get_data()

    def holds(valid: xgb.DMatrix, rows: Array) -> bool:
        if valid.num_row() != len(rows):
            return False
        if call["fpreproc"] is None:
            return not (head(data, rows) != head(valid, np.arange(len(rows)))).nnz
        labels = data.get_label().reshape(data.num_row(), -1)  # it may have changed the features
        return np.array_equal(labels[rows].ravel(), valid.get_label().ravel())

    places = [rows for _, rows in splits]
    return FoldRows(places if all(map(holds, sets, places)) else None, data.num_row())
