"""From a portfolio and its splits to one aggregated model."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import joblib
import numpy as np
from tqdm.auto import tqdm

from ..aggregation import join_runs
from ..booster import AggregatedBooster
from ..core.checks import Array
from ..core.folds import fold_shares
from ..core.weighting import Recipe
from ..member import Member
from ..runs import Run
from ..trees.schema import Schema
from .data import Data
from .members import Spec, Trained, Trainer, keep_validated
from .portfolio import Portfolio


def _train_in_time(
    trainer: Trainer, spec: Spec, seed: int, deadline: float, required: bool, threads: int
) -> Trained | None:
    if not required and time.time() > deadline:
        return None
    return trainer.train(spec, seed, threads, deadline)


def _refit_in_time(
    trainer: Trainer, trained: Trained, weights: Array, deadline: float, threads: int
) -> Member | None:
    assert trainer.everything is not None
    rounds = trainer.stretch * trained.run.recording.rounds[weights > 0][-1]
    if time.time() + trained.seconds_per_row_round * rounds * len(trainer.everything.y) > deadline:
        keep_validated(trained, "had no time left for its refit")
        return None
    return trainer.refit(trained, weights, threads)


def _joined(runs: list[Run]) -> Run:
    """Where members differ in their loss or metric, the first that has one decides."""
    scorings = [run.recording.scoring for run in runs]
    return join_runs(runs, scorings[0].loss, next((s.metric for s in scorings if s.metric), None))


@dataclass
class Fitting:
    data: Data
    refit: bool
    labels: Array | None
    options: dict[str, Any]  # for the callbacks
    deadline: float
    n_jobs: int | None
    verbose: bool
    _cancelled: list[bool] = field(default_factory=list)

    def _in_parallel(self, function: Callable[..., Any], tasks: list[Any], label: str) -> list[Any]:
        """Members side by side, and cores that are left over as threads of each."""
        cores = joblib.effective_n_jobs(self.n_jobs)
        local = getattr(joblib.parallel.get_active_backend()[0], "client", None) is None
        threads = max(min(cores, joblib.cpu_count()) // max(len(tasks), 1), 1) if local else 1
        calls = (joblib.delayed(function)(*task, threads) for task in tasks)
        # Dask's backend cannot hand over results one by one.
        return_as = "generator" if local and self.verbose else "list"
        try:
            results = joblib.Parallel(self.n_jobs, prefer="threads", return_as=return_as)(calls)
            return list(
                tqdm(results, label, len(tasks), unit="member") if self.verbose else results
            )
        except BaseException:
            self._cancelled.append(True)  # Ctrl-C reaches only this thread
            raise

    def _trainers(
        self, portfolio: Portfolio, schemas: list[Schema], stretch: float
    ) -> list[Trainer]:
        """One for each member. Those that can share their rows do."""
        options = self.options | {"schedule": portfolio.schedule}
        keys = [(spec.framework, s) for spec, s in zip(portfolio.members, schemas, strict=True)]
        shares = fold_shares([(a.places, b.places) for a, b in self.data.splits])
        trainers: list[Trainer] = []
        for key in keys:
            if (first := keys.index(key)) < len(trainers):
                trainers.append(trainers[first])
                continue
            rows = self.data.rows_for(*key, self.refit)
            trainers.append(
                Trainer(
                    key[1],
                    *rows,
                    self.labels,
                    options,
                    portfolio.patience,
                    stretch,
                    shares,
                    self._cancelled,
                )
            )
        return trainers

    def run(
        self, portfolio: Portfolio, schemas: list[Schema], recipe: Recipe, seed: int
    ) -> AggregatedBooster:
        deadline, stretch = self.deadline, 1.0
        if self.refit:
            sizes = [len(train.y) for train, _ in self.data.splits]
            rows = len(self.data.everything.y)
            if recipe.max_rounds is None:
                stretch = min(rows / float(np.mean(sizes)), 2) ** portfolio.stretch
            # Leave the refit its part of the time, and a little more.
            now, share = time.time(), sum(sizes) / (sum(sizes) + 1.2 * stretch * rows)
            deadline = now + (deadline - now) * share

        pairs = list(
            zip(self._trainers(portfolio, schemas, stretch), portfolio.members, strict=True)
        )
        if portfolio.given and (len(pairs) > 1 or callable(self.options["loss"])):
            # Refuse a mismatch before the real work.
            _joined([trainer.first_round(spec) for trainer, spec in pairs])
        tasks = [(*pair, seed + number, deadline, number == 0) for number, pair in enumerate(pairs)]
        results = self._in_parallel(_train_in_time, tasks, "Training")
        trained = [(pair[0], each) for pair, each in zip(pairs, results, strict=True) if each]
        run = _joined([each.run for _, each in trained])
        run = run if self.labels is None else run.labelled(self.labels)
        weights = run.weights(recipe)
        validated = run.model(weights, recipe)
        if not self.refit:
            return validated
        model = AggregatedBooster._of(self._refitted(trained, run, weights), "margin")
        model._fits, model._refitted = validated._fits, True
        return model

    def _refitted(
        self, trained: list[tuple[Trainer, Trained]], run: Run, weights: Array
    ) -> list[Member]:
        paths = [
            (t, p)
            for t, p in zip(trained, run.recording.each_path(), strict=True)
            if weights[p].any()
        ]
        tasks = [(*each, weights[path], self.deadline) for each, path in paths]
        members: list[Member] = []
        for refit, (_, path) in zip(
            self._in_parallel(_refit_in_time, tasks, "Refitting"), paths, strict=True
        ):
            own = np.where(np.isin(np.arange(len(weights)), path), weights, 0)
            members += run.members(own) if refit is None else [refit]
        return members
