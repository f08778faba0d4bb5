"""Random draws from explicit seeds. They equal those of `numerics.splitmix`, to rounding.

A seed starts a SplitMix64 sequence (Steele, Lea and Flood, 2014), any position of which can be read
directly. So no state passes from one element to the next, and a loop of draws vectorises.
"""

import math

import numpy as np

from jaxcount.numerics.loops.constants import (
    BITS_OF_ONE,
    BRANCH_INCREMENT,
    INCREMENT,
    MULTIPLIERS,
)
from jaxcount.numerics.loops.special_functions import from_bits, log, log1p, polynomial
from jaxcount.runtime.compiling import generic, helper, loop, separate
from jaxcount.runtime.vectors import where

TILE_WIDTH = 8
"""The number of customers in a tile of `processes.table_counts`."""

MAX_SLICE_STEPS = 100
"""By then the interval has shrunk to the starting point, which is kept."""

_SINE_SERIES = tuple((-1) ** k / math.factorial(2 * k + 1) for k in range(11))


@helper
def _mix(z: np.uint64) -> np.uint64:
    z = (z ^ (z >> np.uint64(30))) * MULTIPLIERS[0]
    z = (z ^ (z >> np.uint64(27))) * MULTIPLIERS[1]
    return z ^ (z >> np.uint64(31))


@helper
def branch(seed: np.uint64, index: int) -> np.uint64:
    """The seed of an independent stream, one for each index."""
    return _mix(seed + np.uint64(index + 1) * BRANCH_INCREMENT)


@helper
def uniform(seed: np.uint64, counter: int) -> float:
    """The stream's uniform at this position. It lies in (0, 1), and has 52 random bits."""
    bits = _mix(seed + np.uint64(counter) * INCREMENT)
    return from_bits((bits >> np.uint64(12)) | BITS_OF_ONE) - (1 - 2.0**-53)


@helper
def fill_uniforms(seed: np.uint64, out: np.ndarray, size: int) -> None:
    """Put the stream's first uniforms at the start of ``out``."""
    for i in range(size):
        out[i] = uniform(seed, i)


@helper
def normal(u: float, v: float) -> float:
    """Box and Muller's method. A series stands in for the sine, and vectorises."""
    angle = math.pi * (u - 0.5)
    return math.sqrt(-2 * log(v)) * angle * polynomial(_SINE_SERIES, angle * angle)


@helper
def _try_log_gamma(seed: np.uint64, counter: int, shape: float, attempt: int) -> float:
    """One proposal of Marsaglia and Tsang's method, or +inf if it is rejected."""
    is_small = shape < 1
    centre = where(is_small, shape + 1, shape) - 1 / 3

    attempts_seed = branch(seed, 1)
    x = normal(
        uniform(branch(attempts_seed, 3 * attempt), counter),
        uniform(branch(attempts_seed, 3 * attempt + 1), counter),
    )

    # The proposal is centre × (1 + w)³.
    w = x / math.sqrt(9 * centre)
    log_root = log1p(w)
    log_ratio = x * x / 2 + centre * (3 * (log_root - w) - w * w * (3 + w))
    log_coin = log(uniform(branch(attempts_seed, 3 * attempt + 2), counter))
    is_rejected = (w <= -1) | (log_coin > log_ratio)

    # For a shape a below 1, Gamma(a) is Gamma(a + 1) times a uniform to the power 1/a.
    log_power = log(uniform(branch(seed, 0), counter)) / shape
    value = log(centre) + 3 * log_root + where(is_small, log_power, 0.0)
    return where(is_rejected, np.inf, value)


@separate
def _retry_log_gamma(seed: np.uint64, counter: int, shape: float, attempt: int) -> float:
    while True:
        value = _try_log_gamma(seed, counter, shape, attempt)
        if value != np.inf or shape == np.inf:
            return value
        attempt += 1


@helper
def draw_log_gamma(seed: np.uint64, counter: int, shape: float) -> float:
    """The logarithm of a Gamma(shape, 1) draw, which is −inf if the shape is 0."""
    return _retry_log_gamma(seed, counter, shape, 0)


