"""The one loop that runs every sampler: chains, warm-up, thinning, progress and checkpoints.

A sampler that is written in JAX is compiled as a scan of sweeps: for one chain, for many at once,
or on a mesh. The host calls that program repeatedly, and reports progress between the calls.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from operator import methodcaller
from typing import Any, NamedTuple, Protocol, cast

import jax
import numpy as np
from jax import Array, lax
from jax.sharding import Mesh

from jaxcount.counts.padding import pad, round_up
from jaxcount.loops.draws import BRANCH_INCREMENT
from jaxcount.mcmc.schedules import Schedule
from jaxcount.numerics import splitmix
from jaxcount.numerics.devices import (
    SPLIT,
    WHOLE,
    current_mesh,
    distributed,
    gathered,
    on_accelerator,
    on_each,
)
from jaxcount.numerics.forks import refuse_if_forked
from jaxcount.numerics.threads import Progress, parallel_map, raise_if_stopped
from jaxcount.storage.checkpoints import Checkpoint, named_arrays, refilled


class Stepper(Protocol):
    """Pure functions of a hashable object. The draw that a step returns is ``state.draw``."""

    def step(self, seed: Array, state: Any, layout: Any, priors: Any) -> tuple[Any, Any]: ...


class Sampler(Stepper, Protocol):
    def init(self, seed: Any, layout: Any) -> Any: ...


class SeededState(NamedTuple):
    """A sampler's state, and the seed from which its later sweeps branch."""

    seed: Any
    state: Any


def next_seeds(seed: Any, count: int) -> tuple[np.ndarray, np.uint64]:
    """On the host: the seeds that `make_draws` gives so many sweeps, and the chain's after them."""
    after = np.uint64((int(seed) + count * int(BRANCH_INCREMENT)) % 2**64)
    return splitmix.branch(np.uint64(seed), np.arange(count)), after


def make_draws(
    sampler: Stepper, chain: SeededState, layout: Any, priors: Any, sweeps: Array
) -> Any:
    """Make so many sweeps before each draw. Any schedule then runs on the one program."""

    def sweep(_: Array, chain: SeededState) -> SeededState:
        state, _ = sampler.step(splitmix.branch(chain.seed, 0), chain.state, layout, priors)
        return SeededState(chain.seed + BRANCH_INCREMENT, state)

    def draw(chain: SeededState, num_sweeps: Array) -> tuple[SeededState, Any]:
        chain = lax.fori_loop(0, num_sweeps, sweep, chain)
        return chain, chain.state.draw

    return lax.scan(draw, chain, sweeps)


@partial(jax.jit, static_argnums=(0, 1))
def _advance(sampler: Stepper, rank: int, chains: SeededState, layouts: Any, *shared: Any) -> Any:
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
        self, sampler: Stepper, chains: SeededState, layouts: Any, priors: Any, sweeps: Any
    ) -> Any:
        """`make_draws` for all these chains."""
        if self.mesh is not None:
            chains, shared = distributed((chains, (priors, sweeps)), (SPLIT, WHOLE), self.mesh)
            return gathered(_advance_on_each(sampler, self.mesh, (chains, layouts), shared))
        return jax.block_until_ready(_advance(sampler, self.rank, chains, layouts, priors, sweeps))


_FEWEST_DRAWS_PER_CALL, _MOST_DRAWS_PER_CALL = 16, 512
_VALUES_PER_CALL = 2**18
# A call cannot be interrupted, so its sweeps read at most this many values of the layout.
_WORK_PER_CALL = 2**28

Plan = list[tuple[bool, np.ndarray]]
"""For each step: whether its draws are kept, and the sweeps before each, padded with zeros."""


class Task(Protocol):
    """Chains that one thread advances, with whatever is gathered from their draws."""

    def advance(self, sweeps: np.ndarray, kept: bool) -> None: ...


class Resumable(Task, Protocol):
    def dump(self) -> Any:
        """All that has changed since it was made, as a dict of named arrays."""

    def restore(self, dumped: Any) -> None: ...


