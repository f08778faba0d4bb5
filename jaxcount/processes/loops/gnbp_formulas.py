"""The GNBP's formulas for the loops. A row's parameter is the logit of its probability."""

from typing import NamedTuple

import numpy as np

from jaxcount.numerics.loops.constants import COUNTERS_PER_ARRAY
from jaxcount.numerics.loops.draws import fill_log_gammas
from jaxcount.numerics.loops.special_functions import (
    digamma_derivatives,
    digamma_difference,
    exp,
    exp_remainder,
    log,
    log1p,
    log_gamma_peak,
    log_rising_ratio,
    maximum,
    softplus,
    sqrt,
    total,
)
from jaxcount.processes.loops.process_formulas import (
    RowData,
    count_term,
    exposure_of,
    fill_log_rows,
    plug_in,
    propose_rows,
    row_parameter_of,
    row_terms,
)
from jaxcount.runtime.compiling import separate
from jaxcount.runtime.vectors import Real, any_of, full, where

_MAX_NEWTON_STEPS = 60
_MODE_TOLERANCE = 0.02  # in standard deviations; the rule does not need its centre exactly
_NEGLIGIBLE = 1e-17
_LARGEST_SUM = 1e250


class GNBPFormulas(NamedTuple):
    """``ratios[n, l]`` is s(n, l + 1)/s(n, l). The rule is that of `numerics.quadrature`, after a
    first node at 0 with no weight.
    """

    ratios: np.ndarray
    nodes: np.ndarray
    node_weights: np.ndarray


@exposure_of.register
def _(process: GNBPFormulas, row_parameter: Real) -> Real:
    return softplus(row_parameter)


@row_parameter_of.register
def _(process: GNBPFormulas, free: float) -> float:
    return free


@fill_log_rows.register
def _(
    process: GNBPFormulas,
    rows: RowData,
    free: np.ndarray,
    shift: float,
    out: np.ndarray,
    work: np.ndarray,
) -> None:
    a = rows.prior[0]
    b = rows.prior[1]
    for j in range(len(free)):
        logit = free[j] + shift
        out[j] = -(rows.totals[j] + a + b) * softplus(-logit) - b * logit


@propose_rows.register
def _(
    process: GNBPFormulas,
    seed: np.uint64,
    rows: RowData,
    weight: float,
    exact: bool,
    free: np.ndarray,
    out: np.ndarray,
    work: np.ndarray,
) -> None:
    """The logit of a beta draw is a difference of two log gamma draws."""
    for side in range(2):
        for j in range(len(free)):
            out[j] = rows.prior[side] + (weight if side else rows.totals[j])
        fill_log_gammas(seed, side * COUNTERS_PER_ARRAY, out, work[side])
    for j in range(len(free)):
        out[j] = work[0, j] - work[1, j]


@plug_in.register
def _(process: GNBPFormulas, counts: np.ndarray, prior: np.ndarray, total_weight: Real) -> Real:
    return log((prior[0] + total(counts)) / (prior[1] + total_weight))


@row_terms.register
def _(process: GNBPFormulas, rate: Real, row_parameter: Real, exposure: Real) -> tuple[Real, Real]:
    return -softplus(-row_parameter), -log(rate + exposure)


@separate
def _log_mean_rising(process: GNBPFormulas, shape: Real, rate: Real, m: Real) -> Real:
    """ln E (r + 1)ₘ / m! over r ~ Gamma(shape, rate), by a trapezoid rule around ln r's mode."""
    mean = shape / rate
    x = high = log1p(m / shape)
    low = width = full(0.0)
    for _ in range(_MAX_NEWTON_STEPS):
        r = mean * exp(x)
        slope = r * digamma_difference(r + 1, m)
        bend = r * r * (digamma_derivatives(r + 1)[0] - digamma_derivatives(r + 1 + m)[0])
        curvature = maximum(shape + bend, shape)
        gap = log1p(slope / shape) - x
        low = where(gap > 0, x, low)
        high = where(gap > 0, high, x)
        newton = x + gap * (shape + slope) / curvature
        step = where((low <= newton) & (newton <= high), newton, (low + high) / 2) - x
        x = x + step
        width = 1 / sqrt(curvature)
        if not any_of(step * step * curvature > _MODE_TOLERANCE**2):
            break
    # The first node is the mode, whose value scales the others.
    peak = area = full(0.0)
    for i in range(len(process.nodes)):
        u = x + width * process.nodes[i]
        value = log_rising_ratio(full(1.0), mean * exp(u), m) - shape * exp_remainder(u)
        peak = where(i == 0, value, peak)
        area += process.node_weights[i] * exp(value - peak)
    return log(width * area) + peak + log_gamma_peak(shape)


@count_term.register
def _(
    process: GNBPFormulas, count: float, shape: Real, rate: Real, exposure: Real
) -> tuple[Real, Real]:
    if count == 1:
        return full(1.0), full(0.0)
    if count < len(process.ratios):
        # The terms are log-concave in the number of tables, so the sum stops once they are small.
        ratios = process.ratios[int(count)]
        inverse = 1 / (rate + exposure)
        term = value = full(1 / count)
        for tables in range(1, len(ratios)):
            term *= ratios[tables] * (shape + tables) * inverse
            value += term
            if tables + 1 == count or not any_of(term > _NEGLIGIBLE * value):
                if not any_of(value > _LARGEST_SUM):
                    return value, full(0.0)
                break
    return full(1 / count), _log_mean_rising(process, shape + 1, rate + exposure, full(count - 1))
