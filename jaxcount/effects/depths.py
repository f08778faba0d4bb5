"""How deeply each row was counted, estimated so that the features that change do not move it.

`estimated_depths` sees the counts alone, and so still drifts with a change that is mostly one way.
`common_change` then finds that drift among the fold changes.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse, stats

FEWEST_FEATURES = 3
"""Depths cannot be estimated from fewer."""

# The median of ratios needs this many features that every row has. Of those, it uses the ones with
# at least this mean count, or the upper half if that is more.
_FEWEST_COMPLETE = 5
_WELL_COUNTED = 10

# In the weighted totals, a feature with this mean share of a row counts half.
_LARGE_SHARE = 0.02
_NUM_ROUNDS = 5

_STARTING_QUANTILES = np.linspace(0.1, 0.9, 41)
_NUM_MEAN_SHIFTS = 30


class Depths(NamedTuple):
    """The relative depth of each row, and the name of the method that gave it."""

    values: np.ndarray
    method: str


def estimated_depths(matrix: sparse.csr_array) -> Depths:
    """The depths of rows that all have a count.

    The median of ratios (Anders and Huber, 2010) needs features that every row has. It is used if
    those hold most of the counts.
    """
    num_rows, num_features = matrix.shape
    is_complete = np.bincount(matrix.indices, minlength=num_features) == num_rows
    complete = matrix[:, is_complete]
    if complete.shape[1] >= _FEWEST_COMPLETE and 2 * complete.sum() > matrix.sum():
        return Depths(_median_ratios(complete.toarray()), "median of ratios")
    return Depths(_weighted_totals(matrix), "weighted totals")


def _median_ratios(counts: np.ndarray) -> np.ndarray:
    """For each row, the median over features of its count over the feature's geometric mean."""
    means = counts.mean(0)
    is_well_counted = means >= min(_WELL_COUNTED, np.median(means))
    log_counts = np.log(counts[:, is_well_counted])
    return np.exp(np.median(log_counts - log_counts.mean(0), 1))


def _weighted_totals(matrix: sparse.csr_array) -> np.ndarray:
    """Row totals in which a feature counts for less as its mean share grows, so none dominates."""
    depths = matrix.sum(1).astype(float)
    # The shares depend on the depths, so the two are computed in turn.
    for _ in range(_NUM_ROUNDS):
        # A shallow row has less say, or its few counts would make their features seem large.
        scales = 1 / depths.clip(np.median(depths))
        mean_shares = scales @ matrix / (scales @ depths)
        depths = matrix @ (1 / (1 + mean_shares / _LARGE_SHARE))
    return depths


class CommonChange(NamedTuple):
    """The effect that the unchanged features seem to share, and the variance of its estimate."""

    effect: float
    variance: float


def common_change(effects: np.ndarray, errors: np.ndarray) -> CommonChange:
    """The mode of the effects, from a kernel for each that is wider the less certain it is."""
    scatter = stats.median_abs_deviation(effects, scale="normal")
    # The second width is Silverman's, which serves where few effects lie within their errors.
    bandwidth = max(np.median(errors), 0.9 * scatter * len(effects) ** -0.2)
    variances = errors**2 + bandwidth**2

    def densities(effect: float) -> np.ndarray:
        return np.exp(-((effects - effect) ** 2) / (2 * variances)) / np.sqrt(variances)

    starts = np.quantile(effects, _STARTING_QUANTILES, method="nearest")
    mode = max(starts, key=lambda start: densities(start).sum())
    for _ in range(_NUM_MEAN_SHIFTS):
        weights = densities(mode) / variances
        mode = weights @ effects / weights.sum()

    # The mode is the root of a sum over features, which gives it a sandwich variance.
    distances = effects - mode
    curvature = max(weights @ (1 - distances**2 / variances), 0.1 * weights.sum())
    return CommonChange(float(mode), float(((weights * distances / curvature) ** 2).sum()))
