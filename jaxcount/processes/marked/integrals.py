"""The posterior of a marked column's weight and mark, as a quadrature rule in both.

The outer rule is in the mark, and is placed by Laplace's approximation of the inner integral. At
each of its nodes, the inner rule is the GNBP's, in the weight.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax, random
from jax.scipy.special import logsumexp

from jaxcount.counts.entries import Entries
from jaxcount.counts.padding import bucket, round_up
from jaxcount.numerics import variates
from jaxcount.numerics.elementary import log, log_sigmoid, softplus
from jaxcount.numerics.line_integrals import locate, rule_on
from jaxcount.numerics.quadrature import find_mode, rule_for_any_shape
from jaxcount.processes.marked.curves import CountSeries, LogProbs, SoftplusSums, exposure_curve
from jaxcount.processes.marked.marks import MarkedProcess
from jaxcount.processes.process import PriorParameters

Result = TypeVar("Result")

_COLUMNS_AT_ONCE = 32
_NUM_MARKS = 64
_NUM_MARKS_IN_SEARCH = 24
_REACH = 200.0  # No mark is further from 0 than this, or than this many standard marks.


def padded_length(size: int) -> int:
    """Padding costs as much as real columns and rows do, so it adds at most a quarter."""
    return round_up(max(size, 1), max(bucket(size) // 8, _COLUMNS_AT_ONCE))


class Columns(NamedTuple):
    """A matrix as the marked GNBP needs it. Columns that are all zero are padding."""

    entries: Entries
    series: CountSeries


class Context(NamedTuple):
    """What the parameters and the matrix's rows make of a column, as functions of its mark."""

    process: MarkedProcess
    concentration: Array
    exposure: SoftplusSums
    log_probs: LogProbs

    @classmethod
    def of(cls, columns: Columns, parameters: PriorParameters) -> "Context":
        process, _, concentration, logits = parameters
        log_probs = LogProbs.of(columns.entries, len(columns.series.sizes), logits)
        return cls(process, concentration, exposure_curve(logits), log_probs)


class Cells(NamedTuple):
    """Columns, each with its cell in one further row. Every field has the shape (cells,).

    A logit of −inf stands for no further row. A new column has the index of one that is all zero.
    """

    columns: Array
    counts: Array
    logits: Array

    @classmethod
    def of_no_row(cls, width: int) -> "Cells":
        return cls(jnp.arange(width), jnp.zeros(width), jnp.full(width, -jnp.inf))


def _choice(key: Array, log_masses: Array) -> Array:
    """A categorical draw from one uniform, where JAX's own would take one for each category."""
    cumulative = jnp.cumsum(jax.nn.softmax(log_masses), -1)
    return (cumulative[..., :-1] < variates.open_uniform(key, cumulative[..., :1])).sum(-1)


class Nodes(NamedTuple):
    """The joint rule of some columns. The axes are the column, the mark and the weight.

    At each mark, the weight has a part with a gamma distribution, and parts at some nodes. The
    masses of all these add up to w(column).
    """

    marks: Array  # (columns, marks), as are the next three
    shape: Array
    rate: Array
    log_gamma_masses: Array
    weights: Array  # (columns, marks, weights), as is the next
    log_masses: Array

    def log_transform(self, exposure: Array | float = 0.0) -> Array:
        """For each mark, the log of the integral of exp(−exposure × weight)."""
        exposure = exposure + jnp.zeros_like(self.rate)
        at_nodes = logsumexp(self.log_masses - self.weights * exposure[..., None], -1)
        of_gamma = self.log_gamma_masses - self.shape * log(1 + exposure / self.rate)
        return jnp.logaddexp(at_nodes, of_gamma)

    @property
    def log_totals(self) -> Array:
        """ln w(column)."""
        return logsumexp(self.log_transform(), -1)

    def moment(self, power: int, log_factors: Array) -> Array:
        """The posterior mean of weight^power × exp(log_factors), for a power of 1 or 2."""
        log_units = log_factors - self.log_totals[:, None]
        at_nodes = jnp.exp(self.log_masses + log_units[..., None]) * self.weights**power
        rising = self.shape * (self.shape + 1) ** (power - 1)
        of_gamma = jnp.exp(self.log_gamma_masses + log_units) * rising / self.rate**power
        return (at_nodes.sum(-1) + of_gamma).sum(-1)

    def draw(self, key: Array) -> tuple[Array, Array]:
        """A weight and a mark for each column.

        They are mostly nodes. Whatever depends smoothly on them, as a count's distribution does, is
        then right to the precision of the rule.
        """
        mark_key, part_key, gamma_key = random.split(key, 3)
        chosen = _choice(mark_key, self.log_transform())
        at_mark = jax.tree.map(lambda field: field[jnp.arange(len(chosen)), chosen], self)
        of_gamma = jnp.exp(variates.log_gamma(gamma_key, at_mark.shape)) / at_mark.rate
        log_masses = jnp.column_stack([at_mark.log_masses, at_mark.log_gamma_masses])
        part = _choice(part_key, log_masses)
        weights = jnp.column_stack([at_mark.weights, of_gamma])[jnp.arange(len(part)), part]
        return weights, at_mark.marks


