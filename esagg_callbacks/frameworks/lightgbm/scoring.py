"""LightGBM's objectives and metrics in our terms, from the canonical names in the model text."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from ...core.checks import Array
from ...core.loss import Link, Loss, Metric, Objective, Targets
from ...core.loss.losses import parse_loss
from ...core.loss.metrics import parse_metric
from ...core.threads import in_another_thread
from ...exceptions import UnsupportedError
from ...trees import Rows
from ...trees.registry import framework_metric
from .library import lgb
from .model_text import ModelText

_INTENSITY_LOSS = "cross_entropy_lambda"  # also the name of its metric
# objective: (task, link, loss, the metric that stands for that loss)
_OBJECTIVES = {
    "regression": ("regression", "identity", "squared_error", "l2"),
    "regression_l1": ("regression", "identity", "absolute_error", "l1"),
    "huber": ("regression", "identity", "huber@{alpha}", "huber"),
    "fair": ("regression", "identity", "fair@{fair_c}", "fair"),
    "quantile": ("regression", "identity", "quantile@{alpha}", "quantile"),
    "mape": ("regression", "identity", "mape@1", "mape"),
    "poisson": ("regression", "exp", "poisson", "poisson"),
    "gamma": ("regression", "exp", "gamma", "gamma"),
    "tweedie": ("regression", "exp", "tweedie@{tweedie_variance_power}", "tweedie"),
    "binary": ("binary", "sigmoid", "log_loss", "binary_logloss"),
    "cross_entropy": ("binary", "sigmoid", "log_loss", "cross_entropy"),
    "cross_entropy_lambda": ("regression", "softplus", _INTENSITY_LOSS, _INTENSITY_LOSS),
    "multiclass": ("multiclass", "softmax", "multi_log_loss", "multi_logloss"),
    "multiclassova": ("multiclass", "sigmoid", "one_vs_all", "multi_logloss"),
    "lambdarank": ("ranking", "identity", "pairwise", None),
    "rank_xendcg": ("ranking", "identity", "pairwise", None),
}
_METRICS = {metric: loss for _, _, loss, metric in _OBJECTIVES.values() if metric} | {
    "rmse": "rmse",
    "gamma_deviance": "gamma",
    "kullback_leibler": "log_loss",
    "multi_logloss": "multi_log_loss",
    "binary_error": "error",
    "multi_error": "error@{multi_error_top_k}",
    "auc": "auc",
    "auc_mu": "auc_mu",
    "average_precision": "average_precision",
    "r2": "r2",
}
_MAXIMIZED = ("auc", "auc_mu", "average_precision", "r2", "ndcg", "map")
_METRIC_PARAMETERS = (
    *("num_class", "sigmoid", "alpha", "fair_c", "tweedie_variance_power"),
    *("label_gain", "multi_error_top_k", "auc_mu_weights"),
)


def objective_of(text: ModelText) -> Objective:
    name, *options = text.header.get("objective", "custom").split()
    if name not in _OBJECTIVES:
        return Objective(name)
    task, link, loss_name, _ = _OBJECTIVES[name]
    values = dict(option.partition(":")[::2] for option in options)
    if "sqrt" in values and link == "identity":
        link = "signed_square"
    loss = parse_loss(loss_name.format_map(text.parameters))
    if name == "binary":
        loss = loss.times([1, float(text.parameters["scale_pos_weight"])])
    return Objective(name, task, Link(link, float(values.get("sigmoid", 1))), loss)


def as_trained(targets: Targets, objective: Objective) -> Targets:
    """To the binary objective any label above zero is positive, so -1 and 1 will do."""
    if objective.name != "binary":
        return targets
    grades = targets.y if targets.group is not None and targets.y.max() > 1 else None
    return replace(targets, y=(targets.y > 0) * 1.0, grades=grades)


def balanced(loss: Loss, name: str, text: ModelText, class_counts: Callable[[], Array]) -> Loss:
    """`is_unbalance` weighs each class by the inverse of its count."""
    unbalanced = text.parameters.get("is_unbalance") == "1"
    if unbalanced and name == "binary":
        counts = np.maximum(class_counts(), 1)
        return loss.times(counts.max() / counts)
    if name != "multiclassova":
        return loss
    # Each class against the rest is a binary problem, with weights of its own.
    weights = np.array([[1, float(text.parameters["scale_pos_weight"])]])
    if unbalanced:
        counts = class_counts()
        sides = np.maximum(np.column_stack([counts.sum() - counts, counts]), 1)
        weights = weights * sides.max(axis=1, keepdims=True) / sides
    output_weights = tuple(map(tuple, weights.tolist())) if np.ptp(weights) else None
    return replace(loss, output_weights=output_weights)


def is_own_metric(name: str, text: ModelText) -> bool:
    """Whether `name` is what LightGBM logs for this objective when no metric is asked for."""
    objective = text.header.get("objective", "custom").split()[0]
    if objective not in _OBJECTIVES:  # LGBMClassifier asks for these by itself
        return name in ("binary_logloss", "multi_logloss")
    return _OBJECTIVES[objective][3] == name


def metric_of(name: str, text: ModelText) -> Metric | None:
    """A built-in metric by the name that LightGBM logs, or None for the objective's own."""
    if is_own_metric(name, text):
        return None
    kind = name.partition("@")[0]
    if kind == "ndcg" and (gains := text.parameters["label_gain"]):
        name = f"{name},{gains}"
    elif kind not in ("ndcg", "map"):
        if kind not in _METRICS:
            raise UnsupportedError(f"LightGBM's metric {name!r} is not supported. Pass metric=.")
        if kind == "auc_mu" and text.parameters["auc_mu_weights"]:
            return evaluated_by_lightgbm(name, text)
        name = _METRICS[kind].format_map(text.parameters)
    return parse_metric(name)


