"""The marked GNBP's distribution of the next row, with everything latent summed out."""

import math
from functools import partial
from typing import Any, NamedTuple, NoReturn

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, random
from numpyro.distributions import Distribution, Poisson

from jaxcount.arguments import CountsLike
from jaxcount.counts.entries import NOT_COUNTS, are_counts
from jaxcount.counts.padding import bucket, pad, positions_within
from jaxcount.counts.prepared import as_counts, as_entries, is_dense
from jaxcount.counts.validation import is_traced
from jaxcount.distributions.overflow import raise_if, report_overflow, saturate
from jaxcount.distributions.parameters import Parameter, as_floats
from jaxcount.numerics import variates
from jaxcount.numerics.elementary import softplus
from jaxcount.numerics.special import log_factorial
from jaxcount.processes.constructions import fit_width, map_draws
from jaxcount.processes.density import dense_counts, stays_dense
from jaxcount.processes.independent_rows import as_dense
from jaxcount.processes.marked.curves import MAX_COUNT
from jaxcount.processes.marked.density import TOO_LARGE, arranged, map_batch, traced_columns
from jaxcount.processes.marked.integrals import (
    Cells,
    Columns,
    Context,
    Nodes,
    log_weights_of,
    over_cells,
)
from jaxcount.processes.marked.marks import arrival_rates, draw_marks, in_last_row
from jaxcount.processes.predictive import RowPredictive, column_totals
from jaxcount.processes.prior import flattened
from jaxcount.processes.process import PriorParameters
from jaxcount.processes.vocabularies import NORMALISED, Vocabulary
from jaxcount.runtime.promotion import usual_promotion_in_methods
from jaxcount.runtime.widening import jit_in_float64, unrounded


class _Earlier(NamedTuple):
    """The earlier rows, arranged if they are concrete, and otherwise as entries.

    ``positions`` has the place of each of their columns in the arrangement. A column that is all
    zero may have the last place, which is always empty.
    """

    arrangement: Any
    positions: Array

    @classmethod
    def of(cls, counts: CountsLike) -> "_Earlier":
        width = counts.shape[1]
        if is_traced(counts):
            entries = as_entries(counts)
            raise_if(~are_counts(entries.counts), NOT_COUNTS)
            return cls(entries, jnp.arange(width))
        matrix = as_counts(counts).matrix
        columns = arranged(matrix)
        features = np.unique(matrix.indices)
        positions = np.full(width, len(columns.series.sizes) - 1)
        positions[features] = np.arange(len(features))
        return cls(unrounded(columns), positions)  # type: ignore[arg-type]

    @property
    def columns(self) -> Columns:
        if isinstance(self.arrangement, Columns):
            return self.arrangement
        return traced_columns(self.arrangement, len(self.positions) + 1)[0]


def _context(columns: Columns, parameters: PriorParameters) -> Context:
    """The last of the rows in ``parameters`` is the next one, as it is throughout this module."""
    return Context.of(columns, parameters._replace(row_parameter=parameters.row_parameter[:-1]))


def _expected_new(parameters: PriorParameters) -> Array:
    return parameters.mass * arrival_rates(in_last_row, parameters)[0]


@jit_in_float64()
def _expected_new_in_batch(parameters: PriorParameters) -> Array:
    return jax.vmap(_expected_new)(flattened(parameters)).reshape(parameters.mass.shape)


@jit_in_float64()
def _log_rows(earlier: _Earlier, places: Array, rows: Array, parameters: PriorParameters) -> Array:
    """``places`` has the place in the arrangement of each of the rows' columns."""
    columns = earlier.columns
    is_old = columns.series.sizes[places] > 0

    def of_one(parameters: PriorParameters, row: Array) -> Array:
        is_count = are_counts(row)
        counts = jnp.where(is_count, row, 0).astype(float)
        raise_if(counts > MAX_COUNT, TOO_LARGE)
        # Each column is integrated with this row, and without it.
        logits = jnp.array([parameters.row_parameter[-1], -jnp.inf]).repeat(len(row))
        cells = Cells(jnp.tile(places, 2), jnp.append(counts, 0 * counts), logits)
        log_weights = log_weights_of(_context(columns, parameters), columns.series, cells)
        after, before = jnp.split(log_weights, 2)
        num_new = jnp.where(is_old, 0, counts.clip(max=1)).sum()
        value = num_new * jnp.log(parameters.mass) - _expected_new(parameters)
        value += (after - before).sum() - log_factorial(num_new)
        return jnp.where(is_count.all(), value, -jnp.inf)

    return map_batch(of_one, parameters, rows, core_rank=1)


