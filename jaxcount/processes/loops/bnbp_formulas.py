"""The BNBP's formulas for the loops. A row parameter is the row's dispersion r."""

from typing import NamedTuple

import numpy as np

from jaxcount.numerics.loops.constants import FLOOR, PLUG_IN_LEVELS, PLUG_IN_STEPS
from jaxcount.numerics.loops.draws import branch, fill_log_gammas, uniform
from jaxcount.numerics.loops.special_functions import (
    curve_derivatives,
    curve_ends,
    curve_middle,
    curve_position,
    digamma_derivatives,
    digamma_difference,
    exp,
    large_digamma_difference,
    log,
    log_gamma_of_log,
    log_rising_ratio,
)
from jaxcount.processes.loops import process_formulas as interface
from jaxcount.processes.loops.process_formulas import LONGEST_PRODUCT, RowData
from jaxcount.runtime.compiling import helper
from jaxcount.runtime.vectors import WIDTH, Real, any_of, full, lane, load, where

_PLUG_IN_TOLERANCE = 1e-13  # the relative change at which the estimate of r has converged
_LEVELS = np.arange(float(PLUG_IN_LEVELS))  # They fill exactly two vectors.


class BNBPFormulas(NamedTuple):
    """It holds no data. Its class selects the functions of this module."""


@interface.column_rate.register
def _column_rate(process: BNBPFormulas, rate: Real, exposure: Real) -> Real:
    return digamma_difference(rate, exposure)


@interface.column_rate_derivatives.register
def _column_rate_derivatives(
    process: BNBPFormulas, rate: float, exposure: float
) -> tuple[float, float]:
    return digamma_derivatives(rate + exposure)


@interface.log_zero.register
def _log_zero(process: BNBPFormulas, total: Real, rate: Real, exposure: Real) -> Real:
    return -log_rising_ratio(rate, total, exposure)


@helper
def _dispersion(log_r: float) -> float:
    r = exp(log_r)
    return where(r > FLOOR, r, FLOOR)


@interface.row_parameter_of.register
def _row_parameter_of(process: BNBPFormulas, unconstrained: float) -> float:
    return _dispersion(unconstrained)


@interface.fill_log_rows.register
def _fill_log_rows(
    process: BNBPFormulas,
    rows: RowData,
    unconstrained: np.ndarray,
    shift: float,
    out: np.ndarray,
    work: np.ndarray,
) -> None:
    """The gamma prior's log density in ln r, plus the row's tabulated log likelihood."""
    shape = rows.prior[0]
    rate = rows.prior[1]
    positions = work
    # The first loop vectorises. The second looks up coefficients, which would prevent that.
    for j in range(len(unconstrained)):
        log_r = unconstrained[j] + shift
        r = _dispersion(log_r)
        out[j] = shape * log_r - rate * r + curve_ends(rows.curves, j, r)
        positions[j] = curve_position(rows.curves, r)
    for j in range(len(unconstrained)):
        out[j] += curve_middle(rows.curves, j, positions[j])[0]


@helper
def _matched_gamma(rows: RowData, j: int, rate: float, log_r: float) -> tuple[float, float, float]:
    """Row j's log conditional at ``log_r``, and the mode and shape of the proposal from there.

    This is the loop form of `row_parameters._matched_gamma`, which explains the steps.
    """
    prior_shape = rows.prior[0]
    r = _dispersion(log_r)
    log_likelihood, slope, bend = curve_derivatives(rows.curves, j, r)
    if r == FLOOR:  # Below the floor, r does not change with ``log_r``.
        slope = 0.0
        bend = 0.0
    curvature = prior_shape + max(slope - bend, rows.sizes[j])
    shape = prior_shape + slope
    mode = log_r + (log(shape / rate) - log_r) * (shape / curvature)
    return log_likelihood + prior_shape * log_r - rate * r, mode, curvature


