"""Predicting ranges of rounds in several threads.

A booster keeps the range that it is predicting as state, so each thread needs one to itself.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from weakref import WeakKeyDictionary

from .library import lgb

# For each booster, a lock and the copies of it that no thread is using.
_USES: WeakKeyDictionary[lgb.Booster, tuple[threading.Lock, list[lgb.Booster]]] = (
    WeakKeyDictionary()
)


@contextmanager
def exclusive(booster: lgb.Booster, copy: Callable[[], lgb.Booster]) -> Iterator[lgb.Booster]:
    """The booster, or a copy while another thread has it."""
    lock, spares = _USES.setdefault(booster, (threading.Lock(), []))
    if lock.acquire(blocking=False):
        try:
            yield booster
        finally:
            lock.release()
        return
    try:
        spare = spares.pop()
    except IndexError:
        spare = copy()
    yield spare
    spares.append(spare)
