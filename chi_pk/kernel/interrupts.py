"""Stopping a kernel within a row. Now and then it calls back, and Python can handle signals."""

import ctypes
import threading
from collections.abc import Callable, Generator
from concurrent.futures import CancelledError
from typing import Any, NoReturn

Poll = ctypes.CFUNCTYPE(ctypes.c_int)


class Callback:
    """A function of at most one argument, as C calls it. It answers 1 once the function raises."""

    def __init__(self, function: Callable[[Any], object], *argument: Any):
        self._raised: list[BaseException] = []
        answers = _answers(function, self._raised)
        next(answers)
        resume = answers.send if argument else answers.__next__
        self.pointer = ctypes.CFUNCTYPE(ctypes.c_int, *argument)(resume)

    @property
    def raised(self) -> bool:
        return bool(self._raised)

    def raise_cause(self) -> NoReturn:
        """Raise what stopped the C."""
        raise self._raised.pop() if self._raised else CancelledError()


def _answers(
    function: Callable[[Any], object], raised: list[BaseException]
) -> Generator[bool, Any, None]:
    # A signal's handler raises as soon as Python code runs, and ctypes would swallow that.
    # A generator, unlike a function, resumes inside its `try`.
    while True:
        try:
            argument = yield bool(raised)
            while True:
                argument = yield bool(raised or function(argument))
        except GeneratorExit:
            return
        except BaseException as error:
            raised[:] = [error]


class _Watch(threading.local):
    """Each thread's callback, which says whether its kernel should stop."""

    def __init__(self) -> None:
        self.abandoned = threading.Event()  # A helper gets that of the thread that it works for.
        callback = Callback(lambda _: self.abandoned.is_set())
        self.poll, self.raise_cause = callback.pointer, callback.raise_cause


watch = _Watch()
