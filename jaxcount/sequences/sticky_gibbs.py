"""One blocked Gibbs sweep of the sticky hidden Markov model, whose transitions have a GNBP prior.

With T atoms, rₖ ~ Gamma(γ/T, c) and πⱼ ~ Dirichlet(r + κδⱼ). A sequence's first state has one more
row, the last, with no κ. The transitions and the emissions' parameters are summed out of every
update but that of the path, so the state holds only their tallies.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, ShapeDtypeStruct, lax

from jaxcount.counts.padding import bucket, pad, round_up
from jaxcount.loops import bridge
from jaxcount.loops.draws import TILE_WIDTH
from jaxcount.loops.hidden_paths import ROWS_AT_ONCE, Steps, draw_path_operation
from jaxcount.loops.vectors import WIDTH
from jaxcount.numerics import splitmix
from jaxcount.numerics.pytrees import from_numpy
from jaxcount.processes.table_counts import LaterCustomers, later_tables
from jaxcount.sequences.emissions import Emission

MASS_PRIOR = CONCENTRATION_PRIOR = (1.0, 1.0)
"""The shape and rate of the gamma priors on γ and c."""
MEDIAN_STICKINESS = 10.0
"""κ over this has a standard log-logistic prior, whose tail allows very long stays."""
HYPER_SPREAD, HYPER_LIMIT = 2.0, 14.0
"""The emissions' log hyperparameters have normal priors, cut off so that ties stay finite."""

LEAST_WEIGHT = 1e-200
_LEAST_STEP, _MOST_STEP = 0.05, 3.0
_FEWEST_STEPS = 2**12


class Parameters(NamedTuple):
    mass: Array
    concentration: Array
    stickiness: Array
    weights: Array  # (atoms,)
    hyper: Array


class StickyState(NamedTuple):
    draw: Parameters
    path: Array  # (steps,), padded with −1
    counts: Array  # (atoms + 1, atoms): the transitions
    sums: Array  # (atoms, statistics)


class PaddedSteps(NamedTuple):
    steps: Steps
    num_steps: Array

    @classmethod
    def of(cls, steps: Steps) -> "PaddedSteps":
        length, size = (bucket(len(x), _FEWEST_STEPS) for x in (steps.observed, steps.values))
        lengths = length + 1, size, size, length, length, 1
        return from_numpy(cls)(Steps(*map(pad, steps, lengths)), np.int64(len(steps.observed)))


def _metropolis(seed: Array, log_density: Callable[[Array], Array], x: Array) -> Array:
    """A random-walk step of each row of x. The scales are random too, so none needs tuning."""
    scale, move, coin = splitmix.uniform(seed, (3, *x.shape))
    moved = x + (2 * move - 1) * _LEAST_STEP * jnp.exp(scale * np.log(_MOST_STEP / _LEAST_STEP))
    here, there = jax.vmap(log_density)(jnp.stack([x, moved]))
    return jnp.where((jnp.log(coin[:, 0]) < there - here)[:, None], moved, x)


def _tables(seed: Array, customers: Array, weights: Array, extra: Array) -> Array:
    """The tables that the weights open, in restaurants whose concentration is weights + extra."""
    first_seed, later_seed = splitmix.branches(seed, 2)
    first = splitmix.uniform(first_seed, customers.shape) * (weights + extra) <= weights
    no_tiles = jnp.zeros(1, jnp.int32), jnp.zeros((1, TILE_WIDTH), jnp.uint8)
    # The extra concentration acts as so many earlier customers.
    runs = jnp.arange(len(weights), dtype=jnp.int32), extra + 1, extra + customers - 0.5
    later = later_tables(later_seed, LaterCustomers(*no_tiles, *runs), weights)
    return later + (first & (customers > 0))


def _stickiness(seed: Array, old: Parameters, counts: Array) -> Array:
    def log_density(x: Array) -> Array:
        shapes = jnp.stack([old.weights, jnp.full_like(old.weights, old.weights.sum())])
        shapes += jnp.exp(x)
        rising = lax.lgamma(shapes + jnp.stack([counts.diagonal(), counts[:-1].sum(1)]))
        stays, leaves = (rising - lax.lgamma(shapes)).sum(1)
        return stays - leaves + x[0] - 2 * jnp.log(MEDIAN_STICKINESS + jnp.exp(x[0]))

    return jnp.exp(_metropolis(seed, log_density, jnp.log(old.stickiness)[None, None])[0, 0])


