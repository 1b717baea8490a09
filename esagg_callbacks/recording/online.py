"""Aggregation in constant memory: a few running averages in place of every checkpoint."""

from __future__ import annotations

import copy
import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from ..core.checkpoints.base import Checkpoints, finite_or_inf
from ..core.checkpoints.recorder import Checkpoint, Recorder
from ..core.checks import Array
from ..core.loss import Loss, Metric, Scoring, Targets
from ..core.loss.links import softmax
from ..core.options import Options
from ..core.weights.rules import Streaming, Weighting, parse_weighting

_AVERAGE_RATIO = 1.7  # an average covers the checkpoints from round t to this many times t
_AVERAGES = 5  # kept besides the first round
_REFRESH_RATIO = 1.1


def streaming_rule(weighting: Weighting) -> Streaming | None:
    """The fixed rule to follow, or None where the blend is chosen among the averages."""
    rule = parse_weighting(weighting)
    if weighting in ("auto", "best"):
        return None
    if isinstance(rule, Streaming) and not isinstance(getattr(rule, "eta", 0), str):
        return rule
    raise ValueError(
        f"online=True cannot use the weighting {weighting!r}, which needs every checkpoint at "
        "once. These stream: 'auto', 'best', 'uniform', 'ema', and Softmax with a numeric eta."
    )


class Average(NamedTuple):
    rounds: tuple[int, ...]
    margins: Array
    exact: bool = True

    @property
    def place(self) -> float:
        return math.log(self.rounds[0] * self.rounds[-1]) / 2


@dataclass
class OnlineStore:
    """Arrays here are replaced and never changed, so a shallow copy can run ahead."""

    targets: Targets
    scoring: Scoring
    weighting: Weighting
    checkpoints: list[Checkpoint] = field(default_factory=list)  # only the first with its margins
    losses: dict[int, float] = field(default_factory=dict)
    running_losses: dict[int, float] = field(default_factory=dict)
    averages: list[Average] = field(default_factory=list)
    blend: Array | None = None  # under a fixed rule
    log_total: float = -math.inf  # of that rule's weights
    refreshed: tuple[int, float] = (0, math.inf)  # the round, and the blend's loss in it

    def emptied(self) -> OnlineStore:
        return OnlineStore(self.targets, self.scoring, self.weighting)

    def add(self, checkpoint: Checkpoint, best_round: int) -> None:
        round, margins = checkpoint.round, checkpoint.margins.astype(float, copy=False)
        self.checkpoints.append(checkpoint._replace(margins=None if self.checkpoints else margins))
        loss = self.losses[round] = self.scoring.loss_value(margins, self.targets)
        rule = streaming_rule(self.weighting)
        if math.isfinite(loss) and rule is None and checkpoint.exact:
            self._add_to_averages(round, margins, best_round)
        elif math.isfinite(loss) and rule is not None:
            losses = np.array([value for _, value in sorted(self.losses.items())])
            log_weight = rule.log_weights(losses[np.isfinite(losses)])[-1]
            self.log_total = np.logaddexp(self.log_total, log_weight)
            before = margins if self.blend is None else self.blend
            self.blend = before + math.exp(log_weight - self.log_total) * (margins - before)
            self.refreshed = round, self.scoring.loss_value(self.blend, self.targets)
        self.running_losses[round] = self.refreshed[1]

    def _add_to_averages(self, round: int, margins: Array, best_round: int) -> None:
        averages = self.averages
        if len(averages) > 1 and round < averages[-1].rounds[0] * _AVERAGE_RATIO:
            rounds, mean, _ = averages.pop()
            averages.append(Average((*rounds, round), mean + (margins - mean) / (len(rounds) + 1)))
        else:
            averages.append(Average((round,), margins))
        if len(averages) > _AVERAGES + 1:
            distances = [abs(each.place - math.log(max(best_round, 1))) for each in averages[1:-1]]
            del averages[1 + int(np.argmax(distances))]

    def refresh(self, recorder: Recorder) -> None:
        """The blend's loss in the history is computed ever more rarely as the run grows."""
        round = self.checkpoints[-1].round
        if self.averages and round >= self.refreshed[0] * _REFRESH_RATIO:
            self.refreshed = round, self.choose(recorder.extras, Options(self.weighting))[1]
            self.running_losses[round] = self.refreshed[1]

    def choose(
        self, extras: list[Checkpoint], options: Options, folds: int = 1
    ) -> tuple[dict[int, float], float]:
        """Each round's weight in the best blend of the averages, and that blend's loss."""
        singles = [Average((extra.round,), extra.margins, extra.exact) for extra in extras]
        found = singles if self.weighting == "best" and singles else self.averages + singles
        found = [a for a in found if options.eligible(r := np.array(a.rounds), r * folds).all()]
        if not found:
            raise ValueError("No running blend lies between start and max_rounds.")
        found = sorted({each.rounds: each for each in found}.values(), key=lambda each: each.place)
        places = np.exp([each.place for each in found])
        blends = Checkpoints([each.margins for each in found], places, self.targets, self.scoring)
        blends = blends.having(inexact=np.array([not each.exact for each in found]))
        chosen = Options(self.weighting, blend=options.blend).weights(blends)
        weights: dict[int, float] = {}
        for each, share in zip(found, chosen, strict=True):
            for round in each.rounds:
                weights[round] = weights.get(round, 0) + share / len(each.rounds)
        return weights, blends.loss_of(chosen)

    def recording(
        self, extras: list[Checkpoint], best_round: int, targets: Targets, scoring: Scoring
    ) -> Checkpoints:
        """From a copy that also takes in the best and the newest round, leaving this to go on."""
        ahead = copy.copy(self)
        for name in ("checkpoints", "losses", "running_losses", "averages"):
            setattr(ahead, name, copy.copy(getattr(self, name)))
        for extra in extras:
            if extra.round not in ahead.losses:
                ahead.add(extra, best_round)
        ahead.averages, ahead.scoring = list(self.averages), scoring
        if streaming_rule(self.weighting) is None:
            loss = ahead.choose(extras, Options(self.weighting))[1]
            ahead.running_losses[max(ahead.losses)] = loss
        return OnlineRecording(ahead, extras)


