"""Drawing one dense matrix: all columns at once, or one row at a time.

The caller first draws the numbers of new columns, the *arrivals*, and can then choose a width that
holds them. The counts are drawn as floats, and padded with zero columns to that width.

As in `numerics.levy`, the rows take turns on a time axis, each for as long as its exposure. A
column appears in the row during whose turn it is first hit.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, random

from jaxcount.counts.validation import is_traced
from jaxcount.distributions.overflow import raise_if, report_overflow, saturate
from jaxcount.processes.process import PriorParameters, Process
from jaxcount.runtime.sharded import scan

Given = TypeVar("Given")

MAX_DRAWN_CELLS = 2**27
_LEAST_PADDED_WIDTH = 16


class MatrixPlan(NamedTuple):
    """All that is known of a matrix before its counts are drawn."""

    parameters: PriorParameters
    arrivals: Array  # the number of new columns in each batch of the construction


class Construction(NamedTuple):
    """A way to draw a matrix, whose columns arrive in one or more batches.

    Attributes:
        arrival_rates: ``f(parameters)``, which gives λ for each batch of one matrix.
        fill: ``f(width, key, plan)``, which draws the counts of one matrix, as rows × width.
    """

    arrival_rates: Callable[[PriorParameters], Array]
    fill: Callable[[int, Array, MatrixPlan], Array]


def _rate_of_all_rows(parameters: PriorParameters) -> Array:
    process, _, concentration, row_parameter = parameters
    return process.column_rate(concentration, process.row.exposure(row_parameter).sum())[None]


def fill_by_columns(width: int, key: Array, plan: MatrixPlan) -> Array:
    (process, _, concentration, row_parameter), arrivals = plan
    exposures = process.row.exposure(row_parameter)
    num_rows = len(exposures)
    hit_key, count_key = random.split(key)
    turn_ends = jnp.cumsum(exposures)
    times, weights = process.first_hit(hit_key, jnp.full(width, concentration), turn_ends[-1])

    # A cell is exposed for the part of its row's turn that follows its column's first hit.
    first_rows = jnp.searchsorted(turn_ends, times).clip(max=num_rows - 1)
    started = jnp.arange(num_rows)[:, None] == first_rows
    remaining = jnp.clip(turn_ends[:, None] - times, 0, exposures[:, None])
    counts = process.draw_counts(count_key, weights, exposures[:, None], remaining, started)
    return jnp.where(jnp.arange(width) < arrivals.sum(), counts, 0)


def rates_before(concentration: Array, exposures: Array) -> Array:
    """For each row, the rate b of the rows before it. The rows lie along the first axis."""
    return concentration + jnp.cumulative_sum(exposures, axis=0, include_initial=True)[:-1]


def _rate_of_each_row(parameters: PriorParameters) -> Array:
    process, _, concentration, row_parameter = parameters
    exposures = process.row.exposure(row_parameter)
    return process.column_rate(rates_before(concentration, exposures), exposures)


def draw_row(
    process: Process, key: Array, totals: Array, *, is_new: Array, rate: Array, exposure: Array
) -> tuple[Array, Array]:
    """Draw one row's counts, and return them with the weights of their columns.

    ``totals`` and ``rate`` are those of the earlier rows. ``is_new`` marks the columns that first
    appear in this row. Any other column with a total of 0 is padding, and gets a count of 0.
    """
    weight_key, hit_key, count_key = random.split(key, 3)
    times, new_weights = process.first_hit(hit_key, jnp.full_like(totals, rate), exposure)
    old_weights = process.draw_weights(weight_key, totals, rate)
    weights = jnp.where(is_new, new_weights, old_weights)
    remaining = exposure - jnp.where(is_new, times, 0)
    counts = process.draw_counts(count_key, weights, exposure, remaining, is_new)
    return counts, weights


def first_rows_of(arrivals: Array, width: int) -> Array:
    """The row in which each column arrives. That of the padding is the number of rows."""
    return jnp.searchsorted(jnp.cumsum(arrivals), jnp.arange(width), side="right")


def _fill_by_rows(width: int, key: Array, plan: MatrixPlan) -> Array:
    (process, _, concentration, row_parameter), arrivals = plan
    exposures = process.row.exposure(row_parameter)
    return add_rows(process, key, first_rows_of(arrivals, width), concentration, exposures)


def add_rows(
    process: Process, key: Array, first_rows: Array, concentration: Array, exposures: Array
) -> Array:
    """Draw each row given those before it. ``exposures`` may have a further axis of columns."""
    num_rows = len(exposures)
    width = len(first_rows)
    order_key, key = random.split(key)

    def add_row(totals: Array, row: tuple[Array, Array, Array]) -> tuple[Array, Array]:
        index, rate, exposure = row
        row_key, table_key = random.split(random.fold_in(key, index))
        counts, weights = draw_row(
            process, row_key, totals, is_new=first_rows == index, rate=rate, exposure=exposure
        )
        additions = process.draw_additions(table_key, saturate(counts).clip(0), weights)
        return totals + additions.astype(totals.dtype), counts

    rows = (jnp.arange(num_rows), rates_before(concentration, exposures), exposures)
    _, counts = scan(add_row, jnp.zeros(width, exposures.dtype), rows)

    # Inserting each new column at a random position leaves the columns in a random order. The
    # padding stays at the end.
    sort_keys = random.permutation(order_key, width) + width * (first_rows == num_rows)
    return counts[:, jnp.argsort(sort_keys)]


CONSTRUCTIONS = {
    "columns": Construction(_rate_of_all_rows, fill_by_columns),
    "rows": Construction(_rate_of_each_row, _fill_by_rows),
}


@partial(jax.jit, static_argnums=(0, 1))
def map_draws(
    draw: Callable[[int, Array, Given], Array], width: int, key: Array, plans: Given
) -> Array:
    """``draw(width, key, plan)`` for each index of the first axis of ``plans``, as integers."""
    num_draws = len(jax.tree.leaves(plans)[0])
    keys = random.split(key, num_draws)
    return saturate(jax.vmap(partial(draw, width))(keys, plans))


def fit_width(
    draw: Callable[[int], Array],
    needed: Array,
    *,
    cells_per_column: int,
    capacity: int | None,
    setting: str,
) -> Array:
    """Call ``draw(width)`` with a width that holds the new columns of all draws.

    Args:
        draw: it gives integer draws, whose last ``width`` columns are the new ones and padding.
        needed: the number of new columns in each draw.
        cells_per_column: the cells that one more column adds to all draws together.
        capacity: the width that the user asked for. It grows if need be, unless ``needed`` is
            traced.
        setting: the name of the argument that gave ``capacity``, for messages.
    """
    if is_traced(needed):
        if capacity is None:
            raise ValueError(
                f"Set {setting} to sample under jit, vmap or Predictive, where shapes are fixed."
            )
        message = f"A draw needed more than {setting}={capacity} columns: raise {setting}."
        raise_if(~(needed <= capacity), message)
        return report_overflow(draw(capacity))

    most_needed = float(needed.max(initial=0))
    num_cells = most_needed * cells_per_column
    if not num_cells <= MAX_DRAWN_CELLS:
        raise ValueError(
            f"These draws need {most_needed:,.0f} columns and {num_cells:,.0f} cells, "
            f"and the limit is {MAX_DRAWN_CELLS:,} cells. Lower the mass or draw fewer at once."
        )
    width = max(int(most_needed), capacity or 0)
    if width == capacity:
        return report_overflow(draw(width))

    # This width is random. Rounding it up to a power of two keeps the compiled programs few.
    padded_width = 1 << (max(width, _LEAST_PADDED_WIDTH) - 1).bit_length()
    draws = report_overflow(draw(padded_width))
    return draws[..., : draws.shape[-1] - (padded_width - width)]
