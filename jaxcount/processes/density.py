"""A matrix's density, ln f(N) = K ln γ − γλ − ln K! + Σ ln w(column), for every kind of input.

A concrete matrix is first reduced, on the host, to curves from which its density takes O(rows)
time.
"""

import hashlib
import math
import threading
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import sparse

from jaxcount.arguments import flag
from jaxcount.counts.entries import Entries, are_counts, dense_entries, host_entries
from jaxcount.counts.padding import bucket, pad
from jaxcount.counts.prepared import (
    Prepared,
    as_array_if_nested,
    as_counts,
    as_entries,
    is_dense,
    stacked_rows,
)
from jaxcount.counts.summaries import Multisets, map_tables, of_columns, traced_statistics
from jaxcount.counts.validation import check_counts, is_traced
from jaxcount.distributions.overflow import anywhere
from jaxcount.numerics.special import log_factorial
from jaxcount.numerics.surfaces import Span
from jaxcount.processes.process import PROCESSES, PriorParameters, Process
from jaxcount.processes.row_parameters import RowSummary
from jaxcount.runtime.promotion import usual_promotion
from jaxcount.runtime.widening import Seldom, jit_in_float64, unrounded, widened

_NUM_REMEMBERED = 16
_CELLS_TO_TABULATE = 1_000
_remembered: dict[tuple[Any, ...], Any] = {}
_lock = threading.Lock()


class Summary(NamedTuple):
    """A matrix, reduced to what its density under one process needs."""

    num_columns: Array | np.float64  # ()
    rows: RowSummary
    columns: Any  # one sum over all columns, from `Process.summarise_columns`


class _WithTable(NamedTuple):
    """Two summaries of the same columns. The table is quicker, but holds only within its span."""

    table: Any
    general: Seldom


def column_summary(
    process: Process, columns: Multisets, multiples: sparse.csr_array, span: Span | None
) -> Any:
    """The process's summary of these sums of columns or, given a span, its table of them."""
    if span is None:
        return process.summarise_columns(columns, multiples)
    return process.tabulate_columns(columns, multiples, span)


def summarise(process: Process, matrix: sparse.csr_array, span: Span | None = None) -> Summary:
    features, columns = of_columns(matrix)
    columns, places = process.distinct_columns(columns)
    repeats = np.bincount(places, minlength=columns.tallies.shape[0]).astype(float)
    curve = column_summary(process, columns, sparse.csr_array(repeats[None]), span)
    return Summary(np.float64(len(features)), process.summarise_rows(matrix), curve)


def remembered(
    process: Process,
    matrix: sparse.csr_array,
    span: Span | None = None,
    reduce: Callable[..., Any] = summarise,
) -> Any:
    """``reduce``, cached: NumPyro runs a model many times, and `fit` may follow `prepare`."""
    parts = (
        np.ascontiguousarray(x, np.int64) for x in (matrix.indptr, matrix.indices, matrix.data)
    )
    key = (reduce, type(process), span, *(hashlib.sha256(part.data).digest() for part in parts))
    summary = _remembered.get(key) or reduce(process, matrix, span)
    with _lock:
        _remembered[key] = summary
        if len(_remembered) > _NUM_REMEMBERED:
            del _remembered[next(iter(_remembered))]
    return summary


def recall(process: Process, matrix: sparse.csr_array, span: Span | None = None) -> Summary:
    """The cached summary, with its tables padded so that similar matrices share a program."""
    return map_tables(
        lambda x: pad(x, bucket(len(x), 64)) if x.ndim == 2 else x,
        remembered(process, matrix, span),
    )


def _recall_stack(
    process: Process, rows: sparse.csr_array, shape: tuple[int, ...], span: Span | None
) -> Summary:
    """The summary of a matrix or, along a new first axis, those of a stack with these rows."""
    if len(shape) == 2:
        return recall(process, rows, span)
    num_rows = shape[-2]
    starts = range(0, rows.shape[0], num_rows)

    def stack(*leaves: np.ndarray) -> np.ndarray:
        stacked = np.zeros(
            (len(leaves), *np.max([x.shape for x in leaves], 0).astype(int)), leaves[0].dtype
        )
        for i, leaf in enumerate(leaves):
            stacked[(slice(i, i + 1), *map(slice, leaf.shape))] = leaf
        return stacked

    return jax.tree.map(stack, *(recall(process, rows[i : i + num_rows], span) for i in starts))


