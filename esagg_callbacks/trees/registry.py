"""Finding a framework's plug-in: a folder in `frameworks`, or a module that was registered."""

import pkgutil
from functools import cache, partial
from importlib import import_module
from types import ModuleType
from typing import Any

from ..core.checks import import_extra
from ..core.loss import Metric
from ..exceptions import UnsupportedError
from .protocol import Trees
from .trainer import Trainer

_FOLDER = f"{__name__.partition('.')[0]}.frameworks"
_REGISTERED: dict[str, ModuleType] = {}


def register(name: str, plugin: ModuleType) -> None:
    """`name` is the top-level package of the framework's classes."""
    _REGISTERED[name] = plugin


@cache
def _built_in() -> list[str]:
    return [module.name for module in pkgutil.iter_modules(import_module(_FOLDER).__path__)]


def plugin_named(name: str) -> ModuleType:
    if name in _REGISTERED:
        return _REGISTERED[name]
    if name not in _built_in():
        raise UnsupportedError(f"Unknown framework {name!r}.")
    import_extra(name, name)
    return import_module(f"{_FOLDER}.{name}")


def framework_of(item: Any) -> str | None:
    """Recognise a framework's object, or a subclass of one, without importing anything."""
    packages = (base.__module__.partition(".")[0] for base in type(item).__mro__)
    return next((name for name in packages if name in _REGISTERED or name in _built_in()), None)


def framework_of_model(model: Any) -> str:
    if (name := framework_of(model)) is None:
        kind = type(model).__name__
        raise TypeError(f"Expected a LightGBM, XGBoost or CatBoost model, got {kind}.")
    return name


def framework_metric(
    name: str,
    maximize: bool,
    framework: str,
    arguments: tuple[Any, ...],
    stands_for_loss: bool = False,
) -> Metric:
    """A metric that the framework itself computes, through its plug-in's `evaluate`."""
    function, source = partial(plugin_named(framework).evaluate, *arguments), (framework, arguments)
    return Metric(name, function, maximize, source=source, stands_for_loss=stands_for_loss)


def trees_of(fitted: Any) -> Trees:
    trees: Trees = plugin_named(framework_of_model(fitted)).Trees.from_fitted(fitted)
    return trees


def trainer_of(framework: str) -> Trainer:
    return plugin_named(framework).trainer
