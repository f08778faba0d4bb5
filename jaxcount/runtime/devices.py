"""Where work runs: on the host, on one device, or on several, which may span processes."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from types import ModuleType
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jax.typing import ArrayLike

from jaxcount.runtime.forks import note_start

Tree = TypeVar("Tree")

AXIS = "devices"
SPLIT = PartitionSpec(AXIS)
WHOLE = PartitionSpec()

QUICK_TO_COMPILE = {"xla_gpu_autotune_level": 0}
"""Options for a program of many small kernels. Trying versions of each is a third of compiling."""

_MESH: ContextVar[Mesh | None] = ContextVar("mesh", default=None)


def default_device() -> Any:
    """The device that ``jax.default_device`` has set, or None."""
    return jax.config.jax_default_device  # type: ignore[attr-defined]


def platform() -> str:
    """The back end to which work now goes."""
    note_start()
    device = default_device()
    return getattr(device, "platform", device) or jax.default_backend()


def on_accelerator() -> bool:
    return platform() != "cpu"


def cpu_device() -> Any:
    """This process's CPU, or None if JAX was started without that back end."""
    try:
        return jax.local_devices(backend="cpu")[0]
    except RuntimeError:
        return None


def namespace(array: object) -> ModuleType:
    """``jax.numpy`` for a JAX array and otherwise NumPy, so that host arrays compile nothing."""
    return jnp if isinstance(array, Array) else np


def chunk_length(length: int, width: int) -> int:
    """A divisor of ``length``, such that this many rows stay in a CPU's cache or fill a GPU."""
    most = (2**28 if on_accelerator() else 2**18) // width
    if length <= most:
        return length
    power_of_two = 1 << max(most.bit_length() - 1, 0)
    return math.gcd(length, power_of_two)


def materialised(tree: Tree) -> Tree:
    """Keep a GPU's compiler from computing these arrays again in each kernel that reads them."""
    return lax.optimization_barrier(tree) if on_accelerator() else tree


@contextmanager
def spread_over(devices: Mesh | Sequence[Any] | None = None) -> Iterator[None]:
    """Within this context, fits and predictions use all these devices, however small the job.

    The chains of `fit`, the classes and the rows of `NaiveBayes`, and the documents of the blocked
    topic sampler are divided among them. If they belong to several processes, each process must
    make the same fits with the same data, and each gets the whole result.

    Args:
        devices: a mesh of any shape, or a list. By default, ``jax.devices()``.
    """
    given: Any = jax.devices() if devices is None else getattr(devices, "devices", devices)
    flat = np.ravel(given)
    if not len(flat) or not all(isinstance(device, jax.Device) for device in flat):
        raise ValueError(f"devices must be a mesh or a list of JAX's devices, not {devices!r}.")
    local = [device for device in flat if device.process_index == jax.process_index()]
    if not local:
        raise ValueError("None of the devices belongs to this process.")
    # Naming the default device makes JAX compile its programs again, but it is how a small job
    # knows that it is wanted on an accelerator.
    is_usual = default_device() is None and local[0] == jax.local_devices()[0]
    is_usual &= not on_accelerator()
    token = _MESH.set(Mesh(flat, (AXIS,)) if len(flat) > 1 else None)
    try:
        with jax.default_device(None if is_usual else local[0]):
            yield
    finally:
        _MESH.reset(token)


def current_mesh() -> Mesh | None:
    """The mesh in use, or None. It has one axis, and more than one device."""
    return _MESH.get()


def is_leader() -> bool:
    """Whether this process writes for all that share the mesh."""
    mesh = current_mesh()
    return mesh is None or mesh.devices[0].process_index == jax.process_index()


def distributed(tree: Tree, specs: object, mesh: Mesh) -> Tree:
    """Arrays that every process holds whole, as arrays on the mesh. ``specs`` may be a prefix."""

    def to_mesh(spec: PartitionSpec, leaf: ArrayLike) -> Array:
        whole = np.asarray(leaf)
        sharding = NamedSharding(mesh, spec)
        return jax.make_array_from_callback(whole.shape, sharding, whole.__getitem__)

    return jax.tree.map(lambda spec, part: jax.tree.map(partial(to_mesh, spec), part), specs, tree)


def on_each(
    function: Callable[..., Tree], mesh: Mesh, in_specs: object, out_specs: object
) -> Callable[..., Tree]:
    """Map a function over the devices of a mesh.

    For use under ``jit``. Every device ends with the whole result, for `gathered`.
    """
    sharded = jax.shard_map(
        function, mesh=mesh, in_specs=in_specs, out_specs=out_specs, check_vma=False
    )
    return lambda *x: lax.with_sharding_constraint(sharded(*x), NamedSharding(mesh, WHOLE))


def gathered(tree: Tree) -> Tree:
    """What `on_each` returned, on the host."""
    return jax.tree.map(lambda leaf: np.asarray(leaf.addressable_data(0)), tree)


def device_share(array: Array) -> Array:
    """Inside `on_each`: this device's share of the first axis, padded with zeros."""
    num_devices = lax.axis_size(AXIS)
    size = math.ceil(len(array) / num_devices)
    padding = [(0, size * num_devices - len(array))] + [(0, 0)] * (array.ndim - 1)
    return lax.dynamic_slice_in_dim(jnp.pad(array, padding), lax.axis_index(AXIS) * size, size)
