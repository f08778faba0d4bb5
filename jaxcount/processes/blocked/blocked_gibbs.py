"""What the published Gibbs sweeps share: their data, their state and their interface.

A sweep updates many groups (classes) at once, in flat arrays. Group 0, row 0 and column 0 stand
for nothing, so that zeros are harmless padding everywhere.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.ops import segment_sum

from jaxcount.counts.groups import Grouped
from jaxcount.counts.padding import bucket, pad
from jaxcount.numerics import splitmix
from jaxcount.numerics.loops.constants import FLOOR
from jaxcount.processes.hyperpriors import PriorArrays
from jaxcount.processes.process import Process
from jaxcount.runtime.pytrees import from_numpy

_SMALL_LAYOUT = 2**15


class GroupArrays(NamedTuple):
    num_rows: Array  # (groups,), as is each of the others
    num_columns: Array
    totals: Array


class RowArrays(NamedTuple):
    groups: Array  # (rows,): the group of each
    totals: Array  # (rows,)


class BlockedData(NamedTuple):
    """The matrices of all groups. ``details`` come from the sampler's own `arrange`."""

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
    draw: BlockedDraw
    weights: Any = None  # (columns,), for the GNBP


@dataclass(frozen=True)
class BlockedGibbs(ABC):
    """The published sweep of one process. An instance can be a static argument."""

    process: Process

    def arrange(self, grouped: Grouped) -> Any:
        """The ``details`` of the layout, on the host and without padding."""
        return None

    @abstractmethod
    def init(self, seed: Any, data: BlockedData) -> SweepState:
        """A random starting point on the scale of the data, in NumPy or JAX as ``seed`` is."""

    @abstractmethod
    def step(
        self, seed: Array, state: SweepState, data: BlockedData, priors: PriorArrays
    ) -> tuple[SweepState, BlockedDraw]:
        """One sweep."""

    def column_totals(self, grouped: Grouped, tables: np.ndarray | None) -> np.ndarray:
        """(chain, draw, column), given the kept ``tables``. Fixed totals are given only once."""
        return grouped.column_totals.astype(np.int64)[None, None]


def shifted(values: np.ndarray, dtype: type = float) -> np.ndarray:
    """``values`` after the zero that stands for nothing."""
    return np.concatenate([np.zeros(1, dtype), values], dtype=dtype, casting="unsafe")


def arrange(sampler: BlockedGibbs, grouped: Grouped) -> BlockedData:
    size = grouped.num_groups
    row_totals = grouped.matrix.sum(1)
    groups = from_numpy(GroupArrays)(
        num_rows=shifted(np.bincount(grouped.row_groups, minlength=size)),
        num_columns=shifted(np.bincount(grouped.column_groups, minlength=size)),
        totals=shifted(np.bincount(grouped.row_groups, row_totals, size)),
    )
    rows = from_numpy(RowArrays)(shifted(grouped.row_groups + 1, np.int32), shifted(row_totals))
    return BlockedData(groups, rows, sampler.arrange(grouped))


def pad_alike(datasets: list[BlockedData]) -> list[BlockedData]:
    """The layouts in one set of shapes, so that they share a program."""
    longest = bucket(max(map(len, jax.tree.leaves(datasets))))
    # A small problem costs less to pad than to compile again.
    shortest = max(longest // 8, 128) if len(datasets) == 1 and longest <= _SMALL_LAYOUT else 128

    def padded(trees: list[Any], minimum: int) -> list[Any]:
        lengths = jax.tree.map(lambda *leaves: bucket(max(map(len, leaves)), minimum), *trees)
        return [jax.tree.map(pad, tree, lengths) for tree in trees]

    groups = padded([data.groups for data in datasets], 2)
    others = padded([data[1:] for data in datasets], 1 << shortest.bit_length() - 1)
    return [BlockedData(first, *rest) for first, rest in zip(groups, others, strict=True)]


def sum_by(values: Any, row_indices: Any, size: int) -> Any:
    if isinstance(values, Array):
        return segment_sum(values, row_indices, size)
    return np.bincount(row_indices, values, size)


def sum_rows(values: Any, data: BlockedData) -> Any:
    """The sum within each group."""
    groups = data.rows.groups
    return sum_by(values * (groups > 0), groups, len(data.groups.totals))


def scaled(log_gamma: Array, rate: Array) -> Array:
    """A gamma draw of this rate, from the logarithm of one of rate 1."""
    return jnp.maximum(jnp.exp(log_gamma) / rate, FLOOR)


def spread(seed: Any, like: Any) -> Any:
    """Factors between 1/2 and 2, which set the starting points of chains apart."""
    return 2 ** (2 * splitmix.uniform(seed, like.shape) - 1)
