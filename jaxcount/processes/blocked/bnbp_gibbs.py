"""The blocked Gibbs sampler of the BNBP, with a slice step for the concentration."""

from typing import Any, NamedTuple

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
from jaxcount.processes.blocked.blocked_gibbs import (
    BlockedData,
    BlockedDraw,
    BlockedGibbs,
    SweepState,
    scaled,
    shifted,
    spread,
    sum_rows,
)
from jaxcount.processes.hyperpriors import PriorArrays
from jaxcount.processes.table_counts import LaterCustomers, arrange_seating, later_tables
from jaxcount.runtime.devices import namespace
from jaxcount.runtime.pytrees import from_numpy

_NUM_LEVELS = 32
_SLICE_WIDTH = 4.0


class BNBPColumns(NamedTuple):
    """The column totals, and the rows' customers.

    −ln(1 − p) for p ~ Beta(n, b) is a sum of exponentials of rates b, ..., b + n − 1. Those of the
    first few rates are pooled over a group's columns, which leaves betas for only the largest.

    Attributes:
        totals: their histogram, owned by groups.
        levels: for each i, the number of columns with n > i.
        excess_groups: the group of each column that passes the last level.
        excess: by how much it does.
        row_sizes: the number of non-zeros in each row.
    """

    totals: Tally
    levels: Tally
    excess_groups: Array  # (large columns,)
    excess: Array  # (large columns,)
    row_sizes: Array  # (rows,)
    seating: LaterCustomers


class BNBPGibbs(BlockedGibbs):
    def arrange(self, grouped: Grouped) -> BNBPColumns:
        totals = grouped.column_totals
        matrix = grouped.matrix
        groups = (grouped.column_groups + 1).astype(np.int32)
        depths = np.minimum(totals, _NUM_LEVELS).astype(int)
        deep = totals > _NUM_LEVELS
        large = matrix.data > 1
        rows = matrix.tocoo(copy=False).coords[0]
        return from_numpy(BNBPColumns)(
            totals=tally(groups, totals),
            levels=tally(np.repeat(groups, depths), positions_within(depths)),
            excess_groups=groups[deep],
            excess=totals[deep] - _NUM_LEVELS,
            row_sizes=shifted(np.diff(matrix.indptr)),
            seating=arrange_seating(rows[large] + 1, matrix.data[large]),
        )

    def init(self, seed: Any, data: BlockedData) -> SweepState:
        groups, rows, columns = data
        c_seed, weight_seed = splitmix.branches(seed, 2)
        c = 2 * spread(c_seed, groups.totals)
        # An average row starts with a dispersion near 1.
        nonzeros = sum_rows(columns.row_sizes, data)
        total_weight = spread(weight_seed, c) * (1 + nonzeros) / (1 + groups.num_rows)
        dispersion = (1 + columns.row_sizes) / total_weight[rows.groups]
        rate = c + sum_rows(dispersion, data)
        return SweepState(BlockedDraw(namespace(c).ones_like(c), c, rate, total_weight, dispersion))

    def step(
        self, seed: Array, state: SweepState, data: BlockedData, priors: PriorArrays
    ) -> tuple[SweepState, BlockedDraw]:
        c_seed, table_seed, mass_seed, weight_seed = splitmix.branches(seed, 4)
        groups, rows, columns = data
        exposure = sum_rows(state.draw.row_parameter, data)

        c = _draw_concentration(c_seed, state.draw.concentration, exposure, data, priors)

        tables = columns.row_sizes + later_tables(
            table_seed, columns.seating, state.draw.row_parameter
        )
        log_mass, log_dispersion = splitmix.log_gammas(
            mass_seed, priors.mass[0] + groups.num_columns, priors.row[0] + tables
        )
        mass = scaled(log_mass, priors.mass[1] + self.process.column_rate(c, exposure))

        real_mass = jnp.where(groups.num_rows > 0, mass, 0)
        total_weight = _draw_total_weight(weight_seed, real_mass, c + exposure, columns)
        dispersion = scaled(log_dispersion, priors.row[1] + total_weight[rows.groups])

        draw = BlockedDraw(mass, c, c + sum_rows(dispersion, data), total_weight, dispersion)
        return SweepState(draw), draw


def _draw_concentration(
    seed: Array, c: Array, exposure: Array, data: BlockedData, priors: PriorArrays
) -> Array:
    """A slice step in ln c, with the mass and the random measure summed out."""
    row_indices, totals, num_columns = data.details.totals

    def log_density(log_c: Array) -> Array:
        c = jnp.exp(log_c)
        columns = num_columns * log_rising((c + exposure)[row_indices], totals)
        mass_rate = priors.mass[1] + digamma_difference(c, exposure)
        value = priors.concentration[0] * log_c - priors.concentration[1] * c
        value -= (priors.mass[0] + data.groups.num_columns) * log(mass_rate)
        return jnp.where(c >= FLOOR, value - segment_sum(columns, row_indices, len(c)), -jnp.inf)

    return jnp.exp(slice_step(seed, log_density, log(c), width=_SLICE_WIDTH))


def _draw_total_weight(seed: Array, mass: Array, rate: Array, columns: BNBPColumns) -> Array:
    """S = −Σ ln(1 − p) over all columns, seen or not."""
    # logBeta(γ, b) is logBeta(γ, b + 1) plus Poisson(γ/b) exponentials, which bounds the work.
    first_jumps = variates.poisson(jax.random.key(seed), mass / rate)
    row_indices, levels, num_columns = columns.levels
    deep_rate = rate[columns.excess_groups] + _NUM_LEVELS
    first, rest, pooled, successes, failures = splitmix.log_gammas(
        splitmix.branch(seed, 0), first_jumps, mass, num_columns, columns.excess, deep_rate
    )
    shape = (3, levy.JUMPS_PER_ROUND, len(mass))
    jumps = levy.log_beta_jumps(
        lambda step: splitmix.uniform(splitmix.branch(seed, step + 1), shape), mass, rate + 1
    )
    unseen = jnp.exp(first) / rate + jnp.exp(rest) / (rate + 1) + jumps
    shallow = segment_sum(jnp.exp(pooled) / (rate[row_indices] + levels), row_indices, len(mass))
    deep = segment_sum(softplus(successes - failures), columns.excess_groups, len(mass))
    return unseen + shallow + deep
