"""The one loop that runs every sampler: chains, warm-up, thinning, progress and checkpoints."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from operator import methodcaller
from typing import Any, NamedTuple, Protocol, cast

import jax
import numpy as np
from jax import Array, lax, random
from jax.sharding import Mesh

from jaxcount.counts.padding import pad, round_up
from jaxcount.numerics.devices import SPLIT, WHOLE, current_mesh, distributed, gathered, on_each
from jaxcount.numerics.execution import Progress, on_accelerator, one_kernel_if_small, parallel_map
from jaxcount.options import whole_number
from jaxcount.storage.checkpoints import Checkpoint, leaves_of, refilled

_FEWEST_DRAWS_PER_CALL, _MOST_DRAWS_PER_CALL = 16, 512
_VALUES_PER_CALL = 2**18


class Stepper(Protocol):
    """Pure functions of a hashable object. The draw that a step returns is ``state.draw``."""

    @property
    def fusible(self) -> bool:
        """Whether a step can go in `one_kernel`."""

    def step(self, key: Array, state: Any, layout: Any, priors: Any) -> tuple[Any, Any]: ...


class Sampler(Stepper, Protocol):
    def init(self, key: Array, layout: Any) -> Any: ...


@dataclass(frozen=True)
class Schedule:
    num_chains: int
    num_warmup: int
    num_samples: int
    thinning: int

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            whole_number(name, value, minimum=0 if name == "num_warmup" else 1)


class Sweeps(NamedTuple):
    """A schedule for chains that are looked at from the host after each draw."""

    total: int
    warmup: int
    thinning: int

    @classmethod
    def checked(cls, total: Any, warmup: Any, thinning: Any) -> "Sweeps":
        """By default, half are warm-up."""
        total = whole_number("num_sweeps", total, minimum=1)
        warmup = total // 2 if warmup is None else whole_number("num_warmup", warmup, minimum=0)
        if warmup >= total:
            raise ValueError(f"num_sweeps={total} includes num_warmup={warmup}, so must exceed it.")
        return cls(total, warmup, whole_number("thinning", thinning, minimum=1))

    def plan(self) -> list[tuple[bool, np.ndarray]]:
        return [
            (kept, np.array([min(self.thinning, stop - done)]))
            for kept, start, stop in ((False, 0, self.warmup), (True, self.warmup, self.total))
            for done in range(start, stop, self.thinning)
        ]


def seed_from(random_state: Any) -> int:
    """An integer from anything that seeds NumPy, and a fresh one from None."""
    if random_state is None and getattr(current_mesh(), "is_multi_process", False):
        raise ValueError("Several processes must draw the same numbers, so give a random_state.")
    try:
        return int(np.random.default_rng(random_state).integers(2**63))
    except (TypeError, ValueError):
        raise ValueError(
            "random_state must be None, an integer of at least 0 or a NumPy generator, "
            f"not {random_state!r}."
        ) from None


def _start(sampler: Sampler, index: Array, layout: Any, seed: Array) -> Any:
    init_key, key = random.split(random.fold_in(random.key(seed), index))
    return key, sampler.init(init_key, layout)


def _advance(sampler: Stepper, *arguments: Any) -> Any:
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
    return jax.block_until_ready(_call(_advance, sampler, (), *arguments))


@partial(jax.jit, static_argnums=(0, 1, 2))
def _advance_shared(sampler: Stepper, mesh: Mesh, specs: Any, *arguments: Any) -> Any:
    def advance(*arguments: Any) -> Any:
        return _advance(sampler, *arguments)[0]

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


class _Together(NamedTuple):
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


class Task(Protocol):
    """Chains that one thread advances, with whatever is gathered from their draws."""

    def advance(self, sweeps: np.ndarray, kept: bool) -> None: ...


class Resumable(Task, Protocol):
    def dump(self) -> Any:
        """All that has changed since it was made, in lists, dicts and NumPy arrays."""

    def restore(self, dumped: Any) -> None: ...


def follow(
    plan: list[tuple[bool, np.ndarray]],
    tasks: Sequence[Task],
    progress: Progress | None,
    checkpoint: Checkpoint | None = None,
    *,
    in_turn: bool = False,
) -> None:
    """Take each task, in parallel, through each (kept, sweeps) that the checkpoint has not.

    Tasks that share a mesh go ``in_turn``, or devices could wait for each other in different ones.
    """
    first, done = 0, np.cumsum([sweeps.sum() for _, sweeps in plan]).tolist()
    resumable = cast(Sequence[Resumable], tasks)  # if there is a checkpoint
    if checkpoint is not None and (state := checkpoint.read()) is not None:
        first = state["steps"]
        with jax.enable_x64(True):
            for task, dumped in zip(resumable, state["tasks"], strict=True):
                task.restore(dumped)

    def dump(steps: int) -> dict[str, Any]:
        return {"steps": steps, "tasks": [task.dump() for task in resumable]}

    for step, (kept, sweeps) in enumerate(plan[first:], first):
        list(parallel_map(methodcaller("advance", sweeps, kept), tasks, int(in_turn)))
        if checkpoint is not None:
            checkpoint.write(partial(dump, step + 1), force=step + 1 == len(plan))
        if progress is not None:
            progress(done[step], done[-1])


@dataclass
class _Chains:
    sampler: Sampler
    layout: Any
    priors: Any
    keep: Callable[[Any], Any]
    together: _Together
    chain: Any
    blocks: list[Any] = field(default_factory=list)

    def advance(self, sweeps: np.ndarray, kept: bool) -> None:
        arguments = self.chain, self.layout, self.priors, sweeps
        self.chain, draws = self.together.call(_advance, self.sampler, *arguments)
        if kept:
            taken = (slice(None),) * self.together.rank + (slice(np.count_nonzero(sweeps)),)
            draws = jax.tree.map(lambda leaf: np.array(np.asarray(leaf)[taken]), draws)
            self.blocks.append(self.keep(draws))

    def draws(self) -> Any:
        return jax.tree.map(
            lambda *leaves: np.concatenate(leaves, self.together.rank), *self.blocks
        )

    def dump(self) -> Any:
        return [leaves_of(self.chain), leaves_of(self.draws()) if self.blocks else None]

    def restore(self, dumped: Any) -> None:
        self.chain = jax.device_put(refilled(self.chain, dumped[0]))
        if dumped[1] is not None:
            last = jax.tree.map(
                lambda x: np.expand_dims(np.asarray(x), self.together.rank), self.chain[1].draw
            )
            self.blocks = [refilled(self.keep(last), dumped[1])]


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
    together = _Together(2 * vectorize) if mesh is None else _Together(1, mesh)
    with jax.enable_x64(True):
        if together.rank:
            stacked = jax.tree.map(lambda *leaves: np.stack(leaves), *layouts)
            order: np.ndarray = indices
            if mesh is not None:
                order = np.resize(indices, round_up(indices.size, mesh.size))
                stacked = jax.tree.map(lambda x: x[order // schedule.num_chains], stacked)
            tasks = [(order, together.put(stacked))]
        else:
            placed = together.put(layouts)
            tasks = [(i, layout) for row, layout in zip(indices, placed, strict=True) for i in row]

    def start(task: Any) -> _Chains:
        chain = together.call(_start, sampler, *task, seed)
        return _Chains(sampler, task[1], priors, keep, together, chain)

    chains = list(parallel_map(start, tasks))
    # Sweeps on a small problem would otherwise take less time than the calls.
    size = sum(leaf.size for leaf in jax.tree.leaves(chains[0].chain[1].draw))
    size += sum(leaf.size for leaf in jax.tree.leaves(chains[0].layout)) // 32
    per_call = int(np.clip(_VALUES_PER_CALL // size, _FEWEST_DRAWS_PER_CALL, _MOST_DRAWS_PER_CALL))
    phases = (False, schedule.num_warmup, 1), (True, schedule.num_samples, schedule.thinning)
    plan = [
        (kept, sweeps)
        for kept, size, thinning in phases
        for sweeps in pad(np.full(size, thinning), round_up(size, per_call)).reshape(-1, per_call)
    ]
    follow(plan, chains, progress, checkpoint)

    joined = [chain.draws() for chain in chains]
    if together.rank:
        places = range(len(layouts)) if mesh is None else indices
        return [jax.tree.map(lambda leaf, i=i: leaf[i], joined[0]) for i in places]
    return [jax.tree.map(lambda *x: np.stack(x), *(joined[i] for i in row)) for row in indices]
