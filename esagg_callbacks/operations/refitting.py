"""The last step before shipping: learning from the validation rows too."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ..core.checks import Features
from ..core.docstrings import documented
from ..core.loss import LossLike, MetricLike
from ..core.options import MEMORY_LIMIT, Options
from ..core.tuning import TUNED
from ..exceptions import UnsupportedError, each_warning_once, warn
from ..leaves.paths import second_path
from ..model import training
from ..model.booster import AggregatedBooster, Origin, assemble
from ..model.file import Contents
from ..model.member import Member
from ..trees import Prefix, Rows, Setup, Trees
from .compressing import Lesson, best_to_cut, can_mix
from .novelty import plan_without_old_trees
from .settling import settle
from .sources import Source, held_by, sources_of, split_of

# A refit has seen the validation rows, so it should easily beat the validated model on them.
_TOLERANCE = 0.1


def holds_up(refitted_loss: float, validated_loss: float) -> bool:
    return refitted_loss <= validated_loss + _TOLERANCE * abs(validated_loss)


def stretch_for(rows: int, validated_rows: float, power: float) -> float:
    """A refit's rounds over those of the validated run."""
    return float(min(rows / validated_rows, 2) ** power)


def keep_validated(framework: str, reason: str) -> None:
    warn(f"A {framework} member {reason}, so the validated one is kept.")


@each_warning_once()
@documented
def refit(
    model: object,
    train: Features,
    valid: Features,
    *,
    new_trees: bool = True,
    max_rounds: int | None = None,
    loss: LossLike | None = None,
    metric: MetricLike | None = None,
    maximize: bool | None = None,
    memory_limit: int = MEMORY_LIMIT,
    random_state: int | None = 0,
    verbose: bool = False,
) -> AggregatedBooster:
    """Settle the weights as `refine` does, and then learn from the validation rows too.

    No rows are left to validate the result, so it has no `report`.

    Parameters
    ----------
    model : an AggregatedBooster, or a fitted booster or scikit-learn wrapper
        It is not changed.
    new_trees
        Also train the same parameters on all rows, and average the two. That doubles the trees.
    max_rounds
        Compress a larger result into this many rounds. With `new_trees=False`, cut it instead.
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
    >>> final = esagg.refit(booster, (X, y), (X_valid, y_valid), new_trees=False)
    >>> final.n_trees <= booster.num_trees()
    True
    """
    options = Options.parse(loss=loss, metric=metric, maximize=maximize, memory_limit=memory_limit)
    options = options.for_paths(max_rounds, random_state, verbose)
    if isinstance(model := held_by(model), AggregatedBooster) and model.origin.unrefined:
        told = model.origin.blends[0].options  # begin with the run, and judge as `refine` did
        kept: Any = {"loss": options.loss or told.loss, "metric": options.metric or told.metric}
        budget = max_rounds if new_trees else max_rounds or model.origin.max_rounds
        options = replace(options, max_rounds=budget, **kept)
        model = model.origin.unrefined
    model, sources = sources_of(model, split_of(train, valid), options, new_trees)
    _require_joinable(sources[0])
    if not new_trees:
        return refitted(sources, options, new_trees=False)
    for source in sources:
        _require_parameters(source)
    whole = refitted(sources, replace(options, max_rounds=None), new_trees=True)
    if max_rounds is None or whole.n_rounds <= max_rounds:
        return whole
    if not can_mix(sources):
        return refitted(sources, options, new_trees=False)
    return refit_within_budget(whole, sources, options)


def refit_within_budget(
    whole: AggregatedBooster, sources: Sequence[Source], options: Options
) -> AggregatedBooster:
    """A student of the `whole` refit, or else a cut if that stays closer to it."""
    assert options.max_rounds is not None
    lesson = Lesson.of(whole, sources, with_validation=True)
    candidates = [lesson.student(options)]
    if rivals := best_to_cut(sources, options.max_rounds):
        candidates += refitted(rivals, options, new_trees=False).members
    best = lesson.teacher.closest([each.tapered for each in candidates], lesson.rows, options.seed)
    return assemble(Contents([candidates[best]]), Origin(is_refitted=True))


