"""From many draws of a partition to one: the most central draw, and an order for its clusters."""

from itertools import combinations_with_replacement

import numpy as np
from scipy.special import xlogy

_MOST_CANDIDATES = 48


def central(draws: np.ndarray) -> int:
    """The index of the draw with the least variation of information from the others.

    ``draws`` is draws × items. Only some evenly spaced draws compete, since each pair is compared.
    """
    stride = -(-len(draws) // _MOST_CANDIDATES)
    candidates = draws[::stride]
    num_labels = candidates.max() + np.int64(1)
    # With S(i, j) = Σ n ln n over the overlaps of two draws' clusters, their variation of
    # information is in proportion to S(i, i) + S(j, j) − 2 S(i, j).
    shared = np.empty((len(candidates), len(candidates)))
    for i, j in combinations_with_replacement(range(len(candidates)), 2):
        _, overlaps = np.unique(candidates[i] * num_labels + candidates[j], return_counts=True)
        shared[i, j] = shared[j, i] = xlogy(overlaps, overlaps).sum()
    return stride * int(np.argmin(shared.diagonal() - 2 * shared.mean(1)))


def by_size(labels: np.ndarray) -> np.ndarray:
    """A new number for each label, from the largest cluster down."""
    return np.argsort(np.argsort(-np.bincount(labels), kind="stable"))
