"""The collapsed sampler of one matrix's parameters, as a compiled loop.

The columns' weights and the table counts are summed out, and so is the mass until a draw is kept.
What remains is the concentration c, a parameter for each row, and any discount. Each row parameter
gives the row an exposure, and the log posterior is a term for each row plus one *shared* term,
which sees the rows only through the sum of their exposures. One sweep makes these moves:

1. `_update_rows` proposes new parameters for all rows, and accepts or rejects them together.
2. `_update_ridge` shifts all rows at once and scales c with them, which the first move does slowly.
3. `_update_concentration` moves c alone.
4. `_update_discount` moves the discount and c in turn, if the discount is inferred.
5. `_draw_mass` draws the mass from its gamma conditional.

`inference.collapsed_gibbs` makes the same moves in JAX, in the same order and from the same random
numbers. Row parameters are moved in their unconstrained form: a logit, or a log dispersion.
`processes.process` defines the exposure, the rate and λ.
"""

from typing import Any, NamedTuple

import numpy as np

from jaxcount.numerics.loops.constants import FLOOR, INFERRED_DISCOUNTS, MOST_LOG_MASS_UNIT
from jaxcount.numerics.loops.draws import branch, draw_log_gamma, log_density, slice_step, uniform
from jaxcount.numerics.loops.special_functions import (
    CurveTables,
    curve_derivatives,
    exp,
    log,
    log_gamma_of_log,
    softplus,
    total,
)
from jaxcount.processes.loops.discount_formulas import (
    DiscountInterpolant,
    fill_curve,
    fill_series,
    sum_series,
)
from jaxcount.processes.loops.process_formulas import (
    RowData,
    column_rate,
    column_rate_derivatives,
    exposure_of,
    fill_log_rows,
    log_mass_unit,
    propose_rows,
    row_parameter_of,
)
from jaxcount.runtime.compiling import generic, helper, loop

TUNING_SWEEPS = 100
"""After this number of sweeps the slice widths are fixed, and the chain is a Markov chain."""

UNCORRECTED_SWEEPS = 50
"""The first sweeps accept every move of the rows. Far from the posterior, all might be refused."""

EXTRA_CYCLES = 2
"""An extra parameter is correlated with c, so a sweep moves the two in turn this many times."""

RIDGE, CONCENTRATION, FIRST_EXTRA = range(3)
"""The index of each slice's width."""

# While tuning, a slice's width goes a tenth of the way to 16 times the length of its last move. A
# width that is too large costs only its logarithm, while one that is too small limits the move.
MOVES_PER_WIDTH = 16
TUNING_RATE = 0.1

# The limits on the gamma shape of the auxiliary weight.
LEAST_SHAPE = 1e-3
MOST_SHAPE = 1e15

TINY = 1e-300
"""It keeps a logarithm or a quotient finite where a positive value has underflowed."""

# The scratch array ``work`` has an element for each row of counts in each of its own rows. Any
# function may overwrite the first three, and the last holds the proposal of `_update_rows`.
NUM_WORK_ROWS = 4
_PROPOSAL = NUM_WORK_ROWS - 1


class Marginal(NamedTuple):
    """All that the posterior density needs. It is the loop's form of `inference.marginal.Marginal`.

    Attributes:
        process: the formulas of the rows.
        measure: those of λ, the expected number of columns for each unit of mass. Without a
            discount this is ``process``. With one, it also holds the discount's present value.
        has_row_parameters: False for the NBP, whose rows all have an exposure of 1.
        num_columns: K, the number of columns that are not all zero.
        columns: the sum of the columns' log terms, as a curve in ``rate_scale`` times the rate. The
            rate is c plus the exposure of all rows.
        rate_scale: 1, unless a discount near 1 would make that curve bend at too small a rate.
        mass_prior: the shape and rate of a gamma distribution, as is ``concentration_prior``.
    """

    process: tuple
    measure: Any
    has_row_parameters: bool
    num_columns: float
    columns: CurveTables
    rate_scale: float
    rows: RowData
    mass_prior: np.ndarray
    concentration_prior: np.ndarray


