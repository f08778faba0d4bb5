"""Rounding sizes up to a few shapes, so that few programs are compiled."""

import numpy as np

_LARGEST_PLAIN_POWER = 2**14


def bucket(size: int, minimum: int = 16) -> int:
    """The padded length for ``size``, which is the next power of two and at least ``minimum``.

    Large sizes get finer steps, of 5/8, 6/8, 7/8 or all of that power, to waste less memory.
    """
    next_power = 1 << max(int(size) - 1, 0).bit_length()
    if next_power <= max(minimum, _LARGEST_PLAIN_POWER):
        return max(minimum, next_power)
    return round_up(size, next_power // 8)


def capacity(size: int, minimum: int) -> int:
    """A padded length of ``minimum`` times a power of four, for when padding is cheap."""
    length = minimum
    while length < size:
        length *= 4
    return length


def round_up(size: int, multiple: int) -> int:
    return -(-int(size) // multiple) * multiple


def pad(array: np.ndarray, length: int, fill: float = 0) -> np.ndarray:
    """``array`` lengthened along its first axis."""
    padded = np.full((length, *array.shape[1:]), fill, array.dtype)
    padded[: len(array)] = array
    return padded


def positions_within(lengths: np.ndarray) -> np.ndarray:
    """0, 1, ... within each of a sequence of runs: [2, 3] gives [0, 1, 0, 1, 2]."""
    starts = np.cumsum(lengths) - lengths
    return np.arange(lengths.sum()) - np.repeat(starts, lengths)


def pack_into_tiles(lengths: np.ndarray, width: int) -> tuple[np.ndarray, np.ndarray]:
    """Pack runs of these lengths into tiles of ``width``, so that no tile holds two runs.

    Summing a tile is a vector operation, so only one scattered addition is left for each tile.

    Returns:
        The run of each tile, and the index of each element in the flattened tiles.
    """
    num_tiles = -(-lengths // width)
    tile_runs = np.repeat(np.arange(len(lengths), dtype=np.int32), num_tiles)

    # Each element moves along by the padding at the ends of all earlier runs.
    padding = num_tiles * width - lengths
    earlier_padding = np.cumsum(padding) - padding
    return tile_runs, np.arange(lengths.sum()) + np.repeat(earlier_padding, lengths)


def tiers_of(counts: np.ndarray, limits: tuple[int, ...]) -> np.ndarray:
    """For each count, how many of the rising ``limits`` it exceeds."""
    # A look-up is quicker than a search. Its last element serves all counts beyond the limits.
    tier_by_count = np.searchsorted(limits, np.arange(limits[-1] + 2)).astype(np.uint8)
    return tier_by_count.take(counts, mode="clip")
