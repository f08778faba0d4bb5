"""The non-zeros of a matrix, as arrays that compiled code can take."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array
from jax.experimental.sparse import BCOO, BCSR
from scipy import sparse

from jaxcount.counts.padding import bucket, pad, positions_within
from jaxcount.runtime.pytrees import from_numpy

NOT_COUNTS = "The traced matrix has a value that is not a whole number of at least 0."


class Entries(NamedTuple):
    """Coordinates and counts. A count of 0 is padding, and no cell has two positive entries."""

    rows: Array  # (entries,)
    columns: Array  # (entries,)
    counts: Array  # (entries,)


def numbered(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each value's position among the distinct values, and those in order. None may be negative."""
    length = int(values.max(initial=0)) + 1
    if length > 2 * len(values):  # An array over all possible values would be mostly empty.
        return pd.factorize(values, sort=True)
    is_present = np.zeros(length, bool)
    is_present[values] = True
    positions = is_present.cumsum() - 1
    return positions.take(values), np.flatnonzero(is_present).astype(values.dtype)


def row_indices_of(indptr: np.ndarray) -> np.ndarray:
    """The row of each entry, from a CSR matrix's ``indptr``."""
    return np.repeat(np.arange(len(indptr) - 1, dtype=np.int32), np.diff(indptr))


def entries_of(indptr: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """The indices of these rows' entries, row after row, from a CSR matrix's ``indptr``."""
    sizes = indptr[rows + 1] - indptr[rows]
    return np.repeat(indptr[rows], sizes) + positions_within(sizes)


def summed(matrix: sparse.csr_array, labels: np.ndarray) -> sparse.csr_array:
    """The sum of the rows that have each label, as a sparse matrix of labels × columns."""
    entry_labels = labels[row_indices_of(matrix.indptr)]
    shape = (labels.max() + 1, matrix.shape[1])
    # SciPy adds up the entries that have the same coordinates.
    return sparse.csr_array((matrix.data, (entry_labels, matrix.indices)), shape)


def host_entries(matrix: sparse.csr_array) -> Entries:
    """The non-zeros of a SciPy matrix, as padded NumPy arrays."""
    rows, columns = matrix.tocoo(copy=False).coords
    length = bucket(matrix.nnz)
    return from_numpy(Entries)(
        rows=pad(rows, length),
        columns=pad(columns, length),
        counts=pad(matrix.data.astype(float), length),
    )


def dense_entries(matrix: Array) -> Entries:
    """An entry for every cell of a dense matrix. Its zeros serve as padding."""
    rows, columns = jnp.indices(matrix.shape)
    return Entries(rows.ravel(), columns.ravel(), matrix.ravel())


def jax_sparse_entries(matrix: BCOO | BCSR) -> Entries:
    if matrix.ndim != 2 or matrix.n_batch > 1 or matrix.n_dense:
        raise ValueError("A JAX sparse matrix must have two axes, of which the last is sparse.")
    coordinates = matrix.to_bcoo() if isinstance(matrix, BCSR) else matrix
    if not coordinates.unique_indices:
        coordinates = coordinates.sum_duplicates(nse=coordinates.nse)
    coordinates = coordinates.update_layout(n_batch=0)

    # JAX pads with coordinates that lie outside the matrix.
    is_inside = (coordinates.indices < np.array(matrix.shape)).all(1)
    rows, columns = jnp.where(is_inside, coordinates.indices.T, 0)
    return Entries(rows, columns, jnp.where(is_inside, coordinates.data, 0))


def traced_rows(matrix: sparse.csr_array, rows: Array) -> BCOO:
    """The rows at traced positions, each padded to the length of the matrix's longest row."""
    if rows.ndim != 1 or not jnp.issubdtype(rows.dtype, jnp.integer):
        raise IndexError("Traced rows must be a vector of positions, such as a plate's subsample.")
    longest = max(int(np.diff(matrix.indptr).max(initial=0)), 1)
    indptr = jnp.asarray(matrix.indptr)
    entries = indptr[:-1][rows, None] + jnp.arange(longest)
    is_real = entries < indptr[1:][rows, None]

    # Padding reads one further entry, which has a count of 0 and lies outside the matrix.
    entries = jnp.where(is_real, entries, matrix.nnz)
    columns = jnp.asarray(np.append(matrix.indices, matrix.shape[1]))[entries]
    # Without x64, JAX would wrap a large integer round.
    dtype = np.int32 if matrix.data.max(initial=0) < 2**31 else float
    counts = jnp.asarray(np.append(matrix.data, 0).astype(dtype))[entries]
    shape = (len(rows), matrix.shape[1])
    return BCOO((counts, columns[..., None]), shape=shape, unique_indices=True)


def to_scipy(entries: Entries, shape: tuple[int, ...]) -> sparse.coo_array:
    """Concrete entries as a SciPy matrix, without their padding."""
    rows, columns, counts = jax.device_get(entries)
    is_real = counts != 0
    return sparse.coo_array((counts[is_real], (rows[is_real], columns[is_real])), shape)


def are_counts(values: Array) -> Array:
    """For each value, whether it is a whole number of at least 0. The values may be traced."""
    return (values >= 0) & (values == jnp.floor(values)) & jnp.isfinite(values)
