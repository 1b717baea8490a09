"""Aggregation and prediction where the rows are spread over a Dask cluster."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from .booster import AggregatedBooster
from .core.candidates import Candidates
from .core.checks import Array, import_extra
from .core.parity import following
from .core.recorder import MEMORY_LIMIT
from .core.schedules import ScheduleLike
from .core.scoring import Objective, Scoring, warn_about_one_class
from .core.sums import Block
from .core.targets import Targets
from .core.weighting import Recipe, Weighting
from .frameworks import trees_of
from .frameworks.trees import Facts, Prefix, Trees
from .replay import (
    Settings,
    as_trained,
    first_margins,
    plan,
    prepare_test,
    reference_for,
    round_margins,
    with_scoring,
)
from .runs import Fold, Run

dask = import_extra("dask", "dask")
da = import_extra("dask.array", "dask")
distributed = import_extra("distributed", "dask")

__all__ = ["aggregate", "predict"]


class _Part(NamedTuple):
    X: Any
    offset: Any
    targets: Targets


def _make_part(trees: Trees, X: Any, y: Any, sample_weight: Any, offset: Any) -> _Part:
    return _Part(X, offset, trees.targets(X, y, sample_weight, None))


def _class_counts(part: _Part, classes: int) -> Array:
    return np.bincount(part.targets.y.round().astype(int).ravel(), minlength=classes)


def _as_trained(part: _Part, trees: Trees, loss: Any) -> Facts:
    trees = trees.adapted_to(part.X)
    return as_trained(trees, loss, trees.prepare(*part[:2]), part.targets).facts


def _try_scoring(
    part: _Part, trees: Trees, objective: Objective, metric: Any, reference: Any
) -> tuple[Scoring, int]:
    """The scoring, and the bytes that one row of a checkpoint takes."""
    margins = first_margins(trees, trees.prepare(*part[:2]))
    assert objective.loss is not None
    scoring = Scoring.tried(objective.loss, objective.link, metric, margins, part.targets)
    return following(reference, scoring, margins, part.targets), margins[0].nbytes


def _round_sums(part: _Part, trees: Trees, scoring: Scoring) -> Array:
    margins = round_margins(trees, trees.prepare(*part[:2]))
    return np.array([scoring.metric_total(values, part.targets) for values in margins])


def _record(part: _Part, trees: Trees, prefixes: list[Prefix]) -> tuple[list[Array], Targets]:
    return list(trees.staged(trees.prepare(*part[:2]), prefixes)), part.targets


def _apply(
    recorded: tuple[list[Array], Targets], kept: Array, scoring: Scoring, term: Any, args: Any
) -> Array:
    margins = [recorded[0][k] for k in kept]
    if scoring.on_responses:
        margins = [scoring.link(values.astype(float)) for values in margins]
    return term(Block(margins, recorded[1], scoring), *args)


def _add(*parts: Array) -> Array:
    return np.sum(parts, axis=0)


class _Cluster(NamedTuple):
    """Everything here comes from tasks, never from `scatter`, so a lost piece is computed again."""

    client: Any
    futures: Sequence[Any]

    def map(self, function: Callable[..., Any], *args: Any) -> _Cluster:
        submit = self.client.submit
        return self._replace(futures=[submit(function, f, *args, pure=False) for f in self.futures])

    def total(self, function: Callable[..., Array], *args: Any) -> Array:
        return self.client.submit(_add, *self.map(function, *args).futures, pure=False).result()


class _ClusterRecording(Candidates):
    def __init__(self, cluster: _Cluster, rounds: list[int], scoring: Scoring, rows: int) -> None:
        self._cluster, self._kept = cluster, np.arange(len(rounds))
        self.rounds = self.costs = np.array(rounds)
        self.paths, self.scoring, self.n_rows = np.zeros(len(rounds), int), scoring, rows

    def total(self, term: Callable[..., Array], *args: Any) -> Array:
        return self._cluster.total(_apply, self._kept, self.scoring, term, args)

    def _keep(self, indices: Array) -> None:
        self._kept = self._kept[indices]


def _row_partitions(X: Any) -> list[Any]:
    if not dask.is_dask_collection(X):
        raise TypeError(
            f"Expected a Dask array or frame, got {type(X).__name__}. For rows in memory, use "
            "esagg_callbacks.aggregate or the model's own predict."
        )
    if isinstance(X, da.Array):
        X = X.rechunk({1: -1}) if X.ndim == 2 else X
    # Optimised apart, features and labels would each repeat a shuffle, in an order of their own.
    parts = X.to_delayed(optimize_graph=False)
    return list(parts.ravel() if isinstance(X, da.Array) else parts)


def _lengths(X: Any, compute: Callable[..., Any]) -> list[int]:
    if isinstance(X, da.Array) and not np.isnan(X.shape[0]):
        return list(X.chunks[0])
    return list(compute([dask.delayed(len)(part) for part in _row_partitions(X)]))


def _aligned(name: str, values: Any, lengths: list[int], compute: Callable[..., Any]) -> list[Any]:
    """`values` cut where the features are cut, whatever its own partitions were."""
    if values is None or np.isscalar(values):
        return [values] * len(lengths)
    if not dask.is_dask_collection(values):
        values = da.from_array(np.asarray(values), chunks=-1)
    own = _lengths(values, compute)
    if sum(own) != sum(lengths):
        raise ValueError(f"{name} has {sum(own)} rows, but the features have {sum(lengths)}.")
    parts = _row_partitions(values)
    if own == lengths:
        return parts
    ends, starts = np.cumsum(own), np.cumsum(own) - own
    aligned = []
    for stop, length in zip(np.cumsum(lengths), lengths, strict=True):
        start = stop - length
        sources = np.flatnonzero((ends > start) & (starts < stop))
        cuts = [(int(max(start - starts[k], 0)), int(stop - starts[k])) for k in sources]
        aligned.append(dask.delayed(_join_slices)([parts[k] for k in sources], cuts))
    return aligned


def _join_slices(parts: list[Any], cuts: list[tuple[int, int]]) -> Array:
    pieces = [np.asarray(part)[a:b] for part, (a, b) in zip(parts, cuts, strict=True)]
    return np.concatenate(pieces) if pieces else np.empty(0)


def _require_summable(what: str, name: str, summable: bool) -> None:
    if not summable:
        raise ValueError(
            f"The {what} {name!r} cannot be summed over partitions. Pass a {what}= that is a mean "
            "over rows, such as 'log_loss', or use esagg_callbacks.aggregate on a sample."
        )


def aggregate(
    fitted: Any,
    X_valid: Any,
    y_valid: Any,
    *,
    client: Any = None,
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
    """`esagg_callbacks.aggregate` for validation rows in Dask arrays or frames.

    Margins stay on the workers, and only sums reach the client, so the result has no `recording`.
    `fitted` may also be a Dask estimator, or what `xgboost.dask.train` returns. `memory_limit`
    holds for each partition. `X_test` must be in memory; use `predict` for rows that are not.
    """
    recipe = Recipe(weighting, start, max_rounds, blend)
    settings = Settings.parse(schedule, loss, metric, maximize, memory_limit)
    if group is not None:
        raise ValueError("Ranking losses and metrics (group=) cannot be summed over partitions.")
    if dask.is_dask_collection(X_test):
        raise ValueError("X_test must be in memory. Use esagg_callbacks.dask.predict instead.")
    client = client or distributed.get_client()
    trees = trees_of(fitted["booster"] if isinstance(fitted, dict) else fitted)
    if offset is not None:
        trees = trees.having(needs_offset=True)

    def compute(tasks: list[Any]) -> Any:
        return client.compute(tasks, sync=True)

    features, lengths = _row_partitions(X_valid), _lengths(X_valid, compute)
    # One thread each, since the cluster runs the partitions side by side.
    sent = client.compute(dask.delayed(trees.with_threads(1), traverse=False))
    if not any(lengths):
        raise ValueError("The validation set has no rows.")
    named = {"y_valid": y_valid, "sample_weight": sample_weight, "offset": offset}
    columns = [_aligned(name, values, lengths, compute) for name, values in named.items()]
    rows = [row for length, *row in zip(lengths, features, *columns, strict=True) if length]
    parts = _Cluster(client, client.compute([dask.delayed(_make_part)(sent, *row) for row in rows]))

    facts = client.submit(_as_trained, parts.futures[0], sent, settings.loss, pure=False).result()
    trees = trees.having(objective=facts.objective, schema=facts.schema)
    classes = max(trees.facts.outputs, 2)
    trees, followed = with_scoring(trees, settings, lambda: parts.total(_class_counts, classes))
    own_loss = trees.facts.objective.loss
    assert own_loss is not None
    if followed is not None:
        _require_summable("metric", followed.name, followed.summable)
    _require_summable("loss", own_loss.name, not own_loss.couples_rows)
    if own_loss.on_classes and np.count_nonzero(parts.total(_class_counts, classes)) < 2:
        warn_about_one_class()
    reference = reference_for(trees, settings, followed, None)
    tried = parts.map(_try_scoring, sent, trees.facts.objective, followed, reference)
    scoring, row_bytes = client.gather(tried.futures)[0]
    _require_summable("loss", own_loss.name, scoring.rowwise)
    test_data = prepare_test(trees, X_test, test_offset)

    def scores(scoring: Scoring) -> Array:
        _require_summable(
            "metric", scoring.metric_name, not scoring.metric or scoring.metric.summable
        )
        means = np.divide(*parts.total(_round_sums, sent, scoring).T)
        return scoring.sign * scoring.finish_metric(means)

    rounds, scoring = plan(trees, settings, row_bytes * max(lengths), scoring, scores, None)
    fold = Fold(trees, [trees.prefix(round) for round in rounds], test_data)
    recording = _ClusterRecording(
        parts.map(_record, sent, fold.prefixes), rounds, scoring, sum(lengths)
    )
    return Run(recording, [[fold]]).aggregate(recipe)


def _predict_part(model: AggregatedBooster, X: Any, offset: Any, raw: bool) -> Array:
    return model.predict(X, raw=raw, offset=offset if len(X) or offset is None else 0).astype(float)


def predict(model: AggregatedBooster, X: Any, *, raw: bool = False, offset: Any = None) -> Any:
    """A lazy Dask array of `model.predict` for each partition. The model is sent once."""
    if not isinstance(model, AggregatedBooster):
        raise TypeError(f"Expected an AggregatedBooster, got {type(model).__name__}.")
    parts = _row_partitions(X)
    lengths: list[Any] = list(X.chunks[0]) if isinstance(X, da.Array) else [np.nan] * len(parts)
    offsets = [offset] * len(parts)
    if offset is not None and not np.isscalar(offset):
        lengths = _lengths(X, _compute)
        offsets = _aligned("offset", offset, lengths, _compute)
    sent, outputs = dask.delayed(model, traverse=False), model._facts.outputs
    blocks = [
        da.from_delayed(
            dask.delayed(_predict_part)(sent, part, part_offset, raw),
            shape=(length, outputs) if outputs > 1 else (length,),
            dtype=float,
        )
        for part, part_offset, length in zip(parts, offsets, lengths, strict=True)
    ]
    return da.concatenate(blocks)


def _compute(tasks: list[Any]) -> Any:
    return dask.compute(*tasks)
