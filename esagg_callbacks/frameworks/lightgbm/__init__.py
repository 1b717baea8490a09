"""LightGBM's peculiarities."""

from .callback import LightGBMWatcher
from .model import LightGBMTrees as Model
from .training import fit_estimator

__all__ = ["LightGBMWatcher", "Model", "fit_estimator"]
