"""The non-zeros of a batch of rows, sorted into tiers by count and cut into slabs of fixed shapes.

Most counts are 1, and few pass 16. Each tier gets the cheapest formula that serves it, and any
batch runs on the same few programs, once for each slab.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from jaxcount.counts.padding import pad, round_up, tiers_of, tile_places

# By the tier's largest count: the entries in a tile, and the tiles in a slab for each 64 rows.
# A tile's factors are multiplied before one logarithm, and this many cannot overflow.
_SHAPES = {1: (8, 128), 4: (4, 64), 16: (1, 64), 64: (1, 16), 2**53: (1, 2)}


class Slab(NamedTuple):
    """Tiles of entries from one row each, along the last axis. A count of 0 is padding."""

    rows: Any
    columns: Any
    counts: Any


def slabs(batch: sparse.csr_array, limits: tuple[int, ...]) -> list[tuple[int | None, Slab]]:
    """Each slab with its tier's limit, which is None for the counts above the last."""
    tiers = tiers_of(batch.data, limits)
    result = []
    for tier, limit in enumerate((*limits, None)):
        chosen = np.flatnonzero(tiers == tier)
        width, size = _SHAPES[limit or min(bound for bound in _SHAPES if bound > limits[-1])]
        size *= -(-batch.shape[0] // 64)
        owners, places = tile_places(np.diff(np.searchsorted(chosen, batch.indptr)), width)
        owners = pad(owners, round_up(len(owners), size)).reshape(-1, size)
        columns = np.zeros(owners.size * width, np.int32)
        counts = np.zeros(owners.size * width, np.uint8 if limit else float)
        columns[places], counts[places] = batch.indices[chosen], batch.data[chosen]
        tiles = (
            part.reshape(-1, size, width).transpose(0, 2, 1).copy() for part in (columns, counts)
        )
        result += [(limit, Slab(*parts)) for parts in zip(owners, *tiles, strict=True)]
    return result
