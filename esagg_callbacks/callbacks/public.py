"""The three callbacks: each framework's hooks, handed on to its watcher."""

from __future__ import annotations

import threading
from dataclasses import replace
from types import ModuleType
from typing import Any

from ..core.stopping import Progress, for_metric
from ..replay import about_test_rows, replay
from ..runs import Run
from .base import SHARED, Callback, LiveCallback
from .history import log


class LightGBMCallback(LiveCallback):
    """Takes the place of `lgb.early_stopping` in `lgb.train`, `lgb.cv` or an estimator's `fit`.

    Takes the options `schedule`, `stop`, `weighting`, `loss`, `metric`, `maximize`, `X_test`,
    `test_offset`, `valid_name`, `online`, `memory_limit` and `verbose`; see docs/api.md.
    """

    framework = "lightgbm"

    def _reset(self) -> None:
        super()._reset()
        self.order = 25  # after logging, and before early stopping, which would hide a round

    def __call__(self, env: Any) -> None:
        live = self._live
        self._check_cancelled()
        if env.iteration == env.begin_iteration:
            live = self._begin(self._load().LightGBMWatcher(env, self._wishes()))
        watcher: Any = live and live.watcher
        if live is None or watcher.model is not env.model:
            raise RuntimeError(SHARED)
        watcher.env = env
        scheduled, progress = self._step(live), live.recorder.progress
        if progress.waited == 0:
            watcher.note_best()
        stopping = live.recorder.should_stop or (
            progress.patience is not None and watcher.ends_run()
        )
        ending = stopping or watcher.another_may_stop()
        if ending or env.iteration == env.end_iteration - 1:
            live.hold_last()
        watcher.keep_trees(scheduled, ending)
        if stopping:
            self._log_stop(progress)
            watcher.stop(progress)


class XGBoostCallback(LiveCallback):
    """Takes the place of early stopping in `xgb.train`, `xgb.cv` or an estimator's `callbacks`.

    `valid` names the validation DMatrix, which is otherwise taken from `evals`. The other
    options are those of `LightGBMCallback`; see docs/api.md.
    """

    framework = "xgboost"

    def __init__(self, valid: Any = None, **options: Any) -> None:
        super().__init__(**options)
        self.valid = valid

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
        self._check_cancelled()
        if epoch == 0 and model is self._owner:
            live = self._begin(self._load().XGBoostWatcher(model, evals_log, self._wishes()))
        if live is None or model is not self._owner or model is not live.watcher.model:
            raise RuntimeError(SHARED)
        self._step(live)
        if live.recorder.should_stop:
            self._log_stop(live.recorder.progress)
            live.watcher.stop(live.recorder.progress)
        return live.recorder.should_stop

    def after_training(self, model: Any) -> Any:
        """`model` may have been cut by `save_best`; the watcher still holds the whole one."""
        live: Any = self._live
        if live is not None and live.watcher.model is self._owner:
            if live.watcher.current_round() > live.recorder.progress.round:
                self._step(live)  # a stopper listed before us hid the last round
            if self._patience is not None and not live.watcher.has_stopper:
                live.watcher.stop(live.recorder.progress)
            self._finished = self._finish()
            self._live = live if self._finished is None else None
        self._owner = None
        return model


class CatBoostCallback(Callback):
    """Stops a CatBoost `fit`; `aggregate()` then replays the checkpoints.

    `valid` is the Pool or the pair `(X, y)` that is given as `eval_set`. Train with
    `use_best_model=False`. The other options are those of `LightGBMCallback`, except `online`.
    """

    framework = "catboost"

    def __init__(self, valid: Any, **options: Any) -> None:
        if options.get("online"):
            raise ValueError("online=True is not possible: CatBoost shows a callback no margins.")
        super().__init__(**options)
        self._load().split_valid(valid)
        self.valid = valid

    def after_iteration(self, info: Any) -> bool:
        self._check_cancelled()
        if info.iteration == 1 or self._live is None:
            if self.valid is None:
                raise ValueError(
                    "Pickling has left out this callback's validation set: make a new one."
                )
            watcher = self._load().CatBoostWatcher(info, self._wishes())
            if self.X_test is not None:
                with about_test_rows():
                    watcher.check_test(self.X_test, self.test_offset)
            self._reset()
            self._owner, self._live = (
                threading.get_ident(),
                (watcher, Progress(for_metric(self._patience, watcher.guards_probabilities))),
            )
            self._recorded_score: float | None = None
        elif (self._owner, self._live[0].iteration + 1) != (threading.get_ident(), info.iteration):
            raise RuntimeError(SHARED)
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
        fitted = self._live[0].estimator.value if fitted is None else fitted
        if fitted is None:
            raise ValueError("The model was not pickled with the callback: call aggregate(model).")
        valid = self.valid if X_valid is None else X_valid
        if valid is None:
            raise ValueError("A Pool does not survive pickling. Pass it again, as X_valid=.")
        watcher = self._live[0]
        trees, X, (y, sample_weight, group, offset) = watcher.finish(
            fitted, valid, X_valid is not None
        )
        targets, test = trees.targets(X, y, sample_weight, group), (self.X_test, self.test_offset)
        settings = replace(self._settings, metric=watcher.metric)
        pool = watcher.pool.value if X_valid is None else None
        logged_scores = watcher.logged_scores(trees.n_rounds)
        run = replay(trees, X, targets, offset, settings, test, logged_scores, pool)
        if watcher.follows_log or X_valid is not None or fitted is not watcher.estimator.value:
            watcher.require_logged(run.paths[0][0].trees, X, offset, targets)
        return run
