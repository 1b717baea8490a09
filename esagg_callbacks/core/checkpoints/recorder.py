"""Deciding, round by round, which checkpoints of a run to keep."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from .schedules import Schedule
from .stopping import Patience, Progress


class Checkpoint(NamedTuple):
    round: int
    margins: Any = None
    state: Any = None  # what the framework needs to rebuild the model of this round
    exact: bool = True  # False where some margins are only bounds


def capacity_within(memory_limit: int, checkpoint_bytes: int) -> int:
    return max(memory_limit // checkpoint_bytes - 2, 1)  # the best and the latest are held besides


def add_within(
    kept: list[Checkpoint], capacity: int, checkpoint: Checkpoint, best_round: int
) -> None:
    kept.append(checkpoint)
    if len(kept) > capacity:
        place = np.log([each.round for each in kept])
        # Dropping a checkpoint leaves a gap, which matters most near the best round.
        gaps = place[2:] - place[:-2]
        gaps /= 1 + np.abs(place[1:-1] - np.log(max(best_round, 1))) ** 2
        del kept[1 + gaps.argmin() if len(gaps) else 1]


@dataclass
class Recorder:
    schedule: Schedule
    progress: Progress
    keep: Callable[[Checkpoint, int], None]  # is also told the best round
    # Put off, as most captures are replaced before they are needed.
    convert: Callable[[Checkpoint], Checkpoint] = lambda checkpoint: checkpoint
    best: Checkpoint | None = None
    last: Checkpoint | None = None
    _recorded_score: float | None = None

    def observe(self, round: int, score: float, capture: Callable[[], Checkpoint]) -> bool:
        """Take in one round, calling `capture` only if it is wanted. True if it was scheduled."""
        new = round > self.progress.round
        improved = self.progress.update(round, score) and self.schedule.adds_best_and_last
        due = new and self.schedule.is_due(round, score, self._recorded_score)
        if self.schedule.adds_best_and_last:  # a list of rounds is taken as it is
            due = due and self.progress.is_warm
        if improved or due:
            checkpoint = capture()
            if improved:
                self.best = checkpoint
            if due:
                self.keep(self.convert(checkpoint), self.progress.best_round)
                self._recorded_score = score
            self.last = checkpoint
        return due

    def hold_last(self, round: int, capture: Callable[[], Checkpoint]) -> None:
        """Offer the newest round, for as long as the run goes no further."""
        if self.schedule.adds_best_and_last and (self.last is None or self.last.round != round):
            self.last = capture()

    @property
    def needs_scores(self) -> bool:
        return self.schedule.adds_best_and_last or self.progress.patience is not None

    @property
    def should_stop(self) -> bool:
        return self.progress.exhausted and self.last is not None

    @property
    def extras(self) -> list[Checkpoint]:
        held = (self.best, self.last) if self.schedule.adds_best_and_last else ()
        return [self.convert(c) for c in merged(c for c in held if c is not None)]


def merged(checkpoints: Iterable[Checkpoint]) -> list[Checkpoint]:
    by_round = {checkpoint.round: checkpoint for checkpoint in checkpoints}
    return [by_round[round] for round in sorted(by_round)]


def plan_rounds(
    schedule: Schedule, scores: list[float], capacity: int, patience: Patience | None = None
) -> list[int]:
    """The checkpoints of a finished run, from the score of each of its rounds."""
    kept: list[Checkpoint] = []
    recorder = Recorder(schedule, Progress(patience), partial(add_within, kept, capacity))
    total = len(scores)
    for round, score in enumerate(scores, start=1):
        recorder.observe(round, score, partial(Checkpoint, round))
    recorder.hold_last(total, partial(Checkpoint, total))
    rounds = [checkpoint.round for checkpoint in merged(kept + recorder.extras)]
    if not rounds:
        raise ValueError(f"The schedule holds none of the model's {total} rounds.")
    return rounds
