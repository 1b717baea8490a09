"""Training from a recipe, with whichever framework it names."""

from dataclasses import replace
from typing import Any

import numpy as np

from ..trees import Prefix, Recipe, Rows, Setup, Trees
from ..trees.registry import trainer_of, trees_of
from ..trees.trainer import at_round
from .member import Member

_MOST_ATTEMPTS = 8  # for each round


def runs_of(recipe: Recipe) -> list[Recipe]:
    """One, or one for each output where the framework cannot train them together."""
    return list(getattr(trainer_of(recipe.framework), "by_output", lambda whole: [whole])(recipe))


def as_trained(recipe: Recipe, rows: Rows, output: int = 0) -> Rows:
    """The rows as the framework is to see them, in the run for that output."""
    (factor, constant), y, offset = recipe.to_users_margins, rows.y, rows.offset
    if (factor, constant) != (1, 0):
        y = (y - recipe.centre) / recipe.unit
    if recipe.lift is not None:
        shape = (len(y), recipe.outputs) if recipe.outputs > 1 else (len(y),)
        offset = recipe.lift + (np.zeros(shape) if offset is None else offset)
    if offset is not None and factor != 1:
        offset = offset / factor
    if recipe.outputs == 1 and recipe.objective.task != "survival":
        y, offset = (each[:, output] if np.ndim(each) > 1 else each for each in (y, offset))
    factors = recipe.class_factors(lambda: np.bincount(y.astype(int), minlength=recipe.outputs))
    rows = replace(rows, y=y, offset=offset).by_query()
    return rows.weighted_by(1.0 if factors is None else factors[rows.y.astype(int)])


def restored(trees: Trees, recipe: Recipe) -> Trees:
    """In the user's terms again, after training on rows `as_trained`."""
    factor, constant = recipe.to_users_margins
    if recipe.lift is None and (factor, constant) == (1, 0):
        return trees
    trees = trees if factor == 1 else trees.in_units(factor).with_threads(trees.threads)
    trees = trees.lifted(constant + (recipe.lift or 0.0), recipe.needs_offset)
    return trees.having(centre=recipe.centre, unit=recipe.unit, lift=recipe.lift)


def joined(parts: list[Trees], recipe: Recipe) -> Trees:
    trainer: Any = trainer_of(recipe.framework)
    return parts[0] if len(parts) == 1 else trainer.side_by_side(parts, recipe)


def more_attempts(wanted: int, grown: int) -> int:
    """LightGBM adds no tree in an attempt that finds no split."""
    return int(wanted * min(2 * wanted / max(grown, 1), _MOST_ATTEMPTS))


def train(recipe: Recipe, rows: Rows, rounds: int, setup: Setup) -> Trees:
    """A model of that many rounds, any that it goes on from included."""
    trainer, inherited = trainer_of(recipe.framework), recipe.inherited

    def run(part: Recipe, output: int, attempts: int) -> Trees:
        schedules = {name: values[inherited:] for name, values in part.schedules.items()}
        part = replace(part, schedules=schedules)
        return trees_of(trainer.train(part, as_trained(part, rows, output), attempts, setup))

    parts, wanted = [], rounds - inherited
    for output, part in enumerate(runs_of(recipe)):
        trees = run(part, output, wanted)
        if (grown := trees.n_rounds - inherited) < wanted:
            trees = run(part, output, more_attempts(wanted, grown))
        if (labels := trees.recipe.labels) is not None and (labels[1:] < labels[:-1]).any():
            trees = trees.in_class_order(np.argsort(labels))  # it has had an order of its own
        parts.append(trees.having(needs_offset=rows.offset is not None or recipe.lift is not None))
    return restored(joined(parts, recipe), recipe)


def retrained(
    member: Member,
    recipe: Recipe,
    rows: Rows,
    stretch: float,
    setup: Setup,
) -> Member:
    """New trees under the member's taper, whose own rounds come later by the factor `stretch`."""
    first, used = recipe.inherited, member.weights > 0
    own = member.rounds[used] - first
    rounds = (first + np.where(own > 0, stretch * own, own)).round().astype(int)
    rounds = rounds.clip(1)
    last = max(int(rounds[-1]), first + 1)
    earlier = [min(k, first + int((k - first) / stretch)) for k in range(last)]
    schedules = {name: [at_round(v, k) for k in earlier] for name, v in recipe.schedules.items()}
    fresh = train(replace(recipe, schedules=schedules), rows, last, setup)
    # Growth may have ended early, and DART leaves only its last round.
    rounds = rounds.clip(fresh.n_rounds if fresh.rescales_rounds else 1, fresh.n_rounds)
    prefixes = list(map(fresh.prefix, rounds.tolist()))
    return Member(fresh.with_threads(setup.threads), prefixes, member.weights[used])


def adopted(trees: Trees, fresh: Member, n_rows: int) -> Member:
    """New trees that read rows and name classes as the old ones do."""
    made = trees.adopting(fresh.tapered).having(trees.recipe.for_other_trees(), n_rows=n_rows)
    made = made.with_threads(trees.threads)
    return Member(made, list(map(Prefix, fresh.rounds.tolist())), fresh.weights, is_tapered=True)
