"""Argument checks shared by the public entry points."""

import importlib
import math
from functools import cache, partial
from numbers import Integral, Real
from types import ModuleType
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

Array: TypeAlias = npt.NDArray[Any]
ArrayLike: TypeAlias = npt.ArrayLike
# An array, a list, a sparse matrix, a frame or a framework's container, which share no type.
Features: TypeAlias = Any


def positive_int(name: str, value: Any) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < 1:
        raise ValueError(f"{name} must be a whole number of at least 1, got {value!r}.")
    return int(value)


def number_in(name: str, value: Any, low: float, high: float = math.inf) -> float:
    """Check `low <= value < high`."""
    if isinstance(value, bool) or not isinstance(value, Real) or not low <= float(value) < high:
        raise ValueError(f"{name} must be a number in [{low:g}, {high:g}), got {value!r}.")
    return float(value)


def increasing_rounds(name: str, values: Any) -> Array:
    rounds = np.array([positive_int(f"Each of {name}", value) for value in values], dtype=int)
    if not len(rounds) or (np.diff(rounds) <= 0).any():
        raise ValueError(f"{name} must hold one or more increasing rounds, got {rounds.tolist()}.")
    return rounds


def flat_column(values: Any) -> Array:
    """An array in which a column vector has become a plain vector."""
    array = np.asarray(values)
    return array[:, 0] if array.ndim == 2 and array.shape[1] == 1 else array


def checked_offset(offset: Any, rows: int, outputs: int) -> Array:
    """In the shape of the margins."""
    shape, values = (rows, outputs) if outputs > 1 else (rows,), flat_column(offset).astype(float)
    if values.shape not in ((), shape):
        raise ValueError(f"offset must be a number or have shape {shape}, got {values.shape}.")
    if not np.isfinite(values).all():
        raise ValueError("offset holds NaN or infinite values.")
    return np.broadcast_to(values, shape)


def shares(name: str, values: Any, count: int) -> Array:
    """Non-negative numbers, scaled to sum to 1."""
    array = flat_column(values).astype(float)
    if array.shape != (count,):
        raise ValueError(f"{name} must be {count} numbers, got shape {array.shape}.")
    if not np.isfinite(array).all() or (array < 0).any() or not array.any():
        raise ValueError(f"{name} must be finite, non-negative and not all zero.")
    return array / array.sum()


def lazy_import(name: str) -> ModuleType:
    """A module that is imported when something in it is first asked for."""
    load, module = cache(partial(import_extra, name, name)), ModuleType(name)

    def find(attribute: str) -> Any:
        if isinstance(value := getattr(load(), attribute), type):  # a function may yet be patched
            setattr(module, attribute, value)
        return value

    vars(module)["__getattr__"] = find
    return module


def import_extra(module: str, extra: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise ImportError(
            f"This needs {error.name or module}, which is not installed. "
            f"Install the extra: pip install 'esagg-callbacks[{extra}]'"
        ) from error
