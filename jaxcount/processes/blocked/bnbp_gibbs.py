"""The blocked Gibbs sampler of the BNBP, with a slice step for the concentration."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.ops import segment_sum

from jaxcount.counts.groups import Grouped
from jaxcount.counts.padding import positions_within
from jaxcount.counts.summaries import Tally, tally
from jaxcount.numerics import levy, splitmix, variates
from jaxcount.numerics.elementary import log, softplus
from jaxcount.numerics.loops.constants import FLOOR
from jaxcount.numerics.slice_sampling import slice_step
from jaxcount.numerics.special import digamma_difference, log_rising
from jaxcount.numerics.splitmix import Seed
from jaxcount.processes.blocked.blocked_gibbs import (
    BlockedData,
    BlockedDraw,
    BlockedGibbs,
    SweepState,
    gamma_from_log,
    spread,
    sum_over_rows,
    with_dummy,
)
from jaxcount.processes.hyperpriors import PriorArrays
from jaxcount.processes.table_counts import LaterCustomers, arrange_seating, later_tables
from jaxcount.runtime.devices import namespace
from jaxcount.runtime.pytrees import from_numpy

_NUM_LEVELS = 32
_SLICE_WIDTH = 4.0  # in ln c


class BNBPDetails(NamedTuple):
    """The column totals and the rows' counts, in the forms that the sweep needs.

    A column of total n has the weight −ln(1 − p) with p ~ Beta(n, b). That is a sum of n
    exponentials, of which the one at *level* i has the rate b + i. At each of the first few levels,
    the exponentials of a group's columns add up to one gamma draw. Only a *large* column, whose
    total passes the last of those levels, needs a beta draw of its own for the rest.

    Attributes:
        totals: for each group, its distinct column totals and how many columns have each.
        levels: for each group and each level i, the number of columns with n > i.
        excess_groups: the group of each large column.
        excess: each large column's total, less the number of levels.
        row_sizes: the number of non-zeros in each row.
        seating: the customers whose tables are random, by row.
    """

    totals: Tally
    levels: Tally
    excess_groups: Array
    excess: Array
    row_sizes: Array
    seating: LaterCustomers


class BNBPGibbs(BlockedGibbs):
    """Draws c, the rows' tables, γ, the total weight S, and the rows' rⱼ, in turn."""

    def arrange(self, grouped: Grouped) -> BNBPDetails:
        totals = grouped.column_totals
        groups = (grouped.column_groups + 1).astype(np.int32)
        levels_reached = np.minimum(totals, _NUM_LEVELS).astype(int)
        is_large = totals > _NUM_LEVELS

        matrix = grouped.matrix
        row_indices = matrix.tocoo(copy=False).coords[0]
        above_one = matrix.data > 1
        return from_numpy(BNBPDetails)(
            totals=tally(groups, totals),
            levels=tally(np.repeat(groups, levels_reached), positions_within(levels_reached)),
            excess_groups=groups[is_large],
            excess=totals[is_large] - _NUM_LEVELS,
            row_sizes=with_dummy(np.diff(matrix.indptr)),
            seating=arrange_seating(row_indices[above_one] + 1, matrix.data[above_one]),
        )

    def init(self, seed: Seed, data: BlockedData) -> SweepState:
        groups, rows, details = data
        c_seed, weight_seed = splitmix.branches(seed, 2)
        c = 2 * spread(c_seed, groups.totals)

        # With this total weight, an average row starts with a dispersion near 1.
        num_nonzeros = sum_over_rows(details.row_sizes, data)
        total_weight = spread(weight_seed, c) * (1 + num_nonzeros) / (1 + groups.num_rows)
        dispersion = (1 + details.row_sizes) / total_weight[rows.groups]
        rate = c + sum_over_rows(dispersion, data)
        mass = namespace(c).ones_like(c)
        return SweepState(BlockedDraw(mass, c, rate, total_weight, row_parameter=dispersion))

    def step(
        self, seed: Array, state: SweepState, data: BlockedData, priors: PriorArrays
    ) -> tuple[SweepState, BlockedDraw]:
        c_seed, table_seed, gamma_seed, weight_seed = splitmix.branches(seed, 4)
        groups, rows, details = data
        dispersion = state.draw.row_parameter
        exposure = sum_over_rows(dispersion, data)

        c = _draw_concentration(c_seed, state.draw.concentration, exposure, data, priors)

        # lⱼ = Σₖ CRT(nⱼₖ, rⱼ), where each non-zero has at least one table.
        tables = details.row_sizes + later_tables(table_seed, details.seating, dispersion)

        # Both gamma shapes are now known. Their draws are given their rates below.
        log_mass, log_dispersion = splitmix.log_gammas(
            gamma_seed, priors.mass[0] + groups.num_columns, priors.row[0] + tables
        )

        # With the random measure summed out, γ ~ Gamma(e₀ + K, f₀ + λ).
        mass = gamma_from_log(log_mass, priors.mass[1] + self.process.column_rate(c, exposure))

        # The time to draw S grows with the mass, so groups that are padding get none.
        real_mass = jnp.where(groups.num_rows > 0, mass, 0)
        total_weight = _draw_total_weight(weight_seed, real_mass, c + exposure, details)

        # rⱼ ~ Gamma(a₀ + lⱼ, b₀ + S).
        dispersion = gamma_from_log(log_dispersion, priors.row[1] + total_weight[rows.groups])
        rate = c + sum_over_rows(dispersion, data)

        draw = BlockedDraw(mass, c, rate, total_weight, row_parameter=dispersion)
        return SweepState(draw), draw


def _draw_concentration(
    seed: Array, concentration: Array, exposure: Array, data: BlockedData, priors: PriorArrays
) -> Array:
    """A slice step in each group's ln c, with the mass and the random measure summed out."""
    groups, totals, num_columns = data.details.totals

    def log_density(log_c: Array) -> Array:
        c = jnp.exp(log_c)
        # A column of total n has the factor B(n, b), which is in proportion to 1/(b)ₙ.
        log_divisors = num_columns * log_rising((c + exposure)[groups], totals)
        # Summing out the mass leaves (f₀ + λ) to the power −(e₀ + K).
        mass_rate = priors.mass[1] + digamma_difference(c, exposure)
        value = priors.concentration[0] * log_c - priors.concentration[1] * c
        value -= (priors.mass[0] + data.groups.num_columns) * log(mass_rate)
        value -= segment_sum(log_divisors, groups, len(c))
        return jnp.where(c >= FLOOR, value, -jnp.inf)

    return jnp.exp(slice_step(seed, log_density, log(concentration), width=_SLICE_WIDTH))


