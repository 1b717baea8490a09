"""One member of a model with both of its paths: their checkpoints, and the leaves of a blend."""

from __future__ import annotations

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import joblib
import numpy as np
from tqdm.auto import tqdm

from ..core.checkpoints.base import Checkpoints
from ..core.checks import Array, flat_column
from ..core.loss.scoring import Scoring
from ..model.member import Member
from ..recording.public import Recording
from ..trees.protocol import Prefix, Trees
from .leaf_rows import LeafRows, Walk, margins_of
from .row_sets import RowSet, refuse_overlap
from .second_path import checkpoint_steps, haste_for, second_path, with_more_rows

# The second path keeps to the trees that `stop="auto"` would have trained.
_REACH, _REACH_BEYOND = 2, 50


class Settings(NamedTuple):
    memory_limit: int
    seed: int
    verbose: bool


@dataclass(eq=False)
class Refinery:
    """`member` holds the run's checkpoints, with the weights that they came with."""

    member: Member
    train: RowSet
    valid: RowSet
    first: Checkpoints
    settings: Settings
    most_rounds: int
    learns_validation: bool
    test_rows: Any = None

    def __post_init__(self) -> None:
        trees, first = self.member.trees, self.first
        best = int(first.scores.argmin())
        reach = max(_REACH * first.rounds[best] + _REACH_BEYOND, self.member.n_rounds)
        self.rounds = int(min(reach, trees.n_rounds, self.most_rounds))
        self.leaves = leaves = trees.leaves(self.rounds)
        refuse_overlap(self.train, self.valid, leaves, self.rounds)
        self._haste = haste_for(len(self.train.targets))
        self._marks = checkpoint_steps(
            int(first.rounds[best]) * leaves.steps_per_round / self._haste
        )
        margins = first.margins[best] - (0 if self.valid.offset is None else self.valid.offset)
        margins = margins.reshape(len(margins), -1).astype(float)
        self._centre = margins.mean(axis=0)
        self._spread = np.maximum(margins.std(axis=0), 1e-6 * np.abs(self._centre) + 1e-100)
        self._pooled = first.scoring.loss.traits.on_classes

        sets = [self.train, self.valid][: 1 + self.learns_validation]
        rows = LeafRows.of(leaves, sets, self.settings.memory_limit, self.settings.seed)
        self._rows = rows if self.learns_validation else None
        self._second = self._second_path(rows.take(slice(rows.in_first_set)))

    @property
    def scoring(self) -> Scoring:
        return self.first.scoring

    @contextmanager
    def _walking(self, label: str, steps: int, start: Array, *sets: LeafRows) -> Iterator[Any]:
        cores = self.member.trees.threads or joblib.cpu_count()
        with (
            ThreadPoolExecutor(cores) as pool,
            tqdm(total=steps, desc=label, disable=not self.settings.verbose) as bar,
            np.errstate(all="ignore"),
        ):
            common = (
                self.scoring,
                self._spread,
                start,
                self.leaves.width,
                pool if cores > 1 else None,
            )
            yield *(Walk(rows, *common) for rows in sets), bar.update

    def _second_path(self, rows: LeafRows, count: int | None = None) -> Array:
        marks = self._marks[:count]
        with self._walking("Second path", marks[-1], self._centre, rows) as (walk, advance):
            values = second_path(
                self.leaves, walk, marks, self._haste, self._pooled, self.settings.seed, advance
            )
        values[:, 0] += (self._centre - self.leaves.intercept)[:, None]
        return values

    def _first_path(self, rows: LeafRows, steps: int) -> Array:
        """The run's own leaves, with the validation rows in them too."""
        leaves, trees = self.leaves, self.member.trees
        gain = trees.prefix(trees.n_rounds).gain
        values, trained = gain * leaves.values[:steps], rows.take(slice(rows.in_first_set))
        # The first trees may hold the intercept, which is no step of boosting.
        places = trained.numbers[0].astype(np.intp)
        level = np.take_along_axis(values[0], places, axis=1).mean(axis=1, keepdims=True)
        values[0] -= level
        start = leaves.intercept + level[:, 0]
        with self._walking("First path", steps, start, trained, rows) as (*walks, advance):
            values = with_more_rows(values, walks[0], walks[1], self._pooled, advance)
        values[0] += level
        return np.concatenate([values / gain, leaves.values[steps:]])

    @cached_property
    def recordings(self) -> list[Checkpoints]:
        """Of the run's path, and of the second."""
        leaves, values, valid = self.leaves, self._second, self.valid
        totals = margins_of(leaves, values, valid.data, len(valid.targets)) + leaves.intercept
        margins = [flat_column(t) + (0 if valid.offset is None else valid.offset) for t in totals]
        second = Recording.of(margins, self._marks, valid.targets, self.scoring)
        second = second.having(
            costs=np.full(len(second), self.rounds), kinds=np.full(len(second), "second path")
        )
        if (test := self.test_rows) is not None:
            trees, prefixes = self.member.trees, self.member.prefixes
            self.first.tests = lambda: list(trees.staged(test, prefixes))
            second.tests = lambda: [
                next(leaves.model(each, self.rounds).cumulative(test, [self.rounds]))
                for each in values
            ]
        return [self.first, second]

    def blend(self, weights: Array, with_validation: bool = False) -> Member:
        """`weights` are those of `recordings`, one after the other."""
        leaves, share = self.leaves, weights.sum()
        first, second = np.split(weights / share, [len(self.first)])
        values, rows = np.zeros(leaves.values.shape), self._rows if with_validation else None
        if first.any():
            run = Member(self.member.trees, self.member.prefixes, first)
            steps = run.n_rounds * leaves.steps_per_round
            own = leaves.values if rows is None else self._first_path(rows, steps)
            values += own * leaves.factors(run.share * run.taper)
        if len(used := np.flatnonzero(second)):
            path = self._second if rows is None else self._second_path(rows, int(used[-1]) + 1)
            values += np.tensordot(second[used], path[used], 1)
        costs = np.r_[self.first.rounds, np.full(len(second), self.rounds)][weights > 0]
        rounds, places = np.unique(costs, return_inverse=True)
        trees: Trees = leaves.model(values, int(rounds[-1])).with_threads(self.member.trees.threads)
        summed = np.bincount(places, weights[weights > 0])
        return Member(trees, list(map(Prefix, rounds.tolist())), summed, is_tapered=True)