# The parts of the log posterior.


@helper
def _total_exposure(
    process: tuple, unconstrained: np.ndarray, shift: float, work: np.ndarray
) -> float:
    """The sum of the rows' exposures, if every row's parameter were shifted."""
    exposures = work[0]
    for row in range(len(unconstrained)):
        row_parameter = row_parameter_of(process, unconstrained[row] + shift)
        exposures[row] = exposure_of(process, row_parameter)
    return total(exposures)


class _MassTerms(NamedTuple):
    """The mass's gamma conditional, and the log posterior's terms once the mass is integrated out.

    The hyperprior is on the mass times ``unit``, which is 1 unless there is a discount. A discount
    changes the scale of the mass by many orders, and the unit lets one hyperprior suit them all.
    """

    shape: float
    gamma_rate: float
    unit: float
    log_marginal: float


@helper
def _mass_terms(target: Marginal, c: float, exposure: float) -> _MassTerms:
    prior_shape = target.mass_prior[0]
    prior_rate = target.mass_prior[1]
    log_unit = log_mass_unit(target.measure, c)
    unit = exp(log_unit)
    # The mass is conjugate, so integrating it out leaves the normaliser of a gamma distribution.
    shape = prior_shape + target.num_columns
    gamma_rate = prior_rate * unit + column_rate(target.measure, c, exposure)
    log_marginal = prior_shape * log_unit - shape * log(gamma_rate)
    if not abs(log_unit) < MOST_LOG_MASS_UNIT:
        log_marginal = -np.inf  # The mass would leave the range of float64.
    return _MassTerms(shape, gamma_rate, unit, log_marginal)


class _SharedTerm(NamedTuple):
    """The shared term of the log posterior, with the parts of it that its derivatives need."""

    value: float
    mass: _MassTerms
    columns_slope: float  # the first derivative of the columns' terms in ln rate
    columns_curvature: float  # and the second


@helper
def _shared_term(target: Marginal, log_c: float, exposure: float) -> _SharedTerm:
    """The terms of the columns, of the mass, and of the hyperprior on ln c."""
    c = exp(log_c)
    mass = _mass_terms(target, c, exposure)
    rate = c + exposure
    value, slope, curvature = curve_derivatives(target.columns, 0, rate * target.rate_scale)
    value += target.concentration_prior[0] * log_c - target.concentration_prior[1] * c
    value += mass.log_marginal
    if not c >= FLOOR:
        value = -np.inf
    return _SharedTerm(value, mass, slope, curvature)


# Move 1: all the rows.


class _WeightFit(NamedTuple):
    """The gamma distribution that has the total weight's mean and variance, at some exposure."""

    exposure: float
    log_shared: float
    mean: float
    shape: float


@helper
def _fit_weight(target: Marginal, log_c: float, exposure: float) -> _WeightFit:
    """Match the weight's mean and variance, which are derivatives of the shared term.

    Before the weights are summed out, the exposure E enters only through the factor exp(−W × E).
    So the shared term is ln ∫ exp(−W × E) over W's measure: minus its slope in E is W's mean, and
    its curvature is W's variance.
    """
    c = exp(log_c)
    rate = c + exposure
    shared = _shared_term(target, log_c, exposure)
    mass = shared.mass

    # The mass's term is −shape ln(mass.gamma_rate), which grows with the exposure through λ.
    lambda_slope, lambda_curvature = column_rate_derivatives(target.measure, c, exposure)
    log_rate_slope = lambda_slope / mass.gamma_rate
    log_rate_curvature = lambda_curvature / mass.gamma_rate - log_rate_slope * log_rate_slope

    # The chain rule takes the derivatives of the columns' terms from ln rate to the rate.
    slope = shared.columns_slope / rate - mass.shape * log_rate_slope
    columns_curvature = (shared.columns_curvature - shared.columns_slope) / rate / rate
    variance = columns_curvature - mass.shape * log_rate_curvature

    mean = max(-slope, TINY)
    shape = min(max(mean / max(variance, TINY) * mean, LEAST_SHAPE), MOST_SHAPE)
    return _WeightFit(exposure, shared.value, mean, shape)