def _rate_and_log_factor(context: Context, cells: Cells, marks: Array) -> tuple[Array, Array]:
    """At these marks: each column's rate, and the log of the factors that lack its weight."""
    columns, counts, logits = (field[:, None] for field in cells)
    rate = context.concentration + context.exposure(0, marks) + softplus(logits + marks)
    log_factor = context.process.log_mark_density(marks) + context.log_probs(columns, marks)
    return rate, log_factor + counts * log_sigmoid(jnp.where(counts > 0, logits, 0) + marks)


def _locate_marks(
    context: Context, series: CountSeries, cells: Cells, shape: Array, num_marks: int
) -> tuple[Array, Array]:
    """The outer rule's marks and weights. No gradient passes through them."""
    context, cells, shape = lax.stop_gradient((context, cells, shape))
    polynomial = series.take((slice(None), None)).polynomial
    # In these units, the integrand has no feature much narrower than 1, but for its peak.
    unit = 1 / jnp.maximum(1, 2 * context.process.shape)

    def log_density(position: Array) -> Array:
        rate, log_factor = _rate_and_log_factor(context, cells, unit * position)
        mode, width = find_mode(shape, shape / rate, polynomial)
        r = shape / rate * jnp.exp(mode)
        return log_factor + polynomial.log_value(r) + shape * log(r) - rate * r + log(width)

    window = locate(log_density, cells.counts.shape, _REACH / unit, _NUM_MARKS_IN_SEARCH)
    positions, weights = rule_on(window, num_marks)
    return unit * positions, unit * weights


def _nodes(context: Context, series: CountSeries, cells: Cells, stride: int) -> Nodes:
    series = series.take(cells.columns).with_counts(cells.counts)
    given_mark = context.process.given_mark
    sizes = series.sizes.clip(1)[:, None]
    shape = sizes - given_mark.discount
    marks, mark_weights = _locate_marks(context, series, cells, shape, _NUM_MARKS // stride)

    # A column of m non-zeros has the factor rᵐ, which makes its integral a mean under a gamma.
    rate, log_factor = _rate_and_log_factor(context, cells, marks)
    constants = context.log_probs.intercepts[cells.columns] - series.log_counts
    log_gamma_masses = log_factor + given_mark.log_column(sizes, rate) + log(mark_weights)
    log_gamma_masses += constants[:, None]
    shape = jnp.broadcast_to(shape, rate.shape)
    polynomial = series.take((slice(None), None, None)).polynomial
    weights, log_masses = rule_for_any_shape(shape, rate, polynomial, stride)
    log_masses += log_gamma_masses[..., None]
    return Nodes(marks, shape, rate, log_gamma_masses, weights, log_masses)


def over_cells(
    function: Callable[..., Result],
    context: Context,
    series: CountSeries,
    cells: Cells,
    *others: Array,
    stride: int = 1,
) -> Result:
    """``function(nodes, cells, *others)``, a few cells at a time, with the results joined.

    The first axis of each of the others, and of each result, is that of the cells. A stride of 2
    takes a quarter of the nodes, and keeps about four digits.
    """
    size = len(cells.counts)
    chunk_size = min(size, _COLUMNS_AT_ONCE)
    padding = round_up(size, chunk_size) - size

    def in_chunks(values: Array) -> Array:
        values = jnp.pad(values, [(0, padding)] + [(0, 0)] * (values.ndim - 1), mode="edge")
        return values.reshape(-1, chunk_size, *values.shape[1:])

    @jax.checkpoint
    def of_chunk(chunk: tuple[Cells, ...]) -> Result:
        return function(_nodes(context, series, chunk[0], stride), *chunk)

    results = lax.map(of_chunk, jax.tree.map(in_chunks, (cells, *others)))
    return jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:])[:size], results)


def log_weights_of(context: Context, series: CountSeries, cells: Cells) -> Array:
    """ln w(column) for each cell's column. It is 0 for one that is still all zero."""
    values = over_cells(lambda nodes, _: nodes.log_totals, context, series, cells)
    return jnp.where(series.sizes[cells.columns] + cells.counts > 0, values, 0)
