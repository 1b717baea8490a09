"""Weighting a run's checkpoints together with those of another path through its trees."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..core.checkpoints.base import Checkpoints
from ..core.checks import Array, flat_column
from ..core.options import Options
from ..leaves.paths import Ground, Path, haste_for, with_more_rows
from ..leaves.rows import LeafRows, margins_of
from ..model.member import Member
from ..recording.public import Recording
from ..trees import Prefix
from .sources import Source

# Another path keeps to the trees that `stop="auto"` would have trained.
_REACH, _REACH_BEYOND = 2, 50


@dataclass(frozen=True)
class Walked:
    """One member with both of its paths."""

    source: Source
    ground: Ground
    path: Path
    values: Array  # of the other path's checkpoints
    recording: Checkpoints  # the run's checkpoints, and then those
    rows: LeafRows | None  # of both sets, if it is to learn from both

    def blend(self, weights: Array, with_validation: bool = False) -> Member:
        member, leaves = self.source.member, self.ground.leaves
        first, second = np.split(weights / weights.sum(), [len(member.prefixes)])
        values, rows = np.zeros(leaves.values.shape), self.rows if with_validation else None
        if first.any():
            run, own = Member(member.trees, member.prefixes, first), leaves.values.copy()
            if rows is not None:
                steps = run.n_rounds * leaves.steps_per_round
                gain = member.trees.prefix(member.trees.n_rounds).gain
                own[:steps] = with_more_rows(self.ground, rows, gain * own[:steps]) / gain
            values += own * leaves.factors(run.share * run.taper)
        if len(used := np.flatnonzero(second)):
            count = int(used[-1]) + 1
            path = self.values if rows is None else self.path(self.ground, rows, count)[1]
            values += np.tensordot(second[used], path[used], 1)
        rounds, places = np.unique(self.recording.costs[weights > 0], return_inverse=True)
        trees = leaves.model(values, int(rounds[-1])).with_threads(member.trees.threads)
        summed, prefixes = np.bincount(places, weights[weights > 0]), map(Prefix, rounds.tolist())
        return Member(trees.having(intact=0), list(prefixes), summed, is_tapered=True)


def settle(
    sources: Sequence[Source], path: Path, options: Options, learns_validation: bool = False
) -> tuple[list[tuple[Walked, Array]], Recording, Array]:
    """Walk the path through each member, and weight the checkpoints of all paths together.

    Gives the members that have weight, each with its own, and then all checkpoints and weights.
    """
    budgets: Sequence[int | None] = [None] * len(sources)
    if (budget := options.max_rounds) and budget < sum(s.member.trees.n_rounds for s in sources):
        sources, budgets = _sharing(sources, budget)
    if learns_validation:  # then all members hold their leaf numbers at once
        options = replace(options, memory_limit=options.memory_limit // len(sources))
    parts = [
        _walk(source, path, replace(options, max_rounds=budget), learns_validation)
        for source, budget in zip(sources, budgets, strict=True)
    ]
    recording = Recording.joined([part.recording for part in parts], sources[0].first.scoring)
    given = [np.pad(part.source.member.weights, (0, len(part.values))) for part in parts]
    weights = replace(options, max_rounds=None).weights(recording)
    # A checkpoint that lies beyond the other path's trees has no leaves to be blended.
    beyond = np.concatenate([part.recording.costs > part.recording.costs[-1] for part in parts])
    weights = np.where(beyond, 0, weights) + weights[beyond].sum() * np.concatenate(given)
    weights = _no_worse_than(np.concatenate(given), weights, recording)
    split = np.split(weights, np.cumsum(list(map(len, given)))[:-1])
    return [(p, own) for p, own in zip(parts, split, strict=True) if own.any()], recording, weights


def _sharing(sources: Sequence[Source], budget: int) -> tuple[list[Source], list[int]]:
    """The members that are worth a part of the budget, each cut to that part, and the parts."""
    if len(sources) == 1:
        return [_within(sources[0], budget)], [budget]
    recording = Recording.joined([source.first for source in sources], sources[0].first.scoring)
    weights = Options(max_rounds=budget).weights(recording)
    used = [
        (s, path)
        for s, path in zip(sources, recording.each_path(), strict=True)
        if weights[path].any()
    ]
    needed = np.array([recording.costs[path][weights[path] > 0].max() for _, path in used])
    budgets = (needed * budget // needed.sum()).tolist()
    shared = [s._replace(member=replace(s.member, weights=weights[path])) for s, path in used]
    return list(map(_within, shared, budgets)), budgets


def _within(source: Source, most_rounds: int) -> Source:
    member, first = source.member, source.first
    if not len(kept := np.flatnonzero(first.rounds <= most_rounds)):
        raise ValueError(f"max_rounds is below the first checkpoint, at round {first.rounds[0]}.")
    weights = member.weights[kept]
    weights[-1] += member.weights[len(kept) :].sum()
    member = Member(member.trees, member.prefixes[: len(kept)], weights)
    return source._replace(member=member, first=first.select(kept))


def _ground(source: Source, options: Options) -> Ground:
    trees, first, offset = source.member.trees, source.first, source.valid.offset
    best_round = int(first.rounds[best := first.for_choosing().scores.argmin()])
    reach = max(_REACH * best_round + _REACH_BEYOND, source.member.n_rounds)
    leaves = trees.leaves(rounds := min(reach, trees.n_rounds, options.max_rounds or reach))
    margins = first.margins[best] - (0 if offset is None else offset)
    rounding = 8 * np.finfo(first.margins[best].dtype).eps
    margins = margins.reshape(len(margins), -1).astype(float)
    centre, inherited = margins.mean(axis=0), min(trees.recipe.inherited, rounds - 1)
    return Ground(
        leaves,
        inherited * leaves.steps_per_round,
        first.scoring,
        leaves.intercept if inherited else centre,
        np.maximum(margins.std(axis=0), rounding * np.abs(centre) + 1e-100),
        (best_round - inherited) * leaves.steps_per_round,
        haste_for(len(source.train.targets)),
        trees.threads,
        options,
    )


def _walk(source: Source, path: Path, options: Options, learns_validation: bool) -> Walked:
    ground, valid, first = _ground(source, options), source.valid, source.first
    leaves, sets = ground.leaves, [source.train, valid][: 1 + learns_validation]
    rows = LeafRows.of(leaves, sets, options.memory_limit, options.seed)
    rows = rows.after(leaves.values[: ground.inherited])
    steps, values = path(ground, rows.take(slice(rows.in_first_set)), None)
    totals = margins_of(leaves, values, valid.data, len(valid.targets), options.memory_limit)
    totals += leaves.intercept
    margins = [flat_column(each) + (0 if valid.offset is None else valid.offset) for each in totals]
    rounds, kind = len(leaves.values) // leaves.steps_per_round, path.__name__.replace("_", " ")
    second = Recording.of(margins, steps, valid.targets, ground.scoring)
    second = second.having(costs=np.full(len(steps), rounds), kinds=np.full(len(steps), kind))
    if (test := source.test_rows) is not None:
        member = source.member
        first = first.having(tests=lambda: list(member.trees.staged(test, member.prefixes)))
        second = second.having(
            tests=lambda: [next(leaves.model(v, rounds).cumulative(test, [rounds])) for v in values]
        )
    recording = Recording.joined([first, second], ground.scoring)
    return Walked(source, ground, path, values, recording, rows if learns_validation else None)


def _no_worse_than(given: Array, weights: Array, recording: Checkpoints) -> Array:
    """The longest step from the weights that the model came with that does not lose to them."""
    trials = given + np.array([[1], [0.75], [0.5], [0.25], [0.1], [0]]) * (weights - given)
    trials[0] = weights
    scores = recording.for_choosing().blend_scores(trials)
    return np.asarray(trials[np.argmax(scores <= scores[-1])])
