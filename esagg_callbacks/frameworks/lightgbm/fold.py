"""One LightGBM booster while it trains."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from ...core.checks import Array
from ...trees import Prefix, Recipe
from .capture import cached_scores, schedules_of
from .library import lgb
from .model_text import ModelText, field
from .trees import LightGBMTrees


class LiveFold:
    def __init__(self, booster: lgb.Booster, place: int, dart: bool, recipe: Recipe) -> None:
        self.booster, self.dataset, self.dart = booster, booster.valid_sets[place], dart
        self._place, self.recipe = place, recipe
        self._kept: ModelText | None = None
        self.parameters: list[dict[str, Any]] = []  # in each round so far
        self._probes: list[tuple[int, int, float]] = []

    @property
    def is_training(self) -> bool:
        return hasattr(self.booster, "train_set")

    def scores(self) -> Array:
        return cached_scores(self.booster, self._place)

    def _rounds_from(self, start: int, count: int = -1) -> ModelText:
        text = self.booster.model_to_string(start_iteration=start, num_iteration=count)
        return ModelText.parse(text)

    def state(self) -> Prefix:
        rounds = self.booster.current_iteration()
        if not self.dart:
            return Prefix(rounds)
        # All leaves of a round are rescaled together, so its largest one tells the scale.
        if (known := len(self._probes)) < rounds:
            text = self._rounds_from(known)
            per_round = text.trees_per_round
            for first in range(0, len(text.trees), per_round):
                value, tree, leaf = max(
                    (abs(value), known * per_round + tree, leaf)
                    for tree in range(first, first + per_round)
                    for leaf, value in enumerate(map(float, field(text.trees[tree], "leaf_value")))
                )
                self._probes.append((tree, leaf, value))
        scales = [
            abs(self.booster.get_leaf_output(tree, leaf)) if value else 1.0
            for tree, leaf, value in self._probes[:rounds]
        ]
        return Prefix(rounds, 1.0, np.array(scales))

    def keep_trees(self) -> None:
        """Bring our copy of the trees up to date, writing out only the new ones."""
        if self.dart:
            return
        if self._kept is None:
            self._kept = self._rounds_from(0)
        elif (known := self._kept.n_rounds) < self.booster.current_iteration():
            self._kept = self._kept.with_trees(self._kept.trees + self._rounds_from(known).trees)

    def trees(self) -> LightGBMTrees:
        if self.is_training:  # it may yet be changed or cut, so take a copy
            self.keep_trees()
            model: ModelText | lgb.Booster = self._kept or self._rounds_from(0)
        elif self._kept and self._kept.n_rounds >= self.booster.current_iteration():
            model = self._kept
        else:
            model = self.booster
        schedules = schedules_of(self.parameters, self.recipe.inherited) if self.parameters else {}
        return LightGBMTrees(model, replace(self.recipe, schedules=schedules))
