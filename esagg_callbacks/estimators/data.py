"""The rows that an estimator was given, split, and in the form that each member takes."""

from __future__ import annotations

from dataclasses import dataclass, field
from numbers import Integral
from typing import Any

import numpy as np

from ..core.checkpoints.folds import FoldRows
from ..core.checks import Array, checked_offset, flat_column
from ..core.loss.targets import make_targets
from ..trees.registry import plugin_named
from ..trees.schema import Schema
from ..trees.tables import Table, is_pandas, stacked
from ..trees.training import Rows
from . import spare_folds, splits
from .copies import comparable, originals, row_hashes
from .splits import Part
from .start import Start


def labelled_part(
    X: Table,
    y: Any,
    sample_weight: Any,
    offset: Any,
    first: int,
    *,
    labels: Array | None,
    class_weights: Array | None,
) -> Part:
    count, y = X.shape[0], make_targets(y, classes=labels).y
    if y.shape != (count,):
        raise ValueError(f"X has {count} rows, but y has shape {y.shape}.")
    weight = np.ones(count) if sample_weight is None else flat_column(sample_weight).astype(float)
    if weight.shape != (count,):
        raise ValueError(f"sample_weight has shape {weight.shape}, but there are {count} rows.")
    if not np.isfinite(weight).all():
        raise ValueError("sample_weight must be finite.")
    if class_weights is not None:
        weight = weight * class_weights[y.astype(int)]
    if not (weight > 0).any():
        raise ValueError("sample_weight is zero or negative for every row.")
    outputs = 1 if labels is None or len(labels) == 2 else len(labels)
    offsets = checked_offset(0 if offset is None else offset, count, outputs)
    return Part(first + np.arange(count), y if labels is None else y.astype(int), weight, offsets)


@dataclass
class Data:
    """`tables` and `parts` are for `X` and, if it was given, `X_val`."""

    tables: list[Table]
    parts: list[Part]
    schema: Schema  # by which rows are compared
    labels: Array | None
    start: Start = field(default_factory=Start)
    splits: list[tuple[Part, Part]] = field(init=False)  # (training, validation)
    everything: Part = field(init=False)
    fold_rows: FoldRows | None = field(init=False, default=None)
    has_spare_folds: bool = field(init=False, default=False)

    @property
    def classes(self) -> int:
        return 0 if self.labels is None else len(self.labels)

    def split(
        self, y: Array, cv: Any, groups: Any, fraction: float, seed: int, preset: bool, fold: bool
    ) -> None:
        """With `fold`, few rows get folds without `cv`, all but the first of them spare."""
        rows, *given = self.parts
        matrices = [comparable(self.schema, table) for table in self.tables]
        keys = list(map(row_hashes, matrices))
        if rows.offset.any():  # rows that differ in nothing else still have one order
            offsets = (part.offset.reshape(len(part.y), -1) for part in self.parts)
            keys = [key + row_hashes(each) for key, each in zip(keys, offsets, strict=True)]
        if given:
            if np.array_equal(keys[0], keys[1]) and np.array_equal(rows.y, given[0].y):
                raise ValueError("X_val holds the training rows. Pass other rows, or leave it out.")
            found = [(rows, given[0])]
        elif len(y) < 2:
            raise ValueError(f"Validation needs at least 2 rows, got n_samples={len(y)}.")
        elif groups is not None and len(groups) != len(y):
            raise ValueError(f"groups has {len(groups)} entries, but X has {len(y)} rows.")
        elif groups is None and (cv is None or isinstance(cv, Integral)):
            folds = None if cv is None else int(cv)
            units = originals(matrices[0], rows.y, self.schema.places("category"))
            if fold and len(np.unique(units[rows.weight > 0])) in spare_folds.ROWS:
                folds, self.has_spare_folds = spare_folds.FOLDS, True
            found = splits.at_random(rows, units, keys[0], self.classes, folds, fraction, seed)
        else:
            cv = splits.group_splitter(cv, fraction, seed)
            found = splits.by_splitter(rows, self.tables[0].native, y, cv, groups)

        def for_training(part: Part) -> Part:
            part = splits.for_presets(part, np.concatenate(keys)) if preset else part
            return splits.with_every_class(part, self.classes)

        self.splits = [(for_training(train), valid) for train, valid in splits.usable(found)]
        if cv is not None:
            self.fold_rows = FoldRows([valid.places for _, valid in self.splits], len(y))
        self.everything = for_training(rows.followed_by(given[0]) if given else rows)

    def rows_for(
        self, framework: str, schema: Schema, refit: bool
    ) -> tuple[list[tuple[Rows, Rows]], Rows | None]:
        """Each split, and all rows for a refit."""
        convert = plugin_named(framework).native_input
        X = _like_first([convert(schema, table, training=True) for table in self.tables])

        def rows(part: Part) -> Rows:
            features = X.iloc[part.places] if is_pandas(X) else X[part.places]
            y = part.y - self.start.centre if self.start.centre else part.y
            weight = None if (part.weight == 1).all() else part.weight
            return Rows(features, y, weight, self.start.offset_of(part))

        pairs = [(rows(train), rows(valid)) for train, valid in self.splits]
        return pairs, rows(self.everything) if refit else None


def _like_first(parts: list[Any]) -> Any:
    """`X` and `X_val` as one, in the form of `X`."""
    if len(parts) == 1:
        return parts[0]
    if is_pandas(parts[0]):
        import pandas as pd

        parts = [pd.DataFrame(part).set_axis(parts[0].columns, axis=1) for part in parts]
    return stacked(parts)
