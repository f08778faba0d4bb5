"""The collapsed sampler, which every process shares. A sweep takes O(rows) time.

It updates all rows at once, then moves along the ridge, then draws the concentration, any extra
parameters and the mass. The JAX form here serves accelerators and users' loops. On a CPU, `fit`
runs `loops.collapsed_sweep` if the process has formulas for it.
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

from jaxcount.inference.marginal import (
    Marginal,
    Padded,
    arrange_summaries,
    as_draw,
    starting_rows,
    with_extras,
)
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
from jaxcount.processes.blocked.blocked_gibbs import scaled, spread
from jaxcount.processes.hyperpriors import GlobalParameter, PriorArrays
from jaxcount.processes.process import PriorParameters, Process
from jaxcount.processes.row_parameters import RowConditional

STARTING_WIDTH = 4.0


class CollapsedState(NamedTuple):
    draw: PriorParameters
    free: Array  # (padded rows,): the unconstrained form of each row's parameter
    widths: Array  # (2 + extras,): of the slices along the ridge, in ln c, and in each extra
    sweeps: Array  # (): the number made, until tuning ends


def _update_rows(seed: Array, target: Marginal, log_c: Array, free: Array, exact: Array) -> Array:
    """Move every row, with one acceptance for all.

    Given the total weight W, the rows would be independent. W has no cheap exact draw, so it is
    drawn from a gamma distribution with its true mean and variance, and Metropolis-Hastings
    corrects that.
    """

    @jax.jit
    def weight_moments(exposure: Array) -> tuple[Array, Array, Array]:
        # The shared factor is W's Laplace transform, so its derivatives give the cumulants.
        value, slope, variance = two_derivatives(partial(target.log_shared, log_c), exposure)
        mean = jnp.maximum(-slope, TINY)
        return (
            value,
            mean,
            jnp.clip(mean / jnp.maximum(variance, TINY) * mean, LEAST_SHAPE, MOST_SHAPE),
        )

    before = target.exposure(free)
    old = weight_moments(before)
    (log_gamma,) = splitmix.log_gammas(splitmix.branch(seed, 0), old[2])
    log_weight = log_gamma + log(old[1] / old[2])
    weight = jnp.exp(log_weight)

    given = RowConditional(
        target.data.summary.rows, target.priors.row, weight, target.log_likelihoods
    )
    proposal = target.process.row.update(splitmix.branch(seed, 1), free, given, exact)
    after = target.exposure(proposal)

    def log_joint(value: Array, mean: Array, shape: Array) -> Array:
        return value + log_gamma_of_log(log_weight - log(mean), shape)

    log_ratio = log_joint(*weight_moments(after)) - log_joint(*old) + weight * (after - before)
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


def update_extra(
    seed: Array,
    target: Marginal,
    parameter: GlobalParameter,
    log_c: Array,
    own: Array,
    width: Array | float,
) -> tuple[Marginal, Array]:
    """A slice step in one extra parameter. It returns the moved target, and the step's length."""
    exposure = jnp.where(target.real, target.process.row.exposure(own), 0).sum()

    def moved(free: Array) -> Marginal:
        return target._replace(
            process=target.process.at(**{parameter.name: parameter.constrained(free)})
        )

    def log_density(free: Array) -> Array:
        there = moved(free)
        rows = there.process.log_rows(there.data.summary.rows, jnp.arange(len(own)), own)
        value = there.log_shared(log_c, exposure) + jnp.where(target.real, rows, 0).sum()
        return value + parameter.log_prior(free, target.priors)

    start = parameter.unconstrained(target.process.extras[parameter.name])
    end = slice_step(seed, log_density, start, width=width)
    return moved(end), end - start


def draw_mass(seed: Array, target: Marginal, c: Array, exposure: Array) -> Array:
    shape, rate = target.mass_conditional(c, exposure)
    return scaled(splitmix.log_gammas(seed, shape)[0], rate)


