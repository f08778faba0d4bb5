"""The GNBP's formulas for the loops. A row parameter is the logit of the row's probability p."""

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
from jaxcount.processes.loops import process_formulas as interface
from jaxcount.processes.loops.process_formulas import RowData
from jaxcount.runtime.compiling import helper, separate
from jaxcount.runtime.vectors import Real, any_of, full, where

_MAX_NEWTON_STEPS = 60
_MODE_TOLERANCE = 0.02  # in standard deviations; the rule does not need its centre exactly
_NEGLIGIBLE = 1e-17  # A term below this share of a sum cannot change it in float64.
_LARGEST_SUM = 1e250  # the bound that `process_formulas.count_term` promises


class GNBPFormulas(NamedTuple):
    """The constants with which `_count_term` sums over the latent tables.

    Attributes:
        ratios: s(n, l + 1)/s(n, l) at [n, l], where s are the Stirling numbers of the first kind.
        nodes: 0, and then the nodes of the rule in `numerics.quadrature`.
        node_weights: 0, and then the weights of that rule.
    """

    ratios: np.ndarray
    nodes: np.ndarray
    node_weights: np.ndarray


@interface.exposure_of.register
def _exposure_of(process: GNBPFormulas, row_parameter: Real) -> Real:
    return softplus(row_parameter)


@interface.row_parameter_of.register
def _row_parameter_of(process: GNBPFormulas, unconstrained: float) -> float:
    return unconstrained


@interface.fill_log_rows.register
def _fill_log_rows(
    process: GNBPFormulas,
    rows: RowData,
    unconstrained: np.ndarray,
    shift: float,
    out: np.ndarray,
    work: np.ndarray,
) -> None:
    """(total + a) ln p + b ln(1 − p) for a Beta(a, b) prior, by ln(1 − p) = ln p − logit."""
    a = rows.prior[0]
    b = rows.prior[1]
    for j in range(len(unconstrained)):
        logit = unconstrained[j] + shift
        out[j] = -(rows.totals[j] + a + b) * softplus(-logit) - b * logit


@interface.propose_rows.register
def _propose_rows(
    process: GNBPFormulas,
    seed: np.uint64,
    rows: RowData,
    weight: float,
    exact: bool,
    unconstrained: np.ndarray,
    out: np.ndarray,
    work: np.ndarray,
) -> None:
    """Draw each p from its conditional, Beta(a + the row's total, b + weight).

    The logit of a beta draw is the difference of two log gamma draws, one for each of its shapes.
    """
    num_rows = len(unconstrained)
    shapes = out  # It is scratch space until the last loop.
    for side in range(2):
        for j in range(num_rows):
            gain = rows.totals[j] if side == 0 else weight
            shapes[j] = rows.prior[side] + gain
        fill_log_gammas(seed, side * COUNTERS_PER_ARRAY, shapes, work[side])
    for j in range(num_rows):
        out[j] = work[0, j] - work[1, j]


@interface.plug_in.register
def _plug_in(
    process: GNBPFormulas, counts: np.ndarray, prior: np.ndarray, total_weight: Real
) -> Real:
    """The logit of the conditional mean of p."""
    return log((prior[0] + total(counts)) / (prior[1] + total_weight))


@interface.row_terms.register
def _row_terms(
    process: GNBPFormulas, rate: Real, row_parameter: Real, exposure: Real
) -> tuple[Real, Real]:
    """Each unit of a count brings the factor p, and each non-zero the factor 1/(b + exposure)."""
    return -softplus(-row_parameter), -log(rate + exposure)


@helper
def _find_mode(shape: Real, mean: Real, m: Real) -> tuple[Real, Real]:
    """The mode of the integrand of `_log_mean_rising` in x = ln(r/mean), and its width there.

    Let s be the slope of ln (r + 1)ₘ in ln r. The mode solves x = ln(1 + s/shape), and s lies
    between 0 and m, which brackets it.
    """
    low = full(0.0)
    high = log1p(m / shape)
    x = high
    width = full(0.0)
    for _ in range(_MAX_NEWTON_STEPS):
        r = mean * exp(x)
        slope = r * digamma_difference(r + 1, m)
        trigamma_gap = digamma_derivatives(r + 1)[0] - digamma_derivatives(r + 1 + m)[0]
        curvature = maximum(shape + r * r * trigamma_gap, shape)

        # The sign of the equation's residual says on which side of x the mode lies.
        residual = log1p(slope / shape) - x
        low = where(residual > 0, x, low)
        high = where(residual > 0, high, x)

        # Bisection takes over where a Newton step would leave the bracket.
        newton = x + residual * (shape + slope) / curvature
        is_inside = (low <= newton) & (newton <= high)
        step = where(is_inside, newton, (low + high) / 2) - x
        x = x + step
        width = 1 / sqrt(curvature)
        if not any_of(step * step * curvature > _MODE_TOLERANCE**2):
            break
    return x, width


@separate
def _log_mean_rising(process: GNBPFormulas, shape: Real, rate: Real, m: Real) -> Real:
    """ln E (r + 1)ₘ / m! over r ~ Gamma(shape, rate), by a trapezoid rule around ln r's mode."""
    mean = shape / rate
    mode, width = _find_mode(shape, mean, m)

    # The first node is the mode and has no weight. Dividing by its value prevents overflow.
    log_peak = full(0.0)
    area = full(0.0)
    for i in range(len(process.nodes)):
        x = mode + width * process.nodes[i]
        log_integrand = log_rising_ratio(full(1.0), mean * exp(x), m) - shape * exp_remainder(x)
        log_peak = where(i == 0, log_integrand, log_peak)
        area += process.node_weights[i] * exp(log_integrand - log_peak)
    return log(width * area) + log_peak + log_gamma_peak(shape)


@interface.count_term.register
def _count_term(
    process: GNBPFormulas, count: float, shape: Real, rate: Real, exposure: Real
) -> tuple[Real, Real]:
    """E (r + 1)ₙ₋₁ / n! over r ~ Gamma(shape + 1, rate + exposure), where n is the count."""
    if count == 1:
        return full(1.0), full(0.0)

    # The mean is a sum over the number of tables, in which each term follows from the last. The
    # terms are log-concave, so the sum can stop at the first one that is negligible.
    if count < len(process.ratios):
        ratios = process.ratios[int(count)]
        inverse_rate = 1 / (rate + exposure)
        term = full(1 / count)
        partial_sum = term
        for tables in range(1, len(ratios)):
            term *= ratios[tables] * (shape + tables) * inverse_rate
            partial_sum += term
            if tables + 1 == count or not any_of(term > _NEGLIGIBLE * partial_sum):
                if any_of(partial_sum > _LARGEST_SUM):
                    break
                return partial_sum, full(0.0)

    # The sum is too large, or needs Stirling numbers that are not tabulated.
    return full(1 / count), _log_mean_rising(process, shape + 1, rate + exposure, full(count - 1))
