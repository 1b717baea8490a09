"""Aggregation in constant memory: a few running blends in place of every checkpoint."""

from __future__ import annotations

import copy
import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from .checks import Array
from .links import softmax
from .recorder import Checkpoint, merged
from .recording import Recording
from .scoring import Scoring
from .targets import Targets
from .weighting import Recipe, Softmax, Streaming, Weighting, parse_weighting

_SPAN_RATIO = 1.7  # a span averages the checkpoints from round t to this many times t
_SPANS = 5  # kept besides the first round
_RESTACK_RATIO = 1.1


def streaming_rule(weighting: Weighting) -> Streaming | None:
    """The fixed rule to follow, or None where the blend is chosen among the spans."""
    rule = parse_weighting(weighting)
    if weighting in ("auto", "best"):
        return None
    if isinstance(rule, Streaming) and not (
        isinstance(rule, Softmax) and isinstance(rule.eta, str)
    ):
        return rule
    raise ValueError(
        f"online=True cannot use the weighting {weighting!r}, which needs every checkpoint at "
        "once. These stream: 'auto', 'best', 'uniform', 'ema', and Softmax with a numeric eta."
    )


class Span(NamedTuple):
    rounds: tuple[int, ...]
    mean: Array
    exact: bool = True

    @property
    def place(self) -> float:
        return math.log(self.rounds[0] * self.rounds[-1]) / 2


@dataclass
class RunningBlends:
    """Arrays here are replaced and never changed, so a shallow copy can run ahead."""

    targets: Targets
    scoring: Scoring
    weighting: Weighting
    checkpoints: list[Checkpoint] = field(default_factory=list)  # only the first with its margins
    losses: dict[int, float] = field(default_factory=dict)
    blend_losses: dict[int, float] = field(default_factory=dict)
    _spans: list[Span] = field(default_factory=list)
    _blend: Array | None = None
    _log_total: float = -math.inf
    _restacked: tuple[int, float] = (0, math.inf)

    def add(self, checkpoint: Checkpoint, best_round: int) -> None:
        round, margins = checkpoint.round, checkpoint.margins.astype(float, copy=False)
        kept = None if self.checkpoints else margins
        self.checkpoints.append(checkpoint._replace(margins=kept))
        loss = self.losses[round] = self.scoring.loss_value(margins, self.targets)
        rule = streaming_rule(self.weighting)
        if math.isfinite(loss) and rule is None:
            if checkpoint.exact:
                self._add_to_spans(round, margins, best_round)
        elif math.isfinite(loss) and rule is not None:
            log_weight = rule.log_weights(self._finite_losses()[1])[-1]
            self._log_total = np.logaddexp(self._log_total, log_weight)
            before = margins if self._blend is None else self._blend
            self._blend = before + math.exp(log_weight - self._log_total) * (margins - before)
            self._restacked = round, self.scoring.loss_value(self._blend, self.targets)
        self.blend_losses[round] = self._restacked[1]

    def _finite_losses(self) -> tuple[Array, Array]:
        rounds, losses = np.array(sorted(self.losses.items())).T
        return rounds[np.isfinite(losses)], losses[np.isfinite(losses)]

    def _add_to_spans(self, round: int, margins: Array, best_round: int) -> None:
        spans = self._spans
        if len(spans) > 1 and round < spans[-1].rounds[0] * _SPAN_RATIO:
            rounds, mean, _ = spans.pop()
            spans.append(Span((*rounds, round), mean + (margins - mean) / (len(rounds) + 1)))
        else:
            spans.append(Span((round,), margins))
        if len(spans) > _SPANS + 1:
            distances = [abs(span.place - math.log(max(best_round, 1))) for span in spans[1:-1]]
            del spans[1 + int(np.argmax(distances))]

    def restack_is_due(self) -> bool:
        """The blend's loss in the history is refreshed ever more rarely as the run grows."""
        return (
            bool(self._spans) and self.checkpoints[-1].round >= self._restacked[0] * _RESTACK_RATIO
        )

    def restack(self, extras: list[Checkpoint]) -> None:
        round = self.checkpoints[-1].round
        self._restacked = round, self._choose(extras, Recipe(self.weighting))[1]
        self.blend_losses[round] = self._restacked[1]

    def _choose(self, extras: list[Checkpoint], recipe: Recipe) -> tuple[dict[int, float], float]:
        singles = [Span((extra.round,), extra.margins, extra.exact) for extra in extras]
        spans = singles if self.weighting == "best" and singles else self._spans + singles
        spans = [s for s in spans if recipe.eligible(np.array(s.rounds), np.array(s.rounds)).all()]
        if not spans:
            raise ValueError("No running blend lies between start and max_rounds.")
        spans = sorted({span.rounds: span for span in spans}.values(), key=lambda span: span.place)
        recording = Recording.of(
            [s.mean for s in spans], range(len(spans)), self.targets, self.scoring
        )
        recording.rounds = np.exp([span.place for span in spans])
        recording.inexact = np.array([not span.exact for span in spans])
        shares = Recipe(self.weighting, blend=recipe.blend).weights(recording)
        weights: dict[int, float] = {}
        for span, share in zip(spans, shares, strict=True):
            for round in span.rounds:
                weights[round] = weights.get(round, 0) + share / len(span.rounds)
        return weights, recording.loss_of(shares)

    def with_extras(self, extras: list[Checkpoint], best_round: int) -> RunningBlends:
        """A copy that also holds the best and the newest round, leaving this one to go on."""
        ahead = copy.copy(self)
        for name in ("checkpoints", "losses", "blend_losses", "_spans"):
            setattr(ahead, name, copy.copy(getattr(self, name)))
        for extra in extras:
            if extra.round not in ahead.losses:
                ahead.add(extra, best_round)
        ahead.checkpoints, ahead._spans = merged(ahead.checkpoints), self._spans
        if streaming_rule(self.weighting) is None:
            loss = ahead._choose(extras, Recipe(self.weighting))[1]
            ahead.blend_losses[ahead.checkpoints[-1].round] = loss
        return ahead

    def weights(self, extras: list[Checkpoint], recipe: Recipe) -> Array:
        if (rule := streaming_rule(self.weighting)) is None:
            weights = self._choose(extras, recipe)[0]
        else:
            rounds, losses = self._finite_losses()
            eligible = recipe.eligible(rounds, rounds)
            if not eligible.any():
                raise ValueError(
                    "No checkpoint with a finite loss lies between start and max_rounds."
                )
            shares = softmax(rule.log_weights(losses[eligible]))
            weights = dict(zip(rounds[eligible], shares, strict=True))
        return np.array([weights.get(checkpoint.round, 0) for checkpoint in self.checkpoints])
