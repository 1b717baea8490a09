"""The training callbacks, and the recording of a run in progress."""

from .public import CatBoostCallback, LightGBMCallback, XGBoostCallback

__all__ = ["CatBoostCallback", "LightGBMCallback", "XGBoostCallback"]
