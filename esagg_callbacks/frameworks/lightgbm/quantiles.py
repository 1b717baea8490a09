"""Several quantiles that do not cross. Importing this module imports LightGBM."""

from typing import Any

import numpy as np
from lightgbm import LGBMRegressor

from ...exceptions import public


@public
class SortedLGBMRegressor(LGBMRegressor):  # type: ignore[misc]
    """Sorts each row's quantiles."""

    def predict(self, X: Any, raw_score: bool = False, *arguments: Any, **options: Any) -> Any:
        values = super().predict(X, raw_score, *arguments, **options)
        others = *arguments[2:4], options.get("pred_leaf"), options.get("pred_contrib")
        is_raw = raw_score or any(others)
        return values if is_raw or values.ndim < 2 else np.sort(values, axis=1)
