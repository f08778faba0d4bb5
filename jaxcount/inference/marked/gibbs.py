"""The blocked sampler of the marked GNBP. A sweep takes time in proportion to the non-zeros.

On a CPU, `fit` runs the same moves as the compiled loop of `inference.loops.marked_sweep`.

The state holds the weight and the mark of each observed column. The tables, the unseen columns and
the mass are summed out. A sweep has three blocks:

1. The rows are independent, given the columns and the weight of the unseen ones.
2. The columns are independent given the rest. Each moves its weight and its mark together, since
   the counts fix their product much better than either one.
3. The global parameters see the columns only through a few sums.
"""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.ops import segment_sum
from scipy import sparse

from jaxcount.inference.collapsed_gibbs import SweepInfo
from jaxcount.inference.loops.collapsed_sweep import (
    MOVES_PER_WIDTH,
    TUNING_RATE,
    TUNING_SWEEPS,
    UNCORRECTED_SWEEPS,
)
from jaxcount.inference.loops.marked_sweep import (
    COLUMN_MOVES,
    FEW_TABLES,
    GLOBAL_CYCLES,
    LEAST_POWER,
    LEAST_UNSEEN_SHAPE,
    LOG_C,
    LONGEST_STEP,
    MOST_DEVIATIONS,
    SHAPE,
    SHIFT,
    run_sweeps,
)
from jaxcount.inference.marginal import check_total, with_extras
from jaxcount.inference.marked import on_host
from jaxcount.numerics import splitmix
from jaxcount.numerics.elementary import log, log_sigmoid
from jaxcount.numerics.interpolation import condensed_in_jax
from jaxcount.numerics.loops.constants import FLOOR, MOST_LOG_MASS_UNIT
from jaxcount.numerics.slice_sampling import slice_step
from jaxcount.numerics.special import log_gamma_of_log, two_derivatives
from jaxcount.numerics.splitmix import Seed
from jaxcount.numerics.variates import normal
from jaxcount.processes.blocked.blocked_gibbs import spread, sum_by_group
from jaxcount.processes.hyperpriors import PriorArrays
from jaxcount.processes.marked.curves import SoftplusSums, exposure_curve
from jaxcount.processes.marked.density import arranged
from jaxcount.processes.marked.integrals import Columns, padded_length
from jaxcount.processes.marked.marks import MarkedProcess, exposures_at, mark_rule
from jaxcount.processes.process import PriorParameters
from jaxcount.runtime.devices import namespace
from jaxcount.runtime.pytrees import from_numpy
from jaxcount.runtime.sharded import fori_loop

_STARTING_WIDTH = 1.0


class MarkedData(NamedTuple):
    columns: Columns
    is_real_row: Array  # (padded rows,)

    @property
    def is_real_column(self) -> Array:
        return self.columns.series.sizes > 0


class MarkedState(NamedTuple):
    draw: PriorParameters
    log_weights: Array  # (padded columns,), as is the next
    marks: Array
    widths: Array  # of the slices in each of the global parameters
    tuning_sweeps: Array  # (): the number of sweeps made, until tuning ends


class _Normal(NamedTuple):
    """A proposal for each of many scalars."""

    mean: Array
    deviation: Array

    @classmethod
    def after_step(cls, x: Array, step: Array, precision: Array, is_corrected: Array) -> "_Normal":
        deviation = jnp.minimum(lax.rsqrt(precision), LONGEST_STEP)
        longest = jnp.where(is_corrected, MOST_DEVIATIONS * deviation, LONGEST_STEP / 2)
        return cls(x + jnp.clip(step, -longest, longest), deviation)

    def draw(self, seed: Array) -> Array:
        u, v = splitmix.uniform(seed, (2, *self.mean.shape))
        return self.mean + self.deviation * normal(u, v)

    def log_prob(self, x: Array) -> Array:
        return -0.5 * ((x - self.mean) / self.deviation) ** 2 - log(self.deviation)


def _accepts(seed: Array, log_ratio: Array, is_corrected: Array) -> Array:
    """The Metropolis-Hastings test. Without the correction, only an impossible move fails it."""
    threshold = log(splitmix.uniform(seed, log_ratio.shape))
    return log_ratio > jnp.where(is_corrected, threshold, -jnp.inf)