def _draw_total_weight(seed: Array, mass: Array, rate: Array, details: BNBPDetails) -> Array:
    """Draw each group's S = −Σ ln(1 − p) over all columns, seen or not. See `BNBPDetails`."""
    num_groups = len(mass)
    level_groups, levels, num_columns = details.levels

    # The unseen columns add logBeta(γ, b), whose draw takes O(γ/b) steps. It equals
    # logBeta(γ, b + 1) plus Poisson(γ/b) exponentials of rate b, which stays quick as b → 0.
    num_exponentials = variates.poisson(jax.random.key(seed), mass / rate)
    excess_rate = rate[details.excess_groups] + _NUM_LEVELS
    log_exponentials, log_gamma_part, log_levels, log_successes, log_failures = splitmix.log_gammas(
        splitmix.branch(seed, 0), num_exponentials, mass, num_columns, details.excess, excess_rate
    )

    # logBeta(γ, b + 1) is Gamma(γ, b + 1) plus these jumps.
    def uniforms(step: Array) -> Array:
        shape = (3, levy.JUMPS_PER_ROUND, num_groups)
        return splitmix.uniform(splitmix.branch(seed, step + 1), shape)

    jumps = levy.log_beta_jumps(uniforms, mass, rate + 1)
    unseen = jnp.exp(log_exponentials) / rate + jnp.exp(log_gamma_part) / (rate + 1) + jumps

    # The seen columns add a gamma draw for each level, and −ln(1 − p) for each large column.
    level_weights = jnp.exp(log_levels) / (rate[level_groups] + levels)
    within_levels = segment_sum(level_weights, level_groups, num_groups)
    excess_weights = softplus(log_successes - log_failures)
    beyond_levels = segment_sum(excess_weights, details.excess_groups, num_groups)
    return unseen + within_levels + beyond_levels
