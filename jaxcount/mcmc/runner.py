"""The one runner under every sampler: it runs chains in parallel and collects their draws.

It goes on until they settle, reports progress, and writes and resumes checkpoints. A sampler
supplies only a `Chain`.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from operator import methodcaller
from typing import Any, TypeVar

import jax
import numpy as np

from jaxcount.arguments import warn
from jaxcount.counts.padding import pad
from jaxcount.mcmc.diagnostics import ConvergenceWarning
from jaxcount.mcmc.schedules import Schedule, Segment
from jaxcount.numerics import splitmix
from jaxcount.numerics.loops.constants import BRANCH_INCREMENT
from jaxcount.runtime.threads import Progress, parallel_map
from jaxcount.storage.checkpoints import Checkpoint, named_arrays

Block = Any
"""Consecutive draws of a chain: a named tuple of NumPy arrays, each with an axis of draws.

Each sampler has its own class of block.
"""

Result = TypeVar("Result")


class Chain(ABC):
    """The state of a sampler, which one thread advances."""

    draw_axis = 0
    """The axis of draws in a block. It is later if the object stands for a batch of chains."""

    traces_warmup = True
    """Whether the blocks are a trace of the whole run. If not, each round starts with none."""

    def begin_round(self, schedule: Schedule, done: int) -> None:  # noqa: B027
        """Plan the warm-up of a round that follows ``done`` sweeps, and forget any kept draws.

        A resumed run calls this for the round in which it stopped, and then `restore`.
        """

    @abstractmethod
    def advance(self, segment: Segment) -> Block | None:
        """Make the segment's sweeps, and return any draws that the runner should collect."""

    def dump(self) -> dict[str, Any]:
        """The state, as named arrays for a checkpoint. The runner adds the draws."""
        raise NotImplementedError

    def restore(self, dumped: dict[str, Any]) -> Block | None:
        """Go back to a dumped state, and return its ``"draws"`` as one block."""
        raise NotImplementedError


class _Run:
    """Chains, the blocks that each has given, and the number of sweeps that they have made.

    Chains that share a mesh go ``in_turn``, or devices could wait for each other in different ones.
    """

    def __init__(
        self,
        chains: Sequence[Chain],
        progress: Progress | None,
        checkpoint: Checkpoint | None,
        in_turn: bool,
    ) -> None:
        self.chains = chains
        self.progress = progress
        self.checkpoint = checkpoint
        self.in_turn = in_turn
        self.blocks: list[list[Block]] = [[] for _ in chains]
        self.saved = None if checkpoint is None else checkpoint.read()
        # A resumed run counts the saved sweeps as done at once. It skips whole rounds that lie
        # within them, and `advance` then restores the chains in the round where they stopped.
        self.done = 0 if self.saved is None else self.saved["sweeps"]

    def begin_round(self, schedule: Schedule, start: int) -> None:
        for chain, blocks in zip(self.chains, self.blocks, strict=True):
            chain.begin_round(schedule, start)
            if not chain.traces_warmup:
                blocks.clear()

    def advance(self, segments: list[Segment], start: int) -> None:
        """Make the segments that are still lacking, of a round that follows ``start`` sweeps."""
        if self.saved is not None:
            with jax.enable_x64(True):
                tasks = zip(self.chains, self.saved["tasks"], strict=True)
                self._collect(chain.restore(task) for chain, task in tasks)
            self.saved = None
        for segment in _remaining(segments, self.done - start):
            advance = methodcaller("advance", segment)
            max_threads = 1 if self.in_turn else None
            self._collect(parallel_map(advance, self.chains, max_threads))
            self.done = start + segment.stop
            total = start + segments[-1].stop
            if self.checkpoint is not None:
                self.checkpoint.write(self._dump, force=self.done == total)
            if self.progress is not None:
                self.progress(self.done, total)

    def _collect(self, blocks: Iterator[Block | None]) -> None:
        for earlier, block in zip(self.blocks, blocks, strict=True):
            if block is not None:
                earlier.append(block)

    def _dump(self) -> dict[str, Any]:
        tasks = []
        for chain, blocks in zip(self.chains, self.blocks, strict=True):
            draws = named_arrays(concatenated(blocks, chain.draw_axis)) if blocks else None
            tasks.append(chain.dump() | {"draws": draws})
        return {"sweeps": self.done, "tasks": tasks}