# The columns.


class _ColumnPoint(NamedTuple):
    """Each column's log density at a point, and the proposal from that point.

    The mark is proposed first, as if the weight were summed out. The weight then has a gamma
    distribution of shape ``weight_shape``, whose mode in ln r is a straight line in ln b and in
    the mark.
    """

    log_weights: Array
    marks: Array
    log_density: Array
    log_rate: Array
    next_marks: _Normal
    weight_shape: Array
    level: Array
    on_rate: Array
    on_mark: Array

    def weight_mode(self, log_rate: Array, marks: Array) -> Array:
        return self.level - self.on_rate * log_rate - self.on_mark * marks

    def log_proposal(self, other: "_ColumnPoint") -> Array:
        offset = other.log_weights - self.weight_mode(other.log_rate, other.marks)
        return self.next_marks.log_prob(other.marks) + log_gamma_of_log(offset, self.weight_shape)


def _column_point(
    columns: Columns,
    parameters: PriorParameters,
    exposures: tuple[Array, Array, Array],
    position: tuple[Array, Array],
    is_corrected: Array,
) -> _ColumnPoint:
    """``exposures`` are the summed exposure at each mark, and its two derivatives."""
    process, _, concentration, logits = parameters
    log_weights, marks = position
    exposure, sum_probs, sum_variances = exposures
    rate = concentration + exposure
    log_rate = log(rate)
    rows, column_indices, counts = columns.entries
    cell_logits = logits[rows] + marks[column_indices]
    terms = jnp.stack([log_sigmoid(cell_logits), jax.nn.sigmoid(-cell_logits)], -1)
    log_probs, pull = segment_sum(counts[:, None] * terms, column_indices, len(marks)).T

    # In ln r, the slope of the counts' terms is the mean number of tables, and the next derivative
    # is their variance.
    least = columns.series.sizes.clip(1) - process.given_mark.discount
    log_product, later_tables, variance = two_derivatives(
        lambda x: columns.series(jnp.exp(x)), log_weights
    )
    tables = least + later_tables.clip(0)
    weight_shape = jnp.maximum(tables - variance, least)
    elasticity = tables / weight_shape
    mode = log_weights + elasticity * (log(tables) - log_rate - log_weights)
    on_rate = elasticity * FEW_TABLES / (FEW_TABLES + tables)
    on_mark = (elasticity - on_rate) * sum_probs / rate
    level = mode + on_rate * log_rate + on_mark * marks
    log_density = log_product + least * log_weights - jnp.exp(log_weights) * rate + log_probs
    log_density += process.log_mark_density(marks)

    # The counts have independent information on their mean and on their dispersion.
    r = tables / rate
    on_mean = r * sum_probs
    on_few = r * (exposure - sum_probs).clip(0)
    on_dispersion = on_few / (1 + 2 * on_few / (sum_probs - sum_variances).clip(1e-300))
    on_weight = on_dispersion + concentration * r
    power = jnp.exp(process.shape * marks)
    precision = on_mean * on_weight / (on_mean + on_weight) + process.shape**2 * (
        power + LEAST_POWER
    )
    # This is the slope in the mark, with the weight moved to its mode.
    slope = pull - jnp.exp(mode) * sum_probs + process.shape * (1 - power)
    next_marks = _Normal.after_step(marks, slope / precision, precision, is_corrected)
    return _ColumnPoint(
        log_weights, marks, log_density, log_rate, next_marks, weight_shape, level, on_rate, on_mark
    )


