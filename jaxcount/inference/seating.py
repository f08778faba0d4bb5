"""Table counts for a whole matrix at once: Σ CRT(n, r) over the counts that share an r.

The first customer always opens a table, and customer i > 0 does so with chance r/(r + i). Early
customers each get a coin, in tiles that vectorise. Late ones, of whom there can be millions, are
crossed in runs that skip from table to table.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxcount.counts.padding import positions_within, tile_places
from jaxcount.numerics import streams
from jaxcount.numerics.variates import count_tables

_TILE_WIDTH = 8
_DEPTHS = (256, 128, 64, 32, 16, 8, 4)
_RUNS_AT_ONCE = 1024
_MAX_CHUNKS = 16


class Seating(NamedTuple):
    """The customers after each first one. Zeros are padding in every field."""

    tile_owners: Any
    tile_positions: Any
    run_owners: Any
    run_starts: Any
    run_stops: Any


def arrange_seating(owners: np.ndarray, counts: np.ndarray) -> Seating:
    """For counts above 1. ``owners`` says which r each has."""
    budget = 4 * len(counts) + 4096
    depth = next((d for d in _DEPTHS if np.minimum(counts - 1, d - 1).sum() <= budget), _DEPTHS[-1])
    order = np.argsort(owners, kind="stable")
    early = np.minimum(counts[order], depth) - 1
    tile_owners, places = tile_places(np.bincount(owners[order], early).astype(int), _TILE_WIDTH)
    positions = np.zeros((len(tile_owners), _TILE_WIDTH), np.uint8)
    positions.reshape(-1)[places] = positions_within(early) + 1
    # Runs of like length finish together.
    late = np.flatnonzero(counts > depth)
    late = late[np.argsort(-counts[late], kind="stable")]
    runs = owners[late].astype(np.int32), np.full(len(late), depth), counts[late]
    return Seating(tile_owners, positions, *runs)


def later_tables(seed: Array, seating: Seating, weights: Array) -> Array:
    """For each owner, the tables that its counts have beyond one each."""
    r, positions = weights[seating.tile_owners, None], seating.tile_positions
    coins = streams.uniform(streams.branch(seed, 0), positions.shape)
    opened = (positions > 0) & (coins * (r + positions.astype(r.dtype)) < r)
    tables = jnp.zeros_like(weights).at[seating.tile_owners].add(opened.astype(r.dtype).sum(1))

    def cross(chunk: tuple[Array, ...]) -> Array:
        chunk_seed, r, starts, stops = chunk
        return count_tables(
            lambda step: streams.uniform(streams.branch(chunk_seed, step), (2, len(r))),
            r,
            starts,
            stops,
        )

    num_runs = len(seating.run_owners)
    num_chunks = min(max(num_runs // _RUNS_AT_ONCE, 1), _MAX_CHUNKS)
    runs = (weights[seating.run_owners], seating.run_starts, seating.run_stops)
    chunk_seeds = streams.branch(seed, 1 + jnp.arange(num_chunks))
    crossed = lax.map(cross, (chunk_seeds, *(part.reshape(num_chunks, -1) for part in runs)))
    return tables.at[seating.run_owners].add(crossed.ravel().astype(r.dtype))
