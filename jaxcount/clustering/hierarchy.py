"""A tree over a clustering: merges above the partition that was found, and splits below it.

Each step is the best one by the marginal likelihood of a Dirichlet-multinomial, whose prior is
centred on the whole corpus. It needs only the clusters' totals, so a merge visits no row. The
merges within each pool of `clustering.levels` come before any other.

The *leaves* are the clusters of the finest partition that has been asked for, and a *cut* is the
partition that is left after some of the merges.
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
from jaxcount.clustering.fitted_clusters import votes_against
from jaxcount.clustering.levels import Merge, level_of, pools_of
from jaxcount.clustering.likelihoods import LIKELIHOODS, compacted, is_deep
from jaxcount.counts.entries import row_indices_of, summed
from jaxcount.runtime.caches import PicklesFields

_PRIOR_COUNTS = 3.0  # for each feature that several rows have


def _log_rising(start: np.ndarray | float, count: np.ndarray | float) -> np.ndarray:
    return gammaln(start + count) - gammaln(start)


@dataclass(frozen=True)
class Tree:
    """The merges that join some leaves into one cluster, and the number of rows in each leaf.

    The first merges undo any splits, and leave the ``num_found`` clusters that were found.
    """

    num_found: int
    sizes: np.ndarray
    merges: list[Merge]

    def joined(self, num_clusters: int) -> np.ndarray:
        """For each leaf, the lowest leaf of its cluster in a cut of this size."""
        lowest = np.arange(len(self.sizes))
        for left, right, _ in self.merges[: len(self.sizes) - num_clusters]:
            lowest[lowest == right] = left
        return lowest

    def clusters(self, num_clusters: int) -> np.ndarray:
        """Each leaf's cluster in a cut of this size, with the largest cluster first."""
        lowest = self.joined(num_clusters)
        largest_first = np.argsort(-np.bincount(lowest, self.sizes), kind="stable")
        return np.argsort(largest_first)[lowest]

    def table(self, num_clusters: int) -> pd.DataFrame:
        """The merges above a cut. As in SciPy, each makes a cluster with the next unused number."""
        numbers = self.clusters(num_clusters)  # It stays up to date for each cluster's lowest leaf.
        sizes = np.bincount(numbers, self.sizes).astype(int).tolist()
        rows = []
        for left, right, cost in self.merges[len(self.sizes) - num_clusters :]:
            first, second = sorted((numbers[left], numbers[right]))
            size = sizes[first] + sizes[second]
            rows.append((first, second, cost, size))
            numbers[left] = len(sizes)
            sizes.append(size)
        index = pd.RangeIndex(num_clusters, len(sizes), name="cluster")
        return pd.DataFrame(rows, index, ["left", "right", "cost", "size"])


@dataclass(frozen=True)
class PooledHierarchy:
    """A hierarchy without its rows, which can merge its leaves but not split them.

    Attributes:
        counts: words × leaves, as in `Clusters`.
        totals: leaves × columns: the summed counts.
        level: the default number of clusters.
    """

    tree: Tree
    counts: sparse.csr_array
    totals: sparse.csr_array
    level: int

    def table(self, num_clusters: int) -> pd.DataFrame:
        return self.tree.table(num_clusters)


class _Split(NamedTuple):
    """The best split of one cluster. These sort with the best of all first."""

    loss: float  # minus the gain in log likelihood
    cluster: int
    leaving: np.ndarray  # the rows that go to a new cluster


