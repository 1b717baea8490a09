"""A scaled model inside LightGBM's own scikit-learn wrapper."""

from dataclasses import replace
from typing import Any

from ...trees import Recipe
from .capture import defaults, typed
from .library import lgb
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
_WITH_LINK = {"sigmoid": "binary sigmoid:1", "softmax": "multiclass num_class:{}", "exp": "poisson"}


def _applying_link(trees: LightGBMTrees) -> LightGBMTrees:
    """A custom objective leaves a model that gives margins."""
    text, link, outputs = trees.text, trees.recipe.objective.link.name, trees.recipe.outputs
    if "objective" in text.header or link not in _WITH_LINK:
        return trees
    is_one_vs_all = link == "sigmoid" and outputs > 1
    objective = "multiclassova num_class:{} sigmoid:1" if is_one_vs_all else _WITH_LINK[link]
    lines = f"\nobjective={objective.format(outputs)}\nfeature_names="
    head = text.head.replace("\nfeature_names=", lines)
    return LightGBMTrees(replace(text, head=head), trees.recipe)


def _parameters(recipe: Recipe) -> dict[str, Any]:
    """Those that are not LightGBM's defaults, so that a clone trains as the run did."""
    params = typed(recipe)
    places = params.pop("categorical_feature")
    stated = {name for name, value in params.items() if value != defaults().get(name)}
    if stated & (seeds := {name for name in params if name.endswith("seed")}):
        stated |= seeds  # a seed sets all the others, also those that are at their defaults
    stated -= {"objective", "num_class", "num_threads"}
    params = {_WRAPPER_NAMES.get(name, name): v for name, v in params.items() if name in stated}
    if places and places != recipe.schema.places("category"):  # which a frame would declare
        params["categorical_column"] = places
    if isinstance(weights := recipe.class_weights, str):
        params["class_weight"] = weights
    elif weights and recipe.classes is not None:
        params["class_weight"] = dict(zip(recipe.classes.tolist(), weights, strict=True))
    return params


def wrapper_of(trees: LightGBMTrees) -> Any:
    from sklearn.preprocessing import LabelEncoder

    trees, recipe = _applying_link(trees), trees.recipe
    booster = trees.export(recipe.note(trees.n_rounds))
    objective = trees.text.header.get("objective", "regression").split()[0]
    kind = lgb.LGBMRanker if recipe.objective.task == "ranking" else lgb.LGBMRegressor
    kind = kind if recipe.classes is None else lgb.LGBMClassifier
    if recipe.objective.link.name == "sorted":
        from .quantiles import SortedLGBMRegressor as kind
    params = _parameters(recipe) | {"objective": objective, "verbose": -1}
    if objective.startswith("multiclass"):  # the wrapper counts the classes only from three
        params["num_class"] = recipe.outputs
    wrapper = kind(n_estimators=trees.n_rounds, n_jobs=trees.threads, **params)

    # What `fit` would have set. Nothing public gives a wrapper a booster.
    wrapper._Booster, wrapper.fitted_ = booster, True
    wrapper._n_features = wrapper._n_features_in = recipe.schema.count
    wrapper._fitted_with_feature_names = recipe.schema.names is not None
    wrapper._best_iteration = 0
    if (classes := recipe.classes) is not None:
        wrapper._le, wrapper._classes = LabelEncoder().fit(classes), classes
        wrapper._n_classes = len(classes)
    return wrapper
