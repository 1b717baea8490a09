"""What every callback is: its options, `aggregate`, and how it is cloned and pickled."""

from __future__ import annotations

import logging
import sys
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, fields
from typing import Any, ClassVar, TypeVar

from ..core.archive import VERSION, checked_state
from ..core.checkpoints.schedules import Listed, ScheduleLike
from ..core.checkpoints.stopping import Progress, StopLike, parse_stop
from ..core.checks import ArrayLike, Features, positive_int
from ..core.docstrings import documented
from ..core.loss import LossLike, MetricLike
from ..core.options import MEMORY_LIMIT, Blend, Options
from ..core.weights.rules import Weighting
from ..exceptions import NotTrainedError
from ..model.booster import AggregatedBooster, from_run
from ..model.run import Run
from ..trees.registry import framework_of, plugin_named
from .belonging import with_labels_of, with_validation_rows
from .summary import from_summary, summarise

C = TypeVar("C", bound="Callback")

SHARED = "This callback is in use by another training run. Give each run a callback of its own."
_UNUSED = (
    "There is nothing to aggregate yet: train with this callback in callbacks=[...] first. If "
    "the estimator was cloned, so was the callback: use the fitted estimator's own. After "
    "distributed training, use esagg_callbacks.dask.aggregate."
)
_LOGGER = logging.getLogger("esagg_callbacks")