@dataclass(frozen=True)
class CollapsedGibbs:
    process: Process

    @property
    def has_loop(self) -> bool:
        return self.process.formulas is not None

    def layouts(self, matrices: list[sparse.csr_array]) -> list[Padded]:
        return arrange_summaries(self.process, matrices)

    def parameters(self, draw: PriorParameters, num_rows: int) -> PriorParameters:
        """The draw without its padding."""
        return draw._replace(own=jax.tree.map(lambda own: own[..., :num_rows], draw.own))

    def init(self, seed: Any, layout: Padded) -> CollapsedState:
        xp, num_extras = namespace(seed), len(self.process.extra_parameters)
        c, factor, *extras = spread(seed, np.ones(2 + num_extras)) ** 2
        free = starting_rows(self.process, layout, factor)
        process = with_extras(self.process, [xp.log(x) for x in extras])
        draw = as_draw(process, xp.ones_like(c), c, free)
        return CollapsedState(
            draw, free, xp.full(2 + num_extras, STARTING_WIDTH, float), xp.int32(0)
        )

    def step(
        self, seed: Array, state: CollapsedState, layout: Padded, priors: PriorArrays
    ) -> tuple[CollapsedState, PriorParameters]:
        row_seed, ridge_seed, c_seed, mass_seed = splitmix.branches(seed, 4)
        draw, free, widths, sweeps = state
        target = Marginal(draw.process, layout, priors)
        log_c, shift = log(draw.concentration), jnp.zeros(())
        if self.process.row.names:
            exact = sweeps >= UNCORRECTED_SWEEPS
            free = _update_rows(row_seed, target, log_c, free, exact)
            shift, log_c = _update_ridge(ridge_seed, target, log_c, free, widths[0])
            free += shift
        exposure = target.exposure(free)
        new_log_c = update_concentration(c_seed, target, log_c, exposure, widths[1])
        moves, own = [shift, new_log_c - log_c], self.process.row.own(free)
        for i, parameter in enumerate(self.process.extra_parameters):
            extra_seed = splitmix.branch(seed, 4 + i)
            target, move = update_extra(
                extra_seed, target, parameter, new_log_c, own, widths[2 + i]
            )
            moves.append(move)
        c = jnp.exp(new_log_c)
        draw = as_draw(target.process, draw_mass(mass_seed, target, c, exposure), c, free)

        wanted = MOVES_PER_WIDTH * jnp.abs(jnp.stack(moves))
        widths = jnp.where(sweeps < TUNING_SWEEPS, widths + TUNING_RATE * (wanted - widths), widths)
        return CollapsedState(draw, free, widths, jnp.minimum(sweeps + 1, TUNING_SWEEPS)), draw

    def make_draws_on_host(
        self,
        seeds: np.ndarray,
        state: CollapsedState,
        layout: Padded,
        priors: PriorArrays,
        sweeps: Any,
    ) -> tuple[CollapsedState, PriorParameters]:
        """One sweep for each seed, in runs of the lengths ``sweeps``, with a draw after each."""
        summary: Any = layout.summary  # of NumPy arrays, as are the priors
        (num_columns, rows, columns), size = summary, int(layout.num_rows)
        mass_prior, c_prior, row_prior = map(np.asarray, priors)
        row_data = RowData(rows.totals, rows.sizes, _for_loops(rows.terms or columns), row_prior)
        curves, moves_rows = _for_loops(columns), bool(self.process.row.names)
        matrix = Matrix(self.process.formulas, num_columns, curves, row_data, mass_prior, c_prior)
        is_draw = np.zeros(len(seeds), bool)
        is_draw[np.cumsum(sweeps) - 1] = True
        done, c = int(state.sweeps), float(state.draw.concentration)
        free, widths = np.array(state.free), np.array(state.widths)
        table, work = np.ones((len(sweeps), 2 + moves_rows * len(free))), np.empty((4, size))
        run_sweeps(matrix, moves_rows, seeds, done, is_draw, c, free[:size], widths, work, table)
        draws = PriorParameters(
            self.process, table[:, 0], table[:, 1], table[:, 2:] if moves_rows else None
        )
        last, done = jax.tree.map(lambda x: x[-1], draws), min(done + len(seeds), TUNING_SWEEPS)
        return CollapsedState._make((last, free, widths, np.int32(done))), draws


def _for_loops(curves: Curves) -> special_functions.CurveTables:
    panels, reach, knee = map(float, curves.axis)
    coefficients, at_zero, at_infinity = (np.ascontiguousarray(x, float) for x in curves[:3])
    return special_functions.CurveTables(
        coefficients, at_zero, at_infinity, int(panels), panels / math.log(reach), reach, knee
    )
