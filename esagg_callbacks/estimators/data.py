"""The rows that an estimator was given, split, and in the form that each member takes."""

from dataclasses import dataclass, field, replace
from numbers import Integral
from typing import Any

import numpy as np

from ..core.checkpoints.folds import FoldRows
from ..core.checks import Array, checked_offset, flat_column
from ..core.loss.targets import Targets, make_targets
from ..operations.learned import fingerprints
from ..operations.novelty import FEWEST_JUDGES, novel_rows
from ..trees import Reading, Recipe, Rows, Schema, Split, Table, Trees
from ..trees.fingerprint import Fingerprint, Marks
from ..trees.hashing import comparable, row_hashes
from ..trees.registry import plugin_named
from ..trees.tables import dense, is_pandas, is_sparse, rows_at, stacked
from . import splits
from .copies import originals

# Spare folds: where "best" is left to itself, it trains more than the one holdout on few rows.
SPARE_FOLDS = 5  # the first of them is the default holdout
_LARGEST_LABEL = float(np.finfo(np.float32).max)
_FEW_ROWS = range(50, 2001)  # one holdout of these is too small to weigh many members


def labelled_part(
    X: Table, y: Any, sample_weight: Any, offset: Any, labels: Array | None, by_class: Array | None
) -> Rows:
    count, y = X.shape[0], make_targets(y, classes=labels).y
    if y.shape != (count,):
        raise ValueError(f"X has {count} rows, but y has shape {y.shape}.")
    if np.abs(y).max() > _LARGEST_LABEL:
        raise ValueError(f"y holds {np.abs(y).max():g}, which is too large for the frameworks.")
    weight = np.ones(count) if sample_weight is None else flat_column(sample_weight).astype(float)
    if weight.shape != (count,):
        raise ValueError(f"sample_weight has shape {weight.shape}, but there are {count} rows.")
    if not np.isfinite(weight).all():
        raise ValueError("sample_weight must be finite.")
    if by_class is not None:
        weight = weight * by_class[y.astype(int)]
    if not (weight > 0).any():
        raise ValueError("sample_weight is zero or negative for every row.")
    outputs = 1 if labels is None or len(labels) == 2 else len(labels)
    offsets = None if offset is None else checked_offset(offset, count, outputs)
    return Rows(np.arange(count), y if labels is None else y.astype(int), weight, offsets)


@dataclass
class Data:
    """`tables` and `parts` are for `X` and any `X_val`. In place of features, rows have numbers."""

    tables: list[Table]
    parts: list[Rows]
    schema: Schema  # by which rows are compared
    labels: Array | None
    is_refitted: bool
    splits: list[Split] = field(init=False)
    everything: Rows = field(init=False)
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
        if np.any(rows.offset):  # rows that differ in nothing else still have one order
            offsets = (part.offset.reshape(len(part.y), -1) for part in self.parts)
            keys = [key + row_hashes(each) for key, each in zip(keys, offsets, strict=True)]
        if given:
            trained, valid = (Marks.of_features([each]) for each in matrices)
            if trained.labelled(rows.y).holds(valid.labelled(given[0].y)):
                raise ValueError(
                    "X_val holds the training rows, or many of them. Pass other rows, or leave it "
                    "out."
                )
            # What only the refit can learn would be noise in choosing the rounds.
            usual = np.flatnonzero(~novel_rows(self.schema, *self.tables))
            is_enough = self.is_refitted and len(usual) >= FEWEST_JUDGES
            found = [Split(rows, given[0].take(usual) if is_enough else given[0])]
        elif len(y) < 2:
            raise ValueError(f"Validation needs at least 2 rows, got n_samples={len(y)}.")
        elif groups is not None and len(groups) != len(y):
            raise ValueError(f"groups has {len(groups)} entries, but X has {len(y)} rows.")
        elif groups is None and (cv is None or isinstance(cv, Integral)):
            folds = None if cv is None else int(cv)
            units = originals(matrices[0], rows.y, self.schema.places("category"))
            if fold and len(np.unique(units[rows.sample_weight > 0])) in _FEW_ROWS:
                folds, self.has_spare_folds = SPARE_FOLDS, True
            found = splits.at_random(rows, units, keys[0], self.classes, folds, fraction, seed)
        else:
            cv = splits.group_splitter(cv, fraction, seed)
            found = splits.by_splitter(rows, self.tables[0].native, y, cv, groups)

        def for_training(part: Rows) -> Rows:
            part = splits.for_presets(part, np.concatenate(keys)) if preset else part
            return splits.with_every_class(part, self.classes)

        self.splits = [Split(for_training(train), valid) for train, valid in splits.usable(found)]
        if not preset and len(self.splits[-1].train.y) < 2:
            raise ValueError(f"n_samples={len(y)} leaves a member only one row to train on.")
        if cv is not None:
            self.fold_rows = FoldRows([valid.X for _, valid in self.splits], len(y))
        self.everything = for_training(Rows.joined(self.parts))

    @property
    def learned(self) -> Rows:
        """The rows that the members have been trained on."""
        if self.is_refitted:
            return self.everything
        trained = np.concatenate([train.X for train, _ in self.splits])
        return self.everything.take(np.isin(self.everything.X, trained))

    def fingerprints(self, trees: Trees) -> tuple[Fingerprint, ...]:
        """Of those, as these trees read them."""
        places, sets = self.learned.X, []
        offset = 0 if trees.recipe.needs_offset else None
        for table, part in zip(self.tables, self.parts, strict=True):
            if len(own := np.flatnonzero(np.isin(part.X, places))):
                X = table if len(own) == len(part.y) else table.take(own)
                sets.append(Reading(trees, Rows(X, offset=offset)))
                sets[-1].targets = Targets(part.y[own])
        return fingerprints(*sets)

    def rows_for(self, recipe: Recipe) -> tuple[list[Split], Rows | None]:
        """Each split, and all rows for a refit."""
        convert = plugin_named(recipe.framework).native_input
        X = _like_first([convert(recipe.schema, table, training=True) for table in self.tables])

        def rows(part: Rows) -> Rows:
            offset = part.offset
            if offset is not None and len(recipe.levels) > 1:
                offset = offset[:, None].repeat(len(recipe.levels), axis=1)
            return replace(part, X=rows_at(X, part.X), offset=offset).weighted_by()

        pairs = [Split(*map(rows, split)) for split in self.splits]
        return pairs, rows(self.everything) if self.is_refitted else None


def _like_first(parts: list[Any]) -> Any:
    """`X` and `X_val` as one, in the form of `X`."""
    if len(parts) == 1:
        return parts[0]
    if not is_sparse(parts[0]):
        parts = list(map(dense, parts))
    if is_pandas(parts[0]):
        import pandas as pd

        parts = [pd.DataFrame(part).set_axis(parts[0].columns, axis=1) for part in parts]
    return stacked(parts)
