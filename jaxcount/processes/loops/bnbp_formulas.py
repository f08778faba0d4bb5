"""The BNBP's formulas for the loops. A row's parameter is its dispersion."""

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

_SETTLED = 1e-13
_CUSTOMERS = np.arange(float(PLUG_IN_LEVELS))


class BNBPFormulas(NamedTuple):
    pass


@interface.column_rate.register
def _(process: BNBPFormulas, rate: Real, exposure: Real) -> Real:
    return digamma_difference(rate, exposure)


@interface.column_rate_derivatives.register
def _(process: BNBPFormulas, rate: float, exposure: float) -> tuple[float, float]:
    return digamma_derivatives(rate + exposure)


@interface.log_zero.register
def _(process: BNBPFormulas, total: Real, rate: Real, exposure: Real) -> Real:
    return -log_rising_ratio(rate, total, exposure)


@helper
def _dispersion(free: float) -> float:
    r = exp(free)
    return where(r > FLOOR, r, FLOOR)


@interface.row_parameter_of.register
def _(process: BNBPFormulas, free: float) -> float:
    return _dispersion(free)


@interface.fill_log_rows.register
def _(
    process: BNBPFormulas,
    rows: RowData,
    free: np.ndarray,
    shift: float,
    out: np.ndarray,
    work: np.ndarray,
) -> None:
    shape = rows.prior[0]
    rate = rows.prior[1]
    # The first loop vectorises, and the second, which looks up coefficients, does not.
    for j in range(len(free)):
        r = _dispersion(free[j] + shift)
        out[j] = shape * (free[j] + shift) - rate * r + curve_ends(rows.curves, j, r)
        work[j] = curve_position(rows.curves, r)
    for j in range(len(free)):
        out[j] += curve_middle(rows.curves, j, work[j])[0]


@helper
def _matched_gamma(rows: RowData, j: int, rate: float, u: float) -> tuple[float, float, float]:
    """Row j's log conditional at u, and the mode and shape of a gamma that has its derivatives."""
    shape = rows.prior[0]
    r = _dispersion(u)
    value, slope, bend = curve_derivatives(rows.curves, j, r)
    if r == FLOOR:
        slope = bend = 0.0
    curvature = shape + max(slope - bend, rows.sizes[j])
    mode = u + (log((shape + slope) / rate) - u) * ((shape + slope) / curvature)
    return value + shape * u - rate * r, mode, curvature


@interface.propose_rows.register
def _(
    process: BNBPFormulas,
    seed: np.uint64,
    rows: RowData,
    weight: float,
    exact: bool,
    free: np.ndarray,
    out: np.ndarray,
    work: np.ndarray,
) -> None:
    rate = rows.prior[1] + weight
    values = work[0]
    modes = work[1]
    curvatures = work[2]
    for j in range(len(free)):
        values[j], modes[j], curvatures[j] = _matched_gamma(rows, j, rate, free[j])
    fill_log_gammas(branch(seed, 0), 0, curvatures, out)
    for j in range(len(free)):
        proposal = modes[j] + out[j] - log(curvatures[j])
        value, mode, curvature = _matched_gamma(rows, j, rate, proposal)
        log_ratio = value - values[j] + log_gamma_of_log(free[j] - mode, curvature)
        log_ratio -= log_gamma_of_log(proposal - modes[j], curvatures[j])
        threshold = log(uniform(branch(seed, 1), j)) if exact else -np.inf
        out[j] = proposal if log_ratio > threshold else free[j]


@interface.plug_in.register
def _(process: BNBPFormulas, counts: np.ndarray, prior: np.ndarray, total_weight: Real) -> Real:
    """Iterate r = (a₀ − 1 + l)/(b₀ + S), where l is the row's expected tables given r."""
    scale = 1 / (prior[1] + total_weight)
    size = len(counts)
    r = (prior[0] + (max(size, 1) - 1)) * scale
    # Customer i opens a table with probability r/(r + i). Lane i counts the entries that have one.
    early = late = full(0.0)
    largest = 0.0
    for count in counts:
        early += where(load(_CUSTOMERS, 0) < count, 1.0, 0.0)
        late += where(load(_CUSTOMERS, WIDTH) < count, 1.0, 0.0)
        largest = max(largest, count)
    for _ in range(1, PLUG_IN_STEPS if largest > 1 else 0):
        probabilities = full(0.0)
        for i in range(1, int(min(largest, PLUG_IN_LEVELS))):
            probabilities += lane(early if i < WIDTH else late, i % WIDTH) / (r + i)
        for entry in range(size if largest > PLUG_IN_LEVELS else 0):
            if counts[entry] > PLUG_IN_LEVELS:
                excess = full(counts[entry] - PLUG_IN_LEVELS)
                probabilities += large_digamma_difference(r + PLUG_IN_LEVELS, excess)
        before = r
        r = (prior[0] + (size - 1) + r * probabilities) * scale
        if not any_of(r - before > _SETTLED * r):  # the steps only rise
            break
    return r


@interface.row_terms.register
def _(process: BNBPFormulas, rate: Real, row_parameter: Real, exposure: Real) -> tuple[Real, Real]:
    return full(0.0), log(row_parameter)


@interface.count_term.register
def _(
    process: BNBPFormulas, count: float, shape: Real, rate: Real, exposure: Real
) -> tuple[Real, Real]:
    first = shape + rate + exposure
    if count > LONGEST_PRODUCT:
        later = log_rising_ratio(full(1.0), exposure, full(count - 1))
        later -= log_rising_ratio(shape + 1, rate + exposure, full(count - 1))
        return 1 / (count * first), later
    product = 1 / first
    for i in range(1, int(count)):
        product *= (shape + i) * (exposure + i) / ((first + i) * (i + 1))
    return product, full(0.0)
