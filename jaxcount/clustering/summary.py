"""One partition to stand for many draws, and what sets its clusters apart."""

from itertools import combinations_with_replacement, pairwise

import numpy as np
from scipy import sparse
from scipy.special import xlogy

_MOST_CANDIDATES = 48


def _overlaps(first: np.ndarray, second: np.ndarray) -> sparse.csr_array:
    return sparse.csr_array((np.ones(len(first)), (first, second)))


def _order(sizes: np.ndarray) -> float:
    return xlogy(sizes, sizes).sum()


def _central(draws: np.ndarray) -> np.ndarray:
    """The draw with the least variation of information from the others."""
    lines = draws[:: -(-len(draws) // _MOST_CANDIDATES)]
    shared, scale = np.empty((len(lines), len(lines))), lines.max() + np.int64(1)
    for i, j in combinations_with_replacement(range(len(lines)), 2):
        overlaps = np.unique(lines[i] * scale + lines[j], return_counts=True)[1]
        shared[i, j] = shared[j, i] = _order(overlaps)
    return lines[np.argmin(shared.diagonal() - 2 * shared.mean(1))]


def _votes(labels: np.ndarray, draws: np.ndarray) -> np.ndarray:
    """Draws × rows. Each cluster of a draw votes for the label that most of its rows have."""
    return np.array([_overlaps(draw, labels).argmax(1)[draw] for draw in draws])


def summarise(draws: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """From draws × rows: labels, with the largest cluster first, and the share of votes against."""
    rows = np.tile(np.arange(draws.shape[1]), len(draws))
    votes = _overlaps(rows, _votes(_central(draws), draws).ravel())
    labels = votes.argmax(1)
    return by_size(labels)[labels], 1 - votes.max(1).toarray() / len(draws)


def by_size(labels: np.ndarray) -> np.ndarray:
    """A new number for each label, from the largest cluster down."""
    return np.argsort(np.argsort(-np.bincount(labels), kind="stable"))


def votes_against(labels: np.ndarray, draws: np.ndarray) -> np.ndarray:
    return (_votes(labels, draws) != labels).mean(0)


def distinctive(totals: sparse.csr_array, number: int) -> list[np.ndarray]:
    """For each line of clusters × columns, those with the largest p ln(p/q), and then p."""
    _, words = np.unique(totals.indices, return_inverse=True)
    overall = np.bincount(words, totals.data)[words] / totals.data.sum()

    def best(part: slice) -> np.ndarray:
        shares = totals.data[part] / totals.data[part].sum()
        gains = (shares * np.log(shares / overall[part])).round(12)
        return totals.indices[part][np.lexsort((totals.indices[part], -shares, -gains))[:number]]

    return [best(slice(*edges)) for edges in pairwise(totals.indptr)]
