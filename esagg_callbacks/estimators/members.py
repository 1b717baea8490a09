"""Training one member of a portfolio: on each split, and again on all rows."""

from __future__ import annotations

import copy
import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from ..core.checkpoints.stopping import Patience
from ..core.checks import Array
from ..core.loss.links import IDENTITY, Link
from ..core.loss.losses import Loss
from ..core.loss.metrics import pooled
from ..core.loss.scoring import Objective, Scoring
from ..core.loss.targets import encode_labels, join_targets
from ..exceptions import NotTrainedError
from ..model.member import Member
from ..model.run import Fold, Run
from ..operations.refitting import holds_up, keep_validated
from ..recording.public import Recording
from ..trees.registry import plugin_named
from ..trees.schema import Schema
from ..trees.training import Goal, Job, Rows
from .pace import Pace
from .start import Start

_MOST_ATTEMPTS = 8  # for each round


class Spec(NamedTuple):
    framework: str
    estimator: Any  # an unfitted wrapper, or a dict of parameters

    @property
    def is_given(self) -> bool:
        return not isinstance(self.estimator, dict)

    def with_rate_times(self, factor: float) -> Spec:
        if factor == 1:
            return self
        rate = factor * self.estimator["learning_rate"]
        return self._replace(estimator=self.estimator | {"learning_rate": rate})


@dataclass(frozen=True)
class TimedPatience(Patience):
    deadline: float = math.inf

    def for_one_of(self, runs: int) -> TimedPatience:
        """An equal part of the time that is left."""
        return replace(self, deadline=(now := time.time()) + (self.deadline - now) / runs)

    def is_exhausted(self, waited: int, best_round: int) -> bool:
        return super().is_exhausted(waited, best_round) or time.time() > self.deadline


class Trained(NamedTuple):
    spec: Spec
    seed: int
    run: Run
    seconds_per_row_round: float
    is_gaining: bool  # the run ended before its patience did


