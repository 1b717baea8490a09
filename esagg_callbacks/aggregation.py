"""Aggregating without a callback, and joining several aggregates."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from .booster import AggregatedBooster
from .core.checks import positive_int
from .core.losses import parse_loss
from .core.metrics import Metric, parse_metric
from .core.recorder import MEMORY_LIMIT
from .core.recording import Recording
from .core.schedules import ScheduleLike
from .core.scoring import Scoring
from .core.weighting import Recipe, Weighting
from .frameworks import trees_of
from .frameworks.trees import Facts
from .replay import Settings, replay
from .runs import Run


def aggregate(
    fitted: Any,
    X_valid: Any,
    y_valid: Any = None,
    *,
    schedule: ScheduleLike = None,
    weighting: Weighting = "auto",
    start: int | None = None,
    max_rounds: int | None = None,
    blend: str = "margin",
    loss: Any = None,
    metric: Any = None,
    maximize: bool | None = None,
    sample_weight: Any = None,
    offset: Any = None,
    group: Any = None,
    X_test: Any = None,
    test_offset: Any = None,
    memory_limit: int = MEMORY_LIMIT,
) -> AggregatedBooster:
    """Blend the checkpoints of a model that was trained without a callback.

    Parameters
    ----------
    fitted
        A LightGBM, XGBoost or CatBoost model, or its scikit-learn wrapper. It is not changed.
        The gain is largest if it was trained to about twice its best round.
    X_valid, y_valid
        Rows that it was not trained on. A Dataset, DMatrix or Pool may carry the labels.

    The options are described in docs/api.md.
    """
    recipe = Recipe(weighting, start, max_rounds, blend)
    settings = Settings.parse(schedule, loss, metric, maximize, memory_limit)
    trees = trees_of(fitted)
    targets = trees.targets(X_valid, y_valid, sample_weight, group)
    return replay(trees, X_valid, targets, offset, settings, (X_test, test_offset)).aggregate(
        recipe
    )


def combine(
    models: Iterable[AggregatedBooster],
    *,
    weighting: Weighting = "auto",
    start: int | None = None,
    max_rounds: int | None = None,
    blend: str = "margin",
    loss: Any = None,
    metric: Any = None,
    maximize: bool | None = None,
) -> AggregatedBooster:
    """Weight all checkpoints of runs that share their validation rows, across frameworks too.

    Runs that get no weight are dropped. `max_rounds` is a budget for all runs together.
    """
    recipe = Recipe(weighting, start, max_rounds, blend)
    runs = [fit.run for model in _as_models(models) for fit in model._recorded("combine")]
    return join_runs(runs, loss, parse_metric(metric, maximize)).aggregate(recipe)


def average(
    models: Iterable[AggregatedBooster], *, max_rounds: int | None = None
) -> AggregatedBooster:
    """Give equal shares to models that need not share validation rows, such as folds or seeds.

    With `max_rounds`, each model is weighted again within an equal part of that budget.
    """
    models = _as_models(models)
    _check_alike([model._facts for model in models])
    _require_same("blend", [model.blend for model in models])
    if max_rounds is not None:
        models = [
            _within(model, positive_int("max_rounds", max_rounds) // len(models))
            for model in models
        ]
    share = 1 / len(models)
    members = [member.scaled(share) for model in models for member in model.members]
    joined = AggregatedBooster._of(members, models[0].blend)
    if all(model._fits for model in models):
        joined._fits = [fit._replace(share=fit.share * share) for m in models for fit in m._fits]
    joined._refitted = any(model._refitted for model in models)
    tests = [model._test_blend for model in models if model._test_blend is not None]
    if len(tests) == len(models) and len({test.shape for test in tests}) == 1:
        joined._test_blend = np.mean(tests, axis=0)
    return joined


def _within(model: AggregatedBooster, max_rounds: int) -> AggregatedBooster:
    if sum(member.n_rounds for member in model.members) <= max_rounds:
        return model
    if not max_rounds:
        raise ValueError("max_rounds must allow at least one round for each model.")
    fits = model._recorded("max_rounds")
    if len(fits) > 1:
        return average(
            [fit.run.model(fit.weights, fit.recipe) for fit in fits], max_rounds=max_rounds
        )
    return fits[0].run.aggregate(replace(fits[0].recipe, max_rounds=max_rounds))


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


def _check_alike(facts: Sequence[Facts]) -> None:
    _require_same("link", [str(f.objective.link) for f in facts])
    _require_same("number of outputs", [f.outputs for f in facts])
    _require_same("use of an offset", [f.needs_offset for f in facts])
    named = [f.labels.tolist() for f in facts if f.labels is not None]
    # A model whose classes are only numbered is taken to number them in sorted order.
    _require_same(
        "class order", [*named, sorted(named[0])] if 0 < len(named) < len(facts) else named
    )


def join_runs(runs: Sequence[Run], loss: Any = None, metric: Metric | None = None) -> Run:
    if len(runs) == 1:
        return runs[0].rescored(loss, metric)
    _check_alike([folds[0].trees.facts for run in runs for folds in run.paths])
    recordings: list[Any] = [run.recording for run in runs]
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
        weights = [
            np.round(np.divide(w := each.class_weights or 1, np.max(w)), 3).tolist()
            for each in losses
        ]
        _require_same("class weights", weights, " Choose a loss with loss=.")
    if metric is None and (metrics := [r.scoring.metric for r in recordings if r.scoring.metric]):
        _require_same(
            "metric", [each.name.lower() for each in metrics], " Choose one with metric=."
        )
        metric = metrics[0]
    parts = first.scoring.loss if loss is None else parse_loss(loss), first.scoring.link, metric
    scoring = Scoring.checked(*parts, first.margins[0], first.targets)
    paths = [folds for run in runs for folds in run.paths]
    return Run(Recording.joined(recordings, scoring), paths)
