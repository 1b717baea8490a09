"""Margins that a framework showed only through probabilities of 0 or 1."""

from __future__ import annotations

import copy
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..core.recorder import Checkpoint, Store
from ..core.recording import Recording
from ..frameworks.watcher import Watcher
from ..runs import Fold


@dataclass
class Saturation:
    """Passes checkpoints on to `store`, noting the rounds in which some margins saturated."""

    watcher: Watcher
    store: Store
    rounds: set[int] = field(default_factory=set)

    def add(self, checkpoint: Checkpoint, best_round: int) -> None:
        self.note(checkpoint)
        self.store.add(checkpoint, best_round)

    def note(self, checkpoint: Checkpoint) -> None:
        if np.any(self.watcher.saturated(checkpoint.margins)):
            self.rounds.add(checkpoint.round)

    def further_out(self, recording: Recording) -> Recording:
        """The recording, had its saturated margins been up to a hundred times as large."""
        stretch = 100 ** np.random.default_rng(0).random(recording.margins[0].shape)
        stretched = copy.copy(recording)
        stretched.margins = [
            np.where(self.watcher.saturated(margins), margins * stretch, margins)
            if round in self.rounds
            else margins
            for round, margins in zip(recording.rounds, recording.margins, strict=True)
        ]
        return stretched

    def replayed(
        self, checkpoints: list[Checkpoint], folds: list[Fold], data: list[Any]
    ) -> Iterator[Checkpoint]:
        """The checkpoints with exact margins, predicted from the features one at a time."""
        staged = [fold.trees.staged(d, fold.prefixes) for fold, d in zip(folds, data, strict=True)]
        link, rows = self.watcher.objective.link, len(self.watcher.targets)
        for checkpoint, *parts in zip(checkpoints, *staged, strict=True):
            margins, recorded = np.concatenate(parts), checkpoint.margins
            if len(margins) != rows:
                raise ValueError(f"X_valid has {len(margins)} rows, not {rows}.")
            # Not exact: LightGBM scores binned rows as it trains, and may place a rare one apart.
            if recorded is not None and np.isfinite(recorded).all():
                same = np.isclose(link(margins), link(recorded), rtol=1e-4)
                if same.mean() < 0.98:
                    raise ValueError("X_valid does not hold the validation rows, in their order.")
            yield checkpoint._replace(margins=margins)
