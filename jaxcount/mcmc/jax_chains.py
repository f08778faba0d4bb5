"""Chains of a sampler that is written in JAX, as a pure ``step`` function.

It is compiled as a scan of sweeps: for one chain, for many at once, or on a mesh. The runner calls
that program repeatedly, and reports progress between the calls.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from operator import itemgetter
from typing import Any, NamedTuple, Protocol, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.sharding import Mesh

from jaxcount.counts.padding import pad, round_up
from jaxcount.mcmc.runner import Block, Chain, concatenated, joined, next_seeds, run_until_settled
from jaxcount.mcmc.schedules import Schedule, Segment
from jaxcount.numerics import splitmix
from jaxcount.numerics.loops.constants import BRANCH_INCREMENT
from jaxcount.numerics.splitmix import Seed
from jaxcount.runtime.devices import (
    QUICK_TO_COMPILE,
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

Tree = TypeVar("Tree")
State = TypeVar("State")
Data = TypeVar("Data", contravariant=True)
Priors = TypeVar("Priors", contravariant=True)


class Stepper(Protocol[State, Data, Priors]):
    """A sampler as a pure ``step`` function of a hashable object.

    Its state, data and priors are pytrees of its own choosing, and its draw is ``state.draw``.
    """

    def step(
        self, seed: Array, state: State, data: Data, priors: Priors
    ) -> tuple[State, object]: ...


class Sampler(Stepper[State, Data, Priors], Protocol):
    """A `Stepper` that can also start a chain.

    Two parts are optional. ``tuning_left(state)`` gives the sweeps that must still be discarded. If
    ``has_loop`` is true, a CPU runs ``make_draws_on_host`` in place of ``step``.
    """

    def init(self, seed: Seed, data: Data) -> State: ...


class SeededState(NamedTuple):
    """A sampler's state, and the seed from which its later sweeps branch."""

    seed: Any
    state: Any


def make_draws(
    sampler: Stepper[State, Data, Priors],
    chain: SeededState,
    data: Data,
    priors: Priors,
    sweeps: Array,
) -> tuple[SeededState, Block]:
    """Make ``sweeps[i]`` sweeps before draw i. Any schedule then runs on the one program."""

    def sweep(index: Array, chain: SeededState) -> SeededState:
        state, _ = sampler.step(splitmix.branch(chain.seed, 0), chain.state, data, priors)
        return SeededState(jnp.add(chain.seed, BRANCH_INCREMENT), state)

    def draw(chain: SeededState, num_sweeps: Array) -> tuple[SeededState, Block]:
        chain = lax.fori_loop(0, num_sweeps, sweep, chain)
        return chain, chain.state.draw

    return lax.scan(draw, chain, sweeps)


_advance = jax.jit(make_draws, static_argnums=0)


@partial(jax.jit, static_argnums=0, compiler_options=QUICK_TO_COMPILE)
def _advance_grid(
    sampler: Stepper, chains: SeededState, datasets: object, priors: object, sweeps: Array
) -> tuple[SeededState, Block]:
    """`make_draws` for a grid of datasets × chains."""
    over_chains = jax.vmap(partial(make_draws, sampler), (0, None, None, None))
    return jax.vmap(over_chains, (0, 0, None, None))(chains, datasets, priors, sweeps)


@partial(jax.jit, static_argnums=(0, 1, 2))
def _advance_shared(
    sampler: Stepper,
    mesh: Mesh,
    specs: tuple[object, object],
    chain: SeededState,
    data: object,
    priors: object,
    sweeps: Array,
) -> SeededState:
    def advance(chain: SeededState, data: object, priors: object, sweeps: Array) -> SeededState:
        chain, _ = make_draws(sampler, chain, data, priors, sweeps)
        return chain

    chain_specs, data_specs = specs
    on_mesh = on_each(advance, mesh, (chain_specs, data_specs, WHOLE, WHOLE), chain_specs)
    return on_mesh(chain, data, priors, sweeps)


def advance_shared_chain(
    sampler: Stepper[State, Data, Priors],
    mesh: Mesh,
    specs: tuple[object, object],
    chain: SeededState,
    data: Data,
    priors: Priors,
    sweeps: np.ndarray,
) -> SeededState:
    """Advance one chain whose state and data are split over the mesh, as the two ``specs`` say.

    The data is already on the mesh.
    """
    chain = distributed(chain, specs[0], mesh)
    priors, sweeps = distributed((priors, sweeps), WHOLE, mesh)
    return gathered(_advance_shared(sampler, mesh, specs, chain, data, priors, sweeps))


