"""The resolution of measurements, as their ties show it.

A Gaussian state that holds only equal values has a variance near zero and an unbounded density, so
rounded data would get a state for each value. A rounded value really stands for an interval.

A *level* is a distinct value of a feature, and a *visit* is a run of time steps at one level.
"""

import numpy as np

EXAGGERATION = 2.4
"""A width w gives a rounding error of variance w²/12. The sampler uses this many times as much.

Otherwise a state for one value costs so little that skewed values, such as the logarithms of small
counts, still split. With much more, weak states are lost. It was chosen on simulations.
"""
_SAME_VALUE = 1e-5  # in typical step sizes, which covers the error of arithmetic on rounded values
_MOST_WIDENING = 2.5  # from one value to the next, as for the square roots of counts
_HEAP = 2  # A heap is a level with over this many times the visits of either neighbour.
_FEWEST_HEAPS = 4


def _grid_neighbours(levels: np.ndarray, visits: np.ndarray) -> np.ndarray:
    """For each level, the index of the level that seems to be its neighbour on the grid.

    The search goes outwards, nearest first, until it has met half as many visits as the level has.
    So a few stray values between two neighbours, such as interpolated ones, are passed over.
    """
    # Ends that are infinitely far away spare the checks of bounds. The next candidates of each
    # level, ``below`` and ``above``, are indices of this padded array.
    padded = np.concatenate([[-np.inf], levels, [np.inf]])
    below = np.arange(len(levels))
    above = below + 2
    visits_wanted = visits / 2
    neighbours = np.empty_like(below)
    searching = np.arange(len(levels))
    while len(searching):
        distance_down = levels[searching] - padded[below[searching]]
        distance_up = padded[above[searching]] - levels[searching]
        goes_down = distance_down <= distance_up
        neighbours[searching] = np.where(goes_down, below[searching], above[searching]) - 1
        below[searching] -= goes_down
        above[searching] += ~goes_down
        visits_wanted[searching] -= visits[neighbours[searching]]
        searching = searching[visits_wanted[searching] > 0]
    return neighbours


def _coarser_grid(levels: np.ndarray, visits: np.ndarray) -> np.ndarray:
    """For each level, the spacing of the heaps if it is one of them, and otherwise 0.

    Where only some values were rounded, they form evenly spaced heaps among the others.
    """
    around = np.pad(visits, 1, constant_values=1)
    is_heap = visits > _HEAP * np.maximum(around[:-2], around[2:])
    spacings = np.diff(levels[is_heap])
    if len(spacings) < _FEWEST_HEAPS - 1:
        return np.zeros(len(levels))
    spacing = np.quantile(spacings, 0.5, method="lower")
    is_even = np.isclose(spacings, spacing, rtol=0, atol=_SAME_VALUE)
    # Chance makes a few heaps on a fine grid, but they hold few of the visits.
    is_grid = is_even.mean() > 0.5 and 4 * visits[is_heap].sum() > visits.sum()
    return np.where(is_heap & is_grid, spacing, 0.0)


def _resolutions(values: np.ndarray) -> np.ndarray:
    """The width of the interval that each value of one standardised feature stands for.

    It is 0 if no value repeats. It may differ between values, as for the logarithms of counts.
    """
    distinct, codes = np.unique(values, return_inverse=True)
    starts_level = np.diff(distinct, prepend=-np.inf) > _SAME_VALUE
    levels = distinct[starts_level]
    if len(distinct) == len(values) or len(levels) == 1:
        return np.zeros(len(values))
    value_levels = (np.cumsum(starts_level) - 1)[codes]

    # A constant stretch is one visit, since its length says nothing about the resolution.
    starts_visit = np.diff(value_levels, prepend=-1) != 0
    visits = np.bincount(value_levels[starts_visit])
    neighbours = _grid_neighbours(levels, visits)
    widths = np.abs(levels[neighbours] - levels)

    # A value that lies far from all others, like that of a stuck sensor, is no coarser for it.
    widths = np.minimum(widths, _MOST_WIDENING * widths[neighbours])
    widths = np.maximum(widths, _coarser_grid(levels, visits))

    # A value that occurs once shows no resolution of its own, and gets the finest one.
    is_tied = np.bincount(value_levels) > 1
    return np.where(is_tied, widths, widths[is_tied].min())[value_levels]


def rounding_variances(values: np.ndarray) -> np.ndarray:
    """What the sampler adds to the square of each value of one standardised feature."""
    return _resolutions(values) ** 2 / 12 * EXAGGERATION
