"""Recording a run while it trains, for frameworks that show their validation margins."""

import math
import weakref
from abc import abstractmethod
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np

from ..core.checkpoints.base import Checkpoints
from ..core.checkpoints.folds import FoldRows
from ..core.checkpoints.recorder import Checkpoint, Recorder, capacity_within, merged
from ..core.checkpoints.stopping import Progress, for_metric
from ..core.checks import Array
from ..core.loss import Metric, Objective, Targets
from ..core.loss.parity import fold_scores, reproduces_log, scoring_like
from ..core.loss.targets import join_targets
from ..core.loss.ties import ties_matter
from ..core.options import Options
from ..exceptions import UnsupportedError, warn
from ..model.run import Fold, Run
from ..operations.replay import prepare_test
from ..recording.online import OnlineStore, streaming_rule
from ..recording.public import Recording
from ..recording.stores import FullStore
from ..trees import Prefix, Trees, blend_mark
from .base import Callback
from .belonging import require_same_rows, with_labels_of
from .training_rows import TrainingRows


@dataclass(eq=False, repr=False, kw_only=True)
class LiveCallback(Callback):
    """A subclass's hooks call `_begin` after the first round, and `_step` after every round."""

    in_place: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.online:
            streaming_rule(self.weighting)
        self._name = ""  # of the validation set
        self._fold_targets: list[Targets] = []  # `cv` has several folds; any other run has one
        self._shares = [1.0]  # of each fold in the model
        self._fold_rows: FoldRows | None = None
        self._training_rows: list[TrainingRows] = []  # of each fold
        self._booster: weakref.ref[Any] | None = None  # which is being trained, or was
        self._running_losses: dict[int, float] = {}

    @abstractmethod
    def _round(self) -> int: ...

    @abstractmethod
    def _logged_score(self) -> float:
        """The framework's own value of the metric in this round, whichever way is better."""

    @abstractmethod
    def _scores(self) -> Array:
        """A copy of all folds' validation scores, on the scale on which the framework has them."""

    @abstractmethod
    def _states(self) -> list[Prefix]:
        """Each fold's rounds now; under DART also the scales that its trees have now."""

    @abstractmethod
    def _trees(self) -> list[Trees]:
        """Each fold's model with every round that is still to be had."""

    def _is_readable(self) -> bool:
        """Whether the framework still holds the validation scores."""
        return True

    def _with_margins(self, checkpoint: Checkpoint) -> Checkpoint:
        """From a checkpoint that holds what `_scores` gave."""
        return checkpoint

    def _validation_rows(self, X_valid: Any) -> list[tuple[Any, Any]] | None:
        """Each fold's validation features and offset, for a replay, if they are to be had."""
        return None

    def _rows_trained_on(self) -> list[TrainingRows]:
        """Of each fold, if the framework shows them."""
        return []

    def _capture(self) -> Checkpoint:
        return Checkpoint(self._round(), self._scores(), self._states())

    def _begin(
        self,
        objective: Objective,
        metric: Metric | None,
        follows_log: bool,
        reference: Metric | None,
    ) -> None:
        """`reference` is the framework's own evaluation of what it logs, if that is built in."""
        self._targets, first = join_targets(self._fold_targets), self._with_margins(self._capture())
        self._scoring = scoring = scoring_like(
            reference, objective, metric, first.margins, self._targets
        )
        self._follows_log, self._reference = follows_log and not scoring.replaced(metric), reference
        if self._follows_log and reference is not None and first.exact:
            self._follows_log = reproduces_log(
                reference, scoring, first.margins, self._fold_targets, self._logged_score()
            )
        self._test_data = None
        if self.X_test is not None or self.test_offset is not None:
            self._test_data = prepare_test(self._trees()[0], self.X_test, self.test_offset)
        self._store: OnlineStore | FullStore = (
            OnlineStore(self._targets, scoring, self.weighting)
            if self.online
            else FullStore(capacity_within(self._options.memory_limit, first.margins.nbytes))
        )
        self._progress = Progress(for_metric(self._patience, scoring.guards_probabilities))
        # The booster is left at the framework's own best round, however that breaks ties.
        self._sees_ties = self._follows_log and scoring.sees_ties(self._targets)
        self._logged = Progress(self._progress.patience) if self._sees_ties else self._progress
        self._recorder = Recorder(
            self._options.schedule, self._progress, self._store.add, self._with_margins
        )
        self._snapshot: tuple[int, Run] | None = None
        self._running_losses, self._steps = {}, 0
        self._training_rows = self._rows_trained_on() if self._guards_rows else []

    def _step(self) -> bool:
        """Take in the round that has just ended. True if it was a scheduled checkpoint."""
        self._check_cancelled()
        self._steps, models = self._steps + 1, cache(self._trees)
        for fold, rows in enumerate(self._training_rows):
            rows.after(self._steps, lambda: models()[fold])  # noqa: B023  # it is called at once
        self._snapshot, progress, capture = None, self._progress, cache(self._capture)
        if (best := progress.best_round) and not self._follows_log:
            other = self._scoring.instead_of_collapse(best, progress.round, self._targets)
            if other is not None:
                self._scoring, progress.best_score = other, np.inf
        score = np.nan
        if self._follows_log:
            score = self._logged_score()
        elif self._recorder.needs_scores:
            margins = self._with_margins(capture()).margins
            score = self._scoring.for_choosing().metric_value(margins, self._targets)
        if self._sees_ties:
            self._logged.update(self._round(), self._scoring.sign * score)
            margins = self._with_margins(capture()).margins
            if self._recorder.needs_scores and margins.ndim == 1:
                score = self._untied_score(margins, score)
        if scheduled := self._recorder.observe(self._round(), self._scoring.sign * score, capture):
            self._store.refresh(self._recorder)
            if self._logs_this_checkpoint():
                entry = self._entry(self._recording(self._recorder.extras), -1)
                self._log(
                    f"[{entry['round']}]\t{self._name or 'valid'}'s {self._scoring.loss}: "
                    f"{entry['loss']:g}\tblend: {entry['blend_loss']:g}"
                )
        return scheduled

    def _untied_score(self, margins: Array, logged: float) -> float:
        if not ties_matter(margins, self._targets):
            return logged
        return float(fold_scores(self._scoring.for_choosing(), margins, self._fold_targets).mean())

    def _hold_last(self) -> None:
        if self._is_readable():
            self._recorder.hold_last(self._round(), self._capture)

    def _recording(
        self, extras: list[Checkpoint], store: OnlineStore | FullStore | None = None
    ) -> Checkpoints:
        best_round = self._progress.best_round
        return (store or self._store).recording(extras, best_round, self._targets, self._scoring)

    def _finish(self) -> None:
        """Let go of the training data. If nothing can be kept, `aggregate` will say why."""
        with suppress(ValueError):
            run, booster = self.recorded_run(), self._booster
            self.__dict__ = {k: v for k, v in vars(self).items() if not k.startswith("_")}
            self.__post_init__()
            self._finished, self._booster = run, booster

    def recorded_run(self, fitted: Any = None, X_valid: Any = None) -> Run:
        # Checking a model writes out all its trees, and the run's very booster needs no check.
        is_own = self._booster is not None and fitted is self._booster()
        return super().recorded_run(None if is_own else fitted, X_valid)

    def _require_in_place(self, is_cv: bool, has_stopper: bool) -> None:
        if self.in_place and is_cv:
            raise UnsupportedError(
                "cv returns no one model, so in_place=True is not possible. Leave it out, and "
                "call the callback's aggregate."
            )
        if self.in_place and has_stopper:
            raise UnsupportedError(
                "With in_place=True the callback does the stopping, and the framework's own early "
                "stopping would cut the blend short. Remove that, and pass stop=Patience(rounds)."
            )

    def _final_blend(self) -> tuple[Any, str] | None:
        """The tapered trees and their mark. No failure here may cost the user the finished run."""
        self._finish()
        try:
            (member,) = self.aggregate().members
            pairs = zip(member.rounds.tolist(), member.weights.tolist(), strict=True)
            return member.tapered, blend_mark.write({r: weight for r, weight in pairs if weight})
        except Exception as error:
            warn(f"The model is left as early stopping leaves it, and is not the blend: {error}")
            return None

    def _read_run(self, fitted: Any, X_valid: Any) -> Run:
        """Looking changes nothing about how the run goes on."""
        if X_valid is not None or self._snapshot is None or self._snapshot[0] != self._round():
            self._snapshot = self._round(), self._take_snapshot(X_valid)
        return self._snapshot[1] if fitted is None else with_labels_of(fitted, self._snapshot[1])

    def _take_snapshot(self, X_valid: Any) -> Run:
        self._hold_last()
        store, extras, models = self._store, self._recorder.extras, self._trees()
        for fold, trained in enumerate(self._training_rows):
            models[fold] = models[fold].having(learned=trained.learned)
        if not (recorded := merged(store.checkpoints + extras)):
            raise ValueError(
                f"The run has reached round {self._progress.round}, which is before the "
                "first round of the schedule. Use esagg_callbacks.aggregate on the fitted model."
            )
        checkpoints = _surviving(recorded, [trees.n_rounds for trees in models])
        folds = [
            Fold.tested_on(self._test_data, trees, self._prefixes(trees, f, checkpoints), share)
            for f, (trees, share) in enumerate(zip(models, self._shares, strict=True))
        ]
        self._follow_clipping()
        wanted = X_valid is not None or not all(checkpoint.exact for checkpoint in checkpoints)
        if wanted and (rows := self._validation_rows(X_valid)):
            store, held, extras = store.emptied(), {extra.round for extra in extras}, []
            for checkpoint in self._replayed(checkpoints, folds, rows):
                store.add(checkpoint, self._progress.best_round)
                extras += [checkpoint] if checkpoint.round in held else []
        recording = self._recording(extras, store)
        if len(recording) > len(checkpoints):
            recording = recording.select(np.arange(len(checkpoints)))
        return Run.of(recording.having(fold_rows=self._fold_rows), folds)

    def _prefixes(self, trees: Trees, fold: int, checkpoints: list[Checkpoint]) -> list[Prefix]:
        states = [checkpoint.state[fold] for checkpoint in checkpoints]
        if states[0].scales is None:
            return [trees.prefix(state.rounds) for state in states]
        final: Any = self._states()[fold].scales
        return [state._replace(scales=state.scales / final[: state.rounds]) for state in states]

    def _follow_clipping(self) -> None:
        """The frameworks cap a row's log loss near 35. If that has mattered, their value leads."""
        best, scoring = self._recorder.best, self._scoring
        if best and self._follows_log and scoring.loss.traits.on_classes and not scoring.metric:
            margins = self._with_margins(best).margins
            ours = fold_scores(scoring, margins, self._fold_targets).mean()
            is_worse = ours > 1.001 * self._progress.best_score
            if is_worse and scoring.loss_rows(margins, self._targets).max() > 34:
                self._scoring = replace(scoring, metric=self._reference)

    def _replayed(
        self, checkpoints: list[Checkpoint], folds: list[Fold], rows: list[tuple[Any, Any]]
    ) -> Iterator[Checkpoint]:
        """The checkpoints with exact margins, predicted from the features one at a time."""
        pairs = zip(folds, rows, strict=True)
        staged = [f.trees.staged(f.trees.prepare(*each), f.prefixes) for f, each in pairs]
        for checkpoint, *parts in zip(checkpoints, *staged, strict=True):
            margins = np.concatenate(parts)
            require_same_rows(margins, checkpoint.margins, self._scoring.link, len(self._targets))
            yield checkpoint._replace(margins=margins, exact=True)

    def _entry(self, recording: Checkpoints, index: int) -> dict[str, float]:
        """Blending at every checkpoint has a cost, so it is done when asked for, and once."""
        index %= len(recording)
        round, known = int(recording.rounds[index]), self._running_losses
        if recording.running_losses is not None:
            known[round] = recording.running_losses[index]
        elif round not in known or index == len(recording) - 1:
            so_far, known[round] = recording.select(np.arange(index + 1)), math.inf
            if np.isfinite(recording.losses[: index + 1]).any():
                known[round] = so_far.loss_of(Options(self.weighting).weights(so_far))
        loss = float(recording.losses[index])
        return {"round": round, "loss": loss, "blend_loss": float(known[round])}

    def _history(self) -> list[dict[str, float]]:
        if self._summary is not None:
            return [dict(entry) for entry in self._summary["history"]]
        if self._finished is not None:
            recording = self._finished.recording
        elif self._started:
            self._hold_last()
            if not self._store.checkpoints + (extras := self._recorder.extras):
                return []
            recording = self._recording(extras)  # without the trees, which are dear to copy
        else:
            return []
        return [self._entry(recording, index) for index in range(len(recording))]

    @property
    def history(self) -> list[dict[str, float]]:
        """For each checkpoint so far: its `round`, its `loss` and the `blend_loss` up to it."""
        return self._history()

    @property
    def weights(self) -> Array:
        """The weights so far, aligned with `rounds`."""
        return self.aggregate().weights

    @property
    def rounds(self) -> Array:
        """The rounds of the checkpoints so far."""
        return self.aggregate().rounds if self._summary else self.recorded_run().recording.rounds

    @property
    def recording(self) -> Recording | None:
        """The checkpoints so far; None with `online=True`, and after pickling."""
        return None if self._summary else self.recorded_run().recording.public()


def _surviving(checkpoints: list[Checkpoint], fold_rounds: list[int]) -> list[Checkpoint]:
    def fits(states: list[Prefix]) -> bool:
        return all(each.rounds <= n for each, n in zip(states, fold_rounds, strict=True))

    kept = [checkpoint for checkpoint in checkpoints if fits(checkpoint.state)]
    if not kept:
        raise ValueError("Another callback has cut off the trees of every recorded round.")
    if len(kept) < len(checkpoints):
        warn(
            f"Another callback stopped the run, and the trees after round {kept[-1].round} are "
            "gone. Only the checkpoints up to there are blended."
        )
    return kept
