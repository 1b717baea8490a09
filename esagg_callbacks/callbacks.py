"""The callbacks. They import their framework when they are made, not before."""

from __future__ import annotations

import contextlib
import threading
from dataclasses import replace
from types import ModuleType
from typing import Any, ClassVar, TypeVar

from .booster import AggregatedBooster
from .core.candidates import Candidates
from .core.checks import Array, positive_int
from .core.metrics import parse_metric
from .core.online import streaming_rule
from .core.recorder import MEMORY_LIMIT
from .core.schedules import ScheduleLike
from .core.stopping import Progress, StopLike, parse_stop
from .core.weighting import Recipe, Weighting
from .frameworks import FRAMEWORKS, load_framework
from .frameworks.watcher import Transient, Wishes
from .history import History, log
from .live import LiveRun
from .replay import Settings, about_test_rows, replay
from .runs import OnlineRun, Run

C = TypeVar("C", bound="_Callback")

_SHARED = "This callback is in use by another training run. Give each run a callback of its own."
_UNUSED = (
    "There is nothing to aggregate yet: train with this callback in callbacks=[...] first. If "
    "the estimator was cloned, so was the callback: use the fitted estimator's own."
)


class _Callback:
    framework: ClassVar[str]

    def __init__(
        self,
        valid: Any = None,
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
        self.valid, self.valid_name, self.online = valid, valid_name, online
        self.X_test, self.test_offset, self._maximize = X_test, test_offset, maximize
        self._reset()

    def _load(self) -> ModuleType:
        return load_framework(self.framework)

    def _reset(self) -> None:
        self._owner: Any = None  # the run that is allowed to call
        self._live: Any = None
        self._finished: Run | OnlineRun | None = None
        self._history = History(self.weighting)
        self._checkpoints_seen = 0

    def _wishes(self) -> Wishes:
        loss, metric, stops = self._settings.loss, self._settings.metric, self._patience is not None
        return Wishes(self.valid, self.valid_name, loss, metric, self._maximize, stops)

    def _logs_this_checkpoint(self) -> bool:
        self._checkpoints_seen += 1
        return bool(self.verbose) and (self._checkpoints_seen - 1) % self.verbose == 0

    def _log_stop(self, progress: Progress) -> None:
        if self.verbose:
            log(
                f"Stopping at round {progress.round}; the best single round is {progress.best_round}"
            )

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
    ) -> AggregatedBooster:
        """Weight the checkpoints. May be called again with other options, without retraining.

        Parameters
        ----------
        fitted : optional
            The trained model. CatBoost needs it. A LightGBM estimator supplies its class names.
        weighting, start, max_rounds, blend, loss, metric, maximize
            See docs/api.md. Those that the callback also takes default to what it was given.
        X_valid : optional
            The validation features, where an error message has asked for them.
        """
        recipe = Recipe(
            self.weighting if weighting is None else weighting, start, max_rounds, blend
        )
        if self._live is None and self._finished is None:
            raise ValueError(_UNUSED)
        run = self._run(fitted, X_valid)
        return run.rescored(loss, parse_metric(metric, maximize)).aggregate(recipe)

    def __sklearn_clone__(self: C) -> C:
        fresh = object.__new__(type(self))
        vars(fresh).update(vars(self))
        fresh._reset()
        return fresh

    def __getstate__(self) -> dict[str, Any]:
        state = vars(self) | {"_owner": None}
        for name in ("valid", "X_test"):
            if type(state[name]).__module__.partition(".")[0] in FRAMEWORKS:
                state[name] = Transient(state[name])
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update({k: v.value if isinstance(v, Transient) else v for k, v in state.items()})
        self._load()

    def __repr__(self) -> str:
        options = f"schedule={self._settings.schedule}, stop={self._patience}"
        return f"{type(self).__name__}({options}, weighting={self.weighting!r})"


class _RecordingCallback(_Callback):
    """For frameworks that show their validation margins while they train."""

    _live: LiveRun | None

    def _begin(self, watcher: Any) -> LiveRun:
        test = self.X_test, self.test_offset
        live = LiveRun(watcher, self._settings, self._patience, self.weighting, self.online, test)
        self._live, self._finished, self._history = live, None, live.history
        self._checkpoints_seen = 0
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
            raise ValueError(_UNUSED)
        if self._live is None and X_valid is not None and getattr(run, "further_out", None):
            raise ValueError("A copied callback cannot replay: use esagg_callbacks.aggregate.")
        labels = getattr(fitted, "classes_", None)
        return run if labels is None else run.labelled(labels)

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
        run = self._run()
        return run.recording.rounds if isinstance(run, Run) else run.rounds

    @property
    def recording(self) -> Candidates | None:
        """The checkpoints so far; None with `online=True`."""
        run = self._run()
        return run.recording if isinstance(run, Run) else None

    @property
    def history(self) -> list[dict[str, float]]:
        """For each checkpoint so far: its `round`, its `loss` and the `blend_loss` up to it."""
        run = self._finish()
        if isinstance(run, Run):
            return self._history.of_recording(run.recording)
        return [] if run is None else self._history.of_blends(run.blends)

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_live": None, "_finished": self._finish()}


