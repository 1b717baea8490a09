"""What a model was trained for, and how its margins are judged."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ...exceptions import UnsupportedError, warn
from ..checks import Array
from .links import IDENTITY, Link
from .losses import Loss
from .metrics import Metric, parse_metric
from .targets import Targets, make_targets
from .ties import untied

CLASSIFICATION = ("binary", "multiclass", "multilabel")


@dataclass(frozen=True)
class Objective:
    """A framework's objective in our terms. `loss` is None if it is custom or unknown."""

    name: str
    task: str = "regression"
    link: Link = IDENTITY
    loss: Loss | None = None

    @property
    def allows_gaps(self) -> bool:
        return self.loss is not None and self.loss.traits.gaps

    def with_loss(self, loss: Loss | None, outputs: int) -> Objective:
        """Apply the user's `loss=`, which also supplies the link of a custom objective."""
        if loss is None:
            if self.loss is None:
                raise UnsupportedError(
                    f"The loss of the objective {self.name!r} is not known. Pass loss=, as a name "
                    "such as 'squared_error' or 'log_loss', or as a function of (y, margins)."
                )
            return self
        parsed = loss.for_classes(outputs > 1 and self.task != "multilabel")
        if self.loss is not None and parsed == Loss(self.loss.name) and parsed.traits.of_model:
            return self
        if self.loss is not None or self.link != IDENTITY:
            return replace(self, loss=parsed)
        classification = "multiclass" if outputs > 1 else "binary"
        task = classification if parsed.traits.on_classes else self.task
        return Objective(self.name, task, Link(parsed.link or "identity"), parsed)


def weighted_total(values: Array, weight: Array | None) -> Array:
    """(sum, total weight): the form in which means add up over blocks of rows."""
    if weight is None:
        return np.array([values.sum(), len(values)], dtype=float)
    return np.array([values @ weight, weight.sum()])


