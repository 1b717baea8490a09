"""Where a callback keeps its checkpoints. Either store yields a recording of the run so far."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from ..core.checkpoints.base import Checkpoints
from ..core.checkpoints.recorder import Checkpoint, Recorder, add_within, merged
from ..core.loss import Scoring, Targets
from .public import Recording


@dataclass
class FullStore:
    """Keeps checkpoints whole, and thins them out when there is no more room."""

    capacity: int
    checkpoints: list[Checkpoint] = field(default_factory=list)

    def emptied(self) -> FullStore:
        return FullStore(self.capacity + 2)  # to take the best and the last round too

    def add(self, checkpoint: Checkpoint, best_round: int) -> None:
        add_within(self.checkpoints, self.capacity, checkpoint, best_round)

    def refresh(self, recorder: Recorder) -> None:
        """Nothing here is kept up to date as the run goes on."""

    def recording(
        self, extras: list[Checkpoint], best_round: int, targets: Targets, scoring: Scoring
    ) -> Checkpoints:
        """`extras` are the best and the newest round, which the store may not hold."""
        checkpoints = merged(self.checkpoints + extras)
        margins, rounds = [c.margins for c in checkpoints], [c.round for c in checkpoints]
        inexact = np.array([not checkpoint.exact for checkpoint in checkpoints])
        return Recording.of(margins, rounds, targets, scoring).having(inexact=inexact)