@helper
def _log_importance(fit: _WeightFit, log_weight: float) -> float:
    """The joint density of the rows and the weight W, over the density that proposes the rows.

    `propose_rows` is reversible for the rows' own terms times exp(−W × exposure). Those terms
    therefore cancel, which leaves shared term × gamma density of W / exp(−W × exposure).
    """
    log_weight_density = log_gamma_of_log(log_weight - log(fit.mean), fit.shape)
    return fit.log_shared + (log_weight_density + exp(log_weight) * fit.exposure)


@helper
def _update_rows(
    seed: np.uint64,
    target: Marginal,
    log_c: float,
    unconstrained: np.ndarray,
    is_corrected: bool,
    work: np.ndarray,
) -> None:
    """Move every row in place, with one acceptance for all.

    W is the total weight of all columns, seen or not: Σ r under the GNBP, and Σ −ln(1 − p) under
    the BNBP. Given W, the rows would be independent. W has no cheap exact draw, so it is drawn from
    a gamma distribution with its true mean and variance, and Metropolis-Hastings corrects that.
    """
    before = _fit_weight(target, log_c, _total_exposure(target.process, unconstrained, 0.0, work))
    log_weight = draw_log_gamma(branch(seed, 0), 0, before.shape) + log(before.mean / before.shape)

    # Each row is updated by itself, as if W were the true total weight.
    proposal = work[_PROPOSAL]
    weight = exp(log_weight)
    propose_rows(
        target.process,
        branch(seed, 1),
        target.rows,
        weight,
        is_corrected,
        unconstrained,
        proposal,
        work,
    )
    after = _fit_weight(target, log_c, _total_exposure(target.process, proposal, 0.0, work))

    # If the gamma distribution were W's true conditional, this ratio would be 1.
    log_ratio = _log_importance(after, log_weight) - _log_importance(before, log_weight)
    threshold = log(uniform(branch(seed, 2), 0)) if is_corrected else -np.inf
    if log_ratio > threshold:
        for row in range(len(unconstrained)):
            unconstrained[row] = proposal[row]


# Move 2: the ridge.


class _AlongRidge(NamedTuple):
    """The posterior as a function of a shift of every row, with ln(c/exposure) at ``log_ratio``."""

    target: Marginal
    log_ratio: float
    unconstrained: np.ndarray
    work: np.ndarray


@log_density.register
def _log_density_along_ridge(ridge: _AlongRidge, shift: float) -> float:
    target = ridge.target
    exposure = _total_exposure(target.process, ridge.unconstrained, shift, ridge.work)
    log_c = ridge.log_ratio + log(exposure + TINY)
    row_terms = ridge.work[0]  # The exposures that it held have been summed.
    fill_log_rows(target.process, target.rows, ridge.unconstrained, shift, row_terms, ridge.work[1])
    return total(row_terms) + _shared_term(target, log_c, exposure).value


@helper
def _update_ridge(
    seed: np.uint64,
    target: Marginal,
    log_c: float,
    unconstrained: np.ndarray,
    width: float,
    work: np.ndarray,
) -> tuple[float, float, float]:
    """Shift every row in place, and scale c in proportion to the exposure.

    The counts fix the ratio of c to the exposure much better than either one, so the posterior has
    a long, narrow ridge in this direction. Holding ln(c/exposure) in place of ln c is a shear of
    the coordinates, whose Jacobian is 1. It returns the shift, the new ln c and the new exposure.
    """
    old_exposure = _total_exposure(target.process, unconstrained, 0.0, work)
    log_ratio = log_c - log(old_exposure + TINY)
    shift = slice_step(seed, _AlongRidge(target, log_ratio, unconstrained, work), 0.0, width)
    exposure = _total_exposure(target.process, unconstrained, shift, work)
    for row in range(len(unconstrained)):
        unconstrained[row] += shift
    return shift, log_c + log((exposure + TINY) / (old_exposure + TINY)), exposure


