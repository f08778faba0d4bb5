"""The collapsed sampler of one matrix's parameters, as a loop.

It makes the moves of `inference.collapsed_gibbs`, from the same random numbers.
"""

from typing import Any, NamedTuple

import numpy as np

from jaxcount.numerics.loops.constants import FLOOR, INFERRED_DISCOUNTS, MOST_LOG_MASS_UNIT
from jaxcount.numerics.loops.draws import branch, log_density, log_gamma, slice_step, uniform
from jaxcount.numerics.loops.special_functions import (
    CurveTables,
    curve_derivatives,
    exp,
    log,
    log_gamma_of_log,
    softplus,
    total,
)
from jaxcount.processes.loops.discount_formulas import DiscountInterpolant, fill_curve, position_of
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
"""After this number of sweeps the slice widths are fixed, and every move is exact."""

UNCORRECTED_SWEEPS = 50
"""Far from the posterior, the correction of the rows' move could refuse every proposal."""

EXTRA_CYCLES = 2
"""An extra parameter is correlated with c, so a sweep moves the two in turn this many times."""

MOVES_PER_WIDTH = 16
TUNING_RATE = 0.1
TINY = 1e-300
LEAST_SHAPE = 1e-3
MOST_SHAPE = 1e15


class Matrix(NamedTuple):
    """A matrix's summary, with the shapes and rates of the priors on the mass and on c.

    ``process`` has the formulas of the rows, and ``measure`` those of λ. They differ only under a
    discount. ``columns`` is a curve in the rate times ``scale``.
    """

    process: Any
    measure: Any
    scale: float
    num_columns: float
    columns: CurveTables
    rows: RowData
    mass_prior: np.ndarray
    concentration_prior: np.ndarray


class _RidgeSlice(NamedTuple):
    """The posterior along ln c or, if ``is_ridge``, along a shift of every row's parameter.

    On the ridge, ``anchor`` is ln(c/exposure). Otherwise it is the exposure.
    """

    matrix: Matrix
    is_ridge: bool
    anchor: float
    free: np.ndarray
    work: np.ndarray


@helper
def _exposure(process: Any, free: np.ndarray, shift: float, work: np.ndarray) -> float:
    for j in range(len(free)):
        work[j] = exposure_of(process, row_parameter_of(process, free[j] + shift))
    return total(work)


@helper
def _mass_terms(matrix: Matrix, c: float, exposure: float) -> tuple[float, float, float]:
    """The rate of the mass's conditional, the log posterior's terms from the mass, and its unit."""
    log_unit = log_mass_unit(matrix.measure, c)
    shape = matrix.mass_prior[0]
    rate = matrix.mass_prior[1]
    unit = exp(log_unit)
    rate = rate * unit + column_rate(matrix.measure, c, exposure)
    value = shape * log_unit - (shape + matrix.num_columns) * log(rate)
    return rate, value if abs(log_unit) < MOST_LOG_MASS_UNIT else -np.inf, unit


@helper
def _log_shared(
    matrix: Matrix, log_c: float, exposure: float, differentiate: bool
) -> tuple[float, float, float]:
    """`Marginal.log_shared` and, if asked for, its two derivatives in the exposure."""
    c = exp(log_c)
    shape = matrix.mass_prior[0] + matrix.num_columns
    mass_rate, of_mass, _ = _mass_terms(matrix, c, exposure)
    first, second = (
        column_rate_derivatives(matrix.measure, c, exposure) if differentiate else (0.0, 0.0)
    )
    first = first / mass_rate
    rate = c + exposure
    value, slope, bend = curve_derivatives(matrix.columns, 0, rate * matrix.scale)
    value += matrix.concentration_prior[0] * log_c - matrix.concentration_prior[1] * c
    return (
        value + of_mass if c >= FLOOR else -np.inf,
        slope / rate - shape * first,
        (bend - slope) / rate / rate - shape * (second / mass_rate - first * first),
    )


@log_density.register
def _(line: _RidgeSlice, x: float) -> float:
    matrix = line.matrix
    log_c = x
    exposure = line.anchor
    rows = 0.0
    if line.is_ridge:
        exposure = _exposure(matrix.process, line.free, x, line.work[0])
        log_c = line.anchor + log(exposure + TINY)
        fill_log_rows(matrix.process, matrix.rows, line.free, x, line.work[0], line.work[1])
        rows = total(line.work[0])
    return rows + _log_shared(matrix, log_c, exposure, False)[0]


@helper
def _update_rows(
    seed: np.uint64, matrix: Matrix, log_c: float, exact: bool, free: np.ndarray, work: np.ndarray
) -> None:
    """Move every row, with one acceptance for all, given an auxiliary total weight."""
    proposal = work[3]
    log_weight = 0.0
    log_ratio = 0.0
    for proposed in range(2):
        exposure = _exposure(matrix.process, proposal if proposed else free, 0.0, work[0])
        value, slope, variance = _log_shared(matrix, log_c, exposure, True)
        mean = max(-slope, TINY)
        shape = min(max(mean / max(variance, TINY) * mean, LEAST_SHAPE), MOST_SHAPE)
        if not proposed:
            log_weight = log_gamma(branch(seed, 0), 0, shape) + log(mean / shape)
            row_seed = branch(seed, 1)
            weight = exp(log_weight)
            propose_rows(matrix.process, row_seed, matrix.rows, weight, exact, free, proposal, work)
        value += log_gamma_of_log(log_weight - log(mean), shape) + exp(log_weight) * exposure
        log_ratio += value if proposed else -value
    if log_ratio > (log(uniform(branch(seed, 2), 0)) if exact else -np.inf):
        for j in range(len(free)):
            free[j] = proposal[j]


