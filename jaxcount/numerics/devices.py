"""Spreading work over several devices, which may belong to several processes."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.sharding import Mesh, NamedSharding, PartitionSpec

AXIS = "devices"
SPLIT, WHOLE = PartitionSpec(AXIS), PartitionSpec()

_MESH: ContextVar[Mesh | None] = ContextVar("mesh", default=None)


def default_device() -> Any:
    """The one that ``jax.default_device`` has set, or None."""
    return jax.config.jax_default_device  # type: ignore[attr-defined]


def platform() -> str:
    """The back end to which work now goes."""
    device = default_device()
    return getattr(device, "platform", device) or jax.default_backend()


@contextmanager
def spread_over(devices: Mesh | Sequence[Any] | None = None) -> Iterator[None]:
    """Within this context, fits and predictions use all these devices.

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
    own = [device for device in flat if device.process_index == jax.process_index()]
    if not own:
        raise ValueError("None of the devices belongs to this process.")
    # Naming the default device would make JAX compile its programs again.
    usual = default_device() is None and own[0] == jax.local_devices()[0]
    token = _MESH.set(Mesh(flat, (AXIS,)) if len(flat) > 1 else None)
    try:
        with jax.default_device(None if usual else own[0]):
            yield
    finally:
        _MESH.reset(token)


def current_mesh() -> Mesh | None:
    """With one axis, and more than one device."""
    return _MESH.get()


def is_leader() -> bool:
    """Whether this process writes for all that share the mesh."""
    mesh = current_mesh()
    return mesh is None or mesh.devices[0].process_index == jax.process_index()


def is_key(leaf: Any) -> bool:
    return isinstance(leaf, jax.Array) and jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def distributed(tree: Any, specs: Any, mesh: Mesh) -> Any:
    """Arrays that every process holds whole, as arrays on the mesh. ``specs`` may be a prefix."""

    def place(spec: PartitionSpec, leaf: Any) -> Array:
        if is_key(leaf):
            return jax.random.wrap_key_data(place(spec, jax.random.key_data(leaf)))
        whole = np.asarray(leaf)
        return jax.make_array_from_callback(
            whole.shape, NamedSharding(mesh, spec), whole.__getitem__
        )

    return jax.tree.map(
        lambda spec, part: jax.tree.map(lambda x: place(spec, x), part), specs, tree
    )


def on_each(function: Callable[..., Any], mesh: Mesh, in_specs: Any, out_specs: Any) -> Any:
    """For use under ``jit``. Every device ends with the whole result, for `gathered`."""
    sharded = jax.shard_map(
        function, mesh=mesh, in_specs=in_specs, out_specs=out_specs, check_vma=False
    )
    return lambda *x: lax.with_sharding_constraint(sharded(*x), NamedSharding(mesh, WHOLE))


def gathered(tree: Any) -> Any:
    """What `on_each` returned, on the host. Keys go to the default device."""

    def local(leaf: Array) -> Any:
        leaf = leaf.addressable_data(0)
        if is_key(leaf):
            return jax.random.wrap_key_data(jnp.asarray(np.asarray(jax.random.key_data(leaf))))
        return np.asarray(leaf)

    return jax.tree.map(local, tree)


def own_lines(array: Array) -> Array:
    """Inside `on_each`: this device's share of the first axis, padded with zeros."""
    size = -(-len(array) // lax.axis_size(AXIS))
    padding = [(0, size * lax.axis_size(AXIS) - len(array))] + [(0, 0)] * (array.ndim - 1)
    return lax.dynamic_slice_in_dim(jnp.pad(array, padding), lax.axis_index(AXIS) * size, size)
