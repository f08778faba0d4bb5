"""The marked GNBP's sweep as a compiled loop, which `fit` runs on a CPU.

`inference.marked.gibbs` explains the moves. It is their JAX form, and makes the same draws from the
same seeds. Without this loop, `fit` would compile for 15 s at each new shape, and then take five
times as long. Every array's length is a multiple of the width of a vector.
"""

from typing import NamedTuple

import numpy as np

from jaxcount.inference.loops.collapsed_sweep import (
    MOVES_PER_WIDTH,
    TUNING_RATE,
    TUNING_SWEEPS,
    UNCORRECTED_SWEEPS,
)
from jaxcount.inference.loops.marked_terms import (
    ExposureCurve,
    MarkedMatrix,
    RoughRule,
    condense,
    count_terms,
    exposure_at,
    fill_cell_sums,
    fill_exposure_curve,
    gamma_rate,
    log_gamma_of_log,
    mark_nodes,
    sigmoid,
)
from jaxcount.numerics.loops.constants import (
    FLOOR,
    INFERRED_DISCOUNTS,
    LEAST_MARK_SHAPE,
    MOST_LOG_MASS_UNIT,
    NUM_MARK_NODES,
)
from jaxcount.numerics.loops.draws import (
    branch,
    draw_log_gamma,
    fill_log_gammas,
    fill_uniforms,
    log_density,
    normal,
    slice_step,
    uniform,
)
from jaxcount.numerics.loops.special_functions import (
    exp,
    log,
    log1p,
    log_rising,
    maximum,
    softplus,
    sqrt,
)
from jaxcount.runtime.compiling import helper, loop, separate
from jaxcount.runtime.vectors import WIDTH, Real, full, lane_sum, load, store, where

COLUMN_MOVES = 2
GLOBAL_CYCLES = 2

LONGEST_STEP = 2.0
MOST_DEVIATIONS = 3.0
"""A longer step would be refused, since the way back is improbable."""

LEAST_POWER = 0.3
"""Far down the prior's tail it has no curvature, and this stands in for θˢ."""

FEW_TABLES = 10.0
"""With fewer tables, a weight goes as the inverse of its rate, and with more, of its scale."""

LEAST_UNSEEN_SHAPE = 0.01

# The coordinates of the global parameters. The last two are on the whole real line.
LOG_C, SHIFT, SHAPE, DISCOUNT = range(4)

# The rows of a point of all columns.
NUM_COLUMN_FIELDS = 10
_LOG_WEIGHT, _MARK, _DENSITY, _LOG_RATE, _MEAN, _DEVIATION = range(6)
_SHAPE, _LEVEL, _ON_RATE, _ON_MARK = range(6, NUM_COLUMN_FIELDS)

# The rows of a point of all rows. Its density, mean and deviation lie as above.
_LOGIT = 0
_COST = 1
NUM_ROW_FIELDS = 6


class Model(NamedTuple):
    """The hyperpriors. A discount that is not inferred is ``fixed_discount``, which may be 0."""

    mass: np.ndarray
    concentration: np.ndarray
    row: np.ndarray
    discount: np.ndarray
    shape: np.ndarray
    fixed_discount: float
    scales_mass: bool


class Chain(NamedTuple):
    """The state, which the loop changes in place."""

    point: np.ndarray  # (3 or 4,): the global parameters
    mass: np.ndarray  # (1,)
    widths: np.ndarray  # as the point
    logits: np.ndarray
    log_weights: np.ndarray
    marks: np.ndarray


class Work(NamedTuple):
    """Scratch space. In the first two, index 0 is the present point and 1 the proposal."""

    columns: np.ndarray  # (2, NUM_COLUMN_FIELDS, columns)
    rows: np.ndarray  # (2, NUM_ROW_FIELDS, rows)
    curve: ExposureCurve
    rough: RoughRule
    atoms: np.ndarray  # (2, columns + NUM_MARK_NODES): marks and weights, of the seen and unseen
    unseen: np.ndarray  # (4, NUM_MARK_NODES): their probabilities, shapes, log means and log totals
    exposures: np.ndarray  # (3, columns): at each mark, with two derivatives
    sums: np.ndarray  # (3, the more of rows and columns)
    scratch: np.ndarray  # (2, the same)


