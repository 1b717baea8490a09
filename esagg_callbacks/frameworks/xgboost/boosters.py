"""Making a booster without disturbing one that is training."""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor
from typing import Any

import xgboost as xgb


def new_booster(
    params: dict[str, Any], cache: list[xgb.DMatrix], content: bytes | None = None
) -> xgb.Booster:
    """In older releases a booster's first use reseeds a generator that the whole thread shares.

    That would change the row and column sampling of a run in progress, so use another thread.
    """

    def configured() -> xgb.Booster:
        booster = xgb.Booster(params, cache, content and bytearray(content))
        booster.save_config()
        return booster

    with ThreadPoolExecutor(1) as executor:
        return executor.submit(configured).result()
