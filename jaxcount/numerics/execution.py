"""Where work runs, and how XLA is told to fuse it."""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypeVar

import jax
from jax import lax
from jax.experimental.xla_metadata import set_xla_metadata

from jaxcount.numerics import devices

Result = TypeVar("Result")

_ONE_KERNEL_SIZE = 2**16
_LONGEST_FUSED_SUM = 2048  # XLA hands longer ones to a library, which such a kernel cannot call


def on_accelerator() -> bool:
    return devices.platform() != "cpu"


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
