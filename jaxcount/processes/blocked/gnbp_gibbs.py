"""The blocked Gibbs sampler of the GNBP.

A count of 1 has one table. Columns of nothing but ones therefore matter only through the sum of
their weights, and each group's are merged into one *pool*, which the sweep treats as a column.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.ops import segment_sum

from jaxcount.counts.groups import Grouped
from jaxcount.numerics import splitmix
from jaxcount.numerics.splitmix import Seed
from jaxcount.processes.blocked.blocked_gibbs import (
    BlockedData,
    BlockedDraw,
    BlockedGibbs,
    SweepState,
    gamma_from_log,
    spread,
    sum_by_group,
    sum_over_rows,
    with_dummy,
)
from jaxcount.processes.hyperpriors import PriorArrays
from jaxcount.processes.table_counts import (
    LaterCustomers,
    has_count_above_one,
    later_tables,
    seating_by_column,
)
from jaxcount.runtime.devices import namespace
from jaxcount.runtime.pytrees import from_numpy


class GNBPColumns(NamedTuple):
    """The sweep's columns: the dummy, those with a count above 1, and then the pools.

    Attributes:
        groups: the group of each.
        sizes: the number of non-zeros in each.
        seating: the customers whose tables are random.
    """

    groups: Array
    sizes: Array
    seating: LaterCustomers


class GNBPGibbs(BlockedGibbs):
    """Draws the tables, γ, the weights rₖ and their total G, c, and the rows' pⱼ, in turn."""

    def arrange(self, grouped: Grouped) -> GNBPColumns:
        sizes = grouped.column_sizes
        groups = grouped.column_groups
        is_kept = has_count_above_one(grouped)
        pool_sizes = np.bincount(groups[~is_kept], sizes[~is_kept])
        pool_groups = np.flatnonzero(pool_sizes)
        return from_numpy(GNBPColumns)(
            groups=with_dummy(np.concatenate([groups[is_kept], pool_groups]) + 1, np.int32),
            sizes=with_dummy(np.concatenate([sizes[is_kept], pool_sizes[pool_groups]])),
            seating=seating_by_column(grouped),
        )

    def column_totals(self, grouped: Grouped, tables: np.ndarray | None) -> np.ndarray:
        assert tables is not None
        sizes = grouped.column_sizes
        dtype = np.promote_types(tables.dtype, np.min_scalar_type(sizes.max(initial=0)))
        # A pooled column has one table for each non-zero, in every draw.
        totals = np.tile(sizes.astype(dtype), (*tables.shape[:-1], 1))
        is_kept = has_count_above_one(grouped)
        totals[..., is_kept] = tables[..., 1 : 1 + is_kept.sum()]
        return totals

    def init(self, seed: Seed, data: BlockedData) -> SweepState:
        groups, rows, columns = data
        c_seed, weight_seed = splitmix.branches(seed, 2)
        c = spread(c_seed, groups.totals)
        xp = namespace(c)

        # The total weight starts at about the number of non-zeros in an average row.
        num_nonzeros = sum_by_group(columns.sizes, columns.groups, len(c))
        total_weight = spread(weight_seed, c) * (1 + num_nonzeros) / (1 + groups.num_rows)

        # A row's expected total is G p/(1 − p), which these odds match to its observed total.
        odds = (1 + rows.totals) / total_weight[rows.groups]
        rate = c + sum_over_rows(xp.log1p(odds), data)
        draw = BlockedDraw(
            mass=xp.ones_like(c),
            concentration=c,
            rate=rate,
            total_weight=total_weight,
            row_parameter=xp.log(odds),
            tables=xp.asarray(columns.sizes),
        )
        return SweepState(draw, weights=columns.sizes / rate[columns.groups])

    def step(
        self, seed: Array, state: SweepState, data: BlockedData, priors: PriorArrays
    ) -> tuple[SweepState, BlockedDraw]:
        table_seed, first_seed, second_seed, row_seed = splitmix.branches(seed, 4)
        groups, rows, columns = data
        c = state.draw.concentration
        rate = state.draw.rate

        # lₖ = Σⱼ CRT(nⱼₖ, rₖ), where each non-zero has at least one table.
        tables = columns.sizes + later_tables(table_seed, columns.seating, state.weights)

        # Three of the gamma shapes are now known. Their draws are given their rates below.
        log_mass, log_weights, log_successes = splitmix.log_gammas(
            first_seed, priors.mass[0] + groups.num_columns, tables, priors.row[0] + rows.totals
        )

        # With the random measure summed out, γ ~ Gamma(e₀ + K, f₀ + ln(b/c)).
        mass = gamma_from_log(log_mass, priors.mass[1] + jnp.log(rate / c))

        # rₖ ~ Gamma(lₖ, b), and the unseen columns add Gamma(γ, b) to the total weight G.
        weights = jnp.exp(log_weights) / rate[columns.groups]
        log_unseen, log_c = splitmix.log_gammas(second_seed, mass, priors.concentration[0] + mass)
        total_weight = segment_sum(weights, columns.groups, len(c)) + jnp.exp(log_unseen) / rate

        # c ~ Gamma(c₀ + γ, d₀ + G).
        c = gamma_from_log(log_c, priors.concentration[1] + total_weight)

        # pⱼ ~ Beta(a₀ + the row's total, b₀ + G). Its logit is a difference of log gamma draws.
        (log_failures,) = splitmix.log_gammas(row_seed, priors.row[1] + total_weight[rows.groups])
        logits = log_successes - log_failures
        rate = c + sum_over_rows(jax.nn.softplus(logits), data)

        draw = BlockedDraw(mass, c, rate, total_weight, row_parameter=logits, tables=tables)
        return SweepState(draw, weights), draw
