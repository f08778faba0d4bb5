"""Counts with their owners and multiplicities, as arrays that compiled code can take."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax.ops import segment_sum

from jaxcount.counts.entries import Entries
from jaxcount.counts.padding import pad


class Tally(NamedTuple):
    """Positive values, each with an owner and the number of times that it occurs there.

    Padding has a multiplicity of 0.
    """

    owners: Any
    values: Any
    multiplicities: Any


class Statistics(NamedTuple):
    """A traced matrix, for which nothing can be merged or tabulated.

    Attributes:
        row_totals: one for each row.
        column_totals: one for each column.
        column_sizes: the number of non-zeros in each column.
        row_counts: the non-zeros, owned by their rows.
        column_counts: the same, owned by their columns.
    """

    row_totals: Any
    column_totals: Tally
    column_sizes: Tally
    row_counts: Tally
    column_counts: Tally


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


def traced_statistics(entries: Entries, shape: tuple[int, ...]) -> Statistics:
    rows, columns, counts = entries
    width = max(shape[1], 1)

    def unmerged(owners: Any, values: Any) -> Tally:
        return Tally(owners, jnp.maximum(values, 1), (values > 0).astype(counts.dtype))

    nobody = jnp.zeros(width, jnp.int32)
    return Statistics(
        row_totals=segment_sum(counts, rows, shape[0]),
        column_totals=unmerged(nobody, segment_sum(counts, columns, width)),
        row_counts=unmerged(rows, counts),
        column_sizes=unmerged(nobody, segment_sum(jnp.minimum(counts, 1), columns, width)),
        column_counts=unmerged(columns, counts),
    )
