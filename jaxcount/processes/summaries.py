"""A matrix reduced, on the host, to curves from which its density takes O(rows) time."""

import hashlib
import threading
from typing import Any, NamedTuple

import jax
import numpy as np
from scipy import sparse

from jaxcount.counts.entries import host_entries
from jaxcount.counts.multisets import of_columns
from jaxcount.counts.padding import bucket, pad
from jaxcount.counts.prepared import Prepared, as_counts
from jaxcount.numerics.curves import Curves
from jaxcount.processes.precision import needs_float64
from jaxcount.processes.process import PROCESSES, Process, RowSummary

_NUM_REMEMBERED = 16
_remembered: dict[tuple[Any, ...], "Summary"] = {}
_lock = threading.Lock()


class Summary(NamedTuple):
    """``columns`` is one curve: the sum of the columns' terms, as a function of the rate."""

    num_columns: Any
    rows: RowSummary
    columns: Curves


def summarise(process: Process, matrix: sparse.csr_array) -> Summary:
    features, columns = of_columns(matrix)
    columns, places = process.distinct_columns(columns)
    repeats = np.bincount(places, minlength=columns.tallies.shape[0]).astype(float)
    curve = process.column_curves(columns, sparse.csr_array(repeats[None]))
    return Summary(np.float64(len(features)), process.summarise_rows(matrix), curve)


def remembered(process: Process, matrix: sparse.csr_array) -> Summary:
    """`summarise`. NumPyro runs a model many times, and `fit` may follow `prepare`."""
    parts = (
        np.ascontiguousarray(x, np.int64) for x in (matrix.indptr, matrix.indices, matrix.data)
    )
    key = (process, *(hashlib.sha256(part.data).digest() for part in parts))
    summary = _remembered.get(key) or summarise(process, matrix)
    with _lock:
        _remembered[key] = summary
        if len(_remembered) > _NUM_REMEMBERED:
            del _remembered[next(iter(_remembered))]
    return summary


def recall(process: Process, matrix: sparse.csr_array) -> Summary:
    """Padded, so that only the numbers of panels vary between matrices with as many rows."""
    return jax.tree.map(
        lambda x: pad(x, bucket(len(x), 64)) if x.ndim == 2 else x, remembered(process, matrix)
    )


def recall_stack(process: Process, rows: sparse.csr_array, num_rows: int) -> Summary:
    """The summaries of each ``num_rows`` rows, along a new first axis."""
    starts = range(0, rows.shape[0], num_rows)

    def stack(*leaves: np.ndarray) -> np.ndarray:
        return np.stack([pad(x, max(map(len, leaves))) if x.ndim == 2 else x for x in leaves])

    return jax.tree.map(stack, *(recall(process, rows[i : i + num_rows]) for i in starts))


def prepare(counts: Any) -> Prepared:
    """Check a matrix and do the host-side work on it, once.

    The result is an opaque pytree that every ``log_prob``, `fit` and `NaiveBayes` accept. Pass it
    as an argument of a compiled function, whose density then takes time in proportion to the rows
    alone. It keeps no names.

    Args:
        counts: rows × columns: dense, sparse, a DataFrame or `Counts`.

    Examples:
        >>> prepare([[3, 0, 1], [0, 2, 1]])
        Prepared(shape=(2, 3))
    """
    if isinstance(counts, Prepared):
        return counts
    matrix = as_counts(counts).matrix
    names = tuple(sorted(PROCESSES))
    summaries = tuple(recall(PROCESSES[name], matrix) for name in names)
    return Prepared(host_entries(matrix), summaries, names, matrix.shape, needs_float64(matrix))
