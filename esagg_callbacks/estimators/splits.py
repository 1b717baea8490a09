"""Which rows train, and which give the weights. Here `X` holds each row's place among all."""

from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np
from sklearn import model_selection

from ..core.checks import Array
from ..trees import Rows, Split


def for_presets(part: Rows, keys: Array) -> Rows:
    """In an order that depends on the rows' contents alone, and with a typical weight of 1.

    The presets' penalties assume that weight.
    """
    part = part.take(np.flatnonzero(part.sample_weight))
    part = part.take(np.lexsort((part.sample_weight, part.y, keys[part.X])))
    return replace(part, sample_weight=part.sample_weight / np.median(np.abs(part.sample_weight)))


def with_every_class(part: Rows, classes: int) -> Rows:
    """A class that a split left out gets a row of next to no weight, so the columns stay put."""
    absent = np.setdiff1d(np.arange(classes), part.y[part.sample_weight > 0])
    weight = np.full(len(absent), 1e-6 * part.sample_weight.max())
    added = replace(part.take(np.zeros(len(absent), int)), y=absent, sample_weight=weight)
    return Rows.joined([part, added])


def usable(splits: list[Split]) -> list[Split]:
    """The largest first. A row of negative weight can train, but cannot judge."""
    splits = [Split(train, valid.take(valid.sample_weight > 0)) for train, valid in splits]
    splits = [each for each in splits if (each.train.sample_weight > 0).any() and len(each.valid.y)]
    if not splits:
        raise ValueError("No split has both training and validation rows with any weight.")
    return sorted(splits, key=lambda split: -len(split.train.y))


def by_splitter(rows: Rows, X: Any, y: Array, cv: Any, groups: Any) -> list[Split]:
    """`X` and `y` are the user's own, for a splitter that looks at them."""
    splits = model_selection.check_cv(cv).split(X, y, groups)
    parts = [Split(rows.take(train), rows.take(valid)) for train, valid in splits]
    if not parts:
        raise ValueError("cv gave no splits. A generator can be used only once: pass a list.")
    if any(len(np.intersect1d(train.X, valid.X)) for train, valid in parts):
        raise ValueError("cv puts some rows in both the training and the validation part.")
    return parts


def group_splitter(cv: Any, fraction: float, seed: int) -> Any:
    if cv is None:
        return model_selection.GroupShuffleSplit(1, test_size=fraction, random_state=seed)
    return model_selection.GroupKFold(cv) if isinstance(cv, Integral) else cv


def at_random(
    rows: Rows,
    originals: Array,
    keys: Array,
    classes: int,
    folds: int | None,
    fraction: float,
    seed: int,
) -> list[Split]:
    """One holdout, or shuffled folds. Each row goes where its original goes.

    Sorting by `keys` makes the split depend on the rows' contents, and not on their order.
    """
    units = np.unique(originals[rows.sample_weight > 0])
    if len(units) < 2:
        raise ValueError("Validation needs at least 2 rows whose sample_weight is not zero.")
    units = units[np.lexsort((rows.sample_weight[units], rows.y[units], keys[units]))]
    if len(units) < (folds or 0):
        raise ValueError(f"cv={folds} needs as many different rows, got n_samples={len(units)}.")
    y = rows.y[units]
    if folds is None:
        held_out = [_holdout(y, fraction, seed)]
    else:
        stratified = classes and np.unique(y, return_counts=True)[1].min() >= folds
        kind = model_selection.StratifiedKFold if stratified else model_selection.KFold
        held_out = [valid for _, valid in kind(folds, shuffle=True, random_state=seed).split(y, y)]
    masks = (np.isin(originals, units[places]) for places in held_out)
    return [Split(rows.take(~mask), rows.take(mask)) for mask in masks]


def _holdout(y: Array, fraction: float, seed: int) -> Array:
    """Stratified by taking rows evenly along the sorted labels, which serves regression too.

    scikit-learn's own split refuses a class with a single row.
    """
    rng = np.random.default_rng(seed)
    shuffled = rng.permutation(len(y))
    order = shuffled[np.argsort(y[shuffled], kind="stable")]
    size = int(np.clip(round(fraction * len(y)), 1, len(y) - 1))
    return order[((np.arange(size) + rng.random()) * len(y) / size).astype(int)]
