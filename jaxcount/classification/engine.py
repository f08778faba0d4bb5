"""Running a `Scorer` over any number of rows, in pieces of a few fixed shapes."""

from collections.abc import Iterator
from itertools import cycle
from typing import Any

import jax
import numpy as np
from scipy import sparse

from jaxcount.classification.encoding import MAX_CELLS, encode, fits_float32, make_scorer, num_cells
from jaxcount.classification.learning import Learned
from jaxcount.counts.padding import capacity
from jaxcount.numerics.devices import current_mesh, on_accelerator
from jaxcount.numerics.threads import Progress, parallel_map

_ROWS_ON_CPU, _ROWS_ON_ACCELERATOR, _USUAL_ROW = 2048, 8192, 128


def is_worthwhile(learned: Learned, dtype: Any) -> bool:
    """In float64 on one CPU, the compiled loops are quicker."""
    wanted = on_accelerator() or current_mesh() is not None
    return dtype == np.float32 or (wanted and num_cells(learned, len(learned.draws)) <= MAX_CELLS)


class Engine:
    """The local devices take pieces in turn, and threads encode some while others are scored."""

    def __init__(self, learned: Learned, dtype: Any) -> None:
        """Without a ``dtype``, an accelerator scores a refined model in float32 if it can."""
        size, mesh = len(learned.draws), current_mesh()
        given = learned, np.zeros(size), np.ones(size, bool)
        scorer = make_scorer(*given, dtype or np.float64)
        if (
            dtype is None
            and on_accelerator()
            and scorer.weights is not None
            and fits_float32(scorer.lanes)
        ):
            scorer = make_scorer(*given, np.float32)
        self.learned, self.dtype = learned, scorer.log_prior.dtype
        self.num_rows = _ROWS_ON_ACCELERATOR if on_accelerator() else _ROWS_ON_CPU
        with jax.enable_x64(True):
            devices = [None] if mesh is None else mesh.local_devices
            self._scorers = cycle([jax.device_put(scorer, device) for device in devices])

    def _pieces(self, matrix: sparse.csr_array) -> Iterator[slice]:
        start, edges = 0, matrix.indptr
        while start < matrix.shape[0]:
            last = (
                np.searchsorted(edges, int(edges[start]) + self.num_rows * _USUAL_ROW, "right") - 1
            )
            yield slice(start, stop := int(np.clip(last, start + 1, start + self.num_rows)))
            start = stop

    def _score(self, piece: sparse.csr_array) -> np.ndarray:
        room = capacity(piece.nnz, self.num_rows * _USUAL_ROW)
        rows = encode(self.learned, piece, self.num_rows, room, self.dtype)
        with jax.enable_x64(bool(self.dtype == np.float64)):
            padded = np.asarray(next(self._scorers)(rows))
        scores = padded[: piece.shape[0], : len(self.learned.draws)]
        if not np.isfinite(scores).all():
            raise FloatingPointError(f"A score left the range of {self.dtype}.")
        return scores

    def scores(self, matrix: sparse.csr_array, progress: Progress | None = None) -> np.ndarray:
        """As `Learned.scores`."""
        result = np.empty((matrix.shape[0], len(self.learned.draws)))
        pieces = list(self._pieces(matrix))
        for piece, scores in zip(
            pieces, parallel_map(lambda x: self._score(matrix[x]), pieces), strict=True
        ):
            result[piece] = scores
            if progress is not None:
                progress(piece.stop, len(result))
        return result
