"""The summaries of a matrix that a density needs: its counts with their multiplicities.

A density does not depend on the order of the counts within a row or a column, so each of those is a
multiset, or *set* for short. `Multisets` holds such sets on the host. `Tally` and `Histograms` hold
them as arrays that compiled code can take, the first as a list of pairs and the second densely.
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
    """Pairs of a set and a positive value, with the number of times that the set holds the value.

    Attributes:
        set_indices: the set of each pair, which may be a row, a column or a group.
        values: the value of each pair. Padding has 1, at which every formula is finite.
        multiplicities: the number of times that each pair occurs. Padding has 0.
    """

    set_indices: Array  # (pairs,)
    values: Array  # (pairs,)
    multiplicities: Array  # (pairs,)


class Statistics(NamedTuple):
    """The summaries of a traced matrix. Its values are unknown, so equal ones are not merged.

    Attributes:
        row_totals: the total of each row.
        column_totals: the total of each column, all in set 0.
        column_sizes: the number of non-zeros in each column, all in set 0.
        row_counts: the non-zeros, with a set for each row.
        column_counts: the non-zeros, with a set for each column.
    """

    row_totals: Array
    column_totals: Tally
    column_sizes: Tally
    row_counts: Tally
    column_counts: Tally


def tally(set_indices: np.ndarray, values: np.ndarray) -> Tally:
    """The distinct pairs of a set and a value, in order. ``set_indices`` has each value's set."""
    distinct_values, codes = np.unique(values, return_inverse=True)

    # Each pair is written as one integer, whose last digit in this base is the code of its value.
    base = max(len(distinct_values), 1)
    pairs, multiplicities = np.unique(
        set_indices.astype(np.int64) * base + codes, return_counts=True
    )
    return from_numpy(Tally)(
        set_indices=(pairs // base).astype(np.int32),
        values=distinct_values[pairs % base].astype(float),
        multiplicities=multiplicities.astype(float),
    )


def padded(part: Tally, length: int) -> Tally:
    return from_numpy(Tally)(
        set_indices=pad(np.asarray(part.set_indices), length),
        values=pad(np.asarray(part.values), length, fill=1),
        multiplicities=pad(np.asarray(part.multiplicities), length),
    )


def traced_statistics(entries: Entries, shape: tuple[int, ...]) -> Statistics:
    rows, columns, counts = entries
    width = max(shape[1], 1)

    def unmerged(sets: Array, values: Array) -> Tally:
        """A pair for each value, in which the zeros become padding."""
        return Tally(sets, jnp.maximum(values, 1), (values > 0).astype(counts.dtype))

    one_set = jnp.zeros(width, jnp.int32)
    return Statistics(
        row_totals=segment_sum(counts, rows, shape[0]),
        column_totals=unmerged(one_set, segment_sum(counts, columns, width)),
        row_counts=unmerged(rows, counts),
        column_sizes=unmerged(one_set, segment_sum(jnp.minimum(counts, 1), columns, width)),
        column_counts=unmerged(columns, counts),
    )


class Multisets(NamedTuple):
    """Sets of counts.

    Attributes:
        counts: the distinct counts of all the sets, in order.
        tallies: sets × distinct counts: how often each set holds each count.
    """

    counts: np.ndarray
    tallies: sparse.csr_array

    @property
    def sizes(self) -> np.ndarray:
        """The number of counts in each set."""
        return self.tallies @ np.ones(len(self.counts))

    @property
    def totals(self) -> np.ndarray:
        return self.tallies @ self.counts

    def distinct(self) -> tuple["Multisets", np.ndarray]:
        """The sets without repeats, and the index of each set among those."""
        # Two sets are equal if their rows of the tallies have the same bytes.
        content = np.column_stack([self.tallies.indices, self.tallies.data])
        indptr = self.tallies.indptr.tolist()
        first_by_content: dict[bytes, int] = {}
        first_equal_sets = [
            first_by_content.setdefault(content[indptr[row] : indptr[row + 1]].tobytes(), row)
            for row in range(len(indptr) - 1)
        ]
        kept, indices = np.unique(np.array(first_equal_sets, int), return_inverse=True)
        return Multisets(self.counts, self.tallies[kept]), indices


def incidence(rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int]) -> sparse.csr_array:
    """How often each (row, column) pair occurs."""
    return sparse.csr_array((np.ones(len(rows)), (rows, columns)), shape)


def multisets(set_indices: np.ndarray, counts: np.ndarray, num_sets: int) -> Multisets:
    """Gather counts into sets. ``set_indices`` has the set of each count."""
    codes, distinct_counts = pd.factorize(counts, sort=True)
    tallies = incidence(set_indices, codes, (num_sets, len(distinct_counts)))
    return Multisets(distinct_counts.astype(float), tallies)


def of_rows(matrix: sparse.csr_array) -> Multisets:
    """The non-zeros of each row."""
    rows, _ = matrix.tocoo(copy=False).coords
    return multisets(rows, matrix.data, matrix.shape[0])


def of_columns(matrix: sparse.csr_array) -> tuple[np.ndarray, Multisets]:
    """The columns that are not all zero, in order, and the non-zeros of each."""
    codes, features = pd.factorize(matrix.indices, sort=True)
    return features, multisets(codes, matrix.data, len(features))


class Histograms(NamedTuple):
    """Sets of positive values, as dense arrays. Padding has a multiplicity of 0."""

    values: Array  # (sets, width)
    multiplicities: Array  # (sets, width)

    @classmethod
    def of(cls, sets: Multisets) -> "Histograms":
        tallies = sets.tallies
        lengths = np.diff(tallies.indptr)
        shape = (len(lengths), bucket(lengths.max(initial=0)))
        rows = row_indices_of(tallies.indptr)
        columns = positions_within(lengths)

        values = np.zeros(shape)
        values[rows, columns] = sets.counts[tallies.indices]
        multiplicities = np.zeros(shape)
        multiplicities[rows, columns] = tallies.data
        return from_numpy(cls)(values, multiplicities)

    def total(self, term: Callable[[Array], Array], index: Array | int) -> Array:
        """Σ term(value) over the set ``index``, or over each set in an array of indices.

        ``term`` gets the values along a new last axis.
        """
        values = jnp.asarray(self.values).at[index].get(mode="clip")
        multiplicities = jnp.asarray(self.multiplicities).at[index].get(mode="clip")
        return (multiplicities * term(jnp.maximum(values, 1))).sum(-1)


def map_summaries(function: Callable[..., object], *summaries: object) -> Any:
    """``jax.tree.map`` over summaries, to pad them.

    `Histograms` are too wide to pad, so those of the first summary are kept as they are.
    """

    def is_histogram(node: object) -> bool:
        return isinstance(node, Histograms)

    def mapped(*nodes: object) -> object:
        return nodes[0] if is_histogram(nodes[0]) else function(*nodes)

    return jax.tree.map(mapped, *summaries, is_leaf=is_histogram)
