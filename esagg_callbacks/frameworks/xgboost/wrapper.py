"""A scaled model inside XGBoost's own scikit-learn wrapper."""

import json
from collections.abc import Collection
from typing import Any

import numpy as np

from ...trees import Recipe
from ...trees.recipe import NOTE
from .library import xgb
from .scoring import config_of
from .trainer import scheduled
from .trees import XGBoostTrees


def _typed(value: Any) -> Any:
    """The configuration has numbers as text, with the rounding errors of float32."""
    try:
        return json.loads(value, parse_float=lambda digits: float(str(np.float32(digits))))
    except (TypeError, ValueError):
        return value


def _parameters(recipe: Recipe, known: Collection[str]) -> dict[str, Any]:
    """So that a clone trains as the run did."""
    left_out = {"objective", "num_class"} | {"feature_weights"}.difference(known)
    params = {name: value for name, value in recipe.parameters.items() if name not in left_out}
    params |= {name: _typed(value) for name, value in params.items() if "constraints" not in name}
    if "seed" in params:
        params["random_state"] = params.pop("seed")
    if isinstance(score := params.get("base_score"), list) and len(score) == 1:
        params["base_score"] = score[0]
    if recipe.objective.task == "binary" and isinstance(weights := recipe.class_weights, list):
        params["scale_pos_weight"] = params.get("scale_pos_weight", 1) * weights[1] / weights[0]
    return params | scheduled(recipe)


def wrapper_of(trees: XGBoostTrees) -> Any:
    recipe, labels = trees.recipe, trees.recipe.labels
    named = labels is not None and repr(labels.tolist()) != repr(list(range(len(labels))))
    kind = xgb.XGBRanker if recipe.objective.task == "ranking" else xgb.XGBRegressor
    if named:
        from .labelled import LabelledXGBClassifier as kind
    elif recipe.classes is not None:
        kind = xgb.XGBClassifier
    elif recipe.objective.link.name == "sorted" and not trees.exports_its_link():
        from .quantiles import SortedXGBRegressor as kind
    params = _parameters(recipe, kind().get_params())
    own = {"n_estimators": trees.n_rounds, "n_jobs": trees.threads, "missing": trees.missing}
    wrapper = kind(**own, **params)
    wrapper.load_model(bytearray(trees.applying_link().to_bytes()))
    wrapper.get_booster().set_attr(**{NOTE: recipe.note(trees.n_rounds)})
    # Loading puts the file's settings into the wrapper, and in older releases leaves some out.
    wrapper.objective = config_of(wrapper.get_booster())["objective"]["name"]
    wrapper.base_score, wrapper.booster = params.get("base_score"), params.get("booster")
    wrapper.enable_categorical = bool(recipe.schema.columns)
    if named:
        wrapper.classes_ = labels
    return wrapper
