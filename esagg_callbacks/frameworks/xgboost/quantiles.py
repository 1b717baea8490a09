"""Several quantiles that do not cross. Importing this module imports XGBoost."""

from typing import Any

import numpy as np
from xgboost import XGBRegressor

from ...exceptions import public


@public
class SortedXGBRegressor(XGBRegressor):  # type: ignore[misc]
    """Sorts each row's quantiles."""

    def predict(self, X: Any, *, output_margin: bool = False, **options: Any) -> Any:
        values = super().predict(X, output_margin=output_margin, **options)
        return values if output_margin or values.ndim < 2 else np.sort(values, axis=1)
