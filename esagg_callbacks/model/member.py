"""One trained model inside an aggregate, with the weights of its checkpoints."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from ..core.checks import Array
from ..core.loss import Link
from ..trees import Prefix, Trees


def on_blend_scale(margins: Array, link: Link, blend: str, task: str) -> Array:
    """What is averaged over checkpoints: margins, responses or votes."""
    if blend != "vote":
        return margins if blend == "margin" else link(margins)
    if task == "multiclass":
        return (margins.argmax(axis=1)[:, None] == np.arange(margins.shape[1])).astype(float)
    return (margins > 0).astype(float)


@dataclass(frozen=True, eq=False, repr=False)
class Member:
    """`rounds` and `weights` are aligned, and the weights add up to the member's `share`."""

    trees: Trees
    prefixes: list[Prefix]
    weights: Array
    is_tapered: bool = False  # `trees` already carries the taper, as after loading

    @property
    def framework(self) -> str:
        return self.trees.framework

    @property
    def rounds(self) -> Array:
        return np.array([prefix.rounds for prefix in self.prefixes])

    @cached_property
    def share(self) -> float:
        return float(self.weights.sum())

    @cached_property
    def _weighted(self) -> list[tuple[Prefix, float]]:
        pairs = zip(self.prefixes, (self.weights / self.share).tolist(), strict=True)
        return [(prefix, weight) for prefix, weight in pairs if weight]

    @property
    def n_rounds(self) -> int:
        return self._weighted[-1][0].rounds

    @property
    def n_trees(self) -> int:
        return self.trees.n_trees(self.n_rounds)

    @property
    def taper(self) -> Array:
        """What each round's trees are multiplied by."""
        factors = np.zeros(self._weighted[-1][0].factors().shape)
        for prefix, weight in self._weighted:
            factors[: prefix.rounds] += weight * prefix.factors()
        factors[np.abs(factors - 1) < 1e-14] = 1  # so that those trees are left as they are
        return factors

    @cached_property
    def tapered(self) -> Trees:
        if self.is_tapered:
            return self.trees
        taper = self.taper
        # The first round that is scaled still shows how it grew, but for that factor.
        changed = np.append(taper.reshape(len(taper), -1)[:, 0] != 1, True).argmax()
        trees = self.trees.having(self.trees.recipe.intact_until(int(changed) + 1))
        return trees.scaled(taper).with_threads(self.trees.threads)

    def times(self, factor: float) -> Member:
        return replace(self, weights=self.weights * factor)

    def mix(self, staged: Callable[[list[Prefix]], Iterable[Array]], blend: str) -> Array:
        """Blend the margins of the checkpoints that have weight."""
        objective = self.trees.recipe.objective
        total: Any = 0.0
        margins = staged([prefix for prefix, _ in self._weighted])
        for (_, weight), values in zip(self._weighted, margins, strict=True):
            values = values.astype(float, copy=False)
            total = total + weight * on_blend_scale(values, objective.link, blend, objective.task)
        return np.asarray(total)

    def replay(self, data: Any, blend: str) -> Array:
        return self.mix(partial(self.trees.staged, data), blend)

    def __repr__(self) -> str:
        return f"Member({self.framework}, {self.n_trees} trees, share={self.share:.3f})"
