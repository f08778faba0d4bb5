"""What the densities need to know about a matrix, with repeats merged."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax.ops import segment_sum
from scipy import sparse

from jaxcount.counts.entries import Entries
from jaxcount.counts.padding import bucket, pad


class Tally(NamedTuple):
    """Positive values, each with an owner and the number of times that it occurs there.

    Padding has a multiplicity of 0.
    """

    owners: Any
    values: Any
    multiplicities: Any


class Statistics(NamedTuple):
    """A matrix up to the order of its columns.

    Attributes:
        row_totals: one for each row.
        column_totals: those that are positive.
        row_counts: the non-zeros, owned by their rows.
        patterns: the number of non-zeros in a column, for each distinct set of sorted counts.
        pattern_counts: the counts above 1, owned by their place in ``patterns``.
    """

    row_totals: Any
    column_totals: Tally
    row_counts: Tally
    patterns: Tally
    pattern_counts: Tally


def tally(owners: np.ndarray, values: np.ndarray) -> Tally:
    """The distinct (owner, value) pairs, in order."""
    distinct, codes = np.unique(values, return_inverse=True)
    base = max(len(distinct), 1)
    pairs, multiplicities = np.unique(owners.astype(np.int64) * base + codes, return_counts=True)
    return Tally(
        (pairs // base).astype(np.int32),
        distinct[pairs % base].astype(float),
        multiplicities.astype(float),
    )


def padded(part: Tally, length: int) -> Tally:
    return Tally(pad(part.owners, length), pad(part.values, length, 1), pad(part[2], length))


def _patterns(columns: np.ndarray, counts: np.ndarray) -> tuple[Tally, Tally]:
    """For columns numbered without gaps."""
    sizes = np.bincount(columns)
    by_column = tally(columns, counts)
    content = np.stack(by_column[1:], axis=1)
    bounds = np.searchsorted(by_column.owners, np.arange(len(sizes) + 1)).tolist()
    first_with: dict[bytes, int] = {}
    representatives = [
        first_with.setdefault(content[bounds[column] : bounds[column + 1]].tobytes(), column)
        for column in range(len(sizes))
    ]
    kept, repeats = np.unique(np.array(representatives, int), return_counts=True)
    large = np.isin(by_column.owners, kept) & (by_column.values > 1)
    owners = np.searchsorted(kept, by_column.owners[large]).astype(np.int32)
    return (
        Tally(np.zeros(len(kept), np.int32), sizes[kept].astype(float), repeats.astype(float)),
        Tally(owners, by_column.values[large], by_column.multiplicities[large]),
    )


def host_statistics(matrix: sparse.csr_array) -> Statistics:
    rows, columns = matrix.tocoo(copy=False).coords
    columns = np.unique(columns, return_inverse=True)[1]
    totals = np.bincount(columns, matrix.data)
    parts = (
        tally(np.zeros(len(totals), int), totals),
        tally(rows, matrix.data),
        *_patterns(columns, matrix.data),
    )
    return Statistics(
        matrix.sum(1).astype(float), *(padded(part, bucket(len(part.owners))) for part in parts)
    )


def traced_statistics(entries: Entries, shape: tuple[int, ...]) -> Statistics:
    """The same under a trace, where nothing can be merged."""
    rows, columns, counts = entries
    width = max(shape[1], 1)

    def unmerged(owners: Any, values: Any) -> Tally:
        return Tally(owners, jnp.maximum(values, 1), (values > 0).astype(counts.dtype))

    nobody = jnp.zeros(width, jnp.int32)
    return Statistics(
        row_totals=segment_sum(counts, rows, shape[0]),
        column_totals=unmerged(nobody, segment_sum(counts, columns, width)),
        row_counts=unmerged(rows, counts),
        patterns=unmerged(nobody, segment_sum(jnp.minimum(counts, 1), columns, width)),
        pattern_counts=unmerged(columns, counts),
    )
