"""The plug-in for XGBoost."""

from . import trainer
from .features import native_input
from .hooks import XGBoostCallback as Callback
from .scoring import evaluate
from .trees import XGBoostTrees as Trees
from .wrapper import wrapper_of

__all__ = ["Callback", "Trees", "evaluate", "native_input", "trainer", "wrapper_of"]
