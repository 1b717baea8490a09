"""Recording a run while it trains."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from ..core.checks import Array
from ..core.links import Link
from ..core.online import RunningBlends
from ..core.parity import fold_scores, reproduces_log, scoring_like
from ..core.recorder import Checkpoint, Recorder, Shelf, merged
from ..core.recording import Recording
from ..core.stopping import Patience, Progress, for_metric
from ..core.weighting import Weighting
from ..frameworks.watcher import Watcher
from ..replay import Settings, prepare_test
from ..runs import Fold, OnlineRun, Run, lazy_test_margins
from .history import History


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
        first, logged = watcher.with_margins(self._capture(1)), None
        if watcher.follows_log:
            logged = watcher.logged_score() * (watcher.metric.sign if watcher.metric else 1)
        parts = watcher.objective, watcher.metric, first.margins, watcher.targets
        self.scoring = scoring_like(watcher.reference, *parts)
        self._follows_log = watcher.follows_log and not self.scoring.replaced(watcher.metric)
        if (
            self._follows_log
            and logged is not None
            and watcher.reference is not None
            and first.exact
        ):
            folds = watcher.fold_targets()
            self._follows_log = reproduces_log(
                watcher.reference, self.scoring, first.margins, folds, logged
            )
        self._test_data = None
        if any(part is not None for part in test):
            self._test_data = prepare_test(watcher.trees()[0], *test)
        self._store: RunningBlends | Shelf = (
            self._new_blends()
            if online
            else Shelf.within(settings.memory_limit, first.margins.nbytes)
        )
        patience = for_metric(patience, self.scoring.guards_loss and self.scoring.loss.on_classes)
        self.recorder = Recorder(
            settings.schedule, Progress(patience), self._store, watcher.with_margins
        )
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
                watcher.with_margins(checkpoint).margins, watcher.targets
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
        recording.costs = recording.rounds * np.count_nonzero(self.watcher.shares)
        recording.inexact = np.array([not checkpoint.exact for checkpoint in checkpoints])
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
        checkpoints = merged(store.checkpoints + extras)
        if not checkpoints:
            raise ValueError(
                f"The run has reached round {self.recorder.progress.round}, which is before the "
                "first round of the schedule. Use esagg_callbacks.aggregate on the fitted model."
            )
        if isinstance(store, Shelf):
            checkpoints = _surviving(checkpoints, [trees.n_rounds for trees in models])
        folds = [
            Fold(
                trees,
                self.watcher.prefixes(trees, f, [c.state[f] for c in checkpoints]),
                self._test_data,
                share,
            )
            for f, (trees, share) in enumerate(zip(models, self.watcher.shares, strict=True))
        ]
        self._follow_clipping()
        exact: Any = None
        wanted = X_valid is not None or not all(checkpoint.exact for checkpoint in checkpoints)
        if wanted and (rows := self.watcher.validation_rows(X_valid)):
            exact = self._replayed(checkpoints, folds, rows)
        best_round = self.recorder.progress.best_round
        if isinstance(store, RunningBlends):
            if exact is not None:
                store, held, extras = self._new_blends(), {e.round for e in extras}, []
                for checkpoint in exact:
                    store.add(checkpoint, best_round)
                    extras += [checkpoint] if checkpoint.round in held else []
            blends = store.with_extras(extras, best_round)
            return OnlineRun(blends, extras, folds)
        return Run(self._recording(list(exact or checkpoints), lazy_test_margins(folds)), [folds])

    def _follow_clipping(self) -> None:
        """The frameworks cap a row's log loss near 35. If that has mattered, their value leads."""
        best, reference, scoring = self.recorder.best, self.watcher.reference, self.scoring
        if (
            not (best and reference and self._follows_log and scoring.loss.on_classes)
            or scoring.metric
        ):
            return
        margins = self.watcher.with_margins(best).margins
        ours = fold_scores(scoring, margins, self.watcher.fold_targets()).mean()
        if (
            ours > 1.001 * self.recorder.progress.best_score
            and scoring.loss_rows(margins, self.watcher.targets).max() > 34
        ):
            self.scoring = replace(scoring, metric=reference)
            if isinstance(self._store, RunningBlends):
                self._store.scoring = self.scoring

    def _replayed(
        self, checkpoints: list[Checkpoint], folds: list[Fold], rows: list[tuple[Any, Any]]
    ) -> Iterator[Checkpoint]:
        """The checkpoints with exact margins, predicted from the features one at a time."""
        pairs = zip(folds, rows, strict=True)
        staged = [
            fold.trees.staged(fold.trees.prepare(*each), fold.prefixes) for fold, each in pairs
        ]
        for checkpoint, *parts in zip(checkpoints, *staged, strict=True):
            margins = np.concatenate(parts)
            require_same_rows(
                margins, checkpoint.margins, self.scoring.link, len(self.watcher.targets)
            )
            yield checkpoint._replace(margins=margins, exact=True)


def require_same_rows(margins: Array, recorded: Array | None, link: Link, rows: int) -> None:
    if len(margins) != rows:
        raise ValueError(f"X_valid has {len(margins)} rows, but there were {rows} validation rows.")
    # Not exact: LightGBM scores binned rows as it trains, and may place a rare one apart.
    if recorded is not None and np.isfinite(recorded).all():
        with np.errstate(over="ignore"):
            reach = 1e-4 * np.ptp(link(recorded), axis=0)
            if np.isclose(link(margins), link(recorded), 1e-6, reach).mean() < 0.98:
                raise ValueError("X_valid does not hold the validation rows, in their order.")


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