@jit_in_float64()
def _moments(earlier: _Earlier, parameters: PriorParameters) -> Array:
    """The mean and the variance of the count in each old column, along the last two axes."""
    columns = earlier.columns

    def of_one(parameters: PriorParameters) -> Array:
        def of_chunk(nodes: Nodes, _: Cells) -> Array:
            log_odds = parameters.row_parameter[-1] + nodes.marks
            mean = nodes.moment(1, log_odds)
            pairs = nodes.moment(1, 2 * log_odds) + nodes.moment(2, 2 * log_odds)
            return jnp.stack([mean, pairs + mean * (1 - mean)], -1)

        cells = Cells.of_no_row(len(columns.series.sizes))
        moments = over_cells(of_chunk, _context(columns, parameters), columns.series, cells)
        return jnp.where(columns.series.sizes[:, None] > 0, moments, 0)[earlier.positions].T

    return map_batch(of_one, parameters)


@jit_in_float64(num_static=1)
def _draw_old_parameters(
    num_draws: int, earlier: _Earlier, seeds: Array, parameters: PriorParameters
) -> Array:
    """Draws of the old columns' weights and marks, as (..., draws, 2, columns)."""
    columns = earlier.columns
    width = len(columns.series.sizes)

    def of_chunk(nodes: Nodes, _: Cells, keys: Array) -> Array:
        draws = jax.vmap(nodes.draw)(random.split(random.wrap_key_data(keys[0]), num_draws))
        return jnp.stack(draws).T

    def of_one(parameters: PriorParameters, seed: Array) -> Array:
        keys = random.key_data(random.split(random.wrap_key_data(seed), width))
        context = _context(columns, parameters)
        draws = over_cells(of_chunk, context, columns.series, Cells.of_no_row(width), keys)
        draws = jnp.where(columns.series.sizes[:, None, None] > 0, draws, 0)
        return jnp.moveaxis(draws[earlier.positions], 0, -1)

    return map_batch(of_one, parameters, seeds, core_rank=1)


def _fill_new_columns(width: int, key: Array, plan: tuple[PriorParameters, Array]) -> Array:
    parameters, num_new = plan
    mark_key, hit_key, count_key = random.split(key, 3)
    given_mark = parameters.process.given_mark
    _, rates, exposures = draw_marks(mark_key, in_last_row, parameters, jnp.zeros(width, int))
    times, weights = given_mark.first_hit(hit_key, rates, exposures)
    counts = given_mark.draw_counts(count_key, weights, exposures, exposures - times, True)
    return jnp.where(jnp.arange(width) < num_new, counts, 0)