@separate
def fill_log_gammas(
    seed: np.uint64, first_counter: int, shapes: np.ndarray, out: np.ndarray
) -> None:
    """`draw_log_gamma` of each shape. The first attempts vectorise, and few are rejected."""
    for i in range(len(shapes)):
        out[i] = _try_log_gamma(seed, first_counter + i, shapes[i], 0)
    for i in range(len(shapes)):
        if out[i] == np.inf:
            out[i] = _retry_log_gamma(seed, first_counter + i, shapes[i], 1)


@helper
def log_gammas_operation(
    seed: np.ndarray, first_counter: np.ndarray, shapes: np.ndarray, out: np.ndarray
) -> None:
    """`fill_log_gammas` as `runtime.bridge` calls it, with arrays in place of scalars."""
    fill_log_gammas(seed[0], first_counter[0], shapes, out)


@helper
def tables_in_run(seed: np.uint64, run: int, weight: float, position: float, stop: float) -> float:
    """The number of tables that the customers from ``position`` up to ``stop`` open.

    Customer i opens one with probability weight/(weight + i). That falls with i, so a geometric
    skip at the present probability finds a candidate, who is then kept with the ratio of the two.
    """
    tables = 0.0
    step = 0
    while position < stop:
        step_seed = branch(seed, step)
        gap = np.floor(-log(uniform(step_seed, 2 * run)) / log1p(weight / position))
        is_kept = uniform(step_seed, 2 * run + 1) * (weight + position + gap) < weight + position
        tables += is_kept & (position + gap < stop)
        position = position + gap + 1
        step += 1
    return tables


@helper
def later_tables_operation(
    seed: np.ndarray,
    weights: np.ndarray,
    tile_restaurants: np.ndarray,
    tile_positions: np.ndarray,
    run_restaurants: np.ndarray,
    run_starts: np.ndarray,
    run_stops: np.ndarray,
    tables: np.ndarray,
    opened: np.ndarray,
) -> None:
    """The loop form of `table_counts.later_tables`, with one weight for each restaurant.

    It fills ``tables``. ``opened`` is scratch space for each tile.
    """
    coin_seed = branch(seed[0], 0)
    run_seed = branch(seed[0], 1)

    # Early customers come in tiles, and toss a coin each. The weights are gathered first, and the
    # results scattered last, so that the loop of coins vectorises.
    for tile in range(len(tile_restaurants)):
        opened[tile] = weights[np.uint32(tile_restaurants[tile])]
    for tile in range(len(tile_restaurants)):
        weight = opened[tile]
        count = 0.0
        for i in range(TILE_WIDTH):
            counter = tile * TILE_WIDTH + i
            position = tile_positions[counter]  # It is 0 for padding.
            count += (position > 0) & (uniform(coin_seed, counter) * (weight + position) < weight)
        opened[tile] = count
    for restaurant in range(len(tables)):
        tables[restaurant] = 0
    for tile in range(len(tile_restaurants)):
        tables[np.uint32(tile_restaurants[tile])] += opened[tile]

    # The later customers of large counts come in runs, which are crossed by skips.
    for run in range(len(run_restaurants)):
        restaurant = run_restaurants[run]
        start = float(run_starts[run])
        stop = float(run_stops[run])
        tables[restaurant] += tables_in_run(run_seed, run, weights[restaurant], start, stop)


fill_later_tables = loop(later_tables_operation)


@generic
def log_density(target: tuple, x: float) -> float:
    """What `slice_step` samples. Each kind of target registers its own."""
    raise NotImplementedError


@helper
def slice_step(seed: np.uint64, target: tuple, x: float, width: float) -> float:
    """Neal's (2003) slice sampler, which shrinks a random interval of a fixed width."""
    low = x - width * uniform(branch(seed, 0), 0)
    high = low + width
    level = 0.0
    for step in range(MAX_SLICE_STEPS):
        # Step 0 evaluates the starting point, so that the density is inlined only once.
        u = uniform(branch(seed, step + 1), 0)
        proposal = low + u * (high - low) if step else x
        value = log_density(target, proposal)
        if step == 0:
            level = value + log(u)  # The slice is wherever the density is above this.
        elif value > level:
            return proposal
        elif proposal < x:
            low = proposal
        else:
            high = proposal
    return x