class LightGBMCallback(_RecordingCallback):
    """Takes the place of `lgb.early_stopping` in `lgb.train`, `lgb.cv` or an estimator's `fit`.

    Takes the options `schedule`, `stop`, `weighting`, `loss`, `metric`, `maximize`, `X_test`,
    `test_offset`, `valid_name`, `online`, `memory_limit` and `verbose`; see docs/api.md.
    """

    framework = "lightgbm"

    def __init__(self, **options: Any) -> None:
        super().__init__(None, **options)
        self.order = 25  # after logging, and before early stopping, which would hide a round

    def __call__(self, env: Any) -> None:
        live = self._live
        if env.iteration == env.begin_iteration:
            live = self._begin(self._load().LightGBMWatcher(env, self._wishes()))
        watcher: Any = live and live.watcher
        if live is None or watcher.env.model is not env.model:
            raise RuntimeError(_SHARED)
        watcher.env = env
        scheduled, progress = self._step(live), live.recorder.progress
        if progress.waited == 0:
            watcher.note_best()
        stopping = live.recorder.should_stop
        ending = stopping or watcher.another_may_stop()
        if ending or env.iteration == env.end_iteration - 1:
            live.hold_last()
        watcher.keep_trees(scheduled, ending)
        if stopping:
            self._log_stop(progress)
            watcher.stop()


class XGBoostCallback(_RecordingCallback):
    """Takes the place of early stopping in `xgb.train`, `xgb.cv` or an estimator's `callbacks`.

    `valid` names the validation DMatrix, which is otherwise taken from `evals`. The other
    options are those of `LightGBMCallback`; see docs/api.md.
    """

    framework = "xgboost"

    def _load(self) -> ModuleType:
        module = super()._load()
        module.accept_as_callback(type(self))
        return module

    def before_training(self, model: Any) -> Any:
        self._load().XGBoostWatcher.refuse_distributed()
        self._owner = model
        return model

    def before_iteration(self, model: Any, epoch: int, evals_log: Any) -> bool:
        return False

    def after_iteration(self, model: Any, epoch: int, evals_log: Any) -> bool:
        live = self._live
        if model is not self._owner:
            raise RuntimeError(_SHARED)
        if epoch == 0:
            live = self._begin(self._load().XGBoostWatcher(model, evals_log, self._wishes()))
        if live is None or not live.watcher.watches(model):  # type: ignore[attr-defined]
            raise RuntimeError(_SHARED)
        self._step(live)
        progress = live.recorder.progress
        if live.recorder.should_stop:
            self._log_stop(progress)
            live.watcher.mark_best(max(progress.best_round, 1), progress.best_score)  # type: ignore[attr-defined]
        return live.recorder.should_stop

    def after_training(self, model: Any) -> Any:
        """`model` may have been cut by `save_best`; the watcher still holds the whole one."""
        live = self._live
        if live is not None and live.watcher.watches(self._owner):  # type: ignore[attr-defined]
            if live.watcher.current_round() > live.recorder.progress.round:
                self._step(live)  # a stopper listed before us hid the last round
            self._finished = self._finish()
            self._live = live if self._finished is None else None
        self._owner = None
        return model


class CatBoostCallback(_Callback):
    """Stops a CatBoost `fit`; `aggregate(model)` then replays the checkpoints.

    `valid` is the Pool or the pair `(X, y)` that is given as `eval_set`. Train with
    `use_best_model=False`. The other options are those of `LightGBMCallback`, except `online`.
    """

    framework = "catboost"

    def __init__(self, valid: Any, **options: Any) -> None:
        if options.get("online"):
            raise ValueError("online=True is not possible: CatBoost shows a callback no margins.")
        super().__init__(valid, **options)
        self._load().split_valid(valid)

    def after_iteration(self, info: Any) -> bool:
        if info.iteration == 1 or self._live is None:
            watcher = self._load().CatBoostWatcher(info, self._wishes())
            if self.X_test is not None:
                with about_test_rows():
                    watcher.check_test(self.X_test, self.test_offset)
            self._reset()
            self._owner, self._live = threading.get_ident(), (watcher, Progress(self._patience))
            self._recorded_score: float | None = None
        elif (self._owner, self._live[0].iteration + 1) != (threading.get_ident(), info.iteration):
            raise RuntimeError(_SHARED)
        watcher, progress = self._live
        if (score := watcher.observe(info)) is None:
            return True
        progress.update(watcher.rounds, score)
        if self.verbose and self._settings.schedule.is_due(
            watcher.rounds, score, self._recorded_score
        ):
            self._recorded_score = score
            if self._logs_this_checkpoint():
                name, value = watcher.logged(watcher.rounds)
                log(f"[{watcher.rounds}]\t{watcher.valid_name}'s {name}: {value:g}")
        if progress.exhausted:
            self._log_stop(progress)
        return not progress.exhausted

    def _run(self, fitted: Any, X_valid: Any) -> Run:
        if fitted is None:
            raise ValueError("CatBoost shows a callback no model. Pass it: aggregate(model).")
        valid = self.valid if X_valid is None else X_valid
        if valid is None:
            raise ValueError("A Pool does not survive pickling. Pass it again, as X_valid=.")
        watcher = self._live[0]
        trees, X, (y, sample_weight, group, offset) = watcher.finish(fitted, valid)
        targets, test = trees.targets(X, y, sample_weight, group), (self.X_test, self.test_offset)
        settings = replace(self._settings, metric=watcher.metric)
        return replay(
            trees, X, targets, offset, settings, test, watcher.logged_scores(trees.n_rounds)
        )