def _update_columns(
    seed: Array, state: MarkedState, data: MarkedData, exposure: SoftplusSums, is_corrected: Array
) -> tuple[Array, Array]:
    """New log weights and marks."""

    def move(index: Array, old: _ColumnPoint) -> _ColumnPoint:
        mark_seed, weight_seed, coin_seed = splitmix.branches(splitmix.branch(seed, index), 3)
        # Move 0 evaluates the starting point, so that the density is compiled only once.
        is_first = index == 0
        marks = jnp.where(is_first, old.marks, old.next_marks.draw(mark_seed))
        exposures = two_derivatives(lambda u: exposure(0, u), marks)
        (log_gammas,) = splitmix.log_gammas(weight_seed, old.weight_shape)
        mode = old.weight_mode(log(state.draw.concentration + exposures[0]), marks)
        log_weights = jnp.where(
            is_first, old.log_weights, mode + log_gammas - log(old.weight_shape)
        )
        new = _column_point(data.columns, state.draw, exposures, (log_weights, marks), is_corrected)

        log_ratio = new.log_density - old.log_density
        log_ratio += new.log_proposal(old) - old.log_proposal(new)
        is_accepted = is_first | (
            _accepts(coin_seed, log_ratio, is_corrected) & data.is_real_column
        )
        return jax.tree.map(lambda x, y: jnp.where(is_accepted, x, y), new, old)

    ones = jnp.ones_like(state.marks)
    start = _ColumnPoint(
        state.log_weights, state.marks, ones, ones, _Normal(ones, ones), *[ones] * 4
    )
    last = fori_loop(0, 1 + COLUMN_MOVES, move, start)
    return last.log_weights, last.marks


# The rows.


class _Unseen(NamedTuple):
    """The columns that no row has, at the marks of a rule.

    Their total weight at each mark is given a gamma distribution with its true mean and variance.
    Without a discount, that is its true distribution.
    """

    log_none: Array  # (): −γλ, the log probability that none of them is seen
    shape: Array  # (marks,), as is the next
    log_mean: Array

    @classmethod
    def of(cls, parameters: PriorParameters, probs: Array, exposures: Array) -> "_Unseen":
        process, mass, concentration, _ = parameters
        discount = process.given_mark.discount
        log_rate = log(concentration + exposures)
        log_none = -mass * (probs * process.given_mark.column_rate(concentration, exposures)).sum()
        log_mean = log(mass * probs) + (discount - 1) * log_rate
        shape = jnp.exp(log_mean + log_rate) / (1 - discount)
        return cls(log_none, shape.clip(LEAST_UNSEEN_SHAPE), log_mean)

    def log_joint(self, log_totals: Array) -> Array:
        return self.log_none + log_gamma_of_log(log_totals - self.log_mean, self.shape).sum()


