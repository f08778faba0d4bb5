"""The classical estimates from presences: rarefaction, and Chao's extrapolation.

The formulas are those of Colwell et al. (2012), Journal of Plant Ecology 5, 3-21. A feature's
*incidence* is the number of rows that have it.
"""

import numpy as np
from scipy import sparse
from scipy.special import gammaln

# `accumulated` draws as many orders of the rows as this number of entries allows, within limits.
_ENTRIES_TO_SHUFFLE = 2**24
_FEWEST_ORDERS = 40
_MOST_ORDERS = 400


def incidences(matrix: sparse.csr_array) -> np.ndarray:
    """For each feature that occurs, the number of rows that have it."""
    return np.unique(matrix.indices, return_counts=True)[1]


def chao_unseen(matrix: sparse.csr_array) -> float:
    """Chao2: a lower bound on the number of unseen features."""
    incidence = incidences(matrix)
    in_one_row = (incidence == 1).sum(dtype=float)
    in_two_rows = (incidence == 2).sum(dtype=float)
    if in_two_rows:
        estimate = in_one_row**2 / (2 * in_two_rows)
    else:
        estimate = in_one_row * max(in_one_row - 1, 0) / 2
    return float(estimate * (1 - 1 / matrix.shape[0]))


def chao_forecast(matrix: sparse.csr_array, num_rows: int) -> float:
    """The new features that this number of further rows will bring, on the way to that bound."""
    num_unseen = chao_unseen(matrix)
    if not num_unseen:
        return 0.0
    in_one_row = (incidences(matrix) == 1).sum()
    # Each further row has each unseen feature with these odds.
    odds = in_one_row / (matrix.shape[0] * num_unseen)
    log_still_unseen = -num_rows * np.log1p(odds)
    return float(-num_unseen * np.expm1(log_still_unseen))


def rarefied(matrix: sparse.csr_array, num_rows: np.ndarray) -> np.ndarray:
    """The mean number of features in each of these numbers of rows, over all choices of rows."""
    all_rows = matrix.shape[0]
    taken = num_rows[:, None]
    incidence, num_features = np.unique(incidences(matrix), return_counts=True)

    # A choice of m of the J rows misses a feature of incidence i with probability
    # C(J − i, m)/C(J, m). Where m > J − i, the last term is infinite, and that probability is 0.
    rows_without = all_rows - incidence
    log_missed = gammaln(rows_without + 1) + gammaln(all_rows - taken + 1) - gammaln(all_rows + 1)
    log_missed -= gammaln((rows_without - taken + 1).clip(0))
    return -np.expm1(log_missed) @ num_features


def accumulated(
    matrix: sparse.csr_array, num_rows: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Orders × ``num_rows``: the features in the first rows, for some random orders of the rows."""
    by_feature = np.argsort(matrix.indices, kind="stable")
    entry_rows = matrix.tocoo().coords[0][by_feature]
    _, feature_starts = np.unique(matrix.indices[by_feature], return_index=True)

    num_orders = np.clip(_ENTRIES_TO_SHUFFLE // matrix.nnz, _FEWEST_ORDERS, _MOST_ORDERS)
    curves = []
    for _ in range(num_orders):
        # A feature first appears at the earliest position that any of its rows has in the order.
        positions = rng.permutation(matrix.shape[0])
        first_appearances = np.minimum.reduceat(positions[entry_rows], feature_starts)
        curves.append(np.sort(first_appearances).searchsorted(num_rows))
    return np.array(curves)
