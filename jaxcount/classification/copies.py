"""Finding the training rows that are copies of each other.

A row that is left out while its copy stays in is not left out at all. But short rows of few
features are often equal by chance, and then each is an observation of its own.
"""

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import gammaln

from jaxcount.counts.entries import row_indices_of
from jaxcount.counts.matching import FeatureIndices

_ODD_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)

_KEYS_AT_ONCE = 2**15

_EXCESS = 10
"""Equal rows are copies if there are over this many times as many as chance would give."""


def copy_numbers(matrix: sparse.csr_array, labels: np.ndarray) -> np.ndarray:
    """A number for each row, which it shares with its copies, whatever their labels.

    The numbers count up from 0 in order of first appearance. ``labels`` are class numbers.
    """
    # Equal rows have the same pattern number.
    patterns, _ = pd.factorize(_fingerprints(matrix))
    num_equal = np.bincount(patterns)
    is_repeated = (num_equal[patterns] > 1) & (np.diff(matrix.indptr) > 0)
    row_numbers = np.arange(len(patterns))
    if not is_repeated.any():
        return row_numbers

    # A pattern's expected number is a sum over the classes that have it.
    is_first_in_class = ~pd.MultiIndex.from_arrays([patterns, labels]).duplicated()
    examples = np.flatnonzero(is_repeated & is_first_in_class)
    expected_in_class = _expected_numbers(matrix, labels, examples)
    num_expected = np.bincount(patterns[examples], expected_in_class, len(num_equal))
    is_copy = is_repeated & (num_equal > _EXCESS * num_expected)[patterns]

    # Copies share a negative key, which cannot be the row number that is any other row's key.
    keys = np.where(is_copy, -1 - patterns, row_numbers)
    return pd.factorize(keys)[0]


def _fingerprints(matrix: sparse.csr_array) -> np.ndarray:
    """A 64-bit hash of each row, which does not depend on the order of its entries."""
    keys = matrix.indices.astype(np.uint64)
    keys *= _ODD_MULTIPLIER
    np.add(keys, matrix.data, out=keys, dtype=np.uint64, casting="unsafe")
    # Each block is hashed where it lies, and so stays in the cache.
    for start in range(0, len(keys), _KEYS_AT_ONCE):
        block = keys[start : start + _KEYS_AT_ONCE]
        block[:] = pd.util.hash_array(block)
    running_sums = np.cumulative_sum(keys, include_initial=True)
    return np.diff(running_sums[matrix.indptr])


def _expected_numbers(matrix: sparse.csr_array, labels: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """For each of these rows, how many rows of its class would equal it by chance.

    The class's rows keep their totals, and are multinomial in its shares of the features.
    """
    totals = matrix.sum(1)
    num_same_total = pd.Series(totals).groupby([labels, totals]).transform("size").to_numpy()

    # Hashed features are too many to tabulate, so only those of the chosen rows are summed.
    chosen = matrix[rows]
    index_of = FeatureIndices(np.unique(chosen.indices))
    shape = (len(labels), len(index_of.known) + 1)  # All other features share a last column.
    narrow = sparse.csr_array((matrix.data, index_of(matrix.indices), matrix.indptr), shape)
    members = sparse.csr_array((np.ones_like(totals), (labels, np.arange(len(labels)))))
    class_sums = members @ narrow
    class_sums.sort_indices()

    # Each entry has a term in the multinomial log probability of its row.
    row_indices = row_indices_of(chosen.indptr)
    entry_labels = labels[rows][row_indices]
    entry_sums = class_sums[entry_labels, index_of(chosen.indices)]
    shares = entry_sums / np.bincount(labels, totals)[entry_labels]
    terms = chosen.data * np.log(shares) - gammaln(chosen.data + 1)
    log_probabilities = gammaln(totals[rows] + 1) + np.bincount(row_indices, terms, len(rows))
    return num_same_total[rows] * np.exp(log_probabilities.clip(max=0))
