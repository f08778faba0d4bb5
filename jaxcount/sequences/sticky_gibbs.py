"""One blocked Gibbs sweep of the sticky hidden Markov model, whose transitions have a GNBP prior.

With T atoms, rₖ ~ Gamma(γ/T, c) and πⱼ ~ Dirichlet(r + κδⱼ). A sequence's first state has one more
row, the last, with no κ. The transitions and the emissions' parameters are summed out of every
update but that of the path, so the state holds only their tallies. Missing measurements are
integrated out of the path's update, and are then drawn afresh for the tallies.
"""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, ShapeDtypeStruct

from jaxcount.counts.padding import bucket, pad, round_up
from jaxcount.numerics import splitmix
from jaxcount.runtime import bridge
from jaxcount.runtime.pytrees import from_numpy
from jaxcount.runtime.vectors import WIDTH
from jaxcount.sequences.emissions import Emission
from jaxcount.sequences.loops.hidden_paths import (
    ROWS_AT_ONCE,
    Steps,
    completed_tallies_operation,
    draw_path_operation,
)
from jaxcount.sequences.loops.sticky_parameters import sticky_parameters_operation

HYPER_SPREAD, HYPER_LIMIT = 2.0, 14.0
"""The emissions' log hyperparameters have normal priors, cut off so that ties stay finite."""

_LEAST_STEP = 0.05
_MOST_STEP = 3.0
_FEWEST_STEPS = 2**12

Buffers = dict[str, tuple[tuple[int, ...], type]]
"""The shape and type of each result of a compiled loop, in the order of its arguments."""


class Parameters(NamedTuple):
    scalars: Array  # (3,): the mass, the concentration and the stickiness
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
        optional = [size if len(x) else 0 for x in (steps.rounding, steps.missing)]
        lengths = length + 1, size, size, length, length, 1, *optional
        return from_numpy(cls)(Steps(*map(pad, steps, lengths)), np.int64(len(steps.observed)))


def _hyper(seed: Array, old: Array, sums: Array, emission: Emission) -> Array:
    """A random-walk step of each row. The scales are random too, so none needs tuning."""

    def log_density(x: Array) -> Array:
        offsets = x - emission.first_hyper
        prior = jnp.where(
            abs(offsets) < HYPER_LIMIT, -((offsets / HYPER_SPREAD) ** 2) / 2, -jnp.inf
        )
        return emission.log_marginals(sums, x).sum(0) + prior.sum(1)

    scale, move, coin = splitmix.uniform(seed, (3, *old.shape))
    moved = old + (2 * move - 1) * _LEAST_STEP * jnp.exp(scale * np.log(_MOST_STEP / _LEAST_STEP))
    here, there = jax.vmap(log_density)(jnp.stack([old, moved]))
    return jnp.where((jnp.log(coin[:, 0]) < there - here)[:, None], moved, old)


def _shapes(buffers: Buffers) -> list[ShapeDtypeStruct]:
    return [ShapeDtypeStruct(*buffer) for buffer in buffers.values()]


def completed_tallies(seed: Array, path: Array, natural: Array, steps: Steps) -> list[Array]:
    """A path's transition counts and sums, with a new draw of the missing measurements."""
    size, num_statistics = natural.shape
    buffers: Buffers = {
        "counts": ((size + 1, size), float),
        "sums": (natural.shape, float),
        "completed": (steps.values.shape, float),
        "rows": ((num_statistics,), np.int64),
        "weights": ((num_statistics,), float),
    }
    arguments = seed, path, natural, *steps
    return bridge.call(completed_tallies_operation, arguments, _shapes(buffers))[:2]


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
        width = round_up(size, WIDTH)
        listed = max(size, num_statistics) + ROWS_AT_ONCE
        buffers: Buffers = {
            "path": (old.shape, np.int32),
            "counts": (shapes.shape, float),
            "sums": (natural.shape, float),
            "atoms": ((size,), np.int32),
            "places": ((size,), np.int32),
            "probabilities": (shapes.shape, float),
            "transitions": ((size + 1, width), float),
            "transposed": ((size, width), float),
            "packed": ((num_statistics, width), float),
            "rows": ((listed,), np.int64),
            "weights": ((listed,), float),
            "line": ((width,), float),
            "filtered": ((self.block, width), float),
        }
        sizes = jnp.array([layout.num_steps, self.block])
        arguments = seed, sizes, old, shapes, natural, *layout.steps
        return bridge.call(draw_path_operation, arguments, _shapes(buffers))[:3]

    def step(
        self, seed: Array, state: StickyState, layout: PaddedSteps, emission: Emission
    ) -> tuple[StickyState, Parameters]:
        seeds = splitmix.branch(seed, np.arange(4))
        (draw, path, counts, sums) = state
        size = len(sums)
        infers = np.uint8(self.infers_stickiness)
        results = [ShapeDtypeStruct((length,), float) for length in (3, size, size + 1, size)]
        arguments = seeds[0], infers, draw.scalars, draw.weights, counts
        scalars, weights, *_ = bridge.call(sticky_parameters_operation, arguments, results)
        draw = Parameters(scalars, weights, _hyper(seeds[1], draw.hyper, sums, emission))
        shapes = weights[None] + scalars[2] * jnp.eye(size + 1, size) + counts
        natural = emission.draw_natural(seeds[2], sums, draw.hyper)
        path, counts, sums = self.draw_path(seeds[3], path, shapes, natural, layout)
        if len(layout.steps.missing):
            counts, sums = completed_tallies(splitmix.branch(seed, 4), path, natural, layout.steps)
        return StickyState(draw, path, counts, sums), draw