def _hyper(seed: Array, old: Array, sums: Array, emission: Emission) -> Array:
    def log_density(x: Array) -> Array:
        offsets = x - emission.first_hyper
        prior = jnp.where(
            abs(offsets) < HYPER_LIMIT, -((offsets / HYPER_SPREAD) ** 2) / 2, -jnp.inf
        )
        return emission.log_marginals(sums, x).sum(0) + prior.sum(1)

    return _metropolis(seed, log_density, old)


def _process(seed: Array, old: Parameters, counts: Array, extra: Array) -> Parameters:
    """Draw γ, the weights and c, through the tables and each row's exposure."""
    seeds, size, c = splitmix.branches(seed, 6), len(old.weights), old.concentration
    cells = counts, jnp.broadcast_to(old.weights, counts.shape), extra
    tables = _tables(seeds[0], *map(jnp.ravel, cells)).reshape(counts.shape).sum(0)
    shapes = jnp.stack([counts.sum(1), old.weights.sum() + extra.sum(1)])
    later, prior = splitmix.log_gammas(seeds[1], shapes)[0]
    exposure = jax.nn.softplus(later - prior).sum()

    def gamma(seed: Array, shape: Array, rate: Array) -> Array:
        return jnp.exp(splitmix.log_gammas(seed, shape)[0]) / rate

    top = _tables(seeds[2], tables, jnp.full(size, old.mass / size), jnp.zeros(size)).sum()
    mass = gamma(seeds[3], MASS_PRIOR[0] + top, MASS_PRIOR[1] + jnp.log1p(exposure / c))
    weights = gamma(seeds[4], mass / size + tables, c + exposure).clip(LEAST_WEIGHT)
    c = gamma(seeds[5], CONCENTRATION_PRIOR[0] + mass, CONCENTRATION_PRIOR[1] + weights.sum())
    return old._replace(mass=mass, concentration=c, weights=weights)


@dataclass(frozen=True)
class StickyGibbs:
    """A path of up to ``block`` steps is drawn whole, and a longer one in blocks of that length."""

    infers_stickiness: bool
    block: int = 2048

    def draw_path(
        self, seed: Array, old: Array, shapes: Array, natural: Array, layout: PaddedSteps
    ) -> list[Array]:
        """A new path, its transition counts and its sums."""
        size, num_statistics = natural.shape
        width, listed = round_up(size, WIDTH), max(size, num_statistics) + ROWS_AT_ONCE
        results = [
            (old.shape, np.int32),
            (shapes.shape, float),
            (natural.shape, float),
            *[((size,), np.int32)] * 2,
            (shapes.shape, float),
            *[((rows, width), float) for rows in (size + 1, size, num_statistics)],
            ((listed,), np.int64),
            *[(shape, float) for shape in ((listed,), (width,), (self.block, width))],
        ]
        sizes = jnp.array([layout.num_steps, self.block])
        arguments = seed, sizes, old, shapes, natural, *layout.steps
        return bridge.call(draw_path_operation, arguments, [ShapeDtypeStruct(*x) for x in results])[
            :3
        ]

    def step(
        self, seed: Array, state: StickyState, layout: PaddedSteps, emission: Emission
    ) -> tuple[StickyState, Parameters]:
        seeds, (draw, path, counts, sums) = splitmix.branches(seed, 5), state
        if self.infers_stickiness:
            draw = draw._replace(stickiness=_stickiness(seeds[0], draw, counts))
        extra = draw.stickiness * jnp.eye(len(counts), len(sums))
        draw = _process(seeds[1], draw, counts, extra)
        draw = draw._replace(hyper=_hyper(seeds[2], draw.hyper, sums, emission))
        natural = emission.draw_natural(seeds[3], sums, draw.hyper)
        tallied = self.draw_path(
            seeds[4], path, draw.weights[None] + extra + counts, natural, layout
        )
        return StickyState(draw, *tallied), draw
