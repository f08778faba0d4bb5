"""The collapsed sampler, which every process shares. A sweep takes O(rows) time.

It updates all rows at once, then moves along the ridge, then draws the concentration and the mass.
"""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from scipy import sparse

from jaxcount.inference.hyperpriors import PriorArrays
from jaxcount.inference.kernel import Kernel, Parameters, scaled, spread
from jaxcount.inference.marginal import Marginal, Padded, arrange_summaries, starting_rows
from jaxcount.inference.rows import Given
from jaxcount.numerics import streams
from jaxcount.numerics.elementary import log
from jaxcount.numerics.slice_sampling import slice_step
from jaxcount.numerics.special import log_gamma_of_log, two_derivatives

TUNING_SWEEPS = 100
"""After so many sweeps the slice widths are fixed, and every move is exact."""

_UNCORRECTED_SWEEPS = 50
STARTING_WIDTH = 4.0
_MOVES_PER_WIDTH = 16
_TINY = 1e-300


class CollapsedState(NamedTuple):
    """``widths`` are those of the slices along the ridge and in ln c."""

    draw: Parameters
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
        mean = jnp.maximum(-slope, _TINY)
        return value, mean, jnp.clip(mean / jnp.maximum(variance, _TINY) * mean, 1e-3, 1e15)

    before = target.exposure(free)
    old = weight_law(before)
    (log_gamma,) = streams.log_gammas(streams.branch(seed, 0), old[2])
    log_weight = log_gamma + log(old[1] / old[2])
    weight = jnp.exp(log_weight)

    given = Given(target.data.summary.rows, target.priors.row, weight, target.log_likelihoods)
    proposal = target.kernel.row.update(streams.branch(seed, 1), free, given, exact)
    after = target.exposure(proposal)

    def log_joint(value: Array, mean: Array, shape: Array) -> Array:
        return value + log_gamma_of_log(log_weight - log(mean), shape)

    log_ratio = log_joint(*weight_law(after)) - log_joint(*old) + weight * (after - before)
    threshold = jnp.where(exact, log(streams.uniform(streams.branch(seed, 2), ())), -jnp.inf)
    return jnp.where((log_ratio > threshold) & target.real, proposal, free)


def _update_ridge(
    seed: Array, target: Marginal, log_c: Array, free: Array, width: Array
) -> tuple[Array, Array]:
    """A shift of every row's free parameter, and the ln c that keeps its ratio to the exposure."""
    log_ratio = log_c - log(target.exposure(free) + _TINY)

    def log_density(shift: Array) -> Array:
        exposure = target.exposure(free + shift)
        rows = target.log_rows(free + shift)
        return rows + target.log_shared(log_ratio + log(exposure + _TINY), exposure)

    shift = slice_step(seed, log_density, jnp.zeros(()), width=width)
    return shift, log_ratio + log(target.exposure(free + shift) + _TINY)


def update_concentration(
    seed: Array, target: Marginal, log_c: Array, exposure: Array, width: Array | float
) -> Array:
    return slice_step(seed, lambda x: target.log_shared(x, exposure), log_c, width=width)


def draw_mass(seed: Array, target: Marginal, c: Array, exposure: Array) -> Array:
    shape, rate = target.mass_law(c, exposure)
    return scaled(streams.log_gammas(seed, shape)[0], rate)


@dataclass(frozen=True)
class Collapsed:
    kernel: Kernel
    fusible = True

    def layouts(self, matrices: list[sparse.csr_array]) -> list[Padded]:
        return arrange_summaries(self.kernel, matrices)

    def parameters(self, draw: Parameters, num_rows: int) -> Parameters:
        return draw._replace(own=jax.tree.map(lambda own: own[..., :num_rows], draw.own))

    def _draw(self, mass: Array, c: Array, free: Array) -> Parameters:
        return Parameters(mass, c, self.kernel.row.own(free) if self.kernel.row.names else None)

    def init(self, key: Array, layout: Padded) -> CollapsedState:
        c, factor = spread(streams.seeds(key, 1)[0], jnp.ones(2)) ** 2
        free = starting_rows(self.kernel, layout, factor)
        widths = jnp.full(2, STARTING_WIDTH, float)
        return CollapsedState(self._draw(jnp.ones_like(c), c, free), free, widths, jnp.int32(0))

    def step(
        self, key: Array, state: CollapsedState, layout: Padded, priors: PriorArrays
    ) -> tuple[CollapsedState, Parameters]:
        row_seed, ridge_seed, c_seed, mass_seed = streams.seeds(key, 4)
        target, (draw, free, widths, sweeps) = Marginal(self.kernel, layout, priors), state
        log_c, shift, moved = log(draw.concentration), jnp.zeros(()), free
        if self.kernel.row.names:
            # Far from the posterior, the correction could refuse every move.
            exact = sweeps >= _UNCORRECTED_SWEEPS
            moved = _update_rows(row_seed, target, log_c, free, exact)
            shift, log_c = _update_ridge(ridge_seed, target, log_c, moved, widths[0])
        exposure = target.exposure(moved + shift)
        new_log_c = update_concentration(c_seed, target, log_c, exposure, widths[1])
        c = jnp.exp(new_log_c)
        draw = self._draw(draw_mass(mass_seed, target, c, exposure), c, moved + shift)

        wanted = _MOVES_PER_WIDTH * jnp.abs(jnp.stack([shift, new_log_c - log_c]))
        widths = jnp.where(sweeps < TUNING_SWEEPS, 0.9 * widths + 0.1 * wanted, widths)
        sweeps = jnp.minimum(sweeps + 1, TUNING_SWEEPS)
        return CollapsedState(draw, moved + shift, widths, sweeps), draw
