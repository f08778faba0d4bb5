"""The summaries of a matrix that a density needs: its counts with their multiplicities.

`Statistics` holds counts with their owners and multiplicities, as arrays that compiled code can
take. `Multisets` holds rows or columns up to the order of their counts.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array
from jax.ops import segment_sum
from scipy import sparse

from jaxcount.counts.entries import Entries, row_indices_of
from jaxcount.counts.padding import bucket, pad, positions_within
from jaxcount.runtime.pytrees import from_numpy


class Tally(NamedTuple):
    """Positive values, each with an owner and the number of times that it occurs there.

    Padding has a multiplicity of 0.
    """

    row_indices: Array  # (pairs,), as is each of the others
    values: Array
    multiplicities: Array


class Statistics(NamedTuple):
    """A traced matrix, for which nothing can be merged or tabulated.

    Attributes:
        row_totals: one for each row.
        column_totals: one for each column.
        column_sizes: the number of non-zeros in each column.
        row_counts: the non-zeros, owned by their rows.
        column_counts: the same, owned by their columns.
    """

    row_totals: Array
    column_totals: Tally
    column_sizes: Tally
    row_counts: Tally
    column_counts: Tally


def tally(row_indices: np.ndarray, values: np.ndarray) -> Tally:
    """The distinct (owner, value) pairs, in order."""
    distinct, codes = np.unique(values, return_inverse=True)
    base = max(len(distinct), 1)
    pairs, multiplicities = np.unique(
        row_indices.astype(np.int64) * base + codes, return_counts=True
    )
    return from_numpy(Tally)(
        (pairs // base).astype(np.int32),
        distinct[pairs % base].astype(float),
        multiplicities.astype(float),
    )


def padded(part: Tally, length: int) -> Tally:
    fills = 0, 1, 0
    return Tally._make(
        pad(np.asarray(x), length, fill) for x, fill in zip(part, fills, strict=True)
    )


def traced_statistics(entries: Entries, shape: tuple[int, ...]) -> Statistics:
    rows, columns, counts = entries
    width = max(shape[1], 1)

    def unmerged(row_indices: Any, values: Any) -> Tally:
        return Tally(row_indices, jnp.maximum(values, 1), (values > 0).astype(counts.dtype))

    nobody = jnp.zeros(width, jnp.int32)
    return Statistics(
        row_totals=segment_sum(counts, rows, shape[0]),
        column_totals=unmerged(nobody, segment_sum(counts, columns, width)),
        row_counts=unmerged(rows, counts),
        column_sizes=unmerged(nobody, segment_sum(jnp.minimum(counts, 1), columns, width)),
        column_counts=unmerged(columns, counts),
    )


class Multisets(NamedTuple):
    """``tallies`` is sets × distinct ``counts``: how often each set holds each."""

    counts: np.ndarray
    tallies: sparse.csr_array

    @property
    def sizes(self) -> np.ndarray:
        return self.tallies @ np.ones(len(self.counts))

    @property
    def totals(self) -> np.ndarray:
        return self.tallies @ self.counts

    def distinct(self) -> tuple["Multisets", np.ndarray]:
        """The sets without repeats, and the place of each set among those."""
        content = np.column_stack([self.tallies.indices, self.tallies.data])
        bounds = self.tallies.indptr.tolist()
        first_with: dict[bytes, int] = {}
        firsts = [
            first_with.setdefault(content[bounds[i] : bounds[i + 1]].tobytes(), i)
            for i in range(len(bounds) - 1)
        ]
        kept, places = np.unique(np.array(firsts, int), return_inverse=True)
        return Multisets(self.counts, self.tallies[kept]), places


def incidence(rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int]) -> sparse.csr_array:
    """How often each (row, column) pair occurs."""
    return sparse.csr_array((np.ones(len(rows)), (rows, columns)), shape)


def multisets(row_indices: np.ndarray, counts: np.ndarray, num_owners: int) -> Multisets:
    codes, distinct = pd.factorize(counts, sort=True)
    return Multisets(
        distinct.astype(float), incidence(row_indices, codes, (num_owners, len(distinct)))
    )


def of_rows(matrix: sparse.csr_array) -> Multisets:
    return multisets(matrix.tocoo(copy=False).coords[0], matrix.data, matrix.shape[0])


def of_columns(matrix: sparse.csr_array) -> tuple[np.ndarray, Multisets]:
    """The columns that are not all zero, in order, and their counts."""
    columns, features = pd.factorize(matrix.indices, sort=True)
    return features, multisets(columns, matrix.data, len(features))


class Histograms(NamedTuple):
    """Sets of positive values, as dense arrays. Padding has a multiplicity of 0."""

    values: Array  # (sets, width)
    multiplicities: Array  # (sets, width)

    @classmethod
    def of(cls, sets: Multisets) -> "Histograms":
        tallies = sets.tallies
        lengths = np.diff(sets.tallies.indptr)
        cells = row_indices_of(tallies.indptr), positions_within(lengths)
        values, multiplicities = np.zeros((2, len(lengths), bucket(lengths.max(initial=0))))
        values[cells], multiplicities[cells] = sets.counts[tallies.indices], tallies.data
        return from_numpy(cls)(values, multiplicities)

    def total(self, term: Callable[[Array], Array], index: Array | int) -> Array:
        """Σ term(value) over set ``index``, elementwise. The values come along a new last axis."""
        values, multiplicities = (jnp.asarray(x).at[index].get(mode="clip") for x in self)
        return (multiplicities * term(jnp.maximum(values, 1))).sum(-1)


def map_tables(function: Callable[..., Any], *summaries: Any) -> Any:
    """``jax.tree.map`` over summaries, to pad them. It leaves `Histograms`, which are wide."""

    def is_histogram(node: Any) -> bool:
        return isinstance(node, Histograms)

    return jax.tree.map(
        lambda *nodes: nodes[0] if is_histogram(nodes[0]) else function(*nodes),
        *summaries,
        is_leaf=is_histogram,
    )