def follow(
    plan: Plan,
    tasks: Sequence[Task],
    progress: Progress | None,
    checkpoint: Checkpoint | None = None,
    *,
    in_turn: bool = False,
) -> None:
    """Take each task, in parallel, through each (kept, sweeps) that the checkpoint has not.

    Tasks that share a mesh go ``in_turn``, or devices could wait for each other in different ones.
    """
    done, total = 0, sum(int(sweeps.sum()) for _, sweeps in plan)
    resumable = cast(Sequence[Resumable], tasks)  # if there is a checkpoint
    if checkpoint is not None and (state := checkpoint.read()) is not None:
        done = state["sweeps"]
        with jax.enable_x64(True):
            for task, dumped in zip(resumable, state["tasks"], strict=True):
                task.restore(dumped)

    def dump() -> dict[str, Any]:
        return {"sweeps": done, "tasks": [task.dump() for task in resumable]}

    for kept, sweeps in list(_remaining(plan, done)):
        list(parallel_map(methodcaller("advance", sweeps, kept), tasks, int(in_turn)))
        done += int(sweeps.sum())
        if checkpoint is not None:
            checkpoint.write(dump, force=done == total)
        if progress is not None:
            progress(done, total)


def _remaining(plan: Plan, done: int) -> Iterator[tuple[bool, np.ndarray]]:
    """The plan without its first sweeps. Each step keeps its length, and so its program."""
    for kept, sweeps in plan:
        left = sweeps[(np.cumsum(sweeps) > done) & (sweeps > 0)]
        done -= int(sweeps.sum())
        if len(left):
            yield kept, pad(left, len(sweeps))


@dataclass
class _Chains:
    """Those of one thread. Without ``together``, one chain runs as a compiled loop on the host."""

    sampler: Any
    layout: Any
    priors: Any
    keep: Callable[[Any], Any]
    together: Together | None
    chain: SeededState
    most_sweeps: int
    blocks: list[Any] = field(default_factory=list)

    @property
    def rank(self) -> int:
        return 0 if self.together is None else self.together.rank

    def advance(self, sweeps: np.ndarray, kept: bool) -> None:
        if sweeps.sum() <= self.most_sweeps:
            return self._call(sweeps, kept)
        for count in sweeps[sweeps > 0]:
            for left in range(count, 0, -self.most_sweeps):
                piece = pad(np.array([min(left, self.most_sweeps)]), len(sweeps))
                self._call(piece, kept and left <= self.most_sweeps)

    def _call(self, sweeps: np.ndarray, kept: bool) -> None:
        raise_if_stopped()
        given, size = (self.layout, self.priors), np.count_nonzero(sweeps)
        if self.together is None:
            seeds, later = next_seeds(self.chain.seed, int(sweeps.sum()))
            state, draws = self.sampler.make_draws_on_host(
                seeds, self.chain.state, *given, sweeps[:size]
            )
            self.chain = SeededState(later, state)
        else:
            self.chain, draws = self.together.advance(self.sampler, self.chain, *given, sweeps)
        if kept:
            taken = (slice(None),) * self.rank + (slice(size),)
            draws = jax.tree.map(lambda leaf: np.array(np.asarray(leaf)[taken]), draws)
            self.blocks.append(self.keep(draws))

    def draws(self) -> Any:
        return jax.tree.map(lambda *leaves: np.concatenate(leaves, self.rank), *self.blocks)

    def dump(self) -> Any:
        draws = named_arrays(self.draws()) if self.blocks else None
        return {"state": named_arrays(self.chain), "draws": draws}

    def restore(self, dumped: Any) -> None:
        self.chain = refilled(self.chain, dumped["state"])
        if (draws := dumped["draws"]) is not None:
            size = draws["mass"].shape[self.rank]
            like = jax.tree.map(
                lambda x: np.expand_dims(x, self.rank).repeat(size, self.rank),
                self.chain.state.draw,
            )
            self.blocks = [refilled(self.keep(like), draws)]


def _stacked(trees: Any) -> Any:
    return jax.tree.map(lambda *leaves: np.stack(leaves), *trees)