@dataclass(frozen=True)
class Scoring:
    loss: Loss
    link: Link
    metric: Metric | None = None  # None: the loss is the metric
    rowwise: bool = True
    on_responses: bool = False  # the blended values have had the link applied
    breaks_ties: bool = False  # at random, and not as the framework does

    @classmethod
    def tried(
        cls, loss: Loss, link: Link, metric: Metric | None, margins: Array, targets: Targets
    ) -> Scoring:
        """Try the loss and metric on some rows, so that a mismatch shows before any work."""
        loss = loss.for_classes(margins.ndim > targets.y.ndim)
        check_shapes(loss, margins, targets)
        if metric is not None and metric.loss == loss:
            metric = None
        scoring = cls(loss, link, metric, loss.is_rowwise(margins, targets))
        scoring.loss_total(margins, targets)
        scoring.metric_total(margins, targets)
        return scoring

    @classmethod
    def checked(
        cls, loss: Loss, link: Link, metric: Metric | None, margins: Array, targets: Targets
    ) -> Scoring:
        """As `tried`, on the whole validation set."""
        if targets.weight is not None and not targets.weight.any():
            raise ValueError("sample_weight is zero for every validation row.")
        if loss.traits.on_classes and np.ptp(targets.y) == 0:
            warn_about_one_class()
            metric = None if metric is not None and metric.needs_two_classes else metric
        return cls.tried(loss, link, metric, margins, targets)

    def replaced(self, metric: Metric | None) -> bool:
        """Whether `metric` was asked for but is undefined on these rows."""
        return metric is not None and self.metric is None and metric.loss is None

    def instead_of_collapse(
        self, best_round: int, round: int, targets: Targets | None
    ) -> Scoring | None:
        """Scoring by AUC, where heavy class weights leave the loss lowest in the first rounds.

        The probabilities of such a run are skewed on purpose. A few rare rows on the wrong side
        then rule the loss, while the ranking that the user is after goes on improving.
        """
        weights = self.loss.class_weights or (1.0,)
        heavy = len(weights) == 2 and max(weights) >= 10 * min(weights)
        if self.metric is not None or not heavy or best_round > 5 or round < 20:
            return None
        if targets is not None and (targets.y.ndim > 1 or np.ptp(targets.y) == 0):
            return None
        warn(
            f"With these class weights the validation loss is lowest at round {best_round}, so "
            "AUC is followed instead. Pass metric= to choose for yourself."
        )
        return replace(self, metric=parse_metric("auc"))

    @property
    def metric_name(self) -> str:
        return self.metric.name if self.metric else str(self.loss)

    @property
    def sign(self) -> int:
        return self.metric.sign if self.metric else 1

    @property
    def guards_loss(self) -> bool:
        """Whether the metric may see only ranks or labels, while the model's scale matters too."""
        return self.metric is not None and not self.metric.is_loss and self.loss.traits.rowwise

    @property
    def guards_probabilities(self) -> bool:
        return self.guards_loss and self.loss.traits.on_classes

    def sees_ties(self, targets: Targets) -> bool:
        """Whether the metric may depend on the order of the rows within a query."""
        if self.metric is None or targets.group is None:
            return False
        return not (self.metric.is_loss or self.metric.summable or self.metric.needs_two_classes)

    def for_choosing(self) -> Scoring:
        return replace(self, breaks_ties=True)

    @property
    def exact_derivatives(self) -> bool:
        return not self.on_responses and self.loss.has_derivatives(self.link)

    def _margins(self, values: Array) -> Array:
        values = values.astype(float, copy=False)
        return self.link.inverse(values) if self.on_responses else values

    def loss_rows(self, values: Array, targets: Targets) -> Array:
        with np.errstate(all="ignore"):  # a diverged checkpoint is dealt with by its value
            return self.loss.rows(self._margins(values), targets, self.link)

    def loss_total(self, values: Array, targets: Targets) -> Array:
        return weighted_total(self.loss_rows(values, targets), self.loss.row_weights(targets))

    def metric_total(self, values: Array, targets: Targets) -> Array:
        if self.metric is None:
            return self.loss_total(values, targets)
        if not np.isfinite(values).all():
            return np.array([np.nan, 1])
        function, margins = self.metric.function, self._margins(values)
        with np.errstate(all="ignore"):
            if self.breaks_ties and self.sees_ties(targets) and margins.ndim == 1:
                draws = [function(each, targets, self.link) for each in untied(margins, targets)]
                return np.array([np.mean(draws), 1])
            result = function(margins, targets, self.link)
        return weighted_total(result, targets.weight) if np.ndim(result) else np.array([result, 1])

    def finish_metric(self, means: Any) -> Any:
        return np.sqrt(means) if self.metric and self.metric.root else means

    def loss_value(self, values: Array, targets: Targets) -> float:
        return float(np.divide(*self.loss_total(values, targets)))

    def metric_value(self, values: Array, targets: Targets) -> float:
        return float(self.finish_metric(np.divide(*self.metric_total(values, targets))))

    def for_other_rows(self) -> Scoring:
        return replace(self, metric=None) if self.metric and not self.metric.any_rows else self


def targets_for(
    loss: Loss, y: Any, sample_weight: Any, group: Any, classes: Array | None
) -> Targets:
    traits = loss.traits
    return make_targets(
        y, sample_weight, group, classes=classes, censored=traits.intervals, gaps=traits.gaps
    )


def warn_about_one_class() -> None:
    warn(
        "The validation set holds one class only, so the weights will favour whichever round leans "
        "most towards it, and the loss stands in for a metric such as AUC. Stratify the split."
    )


def check_shapes(loss: Loss, margins: Array, targets: Targets) -> None:
    y = targets.y
    if len(margins) != len(y):
        raise ValueError(f"There are {len(margins)} rows of predictions but {len(y)} labels.")
    if loss.function is not None:
        return
    if not loss.traits.gaps and np.isnan(y).any():
        raise ValueError(f"Some labels are NaN, which {loss} cannot score.")
    if loss.traits.intervals:
        if y.shape[1:] != (2,):
            raise ValueError("An AFT loss needs two label columns: the lower and upper bound.")
    elif y.ndim == 2 and y.shape != margins.shape:
        raise ValueError(f"The labels have shape {y.shape} but the predictions {margins.shape}.")
    if loss.traits.per_class:
        if margins.ndim != 2 or not np.isin(y, np.arange(margins.shape[1])).all():
            raise ValueError(f"{loss} needs a column per class, and labels that number them.")
    elif loss.traits.on_classes and (y.min() < 0 or y.max() > 1):
        raise ValueError(f"{loss} needs labels from 0 to 1, got {y.min():g} to {y.max():g}.")
    elif loss.link == "exp" and y.min() < 0:
        raise ValueError(f"{loss} needs labels that are not negative, got {y.min():g}.")
    elif loss.traits.pairs and not len(targets.pairs[0]):
        raise ValueError("No validation query holds two rows with different labels.")