class _Parameters(NamedTuple):
    concentration: float
    shape: float
    discount: float


@helper
def _parameters_at(model: Model, point: np.ndarray) -> _Parameters:
    discount = model.fixed_discount
    if len(point) > DISCOUNT:
        low, high = INFERRED_DISCOUNTS
        discount = low + (high - low) * sigmoid(point[DISCOUNT])
    return _Parameters(exp(point[LOG_C]), LEAST_MARK_SHAPE + exp(point[SHAPE]), discount)


@helper
def _store_proposal(
    point: np.ndarray, i: int, x: Real, step: Real, precision: Real, is_corrected: bool
) -> None:
    deviation = -maximum(-1 / sqrt(precision), full(-LONGEST_STEP))
    longest = MOST_DEVIATIONS * deviation if is_corrected else full(LONGEST_STEP / 2)
    store(point[_MEAN], i, x - maximum(-maximum(step, -longest), -longest))
    store(point[_DEVIATION], i, deviation)


@helper
def _log_normal(point: np.ndarray, i: int, x: Real) -> Real:
    deviation = load(point[_DEVIATION], i)
    standard = (x - load(point[_MEAN], i)) / deviation
    return -0.5 * standard * standard - log(deviation)


@separate
def _draw_proposals(seed: np.uint64, point: np.ndarray, out: np.ndarray) -> None:
    size = len(out)
    for i in range(size):
        out[i] = normal(uniform(seed, i), uniform(seed, size + i))
    for i in range(size):
        out[i] = point[_MEAN, i] + point[_DEVIATION, i] * out[i]


@separate
def _take_accepted(
    seed: np.uint64, points: np.ndarray, log_ratios: np.ndarray, is_corrected: bool, work: Work
) -> None:
    """Copy the proposals that pass their tests into the present point."""
    size = points.shape[2]
    coins = work.scratch[0]
    fill_uniforms(seed, coins, size)
    for i in range(0, size, WIDTH):
        threshold = log(load(coins, i)) if is_corrected else full(-np.inf)
        is_accepted = load(log_ratios, i) > threshold
        for field in range(points.shape[1]):
            old = points[0, field]
            store(old, i, where(is_accepted, load(points[1, field], i), load(old, i)))


# The columns.


@separate
def _fill_exposures(marks: np.ndarray, work: Work) -> None:
    for i in range(0, len(marks), WIDTH):
        exposure, sum_probs, sum_variances = exposure_at(work.curve, load(marks, i))
        store(work.exposures[0], i, exposure)
        store(work.exposures[1], i, sum_probs)
        store(work.exposures[2], i, sum_variances)


