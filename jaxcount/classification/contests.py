"""Each training row against a few rival classes, so that memory does not grow with their number.

Rivals are drawn by priority sampling (Duffield, Lund and Thorup, 2007). Dividing each one's odds by
its chance of being drawn keeps the softmax's denominator unbiased.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from scipy.special import log_softmax

from jaxcount.loops.refinement import NUM_SEATS, Entries
from jaxcount.numerics.threads import parallel_map

BIAS_PENALTY = 0.5
# Rivals that look hopeless before fitting may not be so after it.
_FLATTENING = 0.5
# The parts depend on the data alone, so that results do not depend on the number of cores.
_ENTRIES_PER_PART, _MOST_PARTS = 2**16, 4


def draw_rivals(
    logits: np.ndarray, labels: np.ndarray, num_seats: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Rows × seats: the row's own class and then its rivals, and what to add to their logits.

    At least ``num_seats`` classes must have finite logits, and no other is drawn.
    """
    appeal = np.pad(_FLATTENING * logits, ((0, 0), (0, 1)), constant_values=-np.inf)
    priorities = appeal + rng.standard_exponential(appeal.shape)
    priorities[np.arange(len(labels)), labels] = np.inf
    ranked = np.argpartition(-priorities, (0, num_seats), axis=1)
    threshold = np.take_along_axis(priorities, ranked[:, num_seats, None], 1)
    corrections = np.maximum(threshold - np.take_along_axis(appeal, ranked[:, :num_seats], 1), 0)
    corrections[:, 0] = 0
    return ranked[:, :num_seats], corrections


@dataclass(frozen=True)
class Contests:
    """The training rows' seats, of which seat 0 is the row's own class.

    Attributes:
        classes, offsets, closeness: rows × seats: the class, the part of its logit that is not
            fitted, and the cosine between the row and its centroid.
    """

    entries: Entries
    classes: np.ndarray
    offsets: np.ndarray
    closeness: np.ndarray

    @classmethod
    def empty(
        cls, edges: np.ndarray, weights: np.ndarray, features: np.ndarray, tf_idf: np.ndarray
    ) -> "Contests":
        rows, cells = (len(edges) - 1, NUM_SEATS), (edges[-1], NUM_SEATS)
        by_seat = np.zeros(cells, np.float32), np.zeros(cells, np.uint32)
        entries = Entries(
            edges.astype(np.uint32), weights, features.astype(np.uint32), tf_idf, *by_seat
        )
        return cls(entries, np.zeros(rows, int), np.full(rows, -np.inf), np.zeros(rows))

    @property
    def num_rows(self) -> int:
        return len(self.classes)

    def over_parts(self, function: Callable[[slice], Any]) -> list[Any]:
        """The function of each of a few runs of rows, which hold about as many entries."""
        edges = self.entries.edges
        size = min(1 << max(int(edges[-1]) // _ENTRIES_PER_PART, 1).bit_length() - 1, _MOST_PARTS)
        cuts = np.searchsorted(edges, np.linspace(0, edges[-1], size + 1)).tolist()
        parts = [slice(*ends) for ends in pairwise(cuts)]
        return list((parallel_map if size > 1 else map)(function, parts))

    def loss(self, logits: np.ndarray, rows: np.ndarray) -> tuple[float, np.ndarray]:
        """The cross-entropy summed over these rows, and its gradient in their logits."""
        log_probs = log_softmax(logits + self.offsets[rows], axis=1)
        gradient = np.exp(log_probs)
        gradient[:, 0] -= 1
        weights = self.entries.row_weights[rows, None]
        return -(weights * log_probs[:, :1]).sum(), weights * gradient

    def by_class(self, values: np.ndarray, num_classes: int) -> np.ndarray:
        return np.bincount(self.classes.ravel(), values.ravel(), num_classes)
