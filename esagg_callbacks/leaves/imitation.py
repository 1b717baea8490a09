"""How far a student's margins are from its teacher's, in the terms of the teacher's own loss.

Margins are (outputs, rows). The teacher's predictions stand in for the labels, so that an error
counts for as much as it would raise the loss.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ..core.checks import Array
from ..core.loss import Objective
from ..core.loss.links import sigmoid, softplus
from ..core.tuning import TUNED

_POWERS = {"poisson": 1.0, "gamma": 2.0}


@dataclass(frozen=True)
class Imitation:
    """By squares, which serve any loss. All margins here are less `centre`, and over `unit`."""

    goal: Array
    weight: Array  # with a mean of 1
    centre: Array
    unit: Array
    is_quadratic = True

    @staticmethod
    def of(objective: Objective, margins: Array, weight: Array, offset: Any) -> "Imitation":
        """`margins` are without `offset`."""
        link, loss = objective.link, objective.loss
        if link.name == "softmax":  # to which a constant for each row is nothing
            margins = margins - margins.mean(axis=0)
        centre = np.average(margins, axis=1, weights=weight)[:, None]
        goal, weight = margins - centre, weight / weight.mean()
        if link.name in ("sigmoid", "softmax"):
            kind = _OfClasses if link.name == "softmax" else _OfProbabilities
            unit, start = np.full(centre.shape, 1 / link.scale), link.scale * (centre + offset)
            return kind(goal / unit, weight, centre, unit, start)
        if link.name == "exp" and loss is not None and loss.link == "exp":
            # A row's curvature is its mean to the power 2 - p, which is 1 for Poisson's loss.
            power = _POWERS.get(loss.name) or (loss.parameters or loss.traits.defaults)[0]
            logs = (goal + offset).mean(axis=0)
            weight = weight * np.exp((2 - power) * (logs - logs.max()))
        unit = np.sqrt(np.average(goal**2, axis=1, weights=weight))[:, None]
        unit = np.where(unit > 0, unit, 1.0)
        return Imitation(goal / unit, weight / weight.mean(), centre, unit)

    @property
    def damping(self) -> float:
        return TUNED.squares_damping

    def slopes(self, margins: Array) -> tuple[Array, Array]:
        return self.weight * (margins - self.goal), np.broadcast_to(self.weight, margins.shape)

    def loss(self, margins: Array) -> float:
        return float(((margins - self.goal) ** 2 @ self.weight).sum() / 2)

    def distance(self, margins: Array) -> float:
        """The loss of margins in the teacher's own units."""
        return self.loss((margins - self.centre) / self.unit)


@dataclass(frozen=True)
class _OfProbabilities(Imitation):
    start: Array  # the logits where the margins here are zero
    is_quadratic = False

    @property
    def damping(self) -> float:
        return TUNED.log_loss_damping

    @cached_property
    def _wanted(self) -> Array:
        return self._probabilities(self.goal)

    def _probabilities(self, margins: Array) -> Array:
        return sigmoid(margins + self.start)

    def _log_totals(self, logits: Array) -> Array:
        return softplus(logits).sum(axis=0)

    def slopes(self, margins: Array) -> tuple[Array, Array]:
        p = self._probabilities(margins)
        return self.weight * (p - self._wanted), self.weight * p * (1 - p)

    def loss(self, margins: Array) -> float:
        logits = margins + self.start
        return float((self._log_totals(logits) - (self._wanted * logits).sum(axis=0)) @ self.weight)


@dataclass(frozen=True)
class _OfClasses(_OfProbabilities):
    def _probabilities(self, margins: Array) -> Array:
        exp = margins + self.start
        exp -= exp.max(axis=0)
        np.exp(exp, out=exp)
        exp /= exp.sum(axis=0)
        return exp

    def _log_totals(self, logits: Array) -> Array:
        top = logits.max(axis=0)
        return top + np.log(np.exp(logits - top).sum(axis=0))

    def slopes(self, margins: Array) -> tuple[Array, Array]:
        gradient, curvature = super().slopes(margins)
        return gradient, TUNED.class_caution * curvature
