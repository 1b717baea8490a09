"""Making boosters without disturbing one that is training.

In older releases a booster's first use reseeds a generator that the whole thread shares. That would
change the row and column sampling of a run in progress, so it happens in another thread.
"""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import xgboost as xgb


def _first_used_elsewhere(make: Callable[[], xgb.Booster]) -> xgb.Booster:
    def configured() -> xgb.Booster:
        booster = make()
        booster.save_config()
        return booster

    with ThreadPoolExecutor(1) as executor:
        return executor.submit(configured).result()


def load_booster(content: bytes) -> xgb.Booster:
    return _first_used_elsewhere(lambda: xgb.Booster(model_file=bytearray(content)))


def evaluate_without_trees(params: dict[str, Any], data: xgb.DMatrix) -> float:
    """A booster without trees predicts its base margin, so XGBoost itself can score any blend."""
    booster = _first_used_elsewhere(lambda: xgb.train(params, data, num_boost_round=0))
    return float(booster.eval(data).rpartition(":")[2])
