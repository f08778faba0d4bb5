"""A prior on matrices with the weights of its K observed columns kept, and the others summed out.

With ρ the Lévy density for a unit of mass,

    ln f(N, w) = K ln γ − γλ − ln K! + Σₖ ln ρ(wₖ) + Σⱼ Σₖ ln f(nⱼₖ | wₖ).

`IndependentRows` is the last sum, and `ColumnWeights` is the rest, which sees the rows only through
the sum of their exposures. Integrating over w gives the prior's density exactly.
"""

import copy
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.experimental.sparse import BCOO, BCSR
from numpyro.distributions import Distribution, constraints
from numpyro.infer import SVI
from numpyro.infer.mcmc import MCMCKernel

from jaxcount.counts.entries import Entries, are_counts
from jaxcount.counts.prepared import as_array_if_nested, as_counts, as_entries, is_dense
from jaxcount.counts.validation import is_traced
from jaxcount.distributions.overflow import raise_if, report_overflow, saturate
from jaxcount.distributions.parameters import as_floats, broadcast_shape, check
from jaxcount.distributions.running_model import earlier_sites, enclosing_call, open_plates
from jaxcount.distributions.whole_events import WholeEvent
from jaxcount.numerics.promotion import usual_promotion_in_methods
from jaxcount.numerics.special import log_factorial
from jaxcount.numerics.widening import jit_in_float64
from jaxcount.processes.density import dense_counts, made_safe, stays_dense
from jaxcount.processes.process import PriorParameters, Process
from jaxcount.processes.support import CountRows


@usual_promotion_in_methods
class ColumnWeights(WholeEvent):
    """What `MatrixPrior.weights` returns."""

    pytree_data_fields = ("parameters", "kept")
    support = constraints.real_vector
    _remedy = "The weights are one event, so sample them outside the plate or mask."

    def __init__(self, parameters: PriorParameters, num_columns: int, mask: Any) -> None:
        num_rows = parameters.own.shape[-1]
        self.parameters = parameters
        self.kept = jnp.ones(num_rows, bool) if mask is None else jnp.asarray(mask)
        if self.kept.dtype != bool or self.kept.shape[-1:] != (num_rows,):
            raise ValueError(
                f"mask must be True or False for each of the {num_rows} rows, but it holds "
                f"{self.kept.dtype} of shape {self.kept.shape}."
            )
        shape = broadcast_shape(prior=parameters.mass.shape, mask=self.kept.shape[:-1])
        super().__init__(shape, (num_columns,))

    def _broadcast(self, batch_shape: tuple[int, ...]) -> None:
        if any(plate.dim == -1 and plate.size > 1 for plate in open_plates()):
            raise ValueError(
                "All rows share the weights, so sample them outside the plate over rows or "
                "columns. A plate over several matrices needs dim=-2."
            )
        self.kept = jnp.broadcast_to(self.kept, batch_shape + self.kept.shape[-1:])

    def log_prob(self, value: Any, intermediates: Any = None) -> Array:
        """All of ln f(N, w) but the rows' terms."""
        (log_weights,) = as_floats(value)
        if log_weights.shape[-1:] != self.event_shape:
            raise ValueError(
                f"Give {self.event_shape[0]} log weights along the last axis, not shape "
                f"{log_weights.shape}."
            )
        return self._counted_once(_log_weights(self.kept, (log_weights, self.parameters)), value)

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> NoReturn:
        # NumPyro's initialisers take this error to mean that they should start elsewhere.
        raise NotImplementedError(
            "These are the weights of columns that were observed, so they have no distribution "
            "without the counts. Give Predictive their posterior draws or, to draw whole matrices "
            "from the prior, use the prior itself as the site."
        )


@jit_in_float64()
def _log_weights(kept: Array, floats: tuple[Array, PriorParameters]) -> Array:
    log_weights, (process, mass, concentration, own) = floats
    exposure = jnp.where(kept, process.row.exposure(own), 0).sum(-1)
    num_columns = jnp.asarray(log_weights.shape[-1], mass.dtype)
    value = num_columns * jnp.log(mass) - log_factorial(num_columns)
    value -= mass * process.column_rate(concentration, exposure)
    for_columns = process.map(lambda x: x[..., None])
    return value + for_columns.log_intensity(log_weights, concentration[..., None]).sum(-1)


