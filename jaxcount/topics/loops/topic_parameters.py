"""Updates of a topic model's parameters, given its table counts.

The rows' exposures are drawn first. The other parameters see the rows only through the sum of the
exposures, so slice steps then move three *scalars*: that sum, the concentration c and the mass γ.
The model has either infinitely many topics, or T atoms that each have a share γ/T of the mass.
`topics.topic_prior` has the finite model's moves in JAX.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import gammaln

from jaxcount.numerics.loops.constants import FLOOR
from jaxcount.numerics.loops.draws import (
    branch,
    draw_log_gamma,
    fill_log_gammas,
    log_density,
    slice_step,
)
from jaxcount.numerics.loops.special_functions import exp, log, log_rising, softplus, total
from jaxcount.processes.loops.bnbp_formulas import BNBPFormulas
from jaxcount.processes.loops.gnbp_formulas import GNBPFormulas
from jaxcount.processes.loops.process_formulas import column_rate
from jaxcount.runtime.compiling import generic, loop

SLICE_WIDTH = 3.0

EXPOSURE, CONCENTRATION, MASS = range(3)
"""The index of each scalar, of its hyperprior, and of its element in a direction."""


class SlotTotals(NamedTuple):
    """The counts on which the parameters depend. It is the loop's form of `TopicTotals`."""

    totals: np.ndarray  # each slot's tokens or, under the GNBP, its tables. A vacant slot has 0.
    row_tables: np.ndarray  # each row's tables
    row_sums: np.ndarray  # each row's tokens
    is_finite: bool = False  # whether the slots are all the atoms of a finite model


# The rows' exposures.


@generic
def _draw_exposures(
    process: tuple,
    seed: np.uint64,
    tallies: SlotTotals,
    prior: np.ndarray,
    scalars: np.ndarray,
    exposure: np.ndarray,
    work: np.ndarray,
) -> None:
    """Fill ``exposure``, as `GroupedRule.draw_exposures` does. ``work`` has the shape (2, rows)."""
    raise NotImplementedError


@_draw_exposures.register
def _draw_bnbp_exposures(
    process: BNBPFormulas,
    seed: np.uint64,
    tallies: SlotTotals,
    prior: np.ndarray,
    scalars: np.ndarray,
    exposure: np.ndarray,
    work: np.ndarray,
) -> None:
    """Given the tables, the rows' shares of Σ rⱼ are Dirichlet. The sum stays as it is."""
    shapes = work[0]
    for row in range(len(exposure)):
        shapes[row] = prior[0] + tallies.row_tables[row]
    fill_log_gammas(seed, 0, shapes, exposure)
    # Some row has a table, so not all of these underflow.
    for row in range(len(exposure)):
        exposure[row] = exp(exposure[row])
    scale = scalars[EXPOSURE] / total(exposure)
    for row in range(len(exposure)):
        exposure[row] *= scale


@_draw_exposures.register
def _draw_gnbp_exposures(
    process: GNBPFormulas,
    seed: np.uint64,
    tallies: SlotTotals,
    prior: np.ndarray,
    scalars: np.ndarray,
    exposure: np.ndarray,
    work: np.ndarray,
) -> None:
    """Draw the total weight G of all topics, and then each pⱼ ~ Beta(a₀ + mⱼ, b₀ + G)."""
    total_weight = exp(draw_log_gamma(branch(seed, 2), 0, scalars[MASS] + total(tallies.totals)))
    total_weight /= scalars[EXPOSURE] + scalars[CONCENTRATION]

    # The odds of a beta draw are the ratio of two gamma draws.
    shapes = exposure  # It is scratch space until the last loop.
    log_successes = work[0]
    log_failures = work[1]
    for row in range(len(shapes)):
        shapes[row] = prior[0] + tallies.row_sums[row]
    fill_log_gammas(branch(seed, 0), 0, shapes, log_successes)
    for row in range(len(shapes)):
        shapes[row] = prior[1] + total_weight
    fill_log_gammas(branch(seed, 1), 0, shapes, log_failures)

    # The exposure is −ln(1 − pⱼ).
    for row in range(len(exposure)):
        exposure[row] = softplus(log_successes[row] - log_failures[row])


# The three scalars.


@generic
def _log_power(process: tuple, rate: float, total: float) -> float:
    """`GroupedRule.log_power`. This default is the GNBP's."""
    return total * log(rate)


@_log_power.register
def _bnbp_log_power(process: BNBPFormulas, rate: float, total: float) -> float:
    return log_rising(rate, total)


class _AlongDirection(NamedTuple):
    """The posterior as a function of one shift in the logarithms of some of the scalars.

    ``direction`` is 1 for those that move, and 0 for the others. ``priors`` holds the shape and
    rate of a gamma distribution for each scalar.
    """

    process: tuple
    totals: np.ndarray
    num_topics: int
    is_finite: bool
    scalars: np.ndarray
    priors: np.ndarray
    direction: np.ndarray


