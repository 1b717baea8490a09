"""What the three callbacks share. Each imports its framework when it is made, not before."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Sequence
from types import ModuleType
from typing import Any, ClassVar, TypeVar

from ..booster import AggregatedBooster
from ..core.candidates import Candidates
from ..core.checks import Array, positive_int
from ..core.metrics import parse_metric
from ..core.online import streaming_rule
from ..core.recorder import MEMORY_LIMIT
from ..core.schedules import ScheduleLike
from ..core.stopping import Progress, StopLike, parse_stop
from ..core.weighting import Recipe, Weighting
from ..exceptions import NotTrainedError
from ..frameworks import FRAMEWORKS, load_framework
from ..frameworks.watcher import Transient, Wishes
from ..replay import Settings
from ..runs import Fold, OnlineRun, Run
from .history import History, log
from .live import LiveRun, require_same_rows
from .summary import Summary, require_own_model

C = TypeVar("C", bound="Callback")

SHARED = "This callback is in use by another training run. Give each run a callback of its own."
_UNUSED = (
    "There is nothing to aggregate yet: train with this callback in callbacks=[...] first. If "
    "the estimator was cloned, so was the callback: use the fitted estimator's own. After "
    "distributed training, use esagg_callbacks.dask.aggregate."
)


class Callback:
    framework: ClassVar[str]
    valid: Any = None
    _cancelled: Sequence[bool] = ()  # an estimator fills this to end a run in another thread
    _summary: Summary | None = None  # all that a pickle keeps of the run

    def __init__(
        self,
        *,
        schedule: ScheduleLike = None,
        stop: StopLike = "auto",
        weighting: Weighting = "auto",
        loss: Any = None,
        metric: Any = None,
        maximize: bool | None = None,
        X_test: Any = None,
        test_offset: Any = None,
        valid_name: str | None = None,
        online: bool = False,
        memory_limit: int = MEMORY_LIMIT,
        verbose: bool | int = False,
    ) -> None:
        self._load()
        self._settings = Settings.parse(schedule, loss, metric, maximize, memory_limit)
        self._patience = parse_stop(stop)
        self.weighting = Recipe(weighting).weighting
        if online:
            streaming_rule(weighting)
        self.verbose = verbose if verbose in (False, True) else positive_int("verbose", verbose)
        self.valid_name, self.online = valid_name, online
        self.X_test, self.test_offset, self._maximize = X_test, test_offset, maximize
        self._reset()

    def _load(self) -> ModuleType:
        return load_framework(self.framework)

    def _reset(self) -> None:
        self._owner: Any = None  # the run that is allowed to call
        self._live: Any = None
        self._finished: Run | OnlineRun | None = None
        self._checkpoints_seen, self._summary = 0, None

    def _check_cancelled(self) -> None:
        if self._cancelled:
            raise KeyboardInterrupt

    def _wishes(self) -> Wishes:
        loss, metric, stops = self._settings.loss, self._settings.metric, self._patience is not None
        return Wishes(self.valid, self.valid_name, loss, metric, self._maximize, stops, self)

    def _logs_this_checkpoint(self) -> bool:
        self._checkpoints_seen += 1
        return bool(self.verbose) and (self._checkpoints_seen - 1) % self.verbose == 0

    def _log_stop(self, progress: Progress) -> None:
        if self.verbose:
            log(f"Stopping at round {progress.round}; the best was {progress.best_round}")

    def _run(self, fitted: Any, X_valid: Any) -> Run | OnlineRun:
        raise NotImplementedError

    def aggregate(
        self,
        fitted: Any = None,
        *,
        weighting: Weighting | None = None,
        start: int | None = None,
        max_rounds: int | None = None,
        blend: str = "margin",
        loss: Any = None,
        metric: Any = None,
        maximize: bool | None = None,
        X_valid: Any = None,
        y_valid: Any = None,
    ) -> AggregatedBooster:
        """Weight the checkpoints. May be called again with other options, without retraining.

        Parameters
        ----------
        fitted : optional
            The trained model. It is only checked against the recorded run.
        weighting, start, max_rounds, blend, loss, metric, maximize
            See docs/api.md. Those that the callback also takes default to what it was given.
        X_valid, y_valid : optional
            The validation rows. The features make saturated margins exact. A pickled callback
            needs both for anything but its default aggregate.
        """
        recipe = Recipe(
            self.weighting if weighting is None else weighting, start, max_rounds, blend
        )
        scoring = loss, parse_metric(metric, maximize)
        if self._summary is not None:
            return self._summary.aggregate(fitted, recipe, *scoring, X_valid, y_valid)
        if self._live is None and self._finished is None:
            raise NotTrainedError(_UNUSED)
        return self._run(fitted, X_valid).rescored(*scoring).aggregate(recipe)

    def _summarised(self) -> Summary | None:
        if self._live is None and self._finished is None:
            return self._summary
        try:
            return Summary.of(
                self._run(None, None), Recipe(self.weighting), getattr(self, "history", [])
            )
        except ValueError as error:  # which must not keep the user's model from being pickled
            return Summary(Recipe(self.weighting), failure=str(error))

    def __sklearn_clone__(self: C) -> C:
        fresh = object.__new__(type(self))
        vars(fresh).update(vars(self))
        fresh._reset()
        return fresh

    def __deepcopy__(self: C, memo: dict[int, Any]) -> C:
        """Unlike a pickle, a copy shares the rows and the recording, which nothing changes."""
        copied = self.__sklearn_clone__()
        copied._summary, copied._finished = self._summary, self._finished
        if self._live is not None:
            self._lend_run(copied)
        return copied

    def _lend_run(self, copied: Any) -> None:
        copied._live = copy.deepcopy(self._live)

    def __getstate__(self) -> dict[str, Any]:
        state = vars(self.__sklearn_clone__()) | {"_summary": self._summarised(), "_cancelled": ()}
        if state["_summary"] is not None:
            return state | dict.fromkeys(("valid", "X_test", "test_offset"))
        for name in ("valid", "X_test"):
            if type(state.get(name)).__module__.partition(".")[0] in FRAMEWORKS:
                state[name] = None
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update({k: v.value if isinstance(v, Transient) else v for k, v in state.items()})
        self._load()

    def __repr__(self) -> str:
        options = f"schedule={self._settings.schedule}, stop={self._patience}"
        return f"{type(self).__name__}({options}, weighting={self.weighting!r})"


class LiveCallback(Callback):
    """For frameworks that show their validation margins while they train."""

    _live: LiveRun | None

    def _reset(self) -> None:
        super()._reset()
        self._history = History(self.weighting)

    def _begin(self, watcher: Any) -> LiveRun:
        test = self.X_test, self.test_offset
        live = LiveRun(watcher, self._settings, self._patience, self.weighting, self.online, test)
        self._live, self._finished, self._history = live, None, live.history
        self._checkpoints_seen, self._summary = 0, None
        return live

    def _step(self, live: LiveRun) -> bool:
        scheduled = live.step()
        if scheduled and self._logs_this_checkpoint():
            entry, name = live.newest_entry(), live.watcher.valid_name or "valid"
            log(
                f"[{entry['round']}]\t{name}'s {live.scoring.loss}: {entry['loss']:g}"
                f"\tblend: {entry['blend_loss']:g}"
            )
        return scheduled

    def _run(self, fitted: Any = None, X_valid: Any = None) -> Run | OnlineRun:
        run = self._finished if self._live is None else self._live.snapshot(X_valid)
        if run is None:
            raise NotTrainedError(_UNUSED)
        folds = run.paths[0] if isinstance(run, Run) else run.folds
        if self._live is None and X_valid is not None and len(folds) == 1:
            _require_validation_rows(run, folds[0], X_valid)
        if fitted is None:
            return run
        require_own_model(fitted, folds[0].trees)
        labels = getattr(fitted, "classes_", None)
        return run if labels is None else run.labelled(labels)

    def _lend_run(self, copied: Any) -> None:
        copied._finished = self._finish()

    def _finish(self) -> Run | OnlineRun | None:
        """What outlives the training data. If there is nothing, `aggregate` will say why."""
        with contextlib.suppress(ValueError):
            return self._run()
        return None

    @property
    def weights(self) -> Array:
        """The weights so far, aligned with `rounds`."""
        return self.aggregate().weights

    @property
    def rounds(self) -> Array:
        if self._summary is not None:
            return self.aggregate().rounds
        run = self._run()
        return run.recording.rounds if isinstance(run, Run) else run.rounds

    @property
    def recording(self) -> Candidates | None:
        """The checkpoints so far; None with `online=True`, and after pickling."""
        run = None if self._summary else self._run()
        return run.recording if isinstance(run, Run) else None

    @property
    def history(self) -> list[dict[str, float]]:
        """For each checkpoint so far: its `round`, its `loss` and the `blend_loss` up to it."""
        if self._summary is not None:
            return [dict(entry) for entry in self._summary.history]
        if self._live is not None:
            return self._history.of(self._live.so_far())
        if (run := self._finished) is None:
            return []
        return self._history.of(run.recording if isinstance(run, Run) else run.blends)


def _require_validation_rows(run: Run | OnlineRun, fold: Fold, X: Any) -> None:
    """For a run that is over, and whose margins were exact. Its offsets are not kept."""
    if fold.trees.facts.needs_offset and fold.trees.carried(X).offset is None:
        return
    recording: Any = run.recording if isinstance(run, Run) else run.blends
    recorded = recording.margins[0] if isinstance(run, Run) else recording.checkpoints[0].margins
    margins = next(fold.trees.staged(fold.trees.prepare(X, None), fold.prefixes[:1]))
    require_same_rows(margins, recorded, recording.scoring.link, len(recording.targets))
