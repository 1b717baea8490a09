"""Training one member of a portfolio: on each split, and again on all rows."""

from __future__ import annotations

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from ..core.checkpoints.stopping import Patience
from ..core.checks import Array
from ..core.loss import IDENTITY, Link, Loss, Scoring
from ..core.loss.metrics import pooled
from ..core.loss.targets import encode_labels, join_targets
from ..exceptions import NotTrainedError
from ..model import training
from ..model.member import Member
from ..model.run import Fold, Run
from ..operations.refitting import holds_up, keep_validated
from ..recording.public import Recording
from ..trees import Recipe, Rows, Setup, Split, Trees
from ..trees.registry import plugin_named, trainer_of
from ..trees.trainer import MAX_ROUNDS
from .portfolio import Portfolio


@dataclass(frozen=True)
class TimedPatience(Patience):
    deadline: float = math.inf

    def for_one_of(self, runs: int) -> TimedPatience:
        """An equal part of the time that is left."""
        return replace(self, deadline=(now := time.time()) + (self.deadline - now) / runs)

    def is_exhausted(self, waited: int, best_round: int) -> bool:
        return super().is_exhausted(waited, best_round) or time.time() > self.deadline


class Trained(NamedTuple):
    recipe: Recipe
    run: Run
    seconds_per_row_round: float
    is_gaining: bool  # the run ended before its patience did


@dataclass(frozen=True)
class Runner:
    """For the members of one framework that read the columns alike."""

    splits: Sequence[Split]  # the largest first
    everything: Rows | None  # None: no refit
    labels: Array | None
    callback_options: dict[str, Any]
    portfolio: Portfolio
    shares: list[float]  # of each split in a model that is not refitted
    cancelled: list[bool]  # filled to end the runs in other threads
    binned: dict[Any, Any] = field(default_factory=dict)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"binned": {}}

    def _run(self, recipe: Recipe, split: Split, rounds: int, threads: int, **options: Any) -> Run:
        """`options` are for the callback."""
        given, parts = self.callback_options | options, training.runs_of(recipe)
        # The user's loss would see other labels or outputs, or give a custom objective its link.
        factor, constant = recipe.to_users_margins
        is_rescaled = (factor, constant) != (1, 0)
        if unscored := len(parts) > 1 or is_rescaled or bool(recipe.function):
            given |= {"loss": recipe.loss_as_trained if recipe.function else None, "metric": None}
        runs = []
        for output, part in enumerate(parts):
            rows = Split(*(training.as_trained(part, each, output) for each in split))
            stop = given["stop"] and given["stop"].for_one_of(len(parts) - output)
            runs.append(self._fit(part, rows, rounds, threads, given | {"stop": stop}))
        run = runs[0] if len(runs) == 1 else _side_by_side(runs, recipe, split.valid)
        run = run.with_trees(
            lambda trees: training.restored(trees, recipe).with_schema(recipe.schema)
        )
        if is_rescaled:
            run = _in_users_units(run, recipe, split.valid.y)
        if len(recipe.levels) > 1:
            run = run.with_link(Link("sorted"))
        if unscored:
            run = self._rescored(run)
        return run if self.labels is None else self._classified(run, self.labels, recipe)

    def _rescored(self, run: Run) -> Run:
        return run.rescored(self.callback_options["loss"], self.callback_options["metric"])

    def _fit(
        self, recipe: Recipe, split: Split, rounds: int, threads: int, options: dict[str, Any]
    ) -> Run:
        made: list[Any] = []

        def make_callback(*valid: Any) -> Any:
            made.append(plugin_named(recipe.framework).Callback(*valid, **options))
            made[0].serve_estimator(self.cancelled)
            return made[0]

        is_scored = options["stop"] is not None
        setup = Setup(threads, None, split.valid, make_callback, is_scored, self.binned)
        trainer_of(recipe.framework).train(recipe, split.train, rounds, setup)
        try:
            run: Run = made[0].recorded_run()
        except NotTrainedError:
            name = type(recipe.wrapper).__name__
            raise TypeError(f"{name}.fit did not pass its callbacks on.") from None
        return made[0].recorded_run(None, split.valid.X) if run.recording.inexact.any() else run

    def _classified(self, run: Run, labels: Array, planned: Recipe) -> Run:
        """With the estimator's labels, in their order."""
        recipe = run.trees.recipe
        if recipe.classes is None:
            raise ValueError(
                f"The objective {recipe.objective.name!r} gives no class probabilities. For a "
                "custom objective, pass a named loss that says how, such as loss='log_loss'."
            )
        if planned.wrapper and recipe.labels is not None and len(recipe.labels) == len(labels):
            order = np.argsort(encode_labels(recipe.labels, labels))
            if (np.diff(order) < 0).any():
                run = self._rescored(run.in_class_order(order))
        return run.labelled(labels)

    def along(self, recipe: Recipe, split: Split, rounds: Array, threads: int) -> Run:
        """Train to the last of `rounds` and record those. Growth may have ended before them."""
        options, last = {"schedule": [1, *rounds.tolist()], "stop": None}, int(rounds[-1])
        run = self._run(recipe, split, last, threads, **options)
        if (grown := run.trees.n_rounds) < last:
            run = self._run(recipe, split, training.more_attempts(last, grown), threads, **options)
        nearest = np.searchsorted(run.recording.rounds, rounds, side="right") - 1
        fold = run.paths[0][0]
        fold = fold._replace(prefixes=[fold.prefixes[k] for k in nearest])
        return Run(run.recording.select(nearest), [[fold]])

    def train(self, recipe: Recipe, threads: int, deadline: float) -> Trained:
        """On the first split, which decides the rounds."""
        started, patience = time.time(), self.portfolio.patience
        stop = TimedPatience(patience.rounds, deadline, growth=patience.growth)
        stop = stop.for_one_of(len(self.splits))
        run = self._run(recipe, self.splits[0], recipe.rounds or MAX_ROUNDS, threads, stop=stop)
        rounds, best = run.recording.rounds, run.recording.scores.argmin()
        seconds = (time.time() - started) / (rounds[-1] * len(self.splits[0].train.y))
        is_gaining = not patience.is_exhausted(rounds[-1] - rounds[best], rounds[best])
        return Trained(recipe, run, seconds, is_gaining)

    def followed(self, trained: Trained, threads: int) -> Trained:
        """With the other splits, along the same rounds so that their margins can be pooled."""
        recipe, run, rounds = trained.recipe, trained.run, trained.run.recording.rounds
        others = [self.along(recipe, each, rounds, threads) for each in self.splits[1:]]
        return trained._replace(run=_pooled([run, *others], self.shares))

    def refit(
        self, trained: Trained, weights: Array, deadline: float, threads: int
    ) -> Member | None:
        """The member trained on all rows, with its taper; None if it cannot be trusted."""
        fold, rows, valid = trained.run.paths[0][0], self.everything, self.splits[0].valid
        member, framework = Member(fold.trees, fold.prefixes, weights), fold.trees.framework
        if fold.trees.extrapolates:
            keep_validated(framework, "has linear trees, whose faults show only on unseen rows")
            return None
        assert rows is not None
        row_rounds = self.portfolio.stretch * member.n_rounds * len(rows.y)
        seconds = max(trained.seconds_per_row_round * row_rounds, 1e-9)
        if (affordable := (deadline - time.time()) / seconds) < 1:
            keep_validated(framework, "had no time left for its refit")
            return None
        factor, divisor = self.portfolio.refit_pace(
            member.n_rounds, member.share, trained.is_gaining, affordable
        )
        slowed = trained.recipe.with_rate_times(1 / divisor)
        fresh = training.retrained(member, slowed, rows, factor, Setup(threads, binned=self.binned))
        validated = trained.run.recording.take(np.arange(len(valid.y)))
        margins = fresh.replay(fresh.trees.prepare(valid.X, valid.offset), "margin")
        loss = validated.scoring.loss_value(margins, validated.targets)
        if not holds_up(loss, validated.loss_of(weights / member.share)):
            keep_validated(framework, "did worse after its refit on all rows than before")
            return None
        trees = fold.trees.having(fold.trees.recipe.with_rate_times(1 / divisor))
        return training.adopted(trees, fresh, len(rows.y))


