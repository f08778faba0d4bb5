"""The collapsed sampler, which every process shares. A sweep takes O(rows) time.

It updates all rows at once, then moves along the ridge, then draws the concentration, any extra
parameters and the mass. The JAX form here serves accelerators and users' loops. On a CPU, `fit`
runs `inference.loops.collapsed_sweep` if the process has formulas for it.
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

from jaxcount.inference.loops.collapsed_sweep import (
    EXTRA_CYCLES,
    LEAST_SHAPE,
    MOST_SHAPE,
    MOVES_PER_WIDTH,
    TINY,
    TUNING_RATE,
    TUNING_SWEEPS,
    UNCORRECTED_SWEEPS,
    Matrix,
    NoDiscount,
    run_sweeps,
)
from jaxcount.inference.marginal import (
    Marginal,
    Padded,
    arrange_summaries,
    as_draw,
    starting_rows,
    with_extras,
)
from jaxcount.numerics import splitmix
from jaxcount.numerics.curves import Curves
from jaxcount.numerics.elementary import log
from jaxcount.numerics.loops import special_functions
from jaxcount.numerics.loops.constants import FLOOR
from jaxcount.numerics.slice_sampling import slice_step
from jaxcount.numerics.special import log_gamma_of_log, two_derivatives
from jaxcount.processes.blocked.blocked_gibbs import spread
from jaxcount.processes.discounted import DiscountedProcess
from jaxcount.processes.hyperpriors import GlobalParameter, PriorArrays
from jaxcount.processes.loops.discount_formulas import DiscountInterpolant
from jaxcount.processes.loops.process_formulas import RowData
from jaxcount.processes.process import PriorParameters, Process
from jaxcount.processes.row_parameters import RowConditional
from jaxcount.runtime.devices import namespace
from jaxcount.runtime.sharded import fori_loop

STARTING_WIDTH = 4.0


class CollapsedState(NamedTuple):
    draw: PriorParameters
    free: Array  # (padded rows,): the unconstrained form of each row's parameter
    widths: Array  # (2 + extras,): of the slices along the ridge, in ln c, and in each extra
    sweeps: Array  # (): the number made, until tuning ends


class SweepInfo(NamedTuple):
    """What happened in a sweep.

    Attributes:
        acceptance_rate: the probability of accepting the joint move of all rows' parameters. It is
            1 for a sweep that has no such test.
        is_accepted: whether that move was made.
        is_tuning: whether the kernel was still adapting, so that the draw must be discarded.
    """

    acceptance_rate: Array
    is_accepted: Array
    is_tuning: Array

    @classmethod
    def untested(cls) -> "SweepInfo":
        return cls(jnp.ones(()), jnp.array(True), jnp.array(False))


def _update_rows(
    seed: Array, target: Marginal, log_c: Array, free: Array, exact: Array
) -> tuple[Array, SweepInfo]:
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
    is_accepted = log_ratio > threshold
    probability = jnp.nan_to_num(jnp.exp(jnp.minimum(log_ratio, 0)))
    info = SweepInfo(probability, is_accepted, is_tuning=~exact)
    return jnp.where(is_accepted & target.real, proposal, free), info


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
    row_parameter: Array,
    width: Array | float,
) -> tuple[Marginal, Array]:
    """A slice step in one extra parameter. It returns the moved target, and the step's length."""
    exposure = jnp.where(target.real, target.process.row.exposure(row_parameter), 0).sum()

    def moved(free: Array) -> Marginal:
        return target._replace(
            process=target.process.at(**{parameter.name: parameter.constrained(free)})
        )

    def log_density(free: Array) -> Array:
        there = moved(free)
        rows = there.log_row_terms(row_parameter)
        value = there.log_shared(log_c, exposure) + jnp.where(target.real, rows, 0).sum()
        return value + parameter.log_prior(free, target.priors)

    start = parameter.unconstrained(target.process.extras[parameter.name])
    end = slice_step(seed, log_density, start, width=width)
    return moved(end), end - start


