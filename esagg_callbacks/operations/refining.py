"""Better leaves for the same trees."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ..core.checkpoints.base import Checkpoints
from ..core.checks import Array, Features
from ..core.docstrings import documented
from ..core.loss.losses import LossLike
from ..core.loss.metrics import MetricLike
from ..core.loss.scoring import Scoring
from ..core.loss.slopes import require_slopes
from ..core.options import MEMORY_LIMIT, Options
from ..exceptions import UnsupportedError
from ..model.booster import AggregatedBooster, Origin, assemble, from_run
from ..model.file import Contents
from ..model.member import Member
from ..recording.public import Recording
from ..reporting.comparison import Weighted
from ..trees.protocol import Prefix, Trees
from ..trees.registry import framework_of, trees_of
from .refinery import Refinery, Settings
from .replay import local_rows, replay
from .row_sets import Given, RowSet, as_training

_TAPERED_CHECKPOINTS = 20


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
    train, valid : (X, y), (X, y, sample_weight), or a Dataset, DMatrix or Pool
        The rows that it was trained on, and held-out rows, which give only the weights.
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
    options = Options.parse(
        "auto", None, max_rounds, "margin", loss, metric, maximize, None, memory_limit
    )
    settings = Settings(options.memory_limit, seed_from(random_state), verbose)
    train, valid = Given.parse("train", train), Given.parse("valid", valid)
    source = as_aggregate(model, train, valid, options)
    parts, recording, weights = settle(prepare(source, train, valid, options), options, settings)
    members = [part.blend(own) for part, own in parts]
    sizes = [member.n_trees / member.n_rounds for member in members]
    count = partial(_trees_used, recording, float(np.mean(sizes)))
    tests = None
    if all(part.test_rows is not None for part, _ in parts):
        tests = sum(
            member.share * next(member.trees.cumulative(part.test_rows, [member.n_rounds]))
            for member, (part, _) in zip(members, parts, strict=True)
        )
    origin = Origin(
        [Weighted(recording, weights, options, 1.0, count)],
        recording=recording,
        test_blend=None if tests is None else np.asarray(tests),
        unrefined=source.origin.unrefined or source,
    )
    return assemble(Contents(members, "margin", recording.costs, weights), origin)


def _trees_used(recording: Checkpoints, per_round: float, weights: Array) -> int:
    return round(per_round * recording.cost_of(weights))


def seed_from(random_state: int | None) -> int:
    return int(np.random.default_rng(random_state).integers(2**32))


def as_aggregate(model: object, train: Given, valid: Given, options: Options) -> AggregatedBooster:
    if isinstance(model, AggregatedBooster):
        return model
    if framework_of(model) is None and isinstance(
        inner := getattr(model, "booster_", None), AggregatedBooster
    ):
        return inner
    trees = _adapted(trees_of(model), train, valid)
    trees.require_free_leaves()
    RowSet.read("valid", valid, trees)  # for its messages, which name our arguments
    if trees.blended:
        prefixes, weights = list(map(Prefix, trees.blended)), np.array([*trees.blended.values()])
        return assemble(Contents([Member(trees, prefixes, weights, is_tapered=True)]))
    if trees.rescales_rounds:  # its first rounds never were a model, but they may serve as one
        trees = trees.scaled(np.ones(trees.n_rounds))
    # `memory_limit` is for the leaf numbers, and `max_rounds` is applied to both paths alike.
    options = Options(loss=options.loss, metric=options.metric)
    return from_run(replay(local_rows(trees, *valid), options), options)


def _adapted(trees: Trees, train: Given, valid: Given) -> Trees:
    trees = trees.adapted_to(train.X).adapted_to(valid.X)
    if any(np.any(trees.carried(each.X).offset) for each in (train, valid)):
        return trees.having(needs_offset=True)
    return trees


class Prepared(NamedTuple):
    member: Member  # with the checkpoints that its trees offer, and the weights that it came with
    original: Member
    train: RowSet
    valid: RowSet
    first: Checkpoints
    test_rows: Any


def _with_checkpoints(member: Member, trees: Trees) -> Member:
    """A tapered model has lost its checkpoints, but its first rounds may serve as some."""
    if not member.is_tapered:
        return replace(member, trees=trees)
    rounds = np.unique(np.geomspace(1, member.n_rounds, _TAPERED_CHECKPOINTS).round().astype(int))
    return Member(trees, list(map(Prefix, rounds.tolist())), member.share * (rounds == rounds[-1]))


def _scoring(
    model: AggregatedBooster, trees: Trees, valid: RowSet, margins: Array, options: Options
) -> Scoring:
    objective, targets = trees.facts.objective, valid.targets
    if model.origin.blends:
        known = model.origin.blends[0].recording
        old = known.scoring
        if known.n_rows != len(targets) or known.targets.difference_from(targets):
            old = old.for_other_rows()
        loss, metric = options.loss or old.loss, options.metric or old.metric
        return Scoring.checked(loss, objective.link, metric, margins, targets)
    if objective.loss is None and objective.name != "custom":  # files of version 1 do not name it
        objective = replace(objective, loss=trees_of(trees.export()).facts.objective.loss)
    if objective.loss is not None and not objective.loss.is_weighted:
        counts = partial(targets.class_counts, max(trees.facts.outputs, 2))
        objective = trees.having(objective=objective).trained_objective(counts)
    objective = objective.with_loss(options.loss, trees.facts.outputs)
    assert objective.loss is not None
    metric = options.metric or trees.trained_metric()
    return Scoring.checked(objective.loss, objective.link, metric, margins, targets)


def prepare(
    model: AggregatedBooster, train: Given, valid: Given, options: Options
) -> list[Prepared]:
    """Each member with its rows. What can be refused is, before any work."""
    if model.blend != "margin":
        raise UnsupportedError(
            f"blend={model.blend!r} is no sum of leaves. Aggregate with blend='margin'."
        )
    if options.max_rounds is not None and options.max_rounds < len(model.members):
        raise ValueError("max_rounds must allow at least one round for each member.")
    folds = [fold for run in model.origin.runs for path in run.paths for fold in path]
    prepared: list[Prepared] = []
    for original in model.members:
        original.trees.require_free_leaves()
        member = _with_checkpoints(original, _adapted(original.trees, train, valid))
        trees = member.trees
        trained, held_out = RowSet.read("train", train, trees), RowSet.read("valid", valid, trees)
        if any(not each.difference_from(held_out.targets) for each in model.origin.learned):
            raise ValueError(
                "This model was refitted on these validation rows, so they can no longer judge it. "
                "Pass the model from before the refit."
            )
        margins = list(trees.staged(held_out.data, member.prefixes))
        scoring = (
            prepared[0].first.scoring
            if prepared
            else _scoring(model, trees, held_out, margins[0], options)
        )
        require_slopes(scoring)
        first = Recording.of(margins, member.rounds, held_out.targets, scoring)
        first.classes = model.facts.labels
        trained = as_training(trained, held_out, scoring, trees.facts.outputs)
        test = next((f.test_rows for f in folds if f.trees.facts is original.trees.facts), None)
        prepared.append(Prepared(member, original, trained, held_out, first, test))
    return prepared


def _within(prepared: Prepared, most_rounds: int) -> tuple[Member, Checkpoints]:
    member, first = prepared.member, prepared.first
    if not len(kept := np.flatnonzero(first.rounds <= most_rounds)):
        raise ValueError(f"max_rounds is below the first checkpoint, at round {first.rounds[0]}.")
    weights = member.weights[kept]
    weights[-1] += member.weights[len(kept) :].sum()
    return Member(member.trees, member.prefixes[: len(kept)], weights), first.select(kept)


def settle(
    prepared: Sequence[Prepared],
    options: Options,
    settings: Settings,
    learns_validation: bool = False,
) -> tuple[list[tuple[Refinery, Array]], Recording, Array]:
    """Walk each member's second path, and weight the checkpoints of all paths together.

    Gives the members that have weight, each with its own, and then all checkpoints and weights.
    """
    sizes = [each.member.trees.n_rounds for each in prepared]
    if options.max_rounds is not None and options.max_rounds < sum(sizes):
        sizes = [options.max_rounds // len(prepared)] * len(prepared)
    if learns_validation:  # then all members hold their leaf numbers at once
        settings = settings._replace(memory_limit=settings.memory_limit // len(prepared))
    parts = []
    for each, size in zip(prepared, sizes, strict=True):
        member, first = _within(each, size)
        rows = each.train, each.valid
        parts.append(
            Refinery(member, *rows, first, settings, size, learns_validation, each.test_rows)
        )
    pairs = [part.recordings for part in parts]
    recording = Recording.joined([path for pair in pairs for path in pair], parts[0].scoring)
    weights = replace(options, max_rounds=None).weights(recording)
    given = np.concatenate(
        [
            np.pad(part.member.weights, (0, len(b)))
            for part, (_, b) in zip(parts, pairs, strict=True)
        ]
    )
    weights = _no_worse_than(given, weights, recording)
    split = np.split(weights, np.cumsum([len(a) + len(b) for a, b in pairs])[:-1])
    return [(p, own) for p, own in zip(parts, split, strict=True) if own.any()], recording, weights


def _no_worse_than(given: Array, weights: Array, recording: Checkpoints) -> Array:
    """The longest step from the weights that the model came with that does not lose to them."""
    trials = given + np.array([[1], [0.75], [0.5], [0.25], [0.1], [0]]) * (weights - given)
    trials[0] = weights
    scores = recording.blend_scores(trials)
    return np.asarray(trials[np.argmax(scores <= scores[-1])])
