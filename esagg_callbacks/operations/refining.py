"""Better leaves for the same trees."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ..core.checks import Features
from ..core.docstrings import documented
from ..core.loss import LossLike, MetricLike
from ..core.options import MEMORY_LIMIT, Options
from ..exceptions import each_warning_once
from ..leaves.paths import second_path
from ..model.booster import AggregatedBooster, Origin, assemble
from ..model.file import Contents
from ..model.member import Member
from ..reporting.comparison import Weighted
from .compressing import Lesson, best_to_cut, can_compress, with_student
from .settling import settle
from .sources import Source, held_by, sources_of, split_of


@each_warning_once()
@documented
def refine(
    model: object,
    train: Features,
    valid: Features,
    *,
    max_rounds: int | None = None,
    loss: LossLike | None = None,
    metric: MetricLike | None = None,
    maximize: bool | None = None,
    memory_limit: int = MEMORY_LIMIT,
    random_state: int | None = 0,
    verbose: bool = False,
) -> AggregatedBooster:
    """Re-estimate a model's leaves along a second path, and blend that with the run's own.

    Without `max_rounds`, the result has no new tree and is no worse on `valid`.

    Parameters
    ----------
    model : an AggregatedBooster, or a fitted booster or scikit-learn wrapper
        It is not changed. Of an aggregate, the whole run's trees are used while they are in memory.
    max_rounds
        Compress a larger result into this many rounds, or cut it if that is better on `valid`.
    memory_limit
        Bytes of leaf numbers, one or two for each row and tree. Beyond it, rows are sampled.
    random_state
        For the order in which the trees are visited, and for that sample.
    verbose
        Show a progress bar.

    Returns
    -------
    AggregatedBooster

    Examples
    --------
    >>> refined = esagg.refine(model, (X, y), (X_valid, y_valid))
    >>> [row["path"] for row in refined.report().paths]
    ['training run', 'second path']
    """
    options = Options.parse(loss=loss, metric=metric, maximize=maximize, memory_limit=memory_limit)
    options = options.for_paths(max_rounds, random_state, verbose)
    source, sources = sources_of(held_by(model), split_of(train, valid), options)
    if max_rounds is None or not can_compress(sources):
        return refined(source, sources, options)
    whole = refined(source, sources, replace(options, max_rounds=None))
    return whole if whole.n_rounds <= max_rounds else within_budget(whole, sources, options)


def refined(
    model: AggregatedBooster, sources: Sequence[Source], options: Options
) -> AggregatedBooster:
    parts, recording, weights = settle(sources, second_path, options)
    members = [part.source.taught(part.blend(own)) for part, own in parts]
    tests = [part.source.test_rows for part, _ in parts]
    return _assembled(members, tests, Weighted(recording, weights, options), model, options)


def within_budget(
    whole: AggregatedBooster, sources: Sequence[Source], options: Options
) -> AggregatedBooster:
    """A student of the `whole` blend, or else a cut if that does better on the validation rows."""
    assert options.max_rounds is not None and whole.origin.unrefined is not None
    lesson = Lesson.of(whole, sources, with_validation=False)
    student, source = lesson.student(options), lesson.source
    weighted = with_student(whole.origin.blends[0], student, source.valid.data, source.test_rows)
    model = _assembled([student], [source.test_rows], weighted, whole, options)
    rivals = best_to_cut(sources, options.max_rounds)
    candidates = [model, refined(whole, rivals, options)] if rivals else [model]
    return min(candidates, key=lambda each: each.origin.blends[0].score)


def _assembled(
    members: list[Member],
    tests: list[Any],
    weighted: Weighted,
    model: AggregatedBooster,
    options: Options,
) -> AggregatedBooster:
    """`tests` has each member's test rows, and `model` is what was refined."""
    recording: Any = weighted.recording
    per_round = np.mean([member.n_trees / member.n_rounds for member in members])
    weighted = weighted._replace(trees_used=lambda each: round(per_round * recording.cost_of(each)))
    blended: Any = None
    if all(rows is not None for rows in tests):
        pairs = zip(members, tests, strict=True)
        blended = sum(m.share * next(m.trees.cumulative(rows, [m.n_rounds])) for m, rows in pairs)
    origin = Origin(
        [weighted], (), recording, blended, model.origin.unrefined or model, options.max_rounds
    )
    return assemble(Contents(members, "margin", recording.costs, weighted.weights), origin)
