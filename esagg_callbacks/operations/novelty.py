"""Categories that only the validation rows have, on which the validated trees cannot split."""

import numpy as np

from ..core.checks import Array
from ..model.member import Member
from ..trees import Schema, Table
from ..trees.categories import as_text, is_missing, plain
from .sources import Source

_FEWEST_ROWS = 20  # of a category that new trees can learn
FEWEST_JUDGES = 50  # other rows, by which alone the rounds may be chosen
_AVERAGING_GAIN = 0.05  # about what the mean of old and new trees gains over the new ones
_LEFT_BY_AVERAGING = 0.25  # of a squared error that only one of the two makes


def novel_rows(schema: Schema, train: Table, valid: Table) -> Array:
    is_novel = np.zeros(valid.shape[0], bool)
    for place in schema.places("category"):
        rows, values = schema.read(train)[1].distinct(place)
        known = {as_text(plain(values[k])) for k in np.unique(rows[rows >= 0])}
        rows, values = schema.read(valid)[1].distinct(place)
        is_new = [not is_missing(each) and as_text(plain(each)) not in known for each in values]
        is_common = np.bincount(rows[rows >= 0], minlength=len(values)) >= _FEWEST_ROWS
        is_novel |= np.append(np.array(is_new, bool) & is_common, False)[rows]
    return is_novel


def plan_without_old_trees(source: Source) -> Member | None:
    """The checkpoint to train afresh, if the old trees would cost more than they add."""
    member, first, schema = source.member, source.first, source.member.trees.recipe.schema
    if not schema.places("category") or not first.scoring.rowwise:
        return None
    train, valid = (member.trees.table(rows.given.X) for rows in (source.train, source.valid))
    if train is None or valid is None or not (is_novel := novel_rows(schema, train, valid)).any():
        return None
    if np.sum(~is_novel) < FEWEST_JUDGES:
        return Member(member.trees, member.prefixes[-1:], np.ones(1))
    losses = first.take(np.flatnonzero(~is_novel)).losses
    best, loss = losses.argmin(), losses.min()
    if _LEFT_BY_AVERAGING * (first.losses[best] - loss) <= _AVERAGING_GAIN * abs(loss):
        return None
    return Member(member.trees, [member.prefixes[best]], np.ones(1))
