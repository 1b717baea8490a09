"""CatBoost's objectives and metrics in our terms, from its parameters."""

from dataclasses import replace
from typing import Any

import numpy as np

from ...core.loss import Link, Metric, Objective
from ...core.loss.losses import parse_loss
from ...core.loss.metrics import parse_metric
from ...exceptions import UnsupportedError
from ...trees.registry import framework_metric
from .library import catboost

_BY_PAIRS = (
    *("PairLogit", "PairLogitPairwise", "YetiRank", "YetiRankPairwise"),
    *("LambdaMart", "StochasticRank", "StochasticFilter"),
)
# objective: (task, link, loss)
_OBJECTIVES = {
    "RMSE": ("regression", "identity", "squared_error"),
    "MultiRMSE": ("regression", "identity", "squared_error"),
    "MultiRMSEWithMissingValues": ("regression", "identity", "squared_error_of_known"),
    "MAE": ("regression", "identity", "absolute_error"),
    "MAPE": ("regression", "identity", "mape@1"),
    "Quantile": ("regression", "identity", "quantile@{alpha}"),
    "MultiQuantile": ("regression", "identity", "quantile@{alpha}"),
    "Expectile": ("regression", "identity", "expectile@{alpha}"),
    "Huber": ("regression", "identity", "huber@{delta}"),
    "Lq": ("regression", "identity", "lq@{q}"),
    "LogCosh": ("regression", "identity", "log_cosh"),
    "LogLinQuantile": ("regression", "identity", "log_linear_quantile@{alpha}"),
    "RMSEWithUncertainty": ("regression", "mean_and_variance", "gaussian"),
    "Poisson": ("regression", "exp", "poisson"),
    "Tweedie": ("regression", "exp", "tweedie@{variance_power}"),
    "Logloss": ("binary", "sigmoid", "log_loss"),
    "CrossEntropy": ("binary", "sigmoid", "log_loss"),
    "Focal": ("binary", "sigmoid", "focal@{focal_alpha},{focal_gamma}"),
    "MultiClass": ("multiclass", "softmax", "multi_log_loss"),
    "MultiClassOneVsAll": ("multiclass", "sigmoid", "one_vs_all"),
    "MultiLogloss": ("multilabel", "sigmoid", "log_loss"),
    "MultiCrossEntropy": ("multilabel", "sigmoid", "log_loss"),
    "Cox": ("survival", "identity", "cox"),
    "SurvivalAft": ("survival", "identity", "aft_{dist}@{scale}"),
    "QueryRMSE": ("ranking", "identity", "query_squared_error"),
    "QuerySoftMax": ("ranking", "identity", "query_softmax@{beta}"),
    **dict.fromkeys(_BY_PAIRS, ("ranking", "identity", "pairwise")),
}
_DEFAULTS = {"alpha": "0.5", "dist": "Normal", "scale": "1", "beta": "1"}
# Metrics of ours that equal CatBoost's, and add up over the partitions of a cluster.
_SUMMABLE = {"RMSE": "rmse", "MAE": "mae", "MAPE": "mape@1"}
CUSTOM = "PythonUserDefinedPerObject"


def described(objective_or_metric: Any) -> str:
    """Parameters hold a string, one of CatBoost's own objects, or an object of the user's."""
    own = isinstance(objective_or_metric, str) or hasattr(objective_or_metric, "to_string")
    return str(objective_or_metric) if own else CUSTOM


def options_of(description: str) -> dict[str, str]:
    return dict(pair.partition("=")[::2] for pair in description.partition(":")[2].split(";"))


def objective_of(params: dict[str, Any]) -> Objective:
    description = described(params.get("loss_function", "RMSE"))
    name = description.partition(":")[0]
    if name not in _OBJECTIVES:
        return Objective("custom" if name.startswith("Python") else name)
    task, link, loss_name = _OBJECTIVES[name]
    loss = parse_loss(loss_name.format_map(_DEFAULTS | options_of(description)))
    weights = params.get("class_weights")
    if isinstance(weights, list) and len(set(weights)) > 1:
        loss = replace(loss, class_weights=tuple(map(float, weights)))
    return Objective(name, task, Link(link), loss)


def is_maximized(description: str) -> bool:
    # These checks take any AUC for a binary one, and refuse the types of the others.
    description = "AUC" if description.startswith("AUC:") else description
    maximize = bool(catboost.core.is_maximizable_metric(description))
    if not maximize and not catboost.core.is_minimizable_metric(description):
        raise UnsupportedError(f"CatBoost's metric {description!r} has no direction. Pass metric=.")
    return maximize


def followed_metric(params: dict[str, Any]) -> str:
    return described(params.get("eval_metric") or params.get("loss_function", "RMSE"))


def metric_of(params: dict[str, Any]) -> Metric | None:
    """The built-in `eval_metric`, or None where it is the objective's own loss."""
    objective = objective_of(params)
    own = described(params.get("loss_function", "RMSE"))
    description = followed_metric(params)
    name = description.partition(":")[0]
    # That one weighs each output by how many of its labels are known, and our loss does not.
    is_loss = description == own and name != "MultiRMSEWithMissingValues"
    if description.startswith("Python") or is_loss or name.startswith("PairLogit"):
        return None
    if description in _SUMMABLE and objective.link.name == "identity":
        return parse_metric(_SUMMABLE[description])
    return evaluated_by_catboost(params)


def evaluated_by_catboost(params: dict[str, Any]) -> Metric:
    description, loss = followed_metric(params), objective_of(params).loss
    # Training obeys use_weights and its default, but `eval_metric` uses any weights it is given.
    default = "false" if description.partition(":")[0] == "AUC" else "true"
    weighted = options_of(description).get("use_weights", default).lower() == "true"
    class_weights = loss.class_weights if loss else None
    own = description == described(params.get("loss_function", "RMSE"))
    arguments = description, weighted, class_weights
    return framework_metric(description, is_maximized(description), "catboost", arguments, own)


def metric_of_object(metric: Any) -> Metric:
    maximize = bool(metric.is_max_optimal())
    return framework_metric(type(metric).__name__, maximize, "catboost", (metric,))


def evaluate(metric: Any, *arguments: Any) -> float:
    """`metric` is a description, which its weighting follows, or an object of the user's."""
    from catboost.utils import eval_metric

    *weighting, margins, t, _ = arguments
    if not isinstance(metric, str):
        approxes = margins.reshape(len(margins), -1).T
        return float(metric.get_final_error(*metric.evaluate(approxes, t.y.T, t.weight)))
    weighted, class_weights = weighting
    rows = slice(None) if t.group is None else np.argsort(t.group, kind="stable")
    weight = t.weight
    if class_weights is not None:
        weight = t.weight_or_ones * np.array(class_weights)[t.y.astype(int)]
    options = {"weight": weight[rows]} if weight is not None and weighted else {}
    if t.group is not None:
        options["group_id"] = t.group[rows]
    y = np.where(np.isinf(t.y), -1, t.y)  # as SurvivalAft writes an open end
    return float(eval_metric(y[rows], margins[rows], metric, thread_count=1, **options)[0])
