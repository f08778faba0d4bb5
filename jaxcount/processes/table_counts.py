"""Table counts for a whole matrix at once: Σ CRT(n, r) over the counts n that share a weight r.

A count n is a restaurant with n customers. The first always opens a table, and one who finds i
customers there opens a table with probability r/(r + i). So only the *later* customers are random.

The first few of them each get a coin toss, in *tiles* that vectorise. The rest, of whom a count can
have millions, form a *run*, which is crossed by skipping from one new table to the next.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import sparse

from jaxcount.counts.groups import Grouped
from jaxcount.counts.padding import pack_into_tiles, positions_within
from jaxcount.counts.summaries import of_columns
from jaxcount.numerics import splitmix
from jaxcount.numerics.column_integrals import ColumnIntegrals
from jaxcount.numerics.loops.draws import TILE_WIDTH, fill_later_tables, later_tables_operation
from jaxcount.numerics.variates import count_tables
from jaxcount.runtime import bridge
from jaxcount.runtime.pytrees import from_numpy
from jaxcount.runtime.threads import parallel_map

_DRAWS_AT_ONCE = 32

_DEPTHS = (256, 128, 64, 32, 16, 8, 4)
"""The positions at which runs may start. Earlier positions must fit in one byte."""

# The budget for coin tosses is this many for each count, and a fixed number more.
_COINS_PER_COUNT = 4
_SPARE_COINS = 4096


class LaterCustomers(NamedTuple):
    """The customers after the first of each count. Zeros are padding in every field.

    A customer's *position* is the number of customers before it in its count.
    """

    tile_weight_indices: Array  # (tiles,): which weight the customers of each tile share
    tile_positions: Array  # (tiles, TILE_WIDTH)
    run_weight_indices: Array  # (runs,), as are the next two
    run_starts: Array  # the first position in the run
    run_stops: Array  # one more than the last, which is the count itself


def _choose_depth(counts: np.ndarray) -> int:
    """The position at which runs start: the latest that keeps the coin tosses within budget."""
    budget = _COINS_PER_COUNT * len(counts) + _SPARE_COINS
    for depth in _DEPTHS:
        if np.minimum(counts - 1, depth - 1).sum() <= budget:
            return depth
    return _DEPTHS[-1]


def arrange_seating(weight_indices: np.ndarray, counts: np.ndarray) -> LaterCustomers:
    """The later customers of counts above 1. ``weight_indices`` says which weight each has."""
    depth = _choose_depth(counts)

    # The early customers of all counts that share a weight are packed into the same tiles.
    order = np.argsort(weight_indices, kind="stable")
    num_early = np.minimum(counts[order], depth) - 1
    early_by_weight = np.bincount(weight_indices[order], num_early).astype(int)
    tile_weight_indices, flat_indices = pack_into_tiles(early_by_weight, TILE_WIDTH)
    tile_positions = np.zeros((len(tile_weight_indices), TILE_WIDTH), np.uint8)
    tile_positions.reshape(-1)[flat_indices] = positions_within(num_early) + 1

    # Runs are sorted by length, so that neighbours finish at about the same time.
    long_counts = np.flatnonzero(counts > depth)
    long_counts = long_counts[np.argsort(-counts[long_counts], kind="stable")]
    return from_numpy(LaterCustomers)(
        tile_weight_indices=tile_weight_indices,
        tile_positions=tile_positions,
        run_weight_indices=weight_indices[long_counts].astype(np.int32),
        run_starts=np.full(len(long_counts), depth),
        run_stops=counts[long_counts],
    )


def later_tables_in_jax(seed: Array, weights: Array, *fields: Array) -> list[Array]:
    """The JAX form of `later_tables`, given the fields of `LaterCustomers`.

    Like the compiled loop, it returns the tables for each weight, and then those of each tile.
    """
    seating = LaterCustomers(*fields)

    r = weights[seating.tile_weight_indices, None]
    positions = seating.tile_positions
    coins = splitmix.uniform(splitmix.branch(seed, 0), positions.shape)
    opens_table = (positions > 0) & (coins * (r + positions.astype(r.dtype)) < r)
    tile_tables = opens_table.sum(1, r.dtype)

    # Each skip of run i reads the uniforms 2i and 2i + 1 of its stream, as the loop does.
    run_seed = splitmix.branch(seed, 1)
    counters = jnp.arange(2 * len(seating.run_weight_indices))

    def uniforms(skip: Array) -> Array:
        return splitmix.uniform_at(splitmix.branch(run_seed, skip), counters.reshape(-1, 2).T)

    run_weights = weights[seating.run_weight_indices]
    run_tables = count_tables(uniforms, run_weights, seating.run_starts, seating.run_stops)

    tables = jnp.zeros_like(weights).at[seating.tile_weight_indices].add(tile_tables)
    tables = tables.at[seating.run_weight_indices].add(run_tables.astype(r.dtype))
    return [tables, tile_tables]


def later_tables(seed: Array, seating: LaterCustomers, weights: Array) -> Array:
    """Draw, for each weight, the number of tables that its counts have beyond one each."""
    result_types = [
        jax.ShapeDtypeStruct(weights.shape, np.float64),
        jax.ShapeDtypeStruct(seating.tile_weight_indices.shape, np.float64),
    ]
    arguments = (seed, weights, *seating)
    tables, _ = bridge.call(
        later_tables_operation, arguments, result_types, elsewhere=later_tables_in_jax
    )
    return tables


def later_tables_on_host(
    seed: np.uint64, seating: LaterCustomers, weights: np.ndarray
) -> np.ndarray:
    """`later_tables` for NumPy arrays."""
    tables = np.empty(len(weights))
    tile_tables = np.empty(len(seating.tile_weight_indices))
    fill_later_tables(np.array([seed]), weights, *map(np.ravel, seating), tables, tile_tables)
    return tables


def has_count_above_one(grouped: Grouped) -> np.ndarray:
    """Which columns have a count above 1. Only their numbers of tables are random."""
    return grouped.column_totals > grouped.column_sizes


def seating_by_column(grouped: Grouped) -> LaterCustomers:
    """The seating for one weight in each column with a count above 1. They are numbered from 1."""
    column_numbers = np.cumsum(has_count_above_one(grouped))
    matrix = grouped.matrix
    above_one = matrix.data > 1
    return arrange_seating(column_numbers[matrix.indices[above_one]], matrix.data[above_one])


class _WeightPosterior:
    """The posterior of the weights of a GNBP matrix's columns, under each of several draws.

    The methods take the indices of some draws, and give one row of values for each.
    """

    def __init__(
        self, matrix: sparse.csr_array, rates: np.ndarray, discounts: np.ndarray | None
    ) -> None:
        # Columns that hold the same counts, in any order, have the same posterior.
        _, columns = of_columns(matrix)
        patterns, self.pattern_indices = columns.distinct()
        self.integrals = ColumnIntegrals(*patterns)
        self.rates = rates
        self.discounts = discounts

    def _all_pairs(self, draws: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The pattern and the rate of each pair of a draw and a column, as flat arrays."""
        patterns = np.tile(self.pattern_indices, len(draws))
        rates = np.repeat(self.rates[draws], len(self.pattern_indices))
        return patterns, rates

    def mean_tables(self, draws: np.ndarray) -> np.ndarray:
        """E l = a + b E r, since a weight given its l tables is Gamma(l − a, b)."""
        if self.discounts is None:
            patterns, rates = self._all_pairs(draws)
            _, mean_weights = self.integrals.integrate(patterns, rates)
            return (mean_weights * rates).reshape(len(draws), -1)
        means = []
        for rate, discount in zip(self.rates[draws], self.discounts[draws], strict=True):
            rates = np.full(len(self.pattern_indices), rate)
            _, mean_weights = self.integrals.integrate_discounted(
                self.pattern_indices, rates, discount[None]
            )
            means.append(discount + rate * mean_weights[:, 0])
        return np.array(means)

    def draw_weights(self, rng: np.random.Generator, draws: np.ndarray) -> list[np.ndarray]:
        if self.discounts is None:
            weights = self.integrals.draw(rng, *self._all_pairs(draws))
            return np.split(weights, len(draws))
        return [
            self.integrals.draw_nodes(rng, self.pattern_indices, self.rates[i], self.discounts[i])
            for i in draws
        ]