def evaluated_by_lightgbm(name: str, text: ModelText) -> Metric:
    kind, _, cutoff = name.partition("@")
    objective, *options = text.header.get("objective", "custom").split()
    params = {key: value for key in _METRIC_PARAMETERS if (value := text.parameters.get(key))}
    params |= {"objective": objective, "metric": kind, "reg_sqrt": str("sqrt" in options)}
    params |= {"eval_at": cutoff} if kind in ("ndcg", "map") else {}
    params |= {"verbose": "-1", "num_threads": text.parameters["num_threads"]}
    is_own = is_own_metric(name, text)
    return framework_metric(name, kind in _MAXIMIZED, "lightgbm", (params,), is_own)


def dataset_of(rows: Rows, **options: Any) -> lgb.Dataset:
    sizes = None if rows.group is None else np.bincount(rows.group)
    options |= {"weight": rows.sample_weight, "group": sizes, "init_score": rows.offset}
    return lgb.Dataset(rows.X, rows.y, **options)


def evaluate(params: dict[str, str], margins: Array, t: Targets, link: Link) -> float:
    """A booster without trees predicts its init_score, so LightGBM itself can score any blend."""
    rows = Rows(np.zeros((len(t), 1)), t.relevance, t.weight, margins, t.group)
    data = dataset_of(rows.by_query(), params=params)
    # LightGBM keeps its verbosity for each thread, and this one may be training.
    return in_another_thread(lambda: float(lgb.Booster(params, data).eval_train()[0][2]))


def first_metric_name(text: ModelText) -> str | None:
    """The first metric asked for. Of ranking's default cutoffs, the last is the least noisy."""
    name = text.parameters.get("metric", "").split(",")[0]
    if name in ("ndcg", "map"):
        return f"{name}@{text.parameters['eval_at'].split(',')[0] or 5}"
    if name == "multi_error" and (top := text.parameters["multi_error_top_k"]) != "1":
        return f"{name}@{top}"
    return None if name in ("", "custom") else name


def require_probabilities_suffice(metric: str, outline: ModelText) -> None:
    if metric == "auc_mu" and (costs := outline.parameters["auc_mu_weights"]):
        sums = np.array(costs.split(","), float).reshape(outline.trees_per_round, -1).sum(axis=1)
        if np.ptp(sums) > 1e-9:
            raise UnsupportedError(
                "With auc_mu_weights whose rows have different sums, 'auc_mu' needs raw scores, "
                "and a callback sees only probabilities. Pass metric=, or call "
                "esagg_callbacks.aggregate."
            )
