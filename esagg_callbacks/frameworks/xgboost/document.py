"""XGBoost's JSON model, edited in place: slicing a booster can lose its category encoder."""

from __future__ import annotations

import json
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np

from ...core.checks import Array
from .library import xgb

Document = dict[str, Any]
BLEND_MARK, LABELS = "esagg_blend", "esagg_labels"  # attributes of a booster


def read(booster: xgb.Booster) -> Document:
    """The model with DART's weights moved into its leaves, and no trace of early stopping."""
    document: Document = json.loads(booster.save_raw("json"))
    learner = document["learner"]
    outer = learner["gradient_booster"]
    inner = learner["gradient_booster"] = outer.get("gbtree", outer)
    weights = outer.pop("weight_drop", None) or inner["model"].pop("weight_drop", [])
    for tree, weight in zip(inner["model"]["trees"], weights, strict=False):
        scale_tree(tree, weight)
    for stale in ("best_iteration", "best_score", "best_ntree_limit", BLEND_MARK):
        learner["attributes"].pop(stale, None)
    return document


def write(document: Document) -> bytes:
    return json.dumps(document, ensure_ascii=False, separators=(",", ":")).encode()


def dart_weights(booster: xgb.Booster) -> Array | None:
    """The weight of each tree, in a row for each round, without parsing the trees."""
    _, found, rest = bytes(booster.save_raw("json")).rpartition(b'"weight_drop":')
    weights = np.array(json.loads(rest[: rest.index(b"]") + 1]) if found else [], dtype=float)
    return weights.reshape(booster.num_boosted_rounds(), -1) if len(weights) else None


def forest(document: Document) -> Document:
    model: Document = document["learner"]["gradient_booster"]["model"]
    return model


def leaf_size(tree: Document) -> int:
    return max(int(tree["tree_param"]["size_leaf_vector"]), 1)


def _update_leaves(tree: Document, factor: float, shift: Any) -> None:
    for name in ("base_weights", "leaf_weights"):
        if name == "base_weights" and "leaf_weights" in tree:  # it may be of a projected gradient
            tree[name] = (np.array(tree[name], dtype=float) * factor).tolist()
        elif name in tree:
            values = np.array(tree[name], dtype=float).reshape(-1, leaf_size(tree))
            tree[name] = (values * factor + shift).ravel().tolist()
    if leaf_size(tree) == 1:
        nodes = zip(tree["split_conditions"], tree["left_children"], strict=True)
        tree["split_conditions"] = [v * factor + shift if left == -1 else v for v, left in nodes]


def scale_tree(tree: Document, factor: float) -> None:
    if factor != 1:
        _update_leaves(tree, float(factor), 0.0)


def _rounds(model: Document) -> Iterator[list[Document]]:
    ends = model["iteration_indptr"]
    return (model["trees"][start:stop] for start, stop in pairwise(ends))


def scale(model: Document, factors: Array) -> None:
    """Scale each round, or each of its trees, and cut off the rounds that have no factor."""
    for trees, factor in zip(_rounds(model), factors, strict=False):
        for tree, own in zip(trees, np.broadcast_to(factor, len(trees)), strict=True):
            scale_tree(tree, own)
    del model["iteration_indptr"][len(factors) + 1 :]
    count = model["iteration_indptr"][-1]
    del model["trees"][count:], model["tree_info"][count:]
    model["gbtree_model_param"]["num_trees"] = str(count)


def with_trees(document: Document, trees: list[Document]) -> Document:
    """Another model of whole rounds, which shares the rest with this one."""
    model, learner = forest(document), document["learner"]
    model = model | {
        "trees": [tree | {"id": number} for number, tree in enumerate(trees)],
        "tree_info": model["tree_info"][: len(trees)],
        "iteration_indptr": [end for end in model["iteration_indptr"] if end <= len(trees)],
        "gbtree_model_param": model["gbtree_model_param"] | {"num_trees": str(len(trees))},
    }
    booster = learner["gradient_booster"] | {"model": model}
    return document | {"learner": learner | {"gradient_booster": booster}}


def shift(model: Document, amounts: Array) -> None:
    """Add a constant to each output, through the leaves of its first tree."""
    if leaf_size(model["trees"][0]) > 1:
        _update_leaves(model["trees"][0], 1.0, amounts)
        return
    for output, amount in enumerate(amounts.tolist()):
        _update_leaves(model["trees"][model["tree_info"].index(output)], 1.0, amount)


def extend(model: Document, other: Document) -> None:
    model["iteration_indptr"] += [len(model["trees"]) + n for n in other["iteration_indptr"][1:]]
    model["trees"] += other["trees"]
    model["tree_info"] += other["tree_info"]
    for number, tree in enumerate(model["trees"]):
        tree["id"] = number
    model["gbtree_model_param"]["num_trees"] = str(len(model["trees"]))


def set_link(document: Document, link: str, outputs: int) -> None:
    """Name a built-in objective that has this link. The intercept changes with it."""
    learner = document["learner"]
    learner["objective"] = {
        "sigmoid": {"name": "binary:logistic", "reg_loss_param": {}},
        "exp": {"name": "count:poisson", "poisson_regression_param": {}},
        "softmax": {
            "name": "multi:softprob",
            "softmax_multiclass_param": {"num_class": str(outputs)},
        },
    }[link]
    counts = (str(outputs), "1") if link == "softmax" else ("0", str(outputs))
    learner["learner_model_param"] |= {
        "base_score": "0.5",
        "num_class": counts[0],
        "num_target": counts[1],
    }


def layout(model: Document) -> tuple[str, int]:
    return model["gbtree_model_param"]["num_parallel_tree"], leaf_size(model["trees"][0])