def column_tables(
    grouped: Grouped,
    rates: np.ndarray,
    rng: np.random.Generator | None,
    discounts: np.ndarray | None = None,
) -> np.ndarray:
    """Each column's number of tables under the GNBP, as draws × columns.

    Args:
        grouped: the matrix.
        rates: b, for each draw.
        rng: the source of the random tables. Without it, the result holds their means.
        discounts: a, for each draw, if there is a discount.
    """
    random_columns = np.flatnonzero(has_count_above_one(grouped))
    posterior = _WeightPosterior(grouped.matrix[:, random_columns], rates, discounts)
    seating = seating_by_column(grouped)

    # Every column starts with one table for each non-zero.
    dtype = np.dtype(float)
    if rng is not None:
        dtype = np.min_scalar_type(int(grouped.column_totals.max(initial=0)))
    totals = np.tile(grouped.column_sizes.astype(dtype), (len(rates), 1))

    def fill_with_means(draws: np.ndarray) -> None:
        totals[np.ix_(draws, random_columns)] = posterior.mean_tables(draws)

    def add_later_tables(task: tuple[np.ndarray, np.random.Generator]) -> None:
        draws, block_rng = task
        for draw, weights in zip(draws, posterior.draw_weights(block_rng, draws), strict=True):
            seed = block_rng.integers(2**64, dtype=np.uint64)
            # The seating numbers its weights from 1.
            later = later_tables_on_host(seed, seating, np.append(0.0, weights))
            totals[draw, random_columns] += later[1:].astype(totals.dtype)

    # Each block of draws has a generator of its own, so the result does not depend on the threads.
    num_blocks = math.ceil(len(rates) / _DRAWS_AT_ONCE)
    blocks = np.array_split(np.arange(len(rates)), num_blocks)
    if rng is None:
        list(parallel_map(fill_with_means, blocks))
    else:
        list(parallel_map(add_later_tables, zip(blocks, rng.spawn(num_blocks), strict=True)))
    return totals
