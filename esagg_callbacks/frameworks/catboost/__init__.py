"""CatBoost's peculiarities."""

from .callback import CatBoostWatcher, split_valid
from .model import CatBoostTrees as Model
from .training import fit_estimator

__all__ = ["CatBoostWatcher", "Model", "fit_estimator", "split_valid"]
