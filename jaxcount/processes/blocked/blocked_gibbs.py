"""What the published Gibbs sweeps share: their data, their state and their interface.

A sweep updates the matrices of many *groups*, such as classes, at once. Their rows and columns lie
end to end in flat arrays. Group 0, row 0 and column 0 are dummies, so that every array, including
those of indices, can be padded with zeros.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.ops import segment_sum

from jaxcount.counts.groups import Grouped
from jaxcount.counts.padding import bucket, pad
from jaxcount.numerics import splitmix
from jaxcount.numerics.loops.constants import FLOOR
from jaxcount.numerics.splitmix import Seed
from jaxcount.processes.hyperpriors import PriorArrays
from jaxcount.processes.process import Process
from jaxcount.runtime.pytrees import from_numpy

Tree = TypeVar("Tree")

_SMALL_PROBLEM = 2**15  # the length of the longest array
_LEAST_PADDED_LENGTH = 128
_LEAST_PADDED_GROUPS = 2


class GroupArrays(NamedTuple):
    """The size of each group's matrix. Every field has the shape (groups,)."""

    num_rows: Array
    num_columns: Array
    totals: Array


class RowArrays(NamedTuple):
    """Each row's group and the sum of its counts. Both fields have the shape (rows,)."""

    groups: Array
    totals: Array


class BlockedData(NamedTuple):
    """The matrices of all groups. ``details`` is the result of `BlockedGibbs.arrange`."""

    groups: GroupArrays
    rows: RowArrays
    details: Any


class BlockedDraw(NamedTuple):
    """One posterior draw for every group."""

    mass: Array  # (groups,), as are the next three
    concentration: Array
    rate: Array
    total_weight: Array
    row_parameter: Any = None  # (rows,), if they have a parameter
    tables: Any = None  # (columns,), for the GNBP


class SweepState(NamedTuple):
    """The last draw, and what else the next sweep starts from."""

    draw: BlockedDraw
    weights: Any = None  # (columns,), for the GNBP


@dataclass(frozen=True)
class BlockedGibbs(ABC):
    """The published sweep of one process. An instance can be a static argument."""

    process: Process

    def arrange(self, grouped: Grouped) -> tuple | None:
        """The arrays that only this sweep needs, made on the host and without padding."""
        return None

    @abstractmethod
    def init(self, seed: Seed, data: BlockedData) -> SweepState:
        """A random starting point on the scale of the data. A NumPy seed gives NumPy arrays."""

    @abstractmethod
    def step(
        self, seed: Array, state: SweepState, data: BlockedData, priors: PriorArrays
    ) -> tuple[SweepState, BlockedDraw]:
        """One sweep, which returns the new state and its draw."""

    def column_totals(self, grouped: Grouped, tables: np.ndarray | None) -> np.ndarray:
        """The totals as (chain, draw, column), from the kept draws of `BlockedDraw.tables`.

        If the totals are not latent, both leading axes have length 1.
        """
        return grouped.column_totals.astype(np.int64)[None, None]


def with_dummy(values: np.ndarray, dtype: type = float) -> np.ndarray:
    """``values`` after a zero for the dummy at index 0."""
    return np.concatenate([np.zeros(1, dtype), values], dtype=dtype, casting="unsafe")


def arrange(sampler: BlockedGibbs, grouped: Grouped) -> BlockedData:
    """All the data of a sweep, on the host and without padding."""
    num_groups = grouped.num_groups
    row_totals = grouped.matrix.sum(1)
    groups = from_numpy(GroupArrays)(
        num_rows=with_dummy(np.bincount(grouped.row_groups, minlength=num_groups)),
        num_columns=with_dummy(np.bincount(grouped.column_groups, minlength=num_groups)),
        totals=with_dummy(np.bincount(grouped.row_groups, row_totals, num_groups)),
    )
    rows = from_numpy(RowArrays)(
        groups=with_dummy(grouped.row_groups + 1, np.int32),
        totals=with_dummy(row_totals),
    )
    return BlockedData(groups, rows, sampler.arrange(grouped))


def _padded_together(trees: list[Tree], minimum: int) -> list[Tree]:
    """The trees with their corresponding arrays padded to one length of at least ``minimum``."""

    def common_length(*arrays: np.ndarray) -> int:
        return bucket(max(map(len, arrays)), minimum)

    lengths = jax.tree.map(common_length, *trees)
    return [jax.tree.map(pad, tree, lengths) for tree in trees]


def pad_alike(datasets: list[BlockedData]) -> list[BlockedData]:
    """The datasets padded to one set of shapes, so that they share a compiled program."""
    longest = bucket(max(map(len, jax.tree.leaves(datasets))))
    shortest = _LEAST_PADDED_LENGTH
    if len(datasets) == 1 and longest <= _SMALL_PROBLEM:
        # A small problem costs less to pad than to compile again, so fewer shapes are better.
        at_most = max(longest // 8, shortest)
        shortest = 1 << (at_most.bit_length() - 1)  # a power of two

    all_groups = _padded_together([data.groups for data in datasets], _LEAST_PADDED_GROUPS)
    all_rows = _padded_together([data.rows for data in datasets], shortest)
    all_details = _padded_together([data.details for data in datasets], shortest)
    return [BlockedData(*parts) for parts in zip(all_groups, all_rows, all_details, strict=True)]


def sum_by_group(values: Array, groups: Array, num_groups: int) -> Array:
    """The sum of each group's values. NumPy input stays on the host, and compiles nothing."""
    if isinstance(values, Array):
        return segment_sum(values, groups, num_groups)
    return np.bincount(groups, values, num_groups)


def sum_over_rows(values: Array, data: BlockedData) -> Array:
    """For each group, the sum of its rows' values. Padding adds nothing, even to the dummy."""
    groups = data.rows.groups
    return sum_by_group(values * (groups > 0), groups, len(data.groups.totals))


def gamma_from_log(log_gamma: Array, rate: Array) -> Array:
    """A gamma draw of this rate, from the logarithm of one of rate 1. It is at least `FLOOR`."""
    return jnp.maximum(jnp.exp(log_gamma) / rate, FLOOR)


def spread(seed: Seed, like: Array | np.ndarray) -> Array:
    """Random factors between 1/2 and 2, which set the starting points of chains apart.

    They have the shape of ``like``. A NumPy seed gives a NumPy array.
    """
    return 2 ** (2 * splitmix.uniform(seed, like.shape) - 1)
