"""The clusters that a fit found: their summary partition, top features and odds for new rows."""

import math
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse
from sklearn.metrics import adjusted_rand_score

from jaxcount.clustering.levels import pools_of
from jaxcount.clustering.likelihoods import STORED_LIKELIHOODS, compacted, empty_tallies
from jaxcount.clustering.loops.cluster_parameters import Prior, PriorKind, prior_of
from jaxcount.clustering.loops.documents import DocumentModel, WordCounts, score_rows
from jaxcount.clustering.prior_families import FAMILIES
from jaxcount.counts.entries import row_indices_of
from jaxcount.counts.matching import indices_among
from jaxcount.partitions.summaries import by_size, central
from jaxcount.runtime.threads import parallel_map

_ROWS_AT_ONCE = 1024

# A draw has random splits if it agrees with its pools no better than this, although they are clear.
_POOLS_AGREEMENT = 0.9
_POOLS_UNCERTAINTY = 0.05
_MOST_POOLED_DRAWS = 12


def _cross_table(first: np.ndarray, second: np.ndarray) -> sparse.csr_array:
    """How often each pair of values occurs."""
    return sparse.csr_array((np.ones(len(first)), (first, second)))


def _votes(labels: np.ndarray, draws: np.ndarray) -> np.ndarray:
    """Draws × rows. Each cluster of a draw votes for the label that most of its rows have."""
    return np.array([_cross_table(draw, labels).argmax(1)[draw] for draw in draws])


def _central_draw(draws: np.ndarray) -> np.ndarray:
    """The draw that is nearest to the others.

    Random splits of a large cluster would drown any difference in the small ones. So where a draw
    has such splits, some draws compete by their pools.
    """
    draw = draws[central(draws)]
    pools = pools_of(draw, draws)[draw]
    is_split = adjusted_rand_score(draw, pools) <= _POOLS_AGREEMENT
    if not is_split or votes_against(pools, draws).mean() > _POOLS_UNCERTAINTY:
        return draw
    candidates = draws[:: math.ceil(len(draws) / _MOST_POOLED_DRAWS)]
    pooled = np.array([pools_of(candidate, draws)[candidate] for candidate in candidates])
    return candidates[central(pooled)]