def _update_rows(
    seed: Array, state: MarkedState, data: MarkedData, prior: Array, is_corrected: Array
) -> tuple[Array, SoftplusSums, SweepInfo]:
    """New logits, and the curve of their exposure.

    Each row moves by itself, under a stand-in for the terms that hold all the columns. One test for
    all the rows then corrects that.
    """
    unseen_seed, proposal_seed, coin_seed, joint_seed = splitmix.branches(seed, 4)
    process, _, concentration, logits = state.draw
    rows, column_indices, counts = data.columns.entries
    weights = jnp.where(data.is_real_column, jnp.exp(state.log_weights), 0)

    def real(logits: Array) -> Array:
        return jnp.where(data.is_real_row, logits, -jnp.inf)

    rule_marks, probs = mark_rule(process.shape, concentration, real(logits))
    all_marks = jnp.append(state.marks, rule_marks)

    def shared(logits: Array) -> tuple[SoftplusSums, _Unseen, Array]:
        curve = exposure_curve(real(logits))
        seen, unseen = jnp.split(curve(0, all_marks), [len(weights)])
        return curve, _Unseen.of(state.draw, probs, unseen), weights @ seen

    old_curve, old_unseen, old_cost = shared(logits)
    (log_gammas,) = splitmix.log_gammas(unseen_seed, old_unseen.shape)
    log_totals = old_unseen.log_mean + log_gammas - log(old_unseen.shape)
    points, point_weights = condensed_in_jax(all_marks, jnp.append(weights, jnp.exp(log_totals)))

    def at(logits: Array) -> tuple[Array, Array, _Normal]:
        """Each row's cost Σ weight × exposure, its log density, and its proposal."""
        cell_logits = logits[rows] + state.marks[column_indices]
        failure = jax.nn.sigmoid(-cell_logits)
        terms = jnp.stack([log_sigmoid(cell_logits), failure, failure * (1 - failure)], -1)
        log_probs, up, bend = segment_sum(counts[:, None] * terms, rows, len(logits)).T
        success = jax.nn.sigmoid(logits[:, None] + points)
        cost = exposures_at(logits, points) @ point_weights
        own = jax.nn.sigmoid(logits)

        # A Newton step makes the logarithms of the rising and the falling terms' slopes equal.
        up += prior[0] * (1 - own)
        down = success @ point_weights + prior[1] * own
        stiffness = (bend + prior[0] * own * (1 - own)) / up
        stiffness += ((success * (1 - success)) @ point_weights + prior[1] * own * (1 - own)) / down
        step = log(up / down) / stiffness
        proposal = _Normal.after_step(logits, step, jnp.sqrt(up * down) * stiffness, is_corrected)
        return cost, log_probs - cost + process.row.log_prior(logits, prior), proposal

    old_costs, old_density, forward = at(logits)
    proposal = forward.draw(proposal_seed)
    new_costs, new_density, backward = at(proposal)
    log_ratios = new_density - old_density + backward.log_prob(logits) - forward.log_prob(proposal)
    moves = _accepts(coin_seed, log_ratios, is_corrected) & data.is_real_row
    proposal = jnp.where(moves, proposal, logits)

    new_curve, new_unseen, new_cost = shared(proposal)
    log_ratio = new_unseen.log_joint(log_totals) - old_unseen.log_joint(log_totals)
    log_ratio += jnp.where(moves, new_costs - old_costs, 0).sum() - (new_cost - old_cost)
    is_accepted = _accepts(joint_seed, log_ratio, is_corrected)
    info = SweepInfo(jnp.nan_to_num(jnp.exp(jnp.minimum(log_ratio, 0))), is_accepted, ~is_corrected)
    new, old = (proposal, new_curve), (logits, old_curve)
    logits, curve = jax.tree.map(lambda x, y: jnp.where(is_accepted, x, y), new, old)
    return logits, curve, info


# The global parameters.


class _Globals(NamedTuple):
    """Their density, given the columns and the rows, with the mass summed out.

    A point holds ln c, a shift, and the offsets of the inferred extra parameters. The shift is
    added to every logit and taken from every mark, which leaves the likelihood as it was.
    """

    process: MarkedProcess
    state: MarkedState
    data: MarkedData
    priors: PriorArrays
    exposure: SoftplusSums

    def process_at(self, point: Array) -> MarkedProcess:
        return with_extras(self.process, point[SHAPE:])

    def mass_conditional(self, point: Array) -> tuple[Array, Array, Array]:
        """The shape and rate of the mass's gamma conditional, and the log of the mass's unit."""
        process = self.process_at(point)
        concentration = jnp.exp(point[LOG_C])
        deepest = self.exposure.low + self.exposure.span + point[SHIFT]
        marks, probs = mark_rule(process.shape, concentration, deepest)
        exposures = self.exposure(0, marks + point[SHIFT])
        column_rate = probs @ process.given_mark.column_rate(concentration, exposures)
        log_unit = process.log_mass_unit(concentration)
        log_unit = jnp.zeros(()) if log_unit is None else log_unit
        shape = self.priors.mass[0] + self.data.is_real_column.sum()
        return shape, self.priors.mass[1] * jnp.exp(log_unit) + column_rate, log_unit

    def log_density(self, point: Array) -> Array:
        state = self.state
        priors = self.priors
        process = self.process_at(point)
        discount = process.given_mark.discount
        concentration = jnp.exp(point[LOG_C])
        shape, rate, log_unit = self.mass_conditional(point)
        value = priors.mass[0] * log_unit - shape * log(rate)
        value += priors.concentration[0] * point[LOG_C] - priors.concentration[1] * concentration
        for i, parameter in enumerate(self.process.inferred):
            value += parameter.log_prior(parameter.start + point[SHAPE + i], priors)

        of_rows = process.row.log_prior(state.draw.row_parameter + point[SHIFT], priors.row)
        of_columns = process.log_mark_density(state.marks - point[SHIFT]) - lax.lgamma(1 - discount)
        of_columns -= discount * state.log_weights + concentration * jnp.exp(state.log_weights)
        value += jnp.where(self.data.is_real_row, of_rows, 0).sum()
        value += jnp.where(self.data.is_real_column, of_columns, 0).sum()
        is_in_range = (concentration >= FLOOR) & (abs(log_unit) < MOST_LOG_MASS_UNIT)
        return jnp.where(is_in_range, value, -jnp.inf)


