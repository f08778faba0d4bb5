"""The clusters that a fit found: their summary partition, top features and odds for new rows."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Self

import numpy as np
from scipy import sparse

from jaxcount.clustering.likelihoods import STORED_LIKELIHOODS, compacted, empty_tallies
from jaxcount.clustering.loops.cluster_parameters import Prior, prior_of
from jaxcount.clustering.loops.documents import DocumentModel, WordCounts, score_rows
from jaxcount.clustering.prior_families import FAMILIES
from jaxcount.counts.entries import row_indices_of
from jaxcount.counts.matching import indices_among
from jaxcount.partitions.summaries import by_size, central
from jaxcount.runtime.threads import parallel_map


def _overlaps(first: np.ndarray, second: np.ndarray) -> sparse.csr_array:
    return sparse.csr_array((np.ones(len(first)), (first, second)))


def _votes(labels: np.ndarray, draws: np.ndarray) -> np.ndarray:
    """Draws × rows. Each cluster of a draw votes for the label that most of its rows have."""
    return np.array([_overlaps(draw, labels).argmax(1)[draw] for draw in draws])


def summarise(draws: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """From draws × rows: labels, with the largest cluster first, and the share of votes against."""
    rows = np.tile(np.arange(draws.shape[1]), len(draws))
    votes = _overlaps(rows, _votes(draws[central(draws)], draws).ravel())
    labels = votes.argmax(1)
    return by_size(labels)[labels], 1 - votes.max(1).toarray() / len(draws)


def votes_against(labels: np.ndarray, draws: np.ndarray) -> np.ndarray:
    return (_votes(labels, draws) != labels).mean(0)


def distinctive(totals: sparse.csr_array, number: int) -> list[np.ndarray]:
    """For each cluster, the features with the largest p ln(p/q). Ties go to the larger p."""
    _, words = np.unique(totals.indices, return_inverse=True)
    overall = np.bincount(words, totals.data)[words] / totals.data.sum()

    def best(part: slice) -> np.ndarray:
        shares = totals.data[part] / totals.data[part].sum()
        gains = (shares * np.log(shares / overall[part])).round(12)
        return totals.indices[part][np.lexsort((totals.indices[part], -shares, -gains))[:number]]

    return [best(slice(*edges)) for edges in pairwise(totals.indptr)]


_ROWS_AT_ONCE = 1024


@dataclass(frozen=True)
class Clusters:
    """One partition of the training rows, under one value of each parameter.

    Attributes:
        prior, likelihood: their names.
        free: the prior's parameters, as its `Family` holds them.
        columns: those of the training matrix that hold a count.
        num_words: the size of the vocabulary. See `vocabulary_size`.
        counts: N_w|k, with a line for each of ``columns`` and an empty one for any other.
        members: the rows of each cluster.
    """

    prior: str
    likelihood: str
    free: np.ndarray
    betas: np.ndarray
    columns: np.ndarray
    num_words: int
    counts: sparse.csr_array
    members: np.ndarray

    @classmethod
    def of(cls, matrix: sparse.csr_array, labels: np.ndarray, **model: Any) -> Self:
        columns, words = np.unique(matrix.indices, return_inverse=True)
        added = STORED_LIKELIHOODS[model["likelihood"]].amounts(matrix)
        members = np.bincount(labels)
        entries = added, (words, labels[row_indices_of(matrix.indptr)])
        counts = sparse.csr_array(entries, (len(columns) + 1, len(members)))
        return cls(**model, columns=columns, num_words=len(columns), counts=counts, members=members)

    @property
    def weights(self) -> Prior:
        return prior_of(FAMILIES[self.prior].kind, np.array(self.free))

    def laid_out(
        self, matrix: sparse.csr_array, num_words: int
    ) -> tuple[DocumentModel, WordCounts]:
        """New rows, and the counts of the columns that they use, with a slot to spare."""
        row_model = STORED_LIKELIHOODS[self.likelihood]
        (compact, columns) = compacted(matrix)
        likelihood = row_model.likelihood
        documents = row_model.documents(compact)
        tallies = empty_tallies(len(columns), len(self.members) + 1)
        size = len(self.members)
        held = self.counts[indices_among(self.columns, columns)].toarray()
        tallies.counts[:, :size], tallies.sizes[:size] = held, self.counts.sum(0)
        most = 1 if likelihood.is_minimal else None
        tallies.corpus_counts[:] = held.clip(0, most).sum(1)
        tallies.corpus_size[0] = self.counts.data.clip(0, most).sum()
        return DocumentModel(likelihood, documents, np.array(self.betas), float(num_words)), tallies

    def log_odds(self, matrix: sparse.csr_array) -> np.ndarray:
        """Rows × (clusters, and then a new one), with each row as the only next one."""
        size = len(self.members)
        prior = self.weights

        def score(start: int) -> np.ndarray:
            rows = matrix[start : start + _ROWS_AT_ONCE]
            model, tallies = self.laid_out(rows, self.num_words)
            scores = np.empty((rows.shape[0] + 1, len(tallies.sizes)))
            score_rows(model, tallies, scores)
            return scores[:-1, : size + 1]

        old = np.log(self.members - prior.discount) if prior.is_exchangeable else np.zeros(size)
        parts = parallel_map(score, range(0, matrix.shape[0], _ROWS_AT_ONCE))
        return np.concatenate([np.zeros((0, size + 1)), *parts]) + np.append(
            old, prior.log_new + np.log1p(prior.growth * size)
        )
