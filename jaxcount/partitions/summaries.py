"""From many draws of a partition to one: the most central draw, and an order for its clusters."""

import math
from itertools import combinations_with_replacement

import numpy as np
from scipy.special import xlogy

_MOST_CANDIDATES = 48


def central(draws: np.ndarray) -> int:
    """The index of the draw with the least variation of information from the others.

    ``draws`` is draws × items. Only some evenly spaced draws compete, since each pair is compared.
    """
    stride = math.ceil(len(draws) / _MOST_CANDIDATES)
    candidates = draws[::stride]
    num_labels = candidates.max() + np.int64(1)
    # With S(i, j) = Σ n ln n over the overlaps of two draws' clusters, their variation of
    # information is in proportion to S(i, i) + S(j, j) − 2 S(i, j).
    sums = np.empty((len(candidates), len(candidates)))
    for i, j in combinations_with_replacement(range(len(candidates)), 2):
        label_pairs = candidates[i] * num_labels + candidates[j]
        _, overlaps = np.unique(label_pairs, return_counts=True)
        sums[i, j] = sums[j, i] = xlogy(overlaps, overlaps).sum()
    # The mean of S(j, j) is the same for every candidate i, so it is left out.
    mean_distances = sums.diagonal() - 2 * sums.mean(1)
    return stride * int(np.argmin(mean_distances))


def by_size(labels: np.ndarray) -> np.ndarray:
    """A new number for each label, from the largest cluster down. Ties keep their order."""
    largest_first = np.argsort(-np.bincount(labels), kind="stable")
    return np.argsort(largest_first)
