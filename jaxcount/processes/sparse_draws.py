"""Drawing rows as a sparse matrix, in time and memory that follow its number of non-zeros.

As in `numerics.levy`, the rows take turns on a time axis, each for as long as its exposure. A
column of weight w is *hit* at rate w, and a cell has a count if its column is hit in its row's
turn. The host finds the cells that can hold a count, and compiled code draws their counts.

Call these functions in float64.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, TypeVar

import jax
import numpy as np
from jax import Array, random
from numpy.typing import ArrayLike
from scipy import sparse

from jaxcount.counts.padding import pad, positions_within
from jaxcount.counts.validation import MAX_COUNT
from jaxcount.processes.process import Process

Draws = TypeVar("Draws")

MAX_SPARSE_CELLS = 2**25
_CHUNK = 2**12


@partial(jax.jit, static_argnums=0)
def _draw_chunk(
    function: Callable[..., Draws], process: Process, seed: Array, chunks: list[Array]
) -> Draws:
    return function(process, random.key(seed), *chunks)


def draw_flat(method: Any, rng: np.random.Generator, arguments: tuple[ArrayLike, ...]) -> Any:
    """Call a process's elementwise sampler on flat arrays, and return its results in NumPy.

    The arrays go in chunks of one size, so that one compiled program serves every length.

    Args:
        method: a bound method, such as ``process.draw_weights``.
        rng: the source of each chunk's key.
        arguments: the method's arguments after its key. They broadcast to one axis.
    """
    arrays = np.broadcast_arrays(*arguments)
    size = len(arrays[0])
    results = []
    # Even empty input makes one call, which gives the structure of the result.
    for start in range(0, max(size, 1), _CHUNK):
        seed = rng.integers(2**63)
        chunks = [pad(array[start : start + _CHUNK], _CHUNK, 1) for array in arrays]
        results.append(_draw_chunk(method.__func__, method.__self__, seed, chunks))
    return jax.tree.map(lambda *parts: np.concatenate(parts)[:size], *results)


@jax.jit
def _column_rate(process: Process, rate: Array, exposure: Array) -> Array:
    return process.column_rate(rate, exposure)


def check_size(num_cells: float) -> None:
    if not num_cells <= MAX_SPARSE_CELLS:
        raise ValueError(
            f"This draw needs about {num_cells:,.0f} cells, and the limit is {MAX_SPARSE_CELLS:,}. "
            "Draw fewer rows, or lower the mass."
        )


class _TimeAxis(NamedTuple):
    """The length of each row's turn, and the time at which it ends."""

    exposures: np.ndarray
    ends: np.ndarray

    def row_at(self, times: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.ends, times).clip(max=len(self.ends) - 1)


class _Cells(NamedTuple):
    """Cells that can hold a count. ``remaining`` is as in `Process.draw_counts`."""

    rows: np.ndarray
    columns: np.ndarray
    remaining: np.ndarray


def _cells_with_hits(axis: _TimeAxis, columns: np.ndarray, times: np.ndarray) -> _Cells:
    """The distinct cells in which these hits fall, with the time left after each cell's first."""
    num_rows = len(axis.ends)
    by_time = np.argsort(times)
    flat_indices = (columns * num_rows + axis.row_at(times))[by_time]
    flat_indices, first_hits = np.unique(flat_indices, return_index=True)
    columns, rows = np.divmod(flat_indices, num_rows)
    remaining = np.clip(axis.ends[rows] - times[by_time[first_hits]], 0, axis.exposures[rows])
    return _Cells(rows, columns, remaining)


def _cells_from(axis: _TimeAxis, columns: np.ndarray, first_rows: np.ndarray) -> _Cells:
    """Every cell of these columns, from each one's first row to the last row of all."""
    lengths = len(axis.ends) - first_rows
    rows = np.repeat(first_rows, lengths) + positions_within(lengths)
    return _Cells(rows, np.repeat(columns, lengths), axis.exposures[rows])


def draw_rows(
    process: Process,
    rng: np.random.Generator,
    mass: float,
    rate: float,
    exposures: np.ndarray,
    old_weights: np.ndarray,
) -> sparse.coo_array:
    """Draw one row for each exposure, in the old columns and then in new ones.

    ``rate`` is that before these rows, and ``old_weights`` are the weights of the columns seen
    before. The counts are floats, since they may be too large for integers. See `as_integers`.
    """
    axis = _TimeAxis(exposures, np.cumsum(exposures))
    end_time = axis.ends[-1]
    num_rows = len(exposures)
    num_old = len(old_weights)

    # A new column is drawn with its first hit. An old one can be hit from time 0.
    expected_new = float(mass * _column_rate(process, np.float64(rate), end_time))
    check_size(expected_new)
    num_new = rng.poisson(expected_new)
    first_times, new_weights = draw_flat(process.first_hit, rng, (np.full(num_new, rate), end_time))
    start_times = np.append(np.zeros(num_old), first_times)
    weights = np.append(old_weights, new_weights)

    # A heavy column expects so many hits that it is cheaper to draw a count for every row.
    expected_hits = weights * (end_time - start_times)
    is_heavy = expected_hits > num_rows / 2
    check_size(np.where(is_heavy, num_rows, expected_hits + 1).sum())

    # A light column lists its further hits, which join the first hits of all new columns.
    num_hits = rng.poisson(np.where(is_heavy, 0, expected_hits))
    hit_columns = np.repeat(np.arange(len(weights)), num_hits)
    hit = _cells_with_hits(
        axis,
        columns=np.append(num_old + np.arange(num_new), hit_columns),
        times=np.append(first_times, rng.uniform(start_times[hit_columns], end_time)),
    )

    # A heavy column that is new already has the cell of its first hit, and goes on after it.
    heavy_columns = np.flatnonzero(is_heavy)
    first_rows = np.where(heavy_columns < num_old, 0, axis.row_at(start_times[heavy_columns]) + 1)
    tried = _cells_from(axis, heavy_columns, first_rows)

    num_hit_cells = len(hit.rows)
    rows, columns, remaining = map(np.append, hit, tried)
    del hit, tried  # They are as large as the result.
    started = np.arange(len(rows)) < num_hit_cells
    cell_exposures = np.maximum(exposures[rows], np.finfo(float).tiny)
    counts = draw_flat(
        process.draw_counts, rng, (weights[columns], cell_exposures, remaining, started)
    )
    kept = counts != 0
    return sparse.coo_array((counts[kept], (rows[kept], columns[kept])), (num_rows, len(weights)))


def as_integers(matrix: sparse.coo_array) -> sparse.coo_array:
    """The result of `draw_rows` in int64, or an error if its counts are too large to be exact."""
    if not matrix.data.sum() < MAX_COUNT:
        raise OverflowError(
            "Counts were drawn that add up to 2**53 or more: these parameters have a heavy tail."
        )
    return matrix.astype(np.int64)
