"""The parameters of a sticky hidden Markov model's transitions, given the transition counts."""

from typing import NamedTuple

import numpy as np

from jaxcount.numerics.loops.draws import (
    branch,
    log_density,
    log_gamma,
    slice_step,
    tables_in_run,
    uniform,
)
from jaxcount.numerics.loops.special_functions import exp, log, log1p, log_rising, softplus, total
from jaxcount.runtime.compiling import helper, separate

MEDIAN_STICKINESS = 10.0
"""κ over this has a standard log-logistic prior, whose tail allows very long stays.

γ and c have Gamma(1, 1) priors.
"""
LEAST_WEIGHT = 1e-200
_SLICE_WIDTH = 6.0


class _StickinessSlice(NamedTuple):
    weights: np.ndarray
    counts: np.ndarray
    row_sums: np.ndarray


@log_density.register
def _(target: _StickinessSlice, x: float) -> float:
    (weights, counts, row_sums) = target
    stickiness = exp(x)
    value = x - 2 * log(MEDIAN_STICKINESS + stickiness)
    whole = total(weights)
    for j in range(len(weights)):
        if row_sums[j]:
            value += log_rising(weights[j] + stickiness, counts[j * len(weights) + j])
            value -= log_rising(whole + stickiness, row_sums[j])
    return value


@separate
def _tables(seed: np.uint64, customers: float, weight: float, extra: float) -> float:
    """The tables that a weight opens, in a restaurant whose concentration is weight + extra.

    The extra concentration acts as that many earlier customers.
    """
    first = uniform(seed, 0) * (weight + extra) <= weight
    return first + tables_in_run(seed, 0, weight, extra + 1, extra + customers - 0.5)


@helper
def sticky_parameters_operation(
    seed: np.ndarray,
    infers_stickiness: np.ndarray,
    old: np.ndarray,
    old_weights: np.ndarray,
    counts: np.ndarray,
    new: np.ndarray,
    weights: np.ndarray,
    row_sums: np.ndarray,
    tables: np.ndarray,
) -> None:
    """Update γ, c and κ, which ``old`` and ``new`` hold, and the weights. The rest is scratch."""
    size = len(weights)
    mass = old[0]
    c = old[1]
    stickiness = old[2]
    for j in range(size + 1):
        row_sums[j] = total(counts[j * size : (j + 1) * size])
    if infers_stickiness[0]:
        target = _StickinessSlice(old_weights, counts, row_sums)
        stickiness = exp(slice_step(branch(seed[0], 0), target, log(stickiness), _SLICE_WIDTH))

    table_seed = branch(seed[0], 1)
    row_seed = branch(seed[0], 2)
    own_seed = branch(seed[0], 3)
    exposure = 0.0
    top_tables = 0.0
    whole = total(old_weights)
    for j in range(size + 1):
        if row_sums[j]:
            shape = whole + (stickiness if j < size else 0.0)
            odds = log_gamma(row_seed, 2 * j, row_sums[j]) - log_gamma(row_seed, 2 * j + 1, shape)
            exposure += softplus(odds)
    for k in range(size):
        tables[k] = 0
        for j in range(size + 1):
            customers = counts[j * size + k]
            if customers:
                cell_seed = branch(table_seed, j * size + k)
                extra = stickiness * (j == k)
                tables[k] += _tables(cell_seed, customers, old_weights[k], extra)
        if tables[k]:
            top_tables += _tables(branch(branch(seed[0], 4), k), tables[k], mass / size, 0.0)

    mass = exp(log_gamma(own_seed, size, 1 + top_tables)) / (1 + log1p(exposure / c))
    for k in range(size):
        weight = exp(log_gamma(own_seed, k, mass / size + tables[k])) / (c + exposure)
        weights[k] = max(weight, LEAST_WEIGHT)
    c = exp(log_gamma(own_seed, size + 1, 1 + mass)) / (1 + total(weights))
    new[0] = mass
    new[1] = c
    new[2] = stickiness
