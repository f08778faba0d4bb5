"""The one loop that runs every sampler: chains, warm-up, thinning, progress and checkpoints."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from operator import methodcaller
from typing import Any, Protocol, cast

import jax
import numpy as np

from jaxcount.counts.padding import pad, round_up
from jaxcount.inference.programs import Sampler, Together, make_draws, start_chain
from jaxcount.inference.schedules import Schedule
from jaxcount.numerics.devices import current_mesh
from jaxcount.numerics.execution import on_accelerator
from jaxcount.numerics.threads import Progress, parallel_map
from jaxcount.storage.checkpoints import Checkpoint, leaves_of, refilled

_FEWEST_DRAWS_PER_CALL, _MOST_DRAWS_PER_CALL = 16, 512
_VALUES_PER_CALL = 2**18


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
    together: Together
    chain: Any
    blocks: list[Any] = field(default_factory=list)

    def advance(self, sweeps: np.ndarray, kept: bool) -> None:
        arguments = self.chain, self.layout, self.priors, sweeps
        self.chain, draws = self.together.call(make_draws, self.sampler, *arguments)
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
    together = Together(2 * vectorize) if mesh is None else Together(1, mesh)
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
        chain = together.call(start_chain, sampler, *task, seed)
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
