"""The collapsed sampler's formulas for a prior with a discount.

The rates are those of `numerics.discounted_levy`, and the table is a `numerics.surfaces.Surfaces`.
The JAX sampler needs none of this, since it can move any extra parameter. These loops repeat it for
the discount, since without them `fit` would first compile for 7 s (GNBP) or 22 s (BNBP) in each
process, and then take two to three times as long. That was measured on 500 rows of 20 Newsgroups.
"""

from typing import NamedTuple

import numpy as np

from jaxcount.numerics.loops.special_functions import (
    CurveTables,
    curve_derivatives,
    exp,
    exp_remainder,
    large_digamma_difference,
    large_log_rising,
    log,
    log1p,
    log_rising,
)
from jaxcount.processes.loops.process_formulas import (
    column_rate,
    column_rate_derivatives,
    log_mass_unit,
)
from jaxcount.runtime.compiling import helper, separate
from jaxcount.runtime.vectors import WIDTH, full, lane, load

# Gaussian quadrature on (0, 1). It has a node for each lane, so one vector evaluates them all.
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(WIDTH)
_UNIT_NODES = (_NODES + 1) / 2
_UNIT_WEIGHTS = _WEIGHTS / 2

_SHIFT = 9
"""It lifts c so far that c − a is at least 8, where the asymptotic series hold."""

_DIFFERENCE_STEP = 1e-3


class GeneralizedGamma(NamedTuple):
    """The Lévy measure, with its discount in an array of one element that the sampler changes."""

    discount: np.ndarray


class StableBeta(NamedTuple):
    """As `GeneralizedGamma`."""

    discount: np.ndarray


@helper
def _scaled_exprel(log_scale: float, x: float) -> float:
    """exp(log_scale) (eˣ − 1)/x."""
    if x * x < 0.1:
        exprel = 1 + exp_remainder(x) / x if x else 1.0
        return exp(log_scale) * exprel
    return (exp(log_scale + x) - exp(log_scale)) / x


@column_rate.register
def _gamma_column_rate(process: GeneralizedGamma, rate: float, exposure: float) -> float:
    """λ = (bᵃ − cᵃ)/a, where c is ``rate`` and b = c + exposure. It is smooth through a = 0."""
    discount = process.discount[0]
    log_growth = log1p(exposure / rate)
    return log_growth * _scaled_exprel(discount * log(rate), discount * log_growth)


@column_rate_derivatives.register
def _gamma_column_rate_derivatives(
    process: GeneralizedGamma, rate: float, exposure: float
) -> tuple[float, float]:
    power = process.discount[0] - 1
    later_rate = rate + exposure
    slope = exp(power * log(later_rate))
    return slope, slope * power / later_rate


@log_mass_unit.register
def _gamma_log_mass_unit(process: GeneralizedGamma, concentration: float) -> float:
    return process.discount[0] * log(concentration) - log1p(-process.discount[0])


@log_mass_unit.register
def _beta_log_mass_unit(process: StableBeta, concentration: float) -> float:
    shape = 1 - process.discount[0]
    return log(concentration / shape) - log_rising(concentration, shape)


@separate
def _beta_rate(c: float, exposure: float, a: float) -> float:
    """λ = [f(c + exposure) − f(c)]/a for a discount a, where f(x) = Γ(x)/Γ(x − a).

    With g(x) = Γ(x)/Γ(x + 1 − a), f(x + 1) − f(x) = a g(x). So λ is found at a larger c, and
    then brought down one step at a time.
    """
    x = c + _SHIFT
    # This is [ln f(x + exposure) − ln f(x)]/a. Unless a is far below 0 that difference would
    # cancel, so it is taken as a mean of digamma differences over the discounts from 0 to a.
    if a > -x / 2:
        at_nodes = large_digamma_difference(x - a * load(_UNIT_NODES, 0), full(exposure))
        slope = 0.0
        for i in range(WIDTH):
            slope += _UNIT_WEIGHTS[i] * lane(at_nodes, i)
    else:
        slope = (large_log_rising(x + exposure, -a) - large_log_rising(x, -a)) / -a
    log_g = -large_log_rising(x, 1 - a)
    value = (x - a) * slope * _scaled_exprel(log_g, a * slope)

    # Each step down adds g(x) − g(x + exposure), which is g(x) times the relative ``fall``.
    log_ratio = a * slope - log1p(exposure / (x - a))
    g = exp(log_g)
    fall = -log_ratio * _scaled_exprel(0.0, log_ratio)
    for level in range(_SHIFT - 1, -1, -1):
        x = c + level
        g *= (x + 1 - a) / x
        fall += (1 - fall) * (1 - a) / (x + 1 - a) * (exposure / (x + exposure))
        value += g * fall
    return value


