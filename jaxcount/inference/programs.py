"""The compiled loop under every sampler: for one chain, for many at once, or on a mesh."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, Protocol

import jax
from jax import Array, lax, random
from jax.sharding import Mesh

from jaxcount.numerics.devices import SPLIT, WHOLE, distributed, gathered, on_each
from jaxcount.numerics.execution import on_accelerator, one_kernel_if_small


class Stepper(Protocol):
    """Pure functions of a hashable object. The draw that a step returns is ``state.draw``."""

    @property
    def fusible(self) -> bool:
        """Whether a step can go in `one_kernel`."""

    def step(self, key: Array, state: Any, layout: Any, priors: Any) -> tuple[Any, Any]: ...


class Sampler(Stepper, Protocol):
    def init(self, key: Array, layout: Any) -> Any: ...


def start_chain(sampler: Sampler, index: Array, layout: Any, seed: Array) -> Any:
    init_key, key = random.split(random.fold_in(random.key(seed), index))
    return key, sampler.init(init_key, layout)


def make_draws(sampler: Stepper, *arguments: Any) -> Any:
    """Make so many sweeps before each draw. Any schedule then runs on the one program."""

    def run(chain: Any, layout: Any, priors: Any, sweeps: Array) -> Any:
        def sweep(_: Array, chain: Any) -> Any:
            key, step_key = random.split(chain[0])
            return key, sampler.step(step_key, chain[1], layout, priors)[0]

        def draw(chain: Any, num_sweeps: Array) -> tuple[Any, Any]:
            chain = lax.fori_loop(0, num_sweeps, sweep, chain)
            return chain, chain[1].draw

        return lax.scan(draw, chain, sweeps)

    return one_kernel_if_small(run, *arguments) if sampler.fusible else run(*arguments)


@partial(jax.jit, static_argnums=(0, 1, 2))
def _call(function: Callable[..., Any], sampler: Stepper, axes: Any, *arguments: Any) -> Any:
    """The function for one chain or, given ``axes``, for a grid of shards × chains."""
    bound = partial(function, sampler)
    for in_axes in axes:
        bound = jax.vmap(bound, in_axes)  # type: ignore[assignment]
    return bound(*arguments)


def advance_chain(sampler: Stepper, *arguments: Any) -> Any:
    """From a (key, state), a layout, priors and sweeps for each draw: the new pair, and draws."""
    return jax.block_until_ready(_call(make_draws, sampler, (), *arguments))


@partial(jax.jit, static_argnums=(0, 1, 2))
def _advance_shared(sampler: Stepper, mesh: Mesh, specs: Any, *arguments: Any) -> Any:
    def advance(*arguments: Any) -> Any:
        return make_draws(sampler, *arguments)[0]

    return on_each(advance, mesh, (*specs, WHOLE, WHOLE), specs[0])(*arguments)


def advance_shared_chain(
    sampler: Stepper, mesh: Mesh, specs: Any, chain: Any, layout: Any, *others: Any
) -> Any:
    """The new (key, state) of one chain whose state and layout are split, as ``specs`` say.

    The layout is already on the mesh.
    """
    chain, others = distributed((chain, others), (specs[0], WHOLE), mesh)
    return gathered(_advance_shared(sampler, mesh, specs, chain, layout, *others))


@partial(jax.jit, static_argnums=(0, 1, 2))
def _call_on_each(
    function: Callable[..., Any], sampler: Stepper, mesh: Mesh, *arguments: Any
) -> Any:
    def run(own: Any, shared: Any) -> Any:
        def one(own: Any) -> Any:
            return function(sampler, *own, *shared)

        return jax.vmap(one)(own) if on_accelerator() else lax.map(one, own)

    return on_each(run, mesh, (SPLIT, WHOLE), SPLIT)(*arguments)


class Together(NamedTuple):
    """How chains lie in one program: alone, in a grid of shards × chains, or along a mesh."""

    rank: int
    mesh: Mesh | None = None

    def put(self, layout: Any) -> Any:
        return (
            jax.device_put(layout) if self.mesh is None else distributed(layout, SPLIT, self.mesh)
        )

    def call(
        self, function: Callable[..., Any], sampler: Stepper, chains: Any, layout: Any, *shared: Any
    ) -> Any:
        if self.mesh is not None:
            chains, shared = distributed((chains, shared), (SPLIT, WHOLE), self.mesh)
            return gathered(_call_on_each(function, sampler, self.mesh, (chains, layout), shared))
        axes = [(0, x, *[None] * len(shared)) for x in (None, 0)[: self.rank]]
        return jax.block_until_ready(_call(function, sampler, tuple(axes), chains, layout, *shared))
