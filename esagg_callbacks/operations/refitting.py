"""The last step before shipping: learning from the validation rows too."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ..core.checks import Array, Features
from ..core.docstrings import documented
from ..core.loss.losses import LossLike
from ..core.loss.metrics import MetricLike
from ..core.loss.targets import join_targets
from ..core.options import MEMORY_LIMIT, Options
from ..core.tuning import TUNED
from ..exceptions import UnsupportedError, warn
from ..model.booster import AggregatedBooster, Origin, assemble
from ..model.file import Contents
from ..model.member import Member
from ..trees.protocol import Prefix, Trees
from .refinery import Refinery, Settings
from .refining import Prepared, as_aggregate, prepare, seed_from, settle
from .row_sets import Given

# A refit has seen the validation rows, so it should easily beat the validated model on them.
_TOLERANCE = 0.1


def holds_up(refitted_loss: float, validated_loss: float) -> bool:
    return refitted_loss <= validated_loss + _TOLERANCE * abs(validated_loss)


def stretch_for(rows: int, validated_rows: float, power: float) -> float:
    """A refit's rounds over those of the validated run."""
    return float(min(rows / validated_rows, 2) ** power)


def keep_validated(framework: str, reason: str) -> None:
    warn(f"A {framework} member {reason}, so the validated one is kept.")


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
    train, valid : (X, y), (X, y, sample_weight), or a Dataset, DMatrix or Pool
        The rows that it was trained on, and the held-out rows.
    new_trees
        Also train the same parameters on all rows, and average the two. That doubles the trees.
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
    options = Options.parse(
        "auto", None, max_rounds, "margin", loss, metric, maximize, None, memory_limit
    )
    settings = Settings(options.memory_limit, seed_from(random_state), verbose)
    train, valid = Given.parse("train", train), Given.parse("valid", valid)
    source = as_aggregate(model, train, valid, options)
    if source.origin.unrefined is not None:  # begin with the run, and judge as `refine` was told to
        told = source.origin.blends[0].options
        options = replace(
            options, loss=options.loss or told.loss, metric=options.metric or told.metric
        )
        if not new_trees and options.max_rounds is None:
            options = replace(options, max_rounds=told.max_rounds)
        source = source.origin.unrefined
    prepared, budget = prepare(source, train, valid, options), options.max_rounds
    _require_joinable(prepared[0])
    if new_trees:
        for each in prepared:
            _require_parameters(each)
        if budget is not None and budget < 2 * len(prepared):
            raise ValueError(
                "max_rounds must allow two rounds for each member, or new_trees=False."
            )
        options = replace(options, max_rounds=budget and (budget + 1) // 2)
    parts = settle(prepared, options, settings, learns_validation=True)[0]
    members = []
    for part, weights in parts:
        validated = _validated_loss(part, weights)
        member = part.blend(weights, with_validation=True)
        if not holds_up(_loss(part, member.tapered), validated):
            keep_validated(member.framework, "did worse with its leaves from all rows than before")
            member = part.blend(weights)
        if not new_trees:
            members.append(member)
            continue
        original = next(each.original for each in prepared if each.valid is part.valid)
        fresh = _trained_afresh(part, original, budget and budget // 2 // len(prepared))
        members += _averaged(part, member, fresh, validated)
    learned = (*source.origin.learned, prepared[0].valid.targets)
    return assemble(Contents(members), Origin(learned=learned))


def _require_joinable(prepared: Prepared) -> None:
    weighted = [rows.targets.weight is not None for rows in (prepared.train, prepared.valid)]
    if weighted[0] != weighted[1]:
        has, lacks = ("train", "valid") if weighted[0] else ("valid", "train")
        raise ValueError(
            f"{has} has sample weights and {lacks} has none, so it is not clear how much each "
            "should count. Give both their weights."
        )


def _require_parameters(prepared: Prepared) -> None:
    trees = prepared.member.trees
    if trees.facts.objective.name == "custom":
        raise UnsupportedError(
            "The parameters cannot be recovered: a model does not hold its custom objective. "
            "Pass new_trees=False."
        )
    trees.require_parameters([prepared.train.X, prepared.valid.X])


def _validated_loss(part: Refinery, weights: Array) -> float:
    margins = [each for path in part.recordings for each in path.margins]
    blended = sum(w * each for w, each in zip(weights / weights.sum(), margins, strict=True) if w)
    return part.scoring.loss_value(np.asarray(blended), part.valid.targets)


def _loss(part: Refinery, trees: Trees) -> float:
    margins = next(trees.cumulative(part.valid.data, [trees.n_rounds]))
    return part.scoring.loss_value(margins, part.valid.targets)


def _trained_afresh(part: Refinery, original: Member, most_rounds: int | None) -> Member:
    """On all rows, with the taper of the original run stretched to suit them."""
    sets, used = (part.train, part.valid), original.weights > 0
    targets = join_targets([each.targets for each in sets])
    rounds = (
        stretch_for(len(targets), len(sets[0].targets), TUNED.stretch) * original.rounds[used]
    ).round()
    rounds = rounds.astype(int).clip(max=most_rounds or np.iinfo(int).max)
    offsets = [each.offset for each in sets if each.offset is not None]
    trees = part.member.trees.retrained(
        [(each.X, each.data) for each in sets],
        targets,
        np.concatenate(offsets) if offsets else None,
        int(rounds[-1]),
    )
    # Growth may have ended early, and DART leaves only its last round.
    rounds = rounds.clip(trees.n_rounds if trees.rescales_rounds else 1, trees.n_rounds)
    return Member(trees, list(map(trees.prefix, rounds.tolist())), original.weights[used])


def _averaged(part: Refinery, old: Member, fresh: Member, validated: float) -> list[Member]:
    halves = [each.times(old.share / each.share / 2) for each in (old, fresh)]
    candidates = [fresh.tapered]
    try:
        candidates.append(joined := old.tapered.averaged_with(fresh.tapered))
        prefixes, threads = [Prefix(joined.n_rounds)], old.trees.threads
        halves = [Member(joined.with_threads(threads), prefixes, np.array([old.share]), True)]
    except ValueError:  # they predict and save as two members all the same
        pass
    if all(holds_up(_loss(part, trees), validated) for trees in candidates):
        return halves
    warn(
        f"The {old.framework} trees that were trained afresh did worse on the validation rows than "
        "the model that had not seen them, so they are left out."
    )
    return [old]
