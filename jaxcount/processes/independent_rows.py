"""Rows of counts given the weights of their columns, which make them independent."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.experimental.sparse import BCOO, BCSR
from numpyro.distributions import constraints

from jaxcount.counts.entries import Entries, are_counts
from jaxcount.counts.prepared import as_array_if_nested, as_counts, as_entries, is_dense
from jaxcount.counts.validation import is_traced
from jaxcount.distributions.overflow import raise_if, report_overflow, saturate
from jaxcount.distributions.parameters import as_floats, broadcast_shape, check
from jaxcount.distributions.running_model import open_plates
from jaxcount.distributions.whole_events import WholeEvent
from jaxcount.processes.density import dense_counts, made_safe, stays_dense
from jaxcount.processes.process import Process
from jaxcount.processes.support import CountRows
from jaxcount.runtime.promotion import usual_promotion_in_methods
from jaxcount.runtime.widening import jit_in_float64


@usual_promotion_in_methods
class IndependentRows(WholeEvent):
    """Rows of counts, given their columns' log weights and their own parameters."""

    pytree_data_fields = ("log_weights", "row_parameter")
    pytree_aux_fields = ("process", "is_truncated")
    support = CountRows()
    _remedy = "Put the rows in one plate with dim=-1, and in no plate over their columns."

    def __init__(
        self, process: Process, log_weights: Any, row_parameter: Any, *, is_truncated: bool
    ) -> None:
        check("log_weights", log_weights, constraints.real)
        self.log_weights, self.row_parameter = as_floats(log_weights, row_parameter)
        if not self.log_weights.ndim:
            raise ValueError("Give log_weights one value for each column, along their last axis.")
        self.process = process
        self.is_truncated = is_truncated
        shape = broadcast_shape(
            log_weights=self.log_weights.shape[:-1], rows=self.row_parameter.shape
        )
        super().__init__(shape, self.log_weights.shape[-1:])

    def _broadcast(self, batch_shape: tuple[int, ...]) -> None:
        self.row_parameter = jnp.broadcast_to(self.row_parameter, batch_shape)

    def log_prob(self, value: Any, intermediates: Any = None) -> Array:
        """The log probability of each row. A traced value that is not a count gives −inf."""
        value = as_array_if_nested(value)
        if value.shape[-1:] != self.event_shape:
            raise ValueError(
                f"Expected rows with {self.event_shape[0]} columns, one for each log weight, but "
                f"got shape {value.shape}."
            )
        parameters = self.log_weights, self.row_parameter
        broadcast_shape(parameters=self.row_parameter.shape, rows=value.shape[:-1])
        if not is_dense(value) and value.shape[:-1] in ((), (1,)):
            # One row meets every element of the batch.
            is_jax = isinstance(value, BCOO | BCSR)
            value = value.todense() if is_jax else as_counts(value).matrix.toarray()
        if stays_dense(value) or (is_dense(value) and value.shape[:-1] in ((), (1,))):
            scores = _of_dense(self.process, dense_counts(value), parameters)
        else:
            scores = _of_sparse(self.process, value.shape[0], as_entries(value), parameters)
        return self._counted_once(scores, value)

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Array:
        """Exact draws of the counts in these columns."""
        shape = jnp.broadcast_shapes(self.log_weights.shape, (*self.row_parameter.shape, 1))
        log_weights = jnp.broadcast_to(self.log_weights, (*sample_shape, *shape))
        return report_overflow(_draw(self.process, key, log_weights, self.row_parameter))

    def _moment(self, order: int) -> Array:
        moment = self.process.moments_given(self.log_weights, self.row_parameter[..., None])[order]
        return jnp.broadcast_to(
            moment, jnp.broadcast_shapes(moment.shape, (*self.row_parameter.shape, 1))
        )

    @property
    def mean(self) -> Array:
        return self._moment(0)

    @property
    def variance(self) -> Array:
        return self._moment(1)


@jax.jit
def _draw(process: Process, key: Array, log_weights: Array, row_parameter: Array) -> Array:
    exposure = jnp.broadcast_to(process.row.exposure(row_parameter)[..., None], log_weights.shape)
    weights = process.weight_from(log_weights)
    return saturate(process.draw_counts(key, weights, exposure, exposure, jnp.bool_(False)))


@jit_in_float64(num_static=1)
def _of_dense(process: Process, rows: Array, parameters: tuple[Array, Array]) -> Array:
    log_weights, row_parameter = parameters
    counts = rows.astype(row_parameter.dtype)
    valid = are_counts(counts)
    cells = process.log_count_given(
        jnp.where(valid, counts, 0), log_weights, row_parameter[..., None]
    )
    shape = jnp.broadcast_shapes(cells.shape[:-1], row_parameter.shape)
    return jnp.broadcast_to(jnp.where(valid.all(-1), cells.sum(-1), -jnp.inf), shape)


@jit_in_float64(num_static=2)
def _of_sparse(
    process: Process, num_rows: int, entries: Entries, parameters: tuple[Array, Array]
) -> Array:
    """Score each row as if it were all zero, and then correct its non-zeros."""
    log_weights = jnp.atleast_2d(parameters[0])
    shape = jnp.broadcast_shapes(log_weights.shape[:-1], parameters[1].shape, (num_rows,))
    row_parameter = jnp.broadcast_to(parameters[1], shape)
    exposures = process.row.exposure(row_parameter)
    weights = process.weight_from(log_weights)
    (rows, columns, counts), valid = made_safe(entries, row_parameter.dtype)
    # Rows that share their weights have one row of them, to which the index is clipped.
    cell = ..., rows.clip(max=log_weights.shape[-2] - 1), columns
    terms = process.log_count_given(counts, log_weights[cell], row_parameter[..., rows])
    terms += weights[cell] * exposures[..., rows]
    terms = jnp.where(valid, jnp.where(counts > 0, terms, 0), -jnp.inf)
    return (-weights.sum(-1) * exposures).at[..., rows].add(terms)


def _positions(batch: Any, num_rows: int) -> Any:
    """The index of a batch of rows. JAX would move a position that is too large to the last row."""
    if batch is None or isinstance(batch, slice):
        return np.arange(num_rows)[batch or slice(None)]
    if not is_traced(batch):
        return np.arange(num_rows)[np.asarray(batch)]
    if not jnp.issubdtype(batch.dtype, jnp.integer):
        raise TypeError(f"A traced batch must hold positions, not {batch.dtype}.")
    raise_if(
        (batch < -num_rows) | (batch >= num_rows),
        f"batch has a position beyond the prior's {num_rows} rows. Give the prior all the rows.",
    )
    return batch


def rows_of_prior(
    process: Process, row_parameter: Array, log_weights: Any, batch: Any
) -> IndependentRows:
    """Some rows of a prior whose rows have the parameters ``row_parameter``, along their last axis."""
    num_rows = row_parameter.shape[-1]
    if row_parameter.shape[-2:-1] not in ((), (1,)):
        raise ValueError(
            "The last batch axis lines up with the rows, so a batch of priors needs length 1 "
            "there, as plate(dim=-2) gives it. This one has shape "
            f"{row_parameter.shape[:-1]}."
        )
    if batch is None and any(x.subsample_size < x.size == num_rows for x in open_plates()):
        raise ValueError("The plate subsamples the rows, so pass its positions to rows as batch.")
    row_parameter = row_parameter[..., 0, :] if row_parameter.ndim > 1 else row_parameter
    of_batch = row_parameter[..., _positions(batch, num_rows)]
    return IndependentRows(process, log_weights, of_batch, is_truncated=False)