def _summary_for(
    process: Process, rows: sparse.csr_array, shape: tuple[int, ...], *, with_table: bool
) -> Summary:
    """The summary of a matrix or a stack. A small one gains nothing from a table."""
    summary = _recall_stack(process, rows, shape, None)
    span = type(process)().table_span
    if not with_table or span is None or rows.nnz < _CELLS_TO_TABULATE:
        return summary
    table = _recall_stack(process, rows, shape, span)
    return summary._replace(columns=_WithTable(table.columns, Seldom(summary.columns)))


def _all_rows(value: Any) -> sparse.csr_array:
    return (stacked_rows(value) if len(value.shape) > 2 else as_counts(value)).matrix


def prepare(counts: Any, *, discounts: bool = True) -> Prepared:
    """Check a matrix and do the host-side work on it, once.

    The result is an opaque pytree that every ``log_prob``, `fit` and `NaiveBayes` accept. Pass it
    as an argument of a compiled function, whose density then takes time in proportion to the rows
    alone. It keeps no names.

    Args:
        counts: rows × columns: dense, sparse, a DataFrame or `Counts`. With leading axes, it is a
            stack of matrices, which only the priors' ``log_prob`` accepts.
        discounts: whether to make the tables for priors with a discount, which take about three
            times as long as all the rest. Without them, such a prior visits every distinct column.

    Examples:
        >>> prepare([[3, 0, 1], [0, 2, 1]])
        Prepared(shape=(2, 3))
    """
    if isinstance(counts, Prepared):
        return counts
    counts = as_array_if_nested(counts)
    rows = _all_rows(counts)
    shape = tuple(counts.shape) if len(counts.shape) > 2 else rows.shape
    processes = [PROCESSES[name] for name in sorted(PROCESSES)]
    processes += [x.with_discount(None) for x in processes if x.discounted]
    with_table = flag("discounts", discounts)
    summaries = tuple(_summary_for(x, rows, shape, with_table=with_table) for x in processes)
    titles = tuple(process.title for process in processes)
    return Prepared(host_entries(rows), unrounded(summaries), titles, shape)


def assemble(
    parameters: PriorParameters, num_columns: Any, log_columns: Callable[[Array], Array]
) -> Array:
    """The log density of one matrix, given Σ ln w as a function of the rate."""
    process, mass, concentration, row_parameter = parameters
    exposure = process.row.exposure(row_parameter).sum()
    poisson = num_columns * jnp.log(mass) - mass * process.column_rate(concentration, exposure)
    return poisson - log_factorial(num_columns) + log_columns(concentration + exposure)


def over_batch(
    function: Callable[..., Array],
    parameters: PriorParameters,
    arrays: tuple[Array, ...] = (),
    core_axes: str = "()",
    result_axes: str = "()",
) -> Array:
    """Map ``function(parameters, *arrays)`` over the batch axes of all its arguments.

    The last axes of each of the arrays are ``core_axes``, and those of the result are
    ``result_axes``, as in a signature of `jnp.vectorize`.
    """
    leaves, structure = jax.tree.flatten(parameters)

    size = len(leaves)

    def flat(*leaves: Array) -> Array:
        return function(jax.tree.unflatten(structure, leaves[:size]), *leaves[size:])

    axes = [*["()"] * (size - 1), "(j)", *[core_axes] * len(arrays)]
    return jnp.vectorize(flat, signature=f"{','.join(axes)}->{result_axes}")(*leaves, *arrays)


def made_safe(entries: Entries, dtype: Any) -> tuple[Entries, Array]:
    """Entries with 0 in place of whatever is not a count, and which of them were counts."""
    counts = entries.counts.astype(dtype)
    valid = are_counts(counts)
    return entries._replace(counts=jnp.where(valid, counts, 0)), valid


def is_beyond_table(process: Process) -> Array:
    """Whether the extra parameter leaves the span of the usual table, anywhere in a ``vmap``."""
    (values,) = jax.lax.stop_gradient(list(process.extras.values()))
    low, high = type(process)().table_span or Span(-math.inf, math.inf)
    return anywhere((values < low) | (values > high))


def _by_either(function: Callable[[Any], Any], columns: _WithTable, process: Process) -> Any:
    return jax.lax.cond(
        is_beyond_table(process),
        lambda: function(widened(columns.general.arrays)),
        lambda: function(columns.table),
    )


@jax.custom_jvp
def _log_columns_by_either(columns: _WithTable, process: Process, rate: Array) -> Array:
    return _by_either(lambda summary: process.log_column_sums(summary, 0, rate), columns, process)


