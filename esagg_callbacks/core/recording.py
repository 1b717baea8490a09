"""Validation predictions along a path, with the labels that judge them."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from . import archive, sums
from .candidates import Candidates
from .checks import Array, flat_column, shares
from .links import Link
from .losses import parse_loss
from .metrics import parse_metric
from .recording_input import are_numbered, as_checkpoints, check_scale
from .scoring import Scoring
from .stopping import Progress, StopLike, parse_stop
from .targets import Targets, make_targets
from .weighting import Recipe, Weighting

if TYPE_CHECKING:
    from ..reporting.report import Report


# A function is called when they are first needed, so that they take no memory until then.
TestMargins: TypeAlias = Sequence[Array] | Callable[[], Sequence[Array] | None] | None


class Recording(Candidates):
    """Predictions for the validation rows at each step of a path of growing complexity.

    Parameters
    ----------
    predictions : array of shape (checkpoints, rows) or (checkpoints, rows, classes), or None
        Simplest model first. None starts an empty recording, to be filled with `add`.
    y : array of shape (rows,) or (rows, outputs)
        Class labels may be of any type; columns of predictions follow their sorted order.
    loss, metric, maximize, sample_weight, group
        As everywhere; see docs/api.md.
    steps : array of shape (checkpoints,), optional
        What each checkpoint is called: an epoch, a depth, a penalty. May rise or fall.
    test_predictions : array, optional
        Like `predictions`, for test rows. They never influence the weights.
    raw : bool, optional
        Predictions are margins (logits, log means) unless this is False. It must be given
        where they look like probabilities.
    stop : "auto", Patience or None
        The rule by which `add` says that the path has gone far enough.
    """

    cut_short = False  # early stopping has removed the trees after the last checkpoint

    def __init__(
        self,
        predictions: Any,
        y: Any,
        *,
        loss: Any = "squared_error",
        metric: Any = None,
        maximize: bool | None = None,
        sample_weight: Any = None,
        group: Any = None,
        steps: Any = None,
        test_predictions: Any = None,
        raw: bool | None = None,
        stop: StopLike = "auto",
    ) -> None:
        parsed, labels = parse_loss(loss), flat_column(y)
        classes = None
        if parsed.on_classes and labels.ndim == 1 and not are_numbered(labels, predictions):
            classes = np.unique(labels)
        censored = parsed.name.startswith("aft")
        targets = make_targets(
            labels,
            sample_weight,
            group,
            classes=classes,
            censored=censored,
            gaps=parsed.allows_gaps,
        )
        scoring = Scoring(parsed, Link(parsed.link or "identity"), parse_metric(metric, maximize))
        self._set([], [], targets, scoring, None, classes)
        self._raw, self._progress = raw, Progress(parse_stop(stop))
        if predictions is None:
            return
        margins = as_checkpoints(predictions, "predictions")
        tests = (
            None
            if test_predictions is None
            else as_checkpoints(test_predictions, "test_predictions")
        )
        steps = np.arange(1, len(margins) + 1) if steps is None else steps
        self._extend(margins, steps, tests)

    def _set(
        self,
        margins: Sequence[Array],
        steps: Any,
        targets: Targets,
        scoring: Scoring,
        test_margins: TestMargins,
        classes: Array | None,
    ) -> None:
        self.margins, self.steps = list(margins), np.asarray(steps)
        self._tests = test_margins
        self.targets, self.scoring, self.classes = targets, scoring, classes
        self.n_rows = len(targets)
        counted = self.steps.dtype.kind in "iu" and (np.diff(self.steps, prepend=0) > 0).all()
        self.rounds = self.costs = self.steps if counted else np.arange(1, len(margins) + 1)
        self.paths = np.zeros(len(margins), dtype=int)

    @classmethod
    def of(
        cls,
        margins: Sequence[Array],
        rounds: Any,
        targets: Targets,
        scoring: Scoring,
        test_margins: TestMargins = None,
        classes: Array | None = None,
    ) -> Recording:
        """A recording of parts that have been checked already."""
        recording = cls.__new__(cls)
        recording._set(margins, rounds, targets, scoring, test_margins, classes)
        recording._raw, recording._progress = True, Progress(None)
        return recording

    @classmethod
    def joined(cls, parts: Sequence[Recording], scoring: Scoring) -> Recording:
        """The checkpoints of recordings that share their rows, each part on paths of its own."""

        def tests() -> list[Array] | None:
            shapes = {part.test_margins and part.test_margins[0].shape for part in parts}
            if len(shapes) > 1 or None in shapes:
                return None
            return [margins for part in parts for margins in part.test_margins or []]

        classes = next((part.classes for part in parts if part.classes is not None), None)
        margins = [margins for part in parts for margins in part.margins]
        rounds = np.concatenate([part.rounds for part in parts])
        joined = cls.of(margins, rounds, parts[0].targets, scoring, tests, classes)
        joined.rounds, joined.costs = rounds, np.concatenate([part.costs for part in parts])
        starts = np.cumsum([0] + [part.paths.max() + 1 for part in parts[:-1]])
        joined.paths = np.concatenate([p.paths + s for p, s in zip(parts, starts, strict=True)])
        joined.inexact = np.concatenate(
            [np.zeros(len(part), bool) if part.inexact is None else part.inexact for part in parts]
        )
        if all(part._losses is not None and part.scoring.loss == scoring.loss for part in parts):
            joined._losses = np.concatenate([part.losses for part in parts])
        return joined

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
                several = "sigmoid" if scoring.loss.name == "one_vs_all" else "softmax"
                scoring = replace(scoring, link=Link(several))
            scoring = Scoring.checked(
                scoring.loss, scoring.link, scoring.metric, first, self.targets
            )
            check_scale(margins, scoring.link, self._raw)
            if self.classes is not None and len(self.classes) != (*first.shape, 2)[1]:
                raise ValueError(f"The predictions do not fit y's {len(self.classes)} classes.")
        if any(values.shape != first.shape for values in margins):
            raise ValueError(f"Every checkpoint's predictions must have shape {first.shape}.")
        if tests is not None:
            shape = (len((self.test_margins or tests)[0]), *first.shape[1:])
            if not shape[0] or any(values.shape != shape for values in tests):
                raise ValueError(f"Every checkpoint's test_predictions must have shape {shape}.")
        if self._raw is False:
            margins = [scoring.link.inverse(values.astype(float)) for values in margins]
            tests = tests and [scoring.link.inverse(values.astype(float)) for values in tests]
        tests = tests and (self.test_margins or []) + tests
        if self.inexact is not None:
            self.inexact = np.r_[self.inexact, np.zeros(len(margins), bool)]
        self._set(self.margins + margins, steps, self.targets, scoring, tests, self.classes)
        for name, measure in (("_losses", "losses"), ("_scores", "scores")):
            if (known := getattr(self, name)) is not None:
                added = Recording.of(margins, range(len(margins)), self.targets, scoring)
                setattr(self, name, np.concatenate([known, getattr(added, measure)]))

    def add(
        self, predictions: Any, *, step: float | None = None, test_predictions: Any = None
    ) -> bool:
        """Record the next step of the path. Returns True once `stop` says to go no further."""

        def copied(values: Any) -> list[Array]:  # training loops reuse their buffers
            return as_checkpoints([np.array(values)], "predictions")

        tests = None if test_predictions is None else copied(test_predictions)
        self._extend(copied(predictions), [len(self) + 1 if step is None else step], tests)
        for index in range(self._progress.round, len(self)):
            self._progress.update(index + 1, self.scores[index])
        return self._progress.exhausted

    @property
    def predictions(self) -> Array:
        """The validation margins as one array of shape (checkpoints, rows[, outputs])."""
        return np.array(self.margins)

    @property
    def test_margins(self) -> list[Array] | None:
        if callable(self._tests):
            self._tests = self._tests()
        return None if self._tests is None else list(self._tests)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_tests": self.test_margins}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update({"_tests": state.pop("test_margins", None)} | state)

    def __copy__(self) -> Recording:
        copied = object.__new__(type(self))
        vars(copied).update(vars(self))
        return copied

    def _derive_tests(self, change: Callable[[list[Array]], list[Array]]) -> None:
        source = copy.copy(self)
        self._tests = lambda: source.test_margins and change(source.test_margins)

    @property
    def test_predictions(self) -> Array | None:
        return None if self.test_margins is None else np.array(self.test_margins)

    @property
    def y(self) -> Array:
        return self.targets.y

    def _recipe(self, weighting: Weighting, start: float | None, max_rounds: int | None) -> Recipe:
        if not len(self):
            raise ValueError("The recording is empty: add() a step first.")
        if start is None or np.array_equal(self.rounds, self.steps):
            return Recipe(weighting, start, max_rounds)  # type: ignore[arg-type]
        reached = self.steps <= start if self.steps[0] > self.steps[-1] else self.steps >= start
        if not reached.any():
            raise ValueError(f"start={start} is past the last step, {self.steps[-1]}.")
        return Recipe(weighting, int(self.rounds[reached][0]), max_rounds)

    def weights(
        self,
        weighting: Weighting = "auto",
        *,
        start: float | None = None,
        max_rounds: int | None = None,
    ) -> Array:
        """One non-negative weight per checkpoint, summing to 1. Steps before `start` get none."""
        return self._recipe(weighting, start, max_rounds).weights(self)

    def blend(self, weights: Any, *, test: bool = False, raw: bool = False) -> Array:
        """The weighted predictions for the validation rows, or for the test rows."""
        margins = self.test_margins if test else self.margins
        if margins is None:
            raise ValueError("This recording holds no test_predictions.")
        blended = sums.blend(margins, shares("weights", weights, len(self)))
        return blended if raw else self.scoring.link(blended)

    def report(
        self,
        y_test: Any = None,
        *,
        weighting: Weighting = "auto",
        start: float | None = None,
        sample_weight: Any = None,
        group: Any = None,
    ) -> Report:
        """Compare and diagnose the blend. `sample_weight` and `group` describe the test rows."""
        from ..reporting.comparison import Fit
        from ..reporting.report import Report

        recipe = self._recipe(weighting, start, None)
        return Report([Fit(self, recipe.weights(self), recipe)], y_test, sample_weight, group)

    def total(self, term: Callable[..., Array], *args: Any) -> Array:
        return term(sums.Block(self.margins, self.targets, self.scoring), *args)

    def _keep(self, indices: Array) -> None:
        self.steps = self.steps[indices]
        self.margins = [self.margins[k] for k in indices]
        self._derive_tests(lambda tests: [tests[k] for k in indices])

    def on_responses(self) -> Recording:
        converted, link = super().on_responses(), self.scoring.link
        converted.margins = [link(margins.astype(float)) for margins in self.margins]
        converted._derive_tests(lambda tests: list(map(link, tests)))
        return converted

    def with_rows(self, margins: list[Array], targets: Targets) -> Recording:
        """The same checkpoints on other rows."""
        other = copy.copy(self)
        other.margins, other.targets, other.n_rows = margins, targets, len(targets)
        other.scoring, other._tests = self.scoring.for_other_rows(), None
        other._losses = other._scores = None
        return other

    def take(self, rows: Array) -> Recording:
        return self.with_rows([margins[rows] for margins in self.margins], self.targets.take(rows))

    def folds(self, count: int = 5) -> Iterator[tuple[Recording, Recording, Array]]:
        """(fitting rows, held-out rows, their positions), keeping each query whole."""
        units = np.arange(self.n_rows) if self.targets.group is None else self.targets.group
        if units.max() < 1:
            raise ValueError("Cross-fitting needs at least two validation rows or queries.")
        fold = (np.random.default_rng(0).permutation(units.max() + 1) % count)[units]
        for number in np.unique(fold):
            held_out = np.flatnonzero(fold == number)
            yield self.take(np.flatnonzero(fold != number)), self.take(held_out), held_out

    def save(self, path: archive.PathLike) -> None:
        """Write one file of arrays and JSON. It holds the validation labels."""
        from .recording_file import save_recording

        save_recording(self, path)

    @classmethod
    def load(
        cls,
        path: archive.PathLike,
        *,
        loss: Any = None,
        metric: Any = None,
        maximize: bool | None = None,
        max_bytes: int = 4 * archive.MAX_BYTES,
    ) -> Recording:
        """Read a saved recording. A `loss` or `metric` that was a function must be given again."""
        from .recording_file import load_recording

        return load_recording(path, loss, parse_metric(metric, maximize), max_bytes)

    def __repr__(self) -> str:
        return f"Recording({len(self)} checkpoints, {self.n_rows} rows, loss={self.scoring.loss})"
