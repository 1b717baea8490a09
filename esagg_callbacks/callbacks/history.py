"""Each checkpoint's loss beside that of the blend up to it, and the log lines that show them."""

from __future__ import annotations

import logging
import math
import sys
from dataclasses import dataclass, field

import numpy as np

from ..core.candidates import Candidates
from ..core.online import RunningBlends
from ..core.weighting import Recipe, Weighting

_LOGGER = logging.getLogger("esagg_callbacks")


def log(message: str) -> None:
    """`verbose=` must show something, also where nobody has set up logging."""
    if _LOGGER.level == logging.NOTSET:
        _LOGGER.setLevel(logging.INFO)
    if _LOGGER.hasHandlers():
        _LOGGER.info(message)
    elif _LOGGER.isEnabledFor(logging.INFO):
        logging.StreamHandler(sys.stdout).handle(logging.makeLogRecord({"msg": message}))


@dataclass
class History:
    """Blending at every checkpoint has a cost, so it is done when asked for, and once."""

    weighting: Weighting
    _entries: dict[int, dict[str, float]] = field(default_factory=dict)

    def entry(self, recording: Candidates, index: int) -> dict[str, float]:
        round = int(recording.rounds[index])
        if round not in self._entries or index == len(recording) - 1:
            losses = recording.losses[: index + 1]
            so_far, blend_loss = recording.select(np.arange(index + 1)), math.inf
            if np.isfinite(losses).any():
                blend_loss = so_far.loss_of(Recipe(self.weighting).weights(so_far))
            self._entries[round] = _entry(round, losses[-1], blend_loss)
        return dict(self._entries[round])

    def of(self, run: Candidates | RunningBlends | None) -> list[dict[str, float]]:
        if isinstance(run, RunningBlends):
            rounds = (checkpoint.round for checkpoint in run.checkpoints)
            return [_entry(round, run.losses[round], run.blend_losses[round]) for round in rounds]
        return [] if run is None else [self.entry(run, index) for index in range(len(run))]


def _entry(round: int, loss: float, blend_loss: float) -> dict[str, float]:
    return {"round": round, "loss": float(loss), "blend_loss": float(blend_loss)}
