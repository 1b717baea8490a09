"""The framework itself, imported on first use so that its callback can be named without."""

from typing import TYPE_CHECKING

from ...core.checks import lazy_import

if TYPE_CHECKING:
    import xgboost as xgb
else:
    xgb = lazy_import("xgboost")

__all__ = ["xgb"]
