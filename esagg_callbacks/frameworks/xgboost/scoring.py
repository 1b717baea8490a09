"""XGBoost's objectives and metrics in our terms, from the booster's configuration."""

from __future__ import annotations

import json
from dataclasses import replace
from typing import Any

import numpy as np

from ...core.checks import Array
from ...core.loss import Link, Metric, Objective, Targets
from ...core.loss.losses import parse_loss
from ...core.loss.metrics import parse_metric
from ...exceptions import UnsupportedError
from ...trees import Rows
from ...trees.registry import framework_metric
from .boosters import first_used_elsewhere
from .library import xgb

_AFT_LOSS = "aft_{aft_loss_distribution}@{aft_loss_distribution_scale}"
# objective: (task, link, loss, the metrics that order models as that loss does)
_OBJECTIVES = {
    "reg:squarederror": ("regression", "identity", "squared_error", ("rmse",)),
    "reg:absoluteerror": ("regression", "identity", "absolute_error", ("mae",)),
    "reg:pseudohubererror": ("regression", "identity", "pseudo_huber@{huber_slope}", ("mphe",)),
    "reg:squaredlogerror": ("regression", "identity", "squared_log_error", ("rmsle",)),
    "reg:squaredlog1perror": ("regression", "expm1", "squared_log1p_error", ("rmsle",)),
    "reg:normal": ("regression", "identity", "gaussian@0.5", ("normal-nloglik",)),
    "reg:quantileerror": ("regression", "identity", "quantile@{quantile_alpha}", ("quantile",)),
    "reg:expectileerror": ("regression", "identity", "expectile@{expectile_alpha}", ("expectile",)),
    "count:poisson": ("regression", "exp", "poisson", ("poisson-nloglik",)),
    "reg:gamma": ("regression", "exp", "gamma", ("gamma-nloglik", "gamma-deviance")),
    "reg:tweedie": ("regression", "exp", "tweedie@{tweedie_variance_power}", ("tweedie-nloglik",)),
    "reg:logistic": ("binary", "sigmoid", "log_loss", ("logloss",)),
    "binary:logistic": ("binary", "sigmoid", "log_loss", ("logloss",)),
    "binary:logitraw": ("binary", "sigmoid", "log_loss", ("logloss",)),
    "binary:hinge": ("binary", "step", "hinge", ()),
    "multi:softprob": ("multiclass", "softmax", "multi_log_loss", ("mlogloss",)),
    "multi:softmax": ("multiclass", "softmax", "multi_log_loss", ("mlogloss",)),
    "rank:ndcg": ("ranking", "identity", "pairwise", ()),
    "rank:map": ("ranking", "identity", "pairwise", ()),
    "rank:pairwise": ("ranking", "identity", "pairwise", ()),
    "survival:cox": ("survival", "exp", "cox", ("cox-nloglik",)),
    "survival:aft": ("survival", "exp", _AFT_LOSS, ("aft-nloglik",)),
}
# Metrics of ours that equal XGBoost's, and add up over the partitions of a cluster.
_SUMMABLE = {
    "rmse": "rmse",
    "rmsle": "rmsle",
    "mae": "mae",
    "mape": "mape",
    "logloss": "log_loss",
    "mlogloss": "multi_log_loss",
    "error": "error",
    "merror": "error",
    "poisson-nloglik": "poisson",
    "gamma-nloglik": "gamma",
    "gamma-deviance": "gamma",
    "tweedie-nloglik": "tweedie",
}
_MAXIMIZED = ("auc", "aucpr", "ndcg", "map", "pre", "ams", "interval-regression-accuracy")
_NEGATIVE_LIKELIHOODS = ("cox-nloglik", "aft-nloglik", "normal-nloglik")
_MINIMIZED = (*_SUMMABLE, *_NEGATIVE_LIKELIHOODS, "mphe", "quantile", "expectile")

Config = dict[str, Any]


def release() -> tuple[int, ...]:
    return tuple(int(part) for part in xgb.__version__.split(".")[:2])


def config_of(booster: xgb.Booster) -> Config:
    config: Config = json.loads(booster.save_config())["learner"]
    if config["gradient_booster"]["name"] == "gblinear":
        raise UnsupportedError(
            "gblinear overwrites its coefficients each round, so it has no checkpoints to blend. "
            "Use booster='gbtree'."
        )
    return config


def uses_dropout(config: Config) -> bool:
    dart = config["gradient_booster"].get("dart_train_param", {})
    dropping = float(dart.get("rate_drop", 0)) or int(dart.get("one_drop", 0))
    return bool(dropping) or config["gradient_booster"]["name"] == "dart"


def outputs_of(config: Config) -> int:
    model = config["learner_model_param"]
    return max(int(model["num_class"]), int(model["num_target"]), 1)


