"""The parameters of an XGBoost run, which its model file lacks, and training afresh with them."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...core.checks import Array
from ...core.loss.targets import Targets
from ...trees.tables import stacked
from . import binary, document
from .boosters import load_booster
from .library import xgb
from .scoring import Config, config_of, flattened, uses_dropout

_DEFAULT_RATE, _DEFAULT_PENALTY = 0.3, 1


def tree_settings(config: Config) -> Config:
    booster: Config = config["gradient_booster"]
    return dict(booster.get("gbtree", booster))


def unknown_settings(booster: xgb.Booster, config: Config) -> tuple[str, ...]:
    """Which of them the configuration may misstate: loading a file leaves only defaults in it."""
    own_metric = config["learner_train_param"]["disable_default_eval_metric"] == "0"
    if own_metric and not config["metrics"]:  # training leaves one, but so does `eval`
        return "monotone", "parameters"
    rate = float(tree_settings(config)["tree_train_param"]["eta"])
    if not np.isclose(rate, _DEFAULT_RATE) or not booster.num_boosted_rounds():
        return ()
    first = document.content_of(booster[:1])
    if parameters_of(config_of(load_booster(first))) != parameters_of(config):
        return ()
    forest = document.forest(document.read(first))
    if forest["trees"][0].leaf_size > 1:
        return ("monotone",)
    rate /= int(forest["gbtree_model_param"]["num_parallel_tree"])
    return ("monotone",) if _grown_at(rate, forest["trees"][0]) else ("monotone", "parameters")


def _grown_at(rate: float, tree: binary.Tree) -> bool:
    """Two leaves' gradients add up to their parent's, which shows the rate and the penalty."""
    left, right = tree["left_children"], tree["right_children"]
    parents = np.flatnonzero((left > 0) & (left[left] < 0) & (left[right] < 0))
    mass = tree["sum_hessian"].astype(float) + _DEFAULT_PENALTY
    expected = (rate * mass * tree["base_weights"])[parents]
    # Releases and objectives differ in which of the two holds a leaf's step as it was grown.
    steps = [mass * tree[name] for name in ("split_conditions", "base_weights")]
    found = [each[left[parents]] + each[right[parents]] for each in steps]
    # One pair is enough, since others may have been clipped.
    return not len(parents) or bool(np.isclose(found, expected, rtol=1e-4, atol=0).any())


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
    return xgb.training.train(params | {"validate_parameters": False}, data, rounds)
