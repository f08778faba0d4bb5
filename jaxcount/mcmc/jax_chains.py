"""Chains of a sampler that is written in JAX, as a pure ``step`` function.

It is compiled as a scan of sweeps: for one chain, for many at once, or on a mesh. The driver calls
that program repeatedly, and reports progress between the calls.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Protocol

import jax
import numpy as np
from jax import Array, lax
from jax.sharding import Mesh

from jaxcount.counts.padding import pad, round_up
from jaxcount.mcmc.runner import Block, Chain, concatenated, joined, next_seeds, run_until_settled
from jaxcount.mcmc.schedules import Schedule, Segment
from jaxcount.numerics import splitmix
from jaxcount.numerics.loops.constants import BRANCH_INCREMENT
from jaxcount.runtime.devices import (
    SPLIT,
    WHOLE,
    current_mesh,
    distributed,
    gathered,
    on_accelerator,
    on_each,
)
from jaxcount.runtime.forks import refuse_if_forked
from jaxcount.runtime.threads import Progress, raise_if_stopped
from jaxcount.storage.checkpoints import Checkpoint, named_arrays, refilled


class Stepper(Protocol):
    """A sampler as a pure ``step`` function of a hashable object. Its draw is ``state.draw``."""

    def step(self, seed: Array, state: Any, data: Any, priors: Any) -> tuple[Any, Any]: ...


class Sampler(Stepper, Protocol):
    def init(self, seed: Any, data: Any) -> Any: ...


class SeededState(NamedTuple):
    """A sampler's state, and the seed from which its later sweeps branch."""

    seed: Any
    state: Any


def make_draws(sampler: Stepper, chain: SeededState, data: Any, priors: Any, sweeps: Array) -> Any:
    """Make ``sweeps[i]`` sweeps before draw i. Any schedule then runs on the one program."""

    def sweep(_: Array, chain: SeededState) -> SeededState:
        state, _ = sampler.step(splitmix.branch(chain.seed, 0), chain.state, data, priors)
        return SeededState(chain.seed + BRANCH_INCREMENT, state)

    def draw(chain: SeededState, num_sweeps: Array) -> tuple[SeededState, Any]:
        chain = lax.fori_loop(0, num_sweeps, sweep, chain)
        return chain, chain.state.draw

    return lax.scan(draw, chain, sweeps)


@partial(jax.jit, static_argnums=(0, 1))
def _advance(
    sampler: Stepper, rank: int, chains: SeededState, datasets: Any, priors: Any, sweeps: Array
) -> Any:
    """`make_draws` for one chain or, at rank 2, for a grid of shards × chains."""
    function: Any = partial(make_draws, sampler)
    for data_axis in (None, 0)[:rank]:
        function = jax.vmap(function, (0, data_axis, None, None))
    return function(chains, datasets, priors, sweeps)


@partial(jax.jit, static_argnums=(0, 1, 2))
def _advance_shared(
    sampler: Stepper,
    mesh: Mesh,
    specs: Any,
    chain: SeededState,
    data: Any,
    priors: Any,
    sweeps: Array,
) -> SeededState:
    def advance(chain: SeededState, data: Any, priors: Any, sweeps: Array) -> SeededState:
        return make_draws(sampler, chain, data, priors, sweeps)[0]

    return on_each(advance, mesh, (*specs, WHOLE, WHOLE), specs[0])(chain, data, priors, sweeps)


def advance_shared_chain(
    sampler: Stepper,
    mesh: Mesh,
    specs: Any,
    chain: SeededState,
    data: Any,
    priors: Any,
    sweeps: np.ndarray,
) -> SeededState:
    """Advance one chain whose state and layout are split over the mesh, as the two ``specs`` say.

    The layout is already on the mesh.
    """
    chain, (priors, placed) = distributed((chain, (priors, sweeps)), (specs[0], WHOLE), mesh)
    return gathered(_advance_shared(sampler, mesh, specs, chain, data, priors, placed))


