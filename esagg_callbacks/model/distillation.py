"""Fitting one small model to the margins of an aggregate."""

from dataclasses import dataclass, replace

import numpy as np

from ..core.checks import Array
from ..core.loss.targets import checked_weight
from ..core.options import Options
from ..exceptions import UnsupportedError
from ..trees import Rows
from .member import Member, on_blend_scale
from .student import USUAL_LEAVES, Teacher, usual_leaves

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


def distilled(
    teacher: Teacher, given: Rows, leaves: int | None, options: Options
) -> tuple[Member, Fidelity]:
    template, recipe = teacher.template, teacher.template.recipe
    if (table := template.readable(given.X)) is None:
        raise UnsupportedError("This container hides its features. Pass the rows themselves.")
    given = replace(given, X=template.carried(given.X))
    weight = checked_weight(given.sample_weight, table.shape[0])
    has_offset = recipe.needs_offset and given.offset is not None
    offsets = template.offset_for(table.shape[0], given.offset) if has_offset else None
    rows = teacher.pool([Rows(table, None, weight, offsets)])
    if (count := rows.X.shape[0]) < _MIN_ROWS:
        raise ValueError(f"distill needs at least {_MIN_ROWS} rows, got {count}.")

    def centred(values: Array) -> Array:
        free = recipe.objective.link.name == "softmax"  # to which a constant per row is nothing
        return values - values.mean(axis=1, keepdims=True) if free else values.astype(float)

    order = np.random.default_rng(options.seed).permutation(count)
    held_out, fitting = (rows.take(np.sort(each)) for each in np.split(order, [count // 10]))
    leaves = leaves or max(usual_leaves(template, template.n_rounds), USUAL_LEAVES)
    student, offset = teacher.student(fitting, leaves, options, rows), teacher.no_offset
    ours = centred(student.trees.predict(held_out.X, offset, True))
    theirs = centred(teacher.margins(held_out.X, offset))
    error, variance = np.mean((ours - theirs) ** 2), theirs.var(axis=0).mean()
    agreement = None
    if recipe.classes is not None:
        objective = recipe.objective
        a, b = (on_blend_scale(m, objective.link, "vote", objective.task) for m in (ours, theirs))
        agreement = float((a == b).reshape(len(a), -1).all(axis=1).mean())
    r2 = float(1 - error / variance) if variance else 1.0
    return student, Fidelity(float(np.sqrt(error)), r2, agreement)
