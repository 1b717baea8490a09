"""XGBoost's peculiarities."""

from .callback import XGBoostWatcher, accept_as_callback
from .features import native_input
from .model import XGBoostTrees as Model
from .training import declared_kinds, fit_estimator

__all__ = [
    "Model",
    "XGBoostWatcher",
    "accept_as_callback",
    "declared_kinds",
    "fit_estimator",
    "native_input",
]