class _DiscountSlice(NamedTuple):
    """The posterior along the discount's unconstrained form. ``table.work`` is filled."""

    matrix: Matrix
    table: DiscountInterpolant
    c: float
    exposure: float


@helper
def _discount_of(free: float) -> float:
    low, high = INFERRED_DISCOUNTS
    return low + (high - low) / (1 + exp(-free))


@log_density.register
def _(line: _DiscountSlice, x: float) -> float:
    matrix = line.matrix
    table = line.table
    matrix.measure.discount[0] = discount = _discount_of(x)
    position = position_of(table, discount)
    value = 0.0
    previous = position
    basis = 1.0
    for term in table.work:
        value += basis * term
        previous, basis = basis, 2 * position * basis - previous
    value += _mass_terms(matrix, line.c, line.exposure)[1]
    return value - table.prior[0] * softplus(-x) - table.prior[1] * softplus(x)


class NoDiscount(NamedTuple):
    pass


@generic
def _start_discount(table: Any, matrix: Matrix) -> None:
    """Make ``matrix.columns`` the curve at the present discount, if there is one."""


@_start_discount.register
def _(table: DiscountInterpolant, matrix: Matrix) -> None:
    fill_curve(table, matrix.measure.discount[0], matrix.columns)


@generic
def _update_discount(
    table: Any, seed: np.uint64, line: _RidgeSlice, log_c: float, widths: tuple[float, float]
) -> tuple[float, float, float]:
    """Slice steps in the discount and in ln c, in turn, if the discount is inferred.

    It returns ln c, the discount, and the last step in the discount. ``line`` is that along ln c,
    and ``widths`` are those of the slices in ln c and in the discount.
    """
    return log_c, 0.0, 0.0


@_update_discount.register
def _(
    table: DiscountInterpolant,
    seed: np.uint64,
    line: _RidgeSlice,
    log_c: float,
    widths: tuple[float, float],
) -> tuple[float, float, float]:
    (low, high) = INFERRED_DISCOUNTS
    matrix = line.matrix
    exposure = line.anchor
    discount = matrix.measure.discount[0]
    move = 0.0
    for cycle in range(EXTRA_CYCLES if table.is_inferred else 0):
        c = exp(log_c)
        cycle_seed = branch(seed, cycle)
        for term in range(len(table.work)):
            table.work[term] = curve_derivatives(table.curves, term, (c + exposure) * matrix.scale)[
                0
            ]
        start = log((discount - low) / max(high - discount, TINY))
        end = slice_step(
            branch(cycle_seed, 1), _DiscountSlice(matrix, table, c, exposure), start, widths[1]
        )
        matrix.measure.discount[0] = discount = _discount_of(end)
        fill_curve(table, discount, matrix.columns)
        log_c = slice_step(branch(cycle_seed, 0), line, log_c, widths[0])
        move = end - start
    return log_c, discount, move


@loop
def run_sweeps(
    matrix: Matrix,
    table: DiscountInterpolant | NoDiscount,
    moves_rows: bool,
    seeds: np.ndarray,
    done: int,
    is_draw: np.ndarray,
    c: float,
    free: np.ndarray,
    widths: np.ndarray,
    work: np.ndarray,
    draws: np.ndarray,
) -> None:
    """One sweep for each seed, after ``done`` sweeps. It changes ``free`` and ``widths``.

    Each sweep that ``is_draw`` fills the next row of ``draws`` with the mass, c, the discount and
    the rows' own parameters. ``work`` has four rows as long as ``free``.
    """
    process = matrix.process
    kept = 0
    _start_discount(table, matrix)
    for sweep in range(len(seeds)):
        seed = seeds[sweep]
        log_c = log(c)
        exposure = float(len(free))
        if moves_rows:
            exact = done + sweep >= UNCORRECTED_SWEEPS
            _update_rows(branch(seed, 0), matrix, log_c, exact, free, work)
        # Slice 0 goes along the ridge, and slice 1 along ln c.
        shift = 0.0
        untuned = (widths[1], widths[-1])
        for index in range(0 if moves_rows else 1, 2):
            before = exposure
            exposure = _exposure(process, free, shift, work[0])
            if index == 0:
                anchor = log_c - log(exposure + TINY)
                start = 0.0
            else:
                log_c += log((exposure + TINY) / (before + TINY))
                anchor = exposure
                start = log_c
            line = _RidgeSlice(matrix, index == 0, anchor, free, work)
            end = slice_step(branch(seed, index + 1), line, start, widths[index])
            shift, log_c = (end, log_c) if index == 0 else (shift, end)
            if done + sweep < TUNING_SWEEPS:
                widths[index] += TUNING_RATE * (MOVES_PER_WIDTH * abs(end - start) - widths[index])
        line = _RidgeSlice(matrix, False, exposure, free, work)
        log_c, discount, move = _update_discount(table, branch(seed, 4), line, log_c, untuned)
        if len(widths) > 2 and done + sweep < TUNING_SWEEPS:
            widths[2] += TUNING_RATE * (MOVES_PER_WIDTH * abs(move) - widths[2])
        c = exp(log_c)
        for j in range(len(free)):
            free[j] += shift
        if is_draw[sweep]:
            draw = draws[kept]
            kept = kept + 1
            log_mass = log_gamma(branch(seed, 3), 0, matrix.mass_prior[0] + matrix.num_columns)
            mass_rate, _, unit = _mass_terms(matrix, c, exposure)
            draw[0] = max(exp(log_mass) / mass_rate, FLOOR / unit)
            draw[1] = c
            draw[2] = discount
            for j in range(len(free) if moves_rows else 0):
                draw[j + 3] = row_parameter_of(process, free[j])