def flattened(section: Config) -> dict[str, str]:
    groups = (group for group in section.values() if isinstance(group, dict))
    return {name: value for group in groups for name, value in group.items()}


def objective_of(config: Config, custom: bool = False) -> Objective:
    name = config["objective"]["name"]
    if name not in _OBJECTIVES:
        return Objective(name)
    task, link, loss_name, _ = _OBJECTIVES[name]
    options = {key: value.strip("[]()") for key, value in flattened(config["objective"]).items()}
    loss = parse_loss(loss_name.format_map(options))
    if outputs_of(config) > 1:
        task = "multilabel" if task == "binary" else task
        if name == "reg:expectileerror":
            link = "softplus_steps"
        elif name == "reg:quantileerror" and release() >= (3, 4):
            link = "sorted"
    if custom:  # the configuration still names an objective, but only its link is in use
        return Objective("custom", task, Link(link))
    positive = float(options.get("scale_pos_weight", 1))
    if task == "binary" and positive != 1:
        loss = replace(loss, class_weights=(1.0, positive))
    if task == "multilabel" and positive != 1:
        loss = replace(loss, output_weights=((1.0, positive),))
    return Objective(name, task, Link(link), loss)


def applies_link(name: str) -> bool:
    """Whether XGBoost's own `predict` gives what ours does for this objective."""
    return name not in ("multi:softmax", "binary:logitraw")


def logs_its_loss(config: Config, metric_given: Any) -> bool:
    """Whether the objective's own metric, as logged, orders the rounds as the loss does."""
    name = config["objective"]["name"]
    if name == "survival:aft":  # as a default metric it ignores the distribution's scale
        return bool(metric_given)
    if name == "reg:quantileerror":  # early releases misread several quantiles
        return outputs_of(config) == 1 or release() >= (3, 2)
    return name not in ("reg:logistic", "binary:logitraw")  # logged on another scale


def is_builtin_metric(name: str) -> bool:
    return name.partition("@")[0].rstrip("-") in _MAXIMIZED + _MINIMIZED


def _is_own_metric(name: str, config: Config) -> bool:
    kind, _, parameter = name.partition("@")
    objective = config["objective"]["name"]
    if objective not in _OBJECTIVES or kind not in _OBJECTIVES[objective][3]:
        return False
    power = flattened(config["objective"]).get("tweedie_variance_power")
    return not (parameter and power) or bool(np.isclose(float(parameter), float(power)))


def metric_of(name: str, config: Config) -> Metric | None:
    """A built-in metric by the name that XGBoost logs, or None for the objective's own."""
    kind, at, parameter = name.partition("@")
    if _is_own_metric(name, config):
        return None
    if not is_builtin_metric(name):
        raise UnsupportedError(f"XGBoost's metric {name!r} is not supported. Pass metric=.")
    if kind in _SUMMABLE:
        return parse_metric(_SUMMABLE[kind] + at + parameter)
    return evaluated_by_xgboost(name, config)


def evaluated_by_xgboost(name: str, config: Config) -> Metric:
    params = {"eval_metric": name, "objective": config["objective"]["name"]}
    params |= flattened(config["objective"])
    params["num_class"] = config["learner_model_param"]["num_class"]
    for metric in config["metrics"]:
        params |= flattened(metric) if metric["name"] == name else {}
    maximize, own = name.partition("@")[0].rstrip("-") in _MAXIMIZED, _is_own_metric(name, config)
    return framework_metric(name, maximize, "xgboost", (params,), own)


def matrix_of(rows: Rows, is_interval: bool, **options: Any) -> xgb.DMatrix:
    rows = rows.by_query()
    data, weight = xgb.DMatrix(rows.X, base_margin=rows.offset, **options), rows.sample_weight
    if is_interval:
        data.set_info(label_lower_bound=rows.y[:, 0], label_upper_bound=rows.y[:, 1])
    else:
        data.set_label(rows.y)
    if rows.group is not None:  # XGBoost weighs whole queries
        data.set_group(sizes := np.bincount(rows.group))
        weight = None if weight is None else np.bincount(rows.group, weight) / sizes
    data.set_info(weight=weight)
    return data


def evaluate(params: dict[str, str], margins: Array, t: Targets, link: Link) -> float:
    """A booster without trees predicts its base margin, so XGBoost itself can score any blend."""
    rows = Rows(np.zeros((len(t), 1), np.float32), t.y, t.weight, margins, t.group)
    data = matrix_of(rows, params["objective"] == "survival:aft", nthread=1)

    def untrained() -> xgb.Booster:
        booster = xgb.training.train(params, data, num_boost_round=0)
        booster.set_param(params)  # what `train` returns has lost the scale of the AFT metric
        return booster

    return float(first_used_elsewhere(untrained).eval(data).rpartition(":")[2])
