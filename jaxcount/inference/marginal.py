"""The posterior of one matrix's parameters, with the weights and the tables summed out.

Densities here are of ln c and of the other parameters' unconstrained forms, up to a constant.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from scipy import sparse

from jaxcount.arguments import CountsLike
from jaxcount.counts.entries import NOT_COUNTS
from jaxcount.counts.padding import bucket, pad
from jaxcount.counts.prepared import as_entries
from jaxcount.counts.summaries import Statistics, map_summaries, traced_statistics
from jaxcount.distributions.overflow import raise_if
from jaxcount.numerics.elementary import log
from jaxcount.numerics.loops.constants import FLOOR, MOST_LOG_MASS_UNIT
from jaxcount.processes.density import Summary, assemble, cached_summary, made_safe
from jaxcount.processes.hyperpriors import Hyperpriors, PriorArrays, as_arrays
from jaxcount.processes.process import BaseProcess, PriorParameters, Process
from jaxcount.processes.row_parameters import RowSummary
from jaxcount.runtime.devices import namespace

AnyProcess = TypeVar("AnyProcess", bound=BaseProcess)

MAX_TOTAL = 10**12
"""Past this total count, float64 rounding in the density would reach 0.01."""

_FEWEST_ROWS = 32


class Padded(NamedTuple):
    """A summary with padded arrays, and the number of its rows that are real."""

    summary: Summary
    num_rows: Array | np.int32


def arrange_summaries(process: Process, matrices: list[sparse.csr_array]) -> list[Padded]:
    """The matrices' summaries in one set of shapes, so that they share a program."""
    for matrix in matrices:
        check_total(matrix)
    summaries = [cached_summary(process, matrix, process.table_span) for matrix in matrices]
    num_rows = bucket(max(matrix.shape[0] for matrix in matrices), _FEWEST_ROWS)

    def common_length(*leaves: np.ndarray) -> int:
        # A vector has an element for each row, and a matrix holds the coefficients of curves.
        if np.ndim(leaves[0]) < 2:
            return num_rows
        return bucket(max(map(len, leaves)), max(256, 4 * num_rows))

    def padded(leaf: np.ndarray, length: int) -> np.ndarray:
        return pad(leaf, length) if leaf.ndim else leaf

    lengths = map_summaries(common_length, *summaries)
    return [
        Padded(map_summaries(padded, summary, lengths), np.int32(matrix.shape[0]))
        for summary, matrix in zip(summaries, matrices, strict=True)
    ]


def arrange_traced(counts: CountsLike) -> Padded:
    """A traced matrix, with its rows padded as by `arrange_summaries`. Nothing is tabulated."""
    if len(counts.shape) != 2 or not counts.shape[0]:
        raise ValueError(f"Expected one matrix of rows × columns, not shape {counts.shape}.")
    entries, valid = made_safe(as_entries(counts), float)
    raise_if(~valid, NOT_COUNTS)
    length = bucket(counts.shape[0], _FEWEST_ROWS)
    statistics = traced_statistics(entries, (length, counts.shape[1]))
    sizes = jnp.zeros(length).at[entries.rows].add(entries.counts.clip(max=1))
    num_columns = statistics.column_totals.multiplicities.sum()
    summary = Summary(num_columns, RowSummary(statistics.row_totals, sizes), statistics)
    return Padded(summary, np.int32(counts.shape[0]))


def check_total(matrix: sparse.csr_array) -> None:
    """Refuse a matrix whose density float64 cannot resolve."""
    total = matrix.data.sum()
    if total > MAX_TOTAL:
        raise ValueError(
            f"The counts add up to {total:,}, and float64 resolves the marginal posterior only up "
            f"to {MAX_TOTAL:,}. Sample with kernel='published'."
        )