def run_chains(
    chains: Sequence[Chain], segments: list[Segment], progress: Progress | None
) -> list[list[Block]]:
    """Take all chains through these segments and no others, and return each one's blocks."""
    run = _Run(chains, progress, None, in_turn=False)
    run.advance(segments, 0)
    return run.blocks


def run_until_settled(
    chains: Sequence[Chain],
    schedule: Schedule,
    progress: Progress | None,
    checkpoint: Checkpoint | None,
    *,
    gather: Callable[[list[list[Block]], list[Segment]], Result],
    unsettled: Callable[[Result], str | None],
    advice: str = "Give a larger num_sweeps, and see trace_.",
    segments_of: Callable[[Schedule], list[Segment]] = Schedule.segments,
    in_turn: bool = False,
) -> Result:
    """Run the schedule's rounds until the chains settle, and warn if they never do.

    Args:
        chains: the chains, which each round takes on from where the last left them.
        schedule: the first round, and any that may follow.
        progress: called with the sweeps done, and their total at the end of this round.
        checkpoint: the file to resume from and to write.
        gather: makes the result from each chain's blocks and all the segments so far. These count
            sweeps from the start of the run, and only those of the latest round are kept.
        unsettled: says what drifts or disagrees in a result, or gives None.
        advice: the end of the warning.
        segments_of: divides a round into segments.
        in_turn: whether the chains take turns on one thread.
    """
    run = _Run(chains, progress, checkpoint, in_turn)
    history: list[Segment] = []
    for current in schedule, *schedule.later_rounds:
        start = history[-1].stop if history else 0
        segments = segments_of(current)
        # All earlier rounds now count as warm-up.
        history = [segment._replace(kept=False) for segment in history]
        history += [segment._replace(start=start + segment.start) for segment in segments]
        if run.done > history[-1].stop:  # The run that wrote the checkpoint went past this round.
            continue
        run.begin_round(current, start)
        run.advance(segments, start)
        result = gather(run.blocks, history)
        finding = unsettled(result)
        if finding is None:
            return result
    if schedule.later_rounds:
        advice = f"A default run stops after {schedule.budget:,} sweeps. {advice}"
    warn(f"{finding}, so do not trust this fit yet. {advice}", ConvergenceWarning)
    return result


def _remaining(segments: list[Segment], done: int) -> Iterator[Segment]:
    """The segments after ``done`` sweeps. Each keeps its length, and so its compiled program."""
    for start, sweeps, kept in segments:
        left = sweeps[(start + np.cumsum(sweeps) > done) & (sweeps > 0)]
        if len(left):
            yield Segment(start + int(sweeps.sum() - left.sum()), pad(left, len(sweeps)), kept)


def concatenated(blocks: list[Block], axis: int = 0) -> Block:
    """Consecutive blocks as one."""
    return jax.tree.map(lambda *leaves: np.concatenate(leaves, axis), *blocks)


def joined(chains: list[list[Block]]) -> Block:
    """The blocks of several chains as (chain, draw, ...) arrays, in a single copy."""
    whole = concatenated([block for blocks in chains for block in blocks])
    return jax.tree.map(
        lambda x: x.reshape(len(chains), len(x) // len(chains), *x.shape[1:]), whole
    )


def next_seeds(seed: np.uint64, count: int) -> tuple[np.ndarray, np.uint64]:
    """The seeds of a chain's next ``count`` sweeps, and the chain's own seed after them."""
    after = np.uint64((int(seed) + count * int(BRANCH_INCREMENT)) % 2**64)
    return splitmix.branch(np.uint64(seed), np.arange(count)), after