@partial(jax.jit, static_argnums=(0, 1))
def _advance_on_each(sampler: Stepper, mesh: Mesh, split: Any, shared: Any) -> Any:
    """Advance the chains that each device holds.

    ``split`` holds the chains and their layouts, and ``shared`` the priors and the sweeps.
    """

    def run(split: Any, shared: Any) -> Any:
        def one(part: Any) -> Any:
            (chain, data) = part
            (priors, sweeps) = shared
            return make_draws(sampler, chain, data, priors, sweeps)

        return jax.vmap(one)(split) if on_accelerator() else lax.map(one, split)

    return on_each(run, mesh, (SPLIT, WHOLE), SPLIT)(split, shared)


class ChainBatching(NamedTuple):
    """How chains lie in one program: alone, in a grid of shards × chains, or along a mesh."""

    rank: int
    mesh: Mesh | None = None

    def put(self, data: Any) -> Any:
        refuse_if_forked()
        return jax.device_put(data) if self.mesh is None else distributed(data, SPLIT, self.mesh)

    def advance(
        self, sampler: Stepper, chains: SeededState, datasets: Any, priors: Any, sweeps: Any
    ) -> Any:
        """`make_draws` for all these chains."""
        if self.mesh is not None:
            chains, shared = distributed((chains, (priors, sweeps)), (SPLIT, WHOLE), self.mesh)
            return gathered(_advance_on_each(sampler, self.mesh, (chains, datasets), shared))
        return jax.block_until_ready(_advance(sampler, self.rank, chains, datasets, priors, sweeps))


_FEWEST_DRAWS_PER_CALL = 16
_MOST_DRAWS_PER_CALL = 512
_VALUES_PER_CALL = 2**18
# A call cannot be interrupted, so its sweeps read at most this many values of the layout.
_WORK_PER_CALL = 2**28


@dataclass
class _JaxChain(Chain):
    """The chains of one thread. Without ``batching``, one chain runs as a compiled loop instead."""

    sampler: Any
    data: Any
    priors: Any
    keep: Callable[[Block], Block]
    batching: ChainBatching | None
    chain: SeededState
    most_sweeps: int
    traces_warmup = False

    def __post_init__(self) -> None:
        self.draw_axis = 0 if self.batching is None else self.batching.rank

    def advance(self, step: Segment) -> Block | None:
        # A sampler is not exact while it tunes itself, so it finishes that before any draw.
        if step.kept and hasattr(self.sampler, "tuning_left"):
            left = self.sampler.tuning_left(self.chain.state)
            if left:
                self.advance(Segment(step.start, pad(np.array([left]), len(step.sweeps)), False))
        calls = [(step.sweeps, step.kept)]
        width = len(step.sweeps)
        if step.sweeps.sum() > self.most_sweeps:
            calls = [
                (
                    pad(np.array([min(left, self.most_sweeps)]), width),
                    step.kept and left <= self.most_sweeps,
                )
                for count in step.sweeps
                for left in range(count, 0, -self.most_sweeps)
            ]
        blocks = [x for sweeps, kept in calls if (x := self._call(sweeps, kept)) is not None]
        return concatenated(blocks, self.draw_axis) if len(blocks) > 1 else next(iter(blocks), None)

    def _call(self, sweeps: np.ndarray, kept: bool) -> Block | None:
        raise_if_stopped()
        data = self.data
        priors = self.priors
        size = np.count_nonzero(sweeps)
        if self.batching is None:
            seeds, later = next_seeds(self.chain.seed, int(sweeps.sum()))
            state, draws = self.sampler.make_draws_on_host(
                seeds, self.chain.state, data, priors, sweeps[:size]
            )
            self.chain = SeededState(later, state)
        else:
            self.chain, draws = self.batching.advance(
                self.sampler, self.chain, data, priors, sweeps
            )
        if not kept:
            return None
        taken = (slice(None),) * self.draw_axis + (slice(size),)
        return self.keep(jax.tree.map(lambda leaf: np.array(np.asarray(leaf)[taken]), draws))

    def dump(self) -> dict[str, Any]:
        return {"state": named_arrays(self.chain)}

    def restore(self, dumped: dict[str, Any]) -> Block | None:
        self.chain = refilled(self.chain, dumped["state"])
        draws = dumped["draws"]
        if draws is None:
            return None
        axis = self.draw_axis
        size = next(iter(draws.values())).shape[axis]
        like = jax.tree.map(
            lambda x: np.expand_dims(x, axis).repeat(size, axis), self.chain.state.draw
        )
        return refilled(self.keep(like), draws)


