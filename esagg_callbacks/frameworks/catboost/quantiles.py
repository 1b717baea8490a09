"""Several quantiles that do not cross. Importing this module imports CatBoost."""

from typing import Any

import numpy as np
from catboost import CatBoostRegressor

from ...exceptions import public


@public
class SortedCatBoostRegressor(CatBoostRegressor):  # type: ignore[misc]
    """Sorts each row's quantiles."""

    def predict(
        self, data: Any, prediction_type: Any = None, *arguments: Any, **options: Any
    ) -> Any:
        values = super().predict(data, prediction_type, *arguments, **options)
        is_raw = prediction_type is not None
        return values if is_raw or values.ndim < 2 else np.sort(values, axis=1)
