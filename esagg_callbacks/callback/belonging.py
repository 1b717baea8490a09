"""Checking that a model or rows handed to `aggregate` belong to the recorded run."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ..core.checks import Array
from ..core.loss import Link
from ..model.member import Member
from ..model.run import Run
from ..trees import Prefix, Trees
from ..trees.registry import trees_of


def require_own_model(fitted: Any, recorded: Trees, prefixes: Sequence[Prefix]) -> None:
    trees = trees_of(fitted)
    weights = np.array([trees.blended.get(prefix.rounds, 0.0) for prefix in prefixes])
    if weights.any():
        recorded = Member(recorded, list(prefixes), weights).tapered
    if not recorded.starts_like(trees):
        raise ValueError(
            "This model is from another run than the callback recorded last. Pass the model that "
            "was trained with it, or call esagg_callbacks.aggregate on this one."
        )


def with_labels_of(fitted: Any, run: Run) -> Run:
    require_own_model(fitted, run.trees, run.paths[0][0].prefixes)
    labels = getattr(fitted, "classes_", None) if hasattr(type(fitted), "fit") else None
    return run if labels is None or run.trees.recipe.labels is not None else run.labelled(labels)


def require_same_rows(margins: Array, recorded: Array | None, link: Link, rows: int) -> None:
    if len(margins) != rows:
        raise ValueError(f"X_valid has {len(margins)} rows, but there were {rows} validation rows.")
    # Not exact: a framework scores binned rows as it trains, and may place a rare one apart.
    if recorded is not None and np.isfinite(recorded).all():
        with np.errstate(over="ignore"):
            reach = 1e-4 * np.ptp(link(recorded), axis=0)
            if np.isclose(link(margins), link(recorded), 1e-6, reach).mean() < 0.98:
                raise ValueError("X_valid does not hold the validation rows, in their order.")


def with_validation_rows(run: Run, X: Any) -> Run:
    """For a run that is over, and of which the offsets and the folds' rows are not kept."""
    (fold, *others), recording = run.paths[0], run.recording
    if others or (fold.trees.recipe.needs_offset and fold.trees.carried(X).offset is None):
        return run
    data = fold.trees.prepare(X, None)
    margins = next(fold.trees.staged(data, fold.prefixes[-1:]))
    known = recording.margins[-1] if recording.inexact[-1] else None
    require_same_rows(margins, known, recording.scoring.link, recording.n_rows)
    loss = recording.scoring.loss_value(margins, recording.targets)
    if known is None and abs(loss - recording.losses[-1]) > 1e-3 * abs(loss):
        raise ValueError("X_valid does not hold the validation rows, in their order.")
    if not recording.inexact.any():
        return run
    staged, inexact = list(fold.trees.staged(data, fold.prefixes)), np.zeros(len(recording), bool)
    kept = {"scoring": recording.scoring, "tests": recording.tests, "inexact": inexact}
    return replace(run, recording=recording.with_rows(staged, recording.targets, **kept))
