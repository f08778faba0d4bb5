"""Running compiled float64 work on every core."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextvars import ContextVar
from functools import cache
from typing import TypeVar

import jax
import joblib
import numpy as np

from jaxcount.runtime.devices import default_device
from jaxcount.runtime.promotion import usual_promotion

Result = TypeVar("Result")
Task = TypeVar("Task")

_MOST_AHEAD = 8

Progress = Callable[[int, int], None]
"""Called with the work done so far and the total."""

_STOP: ContextVar[np.ndarray | None] = ContextVar("stop", default=None)


def stop_flag() -> np.ndarray:
    """An array of one flag, which turns true when this thread's task is cancelled, as by Ctrl-C.

    A long compiled loop reads it and returns early. Its caller then calls `raise_if_stopped`.
    """
    flag = _STOP.get()
    return np.zeros(1, bool) if flag is None else flag


def raise_if_stopped() -> None:
    if stop_flag()[0]:
        raise CancelledError


# Finding the quota reads files, which would slow the prediction of a single row.
_cores_within_quota = cache(joblib.cpu_count)


def num_cores() -> int:
    """The cores that this process may use, within its affinity and its container's quota.

    joblib tells each of its workers its share through ``OMP_NUM_THREADS``.
    """
    limit = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0]
    cores = _cores_within_quota()
    if hasattr(os, "sched_getaffinity"):  # which can change while the process runs
        cores = min(cores, len(os.sched_getaffinity(0)))
    if limit.isdecimal() and int(limit) > 0:
        cores = min(cores, int(limit))
    return cores


def _for_threads(function: Callable[[Task], Result], stop: np.ndarray) -> Callable[[Task], Result]:
    """The function as a worker runs it: in float64, on the caller's device, until ``stop``."""
    device = default_device()

    @usual_promotion
    def run(task: Task) -> Result:
        # Threads inherit none of these settings.
        _STOP.set(stop)
        raise_if_stopped()
        with jax.enable_x64(True), jax.default_device(device):
            return function(task)

    return run


def parallel_map(
    function: Callable[[Task], Result], tasks: Iterable[Task], max_threads: int | None = None
) -> Iterator[Result]:
    """``map`` over threads, each in float64. XLA and the loops release the GIL while they work."""
    pool = ThreadPoolExecutor(min(num_cores(), max_threads or num_cores()))
    stop = stop_flag()
    try:
        yield from pool.map(_for_threads(function, stop), tasks)
    except BaseException:
        # An inner map shares its caller's flag, and leaves the outermost map to set it.
        if _STOP.get() is None:
            stop[0] = True
        raise
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


class Team:
    """Threads that share many short rounds of tasks, where `parallel_map` would start too slowly.

    The caller's thread is one of them. Tasks are compiled loops, and do not use JAX.
    """

    def __init__(self, size: int) -> None:
        self.size = max(size, 1)
        # Its threads start when they are first needed, and end when the team is collected.
        self._pool = ThreadPoolExecutor(self.size)

    def run(self, function: Callable[[Task, int], object], tasks: Sequence[Task]) -> None:
        """Call ``function(task, member)`` for each task, where ``member`` is the thread's index."""
        waiting = deque(tasks)
        stop = stop_flag()

        def work(member: int) -> None:
            while not stop[0]:
                try:
                    task = waiting.popleft()
                except IndexError:
                    return
                function(task, member)

        others = [self._pool.submit(work, i) for i in range(1, min(self.size, len(tasks)))]
        try:
            work(0)
        finally:
            waiting.clear()
            for other in others:
                other.result()
        raise_if_stopped()


def ahead(function: Callable[[Task], Result], tasks: Iterable[Task]) -> Iterator[Result]:
    """Like `parallel_map`, but it reads only a few tasks ahead of its results."""
    depth = min(max(num_cores(), 2), _MOST_AHEAD)
    run = _for_threads(function, stop_flag())
    remaining = iter(tasks)

    def results() -> Iterator[Result]:
        pending: deque[Future[Result]] = deque()
        failure = None
        with ThreadPoolExecutor(depth) as pool:
            while True:
                try:
                    pending.append(pool.submit(run, next(remaining)))
                except StopIteration:
                    break
                except Exception as error:  # what came before a bad task is still owed
                    failure = error
                    break
                if len(pending) > depth:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        if failure is not None:
            raise failure

    return results()
