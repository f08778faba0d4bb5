"""The compiled loop under every sampler: for one chain, for many at once, or on a mesh."""

from functools import partial
from typing import Any, NamedTuple, Protocol

import jax
import numpy as np
from jax import Array, lax
from jax.sharding import Mesh

from jaxcount.loops.draws import BRANCH_INCREMENT
from jaxcount.numerics import streams
from jaxcount.numerics.devices import SPLIT, WHOLE, distributed, gathered, on_accelerator, on_each
from jaxcount.numerics.forks import refuse_if_forked


class Stepper(Protocol):
    """Pure functions of a hashable object. The draw that a step returns is ``state.draw``."""

    def step(self, seed: Array, state: Any, layout: Any, priors: Any) -> tuple[Any, Any]: ...


class Sampler(Stepper, Protocol):
    def init(self, seed: Any, layout: Any) -> Any: ...


class Chain(NamedTuple):
    """A sampler's state, and the seed from which its later sweeps branch."""

    seed: Any
    state: Any


def next_seeds(seed: Any, count: int) -> tuple[np.ndarray, np.uint64]:
    """On the host: the seeds that `make_draws` gives so many sweeps, and the chain's after them."""
    after = np.uint64((int(seed) + count * int(BRANCH_INCREMENT)) % 2**64)
    return streams.branch(np.uint64(seed), np.arange(count)), after


def make_draws(sampler: Stepper, chain: Chain, layout: Any, priors: Any, sweeps: Array) -> Any:
    """Make so many sweeps before each draw. Any schedule then runs on the one program."""

    def sweep(_: Array, chain: Chain) -> Chain:
        state, _ = sampler.step(streams.branch(chain.seed, 0), chain.state, layout, priors)
        return Chain(chain.seed + BRANCH_INCREMENT, state)

    def draw(chain: Chain, num_sweeps: Array) -> tuple[Chain, Any]:
        chain = lax.fori_loop(0, num_sweeps, sweep, chain)
        return chain, chain.state.draw

    return lax.scan(draw, chain, sweeps)


@partial(jax.jit, static_argnums=(0, 1))
def _advance(sampler: Stepper, rank: int, chains: Chain, layouts: Any, *shared: Any) -> Any:
    """`make_draws` for one chain or, at rank 2, for a grid of shards × chains."""
    function: Any = partial(make_draws, sampler)
    for layout_axis in (None, 0)[:rank]:
        function = jax.vmap(function, (0, layout_axis, None, None))
    return function(chains, layouts, *shared)


@partial(jax.jit, static_argnums=(0, 1, 2))
def _advance_shared(sampler: Stepper, mesh: Mesh, specs: Any, *arguments: Any) -> Any:
    def advance(*arguments: Any) -> Any:
        return make_draws(sampler, *arguments)[0]

    return on_each(advance, mesh, (*specs, WHOLE, WHOLE), specs[0])(*arguments)


def advance_shared_chain(
    sampler: Stepper, mesh: Mesh, specs: Any, chain: Any, layout: Any, *others: Any
) -> Any:
    """One chain after more sweeps. Its state and layout are split, as ``specs`` say.

    The layout is already on the mesh.
    """
    chain, others = distributed((chain, others), (specs[0], WHOLE), mesh)
    return gathered(_advance_shared(sampler, mesh, specs, chain, layout, *others))


@partial(jax.jit, static_argnums=(0, 1))
def _advance_on_each(sampler: Stepper, mesh: Mesh, *arguments: Any) -> Any:
    def run(own: Any, shared: Any) -> Any:
        def one(own: Any) -> Any:
            return make_draws(sampler, *own, *shared)

        return jax.vmap(one)(own) if on_accelerator() else lax.map(one, own)

    return on_each(run, mesh, (SPLIT, WHOLE), SPLIT)(*arguments)


class Together(NamedTuple):
    """How chains lie in one program: alone, in a grid of shards × chains, or along a mesh."""

    rank: int
    mesh: Mesh | None = None

    def put(self, layout: Any) -> Any:
        refuse_if_forked()
        return (
            jax.device_put(layout) if self.mesh is None else distributed(layout, SPLIT, self.mesh)
        )

    def advance(
        self, sampler: Stepper, chains: Chain, layouts: Any, priors: Any, sweeps: Any
    ) -> Any:
        """`make_draws` for all these chains."""
        if self.mesh is not None:
            chains, shared = distributed((chains, (priors, sweeps)), (SPLIT, WHOLE), self.mesh)
            return gathered(_advance_on_each(sampler, self.mesh, (chains, layouts), shared))
        return jax.block_until_ready(_advance(sampler, self.rank, chains, layouts, priors, sweeps))
