"""Running compiled float64 work on every core."""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import jax

Task = TypeVar("Task")
Result = TypeVar("Result")

Progress = Callable[[int, int], None]
"""Called with the work done so far and the total."""


def num_cores() -> int:
    """The cores that this process may use."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def parallel_map(function: Callable[[Task], Result], tasks: Iterable[Task]) -> Iterator[Result]:
    """``map`` over threads, each in float64. XLA releases the interpreter lock while it works."""
    device = jax.config.jax_default_device  # type: ignore[attr-defined]

    def run(task: Task) -> Result:
        # Threads inherit neither setting.
        with jax.enable_x64(True), jax.default_device(device):
            return function(task)

    pool = ThreadPoolExecutor(num_cores())
    try:
        yield from pool.map(run, tasks)
    finally:
        pool.shutdown(cancel_futures=True)