@separate
def _evaluate_columns(
    matrix: MarkedMatrix,
    given: _Parameters,
    logits: np.ndarray,
    point: np.ndarray,
    is_corrected: bool,
    work: Work,
) -> None:
    """Fill in a point from its log weights and marks, whose exposures are in ``work``."""
    fill_cell_sums(matrix, logits, point[_MARK], True, work.scratch, work.sums)
    for i in range(0, len(matrix.sizes), WIDTH):
        log_weights = load(point[_LOG_WEIGHT], i)
        marks = load(point[_MARK], i)
        exposure = load(work.exposures[0], i)
        sum_probs = load(work.exposures[1], i)
        rate = given.concentration + exposure
        log_rate = log(rate)
        weights = exp(log_weights)

        least = maximum(load(matrix.sizes, i), full(1.0)) - given.discount
        log_product, later_tables, variance = count_terms(matrix, i, weights)
        tables = least + maximum(later_tables, full(0.0))
        weight_shape = maximum(tables - variance, least)
        elasticity = tables / weight_shape
        mode = log_weights + elasticity * (log(tables) - log_rate - log_weights)
        on_rate = elasticity * FEW_TABLES / (FEW_TABLES + tables)
        on_mark = (elasticity - on_rate) * sum_probs / rate
        power = exp(given.shape * marks)
        density = log_product + least * log_weights - weights * rate + load(work.sums[0], i)
        store(point[_DENSITY], i, density + given.shape * marks - power)
        store(point[_LOG_RATE], i, log_rate)
        store(point[_SHAPE], i, weight_shape)
        store(point[_LEVEL], i, mode + on_rate * log_rate + on_mark * marks)
        store(point[_ON_RATE], i, on_rate)
        store(point[_ON_MARK], i, on_mark)

        r = tables / rate
        on_mean = r * sum_probs
        on_few = r * maximum(exposure - sum_probs, full(0.0))
        sum_squares = maximum(sum_probs - load(work.exposures[2], i), full(1e-300))
        on_weight = on_few / (1 + 2 * on_few / sum_squares) + given.concentration * r
        precision = on_mean * on_weight / (on_mean + on_weight)
        precision += given.shape * given.shape * (power + LEAST_POWER)
        slope = load(work.sums[1], i) - exp(mode) * sum_probs
        slope += given.shape * (1 - power)
        _store_proposal(point, i, marks, slope / precision, precision, is_corrected)


@helper
def _weight_mode(point: np.ndarray, i: int, log_rate: Real, marks: Real) -> Real:
    fall = load(point[_ON_RATE], i) * log_rate + load(point[_ON_MARK], i) * marks
    return load(point[_LEVEL], i) - fall


@separate
def _log_column_move(start: np.ndarray, end: np.ndarray, i: int) -> Real:
    """The log density at the start, plus that of proposing the end from there."""
    marks = load(end[_MARK], i)
    offset = load(end[_LOG_WEIGHT], i) - _weight_mode(start, i, load(end[_LOG_RATE], i), marks)
    value = load(start[_DENSITY], i) + _log_normal(start, i, marks)
    return value + log_gamma_of_log(offset, load(start[_SHAPE], i))


@separate
def _update_columns(
    seed: np.uint64,
    matrix: MarkedMatrix,
    given: _Parameters,
    chain: Chain,
    is_corrected: bool,
    work: Work,
) -> None:
    old = work.columns[0]
    new = work.columns[1]
    width = len(chain.marks)
    for k in range(width):
        old[_LOG_WEIGHT, k] = chain.log_weights[k]
        old[_MARK, k] = chain.marks[k]
    _fill_exposures(chain.marks, work)
    _evaluate_columns(matrix, given, chain.logits, old, is_corrected, work)

    for move in range(1, 1 + COLUMN_MOVES):
        move_seed = branch(seed, move)
        _draw_proposals(branch(move_seed, 0), old, new[_MARK])
        _fill_exposures(new[_MARK], work)
        fill_log_gammas(branch(move_seed, 1), 0, old[_SHAPE], new[_LOG_WEIGHT])
        for i in range(0, width, WIDTH):
            log_rate = log(given.concentration + load(work.exposures[0], i))
            mode = _weight_mode(old, i, log_rate, load(new[_MARK], i))
            offset = load(new[_LOG_WEIGHT], i) - log(load(old[_SHAPE], i))
            store(new[_LOG_WEIGHT], i, mode + offset)
        _evaluate_columns(matrix, given, chain.logits, new, is_corrected, work)
        for i in range(0, width, WIDTH):
            log_ratio = _log_column_move(new, old, i) - _log_column_move(old, new, i)
            store(work.sums[0], i, where(load(matrix.sizes, i) > 0, log_ratio, -np.inf))
        _take_accepted(branch(move_seed, 2), work.columns, work.sums[0], is_corrected, work)

    for k in range(width):
        chain.log_weights[k] = old[_LOG_WEIGHT, k]
        chain.marks[k] = old[_MARK, k]


# The rows.


