"""Recorded checkpoints together with the trees they came from, ready to be weighted."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from .booster import AggregatedBooster
from .core import sums
from .core.candidates import Candidates
from .core.checks import Array
from .core.losses import parse_loss
from .core.metrics import Metric, in_class_order
from .core.online import RunningBlends
from .core.recorder import Checkpoint
from .core.recording import Recording
from .core.scoring import Scoring
from .core.weighting import Recipe
from .frameworks.trees import Prefix, Trees
from .member import Member
from .migrations import upgrade_run


@dataclass(frozen=True)
class Fold:
    """One trained model. `prefixes` has an entry for each checkpoint."""

    trees: Trees
    prefixes: list[Prefix]
    test_data: Any = None  # prepared by `trees`
    share: float = 1.0  # of its path
    test_margins: list[Array] | None = None  # in place of `test_data`, in an old pickle

    def tested(self, places: Iterable[int]) -> Iterator[Array] | None:
        """The test rows' margins at these checkpoints."""
        if self.test_margins is not None:
            return (self.test_margins[k] for k in places)
        if self.test_data is None:
            return None
        return self.trees.staged(self.test_data, [self.prefixes[k] for k in places])

    def labelled(self, labels: Array) -> Fold:
        facts = self.trees.facts
        if facts.objective.task not in ("binary", "multiclass"):
            return self
        if max(facts.outputs, 2) != len(labels):
            raise ValueError("The model passed to aggregate is not the one the callback recorded.")
        return replace(self, trees=self.trees.with_labels(labels))


def lazy_test_margins(folds: Sequence[Fold]) -> Callable[[], list[Array]] | None:
    folds = [fold for fold in folds if fold.share]

    def margins() -> list[Array]:
        each: list[Any] = [fold.tested(range(len(fold.prefixes))) for fold in folds]
        shares = np.array([fold.share for fold in folds])
        return [sums.blend(parts, shares) for parts in zip(*each, strict=True)]

    return None if folds[0].test_data is None else margins


class Fitted(NamedTuple):
    run: Run
    weights: Array  # for all of the run's checkpoints
    recipe: Recipe
    share: float = 1.0  # of the run in an average


@dataclass(frozen=True)
class Run:
    """`paths[p]` holds the folds of the checkpoints that the recording puts on path `p`."""

    recording: Candidates
    paths: list[list[Fold]]

    def labelled(self, labels: Array) -> Run:
        recording = copy.copy(self.recording)
        recording.classes = labels  # type: ignore[attr-defined]
        paths = [[fold.labelled(labels) for fold in folds] for folds in self.paths]
        return replace(self, recording=recording, paths=paths)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(upgrade_run(state))

    def in_class_order(self, order: Array) -> Run:
        """The same run, where class k is what was class `order[k]`."""
        old: Any = self.recording
        margins = [-each if each.ndim == 1 else each[:, order] for each in old.margins]
        y = np.argsort(order)[old.y.astype(int)].astype(float)
        recording = old.with_rows(margins, replace(old.targets, y=y))
        metric = old.scoring.metric and in_class_order(old.scoring.metric, order)
        loss = old.scoring.loss.in_class_order(order)
        recording.scoring = replace(old.scoring, loss=loss, metric=metric)
        paths = [[replace(f, trees=f.trees.in_class_order(order)) for f in p] for p in self.paths]
        return Run(recording, paths)

    def rescored(self, loss: Any, metric: Metric | None) -> Run:
        if loss is None and metric is None:
            return self

        recording: Any = copy.copy(self.recording)
        old = recording.scoring
        parts = old.loss if loss is None else parse_loss(loss), old.link, metric or old.metric
        recording.scoring = Scoring.checked(*parts, recording.margins[0], recording.targets)
        recording._losses = recording._scores = None
        return replace(self, recording=recording)

    def weights(self, recipe: Recipe) -> Array:
        return recipe.weights(self.recording)

    def _members(self, weights: Array, shown: Array) -> list[tuple[Member, Fold, Array]]:
        """Each member with its fold, and the places in that fold of its weighted checkpoints."""
        members = []
        for folds, path in zip(self.paths, self.recording.each_path(), strict=True):
            for fold in (fold for fold in folds if fold.share and weights[path].any()):
                prefixes = [fold.prefixes[k] for k in np.flatnonzero(shown[path])]
                member = Member(fold.trees, prefixes, weights[path][shown[path]] * fold.share)
                members.append((member, fold, np.flatnonzero(weights[path])))
        return members

    def members(self, weights: Array) -> list[Member]:
        return [member for member, _, _ in self._members(weights, weights > 0)]

    def trees_used(self, weights: Array) -> int:
        return sum(member.n_trees for member in self.members(weights))

    def aggregate(self, recipe: Recipe) -> AggregatedBooster:
        return self.model(self.weights(recipe), recipe)

    def model(self, weights: Array, recipe: Recipe) -> AggregatedBooster:
        recording = self.recording
        shown = recipe.eligible(recording.rounds, recording.costs)
        shown &= np.isin(recording.paths, recording.paths[weights > 0])
        parts = self._members(weights, shown)
        members = [member for member, _, _ in parts]
        model = AggregatedBooster._of(
            members, recipe.blend, recording.rounds[shown], weights[shown]
        )
        if isinstance(recording, Recording):
            model.recording = recording.select(np.flatnonzero(shown))
            model._fits = [Fitted(self, weights, recipe)]
        tests = [
            member.share * member.mix(margins, recipe.blend)
            for member, fold, used in parts
            if (margins := fold.tested(used)) is not None
        ]
        if len(tests) == len(parts) and len({test.shape for test in tests}) == 1:
            model._test_blend = np.sum(tests, axis=0)
        return model


@dataclass(frozen=True)
class OnlineRun:
    blends: RunningBlends
    extras: list[Checkpoint]
    folds: list[Fold]

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(upgrade_run(state))

    @property
    def rounds(self) -> Array:
        return np.array([checkpoint.round for checkpoint in self.blends.checkpoints])

    def labelled(self, labels: Array) -> OnlineRun:
        return replace(self, folds=[fold.labelled(labels) for fold in self.folds])

    def rescored(self, loss: Any, metric: Metric | None) -> OnlineRun:
        if loss is not None or metric is not None:
            raise ValueError(
                "With online=True, loss and metric are fixed when the callback is made."
            )
        return self

    def aggregate(self, recipe: Recipe) -> AggregatedBooster:
        if recipe.weighting != self.blends.weighting:
            raise ValueError(
                f"With online=True the weighting is fixed, as {self.blends.weighting!r}, when the "
                "callback is made. Train with online=False to try several."
            )
        folds = [fold for fold in self.folds if fold.share]
        weights = self.blends.weights(
            self.extras, replace(recipe, max_rounds=_per_fold(recipe, len(folds)))
        )
        members = [Member(fold.trees, fold.prefixes, weights * fold.share) for fold in folds]
        model = AggregatedBooster._of(members, recipe.blend, self.rounds, weights)
        if (data := folds[0].test_data) is not None:
            model._test_blend = np.sum([m.share * m.replay(data, recipe.blend) for m in members], 0)
        return model


def _per_fold(recipe: Recipe, folds: int) -> int | None:
    return recipe.max_rounds and recipe.max_rounds // folds
