"""The one guard against validating on rows that a model has learned from."""

from collections.abc import Sequence
from functools import cache, partial
from typing import NoReturn

import numpy as np

from ..core.checks import Array
from ..exceptions import UnsupportedError
from ..leaves.rows import looked_up
from ..trees import Reading, Trees
from ..trees.fingerprint import Fingerprint, Labelled, Marks, View, newest
from .checking import grew_the_trees

FEATURES = View()
KEPT_ROUNDS = 16  # of a view that is saved. A model that is cut shorter can no longer use it.
_ROUNDS_AT_HAND = 64
_LOOKUP_LIMIT = 2**24
_VALIDATION = "The validation set"


def refuse(name: str = _VALIDATION) -> NoReturn:
    raise ValueError(
        f"{name} holds training rows: the model has been trained or refitted on these validation "
        "rows, or on many of them, so the weights would favour whatever is most overfitted. Pass "
        "held-out rows. After a refit, you can also pass the model from before it."
    )


def signed_values(trees: Trees, rounds: int) -> Array:
    """Of the leaves, as (steps, outputs, width). Only differences between classes can be known."""
    values = trees.leaves(rounds).values[:, :2]
    return values * np.array([1, -1])[: values.shape[1], None]


def sum_marks(sums: Array, values: Array) -> Marks:
    """Rounded, since a sum that has been through a link and back is no longer exact."""
    return Marks.of([(sums - values[0, :, 0].sum()).astype(np.float32)[:, None]])


def _leaf_marks(rows: Reading[Trees], view: View) -> Marks | None:
    if view.rounds > rows.trees.n_rounds:
        return None
    try:
        leaves = rows.trees.leaves(view.rounds)
        found = looked_up(leaves, rows.data, len(rows.targets), slice(None), _LOOKUP_LIMIT)
        parts = [part[:, :2].copy() for _, part in found]
    except UnsupportedError:
        return None
    numbers = np.concatenate(parts)
    if not view.leaf_values:
        return Marks.of([numbers.reshape(-1, numbers.shape[2]).T])
    values = np.frombuffer(view.leaf_values, "<f8").reshape(*numbers.shape[:2], -1)
    sums = sum(np.take_along_axis(*each, 1).sum(0) for each in zip(values, numbers, strict=True))
    return sum_marks(np.asarray(sums), values)


def _marks(rows: Reading[Trees], view: View) -> Marks | None:
    """None where the container, or a model that has been cut, does not give that view."""
    return _leaf_marks(rows, view) if view.rounds else rows.feature_marks


def _seen_alike(sets: Sequence[Reading[Trees]], most_rounds: int) -> tuple[View, list[Marks]]:
    for view in FEATURES, View(min(most_rounds, sets[0].trees.n_rounds)):
        found = []
        for rows in sets:
            if (marks := _marks(rows, view)) is None:
                break
            found.append(marks)
        else:
            return view, found
    return FEATURES, []


def fingerprints(*sets: Reading[Trees]) -> tuple[Fingerprint, ...]:
    """One for all of the sets together, if anything tells their rows apart."""
    view, marks = _seen_alike(sets, KEPT_ROUNDS)
    if not marks:
        return ()
    y = np.concatenate([rows.targets.y for rows in sets])
    return (Fingerprint.of(Marks.joined(marks).labelled(y), view),)


def having_learned(trees: Trees, train: Reading[Trees], *more: Reading[Trees]) -> Trees:
    """What the model knew of `train` is in the new fingerprint, and need not be kept twice."""
    others = [each for each in trees.recipe.learned if not _is_of(each, train)]
    sets = [rows.read_by(trees) for rows in (train, *more)]
    return trees.having(learned=newest([*others, *fingerprints(*sets)]))


def _is_of(fingerprint: Fingerprint, rows: Reading[Trees]) -> bool:
    seen = _labelled(rows, fingerprint.view)
    return seen is not None and Fingerprint.of(seen, fingerprint.view).bits == fingerprint.bits


def require_held_out(
    valid: Reading[Trees], train: Reading[Trees] | None = None, name: str = _VALIDATION
) -> None:
    """By `train`, if that is given, and by all that the model remembers of its rows."""
    if train is not None and (marks := _seen_alike([train, valid], _ROUNDS_AT_HAND)[1]):
        trained, others = marks[0].labelled(train.targets.y), marks[1].labelled(valid.targets.y)
        if trained.holds(others):
            refuse(name)
    seen, learned = cache(partial(_labelled, valid)), valid.trees.recipe.learned
    if any((rows := seen(each.view)) and each.holds(rows) for each in learned):
        refuse(name)
    # The trees' own sums stand in for a fingerprint, unless a plan gives any set the same.
    if not learned and grew_the_trees(valid):
        rows = seen(FEATURES)
        if rows is None or rows.natural_share < 0.5:
            refuse(name)


def _labelled(rows: Reading[Trees], view: View) -> Labelled | None:
    marks = _marks(rows, view)
    return None if marks is None else marks.labelled(rows.targets.y)
