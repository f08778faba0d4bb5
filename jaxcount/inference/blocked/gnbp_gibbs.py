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
from jaxcount.counts.summaries import of_columns
from jaxcount.inference.blocked.kernel import (
    Kernel,
    KernelData,
    KernelDraw,
    KernelState,
    scaled,
    shifted,
    spread,
    sum_by,
    sum_rows,
)
from jaxcount.inference.blocked.table_counts import (
    LaterCustomers,
    arrange_seating,
    later_tables,
    later_tables_on_host,
)
from jaxcount.inference.hyperpriors import PriorArrays
from jaxcount.inference.row_parameters import Probability
from jaxcount.loops.gnbp_formulas import GNBPFormulas
from jaxcount.numerics import splitmix
from jaxcount.numerics.column_integrals import ColumnWeights
from jaxcount.numerics.devices import namespace
from jaxcount.numerics.elementary import log
from jaxcount.numerics.quadrature import NODES, WEIGHTS
from jaxcount.numerics.stirling import stirling_ratios
from jaxcount.numerics.threads import parallel_map
from jaxcount.processes.gnbp import GNBP

_DRAWS_AT_ONCE = 32
# The CPU's scorer sums over tables within these limits, and integrates beyond them.
_TABULATED_COUNTS, _TABULATED_TABLES = 512, 128


class GNBPColumns(NamedTuple):
    """The columns with a count above 1, then the pools. ``sizes`` counts their non-zeros."""

    groups: Any
    sizes: Any
    seating: LaterCustomers


class GNBPGibbs(Kernel):
    prior = GNBP
    row = Probability()
    formulas = GNBPFormulas(
        stirling_ratios(_TABULATED_COUNTS, _TABULATED_TABLES), np.r_[0, NODES], np.r_[0, WEIGHTS]
    )

    def arrange(self, grouped: Grouped) -> GNBPColumns:
        sizes, groups, matrix = grouped.column_sizes, grouped.column_groups, grouped.matrix
        bursty = grouped.column_totals > sizes
        pools = np.bincount(groups[~bursty], sizes[~bursty])
        large = matrix.data > 1
        return GNBPColumns(
            groups=shifted(np.concatenate([groups[bursty], np.flatnonzero(pools)]) + 1, np.int32),
            sizes=shifted(np.concatenate([sizes[bursty], pools[pools > 0]])),
            seating=arrange_seating(np.cumsum(bursty)[matrix.indices[large]], matrix.data[large]),
        )

    def column_totals(self, grouped: Grouped, tables: np.ndarray | None) -> np.ndarray:
        assert tables is not None
        sizes = grouped.column_sizes
        bursty = grouped.column_totals > sizes
        dtype = np.promote_types(tables.dtype, np.min_scalar_type(sizes.max(initial=0)))
        totals = np.tile(sizes.astype(dtype), (*tables.shape[:-1], 1))
        totals[..., bursty] = tables[..., 1 : 1 + bursty.sum()]
        return totals

    def totals_given(
        self, grouped: Grouped, rates: np.ndarray, rng: np.random.Generator | None
    ) -> np.ndarray:
        sizes = grouped.column_sizes
        bursty = np.flatnonzero(grouped.column_totals > sizes)
        patterns, places = of_columns(grouped.matrix[:, bursty])[1].distinct()
        weights = ColumnWeights(*patterns)
        seating = self.arrange(grouped).seating

        def fill(task: tuple[np.ndarray, Any]) -> None:
            draws, rng = task
            pairs = np.tile(places, len(draws)), np.repeat(rates.flat[draws], len(places))
            if rng is None:
                means = weights.integrate(*pairs)[1] * pairs[1]
                totals[np.ix_(draws, bursty)] = means.reshape(len(draws), -1)
                return
            for draw, r in zip(draws, np.split(weights.draw(rng, *pairs), len(draws)), strict=True):
                seed = rng.integers(2**64, dtype=np.uint64)
                later = later_tables_on_host(seed, seating, shifted(r))
                totals[draw, bursty] += later[1:].astype(totals.dtype)

        largest = int(grouped.column_totals.max(initial=0))
        dtype = float if rng is None else np.min_scalar_type(largest)
        totals = np.tile(sizes.astype(dtype), (rates.size, 1))
        blocks = np.array_split(np.arange(rates.size), -(-rates.size // _DRAWS_AT_ONCE))
        generators = [None] * len(blocks) if rng is None else rng.spawn(len(blocks))
        list(parallel_map(fill, zip(blocks, generators, strict=True)))
        return totals.reshape(*rates.shape, len(sizes))

    def init(self, seed: Any, layout: KernelData) -> KernelState:
        groups, rows, columns = layout
        c_seed, weight_seed = splitmix.branches(seed, 2)
        c = spread(c_seed, groups.totals)
        # About one unit of weight for each non-zero of an average row.
        nonzeros = sum_by(columns.sizes, columns.groups, len(c))
        total_weight = spread(weight_seed, c) * (1 + nonzeros) / (1 + groups.num_rows)
        xp, odds = namespace(c), (1 + rows.totals) / total_weight[rows.groups]
        rate = c + sum_rows(xp.log1p(odds), layout)
        draw = KernelDraw(
            xp.ones_like(c), c, rate, total_weight, xp.log(odds), xp.asarray(columns.sizes)
        )
        return KernelState(draw, columns.sizes / rate[columns.groups])

    def step(
        self, seed: Array, state: KernelState, layout: KernelData, priors: PriorArrays
    ) -> tuple[KernelState, KernelDraw]:
        table_seed, first_seed, second_seed, row_seed = splitmix.branches(seed, 4)
        groups, rows, columns = layout
        c, rate = state.draw.concentration, state.draw.rate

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
        rate = c + sum_rows(jax.nn.softplus(logits), layout)

        draw = KernelDraw(mass, c, rate, total_weight, logits, tables)
        return KernelState(draw, weights), draw

    def plug_in(self, row_totals: Array, summary: Any, total_weight: Array, prior: Array) -> Array:
        return log(prior[0] + row_totals)[:, None] - log(prior[1] + total_weight)
