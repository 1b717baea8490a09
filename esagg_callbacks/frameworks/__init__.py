"""One folder per framework. Each offers a `Trees` (trees.py) and a `Watcher` (watcher.py)."""

from __future__ import annotations

from importlib import import_module
from types import ModuleType
from typing import Any

from ..core.checks import import_extra
from .trees import Trees

FRAMEWORKS = ("lightgbm", "xgboost", "catboost")


def load_framework(name: str) -> ModuleType:
    if name not in FRAMEWORKS:
        raise ValueError(f"Unknown framework {name!r}.")
    import_extra(name, name)
    return import_module(f".{name}", __name__)


def framework_of(model: Any) -> str:
    """Recognise a framework's object, or a subclass of one, without importing anything."""
    for base in type(model).__mro__:
        if (package := base.__module__.partition(".")[0]) in FRAMEWORKS:
            return package
    raise TypeError(f"Expected a LightGBM, XGBoost or CatBoost model, got {type(model).__name__}.")


def trees_of(fitted: Any) -> Trees:
    trees: Trees = load_framework(framework_of(fitted)).Model.from_fitted(fitted)
    return trees
