"""The marked GNBP's density of a matrix, and of each row given the others."""

import math
from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from scipy import sparse

from jaxcount.arguments import CountsLike
from jaxcount.counts.entries import Entries, dense_entries
from jaxcount.counts.padding import pad
from jaxcount.counts.prepared import as_counts, as_entries, is_dense, stacked_rows
from jaxcount.counts.validation import is_traced
from jaxcount.distributions.overflow import raise_if
from jaxcount.numerics.special import log_binomial, log_factorial
from jaxcount.processes.density import cached_summary, dense_counts, made_safe
from jaxcount.processes.marked.curves import MAX_COUNT, CountSeries
from jaxcount.processes.marked.integrals import (
    Cells,
    Columns,
    Context,
    log_weights_of,
    padded_length,
)
from jaxcount.processes.marked.marks import MarkedProcess, all_at_once, arrival_rates
from jaxcount.processes.process import PriorParameters
from jaxcount.runtime.pytrees import from_numpy
from jaxcount.runtime.widening import jit_in_float64

TOO_LARGE = f"The marked GNBP takes counts up to {MAX_COUNT:,}."


def _arranged(_process: object, matrix: sparse.csr_array, _span: object) -> Columns:
    by_column = matrix[:, np.unique(matrix.indices)].tocsc().tocoo()
    length = padded_length(matrix.nnz)
    width = padded_length(by_column.shape[1] + 1)
    rows, columns = by_column.coords
    entries = from_numpy(Entries)(
        rows=pad(rows.astype(np.int32), length),
        columns=pad(columns.astype(np.int32), length, width - 1),
        counts=pad(by_column.data.astype(float), length),
    )
    return Columns(entries, jax.tree.map(partial(pad, length=width), CountSeries.of_matrix(matrix)))


def arranged(matrix: sparse.csr_array) -> Columns:
    """A concrete matrix's columns that are not all zero, in order, and at least one that is."""
    return cached_summary(MarkedProcess(), matrix, None, _arranged)  # type: ignore[arg-type]


def traced_columns(entries: Entries, width: int) -> tuple[Columns, Array]:
    """All the columns of a traced matrix, and whether it holds only counts."""
    entries, is_count = made_safe(entries, float)
    raise_if(entries.counts > MAX_COUNT, TOO_LARGE)
    return Columns(entries, CountSeries.of_entries(entries, width)), is_count.all()


def log_matrix(columns: Columns, parameters: PriorParameters) -> Array:
    """ln f(N) under one set of parameters."""
    series = columns.series
    cells = Cells.of_no_row(len(series.sizes))
    log_weights = log_weights_of(Context.of(columns, parameters), series, cells)
    num_columns = series.sizes.clip(max=1).sum()
    (column_rate,) = arrival_rates(all_at_once, parameters)
    value = num_columns * jnp.log(parameters.mass) - parameters.mass * column_rate
    return value - log_factorial(num_columns) + log_weights.sum()


def map_batch(
    function: Callable[..., Array], parameters: PriorParameters, *arrays: Array, core_rank: int = 0
) -> Array:
    """``function(parameters, *arrays)`` for each element of the batch, one after another.

    A ``vmap`` would need the memory of all their rules at once. The last ``core_rank`` axes of each
    array are not of the batch.
    """
    batch_rank = parameters.mass.ndim
    shapes = [array.shape[: array.ndim - core_rank] for array in arrays]
    shape = np.broadcast_shapes(parameters.mass.shape, *shapes)
    if not shape:
        return function(parameters, *arrays)

    def flat(leaf: Array, rank: int) -> Array:
        core = leaf.shape[rank:]
        return jnp.broadcast_to(leaf, shape + core).reshape(math.prod(shape), *core)

    elements = [jax.tree.map(partial(flat, rank=batch_rank), parameters)]
    elements += [flat(array, array.ndim - core_rank) for array in arrays]
    results = lax.map(lambda element: function(*element), elements)
    return results.reshape(shape + results.shape[1:])


def _of_entries(width: int, entries: Entries, parameters: PriorParameters) -> Array:
    columns, are_counts = traced_columns(entries, width)
    return jnp.where(are_counts, log_matrix(columns, parameters), -jnp.inf)


@jit_in_float64()
def _of_columns(columns: Columns, parameters: PriorParameters) -> Array:
    return map_batch(partial(log_matrix, columns), parameters)


@jit_in_float64(num_static=1)
def _of_sparse(width: int, entries: Entries, parameters: PriorParameters) -> Array:
    return map_batch(partial(_of_entries, width, entries), parameters)


@jit_in_float64()
def _of_dense(matrices: Array, parameters: PriorParameters) -> Array:
    def of_one(parameters: PriorParameters, matrix: Array) -> Array:
        return _of_entries(max(matrix.shape[1], 1), dense_entries(matrix), parameters)

    return map_batch(of_one, parameters, matrices, core_rank=2)


def log_density(value: CountsLike, parameters: PriorParameters) -> Array:
    """ln f(value) for each set of parameters."""
    is_stack = len(value.shape) > 2
    if not is_traced(value):
        if not is_stack:
            return _of_columns(arranged(as_counts(value).matrix), parameters)
        if not is_dense(value):
            value = stacked_rows(value).matrix.toarray().reshape(value.shape)
    if is_dense(value):
        return _of_dense(dense_counts(value), parameters)
    return _of_sparse(value.shape[1], as_entries(value), parameters)


@jit_in_float64(num_static=1)
def _rows_given_others(width: int, entries: Entries, parameters: PriorParameters) -> Array:
    def of_one(parameters: PriorParameters) -> Array:
        logits = parameters.row_parameter

        def without(row: Array) -> tuple[Array, Array]:
            counts = jnp.where(entries.rows == row, 0, entries.counts)
            columns, are_counts = traced_columns(entries._replace(counts=counts), width)
            others = jnp.where(jnp.arange(len(logits)) == row, -jnp.inf, logits)
            value = log_matrix(columns, parameters._replace(row_parameter=others))
            return jnp.where(are_counts, value, -jnp.inf), columns.series.sizes.clip(max=1).sum()

        # The last index belongs to no row, so it gives the values of the whole matrix.
        values, sizes = lax.map(jax.checkpoint(without), jnp.arange(len(logits) + 1))
        # It does not matter where a row's new columns stand among all.
        log_orders = log_binomial(sizes[:-1], sizes[-1] - sizes[:-1])
        return jnp.where(values[-1] > -jnp.inf, values[-1] - values[:-1] + log_orders, -jnp.inf)

    return map_batch(of_one, parameters)


def log_rows_given_others(counts: CountsLike, parameters: PriorParameters) -> Array:
    """Each row's log probability given the others, at the cost of a density for each."""
    if len(counts.shape) != 2:
        raise ValueError(f"Expected one matrix of rows × columns, not shape {counts.shape}.")
    if is_traced(counts):
        return _rows_given_others(counts.shape[1], as_entries(counts), parameters)
    columns = arranged(as_counts(counts).matrix)
    return _rows_given_others(len(columns.series.sizes), columns.entries, parameters)
