"""Rounding sizes up to a few shapes, so that few programs are compiled."""

import numpy as np

_FINE_FROM = 2**14


def bucket(size: int, minimum: int = 16) -> int:
    """The padded length for ``size``: a power of two or, for large sizes, a quarter step to one."""
    power = max(minimum, 1 << max(int(size) - 1, 0).bit_length())
    if power <= max(minimum, _FINE_FROM):
        return power
    return round_up(size, power // 8)


def capacity(size: int, minimum: int) -> int:
    """A padded length in steps of four, for when shapes cost more than padding does."""
    while minimum < size:
        minimum *= 4
    return minimum


def round_up(size: int, multiple: int) -> int:
    return -(-int(size) // multiple) * multiple


def pad(array: np.ndarray, length: int, fill: float = 0) -> np.ndarray:
    """``array`` lengthened along its first axis."""
    padded = np.full((length, *array.shape[1:]), fill, array.dtype)
    padded[: len(array)] = array
    return padded


def positions_within(lengths: np.ndarray) -> np.ndarray:
    """0, 1, ... within each of a sequence of runs: [2, 3] gives [0, 1, 0, 1, 2]."""
    return np.arange(lengths.sum()) - np.repeat(np.cumsum(lengths) - lengths, lengths)


def tile_places(lengths: np.ndarray, width: int) -> tuple[np.ndarray, np.ndarray]:
    """Pack runs of these lengths into tiles of ``width`` that hold one run each.

    Returns each tile's run, and each element's place among the flattened tiles. Summing a tile is
    a vector operation, so only one scattered addition is left for each.
    """
    num_tiles = -(-lengths // width)
    slack = num_tiles * width - lengths
    places = np.arange(lengths.sum()) + np.repeat(np.cumsum(slack) - slack, lengths)
    return np.repeat(np.arange(len(lengths), dtype=np.int32), num_tiles), places


def tiers_of(counts: np.ndarray, limits: tuple[int, ...]) -> np.ndarray:
    """For each count, how many of the limits it passes. A look-up is quicker than a search."""
    table = np.searchsorted(limits, np.arange(limits[-1] + 2)).astype(np.uint8)
    return table.take(counts, mode="clip")
