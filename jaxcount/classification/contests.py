"""Each training row against a few rival classes, so that memory does not grow with their number.

Rivals are drawn by priority sampling (Duffield, Lund and Thorup, 2007). Dividing each one's odds by
its chance of being drawn keeps the softmax's denominator unbiased.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.special import log_softmax

from jaxcount.numerics.threads import parallel_map

NUM_SEATS = 8
BIAS_PENALTY = 0.5
# Rivals that look hopeless before fitting may not be so after it.
_FLATTENING = 0.5
_WORTH_THREADS = 2**17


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
    """Arrays with a first axis of seats, where seat 0 is the row's own class.

    Attributes:
        edges: where each row's entries start, and the last one's end.
        classes, offsets, closeness: for each row, the class, the part of its logit that is not
            fitted, and the cosine between the row and its centroid.
        values, slots: for each entry, its evidence and its slot.
    """

    edges: np.ndarray
    classes: np.ndarray
    offsets: np.ndarray
    closeness: np.ndarray
    values: np.ndarray
    slots: np.ndarray

    @classmethod
    def empty(cls, edges: np.ndarray, num_seats: int) -> "Contests":
        rows, entries = (num_seats, len(edges) - 1), (num_seats, edges[-1])
        return cls(
            edges.astype(np.int32 if edges[-1] < 2**31 else np.int64),
            np.zeros(rows, int),
            np.zeros(rows),
            np.zeros(rows),
            np.zeros(entries, np.float32),
            np.zeros(entries, np.int32),
        )

    @property
    def num_rows(self) -> int:
        return len(self.edges) - 1

    def design(self, values: np.ndarray, columns: np.ndarray, width: int) -> "Design":
        """Either of ``values`` and ``columns`` may be one array for all seats. None is copied."""
        matrices = []
        for pair in zip(*np.broadcast_arrays(values, columns), strict=True):
            matrix = sparse.csr_array((self.num_rows, width), dtype=np.float32)
            # The constructor would copy a view of a larger array.
            matrix.data, matrix.indices, matrix.indptr = (*pair, self.edges)
            transposed = sparse.csc_array(matrix.shape[::-1], dtype=np.float32)
            transposed.data, transposed.indices, transposed.indptr = (*pair, self.edges)
            matrices.append((matrix, transposed))
        return Design(matrices)

    def loss(
        self, logits: np.ndarray, counted: np.ndarray | bool = True
    ) -> tuple[float, np.ndarray]:
        """The cross-entropy summed over the counted rows, and its gradient in the logits."""
        log_probs = log_softmax(logits + self.offsets, axis=0)
        gradient = np.exp(log_probs)
        gradient[0] -= 1
        return -log_probs[0].sum(where=counted), gradient * counted

    def by_class(self, values: np.ndarray, num_classes: int) -> np.ndarray:
        return np.bincount(self.classes.ravel(), values.ravel(), num_classes)


@dataclass(frozen=True)
class Design:
    """A linear map from parameters to seats × rows: a matrix and its transpose for each seat."""

    matrices: list[tuple[sparse.csr_array, sparse.csc_array]]

    @property
    def _map(self) -> Callable[..., Iterator[np.ndarray]]:
        return parallel_map if self.matrices[0][0].nnz > _WORTH_THREADS else map

    def forward(self, parameters: np.ndarray) -> np.ndarray:
        single = parameters.astype(np.float32, copy=False)
        return np.stack(list(self._map(lambda pair: pair[0] @ single, self.matrices)))

    def backward(self, gradient: np.ndarray) -> np.ndarray:
        # Subnormal numbers would slow the products many times over.
        single = np.where(np.abs(gradient) > 1e-20, gradient, 0).astype(np.float32)
        parts = self._map(lambda i: self.matrices[i][1] @ single[i], range(len(single)))
        total = next(parts)
        for part in parts:
            total += part
        return total
