"""The host's side of a `Scorer`: laying out a model and rows, and running it in fixed shapes."""

from collections.abc import Hashable, Iterator
from functools import partial
from itertools import cycle
from threading import Lock
from typing import TypeVar

import jax
import numpy as np
from numpy.typing import ArrayLike, DTypeLike
from scipy import sparse

from jaxcount.classification.class_table import ClassTable
from jaxcount.classification.learning import Learned
from jaxcount.classification.refinement import Refinement
from jaxcount.classification.scorer import EncodedRows, Lanes, RefinementWeights, Scorer
from jaxcount.counts.padding import bucket, capacity, pad, round_up
from jaxcount.counts.tiles import tile_capacity, tiled
from jaxcount.runtime.devices import QUICK_TO_COMPILE, current_mesh, default_device, on_accelerator
from jaxcount.runtime.forks import refuse_if_forked
from jaxcount.runtime.placement import Job, goes_to_accelerator, note_compiled
from jaxcount.runtime.pytrees import from_numpy
from jaxcount.runtime.threads import Progress, ahead, num_cores

Tree = TypeVar("Tree")

MAX_CELLS = 2**28
"""The limit on a scorer's features × classes × draws, with their padding."""

_LARGEST_IN_FLOAT32 = 1e8
"""A term is a product of up to four factors, which stays within float32 if each is below this."""

_DEEP_MEAN_COUNT = 8
"""If the training rows' non-zeros have a larger mean, new rows will have many large counts."""

# Sizes are padded, so that models and batches of similar sizes share a program.
_CLASS_MULTIPLE = 8
_LEAST_FEATURE_CAPACITY = 1024
_LEAST_HISTOGRAM_CAPACITY = 256
_LEAST_ENTRY_CAPACITY = 1024

# An `Engine` scores pieces of this many rows, which have this many non-zeros on average at most.
_ROWS_ON_CPU = 2048
_ROWS_ON_ACCELERATOR = 8192
_FEW_ROWS = 128
_ENTRIES_PER_ROW = 128

# The costs of scoring. A term is that of one non-zero under one draw of one class.
_SECONDS_PER_TERM = 3e-9
_SECONDS_PER_TERM_ON_DEVICE = 1e-10
_SECONDS_TO_ENCODE = 6e-8  # one non-zero, on one core
_SECONDS_PER_CALL = 0.01
_SECONDS_TO_COMPILE = 10.0

_building = Lock()


def precision(dtype: DTypeLike | None) -> np.dtype:
    """The dtype to score in, which JAX must be able to hold. By default it is JAX's own."""
    if dtype is None:
        dtype = jax.dtypes.canonicalize_dtype(float)
    chosen = np.dtype(dtype)
    if chosen not in (np.float32, np.float64):
        raise ValueError(f"dtype must be float32 or float64, not {chosen}.")
    if chosen != jax.dtypes.canonicalize_dtype(chosen):
        raise ValueError("JAX holds float64 only if jax_enable_x64 is on.")
    return chosen


def _cast(tree: Tree, dtype: DTypeLike) -> Tree:
    """The pytree with NumPy arrays for leaves: floats in ``dtype``, and all others in int32."""

    def cast_leaf(leaf: ArrayLike) -> np.ndarray:
        is_float = np.asarray(leaf).dtype.kind == "f"
        return np.asarray(leaf, dtype if is_float else np.int32)

    return jax.tree.map(cast_leaf, tree)


# The model.


def make_scorer(
    learned: Learned, log_prior: np.ndarray, has_rows: np.ndarray, dtype: DTypeLike
) -> Scorer:
    """Build a `Scorer` of NumPy arrays.

    ``log_prior`` and ``has_rows`` list every class, whether it was fitted or only declared.
    """
    classes = learned.classes
    num_cells = _num_cells(classes, len(log_prior))
    if num_cells > MAX_CELLS:
        raise ValueError(
            f"A scorer holds features × classes × draws, here {num_cells:,}, and the limit is "
            f"{MAX_CELLS:,}. Keep fewer draws, or use predict, which has no such limit."
        )

    # A class without rows, like one of the padding, borrows the arrays of a neighbour that has
    # rows. Its log prior of −inf then hides its scores.
    num_padded = round_up(len(log_prior), _CLASS_MULTIPLE)
    sources = (pad(has_rows, num_padded, False).cumsum() - 1).clip(0)
    log_prior = pad(np.where(has_rows, log_prior, -np.inf), num_padded, -np.inf)

    pair_lookup, _ = classes.dense_lookup(np.arange(classes.sharing.num_feature_indices))
    pair_lookup = pair_lookup[:, sources]
    weights = None
    if learned.refined is not None:
        weights = _refinement_weights(learned.refined.refinement, classes, sources, pair_lookup)
    lanes = _lanes(classes, sources, pair_lookup)
    if dtype == np.float32 and not _fits_float32(lanes):
        raise ValueError("This model's totals are too large for float32. Use float64.")

    settings = learned.settings
    mean_count = learned.class_totals.sum() / max(learned.seen.frequencies.sum(), 1)
    scorer = from_numpy(Scorer)(
        process=settings.process,
        vocabulary=settings.vocabulary,
        expects_large_counts=bool(mean_count > _DEEP_MEAN_COUNT),
        lanes=lanes,
        weights=weights,
        log_prior=log_prior,
    )
    return _cast(scorer, dtype)


