"""The terms of the marked GNBP's density, for `marked_sweep`. They take vectors.

Each is the loop's form of a function in `processes.marked` or `numerics`, which explains it.
"""

from typing import NamedTuple

import numpy as np

from jaxcount.numerics.loops.constants import (
    MARK_REACH,
    NEGLIGIBLE_WEIGHT,
    NUM_MARK_NODES,
    USUAL_KNEE,
    WIDEST_LOGIT_RANGE,
)
from jaxcount.numerics.loops.special_functions import (
    exp,
    exp_remainder,
    floor,
    log,
    log1p,
    log_rising,
    maximum,
    softplus,
)
from jaxcount.runtime.compiling import helper, separate
from jaxcount.runtime.vectors import WIDTH, Real, full, gather, lane, lane_sum, load, store, where

_LANES = np.arange(float(WIDTH))


class MarkedMatrix(NamedTuple):
    """The entries, and the fields of `CountSeries`."""

    num_rows: int
    rows: np.ndarray
    columns: np.ndarray
    counts: np.ndarray
    sizes: np.ndarray
    excess: np.ndarray
    reach: np.ndarray
    coefficients: np.ndarray  # (columns / WIDTH, powers, WIDTH)


class ExposureCurve(NamedTuple):
    """The `SoftplusSums` of `exposure_curve`, with the basis that makes it and scratch space."""

    points: np.ndarray
    to_series: np.ndarray
    to_powers: np.ndarray
    ends: np.ndarray  # the least logit, the greatest, and the number of rows between
    coefficients: np.ndarray  # (powers, WIDTH), since there is a panel for each lane
    values: np.ndarray  # (3, powers, WIDTH)
    panels: np.ndarray  # (WIDTH,), unsigned


class RoughRule(NamedTuple):
    """The result of `condensed_in_jax`, as scales and weights, and the basis that makes it."""

    points: np.ndarray
    to_weights: np.ndarray
    moments: np.ndarray  # (panels, points)
    scales: np.ndarray
    weights: np.ndarray


@helper
def sigmoid(x: Real) -> Real:
    return 1 / (1 + exp(-x))


@helper
def _expm1(x: Real) -> Real:
    return x + exp_remainder(x)


@separate
def log_gamma_of_log(x: Real, shape: Real) -> Real:
    log_peak = (shape + 1) * log(shape) - shape - log_rising(full(1.0), shape)
    return log_peak - shape * exp_remainder(x)


@separate
def gamma_rate(c: float, exposure: Real, discount: float) -> Real:
    growth = log1p(exposure / c)
    power = discount * growth
    return growth * exp(discount * log(c)) * where(power == 0, 1.0, _expm1(power) / power)


@separate
def mark_nodes(shape: float, knee: float, start: int) -> tuple[Real, Real]:
    """The nodes and weights of `mark_rule`, from this one on."""
    low = max(-MARK_REACH, shape * (min(knee, USUAL_KNEE) - MARK_REACH))
    step = (log(36 + 3.5 / shape) - low) / (NUM_MARK_NODES - 1)
    standard = low + step * (float(start) + load(_LANES, 0))
    return standard / shape, exp(standard - exp(standard)) * step


@separate
def _multiply(values: np.ndarray, matrix: np.ndarray, out: np.ndarray) -> None:
    for column in range(len(matrix)):
        total = full(0.0)
        for row in range(len(matrix)):
            total += load(values[row], 0) * matrix[row, column]
        store(out[column], 0, total)


@separate
def fill_exposure_curve(logits: np.ndarray, num_rows: int, curve: ExposureCurve) -> None:
    high = logits[0]
    for row in range(num_rows):
        high = max(high, logits[row])
    low = high - 1
    for row in range(num_rows):
        if logits[row] > high - WIDEST_LOGIT_RANGE:
            low = min(low, logits[row])
    sigmas = curve.values[0]
    sums = curve.values[1]
    for point in range(len(curve.points)):
        position = (high - low) * (load(_LANES, 0) + curve.points[point]) / WIDTH
        store(sigmas[point], 0, _expm1(position) / _expm1(high - low))
        store(sums[point], 0, full(0.0))

    num_used = 0
    for row in range(num_rows):
        if logits[row] >= low:
            num_used += 1
            excess = _expm1(logits[row] - low)
            for point in range(len(curve.points)):
                sigma = load(sigmas[point], 0)
                store(sums[point], 0, load(sums[point], 0) + log1p(excess * sigma) / sigma)
    _multiply(sums, curve.to_series, curve.values[2])
    _multiply(curve.values[2], curve.to_powers, curve.coefficients)
    curve.ends[0] = low
    curve.ends[1] = high
    curve.ends[2] = num_used