@separate
def _shared_terms(
    matrix: MarkedMatrix, given: _Parameters, mass: float, logits: np.ndarray, work: Work
) -> float:
    """Tabulate the exposure, and fit the unseen weights. Return −γλ − Σ weight × exposure."""
    fill_exposure_curve(logits, matrix.num_rows, work.curve)
    marks = work.atoms[0]
    weights = work.atoms[1]
    width = len(matrix.sizes)
    value = full(0.0)
    for i in range(0, width + NUM_MARK_NODES, WIDTH):
        exposure, _, _ = exposure_at(work.curve, load(marks, i))
        if i < width:
            value -= load(weights, i) * exposure
            continue
        expected = mass * load(work.unseen[0], i - width)
        value -= expected * gamma_rate(given.concentration, exposure, given.discount)
        log_rate = log(given.concentration + exposure)
        log_mean = log(expected) + (given.discount - 1) * log_rate
        shape = exp(log_mean + log_rate) / (1 - given.discount)
        store(work.unseen[1], i - width, maximum(shape, full(LEAST_UNSEEN_SHAPE)))
        store(work.unseen[2], i - width, log_mean)
    return lane_sum(value)


@separate
def _log_unseen(unseen: np.ndarray) -> float:
    value = full(0.0)
    for i in range(0, NUM_MARK_NODES, WIDTH):
        value += log_gamma_of_log(load(unseen[3], i) - load(unseen[2], i), load(unseen[1], i))
    return lane_sum(value)


@separate
def _evaluate_rows(
    matrix: MarkedMatrix,
    prior: np.ndarray,
    marks: np.ndarray,
    point: np.ndarray,
    is_corrected: bool,
    work: Work,
) -> None:
    """Fill in a point from its logits."""
    fill_cell_sums(matrix, point[_LOGIT], marks, False, work.scratch, work.sums)
    for i in range(0, point.shape[1], WIDTH):
        logits = load(point[_LOGIT], i)
        odds = exp(logits)
        own = sigmoid(logits)
        cost = full(0.0)
        down = prior[1] * own
        down_slope = down * (1 - own)
        for node in range(len(work.rough.scales)):
            cell_odds = odds * work.rough.scales[node]
            failure = 1 / (1 + cell_odds)
            weight = work.rough.weights[node]
            cost += weight * log1p(cell_odds)
            down += weight * cell_odds * failure
            down_slope += weight * cell_odds * failure * failure

        up = load(work.sums[1], i) + prior[0] * (1 - own)
        stiffness = (load(work.sums[2], i) + prior[0] * own * (1 - own)) / up + down_slope / down
        step = log(up / down) / stiffness
        _store_proposal(point, i, logits, step, sqrt(up * down) * stiffness, is_corrected)
        store(point[_COST], i, cost)
        store(point[_DENSITY], i, load(work.sums[0], i) - cost + _log_row_prior(prior, logits))


@helper
def _log_row_prior(prior: np.ndarray, logits: Real) -> Real:
    return -(prior[0] + prior[1]) * softplus(-logits) - prior[1] * logits


@helper
def _deepest(logits: np.ndarray, num_rows: int) -> float:
    deepest = logits[0]
    for row in range(num_rows):
        deepest = max(deepest, logits[row])
    return deepest