# Move 3: the concentration.


class _AlongConcentration(NamedTuple):
    """The posterior as a function of ln c. Only the shared term depends on it."""

    target: Marginal
    exposure: float


@log_density.register
def _log_density_along_concentration(along: _AlongConcentration, log_c: float) -> float:
    return _shared_term(along.target, log_c, along.exposure).value


@helper
def _update_concentration(
    seed: np.uint64, target: Marginal, log_c: float, exposure: float, width: float
) -> float:
    return slice_step(seed, _AlongConcentration(target, exposure), log_c, width)


# Move 4: the discount, which is the only extra parameter that the loop can sample.


class NoDiscount(NamedTuple):
    """It stands in for a `DiscountInterpolant`, so that none of the discount's code is compiled."""


class _AlongDiscount(NamedTuple):
    """The posterior as a function of the discount's logit, once `fill_series` has been called."""

    target: Marginal
    interpolant: DiscountInterpolant
    c: float
    exposure: float


@helper
def _discount_of(logit: float) -> float:
    low, high = INFERRED_DISCOUNTS
    return low + (high - low) / (1 + exp(-logit))


@helper
def _logit_of(discount: float) -> float:
    low, high = INFERRED_DISCOUNTS
    return log((discount - low) / max(high - discount, TINY))


@log_density.register
def _log_density_along_discount(along: _AlongDiscount, logit: float) -> float:
    discount = _discount_of(logit)
    along.target.measure.discount[0] = discount  # The formulas of λ read it from there.
    value = sum_series(along.interpolant, discount)
    value += _mass_terms(along.target, along.c, along.exposure).log_marginal
    # This is the beta hyperprior, times the Jacobian of the logit.
    prior = along.interpolant.prior
    return value - prior[0] * softplus(-logit) - prior[1] * softplus(logit)


@generic
def _start_discount(interpolant: tuple, target: Marginal) -> None:
    """Make ``target.columns`` the curve at the present discount, if there is one."""


@_start_discount.register
def _start_interpolated_discount(interpolant: DiscountInterpolant, target: Marginal) -> None:
    fill_curve(interpolant, target.measure.discount[0], target.columns)


@generic
def _update_discount(
    interpolant: tuple,
    seed: np.uint64,
    target: Marginal,
    log_c: float,
    exposure: float,
    widths: np.ndarray,
) -> tuple[float, float, float]:
    """Move the discount and ln c in turn, if the discount is inferred.

    It returns ln c, the discount, and the last move of the discount's logit.
    """
    return log_c, 0.0, 0.0


@_update_discount.register
def _update_interpolated_discount(
    interpolant: DiscountInterpolant,
    seed: np.uint64,
    target: Marginal,
    log_c: float,
    exposure: float,
    widths: np.ndarray,
) -> tuple[float, float, float]:
    discount = target.measure.discount
    move = 0.0
    if not interpolant.is_inferred:
        return log_c, discount[0], move
    for cycle in range(EXTRA_CYCLES):
        cycle_seed = branch(seed, cycle)

        # While the rate is fixed, the columns' terms are one short series in the discount.
        c = exp(log_c)
        fill_series(interpolant, (c + exposure) * target.rate_scale)
        along = _AlongDiscount(target, interpolant, c, exposure)
        start = _logit_of(discount[0])
        end = slice_step(branch(cycle_seed, 1), along, start, widths[FIRST_EXTRA])
        move = end - start
        discount[0] = _discount_of(end)

        # While the discount is fixed, they are one curve in the rate.
        fill_curve(interpolant, discount[0], target.columns)
        c_seed = branch(cycle_seed, 0)
        log_c = _update_concentration(c_seed, target, log_c, exposure, widths[CONCENTRATION])
    return log_c, discount[0], move


