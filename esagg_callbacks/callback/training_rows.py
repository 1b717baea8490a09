"""What a callback notes of a run's training rows, and its check that the others are held out."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from ..core.checks import Array
from ..operations.learned import (
    FEATURES,
    KEPT_ROUNDS,
    fingerprints,
    refuse,
    signed_values,
    sum_marks,
)
from ..trees import Reading, Rows, Trees
from ..trees.fingerprint import Fingerprint, Marks, View

_FIRST_LOOK = 8  # before this round, rows that are merely alike often have the same scores
_TOLD_APART = 0.1  # the share of twins below which later rounds would show no more


@dataclass
class TrainingRows:
    """Of one fold. Where the features are gone or binned, equal rows still have equal scores."""

    X: Any
    y: Array
    valid_X: Any
    valid_y: Array
    scores: Callable[[], tuple[Array, Array]] | None  # of the training and the validation rows
    # Turns the training scores into the sums of their leaves, where no leaves can be looked up.
    to_sums: Callable[[Array], Array] | None = None
    learned: tuple[Fingerprint, ...] = ()

    def after(self, rounds: int, trees: Callable[[], Trees]) -> None:
        """`rounds` counts those of this run."""
        if rounds == 1:
            self._compare_features(trees())
        if self.scores is None or rounds < _FIRST_LOOK or rounds & (rounds - 1):
            return
        scores = self.scores()
        trained, valid = (Marks.of([each.reshape(len(each), -1)]) for each in scores)
        if (labelled := trained.labelled(self.y)).holds(valid.labelled(self.valid_y)):
            refuse()
        if rounds <= KEPT_ROUNDS and all(each.view.rounds for each in self.learned):
            self.learned = self._by_leaves(trees(), scores[0])
        if labelled.twins < _TOLD_APART:
            self.scores = None

    def _compare_features(self, trees: Trees) -> None:
        def marks_of(X: Any) -> Marks | None:
            with suppress(ValueError, TypeError):  # the framework can read them, so it trains on
                return trees.feature_marks(X)
            return None

        if (trained := marks_of(self.X)) is None:
            return
        self.learned = (Fingerprint.of(labelled := trained.labelled(self.y), FEATURES),)
        if (valid := marks_of(self.valid_X)) is not None:
            self.scores = None  # which could tell no more
            if labelled.holds(valid.labelled(self.valid_y)):
                refuse()

    def _by_leaves(self, trees: Trees, scores: Array) -> tuple[Fingerprint, ...]:
        if self.to_sums is None:
            return fingerprints(Reading(trees, Rows(self.X, self.y)))
        if trees.extrapolates or trees.recipe.inherited or trees.prefix(trees.n_rounds).gain != 1:
            return ()
        values, sums = signed_values(trees, trees.n_rounds), self.to_sums(scores)
        marks = sum_marks(sums if sums.ndim == 1 else sums[:, 0] - sums[:, 1], values)
        view = View(trees.n_rounds, values.astype("<f8").tobytes())
        return (Fingerprint.of(marks.labelled(self.y), view),)