def _feature_capacity(classes: ClassTable) -> int:
    return bucket(classes.sharing.num_feature_indices, _LEAST_FEATURE_CAPACITY)


def _num_cells(classes: ClassTable, num_classes: int) -> int:
    """The size of a scorer's largest array, if it lists this number of classes."""
    return _feature_capacity(classes) * round_up(num_classes, _CLASS_MULTIPLE) * classes.num_draws


def _lanes(classes: ClassTable, sources: np.ndarray, pair_lookup: np.ndarray) -> Lanes:
    """The draws of a scorer.

    Args:
        sources: for each class of the scorer, the fitted class whose arrays it has.
        pair_lookup: feature indices × the scorer's classes, of pair indices.
    """
    lanes = (sources[:, None] * classes.num_draws + np.arange(classes.num_draws)).ravel()
    mass = classes.mass[lanes]
    measure = jax.tree.map(lambda values: values[lanes], classes.measure)
    histogram_capacity = capacity(measure.totals.shape[1], _LEAST_HISTOGRAM_CAPACITY)
    measure = measure._replace(
        totals=pad(measure.totals.T, histogram_capacity).T,
        multiplicities=pad(measure.multiplicities.T, histogram_capacity).T,
    )

    # A feature's total in a lane is its share of the mass, plus what the class has seen of it.
    shares = classes.sharing.feature_shares
    totals = np.outer(shares, mass).reshape(*pair_lookup.shape, classes.num_draws)
    totals += classes.totals.T[pair_lookup]
    return from_numpy(Lanes)(
        totals=pad(totals.reshape(len(pair_lookup), len(lanes)), _feature_capacity(classes)),
        mass=mass,
        total_weight=classes.total_weight[lanes],
        measure=measure,
        row_prior=classes.row_prior,
    )


def _refinement_weights(
    refinement: Refinement, classes: ClassTable, sources: np.ndarray, pair_lookup: np.ndarray
) -> RefinementWeights:
    """The refinement of a scorer. The last two arguments are as in `_lanes`."""
    by_feature = np.column_stack(
        [refinement.feature_weights, refinement.frequency_traits, refinement.inverse_frequencies]
    )
    # A mean over classes counts each fitted class once, in the first lane that has its arrays.
    _, first_lanes = np.unique(sources, return_index=True)
    is_counted = np.isin(np.arange(len(sources)), first_lanes)
    return from_numpy(RefinementWeights)(
        features=pad(by_feature, _feature_capacity(classes)),
        linear=pad(refinement.slot_weights[pair_lookup], _feature_capacity(classes)),
        temperature=refinement.temperature,
        biases=refinement.biases[sources],
        shares=is_counted / classes.num_classes,
    )


def _fits_float32(lanes: Lanes) -> bool:
    """Whether a total plus a small count stays in range, when added to a rate or divided by one."""
    largest_total = lanes.totals.max() + 64
    rates = lanes.measure.rate
    largest_factor = max(largest_total + rates.max(), largest_total / rates.min())
    return bool(largest_factor < _LARGEST_IN_FLOAT32)


# The rows.


def encode(
    classes: ClassTable, matrix: sparse.csr_array, num_rows: int, num_nonzeros: int, dtype: np.dtype
) -> EncodedRows:
    """Pack rows for a `Scorer`. The two capacities, for rows and non-zeros, fix every shape."""
    process = classes.process
    sharing = classes.sharing
    indptr = pad(matrix.indptr, num_rows + 1, matrix.nnz)
    shape = (num_rows, sharing.num_feature_indices)
    rows = sparse.csr_array(
        (matrix.data, sharing.feature_indices_of(matrix.indices), indptr), shape
    )

    entry_capacity = max(tile_capacity(num_nonzeros, num_rows), _LEAST_ENTRY_CAPACITY)
    totals = np.diff(np.cumulative_sum(rows.data, include_initial=True)[indptr])
    return from_numpy(EncodedRows)(
        tiles=tiled(rows, process.limits_in(dtype), entry_capacity, dtype),
        totals=_cast(totals.astype(float), dtype),
        sizes=_cast(np.diff(indptr).astype(float), dtype),
        summary=_cast(process.row.summarise_rows(rows), dtype),
    )


# Large matrices.


def engine_for(learned: Learned, rows: sparse.csr_array) -> "Engine | None":
    """The `Engine` for these rows, or None if the CPU's compiled loops should score them."""
    classes = learned.classes
    if _num_cells(classes, classes.num_classes) > MAX_CELLS:
        return None
    if current_mesh() is None and not goes_to_accelerator(_job(learned, rows)):
        return None
    return Engine.of(learned, np.dtype(np.float64))