@usual_promotion_in_methods
class IndependentRows(WholeEvent):
    """Rows of counts, given their columns' log weights and their own parameters.

    Attributes:
        expected_mask: the rows that the running model's `ColumnWeights` counts, if it has one.
        is_whole_matrix: whether these are all the rows that those weights belong to.
    """

    pytree_data_fields = ("log_weights", "own", "expected_mask", "_given_mask")
    pytree_aux_fields = ("_process", "is_whole_matrix")
    support = CountRows()
    _remedy = "Give one row for each index, and sample them outside any plate over columns."

    def __init__(self, process: Process, log_weights: Any, own: Any) -> None:
        check("log_weights", log_weights, constraints.real)
        self.log_weights, self.own = as_floats(log_weights, own)
        if not self.log_weights.ndim:
            raise ValueError("Give log_weights one value for each column, along their last axis.")
        self._process = process
        self.expected_mask: Array | None = None
        self._given_mask: Array | None = None
        self.is_whole_matrix = False
        shape = broadcast_shape(log_weights=self.log_weights.shape[:-1], rows=self.own.shape)
        super().__init__(shape, self.log_weights.shape[-1:])

    def _broadcast(self, batch_shape: tuple[int, ...]) -> None:
        self.own = jnp.broadcast_to(self.own, batch_shape)

    def mask(self, mask: Any) -> Distribution:
        if isinstance(mask, bool):
            return super().mask(mask)
        rows = copy.copy(self)
        rows._given_mask = jnp.logical_and(mask, self._counted_rows)
        return WholeEvent.mask(rows, mask)

    @property
    def _counted_rows(self) -> Any:
        return True if self._given_mask is None else self._given_mask

    def log_prob(self, value: Any, intermediates: Any = None) -> Array:
        """The log probability of each row. A traced value that is not a count gives −inf."""
        value = as_array_if_nested(value)
        if value.shape[-1:] != self.event_shape:
            raise ValueError(
                f"Expected rows with {self.event_shape[0]} columns, one for each log weight, but "
                f"got shape {value.shape}."
            )
        parameters = self.log_weights, self.own
        broadcast_shape(parameters=self.own.shape, rows=value.shape[:-1])
        if not is_dense(value) and value.shape[:-1] in ((), (1,)):
            # One row meets every element of the batch.
            is_jax = isinstance(value, BCOO | BCSR)
            value = value.todense() if is_jax else as_counts(value).matrix.toarray()
        if stays_dense(value) or (is_dense(value) and value.shape[:-1] in ((), (1,))):
            scores = _of_dense(self._process, dense_counts(value), parameters)
        else:
            scores = _of_sparse(self._process, value.shape[0], as_entries(value), parameters)
        # NumPyro scores a site after the model has run. A call within the model is the user's own.
        if self.expected_mask is not None and not earlier_sites():
            self._check_against_weights(value)
        return self._counted_once(scores, value)

    def _check_against_weights(self, value: Any) -> None:
        raise_if(
            self.expected_mask != self._counted_rows,
            "These rows and their weights have different masks. A row that is held out must also "
            "leave the weights' factor, so give the same mask to prior.weights(..., mask=...) and "
            "to the rows' site.",
        )
        # Rows that are only scored, and not fitted, may lack any column.
        if not self.is_whole_matrix or enclosing_call((MCMCKernel, SVI)) is None:
            return
        counted = jnp.broadcast_to(self._counted_rows, self.batch_shape)
        if is_dense(value):
            seen = ((value > 0) & counted[..., None]).any(-2)
        else:
            rows, columns, counts = as_entries(value)
            seen = jnp.zeros(counted.shape[:-1] + self.event_shape, bool)
            seen = seen.at[..., columns].max((counts > 0) & counted[..., rows])
        raise_if(
            ~seen,
            "A column has no count in any row that is not masked, so its weight has no posterior. "
            "prior.weights already accounts for all such columns: drop them from the counts.",
        )

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Array:
        """Exact draws of the counts in these columns."""
        shape = jnp.broadcast_shapes(self.log_weights.shape, (*self.own.shape, 1))
        log_weights = jnp.broadcast_to(self.log_weights, (*sample_shape, *shape))
        return report_overflow(_draw(self._process, key, log_weights, self.own))

    def _moment(self, order: int) -> Array:
        moment = self._process.moments_given(self.log_weights, self.own[..., None])[order]
        return jnp.broadcast_to(moment, jnp.broadcast_shapes(moment.shape, (*self.own.shape, 1)))

    @property
    def mean(self) -> Array:
        return self._moment(0)

    @property
    def variance(self) -> Array:
        return self._moment(1)


