"""XGBoost's peculiarities."""

from .callback import XGBoostWatcher, accept_as_callback
from .model import XGBoostTrees as Model
from .training import fit_estimator

__all__ = ["Model", "XGBoostWatcher", "accept_as_callback", "fit_estimator"]
