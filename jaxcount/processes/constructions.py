"""Drawing one matrix: all columns at once, or one row at a time.

The numbers of columns are drawn first, by the caller, which can then choose a width that holds
them. Counts come back as floats, padded with zero columns.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, random

from jaxcount.counts.validation import is_traced
from jaxcount.distributions.overflow import raise_if, report_overflow, saturate
from jaxcount.processes.process import Process
from jaxcount.runtime.sharded import scan

MAX_DRAWN_CELLS = 2**27


class Construction(NamedTuple):
    """``arrival_rates`` gives λ for each batch of new columns, and ``fill`` draws their counts."""

    arrival_rates: Callable[[Process, Array, Array], Array]
    fill: Callable[[int, Array, Process, Array, Array, Array], Array]


def _one_batch(process: Process, concentration: Array, exposures: Array) -> Array:
    return process.column_rate(concentration, exposures.sum(-1))[..., None]


def _fill_columns(
    width: int,
    key: Array,
    process: Process,
    arrivals: Array,
    concentration: Array,
    exposures: Array,
) -> Array:
    hit_key, count_key = random.split(key)
    ends = jnp.cumsum(exposures)
    times, weights = process.first_hit(hit_key, jnp.full(width, concentration), ends[-1])
    first_rows = jnp.searchsorted(ends, times).clip(max=len(ends) - 1)
    started = jnp.arange(len(ends))[:, None] == first_rows
    remaining = jnp.clip(ends[:, None] - times, 0, exposures[:, None])
    counts = process.draw_counts(count_key, weights, exposures[:, None], remaining, started)
    return jnp.where(jnp.arange(width) < arrivals.sum(), counts, 0)


def _rates_before(concentration: Array, exposures: Array) -> Array:
    earlier = jnp.cumulative_sum(exposures, axis=-1, include_initial=True)[..., :-1]
    return concentration[..., None] + earlier


def _batch_per_row(process: Process, concentration: Array, exposures: Array) -> Array:
    process = process.map(lambda x: x[..., None])
    return process.column_rate(_rates_before(concentration, exposures), exposures)


def draw_row(
    process: Process, key: Array, totals: Array, is_new: Array, rate: Array, exposure: Array
) -> tuple[Array, Array]:
    """A row's counts in the columns with these totals and in the new ones, and their weights."""
    weight_key, hit_key, count_key = random.split(key, 3)
    times, fresh = process.first_hit(hit_key, jnp.full_like(totals, rate), exposure)
    weights = jnp.where(is_new, fresh, process.draw_weights(weight_key, totals, rate))
    remaining = exposure - jnp.where(is_new, times, 0)
    return process.draw_counts(count_key, weights, exposure, remaining, is_new), weights


def _fill_rows(
    width: int,
    key: Array,
    process: Process,
    arrivals: Array,
    concentration: Array,
    exposures: Array,
) -> Array:
    order_key, key = random.split(key)
    birth_rows = jnp.searchsorted(jnp.cumsum(arrivals), jnp.arange(width), side="right")

    def add_row(totals: Array, row: tuple[Array, Array, Array]) -> tuple[Array, Array]:
        index, rate, exposure = row
        row_key, table_key = random.split(random.fold_in(key, index))
        counts, weights = draw_row(process, row_key, totals, birth_rows == index, rate, exposure)
        additions = process.draw_additions(table_key, saturate(counts).clip(0), weights)
        return totals + additions.astype(totals.dtype), counts

    rows = (jnp.arange(len(exposures)), _rates_before(concentration, exposures), exposures)
    counts = scan(add_row, jnp.zeros(width, exposures.dtype), rows)[1]
    # Inserting each new column at a random place leaves the columns in a random order.
    places = random.permutation(order_key, width) + width * (birth_rows == len(exposures))
    return counts[:, jnp.argsort(places)]


CONSTRUCTIONS = {
    "columns": Construction(_one_batch, _fill_columns),
    "rows": Construction(_batch_per_row, _fill_rows),
}


@partial(jax.jit, static_argnums=(0, 1))
def map_draws(
    function: Callable[..., Array], width: int, key: Array, batches: tuple[Any, ...]
) -> Array:
    """``function(width, key, *batches)`` for each index of the batches' first axis, as integers."""
    keys = random.split(key, len(batches[-1]))
    return saturate(jax.vmap(partial(function, width))(keys, *batches))


def fit_width(
    draw: Callable[[int], Array],
    needed: Array,
    *,
    cells_per_column: int,
    capacity: int | None,
    setting: str,
) -> Array:
    """A batch of integer draws from ``draw(width)``, each of which has ``needed`` new columns.

    The width grows by itself unless the draws are traced.
    """
    if is_traced(needed):
        if capacity is None:
            raise ValueError(
                f"Set {setting} to sample under jit, vmap or Predictive, where shapes are fixed."
            )
        width = padded = capacity
        message = f"A draw needed more than {setting}={width} columns: raise {setting}."
        raise_if(~(needed <= width), message)
    else:
        most = float(needed.max(initial=0))
        if not most * cells_per_column <= MAX_DRAWN_CELLS:
            raise ValueError(
                f"These draws need {most:,.0f} columns and {most * cells_per_column:,.0f} cells, "
                f"and the limit is {MAX_DRAWN_CELLS:,} cells. Lower the mass or draw fewer at once."
            )
        width = max(int(most), capacity or 0)
        padded = width if width == capacity else 1 << max(width - 1, 15).bit_length()
    draws = report_overflow(draw(padded))
    return draws[..., : draws.shape[-1] - (padded - width)]
