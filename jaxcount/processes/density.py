"""A matrix's density, ln f(N) = K ln γ − γλ − ln K! + Σ ln w(column), for every kind of input.

A concrete matrix is first reduced, on the host, to a `Summary`, from which its density takes
O(rows) time. A traced matrix cannot be, so its density visits every entry.

A process with an extra parameter, such as a discount, may have two summaries of its columns. The
*general* one holds for any value of that parameter. The *table* is quicker, but holds only within
a span of values.
"""

import hashlib
import math
import threading
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike
from scipy import sparse

from jaxcount.arguments import CountsLike, flag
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
from jaxcount.counts.summaries import Multisets, map_summaries, of_columns, traced_statistics
from jaxcount.counts.validation import check_counts, is_traced
from jaxcount.distributions.overflow import anywhere
from jaxcount.numerics.special import log_factorial
from jaxcount.numerics.surfaces import Span, Surfaces
from jaxcount.processes.process import PROCESSES, PriorParameters, Process
from jaxcount.processes.row_parameters import RowSummary
from jaxcount.runtime.promotion import usual_promotion
from jaxcount.runtime.pytrees import from_numpy
from jaxcount.runtime.widening import Seldom, jit_in_float64, unrounded, widened

Result = TypeVar("Result")

_CELLS_TO_TABULATE = 1_000  # A smaller matrix gains nothing from a table.
_LEAST_PADDED_PANELS = 64
_NUM_REMEMBERED = 16

_remembered: dict[tuple[object, ...], object] = {}
_remembered_lock = threading.Lock()


# Summarising a concrete matrix, on the host.


class Summary(NamedTuple):
    """A matrix, reduced to what its density under one process needs."""

    num_columns: Array  # (): the columns that are not all zero
    rows: RowSummary
    columns: Any  # one sum over all columns: a `column_summary`, or a `_WithTable`


class _WithTable(NamedTuple):
    """Both summaries of the same columns."""

    table: Surfaces
    general: Seldom


def usual_span(process: Process) -> Span | None:
    """The span that a table covers when the value of the extra parameter is not known."""
    return type(process)().table_span


def column_summary(
    process: Process, columns: Multisets, multiples: sparse.csr_array, span: Span | None
) -> Any:
    """The general summary of these sums of columns or, given a span, their table."""
    if span is None:
        return process.summarise_columns(columns, multiples)
    return process.tabulate_columns(columns, multiples, span)


def summarise(process: Process, matrix: sparse.csr_array, span: Span | None = None) -> Summary:
    features, columns = of_columns(matrix)
    columns, column_indices = process.distinct_columns(columns)
    # There is one sum, which takes each distinct column as often as the matrix holds it.
    repeats = np.bincount(column_indices, minlength=columns.tallies.shape[0]).astype(float)
    summed_columns = column_summary(process, columns, sparse.csr_array(repeats[None]), span)
    num_columns = np.float64(len(features))
    return from_numpy(Summary)(num_columns, process.summarise_rows(matrix), summed_columns)


def _fingerprint(matrix: sparse.csr_array) -> list[bytes]:
    """Hashes of a matrix's arrays, which do not depend on their dtypes."""
    arrays = (matrix.indptr, matrix.indices, matrix.data)
    return [hashlib.sha256(np.ascontiguousarray(array, np.int64).data).digest() for array in arrays]


def cached_summary(
    process: Process,
    matrix: sparse.csr_array,
    span: Span | None = None,
    reduce: Callable[[Process, sparse.csr_array, Span | None], object] = summarise,
) -> Any:
    """``reduce(process, matrix, span)``, from a cache of the last few results if it is there.

    NumPyro runs a model many times on the same matrix, and `fit` may follow `prepare`.
    """
    key = (reduce, type(process), span, *_fingerprint(matrix))
    summary = _remembered.get(key)
    if summary is None:
        summary = reduce(process, matrix, span)
    with _remembered_lock:
        _remembered[key] = summary
        if len(_remembered) > _NUM_REMEMBERED:
            oldest = next(iter(_remembered))
            del _remembered[oldest]
    return summary


