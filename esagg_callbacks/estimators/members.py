"""Training one member of a portfolio: on each split, and again on all rows."""

from __future__ import annotations

import copy
import math
import time
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ..callbacks import CatBoostCallback, LightGBMCallback, XGBoostCallback
from ..core.checks import Array
from ..core.recording import Recording
from ..core.stopping import Patience
from ..core.targets import join_targets
from ..frameworks import load_framework
from ..frameworks.training import Job, Rows
from ..member import Member
from ..runs import Run

_CALLBACKS = {
    kind.framework: kind for kind in (LightGBMCallback, XGBoostCallback, CatBoostCallback)
}

# A refit has seen the validation rows, so it should beat its twin on them with room to spare.
_REFIT_TOLERANCE = 0.1


class Spec(NamedTuple):
    framework: str
    estimator: Any  # an unfitted wrapper, or a dict of parameters


@dataclass(frozen=True)
class TimedPatience(Patience):
    deadline: float = math.inf

    def is_exhausted(self, waited: int, best_round: int) -> bool:
        return super().is_exhausted(waited, best_round) or time.time() > self.deadline


class Trained(NamedTuple):
    spec: Spec
    seed: int
    run: Run
    seconds_per_row_round: float


@dataclass(frozen=True)
class Trainer:
    splits: Sequence[tuple[Rows, Rows]]  # (training rows, validation rows), the largest first
    classes: int
    options: dict[str, Any]  # for the callback
    patience: Patience
    stretch: float  # a refit's rounds over its twin's

    def _run(self, spec: Spec, job: Job) -> Run:
        estimator = copy.deepcopy(spec.estimator)  # `clone` fails on some CatBoost parameters
        fitted, callback = load_framework(spec.framework).fit_estimator(estimator, job)
        run: Run = callback._run(fitted, None)
        return run if run.further_out is None else callback._run(fitted, job.valid.X)

    def _job(
        self,
        spec: Spec,
        split: tuple[Rows, Rows],
        rounds: Any,
        threads: int,
        seed: int,
        **options: Any,
    ) -> Job:
        callback = partial(_CALLBACKS[spec.framework], **self.options | options)
        return Job(*split, self.classes, callback, rounds, threads, seed)

    def _along(
        self, spec: Spec, split: tuple[Rows, Rows], rounds: Array, threads: int, seed: int
    ) -> Run:
        """Train to the last of `rounds` and record those. Growth may have ended before them."""
        options = {"schedule": [1, *rounds.tolist()], "stop": None}
        run = self._run(spec, self._job(spec, split, int(rounds[-1]), threads, seed, **options))
        nearest = np.searchsorted(run.recording.rounds, rounds, side="right") - 1
        fold = run.paths[0][0]
        fold = replace(fold, prefixes=[fold.prefixes[k] for k in nearest])
        return Run(run.recording.select(nearest), [[fold]])

    def first_round(self, spec: Spec) -> Run:
        return self._along(spec, self.splits[0], np.ones(1, int), 1, 0)

    def train(self, spec: Spec, seed: int, threads: int, deadline: float) -> Trained:
        """The first split decides the rounds. The others follow it, so margins can be pooled."""
        started = time.time()
        own_deadline = started + (deadline - started) / len(self.splits)
        stop = TimedPatience(self.patience.rounds, own_deadline, growth=self.patience.growth)
        run = self._run(spec, self._job(spec, self.splits[0], None, threads, seed, stop=stop))
        rounds = run.recording.rounds
        pace = (time.time() - started) / (rounds[-1] * len(self.splits[0][0].y))
        others = [self._along(spec, split, rounds, threads, seed) for split in self.splits[1:]]
        return Trained(spec, seed, _pooled([run, *others]) if others else run, pace)

    def refit(self, trained: Trained, weights: Array, rows: Rows, threads: int) -> Member | None:
        """The member trained on all rows, with its taper; None if it cannot be trusted."""
        used = np.flatnonzero(weights)
        twin, valid = trained.run.recording.select(used), self.splits[0][1]
        if trained.run.paths[0][0].trees.extrapolates:
            return None  # its faults would show only on rows that nobody has seen
        rounds = (self.stretch * twin.rounds).round().astype(int)
        run = self._along(trained.spec, (rows, valid), rounds, threads, trained.seed)
        assert isinstance(twin, Recording)
        shares = weights[used] / weights.sum()
        expected = twin.take(np.arange(len(valid.y))).loss_of(shares)
        if not run.recording.loss_of(shares) <= expected + _REFIT_TOLERANCE * abs(expected):
            warnings.warn(
                f"A {trained.spec.framework} member did worse after its refit on all rows than "
                "before, so the validated one is kept.",
                stacklevel=2,
            )
            return None
        fold = run.paths[0][0]
        return Member(fold.trees, fold.prefixes, weights[used])


def _pooled(runs: Sequence[Run]) -> Run:
    parts: list[Any] = [run.recording for run in runs]
    margins = [np.concatenate(each) for each in zip(*(part.margins for part in parts), strict=True)]
    targets = join_targets([part.targets for part in parts])
    recording = Recording.of(margins, parts[0].rounds, targets, parts[0].scoring)
    recording.costs = recording.rounds * len(runs)
    return Run(recording, [[run.paths[0][0] for run in runs]])
