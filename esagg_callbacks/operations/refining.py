"""Better leaves for the same trees."""

from __future__ import annotations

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
from ..reporting.comparison import Weighted
from .settling import settle
from .sources import held_by, sources_of, split_of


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

    The result has no new tree. Unless `max_rounds` cuts the model, it is no worse on `valid`.

    Parameters
    ----------
    model : an AggregatedBooster, or a fitted booster or scikit-learn wrapper
        It is not changed. Of an aggregate, the whole run's trees are used while they are in memory.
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
    parts, recording, weights = settle(sources, second_path, options)
    members = [part.source.taught(part.blend(own)) for part, own in parts]
    per_round = np.mean([member.n_trees / member.n_rounds for member in members])
    weighted = Weighted(
        recording, weights, options, 1.0, lambda each: round(per_round * recording.cost_of(each))
    )
    tests: Any = None
    if all(part.source.test_rows is not None for part, _ in parts):
        tests = sum(
            member.share * next(member.trees.cumulative(part.source.test_rows, [member.n_rounds]))
            for member, (part, _) in zip(members, parts, strict=True)
        )
    origin = Origin([weighted], (), recording, tests, unrefined=source.origin.unrefined or source)
    return assemble(Contents(members, "margin", recording.costs, weights), origin)
