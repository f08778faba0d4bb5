"""A batch of rows as one pytree of fixed shape, for scoring on a device.

The non-zeros are sorted into tiers by count, so that each gets the cheapest formula that serves it.
Within a tier they lie in *tiles* of one row each, so that a sum by rows scatters once for a tile.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from scipy import sparse

from jaxcount.counts.padding import pad, tiers_of, tile_places
from jaxcount.runtime.devices import on_accelerator
from jaxcount.runtime.pytrees import from_numpy
from jaxcount.runtime.sharded import fori_loop, scan

_WIDTHS = (16, 4)  # of the first tiers. The others have one entry to a tile.
_SLABS = 16


class Tiles(NamedTuple):
    """Non-zeros, sorted into tiers by count and packed into tiles that each belong to one row.

    A count of 0 is padding.

    Attributes:
        places, counts: for each entry.
        owners: the row of each tile.
        edges: 2 × (tiers + 1): where each tier starts among the entries, and among the tiles.
    """

    places: Array  # (entries,)
    counts: Array  # (entries,)
    row_indices: Array  # (tiles,)
    edges: Array


def _width(tier: int) -> int:
    return _WIDTHS[tier] if tier < len(_WIDTHS) else 1


def room_for(num_entries: Any, num_rows: Any) -> Any:
    """The length of arrays that holds any batch of this size, with a spare slab at the end."""
    padded = num_entries + (sum(_WIDTHS) - len(_WIDTHS)) * num_rows
    return padded * _SLABS // (_SLABS - 1) + _SLABS


def tiled(rows: sparse.csr_array, limits: tuple[int, ...], capacity: int, dtype: Any) -> Tiles:
    tiers = tiers_of(rows.data, limits)
    places = np.zeros(capacity, np.int32)
    counts = np.zeros(capacity, dtype)
    row_indices = []
    edges = [(0, 0)]
    for tier in range(len(limits) + 1):
        chosen = np.flatnonzero(tiers == tier)
        tiles, cells = tile_places(np.diff(np.searchsorted(chosen, rows.indptr)), _width(tier))
        start, first = edges[-1]
        places[start:][cells], counts[start:][cells] = rows.indices[chosen], rows.data[chosen]
        row_indices.append(tiles)
        edges.append((start + len(tiles) * _width(tier), first + len(tiles)))
    return from_numpy(Tiles)(
        places, counts, pad(np.concatenate(row_indices), capacity), np.array(edges, np.int32).T
    )


def sum_by_row(
    function: Callable[[int, Array, Array, Array], Array],
    tiles: Tiles,
    start: Array,
    reversible: bool,
) -> Array:
    """Add to each row of ``start`` what the function gives for each of that row's tiles.

    The function takes a tier, places and counts as tiles × width, and each tile's row. Only tiles
    in use are visited, in slabs that stay in a CPU's cache or fill a GPU. A ``reversible``
    loop has a fixed number of larger slabs, so that ``jax.grad`` can go back through it.
    """
    most = min(
        (2**27 if on_accelerator() else 2**18) // start.shape[1], len(tiles.places) // _SLABS
    )
    last = tiles.edges.shape[1] - 2
    for tier in range(last + 1):
        # Higher tiers are rarer and dearer. For a GPU, a further slab costs more than a longer one.
        shift = 8 if tier == last else tier if on_accelerator() else 2 * tier
        size = max((most >> shift) // _width(tier), 1)
        if reversible:
            size = max((len(tiles.places) // _SLABS >> 2 * (tier == last)) // _width(tier), 1)
        start = _add_tier(partial(function, tier), tiles, tier, size, start, reversible)
    return start


def _add_tier(
    function: Callable[..., Array],
    tiles: Tiles,
    tier: int,
    size: int,
    sums: Array,
    reversible: bool,
) -> Array:
    width = _width(tier)
    (entry, first) = tiles.edges[:, tier]
    stop = tiles.edges[1, tier + 1]

    def add(slab: Array, sums: Array) -> Array:
        done = slab * size
        places, counts = (
            lax.dynamic_slice_in_dim(x, entry + done * width, size * width).reshape(size, width)
            for x in tiles[:2]
        )
        row_indices = lax.dynamic_slice_in_dim(tiles.row_indices, first + done, size)
        real = first + done + jnp.arange(size, dtype=jnp.int32) < stop
        values = function(places, jnp.where(real[:, None], counts, 0), row_indices)
        return sums.at[row_indices].add(values, mode="promise_in_bounds")

    num_slabs = (stop - first + size - 1) // size
    if not reversible:
        return fori_loop(jnp.int32(0), num_slabs, add, sums)

    @jax.checkpoint
    def add_if_used(sums: Array, slab: Array) -> tuple[Array, None]:
        return lax.cond(slab < num_slabs, partial(add, slab), lambda sums: sums, sums), None

    slabs = jnp.arange(-(-len(tiles.places) // (size * width)), dtype=jnp.int32)
    return scan(add_if_used, sums, slabs)[0]