def padded_summary(process: Process, matrix: sparse.csr_array, span: Span | None = None) -> Summary:
    """The cached summary, with its curves padded so that similar matrices share a program."""

    def pad_panels(array: np.ndarray) -> np.ndarray:
        if array.ndim != 2:  # Only the curves' coefficients have two axes.
            return array
        return pad(array, bucket(len(array), _LEAST_PADDED_PANELS))

    return map_summaries(pad_panels, cached_summary(process, matrix, span))


def _stack_padded(*arrays: np.ndarray) -> np.ndarray:
    """The arrays along a new first axis, each padded with zeros to the largest shape."""
    largest_shape = np.max([array.shape for array in arrays], 0).astype(int)
    stacked = np.zeros((len(arrays), *largest_shape), arrays[0].dtype)
    for i, array in enumerate(arrays):
        corner = [slice(length) for length in array.shape]
        stacked[(slice(i, i + 1), *corner)] = array
    return stacked


def _recall_stack(
    process: Process, all_rows: sparse.csr_array, shape: tuple[int, ...], span: Span | None
) -> Summary:
    """The summary of a matrix or, along a new first axis, those of a stack of this shape."""
    if len(shape) == 2:
        return padded_summary(process, all_rows, span)
    num_rows = shape[-2]
    summaries = [
        padded_summary(process, all_rows[start : start + num_rows], span)
        for start in range(0, all_rows.shape[0], num_rows)
    ]
    return jax.tree.map(_stack_padded, *summaries)


def _summary_for(
    process: Process, all_rows: sparse.csr_array, shape: tuple[int, ...], *, with_table: bool
) -> Summary:
    """The summary of a matrix or a stack, with a table too if that is wanted and would help."""
    summary = _recall_stack(process, all_rows, shape, None)
    span = usual_span(process)
    if not with_table or span is None or all_rows.nnz < _CELLS_TO_TABULATE:
        return summary
    table = _recall_stack(process, all_rows, shape, span).columns
    return summary._replace(columns=_WithTable(table, general=Seldom(summary.columns)))


def _all_rows(value: CountsLike) -> sparse.csr_array:
    """The rows of a matrix, or of all the matrices of a stack, as one checked matrix."""
    if len(value.shape) > 2:
        return stacked_rows(value).matrix
    return as_counts(value).matrix


def prepare(counts: CountsLike, *, discounts: bool = True) -> Prepared:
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
    all_rows = _all_rows(counts)
    shape = tuple(counts.shape) if len(counts.shape) > 2 else all_rows.shape
    with_table = flag("discounts", discounts)

    # The prior is not known yet, so every process gets a summary, with and without a discount.
    # Any other kind of process works from the entries.
    processes = [x for _, x in sorted(PROCESSES.items()) if isinstance(x, Process)]
    processes += [process.with_discount(None) for process in processes if process.discounted]
    summaries = tuple(
        _summary_for(process, all_rows, shape, with_table=with_table) for process in processes
    )
    titles = tuple(process.title for process in processes)
    return Prepared(host_entries(all_rows), unrounded(summaries), titles, shape)


# Parts that every density of a matrix uses.


def assemble(
    parameters: PriorParameters, num_columns: Array, log_columns: Callable[[Array], Array]
) -> Array:
    """The log density of one matrix, given K and Σ ln w(column) as a function of the rate."""
    process, mass, concentration, row_parameter = parameters
    exposure = process.row.exposure(row_parameter).sum()
    value = num_columns * jnp.log(mass) - mass * process.column_rate(concentration, exposure)
    value -= log_factorial(num_columns)
    return value + log_columns(concentration + exposure)


