"""Which rows train, and which give the weights."""

from __future__ import annotations

from numbers import Integral
from typing import Any

import numpy as np
from sklearn import model_selection

from ..core.checks import Array
from ..frameworks.tables import is_pandas, is_sparse
from ..frameworks.training import Rows
from .features import mixed, row_hashes


def take(rows: Rows, places: Array, weight: Array | None = None) -> Rows:
    X = rows.X.iloc[places] if is_pandas(rows.X) else rows.X[places]
    if weight is None and rows.weight is not None:
        weight = rows.weight[places]
    return Rows(X, rows.y[places], weight)


def concatenate(a: Rows, b: Rows) -> Rows:
    if is_pandas(a.X):
        import pandas as pd

        X = pd.concat([a.X, b.X], ignore_index=True)
    elif is_sparse(a.X) or is_sparse(b.X):
        from scipy import sparse

        X = sparse.vstack([sparse.csr_matrix(a.X), sparse.csr_matrix(b.X)], format="csr")
    else:
        X = np.vstack([a.X, b.X])
    weight = None if a.weight is b.weight is None else np.concatenate([_weights(a), _weights(b)])
    return Rows(X, np.concatenate([a.y, b.y]), weight)


def _weights(rows: Rows) -> Array:
    return np.ones(len(rows.y)) if rows.weight is None else rows.weight


def canonical(rows: Rows) -> Rows:
    """Equal rows merged into one, in an order that depends on their contents alone.

    The fit then does not depend on the order of the rows, and a weight of 2 is a row given twice.
    """
    keys = row_hashes(rows.X) + mixed(rows.y, np.uint64(1))
    _, first, inverse = np.unique(keys, return_index=True, return_inverse=True)
    weight = np.bincount(inverse, _weights(rows))
    merged = take(rows, first[weight > 0], weight[weight > 0])
    return Rows(merged.X, merged.y, None) if (weight == 1).all() else merged


def with_unit_weights(rows: Rows) -> Rows:
    """The presets' penalties assume that a typical row weighs 1."""
    if rows.weight is None or not len(rows.weight):
        return rows
    return Rows(rows.X, rows.y, rows.weight / np.median(rows.weight))


def with_every_class(rows: Rows, classes: int) -> Rows:
    """A class that a split left out gets a row of next to no weight, so the columns stay put."""
    absent = np.setdiff1d(np.arange(classes), rows.y[_weights(rows) > 0])
    if not len(absent):
        return rows
    X = take(rows, np.zeros(len(absent), int)).X
    return concatenate(rows, Rows(X, absent, np.full(len(absent), 1e-6 * _weights(rows).max())))


def arranged(
    rows: Rows,
    places: list[tuple[Array, Array]],
    valid: Rows | None,
    classes: int,
    preset: bool,
    refit: bool,
) -> tuple[list[tuple[Rows, Rows]], Rows | None]:
    """(training, validation) for each split, the largest first, and all rows for a refit."""

    def for_training(part: Rows) -> Rows:
        part = with_unit_weights(canonical(part)) if preset else part
        return with_every_class(part, classes) if len(part.y) else part

    splits = [(rows, valid)] if valid else [(take(rows, a), take(rows, b)) for a, b in places]
    splits = [(for_training(a), canonical(b) if preset and not valid else b) for a, b in splits]
    splits = sorted((s for s in splits if len(s[0].y) and len(s[1].y)), key=lambda s: -len(s[0].y))
    if not splits:
        raise ValueError("No split has both training and validation rows with any weight.")
    return splits, for_training(concatenate(rows, valid) if valid else rows) if refit else None


def split_places(
    rows: Rows, classes: int, cv: Any, groups: Any, fraction: float, seed: int
) -> list[tuple[Array, Array]]:
    count = len(rows.y)
    if count < 2:
        raise ValueError(f"Validation needs at least 2 rows, got n_samples={count}.")
    if groups is not None and len(groups) != count:
        raise ValueError(f"groups has {len(groups)} entries, but X has {count} rows.")
    rarest = np.unique(rows.y, return_counts=True)[1].min() if classes else 0
    if cv is None and groups is not None:
        cv = model_selection.GroupShuffleSplit(1, test_size=fraction, random_state=seed)
    elif cv is None:
        return [_holdout(rows, fraction, seed)]
    elif isinstance(cv, Integral) and groups is not None:
        cv = model_selection.GroupKFold(cv)
    elif isinstance(cv, Integral):
        kind = model_selection.StratifiedKFold if rarest >= cv else model_selection.KFold
        cv = kind(cv, shuffle=True, random_state=seed)
    splits = list(model_selection.check_cv(cv).split(rows.X, rows.y, groups))
    if not splits:
        raise ValueError("cv gave no splits. A generator can be used only once: pass a list.")
    everything = np.arange(count)
    splits = [(everything[train], everything[valid]) for train, valid in splits]
    if any(len(np.intersect1d(train, valid)) for train, valid in splits):
        raise ValueError(
            "cv puts some rows in both the training and the validation part of a split."
        )
    return splits


def _holdout(rows: Rows, fraction: float, seed: int) -> tuple[Array, Array]:
    """Stratified by taking rows evenly along the sorted labels, which serves regression too.

    scikit-learn's own split refuses a class with a single row.
    """
    rng = np.random.default_rng(seed)
    usable = rng.permutation(np.flatnonzero(_weights(rows) > 0))
    if len(usable) < 2:
        raise ValueError("Validation needs at least 2 rows whose sample_weight is not zero.")
    order = usable[np.argsort(rows.y[usable], kind="stable")]
    size = int(np.clip(round(fraction * len(order)), 1, len(order) - 1))
    held_out = np.zeros(len(order), bool)
    held_out[((np.arange(size) + rng.random()) * len(order) / size).astype(int)] = True
    return np.sort(order[~held_out]), np.sort(order[held_out])
