"""Blend the checkpoints of a boosting run instead of keeping one of them.

The examples in the docstrings assume `import esagg_callbacks as esagg`, the frameworks under their
usual names, regression rows `X, y` and `X_valid, y_valid`, a LightGBM `booster` that was trained
on them with `callback`, and `model = callback.aggregate()`.
"""

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import SimpleNamespace
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from . import dask as dask
    from .core.checkpoints.schedules import Every, Geometric, OnImprovement
    from .core.checkpoints.stopping import Patience
    from .core.weights.rules import EMA, Softmax
    from .estimators.classes import AggregatedClassifier, AggregatedRegressor
    from .exceptions import (
        AggregationWarning,
        FeatureError,
        FileError,
        MissingRowsError,
        NotTrainedError,
        UnsupportedError,
    )
    from .frameworks.catboost.hooks import CatBoostCallback
    from .frameworks.lightgbm.hooks import LightGBMCallback
    from .frameworks.xgboost.hooks import XGBoostCallback
    from .model.booster import AggregatedBooster
    from .operations.aggregating import aggregate
    from .operations.budgeting import compare_budgets
    from .operations.combining import average, combine
    from .operations.refining import refine
    from .operations.refitting import refit
    from .recording.public import Recording
    from .trees.rows import Rows

__version__ = "0.2.0"

__all__ = [
    "EMA",
    "AggregatedBooster",
    "AggregatedClassifier",
    "AggregatedRegressor",
    "AggregationWarning",
    "CatBoostCallback",
    "Every",
    "FeatureError",
    "FileError",
    "Geometric",
    "LightGBMCallback",
    "MissingRowsError",
    "NotTrainedError",
    "OnImprovement",
    "Patience",
    "Recording",
    "Rows",
    "Softmax",
    "UnsupportedError",
    "XGBoostCallback",
    "aggregate",
    "average",
    "combine",
    "compare_budgets",
    "refine",
    "refit",
]

# Loaded on first use, so that importing the package costs nothing.
_HOMES = {
    "core.checkpoints.schedules": "Every Geometric OnImprovement",
    "core.checkpoints.stopping": "Patience",
    "core.weights.rules": "EMA Softmax",
    "estimators.classes": "AggregatedClassifier AggregatedRegressor",
    "frameworks.catboost.hooks": "CatBoostCallback",
    "frameworks.lightgbm.hooks": "LightGBMCallback",
    "frameworks.xgboost.hooks": "XGBoostCallback",
    # Not in __all__, since each needs its framework. Pickles of `to_sklearn()` may name them.
    "frameworks.catboost.quantiles": "SortedCatBoostRegressor",
    "frameworks.lightgbm.quantiles": "SortedLGBMRegressor",
    "frameworks.xgboost.quantiles": "SortedXGBRegressor",
    "frameworks.xgboost.labelled": "LabelledXGBClassifier",
    "model.booster": "AggregatedBooster",
    "operations.aggregating": "aggregate",
    "operations.budgeting": "compare_budgets",
    "operations.combining": "average combine",
    "operations.refining": "refine",
    "operations.refitting": "refit",
    "recording.public": "Recording",
    "trees.rows": "Rows",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name == "dask":
            return import_module(".dask", __name__)
        home = next((home for home, names in _HOMES.items() if name in names.split()), None)
        if home is None and name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        globals()[name] = getattr(import_module(f".{home or 'exceptions'}", __name__), name)
        return globals()[name]

    def _find_old_module(name: str, *_: object) -> ModuleSpec | None:
        """The last of Python's finders, which old pickles reach with modules that are gone."""
        if not name.startswith(f"{__name__}."):
            return None
        return import_module(".model.migrations", __name__).old_module(name)

    sys.meta_path.append(SimpleNamespace(find_spec=_find_old_module))


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
