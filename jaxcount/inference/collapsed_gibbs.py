"""The collapsed sampler, which every process shares. A sweep takes O(rows) time.

It updates all rows at once, then moves along the ridge, then draws the concentration and the mass.
The JAX form here serves accelerators and users' loops. On a CPU, `fit` runs
`loops.collapsed_sweep`.
"""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import sparse

from jaxcount.inference.blocked.kernel import Kernel, PriorParameters, scaled, spread
from jaxcount.inference.hyperpriors import PriorArrays
from jaxcount.inference.marginal import Marginal, Padded, arrange_summaries, starting_rows
from jaxcount.inference.row_parameters import Given
from jaxcount.loops import special_functions
from jaxcount.loops.collapsed_sweep import (
    LEAST_SHAPE,
    MOST_SHAPE,
    MOVES_PER_WIDTH,
    TINY,
    TUNING_RATE,
    TUNING_SWEEPS,
    UNCORRECTED_SWEEPS,
    Matrix,
    run_sweeps,
)
from jaxcount.loops.process_formulas import RowData
from jaxcount.numerics import splitmix
from jaxcount.numerics.curves import Curves
from jaxcount.numerics.devices import namespace
from jaxcount.numerics.elementary import log
from jaxcount.numerics.slice_sampling import slice_step
from jaxcount.numerics.special import log_gamma_of_log, two_derivatives

STARTING_WIDTH = 4.0


class CollapsedState(NamedTuple):
    """``widths`` are those of the slices along the ridge and in ln c."""

    draw: PriorParameters
    free: Array
    widths: Array
    sweeps: Array


def _update_rows(seed: Array, target: Marginal, log_c: Array, free: Array, exact: Array) -> Array:
    """Move every row, with one acceptance for all.

    Given the total weight W, the rows would be independent. W has no cheap exact draw, so it is
    drawn from a gamma law with its true mean and variance, and Metropolis-Hastings corrects that.
    """

    @jax.jit
    def weight_law(exposure: Array) -> tuple[Array, Array, Array]:
        # The shared factor is W's Laplace transform, so its derivatives give the cumulants.
        value, slope, variance = two_derivatives(partial(target.log_shared, log_c), exposure)
        mean = jnp.maximum(-slope, TINY)
        return (
            value,
            mean,
            jnp.clip(mean / jnp.maximum(variance, TINY) * mean, LEAST_SHAPE, MOST_SHAPE),
        )

    before = target.exposure(free)
    old = weight_law(before)
    (log_gamma,) = splitmix.log_gammas(splitmix.branch(seed, 0), old[2])
    log_weight = log_gamma + log(old[1] / old[2])
    weight = jnp.exp(log_weight)

    given = Given(target.data.summary.rows, target.priors.row, weight, target.log_likelihoods)
    proposal = target.kernel.row.update(splitmix.branch(seed, 1), free, given, exact)
    after = target.exposure(proposal)

    def log_joint(value: Array, mean: Array, shape: Array) -> Array:
        return value + log_gamma_of_log(log_weight - log(mean), shape)

    log_ratio = log_joint(*weight_law(after)) - log_joint(*old) + weight * (after - before)
    threshold = jnp.where(exact, log(splitmix.uniform(splitmix.branch(seed, 2), ())), -jnp.inf)
    return jnp.where((log_ratio > threshold) & target.real, proposal, free)


def _update_ridge(
    seed: Array, target: Marginal, log_c: Array, free: Array, width: Array
) -> tuple[Array, Array]:
    """A shift of every row's free parameter, and the ln c that keeps its ratio to the exposure."""
    log_ratio = log_c - log(target.exposure(free) + TINY)

    def log_density(shift: Array) -> Array:
        exposure = target.exposure(free + shift)
        rows = target.log_rows(free + shift)
        return rows + target.log_shared(log_ratio + log(exposure + TINY), exposure)

    shift = slice_step(seed, log_density, jnp.zeros(()), width=width)
    return shift, log_ratio + log(target.exposure(free + shift) + TINY)


def update_concentration(
    seed: Array, target: Marginal, log_c: Array, exposure: Array, width: Array | float
) -> Array:
    return slice_step(seed, lambda x: target.log_shared(x, exposure), log_c, width=width)


def draw_mass(seed: Array, target: Marginal, c: Array, exposure: Array) -> Array:
    shape, rate = target.mass_law(c, exposure)
    return scaled(splitmix.log_gammas(seed, shape)[0], rate)


