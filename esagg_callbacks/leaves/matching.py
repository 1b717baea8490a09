"""How large a gap between rows and trees may be. benchmarks/refusals.py tests these limits."""

from dataclasses import replace
from typing import Literal

import numpy as np

from ..core.loss import Scoring
from ..core.loss.links import sigmoid
from ..trees import Leaves, Trees
from .evidence import Evidence, evidence
from .rows import LeafRows

EXACT = 1e-3  # a gap that rounding explains
ROUNDS = (0, 1, 2, 4, 7, 11)


def rounds_to_check(trees: Trees, first: int) -> list[int]:
    """Steps that cannot be matched exactly show a mismatch only once the run has come some way."""
    rate = float(trees.recipe.parameters.get("learning_rate", 1))
    stride = 1 if trees.plain_steps or not trees.stores_weights else max(0.3 / rate, 1)
    return [min(first + round(k * stride), trees.n_rounds - 1) for k in ROUNDS]


def mismatch(
    trees: Trees, leaves: Leaves[Trees], rows: LeafRows, scoring: Scoring, first: int
) -> Literal["masses", "steps"] | None:
    """What the rows fail to add up to, in the rounds from `first` on."""
    recipe, loss = trees.recipe, scoring.loss
    held = ((rows.targets.y - recipe.centre) / recipe.unit).astype(np.float32)
    y = held.astype(float) * recipe.unit + recipe.centre
    rounds = [each for each in rounds_to_check(trees, first) if each < (recipe.intact or np.inf)]
    rows = rows._replace(targets=replace(rows.targets, y=y))  # as the frameworks hold them
    if not leaves.sums.any() or not (found := evidence(leaves, rows, scoring, rounds)):
        return None
    is_smooth = recipe.loss is not None and loss.has_derivatives(scoring.link)
    # Under a log link XGBoost, which keeps no counts, has a curvature of its own.
    has_curvature = is_smooth and (len(leaves.sums) > 1 or loss.link != "exp")
    tells_mass = trees.stores_weights or has_curvature
    if tells_mass and not first and _shows_weights(trees, leaves, rows, scoring, found[0]):
        return "masses"
    if recipe.n_rows not in (None, np.count_nonzero(rows.targets.weight_or_ones)):  # other rows
        return None
    later = [each for each in found if each.round]
    is_comparable = tells_mass and trees.places_exactly
    if is_comparable and _masses_differ(found, "parameters" in recipe.unknown):
        return "masses"
    if is_comparable and later and all(each.place_gap < EXACT for each in later):
        # These are the very rows, and none was left out, so nothing is noise.
        is_near = abs(np.nanmean(y)) < 1000 * np.nanstd(y)  # enough to 0 for float32 margins
        is_newton = is_smooth and trees.plain_steps and loss.link != "softmax" and is_near
        gaps = (each.inner_step_gap for each in later if each.inner_step_gap >= 0)
        if min(each.mass_gap for each in later) > EXACT or (is_newton and next(gaps, 0) > EXACT):
            return "steps"
    shares = [each.unexplained * _is_beyond_noise(each, trees.places_exactly) for each in found]
    # Under other losses a step has little more than the sign of its gradient.
    differ = max(shares) > 0.5 if is_smooth else np.median(shares) > 0.8 and not loss.traits.pairs
    return "steps" if differ else None


def _is_beyond_noise(found: Evidence, places_exactly: bool) -> bool:
    noise = max(min(found.place_gap, 2) * places_exactly, 1 / max(found.share, 0.02) - 1)
    return found.step_gap > 3 + 6 * noise


def _masses_differ(found: list[Evidence], may_reweight: bool) -> bool:
    """By more than the noise of sampling, or at all where the run did not sample."""
    if found[0].place_gap < EXACT < found[0].share and any(each.place_gap > 0.5 for each in found):
        return True
    gaps = [each.mass_gap / (1 + 1 / np.clip(each.share, 0.02, 1)) for each in found]
    # Sampling by gradient gives a few rows great weight, and so single rounds a great gap.
    return bool(np.median(gaps) > 8 if may_reweight else max(gaps) > 3.5)


def _shows_weights(
    trees: Trees, leaves: Leaves[Trees], rows: LeafRows, scoring: Scoring, found: Evidence
) -> bool:
    """Where all rows start alike, each adds the same mass to the first tree, sampled or not."""
    loss, (mass, *counts) = scoring.loss, leaves.sums[:, 0, 0]
    is_fixed = trees.stores_weights or loss.traits.quadratic
    if rows.targets.weight is not None or loss.is_weighted or not mass.any():
        return False
    if not is_fixed and (rows.offset.any() or not loss.traits.curves_alike):
        return False
    if counts:
        return not np.allclose(mass / mass.sum(), counts[0] / counts[0].sum(), 1e-3, 0)
    # Sampling by gradient reweights the rows too, but leaves their total as it was.
    noise = np.sqrt(np.clip(found.place_gap, 0.1, 4) / len(rows.targets))
    if "parameters" in trees.recipe.unknown and abs(found.share - 1) < 6 * noise:
        return False
    p = sigmoid(leaves.intercept[0])
    units = mass / (1 if is_fixed else p * (1 - p))
    return not np.allclose(units, units.round(), 1e-4, 0.02)
