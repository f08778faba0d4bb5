"""The clusters that a fit found, and the odds of new rows under them."""

from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import sparse

from jaxcount.clustering.documents import Documents, arrange
from jaxcount.clustering.likelihoods import LIKELIHOODS, Likelihood, Smoothing
from jaxcount.clustering.parameters import FAMILIES
from jaxcount.clustering.tallies import DocumentScorer, Tallies, check_room
from jaxcount.counts.entries import owners_of
from jaxcount.counts.matching import places_among
from jaxcount.counts.padding import capacity, pad, round_up
from jaxcount.numerics.execution import one_kernel, placed
from jaxcount.numerics.scalars import loop, put
from jaxcount.numerics.threads import parallel_map
from jaxcount.partitions.seating import LANES
from jaxcount.partitions.weights import Weights

_ROWS_AT_ONCE = 1024


@partial(jax.jit, static_argnums=0)
def _scores(
    likelihood: Likelihood, documents: Documents, smoothing: Smoothing, tallies: Tallies
) -> Array:
    def score(row: Array, block: Array, result: Array) -> Array:
        values = DocumentScorer(likelihood, documents).score(smoothing, tallies, row, block)
        return put(result, values, row, block * LANES)

    def run(result: Array) -> Array:
        blocks = jnp.int32(len(tallies.counts))
        return loop(
            0, documents.num_rows, lambda i, x: loop(0, blocks, partial(score, i), x), result
        )

    return one_kernel(run, jnp.zeros((len(documents.lengths), len(tallies.sizes))))


@dataclass(frozen=True)
class Clusters:
    """One partition of the training rows, under one value of each parameter.

    Attributes:
        prior, likelihood: their names.
        free: the prior's parameters, as its `Family` holds them.
        columns: those of the training matrix that hold a count.
        counts: N_w|k, with a line for each of ``columns`` and an empty one for any other.
        members: the rows of each cluster.
    """

    prior: str
    likelihood: str
    free: np.ndarray
    betas: np.ndarray
    columns: np.ndarray
    counts: sparse.csr_array
    members: np.ndarray

    @classmethod
    def of(cls, matrix: sparse.csr_array, labels: np.ndarray, **model: Any) -> Self:
        columns, words = np.unique(matrix.indices, return_inverse=True)
        amounts, members = LIKELIHOODS[model["likelihood"]].amount(matrix.data), np.bincount(labels)
        entries = amounts, (words, labels[owners_of(matrix.indptr)])
        counts = sparse.csr_array(entries, (len(columns) + 1, len(members)))
        return cls(**model, columns=columns, counts=counts, members=members)

    @property
    def weights(self) -> Weights:
        return FAMILIES[self.prior].weights(self.free)

    def tallies(self, columns: np.ndarray, num_lines: int, num_slots: int) -> Tallies:
        """With a line for each of these columns."""
        check_room(num_slots, len(columns))
        likelihood, held = LIKELIHOODS[self.likelihood], self.counts
        part = held[places_among(self.columns, columns)].tocoo()
        counts = np.zeros((num_slots // LANES, num_lines, LANES), np.int32)
        counts[part.col // LANES, part.row, part.col % LANES] = part.data
        corpus = np.bincount(part.row, likelihood.passed_in_all(part.data), num_lines)
        others = pad(held.sum(0), num_slots), corpus, likelihood.passed_in_all(held.data).sum()
        return Tallies(counts, *(np.asarray(x, np.int32) for x in others))

    def log_odds(self, matrix: sparse.csr_array, num_words: int) -> np.ndarray:
        """Rows × (clusters, and then a new one), with each row as the only next one."""
        likelihood, size = LIKELIHOODS[self.likelihood], len(self.members)

        def score(start: int) -> np.ndarray:
            documents, columns = arrange(
                likelihood, matrix[start : start + _ROWS_AT_ONCE], capacity
            )
            tallies = self.tallies(columns, capacity(len(columns), 256), round_up(size + 1, LANES))
            smoothing = Smoothing(self.betas, np.float64(num_words))
            scores = _scores(likelihood, documents, smoothing, tallies)
            return np.asarray(scores)[: documents.num_rows, : size + 1]

        with jax.enable_x64(True), placed(sequential=True):
            prior = np.append(np.log(self.weights.old(self.members)), self.weights.log_new(size))
            parts = list(parallel_map(score, range(0, matrix.shape[0], _ROWS_AT_ONCE)))
        return np.concatenate([np.zeros((0, size + 1)), *parts]) + prior
