"""A scaled model as CatBoost's own scikit-learn estimator."""

from __future__ import annotations

import inspect
import io
import json
from typing import Any

import numpy as np

from ...core.checks import Array
from .features import pool_arguments
from .library import catboost
from .retraining import parameters_of
from .trees import CatBoostTrees, edit_params


def _name_classes(model: catboost.CatBoost, labels: Array) -> None:
    """A model of one round shows how CatBoost writes these labels down."""
    quiet = {"logging_level": "Silent", "allow_writing_files": False, "thread_count": 1}
    blank = catboost.CatBoostClassifier(iterations=1, **quiet)
    blank.fit(np.arange(len(labels))[:, None], labels.tolist())
    written = blank.get_metadata()["class_params"]
    model.get_metadata()["class_params"] = written
    edit_params(model, "data_processing_options", class_names=json.loads(written)["class_names"])


def wrapper_of(trees: CatBoostTrees) -> Any:
    model, facts = trees.export(), trees.facts
    if facts.labels is not None and repr(np.asarray(model.classes_).tolist()) != repr(
        facts.labels.tolist()
    ):
        _name_classes(model, facts.labels)
    kind = catboost.CatBoostRanker if facts.objective.task == "ranking" else type(model)
    params = parameters_of(model, trees.n_rounds, trees.threads) | pool_arguments(facts.schema)
    if facts.objective.name == "custom":  # a regressor takes its link from this
        params["loss_function"] = "Poisson" if facts.objective.link.name == "exp" else None
    known = inspect.signature(kind).parameters
    # scikit-learn cannot clone a CatBoost estimator that holds a list.
    wrapper = kind(
        **{k: tuple(v) if isinstance(v, list) else v for k, v in params.items() if k in known}
    )
    wrapper.load_model(stream=io.BytesIO(model._serialize_model()))
    # Only `fit` sets these.
    wrapper._n_features_in = facts.schema.count
    wrapper._prediction_values_change = trees.importances(np.ones(trees.n_rounds))
    return wrapper
