"""Fitting one small model to the margins of an aggregate."""

from dataclasses import dataclass

import numpy as np

from ..core.checks import Array, positive_int
from ..trees import Table, Trees
from .member import on_blend_scale
from .training import grow

_MIN_ROWS = 20


@dataclass(frozen=True)
class Fidelity:
    """How far a student is from its teacher, on rows that it was not trained on."""

    rmse: float  # of the margins
    r2: float  # the share of the variance of the teacher's margins that the student explains
    agreement: float | None  # the share of equal labels, for classifiers

    def __str__(self) -> str:
        labels = "" if self.agreement is None else f", {self.agreement:.1%} equal labels"
        return f"margin RMSE {self.rmse:.3g} from its teacher, R2 {self.r2:.4f}{labels}"


def train_student(
    template: Trees, X: Table, margins: Array, max_rounds: int, seed: int
) -> tuple[Trees, Fidelity]:
    rounds, recipe = positive_int("max_rounds", max_rounds), template.recipe
    if len(margins) < _MIN_ROWS:
        raise ValueError(f"distill needs at least {_MIN_ROWS} rows, got {len(margins)}.")

    def centred(values: Array) -> Array:
        free = recipe.objective.link.name == "softmax"  # to which a constant per row is nothing
        return values - values.mean(axis=1, keepdims=True) if free else values.astype(float)

    margins = centred(margins)
    order = np.random.default_rng(seed).permutation(len(margins))
    held_out, fitting = np.split(order, [len(order) // 10])
    rate = float(np.clip(1.5 / np.sqrt(rounds), 0.05, 1))
    student = grow(template, X.take(fitting), -margins[fitting], None, rounds, rate, seed)

    ours = centred(student.predict(X.take(held_out), 0 if recipe.needs_offset else None, True))
    theirs = margins[held_out]
    error, variance = np.mean((ours - theirs) ** 2), margins.var(axis=0).mean()
    agreement = None
    if recipe.classes is not None:
        objective = recipe.objective
        a, b = (on_blend_scale(m, objective.link, "vote", objective.task) for m in (ours, theirs))
        agreement = float((a == b).reshape(len(a), -1).all(axis=1).mean())
    r2 = float(1 - error / variance) if variance else 1.0
    return student, Fidelity(float(np.sqrt(error)), r2, agreement)
