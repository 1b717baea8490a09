"""A scaled model inside LightGBM's own scikit-learn wrapper."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from .library import lgb
from .retraining import OF_THE_RUN
from .trees import LightGBMTrees

_WRAPPER_NAMES = {
    "boosting": "boosting_type",
    "bin_construct_sample_cnt": "subsample_for_bin",
    "min_gain_to_split": "min_split_gain",
    "min_sum_hessian_in_leaf": "min_child_weight",
    "min_data_in_leaf": "min_child_samples",
    "bagging_fraction": "subsample",
    "bagging_freq": "subsample_freq",
    "feature_fraction": "colsample_bytree",
    "lambda_l1": "reg_alpha",
    "lambda_l2": "reg_lambda",
    "seed": "random_state",
}
_LEFT_OUT = (*OF_THE_RUN, "objective", "num_class", "metric", "verbosity", "num_threads")
_WITH_LINK = {"sigmoid": "binary sigmoid:1", "softmax": "multiclass num_class:{}", "exp": "poisson"}


def _applying_link(trees: LightGBMTrees) -> LightGBMTrees:
    """A custom objective leaves a model that gives margins."""
    text, link, outputs = trees.text, trees.facts.objective.link.name, trees.facts.outputs
    if "objective" in text.header or link not in _WITH_LINK:
        return trees
    line = (
        "multiclassova num_class:{} sigmoid:1"
        if link == "sigmoid" and outputs > 1
        else _WITH_LINK[link]
    )
    head = text.head.replace(
        "\nfeature_names=", f"\nobjective={line.format(outputs)}\nfeature_names="
    )
    return LightGBMTrees(replace(text, head=head), trees.facts)


def _parameters(trees: LightGBMTrees, booster: lgb.Booster) -> dict[str, Any]:
    """Those that are not LightGBM's defaults, so that a clone trains as the run did."""
    quiet = {"verbose": -1}
    blank = lgb.Booster(quiet, lgb.Dataset(np.zeros((2, 1)), np.zeros(2), params=quiet))
    defaults = lgb.Booster(model_str=blank.model_to_string())._get_loaded_param()
    trained = booster._get_loaded_param() | {"boosting": trees.facts.extras.get("boosting", "gbdt")}
    return {
        _WRAPPER_NAMES.get(name, name): value
        for name, value in trained.items()
        if value != defaults.get(name) and name not in _LEFT_OUT and not name.endswith("_seed")
    }


def wrapper_of(trees: LightGBMTrees) -> Any:
    from sklearn.preprocessing import LabelEncoder

    trees, facts = _applying_link(trees), trees.facts
    booster, objective = trees.export(), trees.text.header.get("objective", "regression").split()[0]
    kind = lgb.LGBMRanker if facts.objective.task == "ranking" else lgb.LGBMRegressor
    kind = kind if facts.classes is None else lgb.LGBMClassifier
    params = _parameters(trees, booster) | {"objective": objective, "verbose": -1}
    if objective.startswith("multiclass"):  # the wrapper counts the classes only from three
        params["num_class"] = facts.outputs
    wrapper = kind(n_estimators=trees.n_rounds, n_jobs=trees.threads, **params)

    # What `fit` would have set. Nothing public gives a wrapper a booster.
    wrapper._Booster, wrapper.fitted_ = booster, True
    wrapper._n_features = wrapper._n_features_in = facts.schema.count
    wrapper._fitted_with_feature_names = facts.schema.names is not None
    wrapper._best_iteration = 0
    if (classes := facts.classes) is not None:
        wrapper._le, wrapper._classes = LabelEncoder().fit(classes), classes
        wrapper._n_classes = len(classes)
    return wrapper