@dataclass(eq=False, repr=False, kw_only=True)
class Callback(ABC):
    """A plug-in's subclass has the framework's hooks, and turns what they saw into a `Run`."""

    framework: ClassVar[str]
    schedule: ScheduleLike = None
    stop: StopLike = "auto"
    weighting: Weighting = "auto"
    loss: LossLike | None = None
    metric: MetricLike | None = None
    maximize: bool | None = None
    X_test: Features | None = None
    test_offset: ArrayLike | None = None
    valid_name: str | None = None
    online: bool = False
    memory_limit: int = MEMORY_LIMIT
    verbose: bool | int = False

    def __post_init__(self) -> None:
        """Check the options, and forget any run."""
        plugin_named(self.framework)
        judges = self.loss, self.metric, self.maximize
        self._options = Options.parse(
            self.weighting, None, None, "margin", *judges, self.schedule, self.memory_limit
        )
        self._patience = parse_stop(self.stop)
        if isinstance(listed := self._options.schedule, Listed):  # it may have been an iterator
            self.schedule = list(listed.rounds)
        if self.verbose not in (False, True):
            positive_int("verbose", self.verbose)
        self._cancelled: Sequence[bool] = ()
        self._guards_rows = True
        self._started, self._checkpoints_seen = False, 0
        self._finished: Run | None = None  # once the framework has nothing more to show
        self._summary: dict[str, Any] | None = None  # all that a pickle keeps of the run

    @contextmanager
    def _starting(self) -> Iterator[None]:
        """A run that is refused leaves the one before it as it was."""
        before = dict(vars(self))
        self._started, self._checkpoints_seen, self._finished, self._summary = True, 0, None, None
        try:
            yield
        except BaseException:
            self.__dict__ = before
            raise

    def serve_estimator(self, cancelled: Sequence[bool]) -> None:
        """Leave the rows to it, and end the run once `cancelled` is no longer empty.

        Ctrl-C does not reach the threads in which its members train.
        """
        self._cancelled, self._guards_rows = cancelled, False

    def _check_cancelled(self) -> None:
        if self._cancelled:
            raise KeyboardInterrupt

    def _logs_this_checkpoint(self) -> bool:
        self._checkpoints_seen += 1
        return bool(self.verbose) and (self._checkpoints_seen - 1) % self.verbose == 0

    def _log(self, message: str) -> None:
        """`verbose=` must show something, also where nobody has set up logging."""
        if _LOGGER.level == logging.NOTSET:
            _LOGGER.setLevel(logging.INFO)
        if _LOGGER.hasHandlers():
            _LOGGER.info(message)
        elif _LOGGER.isEnabledFor(logging.INFO):
            logging.StreamHandler(sys.stdout).handle(logging.makeLogRecord({"msg": message}))

    def _log_stop(self, progress: Progress) -> None:
        if self.verbose:
            self._log(f"Stopping at round {progress.round}; the best was {progress.best_round}")

    @abstractmethod
    def _read_run(self, fitted: Any, X_valid: Any) -> Run:
        """The run so far. `fitted` and `X_valid`, if given, must be checked to belong to it."""

    def recorded_run(self, fitted: Any = None, X_valid: Any = None) -> Run:
        if self._finished is None and not self._started:
            raise NotTrainedError(_UNUSED)
        if (run := self._finished) is None:
            return self._read_run(fitted, X_valid)
        if X_valid is not None:
            run = with_validation_rows(run, X_valid)
        return run if fitted is None else with_labels_of(fitted, run)

    @documented
    def aggregate(
        self,
        fitted: object = None,
        *,
        weighting: Weighting | None = None,
        start: int | None = None,
        max_rounds: int | None = None,
        blend: Blend = "margin",
        loss: LossLike | None = None,
        metric: MetricLike | None = None,
        maximize: bool | None = None,
        X_valid: Features | None = None,
        y_valid: ArrayLike | None = None,
    ) -> AggregatedBooster:
        """Weight the checkpoints. May be called again with other options, without retraining.

        Options that the callback also takes default to what it was given.

        Parameters
        ----------
        fitted
            The trained model. It is only checked against the recorded run.
        X_valid, y_valid
            The validation rows. The features make saturated margins exact. A pickled callback
            needs both for anything but its default aggregate.

        Returns
        -------
        AggregatedBooster

        Examples
        --------
        >>> callback.aggregate(weighting="best").weights.max().item()
        1.0
        """
        weighting = self.weighting if weighting is None else weighting
        options = Options.parse(weighting, start, max_rounds, blend, loss, metric, maximize)
        if self._summary is not None:
            is_default = options == Options(self.weighting)
            return from_summary(self._summary, options, is_default, fitted, X_valid, y_valid)
        run = self.recorded_run(fitted, X_valid).rescored(options.loss, options.metric)
        return from_run(run, options)

    def _history(self) -> list[dict[str, float]]:
        return []

    def _arguments(self) -> dict[str, Any]:
        return {each.name: getattr(self, each.name) for each in fields(self)}

    def _reset(self, arguments: Mapping[str, Any]) -> None:
        vars(self).update({each.name: arguments[each.name] for each in fields(self)})
        self.__post_init__()

    def __sklearn_clone__(self: C) -> C:
        fresh = object.__new__(type(self))
        fresh._reset(self._arguments())
        return fresh

    def __deepcopy__(self: C, memo: dict[int, Any]) -> C:
        """Unlike a pickle, a copy shares the rows and the recording, which nothing changes."""
        copied = self.__sklearn_clone__()
        copied._summary = self._summary
        with suppress(ValueError):
            copied._finished = None if self._summary else self.recorded_run()
        return copied

    def __getstate__(self) -> dict[str, Any]:
        summary, arguments = self._summary, self._arguments()
        if self._started or self._finished is not None:
            try:
                summary = summarise(self.recorded_run(), self.weighting, self._history())
            except ValueError as error:  # which must not keep the user's model from being pickled
                summary = {"failure": str(error), "history": []}
        arguments |= {"X_test": None, "test_offset": None}
        # An unused callback may be on its way to a worker, which needs its validation rows.
        if "valid" in arguments and (summary is not None or framework_of(arguments["valid"])):
            arguments["valid"] = None
        return {"version": VERSION, "arguments": arguments, "summary": summary}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._reset(checked_state(state)["arguments"])
        self._summary = state["summary"]

    def __repr__(self) -> str:
        shown = (f"{name}={getattr(self, name)!r}" for name in ("schedule", "stop", "weighting"))
        return f"{type(self).__name__}({', '.join(shown)})"
