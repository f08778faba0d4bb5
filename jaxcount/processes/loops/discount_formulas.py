"""The collapsed sampler's formulas for a prior with a discount.

The rates are those of `numerics.discounted_levy`, and the table is a `numerics.surfaces.Surfaces`.
"""

from typing import NamedTuple

import numpy as np

from jaxcount.numerics.loops.special_functions import (
    CurveTables,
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

_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(WIDTH)
_FRACTIONS = (_NODES + 1) / 2
_SHARES = _WEIGHTS / 2
_SHIFT = 9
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
        return exp(log_scale) * (1 + exp_remainder(x) / x if x else 1.0)
    return (exp(log_scale + x) - exp(log_scale)) / x


@column_rate.register
def _(process: GeneralizedGamma, rate: float, exposure: float) -> float:
    a = process.discount[0]
    growth = log1p(exposure / rate)
    return growth * _scaled_exprel(a * log(rate), a * growth)


@column_rate_derivatives.register
def _(process: GeneralizedGamma, rate: float, exposure: float) -> tuple[float, float]:
    power = process.discount[0] - 1
    b = rate + exposure
    slope = exp(power * log(b))
    return slope, slope * power / b


@log_mass_unit.register
def _(process: GeneralizedGamma, concentration: float) -> float:
    return process.discount[0] * log(concentration) - log1p(-process.discount[0])


@log_mass_unit.register
def _(process: StableBeta, concentration: float) -> float:
    shape = 1 - process.discount[0]
    return log(concentration / shape) - log_rising(concentration, shape)


@separate
def _beta_rate(c: float, exposure: float, a: float) -> float:
    x = c + _SHIFT
    if a > -x / 2:
        values = large_digamma_difference(x - a * load(_FRACTIONS, 0), full(exposure))
        slope = 0.0
        for i in range(WIDTH):
            slope += _SHARES[i] * lane(values, i)
    else:
        slope = (large_log_rising(x + exposure, -a) - large_log_rising(x, -a)) / -a
    log_g = -large_log_rising(x, 1 - a)
    value = (x - a) * slope * _scaled_exprel(log_g, a * slope)
    # Going down a level at a time, ``fall`` is 1 − g(x + exposure)/g(x).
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
def _(process: StableBeta, rate: float, exposure: float) -> float:
    return _beta_rate(rate, exposure, process.discount[0])


@column_rate_derivatives.register
def _(process: StableBeta, rate: float, exposure: float) -> tuple[float, float]:
    """They only shape a proposal, so differences will do."""
    b = rate + exposure
    step = _DIFFERENCE_STEP * b
    below = _beta_rate(b - step, step, process.discount[0])
    above = _beta_rate(b, step, process.discount[0])
    return (above + below) / (2 * step), (above - below) / step / step


class DiscountInterpolant(NamedTuple):
    """The columns' terms for any discount.

    Attributes:
        curves: one for each Chebyshev term in (ln(1 − a) − ``centre``)/``radius``.
        prior: the parameters of the discount's beta prior.
        work: a value for each term.
    """

    curves: CurveTables
    centre: float
    radius: float
    is_inferred: bool
    prior: np.ndarray
    work: np.ndarray


@helper
def position_of(table: DiscountInterpolant, discount: float) -> float:
    return (log1p(-discount) - table.centre) / table.radius


@separate
def fill_curve(table: DiscountInterpolant, discount: float, out: CurveTables) -> None:
    """Make ``out`` the one curve in the rate that the table gives at this discount."""
    curves = table.curves
    x = position_of(table, discount)
    out.coefficients[:] = 0.0
    out.at_zero[0] = out.at_infinity[0] = 0.0
    previous = x
    basis = 1.0
    for term in range(len(table.work)):
        for panel in range(curves.num_panels):
            for power in range(out.coefficients.shape[1]):
                out.coefficients[panel, power] += (
                    basis * curves.coefficients[term * curves.num_panels + panel, power]
                )
        out.at_zero[0] += basis * curves.at_zero[term]
        out.at_infinity[0] += basis * curves.at_infinity[term]
        previous, basis = basis, 2 * x * basis - previous