class OnlineRecording(Checkpoints):
    """Every checkpoint's loss, but the margins of a few averages only."""

    def __init__(self, store: OnlineStore, extras: list[Checkpoint]) -> None:
        rounds = sorted(store.losses)
        super().__init__([], np.array(rounds), store.targets, store.scoring)
        self._store, self._extras = store, extras
        self._losses = finite_or_inf(np.array([store.losses[round] for round in rounds]))
        self.running_losses = np.array([store.running_losses[round] for round in rounds])

    def rescored(self, loss: Loss | None, metric: Metric | None) -> Any:
        if loss is not None or metric is not None:
            raise ValueError(
                "With online=True, loss and metric are fixed when the callback is made."
            )
        return self

    def own_weights(self, options: Options) -> Array:
        if options.weighting != (weighting := self._store.weighting):
            raise ValueError(
                f"With online=True the weighting is fixed, as {weighting!r}, when the "
                "callback is made. Train with online=False to try several."
            )
        if (rule := streaming_rule(weighting)) is None:
            chosen = self._store.choose(self._extras, options, self.costs[0] // self.rounds[0])[0]
            return np.array([chosen.get(round, 0.0) for round in self.rounds.tolist()])
        eligible = options.eligible(self.rounds, self.costs) & np.isfinite(self.losses)
        if not eligible.any():
            raise ValueError("No checkpoint with a finite loss lies between start and max_rounds.")
        weights = np.zeros(len(self))
        weights[eligible] = softmax(rule.log_weights(self.losses[eligible]))
        return weights