@_log_columns_by_either.defjvp
@usual_promotion
def _with_slopes(primals: Any, tangents: Any) -> tuple[Array, Array]:
    """The slopes are found within the branch. Otherwise both branches' workings would be kept."""
    columns, process, rate = primals

    def with_slopes(summary: Any) -> Any:
        def at(point: tuple[Process, Array]) -> Array:
            return point[0].log_column_sums(summary, 0, point[1])

        return jax.value_and_grad(at)((process, rate))

    value, slopes = _by_either(with_slopes, columns, process)
    changes = jax.tree.leaves(jax.tree.map(jnp.multiply, slopes, tuple(tangents[1:])))
    return value, sum(changes, jnp.zeros_like(value))


def _of_summary(summary: Summary, parameters: PriorParameters) -> Array:
    process = parameters.process
    row_parameter = parameters.row_parameter
    num_columns, rows, columns = summary
    log_columns = partial(process.log_column_sums, columns, 0)
    if isinstance(columns, _WithTable):
        log_columns = partial(_log_columns_by_either, columns, process)
    row_terms = process.log_rows(rows, jnp.arange(len(row_parameter)), row_parameter).sum()
    return assemble(parameters, num_columns, lambda rate: log_columns(rate) + row_terms)


def _of_entries(width: int, entries: Entries, parameters: PriorParameters) -> Array:
    process = parameters.process
    row_parameter = parameters.row_parameter
    entries, valid = made_safe(entries, row_parameter.dtype)
    statistics = traced_statistics(entries, (len(row_parameter), width))
    num_columns = statistics.column_totals.multiplicities.sum()
    value = assemble(
        parameters, num_columns, lambda b: process.log_columns(statistics, b, row_parameter)
    )
    return jnp.where(valid.all(), value, -jnp.inf)


@jit_in_float64(num_static=1)
def _of_summaries(shape: tuple[int, ...], stack: Summary, parameters: PriorParameters) -> Array:
    """``shape`` is that of the leading axes of a stack of matrices, or empty for one matrix."""

    def of_one(parameters: PriorParameters, index: Array) -> Array:
        return _of_summary(jax.tree.map(lambda x: x[index], stack), parameters)

    if not shape:
        return over_batch(partial(_of_summary, stack), parameters)
    return over_batch(of_one, parameters, (jnp.arange(math.prod(shape)).reshape(shape),))


@jit_in_float64(num_static=1)
def _of_sparse(width: int, entries: Entries, parameters: PriorParameters) -> Array:
    return over_batch(partial(_of_entries, width, entries), parameters)


@jit_in_float64()
def _of_dense(matrices: Array, parameters: PriorParameters) -> Array:
    def one(parameters: PriorParameters, matrix: Array) -> Array:
        return _of_entries(matrix.shape[1], dense_entries(matrix), parameters)

    return over_batch(one, parameters, (matrices,), "(j,k)")


def stays_dense(value: Any, max_ndim: int = 2) -> bool:
    """Whether the value is an array that cannot be made sparse on the host."""
    return is_dense(value) and (is_traced(value) or value.ndim > max_ndim)


def dense_counts(value: Any) -> Any:
    """A dense array for `jit_in_float64`. Concrete values are checked, and not wrapped round."""
    if is_traced(value):
        return value
    check_counts(np.asarray(value))
    return np.asarray(value, float)


def log_density(value: Any, parameters: PriorParameters) -> Array:
    """ln f(value) for each set of parameters, by the quickest route for its kind of input."""
    process = parameters.process
    shape = tuple(value.shape)
    is_reused = is_traced(parameters)  # Tables repay their cost only over many evaluations.
    if isinstance(value, Prepared) and process.title in value.processes:
        summary = value.summaries[value.processes.index(process.title)]
        if not is_reused and isinstance(summary.columns, _WithTable):
            summary = summary._replace(columns=summary.columns.general.arrays)
        return _of_summaries(shape[:-2], summary, parameters)
    if stays_dense(value):
        is_large = math.prod(shape[-2:]) >= _CELLS_TO_TABULATE
        if is_traced(value) or not (is_large and is_reused):
            return _of_dense(dense_counts(value), parameters)
    elif is_traced(value):
        return _of_sparse(shape[1], as_entries(value), parameters)
    with_table = is_reused and process.prefers_table
    summary = _summary_for(process, _all_rows(value), shape, with_table=with_table)
    return _of_summaries(shape[:-2], summary, parameters)