@interface.propose_rows.register
def _propose_rows(
    process: BNBPFormulas,
    seed: np.uint64,
    rows: RowData,
    weight: float,
    exact: bool,
    unconstrained: np.ndarray,
    out: np.ndarray,
    work: np.ndarray,
) -> None:
    """One Metropolis-Hastings step for each row, from a gamma distribution that fits it locally."""
    rate = rows.prior[1] + weight
    log_densities = work[0]
    modes = work[1]
    shapes = work[2]
    for j in range(len(unconstrained)):
        log_densities[j], modes[j], shapes[j] = _matched_gamma(rows, j, rate, unconstrained[j])

    log_gammas = out  # Each is read before its row's result replaces it.
    fill_log_gammas(branch(seed, 0), 0, shapes, log_gammas)

    for j in range(len(unconstrained)):
        proposal = modes[j] + log_gammas[j] - log(shapes[j])
        new_log_density, new_mode, new_shape = _matched_gamma(rows, j, rate, proposal)
        # The proposal is not symmetric, so the ratio has its densities in both directions.
        log_backward = log_gamma_of_log(unconstrained[j] - new_mode, new_shape)
        log_ratio = new_log_density - log_densities[j] + log_backward
        log_ratio -= log_gamma_of_log(proposal - modes[j], shapes[j])
        threshold = -np.inf
        if exact:
            threshold = log(uniform(branch(seed, 1), j))
        out[j] = proposal if log_ratio > threshold else unconstrained[j]


@interface.plug_in.register
def _plug_in(
    process: BNBPFormulas, counts: np.ndarray, prior: np.ndarray, total_weight: Real
) -> Real:
    """Iterate r = (a₀ − 1 + l)/(b₀ + S), where l is the row's expected number of tables given r.

    In a count above i, customer i (counted from 0) opens a table with probability r/(r + i). So l
    is the number of non-zeros, plus r times the sum of 1/(r + i) over all later customers.
    """
    scale = 1 / (prior[1] + total_weight)
    num_nonzeros = len(counts)
    r = (prior[0] + (max(num_nonzeros, 1) - 1)) * scale

    # Lane i of the first vector is the number of counts above i. The second vector continues it.
    low_levels = full(0.0)
    high_levels = full(0.0)
    largest = 0.0
    for count in counts:
        low_levels += where(load(_LEVELS, 0) < count, 1.0, 0.0)
        high_levels += where(load(_LEVELS, WIDTH) < count, 1.0, 0.0)
        largest = max(largest, count)

    # If no count is above 1, each has one table whatever r is, so the first estimate is final.
    num_steps = PLUG_IN_STEPS if largest > 1 else 0
    for _ in range(1, num_steps):
        reciprocals = full(0.0)
        for i in range(1, int(min(largest, PLUG_IN_LEVELS))):
            levels = low_levels if i < WIDTH else high_levels
            reciprocals += lane(levels, i % WIDTH) / (r + i)
        # The customers beyond the last level add up to a difference of digammas.
        if largest > PLUG_IN_LEVELS:
            for count in counts:
                if count > PLUG_IN_LEVELS:
                    excess = full(count - PLUG_IN_LEVELS)
                    reciprocals += large_digamma_difference(r + PLUG_IN_LEVELS, excess)
        previous = r
        r = (prior[0] + (num_nonzeros - 1) + r * reciprocals) * scale
        if not any_of(r - previous > _PLUG_IN_TOLERANCE * r):  # The iteration only raises r.
            break
    return r


@interface.row_terms.register
def _row_terms(
    process: BNBPFormulas, rate: Real, row_parameter: Real, exposure: Real
) -> tuple[Real, Real]:
    """Each non-zero brings the factor r."""
    return full(0.0), log(row_parameter)


@interface.count_term.register
def _count_term(
    process: BNBPFormulas, count: float, shape: Real, rate: Real, exposure: Real
) -> tuple[Real, Real]:
    """(a + 1)ₙ₋₁ (r + 1)ₙ₋₁ / [n! (a + b + r)ₙ], where a is the shape and n the count."""
    divisor = shape + rate + exposure
    if count > LONGEST_PRODUCT:
        exponent = log_rising_ratio(full(1.0), exposure, full(count - 1))
        exponent -= log_rising_ratio(shape + 1, rate + exposure, full(count - 1))
        return 1 / (count * divisor), exponent
    product = 1 / divisor
    for i in range(1, int(count)):
        product *= (shape + i) * (exposure + i) / ((divisor + i) * (i + 1))
    return product, full(0.0)
