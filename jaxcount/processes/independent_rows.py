"""Rows of counts given the weights of their columns, which make them independent."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.experimental.sparse import BCOO, BCSR
from numpy.typing import ArrayLike
from numpyro.distributions import constraints

from jaxcount.arguments import CountsLike
from jaxcount.counts.entries import Entries, are_counts
from jaxcount.counts.prepared import as_array_if_nested, as_counts, as_entries, is_dense
from jaxcount.counts.validation import is_traced
from jaxcount.distributions.overflow import raise_if, report_overflow, saturate
from jaxcount.distributions.parameters import Parameter, as_floats, broadcast_shape, check
from jaxcount.distributions.running_model import open_plates
from jaxcount.distributions.whole_events import WholeEvent
from jaxcount.processes.density import dense_counts, made_safe, stays_dense
from jaxcount.processes.process import Process
from jaxcount.processes.support import CountRows
from jaxcount.runtime.promotion import usual_promotion_in_methods
from jaxcount.runtime.widening import jit_in_float64


@usual_promotion_in_methods
class IndependentRows(WholeEvent):
    """Rows of counts, given their columns' log weights and their row parameters.

    One event is one row. ``is_truncated`` says whether the weights are those of a
    `TruncatedProcess`, and not of `MatrixPrior.weights`, whose check of the model skips such rows.
    Any ``marks`` have the shape of the log weights, and are added to the row parameters.
    """

    pytree_data_fields = ("log_weights", "row_parameter", "marks")
    pytree_aux_fields = ("process", "is_truncated")
    support = CountRows()
    _remedy = "Put the rows in one plate with dim=-1, and in no plate over their columns."

    def __init__(
        self,
        process: Process,
        log_weights: Parameter,
        row_parameter: Parameter,
        *,
        is_truncated: bool,
        marks: Array | None = None,
    ) -> None:
        check("log_weights", log_weights, constraints.real)
        self.log_weights, self.row_parameter = as_floats(log_weights, row_parameter)
        if not self.log_weights.ndim:
            raise ValueError("Give log_weights one value for each column, along their last axis.")
        self.process = process
        self.marks = None if marks is None else marks.astype(self.log_weights.dtype)
        self.is_truncated = is_truncated
        batch_shape = broadcast_shape(
            log_weights=self.log_weights.shape[:-1], rows=self.row_parameter.shape
        )
        super().__init__(batch_shape, self.log_weights.shape[-1:])

    def _broadcast(self, batch_shape: tuple[int, ...]) -> None:
        self.row_parameter = jnp.broadcast_to(self.row_parameter, batch_shape)

    @property
    def _cell_shape(self) -> tuple[int, ...]:
        """The batch and event shapes, from the leaves, which vmap may have stacked or sliced."""
        return jnp.broadcast_shapes(self.log_weights.shape, (*self.row_parameter.shape, 1))

    @property
    def _cell_parameter(self) -> Array:
        """The row parameter as each column has it."""
        of_rows = self.row_parameter[..., None]
        return of_rows if self.marks is None else of_rows + self.marks

    def log_prob(self, value: CountsLike, intermediates: object = None) -> Array:
        """The log probability of each row. A traced value that is not a count gives −inf."""
        value = as_array_if_nested(value)
        if value.shape[-1:] != self.event_shape:
            raise ValueError(
                f"Expected rows with {self.event_shape[0]} columns, one for each log weight, but "
                f"got shape {value.shape}."
            )
        broadcast_shape(parameters=self.row_parameter.shape, rows=value.shape[:-1])

        # A single row broadcasts against the whole batch, which only the dense form can do. With
        # marks, each zero has a term of its own.
        is_single_row = value.shape[:-1] in ((), (1,))
        if is_single_row or self.marks is not None or stays_dense(value):
            value = as_dense(value)
            parameters = (self.log_weights, self._cell_parameter)
            scores = _of_dense(self.process, dense_counts(value), parameters)
        else:
            parameters = (self.log_weights, self.row_parameter)
            scores = _of_sparse(self.process, value.shape[0], as_entries(value), parameters)
        return self._counted_once(scores, value)

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        """Exact draws of the counts in these columns."""
        log_weights = jnp.broadcast_to(self.log_weights, (*sample_shape, *self._cell_shape))
        return report_overflow(_draw(self.process, key, log_weights, self._cell_parameter))

    @property
    def mean(self) -> Array:
        mean, _ = self.process.moments_given(self.log_weights, self._cell_parameter)
        return jnp.broadcast_to(mean, self._cell_shape)

    @property
    def variance(self) -> Array:
        _, variance = self.process.moments_given(self.log_weights, self._cell_parameter)
        return jnp.broadcast_to(variance, self._cell_shape)


def as_dense(value: CountsLike) -> Array | np.ndarray:
    if is_dense(value):
        return value
    if isinstance(value, BCOO | BCSR):
        return value.todense()
    if is_traced(value):
        rows, columns, counts = as_entries(value)
        return jnp.zeros(value.shape, counts.dtype).at[rows, columns].add(counts)
    return as_counts(value).matrix.toarray()


@jax.jit
def _draw(process: Process, key: Array, log_weights: Array, cell_parameter: Array) -> Array:
    exposure = jnp.broadcast_to(process.row.exposure(cell_parameter), log_weights.shape)
    weights = process.weight_from(log_weights)
    # No column is new, so each cell has its row's whole exposure and none is forced to be positive.
    remaining = exposure
    started = jnp.bool_(False)
    return saturate(process.draw_counts(key, weights, exposure, remaining, started))


@jit_in_float64(num_static=1)
def _of_dense(process: Process, rows: Array, parameters: tuple[Array, Array]) -> Array:
    log_weights, cell_parameter = parameters
    counts = rows.astype(cell_parameter.dtype)
    is_count = are_counts(counts)
    safe_counts = jnp.where(is_count, counts, 0)
    log_cells = process.log_count_given(safe_counts, log_weights, cell_parameter)
    scores = jnp.where(is_count.all(-1), log_cells.sum(-1), -jnp.inf)
    # A process may ignore its row parameter, whose batch axes must appear all the same.
    return jnp.broadcast_to(scores, jnp.broadcast_shapes(scores.shape, cell_parameter.shape[:-1]))


@jit_in_float64(num_static=2)
def _of_sparse(
    process: Process, num_rows: int, entries: Entries, parameters: tuple[Array, Array]
) -> Array:
    """Score each row as if it were all zero, and then correct that score for its non-zeros."""
    log_weights, row_parameter = parameters
    log_weights = jnp.atleast_2d(log_weights)
    batch_shape = jnp.broadcast_shapes(log_weights.shape[:-1], row_parameter.shape, (num_rows,))
    row_parameter = jnp.broadcast_to(row_parameter, batch_shape)
    exposures = process.row.exposure(row_parameter)
    weights = process.weight_from(log_weights)
    safe_entries, is_count = made_safe(entries, row_parameter.dtype)
    rows, columns, counts = safe_entries

    # If all rows share their weights, there is one row of them, to which the index is clipped.
    weight_rows = rows.clip(max=log_weights.shape[-2] - 1)
    # A non-zero n changes its cell's term from ln P(0) = −weight × exposure to ln P(n).
    corrections = process.log_count_given(
        counts, log_weights[..., weight_rows, columns], row_parameter[..., rows]
    )
    corrections += weights[..., weight_rows, columns] * exposures[..., rows]
    corrections = jnp.where(counts > 0, corrections, 0)
    corrections = jnp.where(is_count, corrections, -jnp.inf)

    log_zeros = -weights.sum(-1) * exposures
    return log_zeros.at[..., rows].add(corrections)


def _positions(batch: ArrayLike | slice | None, num_rows: int) -> Array | np.ndarray:
    """The positions of a batch of rows, after a check that they are in range.

    Left to itself, JAX would move a position that is too large to the last row.
    """
    if batch is None:
        return np.arange(num_rows)
    if isinstance(batch, slice):
        return np.arange(num_rows)[batch]
    if not is_traced(batch):
        return np.arange(num_rows)[np.asarray(batch)]
    positions = jnp.asarray(batch)
    if not jnp.issubdtype(positions.dtype, jnp.integer):
        raise TypeError(f"A traced batch must hold positions, not {positions.dtype}.")
    raise_if(
        (positions < -num_rows) | (positions >= num_rows),
        f"batch has a position beyond the prior's {num_rows} rows. Give the prior all the rows.",
    )
    return positions


def rows_of_prior(
    process: Process,
    row_parameters: Array,
    log_weights: Parameter,
    batch: ArrayLike | slice | None,
    marks: Array | None = None,
) -> IndependentRows:
    """A batch of a prior's rows. ``row_parameters`` holds those of all rows, along a last axis."""
    num_rows = row_parameters.shape[-1]
    prior_batch_shape = row_parameters.shape[:-1]
    if prior_batch_shape:
        if prior_batch_shape[-1] != 1:
            raise ValueError(
                "The last batch axis lines up with the rows, so a batch of priors needs length 1 "
                f"there, as plate(dim=-2) gives it. This one has shape {prior_batch_shape}."
            )
        row_parameters = row_parameters[..., 0, :]
    if batch is None:
        for plate in open_plates():
            if plate.size == num_rows and plate.subsample_size < num_rows:
                raise ValueError(
                    "The plate subsamples the rows, so pass its positions to rows as batch."
                )
    of_batch = row_parameters[..., _positions(batch, num_rows)]
    return IndependentRows(process, log_weights, of_batch, is_truncated=False, marks=marks)
