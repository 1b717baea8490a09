"""Recording a run while it trains."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np

from ..core.online import RunningBlends
from ..core.recorder import Checkpoint, Recorder, Shelf, merged
from ..core.recording import Recording
from ..core.scoring import Scoring
from ..core.stopping import Patience, Progress
from ..core.weighting import Weighting
from ..frameworks.watcher import Transient, Watcher
from ..replay import Settings, prepare_test
from ..runs import Fold, OnlineRun, Run, mean_test_margins
from .history import History
from .saturation import Saturation


class LiveRun:
    """Made after the first round, which is when bad input is refused."""

    def __init__(
        self,
        watcher: Watcher,
        settings: Settings,
        patience: Patience | None,
        weighting: Weighting,
        online: bool,
        test: tuple[Any, Any],
    ) -> None:
        self.watcher, self._weighting = watcher, weighting
        objective, targets = watcher.objective, watcher.targets
        assert objective.loss is not None
        first = watcher.to_margins(self._capture(1).margins)
        self.scoring = Scoring.checked(
            objective.loss, objective.link, watcher.metric, first, targets
        )
        self._follows_log = watcher.follows_log and not self.scoring.replaced(watcher.metric)
        self._test_data, test_bytes = None, 0
        if any(part is not None for part in test):
            self._test_data, test_bytes = prepare_test(watcher.trees()[0], *test)
        folds = len(watcher.states())
        size = first.nbytes + test_bytes * (folds + (folds > 1))
        self._store: RunningBlends | Shelf = (
            self._new_blends() if online else Shelf.within(settings.memory_limit, size)
        )
        self._saturation = noting = Saturation(watcher, self._store)
        self.recorder = Recorder(settings.schedule, Progress(patience), noting, watcher.to_margins)
        self.history = History(weighting)
        self._snapshot: tuple[int, Run | OnlineRun] | None = None

    def _new_blends(self) -> RunningBlends:
        return RunningBlends(self.watcher.targets, self.scoring, self._weighting)

    def _capture(self, round: int) -> Checkpoint:
        return Checkpoint(round, self.watcher.capture(), self.watcher.states())

    def step(self) -> bool:
        """Take in the round that has just ended. True if it was a scheduled checkpoint."""
        watcher, round = self.watcher, self.watcher.current_round()
        self._snapshot = None
        self._avoid_collapse()
        if self._follows_log or not self.recorder.needs_scores:
            score = watcher.logged_score() if self._follows_log else np.nan
            scheduled = self.recorder.observe(round, score, lambda: self._capture(round))
        else:
            checkpoint = self._capture(round)
            value = self.scoring.metric_value(
                watcher.to_margins(checkpoint.margins), watcher.targets
            )
            scheduled = self.recorder.observe(round, self.scoring.sign * value, lambda: checkpoint)
        if scheduled and isinstance(self._store, RunningBlends) and self._store.restack_is_due():
            self._store.restack(self.recorder.extras)
        return scheduled

    def _avoid_collapse(self) -> None:
        progress, targets = self.recorder.progress, self.watcher.targets
        if not progress.best_round or self._follows_log:
            return
        if scoring := self.scoring.instead_of_collapse(
            progress.best_round, progress.round, targets
        ):
            self.scoring, progress.best_score = scoring, np.inf
            if isinstance(self._store, RunningBlends):
                self._store.scoring = scoring

    def hold_last(self) -> None:
        if self.watcher.is_readable():
            round = self.watcher.current_round()
            self.recorder.hold_last(round, lambda: self._capture(round))

    def _recording(self, checkpoints: list[Checkpoint], tests: Any = None) -> Recording:
        margins, rounds = [c.margins for c in checkpoints], [c.round for c in checkpoints]
        recording = Recording.of(margins, rounds, self.watcher.targets, self.scoring, tests)
        recording.classes = self.watcher.labels
        recording.costs = recording.rounds * len(checkpoints[0].state)
        return recording

    def newest_entry(self) -> dict[str, float]:
        if isinstance(self._store, RunningBlends):
            return self.history.of(self._store)[-1]
        recording = self._recording(merged(self._store.checkpoints + self.recorder.extras))
        return self.history.entry(recording, len(recording) - 1)

    def so_far(self) -> Recording | RunningBlends | None:
        """The checkpoints without their trees, which is all that the history needs."""
        self.hold_last()
        extras, store = self.recorder.extras, self._store
        if not (checkpoints := merged(store.checkpoints + extras)):
            return None
        if isinstance(store, RunningBlends):
            return store.with_extras(extras, self.recorder.progress.best_round)
        return self._recording(checkpoints)

    def snapshot(self, X_valid: Any = None) -> Run | OnlineRun:
        """The run so far. Looking changes nothing about how it goes on."""
        round = self.watcher.current_round()
        if X_valid is not None or self._snapshot is None or self._snapshot[0] != round:
            self._snapshot = round, self._take_snapshot(X_valid)
        return self._snapshot[1]

    def _take_snapshot(self, X_valid: Any) -> Run | OnlineRun:
        self.hold_last()
        extras, store, models = self.recorder.extras, self._store, self.watcher.trees()
        for extra in extras:
            self._saturation.note(extra)
        checkpoints = merged(store.checkpoints + extras)
        if not checkpoints:
            raise ValueError(
                f"The run has reached round {self.recorder.progress.round}, which is before the "
                "first round of the schedule. Use esagg_callbacks.aggregate on the fitted model."
            )
        if isinstance(store, Shelf):
            checkpoints = _surviving(checkpoints, [trees.n_rounds for trees in models])
        folds = [
            Fold(trees, self.watcher.prefixes(trees, f, [c.state[f] for c in checkpoints]))
            for f, trees in enumerate(models)
        ]
        saturated = frozenset(self._saturation.rounds)
        exact: Any = None
        if (X_valid is not None or saturated) and (data := self.watcher.validation_data(X_valid)):
            exact, saturated = self._saturation.replayed(checkpoints, folds, data), frozenset()
        best_round = self.recorder.progress.best_round
        if isinstance(store, RunningBlends):
            if exact is not None:
                store, wanted, extras = self._new_blends(), {e.round for e in extras}, []
                for checkpoint in exact:
                    store.add(checkpoint, best_round)
                    extras += [checkpoint] if checkpoint.round in wanted else []
            blends = store.with_extras(extras, best_round)
            return OnlineRun(blends, extras, folds, Transient(self._test_data), saturated)
        folds = [Fold.tested_on(self._test_data, fold.trees, fold.prefixes) for fold in folds]
        recording = self._recording(list(exact or checkpoints), mean_test_margins(folds))
        return Run(
            recording, [folds], self._saturation.further_out(recording) if saturated else None
        )


def _surviving(checkpoints: list[Checkpoint], fold_rounds: list[int]) -> list[Checkpoint]:
    kept = [
        checkpoint
        for checkpoint in checkpoints
        if all(s.rounds <= n for s, n in zip(checkpoint.state, fold_rounds, strict=True))
    ]
    if not kept:
        raise ValueError("Another callback has cut off the trees of every recorded round.")
    if len(kept) < len(checkpoints):
        warnings.warn(
            f"Another callback stopped the run, and the trees after round {kept[-1].round} are "
            "gone. Only the checkpoints up to there are blended.",
            stacklevel=2,
        )
    return kept
