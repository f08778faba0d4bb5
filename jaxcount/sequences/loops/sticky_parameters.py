"""The parameters of a sticky hidden Markov model's transitions, given the transition counts.

With T atoms, the weights are rₖ ~ Gamma(γ/T, c), and row j of the transitions is
Dirichlet(r + κδⱼ), which is integrated out here. The counts are flat, (T + 1) × T. Their last row
is that of a sequence's first state, and has no κ.
"""

from typing import NamedTuple

import numpy as np

from jaxcount.numerics.loops.draws import (
    branch,
    draw_log_gamma,
    log_density,
    slice_step,
    tables_in_run,
    uniform,
)
from jaxcount.numerics.loops.special_functions import exp, log, log1p, log_rising, softplus, total
from jaxcount.runtime.compiling import helper, separate

MASS, CONCENTRATION, STICKINESS = range(3)
"""The index of γ, c and κ among the scalars. The first two have Gamma(1, 1) priors."""

MEDIAN_STICKINESS = 10.0
"""κ over this has a standard log-logistic prior, whose tail allows very long stays."""

LEAST_WEIGHT = 1e-200
_SLICE_WIDTH = 6.0


class _AlongStickiness(NamedTuple):
    """The posterior as a function of ln κ, given the weights."""

    weights: np.ndarray
    counts: np.ndarray
    row_sums: np.ndarray


@log_density.register
def _log_density_along_stickiness(along: _AlongStickiness, log_stickiness: float) -> float:
    num_atoms = len(along.weights)
    stickiness = exp(log_stickiness)
    value = log_stickiness - 2 * log(MEDIAN_STICKINESS + stickiness)  # This is the prior.
    # In a row's Dirichlet-multinomial, κ enters only the diagonal cell and the total.
    total_weight = total(along.weights)
    for atom in range(num_atoms):
        if along.row_sums[atom]:
            num_stays = along.counts[atom * num_atoms + atom]
            value += log_rising(along.weights[atom] + stickiness, num_stays)
            value -= log_rising(total_weight + stickiness, along.row_sums[atom])
    return value


@separate
def _draw_tables(seed: np.uint64, customers: float, weight: float, extra: float) -> float:
    """The tables that a weight opens, in a restaurant whose concentration is weight + extra.

    Customer i, from 0, opens one with probability weight/(weight + extra + i). That is the usual
    probability at the position extra + i, which need not be a whole number.
    """
    first_opens = uniform(seed, 0) * (weight + extra) <= weight
    # The run stops half a customer early, so that rounding cannot let one more in.
    return first_opens + tables_in_run(seed, 0, weight, extra + 1, extra + customers - 0.5)


@helper
def _draw_exposure(
    seed: np.uint64, total_weight: float, stickiness: float, row_sums: np.ndarray
) -> float:
    """Σⱼ −ln Beta(G + κ, mⱼ) over the rows that have counts, where G is the total weight.

    These auxiliary draws make the rows negative binomial, and so the weights conjugate.
    """
    first_state_row = len(row_sums) - 1
    exposure = 0.0
    for row in range(len(row_sums)):
        if row_sums[row]:
            shape = total_weight + (0.0 if row == first_state_row else stickiness)
            log_odds = draw_log_gamma(seed, 2 * row, row_sums[row]) - draw_log_gamma(
                seed, 2 * row + 1, shape
            )
            exposure += softplus(log_odds)
    return exposure


@helper
def sticky_parameters_operation(
    seed: np.ndarray,
    infers_stickiness: np.ndarray,
    old_scalars: np.ndarray,
    old_weights: np.ndarray,
    counts: np.ndarray,
    # The results:
    scalars: np.ndarray,
    weights: np.ndarray,
    # Scratch space:
    row_sums: np.ndarray,
    table_counts: np.ndarray,
) -> None:
    """Update γ, c, κ and the weights. `StickyGibbs.draw_parameters` gives the shapes."""
    stickiness_seed = branch(seed[0], 0)
    table_seed = branch(seed[0], 1)
    exposure_seed = branch(seed[0], 2)
    gamma_seed = branch(seed[0], 3)
    mass_table_seed = branch(seed[0], 4)
    num_atoms = len(weights)
    mass = old_scalars[MASS]
    c = old_scalars[CONCENTRATION]
    stickiness = old_scalars[STICKINESS]
    for row in range(num_atoms + 1):
        row_sums[row] = total(counts[row * num_atoms : (row + 1) * num_atoms])

    # κ moves first, with the auxiliary variables summed out.
    if infers_stickiness[0]:
        along = _AlongStickiness(old_weights, counts, row_sums)
        stickiness = exp(slice_step(stickiness_seed, along, log(stickiness), _SLICE_WIDTH))
    exposure = _draw_exposure(exposure_seed, total(old_weights), stickiness, row_sums)

    # Each weight gets the tables of its column, apart from those that κ opens. Those tables are in
    # turn the customers of the mass.
    mass_tables = 0.0
    for atom in range(num_atoms):
        table_counts[atom] = 0
        for row in range(num_atoms + 1):
            cell = row * num_atoms + atom
            if counts[cell]:
                extra = stickiness if row == atom else 0.0
                cell_seed = branch(table_seed, cell)
                num_tables = _draw_tables(cell_seed, counts[cell], old_weights[atom], extra)
                table_counts[atom] += num_tables
        if table_counts[atom]:
            atom_seed = branch(mass_table_seed, atom)
            mass_tables += _draw_tables(atom_seed, table_counts[atom], mass / num_atoms, 0.0)

    # γ is drawn with the weights integrated out, so they are drawn afresh before c uses them.
    mass = exp(draw_log_gamma(gamma_seed, num_atoms, 1 + mass_tables)) / (1 + log1p(exposure / c))
    for atom in range(num_atoms):
        shape = mass / num_atoms + table_counts[atom]
        weights[atom] = max(
            exp(draw_log_gamma(gamma_seed, atom, shape)) / (c + exposure), LEAST_WEIGHT
        )
    c = exp(draw_log_gamma(gamma_seed, num_atoms + 1, 1 + mass)) / (1 + total(weights))
    scalars[MASS] = mass
    scalars[CONCENTRATION] = c
    scalars[STICKINESS] = stickiness
