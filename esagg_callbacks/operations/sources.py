"""A model's members with their rows, read and checked against the recipe and the trees."""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ..core.checkpoints.base import Checkpoints
from ..core.checkpoints.recorder import capacity_within
from ..core.loss import Loss, Scoring
from ..core.loss.slopes import require_slopes
from ..core.options import Options
from ..exceptions import UnsupportedError
from ..model.booster import AggregatedBooster, assemble, from_run
from ..model.file import Contents
from ..model.member import Member
from ..recording.public import Recording
from ..trees import Prefix, Rows, Split, Trees
from ..trees.registry import framework_of, trees_of
from .checking import checked, trained_loss
from .learned import having_learned, require_held_out
from .replay import Partition, replay

_TAPERED_CHECKPOINTS = 20
_SLIGHT_BYTES = 2**20  # of checkpoints, which are kept whatever the limit


class Source(NamedTuple):
    member: Member  # with the checkpoints that its trees offer, and the weights that it came with
    original: Member
    train: Partition
    valid: Partition
    first: Checkpoints  # the member's, on `valid`
    test_rows: Any

    def taught(self, member: Member, with_validation: bool = False) -> Member:
        """A member that was made from these rows, and now remembers so."""
        sets = [self.train, self.valid][: 1 + with_validation]
        return replace(member, trees=having_learned(member.trees, *sets))


def split_of(train: Any, valid: Any) -> Split:
    def parsed(name: str, rows: Any) -> Rows:
        if isinstance(rows, tuple | list) and len(rows) in (2, 3):
            return Rows(*rows)
        if not isinstance(rows, Rows) and framework_of(rows) is None:
            raise TypeError(
                f"{name} must be (X, y), (X, y, sample_weight), a Rows, or a Dataset, DMatrix or "
                f"Pool, got {type(rows).__name__}."
            )
        return Rows(rows)

    return Split(parsed("train", train), parsed("valid", valid))


def held_by(model: object) -> object:
    """An estimator's aggregate; anything else is itself."""
    inner = getattr(model, "booster_", None) if framework_of(model) is None else None
    return inner if isinstance(inner, AggregatedBooster) else model


def sources_of(
    model: object, split: Split, options: Options, new_trees: bool = False
) -> tuple[AggregatedBooster, list[Source]]:
    """The model as an aggregate, and its members. What can be refused is, before any work."""

    def adapted(trees: Trees) -> Trees:
        for rows in split:
            trees = trees.adapted_to(rows.X)
        for rows in split if new_trees else ():
            trees = trees.with_categories_of(rows.X)
        return trees

    if isinstance(model, AggregatedBooster):
        members = [replace(member, trees=adapted(member.trees)) for member in model.members]
        readings = [_read(member.trees, split, options) for member in members]
    else:
        readings = [_read(adapted(trees_of(model)), split, options)]
        members = list((model := _aggregated(readings[0][1], options)).members)
    if model.blend != "margin":
        raise UnsupportedError(
            f"blend={model.blend!r} is no sum of leaves. Aggregate with blend='margin'."
        )
    folds = [fold for run in model.origin.runs for path in run.paths for fold in path]
    tests = {id(prefix): fold.test_rows for fold in folds for prefix in fold.prefixes}
    sources, scoring = [], None  # the first member's serves all
    for original, (train, valid) in zip(members, readings, strict=True):
        trees = original.trees.having(train.trees.recipe, objective=original.trees.recipe.objective)
        member = _with_checkpoints(replace(original, trees=trees), _capacity(valid))
        margins = list(member.trees.staged(valid.data, member.prefixes))
        scoring = scoring or _scoring(model, trees, train, valid, margins[0], options)
        first = Recording.of(margins, member.rounds, valid.targets, scoring)
        first, test = first.having(classes=model.recipe.labels), tests.get(id(original.prefixes[0]))
        sources.append(Source(member, original, train, valid, first, test))
    return model, sources


def _read(trees: Trees, split: Split, options: Options) -> tuple[Partition, Partition]:
    _require_free_leaves(trees)
    train, valid = (Partition(trees, rows, options.memory_limit) for rows in split)
    if any(np.any(each.rows.offset) for each in (train, valid)):
        train.trees = valid.trees = trees.having(needs_offset=True)
    for name, rows in {"train": train, "valid": valid}.items():
        _require_complete(name, rows)
    require_held_out(valid, train, "valid")
    train.trees = valid.trees = checked(train, options.loss)
    return train, valid


def _require_free_leaves(trees: Trees) -> None:
    if trees.extrapolates:
        raise UnsupportedError(
            "The leaves of linear trees (linear_tree) cannot be re-estimated. Use aggregate."
        )
    if "monotone" in trees.recipe.unknown and any(trees.monotone()):
        raise UnsupportedError(
            "This model's trees look monotone in a feature, and its file does not say whether it "
            "had monotone_constraints, which new leaves would not keep. Pass the model as it was "
            "trained, or use aggregate."
        )
    if lost := [*trees.recipe.refused, *["monotone_constraints"] * any(trees.recipe.monotone)]:
        raise UnsupportedError(
            f"New leaves would not keep this model's {' and '.join(lost)}. Use aggregate, which "
            "keeps all of a model's training."
        )


