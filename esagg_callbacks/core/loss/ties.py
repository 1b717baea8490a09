"""Scoring tied rows of a query by what they would give in a random order.

A ranking metric breaks ties by the order of the rows. Where that order is informative, as in a
log of clicks, it would reward the model that ties most.
"""

from collections.abc import Iterator

import numpy as np

from ..checks import Array
from .targets import Targets

_DRAWS, _ROWS_FOR_ONE_DRAW = 4, 20_000
_STEP = 2.5e-7  # of the largest margin: two steps of the float32 in which a framework may score


def _sorted(margins: Array, t: Targets) -> tuple[Array, Array, bool]:
    """An order that depends on the rows' contents alone, and the ties, numbered along it."""
    order = np.lexsort((t.relevance, margins, t.queries))
    is_tied = (np.diff(margins[order]) == 0) & (np.diff(t.queries[order]) == 0)
    matters = bool((is_tied & (np.diff(t.relevance[order]) != 0)).any())
    return order, np.append(0, np.cumsum(~is_tied)), matters


def ties_matter(margins: Array, t: Targets) -> bool:
    return _sorted(margins, t)[2]


def untied(margins: Array, t: Targets) -> Iterator[Array]:
    """The margins with their ties broken at random, a few times over and always alike."""
    order, ties, matters = _sorted(margins, t)
    if not matters:
        yield margins
        return
    sizes, step = np.bincount(t.queries), _STEP * (np.abs(margins).max() or 1)
    rises = step * (np.arange(len(t)) - np.repeat(sizes.cumsum() - sizes, sizes))
    chance = np.random.default_rng(0).random(len(t))
    draws = min(_ROWS_FOR_ONE_DRAW // len(t) + 1, _DRAWS)
    for draw in range(draws):
        broken = margins.astype(float)
        broken[order[np.argsort(ties + (chance + draw / draws) % 1 / 2)]] += rises
        yield broken
