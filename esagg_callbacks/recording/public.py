"""Validation predictions along a path, with the labels that judge them."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ..core import archive
from ..core.archive import VERSION, checked_state
from ..core.checkpoints import sums
from ..core.checkpoints.base import Checkpoints
from ..core.checkpoints.stopping import Patience, Progress, StopLike, parse_stop
from ..core.checks import Array, ArrayLike, flat_column, shares
from ..core.docstrings import documented
from ..core.loss import Link, Loss, LossLike, Metric, MetricLike, Scoring, Targets
from ..core.loss.losses import parse_loss
from ..core.loss.metrics import parse_metric
from ..core.loss.scoring import targets_for
from ..core.loss.targets import plain_labels
from ..core.options import Options
from ..core.weights.rules import Weighting
from ..exceptions import MissingRowsError, public
from ..reporting.comparison import Weighted
from ..reporting.report import Report
from .file import decode_recording, encode_recording, scoring_parts, scoring_state
from .input import are_numbered, as_checkpoints, check_scale


@public
@documented
class Recording(Checkpoints):
    """Predictions for the validation rows at each step of a path of growing complexity.

    Parameters
    ----------
    predictions : array of shape (checkpoints, rows) or (checkpoints, rows, classes), or None
        Simplest model first. None starts an empty recording, to be filled with `add`.
    y : array of shape (rows,) or (rows, outputs)
        Class labels may be of any type; columns of predictions follow their sorted order.
    steps : array of shape (checkpoints,), optional
        What each checkpoint is called: an epoch, a depth, a penalty. May rise or fall.
    test_predictions : array, optional
        Like `predictions`, for test rows. They never influence the weights.
    raw : bool, optional
        Predictions are margins (logits, log means) unless this is False. It must be given
        where they look like probabilities.
    stop : "auto", Patience or None
        The rule by which `add` says that the path has gone far enough.

    Examples
    --------
    >>> path = [booster.predict(X_valid, num_iteration=rounds) for rounds in (1, 5, 10)]
    >>> recording = esagg.Recording(path, y_valid, steps=[1, 5, 10])
    >>> recording.blend(recording.weights()).shape == y_valid.shape
    True
    """

    def __init__(
        self,
        predictions: ArrayLike | Sequence[ArrayLike] | None,
        y: ArrayLike,
        *,
        loss: LossLike = "squared_error",
        metric: MetricLike | None = None,
        maximize: bool | None = None,
        sample_weight: ArrayLike | None = None,
        group: ArrayLike | None = None,
        steps: ArrayLike | None = None,
        test_predictions: ArrayLike | Sequence[ArrayLike] | None = None,
        raw: bool | None = None,
        stop: StopLike = "auto",
    ) -> None:
        parsed, labels = parse_loss(loss), flat_column(plain_labels(y))
        if parsed.traits.on_classes and labels.ndim == 1 and not are_numbered(labels, predictions):
            self.classes = np.unique(labels)
        targets = targets_for(parsed, labels, sample_weight, group, self.classes)
        scoring = Scoring(parsed, Link(parsed.link or "identity"), parse_metric(metric, maximize))
        self._hold([], [], targets, scoring)
        self.raw, self.progress = raw, Progress(parse_stop(stop))
        if predictions is not None:
            margins, tests = as_checkpoints(predictions, "predictions"), None
            if test_predictions is not None:
                tests = as_checkpoints(test_predictions, "test_predictions")
            self._extend(margins, np.arange(1, len(margins) + 1) if steps is None else steps, tests)

    def _hold(self, margins: list[Array], steps: Any, targets: Targets, scoring: Scoring) -> None:
        steps = np.asarray(steps)
        counted = steps.dtype.kind in "iu" and (np.diff(steps, prepend=0) > 0).all()
        rounds = steps if counted else np.arange(1, len(steps) + 1)
        super().__init__(margins, rounds, targets, scoring)
        self.steps = steps

    @classmethod
    def of(cls, margins: list[Array], steps: Any, targets: Targets, scoring: Scoring) -> Recording:
        """A recording of parts that have been checked already."""
        recording = cls.__new__(cls)
        recording._hold(margins, steps, targets, scoring)
        recording.raw, recording.progress = True, Progress(None)
        return recording

    @classmethod
    def joined(cls, parts: Sequence[Checkpoints], scoring: Scoring) -> Recording:
        """The checkpoints of recordings that share their rows, each part on paths of its own."""

        def tests() -> list[Array] | None:
            shapes = {part.test_margins and part.test_margins[0].shape for part in parts}
            if len(shapes) > 1 or None in shapes:
                return None
            return [margins for part in parts for margins in part.test_margins or []]

        margins = [margins for part in parts for margins in part.margins]
        names = "rounds", "costs", "kinds", "inexact"
        each = {name: np.concatenate([getattr(part, name) for part in parts]) for name in names}
        if all(part._losses is not None and part.scoring.loss == scoring.loss for part in parts):
            each["_losses"] = np.concatenate([part.losses for part in parts])
        starts = np.cumsum([0] + [part.paths.max() + 1 for part in parts[:-1]])
        rows = parts[0].fold_rows
        return cls.of(margins, each["rounds"], parts[0].targets, scoring).having(
            paths=np.concatenate([p.paths + s for p, s in zip(parts, starts, strict=True)]),
            classes=next((part.classes for part in parts if part.classes is not None), None),
            tests=tests,
            fold_rows=rows if rows and all(rows.equals(p.fold_rows) for p in parts) else None,
            **each,
        )

    def public(self) -> Recording:
        return self

    def _extend(self, margins: list[Array], steps: Any, tests: list[Array] | None) -> None:
        """Check everything first, so that bad input leaves the recording as it was."""
        steps = flat_column(steps)
        if steps.shape != (len(margins),) or steps.dtype.kind not in "iuf":
            raise ValueError(f"steps must be {len(margins)} numbers, one for each checkpoint.")
        steps = np.concatenate([self.steps, steps]) if len(self) else steps
        if not ((steps[1:] > steps[:-1]).all() or (steps[1:] < steps[:-1]).all()):
            raise ValueError("steps must keep rising or keep falling.")
        if len(self) and (tests is None) != (self.test_margins is None):
            raise ValueError("Give test_predictions for every step or for none.")
        if tests is not None and len(tests) != len(margins):
            raise ValueError(f"test_predictions has {len(tests)} checkpoints, not {len(margins)}.")
        first, scoring = (self.margins or margins)[0], self.scoring
        if not len(self):
            if scoring.link.name == "sigmoid" and first.ndim > self.targets.y.ndim:
                several = "sigmoid" if scoring.loss.traits.per_class else "softmax"
                scoring = replace(scoring, link=Link(several))
            scoring = Scoring.checked(
                scoring.loss, scoring.link, scoring.metric, first, self.targets
            )
            check_scale(margins, scoring.link, self.raw)
            if self.classes is not None and len(self.classes) != (*first.shape, 2)[1]:
                raise ValueError(f"The predictions do not fit y's {len(self.classes)} classes.")
        if any(values.shape != first.shape for values in margins):
            raise ValueError(f"Every checkpoint's predictions must have shape {first.shape}.")
        if tests is not None:
            shape = (len((self.test_margins or tests)[0]), *first.shape[1:])
            if not shape[0] or any(values.shape != shape for values in tests):
                raise ValueError(f"Every checkpoint's test_predictions must have shape {shape}.")
        if self.raw is False:
            margins = [scoring.link.inverse(values.astype(float)) for values in margins]
            tests = tests and [scoring.link.inverse(values.astype(float)) for values in tests]
        self.tests, inexact = tests and (self.test_margins or []) + tests, self.inexact
        self._hold(self.margins + margins, steps, self.targets, scoring)
        self.inexact[: len(inexact)] = inexact
        for name, measure in (("_losses", "losses"), ("_scores", "scores")):
            if (known := getattr(self, name)) is not None:
                added = Recording.of(margins, range(len(margins)), self.targets, scoring)
                setattr(self, name, np.concatenate([known, getattr(added, measure)]))

    def add(
        self,
        predictions: ArrayLike,
        *,
        step: float | None = None,
        test_predictions: ArrayLike | None = None,
    ) -> bool:
        """Record the next step of the path.

        Parameters
        ----------
        predictions, step, test_predictions
            As in the constructor, for one checkpoint.

        Returns
        -------
        True once `stop` says to go no further.

        Examples
        --------
        >>> esagg.Recording(None, y_valid).add(booster.predict(X_valid))
        False
        """
        tests = None
        if test_predictions is not None:
            tests = as_checkpoints([test_predictions], "predictions")
        margins = as_checkpoints([predictions], "predictions")
        self._extend(margins, [len(self) + 1 if step is None else step], tests)
        for index in range(self.progress.round, len(self)):
            self.progress.update(index + 1, self.scores[index])
        return self.progress.exhausted

    @property
    def predictions(self) -> Array:
        """The validation margins as one array of shape (checkpoints, rows[, outputs])."""
        return np.array(self.margins)

    @property
    def test_predictions(self) -> Array | None:
        return None if self.test_margins is None else np.array(self.test_margins)

    def _options(
        self, weighting: Weighting, start: float | None, max_rounds: int | None
    ) -> Options:
        if not len(self):
            raise ValueError("The recording is empty: add() a step first.")
        if start is None or np.array_equal(self.rounds, self.steps):
            return Options(weighting, start, max_rounds)
        reached = self.steps <= start if self.steps[0] > self.steps[-1] else self.steps >= start
        if not reached.any():
            raise ValueError(f"start={start} is past the last step, {self.steps[-1]}.")
        return Options(weighting, int(self.rounds[reached][0]), max_rounds)

    @documented
    def weights(
        self,
        weighting: Weighting = "auto",
        *,
        start: float | None = None,
        max_rounds: int | None = None,
    ) -> Array:
        """Weight the checkpoints.

        Returns
        -------
        One non-negative weight for each checkpoint. They sum to 1.

        Examples
        --------
        >>> weights = model.recording.weights("stack", start=3)
        """
        return self._options(weighting, start, max_rounds).weights(self)

    def blend(self, weights: ArrayLike, *, test: bool = False, raw: bool = False) -> Array:
        """The weighted predictions.

        Parameters
        ----------
        weights
            One for each checkpoint.
        test, raw
            For the test rows instead of the validation rows; margins instead of predictions.

        Returns
        -------
        An array of shape (rows,) or (rows, outputs).

        Examples
        --------
        >>> predictions = model.recording.blend(model.weights)
        """
        if (margins := self.test_margins if test else self.margins) is None:
            raise MissingRowsError("This recording holds no test_predictions.")
        blended = sums.blend(margins, shares("weights", weights, len(self)))
        return blended if raw else self.scoring.link(blended)

    @documented
    def report(
        self,
        y_test: ArrayLike | None = None,
        *,
        weighting: Weighting = "auto",
        start: float | None = None,
        sample_weight: ArrayLike | None = None,
        group: ArrayLike | None = None,
    ) -> Report:
        """Compare and diagnose the blend.

        Parameters
        ----------
        y_test
            The labels of the test rows, which `sample_weight` and `group` describe too.

        Returns
        -------
        Report

        Examples
        --------
        >>> diagnoses = model.recording.report().diagnoses
        """
        options = self._options(weighting, start, None)
        weighted = Weighted(self, options.weights(self), options)
        return Report([weighted], y_test, sample_weight, group)

    def save(self, path: archive.PathLike) -> None:
        """Write one file of arrays and JSON. It holds the validation labels.

        Parameters
        ----------
        path
            An older file there is replaced in one step.

        Examples
        --------
        >>> model.recording.save("run.esagg")
        """
        archive.save(path, "recording", *encode_recording(self, self.raw, self.progress.patience))

    @classmethod
    @documented
    def load(
        cls,
        path: archive.PathLike,
        *,
        loss: LossLike | None = None,
        metric: MetricLike | None = None,
        maximize: bool | None = None,
        max_bytes: int = 4 * archive.MAX_BYTES,
    ) -> Recording:
        """Read a saved recording. A `loss` or `metric` that was a function must be given again.

        Parameters
        ----------
        path
            What `save` wrote.

        Returns
        -------
        Recording

        Examples
        --------
        >>> model.recording.save("run.esagg")
        >>> recording = esagg.Recording.load("run.esagg")
        """
        options = Options.parse(loss=loss, metric=metric, maximize=maximize)
        recording = cls.__new__(cls)
        restore = partial(recording._restore, options.loss, options.metric)
        archive.load(path, "recording", max_bytes, restore)
        return recording

    def _restore(
        self,
        loss: Loss | None,
        metric: Metric | None,
        manifest: dict[str, Any],
        files: dict[str, bytes],
    ) -> None:
        vars(self).update(vars(decode_recording(manifest, files, loss, metric)))
        self.raw = manifest["raw"]
        self.progress = Progress(manifest["stop"] and Patience(**manifest["stop"]))

    def __getstate__(self) -> dict[str, Any]:
        content = archive.to_bytes(
            "recording", *encode_recording(self, self.raw, self.progress.patience)
        )
        return {"version": VERSION, "content": content} | scoring_state(self.scoring)

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._restore(
            *scoring_parts(checked_state(state)), *archive.from_bytes(state["content"], "recording")
        )

    def __deepcopy__(self, memo: dict[int, Any]) -> Recording:
        return self.having(progress=copy.copy(self.progress))  # its arrays are never changed

    def __repr__(self) -> str:
        return f"Recording({len(self)} checkpoints, {self.n_rows} rows, loss={self.scoring.loss})"