@dataclass(frozen=True)
class CollapsedGibbs:
    kernel: Kernel

    def layouts(self, matrices: list[sparse.csr_array]) -> list[Padded]:
        return arrange_summaries(self.kernel, matrices)

    def parameters(self, draw: PriorParameters, num_rows: int) -> PriorParameters:
        return draw._replace(own=jax.tree.map(lambda own: own[..., :num_rows], draw.own))

    def _draw(self, mass: Array, c: Array, free: Array) -> PriorParameters:
        return PriorParameters(
            mass, c, self.kernel.row.own(free) if self.kernel.row.names else None
        )

    def init(self, seed: Any, layout: Padded) -> CollapsedState:
        xp = namespace(seed)
        c, factor = spread(seed, np.ones(2)) ** 2
        free = starting_rows(self.kernel, layout, factor)
        widths = xp.full(2, STARTING_WIDTH, float)
        return CollapsedState(self._draw(xp.ones_like(c), c, free), free, widths, xp.int32(0))

    def step(
        self, seed: Array, state: CollapsedState, layout: Padded, priors: PriorArrays
    ) -> tuple[CollapsedState, PriorParameters]:
        row_seed, ridge_seed, c_seed, mass_seed = splitmix.branches(seed, 4)
        target, (draw, free, widths, sweeps) = Marginal(self.kernel, layout, priors), state
        log_c, shift, moved = log(draw.concentration), jnp.zeros(()), free
        if self.kernel.row.names:
            exact = sweeps >= UNCORRECTED_SWEEPS
            moved = _update_rows(row_seed, target, log_c, free, exact)
            shift, log_c = _update_ridge(ridge_seed, target, log_c, moved, widths[0])
        exposure = target.exposure(moved + shift)
        new_log_c = update_concentration(c_seed, target, log_c, exposure, widths[1])
        c = jnp.exp(new_log_c)
        draw = self._draw(draw_mass(mass_seed, target, c, exposure), c, moved + shift)

        wanted = MOVES_PER_WIDTH * jnp.abs(jnp.stack([shift, new_log_c - log_c]))
        widths = jnp.where(sweeps < TUNING_SWEEPS, widths + TUNING_RATE * (wanted - widths), widths)
        sweeps = jnp.minimum(sweeps + 1, TUNING_SWEEPS)
        return CollapsedState(draw, moved + shift, widths, sweeps), draw

    def make_draws_on_host(
        self,
        seeds: np.ndarray,
        state: CollapsedState,
        layout: Padded,
        priors: PriorArrays,
        sweeps: Any,
    ) -> tuple[CollapsedState, PriorParameters]:
        """One sweep for each seed, in runs of the lengths ``sweeps``, with a draw after each."""
        (num_columns, rows, columns), size = layout.summary, int(layout.num_rows)
        row_data = RowData(rows.totals, rows.sizes, _for_loops(rows.curves or columns), priors.row)
        curves, moves_rows = _for_loops(columns), bool(self.kernel.row.names)
        matrix = Matrix(
            self.kernel.formulas, num_columns, curves, row_data, priors.mass, priors.concentration
        )
        is_draw = np.zeros(len(seeds), bool)
        is_draw[np.cumsum(sweeps) - 1] = True
        done, c = int(state.sweeps), float(state.draw.concentration)
        free, widths = np.array(state.free), np.array(state.widths)
        table, work = np.ones((len(sweeps), 2 + moves_rows * len(free))), np.empty((4, size))
        run_sweeps(matrix, moves_rows, seeds, done, is_draw, c, free[:size], widths, work, table)
        draws = PriorParameters(table[:, 0], table[:, 1], table[:, 2:] if moves_rows else None)
        last, done = jax.tree.map(lambda x: x[-1], draws), min(done + len(seeds), TUNING_SWEEPS)
        return CollapsedState._make((last, free, widths, np.int32(done))), draws


def _for_loops(curves: Curves) -> special_functions.CurveTables:
    panels, reach, knee = map(float, curves.axis)
    coefficients, at_zero, at_infinity = (np.ascontiguousarray(x, float) for x in curves[:3])
    return special_functions.CurveTables(
        coefficients, at_zero, at_infinity, int(panels), panels / math.log(reach), reach, knee
    )