@separate
def _update_rows(
    seed: np.uint64,
    matrix: MarkedMatrix,
    prior: np.ndarray,
    given: _Parameters,
    chain: Chain,
    is_corrected: bool,
    work: Work,
) -> None:
    """Move the logits, and leave the curve of their exposure in ``work``."""
    width = len(chain.marks)
    marks = work.atoms[0]
    weights = work.atoms[1]
    for i in range(0, width, WIDTH):
        store(marks, i, load(chain.marks, i))
        store(weights, i, where(load(matrix.sizes, i) > 0, exp(load(chain.log_weights, i)), 0.0))
    knee = log(given.concentration) - _deepest(chain.logits, matrix.num_rows)
    for i in range(0, NUM_MARK_NODES, WIDTH):
        nodes, probs = mark_nodes(given.shape, knee, i)
        store(marks, width + i, nodes)
        store(work.unseen[0], i, probs)

    log_ratio = -_shared_terms(matrix, given, chain.mass[0], chain.logits, work)
    log_totals = work.unseen[3]
    fill_log_gammas(branch(seed, 0), 0, work.unseen[1], log_totals)
    for i in range(NUM_MARK_NODES):
        log_totals[i] += work.unseen[2, i] - log(work.unseen[1, i])
        weights[width + i] = exp(log_totals[i])
    log_ratio -= _log_unseen(work.unseen)
    condense(marks, weights, work.rough)

    old = work.rows[0]
    new = work.rows[1]
    for row in range(len(chain.logits)):
        old[_LOGIT, row] = chain.logits[row]
    _evaluate_rows(matrix, prior, chain.marks, old, is_corrected, work)
    _draw_proposals(branch(seed, 1), old, new[_LOGIT])
    _evaluate_rows(matrix, prior, chain.marks, new, is_corrected, work)
    log_ratios = work.sums[0]
    for i in range(0, len(chain.logits), WIDTH):
        backward = load(new[_DENSITY], i) + _log_normal(new, i, load(old[_LOGIT], i))
        forward = load(old[_DENSITY], i) + _log_normal(old, i, load(new[_LOGIT], i))
        store(log_ratios, i, backward - forward)
    for row in range(matrix.num_rows):
        log_ratio -= old[_COST, row]
    _take_accepted(branch(seed, 2), work.rows, log_ratios, is_corrected, work)
    for row in range(matrix.num_rows):
        log_ratio += old[_COST, row]

    log_ratio += _shared_terms(matrix, given, chain.mass[0], old[_LOGIT], work)
    log_ratio += _log_unseen(work.unseen)
    if log_ratio > (log(uniform(branch(seed, 3), 0)) if is_corrected else -np.inf):
        for row in range(matrix.num_rows):
            chain.logits[row] = old[_LOGIT, row]
    else:
        fill_exposure_curve(chain.logits, matrix.num_rows, work.curve)


# The global parameters.


class _AlongAxis(NamedTuple):
    """Their density as a function of one coordinate. The three sums are over the columns."""

    matrix: MarkedMatrix
    model: Model
    chain: Chain
    curve: ExposureCurve
    num_columns: float
    sum_weights: float
    sum_log_weights: float
    axis: int


@separate
def _mass_rate(model: Model, point: np.ndarray, curve: ExposureCurve) -> tuple[float, float]:
    """The rate of the mass's gamma conditional, and the log of the mass's unit."""
    given = _parameters_at(model, point)
    knee = point[LOG_C] - (curve.ends[1] + point[SHIFT])
    column_rate = full(0.0)
    for i in range(0, NUM_MARK_NODES, WIDTH):
        marks, probs = mark_nodes(given.shape, knee, i)
        exposure, _, _ = exposure_at(curve, marks + point[SHIFT])
        column_rate += probs * gamma_rate(given.concentration, exposure, given.discount)
    log_unit = 0.0
    if model.scales_mass:
        log_unit = given.discount * point[LOG_C] - log1p(-given.discount)
    return model.mass[1] * exp(log_unit) + lane_sum(column_rate), log_unit


