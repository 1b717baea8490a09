"""CatBoost's peculiarities."""

from .callback import CatBoostWatcher, split_valid
from .features import native_input
from .model import CatBoostTrees as Model
from .training import declared_kinds, fit_estimator

__all__ = [
    "CatBoostWatcher",
    "Model",
    "declared_kinds",
    "fit_estimator",
    "native_input",
    "split_valid",
]
