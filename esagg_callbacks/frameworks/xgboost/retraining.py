"""The parameters of an XGBoost run, which its model file lacks, and training afresh with them."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...core.checks import Array
from ...core.loss.targets import Targets
from ...trees.tables import stacked
from .library import xgb
from .scoring import Config, flattened, uses_dropout


def tree_settings(config: Config) -> Config:
    booster: Config = config["gradient_booster"]
    return dict(booster.get("gbtree", booster))


def was_loaded(config: Config) -> bool:
    """Training leaves a metric in the configuration. Loading a file leaves only defaults."""
    own_metric = config["learner_train_param"]["disable_default_eval_metric"] == "0"
    return own_metric and not config["metrics"]


def parameters_of(config: Config) -> str:
    """As JSON text."""
    settings, booster = tree_settings(config), config["gradient_booster"]
    params = settings["tree_train_param"] | flattened(config["objective"])
    if uses_dropout(config):
        params |= booster["dart_train_param"]
    params |= {
        "booster": booster["name"],
        "objective": config["objective"]["name"],
        "tree_method": settings["gbtree_train_param"]["tree_method"],
        "num_parallel_tree": settings["gbtree_model_param"]["num_parallel_tree"],
        "multi_strategy": config["learner_train_param"]["multi_strategy"],
        "seed": config["generic_param"]["seed"],
    }
    return json.dumps({name: value for name, value in params.items() if value not in ("", "()")})


def joined_matrix(parts: Sequence[xgb.DMatrix], like: xgb.Booster) -> xgb.DMatrix:
    # What `get_data` leaves out is missing, whatever stood for that in the user's rows.
    matrix = stacked([part.get_data() for part in parts])
    names: dict[str, Any] = {
        "feature_names": like.feature_names,
        "feature_types": like.feature_types,
    }
    return xgb.DMatrix(matrix, enable_categorical=True, **names)


def retrain(
    params: dict[str, Any], data: xgb.DMatrix, targets: Targets, offset: Array | None, rounds: int
) -> xgb.Booster:
    weight = targets.weight
    if params["objective"] == "survival:aft":
        data.set_info(label_lower_bound=targets.y[:, 0], label_upper_bound=targets.y[:, 1])
    else:
        data.set_label(targets.y)
    if targets.group is not None:
        data.set_group(sizes := np.bincount(targets.group))
        weight = None if weight is None else np.bincount(targets.group, weight) / sizes
    data.set_info(weight=weight, base_margin=offset)
    return xgb.train(params | {"validate_parameters": False}, data, rounds)