@log_density.register
def _log_density_along_axis(along: _AlongAxis, x: float) -> float:
    matrix = along.matrix
    model = along.model
    chain = along.chain
    point = chain.point
    point[along.axis] = x
    given = _parameters_at(model, point)
    rate, log_unit = _mass_rate(model, point, along.curve)
    if given.concentration < FLOOR or not abs(log_unit) < MOST_LOG_MASS_UNIT:
        return -np.inf
    value = model.mass[0] * log_unit - (model.mass[0] + along.num_columns) * log(rate)
    value += model.concentration[0] * point[LOG_C] - model.concentration[1] * given.concentration
    value += model.shape[0] * point[SHAPE] - model.shape[1] * exp(point[SHAPE])
    if len(point) > DISCOUNT:
        value -= model.discount[0] * softplus(-point[DISCOUNT])
        value -= model.discount[1] * softplus(point[DISCOUNT])

    log_gamma = log_rising(1.0, 1 - given.discount) - log1p(-given.discount)
    value += along.num_columns * (log(given.shape) - log_gamma)
    value -= given.discount * along.sum_log_weights + given.concentration * along.sum_weights
    # The other terms are constant along the other axes.
    if along.axis == SHIFT:
        for row in range(matrix.num_rows):
            value += _log_row_prior(model.row, chain.logits[row] + point[SHIFT])
    if along.axis == SHIFT or along.axis == SHAPE:
        of_marks = full(0.0)
        for i in range(0, len(chain.marks), WIDTH):
            standard = given.shape * (load(chain.marks, i) - point[SHIFT])
            of_marks += where(load(matrix.sizes, i) > 0, standard - exp(standard), 0.0)
        value += lane_sum(of_marks)
    return value


@separate
def _update_globals(
    seed: np.uint64, matrix: MarkedMatrix, model: Model, chain: Chain, is_tuning: bool, work: Work
) -> None:
    num_columns = 0.0
    sum_weights = 0.0
    sum_log_weights = 0.0
    for k in range(len(chain.marks)):
        if matrix.sizes[k] > 0:
            num_columns += 1
            sum_weights += exp(chain.log_weights[k])
            sum_log_weights += chain.log_weights[k]

    point = chain.point
    for index in range(GLOBAL_CYCLES * len(point)):
        axis = index % len(point)
        along = _AlongAxis(
            matrix, model, chain, work.curve, num_columns, sum_weights, sum_log_weights, axis
        )
        start = point[axis]
        point[axis] = slice_step(branch(seed, 1 + index), along, start, chain.widths[axis])
        if is_tuning and index >= (GLOBAL_CYCLES - 1) * len(point):
            wanted = MOVES_PER_WIDTH * abs(point[axis] - start)
            chain.widths[axis] += TUNING_RATE * (wanted - chain.widths[axis])

    rate, log_unit = _mass_rate(model, point, work.curve)
    log_gamma = draw_log_gamma(branch(seed, 0), 0, model.mass[0] + num_columns)
    chain.mass[0] = max(exp(log_gamma) / rate, FLOOR * exp(-log_unit))
    for row in range(matrix.num_rows):
        chain.logits[row] += point[SHIFT]
    for k in range(len(chain.marks)):
        chain.marks[k] -= point[SHIFT] if matrix.sizes[k] > 0 else 0.0
    point[SHIFT] = 0.0


@loop
def run_sweeps(
    seeds: np.ndarray,
    is_kept: np.ndarray,
    matrix: MarkedMatrix,
    model: Model,
    chain: Chain,
    num_earlier: int,
    moves_parameters: bool,
    work: Work,
    out: np.ndarray,
) -> None:
    """A sweep for each seed. A kept one fills a row of ``out``: γ, c, s, a, and then the logits.

    Without ``moves_parameters``, only the columns move.
    """
    fill_exposure_curve(chain.logits, matrix.num_rows, work.curve)
    draw = 0
    for sweep in range(len(seeds)):
        seed = seeds[sweep]
        is_corrected = num_earlier + sweep >= UNCORRECTED_SWEEPS
        given = _parameters_at(model, chain.point)
        if moves_parameters:
            _update_rows(branch(seed, 0), matrix, model.row, given, chain, is_corrected, work)
        _update_columns(branch(seed, 1), matrix, given, chain, is_corrected, work)
        is_tuning = num_earlier + sweep < TUNING_SWEEPS
        if moves_parameters:
            _update_globals(branch(seed, 2), matrix, model, chain, is_tuning, work)
        if is_kept[sweep]:
            out[draw, 0] = chain.mass[0]
            out[draw, 1], out[draw, 2], out[draw, 3] = _parameters_at(model, chain.point)
            for row in range(len(chain.logits)):
                out[draw, 4 + row] = chain.logits[row]
            draw += 1