def refitted(sources: Sequence[Source], options: Options, new_trees: bool) -> AggregatedBooster:
    members = []
    for part, weights in settle(sources, second_path, options, learns_validation=True)[0]:
        validated = part.recording.loss_of(weights / weights.sum())
        member = part.blend(weights, with_validation=True)
        if not holds_up(_loss(part.source, member.tapered), validated):
            keep_validated(member.framework, "did worse with its leaves from all rows than before")
            member = part.blend(weights)
        made = [member]
        if new_trees:
            made = _with_new_trees(part.source, member, validated)
        members += [part.source.taught(each, with_validation=True) for each in made]
    return assemble(Contents(members), Origin(is_refitted=True))


def _require_joinable(source: Source) -> None:
    sets = {"train": source.train, "valid": source.valid}
    for has, lacks in (("train", "valid"), ("valid", "train")):
        if sets[has].targets.weight is not None and sets[lacks].rows.sample_weight is None:
            raise ValueError(
                f"{has} has sample weights and {lacks} has none, so it is not clear how much each "
                "should count. Give both their weights. A Pool or a constructed Dataset drops "
                "weights that are all 1, so give those as Rows(pool, sample_weight=...)."
            )


def _require_parameters(source: Source) -> None:
    trees, valid = source.member.trees, source.valid.data
    recipe, cause = trees.recipe, "this model's file leaves them out, as all of XGBoost's do"
    if recipe.objective.name == "custom" and not (recipe.loss or recipe.function):
        cause = "a custom objective is known only to the callback or the wrapper that saw it"
    elif "parameters" not in recipe.unknown:
        return
    elif recipe.parameters and recipe.intact is None:
        # What may be mere defaults counts if it grows the model's own trees again.
        rows, setup = source.train.for_training(), Setup(trees.threads)
        again = training.train(recipe, rows, trees.n_rounds, setup)
        ours = next(trees.cumulative(valid, [trees.n_rounds]))
        theirs = next(trees.adopting(again).cumulative(valid, [trees.n_rounds]))
        if np.allclose(ours, theirs, 1e-4, 1e-4 * ours.std()):
            return
    raise UnsupportedError(
        f"The parameters cannot be recovered: {cause}. Pass the model as it was trained, or "
        "new_trees=False."
    )


def _loss(source: Source, trees: Trees) -> float:
    margins = next(trees.cumulative(source.valid.data, [trees.n_rounds]))
    return source.first.scoring.loss_value(margins, source.valid.targets)


def _afresh(source: Source, member: Member) -> Member:
    """Inherited trees stay as they are, and the new ones go on from them."""
    trees = source.member.trees
    rows = Rows.joined([source.train.for_training(), source.valid.for_training()])
    inherited = min(trees.recipe.inherited, member.n_rounds - 1)
    setup = Setup(trees.threads, trees.scaled(np.ones(inherited)).export() if inherited else None)
    stretch = stretch_for(len(rows.y), len(source.train.targets), TUNED.stretch)
    recipe = replace(trees.recipe, inherited=inherited)
    fresh = training.retrained(member, recipe, rows, stretch, setup)
    return training.adopted(trees, fresh, len(rows.y))


def _with_new_trees(source: Source, old: Member, validated: float) -> list[Member]:
    alone = plan_without_old_trees(source)
    fresh = _afresh(source, alone or source.original)
    if alone and holds_up(_loss(source, fresh.tapered), validated):
        return [fresh.times(old.share / fresh.share)]
    halves = [each.times(old.share / each.share / 2) for each in (old, fresh)]
    candidates = [fresh.tapered]
    try:
        candidates.append(joined := old.tapered.averaged_with(fresh.tapered))
        prefixes, threads = [Prefix(joined.n_rounds)], old.trees.threads
        halves = [Member(joined.with_threads(threads), prefixes, np.array([old.share]), True)]
    except ValueError:  # they predict and save as two members all the same
        pass
    if all(holds_up(_loss(source, trees), validated) for trees in candidates):
        return halves
    warn(
        f"The {old.framework} trees that were trained afresh did worse on the validation rows than "
        "the model that had not seen them, so they are left out. The run may have had a "
        "setting that the model does not record, such as a learning rate schedule."
    )
    return [old]
