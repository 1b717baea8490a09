"""How a CatBoost model was trained. Nothing else reads CatBoost's frames or private attributes."""

from __future__ import annotations

import json
from dataclasses import replace
from typing import Any

import numpy as np

from ...callback.inspection import training_locals
from ...core.checks import flat_column
from ...trees import Recipe, Rows
from ...trees.recipe import NOTE, OF_THE_ROWS
from ...trees.tables import is_pandas
from .features import schema_of, with_spellings_of
from .library import catboost
from .scoring import CUSTOM, described, objective_of

# What tied a run to its validation set, its files or its log. All others are kept.
HARMLESS = (
    *("iterations", "od_type", "od_wait", "od_pval", "use_best_model", "best_model_min_trees"),
    *("eval_metric", "custom_metric", "eval_fraction", "metric_period", "callbacks", "name"),
    *("verbose", "logging_level", "allow_writing_files", "train_dir", "output_borders"),
    *("save_snapshot", "snapshot_file", "snapshot_interval"),
)


def serialized(model: catboost.CatBoost) -> bytes:
    return bytes(model._serialize_model())


def is_symmetric(model: catboost.CatBoost) -> bool:
    return bool(model._object._is_oblivious())


def leaf_size(model: catboost.CatBoost) -> int:
    return len(model.get_leaf_values()) // int(model.get_tree_leaf_counts().sum())


def recipe_of(model: catboost.CatBoost, resolved: dict[str, Any], is_sum: bool) -> Recipe:
    objective, metadata = objective_of(resolved), model.get_metadata()
    labels = np.array(np.asarray(model.classes_).tolist())
    # With classes_count, a class that training lacked has an output but no leaf values.
    outputs = len(labels) if objective.task == "multiclass" else leaf_size(model)
    if objective.name == "custom" and len(labels):
        objective = replace(objective, task="multiclass" if outputs > 1 else "binary")
    coded = objective.task in ("binary", "multiclass") and len(labels) == max(outputs, 2)
    coded &= objective.name != "CrossEntropy" and "target_border" not in resolved
    given = json.loads(metadata["params"]).get("flat_params", {})
    params = {name: value for name, value in given.items() if name not in HARMLESS}
    # Left automatic, these would follow the rounds and the rows.
    params |= {key: resolved[key] for key in ("loss_function", "learning_rate") if key in resolved}
    if coded:
        params["class_names"] = list(range(len(labels)))  # as places among the model's labels
    signs = resolved.get("monotone_constraints") or {}
    schema = replace(schema_of(model), labels=labels if coded else None)
    signs = signs if isinstance(signs, dict) else {str(k): sign for k, sign in enumerate(signs)}
    recipe = Recipe(
        "catboost",
        params,
        objective,
        outputs,
        schema,
        objective.loss,
        monotone=[signs.get(str(k), 0) for k in range(schema.count)] if any(signs.values()) else (),
        inherited=0 if is_sum else max(model.tree_count_ - resolved.get("iterations", 0), 0),
        intact=0 if is_sum else 1 if resolved.get("model_shrink_rate") else None,
        unknown=OF_THE_ROWS | (set() if given else {"parameters"}),
    )
    return recipe.corrected_by(metadata.get(NOTE), model.tree_count_)


def function_of(fitted: catboost.CatBoost) -> Any:
    """A custom objective, which only the estimator itself holds."""
    objective = (params := fitted.get_params()).get("loss_function", params.get("objective"))
    return objective if described(objective or "") == CUSTOM else None


def contents_of(pool: catboost.Pool) -> Rows:
    """A Pool does not tell weights of 1 from none."""
    baseline, weight = np.asarray(pool.get_baseline(), dtype=float), np.asarray(pool.get_weight())
    y = np.asarray(pool.get_label()) if pool.has_label() else None
    offset = flat_column(baseline) if baseline.size else None
    return Rows(pool, y, None if (weight == 1).all() else weight, offset, pool.get_group_id_hash())


def refused_in(pool: catboost.Pool) -> list[str]:
    """A Pool does not show its pairs, which may say something else than its labels."""
    return ["explicit pairs"] if pool.num_pairs() else []


def running_call() -> tuple[dict[str, Any], dict[str, Any]]:
    """The arguments of the `fit` that is running, and the facts that only its rows show."""
    call = training_locals("catboost.core", "_train", "self params train_pool test_pool init_model")
    train, given = call["train_pool"], training_locals("catboost.core", "_fit", "X")["X"]
    schema = schema_of(train)
    if is_pandas(given) or isinstance(given, list | np.ndarray):
        schema = with_spellings_of(schema, given)
    return call, {
        "schema": schema,
        "weighted": bool(np.not_equal(train.get_weight(), 1).any()),
        "needs_offset": bool(np.size(train.get_baseline())),
        "n_rows": train.num_row(),
        "refused": refused_in(train),
        "inherited": call["init_model"].tree_count_ if call["init_model"] else 0,
    }
