"""The plug-in for CatBoost."""

from . import trainer
from .features import native_input
from .hooks import CatBoostCallback as Callback
from .scoring import evaluate
from .trees import CatBoostTrees as Trees
from .wrapper import wrapper_of

__all__ = ["Callback", "Trees", "evaluate", "native_input", "trainer", "wrapper_of"]
