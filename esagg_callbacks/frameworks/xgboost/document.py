"""XGBoost's model as a document to edit: slicing a booster can lose its category encoder."""

from __future__ import annotations

import re
from typing import Any

import numpy as np

from ...core.checks import Array
from ...trees.recipe import NOTE
from . import binary
from .binary import Tree
from .library import xgb

Document = dict[str, Any]
BLEND_MARK, LABELS = "esagg_blend", "esagg_labels"  # attributes of a booster


def content_of(booster: xgb.Booster) -> bytes:
    return bytes(booster.save_raw("ubj"))


def read(content: bytes) -> Document:
    """The model with DART's weights moved into its leaves, and no trace of early stopping."""
    document, weights = _without_dropout(content)
    learner, trees = document["learner"], forest(document)["trees"]
    trees[: len(weights)] = map(scaled_tree, trees, weights)
    for stale in ("best_iteration", "best_score", "best_ntree_limit", BLEND_MARK, NOTE):
        learner["attributes"].pop(stale, None)
    return document


def _without_dropout(content: bytes) -> tuple[Document, list[float]]:
    document = binary.loads(content)
    outer = document["learner"]["gradient_booster"]
    inner = document["learner"]["gradient_booster"] = outer.get("gbtree", outer)
    return document, outer.pop("weight_drop", None) or inner["model"].pop("weight_drop", [])


def dart_weights(content: bytes) -> Array | None:
    """The weight of each tree, in a row for each round."""
    document, weights = _without_dropout(content)
    rounds = len(forest(document)["iteration_indptr"]) - 1
    return np.reshape(weights, (rounds, -1)) if weights else None


def forest(document: Document) -> Document:
    return document["learner"]["gradient_booster"]["model"]


def _with_leaves(tree: Tree, factor: float, shift: Any) -> Tree:
    def moved(name: str) -> Array:
        return tree[name].astype(float).reshape(-1, size) * factor + shift

    size = tree.leaf_size
    if size == 1:
        name, is_leaf = "split_conditions", tree["left_children"] == -1
        conditions = np.where(is_leaf, moved(name).ravel(), tree[name])
        return tree.having(base_weights=moved("base_weights"), split_conditions=conditions)
    if "leaf_weights" not in tree:
        return tree.having(base_weights=moved("base_weights"))
    inner = tree["base_weights"] * factor  # they may be of a projected gradient
    return tree.having(base_weights=inner, leaf_weights=moved("leaf_weights"))


def scaled_tree(tree: Tree, factor: float) -> Tree:
    return tree if factor == 1 else _with_leaves(tree, factor, 0.0)


def scale(model: Document, factors: Array) -> None:
    """Scale each round, or each of its trees, and cut off the rounds that have no factor."""
    del model["iteration_indptr"][len(factors) + 1 :]
    count = model["iteration_indptr"][-1]
    del model["trees"][count:], model["tree_info"][count:]
    by_tree = factors.reshape(len(factors), -1) * np.ones(count // len(factors))
    model["trees"][:] = map(scaled_tree, model["trees"], by_tree.ravel().tolist())
    model["gbtree_model_param"]["num_trees"] = str(count)


def scale_intercept(document: Document, factor: float) -> None:
    """Under an identity link. It is one number, or a list of them."""
    params = document["learner"]["learner_model_param"]
    numbers = re.compile(r"[^\[\],]+")
    params["base_score"] = numbers.sub(
        lambda n: f"{float(n[0]) * factor:.8E}", params["base_score"]
    )


def with_trees(document: Document, trees: list[Tree]) -> Document:
    """Another model of whole rounds, which shares the rest with this one."""
    model, learner = forest(document), document["learner"]
    model = model | {
        "trees": [tree.numbered(number) for number, tree in enumerate(trees)],
        "tree_info": model["tree_info"][: len(trees)],
        "iteration_indptr": [end for end in model["iteration_indptr"] if end <= len(trees)],
        "gbtree_model_param": model["gbtree_model_param"] | {"num_trees": str(len(trees))},
    }
    booster = learner["gradient_booster"] | {"model": model}
    return document | {"learner": learner | {"gradient_booster": booster}}


def shift(model: Document, amounts: Array) -> None:
    """Add a constant to each output, through the leaves of its first tree."""
    trees = model["trees"]
    if trees[0].leaf_size > 1:
        trees[0] = _with_leaves(trees[0], 1.0, amounts)
        return
    for output, amount in enumerate(amounts.tolist()):
        first = model["tree_info"].index(output)
        trees[first] = _with_leaves(trees[first], 1.0, amount)


def send_missing_with_zeros(model: Document) -> None:
    """In trees that have seen no missing value, and so have no direction of their own for one."""
    for place, tree in enumerate(model["trees"]):
        is_by_number = (tree["left_children"] >= 0) & (tree["split_type"] == 0)
        left = np.where(is_by_number, tree["split_conditions"] > 0, tree["default_left"])
        model["trees"][place] = tree.having(default_left=left)


def extend(model: Document, other: Document) -> None:
    model["iteration_indptr"] += [len(model["trees"]) + n for n in other["iteration_indptr"][1:]]
    model["trees"] += [t.numbered(n) for n, t in enumerate(other["trees"], len(model["trees"]))]
    model["tree_info"] += other["tree_info"]
    model["gbtree_model_param"]["num_trees"] = str(len(model["trees"]))


def set_link(document: Document, link: str, outputs: int) -> None:
    """Name a built-in objective that has this link. The intercept changes with it."""
    learner = document["learner"]
    classes = {"num_class": str(outputs)}
    learner["objective"] = {
        "sigmoid": {"name": "binary:logistic", "reg_loss_param": {}},
        "exp": {"name": "count:poisson", "poisson_regression_param": {}},
        "softmax": {"name": "multi:softprob", "softmax_multiclass_param": classes},
    }[link]
    learner["learner_model_param"] |= {"base_score": "0.5", "num_class": "0", "num_target": "1"}
    learner["learner_model_param"] |= classes if link == "softmax" else {"num_target": str(outputs)}


def layout(model: Document) -> tuple[str, int]:
    return model["gbtree_model_param"]["num_parallel_tree"], model["trees"][0].leaf_size
