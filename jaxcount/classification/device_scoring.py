"""The host's side of a `Scorer`: laying out a model and rows, and running it in fixed shapes."""

from collections.abc import Iterator
from itertools import cycle
from typing import Any

import jax
import numpy as np
from scipy import sparse

from jaxcount.classification.class_table import Sharing
from jaxcount.classification.learning import Learned
from jaxcount.classification.refinement import frequency_trait, inverse_frequency
from jaxcount.classification.scorer import EncodedRows, Lanes, RefinementWeights, Scorer
from jaxcount.counts.padding import bucket, capacity, pad, round_up
from jaxcount.counts.tiles import room_for, tiled
from jaxcount.runtime.devices import current_mesh, on_accelerator
from jaxcount.runtime.pytrees import from_numpy
from jaxcount.runtime.threads import Progress, parallel_map

MAX_CELLS = 2**28
# Four such factors stay within float32.
_LARGEST_IN_FLOAT32 = 1e8
_CLASSES_AT_ONCE = 8


def num_cells(learned: Learned, num_classes: int) -> int:
    draws = learned.classes.num_draws
    return _num_places(learned.classes.sharing) * round_up(num_classes, _CLASSES_AT_ONCE) * draws


def _num_places(sharing: Sharing) -> int:
    return bucket(len(sharing.presence), 1024)


def _cast(tree: Any, dtype: Any) -> Any:
    return jax.tree.map(
        lambda x: np.asarray(x, dtype if np.asarray(x).dtype.kind == "f" else np.int32), tree
    )


def _lanes(learned: Learned, groups: np.ndarray) -> tuple[Lanes, RefinementWeights | None]:
    """The arrays of a `Scorer`.

    ``groups`` says which fitted class lies in each place of the result.
    """
    classes = learned.classes
    sharing = learned.classes.sharing
    weights = None
    slots = classes.slots_for(np.arange(len(sharing.presence)))[0][:, groups]
    if learned.refined is not None:
        refinement = learned.refined.refinement
        rarity = inverse_frequency(refinement.frequencies, refinement.num_rows)
        features = np.column_stack(
            [refinement.feature_weights, frequency_trait(refinement.frequencies), rarity]
        )
        features, linear = (
            pad(x, _num_places(sharing)) for x in (features, refinement.slot_weights[slots])
        )
        shares = (
            np.isin(np.arange(len(groups)), np.unique(groups, return_index=True)[1])
            / classes.num_classes
        )
        weights = from_numpy(RefinementWeights)(
            features, linear, refinement.temperature, refinement.biases[groups], shares
        )
    lanes = (groups[:, None] * classes.num_draws + np.arange(classes.num_draws)).ravel()
    mass, weight, measure = jax.tree.map(
        lambda x: x[lanes], (classes.mass, classes.total_weight, classes.measure)
    )
    length = capacity(measure.totals.shape[1], 256)
    measure = measure._replace(
        totals=pad(measure.totals.T, length).T,
        multiplicities=pad(measure.multiplicities.T, length).T,
    )
    totals = np.outer(sharing.shares(sharing.presence), mass).reshape(*slots.shape, -1)
    totals = pad((totals + classes.totals.T[slots]).reshape(len(slots), -1), _num_places(sharing))
    return from_numpy(Lanes)(totals, mass, weight, measure, classes.row_prior), weights


def fits_float32(lanes: Lanes) -> bool:
    largest = lanes.totals.max() + 64
    rates = lanes.measure.rate
    return bool(max(largest + rates.max(), largest / rates.min()) < _LARGEST_IN_FLOAT32)


def precision(dtype: Any) -> np.dtype:
    """The dtype to score in, which JAX must be able to hold. By default it is JAX's own."""
    dtype = np.dtype(jax.dtypes.canonicalize_dtype(float) if dtype is None else dtype)
    if dtype not in (np.float32, np.float64):
        raise ValueError(f"dtype must be float32 or float64, not {dtype}.")
    if dtype != jax.dtypes.canonicalize_dtype(dtype):
        raise ValueError("JAX holds float64 only if jax_enable_x64 is on.")
    return dtype


