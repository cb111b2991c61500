"""Where jobs run: in this process helped by others, or on a Dask cluster."""

import multiprocessing
import os
import pickle
import signal
import sys
import threading
import time
import warnings
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import BrokenExecutor
from contextlib import AbstractContextManager, suppress
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

from tqdm import tqdm

import chi_pk
from chi_pk.exceptions import SimulationError
from chi_pk.jobs.checkpoints import encoded
from chi_pk.jobs.fingerprint import shipped
from chi_pk.kernel import threads

START_SECONDS = 1.0  # roughly what a new process needs for its imports
GRACE_SECONDS = 0.25  # Until then, one unfinished job says too little of the pace.
BATCH_SECONDS = 0.15  # Short jobs travel together.

Work = Callable[[Any], Any]
_one_at_a_time = threading.Lock()  # Warning filters and PINTS's generator belong to the process.


class Failure(NamedTuple):
    """Why a job has no result."""

    reason: str
    kind: type[Exception] = RuntimeError  # what to raise, where the result is needed


Deliver = Callable[[int, "bytes | Failure"], None]


class LocalWorkers:
    """This process takes jobs from the start. Others join it once enough work is in sight.

    Each of those has its own executor, so that its death touches no job but its own.
    """

    def __init__(self, work: Work):
        self._work, self._executors = work, dict[int, Any]()
        self._lock, self._is_closed = threading.Lock(), False

    def run(self, arguments: Sequence[Any], deliver: Deliver) -> None:
        """Deliver each job's position and outcome, from any thread."""
        n_threads = threads.get_threads()
        n_processes = min(n_threads, len(arguments))
        if multiprocessing.current_process().daemon:  # It may have no children.
            n_processes = 1
        queue, share = _Queue(arguments, n_processes), n_threads // n_processes
        helpers = [
            threading.Thread(target=self._help, args=(k, queue, share, deliver), daemon=True)
            for k in range(1, n_processes)
        ]
        try:
            if helpers and self._payload is not None:
                for helper in helpers:
                    helper.start()
            with _one_blas_thread():
                while batch := queue.take(1):
                    n_others = len(self._executors)
                    with threads.limited(max(n_threads - share * n_others, share)):
                        outcome = _attempt(self._work, batch[0][1])
                    queue.n_done_here += 1
                    queue.settle(batch, [outcome], deliver)
            queue.wait()
        finally:
            queue.abandon()

    def close(self) -> None:
        """End the other processes at once."""
        with self._lock:
            self._is_closed = True
            for executor in self._executors.values():
                executor.shutdown(wait=True, kill_workers=True)

    @cached_property
    def _payload(self) -> bytes | None:
        try:
            return shipped(self._work)
        except (pickle.PicklingError, TypeError, ValueError):
            return None  # A user's object is tied to this process.

    def _help(self, k: int, queue: "_Queue", share: int, deliver: Deliver) -> None:
        while k not in self._executors and not queue.is_worth(k):
            if queue.ended.wait(0.03):
                return
        try:
            self._call(k, [], share)  # It takes no job until it is ready.
        except Exception:  # Without this helper, the results are the same.
            return
        while batch := queue.take(queue.batch_size()):
            try:
                queue.settle(batch, self._outcomes(k, [job for _, job in batch], share), deliver)
            except Exception as error:
                queue.abandon(error)

    def _outcomes(self, k: int, jobs: list[Any], share: int, again: bool = True) -> list[Any]:
        try:
            return self._call(k, jobs, share)
        except BrokenExecutor:
            if not again:
                return [Failure("Its worker process died twice, perhaps for lack of memory.")]
            return [self._outcomes(k, [job], share, again=False)[0] for job in jobs]

    def _call(self, k: int, jobs: list[Any], share: int) -> list[Any]:
        import loky

        with self._lock:
            if self._is_closed:
                raise RuntimeError("The study has ended.")
            if k not in self._executors:
                # A worker whose parent was killed leaves after the timeout.
                self._executors[k] = loky.ProcessPoolExecutor(
                    1,
                    timeout=20,
                    initializer=_prepare,
                    initargs=(self._payload,),
                    env={"OPENBLAS_NUM_THREADS": "1"},
                )
            executor = self._executors[k]
        try:
            return executor.submit(_serve_here, chi_pk.__version__, jobs, share).result()
        except BrokenExecutor:
            with self._lock:
                del self._executors[k]
            raise


