"""Drawing rows as a sparse matrix, in time and memory that follow its non-zeros.

Rows take turns on a time axis, as in `levy`. The host finds the cells that can hold a count, and
compiled code draws their counts. Call these functions in float64.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np
from jax import Array, random
from scipy import sparse

from jaxcount.counts.padding import pad, positions_within
from jaxcount.counts.validation import MAX_COUNT
from jaxcount.processes.process import Process

MAX_SPARSE_CELLS = 2**25
_CHUNK = 2**12


@partial(jax.jit, static_argnums=0)
def _draw_chunk(
    method: Callable[..., Any], process: Process, seed: Array, chunks: list[Array]
) -> Any:
    return method(process, random.key(seed), *chunks)


def draw_flat(method: Any, rng: np.random.Generator, arguments: tuple[Any, ...]) -> Any:
    """Call a process's elementwise sampler on flat arrays of any length, with one program.

    ``method`` is bound, as in ``process.draw_weights``, and ``arguments`` are those after its key.
    """
    arrays = np.broadcast_arrays(*arguments)
    size = len(arrays[0])
    draw = partial(_draw_chunk, method.__func__, method.__self__)
    chunks = [
        draw(rng.integers(2**63), [pad(x[i : i + _CHUNK], _CHUNK, 1) for x in arrays])
        for i in range(0, max(size, 1), _CHUNK)
    ]
    return jax.tree.map(lambda *parts: np.concatenate(parts)[:size], *chunks)


@jax.jit
def _column_rate(process: Process, rate: Array, exposure: Array) -> Array:
    return process.column_rate(rate, exposure)


def _check_size(cells: float) -> None:
    if not cells <= MAX_SPARSE_CELLS:
        raise ValueError(
            f"This draw needs about {cells:,.0f} cells, and the limit is {MAX_SPARSE_CELLS:,}. "
            "Draw fewer rows, or lower the mass."
        )


def draw_rows(
    process: Process,
    rng: np.random.Generator,
    mass: float,
    rate: float,
    exposures: np.ndarray,
    old_weights: np.ndarray,
) -> sparse.coo_array:
    """The old columns and then the new ones. Counts are floats, which may be too large to hold."""
    ends = np.cumsum(exposures)
    num_rows = len(exposures)
    expected = float(mass * _column_rate(process, np.float64(rate), ends[-1]))
    _check_size(expected)
    num_old = len(old_weights)
    num_new = rng.poisson(expected)
    first_times, weights = draw_flat(process.first_hit, rng, (np.full(num_new, rate), ends[-1]))
    starts = np.append(np.zeros(num_old), first_times)
    weights = np.append(old_weights, weights)

    def row_at(times: np.ndarray) -> np.ndarray:
        return np.searchsorted(ends, times).clip(max=num_rows - 1)

    # A light column lists its hits, and each cell keeps its first. A heavy one tries every row.
    hit_rates = weights * (ends[-1] - starts)
    heavy = hit_rates > num_rows / 2
    _check_size(np.where(heavy, num_rows, hit_rates + 1).sum())
    later = np.repeat(np.arange(len(weights)), rng.poisson(np.where(heavy, 0, hit_rates)))
    columns = np.append(num_old + np.arange(num_new), later)
    times = np.append(first_times, rng.uniform(starts[later], ends[-1]))
    order = np.argsort(times)
    cells, firsts = np.unique((columns * num_rows + row_at(times))[order], return_index=True)
    columns, rows = np.divmod(cells, num_rows)
    remaining = np.clip(ends[rows] - times[order[firsts]], 0, exposures[rows])

    tried = np.flatnonzero(heavy)
    skipped = np.where(tried < num_old, 0, row_at(starts[tried]) + 1)
    tried_rows = np.repeat(skipped, num_rows - skipped) + positions_within(num_rows - skipped)
    columns = np.append(columns, np.repeat(tried, num_rows - skipped))
    rows = np.append(rows, tried_rows)
    remaining = np.append(remaining, exposures[tried_rows])
    started = np.arange(len(rows)) < len(cells)

    positive = np.maximum(exposures[rows], np.finfo(float).tiny)
    counts = draw_flat(process.draw_counts, rng, (weights[columns], positive, remaining, started))
    kept = counts != 0
    return sparse.coo_array((counts[kept], (rows[kept], columns[kept])), (num_rows, len(weights)))


def as_integers(matrix: sparse.coo_array) -> sparse.coo_array:
    if not matrix.data.sum() < MAX_COUNT:
        raise OverflowError(
            "Counts were drawn that add up to 2**53 or more: these parameters have a heavy tail."
        )
    return matrix.astype(np.int64)
