"""Calling a framework without touching the state that it keeps for the thread that is training."""

from collections.abc import Callable
from concurrent.futures import Future
from threading import Thread
from typing import TypeVar

T = TypeVar("T")


def in_another_thread(function: Callable[[], T]) -> T:
    """Not through an executor, which refuses work once the main thread has ended."""
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(function())
        except BaseException as error:
            future.set_exception(error)

    try:
        Thread(target=run).start()
    except RuntimeError:  # so do early releases of Python 3.12, for any new thread
        return function()
    return future.result()