class _Queue:
    """The jobs of one run that are waiting or under way."""

    def __init__(self, arguments: Sequence[Any], n_processes: int):
        self._waiting, self._n_open = deque(enumerate(arguments)), len(arguments)
        self._n_processes, self._began = n_processes, time.monotonic()
        self._error: Exception | None = None
        self._lock, self.ended, self.n_done_here = threading.Lock(), threading.Event(), 0

    def is_worth(self, k: int) -> bool:
        """Whether a k-th helper would still find work when it is ready."""
        is_known = self.n_done_here > 1 or time.monotonic() - self._began > GRACE_SECONDS
        n = len(self._waiting)
        return is_known and n >= k and n * self._pace() > START_SECONDS * (k + 1)

    def batch_size(self) -> int:
        fair = len(self._waiting) / (2 * self._n_processes)
        return max(int(min(BATCH_SECONDS / self._pace(), fair)), 1)

    def take(self, n: int) -> list[tuple[int, Any]]:
        with self._lock:
            return [self._waiting.popleft() for _ in range(min(n, len(self._waiting)))]

    def settle(self, batch: list[tuple[int, Any]], outcomes: list[Any], deliver: Deliver) -> None:
        with self._lock:
            for (position, _), outcome in zip(batch, outcomes, strict=True):
                deliver(position, outcome)
            self._n_open -= len(batch)
            if not self._n_open:
                self.ended.set()

    def abandon(self, error: Exception | None = None) -> None:
        with self._lock:
            self._waiting.clear()
            self._error = self._error or error
            self.ended.set()

    def wait(self) -> None:
        while not self.ended.wait(0.2):  # On Windows, Ctrl-C cannot end a wait.
            pass
        if self._error is not None:
            raise self._error

    def _pace(self) -> float:
        return (time.monotonic() - self._began + 1e-6) / (self.n_done_here + 1)


class ClusterWorkers:
    """The workers of a ``distributed.Client``."""

    def __init__(self, work: Work, client: Any):
        if not all(hasattr(client, name) for name in ("submit", "map", "cancel")):
            raise ValueError(f"client must be a distributed.Client, not {client!r}.")
        # A task, since the scheduler can repeat one when a worker dies. Scattered data are lost.
        self._client, self._futures = client, list[Any]()
        self._payload = client.submit(bytes, shipped(work), pure=False)

    def run(self, arguments: Sequence[Any], deliver: Deliver) -> None:
        """Deliver each job's position and outcome."""
        from distributed import KilledWorker, as_completed

        # Dask looks into lists and tuples for tasks of its own, but not into bytes.
        jobs = [shipped(argument) for argument in arguments]
        self._futures = self._client.map(
            _serve_cluster, jobs, payload=self._payload, version=chi_pk.__version__, pure=False
        )
        positions = {future.key: position for position, future in enumerate(self._futures)}
        for future in as_completed(self._futures, loop=self._client.loop):
            try:
                outcome = future.result()
            except KilledWorker:
                outcome = Failure("Every worker that took it died, perhaps for lack of memory.")
            deliver(positions[future.key], outcome)
            future.release()

    def close(self) -> None:
        """Withdraw the jobs that have not begun."""
        with suppress(OSError, RuntimeError):  # The scheduler may be what failed.
            self._client.cancel([*self._futures, self._payload])


def _attempt(work: Work, argument: Any) -> "bytes | Failure":
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # The study judges its results as a whole.
        try:
            return encoded(work(argument))
        except ValueError as error:
            return Failure(str(error), ValueError)
        except Exception as error:
            kind = SimulationError if isinstance(error, SimulationError) else RuntimeError
            return Failure(f"{type(error).__name__}: {error}", kind)


def _serve(payload: bytes, version: str, jobs: list[Any], n_threads: int) -> list[Any]:
    if version != chi_pk.__version__:
        raise RuntimeError(
            f"A worker has chi-pk {chi_pk.__version__}, not {version}. Install the same on all."
        )
    with _one_at_a_time:
        work = _loaded(payload)
        with _one_blas_thread(), threads.limited(n_threads):
            return [_attempt(work, job) for job in jobs]


def _serve_here(version: str, jobs: list[Any], n_threads: int) -> list[Any]:
    return _serve(_received[0], version, jobs, n_threads)


def _serve_cluster(job: bytes, payload: bytes, version: str) -> Any:
    from distributed import get_worker

    return _serve(payload, version, [pickle.loads(job)], get_worker().state.nthreads)[0]


_received: list[bytes] = []
_loaded = lru_cache(maxsize=1)(pickle.loads)


def _prepare(payload: bytes) -> None:
    """A local worker gets the work once. Ctrl-C and the progress bars are the parent's."""
    _received.append(payload)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    sys.stderr = open(os.devnull, "w")  # noqa: SIM115
    tqdm.set_lock(threading.RLock())  # Its own is a semaphore, which a killed worker would leak.


def _one_blas_thread() -> AbstractContextManager[Any]:
    """BLAS rounds a long sum differently on another number of threads."""
    return _blas(len(sys.modules)).limit(limits=1)


@lru_cache(maxsize=1)
def _blas(n_modules: int) -> Any:
    """The libraries that are loaded, which only an import can change."""
    import scipy.linalg  # noqa: F401 (It brings a BLAS of its own.)
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()
