"""A tree over a clustering: merges above the partition that was found, and splits below it.

Each step is the best one by the marginal likelihood of a Dirichlet-multinomial, whose prior is
centred on the whole corpus. It needs only the clusters' totals, so a merge visits no row.
"""

from dataclasses import dataclass
from functools import cached_property
from heapq import heappop, heappush
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import gammaln

from jaxcount.clustering.cluster_starts import bisections
from jaxcount.clustering.likelihoods import LIKELIHOODS, compacted, is_deep
from jaxcount.counts.entries import row_indices_of, summed
from jaxcount.runtime.caches import PicklesFields

_PRIOR_COUNTS = 3.0  # for each feature that several rows have


class Merge(NamedTuple):
    """The cluster ``right`` joins ``left``, and the log likelihood falls by ``cost``."""

    left: int
    right: int
    cost: float


def _log_rising(start: np.ndarray, count: np.ndarray) -> np.ndarray:
    return gammaln(start + count) - gammaln(start)


@dataclass(frozen=True)
class Tree:
    """The merges that join some leaves into one cluster, and the number of rows in each leaf.

    The first merges undo any splits, and leave the ``num_found`` clusters that were found.
    """

    num_found: int
    sizes: np.ndarray
    merges: list[Merge]

    def joined(self, number: int) -> np.ndarray:
        """For each leaf, the lowest leaf of its cluster in a cut of this size."""
        groups = np.arange(len(self.sizes))
        for left, right, _ in self.merges[: len(self.sizes) - number]:
            groups[groups == right] = left
        return groups

    def clusters(self, number: int) -> np.ndarray:
        """Each leaf's cluster in a cut of this size, with the largest cluster first."""
        groups = self.joined(number)
        return np.argsort(np.argsort(-np.bincount(groups, self.sizes), kind="stable"))[groups]

    def table(self, number: int) -> pd.DataFrame:
        """The merges above a cut. As in SciPy, each makes a cluster with the next free number."""
        nodes = self.clusters(number)
        sizes = np.bincount(nodes, self.sizes).astype(int).tolist()
        lines = []
        for left, right, cost in self.merges[len(self.sizes) - number :]:
            sizes.append(sizes[nodes[left]] + sizes[nodes[right]])
            lines.append((*sorted((nodes[left], nodes[right])), cost, sizes[-1]))
            nodes[left] = len(sizes) - 1
        index = pd.RangeIndex(number, len(sizes), name="cluster")
        return pd.DataFrame(lines, index, ["left", "right", "cost", "size"])


@dataclass(frozen=True)
class PooledHierarchy:
    """A hierarchy without its rows, which can merge its leaves but not split them.

    Attributes:
        counts: words × leaves, as in `Clusters`.
        totals: leaves × columns: the summed counts.
    """

    tree: Tree
    counts: sparse.csr_array
    totals: sparse.csr_array

    def table(self, number: int) -> pd.DataFrame:
        return self.tree.table(number)


