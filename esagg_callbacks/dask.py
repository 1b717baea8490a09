"""Aggregation and prediction where the rows are spread over a Dask cluster."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from .core.checkpoints.base import Checkpoints
from .core.checkpoints.schedules import ScheduleLike
from .core.checkpoints.sums import Block
from .core.checks import Array, ArrayLike, Features, import_extra
from .core.docstrings import documented
from .core.loss import Loss, LossLike, Metric, MetricLike, Scoring, Targets
from .core.loss.scoring import warn_about_one_class
from .core.options import MEMORY_LIMIT, Blend, Options
from .core.weights.rules import Weighting
from .exceptions import UnsupportedError
from .model.booster import AggregatedBooster, from_run
from .operations.replay import Partition, replay
from .trees import Rows, Trees
from .trees.registry import trees_of

dask = import_extra("dask", "dask")
da = import_extra("dask.array", "dask")
distributed = import_extra("distributed", "dask")

__all__ = ["aggregate", "predict"]


def _make_rows(trees: Trees, memory_limit: int, *columns: Any) -> Partition:
    return Partition(trees, Rows(*columns), memory_limit, False)


def _record(rows: Partition, rounds: list[int]) -> tuple[list[Array], Targets]:
    return list(rows.margins(rounds)), rows.targets


def _apply(
    recorded: tuple[list[Array], Targets], kept: Array, scoring: Scoring, term: Any, args: Any
) -> Array:
    margins = [recorded[0][k] for k in kept]
    if scoring.on_responses:
        margins = [scoring.link(values.astype(float)) for values in margins]
    return term(Block(margins, recorded[1], scoring), *args)


def _on_a_copy(rows: Partition, function: Callable[..., Any], *args: Any) -> Any:
    """So that a worker does not keep the framework's own form of every partition."""
    return function(copy.copy(rows), *args)


class ClusterRows(Partition):
    """Everything here comes from tasks, never from `scatter`, so a lost piece is computed again."""

    def __init__(
        self, trees: Trees, client: Any, futures: Sequence[Any], lengths: list[int]
    ) -> None:
        super().__init__(trees, Rows(None), is_whole=False)
        self._client, self._futures, self._lengths = client, futures, lengths
        self._counted = False

    @property
    def most_rows(self) -> int:
        return max(self._lengths)

    def _map(self, futures: Sequence[Any], function: Callable[..., Any], *args: Any) -> list[Any]:
        return [self._client.submit(function, each, *args, pure=False) for each in futures]

    def add_up(self, futures: Sequence[Any], function: Callable[..., Array], *args: Any) -> Array:
        parts = self._map(futures, function, *args)
        return self._client.submit(np.sum, parts, axis=0, pure=False).result()

    def first(self, function: Callable[..., Any], *args: Any) -> Any:
        return self._map(self._futures[:1], _on_a_copy, function, *args)[0].result()

    def total(self, function: Callable[..., Array], *args: Any) -> Array:
        return self.add_up(self._futures, _on_a_copy, function, *args)

    def admit(self, loss: Loss, metric: Metric | None, rowwise: bool = True) -> None:
        if metric is not None:
            _require_summable("metric", metric.name, metric.summable)
        _require_summable("loss", loss.name, rowwise and loss.traits.rowwise)
        if loss.traits.on_classes and not self._counted:
            self._counted, classes = True, max(self.trees.recipe.outputs, 2)
            if np.count_nonzero(self.total(Partition.class_counts, classes)) < 2:
                warn_about_one_class()

    def recording(self, rounds: list[int], scoring: Scoring) -> Checkpoints:
        recorded = self._map(self._futures, _on_a_copy, _record, rounds)
        recording = ClusterRecording([], np.array(rounds), Targets(np.empty(0)), scoring)
        add_up = partial(self.add_up, recorded)
        return recording.having(n_rows=sum(self._lengths), all_rounds=rounds, add_up=add_up)


class ClusterRecording(Checkpoints):
    """Its margins stay on the workers."""

    all_rounds: list[int]
    add_up: Callable[..., Array]

    def total(self, term: Callable[..., Array], *args: Any) -> Array:
        kept = np.searchsorted(self.all_rounds, self.rounds)
        return self.add_up(_apply, kept, self.scoring, term, args)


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
        raise UnsupportedError(
            f"The {what} {name!r} cannot be summed over partitions. Pass a {what}= that is a mean "
            "over rows, such as 'log_loss', or use esagg_callbacks.aggregate on a sample."
        )