@jax.jit
def _draw(process: Process, key: Array, log_weights: Array, own: Array) -> Array:
    exposure = jnp.broadcast_to(process.row.exposure(own)[..., None], log_weights.shape)
    weights = process.weight_from(log_weights)
    return saturate(process.draw_counts(key, weights, exposure, exposure, jnp.bool_(False)))


@jit_in_float64(num_static=1)
def _of_dense(process: Process, rows: Array, parameters: tuple[Array, Array]) -> Array:
    log_weights, own = parameters
    counts = rows.astype(own.dtype)
    valid = are_counts(counts)
    cells = process.log_count_given(jnp.where(valid, counts, 0), log_weights, own[..., None])
    shape = jnp.broadcast_shapes(cells.shape[:-1], own.shape)
    return jnp.broadcast_to(jnp.where(valid.all(-1), cells.sum(-1), -jnp.inf), shape)


@jit_in_float64(num_static=2)
def _of_sparse(
    process: Process, num_rows: int, entries: Entries, parameters: tuple[Array, Array]
) -> Array:
    """Score each row as if it were all zero, and then correct its non-zeros."""
    log_weights = jnp.atleast_2d(parameters[0])
    shape = jnp.broadcast_shapes(log_weights.shape[:-1], parameters[1].shape, (num_rows,))
    own = jnp.broadcast_to(parameters[1], shape)
    exposures = process.row.exposure(own)
    weights = process.weight_from(log_weights)
    (rows, columns, counts), valid = made_safe(entries, own.dtype)
    # Rows that share their weights have one row of them, to which the index is clipped.
    cell = ..., rows.clip(max=log_weights.shape[-2] - 1), columns
    terms = process.log_count_given(counts, log_weights[cell], own[..., rows])
    terms += weights[cell] * exposures[..., rows]
    terms = jnp.where(valid, jnp.where(counts > 0, terms, 0), -jnp.inf)
    return (-weights.sum(-1) * exposures).at[..., rows].add(terms)


def _weights_in_model(num_rows: int, num_columns: int) -> ColumnWeights | None:
    """The latest site of the running model that holds the weights of such a matrix."""
    for site in reversed(earlier_sites()):
        weights = site.get("fn")
        while hasattr(weights, "base_dist"):
            weights = weights.base_dist  # type: ignore[union-attr]
        is_weights = isinstance(weights, ColumnWeights)
        if is_weights and (weights.kept.shape[-1], *weights.event_shape) == (num_rows, num_columns):
            return weights
    return None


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


def rows_of_prior(process: Process, own: Array, log_weights: Any, batch: Any) -> IndependentRows:
    """Some rows of a prior whose rows have the parameters ``own``, along their last axis."""
    num_rows = own.shape[-1]
    if own.shape[-2:-1] not in ((), (1,)):
        raise ValueError(
            "The last batch axis lines up with the rows, so a batch of priors needs length 1 "
            f"there, as plate(dim=-2) gives it. This one has shape {own.shape[:-1]}."
        )
    positions = _positions(batch, num_rows)

    def of_batch(values: Array) -> Array:
        return (values[..., 0, :] if values.ndim > 1 else values)[..., positions]

    rows = IndependentRows(process, log_weights, of_batch(own))
    weights = _weights_in_model(num_rows, rows.event_shape[0])
    if weights is not None:
        rows.expected_mask = of_batch(weights.kept)
        rows.is_whole_matrix = positions.shape == (num_rows,)
    return rows
