"""From a portfolio and its splits to one aggregated model."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import joblib
import numpy as np
from tqdm.auto import tqdm

from ..aggregation import join_runs
from ..booster import AggregatedBooster
from ..core.checks import Array
from ..core.metrics import Metric
from ..core.weighting import Recipe
from ..frameworks.training import Rows
from ..member import Member
from ..runs import Run
from .members import Spec, Trained, Trainer
from .portfolio import Portfolio


def _train_in_time(
    trainer: Trainer, spec: Spec, seed: int, deadline: float, required: bool, threads: int
) -> Trained | None:
    if not required and time.time() > deadline:
        return None
    return trainer.train(spec, seed, threads, deadline)


def _refit_in_time(
    trainer: Trainer, trained: Trained, weights: Array, rows: Rows, deadline: float, threads: int
) -> Member | None:
    rounds = trainer.stretch * trained.run.recording.rounds[weights > 0][-1]
    if time.time() + trained.seconds_per_row_round * rounds * len(rows.y) > deadline:
        return None
    return trainer.refit(trained, weights, rows, threads)


def _joined(runs: list[Run]) -> Run:
    """Where members differ in their loss or metric, the first that has one decides."""
    scorings = [run.recording.scoring for run in runs]
    return join_runs(runs, scorings[0].loss, next((s.metric for s in scorings if s.metric), None))


@dataclass
class Fitting:
    splits: Sequence[tuple[Rows, Rows]]
    all_rows: Rows | None  # None: no refit
    labels: Array | None
    metric: Metric | None
    deadline: float
    n_jobs: int | None
    verbose: bool

    def _in_parallel(self, function: Callable[..., Any], tasks: list[Any], label: str) -> list[Any]:
        """Members side by side, and cores that are left over as threads of each."""
        cores = joblib.effective_n_jobs(self.n_jobs)
        local = getattr(joblib.parallel.get_active_backend()[0], "client", None) is None
        threads = max(min(cores, joblib.cpu_count()) // max(len(tasks), 1), 1) if local else 1
        calls = (joblib.delayed(function)(*task, threads) for task in tasks)
        # Dask's backend cannot hand over results one by one.
        return_as = "generator" if local and self.verbose else "list"
        results = joblib.Parallel(self.n_jobs, prefer="threads", return_as=return_as)(calls)
        return list(tqdm(results, label, len(tasks), unit="member") if self.verbose else results)

    def run(self, portfolio: Portfolio, recipe: Recipe, seed: int) -> AggregatedBooster:
        classes = 0 if self.labels is None else len(self.labels)
        options = {"metric": self.metric, "schedule": portfolio.schedule}
        deadline, stretch = self.deadline, 1.0
        if self.all_rows is not None:
            sizes, rows = [len(train.y) for train, _ in self.splits], len(self.all_rows.y)
            if recipe.max_rounds is None:
                stretch = min(rows / float(np.mean(sizes)), 2) ** portfolio.stretch
            # Leave the refit its part of the time, and a little more.
            now, share = time.time(), sum(sizes) / (sum(sizes) + 1.2 * stretch * rows)
            deadline = now + (deadline - now) * share

        trainer = Trainer(self.splits, classes, options, portfolio.patience, stretch)
        if portfolio.given and len(portfolio.members) > 1:  # refuse a mismatch before the real work
            _joined([trainer.first_round(spec) for spec in portfolio.members])
        tasks = [
            (trainer, spec, seed + number, deadline, number == 0)
            for number, spec in enumerate(portfolio.members)
        ]
        trained = list(filter(None, self._in_parallel(_train_in_time, tasks, "Training")))
        run = _joined([each.run for each in trained])
        run = run if self.labels is None else run.labelled(self.labels)
        weights = run.weights(recipe)
        validated = run.model(weights, recipe)
        if self.all_rows is None:
            return validated
        model = AggregatedBooster._of(self._refitted(trainer, trained, run, weights), "margin")
        model._fits = validated._fits  # so that `report` describes the validated twins
        return model

    def _refitted(
        self, trainer: Trainer, trained: list[Trained], run: Run, weights: Array
    ) -> list[Member]:
        paths = [
            (t, p)
            for t, p in zip(trained, run.recording.each_path(), strict=True)
            if weights[p].any()
        ]
        tasks = [
            (trainer, each, weights[path], self.all_rows, self.deadline) for each, path in paths
        ]
        members = []
        for refit, (_, path) in zip(
            self._in_parallel(_refit_in_time, tasks, "Refitting"), paths, strict=True
        ):
            own = np.where(np.isin(np.arange(len(weights)), path), weights, 0)
            if refit is None:
                members += run.members(own)
            else:
                trees = refit.trees.having(labels=self.labels)
                members.append(Member(trees, refit.prefixes, refit.weights))
        return members
