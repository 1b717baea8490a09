"""Metrics: what the user wants optimised, whether or not it has a gradient."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from ..checks import Array
from . import order_metrics
from .formulas import FORMULAS
from .links import Link
from .losses import Loss, call_with_weights, parse_loss, split_name
from .targets import Targets

MetricLike: TypeAlias = str | Callable[..., Any]

_ORDER_METRICS: dict[str, Callable[..., float]] = {
    "auc": order_metrics.auc,
    "average_precision": order_metrics.average_precision,
    "auc_mu": order_metrics.auc_mu,
    "ndcg": order_metrics.ndcg,
    "map": order_metrics.mean_average_precision,
}
_SCIKIT_LEARN = ("f1", "balanced_accuracy", "r2")
_ROOTS = {"rmse": "squared_error", "rmsle": "squared_log_error"}
_ALIASES = {"roc_auc": "auc", "aucpr": "average_precision", "ap": "average_precision"}


@dataclass(frozen=True)
class Metric:
    """`function(margins, targets, link)` gives the value, or one per row if `summable`."""

    name: str
    function: Callable[[Array, Targets, Link], Any]
    maximize: bool = False
    summable: bool = False
    root: bool = False  # reported as the square root of the mean
    loss: Loss | None = None  # the loss that orders models the same way, if any
    any_rows: bool = True  # False for a function tied to one whole validation set
    # What makes it again: its name, the user's function, or (framework, what its plug-in needs).
    source: Any = None
    stands_for_loss: bool = False  # a framework's own account of its objective

    @property
    def sign(self) -> int:
        return -1 if self.maximize else 1

    @property
    def is_loss(self) -> bool:
        return self.loss is not None or self.stands_for_loss

    @property
    def needs_two_classes(self) -> bool:
        return self.name.lower().startswith(("auc", "roc_auc", "average_precision", "prauc"))


def in_class_order(metric: Metric, order: Array) -> Metric:
    """The same metric, where class k is what was class `order[k]`."""
    return replace(metric, function=partial(_in_old_order, metric.function, order), source=None)


def _in_old_order(
    function: Callable[..., Any], order: Array, margins: Array, targets: Targets, link: Link
) -> Any:
    margins = -margins if margins.ndim == 1 else margins[:, np.argsort(order)]
    return function(margins, replace(targets, y=order[targets.y.astype(int)] * 1.0), link)


def pooled(metrics: Sequence[Metric], parts: Sequence[Targets]) -> Metric:
    """The mean of metrics that are each tied to one part of the rows."""
    functions = [metric.function for metric in metrics]
    return replace(metrics[0], function=partial(_mean_over_parts, functions, parts))


def _mean_over_parts(
    functions: Sequence[Callable[..., Any]],
    parts: Sequence[Targets],
    margins: Array,
    targets: Targets,
    link: Link,
) -> float:
    pieces = np.split(margins, np.cumsum([len(part) for part in parts])[:-1])
    each = zip(functions, pieces, parts, strict=True)
    return float(np.mean([function(piece, part, link) for function, piece, part in each]))


def predicted_classes(margins: Array, targets: Targets, link: Link, cut: float = 0.5) -> Array:
    return margins.argmax(axis=1) if margins.ndim > targets.y.ndim else link(margins) > cut


def _mistakes(level: float | None, margins: Array, targets: Targets, link: Link) -> Array:
    """`level` is the threshold for two classes, and the k of a top-k error for more."""
    if margins.ndim > targets.y.ndim and level is not None:
        own = np.take_along_axis(margins, targets.y.astype(int)[:, None], axis=1)
        return (margins >= own).sum(axis=1) > level
    wrong = predicted_classes(margins, targets, link, level or 0.5) != targets.y.round()
    return wrong if wrong.ndim == 1 else wrong.mean(axis=1)


def _hits(level: float | None, margins: Array, targets: Targets, link: Link) -> Array:
    return 1.0 - _mistakes(level, margins, targets, link)


def _by_order(
    name: str, parameters: tuple[float, ...], margins: Array, targets: Targets, link: Link
) -> float:
    if name in ("auc", "average_precision") and margins.ndim == 1 and np.ptp(targets.y) > 1:
        raise ValueError(f"The metric {name!r} needs labels that are 0 or 1.")
    # Margins order the rows as their probabilities do, and never saturate into ties.
    scores = link(margins) if link.name == "softmax" and name != "auc_mu" else margins
    return _ORDER_METRICS[name](scores, targets, *parameters)


def _by_scikit_learn(name: str, margins: Array, targets: Targets, link: Link) -> float:
    from sklearn import metrics

    values = link(margins) if name == "r2" else predicted_classes(margins, targets, link)
    options = {"average": "macro"} if name == "f1" and margins.ndim > 1 else {}
    score = getattr(metrics, f"{name}_score")
    return float(score(targets.y, values, sample_weight=targets.weight, **options))


def _by_user(function: Callable[..., Any], margins: Array, targets: Targets, link: Link) -> float:
    return float(call_with_weights(function, link(margins), targets))


def _by_loss(loss: Loss, margins: Array, targets: Targets, link: Link) -> Array:
    return loss.for_classes(margins.ndim > targets.y.ndim).rows(margins, targets, link)


def parse_metric(metric: Any, maximize: bool | None = None) -> Metric | None:
    if metric is None or isinstance(metric, Metric):
        return metric
    if callable(metric):
        if maximize is None:
            raise ValueError("A metric function needs its direction: pass maximize=True or False.")
        name = getattr(metric, "__name__", "metric")
        return Metric(name, partial(_by_user, metric), maximize, source=metric)
    named = _named_metric(metric) if isinstance(metric, str) else None
    if named is None:
        known = sorted([*_ORDER_METRICS, *_SCIKIT_LEARN, *_ROOTS, "accuracy", "error", "mae"])
        raise ValueError(
            f"Unknown metric {metric!r}. Use a function, the name of a loss, or one of {known}."
        )
    if maximize not in (None, named.maximize):
        raise ValueError(f"maximize={maximize} contradicts the direction of {metric!r}.")
    return named


def _named_metric(text: str) -> Metric | None:
    name, parameters = split_name(text)
    name = _ALIASES.get(name, name)
    metric = partial(Metric, text, source=text)
    if name in _ORDER_METRICS and (name in ("ndcg", "map") or not parameters):
        return metric(partial(_by_order, name, parameters), maximize=True)
    if name in _SCIKIT_LEARN:
        return metric(partial(_by_scikit_learn, name), maximize=True)
    if name in ("error", "accuracy"):
        count = partial(_mistakes if name == "error" else _hits, next(iter(parameters), None))
        return metric(count, maximize=name == "accuracy", summable=True)
    if name in _ROOTS or name in FORMULAS:
        loss = parse_loss(_ROOTS.get(name, text))
        rowwise = FORMULAS[loss.name].rowwise
        return metric(partial(_by_loss, loss), summable=rowwise, root=name in _ROOTS, loss=loss)
    return None