@documented
def aggregate(
    fitted: object,
    X_valid: Features,
    y_valid: ArrayLike,
    *,
    client: Any = None,
    schedule: ScheduleLike = None,
    weighting: Weighting = "auto",
    start: int | None = None,
    max_rounds: int | None = None,
    blend: Blend = "margin",
    loss: LossLike | None = None,
    metric: MetricLike | None = None,
    maximize: bool | None = None,
    sample_weight: ArrayLike | None = None,
    offset: ArrayLike | None = None,
    group: None = None,
    X_test: Features | None = None,
    test_offset: ArrayLike | None = None,
    memory_limit: int = MEMORY_LIMIT,
) -> AggregatedBooster:
    """`esagg_callbacks.aggregate` for validation rows in Dask arrays or frames.

    Parameters
    ----------
    fitted
        A booster, a Dask estimator, or what `xgboost.dask.train` returns.
    X_valid, y_valid
        The rows. `memory_limit` holds for each partition, and `X_test` must be in memory.
    client
        By default the current one.
    group
        Ranking cannot be summed over partitions, and is refused.

    Returns
    -------
    An `AggregatedBooster` without a `recording`: only sums leave the workers.

    Examples
    --------
    >>> model = esagg.dask.aggregate(booster, da.from_array(X_valid, 50), y_valid)
    """
    options = Options.parse(
        weighting, start, max_rounds, blend, loss, metric, maximize, schedule, memory_limit
    )
    if group is not None:
        raise ValueError("Ranking losses and metrics (group=) cannot be summed over partitions.")
    if dask.is_dask_collection(X_test):
        raise ValueError("X_test must be in memory. Use esagg_callbacks.dask.predict instead.")
    client = client or distributed.get_client()
    trees = trees_of(fitted["booster"] if isinstance(fitted, dict) else fitted)
    if offset is not None:
        trees = trees.having(needs_offset=True)
    compute = partial(client.compute, sync=True)
    features, lengths = _row_partitions(X_valid), _lengths(X_valid, compute)
    # One thread each, since the cluster runs the partitions side by side.
    sent = client.compute(dask.delayed(trees.with_threads(1), traverse=False))
    if not any(lengths):
        raise ValueError("The validation set has no rows.")
    named = {"y_valid": y_valid, "sample_weight": sample_weight, "offset": offset}
    columns = [_aligned(name, values, lengths, compute) for name, values in named.items()]
    rows = [row for length, *row in zip(lengths, features, *columns, strict=True) if length]
    make = partial(dask.delayed(_make_rows), sent, options.memory_limit)
    futures = client.compute([make(*row) for row in rows])
    spread = ClusterRows(trees, client, futures, lengths)
    return from_run(replay(spread, options, (X_test, test_offset)), options)


def _predict_part(model: AggregatedBooster, X: Any, offset: Any, raw: bool) -> Array:
    return model.predict(X, raw=raw, offset=offset if len(X) or offset is None else 0).astype(float)


@documented
def predict(
    model: AggregatedBooster, X: Features, *, raw: bool = False, offset: ArrayLike | None = None
) -> Any:
    """Predict each partition. The model is sent once.

    Parameters
    ----------
    model, raw
        As in `model.predict`.
    X
        A Dask array or frame.

    Returns
    -------
    A lazy Dask array.

    Examples
    --------
    >>> predictions = esagg.dask.predict(model, da.from_array(X_valid, 50)).compute()
    """
    if not isinstance(model, AggregatedBooster):
        raise TypeError(f"Expected an AggregatedBooster, got {type(model).__name__}.")
    parts = _row_partitions(X)
    lengths: list[Any] = list(X.chunks[0]) if isinstance(X, da.Array) else [np.nan] * len(parts)
    offsets = [offset] * len(parts)
    if offset is not None and not np.isscalar(offset):
        lengths = _lengths(X, _compute)
        offsets = _aligned("offset", offset, lengths, _compute)
    sent, outputs = dask.delayed(model, traverse=False), model.recipe.outputs
    blocks, columns = [], (outputs,) if outputs > 1 else ()
    for part, part_offset, length in zip(parts, offsets, lengths, strict=True):
        predicted = dask.delayed(_predict_part)(sent, part, part_offset, raw)
        blocks.append(da.from_delayed(predicted, shape=(length, *columns), dtype=float))
    return da.concatenate(blocks)


def _compute(tasks: list[Any]) -> Any:
    return dask.compute(*tasks)
