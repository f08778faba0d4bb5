"""The one driver under every sampler: it runs chains in parallel and collects their draws.

It also reports progress, and writes and resumes checkpoints. A sampler supplies only a `Chain`.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import numpy as np

from jaxcount.counts.padding import pad
from jaxcount.loops.constants import BRANCH_INCREMENT
from jaxcount.mcmc.schedules import Step
from jaxcount.numerics import splitmix
from jaxcount.numerics.threads import Progress, parallel_map
from jaxcount.storage.checkpoints import Checkpoint, named_arrays

Block = Any
"""Consecutive draws of a chain: a named tuple of NumPy arrays, each with an axis of draws."""


class Chain(ABC):
    """The state of a sampler, which one thread advances."""

    draw_axis = 0
    """The axis of draws in a block. It is later if the object stands for a batch of chains."""

    @abstractmethod
    def advance(self, step: Step) -> Block | None:
        """Make the step's sweeps, and return any draws that the driver should collect."""

    def dump(self) -> dict[str, Any]:
        """The state, as named arrays for a checkpoint. The driver adds the draws."""
        raise NotImplementedError

    def restore(self, dumped: dict[str, Any]) -> Block | None:
        """Go back to a dumped state, and return its ``"draws"`` as one block."""
        raise NotImplementedError


def run_chains(
    chains: Sequence[Chain],
    steps: list[Step],
    progress: Progress | None,
    checkpoint: Checkpoint | None = None,
    *,
    in_turn: bool = False,
) -> list[list[Block]]:
    """Take all chains through the steps that the checkpoint lacks, and return each one's blocks.

    Chains that share a mesh go ``in_turn``, or devices could wait for each other in different ones.
    """
    done, total = 0, steps[-1].stop if steps else 0
    collected: list[list[Block]] = [[] for _ in chains]

    def collect(blocks: Iterator[Block | None]) -> None:
        for earlier, block in zip(collected, blocks, strict=True):
            if block is not None:
                earlier.append(block)

    def dump() -> dict[str, Any]:
        tasks = [
            chain.dump()
            | {"draws": named_arrays(concatenated(blocks, chain.draw_axis)) if blocks else None}
            for chain, blocks in zip(chains, collected, strict=True)
        ]
        return {"sweeps": done, "tasks": tasks}

    if checkpoint is not None and (state := checkpoint.read()) is not None:
        done = state["sweeps"]
        with jax.enable_x64(True):
            collect(chain.restore(x) for chain, x in zip(chains, state["tasks"], strict=True))
    for step in _remaining(steps, done):
        collect(parallel_map(lambda chain, step=step: chain.advance(step), chains, int(in_turn)))  # type: ignore[misc]
        done = step.stop
        if checkpoint is not None:
            checkpoint.write(dump, force=done == total)
        if progress is not None:
            progress(done, total)
    return collected


def _remaining(steps: list[Step], done: int) -> Iterator[Step]:
    """The steps after ``done`` sweeps. Each keeps its length, and so its compiled program."""
    for start, sweeps, kept in steps:
        left = sweeps[(start + np.cumsum(sweeps) > done) & (sweeps > 0)]
        if len(left):
            yield Step(start + int(sweeps.sum() - left.sum()), pad(left, len(sweeps)), kept)


def concatenated(blocks: list[Block], axis: int = 0) -> Block:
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