def _require_complete(name: str, reading: Partition) -> None:
    recipe, rows = reading.trees.recipe, reading.rows
    if framework_of(rows.X) not in (None, recipe.framework):
        raise TypeError(f"A {recipe.framework} model cannot read {name}: pass it as (X, y).")
    if rows.y is None:
        raise ValueError(f"{name} has no labels.")
    how = f"Pass {name} as Rows(X, y, {{}}=...), or as a Dataset, DMatrix or Pool that carries"
    if recipe.needs_offset and rows.offset is None:
        raise ValueError(f"This model was trained with an offset. {how.format('offset')} it.")
    if recipe.objective.task == "ranking" and rows.group is None:
        raise ValueError(f"A ranking model needs queries. {how.format('group')} them.")
    if recipe.weighted and name == "train" and rows.sample_weight is None:
        raise ValueError(
            f"This model was trained with sample weights. {how.format('sample_weight')} them."
        )
    targets = reading.targets
    if (count := len(next(reading.trees.cumulative(reading.data, [1])))) != len(targets):
        raise ValueError(f"{name} has {count} rows but {len(targets)} labels.")
    if not targets.weight_or_ones.any():
        raise ValueError(f"The weight of every row of {name} is zero.")
    if recipe.class_weights is not None and targets.weight is not None:
        # Weights that only repeat the class weights would count twice.
        counts = partial(targets.class_counts, max(recipe.outputs, 2))
        ratio = targets.weight / np.asarray(recipe.class_factors(counts))[targets.y.astype(int)]
        if np.allclose(ratio, ratio[0], atol=0):
            reading.targets = replace(targets, weight=None)
            reading.rows = replace(rows, sample_weight=None)


def _aggregated(valid: Partition, options: Options) -> AggregatedBooster:
    if (trees := valid.trees).blended:
        prefixes, weights = list(map(Prefix, trees.blended)), np.array([*trees.blended.values()])
        return assemble(Contents([Member(trees, prefixes, weights, is_tapered=True)]))
    # `max_rounds` is applied later, to both paths alike.
    start = min(trees.recipe.inherited, trees.n_rounds) or None
    limit = max(options.memory_limit, _SLIGHT_BYTES)
    options = Options(start=start, loss=options.loss, metric=options.metric, memory_limit=limit)
    if trees.rescales_rounds:  # its first rounds never were a model, but they may serve as one
        valid = Partition(trees.scaled(np.ones(trees.n_rounds)), valid.given, valid.memory_limit)
    return from_run(replay(valid, options, is_guarded=True), options)


def _capacity(valid: Partition) -> int:
    """Of checkpoints on the validation rows."""
    checkpoint_bytes = 8 * len(valid.targets) * valid.trees.recipe.outputs
    return max(capacity_within(max(valid.memory_limit, _SLIGHT_BYTES), checkpoint_bytes), 3)


def _with_checkpoints(member: Member, capacity: int) -> Member:
    """A tapered model has lost its checkpoints, but its first rounds may serve as some."""
    if not member.is_tapered and len(member.prefixes) <= capacity + 2:
        return member
    count = min(_TAPERED_CHECKPOINTS, capacity)
    rounds = np.unique(np.geomspace(1, member.n_rounds, count).round().astype(int))
    prefixes = list(map(Prefix, rounds.tolist()))
    return Member(member.tapered, prefixes, member.share * (rounds == rounds[-1]))


def _scoring(
    model: AggregatedBooster,
    trees: Trees,
    train: Partition,
    valid: Partition,
    margins: Any,
    options: Options,
) -> Scoring:
    """As the model was judged before, with the class weights that it was trained with."""
    objective, targets, metric = trees.recipe.objective, valid.targets, options.metric
    if model.origin.blends:
        known = model.origin.blends[0].recording
        is_same = known.n_rows == len(targets) and not known.targets.difference_from(targets)
        old = known.scoring if is_same else known.scoring.for_other_rows()
        loss, metric = options.loss or old.loss, metric or old.metric
    else:
        named = options.loss or objective.loss or trees.recipe.loss
        objective = objective.with_loss(named, trees.recipe.outputs)
        assert objective.loss is not None
        loss, metric = objective.loss, options.followed(trees.trained_metric, True)[0]
    if options.loss is None and loss.traits.on_classes:
        own = trained_loss(train, trees.recipe.loss or Loss(loss.name, loss.parameters))
        loss = replace(loss, class_weights=own.class_weights, output_weights=own.output_weights)
    require_slopes(scoring := Scoring.checked(loss, objective.link, metric, margins, targets))
    return scoring
