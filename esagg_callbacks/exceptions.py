"""The errors that a program may want to tell apart, and our one warning."""

import inspect
import sysconfig
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")
_PACKAGE = __name__.partition(".")[0]
_LIBRARIES = (
    str(Path(__file__).parent),
    *map(sysconfig.get_path, ("stdlib", "purelib", "platlib")),
)


def public(item: T) -> T:
    """Name a class by the package in pickles and messages, so that its module is free to move."""
    item.__module__ = _PACKAGE
    return item


@public
class NotTrainedError(ValueError, AttributeError):
    """A callback was asked about its run before it had seen one."""


@public
class FeatureError(ValueError):
    """Rows lack a column of the model's, or hold one that it cannot read."""


@public
class MissingRowsError(ValueError):
    """What was asked needs validation rows or margins that are no longer held."""


@public
class UnsupportedError(ValueError):
    """A model, objective or metric cannot be handled as asked. The message has the way out."""


@public
class FileError(ValueError):
    """A file is damaged, too large, of another kind or from a newer release."""


@public
class AggregationWarning(UserWarning):
    """The result is usable, but not as good as it could be."""


class _Said(threading.local):
    messages: set[str] | None = None


_SAID = _Said()


def said_so_far() -> set[str] | None:
    return _SAID.messages


@contextmanager
def each_warning_once(said: set[str] | None = None) -> Iterator[None]:
    """Within one call of ours, whose threads are each given what it has `said_so_far`."""
    before = _SAID.messages
    _SAID.messages = next(each for each in (said, before, set()) if each is not None)
    try:
        yield
    finally:
        _SAID.messages = before


def warn(message: str) -> None:
    """Point at the user's line, however many frames of ours and of a framework lie between."""
    if (said := _SAID.messages) is not None:
        if message in said:
            return
        said.add(message)
    frame, level = inspect.currentframe(), 1
    while frame is not None and frame.f_back is not None:
        name = frame.f_code.co_filename
        if not name.startswith(_LIBRARIES) and not name.endswith(".pyx"):
            break
        frame, level = frame.f_back, level + 1
    warnings.warn(message, AggregationWarning, level)
