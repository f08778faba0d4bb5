"""Noticing that the rarest features have been removed, which every estimate of the unseen needs.

Sampling blurs a feature's count by its standard deviation. So the numbers of features that were
seen k, k + 1, ... times cannot fall to nothing below k any faster than that blur allows. A filter
makes such a step.
"""

import numpy as np
from scipy import special

_FALSE_ALARM = 3e-3

# The later cuts are many, and each may raise an alarm.
_FALSE_ALARM_IF_BLURRED = 1e-4
_HIGHEST_BLURRED_CUT = 40

# A broad community's rarest features straggle. So there, a start with even a few is a sign.
_FALSE_ALARM_IF_BROAD = 0.1
_WIDEST_EVEN_RANGE = 3.5
"""In square roots, equally common features span less than this, from the least to the top tenth."""


def cut_of(times_seen: np.ndarray, size: float = np.inf) -> int | None:
    """The least number of times that a filter seems to have asked for, or None if there is none.

    Args:
        times_seen: each feature's count, total or incidence.
        size: the most that it could be, which is the number of rows for an incidence.
    """
    values, frequencies = np.unique(times_seen, return_counts=True)
    least = int(values[0])
    is_broad = np.sqrt(np.quantile(times_seen, 0.9)) - np.sqrt(least) > _WIDEST_EVEN_RANGE
    # A later step, such as dropping some rows, may have made a few features rare again.
    for cut in [least, *range(least + 1, _HIGHEST_BLURRED_CUT + 1)]:
        limit = _FALSE_ALARM_IF_BLURRED
        if cut == least:
            limit = _FALSE_ALARM_IF_BROAD if is_broad else _FALSE_ALARM
        if 1 < cut <= size / 2 and _probability_of_step(values, frequencies, cut, size) < limit:
            return cut
    return None


def _probability_of_step(
    values: np.ndarray, frequencies: np.ndarray, cut: int, size: float
) -> float:
    """That of so few features below the cut, given those in two windows above it."""
    variance = cut * (1 - cut / size)
    width = max(round(np.sqrt(variance)), 1)
    edges = [0, *(cut + width * np.arange(3) - 0.5)]
    below, first, second = np.histogram(values, edges, weights=frequencies)[0]

    if 3 * below > first:
        return 1.0

    # If all these features are equally common, the means of the three windows have the curvature of
    # a normal density. In any other community, there are more below the cut. Given the windows' sum
    # and their trend, the number below has a distribution that depends on the curvature alone.
    log_curvature = -(width**2) / (variance + 1 / 2)
    moved = np.arange(-min(below, second), first // 2 + 1)
    windows = np.array([below + moved, first - 2 * moved, second + moved])
    probabilities = special.softmax(log_curvature * moved - special.gammaln(windows + 1).sum(0))
    return float(probabilities[moved <= 0].sum())
