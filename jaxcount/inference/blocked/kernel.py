"""What inference needs from each process, and what the published Gibbs sweeps share.

A sweep updates many groups (classes) at once, in flat arrays. Group 0, row 0 and column 0 stand
for nothing, so that zeros are harmless padding everywhere.
"""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.ops import segment_sum
from scipy import sparse

from jaxcount.counts.groups import Grouped, group
from jaxcount.counts.padding import bucket, pad
from jaxcount.inference.hyperpriors import VAGUE, Hyperpriors, PriorArrays
from jaxcount.inference.row_parameters import RowParameter
from jaxcount.loops.draws import FLOOR
from jaxcount.numerics import splitmix
from jaxcount.processes.prior import MatrixPrior
from jaxcount.processes.process import Process

_SMALL_LAYOUT = 2**15


class GroupArrays(NamedTuple):
    num_rows: Any
    num_columns: Any
    totals: Any


class RowArrays(NamedTuple):
    groups: Any
    totals: Any


class KernelData(NamedTuple):
    """The data of a kernel. ``details`` are its own."""

    groups: GroupArrays
    rows: RowArrays
    details: Any


class PriorParameters(NamedTuple):
    """Those of one matrix's prior. ``own`` has a last axis of rows, or is None."""

    mass: Any
    concentration: Any
    own: Any


class KernelDraw(NamedTuple):
    """A posterior draw. The first four have one value for each group."""

    mass: Any
    concentration: Any
    rate: Any
    total_weight: Any
    own: Any = None
    tables: Any = None


class KernelState(NamedTuple):
    draw: KernelDraw
    weights: Any = None


class Kernel(ABC):
    """Inference for one process. An instance has no state, so it can be a static argument."""

    prior: ClassVar[type[MatrixPrior]]
    row: ClassVar[RowParameter] = RowParameter()
    published: ClassVar[Hyperpriors] = VAGUE
    formulas: ClassVar[Any]
    """The named tuple by which compiled loops know the process."""

    @property
    def process(self) -> Process:
        return self.prior._process

    def layouts(self, matrices: list[sparse.csr_array]) -> list[KernelData]:
        """Each matrix as one group."""
        return pad_alike([arrange(self, as_one_group(matrix)) for matrix in matrices])

    def parameters(self, draw: KernelDraw, num_rows: int) -> PriorParameters:
        """Those of the first group."""
        own = jax.tree.map(lambda own: own[..., 1 : num_rows + 1], draw.own)
        return PriorParameters(draw.mass[..., 1], draw.concentration[..., 1], own)

    def named(self, draws: PriorParameters) -> dict[str, Any]:
        """The parameters under the names that the prior gives them."""
        return {"mass": draws.mass, "concentration": draws.concentration} | self.row.named(
            draws.own
        )

    def arrange(self, grouped: Grouped) -> Any:
        """The ``details`` of the layout, on the host and without padding."""
        return None

    @abstractmethod
    def init(self, seed: Any, layout: KernelData) -> KernelState:
        """A random starting point on the scale of the data, in NumPy or JAX as ``seed`` is."""

    @abstractmethod
    def step(
        self, seed: Array, state: KernelState, layout: KernelData, priors: PriorArrays
    ) -> tuple[KernelState, KernelDraw]:
        """One sweep."""

    def column_totals(self, grouped: Grouped, tables: np.ndarray | None) -> np.ndarray:
        """(chain, draw, column), given the kept ``tables``. Fixed totals are given only once."""
        return grouped.column_totals.astype(np.int64)[None, None]

    def totals_given(
        self, grouped: Grouped, rates: np.ndarray, rng: np.random.Generator | None
    ) -> np.ndarray:
        """`column_totals` of one group, drawn for each of the rates. Without ``rng``, the means."""
        return self.column_totals(grouped, None)

    def summarise_rows(self, rows: sparse.csr_array) -> Any:
        """What `plug_in` needs from a batch of new rows, beyond their totals."""
        return None

    @abstractmethod
    def plug_in(self, row_totals: Array, summary: Any, total_weight: Array, prior: Array) -> Array:
        """The published estimate of a new row's own parameter: rows × draws."""


def shifted(values: np.ndarray, dtype: type = float) -> np.ndarray:
    """``values`` after the zero that stands for nothing."""
    return np.concatenate([np.zeros(1, dtype), values], dtype=dtype, casting="unsafe")


def as_one_group(matrix: sparse.csr_array) -> Grouped:
    return group(matrix, np.zeros(matrix.shape[0], int), 1)


def arrange(kernel: Kernel, grouped: Grouped) -> KernelData:
    size, row_totals = grouped.num_groups, grouped.matrix.sum(1)
    groups = GroupArrays(
        num_rows=shifted(np.bincount(grouped.row_groups, minlength=size)),
        num_columns=shifted(np.bincount(grouped.column_groups, minlength=size)),
        totals=shifted(np.bincount(grouped.row_groups, row_totals, size)),
    )
    rows = RowArrays(shifted(grouped.row_groups + 1, np.int32), shifted(row_totals))
    return KernelData(groups, rows, kernel.arrange(grouped))


def pad_alike(layouts: list[KernelData]) -> list[KernelData]:
    """The layouts in one set of shapes, so that they share a program."""
    longest = bucket(max(map(len, jax.tree.leaves(layouts))))
    # A small problem costs less to pad than to compile again.
    shortest = max(longest // 8, 128) if len(layouts) == 1 and longest <= _SMALL_LAYOUT else 128

    def padded(trees: list[Any], minimum: int) -> list[Any]:
        lengths = jax.tree.map(lambda *leaves: bucket(max(map(len, leaves)), minimum), *trees)
        return [jax.tree.map(pad, tree, lengths) for tree in trees]

    groups = padded([layout.groups for layout in layouts], 2)
    others = padded([layout[1:] for layout in layouts], 1 << shortest.bit_length() - 1)
    return [KernelData(first, *rest) for first, rest in zip(groups, others, strict=True)]


def sum_by(values: Any, owners: Any, size: int) -> Any:
    if isinstance(values, Array):
        return segment_sum(values, owners, size)
    return np.bincount(owners, values, size)


def sum_rows(values: Any, layout: KernelData) -> Any:
    """The sum within each group."""
    groups = layout.rows.groups
    return sum_by(values * (groups > 0), groups, len(layout.groups.totals))


def scaled(log_gamma: Array, rate: Array) -> Array:
    """A gamma draw of this rate, from the logarithm of one of rate 1."""
    return jnp.maximum(jnp.exp(log_gamma) / rate, FLOOR)


def spread(seed: Any, like: Any) -> Any:
    """Factors between 1/2 and 2, which set the starting points of chains apart."""
    return 2 ** (2 * splitmix.uniform(seed, like.shape) - 1)
