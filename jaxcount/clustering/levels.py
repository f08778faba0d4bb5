"""The default level of a hierarchy: how many of the clusters that were found to keep apart.

The sampler divides a large class into subtopics, and even noise into random parts. So clusters that
the draws do not keep apart are first joined into *pools*. The level is then the finest of three:

- the one at which a merge first costs much, which suits a few broad classes;
- the one below which merges join related clusters, which suits many classes that are each cheap;
- that of all the pools, if they are certain and none has a close relative.

docs/results.md names the tables on which the constants were chosen.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from sklearn.feature_extraction.text import TfidfTransformer

from jaxcount.counts.entries import summed
from jaxcount.partitions.label_vectors import renumbered

_LEAST_MIXING = 0.5  # It is above 0.6 in noise, and under 0.4 between planted clusters.

# A merge costs much if it has a large share of all costs, or a small one and a steep rate.
_LARGE_SHARE = 0.05
_SMALL_SHARE = 0.005
_STEEP = 0.4  # as a share of the highest rate among the large merges

# Blurred clusters, such as the stories of one news section, must differ more to stay apart.
_RELATED_COSINE = 0.4
_RELATED_COSINE_IF_BLURRED = 0.25
_BLURRED_UNCERTAINTY = 0.2

_MOST_UNCERTAINTY = 0.05
_CLOSE_DISTANCE = 0.5  # as a share of the usual distance between clusters


class Merge(NamedTuple):
    """The cluster ``right`` joins ``left``, and the log likelihood falls by ``cost``.

    A cluster is known by the lowest number among its leaves.
    """

    left: int
    right: int
    cost: float


def _pairs_together(labels: np.ndarray, draws: np.ndarray) -> np.ndarray:
    """Clusters × clusters: the mean number of ordered pairs of their rows that a draw joins."""
    sizes = np.bincount(labels)
    tables = [sparse.csr_array((np.ones(len(labels)), (labels, draw))) for draw in draws]
    overlaps = sparse.hstack(tables, "csr")
    return (overlaps @ overlaps.T).toarray() / len(draws) - np.diag(sizes)


def pools_of(labels: np.ndarray, draws: np.ndarray) -> np.ndarray:
    """Each cluster's pool, in order of first appearance. ``draws`` is draws × rows.

    The *mixing* of two clusters is how often the draws join a row of each, over how often they join
    two rows of one. The pair that mixes most is pooled, for as long as that is high.
    """
    # If most rows are alone, then being alone sets no row apart.
    is_alone = np.bincount(labels) == 1
    first_pools = np.arange(len(is_alone))
    if 2 * is_alone.sum() > len(labels):
        first_pools = renumbered(np.where(is_alone, is_alone.argmax(), first_pools))
    together = _pairs_together(first_pools[labels], draws)
    sizes = np.bincount(first_pools[labels]).astype(float)
    numbers = np.arange(len(sizes))

    def mixing_of(pool: int) -> np.ndarray:
        inner_pairs = sizes * (sizes - 1) + sizes[pool] * (sizes[pool] - 1)
        joined = together.diagonal() + together[pool, pool]
        within = np.where(inner_pairs > 0, joined / inner_pairs.clip(1), 1)
        across = together[pool] / (sizes * sizes[pool]).clip(1)
        # Where the draws leave every row alone, both rates are 0.
        return np.where((sizes > 0) & (numbers != pool), across / within.clip(1e-12), -1)

    mixing = np.array([mixing_of(pool) for pool in range(len(sizes))])
    nearest = mixing.argmax(1)
    pools = numbers.copy()
    while True:
        best = int(mixing[numbers, nearest].argmax())
        left, right = sorted((best, int(nearest[best])))
        if mixing[left, right] < _LEAST_MIXING:
            return renumbered(pools[first_pools])
        pools[pools == right] = left
        together[left] += together[right]
        together[:, left] += together[:, right]
        sizes[left] += sizes[right]
        sizes[right] = 0
        mixing[right] = mixing[:, right] = -1
        mixing[left] = mixing[:, left] = mixing_of(left)
        # Any other pair that has just become the best is found from the merged pool.
        stale = np.append(np.flatnonzero(np.isin(nearest, (left, right))), left)
        nearest[stale] = mixing[stale].argmax(1)


class _Similarities:
    """The products of rows' tf-idf vectors, summed for each pair of clusters.

    No row is paired with itself, so a small cluster seems no tighter than a large one.
    """

    def __init__(self, amounts: sparse.csr_array, labels: np.ndarray) -> None:
        rows = sparse.csr_array(TfidfTransformer().fit_transform(amounts))
        totals = summed(rows, labels)
        with_itself = np.bincount(labels, rows.power(2).sum(1))
        self.sums = (totals @ totals.T).toarray() - np.diag(with_itself)
        self.sizes = np.bincount(labels).astype(float)
        # A cluster of one row is taken to be as tight as the others.
        has_pairs = self.sizes > 1
        within = self.sums.diagonal()[has_pairs] / (self.sizes[has_pairs] - 1)
        self.usual_within = within.sum() / max(self.sizes[has_pairs].sum(), 1)

    def cosines(self, cluster: int) -> np.ndarray:
        """Between the mean vector of this cluster and that of each."""
        sizes = self.sizes
        num_pairs = sizes * (sizes - 1)
        within = np.where(sizes > 1, self.sums.diagonal() / num_pairs.clip(1), self.usual_within)
        scales = np.sqrt((within * within[cluster]).clip(1e-12))
        return (self.sums[cluster] / (sizes * sizes[cluster] * scales)).clip(0, 1)

    def has_close_pair(self) -> bool:
        """Whether any two clusters are far more alike than those of two rows usually are."""
        distances = np.array([1 - self.cosines(cluster) for cluster in range(len(self.sizes))])
        is_pair = ~np.eye(len(distances), dtype=bool)
        usual = np.average(distances[is_pair], weights=np.outer(self.sizes, self.sizes)[is_pair])
        return bool(distances[is_pair].min() <= _CLOSE_DISTANCE * usual)

    def merge(self, left: int, right: int) -> None:
        self.sums[left] += self.sums[right]
        self.sums[:, left] += self.sums[:, right]
        self.sizes[left] += self.sizes[right]


def _num_cheap(merges: list[Merge], counts: np.ndarray) -> int:
    """The number of merges before the first that costs much. ``counts`` are the pools' totals."""
    counts = counts.clip(1)
    # For the smaller cluster, a merge's rate is about the loss for each of its counts.
    rates = np.empty(len(merges))
    for index, (left, right, cost) in enumerate(merges):
        rates[index] = cost * (1 / counts[left] + 1 / counts[right])
        counts[left] += counts[right]
    costs = np.array([merge.cost for merge in merges])
    total = costs.clip(0).sum()
    is_large = costs > _LARGE_SHARE * total
    is_steep = (costs > _SMALL_SHARE * total) & (rates > _STEEP * rates[is_large].max(initial=0))
    is_costly = is_large | is_steep
    is_costly[-1] = True  # The draws kept the pools apart, so there are at least two.
    return int(is_costly.argmax())


