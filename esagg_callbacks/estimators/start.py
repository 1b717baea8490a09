"""Constants that a preset's members train without, and that go into their trees afterwards."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..core.checks import Array
from ..core.loss.losses import Loss
from ..model.run import Run
from .splits import Part

_FAR = 100  # spreads between the labels and 0, beyond which float32 begins to blur them


class Start(NamedTuple):
    centre: float = 0.0  # taken off the labels, which the frameworks hold as float32
    # Added to the offsets. Given any, a framework no longer starts from the labels' mean.
    lift: float | None = None
    has_offset: bool = False  # the user's

    @classmethod
    def for_presets(
        cls, rows: Part, objective: Loss | None, classes: int, has_offset: bool
    ) -> Start:
        y, offset, weight = rows.y, rows.offset, np.abs(rows.weight)
        if classes:
            share = np.average(y > 0, weights=weight)
            lift = float(np.log(share / (1 - share)) - offset.mean()) if classes == 2 else 0.0
            return cls(0.0, lift if has_offset else None, has_offset)
        if objective is not None and objective.link == "exp":  # CatBoost would start from 0
            highest = offset.max()
            rate = (weight @ y) / (weight @ np.exp(offset - highest))
            return cls(0.0, float(np.log(rate) - highest), has_offset)
        centre = float(np.median(y)) if abs(y.mean()) > _FAR * y.std() else 0.0
        lifted = has_offset or (objective is not None and objective.name == "huber")
        return cls(centre, float(np.median(y - centre - offset)) if lifted else None, has_offset)

    def offset_of(self, rows: Part) -> Array | None:
        return None if self.lift is None else rows.offset + self.lift

    def restored(self, run: Run, y: Array) -> Run:
        """The run in the user's terms. `y` holds the validation labels that it was given."""
        if self.lift is not None or self.centre:
            constant = self.centre + (self.lift or 0.0)
            run = run.with_trees(lambda trees: trees.lifted(constant, self.has_offset))
        if not self.centre:
            return run
        old = run.recording
        margins = [each.astype(float) + self.centre for each in old.margins]
        return replace(
            run, recording=old.with_rows(margins, replace(old.targets, y=y + self.centre))
        )
