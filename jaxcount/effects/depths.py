"""How deeply each row was counted, estimated so that a few large changes do not move it."""

import numpy as np
from scipy import sparse

WEIGHTED_TOTALS = "weighted totals"
_FEWEST_COMPLETE = 5
_WELL_COUNTED = 10
_LARGE_SHARE = 0.02
_ROUNDS = 5


def _median_ratios(counts: np.ndarray) -> np.ndarray:
    means = counts.mean(0)
    logs = np.log(counts[:, means >= min(_WELL_COUNTED, np.median(means))])
    return np.exp(np.median(logs - logs.mean(0), 1))


def _weighted_totals(matrix: sparse.csr_array) -> np.ndarray:
    """A feature with a mean share m counts 1/(1 + m/0.02) times, so none can dominate."""
    depths = matrix.sum(1).astype(float)
    for _ in range(_ROUNDS):
        shares = (1 / depths) @ matrix / len(depths)
        depths = matrix @ (1 / (1 + shares / _LARGE_SHARE))
    return depths


def estimated_depths(matrix: sparse.csr_array) -> tuple[np.ndarray, str]:
    """The depths of rows that all have a count, and the name of the method.

    The median of ratios (Anders and Huber, 2010) needs features that every row has. It is used if
    those hold most of the counts.
    """
    complete = matrix[:, np.bincount(matrix.indices, minlength=matrix.shape[1]) == matrix.shape[0]]
    if complete.shape[1] >= _FEWEST_COMPLETE and 2 * complete.sum() > matrix.sum():
        return _median_ratios(complete.toarray()), "median of ratios"
    return _weighted_totals(matrix), WEIGHTED_TOTALS


def totals_without(matrix: sparse.csr_array, changed: np.ndarray, depths: np.ndarray) -> np.ndarray:
    """Weighted totals without the ``changed`` features, which together can act as one bloom.

    It returns ``depths`` itself unless those features hold from a tenth to a half of the counts.
    """
    rest = matrix[:, np.setdiff1d(np.arange(matrix.shape[1]), changed)]
    if not np.diff(rest.indptr).all() or not 0.5 < np.mean(rest.sum(1) / matrix.sum(1)) < 0.9:
        return depths
    return _weighted_totals(rest)