def _job(learned: Learned, rows: sparse.csr_array) -> Job:
    num_terms = rows.nnz * round_up(learned.classes.num_classes, _CLASS_MULTIPLE)
    num_terms *= learned.classes.num_draws
    encoding = rows.nnz * _SECONDS_TO_ENCODE / num_cores()
    return Job(
        on_one_core=num_terms * _SECONDS_PER_TERM,
        most_cores=np.inf,
        on_device=_SECONDS_PER_CALL + encoding + num_terms * _SECONDS_PER_TERM_ON_DEVICE,
        compiling=_SECONDS_TO_COMPILE,
        program=_program(learned),
    )


def _program(learned: Learned) -> Hashable:
    """Models that agree in all this have scorers of one shape, and so share a program."""
    classes = learned.classes
    num_lanes = round_up(classes.num_classes, _CLASS_MULTIPLE) * classes.num_draws
    settings = learned.settings
    return (
        settings.process,
        settings.vocabulary,
        settings.refine,
        num_lanes,
        _feature_capacity(classes),
    )


@partial(jax.jit, compiler_options=QUICK_TO_COMPILE)
def _score_alone(scorer: Scorer, rows: EncodedRows) -> jax.Array:
    return scorer(rows)


class Engine:
    """Scores large matrices with a `Scorer`, a piece at a time.

    The local devices take pieces in turn, and threads encode some while others are scored.
    """

    @classmethod
    def of(cls, learned: Learned, dtype: np.dtype) -> "Engine":
        """The model's engine for the present devices. Its scorer stays there between calls."""
        key = dtype, default_device(), current_mesh()
        with _building:
            if key not in learned.engines:
                learned.engines[key] = cls(learned, dtype)
        return learned.engines[key]

    def __init__(self, learned: Learned, dtype: np.dtype) -> None:
        # The estimator adds the class prior, and the classes that have no rows.
        log_prior = np.zeros(learned.classes.num_classes)
        has_rows = np.ones(learned.classes.num_classes, bool)
        scorer = make_scorer(learned, log_prior, has_rows, dtype)

        # It holds only a part of the model, so that the two form no cycle and are freed at once.
        self.classes = learned.classes
        self.program = _program(learned)
        self.dtype = dtype
        self.piece_rows = _ROWS_ON_ACCELERATOR if on_accelerator() else _ROWS_ON_CPU
        self.piece_entries = self.piece_rows * _ENTRIES_PER_ROW
        mesh = current_mesh()
        devices = [None] if mesh is None else mesh.local_devices
        refuse_if_forked()
        with jax.enable_x64(True):
            self._scorers = cycle([jax.device_put(scorer, device) for device in devices])

    def scores(self, matrix: sparse.csr_array, progress: Progress | None = None) -> np.ndarray:
        """As `Learned.scores`."""
        result = np.empty((matrix.shape[0], self.classes.num_classes))
        pieces = list(self._pieces(matrix))
        # A GPU is not sent the padding of a whole piece for only a few rows.
        is_tiny = len(result) <= _FEW_ROWS and matrix.nnz <= _FEW_ROWS * _ENTRIES_PER_ROW
        num_rows = _FEW_ROWS if is_tiny and on_accelerator() else self.piece_rows
        scored = ahead(lambda rows: self._score_piece(matrix[rows], num_rows), pieces)
        for rows, scores in zip(pieces, scored, strict=True):
            result[rows] = scores
            if progress is not None:
                progress(rows.stop, len(result))
        if self.dtype == np.float64 and not is_tiny:
            note_compiled(self.program)
        return result

    def _pieces(self, matrix: sparse.csr_array) -> Iterator[slice]:
        """Runs of rows that fit both capacities. A row with too many entries is a piece alone."""
        indptr = matrix.indptr
        start = 0
        while start < matrix.shape[0]:
            last_entry = int(indptr[start]) + self.piece_entries
            stop_by_entries = np.searchsorted(indptr, last_entry, "right") - 1
            stop = int(np.clip(stop_by_entries, start + 1, start + self.piece_rows))
            yield slice(start, stop)
            start = stop

    def _score_piece(self, piece: sparse.csr_array, num_rows: int) -> np.ndarray:
        num_nonzeros = capacity(piece.nnz, num_rows * _ENTRIES_PER_ROW)
        rows = encode(self.classes, piece, num_rows, num_nonzeros, self.dtype)
        scorer = next(self._scorers)
        with jax.enable_x64(bool(self.dtype == np.float64)):
            padded = np.asarray(_score_alone(scorer, rows))
        scores = padded[: piece.shape[0], : self.classes.num_classes]
        if not np.isfinite(scores).all():
            raise FloatingPointError(f"A score overflowed {self.dtype}.")
        return scores
