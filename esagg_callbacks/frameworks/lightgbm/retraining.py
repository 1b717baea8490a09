"""Training afresh with the parameters that a LightGBM model's text records."""

from __future__ import annotations

from typing import Any

import numpy as np

from ...core.checks import Array
from ...core.loss.targets import Targets
from ...trees.protocol import Facts
from .library import lgb
from .model_text import ModelText

# What tied the run to its validation set, its files or its cluster.
OF_THE_RUN = (
    *("num_iterations", "early_stopping_round", "early_stopping_min_delta", "data", "valid"),
    *("categorical_feature", "label_column", "weight_column", "group_column", "ignore_column"),
    *("machines", "machine_list_filename", "num_machines", "tree_learner"),
)


def categorical_places(outline: ModelText) -> list[int]:
    infos = outline.header["feature_infos"].split(" ")
    declared = outline.parameters.get("categorical_feature", "").split(",")
    return [
        place
        for place, info in enumerate(infos)
        if (str(place) in declared if info == "none" else info[0] != "[")
    ]


def _parameters(outline: ModelText) -> dict[str, str]:
    """The text has 0 and 1 for the booleans, which LightGBM reads only as words."""
    typed = lgb.Booster(model_str=str(outline.with_trees(outline.trees[:1])))._get_loaded_param()
    return {
        name: str(typed[name]) if isinstance(typed.get(name), bool) else value
        for name, value in outline.parameters.items()
        if value and name not in OF_THE_RUN
    }


def retrain(
    outline: ModelText,
    facts: Facts,
    matrix: Any,
    targets: Targets,
    offset: Array | None,
    rounds: int,
    threads: int | None,
) -> ModelText:
    params = _parameters(outline) | {"metric": "None", "verbosity": "-1"}
    params["boosting"] = facts.extras.get("boosting") or params["boosting"]
    params["num_threads"] = str(threads or params["num_threads"])
    weight, loss = targets.weight, facts.objective.loss
    if loss is not None and (params["is_unbalance"], params["scale_pos_weight"]) == ("False", "1"):
        weight = loss.row_weights(targets)  # a wrapper's class_weight is no parameter
    data = lgb.Dataset(
        matrix,
        targets.relevance,
        weight=weight,
        group=None if targets.group is None else np.bincount(targets.group),
        init_score=None if offset is None else offset.ravel(order="F"),
        params=params | {"categorical_column": categorical_places(outline) or None},
    ).construct()
    booster = lgb.engine.train(params, data, rounds, keep_training_booster=True)
    fresh = ModelText.parse(booster.model_to_string())
    # The names and the pandas categories are the old model's, whose codes the rows were given in.
    head = fresh.head.replace(fresh.header["feature_names"], outline.header["feature_names"])
    return ModelText(head, fresh.trees, fresh.tail).with_categories(outline.categories)