def make_scorer(
    learned: Learned, log_prior: np.ndarray, has_rows: np.ndarray, dtype: Any
) -> Scorer:
    """Build a `Scorer` of NumPy arrays.

    ``log_prior`` and ``has_rows`` list every class, fitted or only declared.
    """
    cells = num_cells(learned, len(log_prior))
    if cells > MAX_CELLS:
        raise ValueError(
            f"A scorer holds features × classes × draws, here {cells:,}, and the limit is "
            f"{MAX_CELLS:,}. Keep fewer draws, or use predict, which has no such limit."
        )
    size = round_up(len(log_prior), _CLASSES_AT_ONCE)
    lanes, weights = _lanes(learned, (pad(has_rows, size, False).cumsum() - 1).clip(0))
    if dtype == np.float32 and not fits_float32(lanes):
        raise ValueError("This model's totals are too large for float32. Use float64.")
    log_prior = pad(np.where(has_rows, log_prior, -np.inf), size, -np.inf)
    settings = learned.settings
    return _cast(
        from_numpy(Scorer)(settings.process, settings.vocabulary, lanes, weights, log_prior), dtype
    )


def encode(
    learned: Learned, matrix: sparse.csr_array, num_rows: int, num_nonzeros: int, dtype: Any
) -> EncodedRows:
    """Pack rows for a `Scorer`.

    The capacities ``num_rows`` and ``num_nonzeros`` fix every shape.
    """
    process = learned.classes.description
    indptr = pad(matrix.indptr, num_rows + 1, matrix.nnz)
    shape = num_rows, len(learned.classes.sharing.presence)
    rows = sparse.csr_array(
        (matrix.data, learned.classes.sharing.places(matrix.indices), indptr), shape
    )
    limits = process.limits_in(dtype)
    room = room_for(num_nonzeros, num_rows)
    totals = np.diff(np.cumulative_sum(rows.data, include_initial=True)[indptr])
    about = totals.astype(float), np.diff(indptr).astype(float), process.row.summarise_rows(rows)
    return EncodedRows(tiled(rows, limits, max(room, 1024), dtype), *_cast(about, dtype))


_ROWS_ON_CPU = 2048
_ROWS_ON_ACCELERATOR = 8192
_USUAL_ROW = 128


def is_worthwhile(learned: Learned, dtype: Any) -> bool:
    """Whether to score with a `Scorer`.

    In float64 on one CPU, the compiled loops are quicker.
    """
    wanted = on_accelerator() or current_mesh() is not None
    return dtype == np.float32 or (wanted and num_cells(learned, len(learned.draws)) <= MAX_CELLS)


class Engine:
    """Scores large matrices with a `Scorer`, a piece at a time.

    The local devices take pieces in turn, and threads encode some while others are scored.
    """

    def __init__(self, learned: Learned, dtype: Any) -> None:
        """Without a ``dtype``, an accelerator scores a refined model in float32 if it can."""
        size = len(learned.draws)
        mesh = current_mesh()
        given = learned, np.zeros(size), np.ones(size, bool)
        scorer = make_scorer(*given, dtype or np.float64)
        if (
            dtype is None
            and on_accelerator()
            and scorer.weights is not None
            and fits_float32(scorer.lanes)
        ):
            scorer = make_scorer(*given, np.float32)
        self.learned = learned
        self.dtype = scorer.log_prior.dtype
        self.num_rows = _ROWS_ON_ACCELERATOR if on_accelerator() else _ROWS_ON_CPU
        with jax.enable_x64(True):
            devices = [None] if mesh is None else mesh.local_devices
            self._scorers = cycle([jax.device_put(scorer, device) for device in devices])

    def _pieces(self, matrix: sparse.csr_array) -> Iterator[slice]:
        start = 0
        indptr = matrix.indptr
        while start < matrix.shape[0]:
            last = (
                np.searchsorted(indptr, int(indptr[start]) + self.num_rows * _USUAL_ROW, "right")
                - 1
            )
            stop = int(np.clip(last, start + 1, start + self.num_rows))
            yield slice(start, stop)
            start = stop

    def _score(self, piece: sparse.csr_array) -> np.ndarray:
        room = capacity(piece.nnz, self.num_rows * _USUAL_ROW)
        rows = encode(self.learned, piece, self.num_rows, room, self.dtype)
        with jax.enable_x64(bool(self.dtype == np.float64)):
            padded = np.asarray(next(self._scorers)(rows))
        scores = padded[: piece.shape[0], : len(self.learned.draws)]
        if not np.isfinite(scores).all():
            raise FloatingPointError(f"A score overflowed {self.dtype}.")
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
