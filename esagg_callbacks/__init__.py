"""Blend the checkpoints of a boosting run instead of keeping one of them."""

from importlib import import_module
from typing import TYPE_CHECKING

from . import migrations

if TYPE_CHECKING:
    from .aggregation import aggregate, average, combine
    from .booster import AggregatedBooster
    from .callbacks import CatBoostCallback, LightGBMCallback, XGBoostCallback
    from .core.recording import Recording
    from .core.schedules import Every, Geometric, OnImprovement
    from .core.stopping import Patience
    from .core.weighting import EMA, Softmax
    from .estimators.public import AggregatedClassifier, AggregatedRegressor

__version__ = "0.2.0"

migrations.install()

__all__ = [
    "EMA",
    "AggregatedBooster",
    "AggregatedClassifier",
    "AggregatedRegressor",
    "CatBoostCallback",
    "Every",
    "Geometric",
    "LightGBMCallback",
    "OnImprovement",
    "Patience",
    "Recording",
    "Softmax",
    "XGBoostCallback",
    "aggregate",
    "average",
    "combine",
]

# Loaded on first use, so that importing the package costs nothing.
_HOMES = {
    "aggregation": ("aggregate", "average", "combine"),
    "booster": ("AggregatedBooster",),
    "callbacks": ("CatBoostCallback", "LightGBMCallback", "XGBoostCallback"),
    "core.recording": ("Recording",),
    "core.schedules": ("Every", "Geometric", "OnImprovement"),
    "core.stopping": ("Patience",),
    "core.weighting": ("EMA", "Softmax"),
    "estimators.public": ("AggregatedClassifier", "AggregatedRegressor"),
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name == "dask":
            return import_module(".dask", __name__)
        for module, names in _HOMES.items():
            if name in names:
                globals()[name] = getattr(import_module(f".{module}", __name__), name)
                return globals()[name]
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