def _joined(chains: list[list[Any]]) -> Any:
    """Each chain's blocks of draws as (chain, draw, ...) arrays, in a single copy."""

    def join(*leaves: np.ndarray) -> np.ndarray:
        whole = np.concatenate(leaves)
        return whole.reshape(len(chains), len(whole) // len(chains), *whole.shape[1:])

    return jax.tree.map(join, *(block for blocks in chains for block in blocks))


def _size(tree: Any) -> int:
    return sum(np.size(leaf) for leaf in jax.tree.leaves(tree))


def _plan(schedule: Schedule, per_call: int) -> Plan:
    """Each step has so many sweeps of warm-up, or so many draws."""
    # A program that returns only its last draw compiles sooner, which repays a few more calls.
    width = per_call if schedule.num_samples > _FEWEST_DRAWS_PER_CALL else 1
    warmup = range(schedule.num_warmup, 0, -per_call)
    kept = pad(
        np.full(schedule.num_samples, schedule.thinning), round_up(schedule.num_samples, width)
    )
    return [
        *((False, pad(np.array([min(left, per_call)]), width)) for left in warmup),
        *((True, sweeps) for sweeps in kept.reshape(-1, width)),
    ]


def run_chains(
    sampler: Sampler,
    layouts: list[Any],
    priors: Any,
    schedule: Schedule,
    seed: int,
    *,
    keep: Callable[[Any], Any],
    progress: Progress | None = None,
    checkpoint: Checkpoint | None = None,
    vectorize: bool | None = None,
) -> list[Any]:
    """Run chains on layouts of one shape, and return (chain, draw, ...) arrays for each layout.

    ``keep`` reduces a block of draws, on the host, to what is worth holding. On a CPU, each chain
    of each layout runs on a thread. An accelerator runs them all in one vectorised program,
    and a mesh divides them among its devices.
    """
    if vectorize is None:
        vectorize = on_accelerator()
    indices = np.arange(len(layouts) * schedule.num_chains).reshape(len(layouts), -1)
    mesh = current_mesh()
    together = Together(2 * vectorize) if mesh is None else Together(1, mesh)
    on_host = not together.rank and hasattr(sampler, "make_draws_on_host")

    def start(index: Any) -> SeededState:
        init_seed, chain_seed = splitmix.branches(splitmix.branch(np.uint64(seed), index), 2)
        return SeededState(
            chain_seed, sampler.init(init_seed, layouts[index // schedule.num_chains])
        )

    with jax.enable_x64(True):
        if mesh is not None:
            order = np.resize(indices, round_up(indices.size, mesh.size))
            shards = _stacked(layouts[i] for i in order // schedule.num_chains)
            tasks = [(_stacked(map(start, order)), together.put(shards))]
        elif vectorize:
            grid = _stacked(_stacked(map(start, row)) for row in indices)
            tasks = [(grid, together.put(_stacked(layouts)))]
        else:
            placed = layouts if on_host else together.put(layouts)
            tasks = [(start(i), placed[i // schedule.num_chains]) for i in indices.flat]

    layout_size = _size(tasks[0][1])
    most_sweeps = max(_WORK_PER_CALL // layout_size, 1)
    chains = [
        _Chains(sampler, layout, priors, keep, None if on_host else together, chain, most_sweeps)
        for chain, layout in tasks
    ]
    # Sweeps on a small problem would otherwise take less time than the calls.
    size = _size(chains[0].chain.state.draw) + layout_size // 32
    per_call = int(np.clip(_VALUES_PER_CALL // size, _FEWEST_DRAWS_PER_CALL, _MOST_DRAWS_PER_CALL))
    if checkpoint is not None:
        checkpoint.layout_size = layout_size
    follow(_plan(schedule, per_call), chains, progress, checkpoint)

    if not together.rank:
        return [_joined([chains[i].blocks for i in row]) for row in indices]
    draws, places = chains[0].draws(), range(len(layouts)) if mesh is None else indices
    return [jax.tree.map(lambda leaf, i=i: leaf[i], draws) for i in places]
