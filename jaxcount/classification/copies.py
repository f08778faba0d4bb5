"""Finding the training rows that are copies of each other.

A row that is left out while its copy stays in is not left out at all. But short rows of few
features are often equal by chance, and then each is an observation of its own.
"""

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import gammaln

from jaxcount.counts.entries import row_indices_of

_ODD_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
# Equal rows are copies if there are this many times as many as chance would give.
_EXCESS = 10


def _fingerprints(matrix: sparse.csr_array) -> np.ndarray:
    """A 64-bit hash of each row, which does not depend on the order of its entries."""
    cells = matrix.indices.astype(np.uint64) * _ODD_MULTIPLIER + matrix.data.astype(np.uint64)
    sums = np.cumulative_sum(pd.util.hash_array(cells), include_initial=True)
    return np.diff(sums[matrix.indptr])


def _expected_numbers(matrix: sparse.csr_array, labels: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """For each of these rows, how many rows of its class would equal it by chance.

    The class's rows keep their totals, and are multinomial in its shares of the features.
    """
    totals = matrix.sum(1)
    alike = pd.Series(totals).groupby([labels, totals]).transform("size").to_numpy()
    chosen = matrix[rows]
    row_indices = row_indices_of(chosen.indptr)
    # Hashed features are too many to tabulate, so only those of the chosen rows are summed.
    features = pd.Index(pd.unique(chosen.indices))
    places = features.get_indexer(matrix.indices)
    used = places >= 0
    cells = labels[row_indices_of(matrix.indptr)[used]], places[used]
    by_class = sparse.csr_array((matrix.data[used], cells), (labels.max() + 1, len(features)))
    classes = labels[rows][row_indices]
    shares = by_class[classes, features.get_indexer(chosen.indices)]
    shares = shares / np.bincount(labels, totals)[classes]
    terms = chosen.data * np.log(shares) - gammaln(chosen.data + 1)
    log_probabilities = gammaln(totals[rows] + 1) + np.bincount(row_indices, terms, len(rows))
    return alike[rows] * np.exp(log_probabilities.clip(max=0))


def copy_numbers(matrix: sparse.csr_array, labels: np.ndarray) -> np.ndarray:
    """A number for each row, which it shares with its copies, whatever their labels.

    The numbers count up from 0 in order of first appearance. ``labels`` are class numbers.
    """
    patterns = pd.factorize(_fingerprints(matrix))[0]
    repeats = np.bincount(patterns)
    is_repeated = (repeats[patterns] > 1) & (np.diff(matrix.indptr) > 0)
    own_numbers = np.arange(len(patterns))
    if not is_repeated.any():
        return own_numbers
    is_first_in_class = ~pd.MultiIndex.from_arrays([patterns, labels]).duplicated()
    rows = np.flatnonzero(is_repeated & is_first_in_class)
    expected = np.bincount(patterns[rows], _expected_numbers(matrix, labels, rows), len(repeats))
    is_copy = is_repeated & (repeats > _EXCESS * expected)[patterns]
    return pd.factorize(np.where(is_copy, -1 - patterns, own_numbers))[0]
