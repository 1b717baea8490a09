"""Checkpoints as a weighting sees them, wherever their rows are held."""

from __future__ import annotations

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from . import sums
from .checks import Array
from .scoring import Scoring

C = TypeVar("C", bound="Candidates")


def _finite_or_inf(values: Array) -> Array:
    return np.where(np.isfinite(values), values, np.inf)


class Candidates(ABC):
    rounds: Array  # each checkpoint's place along its path, rising from 1
    paths: Array  # the number of the path that each checkpoint lies on
    costs: Array  # rounds of trees needed to reach each checkpoint
    scoring: Scoring
    n_rows: int
    inexact: Array | None = None  # True where some of a checkpoint's margins are only bounds
    _losses: Array | None = None
    _scores: Array | None = None

    @abstractmethod
    def total(self, term: Callable[..., Array], *args: Any) -> Array:
        """Add up `term(block, *args)` over all blocks of rows."""

    @abstractmethod
    def _keep(self, indices: Array) -> None:
        """Narrow the rows' predictions to these checkpoints, without changing the originals."""

    def __len__(self) -> int:
        return len(self.rounds)

    def select(self: C, indices: Array) -> C:
        chosen = copy.copy(self)
        for name in ("rounds", "paths", "costs", "inexact", "_losses", "_scores"):
            if (values := getattr(self, name)) is not None:
                setattr(chosen, name, values[indices])
        chosen._keep(indices)
        return chosen

    def on_responses(self: C) -> C:
        """The same checkpoints, to be blended after the link."""
        converted = copy.copy(self)
        converted.scoring = replace(self.scoring, on_responses=True)
        return converted

    @property
    def losses(self) -> Array:
        """Mean validation loss of each checkpoint; infinite where it diverged."""
        if self._losses is None:
            self._losses = self.blend_losses(None)
        return self._losses

    @property
    def scores(self) -> Array:
        """The metric of each checkpoint, negated if need be so that lower is better."""
        if self.scoring.metric is None:
            return self.losses
        if self._scores is None:
            self._scores = self.blend_scores(None)
        return self._scores

    def one_hot(self, index: int | np.integer[Any]) -> Array:
        return (np.arange(len(self)) == index).astype(float)

    def blend_losses(self, blends: Array | None) -> Array:
        return _finite_or_inf(np.divide(*self.total(sums.loss_sums, blends).T))

    def blend_scores(self, blends: Array | None) -> Array:
        if self.scoring.metric is None:
            return self.blend_losses(blends)
        means = np.divide(*self.total(sums.metric_sums, blends).T)
        return _finite_or_inf(self.scoring.sign * self.scoring.finish_metric(means))

    def loss_of(self, weights: Array) -> float:
        return float(self.blend_losses(weights[None])[0])

    def score_of(self, weights: Array) -> float:
        return float(self.blend_scores(weights[None])[0])

    def compare(self, a: Array, b: Array) -> tuple[float, float]:
        """Loss of blend `a` less that of `b`, and the standard error of that difference."""
        with np.errstate(over="ignore", invalid="ignore"):  # one of them may have exploded
            w, wd, ww, wwd, wwdd = self.total(sums.difference_sums, a, b)
            mean = wd / w
            return float(mean), float(np.sqrt(max(wwdd - 2 * mean * wwd + mean**2 * ww, 0)) / w)

    def each_path(self) -> list[Array]:
        return [np.flatnonzero(self.paths == path) for path in np.unique(self.paths)]

    def cost_of(self, weights: Array) -> int:
        used = self.costs * (weights > 0)
        return int(sum(used[path].max() for path in self.each_path()))