@usual_promotion_in_methods
class MarkedRowPredictive(RowPredictive):
    """What `MarkedGNBP.predictive` returns.

    Its ``totals`` are of the counts. Each column has a rate of its own, so ``rate`` is only the
    concentration.
    """

    pytree_data_fields = ("_earlier", "_earlier_logits")  # type: ignore[assignment]

    def __init__(
        self, counts: CountsLike, parameters: PriorParameters, logit: Parameter, **options: Any
    ) -> None:
        if len(counts.shape) != 2:
            raise ValueError(f"Expected one matrix of rows × columns, not shape {counts.shape}.")
        process, mass, concentration, earlier_logits = parameters
        mass, concentration, self._earlier_logits, logit = as_floats(
            mass, concentration, earlier_logits, logit
        )
        self._earlier = _Earlier.of(counts)
        process = process.map(partial(jnp.asarray, dtype=mass.dtype))
        totals = column_totals(counts, mass.dtype)
        super().__init__(process, totals, mass, concentration, logit, **options)

    @property
    def _parameters(self) -> PriorParameters:
        """All of them in the batch shape, with the next row last."""
        shape = self._leaf_shape
        process, mass, concentration, logit = jax.tree.map(
            partial(jnp.broadcast_to, shape=shape), self._scalars
        )
        earlier = jnp.broadcast_to(self._earlier_logits, shape + self._earlier_logits.shape[-1:])
        return PriorParameters(
            process, mass, concentration, jnp.append(earlier, logit[..., None], -1)
        )

    @property
    def num_new_columns(self) -> Distribution:
        return Poisson(_expected_new_in_batch(self._parameters))

    @property
    def new_count(self) -> NoReturn:
        raise NotImplementedError("The marked GNBP's predictive gives only whole rows.")

    @property
    def mean(self) -> Array:
        return _moments(self._earlier, self._parameters)[..., 0, :]

    @property
    def variance(self) -> Array:
        return _moments(self._earlier, self._parameters)[..., 1, :]

    def _evaluate(self, value: CountsLike, vocabulary: Vocabulary) -> Array:
        if vocabulary is not NORMALISED:
            raise ValueError("The marked GNBP has no published score. Use log_prob.")
        value = self._checked_rows(value)
        positions = self._earlier.positions
        if is_traced((value, positions)) or stays_dense(value) or len(value.shape) == 1:
            rows = dense_counts(value if is_dense(value) else as_dense(value))
            # An index of −1 is the last place.
            places = jnp.pad(positions, (0, rows.shape[-1] - len(positions)), constant_values=-1)
            return _log_rows(self._earlier, places, rows, self._parameters)

        # Only the old columns and each row's own new ones need their integrals.
        matrix = as_counts(value).matrix
        is_old = pad(np.asarray(self.totals) > 0, matrix.shape[1])
        new = matrix[:, ~is_old]
        sizes = np.diff(new.indptr)
        packed = np.zeros((len(sizes), bucket(sizes.max(initial=0))))
        packed[np.repeat(np.arange(len(sizes)), sizes), positions_within(sizes)] = new.data
        rows = np.hstack([matrix[:, is_old].toarray(), packed])
        places = jnp.asarray(
            pad(np.asarray(positions)[is_old[: len(positions)]], rows.shape[1], -1)
        )
        return _log_rows(self._earlier, places, dense_counts(rows), self._parameters)

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        """Draws: the old columns, then the new ones, padded with zeros.

        Under ``jit``, a row with more than ``max_new_columns`` new columns raises an error.
        """
        old_key, count_key, arrival_key, new_key = random.split(key, 4)
        parameters = self._parameters
        batch_shape = parameters.mass.shape
        shape = (*sample_shape, *batch_shape)
        num_draws = math.prod(sample_shape)

        key_size = random.key_data(random.key(0)).size
        seeds = random.bits(old_key, (*batch_shape, key_size), jnp.uint32)
        drawn = _draw_old_parameters(num_draws, self._earlier, seeds, parameters)
        weights, marks = jnp.moveaxis(drawn, (-2, -3), (0, 1))
        hazards = softplus(parameters.row_parameter[..., -1:] + marks)
        old = report_overflow(saturate(variates.negative_binomial(count_key, weights, hazards)))

        expected = jnp.broadcast_to(self.num_new_columns.mean, (num_draws, *batch_shape))
        num_new = variates.poisson(arrival_key, expected.ravel())
        repeated = jax.tree.map(lambda x: jnp.broadcast_to(x, (num_draws, *x.shape)), parameters)
        new = fit_width(
            lambda width: map_draws(
                _fill_new_columns, width, new_key, (flattened(repeated), num_new)
            ),
            num_new,
            cells_per_column=num_new.size,
            capacity=self.max_new_columns,
            setting="max_new_columns",
        )
        return jnp.append(
            old.reshape(*shape, old.shape[-1]), new.reshape(*shape, new.shape[-1]), -1
        )
