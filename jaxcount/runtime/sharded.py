"""What lets users shard a call over their own mesh.

Under ``shard_map``, an array's type says along which axes of the mesh it varies, and a loop's carry
must keep its type. A carry that starts as a constant does not, so the loops here give it the type
that it ends with. Outside ``shard_map`` they are JAX's own.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.sharding import PartitionSpec

Tree = TypeVar("Tree")
Carry = TypeVar("Carry")


def _is_manual() -> bool:
    """Whether this is being traced inside a ``shard_map``."""
    return bool(jax.sharding.get_abstract_mesh().manual_axes)


def _varying_axes(types: object) -> frozenset[str]:
    """The axes of the mesh along which any of these arrays, or types of arrays, varies."""
    leaves = jax.tree.leaves(types)
    return frozenset().union(*(jax.typeof(leaf).manual_axis_type.varying for leaf in leaves))


def varying_like(tree: Tree, others: object) -> Tree:
    """The same arrays, typed as varying wherever any of the others does."""
    if not _is_manual():
        return tree
    axes = _varying_axes(others)
    return jax.tree.map(lambda x: lax.pcast(x, tuple(axes - _varying_axes(x)), to="varying"), tree)


def _with_final_type(step: Callable[[Carry], object], carry: Carry) -> Carry:
    """The carry, varying along every axis along which some number of steps makes any part vary."""
    while _is_manual():
        carry = varying_like(carry, carry)
        stepped = jax.eval_shape(step, carry)
        if _varying_axes(stepped) <= _varying_axes(carry):
            break
        carry = varying_like(carry, stepped)
    return carry


def while_loop(
    condition: Callable[[Carry], Array], step: Callable[[Carry], Carry], carry: Carry
) -> Carry:
    carry = _with_final_type(lambda x: (step(x), condition(x)), carry)
    return lax.while_loop(condition, lambda x: varying_like(step(x), x), carry)


def fori_loop(
    start: Array | int, stop: Array | int, step: Callable[[Any, Carry], Carry], carry: Carry
) -> Carry:
    carry = _with_final_type(lambda x: (step(jnp.asarray(start), x), stop), carry)
    return lax.fori_loop(start, stop, lambda i, x: varying_like(step(i, x), x), carry)


def scan(
    step: Callable[[Carry, Any], tuple[Carry, Any]], carry: Carry, inputs: Any, **options: Any
) -> tuple[Carry, Any]:
    def typed_step(old: Carry, item: object) -> tuple[Carry, Any]:
        new, output = step(old, item)
        return varying_like(new, old), output

    def first_step(old: Carry) -> Carry:
        zeros = jax.tree.map(lambda x: x.sum(0, dtype=x.dtype), inputs)  # There may be no item.
        return step(old, zeros)[0]

    return lax.scan(typed_step, _with_final_type(first_step, carry), inputs, **options)


def batches_by_device(function: Callable[..., Any]) -> Callable[..., Any]:
    """Under a ``vmap`` whose axis is sharded, give each device its own part of the batch.

    On a mesh from ``jax.make_mesh``, JAX would otherwise ask for the sharding of every gather and
    scatter inside. The function must take all its arrays as arguments.
    """
    batchable = jax.custom_batching.custom_vmap(function)

    @batchable.def_vmap
    def batching_rule(size: int, batched: Any, *arguments: object) -> tuple[object, object]:
        batched = tuple(batched)
        in_axes = jax.tree.map(lambda is_batched: 0 if is_batched else None, batched)
        mapped = batches_by_device(jax.vmap(function, in_axes))

        # Is any argument's axis of the batch split over the mesh?
        pairs = zip(jax.tree.leaves(arguments), jax.tree.leaves(batched), strict=True)
        shardings = (jax.typeof(array).sharding for array, is_batched in pairs if is_batched)
        split = next((sharding for sharding in shardings if sharding.spec[0] is not None), None)
        if split is None:
            results = mapped(*arguments)
        else:
            part = PartitionSpec(split.spec[0])
            specs = jax.tree.map(
                lambda is_batched: part if is_batched else PartitionSpec(), batched
            )
            with jax.sharding.use_abstract_mesh(split.mesh):
                arguments = jax.sharding.reshard(arguments, specs)
                results = jax.shard_map(mapped, in_specs=specs, out_specs=part)(*arguments)
        return results, jax.tree.map(lambda _: True, results)

    return batchable
