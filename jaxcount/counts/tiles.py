"""A batch of rows as one pytree of fixed shape, for scoring on a device.

The non-zeros are sorted into *tiers* by count, so that each gets the cheapest formula that serves
it. Within a tier they lie in *tiles*, each of which holds a few entries of one row, so that a sum
by rows scatters once for a tile. A loop visits the tiles in *slabs* of a fixed size.
"""

from collections.abc import Callable
from functools import partial
from itertools import pairwise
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
# A count of the last tier needs about this many times the memory of another.
_VALUES_PER_LARGE_COUNT = 16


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


class Plan(NamedTuple):
    """How the loops visit the tiles. It is fixed when a program is traced.

    Attributes:
        reversible: whether to loop over a fixed number of larger slabs, so that ``jax.grad`` can go
            back through the loop.
        expects_large_counts: whether the last tier is likely to hold much of a batch.
    """

    reversible: bool
    expects_large_counts: bool


class Stage(NamedTuple):
    """One loop. It visits some adjacent tiers of one width, with the formula of the last."""

    first_tier: int
    last_tier: int
    tiles_per_slab: int


def sum_by_row(
    function: Callable[[int, Array, Array, Array], Array], tiles: Tiles, start: Array, plan: Plan
) -> Array:
    """Add to each row of ``start`` what the function gives for each of that row's tiles.

    Only the slabs that are in use are visited.

    Args:
        function: takes a tier, the columns and the counts of a slab as tiles × width, and the row
            of each tile. It returns tiles × k values, which must be 0 for a tile of padding.
        tiles: the batch.
        start: rows × k values.
    """
    sums = start
    for stage in stages(tiles, start.shape[1], plan):
        sums = _add_stage(partial(function, stage.last_tier), tiles, stage, sums, plan.reversible)
    return sums


def stages(tiles: Tiles, num_sums: int, plan: Plan) -> list[Stage]:
    """The loops over a batch, which has ``num_sums`` sums for each row."""
    last = tiles.tier_starts.shape[1] - 2
    first_tiers = list(range(last + 1))
    if on_accelerator():
        # Each loop takes seconds to compile, so the tiers of single entries share one or two.
        first_single = len(_TILE_WIDTHS)
        kept = {first_single} if plan.expects_large_counts else {first_single, last}
        first_tiers = [tier for tier in first_tiers if tier < first_single or tier in kept]

    longest = len(tiles.counts) // _FEWEST_SLABS
    num_values = _SLAB_VALUES_ON_ACCELERATOR if on_accelerator() else _SLAB_VALUES_ON_CPU
    in_first_tier = min(num_values // num_sums, longest)

    def entries_per_slab(first_tier: int, last_tier: int) -> int:
        """Higher tiers are rarer and cost more for each entry, so their slabs are shorter."""
        if plan.reversible:
            return longest // 4 if last_tier == last else longest
        if last_tier < last:
            # On a GPU, a further slab costs more than a longer one, so they shrink more slowly.
            return in_first_tier // (2 if on_accelerator() else 4) ** first_tier
        if plan.expects_large_counts:
            return min(num_values // (num_sums * _VALUES_PER_LARGE_COUNT), longest)
        return in_first_tier // 256

    result = []
    for first_tier, next_tier in pairwise([*first_tiers, last + 1]):
        num_tiles = entries_per_slab(first_tier, next_tier - 1) // _tile_width(first_tier)
        result.append(Stage(first_tier, next_tier - 1, max(num_tiles, 1)))
    return result


def slabs_in_use(tiles: Tiles, stage: Stage) -> Array:
    tile_starts = tiles.tier_starts[1]
    num_tiles = tile_starts[stage.last_tier + 1] - tile_starts[stage.first_tier]
    return (num_tiles + stage.tiles_per_slab - 1) // stage.tiles_per_slab


def _add_stage(
    function: Callable[[Array, Array, Array], Array],
    tiles: Tiles,
    stage: Stage,
    sums: Array,
    reversible: bool,
) -> Array:
    width = _tile_width(stage.first_tier)
    tiles_per_slab = stage.tiles_per_slab
    entries_per_slab = tiles_per_slab * width

    def add_slab(slab: Array, sums: Array) -> Array:
        # Outside the loop, a GPU would need a kernel to read each of these.
        first_entry, first_tile = tiles.tier_starts[:, stage.first_tier]
        end_tile = tiles.tier_starts[1, stage.last_tier + 1]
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

    num_slabs = slabs_in_use(tiles, stage)
    if not reversible:
        return fori_loop(jnp.int32(0), num_slabs, add_slab, sums)

    # A gradient needs a loop of fixed length, so this one has every slab and skips the unused ones.
    @jax.checkpoint
    def add_if_used(sums: Array, slab: Array) -> tuple[Array, None]:
        return lax.cond(slab < num_slabs, partial(add_slab, slab), lambda sums: sums, sums), None

    most_slabs = -(-len(tiles.counts) // entries_per_slab)
    sums, _ = scan(add_if_used, sums, jnp.arange(most_slabs, dtype=jnp.int32))
    return sums