@partial(jax.jit, static_argnums=(0, 1))
def _advance_on_each(
    sampler: Stepper,
    mesh: Mesh,
    chains: SeededState,
    datasets: object,
    priors: object,
    sweeps: Array,
) -> tuple[SeededState, Block]:
    """Advance the chains that each device holds. Each chain has its own copy of its data."""

    def on_one_device(
        chains: SeededState, datasets: object, priors: object, sweeps: Array
    ) -> tuple[SeededState, Block]:
        def advance(task: tuple[SeededState, object]) -> tuple[SeededState, Block]:
            chain, data = task
            return make_draws(sampler, chain, data, priors, sweeps)

        tasks = chains, datasets
        return jax.vmap(advance)(tasks) if on_accelerator() else lax.map(advance, tasks)

    on_mesh = on_each(on_one_device, mesh, (SPLIT, SPLIT, WHOLE, WHOLE), SPLIT)
    return on_mesh(chains, datasets, priors, sweeps)


class ChainBatching(NamedTuple):
    """How chains lie in one program. ``rank`` is the number of axes of chains in their arrays.

    It is 0 for one chain alone, 1 for chains along a mesh, and 2 for a grid of datasets × chains.
    """

    rank: int
    mesh: Mesh | None = None

    def put(self, data: Tree) -> Tree:
        """Send the chains' data to their device, or to the mesh."""
        refuse_if_forked()
        if self.mesh is None:
            return jax.device_put(data)
        return distributed(data, SPLIT, self.mesh)

    def advance(
        self,
        sampler: Stepper,
        chains: SeededState,
        datasets: object,
        priors: object,
        sweeps: np.ndarray,
    ) -> tuple[SeededState, Block]:
        """`make_draws` for all these chains."""
        if self.mesh is None:
            program = _advance_grid if self.rank else _advance
            return jax.block_until_ready(program(sampler, chains, datasets, priors, sweeps))
        chains = distributed(chains, SPLIT, self.mesh)
        priors, sweeps = distributed((priors, sweeps), WHOLE, self.mesh)
        return gathered(_advance_on_each(sampler, self.mesh, chains, datasets, priors, sweeps))


_FEWEST_DRAWS_PER_CALL = 16
_MOST_DRAWS_PER_CALL = 512
_VALUES_PER_CALL = 2**18
# A call cannot be interrupted, so its sweeps read at most this many values of the data.
_WORK_PER_CALL = 2**28


@dataclass
class _JaxChain(Chain):
    """The chains of one thread. Without ``batching``, one chain runs as a compiled loop instead."""

    sampler: Any  # a `Sampler`, with any of its optional parts
    data: object
    priors: object
    keep: Callable[[Block], Block]
    batching: ChainBatching | None
    chain: SeededState
    most_sweeps: int  # in one call
    traces_warmup = False

    def __post_init__(self) -> None:
        self.draw_axis = 0 if self.batching is None else self.batching.rank

    def advance(self, segment: Segment) -> Block | None:
        width = len(segment.sweeps)
        # A sampler is not exact while it tunes itself, so it finishes that before any draw.
        if segment.kept and hasattr(self.sampler, "tuning_left"):
            tuning_left = self.sampler.tuning_left(self.chain.state)
            if tuning_left:
                self.advance(Segment(segment.start, pad(np.array([tuning_left]), width), False))
        if segment.sweeps.sum() <= self.most_sweeps:
            return self._call(segment.sweeps, segment.kept)

        # Each draw gets calls of its own, and only the last of them keeps its result.
        blocks = []
        for num_sweeps in segment.sweeps:
            for left in range(num_sweeps, 0, -self.most_sweeps):
                sweeps = pad(np.array([min(left, self.most_sweeps)]), width)
                block = self._call(sweeps, segment.kept and left <= self.most_sweeps)
                if block is not None:
                    blocks.append(block)
        return concatenated(blocks, self.draw_axis) if blocks else None

    def _call(self, sweeps: np.ndarray, kept: bool) -> Block | None:
        """Run the program once, and return its draws if they are kept."""
        raise_if_stopped()
        num_draws = np.count_nonzero(sweeps)
        if self.batching is None:
            seeds, later_seed = next_seeds(self.chain.seed, int(sweeps.sum()))
            state, draws = self.sampler.make_draws_on_host(
                seeds, self.chain.state, self.data, self.priors, sweeps[:num_draws]
            )
            self.chain = SeededState(later_seed, state)
        else:
            self.chain, draws = self.batching.advance(
                self.sampler, self.chain, self.data, self.priors, sweeps
            )
        if not kept:
            return None
        without_padding = (slice(None),) * self.draw_axis + (slice(num_draws),)
        return self.keep(jax.tree.map(lambda x: np.array(np.asarray(x)[without_padding]), draws))

    def dump(self) -> dict[str, Any]:
        return {"state": named_arrays(self.chain)}

    def restore(self, dumped: dict[str, Any]) -> Block | None:
        self.chain = refilled(self.chain, dumped["state"])
        draws = dumped["draws"]
        if draws is None:
            return None
        # The saved arrays fill a block of the right shape, which is made from the present draw.
        axis = self.draw_axis
        num_draws = next(iter(draws.values())).shape[axis]
        draw = self.chain.state.draw
        like = jax.tree.map(lambda x: np.expand_dims(x, axis).repeat(num_draws, axis), draw)
        return refilled(self.keep(like), draws)