@column_rate.register
def _beta_column_rate(process: StableBeta, rate: float, exposure: float) -> float:
    return _beta_rate(rate, exposure, process.discount[0])


@column_rate_derivatives.register
def _beta_column_rate_derivatives(
    process: StableBeta, rate: float, exposure: float
) -> tuple[float, float]:
    """The derivatives only shape a proposal, so finite differences will do."""
    later_rate = rate + exposure
    step = _DIFFERENCE_STEP * later_rate
    below = _beta_rate(later_rate - step, step, process.discount[0])
    above = _beta_rate(later_rate, step, process.discount[0])
    return (above + below) / (2 * step), (above - below) / step / step


class DiscountInterpolant(NamedTuple):
    """The columns' terms for any rate and any discount a, as a Chebyshev series in ln(1 − a).

    Attributes:
        curves: each coefficient of the series, as a curve in the rate.
        centre, radius: the series covers ln(1 − a) within this radius of this centre.
        is_inferred: whether the sampler moves the discount.
        prior: the parameters of the discount's beta prior.
        series: the coefficients at one rate, which `fill_series` writes.
    """

    curves: CurveTables
    centre: float
    radius: float
    is_inferred: bool
    prior: np.ndarray
    series: np.ndarray


@helper
def _position_of(interpolant: DiscountInterpolant, discount: float) -> float:
    """The argument of the Chebyshev polynomials, from −1 to 1."""
    return (log1p(-discount) - interpolant.centre) / interpolant.radius


@helper
def fill_series(interpolant: DiscountInterpolant, scaled_rate: float) -> None:
    """Fix the rate, so that `sum_series` can try many discounts cheaply."""
    for term in range(len(interpolant.series)):
        coefficient, _, _ = curve_derivatives(interpolant.curves, term, scaled_rate)
        interpolant.series[term] = coefficient


@helper
def sum_series(interpolant: DiscountInterpolant, discount: float) -> float:
    """The columns' terms at this discount, and at the rate last given to `fill_series`."""
    x = _position_of(interpolant, discount)
    value = 0.0
    # The recurrence Tₖ₊₁ = 2x Tₖ − Tₖ₋₁ starts from T₀ = 1 and T₋₁ = T₁ = x.
    previous = x
    basis = 1.0
    for coefficient in interpolant.series:
        value += basis * coefficient
        previous, basis = basis, 2 * x * basis - previous
    return value


@separate
def fill_curve(interpolant: DiscountInterpolant, discount: float, out: CurveTables) -> None:
    """Fix the discount, and make ``out`` the one curve in the rate that the series sums to."""
    curves = interpolant.curves
    x = _position_of(interpolant, discount)
    out.coefficients[:] = 0.0
    out.at_zero[0] = out.at_infinity[0] = 0.0
    previous = x
    basis = 1.0
    for term in range(len(interpolant.series)):
        first_panel = term * curves.num_panels
        for panel in range(curves.num_panels):
            for power in range(out.coefficients.shape[1]):
                coefficient = curves.coefficients[first_panel + panel, power]
                out.coefficients[panel, power] += basis * coefficient
        out.at_zero[0] += basis * curves.at_zero[term]
        out.at_infinity[0] += basis * curves.at_infinity[term]
        previous, basis = basis, 2 * x * basis - previous
