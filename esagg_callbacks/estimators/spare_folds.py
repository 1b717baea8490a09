"""When "best" trains more folds than the one holdout that it was asked for."""

from __future__ import annotations

from typing import Any

FOLDS = 5  # the first of them is the default holdout
ROWS = range(50, 2001)  # one holdout of these is too small to weigh many members
# Runs this short show noisy labels, for which more folds matter most and cost least.
MOST_ROUNDS = 400


def are_allowed(estimator: Any) -> bool:
    """Only if the user has said nothing of the members, the split or the time."""
    said = [estimator.estimator, estimator.cv, estimator.time_budget]
    is_free = all(each is None for each in said) and estimator.validation_fraction == 1 / FOLDS
    return bool(is_free and estimator.preset == "best" and estimator.refit)