@separate
def exposure_at(curve: ExposureCurve, marks: Real) -> tuple[Real, Real, Real]:
    """The summed exposure, and its two derivatives."""
    span = curve.ends[1] - curve.ends[0]
    num_rows = curve.ends[2]
    logits = curve.ends[0] + marks
    sigma = sigmoid(logits)
    largest = _expm1(span)
    position = log1p(largest * sigma) * (WIDTH / span)
    # A NaN goes to the last panel too.
    panels = where(position < WIDTH - 1, floor(position), WIDTH - 1.0)
    for i in range(WIDTH):
        curve.panels[i] = np.uint32(lane(panels, i))
    x = 2 * (position - panels) - 1
    value = slope = half_bend = full(0.0)
    for power in range(len(curve.coefficients) - 1, -1, -1):
        half_bend = half_bend * x + slope
        slope = slope * x + value
        value = value * x + gather(curve.coefficients[power], curve.panels, 0)

    # These are the derivatives of σ and of x in the mark.
    sigma_slope = sigma * (1 - sigma)
    sigma_bend = sigma_slope * (1 - 2 * sigma)
    growth = largest * sigma_slope / (1 + largest * sigma)
    x_slope = 2 * WIDTH / span * growth
    x_bend = x_slope * (1 - 2 * sigma - growth)
    bend = 2 * half_bend * x_slope * x_slope + slope * x_bend
    slope *= x_slope
    return (
        num_rows * softplus(logits) + sigma * value,
        num_rows * sigma + sigma_slope * value + sigma * slope,
        num_rows * sigma_slope + sigma_bend * value + 2 * sigma_slope * slope + sigma * bend,
    )


@helper
def count_terms(matrix: MarkedMatrix, start: int, r: Real) -> tuple[Real, Real, Real]:
    """G(r) for the columns from this one on, and its two derivatives in ln r."""
    reach = maximum(load(matrix.reach, start), full(2.0))
    far = r / reach
    unit = 2 / log(reach)
    x = unit * log1p((r - far) / (1 + far)) - 1
    coefficients = matrix.coefficients[start // WIDTH]
    value = slope = half_bend = full(0.0)
    for power in range(len(coefficients) - 1, -1, -1):
        half_bend = half_bend * x + slope
        slope = slope * x + value
        value = value * x + load(coefficients[power], 0)

    # With σ = r/(1 + r) and φ = far/(1 + far), G is excess × ln(1 + far) + reach × φ × value.
    sigma = r / (1 + r)
    phi = far / (1 + far)
    phi_slope = phi / (1 + far)
    x_slope = unit * (sigma - phi)
    x_bend = unit * (sigma / (1 + r) - phi_slope)
    bend = 2 * half_bend * x_slope * x_slope + slope * x_bend
    slope *= x_slope
    excess = load(matrix.excess, start)
    return (
        excess * log1p(far) + reach * phi * value,
        excess * phi + reach * (phi_slope * value + phi * slope),
        excess * phi_slope + reach * (phi_slope * ((1 - 2 * phi) * value + 2 * slope) + phi * bend),
    )


@separate
def fill_cell_sums(
    matrix: MarkedMatrix,
    logits: np.ndarray,
    marks: np.ndarray,
    by_column: bool,
    scratch: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Σ n ln p, Σ n (1 − p) and Σ n p (1 − p), for each row or each column."""
    owners = matrix.columns if by_column else matrix.rows
    for i in range(0, len(logits), WIDTH):
        store(scratch[0], i, exp(-load(logits, i)))
    for i in range(0, len(marks), WIDTH):
        store(scratch[1], i, exp(-load(marks, i)))
    for i in range(sums.shape[1]):
        sums[0, i] = sums[1, i] = sums[2, i] = 0.0
    for i in range(0, len(matrix.counts), WIDTH):
        against = gather(scratch[0], matrix.rows, i) * gather(scratch[1], matrix.columns, i)
        counts = load(matrix.counts, i)
        success = 1 / (1 + against)
        log_probs = where(counts > 0, -counts * log1p(against), 0.0)
        failures = where(counts > 0, counts * against * success, 0.0)
        variances = failures * success
        # The entries are in the order of their columns, so most vectors lie within one.
        if by_column and owners[i] == owners[i + WIDTH - 1]:
            sums[0, owners[i]] += lane_sum(log_probs)
            sums[1, owners[i]] += lane_sum(failures)
            sums[2, owners[i]] += lane_sum(variances)
            continue
        for offset in range(WIDTH):
            owner = owners[i + offset]
            sums[0, owner] += lane(log_probs, offset)
            sums[1, owner] += lane(failures, offset)
            sums[2, owner] += lane(variances, offset)


@separate
def condense(marks: np.ndarray, weights: np.ndarray, rule: RoughRule) -> None:
    largest = 0.0
    for i in range(len(marks)):
        largest = max(largest, weights[i])
    low = np.inf
    high = -np.inf
    for i in range(len(marks)):
        if weights[i] >= NEGLIGIBLE_WEIGHT * largest:
            low = min(low, marks[i])
            high = max(high, marks[i])
    num_panels, size = rule.moments.shape
    width = max(high - low, 1.0) / num_panels

    for panel in range(num_panels):
        for power in range(size):
            rule.moments[panel, power] = 0.0
    for i in range(len(marks)):
        position = min((marks[i] - low) / width, num_panels) if marks[i] > low else 0.0
        panel = min(int(position), num_panels - 1) if position > 0 else 0
        term = weights[i]
        for power in range(size):
            rule.moments[panel, power] += term
            term *= 2 * (position - panel) - 1

    for panel in range(num_panels):
        for point in range(size):
            weight = 0.0
            for power in range(size):
                weight += rule.moments[panel, power] * rule.to_weights[power, point]
            rule.weights[panel * size + point] = weight
            rule.scales[panel * size + point] = exp(low + width * (panel + rule.points[point]))
