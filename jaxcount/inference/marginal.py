"""The posterior of one matrix's parameters, with the weights and the tables summed out.

Densities here are of ln c and of the other parameters' unconstrained forms, up to a constant.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import sparse

from jaxcount.counts.entries import NOT_COUNTS
from jaxcount.counts.padding import bucket, pad
from jaxcount.counts.prepared import as_entries
from jaxcount.counts.summaries import Statistics, map_tables, traced_statistics
from jaxcount.distributions.overflow import raise_if
from jaxcount.numerics.elementary import log
from jaxcount.numerics.loops.constants import FLOOR, MOST_LOG_MASS_UNIT
from jaxcount.processes.density import Summary, assemble, made_safe, remembered
from jaxcount.processes.hyperpriors import PriorArrays
from jaxcount.processes.process import PriorParameters, Process
from jaxcount.processes.row_parameters import RowSummary
from jaxcount.runtime.devices import namespace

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
    summaries = [remembered(process, matrix, process.table_span) for matrix in matrices]
    num_rows = bucket(max(matrix.shape[0] for matrix in matrices), _FEWEST_ROWS)

    def length(*leaves: np.ndarray) -> int:
        if np.ndim(leaves[0]) < 2:
            return num_rows
        return bucket(max(map(len, leaves)), max(256, 4 * num_rows))

    lengths = map_tables(length, *summaries)
    return [
        Padded(map_tables(lambda x, n: pad(x, n) if x.ndim else x, summary, lengths), np.int32(j))
        for summary, j in zip(summaries, (matrix.shape[0] for matrix in matrices), strict=True)
    ]


def arrange_traced(counts: Any) -> Padded:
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
    def real(self) -> Array:
        """Which rows are not padding."""
        return jnp.arange(len(self.data.summary.rows.totals)) < self.data.num_rows

    def exposure(self, free: Array) -> Array:
        exposures = self.process.row.exposure(self.process.row.row_parameter(free))
        return jnp.where(self.real, exposures, 0).sum()

    def log_likelihoods(self, free: Array) -> Array:
        """The terms of the matrix's density that hold one row's parameter alone."""
        return self.log_row_terms(self.process.row.row_parameter(free))

    def log_row_terms(self, row_parameter: Array) -> Array:
        _, rows, columns = self.data.summary
        if isinstance(columns, Statistics):
            return self.process.log_traced_rows(columns, row_parameter)
        return self.process.log_rows(rows, jnp.arange(len(row_parameter)), row_parameter)

    def log_column_terms(self, rate: Array) -> Array:
        columns = self.data.summary.columns
        if isinstance(columns, Statistics):
            ones = jnp.ones(len(self.real))
            return self.process.log_columns(columns, rate, ones) - self.log_row_terms(ones).sum()
        return self.process.log_column_sums(columns, 0, rate)

    def log_rows(self, free: Array) -> Array:
        terms = self.log_likelihoods(free) + self.process.row.log_prior(free, self.priors.row)
        return jnp.where(self.real, terms, 0).sum()

    def padded_rows(self, row_parameter: Array) -> Array:
        return jnp.pad(row_parameter, (0, len(self.real) - len(row_parameter)), mode="edge")

    def log_matrix(self, parameters: PriorParameters) -> Array:
        """ln f(N), at parameters that have no padding."""
        rows = jnp.where(
            self.real, self.log_row_terms(self.padded_rows(parameters.row_parameter)), 0
        )
        return rows.sum() + assemble(
            parameters, self.data.summary.num_columns, self.log_column_terms
        )

    def log_hyperpriors(self, mass: Array, c: Array) -> Array:
        """The gamma densities of the mass and the concentration, up to a constant."""
        log_unit = self.log_mass_unit(c)
        log_unit = jnp.zeros(()) if log_unit is None else log_unit
        (mass_shape, mass_rate) = self.priors.mass
        (c_shape, c_rate) = self.priors.concentration
        value = mass_shape * log_unit + (mass_shape - 1) * log(mass)
        value -= mass_rate * mass * jnp.exp(log_unit)
        return value + (c_shape - 1) * log(c) - c_rate * c

    def log_mass_unit(self, c: Array) -> Array | None:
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
        value = -shape * log(rate) if self.mass is None else -self.mass * rate
        value += self.log_column_terms(c + exposure)
        value += self.priors.concentration[0] * log_c - self.priors.concentration[1] * c
        log_unit = self.log_mass_unit(c)
        if log_unit is not None:
            value = jnp.where(
                abs(log_unit) < MOST_LOG_MASS_UNIT, value + self.priors.mass[0] * log_unit, -jnp.inf
            )
        return jnp.where(c >= FLOOR, value, -jnp.inf)

    def with_extras(self, free: Array) -> "Marginal":
        """This posterior at the extra parameters that `with_extras` gives."""
        return self._replace(process=with_extras(self.process, free))

    def log_density(self, log_c: Array, free_rows: Array, free_extras: Array) -> Array:
        """The whole density, at the unconstrained values of all parameters."""
        target = self.with_extras(free_extras)
        value = target.log_shared(log_c, target.exposure(free_rows)) + target.log_rows(free_rows)
        for i, parameter in enumerate(self.process.inferred):
            value += parameter.log_prior(parameter.start + free_extras[i], self.priors)
        return value


def with_extras(process: Process, free: Any) -> Process:
    """The process with its inferred parameters this far from their starts, on the real line."""
    return process.at(
        **{x.name: x.constrained(x.start + free[i]) for i, x in enumerate(process.inferred)}
    )


def starting_rows(process: Process, data: Padded, factor: Array | float = 1.0) -> Array:
    """Free parameters on the scale of the data: a unit of weight for each non-zero of a row."""
    rows = data.summary.rows
    weight = factor * (1 + rows.sizes.sum()) / (1 + data.num_rows)
    return namespace(weight).log((1 + process.row.information(rows)) / weight)


def as_draw(process: Process, mass: Array, c: Array, free_rows: Array) -> PriorParameters:
    return PriorParameters(
        process, mass, c, process.row.row_parameter(free_rows) if process.row.names else None
    )
