"""LightGBM's peculiarities."""

from .callback import LightGBMWatcher
from .features import native_input
from .model import LightGBMTrees as Model
from .training import declared_kinds, fit_estimator

__all__ = ["LightGBMWatcher", "Model", "declared_kinds", "fit_estimator", "native_input"]
