"""Making and calling boosters without disturbing one that is training.

In older releases a booster's first use reseeds a generator that the whole thread shares. That would
change the row and column sampling of a run in progress, so it happens in another thread.
"""

from __future__ import annotations

from collections.abc import Callable

from ...callback.inspection import is_called_from
from ...core.checks import Array
from ...core.threads import in_another_thread
from .library import xgb


def first_used_elsewhere(make: Callable[[], xgb.Booster]) -> xgb.Booster:
    def configured() -> xgb.Booster:
        booster = make()
        booster.save_config()
        return booster

    training = is_called_from("xgboost.training", "train cv")
    return in_another_thread(configured) if training else configured()


def load_booster(content: bytes) -> xgb.Booster:
    return first_used_elsewhere(lambda: xgb.Booster(model_file=bytearray(content)))


def predicted(booster: xgb.Booster, data: xgb.DMatrix, rounds: int = 0, **kind: bool) -> Array:
    """By the first `rounds`, or by all for 0. The columns are taken by position."""
    return booster.predict(data, iteration_range=(0, rounds), validate_features=False, **kind)
