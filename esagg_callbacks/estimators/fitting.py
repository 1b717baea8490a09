"""From a portfolio and its splits to one aggregated model."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import joblib
import numpy as np
from tqdm.auto import tqdm

from ..core.checkpoints.folds import fold_shares
from ..core.options import Options
from ..exceptions import each_warning_once, said_so_far
from ..model.booster import AggregatedBooster, Origin, assemble, from_run
from ..model.file import Contents
from ..model.member import Member
from ..model.run import Run
from ..operations.combining import join_runs
from ..trees import Recipe, Trees
from ..trees.trainer import NothingToLearnError
from .data import Data
from .members import Runner, Trained
from .portfolio import Portfolio

# Runs this short show noisy labels, for which spare folds matter most and cost least.
MOST_ROUNDS_FOR_FOLDS = 400


def _train_in_time(
    runner: Runner, recipe: Recipe, deadline: float, required: bool, follow: bool, threads: int
) -> Trained | None:
    if not required and time.time() > deadline:
        return None
    with _unless_untrainable(recipe):
        trained = runner.train(recipe, threads, deadline)
        return runner.followed(trained, threads) if follow else trained
    return None


def _followed(runner: Runner, trained: Trained, threads: int) -> Trained | None:
    with _unless_untrainable(trained.recipe):
        return runner.followed(trained, threads)
    return None


def _unless_untrainable(recipe: Recipe) -> suppress:
    """A preset does without a member that cannot train on these rows."""
    return suppress(*[NothingToLearnError] * (recipe.wrapper is None))


def _joined(runs: list[Run]) -> Run:
    """Where members differ in their loss or metric, the first that has one decides."""
    scorings = [run.recording.scoring for run in runs]
    return join_runs(runs, scorings[0].loss, next((s.metric for s in scorings if s.metric), None))


def fit_portfolio(
    portfolio: Portfolio,
    data: Data,
    options: Options,
    maximize: bool | None,
    deadline: float,
    n_jobs: int | None,
) -> tuple[AggregatedBooster, Run]:
    """The model, and the validated runs that gave its weights."""
    training_deadline = deadline
    if data.is_refitted:
        sizes, rows = [len(train.y) for train, _ in data.splits], len(data.everything.y)
        # Leave the refit its part of the time, and a little more.
        now, share = time.time(), sum(sizes) / (sum(sizes) + 1.2 * portfolio.stretch * rows)
        training_deadline = now + (deadline - now) * share

    cancelled: list[bool] = []
    in_parallel = partial(_in_parallel, n_jobs, options.verbose, cancelled)
    shares = fold_shares([(train.X, valid.X) for train, valid in data.splits])
    judges = {"loss": options.loss, "metric": options.metric, "maximize": maximize}
    given = judges | {"schedule": portfolio.schedule}
    common: Any = data.labels, given, portfolio, shares, cancelled
    pairs: list[tuple[Runner, Recipe]] = []
    for member in portfolio.members:  # those that can share their rows do
        form = member.framework, member.schema
        alike = (runner for runner, other in pairs if (other.framework, other.schema) == form)
        pairs.append((next(alike, None) or Runner(*data.rows_for(member), *common), member))
    if pairs[0][1].wrapper and (len(pairs) > 1 or (options.loss and options.loss.function)):
        first = np.ones(1, int)  # a mismatch shows in the first round
        _joined([runner.along(member, runner.splits[0], first, 1) for runner, member in pairs])

    follow = len(data.splits) > 1 and not data.has_spare_folds
    tasks = [(*pair, training_deadline, k == 0, follow) for k, pair in enumerate(pairs)]
    results = in_parallel(_train_in_time, tasks, "Training")
    if not any(results):  # the one member that time allowed was such a one
        results[1] = _train_in_time(*pairs[1], training_deadline, True, follow, 1)
    trained = [(runner, each) for (runner, _), each in zip(pairs, results, strict=True) if each]
    rounds = np.mean([each.run.recording.rounds[-1] for _, each in trained])
    if data.has_spare_folds and rounds <= MOST_ROUNDS_FOR_FOLDS:
        results = in_parallel(_followed, trained, "Other folds")
        runners = (runner for runner, _ in trained)
        trained = [(runner, each) for runner, each in zip(runners, results, strict=True) if each]
    run = _joined([each.run for _, each in trained])
    run = Run(run.recording.having(fold_rows=data.fold_rows), run.paths)
    validated = from_run(run, options, weights := options.weights(run.recording))
    if not data.is_refitted:
        return validated, run

    paths = zip(trained, run.recording.each_path(), strict=True)
    used = [(each, path) for each, path in paths if weights[path].any()]
    to_refit = [(*each, weights[path], deadline) for each, path in used]
    refits = in_parallel(Runner.refit, to_refit, "Refitting")
    members: list[Member] = []
    for member, (_, path) in zip(refits, used, strict=True):
        own = np.where(np.isin(np.arange(len(weights)), path), weights, 0)
        members += [member] if member else [kept for kept, _ in run.members(own)]
    return assemble(Contents(members), Origin(validated.origin.blends)), run


def with_facts(
    model: AggregatedBooster,
    data: Data,
    weighted: bool,
    by_class: list[float] | None,
) -> AggregatedBooster:
    """With what only the estimator knows of its members' training."""
    known: list[tuple[Any, Any]] = []

    def learned(trees: Trees) -> Any:
        form = trees.framework, trees.recipe.schema
        for other, found in known:
            if other == form and not any(each.view.rounds for each in found):
                return found
        known.append((form, data.fingerprints(trees)))
        return known[-1][1]

    def told(trees: Trees) -> Trees:
        trees = trees.trained_on(data.tables)
        trees = trees.having(learned=learned(trees))
        if by_class is None:
            return trees
        # Members saw the product of sample and class weights, which a recipe keeps apart.
        own = trees.recipe.class_weights
        both = np.multiply(by_class, own if isinstance(own, list) else 1).tolist()
        return trees.having(weighted=weighted, class_weights=both)

    members = [replace(member, trees=told(member.trees)) for member in model.members]
    origin = model.origin._replace(runs=[run.with_trees(told) for run in model.origin.runs])
    return assemble(model.contents()._replace(members=members), origin)


def _quietly(said: set[str] | None, function: Callable[..., Any], *arguments: Any) -> Any:
    with each_warning_once(said):
        return function(*arguments)


def _in_parallel(
    n_jobs: int | None,
    verbose: bool,
    cancelled: list[bool],
    function: Callable[..., Any],
    tasks: list[Any],
    label: str,
) -> list[Any]:
    """Members side by side, and cores that are left over as threads of each."""
    cores = joblib.effective_n_jobs(n_jobs)
    local = getattr(joblib.parallel.get_active_backend()[0], "client", None) is None
    threads = max(min(cores, joblib.cpu_count()) // max(len(tasks), 1), 1) if local else 1
    said = said_so_far()
    calls = (joblib.delayed(_quietly)(said, function, *task, threads) for task in tasks)
    # Dask's backend cannot hand over results one by one.
    return_as = "generator" if local and verbose else "list"
    try:
        results = joblib.Parallel(n_jobs, prefer="threads", return_as=return_as)(calls)
        return list(tqdm(results, label, len(tasks), unit="member") if verbose else results)
    except BaseException:
        cancelled.append(True)  # Ctrl-C reaches only this thread
        raise