class Marginal(NamedTuple):
    """The posterior density in parts. ``process`` holds the values of its extra parameters.

    With a ``mass`` of None, the mass is summed out as well. Without ``scales_mass``, the
    hyperprior is that of the mass itself, whatever `Process.log_mass_unit` says.
    """

    process: Process
    data: Padded
    priors: PriorArrays
    mass: Array | None = None
    scales_mass: bool = True

    @property
    def is_real(self) -> Array:
        """Which rows are not padding."""
        return jnp.arange(len(self.data.summary.rows.totals)) < self.data.num_rows

    def sum_rows(self, values: Array) -> Array:
        """The sum of a value for each row, without the padding."""
        return jnp.where(self.is_real, values, 0).sum()

    def exposure(self, unconstrained: Array) -> Array:
        """The sum of the rows' exposures."""
        row = self.process.row
        return self.sum_rows(row.exposure(row.constrained(unconstrained)))

    def log_row_terms(self, row_parameter: Array) -> Array:
        """For each row, the terms of the matrix's density that hold its parameter alone."""
        summary = self.data.summary
        if isinstance(summary.columns, Statistics):  # The matrix is traced.
            return self.process.log_traced_rows(summary.columns, row_parameter)
        return self.process.log_rows(summary.rows, jnp.arange(len(row_parameter)), row_parameter)

    def log_likelihoods(self, unconstrained: Array) -> Array:
        """`log_row_terms`, at the unconstrained form of the rows' parameters."""
        return self.log_row_terms(self.process.row.constrained(unconstrained))

    def log_column_terms(self, rate: Array) -> Array:
        """The terms of the matrix's density that hold the rate after all rows."""
        columns = self.data.summary.columns
        if isinstance(columns, Statistics):
            # A traced matrix gives its columns' and rows' terms together, so the rows' come off.
            ones = jnp.ones(len(self.is_real))
            return self.process.log_columns(columns, rate, ones) - self.log_row_terms(ones).sum()
        return self.process.log_column_sums(columns, 0, rate)

    def log_rows(self, unconstrained: Array) -> Array:
        """The sum of the posterior's terms that hold one row's parameter alone."""
        log_likelihoods = self.log_likelihoods(unconstrained)
        log_priors = self.process.row.log_prior(unconstrained, self.priors.row)
        return self.sum_rows(log_likelihoods + log_priors)

    def padded_rows(self, row_parameter: Array) -> Array:
        return jnp.pad(row_parameter, (0, len(self.is_real) - len(row_parameter)), mode="edge")

    def log_matrix(self, parameters: PriorParameters) -> Array:
        """The prior's ``log_prob`` of the matrix, at parameters that have no padding."""
        rows = self.sum_rows(self.log_row_terms(self.padded_rows(parameters.row_parameter)))
        return rows + assemble(parameters, self.data.summary.num_columns, self.log_column_terms)

    def log_hyperpriors(self, mass: Array, c: Array) -> Array:
        """The gamma densities of the mass and the concentration, up to a constant."""
        log_unit = self.log_mass_unit(c)
        if log_unit is None:
            log_unit = jnp.zeros(())
        mass_shape, mass_rate = self.priors.mass
        c_shape, c_rate = self.priors.concentration
        value = mass_shape * log_unit + (mass_shape - 1) * log(mass)
        value -= mass_rate * mass * jnp.exp(log_unit)
        return value + (c_shape - 1) * log(c) - c_rate * c

    def log_mass_unit(self, c: Array) -> Array | None:
        """The log of the factor on the mass that its hyperprior applies to, or None for 1."""
        return self.process.log_mass_unit(c) if self.scales_mass else None

    def mass_conditional(self, c: Array, exposure: Array) -> tuple[Array, Array]:
        """The shape and rate of the mass's gamma conditional."""
        shape, rate = self.priors.mass
        log_unit = self.log_mass_unit(c)
        if log_unit is not None:
            rate = rate * jnp.exp(log_unit)
        column_rate = self.process.column_rate(c, exposure)
        return shape + self.data.summary.num_columns, rate + column_rate

    def log_shared(self, log_c: Array, exposure: Array) -> Array:
        """All the other terms, which see the rows only through their summed exposure."""
        c = jnp.exp(log_c)
        shape, rate = self.mass_conditional(c, exposure)
        # Summing the mass out leaves the normaliser of its gamma conditional.
        value = -shape * log(rate) if self.mass is None else -self.mass * rate
        value += self.log_column_terms(c + exposure)
        value += self.priors.concentration[0] * log_c - self.priors.concentration[1] * c
        log_unit = self.log_mass_unit(c)
        if log_unit is not None:
            mass_fits_float64 = abs(log_unit) < MOST_LOG_MASS_UNIT
            value = jnp.where(mass_fits_float64, value + self.priors.mass[0] * log_unit, -jnp.inf)
        return jnp.where(c >= FLOOR, value, -jnp.inf)

    def with_extras(self, offsets: Array) -> "Marginal":
        """This posterior at the extra parameters that `with_extras` gives."""
        return self._replace(process=with_extras(self.process, offsets))

    def log_density(self, log_c: Array, unconstrained: Array, extra_offsets: Array) -> Array:
        """The whole density, at the unconstrained values of all parameters."""
        target = self.with_extras(extra_offsets)
        value = target.log_shared(log_c, target.exposure(unconstrained))
        value += target.log_rows(unconstrained)
        for i, parameter in enumerate(self.process.inferred):
            value += parameter.log_prior(parameter.start + extra_offsets[i], self.priors)
        return value


