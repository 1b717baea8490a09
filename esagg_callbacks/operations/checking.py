"""Checking `train` and `valid` against the trees, which alone remember how they were grown."""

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
_IF_UNKNOWN = {
    "missing": "a value that stood for missing ones (pass a DMatrix with that missing=)",
    "function": "a custom objective (name its loss with loss=)",
}


def trained_loss(train: Reading[Trees], loss: Loss) -> Loss:
    """With all the class weights of training, which `recipe.loss` holds only in part."""
    counts = partial(train.targets.class_counts, max(train.trees.recipe.outputs, 2))
    return train.trees.class_weighted(loss, counts)


def checked(train: Reading[Trees], valid: Reading[Trees], given: Loss | None) -> Trees:
    """The model, with what the rows have shown of its training. `given` is the user's `loss`."""
    trees, recipe = train.trees, train.trees.recipe
    first = min(recipe.inherited, trees.n_rounds - 1)
    leaves = trees.leaves(rounds_to_check(trees, first)[-1] + 1)
    rows = LeafRows.of(leaves, [train, valid], MEMORY_LIMIT, 0)
    _refuse_overlap(rows, (first + ROUNDS[-1] + 1) * leaves.steps_per_round, leaves.width)
    rows, scoring = rows.take(slice(rows.in_first_set)), _scoring(train, recipe, given)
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


def _refuse_overlap(rows: LeafRows, steps: int, width: int) -> None:
    """Rows are told apart by their labels and first leaves, which every container can give."""
    codes = np.random.default_rng(0).integers(2**63, size=(steps, width), dtype=np.uint64)
    y = rows.targets.y.astype(np.float32).view(np.uint32).reshape(len(rows.targets), -1)
    pairs = zip(codes, rows.numbers, strict=False)
    signatures = sum((each[numbers].sum(0) for each, numbers in pairs), y.sum(1, np.uint64))
    trained, held_out = map(np.sort, np.split(signatures, [rows.in_first_set]))
    # Where rows repeat, a new row has a twin in training as often as a training row does.
    alone = np.sum(np.unique(trained, return_counts=True)[1] == 1)
    new = np.sum(trained[np.searchsorted(trained, held_out).clip(max=len(trained) - 1)] != held_out)
    expected = alone / len(trained) * len(held_out)
    if (expected >= 15 and new < expected / 3) or np.array_equal(trained, held_out):
        raise ValueError(
            "valid holds training rows, and weights learned on those would favour the most "
            "overfitted leaves. Pass rows that the model was not trained on."
        )
