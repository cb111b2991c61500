"""How many threads work, and how a range of rows is shared among them."""

import math
import operator
import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from functools import cache, partial
from typing import TypeVar

from chi_pk.kernel.interrupts import watch

_WORTH_SHARING = 4e-4  # seconds; waking a thread costs about a tenth of this
_LONGEST_CHUNK = 0.05  # seconds, so that threads end together and the bar moves
_LARGEST_CHUNK = 1024  # rows, in case dear ones follow cheap ones
_WORTH_A_BAR = 3.0  # seconds
_GROUP = 8  # rows; a multiple of any number of lanes

Item = TypeVar("Item")
Result = TypeVar("Result")
_chosen: int | None = None
_limit: ContextVar[int | None] = ContextVar("limit", default=None)


def set_threads(n: int) -> None:
    """Set the number of threads for all work. Results do not depend on it.

    The default is ``CHI_PK_THREADS``, or else the cores that the process may use.
    """
    global _chosen
    if operator.index(n) < 1:
        raise ValueError(f"The number of threads must be at least 1, not {n}.")
    _chosen = int(n)


def get_threads() -> int:
    """The number of threads that work now would use."""
    if n := _limit.get() or _chosen:
        return n
    if text := os.environ.get("CHI_PK_THREADS", "").strip():
        if not (text.isdecimal() and int(text)):
            raise ValueError(f"CHI_PK_THREADS must be a whole number from 1, not {text!r}.")
        return int(text)
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


@contextmanager
def limited(n: int | None) -> Iterator[None]:
    """Use this many threads within the block. None changes nothing."""
    token = _limit.set(n or _limit.get())
    try:
        yield
    finally:
        _limit.reset(token)


class Pace:
    """Runs ranges of rows, and learns from their time when to share and split them."""

    def __init__(self) -> None:
        self._seconds_per_row = 0.0

    def run(self, work: Callable[[int, int], int], n_rows: int) -> int:
        """The sum of ``work(first, end)`` over ranges that cover the rows."""
        done = total = 0
        if not self._seconds_per_row and n_rows > _GROUP:
            done, total = _GROUP, self._timed(work, 0, _GROUP)
        seconds = (n_rows - done) * self._seconds_per_row
        if seconds < _WORTH_SHARING or n_rows - done <= _GROUP:
            return total + self._timed(work, done, n_rows)
        n_threads = get_threads()
        share = 1 if n_threads == 1 else min(seconds / _WORTH_SHARING * 2, 16 * n_threads)
        largest = min((n_rows - done) / share, _LARGEST_CHUNK)
        lock, abandoned = threading.Lock(), threading.Event()

        def drain(report: Callable[[int], object] = bool) -> int:
            nonlocal done
            count = 0
            while True:
                size = min(largest, _LONGEST_CHUNK / self._seconds_per_row)
                with lock:
                    first = done
                    end = done = min(first + _GROUP * math.ceil(size / _GROUP), n_rows)
                if first == end or abandoned.is_set():
                    return count
                count += self._timed(work, first, end)
                report(end)

        if seconds < _WORTH_A_BAR:
            return total + _together(drain, drain, n_threads, abandoned)
        from chi_pk.progress import Progress

        with Progress(total=n_rows, unit="row", leave=False, delay=0) as bar:
            reporting = partial(drain, lambda end: bar.update(end - bar.n))
            return total + _together(reporting, drain, n_threads, abandoned)

    def _timed(self, work: Callable[[int, int], int], first: int, end: int) -> int:
        start = time.perf_counter()
        result = work(first, end)
        self._seconds_per_row = (time.perf_counter() - start + 1e-9) / max(end - first, _GROUP)
        return result


def mapped(function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """The function of each item. The threads take the items in turn."""
    if len(items) == 1 or (n_threads := get_threads()) == 1:
        return list(map(function, items))
    queue, results, abandoned = enumerate(items), {}, threading.Event()

    def drain() -> int:
        for position, item in queue:
            if not abandoned.is_set():
                results[position] = function(item)
        return 0

    _together(drain, drain, n_threads, abandoned)
    return [results[position] for position in range(len(items))]


def _together(
    own: Callable[[], int], others: Callable[[], int], n_threads: int, abandoned: threading.Event
) -> int:
    """The sum of this thread's work and that of any others that are free to join in."""

    def assist() -> int:
        watch.abandoned = abandoned
        return others()

    n = n_threads - 1
    helpers = [_pool(n, os.getpid()).submit(copy_context().run, assist) for _ in range(n)]
    try:
        return own() + sum(helper.result() for helper in helpers if not helper.cancel())
    except BaseException:  # The helpers write to the caller's arrays, so they must end first.
        abandoned.set()
        wait([helper for helper in helpers if not helper.cancel()])
        raise


@cache
def _pool(n_threads: int, process: int) -> ThreadPoolExecutor:
    """One pool a process: a forked child has none of its parent's threads."""
    return ThreadPoolExecutor(n_threads, thread_name_prefix="chi_pk")
