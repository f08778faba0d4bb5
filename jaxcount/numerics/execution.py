"""Running compiled float64 work on every core."""

import math
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypeVar

import jax
from jax import lax
from jax.experimental.xla_metadata import set_xla_metadata

Task = TypeVar("Task")
Result = TypeVar("Result")

_MOST_AHEAD = 8
_ONE_KERNEL_SIZE = 2**16
_LONGEST_FUSED_SUM = 2048  # XLA hands longer ones to a library, which such a kernel cannot call

Progress = Callable[[int, int], None]
"""Called with the work done so far and the total."""


def on_accelerator() -> bool:
    """Whether work goes to one, which ``jax.default_device`` can overrule."""
    device = jax.config.jax_default_device  # type: ignore[attr-defined]
    return (getattr(device, "platform", device) or jax.default_backend()) != "cpu"


def chunk_length(length: int, width: int) -> int:
    """A divisor of ``length``: so many lines stay in a CPU's cache, or fill a GPU."""
    most = (2**28 if on_accelerator() else 2**18) // width
    return length if length <= most else math.gcd(length, 1 << max(most.bit_length() - 1, 0))


def placed(*, sequential: bool) -> AbstractContextManager[Any]:
    """Move a long series of small steps to the CPU. An accelerator would launch each separately."""
    if sequential and on_accelerator():
        return jax.default_device(jax.local_devices(backend="cpu")[0])
    return nullcontext()


def _call_with(
    attributes: dict[str, str], function: Callable[..., Result], *arguments: Any
) -> Result:
    """These attributes are not a documented interface, and the result is the same without them."""
    if on_accelerator():
        return function(*arguments)
    return set_xla_metadata(jax.jit(function)(*arguments), inlineable="false", **attributes)


def unfused(function: Callable[..., Result], *arguments: Any) -> Result:
    """Call a function once, where XLA would repeat it inside each use of its result."""
    return _call_with({}, function, *arguments)


def one_kernel(function: Callable[..., Result], *arguments: Any) -> Result:
    """Call a function, under ``jit``, as a single CPU kernel on one thread.

    XLA would launch each step of its loops separately, which costs more than their work. It cannot
    compile a scatter in such a kernel.
    """

    # XLA aborts on a kernel with an unused argument. A closure takes only those that it reads, and
    # a barrier keeps a constant from being moved inside.
    def hidden(x: Any) -> Any:
        return lax.optimization_barrier(x) if isinstance(x, jax.Array) and x.size == 1 else x

    arguments = jax.tree.map(hidden, arguments)
    return _call_with({"xla_cpu_small_call": "true"}, lambda: function(*arguments))


def one_kernel_if_small(function: Callable[..., Result], summed: Any, *others: Any) -> Result:
    """Steps on large arrays are worth their launch, and gain from XLA's better kernels.

    The first argument holds the arrays along which the function sums.
    """
    size = sum(leaf.size for leaf in jax.tree.leaves((summed, others)))
    longest = max(leaf.size for leaf in jax.tree.leaves(summed))
    if size > _ONE_KERNEL_SIZE or longest > _LONGEST_FUSED_SUM:
        return function(summed, *others)
    return one_kernel(function, summed, *others)


def num_cores() -> int:
    """The cores that this process may use."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def _for_threads(function: Callable[[Task], Result]) -> Callable[[Task], Result]:
    device = jax.config.jax_default_device  # type: ignore[attr-defined]

    def run(task: Task) -> Result:
        # Threads inherit neither setting.
        with jax.enable_x64(True), jax.default_device(device):
            return function(task)

    return run


def parallel_map(
    function: Callable[[Task], Result], tasks: Iterable[Task], max_threads: int | None = None
) -> Iterator[Result]:
    """``map`` over threads, each in float64. XLA releases the interpreter lock while it works."""
    pool = ThreadPoolExecutor(min(num_cores(), max_threads or num_cores()))
    try:
        yield from pool.map(_for_threads(function), tasks)
    finally:
        pool.shutdown(cancel_futures=True)


def ahead(function: Callable[[Task], Result], tasks: Iterable[Task]) -> Iterator[Result]:
    """Like `parallel_map`, but it takes only a few tasks more than it has given results."""
    depth, run, remaining = (
        min(max(num_cores(), 2), _MOST_AHEAD),
        _for_threads(function),
        iter(tasks),
    )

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
