"""The refinement's loss: a sampled softmax, whose memory does not grow with the number of classes.

Each row's *candidates* are its true class and a few negative classes, which are drawn by priority
sampling (Duffield, Lund and Thorup, 2007). Dividing a negative class's odds by its probability of
being drawn keeps the softmax's denominator unbiased.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import Self, TypeVar

import numpy as np
from scipy import sparse
from scipy.special import log_softmax

from jaxcount.classification.cpu_scoring import ScoredChunk
from jaxcount.classification.loops.refinement_sums import (
    NUM_CANDIDATES,
    TrainingEntries,
    fill_candidates,
)
from jaxcount.runtime.threads import parallel_map

Result = TypeVar("Result")

_FLATTENING = 0.5
"""Negative classes are drawn by this power of their odds.

Classes that look hopeless before fitting may not be so after it.
"""

# The rows are split into parts by the data alone, so results do not depend on the number of cores.
_ENTRIES_PER_PART = 2**16
_MOST_PARTS = 4


def draw_candidates(
    logits: np.ndarray, labels: np.ndarray, num_candidates: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Each row's true class and then its negative classes, and what to add to their logits.

    ``logits`` is rows × classes, and both results are rows × candidates. At least
    ``num_candidates`` classes must have finite logits, and no other is drawn.
    """
    # One further class of weight 0 supplies the threshold when every real class is a candidate.
    log_weights = np.pad(_FLATTENING * logits, ((0, 0), (0, 1)), constant_values=-np.inf)

    # A priority is a weight over a uniform draw, and the highest priorities are taken.
    log_priorities = log_weights + rng.standard_exponential(log_weights.shape)
    log_priorities[np.arange(len(labels)), labels] = np.inf
    ranked = np.argpartition(-log_priorities, (0, num_candidates), axis=1)
    candidates = ranked[:, :num_candidates]

    # A class is drawn with probability min(1, weight / threshold), where the threshold is the
    # highest priority that was not taken. The correction is minus the log of that probability.
    log_threshold = np.take_along_axis(log_priorities, ranked[:, num_candidates, None], 1)
    corrections = np.maximum(log_threshold - np.take_along_axis(log_weights, candidates, 1), 0)
    corrections[:, 0] = 0
    return candidates, corrections


@dataclass(frozen=True)
class SampledSoftmax:
    """The loss of some training rows over their candidate classes. Candidate 0 is the true one.

    The last three arrays are rows × candidates.

    Attributes:
        classes: the number of each candidate's class.
        offsets: the part of its logit that is not fitted, or −inf if the candidate is not in use.
        cosines: the cosine between the row and the class's centroid.
    """

    entries: TrainingEntries
    classes: np.ndarray
    offsets: np.ndarray
    cosines: np.ndarray

    @classmethod
    def empty(cls, rows: sparse.csr_array, row_weights: np.ndarray, tf_idf: np.ndarray) -> Self:
        """The loss of these rows before they have candidates, which `fill` then gives them."""
        by_entry = (rows.nnz, NUM_CANDIDATES)
        entries = TrainingEntries(
            indptr=rows.indptr.astype(np.uint32),
            row_weights=row_weights,
            feature_indices=rows.indices.astype(np.uint32),
            tf_idf=tf_idf,
            log_scores=np.zeros(by_entry, np.float32),
            pair_indices=np.zeros(by_entry, np.uint32),
        )
        by_row = (rows.shape[0], NUM_CANDIDATES)
        return cls(
            entries=entries,
            classes=np.zeros(by_row, int),
            offsets=np.full(by_row, -np.inf),
            cosines=np.zeros(by_row),
        )

    def fill(
        self,
        chunk: ScoredChunk,
        temperatures: np.ndarray,
        candidates: np.ndarray,
        *,
        offsets: np.ndarray,
        cosines: np.ndarray,
    ) -> None:
        """Record the candidates of one chunk of the rows. Threads may fill different chunks.

        ``temperatures`` has a value for each entry, and the other arrays are rows × candidates.
        """
        in_use = (chunk.rows, slice(candidates.shape[1]))
        self.classes[in_use] = candidates
        self.offsets[in_use] = offsets
        self.cosines[in_use] = cosines

        # These are views, so the loop writes into the arrays of all the rows.
        chunk_entries = TrainingEntries(
            indptr=chunk.indptr,
            row_weights=self.entries.row_weights[chunk.rows],
            feature_indices=self.entries.feature_indices[chunk.entries],
            tf_idf=self.entries.tf_idf[chunk.entries],
            log_scores=self.entries.log_scores[chunk.entries],
            pair_indices=self.entries.pair_indices[chunk.entries],
        )
        fill_candidates(
            self.classes[chunk.rows].astype(np.uint32),
            temperatures,
            chunk.feature_log_scores,
            chunk.pair_lookup,
            chunk.lookup_rows,
            chunk_entries,
        )

    @property
    def num_rows(self) -> int:
        return len(self.classes)

    def map_parts(self, function: Callable[[slice], Result]) -> list[Result]:
        """Apply the function in parallel to a few runs of rows, of about equal work."""
        indptr = self.entries.indptr
        num_full_parts = max(int(indptr[-1]) // _ENTRIES_PER_PART, 1)
        power_of_two = 1 << (num_full_parts.bit_length() - 1)
        num_parts = min(power_of_two, _MOST_PARTS)
        cuts = np.searchsorted(indptr, np.linspace(0, indptr[-1], num_parts + 1)).tolist()
        parts = [slice(start, stop) for start, stop in pairwise(cuts)]
        if num_parts == 1:
            return [function(parts[0])]
        return list(parallel_map(function, parts))

    def loss(self, logits: np.ndarray, rows: np.ndarray) -> tuple[float, np.ndarray]:
        """The cross-entropy summed over these rows, and its gradient in their logits."""
        log_probabilities = log_softmax(logits + self.offsets[rows], axis=1)
        gradient = np.exp(log_probabilities)
        gradient[:, 0] -= 1
        weights = self.entries.row_weights[rows, None]
        return -(weights * log_probabilities[:, :1]).sum(), weights * gradient

    def sum_by_class(self, values: np.ndarray, num_classes: int) -> np.ndarray:
        """For each class, the sum of its values in an array of rows × candidates."""
        return np.bincount(self.classes.ravel(), values.ravel(), num_classes)