# Move 5: the mass.


@helper
def _draw_mass(seed: np.uint64, target: Marginal, c: float, exposure: float) -> float:
    conditional = _mass_terms(target, c, exposure)
    mass = exp(draw_log_gamma(seed, 0, conditional.shape)) / conditional.gamma_rate
    return max(mass, FLOOR / conditional.unit)


# The sweep.


class Start(NamedTuple):
    """Where a run of sweeps starts. Any discount is in the target's ``measure``.

    `run_sweeps` changes the two arrays in place. The concentration and the discount with which it
    ends are those of its last draw, so the last sweep must be kept.

    Attributes:
        widths: those of the slices, by `RIDGE`, `CONCENTRATION` and `FIRST_EXTRA`.
        tuning_sweeps: the number of sweeps made so far, up to `TUNING_SWEEPS`.
    """

    concentration: float
    unconstrained_rows: np.ndarray
    widths: np.ndarray
    tuning_sweeps: int


class Draws(NamedTuple):
    """The arrays that `run_sweeps` fills. The first axis of each is that of the kept draws."""

    mass: np.ndarray
    concentration: np.ndarray
    discount: np.ndarray
    row_parameter: np.ndarray  # (draws, at least the number of rows), unless the rows have none


@helper
def _tune(widths: np.ndarray, index: int, move: float) -> None:
    widths[index] += TUNING_RATE * (MOVES_PER_WIDTH * abs(move) - widths[index])


@loop
def run_sweeps(
    seeds: np.ndarray,
    is_kept: np.ndarray,
    target: Marginal,
    interpolant: DiscountInterpolant | NoDiscount,
    start: Start,
    work: np.ndarray,
    draws: Draws,
) -> None:
    """Make one sweep for each seed, and record a draw after each sweep that ``is_kept``."""
    c = start.concentration
    unconstrained = start.unconstrained_rows
    widths = start.widths
    num_kept = 0
    _start_discount(interpolant, target)

    for sweep in range(len(seeds)):
        seed = seeds[sweep]
        num_earlier = start.tuning_sweeps + sweep
        log_c = log(c)
        shift = 0.0
        exposure = float(len(unconstrained))  # This holds if the rows have no parameter.
        if target.has_row_parameters:
            is_corrected = num_earlier >= UNCORRECTED_SWEEPS
            _update_rows(branch(seed, 0), target, log_c, unconstrained, is_corrected, work)
            shift, log_c, exposure = _update_ridge(
                branch(seed, 1), target, log_c, unconstrained, widths[RIDGE], work
            )
        moved_log_c = _update_concentration(
            branch(seed, 2), target, log_c, exposure, widths[CONCENTRATION]
        )
        concentration_move = moved_log_c - log_c
        log_c, discount, discount_move = _update_discount(
            interpolant, branch(seed, 4), target, moved_log_c, exposure, widths
        )
        c = exp(log_c)

        if num_earlier < TUNING_SWEEPS:
            if target.has_row_parameters:
                _tune(widths, RIDGE, shift)
            _tune(widths, CONCENTRATION, concentration_move)
            if len(widths) > FIRST_EXTRA:
                _tune(widths, FIRST_EXTRA, discount_move)

        # No move depends on the mass, so it is drawn only when it is wanted. Each move has its own
        # branch of the seed, so that changes no other random number.
        if is_kept[sweep]:
            draws.mass[num_kept] = _draw_mass(branch(seed, 3), target, c, exposure)
            draws.concentration[num_kept] = c
            draws.discount[num_kept] = discount
            if target.has_row_parameters:
                for row in range(len(unconstrained)):
                    row_parameter = row_parameter_of(target.process, unconstrained[row])
                    draws.row_parameter[num_kept, row] = row_parameter
            num_kept += 1
