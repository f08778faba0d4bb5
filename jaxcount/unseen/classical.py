"""The classical estimates from presences: rarefaction, and Chao's extrapolation.

The formulas are those of Colwell et al. (2012), Journal of Plant Ecology 5, 3-21.
"""

import numpy as np
from scipy import sparse
from scipy.special import gammaln

_MOST_ORDERS = 400
_FEWEST_ORDERS = 40
_ENTRIES_TO_SHUFFLE = 2**24


def rows_of_each(matrix: sparse.csr_array) -> np.ndarray:
    """For each feature that occurs, the number of rows that have it."""
    return np.unique(matrix.indices, return_counts=True)[1]


def chao_unseen(matrix: sparse.csr_array) -> float:
    """Chao2: a lower bound on the number of unseen features."""
    once, twice = ((rows_of_each(matrix) == n).sum(dtype=float) for n in (1, 2))
    estimate = once**2 / (2 * twice) if twice else once * (once - 1) / 2
    return float(abs(estimate) * (1 - 1 / matrix.shape[0]))


def chao_forecast(matrix: sparse.csr_array, num_rows: int) -> float:
    """The new features that further rows will bring, on the way to that bound."""
    unseen = chao_unseen(matrix)
    once = (rows_of_each(matrix) == 1).sum()
    if not unseen:
        return 0.0
    return float(-unseen * np.expm1(-num_rows * np.log1p(once / (matrix.shape[0] * unseen))))


def rarefied(matrix: sparse.csr_array, num_rows: np.ndarray) -> np.ndarray:
    """The mean number of features in each of these numbers of rows, over all choices of rows."""
    size = matrix.shape[0]
    taken = num_rows[:, None]
    spreads, repeats = np.unique(rows_of_each(matrix), return_counts=True)
    log_missed = gammaln(size - spreads + 1) + gammaln(size - taken + 1) - gammaln(size + 1)
    log_missed -= gammaln((size - spreads - taken + 1).clip(0))
    return -np.expm1(log_missed) @ repeats


def accumulated(
    matrix: sparse.csr_array, num_rows: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Orders × ``num_rows``: the features in the first rows, for some random orders of the rows."""
    order = np.argsort(matrix.indices, kind="stable")
    rows = matrix.tocoo().coords[0][order]
    starts = np.unique(matrix.indices[order], return_index=True)[1]
    num_orders = np.clip(_ENTRIES_TO_SHUFFLE // matrix.nnz, _FEWEST_ORDERS, _MOST_ORDERS)
    firsts = (
        np.minimum.reduceat(rng.permutation(matrix.shape[0])[rows], starts)
        for _ in range(num_orders)
    )
    return np.array([np.sort(first).searchsorted(num_rows) for first in firsts])