def level_of(
    amounts: sparse.csr_array, labels: np.ndarray, merges: list[Merge], uncertainty: float
) -> int:
    """The number of clusters to keep.

    Args:
        amounts: rows × words: what the merges count.
        labels: each row's pool.
        merges: those from the pools to one cluster.
        uncertainty: the share of the draws that put a row in another pool, as a mean over rows.
    """
    is_certain = uncertainty < _MOST_UNCERTAINTY
    # On long rows of noise, each chain holds to a split of its own, and one cluster fits better.
    if not merges or (not is_certain and all(merge.cost <= 0 for merge in merges)):
        return 1
    num_pools = len(merges) + 1
    similarities = _Similarities(amounts, labels)
    if is_certain and not similarities.has_close_pair():
        return num_pools

    # Of the cheap merges, it makes those up to the point where they have joined the most that is
    # related. A running sum lets no odd pair of small clusters end them.
    related = _RELATED_COSINE if uncertainty < _BLURRED_UNCERTAINTY else _RELATED_COSINE_IF_BLURRED
    gains = [0.0]
    for left, right, _ in merges[: _num_cheap(merges, np.bincount(labels, amounts.sum(1)))]:
        weight = 1 / (1 / similarities.sizes[left] + 1 / similarities.sizes[right])
        gains.append(gains[-1] + weight * (similarities.cosines(left)[right] - related))
        similarities.merge(left, right)
    return num_pools - int(np.argmax(gains))