def summarise(draws: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """One partition from draws × rows, and for each row the share of the draws that disagree.

    Every draw votes in the labels of the most central one. The largest cluster comes first.
    """
    num_draws, num_rows = draws.shape
    votes = _votes(_central_draw(draws), draws)
    votes_by_row = _cross_table(np.tile(np.arange(num_rows), num_draws), votes.ravel())
    labels = votes_by_row.argmax(1)
    uncertainty = 1 - votes_by_row.max(1).toarray() / num_draws
    return by_size(labels)[labels], uncertainty


def votes_against(labels: np.ndarray, draws: np.ndarray) -> np.ndarray:
    """For each row, the share of the draws that vote for another label."""
    return (_votes(labels, draws) != labels).mean(0)


def distinctive(totals: sparse.csr_array, number: int) -> list[np.ndarray]:
    """For each row of clusters × columns, the columns with the largest p ln(p/q).

    Here p is a column's share of the cluster's counts, and q its share of all counts. Ties go to
    the larger p, and then to the earlier column.
    """
    _, words = np.unique(totals.indices, return_inverse=True)
    overall_shares = np.bincount(words, totals.data)[words] / totals.data.sum()

    def best_columns(entries: slice) -> np.ndarray:
        columns = totals.indices[entries]
        shares = totals.data[entries] / totals.data[entries].sum()
        # Without the rounding, floating-point error would decide the ties.
        gains = (shares * np.log(shares / overall_shares[entries])).round(12)
        return columns[np.lexsort((columns, -shares, -gains))[:number]]

    return [best_columns(slice(start, stop)) for start, stop in pairwise(totals.indptr)]


class FittedParameters(NamedTuple):
    """The fields of `Clusters` that no cut changes."""

    prior: str
    likelihood: str
    unconstrained_prior: np.ndarray
    betas: np.ndarray


@dataclass(frozen=True)
class Clusters:
    """One partition of the training rows, under one value of each parameter.

    The names of the fields are saved.

    Attributes:
        prior, likelihood: their names.
        unconstrained_prior: the prior's parameters, as its `Family` holds them.
        betas: one for each level.
        columns: those of the training matrix that hold a count.
        num_words: the size of the vocabulary. See `vocabulary_size`.
        counts: N_w|k as words × clusters, with a row for each of ``columns`` and an empty one for
            any other column.
        members: the number of rows in each cluster.
    """

    prior: str
    likelihood: str
    unconstrained_prior: np.ndarray
    betas: np.ndarray
    columns: np.ndarray
    num_words: int
    counts: sparse.csr_array
    members: np.ndarray

    @classmethod
    def of(cls, matrix: sparse.csr_array, labels: np.ndarray, parameters: FittedParameters) -> Self:
        columns, words = np.unique(matrix.indices, return_inverse=True)
        members = np.bincount(labels)
        amounts = STORED_LIKELIHOODS[parameters.likelihood].amounts(matrix)
        clusters = labels[row_indices_of(matrix.indptr)]
        counts = sparse.csr_array((amounts, (words, clusters)), (len(columns) + 1, len(members)))
        return cls(*parameters, columns, num_words=len(columns), counts=counts, members=members)

    @property
    def parameters(self) -> FittedParameters:
        return FittedParameters(self.prior, self.likelihood, self.unconstrained_prior, self.betas)

    @property
    def kind(self) -> PriorKind:
        return FAMILIES[self.prior].kind

    @property
    def prior_weights(self) -> Prior:
        return prior_of(self.kind, np.array(self.unconstrained_prior))

    def for_loops(
        self, matrix: sparse.csr_array, num_words: int
    ) -> tuple[DocumentModel, WordCounts]:
        """New rows as the loops take them, with the training counts of the columns that they use.

        There is a vacant slot after the clusters.
        """
        row_model = STORED_LIKELIHOODS[self.likelihood]
        compact, columns = compacted(matrix)
        documents = row_model.documents(compact)
        betas = np.array(self.betas)
        model = DocumentModel(row_model.likelihood, documents, betas, float(num_words))

        num_clusters = len(self.members)
        tallies = empty_tallies(len(columns), num_clusters + 1)
        counts = self.counts[indices_among(self.columns, columns)].toarray()
        tallies.counts[:, :num_clusters] = counts
        tallies.sizes[:num_clusters] = self.counts.sum(0)
        # With minimal counts, a cluster gives the corpus at most 1 for each word.
        most = 1 if row_model.likelihood.is_minimal else None
        tallies.corpus_counts[:] = counts.clip(0, most).sum(1)
        tallies.corpus_size[0] = self.counts.data.clip(0, most).sum()
        return model, tallies

    def _log_prior_odds(self) -> np.ndarray:
        """The prior's log weights for the next row: of each cluster, and then of a new one."""
        prior = self.prior_weights
        num_clusters = len(self.members)
        log_old = np.zeros(num_clusters)
        if prior.is_exchangeable:
            log_old = np.log(self.members - prior.discount)
        return np.append(log_old, prior.log_new + np.log1p(prior.growth * num_clusters))

    def log_odds(self, matrix: sparse.csr_array) -> np.ndarray:
        """Rows × (clusters, and then a new one), with each row as the only next one."""
        log_prior_odds = self._log_prior_odds()
        num_choices = len(log_prior_odds)

        def log_likelihoods(start: int) -> np.ndarray:
            rows = matrix[start : start + _ROWS_AT_ONCE]
            model, tallies = self.for_loops(rows, self.num_words)
            scores = np.empty((rows.shape[0] + 1, len(tallies.sizes)))
            score_rows(model, tallies, scores)
            return scores[:-1, :num_choices]

        no_rows = np.zeros((0, num_choices))  # It gives the shape if the matrix is empty.
        parts = parallel_map(log_likelihoods, range(0, matrix.shape[0], _ROWS_AT_ONCE))
        return np.concatenate([no_rows, *parts]) + log_prior_odds
