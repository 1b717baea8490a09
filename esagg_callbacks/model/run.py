"""Recorded checkpoints together with the trees they came from, ready to be weighted."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ..core.checkpoints import sums
from ..core.checkpoints.base import Checkpoints
from ..core.checks import Array
from ..core.loss import Link, Loss, Metric
from ..core.loss.metrics import in_class_order
from ..core.weights.budget import best_count
from ..trees import Prefix, Trees
from .member import Member


class Fold(NamedTuple):
    """One trained model. Without cross-validation, a path has a single one."""

    trees: Trees
    prefixes: list[Prefix]  # one for each checkpoint
    # The test rows' margins under these prefixes, if there are test rows.
    test: Callable[[Sequence[Prefix]], Iterable[Array]] | None = None
    share: float = 1.0  # of its path
    test_rows: Any = None  # as the trees take them

    @classmethod
    def tested_on(cls, data: Any, trees: Trees, prefixes: list[Prefix], share: float = 1.0) -> Fold:
        test = None if data is None else partial(trees.staged, data)
        return cls(trees, prefixes, test, share, data)


@dataclass(frozen=True)
class Run:
    """`paths[p]` holds the folds of the checkpoints that the recording puts on path `p`."""

    recording: Checkpoints
    paths: list[list[Fold]]

    @classmethod
    def of(cls, recording: Checkpoints, folds: list[Fold]) -> Run:
        """One path. The recording is told what only the folds know."""
        used = [fold for fold in folds if fold.share]

        def test_margins() -> list[Array]:
            each = [fold.test(fold.prefixes) for fold in used if fold.test]
            weights = np.array([fold.share for fold in used])
            return [sums.blend(parts, weights) for parts in zip(*each, strict=True)]

        costs, classes = recording.rounds * len(used), used[0].trees.recipe.labels
        tests = used[0].test and test_margins
        return cls(recording.having(costs=costs, classes=classes, tests=tests), [folds])

    @property
    def trees(self) -> Trees:
        return self.paths[0][0].trees

    def with_trees(self, change: Callable[[Trees], Trees]) -> Run:
        paths = [[fold._replace(trees=change(fold.trees)) for fold in path] for path in self.paths]
        return replace(self, paths=paths)

    def labelled(self, labels: Array) -> Run:
        recipe = self.trees.recipe
        if recipe.objective.task not in ("binary", "multiclass"):
            return self
        if (classes := max(recipe.outputs, 2)) != len(labels):
            raise ValueError(f"The model has {classes} classes, but y has {len(labels)}.")
        recording = self.recording.having(classes=labels)
        return Run(recording, self.with_trees(lambda trees: trees.with_labels(labels)).paths)

    def in_class_order(self, order: Array) -> Run:
        """The same run, where class k is what was class `order[k]`."""
        old = self.recording
        margins = [-each if each.ndim == 1 else each[:, order] for each in old.margins]
        y = np.argsort(order)[old.y.astype(int)].astype(float)
        metric = old.scoring.metric and in_class_order(old.scoring.metric, order)
        loss = old.scoring.loss.in_class_order(order)
        scoring = replace(old.scoring, loss=loss, metric=metric)
        recording = old.with_rows(margins, replace(old.targets, y=y), scoring=scoring)
        return Run(recording, self.with_trees(lambda trees: trees.in_class_order(order)).paths)

    def with_link(self, link: Link) -> Run:
        def linked(trees: Trees) -> Trees:
            return trees.having(objective=replace(trees.recipe.objective, link=link))

        old = self.recording
        recording = old.with_rows(old.margins, old.targets, scoring=replace(old.scoring, link=link))
        return Run(recording, self.with_trees(linked).paths)

    def with_folds(self, count: int) -> Run:
        """Only so many folds of each path have a share."""
        recording, paths = self.recording, []
        for path in self.paths:
            shares = np.array([fold.share for fold in path])
            shares[np.argsort(-shares, kind="stable")[count:]] = 0
            pairs = zip(path, (shares / shares.sum()).tolist(), strict=True)
            paths.append([fold._replace(share=share) for fold, share in pairs])
        counts = np.array([sum(fold.share > 0 for fold in path) for path in paths])
        costs = recording.rounds * counts[np.unique(recording.paths, return_inverse=True)[1]]
        return Run(recording.having(costs=costs), paths)

    def with_affordable_folds(self, max_rounds: int) -> Run:
        """A few folds that go far enough are better than many that are cut short."""
        if (most := max(map(len, self.paths))) == 1:
            return self
        runs = [self.with_folds(count) for count in range(1, most + 1)]
        recordings = (run.recording for run in runs)
        losses = [each.losses[each.costs <= max_rounds].min(initial=np.inf) for each in recordings]
        return runs[best_count(losses) - 1]

    def rescored(self, loss: Loss | None, metric: Metric | None) -> Run:
        return replace(self, recording=self.recording.rescored(loss, metric))

    def members(self, weights: Array, shown: Array | None = None) -> list[tuple[Member, Fold]]:
        """Each fold that has weight, as a member with the checkpoints that are `shown`."""
        members, shown = [], weights > 0 if shown is None else shown
        for folds, path in zip(self.paths, self.recording.each_path(), strict=True):
            for fold in (fold for fold in folds if fold.share and weights[path].any()):
                prefixes = [fold.prefixes[k] for k in np.flatnonzero(shown[path])]
                own = weights[path][shown[path]] * fold.share
                members.append((Member(fold.trees, prefixes, own), fold))
        return members

    def trees_used(self, weights: Array) -> int:
        return sum(member.n_trees for member, _ in self.members(weights))
