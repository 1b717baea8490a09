"""A scaled model inside XGBoost's own scikit-learn wrapper."""

from __future__ import annotations

import json
from typing import Any

import numpy as np

from .library import xgb
from .scoring import config_of
from .trees import XGBoostTrees

_OBJECTIVE_PARAMETERS = (
    *("huber_slope", "quantile_alpha", "expectile_alpha", "tweedie_variance_power"),
    *("aft_loss_distribution", "aft_loss_distribution_scale"),
)


def _typed(text: str) -> Any:
    """The configuration has numbers as text, with the rounding errors of float32."""
    try:
        return json.loads(text, parse_float=lambda digits: float(str(np.float32(digits))))
    except ValueError:
        return text


def wrapper_of(trees: XGBoostTrees) -> Any:
    facts, labels = trees.facts, trees.facts.labels
    named = labels is not None and list(map(repr, labels.tolist())) != list(
        map(repr, range(len(labels)))
    )
    kind = xgb.XGBRanker if facts.objective.task == "ranking" else xgb.XGBRegressor
    if named:
        from .labelled import LabelledXGBClassifier as kind
    elif facts.classes is not None:
        kind = xgb.XGBClassifier
    known = {*kind().get_params(), *_OBJECTIVE_PARAMETERS} - {"objective", "booster"}
    trained = json.loads(facts.extras.get("parameters") or "{}")
    params = {name: _typed(value) for name, value in trained.items() if name in known}
    wrapper = kind(
        n_estimators=trees.n_rounds, n_jobs=trees.threads, missing=trees.missing, **params
    )
    wrapper.load_model(bytearray(trees.applying_link().to_bytes()))
    # Loading fixes the intercept for any later fit, and in older releases leaves out the rest.
    wrapper.objective = config_of(wrapper.get_booster())["objective"]["name"]
    wrapper.base_score, wrapper.enable_categorical = None, bool(facts.schema.columns)
    if named:
        wrapper.classes_ = labels
    return wrapper