def draw_mass(seed: Array, target: Marginal, c: Array, exposure: Array) -> Array:
    shape, rate = target.mass_conditional(c, exposure)
    (log_gamma,) = splitmix.log_gammas(seed, shape)
    log_unit = target.log_mass_unit(c)
    floor = FLOOR if log_unit is None else FLOOR * jnp.exp(-log_unit)
    return jnp.maximum(jnp.exp(log_gamma) / rate, floor)


@dataclass(frozen=True)
class CollapsedGibbs:
    process: Process

    @property
    def has_loop(self) -> bool:
        return self.process.formulas is not None

    def datasets(self, matrices: list[sparse.csr_array]) -> list[Padded]:
        return arrange_summaries(self.process, matrices)

    def parameters(self, draw: PriorParameters, num_rows: int) -> PriorParameters:
        """The draw without its padding."""
        return draw._replace(
            row_parameter=jax.tree.map(
                lambda row_parameter: row_parameter[..., :num_rows], draw.row_parameter
            )
        )

    def init(self, seed: Any, data: Padded) -> CollapsedState:
        xp = namespace(seed)
        num_extras = len(self.process.inferred)
        c, factor, *extras = spread(seed, np.ones(2 + num_extras)) ** 2
        free = starting_rows(self.process, data, factor)
        process = with_extras(self.process, [xp.log(x) for x in extras])
        draw = as_draw(process, xp.ones_like(c), c, free)
        return CollapsedState(
            draw, free, xp.full(2 + num_extras, STARTING_WIDTH, float), xp.int32(0)
        )

    def moved_to(
        self, state: CollapsedState, start: PriorParameters, data: Padded
    ) -> CollapsedState:
        """The state at other parameters, which have no padding."""
        free = state.free
        if start.row_parameter is not None:
            free = (
                jnp.asarray(free)
                .at[: len(start.row_parameter)]
                .set(self.process.row.free(start.row_parameter))
            )
        draw = as_draw(start.process, start.mass, start.concentration, free)
        return state._replace(draw=draw, free=free)

    def tuning_left(self, state: CollapsedState) -> int:
        """The number of sweeps that must still be made before every move is exact."""
        return TUNING_SWEEPS - int(np.min(state.sweeps))

    def step(
        self, seed: Array, state: CollapsedState, data: Padded, priors: PriorArrays
    ) -> tuple[CollapsedState, PriorParameters]:
        state, _ = self.step_with_info(seed, state, data, priors)
        return state, state.draw

    def step_with_info(
        self, seed: Array, state: CollapsedState, data: Padded, priors: PriorArrays
    ) -> tuple[CollapsedState, SweepInfo]:
        row_seed, ridge_seed, c_seed, mass_seed = splitmix.branches(seed, 4)
        draw, free, widths, sweeps = state
        target = Marginal(draw.process, data, priors)
        log_c = log(draw.concentration)
        shift = jnp.zeros(())
        info = SweepInfo.untested()
        if self.process.row.names:
            exact = sweeps >= UNCORRECTED_SWEEPS
            free, info = _update_rows(row_seed, target, log_c, free, exact)
            shift, log_c = _update_ridge(ridge_seed, target, log_c, free, widths[0])
            free += shift
        exposure = target.exposure(free)
        new_log_c = update_concentration(c_seed, target, log_c, exposure, widths[1])
        moves = jnp.stack([shift, new_log_c - log_c])
        if self.process.inferred:
            target, new_log_c, steps = self._update_extras(
                splitmix.branch(seed, 4), target, new_log_c, free, widths
            )
            moves = jnp.append(moves, steps)
        c = jnp.exp(new_log_c)
        draw = as_draw(target.process, draw_mass(mass_seed, target, c, exposure), c, free)

        wanted = MOVES_PER_WIDTH * jnp.abs(moves)
        widths = jnp.where(sweeps < TUNING_SWEEPS, widths + TUNING_RATE * (wanted - widths), widths)
        state = CollapsedState(draw, free, widths, jnp.minimum(sweeps + 1, TUNING_SWEEPS))
        return state, info._replace(is_tuning=sweeps < TUNING_SWEEPS)

    def _update_extras(
        self, seed: Array, target: Marginal, log_c: Array, free: Array, widths: Array
    ) -> tuple[Marginal, Array, Array]:
        """Move the extra parameters and ln c in turn. The last result is each extra's last step."""
        row_parameter = self.process.row.row_parameter(free)
        exposure = target.exposure(free)

        def cycle(
            index: Array, state: tuple[Process, Array, Array]
        ) -> tuple[Process, Array, Array]:
            process, log_c, steps = state
            moved = target._replace(process=process)
            cycle_seed = splitmix.branch(seed, index)
            for i, parameter in enumerate(self.process.inferred):
                moved, step = update_extra(
                    splitmix.branch(cycle_seed, 1 + i),
                    moved,
                    parameter,
                    log_c,
                    row_parameter,
                    widths[2 + i],
                )
                steps = steps.at[i].set(step)
            log_c = update_concentration(
                splitmix.branch(cycle_seed, 0), moved, log_c, exposure, widths[1]
            )
            return moved.process, log_c, steps

        process, log_c, steps = fori_loop(
            0, EXTRA_CYCLES, cycle, (target.process, log_c, jnp.zeros_like(widths[2:]))
        )
        return target._replace(process=process), log_c, steps

    def make_draws_on_host(
        self,
        seeds: np.ndarray,
        state: CollapsedState,
        data: Padded,
        priors: PriorArrays,
        sweeps: Any,
    ) -> tuple[CollapsedState, PriorParameters]:
        """One sweep for each seed, in runs of the lengths ``sweeps``, with a draw after each."""
        process = self.process
        size = int(data.num_rows)
        moves_rows = bool(self.process.row.names)
        matrix, table = self._for_loop(data.summary, priors, state.draw.process)
        is_draw = np.zeros(len(seeds), bool)
        is_draw[np.cumsum(sweeps) - 1] = True
        done = int(state.sweeps)
        c = float(state.draw.concentration)
        free = np.array(state.free)
        widths = np.array(state.widths)
        out = np.ones((len(sweeps), 3 + moves_rows * len(free)))
        work = np.empty((4, size))
        run_sweeps(
            matrix, table, moves_rows, seeds, done, is_draw, c, free[:size], widths, work, out
        )
        row_parameter = out[:, 3:] if moves_rows else None
        draws = PriorParameters(process.at(discount=out[:, 2]), out[:, 0], out[:, 1], row_parameter)
        last = jax.tree.map(lambda x: x[-1], draws)
        done = min(done + len(seeds), TUNING_SWEEPS)
        return CollapsedState._make((last, free, widths, np.int32(done))), draws

    def _for_loop(self, summary: Any, priors: Any, now: Process) -> tuple[Matrix, Any]:
        """The first two arguments of `run_sweeps`, from a summary and priors of NumPy arrays."""
        (num_columns, rows, columns) = summary
        formulas = self.process.formulas
        table: Any = NoDiscount()
        if isinstance(now, DiscountedProcess):
            curves = _curve_tables(columns.curves)
            scale = float(columns.scale)
            span = float(columns.centre), float(columns.radius)
            work = np.empty(columns.num_terms)
            table = DiscountInterpolant(
                curves, *span, bool(self.process.inferred), priors.discount, work
            )
            # The loop fills this with the table's curve at each discount.
            empty = np.empty((curves.num_panels, curves.coefficients.shape[1]))
            curves = curves._replace(
                coefficients=empty, at_zero=np.empty(1), at_infinity=np.empty(1)
            )
            measure = now.measure_formulas(np.array([now.discount], float))
        else:
            curves = _curve_tables(columns)
            scale = 1.0
            measure = formulas
        row_data = RowData(
            rows.totals, rows.sizes, _curve_tables(rows.terms) if rows.terms else curves, priors.row
        )
        return Matrix(
            formulas,
            measure,
            scale,
            num_columns,
            curves,
            row_data,
            priors.mass,
            priors.concentration,
        ), table


def _curve_tables(curves: Curves) -> special_functions.CurveTables:
    panels, reach, knee = map(float, curves.axis)
    coefficients, at_zero, at_infinity = (np.ascontiguousarray(x, float) for x in curves[:3])
    return special_functions.CurveTables(
        coefficients, at_zero, at_infinity, int(panels), panels / math.log(reach), reach, knee
    )