@dataclass(frozen=True)
class Hierarchy(PicklesFields):
    """The training rows, and the partition that was found. The tree is built when it is needed."""

    matrix: sparse.csr_array
    labels: np.ndarray
    uncertainty: np.ndarray

    @cached_property
    def num_found(self) -> int:
        return int(self.labels.max()) + 1

    @cached_property
    def _amounts(self) -> sparse.csr_array:
        """What each non-zero counts for when clusters are merged.

        Repeats within a row say little. A feature of one row says nothing about any merge.
        """
        compact = compacted(self.matrix)[0].astype(float)
        deep = is_deep(compact)
        compact.data = LIKELIHOODS["scaled"].amounts(compact) if deep else 1 + np.log(compact.data)
        shared = np.bincount(compact.indices) > 1
        return compact[:, shared] if shared.any() else compact

    @cached_property
    def _prior(self) -> np.ndarray:
        totals = self._amounts.sum(0)
        return _PRIOR_COUNTS * totals / totals.mean()

    def _costs(
        self, words: np.ndarray, own: np.ndarray, others: sparse.csr_array, sizes: np.ndarray
    ) -> np.ndarray:
        """The cost of merging a cluster with each of some others, whose amounts total ``sizes``.

        ``own`` are its amounts of its ``words``, and ``others`` is theirs, as words × clusters.
        """
        prior = self._prior[words]
        places = row_indices_of(others.indptr)
        total = self._prior.sum()
        shared = _log_rising(prior[places] + others.data, own[places])
        shared -= _log_rising(prior, own)[places]
        dilution = _log_rising(total + sizes, own.sum()) - _log_rising(total, own.sum())
        return dilution - np.bincount(others.indices, shared, len(sizes))

    @cached_property
    def _merges(self) -> list[Merge]:
        by_cluster = summed(self._amounts, self.labels)
        size = self.num_found
        by_word = by_cluster.T.tocsr()
        sizes = by_cluster.sum(1)
        groups = np.arange(size)

        def costs_of(cluster: int) -> np.ndarray:
            own = by_cluster[groups == cluster].sum(0)
            words = np.flatnonzero(own)
            held = by_word[words]
            others = sparse.csr_array((held.data, groups[held.indices], held.indptr), held.shape)
            others.sum_duplicates()
            costs = self._costs(words, own[words], others, sizes)
            clusters = np.arange(size)
            return np.where((groups == clusters) & (clusters != cluster), costs, np.inf)

        costs = np.array([costs_of(cluster) for cluster in range(size)])
        nearest = costs.argmin(1)
        merges = []
        for _ in range(size - 1):
            first = int(costs[np.arange(size), nearest].argmin())
            left, right = sorted((first, int(nearest[first])))
            merges.append(Merge(left, right, costs[left, right]))
            groups[groups == right], sizes[left] = left, sizes[left] + sizes[right]
            costs[right] = costs[:, right] = np.inf
            costs[left] = costs[:, left] = costs_of(left)
            # The merged cluster's own line finds any pair that has just become the cheapest.
            stale = np.append(np.flatnonzero(np.isin(nearest, (left, right))), left)
            nearest[stale] = costs[stale].argmin(1)
        return merges

    def _best_split(self, rows: np.ndarray) -> tuple[float, np.ndarray]:
        """The gain of a cluster's best split, and the rows that leave it. Other splits do not
        matter.
        """
        rng = np.random.default_rng(rows[0])
        (compact, words) = compacted(self._amounts[rows])
        candidates = bisections(compact, rng) if compact.nnz else []

        def gain(sides: np.ndarray) -> float:
            left, right = summed(compact, sides).toarray()
            others = sparse.csr_array(right[:, None])
            return self._costs(words, left, others, right.sum(keepdims=True))[0]

        sides = max(candidates or [np.arange(len(rows)) % 2], key=gain)
        return gain(sides), rows[sides == 1]

    def tree(self, number: int) -> tuple[np.ndarray, Tree]:
        """Each row's leaf, in a tree with at least the wanted number of leaves, and that tree."""
        labels = self.labels.copy()
        merges = []
        waiting: list[tuple[float, int, np.ndarray]] = []
        changed = list(range(self.num_found))
        for new in range(self.num_found, number):
            for cluster in changed:
                rows = np.flatnonzero(labels == cluster)
                if len(rows) > 1:
                    gain, leaving = self._best_split(rows)
                    heappush(waiting, (-gain, cluster, leaving))
            loss, cluster, leaving = heappop(waiting)
            labels[leaving] = new
            changed = [cluster, new]
            merges.append(Merge(cluster, new, -loss))
        return labels, Tree(self.num_found, np.bincount(labels), merges[::-1] + self._merges)

    def cut(self, number: int) -> tuple[np.ndarray, np.ndarray]:
        """Each row's leaf, and each leaf's cluster in a cut of the wanted size, largest first."""
        if number == self.num_found:
            return self.labels, np.arange(number)
        leaves, tree = self.tree(number)
        return leaves, tree.clusters(number)

    def table(self, number: int) -> pd.DataFrame:
        return self.tree(number)[1].table(number)
