"""A batch of rows as one pytree of fixed shape, for scoring on a device.

The non-zeros are sorted into *tiers* by count, so that each gets the cheapest formula that serves
it. Within a tier they lie in *tiles*, each of which holds a few entries of one row, so that a sum
by rows scatters once for a tile. A loop visits the tiles in *slabs* of a fixed size.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.typing import DTypeLike
from scipy import sparse

from jaxcount.counts.padding import pack_into_tiles, pad, tiers_of
from jaxcount.runtime.devices import on_accelerator
from jaxcount.runtime.pytrees import from_numpy
from jaxcount.runtime.sharded import fori_loop, scan

# The entries in a tile of the first tiers. In later tiers, a tile has one entry.
_TILE_WIDTHS = (16, 4)
# No slab is longer than the arrays' length divided by this.
_FEWEST_SLABS = 16
# The entries of a slab times the columns of the sums, which fills a GPU or stays in a CPU's cache.
_SLAB_VALUES_ON_ACCELERATOR = 2**27
_SLAB_VALUES_ON_CPU = 2**18


class Tiles(NamedTuple):
    """Non-zeros, sorted into tiers by count and packed into tiles that each belong to one row.

    Attributes:
        columns: the column of each entry.
        counts: the count of each entry, which is 0 for padding.
        row_indices: the row of each tile.
        tier_starts: where each tier starts among the entries, and below that among the tiles.
    """

    columns: Array  # (capacity,)
    counts: Array  # (capacity,)
    row_indices: Array  # (capacity,)
    tier_starts: Array  # (2, tiers + 1)


def _tile_width(tier: int) -> int:
    return _TILE_WIDTHS[tier] if tier < len(_TILE_WIDTHS) else 1


def tile_capacity(num_entries: int, num_rows: int) -> int:
    """The capacity of `Tiles` that hold any batch of this size."""
    # In each tier, a row's last tile may be all padding but for one entry.
    most_padding_per_row = sum(width - 1 for width in _TILE_WIDTHS)
    padded = num_entries + most_padding_per_row * num_rows
    # One slab is spare, so that the last slab in use never reaches past the end.
    return padded * _FEWEST_SLABS // (_FEWEST_SLABS - 1) + _FEWEST_SLABS


def tiled(
    rows: sparse.csr_array, limits: tuple[int, ...], capacity: int, dtype: DTypeLike
) -> Tiles:
    """Pack a batch. ``limits`` has the largest count of each tier but the last."""
    tiers = tiers_of(rows.data, limits)
    columns = np.zeros(capacity, np.int32)
    counts = np.zeros(capacity, dtype)
    rows_of_tiles = []
    entry_starts = [0]
    tile_starts = [0]
    for tier in range(len(limits) + 1):
        width = _tile_width(tier)
        entries = np.flatnonzero(tiers == tier)
        row_sizes = np.diff(np.searchsorted(entries, rows.indptr))
        tile_rows, offsets = pack_into_tiles(row_sizes, width)

        start = entry_starts[-1]
        columns[start:][offsets] = rows.indices[entries]
        counts[start:][offsets] = rows.data[entries]
        rows_of_tiles.append(tile_rows)
        entry_starts.append(start + len(tile_rows) * width)
        tile_starts.append(tile_starts[-1] + len(tile_rows))
    return from_numpy(Tiles)(
        columns=columns,
        counts=counts,
        row_indices=pad(np.concatenate(rows_of_tiles), capacity),
        tier_starts=np.array([entry_starts, tile_starts], np.int32),
    )


def sum_by_row(
    function: Callable[[int, Array, Array, Array], Array],
    tiles: Tiles,
    start: Array,
    reversible: bool,
) -> Array:
    """Add to each row of ``start`` what the function gives for each of that row's tiles.

    Only the slabs that are in use are visited.

    Args:
        function: takes a tier, the columns and the counts of a slab as tiles × width, and the row
            of each tile. It returns tiles × k values, which must be 0 for a tile of padding.
        tiles: the batch.
        start: rows × k values.
        reversible: whether to loop over a fixed number of larger slabs, so that ``jax.grad`` can go
            back through the loop.
    """
    sums = start
    num_tiers = tiles.tier_starts.shape[1] - 1
    for tier in range(num_tiers):
        num_entries = _entries_per_slab(tiles, tier, start.shape[1], reversible=reversible)
        tiles_per_slab = max(num_entries // _tile_width(tier), 1)
        sums = _add_tier(
            partial(function, tier), tiles, tier, tiles_per_slab, sums, reversible=reversible
        )
    return sums


def _entries_per_slab(tiles: Tiles, tier: int, num_sums: int, *, reversible: bool) -> int:
    """Higher tiers are rarer and cost more for each entry, so their slabs are shorter."""
    longest = len(tiles.counts) // _FEWEST_SLABS
    is_last = tier == tiles.tier_starts.shape[1] - 2
    if reversible:
        return longest // 4 if is_last else longest

    num_values = _SLAB_VALUES_ON_ACCELERATOR if on_accelerator() else _SLAB_VALUES_ON_CPU
    in_first_tier = min(num_values // num_sums, longest)
    if is_last:
        return in_first_tier // 256
    # On a GPU, a further slab costs more than a longer one, so the slabs shrink more slowly.
    shrinkage = 2 if on_accelerator() else 4
    return in_first_tier // shrinkage**tier


def _add_tier(
    function: Callable[[Array, Array, Array], Array],
    tiles: Tiles,
    tier: int,
    tiles_per_slab: int,
    sums: Array,
    *,
    reversible: bool,
) -> Array:
    width = _tile_width(tier)
    entries_per_slab = tiles_per_slab * width
    first_entry, first_tile = tiles.tier_starts[:, tier]
    end_tile = tiles.tier_starts[1, tier + 1]

    def add_slab(slab: Array, sums: Array) -> Array:
        tiles_done = slab * tiles_per_slab

        def in_slab(by_entry: Array) -> Array:
            start = first_entry + tiles_done * width
            flat = lax.dynamic_slice_in_dim(by_entry, start, entries_per_slab)
            return flat.reshape(tiles_per_slab, width)

        columns = in_slab(tiles.columns)
        counts = in_slab(tiles.counts)
        rows = lax.dynamic_slice_in_dim(tiles.row_indices, first_tile + tiles_done, tiles_per_slab)

        # The last slab may reach into the next tier, whose counts then become padding.
        tile_indices = first_tile + tiles_done + jnp.arange(tiles_per_slab, dtype=jnp.int32)
        is_in_tier = tile_indices < end_tile
        values = function(columns, jnp.where(is_in_tier[:, None], counts, 0), rows)
        return sums.at[rows].add(values, mode="promise_in_bounds")

    num_slabs = (end_tile - first_tile + tiles_per_slab - 1) // tiles_per_slab
    if not reversible:
        return fori_loop(jnp.int32(0), num_slabs, add_slab, sums)

    # A gradient needs a loop of fixed length, so this one has every slab and skips the unused ones.
    @jax.checkpoint
    def add_if_used(sums: Array, slab: Array) -> tuple[Array, None]:
        return lax.cond(slab < num_slabs, partial(add_slab, slab), lambda sums: sums, sums), None

    most_slabs = -(-len(tiles.counts) // entries_per_slab)
    sums, _ = scan(add_if_used, sums, jnp.arange(most_slabs, dtype=jnp.int32))
    return sums
