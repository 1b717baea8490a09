"""Fitting a refined or refitted model into a budget of rounds: by a student, or else by a cut."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ..core.checkpoints.base import Checkpoints
from ..core.checks import Array
from ..core.options import Options
from ..core.weights.selection import auto
from ..model.booster import AggregatedBooster
from ..model.member import Member
from ..model.student import Teacher, usual_leaves
from ..recording.public import Recording
from ..reporting.comparison import Weighted
from ..trees import Converted, Rows
from .sources import Source

STUDENT = "student"


class Lesson(NamedTuple):
    """A teacher, with the rows that it has learned from and the member that a student resembles."""

    teacher: Teacher
    rows: Rows
    source: Source
    with_validation: bool

    @classmethod
    def of(
        cls, model: AggregatedBooster, sources: Sequence[Source], with_validation: bool
    ) -> "Lesson":
        teacher = model.as_teacher()
        recipe = teacher.template.recipe
        form = recipe.framework, recipe.schema
        alike = (s for s in sources if (s.member.framework, s.member.trees.recipe.schema) == form)
        source = max(alike, key=lambda each: each.member.share)
        sets = [
            Rows(each.readable, None, each.targets.weight, each.offset)
            for each in [source.train, source.valid][: 1 + with_validation]
        ]
        return cls(teacher, teacher.pool(sets), source, with_validation)

    def student(self, options: Options) -> Member:
        """Its trees are as large as those of the run up to its best round."""
        first = self.source.first
        leaves = usual_leaves(self.source.member.trees, int(first.rounds[first.losses.argmin()]))
        student = self.teacher.student(self.rows, leaves, options)
        return self.source.taught(student, self.with_validation)


def can_mix(sources: Sequence[Source]) -> bool:
    return all(rows.readable is not None for each in sources for rows in (each.train, each.valid))


def can_compress(sources: Sequence[Source]) -> bool:
    """A student must know the constraints that it is to keep."""
    recipes = (source.member.trees.recipe for source in sources)
    return not any("parameters" in each.unknown for each in recipes) and can_mix(sources)


def best_to_cut(sources: Sequence[Source], max_rounds: int) -> list[Source]:
    """The one member that gets furthest in the budget, if any has a checkpoint within it."""

    def best_loss(source: Source) -> float:
        return float(source.first.losses[source.first.rounds <= max_rounds].min(initial=np.inf))

    best = min(sources, key=best_loss)
    whole = best._replace(member=best.member.times(1 / best.member.share))
    return [whole] if np.isfinite(best_loss(best)) else []


def with_student(teacher: Weighted, student: Member, valid: Converted, test: Any) -> Weighted:
    """The teacher's checkpoints, and then the student's as a path that has all the weight."""
    old, trees, rounds = teacher.recording, student.trees, [student.n_rounds]
    own = Recording.of(list(trees.cumulative(valid, rounds)), rounds, old.targets, old.scoring)
    tests = None if test is None else list(trees.cumulative(test, rounds))
    own = own.having(kinds=np.array([STUDENT]), tests=tests)
    recording = Recording.joined([old, own], old.scoring)
    options = replace(teacher.options, weighting=_student_if_any, max_rounds=None)
    return Weighted(recording, recording.one_hot(len(old)), options)


def _student_if_any(checkpoints: Checkpoints) -> Array:
    is_student = checkpoints.kinds == STUDENT
    return is_student * 1.0 if is_student.any() else auto(checkpoints)
