"""What each budget of rounds would give."""

from __future__ import annotations

import timeit
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ..core.checks import Features, positive_int
from ..core.docstrings import documented
from ..core.loss import LossLike, MetricLike
from ..core.options import MEMORY_LIMIT, Options
from ..exceptions import UnsupportedError, each_warning_once
from ..model.member import Member
from ..reporting.budgets import EARLY_STOPPING, BudgetTable
from .compressing import STUDENT, can_compress
from .refining import refined, within_budget
from .sources import held_by, sources_of, split_of

_SHARES = (0.1, 0.25, 0.5, 1)  # of early stopping's rounds
_TIMINGS = 5


@each_warning_once()
@documented
def compare_budgets(
    model: object,
    train: Features,
    valid: Features,
    *,
    max_rounds: Iterable[int] | None = None,
    loss: LossLike | None = None,
    metric: MetricLike | None = None,
    maximize: bool | None = None,
    memory_limit: int = MEMORY_LIMIT,
    random_state: int | None = 0,
    verbose: bool = False,
) -> BudgetTable:
    """Measure what `refine` gives within each of several budgets, beside early stopping.

    Parameters
    ----------
    model : an AggregatedBooster, or a fitted booster or scikit-learn wrapper
        It is not changed.
    max_rounds
        The budgets. By default a tenth, a quarter, a half and all of early stopping's rounds.
    memory_limit, random_state, verbose
        As in `refine`.

    Returns
    -------
    A list of dicts that prints as a table and has a method `plot`. Each row has a model's rounds,
    leaves and bytes, the seconds that its framework takes to predict `valid`, and its metric there.

    Examples
    --------
    >>> table = esagg.compare_budgets(model, (X, y), (X_valid, y_valid), max_rounds=[2])
    >>> table[0]["model"], table[1]["rounds"]
    ('early stopping', 2)
    """
    options = Options.parse(loss=loss, metric=metric, maximize=maximize, memory_limit=memory_limit)
    options = options.for_paths(None, random_state, verbose)
    budgets = None if max_rounds is None else [positive_int("max_rounds", n) for n in max_rounds]
    given, sources = sources_of(held_by(model), split_of(train, valid), options)
    best = min(sources, key=lambda source: source.first.scores.min())
    if (X := best.valid.readable) is None:
        raise UnsupportedError("valid hides its features, which timing needs. Pass it as (X, y).")
    place, scoring = best.first.scores.argmin(), best.first.scoring
    stopped = Member(best.member.trees, [best.member.prefixes[place]], np.ones(1))

    def row(name: str, members: Sequence[Member], score: float) -> dict[str, Any]:
        return {"model": name} | _costs(members, X) | {"validation": float(scoring.sign * score)}

    table = BudgetTable([row(EARLY_STOPPING, [stopped], best.first.scores[place])])
    table.metric, whole = scoring.metric_name, refined(given, sources, options)
    budgets = budgets or [max(round(share * stopped.n_rounds), 1) for share in _SHARES]
    for budget in sorted({each for each in budgets if each < whole.n_rounds} | {whole.n_rounds}):
        result, within = whole, replace(options, max_rounds=budget)
        if budget < whole.n_rounds:
            shrink = within_budget if can_compress(sources) else refined
            result = shrink(whole, sources, within)
        recording, weights = result.origin.blends[0][:2]
        name = "compressed" if recording.kinds[weights.argmax()] == STUDENT else "cut"
        name = "refined" if result is whole else name
        table.append(row(name, result.members, recording.score_of(weights)))
    return table


def _costs(members: Sequence[Member], X: Any) -> dict[str, Any]:
    parts = [member.tapered for member in members]
    calls = [each.own_predict(X) for each in parts]
    return {
        "rounds": sum(member.n_rounds for member in members),
        "leaves": sum(int(each.leaves(each.n_rounds).counts.sum()) for each in parts),
        "bytes": sum(len(each.to_bytes()) for each in parts),
        "seconds": sum(min(timeit.repeat(call, number=1, repeat=_TIMINGS)) for call in calls),
    }
