"""The plug-in for LightGBM."""

from . import trainer
from .features import native_input
from .hooks import LightGBMCallback as Callback
from .scoring import evaluate
from .trees import LightGBMTrees as Trees
from .wrapper import wrapper_of

__all__ = ["Callback", "Trees", "evaluate", "native_input", "trainer", "wrapper_of"]