def over_batch(
    function: Callable[..., Array],
    parameters: PriorParameters,
    arrays: tuple[Array, ...] = (),
    core_axes: str = "()",
    result_axes: str = "()",
) -> Array:
    """Map ``function(parameters, *arrays)`` over the batch axes of all its arguments.

    The last axes of each of the arrays are ``core_axes``, and those of the result are
    ``result_axes``, as in a signature of `jnp.vectorize`. The axis of the rows is named j.
    """
    leaves, structure = jax.tree.flatten(parameters)
    num_leaves = len(leaves)

    def of_leaves(*arguments: Array) -> Array:
        parameters = jax.tree.unflatten(structure, arguments[:num_leaves])
        return function(parameters, *arguments[num_leaves:])

    # The last leaf holds the row parameters, and all the others are scalars.
    argument_axes = ["()"] * (num_leaves - 1) + ["(j)"] + [core_axes] * len(arrays)
    signature = ",".join(argument_axes) + "->" + result_axes
    return jnp.vectorize(of_leaves, signature=signature)(*leaves, *arrays)


def made_safe(entries: Entries, dtype: DTypeLike) -> tuple[Entries, Array]:
    """Entries with 0 in place of whatever is not a count, and which of them were counts."""
    counts = entries.counts.astype(dtype)
    is_count = are_counts(counts)
    return entries._replace(counts=jnp.where(is_count, counts, 0)), is_count


def stays_dense(value: CountsLike) -> bool:
    """Whether the value is a dense array that the host cannot turn into one sparse matrix."""
    return is_dense(value) and (is_traced(value) or value.ndim > 2)


def dense_counts(value: CountsLike) -> CountsLike:
    """A dense array for `jit_in_float64`.

    A concrete one is checked. It becomes floats, since JAX would wrap large integers round.
    """
    if is_traced(value):
        return value
    check_counts(np.asarray(value))
    return np.asarray(value, float)


# Choosing between the table and the general summary, inside compiled code.


def is_beyond_table(process: Process) -> Array:
    """Whether the extra parameter leaves the `usual_span`, anywhere in a ``vmap``."""
    (values,) = jax.lax.stop_gradient(list(process.extras.values()))
    span = usual_span(process) or Span(-math.inf, math.inf)
    return anywhere((values < span.low) | (values > span.high))


def _on_valid_summary(
    function: Callable[[object], Result], columns: _WithTable, process: Process
) -> Result:
    """``function`` of the table if that holds for this process, and else of the general summary."""
    return jax.lax.cond(
        is_beyond_table(process),
        lambda: function(widened(columns.general.arrays)),
        lambda: function(columns.table),
    )


@jax.custom_jvp
def _log_columns_with_table(columns: _WithTable, process: Process, rate: Array) -> Array:
    def log_columns(summary: object) -> Array:
        return process.log_column_sums(summary, 0, rate)

    return _on_valid_summary(log_columns, columns, process)


@_log_columns_with_table.defjvp
@usual_promotion
def _log_columns_with_table_jvp(
    primals: tuple[_WithTable, Process, Array], tangents: tuple[_WithTable, Process, Array]
) -> tuple[Array, Array]:
    """The gradient is taken inside the chosen branch.

    JAX's own derivative of a ``cond`` would keep the intermediate arrays of both branches.
    """
    columns, process, rate = primals
    _, process_tangent, rate_tangent = tangents

    def value_and_gradient(summary: object) -> tuple[Array, tuple[Process, Array]]:
        def log_columns(process: Process, rate: Array) -> Array:
            return process.log_column_sums(summary, 0, rate)

        return jax.value_and_grad(log_columns, argnums=(0, 1))(process, rate)

    value, gradient = _on_valid_summary(value_and_gradient, columns, process)
    changes = jax.tree.map(jnp.multiply, gradient, (process_tangent, rate_tangent))
    return value, sum(jax.tree.leaves(changes), jnp.zeros_like(value))