@log_density.register
def _log_density_along_direction(along: _AlongDirection, shift: float) -> float:
    scalars = along.scalars
    moves = along.direction
    factor = exp(shift)
    exposure = scalars[EXPOSURE] * (factor if moves[EXPOSURE] else 1.0)
    c = scalars[CONCENTRATION] * (factor if moves[CONCENTRATION] else 1.0)
    mass = scalars[MASS] * (factor if moves[MASS] else 1.0)

    # These are the gamma priors, each with the Jacobian of its logarithm.
    value = 0.0
    for i in range(3):
        if moves[i]:
            value += along.priors[i, 0] * shift - along.priors[i, 1] * scalars[i] * factor

    # With the weights integrated out, K topics of the infinite model give γᴷ exp(−γλ). Each atom
    # of a finite one gives its posterior's normaliser over its prior's.
    totals = along.totals
    share = mass / len(totals) if along.is_finite else 0.0
    if along.is_finite:
        value += len(totals) * _log_power(along.process, c, share)
        for slot in range(len(totals)):
            value += log_rising(share, totals[slot])
    else:
        value += along.num_topics * log(mass) - mass * column_rate(along.process, c, exposure)
    # In both, each topic has a factor in the rate.
    for slot in range(len(totals)):
        value -= _log_power(along.process, c + exposure, totals[slot] + share)
    return value if min(exposure, c, mass) >= FLOOR else -np.inf


@loop
def update_parameters(
    process: tuple,
    seed: np.uint64,
    tallies: SlotTotals,
    priors: np.ndarray,
    directions: np.ndarray,
    scalars: np.ndarray,
    exposure: np.ndarray,
    work: np.ndarray,
) -> None:
    """Update the rows' ``exposure`` and the ``scalars`` in place.

    Args:
        priors: 3 × 2: the hyperpriors of a row's parameter, of c and of γ. The first is
            overwritten.
        directions: those of `GroupedRule`, each of which gets one slice step.
        work: scratch space of shape (2, rows).
    """
    _draw_exposures(process, branch(seed, 0), tallies, priors[EXPOSURE], scalars, exposure, work)
    for row in range(len(exposure)):
        exposure[row] = max(exposure[row], FLOOR)
    drawn_sum = total(exposure)
    scalars[EXPOSURE] = drawn_sum

    # Only the BNBP moves the sum of the exposures. The priors and tables of all its rows give that
    # sum a gamma factor with this shape.
    priors[EXPOSURE, 0] = priors[EXPOSURE, 0] * len(exposure) + total(tallies.row_tables)
    num_topics = 0
    for slot in range(len(tallies.totals)):
        num_topics += tallies.totals[slot] > 0

    for index in range(len(directions)):
        direction = directions[index]
        along = _AlongDirection(
            process, tallies.totals, num_topics, tallies.is_finite, scalars, priors, direction
        )
        shift = slice_step(branch(seed, index + 1), along, 0.0, SLICE_WIDTH)
        for i in range(3):
            scalars[i] *= exp(shift * direction[i])

    # The rows keep their shares of the sum.
    for row in range(len(exposure)):
        exposure[row] *= scalars[EXPOSURE] / drawn_sum


# The atoms' weights.


@generic
def _draw_weight(process: tuple, seed: np.uint64, atom: int, shape: float, rate: float) -> float:
    """`GroupedRule.draw_weights` for one atom. This default is the GNBP's."""
    return exp(draw_log_gamma(seed, atom, shape)) / rate


@_draw_weight.register
def _draw_bnbp_weight(
    process: BNBPFormulas, seed: np.uint64, atom: int, shape: float, rate: float
) -> float:
    log_odds = draw_log_gamma(seed, 2 * atom, shape) - draw_log_gamma(seed, 2 * atom + 1, rate)
    return exp(-softplus(-log_odds))


@loop
def draw_weights(
    process: tuple, seed: np.uint64, shapes: np.ndarray, rate: float, out: np.ndarray
) -> None:
    """Fill ``out`` with each atom's weight. ``shapes`` are their totals plus γ/T."""
    for atom in range(len(shapes)):
        out[atom] = _draw_weight(process, seed, atom, shapes[atom], rate)


# The smoothing.


class WordTotals(NamedTuple):
    """The counts on which p(words | topics of the tokens) depends.

    Its logarithm is Σᵥₖ ln (η)ₙᵥₖ − Σₖ ln (Vη)ₙₖ. The first sum has a term ln(η + i) for each pair
    of a word and a topic that has more than i tokens. Those terms may stop at some i, and the rest
    of each larger count is then one rising factorial.
    """

    num_above: np.ndarray  # the number of those pairs, for each i
    sizes: np.ndarray  # nₖ
    num_words: float  # V
    excesses: np.ndarray = np.zeros(0)  # how far each larger count lies beyond ``num_above``

    def log_likelihood(self, smoothing: float) -> float:
        last = len(self.num_above)
        value = self.num_above @ np.log(smoothing + np.arange(last))
        value += (gammaln(smoothing + last + self.excesses) - gammaln(smoothing + last)).sum()
        prior_total = self.num_words * smoothing
        return value - (gammaln(prior_total + self.sizes) - gammaln(prior_total)).sum()


@log_density.register
def _log_density_of_smoothing(words: WordTotals, log_smoothing: float) -> float:
    smoothing = exp(log_smoothing)
    value = log_smoothing - smoothing  # This is the prior, with the Jacobian of the logarithm.
    for i in range(len(words.num_above)):
        value += words.num_above[i] * log(smoothing + i)
    for excess in words.excesses:
        value += log_rising(smoothing + len(words.num_above), excess)
    for slot in range(len(words.sizes)):
        value -= log_rising(words.num_words * smoothing, words.sizes[slot])
    return value


@loop
def update_smoothing(seed: np.uint64, words: WordTotals, smoothing: float) -> float:
    """A slice step for the smoothing η, under a Gamma(1, 1) prior."""
    return exp(slice_step(seed, words, log(smoothing), SLICE_WIDTH))
