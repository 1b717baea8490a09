"""Making boosters without disturbing one that is training.

In older releases a booster's first use reseeds a generator that the whole thread shares. That would
change the row and column sampling of a run in progress, so it happens in another thread.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ...callback.inspection import is_called_from
from ...core.threads import in_another_thread
from .library import xgb


def _first_used_elsewhere(make: Callable[[], xgb.Booster]) -> xgb.Booster:
    def configured() -> xgb.Booster:
        booster = make()
        booster.save_config()
        return booster

    training = is_called_from("xgboost.training", "train cv")
    return in_another_thread(configured) if training else configured()


def load_booster(content: bytes) -> xgb.Booster:
    return _first_used_elsewhere(lambda: xgb.Booster(model_file=bytearray(content)))


def evaluate_without_trees(params: dict[str, Any], data: xgb.DMatrix) -> float:
    """A booster without trees predicts its base margin, so XGBoost itself can score any blend."""

    def untrained() -> xgb.Booster:
        booster = xgb.training.train(params, data, num_boost_round=0)
        booster.set_param(params)  # what `train` returns has lost the scale of the AFT metric
        return booster

    booster = _first_used_elsewhere(untrained)
    return float(booster.eval(data).rpartition(":")[2])