# The density, by each route.


def _of_summary(summary: Summary, parameters: PriorParameters) -> Array:
    """The log density of one summarised matrix, under one set of parameters."""
    process = parameters.process
    row_parameter = parameters.row_parameter
    log_rows = process.log_rows(summary.rows, jnp.arange(len(row_parameter)), row_parameter).sum()

    def log_columns(rate: Array) -> Array:
        if isinstance(summary.columns, _WithTable):
            return _log_columns_with_table(summary.columns, process, rate) + log_rows
        return process.log_column_sums(summary.columns, 0, rate) + log_rows

    return assemble(parameters, summary.num_columns, log_columns)


def _of_entries(width: int, entries: Entries, parameters: PriorParameters) -> Array:
    """The log density of one matrix of traced entries, under one set of parameters."""
    row_parameter = parameters.row_parameter
    entries, is_count = made_safe(entries, row_parameter.dtype)
    statistics = traced_statistics(entries, (len(row_parameter), width))
    num_columns = statistics.column_totals.multiplicities.sum()

    def log_columns(rate: Array) -> Array:
        return parameters.process.log_columns(statistics, rate, row_parameter)

    value = assemble(parameters, num_columns, log_columns)
    return jnp.where(is_count.all(), value, -jnp.inf)


@jit_in_float64(num_static=1)
def _of_summaries(
    stack_shape: tuple[int, ...], summaries: Summary, parameters: PriorParameters
) -> Array:
    """``stack_shape`` is that of the leading axes of a stack, and is empty for one matrix."""
    if not stack_shape:
        return over_batch(partial(_of_summary, summaries), parameters)

    def of_one(parameters: PriorParameters, index: Array) -> Array:
        summary = jax.tree.map(lambda stacked: stacked[index], summaries)
        return _of_summary(summary, parameters)

    indices = jnp.arange(math.prod(stack_shape)).reshape(stack_shape)
    return over_batch(of_one, parameters, (indices,))


@jit_in_float64(num_static=1)
def _of_sparse(width: int, entries: Entries, parameters: PriorParameters) -> Array:
    return over_batch(partial(_of_entries, width, entries), parameters)


@jit_in_float64()
def _of_dense(matrices: Array, parameters: PriorParameters) -> Array:
    def of_one(parameters: PriorParameters, matrix: Array) -> Array:
        return _of_entries(matrix.shape[1], dense_entries(matrix), parameters)

    return over_batch(of_one, parameters, (matrices,), core_axes="(j,k)")


def log_density(value: CountsLike, parameters: PriorParameters) -> Array:
    """ln f(value) for each set of parameters, by the quickest route for its kind of input."""
    process = parameters.process
    shape = tuple(value.shape)
    stack_shape = shape[:-2]
    # Some summaries repay their cost only over many evaluations, which traced parameters suggest.
    is_reused = is_traced(parameters)

    # A process that was defined after the call of `prepare` has no summary there.
    if isinstance(value, Prepared) and process.title in value.processes:
        summary = value.summaries[value.processes.index(process.title)]
        if not is_reused and isinstance(summary.columns, _WithTable):
            summary = summary._replace(columns=summary.columns.general.arrays)
        return _of_summaries(stack_shape, summary, parameters)

    if is_traced(value):
        if is_dense(value):
            return _of_dense(value, parameters)
        return _of_sparse(shape[1], as_entries(value), parameters)

    if is_dense(value) and stack_shape:
        # The host would have to summarise each matrix of the stack in turn.
        is_large = math.prod(shape[-2:]) >= _CELLS_TO_TABULATE
        if not (is_large and is_reused):
            return _of_dense(dense_counts(value), parameters)

    with_table = is_reused and process.prefers_table
    summary = _summary_for(process, _all_rows(value), shape, with_table=with_table)
    return _of_summaries(stack_shape, summary, parameters)