def _stacked(trees: Any) -> Any:
    return jax.tree.map(lambda *leaves: np.stack(leaves), *trees)


def _size(tree: Any) -> int:
    return sum(np.size(leaf) for leaf in jax.tree.leaves(tree))


def sample_datasets(
    sampler: Sampler,
    datasets: list[Any],
    priors: Any,
    schedule: Schedule,
    seed: int,
    *,
    keep: Callable[[Any], Any],
    progress: Progress | None = None,
    checkpoint: Checkpoint | None = None,
    vectorize: bool | None = None,
    unsettled: Callable[[list[Any]], str | None] = lambda _: None,
    advice: str = "",
) -> list[Any]:
    """Run chains on layouts of one shape, and return (chain, draw, ...) arrays for each layout.

    ``keep`` reduces a block of draws, on the host, to what is worth holding. On a CPU, each chain
    of each layout runs on a thread. An accelerator runs them all in one vectorised program,
    and a mesh divides them among its devices. On a CPU, a sampler that ``has_loop`` runs its
    ``make_draws_on_host`` in place of ``step``. ``unsettled`` and ``advice`` are those of
    `run_until_settled`.
    """
    if vectorize is None:
        vectorize = on_accelerator()
    indices = np.arange(len(datasets) * schedule.num_chains).reshape(len(datasets), -1)
    mesh = current_mesh()
    batching = ChainBatching(2 * vectorize) if mesh is None else ChainBatching(1, mesh)
    on_host = not batching.rank and getattr(sampler, "has_loop", False)

    def start(index: Any) -> SeededState:
        init_seed, chain_seed = splitmix.branches(splitmix.branch(np.uint64(seed), index), 2)
        return SeededState(
            chain_seed, sampler.init(init_seed, datasets[index // schedule.num_chains])
        )

    with jax.enable_x64(True):
        if mesh is not None:
            order = np.resize(indices, round_up(indices.size, mesh.size))
            shards = _stacked(datasets[i] for i in order // schedule.num_chains)
            tasks = [(_stacked(map(start, order)), batching.put(shards))]
        elif vectorize:
            grid = _stacked(_stacked(map(start, row)) for row in indices)
            tasks = [(grid, batching.put(_stacked(datasets)))]
        else:
            placed = datasets if on_host else batching.put(datasets)
            tasks = [(start(i), placed[i // schedule.num_chains]) for i in indices.flat]

    data_size = _size(tasks[0][1])
    most_sweeps = max(_WORK_PER_CALL // data_size, 1)
    chains = [
        _JaxChain(sampler, data, priors, keep, None if on_host else batching, chain, most_sweeps)
        for chain, data in tasks
    ]
    # Sweeps on a small problem would otherwise take less time than the calls.
    size = _size(chains[0].chain.state.draw) + data_size // 32
    per_call = int(np.clip(_VALUES_PER_CALL // size, _FEWEST_DRAWS_PER_CALL, _MOST_DRAWS_PER_CALL))
    if checkpoint is not None:
        checkpoint.data_size = data_size
    # A program that returns only its last draw compiles sooner, which repays a few more calls.
    width = per_call if schedule.num_samples > _FEWEST_DRAWS_PER_CALL else 1

    def by_layout(blocks: list[list[Block]], _: list[Segment]) -> list[Any]:
        if not batching.rank:
            return [joined([blocks[i] for i in row]) for row in indices]
        draws = concatenated(blocks[0], batching.rank)
        places = range(len(datasets)) if mesh is None else indices
        return [jax.tree.map(lambda leaf, i=i: leaf[i], draws) for i in places]

    return run_until_settled(
        chains,
        schedule,
        progress,
        checkpoint,
        gather=by_layout,
        unsettled=unsettled,
        advice=advice,
        segments_of=lambda current: current.segments(per_call, width),
    )
