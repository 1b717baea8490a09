"""The plug-in for LightGBM."""

from .features import native_input
from .hooks import LightGBMCallback as Callback
from .scoring import evaluate
from .training import declared_kinds, fit_estimator, lacks
from .trees import LightGBMTrees as Trees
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
