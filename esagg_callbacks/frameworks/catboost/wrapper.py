"""A scaled model as CatBoost's own scikit-learn estimator."""

from __future__ import annotations

import inspect
import io
import json
from typing import Any

import numpy as np

from ...core.checks import Array
from ...trees import Recipe
from .capture import serialized
from .features import pool_arguments
from .library import catboost
from .trainer import quiet
from .trees import CatBoostTrees, edit_params


def _name_classes(model: catboost.CatBoost, labels: Array) -> None:
    """A model of one round shows how CatBoost writes these labels down."""
    blank = catboost.CatBoostClassifier(**quiet(Recipe("catboost"), 1, 1))
    blank.fit(np.arange(len(labels))[:, None], labels.tolist())
    written = blank.get_metadata()["class_params"]
    model.get_metadata()["class_params"] = written
    edit_params(model, "data_processing_options", class_names=json.loads(written)["class_names"])


def _parameters(trees: CatBoostTrees) -> dict[str, Any]:
    """So that a clone trains as the run did."""
    params, recipe = quiet(trees.recipe, trees.n_rounds, trees.threads), trees.recipe
    order = params.pop("class_names", None) or slice(None)
    if recipe.labels is not None and (np.diff(np.argsort(recipe.labels[order])) < 0).any():
        params["class_names"] = recipe.labels[order].tolist()
    if isinstance(weights := recipe.class_weights, list):
        product = np.array(weights)[order] * params.get("class_weights", 1)
        params["class_weights"] = product.tolist()
    return params


def _immutable(value: Any) -> Any:
    """scikit-learn cannot clone a CatBoost estimator that holds a list or a dict."""
    if isinstance(value, dict) and all(map(np.isscalar, value.values())):
        return ",".join(f"{feature}:{number}" for feature, number in value.items())
    return tuple(value) if isinstance(value, list) else value


def wrapper_of(trees: CatBoostTrees) -> Any:
    model, recipe = trees.export(trees.recipe.note(trees.n_rounds)), trees.recipe
    labels = recipe.labels
    if labels is not None and repr(np.asarray(model.classes_).tolist()) != repr(labels.tolist()):
        _name_classes(model, labels)
    kind = catboost.CatBoostRanker if recipe.objective.task == "ranking" else type(model)
    if recipe.objective.link.name == "sorted":
        from .quantiles import SortedCatBoostRegressor as kind
    params = _parameters(trees) | pool_arguments(recipe.schema)
    if recipe.objective.name == "custom":  # a regressor takes its link from this
        params["loss_function"] = "Poisson" if recipe.objective.link.name == "exp" else None
    known = inspect.signature(kind).parameters
    wrapper = kind(**{name: _immutable(value) for name, value in params.items() if name in known})
    wrapper.load_model(stream=io.BytesIO(serialized(model)))
    # Only `fit` sets these.
    wrapper._n_features_in = recipe.schema.count
    wrapper._prediction_values_change = trees.importances(np.ones(trees.n_rounds))
    return wrapper