@dataclass(frozen=True)
class Trainer:
    """For the members of one framework that read the columns alike."""

    schema: Schema
    splits: Sequence[tuple[Rows, Rows]]  # (training rows, validation rows), the largest first
    everything: Rows | None  # None: no refit
    labels: Array | None
    goal: Goal
    start: Start
    options: dict[str, Any]  # for the callback
    patience: Patience
    pace: Pace
    shares: list[float]  # of each split in a model that is not refitted
    cancelled: list[bool]  # filled to end the runs in other threads

    def _run(self, spec: Spec, job: Job, **options: Any) -> Run:
        """`options` are for the callback."""
        given, levels = self.options | options, self.goal.values
        split = len(levels) > 1 and plugin_named(spec.framework).Trees.one_quantile_a_run
        # The user's loss would see other labels or outputs, or give a custom objective its link.
        if unscored := bool(split or self.start.centre or self.goal.name == "huber"):
            given |= {"loss": None, "metric": None}
        run = self._by_level(spec, job, given) if split else self._fit(spec, job, given)
        run = self.start.restored(run, job.valid.y)
        run = run.with_trees(lambda trees: trees.with_schema(self.schema))
        if len(levels) > 1:
            run = run.with_link(Link("sorted"))
        if unscored:
            run = run.rescored(self.options["loss"], self.options["metric"])
        return run if self.labels is None else self._classified(run, self.labels, job)

    def _by_level(self, spec: Spec, job: Job, options: dict[str, Any]) -> Run:
        """One run for each quantile, as the outputs of one model."""
        runs, levels, stop = [], self.goal.values, options["stop"]
        for done, level in enumerate(levels):
            own = job._replace(goal=job.goal._replace(objective=Loss("quantile", (level,))))
            timed = {"stop": stop and stop.for_one_of(len(levels) - done)}
            runs.append(self._fit(spec, own, options | timed))
        loss, first = Loss("quantile", levels), runs[0].recording
        trees = runs[0].trees.side_by_side([run.trees for run in runs[1:]])
        trees = trees.having(objective=Objective("custom", loss=loss))
        rounds = np.unique(np.concatenate([run.recording.rounds for run in runs])).tolist()
        prefixes = list(map(trees.prefix, rounds))
        margins = trees.staged(trees.prepare(job.valid.X, job.offset_of(job.valid)), prefixes)
        recording = Recording.of(list(margins), rounds, first.targets, Scoring(loss, IDENTITY))
        return Run.of(recording, [Fold(trees, prefixes)])

    def _fit(self, spec: Spec, job: Job, options: dict[str, Any]) -> Run:
        def callback(*valid: Any, loss: Loss | None = None) -> Any:
            own = options | {"loss": options["loss"] or loss}
            made = plugin_named(spec.framework).Callback(*valid, **own)
            made.cancel_when(self.cancelled)
            return made

        job = job._replace(make_callback=callback)
        estimator = copy.deepcopy(spec.estimator)  # `clone` fails on some CatBoost parameters
        fitted, used = plugin_named(spec.framework).fit_estimator(estimator, job)
        try:
            run: Run = used.recorded_run(fitted)
        except NotTrainedError:
            raise TypeError(
                f"{type(estimator).__name__}.fit did not pass its callbacks on."
            ) from None
        return used.recorded_run(fitted, job.valid.X) if run.recording.inexact.any() else run

    def _classified(self, run: Run, labels: Array, job: Job) -> Run:
        """With the estimator's labels, in their order."""
        facts = run.trees.facts
        if facts.classes is None:
            raise ValueError(
                f"The objective {facts.objective.name!r} gives no class probabilities. For a "
                "custom objective, pass a named loss that says how, such as loss='log_loss'."
            )
        if job.labels is not None and facts.labels is not None and len(facts.labels) == len(labels):
            order = np.argsort(encode_labels(facts.labels, labels))
            if (np.diff(order) < 0).any():
                run = run.in_class_order(order).rescored(
                    self.options["loss"], self.options["metric"]
                )
        return run.labelled(labels)

    def _job(
        self, spec: Spec, split: tuple[Rows, Rows], rounds: Any, threads: int, seed: int
    ) -> Job:
        classes = 0 if self.labels is None else len(self.labels)
        labels = self.labels if spec.is_given else None
        return Job(*split, classes, labels, self.schema, self.goal, rounds, threads, seed)

    def _along(
        self, spec: Spec, split: tuple[Rows, Rows], rounds: Array, threads: int, seed: int
    ) -> Run:
        """Train to the last of `rounds` and record those. Growth may have ended before them."""
        options = {"schedule": [1, *rounds.tolist()], "stop": None}
        run = self._run(spec, self._job(spec, split, int(rounds[-1]), threads, seed), **options)
        if (grown := run.trees.n_rounds) < rounds[-1]:
            # LightGBM adds no tree in an attempt that finds no split, so allow it more attempts.
            attempts = int(rounds[-1] * min(2 * rounds[-1] / grown, _MOST_ATTEMPTS))
            run = self._run(spec, self._job(spec, split, attempts, threads, seed), **options)
        nearest = np.searchsorted(run.recording.rounds, rounds, side="right") - 1
        fold = run.paths[0][0]
        fold = fold._replace(prefixes=[fold.prefixes[k] for k in nearest])
        return Run(run.recording.select(nearest), [[fold]])

    def first_round(self, spec: Spec) -> Run:
        return self._along(spec, self.splits[0], np.ones(1, int), 1, 0)

    def train(self, spec: Spec, seed: int, threads: int, deadline: float) -> Trained:
        """On the first split, which decides the rounds."""
        started = time.time()
        stop = TimedPatience(self.patience.rounds, deadline, growth=self.patience.growth)
        stop = stop.for_one_of(len(self.splits))
        run = self._run(spec, self._job(spec, self.splits[0], None, threads, seed), stop=stop)
        rounds, best = run.recording.rounds, run.recording.scores.argmin()
        seconds = (time.time() - started) / (rounds[-1] * len(self.splits[0][0].y))
        is_gaining = not self.patience.is_exhausted(rounds[-1] - rounds[best], rounds[best])
        return Trained(spec, seed, run, seconds, is_gaining)

    def followed(self, trained: Trained, threads: int) -> Trained:
        """With the other splits, along the same rounds so that their margins can be pooled."""
        spec, seed, run, *_ = trained
        rounds = run.recording.rounds
        others = [self._along(spec, split, rounds, threads, seed) for split in self.splits[1:]]
        return trained._replace(run=_pooled([run, *others], self.shares))

    def refit(
        self, trained: Trained, weights: Array, deadline: float, threads: int
    ) -> Member | None:
        """The member trained on all rows, with its taper; None if it cannot be trusted."""
        used = np.flatnonzero(weights)
        validated, valid = trained.run.recording.select(used), self.splits[0][1]
        if trained.run.trees.extrapolates:
            keep_validated(
                trained.spec.framework, "has linear trees, whose faults show only on unseen rows"
            )
            return None
        rows = self.everything
        assert rows is not None
        row_rounds = self.pace.stretch * (last := validated.rounds[-1]) * len(rows.y)
        seconds = max(trained.seconds_per_row_round * row_rounds, 1e-9)
        if (affordable := (deadline - time.time()) / seconds) < 1:
            keep_validated(trained.spec.framework, "had no time left for its refit")
            return None
        factor, divisor = self.pace.for_member(last, weights.sum(), trained.is_gaining, affordable)
        spec, rounds = trained.spec.with_rate_times(1 / divisor), factor * validated.rounds
        run = self._along(spec, (rows, valid), rounds.round().astype(int), threads, trained.seed)
        shares = weights[used] / weights.sum()
        expected = validated.take(np.arange(len(valid.y))).loss_of(shares)
        if not holds_up(run.recording.loss_of(shares), expected):
            keep_validated(
                trained.spec.framework, "did worse after its refit on all rows than before"
            )
            return None
        fold = run.paths[0][0]
        return Member(fold.trees, fold.prefixes, weights[used])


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
