"""Exact binomial draws, many at once, each in a time that does not grow with its trials.

One draw is a long chain of dependent steps and unpredictable branches. So the draws go through each
step together, in vectors, and those that are not yet done are packed into a *queue* in between.
"""

from typing import NamedTuple

import numpy as np

from jaxcount.numerics.loops.draws import branch, fill_uniforms
from jaxcount.numerics.loops.special_functions import (
    exp,
    floor,
    log,
    log1p,
    log_rising,
    maximum,
    sqrt,
)
from jaxcount.runtime.compiling import helper, separate, signed
from jaxcount.runtime.vectors import WIDTH, any_of, full, load, store, where

_LEAST_MEAN = 10  # for rejection sampling
_LEAST_PROBABILITY = 1e-18


class Queue(NamedTuple):
    """Scratch space for the draws that are not yet done. Each array has a vector to spare."""

    indices: np.ndarray  # where each belongs among all draws
    trials: np.ndarray
    chances: np.ndarray
    counts: np.ndarray  # the proposals, and before them a uniform each
    levels: np.ndarray  # what a proposal's probability must exceed, or 0 once it is accepted

    @classmethod
    def for_draws(cls, number: int) -> "Queue":
        return cls(np.zeros(number + WIDTH, np.uint32), *np.zeros((4, number + WIDTH)))


@helper
def _enqueue(trials: np.ndarray, chances: np.ndarray, small: bool, queue: Queue) -> int:
    """Queue the draws whose mean is small, or else the others, and return their number."""
    size = np.uint64(0)
    for i in range(len(trials)):
        queue.indices[size] = i
        queue.trials[size] = trials[i]
        queue.chances[size] = chances[i]
        size += np.uint64((trials[i] * chances[i] < _LEAST_MEAN) == small)
    store(queue.trials, size, full(0.0))
    store(queue.chances, size, full(0.0))
    return signed(size)


@helper
def _dequeue(queue: Queue, size: int, out: np.ndarray) -> int:
    """Write out the proposals, and return the size of the queue without those that are accepted."""
    kept = np.uint64(0)
    for i in range(size):
        out[queue.indices[i]] = queue.counts[i]
        level = queue.levels[i]
        queue.indices[kept] = queue.indices[i]
        queue.trials[kept] = queue.trials[i]
        queue.chances[kept] = queue.chances[i]
        queue.counts[kept] = queue.counts[i]
        queue.levels[kept] = level
        kept += np.uint64(level > 0)
    return signed(kept)


@helper
def _invert(queue: Queue, size: int) -> None:
    """Turn the uniforms into counts, by a search up from 0."""
    for start in range(0, size, WIDTH):
        trials = load(queue.trials, start)
        chance = load(queue.chances, start)
        odds = chance / (1 - chance)
        probability = exp(trials * log1p(-chance))
        point = load(queue.counts, start)
        count = full(0.0)
        step = 0.0
        while True:
            # Rounding can leave a sliver beyond the tail, where the probabilities add nothing.
            goes_on = (point > probability) & (probability > _LEAST_PROBABILITY) & (trials > step)
            if not any_of(goes_on):
                break
            count += where(goes_on, 1.0, 0.0)
            point -= probability
            probability *= odds * (trials - step) * (1 / (step + 1))
            step += 1
        store(queue.counts, start, count)


@helper
def _propose(queue: Queue, size: int) -> None:
    """Turn two uniforms into a proposal of Hörmann's (1993) transformed rejection."""
    for start in range(0, size, WIDTH):
        trials = load(queue.trials, start)
        chance = load(queue.chances, start)
        point = load(queue.counts, start) - 0.5
        height = load(queue.levels, start)
        spread = sqrt(trials * chance * (1 - chance))
        slope = 1.15 + 2.53 * spread
        tail = -0.0873 + 0.0248 * slope + 0.01 * chance
        to_edge = 0.5 - maximum(point, -point)
        count = floor((2 * tail / to_edge + slope) * point + trials * chance + 0.5)
        store(queue.counts, start, count)

        # Most proposals fall in a box that lies wholly under the density, and need no test.
        is_in_box = (to_edge >= 0.07) & (height * slope <= 0.92 * slope - 4.2)
        squared = to_edge * to_edge
        hat = (2.83 * slope + 5.1) * spread * squared / (slope * (tail + slope * squared))
        store(queue.levels, start, where(is_in_box, 0.0, height * hat))


@helper
def _test(queue: Queue, size: int) -> None:
    """Accept each proposal whose probability, relative to the mode's, reaches its level."""
    for start in range(0, size, WIDTH):
        trials = load(queue.trials, start)
        chance = load(queue.chances, start)
        count = load(queue.counts, start)
        mode = floor((trials + 1) * chance)
        high = maximum(count, mode)
        low = count + mode - high
        log_rise = log_rising(trials + 1 - high, high - low) - log_rising(low + 1, high - low)
        log_rise += (high - low) * log(chance / (1 - chance))
        log_ratio = where(count > mode, log_rise, -log_rise)
        is_possible = (count >= 0) & (count <= trials)
        is_accepted = is_possible & (log(load(queue.levels, start)) <= log_ratio)
        store(queue.levels, start, where(is_accepted, 0.0, 1.0))


@separate
def fill_binomials(
    seed: np.uint64, trials: np.ndarray, chances: np.ndarray, queue: Queue, out: np.ndarray
) -> None:
    """Fill ``out`` with a draw for each number of trials. No chance may be above ½."""
    size = _enqueue(trials, chances, True, queue)
    fill_uniforms(branch(seed, 0), queue.counts, size)
    _invert(queue, size)
    for i in range(size):
        out[queue.indices[i]] = queue.counts[i]

    size = _enqueue(trials, chances, False, queue)
    attempt = 0
    while size:
        attempt += 1
        fill_uniforms(branch(seed, 2 * attempt), queue.counts, size)
        fill_uniforms(branch(seed, 2 * attempt + 1), queue.levels, size)
        _propose(queue, size)
        size = _dequeue(queue, size, out)
        _test(queue, size)
        size = _dequeue(queue, size, out)
