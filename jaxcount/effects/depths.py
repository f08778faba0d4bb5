"""How deeply each row was counted, estimated so that a few large changes do not move it."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

WEIGHTED_TOTALS = "weighted totals"

# The median of ratios needs this many features that every row has. Of those, it uses the ones with
# at least this mean count, or the upper half if that is more.
_FEWEST_COMPLETE = 5
_WELL_COUNTED = 10

# In the weighted totals, a feature with this mean share of a row counts half.
_LARGE_SHARE = 0.02
_NUM_ROUNDS = 5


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
    return Depths(_weighted_totals(matrix), WEIGHTED_TOTALS)


def totals_without(matrix: sparse.csr_array, changed: np.ndarray) -> np.ndarray | None:
    """Weighted totals without the ``changed`` features, which together can act as one large one.

    The result is None unless those features hold from a tenth to a half of the average row, and
    every row has some other feature.
    """
    rest = matrix[:, np.setdiff1d(np.arange(matrix.shape[1]), changed)]
    leaves_an_empty_row = not np.diff(rest.indptr).all()
    if leaves_an_empty_row or not 0.5 < np.mean(rest.sum(1) / matrix.sum(1)) < 0.9:
        return None
    return _weighted_totals(rest)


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
        mean_shares = (1 / depths) @ matrix / len(depths)
        depths = matrix @ (1 / (1 + mean_shares / _LARGE_SHARE))
    return depths
