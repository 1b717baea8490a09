"""The options of recording and aggregating, checked once and carried together."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal, TypeAlias, get_args

import numpy as np

from .checkpoints.base import C, Checkpoints
from .checkpoints.schedules import Schedule, ScheduleLike, parse_schedule
from .checks import Array, number_in, positive_int, shares
from .loss import Loss, LossLike, Metric, MetricLike
from .loss.losses import parse_loss
from .loss.metrics import parse_metric
from .weights.budget import affordable_sets
from .weights.rules import Weighting, parse_weighting, scores_blends

Blend: TypeAlias = Literal["margin", "response", "vote"]
MEMORY_LIMIT = 2**30


@dataclass(frozen=True)
class Options:
    weighting: Weighting = "auto"
    start: float | None = None
    max_rounds: int | None = None
    blend: Blend = "margin"
    loss: Loss | None = None
    metric: Metric | None = None
    schedule: Schedule = parse_schedule(None)  # noqa: RUF009
    memory_limit: int = MEMORY_LIMIT
    seed: int = 0
    verbose: bool = False

    @classmethod
    def parse(
        cls,
        weighting: Weighting = "auto",
        start: int | None = None,
        max_rounds: int | None = None,
        blend: Blend = "margin",
        loss: LossLike | None = None,
        metric: MetricLike | None = None,
        maximize: bool | None = None,
        schedule: ScheduleLike = None,
        memory_limit: float = MEMORY_LIMIT,
    ) -> Options:
        """From a public function's arguments."""
        whole = isinstance(memory_limit, float) and memory_limit.is_integer()
        limit = positive_int("memory_limit", int(memory_limit) if whole else memory_limit)
        judges = None if loss is None else parse_loss(loss), parse_metric(metric, maximize)
        return cls(weighting, start, max_rounds, blend, *judges, parse_schedule(schedule), limit)

    def for_paths(self, max_rounds: int | None, random_state: int | None, verbose: bool) -> Options:
        seed = int(np.random.default_rng(random_state).integers(2**32))
        return replace(self, max_rounds=max_rounds, seed=seed, verbose=verbose)

    def __post_init__(self) -> None:
        parse_weighting(self.weighting)
        if self.start is not None:
            number_in("start", self.start, 0)
        if self.max_rounds is not None:
            positive_int("max_rounds", self.max_rounds)
        if self.blend not in get_args(Blend):
            raise ValueError(f"blend must be one of {get_args(Blend)}, got {self.blend!r}.")

    def followed(
        self, trained: Callable[[], Metric | None], logs_loss: bool
    ) -> tuple[Metric | None, bool]:
        """The metric to follow, and whether the framework's log orders the rounds as it does.

        That is ours, else the one that the framework was given, else the loss, which is None.
        """
        if self.metric is not None:
            return self.metric, False
        metric = trained()
        return metric, metric is not None or (self.loss is None and logs_loss)

    def eligible(self, rounds: Array, costs: Array) -> Array:
        return (rounds >= (self.start or 0)) & (costs <= (self.max_rounds or np.inf))

    def blended(self, checkpoints: C) -> C:
        """The checkpoints on the scale on which the blend is taken."""
        curved = checkpoints.scoring.link.name not in ("identity", "step")
        return checkpoints.on_responses() if self.blend == "response" and curved else checkpoints

    def weights(self, checkpoints: Checkpoints) -> Array:
        """One weight per checkpoint: zero where it is excluded or has diverged."""
        if (weights := checkpoints.own_weights(self)) is not None:
            return weights
        late = checkpoints.rounds >= (self.start or 0)
        if not late.any():
            raise ValueError(
                f"start={self.start} is past the last checkpoint, {checkpoints.rounds.max()}."
            )
        usable = np.flatnonzero(late & np.isfinite(checkpoints.losses))
        if not len(usable):
            raise ValueError(
                "No checkpoint has a finite validation loss: the run diverged, or the "
                "predictions hold NaN or infinite values."
            )
        checkpoints = self.blended(checkpoints.for_choosing())
        rule = parse_weighting(self.weighting)
        singles = []
        if scores_blends(rule) and checkpoints.inexact[usable].any():
            # A checkpoint whose margins are only bounds has a known score, but its blends do not.
            within = usable[checkpoints.costs[usable] <= (self.max_rounds or np.inf)]
            if len(within):
                singles = [within[[checkpoints.scores[within].argmin()]]]
                usable = within[~checkpoints.inexact[within]]
        sets = [usable] if len(usable) else []
        if self.max_rounds is not None and sets:
            sets = [usable[s] for s in affordable_sets(checkpoints.select(usable), self.max_rounds)]
        sets += singles
        trials = np.zeros((len(sets), len(checkpoints)))
        for trial, indices in zip(trials, sets, strict=True):
            found = rule(checkpoints.select(indices))
            trial[indices] = shares("The weighting's result", found, len(indices))
        return trials[checkpoints.blend_scores(trials).argmin() if len(sets) > 1 else 0]