def with_extras(process: AnyProcess, offsets: Array | Sequence[Array]) -> AnyProcess:
    """The process with its inferred parameters this far from their starts, on the real line."""
    values = {
        parameter.name: parameter.constrained(parameter.start + offsets[i])
        for i, parameter in enumerate(process.inferred)
    }
    return process.at(**values)


def starting_rows(process: Process, data: Padded, factor: Array | float = 1.0) -> Array:
    """Unconstrained row parameters on the scale of the data.

    They suit a total weight of ``factor`` times the mean number of non-zeros in a row.
    """
    rows = data.summary.rows
    weight = factor * (1 + rows.sizes.sum()) / (1 + data.num_rows)
    return namespace(weight).log((1 + process.row.information(rows)) / weight)


def as_draw(process: Process, mass: Array, c: Array, unconstrained: Array) -> PriorParameters:
    row_parameter = process.row.constrained(unconstrained) if process.row.names else None
    return PriorParameters(process, mass, c, row_parameter)


class Objective(NamedTuple):
    """The log posterior as a function of one vector, with the mass summed out.

    Attributes:
        deviations: rough posterior standard deviations of the vector's elements.
        parameters: those at a vector. The mode of ln γ, given the others, is at the mean of γ's
            gamma conditional.
    """

    log_density: Callable[[Array], Array]
    start: Array
    deviations: Array
    parameters: Callable[[Array], PriorParameters]


class ModeSearch(NamedTuple):
    """How to find the mode for each of some matrices.

    Attributes:
        objective: a function of the process, one of the datasets, and the priors.
        is_near: whether each start is within a few deviations of the mode. No line search is then
            needed.
    """

    process: Any
    objective: Callable[[Any, Any, PriorArrays], Objective]
    datasets: list[Any]
    priors: PriorArrays
    is_near: bool = False


def _objective(process: Process, data: Padded, priors: PriorArrays) -> Objective:
    target = Marginal(process, data, priors)
    rows = data.summary.rows
    # The vector holds the rows' parameters, then ln c, and then the extra parameters.
    num_rows = len(rows.sizes)
    ones = np.ones(1 + len(process.inferred))

    def parameters(x: Array) -> PriorParameters:
        c = jnp.exp(x[num_rows])
        moved = target.with_extras(x[num_rows + 1 :])
        shape, rate = moved.mass_conditional(c, moved.exposure(x[:num_rows]))
        return as_draw(moved.process, shape / rate, c, x[:num_rows])

    return Objective(
        log_density=lambda x: target.log_density(x[num_rows], x[:num_rows], x[num_rows + 1 :]),
        start=jnp.append(starting_rows(process, data), 0 * ones),
        deviations=lax.rsqrt(1 + jnp.append(rows.sizes, jnp.sqrt(data.summary.num_columns) * ones)),
        parameters=parameters,
    )


def mode_search(
    process: Process, matrices: list[sparse.csr_array], hyperpriors: Hyperpriors
) -> ModeSearch:
    datasets = arrange_summaries(process, matrices)
    return ModeSearch(process, _objective, datasets, as_arrays(hyperpriors))
