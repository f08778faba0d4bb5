"""Table counts for a whole matrix at once: Σ CRT(n, r) over the counts that share an r.

The first customer always opens a table, and customer i > 0 does so with probability r/(r + i).
Early customers each get a coin, in tiles that vectorise. Late ones, of whom there can be millions,
are crossed in runs that skip from table to table.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcount.counts.groups import Grouped
from jaxcount.counts.padding import positions_within, tile_places
from jaxcount.counts.summaries import of_columns
from jaxcount.numerics import splitmix
from jaxcount.numerics.column_integrals import ColumnWeights
from jaxcount.numerics.loops.draws import TILE_WIDTH, fill_later_tables, later_tables_operation
from jaxcount.numerics.variates import count_tables
from jaxcount.runtime import bridge
from jaxcount.runtime.pytrees import from_numpy
from jaxcount.runtime.threads import parallel_map

_DRAWS_AT_ONCE = 32
_DEPTHS = (256, 128, 64, 32, 16, 8, 4)


class LaterCustomers(NamedTuple):
    """The customers after each first one. Zeros are padding in every field."""

    tile_rows: Array  # (tiles,)
    tile_positions: Array  # (tiles, TILE_WIDTH): how many customers came before each
    run_owners: Array  # (runs,), as are the next two
    run_starts: Array
    run_stops: Array


def arrange_seating(row_indices: np.ndarray, counts: np.ndarray) -> LaterCustomers:
    """For counts above 1. ``row_indices`` says which r each has."""
    budget = 4 * len(counts) + 4096
    depth = next((d for d in _DEPTHS if np.minimum(counts - 1, d - 1).sum() <= budget), _DEPTHS[-1])
    order = np.argsort(row_indices, kind="stable")
    early = np.minimum(counts[order], depth) - 1
    tile_rows, places = tile_places(np.bincount(row_indices[order], early).astype(int), TILE_WIDTH)
    positions = np.zeros((len(tile_rows), TILE_WIDTH), np.uint8)
    positions.reshape(-1)[places] = positions_within(early) + 1
    # Runs of like length finish together.
    late = np.flatnonzero(counts > depth)
    late = late[np.argsort(-counts[late], kind="stable")]
    runs = row_indices[late].astype(np.int32), np.full(len(late), depth), counts[late]
    return from_numpy(LaterCustomers)(tile_rows, positions, *runs)


def later_tables_in_jax(seed: Array, weights: Array, *fields: Array) -> list[Array]:
    """The tables of each owner, and those of each tile."""
    seating = LaterCustomers(*fields)
    r = weights[seating.tile_rows, None]
    positions = seating.tile_positions
    coins = splitmix.uniform(splitmix.branch(seed, 0), positions.shape)
    opened = ((positions > 0) & (coins * (r + positions.astype(r.dtype)) < r)).sum(1, r.dtype)
    run_seed = splitmix.branch(seed, 1)
    places = jnp.arange(2 * len(seating.run_owners))
    crossed = count_tables(
        lambda step: splitmix.uniform_at(splitmix.branch(run_seed, step), places.reshape(-1, 2).T),
        weights[seating.run_owners],
        seating.run_starts,
        seating.run_stops,
    )
    tables = jnp.zeros_like(weights).at[seating.tile_rows].add(opened)
    return [tables.at[seating.run_owners].add(crossed.astype(r.dtype)), opened]


def later_tables(seed: Array, seating: LaterCustomers, weights: Array) -> Array:
    """For each owner, the tables that its counts have beyond one each."""
    results = [jax.ShapeDtypeStruct(x.shape, np.float64) for x in (weights, seating.tile_rows)]
    arguments = seed, weights, *seating
    return bridge.call(later_tables_operation, arguments, results, elsewhere=later_tables_in_jax)[0]


def later_tables_on_host(
    seed: np.uint64, seating: LaterCustomers, weights: np.ndarray
) -> np.ndarray:
    tables = np.empty(len(weights))
    opened = np.empty(len(seating.tile_rows))
    fill_later_tables(np.array([seed]), weights, *map(np.ravel, seating), tables, opened)
    return tables


def seating_by_column(grouped: Grouped) -> LaterCustomers:
    """The owners are the columns with a count above 1, numbered from 1."""
    bursty = grouped.column_totals > grouped.column_sizes
    matrix = grouped.matrix
    large = matrix.data > 1
    return arrange_seating(np.cumsum(bursty)[matrix.indices[large]], matrix.data[large])


def column_tables(
    grouped: Grouped,
    rates: np.ndarray,
    rng: np.random.Generator | None,
    discounts: np.ndarray | None = None,
) -> np.ndarray:
    """Rates × columns: each column's tables under the GNBP, drawn or, without ``rng``, expected.

    ``discounts``, if given, has one value for each rate.
    """
    sizes = grouped.column_sizes
    bursty = np.flatnonzero(grouped.column_totals > sizes)
    patterns, places = of_columns(grouped.matrix[:, bursty])[1].distinct()
    weights = ColumnWeights(*patterns)
    seating = seating_by_column(grouped)

    def means(draws: np.ndarray) -> np.ndarray:
        if discounts is None:
            pairs = np.tile(places, len(draws)), np.repeat(rates[draws], len(places))
            return (weights.integrate(*pairs)[1] * pairs[1]).reshape(len(draws), -1)
        return np.array(
            [
                a
                + b
                * weights.integrate_discounted(places, np.full(len(places), b), a[None])[1][:, 0]
                for b, a in zip(rates[draws], discounts[draws], strict=True)
            ]
        )

    def drawn_weights(draws: np.ndarray, rng: np.random.Generator) -> list[np.ndarray]:
        if discounts is None:
            pairs = np.tile(places, len(draws)), np.repeat(rates[draws], len(places))
            return np.split(weights.draw(rng, *pairs), len(draws))
        return [weights.draw_nodes(rng, places, rates[i], discounts[i]) for i in draws]

    def fill(task: tuple[np.ndarray, Any]) -> None:
        draws, rng = task
        if rng is None:
            totals[np.ix_(draws, bursty)] = means(draws)
            return
        for draw, r in zip(draws, drawn_weights(draws, rng), strict=True):
            seed = rng.integers(2**64, dtype=np.uint64)
            later = later_tables_on_host(seed, seating, np.append(0.0, r))
            totals[draw, bursty] += later[1:].astype(totals.dtype)

    largest = int(grouped.column_totals.max(initial=0))
    dtype = float if rng is None else np.min_scalar_type(largest)
    totals = np.tile(sizes.astype(dtype), (len(rates), 1))
    blocks = np.array_split(np.arange(len(rates)), -(-len(rates) // _DRAWS_AT_ONCE))
    generators = [None] * len(blocks) if rng is None else rng.spawn(len(blocks))
    list(parallel_map(fill, zip(blocks, generators, strict=True)))
    return totals
