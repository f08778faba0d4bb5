"""Updates of the infinite topic model's parameters, given its tables.

`topics.topic_prior` has the same moves for the blocked sampler's finite model.
"""

from typing import Any, NamedTuple

import numpy as np

from jaxcount.numerics.loops.constants import FLOOR
from jaxcount.numerics.loops.draws import (
    branch,
    fill_log_gammas,
    log_density,
    log_gamma,
    slice_step,
)
from jaxcount.numerics.loops.special_functions import exp, log, log_rising, softplus, total
from jaxcount.processes.loops.bnbp_formulas import BNBPFormulas
from jaxcount.processes.loops.gnbp_formulas import GNBPFormulas
from jaxcount.processes.loops.process_formulas import column_rate
from jaxcount.runtime.compiling import generic, loop

SLICE_WIDTH = 3.0


class SlotTotals(NamedTuple):
    """Each slot's total, which is 0 if it is not in use, and each row's tables and tokens."""

    totals: np.ndarray
    row_tables: np.ndarray
    row_sums: np.ndarray


class _LogSlice(NamedTuple):
    """The posterior along a direction in the logarithms of ``values``: Σ exposure, c and γ.

    ``priors`` holds the shape and rate of the gamma prior of each.
    """

    process: Any
    totals: np.ndarray
    num_topics: int
    values: np.ndarray
    priors: np.ndarray
    direction: np.ndarray


@generic
def _log_powers(process: Any, rate: float, totals: np.ndarray) -> float:
    """The sum of `GroupedRule.log_power` over the topics."""
    return total(totals) * log(rate)


@_log_powers.register
def _(process: BNBPFormulas, rate: float, totals: np.ndarray) -> float:
    value = 0.0
    for k in range(len(totals)):
        value += log_rising(rate, totals[k])
    return value


@generic
def _draw_rows(
    process: Any,
    seed: np.uint64,
    tallies: SlotTotals,
    prior: np.ndarray,
    values: np.ndarray,
    out: np.ndarray,
    work: np.ndarray,
) -> None:
    """The loop form of `GroupedRule.draw_exposures`. ``work`` has two rows as long as ``out``."""
    raise NotImplementedError


@_draw_rows.register
def _(
    process: BNBPFormulas,
    seed: np.uint64,
    tallies: SlotTotals,
    prior: np.ndarray,
    values: np.ndarray,
    out: np.ndarray,
    work: np.ndarray,
) -> None:
    for j in range(len(out)):
        work[0, j] = prior[0] + tallies.row_tables[j]
    fill_log_gammas(seed, 0, work[0], out)
    # Some row has a table, so not all of these underflow.
    for j in range(len(out)):
        out[j] = exp(out[j])
    scale = values[0] / total(out)
    for j in range(len(out)):
        out[j] *= scale


@_draw_rows.register
def _(
    process: GNBPFormulas,
    seed: np.uint64,
    tallies: SlotTotals,
    prior: np.ndarray,
    values: np.ndarray,
    out: np.ndarray,
    work: np.ndarray,
) -> None:
    weight = exp(log_gamma(branch(seed, 2), 0, values[2] + total(tallies.totals)))
    weight /= values[0] + values[1]
    for side in range(2):
        for j in range(len(out)):
            out[j] = prior[side] + (weight if side else tallies.row_sums[j])
        fill_log_gammas(branch(seed, side), 0, out, work[side])
    for j in range(len(out)):
        out[j] = softplus(work[0, j] - work[1, j])


@log_density.register
def _(line: _LogSlice, shift: float) -> float:
    factor = exp(shift)
    value = 0.0
    exposure = line.values[0] * (factor if line.direction[0] else 1.0)
    c = line.values[1] * (factor if line.direction[1] else 1.0)
    mass = line.values[2] * (factor if line.direction[2] else 1.0)
    for i in range(3):
        if line.direction[i]:
            value += line.priors[i, 0] * shift - line.priors[i, 1] * line.values[i] * factor
    value += line.num_topics * log(mass) - mass * column_rate(line.process, c, exposure)
    value -= _log_powers(line.process, c + exposure, line.totals)
    return value if min(exposure, c, mass) >= FLOOR else -np.inf


@loop
def update_parameters(
    process: Any,
    seed: np.uint64,
    tallies: SlotTotals,
    priors: np.ndarray,
    directions: np.ndarray,
    values: np.ndarray,
    exposure: np.ndarray,
    work: np.ndarray,
) -> None:
    """Draw the rows' ``exposure``, and slice ``values``, which are its sum, c and γ.

    ``priors`` has the pairs of the rows, of c and of γ. Its first row is overwritten.
    """
    _draw_rows(process, branch(seed, 0), tallies, priors[0], values, exposure, work)
    for j in range(len(exposure)):
        exposure[j] = max(exposure[j], FLOOR)
    before = values[0] = total(exposure)
    priors[0, 0] = priors[0, 0] * len(exposure) + total(tallies.row_tables)
    num_topics = 0
    for k in range(len(tallies.totals)):
        num_topics += tallies.totals[k] > 0
    for i in range(len(directions)):
        line = _LogSlice(process, tallies.totals, num_topics, values, priors, directions[i])
        shift = slice_step(branch(seed, i + 1), line, 0.0, SLICE_WIDTH)
        for which in range(3):
            values[which] *= exp(shift * directions[i, which])
    for j in range(len(exposure)):
        exposure[j] *= values[0] / before


class Words(NamedTuple):
    """``beyond[i]`` counts the pairs of a word and a topic that have more than i tokens."""

    beyond: np.ndarray
    sizes: np.ndarray
    num_words: float


@log_density.register
def _(words: Words, log_smoothing: float) -> float:
    smoothing = exp(log_smoothing)
    value = log_smoothing - smoothing
    for i in range(len(words.beyond)):
        value += words.beyond[i] * log(smoothing + i)
    for k in range(len(words.sizes)):
        value -= log_rising(words.num_words * smoothing, words.sizes[k])
    return value


@loop
def update_smoothing(seed: np.uint64, words: Words, smoothing: float) -> float:
    """A slice step for the smoothing η, under a Gamma(1, 1) prior."""
    return exp(slice_step(seed, words, log(smoothing), SLICE_WIDTH))