def _update_globals(seed: Array, target: _Globals) -> tuple[MarkedState, Array]:
    """The state after slice steps in each global parameter, and the length of each last step."""
    state = target.state
    draw = state.draw
    offsets = [x.unconstrained(draw.scalars[x.name]) - x.start for x in target.process.inferred]
    start = jnp.stack([log(draw.concentration), 0, *offsets])

    def move(index: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        point, moves = carry
        axis = index % len(start)

        def log_density(x: Array) -> Array:
            return target.log_density(point.at[axis].set(x))

        step_seed = splitmix.branch(seed, 1 + index)
        moved = slice_step(step_seed, log_density, point[axis], width=state.widths[axis])
        return point.at[axis].set(moved), moves.at[axis].set(moved - point[axis])

    point, moves = fori_loop(0, GLOBAL_CYCLES * len(start), move, (start, jnp.zeros_like(start)))
    shape, rate, log_unit = target.mass_conditional(point)
    (log_gamma,) = splitmix.log_gammas(splitmix.branch(seed, 0), shape)
    mass = jnp.maximum(jnp.exp(log_gamma) / rate, FLOOR * jnp.exp(-log_unit))
    logits = draw.row_parameter + jnp.where(target.data.is_real_row, point[SHIFT], 0)
    marks = state.marks - jnp.where(target.data.is_real_column, point[SHIFT], 0)
    draw = PriorParameters(target.process_at(point), mass, jnp.exp(point[LOG_C]), logits)
    return state._replace(draw=draw, marks=marks), moves


@dataclass(frozen=True)
class MarkedGibbs:
    """The sampler, as `mcmc.jax_chains` runs it. The extra parameters to infer are None."""

    process: MarkedProcess
    has_loop = True

    def datasets(self, matrices: list[sparse.csr_array]) -> list[MarkedData]:
        (matrix,) = matrices
        check_total(matrix)
        num_rows = matrix.shape[0]
        is_real_row = np.arange(padded_length(num_rows)) < num_rows
        return [from_numpy(MarkedData)(arranged(matrix), is_real_row)]

    def seconds_per_sweep(self, matrix: sparse.csr_array) -> float:
        return 1e-7 * matrix.nnz

    def parameters(self, draw: PriorParameters, num_rows: int) -> PriorParameters:
        """The draw without its padding."""
        return draw._replace(row_parameter=draw.row_parameter[..., :num_rows])

    def init(self, seed: Seed, data: MarkedData) -> MarkedState:
        """A random start on the scale of the data. It is in NumPy if the seed is."""
        xp = namespace(seed)
        series = data.columns.series
        rows, _, counts = data.columns.entries
        num_extras = len(self.process.inferred)
        c, factor, *extras = spread(seed, np.ones(2 + num_extras))
        row_totals = sum_by_group(counts, rows, len(data.is_real_row))
        logits = xp.log(factor * (1 + row_totals) / (1 + row_totals.sum() / data.is_real_row.sum()))

        # A column's scale starts at about the size of its bursts.
        sizes = series.sizes.clip(1)
        marks = xp.log(0.5 + series.excess / sizes)
        log_weights = xp.log(sizes / (c + data.is_real_row.sum() * xp.logaddexp(0, marks)))
        process = with_extras(self.process, [xp.log(x) for x in extras])
        draw = PriorParameters(process, xp.ones_like(c), c, logits)
        widths = xp.full(2 + num_extras, _STARTING_WIDTH, float)
        return MarkedState(draw, log_weights, marks, widths, xp.int32(0))

    def moved_to(self, state: MarkedState, start: PriorParameters, data: MarkedData) -> MarkedState:
        """The state at other parameters, which have no padding."""
        given = start.row_parameter
        logits = namespace(state.marks).append(given, state.draw.row_parameter[len(given) :])
        return state._replace(draw=start._replace(row_parameter=logits))

    def log_likelihood(self, state: MarkedState, data: MarkedData) -> Array:
        """That of the counts, given the state's weights and marks."""
        series = data.columns.series
        rows, columns, counts = data.columns.entries
        logits = state.draw.row_parameter
        weights = jnp.exp(state.log_weights)
        exposures = exposure_curve(jnp.where(data.is_real_row, logits, -jnp.inf))(0, state.marks)
        of_columns = series(weights) + series.sizes * state.log_weights - series.log_counts
        value = jnp.where(data.is_real_column, of_columns - weights * exposures, 0).sum()
        return value + counts @ log_sigmoid(logits[rows] + state.marks[columns])

    def tuning_left(self, state: MarkedState) -> int:
        """The number of sweeps that must still be made before the kernel stops adapting."""
        return TUNING_SWEEPS - int(np.min(state.tuning_sweeps))

    def step(
        self, seed: Array, state: MarkedState, data: MarkedData, priors: PriorArrays
    ) -> tuple[MarkedState, PriorParameters]:
        state, _ = self.step_with_info(seed, state, data, priors)
        return state, state.draw

    def step_with_info(
        self, seed: Array, state: MarkedState, data: MarkedData, priors: PriorArrays
    ) -> tuple[MarkedState, SweepInfo]:
        """One sweep."""
        row_seed, column_seed, global_seed = splitmix.branches(seed, 3)
        is_corrected = state.tuning_sweeps >= UNCORRECTED_SWEEPS
        logits, exposure, info = _update_rows(row_seed, state, data, priors.row, is_corrected)
        state = state._replace(draw=state.draw._replace(row_parameter=logits))
        log_weights, marks = _update_columns(column_seed, state, data, exposure, is_corrected)
        state = state._replace(log_weights=log_weights, marks=marks)
        target = _Globals(self.process, state, data, priors, exposure)
        state, moves = _update_globals(global_seed, target)

        # While tuning, each slice's width follows the length of its moves.
        is_tuning = state.tuning_sweeps < TUNING_SWEEPS
        tuned = state.widths + TUNING_RATE * (MOVES_PER_WIDTH * jnp.abs(moves) - state.widths)
        state = state._replace(
            widths=jnp.where(is_tuning, tuned, state.widths),
            tuning_sweeps=jnp.minimum(state.tuning_sweeps + 1, TUNING_SWEEPS),
        )
        return state, info._replace(is_tuning=is_tuning)

    def make_draws_on_host(
        self,
        seeds: np.ndarray,
        state: MarkedState,
        data: MarkedData,
        priors: PriorArrays,
        sweeps: np.ndarray,
        *,
        moves_parameters: bool = True,
    ) -> tuple[MarkedState, PriorParameters]:
        """Run the compiled loop: a sweep for each seed, with ``sweeps[i]`` before draw i."""
        is_kept = np.zeros(len(seeds), bool)
        is_kept[np.cumsum(sweeps) - 1] = True
        matrix = on_host.matrix_of(data.columns, int(data.is_real_row.sum()))
        model = on_host.model_of(self.process, priors)
        chain = on_host.chain_of(state.draw, state.widths, state.log_weights, state.marks)
        num_earlier = int(state.tuning_sweeps)
        work = on_host.scratch_space(len(chain.logits), len(chain.marks))
        out = np.empty((len(sweeps), 4 + len(chain.logits)))
        run_sweeps(seeds, is_kept, matrix, model, chain, num_earlier, moves_parameters, work, out)

        mass, concentration, shape, discount = out[:, :4].T
        process = self.process.at(shape=shape, discount=discount)
        draws = PriorParameters(process, mass, concentration, out[:, 4:])
        state = from_numpy(MarkedState)(
            draw=jax.tree.map(lambda x: x[-1], draws),
            log_weights=chain.log_weights,
            marks=chain.marks,
            widths=chain.widths,
            tuning_sweeps=np.int32(min(num_earlier + len(seeds), TUNING_SWEEPS)),
        )
        return state, draws
