"""The blocked Gibbs sampler of the GNBP.

A count of 1 has one table. Columns of nothing but ones therefore matter only through the sum of
their weights, and each group's are pooled into one.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.ops import segment_sum

from jaxcount.counts.groups import Grouped
from jaxcount.numerics import splitmix
from jaxcount.processes.blocked.blocked_gibbs import (
    BlockedData,
    BlockedDraw,
    BlockedGibbs,
    SweepState,
    scaled,
    shifted,
    spread,
    sum_by,
    sum_rows,
)
from jaxcount.processes.hyperpriors import PriorArrays
from jaxcount.processes.table_counts import (
    LaterCustomers,
    later_tables,
    seating_by_column,
)
from jaxcount.runtime.devices import namespace
from jaxcount.runtime.pytrees import from_numpy


class GNBPColumns(NamedTuple):
    """The columns with a count above 1, then the pools. ``sizes`` counts their non-zeros."""

    groups: Array  # (columns and pools,)
    sizes: Array  # (columns and pools,)
    seating: LaterCustomers


class GNBPGibbs(BlockedGibbs):
    def arrange(self, grouped: Grouped) -> GNBPColumns:
        sizes = grouped.column_sizes
        groups = grouped.column_groups
        bursty = grouped.column_totals > sizes
        pools = np.bincount(groups[~bursty], sizes[~bursty])
        return from_numpy(GNBPColumns)(
            groups=shifted(np.concatenate([groups[bursty], np.flatnonzero(pools)]) + 1, np.int32),
            sizes=shifted(np.concatenate([sizes[bursty], pools[pools > 0]])),
            seating=seating_by_column(grouped),
        )

    def column_totals(self, grouped: Grouped, tables: np.ndarray | None) -> np.ndarray:
        assert tables is not None
        sizes = grouped.column_sizes
        bursty = grouped.column_totals > sizes
        dtype = np.promote_types(tables.dtype, np.min_scalar_type(sizes.max(initial=0)))
        totals = np.tile(sizes.astype(dtype), (*tables.shape[:-1], 1))
        totals[..., bursty] = tables[..., 1 : 1 + bursty.sum()]
        return totals

    def init(self, seed: Any, data: BlockedData) -> SweepState:
        groups, rows, columns = data
        c_seed, weight_seed = splitmix.branches(seed, 2)
        c = spread(c_seed, groups.totals)
        # About one unit of weight for each non-zero of an average row.
        nonzeros = sum_by(columns.sizes, columns.groups, len(c))
        total_weight = spread(weight_seed, c) * (1 + nonzeros) / (1 + groups.num_rows)
        xp = namespace(c)
        odds = (1 + rows.totals) / total_weight[rows.groups]
        rate = c + sum_rows(xp.log1p(odds), data)
        draw = BlockedDraw(
            xp.ones_like(c), c, rate, total_weight, xp.log(odds), xp.asarray(columns.sizes)
        )
        return SweepState(draw, columns.sizes / rate[columns.groups])

    def step(
        self, seed: Array, state: SweepState, data: BlockedData, priors: PriorArrays
    ) -> tuple[SweepState, BlockedDraw]:
        table_seed, first_seed, second_seed, row_seed = splitmix.branches(seed, 4)
        groups, rows, columns = data
        c = state.draw.concentration
        rate = state.draw.rate

        tables = columns.sizes + later_tables(table_seed, columns.seating, state.weights)

        log_mass, log_weights, log_successes = splitmix.log_gammas(
            first_seed, priors.mass[0] + groups.num_columns, tables, priors.row[0] + rows.totals
        )
        mass = scaled(log_mass, priors.mass[1] + jnp.log(rate / c))

        weights = jnp.exp(log_weights) / rate[columns.groups]
        log_rest, log_c = splitmix.log_gammas(second_seed, mass, priors.concentration[0] + mass)
        total_weight = segment_sum(weights, columns.groups, len(c)) + jnp.exp(log_rest) / rate
        c = scaled(log_c, priors.concentration[1] + total_weight)

        (log_failures,) = splitmix.log_gammas(row_seed, priors.row[1] + total_weight[rows.groups])
        logits = log_successes - log_failures
        rate = c + sum_rows(jax.nn.softplus(logits), data)

        draw = BlockedDraw(mass, c, rate, total_weight, logits, tables)
        return SweepState(draw, weights), draw
