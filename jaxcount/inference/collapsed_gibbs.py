"""The collapsed sampler, which every process shares. A sweep takes O(rows) time.

The JAX form here serves accelerators and users' loops. On a CPU, `fit` runs the same moves as a
compiled loop, if the process has formulas for it. `inference.loops.collapsed_sweep` holds that
loop, and explains the moves. Here each move has a function of the same name, in the same order,
except that `update_extra` serves any extra parameter. The posterior's terms are in `marginal`.
"""

import math
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import sparse

from jaxcount.inference.loops import collapsed_sweep
from jaxcount.inference.loops.collapsed_sweep import (
    CONCENTRATION,
    EXTRA_CYCLES,
    FIRST_EXTRA,
    LEAST_SHAPE,
    MOST_SHAPE,
    MOVES_PER_WIDTH,
    RIDGE,
    TINY,
    TUNING_RATE,
    TUNING_SWEEPS,
    UNCORRECTED_SWEEPS,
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
from jaxcount.numerics.loops.constants import FLOOR
from jaxcount.numerics.loops.special_functions import CurveTables
from jaxcount.numerics.slice_sampling import slice_step
from jaxcount.numerics.special import log_gamma_of_log, two_derivatives
from jaxcount.numerics.splitmix import Seed
from jaxcount.processes.blocked.blocked_gibbs import spread
from jaxcount.processes.density import Summary
from jaxcount.processes.discounted import DiscountedProcess
from jaxcount.processes.hyperpriors import GlobalParameter, PriorArrays
from jaxcount.processes.loops.discount_formulas import DiscountInterpolant
from jaxcount.processes.loops.process_formulas import RowData
from jaxcount.processes.process import PriorParameters, Process
from jaxcount.processes.row_parameters import RowConditional
from jaxcount.runtime.devices import materialised, namespace
from jaxcount.runtime.pytrees import from_numpy
from jaxcount.runtime.sharded import fori_loop

STARTING_WIDTH = 4.0


class CollapsedState(NamedTuple):
    draw: PriorParameters
    unconstrained_rows: Array  # (padded rows,): each row's parameter, on the whole real line
    widths: Array  # (2 + extras,): of the slices along the ridge, in ln c, and in each extra
    tuning_sweeps: Array  # (): the number of sweeps made, until tuning ends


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


class _WeightFit(NamedTuple):
    """The gamma distribution that has the total weight's mean and variance, at some exposure."""

    log_shared: Array
    mean: Array
    shape: Array


def _fit_weight(target: Marginal, log_c: Array, exposure: Array) -> _WeightFit:
    # The shared factor is the weight's Laplace transform, so its derivatives give the cumulants.
    log_shared, slope, variance = two_derivatives(partial(target.log_shared, log_c), exposure)
    mean = jnp.maximum(-slope, TINY)
    shape = jnp.clip(mean / jnp.maximum(variance, TINY) * mean, LEAST_SHAPE, MOST_SHAPE)
    return materialised(_WeightFit(log_shared, mean, shape))


def _log_joint(fit: _WeightFit, log_weight: Array) -> Array:
    """The joint density of the rows and the weight, without the rows' own terms."""
    return fit.log_shared + log_gamma_of_log(log_weight - log(fit.mean), fit.shape)


def _update_rows(
    seed: Array, target: Marginal, log_c: Array, unconstrained: Array, is_corrected: Array
) -> tuple[Array, SweepInfo]:
    """Move every row, with one acceptance for all.

    Given the total weight W, the rows would be independent. W has no cheap exact draw, so it is
    drawn from a gamma distribution with its true mean and variance, and Metropolis-Hastings
    corrects that.
    """
    fit_weight = jax.jit(partial(_fit_weight, target, log_c))  # It is then traced only once.
    old_exposure = target.exposure(unconstrained)
    before = fit_weight(old_exposure)
    (log_gamma,) = splitmix.log_gammas(splitmix.branch(seed, 0), before.shape)
    log_weight = log_gamma + log(before.mean / before.shape)
    weight = jnp.exp(log_weight)

    # Each row is updated by itself, as if W were the true total weight.
    rows = target.data.summary.rows
    conditional = RowConditional(rows, target.priors.row, weight, target.log_likelihoods)
    row_seed = splitmix.branch(seed, 1)
    proposal = target.process.row.update(row_seed, unconstrained, conditional, is_corrected)
    new_exposure = target.exposure(proposal)
    after = fit_weight(new_exposure)

    # The proposal had the factor exp(−W × exposure) in place of the joint density. If the gamma
    # distribution were W's true conditional, the two would agree and this ratio would be 1.
    log_ratio = _log_joint(after, log_weight) - _log_joint(before, log_weight)
    log_ratio += weight * (new_exposure - old_exposure)
    log_uniform = log(splitmix.uniform(splitmix.branch(seed, 2), ()))
    is_accepted = log_ratio > jnp.where(is_corrected, log_uniform, -jnp.inf)
    is_accepted, log_ratio = materialised((is_accepted, log_ratio))
    probability = jnp.nan_to_num(jnp.exp(jnp.minimum(log_ratio, 0)))
    info = SweepInfo(probability, is_accepted, is_tuning=~is_corrected)
    return jnp.where(is_accepted & target.is_real, proposal, unconstrained), info


def _update_ridge(
    seed: Array, target: Marginal, log_c: Array, unconstrained: Array, width: Array
) -> tuple[Array, Array]:
    """Draw a shift of every row, and return it with the ln c that keeps c/exposure as it was."""
    log_ratio = log_c - log(target.exposure(unconstrained) + TINY)

    def log_density(shift: Array) -> Array:
        exposure = target.exposure(unconstrained + shift)
        row_terms = target.log_rows(unconstrained + shift)
        return row_terms + target.log_shared(log_ratio + log(exposure + TINY), exposure)

    shift = slice_step(seed, log_density, jnp.zeros(()), width=width)
    return shift, log_ratio + log(target.exposure(unconstrained + shift) + TINY)


def update_concentration(
    seed: Array, target: Marginal, log_c: Array, exposure: Array, width: Array | float
) -> Array:
    """A slice step in ln c. Only the shared term depends on it."""
    return slice_step(seed, lambda x: target.log_shared(x, exposure), log_c, width=width)


def update_extra(
    seed: Array,
    target: Marginal,
    parameter: GlobalParameter,
    log_c: Array,
    row_parameter: Array,
    width: Array | float,
) -> tuple[Marginal, Array]:
    """A slice step in one extra parameter. It returns the moved target, and the move itself."""
    exposure = target.sum_rows(target.process.row.exposure(row_parameter))

    def target_at(unconstrained: Array) -> Marginal:
        value = {parameter.name: parameter.constrained(unconstrained)}
        return target._replace(process=target.process.at(**value))

    def log_density(unconstrained: Array) -> Array:
        moved = target_at(unconstrained)
        row_terms = moved.log_row_terms(row_parameter)
        value = moved.log_shared(log_c, exposure) + target.sum_rows(row_terms)
        return value + parameter.log_prior(unconstrained, target.priors)

    start = parameter.unconstrained(target.process.extras[parameter.name])
    end = slice_step(seed, log_density, start, width=width)
    return target_at(end), end - start


def draw_mass(seed: Array, target: Marginal, c: Array, exposure: Array) -> Array:
    """Draw the mass from its gamma conditional."""
    shape, rate = target.mass_conditional(c, exposure)
    (log_gamma,) = splitmix.log_gammas(seed, shape)
    log_unit = target.log_mass_unit(c)
    floor = FLOOR if log_unit is None else FLOOR * jnp.exp(-log_unit)
    return jnp.maximum(jnp.exp(log_gamma) / rate, floor)


class _ExtrasState(NamedTuple):
    """The values of the extra parameters and of ln c, and the last move of each extra parameter."""

    process: Process
    log_c: Array
    moves: Array


@dataclass(frozen=True)
class CollapsedGibbs:
    """The sampler, as `mcmc.jax_chains` runs it. The extra parameters to infer are None."""

    process: Process

    @property
    def has_loop(self) -> bool:
        return self.process.formulas is not None

    def datasets(self, matrices: list[sparse.csr_array]) -> list[Padded]:
        return arrange_summaries(self.process, matrices)

    def seconds_per_sweep(self, matrix: sparse.csr_array) -> float:
        return 2e-7 * matrix.shape[0] * bool(self.process.row.names)

    def parameters(self, draw: PriorParameters, num_rows: int) -> PriorParameters:
        """The draw without its padding."""
        if draw.row_parameter is None:
            return draw
        return draw._replace(row_parameter=draw.row_parameter[..., :num_rows])

    def init(self, seed: Seed, data: Padded) -> CollapsedState:
        """A random start on the scale of the data. It is in NumPy if the seed is."""
        xp = namespace(seed)
        num_extras = len(self.process.inferred)
        c, row_factor, *extras = spread(seed, np.ones(2 + num_extras)) ** 2
        unconstrained = starting_rows(self.process, data, row_factor)
        process = with_extras(self.process, [xp.log(x) for x in extras])
        draw = as_draw(process, xp.ones_like(c), c, unconstrained)
        widths = xp.full(FIRST_EXTRA + num_extras, STARTING_WIDTH, float)
        return CollapsedState(draw, unconstrained, widths, xp.int32(0))

    def moved_to(
        self, state: CollapsedState, start: PriorParameters, data: Padded
    ) -> CollapsedState:
        """The state at other parameters, which have no padding."""
        unconstrained = state.unconstrained_rows
        if start.row_parameter is not None:
            given = self.process.row.unconstrained(start.row_parameter)
            unconstrained = jnp.asarray(unconstrained).at[: len(given)].set(given)
        draw = as_draw(start.process, start.mass, start.concentration, unconstrained)
        return state._replace(draw=draw, unconstrained_rows=unconstrained)

    def tuning_left(self, state: CollapsedState) -> int:
        """The number of sweeps that must still be made before the kernel stops adapting."""
        return TUNING_SWEEPS - int(np.min(state.tuning_sweeps))

    def step(
        self, seed: Array, state: CollapsedState, data: Padded, priors: PriorArrays
    ) -> tuple[CollapsedState, PriorParameters]:
        state, _ = self.step_with_info(seed, state, data, priors)
        return state, state.draw

    def step_with_info(
        self, seed: Array, state: CollapsedState, data: Padded, priors: PriorArrays
    ) -> tuple[CollapsedState, SweepInfo]:
        """One sweep."""
        row_seed, ridge_seed, c_seed, mass_seed = splitmix.branches(seed, 4)
        target = Marginal(state.draw.process, data, priors)
        unconstrained = state.unconstrained_rows
        widths = state.widths
        log_c = log(state.draw.concentration)
        shift = jnp.zeros(())
        info = SweepInfo.untested()

        if self.process.row.names:
            is_corrected = state.tuning_sweeps >= UNCORRECTED_SWEEPS
            unconstrained, info = _update_rows(row_seed, target, log_c, unconstrained, is_corrected)
            shift, log_c = _update_ridge(ridge_seed, target, log_c, unconstrained, widths[RIDGE])
            unconstrained += shift
        exposure = target.exposure(unconstrained)
        moved_log_c = update_concentration(c_seed, target, log_c, exposure, widths[CONCENTRATION])
        moves = jnp.stack([shift, moved_log_c - log_c])
        log_c = moved_log_c
        if self.process.inferred:
            extra_seed = splitmix.branch(seed, 4)
            extras = self._update_extras(extra_seed, target, log_c, unconstrained, widths)
            target = target._replace(process=extras.process)
            log_c = extras.log_c
            moves = jnp.append(moves, extras.moves)
        c = jnp.exp(log_c)
        mass = draw_mass(mass_seed, target, c, exposure)
        draw = as_draw(target.process, mass, c, unconstrained)

        # While tuning, each slice's width follows the length of its moves.
        is_tuning = state.tuning_sweeps < TUNING_SWEEPS
        tuned_widths = widths + TUNING_RATE * (MOVES_PER_WIDTH * jnp.abs(moves) - widths)
        widths = jnp.where(is_tuning, tuned_widths, widths)
        tuning_sweeps = jnp.minimum(state.tuning_sweeps + 1, TUNING_SWEEPS)
        state = CollapsedState(draw, unconstrained, widths, tuning_sweeps)
        return state, info._replace(is_tuning=is_tuning)

    def _update_extras(
        self, seed: Array, target: Marginal, log_c: Array, unconstrained: Array, widths: Array
    ) -> _ExtrasState:
        """Move the extra parameters and ln c in turn."""
        row_parameter = self.process.row.constrained(unconstrained)
        exposure = target.exposure(unconstrained)

        def cycle(index: Array, state: _ExtrasState) -> _ExtrasState:
            cycle_seed = splitmix.branch(seed, index)
            moved = target._replace(process=state.process)
            moves = state.moves
            for i, parameter in enumerate(self.process.inferred):
                extra_seed = splitmix.branch(cycle_seed, 1 + i)
                width = widths[FIRST_EXTRA + i]
                moved, move = update_extra(
                    extra_seed, moved, parameter, state.log_c, row_parameter, width
                )
                moves = moves.at[i].set(move)
            c_seed = splitmix.branch(cycle_seed, 0)
            width = widths[CONCENTRATION]
            log_c = update_concentration(c_seed, moved, state.log_c, exposure, width)
            return _ExtrasState(moved.process, log_c, moves)

        start = _ExtrasState(target.process, log_c, jnp.zeros_like(widths[FIRST_EXTRA:]))
        return fori_loop(0, EXTRA_CYCLES, cycle, start)

    def make_draws_on_host(
        self,
        seeds: np.ndarray,
        state: CollapsedState,
        data: Padded,
        priors: PriorArrays,
        sweeps: np.ndarray,
    ) -> tuple[CollapsedState, PriorParameters]:
        """Run the compiled loop: a sweep for each seed, with ``sweeps[i]`` before draw i."""
        is_kept = np.zeros(len(seeds), bool)
        is_kept[np.cumsum(sweeps) - 1] = True
        target = self._loop_target(data.summary, priors, state.draw.process)
        interpolant = self._loop_interpolant(data.summary, priors)

        # The loop changes these copies in place. It sees no padding, which keeps its old values.
        num_rows = int(data.num_rows)
        unconstrained = np.array(state.unconstrained_rows)
        widths = np.array(state.widths)
        num_earlier = int(state.tuning_sweeps)
        c = float(state.draw.concentration)
        start = collapsed_sweep.Start(c, unconstrained[:num_rows], widths, num_earlier)
        work = np.empty((collapsed_sweep.NUM_WORK_ROWS, num_rows))
        num_row_parameters = len(unconstrained) if target.has_row_parameters else 0
        out = collapsed_sweep.Draws(
            mass=np.empty(len(sweeps)),
            concentration=np.empty(len(sweeps)),
            discount=np.empty(len(sweeps)),
            row_parameter=np.ones((len(sweeps), num_row_parameters)),
        )
        collapsed_sweep.run_sweeps(seeds, is_kept, target, interpolant, start, work, out)

        process = self.process.at(discount=out.discount)
        row_parameter = out.row_parameter if target.has_row_parameters else None
        draws = PriorParameters(process, out.mass, out.concentration, row_parameter)
        last = jax.tree.map(lambda x: x[-1], draws)
        tuning_sweeps = np.int32(min(num_earlier + len(seeds), TUNING_SWEEPS))
        return from_numpy(CollapsedState)(last, unconstrained, widths, tuning_sweeps), draws

    def _loop_target(
        self, summary: Summary, priors: PriorArrays, present: Process
    ) -> collapsed_sweep.Marginal:
        """The posterior as the loop takes it. ``present`` holds the chain's discount, if any."""
        if isinstance(present, DiscountedProcess):
            measure = present.measure_formulas(np.array([present.discount], float))
            rate_scale = float(summary.columns.scale)
            # The loop fills this one curve from the interpolant, whenever the discount changes.
            like = _curve_tables(summary.columns.curves)
            columns = like._replace(
                coefficients=np.empty((like.num_panels, like.coefficients.shape[1])),
                at_zero=np.empty(1),
                at_infinity=np.empty(1),
            )
        else:
            measure = self.process.formulas
            rate_scale = 1.0
            columns = _curve_tables(summary.columns)
        rows = summary.rows
        # Rows that have no curves never read them, but the loop needs some value of that type.
        row_curves = _curve_tables(rows.terms) if isinstance(rows.terms, Curves) else columns
        return collapsed_sweep.Marginal(
            process=self.process.formulas,
            measure=measure,
            has_row_parameters=bool(self.process.row.names),
            num_columns=float(summary.num_columns),
            columns=columns,
            rate_scale=rate_scale,
            rows=from_numpy(RowData)(rows.totals, rows.sizes, row_curves, priors.row),
            mass_prior=np.asarray(priors.mass),
            concentration_prior=np.asarray(priors.concentration),
        )

    def _loop_interpolant(
        self, summary: Summary, priors: PriorArrays
    ) -> DiscountInterpolant | collapsed_sweep.NoDiscount:
        if not isinstance(self.process, DiscountedProcess):
            return collapsed_sweep.NoDiscount()
        surfaces = summary.columns
        return DiscountInterpolant(
            curves=_curve_tables(surfaces.curves),
            centre=float(surfaces.centre),
            radius=float(surfaces.radius),
            is_inferred=bool(self.process.inferred),
            prior=np.asarray(priors.discount),
            series=np.empty(surfaces.num_terms),
        )


def _curve_tables(curves: Curves) -> CurveTables:
    num_panels, reach, knee = map(float, curves.axis)
    return CurveTables(
        coefficients=np.ascontiguousarray(curves.coefficients, float),
        at_zero=np.ascontiguousarray(curves.at_zero, float),
        at_infinity=np.ascontiguousarray(curves.at_infinity, float),
        num_panels=int(num_panels),
        panels_per_unit=num_panels / math.log(reach),
        reach=reach,
        knee=knee,
    )
