"""An estimator's `max_rounds`: its blend is compressed, or else its best member is cut."""

import time
from dataclasses import replace

import joblib
import numpy as np

from ..core.options import Options
from ..model.booster import AggregatedBooster, assemble, from_run
from ..model.file import Contents
from ..model.run import Run
from ..model.student import USUAL_LEAVES, usual_leaves
from ..trees import Rows
from .data import Data

_TEACHERS_SHARE = 0.6  # of a time budget


def teachers_deadline(deadline: float, options: Options) -> float:
    """Leaves time to compress."""
    now = time.time()
    return deadline if options.max_rounds is None else now + _TEACHERS_SHARE * (deadline - now)


def best_cut(run: Run, options: Options) -> AggregatedBooster:
    """One fold of the one member that gets furthest in the budget."""
    recording = (run := run.with_folds(1)).recording
    losses = np.where(recording.costs <= options.max_rounds, recording.losses, np.inf)
    place = int(recording.paths[losses.argmin()])
    own = recording.select(np.flatnonzero(recording.paths == place))
    return from_run(Run(own, [run.paths[place]]), options)


def compressed(
    whole: AggregatedBooster,
    cut: AggregatedBooster,
    data: Data,
    options: Options,
    is_preset: bool,
    n_jobs: int | None,
) -> AggregatedBooster:
    """A student of `whole`, unless `cut` stays closer to it."""
    model = assemble(whole.contents())
    model.n_threads = min(joblib.effective_n_jobs(n_jobs), joblib.cpu_count())
    teacher, learned = model.as_teacher(), data.learned
    learned = learned.take(learned.sample_weight > 0)
    table = teacher.pool([Rows(each) for each in data.tables]).X
    rows = replace(learned, X=table.take(learned.X))
    leaves = usual_leaves(teacher.template, teacher.template.n_rounds)
    student = teacher.student(rows, max(leaves, USUAL_LEAVES * is_preset), options)
    if teacher.closest([student.trees, cut.members[0].tapered], rows, options.seed):
        return cut
    trees = student.trees.trained_on(data.tables).with_threads(whole.n_threads)
    student = replace(student, trees=trees.having(learned=data.fingerprints(trees)))
    return assemble(Contents([student]), whole.origin._replace(recording=None))