@dataclass(frozen=True)
class Hierarchy(PicklesFields):
    """The training rows, and the partition that was found. The tree is built when it is needed.

    ``draws`` is draws × rows. Without it, each cluster is a pool of its own.
    """

    matrix: sparse.csr_array
    labels: np.ndarray
    uncertainty: np.ndarray
    draws: np.ndarray | None = None

    @cached_property
    def num_found(self) -> int:
        return int(self.labels.max()) + 1

    @cached_property
    def _pools(self) -> np.ndarray:
        if self.draws is None:
            return np.arange(self.num_found)
        return pools_of(self.labels, self.draws)

    @cached_property
    def level(self) -> int:
        """The default number of clusters."""
        pools = self._pools
        num_pools = pools.max() + 1
        labels = pools[self.labels]
        merges = [
            Merge(pools[left], pools[right], cost)
            for left, right, cost in self._merges[self.num_found - num_pools :]
        ]
        uncertainty = self.uncertainty if self.draws is None else votes_against(labels, self.draws)
        return level_of(self._amounts, labels, merges, uncertainty.mean())

    @cached_property
    def _amounts(self) -> sparse.csr_array:
        """Rows × words: what each non-zero counts for when clusters are merged.

        Repeats within a row say little. A feature of one row says nothing about any merge.
        """
        compact, _ = compacted(self.matrix)
        amounts = compact.astype(float)
        if is_deep(amounts):
            amounts.data = LIKELIHOODS["scaled"].amounts(amounts)
        else:
            amounts.data = 1 + np.log(amounts.data)
        is_shared = np.bincount(amounts.indices) > 1
        return amounts[:, is_shared] if is_shared.any() else amounts

    @cached_property
    def _prior(self) -> np.ndarray:
        """The Dirichlet's parameter for each word."""
        totals = self._amounts.sum(0)
        return _PRIOR_COUNTS * totals / totals.mean()

    def _merge_costs(
        self, words: np.ndarray, amounts: np.ndarray, others: sparse.csr_array, sizes: np.ndarray
    ) -> np.ndarray:
        """The cost of merging one cluster with each of some others.

        That is its log likelihood under the prior, less the same given the other cluster.

        Args:
            words: those that the cluster has.
            amounts: how much it has of each.
            others: words × clusters: how much the others have of the same words.
            sizes: the total amount of each of the others, over all words.
        """
        # Each word that both clusters have is more probable after the merge.
        prior = self._prior[words]
        shared_words = row_indices_of(others.indptr)
        gains = _log_rising(prior[shared_words] + others.data, amounts[shared_words])
        gains -= _log_rising(prior, amounts)[shared_words]

        # But every word has a larger denominator.
        prior_total = self._prior.sum()
        size = amounts.sum()
        dilution = _log_rising(prior_total + sizes, size) - _log_rising(prior_total, size)
        return dilution - np.bincount(others.indices, gains, len(sizes))

    @cached_property
    def _merges(self) -> list[Merge]:
        """From the clusters that were found to one cluster, with the cheapest merge each time."""
        by_found = summed(self._amounts, self.labels)
        by_word = by_found.T.tocsr()
        sizes = by_found.sum(1)
        found = np.arange(self.num_found)
        merged_into = found.copy()
        pools = self._pools.copy()
        num_within_pools = self.num_found - (pools.max() + 1)

        def costs_of(cluster: int) -> np.ndarray:
            is_candidate = (merged_into == found) & (found != cluster) & (pools == pools[cluster])
            if merged_into[cluster] != cluster or not is_candidate.any():
                return np.full(self.num_found, np.inf)
            amounts = by_found[merged_into == cluster].sum(0)
            words = np.flatnonzero(amounts)
            # The columns of merged clusters are added up.
            parts = by_word[words]
            arrays = (parts.data, merged_into[parts.indices], parts.indptr)
            others = sparse.csr_array(arrays, parts.shape)
            others.sum_duplicates()
            costs = self._merge_costs(words, amounts[words], others, sizes)
            return np.where(is_candidate, costs, np.inf)

        merges = []
        for step in range(self.num_found - 1):
            if step == num_within_pools:  # From here on, any two may merge.
                pools[:] = 0
            if step in (0, num_within_pools):
                costs = np.array([costs_of(cluster) for cluster in range(self.num_found)])
                nearest = costs.argmin(1)
            cheapest = int(costs[found, nearest].argmin())
            left, right = sorted((cheapest, int(nearest[cheapest])))
            merges.append(Merge(left, right, costs[left, right]))
            merged_into[merged_into == right] = left
            sizes[left] += sizes[right]
            costs[right] = costs[:, right] = np.inf
            costs[left] = costs[:, left] = costs_of(left)
            # Any other pair that has just become the cheapest is found from the merged cluster.
            stale = np.append(np.flatnonzero(np.isin(nearest, (left, right))), left)
            nearest[stale] = costs[stale].argmin(1)
        return merges

    def _best_split(self, cluster: int, rows: np.ndarray) -> _Split:
        """It depends on the rows alone, and not on which splits came before, so the cuts nest."""
        rng = np.random.default_rng(rows[0])
        compact, words = compacted(self._amounts[rows])
        candidates = bisections(compact, rng) if compact.nnz else []
        if not candidates:  # Nothing tells the rows apart, so they take turns.
            candidates = [np.arange(len(rows)) % 2]

        def gain(sides: np.ndarray) -> float:
            """What it would cost to merge the two sides again."""
            left, right = summed(compact, sides).toarray()
            others = sparse.csr_array(right[:, None])
            return self._merge_costs(words, left, others, right.sum(keepdims=True))[0]

        sides = max(candidates, key=gain)
        return _Split(-gain(sides), cluster, rows[sides == 1])

    def tree(self, num_leaves: int) -> tuple[np.ndarray, Tree]:
        """Each row's leaf, in a tree with at least this number of leaves, and that tree."""
        leaves = self.labels.copy()
        splits = []
        candidates: list[_Split] = []  # a heap, with the best split of each cluster
        changed = list(range(self.num_found))
        for new_leaf in range(self.num_found, num_leaves):
            for cluster in changed:
                rows = np.flatnonzero(leaves == cluster)
                if len(rows) > 1:
                    heappush(candidates, self._best_split(cluster, rows))
            best = heappop(candidates)
            leaves[best.leaving] = new_leaf
            changed = [best.cluster, new_leaf]
            splits.append(Merge(best.cluster, new_leaf, -best.loss))
        return leaves, Tree(self.num_found, np.bincount(leaves), splits[::-1] + self._merges)

    def cut(self, num_clusters: int) -> tuple[np.ndarray, np.ndarray]:
        """Each row's leaf, and each leaf's cluster in a cut of this size, largest first."""
        if num_clusters == self.num_found:
            return self.labels, np.arange(num_clusters)
        leaves, tree = self.tree(num_clusters)
        return leaves, tree.clusters(num_clusters)

    def table(self, num_clusters: int) -> pd.DataFrame:
        _, tree = self.tree(num_clusters)
        return tree.table(num_clusters)
