"""Checkpoints as a weighting sees them: margins, the labels that judge them, and sums of both."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from ..checks import Array
from ..loss import Loss, Metric, Scoring, Targets
from . import sums
from .folds import FoldRows

C = TypeVar("C", bound="Checkpoints")
TRAINING_RUN = "training run"
_EACH = ("steps", "rounds", "paths", "kinds", "costs", "inexact", "running_losses")


def finite_or_inf(values: Array) -> Array:
    return np.where(np.isfinite(values), values, np.inf)


class Checkpoints:
    """Held in memory. A subclass whose margins are elsewhere leaves `margins` empty.

    Others never change one: `having` makes a copy that differs.
    """

    classes: Array | None = None
    cut_short = False  # early stopping has removed the trees after the last checkpoint
    fold_rows: FoldRows | None = None  # after cross-validation
    running_losses: Array | None = None  # of the blend up to each checkpoint, where they are kept
    # The test rows' margins. A function is called when they are first needed.
    tests: Sequence[Array] | Callable[[], Sequence[Array] | None] | None = None
    _losses: Array | None = None
    _scores: Array | None = None

    def __init__(
        self, margins: Sequence[Array], rounds: Array, targets: Targets, scoring: Scoring
    ) -> None:
        self.margins, self.targets, self.scoring = list(margins), targets, scoring
        self.n_rows = len(targets)
        self.steps = self.rounds = rounds  # what each is called, and its place along its path
        self.costs = rounds  # the rounds of trees needed to reach each
        self.paths = np.zeros(len(rounds), dtype=int)  # the number of the path that each lies on
        # A path of any other kind goes through the trees of the last training run before it.
        self.kinds = np.full(len(rounds), TRAINING_RUN)
        self.inexact = np.zeros(len(rounds), dtype=bool)  # some of its margins are only bounds

    def __len__(self) -> int:
        return len(self.rounds)

    def having(self: C, **changes: Any) -> C:
        copied = object.__new__(type(self))
        vars(copied).update(vars(self) | changes)
        return copied

    __copy__ = having

    @property
    def y(self) -> Array:
        return self.targets.y

    @property
    def test_margins(self) -> list[Array] | None:
        if callable(self.tests):
            self.tests = self.tests()
        return None if self.tests is None else list(self.tests)

    def public(self) -> Any:
        """The `Recording` that users may see, if this is one."""

    def own_weights(self, options: Any) -> Array | None:
        """The weights, where only these checkpoints themselves can find them."""
        return None

    def total(self, term: Callable[..., Array], *args: Any) -> Array:
        """Add up `term(block, *args)` over all blocks of rows."""
        return term(sums.Block(self.margins, self.targets, self.scoring), *args)

    def select(self: C, indices: Array) -> C:
        held = {name: getattr(self, name) for name in (*_EACH, "_losses", "_scores")}
        return self.having(
            margins=self.margins and [self.margins[k] for k in indices],
            tests=self.tests and (lambda: (t := self.test_margins) and [t[k] for k in indices]),
            **{name: values[indices] for name, values in held.items() if values is not None},
        )

    def on_responses(self: C) -> C:
        """The same checkpoints, to be blended after the link."""
        link = self.scoring.link
        return self.having(
            scoring=replace(self.scoring, on_responses=True),
            margins=[link(margins.astype(float)) for margins in self.margins],
            tests=self.tests and (lambda: (t := self.test_margins) and list(map(link, t))),
        )

    def for_choosing(self: C) -> C:
        """With scores that do not depend on the order of the rows within a query."""
        if self.scoring.breaks_ties or not self.scoring.sees_ties(self.targets):
            return self
        return self.having(scoring=self.scoring.for_choosing(), _scores=None)

    def rescored(self: C, loss: Loss | None, metric: Metric | None) -> C:
        if loss is None and metric is None:
            return self
        parts = loss or self.scoring.loss, self.scoring.link, metric or self.scoring.metric
        scoring = Scoring.checked(*parts, self.margins[0], self.targets)
        return self.having(scoring=scoring, _losses=None, _scores=None)

    def with_rows(self: C, margins: list[Array], targets: Targets, **changes: Any) -> C:
        """The same checkpoints on other rows."""
        rows = {"margins": margins, "targets": targets, "n_rows": len(targets)}
        stale = dict.fromkeys(("tests", "fold_rows", "_losses", "_scores"))
        return self.having(**rows | stale | {"scoring": self.scoring.for_other_rows()} | changes)

    def take(self: C, rows: Array) -> C:
        return self.with_rows([margins[rows] for margins in self.margins], self.targets.take(rows))

    def folds(self: C, count: int = 5) -> Iterator[tuple[C, C, Array]]:
        """(fitting rows, held-out rows, their positions), keeping each query whole."""
        units = np.arange(self.n_rows) if self.targets.group is None else self.targets.group
        if units.max() < 1:
            raise ValueError("Cross-fitting needs at least two validation rows or queries.")
        fold = (np.random.default_rng(0).permutation(units.max() + 1) % count)[units]
        for number in np.unique(fold):
            held_out = np.flatnonzero(fold == number)
            yield self.take(np.flatnonzero(fold != number)), self.take(held_out), held_out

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
        return finite_or_inf(np.divide(*self.total(sums.loss_sums, blends).T))

    def blend_scores(self, blends: Array | None) -> Array:
        if self.scoring.metric is None:
            return self.blend_losses(blends)
        means = np.divide(*self.total(sums.metric_sums, blends).T)
        return finite_or_inf(self.scoring.sign * self.scoring.finish_metric(means))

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
        used, runs = self.costs * (weights > 0), self.runs
        return int(sum(used[runs == run].max() for run in np.unique(runs)))

    @property
    def runs(self) -> Array:
        """The number of the path whose training grew each checkpoint's trees."""
        return np.maximum.accumulate(self.paths * (self.kinds == TRAINING_RUN))

    @property
    def best_trained(self) -> int:
        """The best checkpoint that a training run has passed through."""
        return int(np.where(self.kinds == TRAINING_RUN, self.scores, np.inf).argmin())
