"""Checking rows against the trees, which alone remember how they were grown."""

from functools import partial

import numpy as np

from ..core.checks import flat_column
from ..core.loss import Loss, Objective, Scoring
from ..core.loss.slopes import require_slopes
from ..core.options import MEMORY_LIMIT
from ..leaves.evidence import evidence
from ..leaves.matching import EXACT, ROUNDS, mismatch, rounds_to_check
from ..leaves.rows import LeafRows
from ..trees import Reading, Recipe, Trees

_WEIGHTS = "sample weights or class weights (a Pool's group_weight too)"
_OFFSET = "an offset (init_score, base_margin or baseline)"
_SAME_LABELS = 0.1  # a gap
_FEWEST_SIZES = 10  # of leaves, that other rows cannot all match by chance
_IF_UNKNOWN = {
    "missing": "a value that stood for missing ones (pass a DMatrix with that missing=)",
    "function": "a custom objective (name its loss with loss=)",
}


def trained_loss(train: Reading[Trees], loss: Loss) -> Loss:
    """With all the class weights of training, which `recipe.loss` holds only in part."""
    counts = partial(train.targets.class_counts, max(train.trees.recipe.outputs, 2))
    return train.trees.class_weighted(loss, counts)


def checked(train: Reading[Trees], given: Loss | None) -> Trees:
    """The model, with what the rows have shown of its training. `given` is the user's `loss`."""
    trees, recipe = train.trees, train.trees.recipe
    first = min(recipe.inherited, trees.n_rounds - 1)
    leaves = trees.leaves(rounds_to_check(trees, first)[-1] + 1)
    rows, scoring = LeafRows.of(leaves, [train], MEMORY_LIMIT, 0), _scoring(train, recipe, given)
    # Going on from a model changes the category statistics that its trees read.
    if recipe.intact == 0 or (first and not trees.places_exactly):
        return trees
    require_slopes(scoring)
    trees = trees.having(weighted=rows.targets.weight is not None, needs_offset=recipe.needs_offset)
    if not (found := mismatch(trees, leaves, rows, scoring, first)):
        return trees
    if "function" in recipe.unknown and given not in (None, recipe.loss):
        objective = Objective("custom", recipe.objective.task, scoring.link)
        custom = trees.having(objective=objective, loss=None, function=None)
        if not mismatch(custom, leaves, rows, _scoring(train, custom.recipe, given), first):
            return custom
    if recipe.unknown and recipe.intact is None:  # the run may have gone on from another model
        leaves = trees.leaves(trees.n_rounds)
        rows = LeafRows.of(leaves, [train], MEMORY_LIMIT, 0)
        later = evidence(leaves, rows, scoring, range(first, trees.n_rounds))
        start = next((each.round for each in later if each.place_gap < EXACT < each.share), 0)
        if start > first and not mismatch(trees, leaves, rows, scoring, start):
            return trees.having(inherited=start)
    causes = [_WEIGHTS, _OFFSET] if found == "masses" else [_OFFSET, _WEIGHTS]
    causes += [cause for name, cause in _IF_UNKNOWN.items() if name in recipe.unknown]
    raise ValueError(
        "train does not add up to what this model's trees record of the rows that they were "
        f"trained on. Most likely the run had {', or '.join(causes)}. Or else the labels or "
        "columns differ, or the run went on from another model (init_model, xgb_model). Pass the "
        "rows as the run had them: Rows(X, y, sample_weight=..., offset=...). To weight the "
        "checkpoints on other rows, use aggregate."
    )


def _scoring(train: Reading[Trees], recipe: Recipe, given: Loss | None) -> Scoring:
    """By the loss that the trees were grown on, for which the user's stands in if need be."""
    objective = recipe.objective.with_loss(recipe.loss or given, recipe.outputs)
    assert objective.loss is not None
    margins = flat_column(np.zeros((len(train.targets), recipe.outputs)))
    loss = trained_loss(train, objective.loss)
    return Scoring.tried(loss, objective.link, None, margins, train.targets)


def grew_the_trees(rows: Reading[Trees]) -> bool:
    """Whether these are all of the training rows, as far as the trees can show that."""
    trees, recipe = rows.trees, rows.trees.recipe
    checkable = min(ROUNDS[-1] + 1, trees.n_rounds if recipe.intact is None else recipe.intact)
    checkable = min(checkable, trees.n_rounds)
    is_comparable = recipe.n_rows in (None, len(rows.targets)) and not recipe.inherited
    if not checkable or not is_comparable or recipe.loss is None or trees.extrapolates:
        return False
    for rounds in 1, checkable:  # the first tree settles it for nearly all other rows
        try:
            leaves, scoring = trees.leaves(rounds), _scoring(rows, recipe, None)
            placed = LeafRows.of(leaves, [rows], MEMORY_LIMIT, 0)
        except ValueError:  # what cannot be compared is refused where that matters
            return False
        found = evidence(leaves, placed, scoring, ROUNDS)
        if not leaves.sums.any() or any(each.place_gap > EXACT for each in found):
            return False
    compared = placed.numbers[[each.round * leaves.steps_per_round for each in found], 0]
    sizes = set(np.concatenate(list(map(np.bincount, compared))).tolist())
    gap = np.median([each.step_gap for each in found])
    return len(sizes) >= _FEWEST_SIZES and bool(gap < _SAME_LABELS)
