"""Times that are compared within one run."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Any

import numpy as np


def best_times(
    *calls: Callable[[], Any],
    seconds: float,
    at_least: int = 2,
    clock: Callable[[], float] = time.perf_counter,
) -> list[float]:
    """The calls take turns, so that a slow spell of the machine falls on all of them."""
    times, deadline = [], clock() + seconds
    while len(times) < at_least or clock() < deadline:
        times.append([])
        for call in calls:
            started = clock()
            call()
            times[-1].append(clock() - started)
    return np.min(times, axis=0).tolist()


def ratio(ours: Callable[[], Any], theirs: Callable[[], Any], seconds: float = 0.15) -> float:
    return np.divide(*best_times(ours, theirs, seconds=seconds))


def cpu_ratio(ours: Callable[[], Any], theirs: Callable[[], Any]) -> float:
    return np.divide(*best_times(ours, theirs, seconds=0.15, clock=time.process_time))