def _in_users_units(run: Run, recipe: Recipe, y: Array) -> Run:
    (factor, constant), old = recipe.to_users_margins, run.recording
    margins, scoring = [factor * each.astype(float) + constant for each in old.margins], old.scoring
    if (loss := recipe.loss) != recipe.loss_as_trained and loss is not None:

        def told(trees: Trees) -> Trees:
            objective = replace(trees.recipe.objective, loss=loss)
            return trees.having(objective=objective, loss=trees.recipe.loss and loss)

        run, scoring = run.with_trees(told), replace(scoring, loss=loss, metric=None)
    return Run(old.with_rows(margins, replace(old.targets, y=y), scoring=scoring), run.paths)


def _side_by_side(runs: list[Run], recipe: Recipe, valid: Rows) -> Run:
    """One run for each quantile, as the outputs of one model."""
    trees = training.joined([run.trees for run in runs], recipe)
    rounds = np.unique(np.concatenate([run.recording.rounds for run in runs])).tolist()
    prefixes = list(map(trees.prefix, rounds))
    data = trees.prepare(valid.X, training.as_trained(recipe, valid).offset)
    scoring, targets = Scoring(Loss("quantile", recipe.levels), IDENTITY), runs[0].recording.targets
    recording = Recording.of(list(trees.staged(data, prefixes)), rounds, targets, scoring)
    return Run.of(recording, [Fold(trees, prefixes)])


def _pooled(runs: Sequence[Run], shares: list[float]) -> Run:
    parts: list[Any] = [run.recording for run in runs]
    margins = [np.concatenate(each) for each in zip(*(part.margins for part in parts), strict=True)]
    targets = join_targets([part.targets for part in parts])
    scoring = parts[0].scoring
    if scoring.metric is not None and not scoring.metric.any_rows:
        metric = pooled([part.scoring.metric for part in parts], [part.targets for part in parts])
        scoring = replace(scoring, metric=metric)
    recording = Recording.of(margins, parts[0].rounds, targets, scoring)
    pairs = zip(runs, shares, strict=True)
    return Run.of(recording, [run.paths[0][0]._replace(share=share) for run, share in pairs])