def _stacked(trees: Iterable[Tree]) -> Tree:
    return jax.tree.map(lambda *leaves: np.stack(leaves), *trees)


def _size(tree: object) -> int:
    return sum(np.size(leaf) for leaf in jax.tree.leaves(tree))


def sample_datasets(
    sampler: Sampler[State, Data, Priors],
    datasets: list[Data],
    priors: Priors,
    schedule: Schedule,
    seed: int,
    *,
    keep: Callable[[Block], Tree],
    progress: Progress | None = None,
    checkpoint: Checkpoint | None = None,
    vectorize: bool | None = None,
    unsettled: Callable[[list[Tree]], str | None] = lambda _: None,
    advice: str = "",
) -> list[Tree]:
    """Run chains on datasets of one shape, and return (chain, draw, ...) arrays for each dataset.

    ``keep`` reduces a block of draws, on the host, to what is worth holding. On a CPU, each chain
    of each dataset runs on a thread. An accelerator runs them all in one vectorised program,
    and a mesh divides them among its devices. ``unsettled`` and ``advice`` are those of
    `run_until_settled`.
    """
    if vectorize is None:
        vectorize = on_accelerator()
    mesh = current_mesh()
    if mesh is not None:
        batching = ChainBatching(1, mesh)
    elif vectorize:
        batching = ChainBatching(2)
    else:
        batching = ChainBatching(0)
    on_host = batching.rank == 0 and getattr(sampler, "has_loop", False)

    # A chain's seed follows from its number, so its draws do not depend on how chains are batched.
    num_chains = schedule.num_chains
    numbers = np.arange(len(datasets) * num_chains).reshape(len(datasets), num_chains)

    def start(number: np.integer) -> SeededState:
        init_seed, chain_seed = splitmix.branches(splitmix.branch(np.uint64(seed), number), 2)
        return SeededState(chain_seed, sampler.init(init_seed, datasets[number // num_chains]))

    # A task is the chains of one thread, with their data.
    with jax.enable_x64(True):
        if mesh is not None:
            # The first chains are repeated, so that every device has the same number.
            order = np.resize(numbers, round_up(numbers.size, mesh.size))
            copies = _stacked(datasets[i] for i in order // num_chains)
            tasks = [(_stacked(map(start, order)), batching.put(copies))]
        elif vectorize:
            grid = _stacked(_stacked(map(start, row)) for row in numbers)
            tasks = [(grid, batching.put(_stacked(datasets)))]
        else:
            placed = datasets if on_host else batching.put(datasets)
            tasks = [(start(number), placed[number // num_chains]) for number in numbers.flat]

    first_chain, first_data = tasks[0]
    data_size = _size(first_data)
    if checkpoint is not None:
        checkpoint.data_size = data_size
    most_sweeps = max(_WORK_PER_CALL // data_size, 1)
    chains = [
        _JaxChain(sampler, data, priors, keep, None if on_host else batching, chain, most_sweeps)
        for chain, data in tasks
    ]
    # Sweeps on a small problem would otherwise take less time than the calls.
    size = _size(first_chain.state.draw) + data_size // 32
    per_call = int(np.clip(_VALUES_PER_CALL // size, _FEWEST_DRAWS_PER_CALL, _MOST_DRAWS_PER_CALL))
    # A program that returns only its last draw compiles sooner, which repays a few more calls.
    draws_per_call = per_call if schedule.num_samples > _FEWEST_DRAWS_PER_CALL else 1

    def by_dataset(blocks: list[list[Block]], _: list[Segment]) -> list[Tree]:
        if batching.rank == 0:
            return [joined([blocks[number] for number in row]) for row in numbers]
        draws = concatenated(blocks[0], batching.rank)
        selections = range(len(datasets)) if mesh is None else numbers
        return [jax.tree.map(itemgetter(selection), draws) for selection in selections]

    return run_until_settled(
        chains,
        schedule,
        progress,
        checkpoint,
        gather=by_dataset,
        unsettled=unsettled,
        advice=advice,
        segments_of=lambda current: current.segments(per_call, draws_per_call),
    )
