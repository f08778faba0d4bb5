"""The blocked Gibbs sampler of the GNBP.

A count of 1 has one table. Columns of nothing but ones therefore matter only through the sum of
their weights, and each group's are pooled into one.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.ops import segment_sum
from numpyro.distributions import constraints
from scipy.special import expit

from jaxcount.counts.groups import Grouped
from jaxcount.distributions.parameters import check, resolve_logits
from jaxcount.inference.hyperpriors import PriorArrays
from jaxcount.inference.kernel import Draw, Kernel, Layout, State, scaled, shifted, spread, sum_rows
from jaxcount.inference.seating import Seating, arrange_seating, later_tables
from jaxcount.numerics import streams
from jaxcount.numerics.elementary import log
from jaxcount.processes.gnbp import GNBP


class Columns(NamedTuple):
    """The columns with a count above 1, then the pools. ``sizes`` counts their non-zeros."""

    groups: Any
    sizes: Any
    seating: Seating


class GNBPGibbs(Kernel):
    prior = GNBP

    def arrange(self, grouped: Grouped) -> Columns:
        sizes, groups, matrix = grouped.column_sizes, grouped.column_groups, grouped.matrix
        bursty = grouped.column_totals > sizes
        pools = np.bincount(groups[~bursty], sizes[~bursty])
        large = matrix.data > 1
        return Columns(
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

    def init(self, key: Array, layout: Layout) -> State:
        groups, rows, columns = layout
        c_seed, weight_seed = streams.seeds(key, 2)
        c = spread(c_seed, groups.totals)
        # About one unit of weight for each non-zero of an average row.
        nonzeros = segment_sum(columns.sizes, columns.groups, len(c))
        total_weight = spread(weight_seed, c) * (1 + nonzeros) / (1 + groups.num_rows)
        logits = log((1 + rows.totals) / total_weight[rows.groups])
        rate = c + sum_rows(GNBP.process.exposure(logits), layout)
        draw = Draw(jnp.ones_like(c), c, rate, total_weight, logits, columns.sizes)
        return State(draw, columns.sizes / rate[columns.groups])

    def step(
        self, key: Array, state: State, layout: Layout, priors: PriorArrays
    ) -> tuple[State, Draw]:
        table_seed, mass_seed, weight_seed, rest_seed, row_seed = streams.seeds(key, 5)
        groups, rows, columns = layout
        c, rate = state.draw.concentration, state.draw.rate

        tables = columns.sizes + later_tables(table_seed, columns.seating, state.weights)

        log_mass, log_successes = streams.log_gammas(
            mass_seed, priors.mass[0] + groups.num_columns, priors.row[0] + rows.totals
        )
        exposure = sum_rows(GNBP.process.exposure(state.draw.own), layout)
        mass = scaled(log_mass, priors.mass[1] + GNBP.process.column_rate(c, exposure))

        weights = streams.gamma(weight_seed, tables.clip(1)) / rate[columns.groups]
        log_rest, log_c = streams.log_gammas(rest_seed, mass, priors.concentration[0] + mass)
        total_weight = segment_sum(weights, columns.groups, len(c)) + jnp.exp(log_rest) / rate
        c = scaled(log_c, priors.concentration[1] + total_weight)

        (log_failures,) = streams.log_gammas(row_seed, priors.row[1] + total_weight[rows.groups])
        logits = log_successes - log_failures
        rate = c + sum_rows(GNBP.process.exposure(logits), layout)

        draw = Draw(mass, c, rate, total_weight, logits, tables)
        return State(draw, weights), draw

    def name_rows(self, own: Any) -> dict[str, Any]:
        probs = expit(own) if isinstance(own, np.ndarray) else 1 / (1 + jnp.exp(-own))
        return {"probs": probs, "logits": own}

    def own_parameter(self, probs: Any = None, logits: Any = None) -> Any:  # type: ignore[override]
        logits = resolve_logits(probs, logits)
        check("logits", logits, constraints.real)
        return logits

    def plug_in(self, row_totals: Array, summary: Any, total_weight: Array, prior: Array) -> Array:
        return log(prior[0] + row_totals)[:, None] - log(prior[1] + total_weight)
