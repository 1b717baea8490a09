"""The plug-in for XGBoost."""

from .features import native_input
from .hooks import XGBoostCallback as Callback
from .scoring import evaluate
from .training import declared_kinds, fit_estimator, lacks
from .trees import XGBoostTrees as Trees
from .wrapper import wrapper_of

__all__ = [
    "Callback",
    "Trees",
    "declared_kinds",
    "evaluate",
    "fit_estimator",
    "lacks",
    "native_input",
    "wrapper_of",
]
