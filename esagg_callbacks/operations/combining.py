"""Joining several aggregates."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np

from ..core.checks import Array, ArrayLike, positive_int, shares
from ..core.docstrings import documented
from ..core.loss import Loss, LossLike, Metric, MetricLike, Scoring
from ..core.options import Blend, Options
from ..core.weights.budget import best_count
from ..core.weights.rules import Weighting
from ..exceptions import MissingRowsError, UnsupportedError, each_warning_once
from ..model.booster import NOT_RECORDED, AggregatedBooster, Origin, assemble, from_run
from ..model.file import Contents
from ..model.run import Run
from ..recording.public import Recording
from ..trees import Recipe


@each_warning_once()
@documented
def combine(
    models: Iterable[AggregatedBooster],
    *,
    weighting: Weighting = "auto",
    start: int | None = None,
    max_rounds: int | None = None,
    blend: Blend = "margin",
    loss: LossLike | None = None,
    metric: MetricLike | None = None,
    maximize: bool | None = None,
) -> AggregatedBooster:
    """Weight all checkpoints of runs that share their validation rows, across frameworks too.

    Parameters
    ----------
    models
        Aggregates that still have their recordings. Those that get no weight are dropped.

    Returns
    -------
    AggregatedBooster

    Examples
    --------
    >>> other = lgb.train({"num_leaves": 3, "verbose": -1}, lgb.Dataset(X, y))
    >>> both = esagg.combine([model, esagg.aggregate(other, X_valid, y_valid)])
    """
    options = Options.parse(weighting, start, max_rounds, blend, loss, metric, maximize)
    runs = [run for model in _as_models(models) for run in _runs_of(model, "combine")]
    return from_run(join_runs(runs, options.loss, options.metric), options)


def average(
    models: Iterable[AggregatedBooster],
    weights: ArrayLike | None = None,
    *,
    max_rounds: int | None = None,
) -> AggregatedBooster:
    """Give fixed shares to models that need not share validation rows, such as folds or seeds.

    Parameters
    ----------
    models
        Any aggregates with the same link and classes.
    weights
        One non-negative number for each model, scaled to sum to 1. By default they are equal.
    max_rounds
        Each model is weighted again within an equal part of this budget. If that would cut them
        too short, fewer are kept.

    Returns
    -------
    AggregatedBooster

    Examples
    --------
    >>> len(esagg.average([model, model.distill(X)]).members)
    2
    """
    models = _as_models(models)
    parts = shares("weights", np.ones(len(models)) if weights is None else weights, len(models))
    models, parts = list(compress(models, parts)), parts[parts > 0]
    _check_alike([model.recipe for model in models])
    _require_same("blend", [model.blend for model in models])
    if max_rounds is not None:
        kept = _affordable(models, parts, positive_int("max_rounds", max_rounds))
        models = [_within(models[k], max_rounds // len(kept)) for k in kept]
        parts = parts[kept] / parts[kept].sum()
    origins = [model.origin for model in models]
    tests = [origin.test_blend for origin in origins if origin.test_blend is not None]
    complete = len(tests) == len(models) and len({test.shape for test in tests}) == 1
    pairs = list(zip(models, parts.tolist(), strict=True))
    blends = [b._replace(share=b.share * share) for m, share in pairs for b in m.origin.blends]
    origin = Origin(
        blends if all(origin.blends for origin in origins) else (),
        [run for each in origins for run in each.runs] if all(o.runs for o in origins) else (),
        test_blend=np.average(tests, axis=0, weights=parts) if complete else None,
        is_refitted=any(each.is_refitted for each in origins),
    )
    members = [member.times(share) for model, share in pairs for member in model.members]
    return assemble(Contents(members, models[0].blend), origin)


def _runs_of(model: AggregatedBooster, purpose: str) -> Sequence[Run]:
    if model.origin.unrefined is not None:
        raise UnsupportedError(
            f"{purpose} cannot weight a refined model again. Apply it first, and then refine."
        )
    if model.origin.blends and not model.origin.runs:
        raise MissingRowsError(
            f"{purpose} needs validation margins, and a model that was refitted on all rows has "
            "none. Fit the estimator with refit=False or with its own max_rounds, or give the "
            "refitted models equal shares with average(models)."
        )
    if not model.origin.runs:
        raise MissingRowsError(f"{purpose} {NOT_RECORDED}")
    return model.origin.runs


def _affordable(models: list[AggregatedBooster], parts: Array, max_rounds: int) -> Array:
    """The places of those that are to share the budget."""

    def loss_within(model: AggregatedBooster, rounds: int) -> float:
        """Over its loss without a budget, since the models need not share their rows."""
        if model.n_rounds <= rounds:
            return 1.0
        rises = []
        for run in (runs := _runs_of(model, "max_rounds")):
            recording = run.with_affordable_folds(max(rounds // len(runs), 1)).recording
            best, within = recording.losses.min(), recording.costs <= rounds // len(runs)
            rises.append((recording.losses[within].min(initial=np.inf) - best) / (abs(best) or 1))
        return 1 + float(np.mean(rises))

    if all(model.n_rounds <= max_rounds // len(models) for model in models):
        return np.arange(len(models))
    alone = [model.recording.losses.min() if model.recording else np.inf for model in models]
    order = np.lexsort((alone, -parts))
    losses = [
        np.mean([loss_within(models[k], max_rounds // count) for k in order[:count]])
        for count in range(1, len(models) + 1)
    ]
    return np.sort(order[: best_count(losses)])


def _within(model: AggregatedBooster, max_rounds: int) -> AggregatedBooster:
    if model.n_rounds <= max_rounds:
        return model
    pairs = list(zip(_runs_of(model, "max_rounds"), model.origin.blends, strict=True))
    if len(pairs) > 1:
        parts = [from_run(run, blend.options, blend.weights) for run, blend in pairs]
        return average(parts, [blend.share for _, blend in pairs], max_rounds=max_rounds)
    return from_run(pairs[0][0], replace(pairs[0][1].options, max_rounds=max_rounds))


def _as_models(models: Iterable[AggregatedBooster]) -> list[AggregatedBooster]:
    listed = list(models) if isinstance(models, Iterable) else []
    if not listed:
        raise ValueError("Expected a list of one or more AggregatedBooster.")
    for model in listed:
        if not isinstance(model, AggregatedBooster):
            raise TypeError(
                f"Expected an AggregatedBooster, got {type(model).__name__}. Call aggregate first."
            )
    return listed


def _require_same(what: str, values: Sequence[Any], remedy: str = "") -> None:
    for value in values:
        if value != values[0]:
            raise ValueError(f"The models differ in their {what}: {values[0]} and {value}.{remedy}")


def _check_alike(recipes: Sequence[Recipe]) -> None:
    _require_same("link", [str(each.objective.link) for each in recipes])
    _require_same("number of outputs", [each.outputs for each in recipes])
    _require_same("use of an offset", [each.needs_offset for each in recipes])
    named = [each.labels.tolist() for each in recipes if each.labels is not None]
    if 0 < len(named) < len(recipes):  # classes that are only numbered are taken to be sorted
        named.append(sorted(named[0]))
    _require_same("class order", named)


def join_runs(runs: Sequence[Run], loss: Loss | None, metric: Metric | None) -> Run:
    if len(runs) == 1:
        return runs[0].rescored(loss, metric)
    _check_alike([folds[0].trees.recipe for run in runs for folds in run.paths])
    recordings = [run.recording for run in runs]
    first = recordings[0]
    for number, recording in enumerate(recordings):
        if difference := first.targets.difference_from(recording.targets):
            raise ValueError(
                f"The validation {difference} of model {number} differ from those of model 0. "
                "combine needs the same rows in the same order; average does not."
            )
    if loss is None:
        losses = [recording.scoring.loss for recording in recordings]
        _require_same("loss", [str(each) for each in losses], " Choose one with loss=.")
        given = [each.class_weights or 1 for each in losses]
        weights = [np.round(np.divide(each, np.max(each)), 3).tolist() for each in given]
        _require_same("class weights", weights, " Choose a loss with loss=.")
    if metric is None and (metrics := [r.scoring.metric for r in recordings if r.scoring.metric]):
        names = [each.name.lower() for each in metrics]
        _require_same("metric", names, " Choose one with metric=.")
        metric = metrics[0]
    parts = loss or first.scoring.loss, first.scoring.link, metric
    scoring = Scoring.checked(*parts, first.margins[0], first.targets)
    paths = [folds for run in runs for folds in run.paths]
    return Run(Recording.joined(recordings, scoring), paths)
