"""One blocked Gibbs sweep of the sticky hidden Markov model, whose transitions have a GNBP prior.

With T atoms, rₖ ~ Gamma(γ/T, c) and πⱼ ~ Dirichlet(r + κδⱼ). A sequence's first state has one more
row, the last, with no κ. The transitions and the emissions' parameters are summed out of every
update but that of the path, so the state holds only their tallies. Missing measurements are
integrated out of the path's update, and are then drawn afresh for the tallies.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from inspect import signature
from typing import Generic, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, ShapeDtypeStruct
from jax.typing import ArrayLike

from jaxcount.counts.padding import bucket, pad, round_up
from jaxcount.numerics import splitmix
from jaxcount.runtime import bridge
from jaxcount.runtime.pytrees import from_numpy
from jaxcount.runtime.vectors import WIDTH
from jaxcount.sequences.emissions import Arrays, Emission
from jaxcount.sequences.loops.hidden_paths import (
    ROWS_AT_ONCE,
    TimeSteps,
    completed_tallies_operation,
    draw_path_operation,
)
from jaxcount.sequences.loops.sticky_parameters import STICKINESS, sticky_parameters_operation

# The emissions' log hyperparameters have normal priors, cut off so that ties stay finite.
_HYPER_SD = 2.0
_HYPER_LIMIT = 14.0

# The range of the half-width of their random walk.
_LEAST_MOVE = 0.05
_MOST_MOVE = 3.0

_LEAST_PADDED_LENGTH = 2**12


class Parameters(NamedTuple, Generic[Arrays]):
    """One draw. The names of the fields are stored in checkpoints, as are those of the state."""

    scalars: Arrays  # (3,): the mass, the concentration and the stickiness
    weights: Arrays  # (atoms,)
    hyper: Arrays  # the emissions' log hyperparameters


class StickyState(NamedTuple, Generic[Arrays]):
    """Where a chain stands: in JAX within a sweep, and in NumPy between calls."""

    draw: Parameters[Arrays]
    path: Arrays  # (time steps,): each one's atom, padded with −1
    counts: Arrays  # (atoms + 1, atoms): the transitions
    sums: Arrays  # (atoms, statistics)


class PaddedSteps(NamedTuple):
    """Time steps whose arrays are padded to a few sizes, so that few programs are compiled."""

    time_steps: TimeSteps
    num_steps: Array  # without the padding

    @classmethod
    def of(cls, time_steps: TimeSteps) -> "PaddedSteps":
        num_steps = len(time_steps.observed)
        steps_length = bucket(num_steps, _LEAST_PADDED_LENGTH)
        values_length = bucket(len(time_steps.values), _LEAST_PADDED_LENGTH)

        def pad_unless_empty(array: np.ndarray) -> np.ndarray:
            return pad(array, values_length) if len(array) else array

        padded = TimeSteps(
            indptr=pad(time_steps.indptr, steps_length + 1),
            columns=pad(time_steps.columns, values_length),
            values=pad(time_steps.values, values_length),
            observed=pad(time_steps.observed, steps_length),
            starts=pad(time_steps.starts, steps_length),
            has_pairs=time_steps.has_pairs,
            rounding=pad_unless_empty(time_steps.rounding),
            missing=pad_unless_empty(time_steps.missing),
        )
        return from_numpy(cls)(padded, np.int64(num_steps))


def _floats(*shape: int) -> ShapeDtypeStruct:
    return ShapeDtypeStruct(shape, float)


def _call_by_name(
    operation: Callable[..., None],
    arguments: Mapping[str, ArrayLike],
    buffers: Mapping[str, ShapeDtypeStruct],
) -> dict[str, Array]:
    """Run a compiled loop, and return the buffers that it filled.

    The bridge passes arrays by position, so this checks their names against the loop's parameters.
    """
    assert [*arguments, *buffers] == list(signature(operation).parameters)
    filled = bridge.call(operation, list(arguments.values()), list(buffers.values()))
    return dict(zip(buffers, filled, strict=True))


def completed_tallies(
    seed: Array, path: Array, natural: Array, time_steps: TimeSteps
) -> tuple[Array, Array]:
    """A path's transition counts and sums, with a new draw of the missing measurements."""
    num_atoms, num_statistics = natural.shape
    filled = _call_by_name(
        completed_tallies_operation,
        arguments={"seed": seed, "path": path, "natural": natural, **time_steps._asdict()},
        buffers={
            "counts": _floats(num_atoms + 1, num_atoms),
            "sums": _floats(num_atoms, num_statistics),
            "completed": _floats(len(time_steps.values)),
            "indices": ShapeDtypeStruct((num_statistics,), np.int64),
            "coefficients": _floats(num_statistics),
        },
    )
    return filled["counts"], filled["sums"]


def _update_hyper(seed: Array, old: Array, sums: Array, emission: Emission) -> Array:
    """A random-walk Metropolis step for each row of the emissions' log hyperparameters."""

    def log_density(hyper: Array) -> Array:
        offsets = hyper - emission.first_hyper
        is_allowed = abs(offsets) < _HYPER_LIMIT
        log_prior = jnp.where(is_allowed, -((offsets / _HYPER_SD) ** 2) / 2, -jnp.inf)
        return emission.log_marginals(sums, hyper).sum(0) + log_prior.sum(1)

    # The half-width of each move is itself random, and log-uniform, so none needs tuning.
    for_width, for_move, coins = splitmix.uniform(seed, (3, *old.shape))
    least_moves = (2 * for_move - 1) * _LEAST_MOVE
    proposal = old + least_moves * jnp.exp(for_width * np.log(_MOST_MOVE / _LEAST_MOVE))
    log_old, log_proposal = jax.vmap(log_density)(jnp.stack([old, proposal]))
    is_accepted = jnp.log(coins[:, 0]) < log_proposal - log_old
    return jnp.where(is_accepted[:, None], proposal, old)


@dataclass(frozen=True)
class StickyGibbs:
    """The sweep. A path of more than ``block_length`` time steps is drawn in blocks that long."""

    infers_stickiness: bool
    block_length: int = 2048

    def draw_parameters(
        self, seed: Array, old: Parameters[Array], counts: Array
    ) -> tuple[Array, Array]:
        """New scalars and weights, given the transition counts."""
        num_atoms = len(old.weights)
        filled = _call_by_name(
            sticky_parameters_operation,
            arguments={
                "seed": seed,
                "infers_stickiness": np.uint8(self.infers_stickiness),
                "old_scalars": old.scalars,
                "old_weights": old.weights,
                "counts": counts,
            },
            buffers={
                "scalars": _floats(3),
                "weights": _floats(num_atoms),
                "row_sums": _floats(num_atoms + 1),
                "table_counts": _floats(num_atoms),
            },
        )
        return filled["scalars"], filled["weights"]

    def draw_path(
        self, seed: Array, old_path: Array, shapes: Array, natural: Array, data: PaddedSteps
    ) -> tuple[Array, Array, Array]:
        """A new path, its transition counts and its sums.

        Args:
            shapes: (atoms + 1) × atoms: the Dirichlet posterior of each row of the transitions.
            natural: atoms × statistics: the emissions' natural parameters.
        """
        num_atoms, num_statistics = natural.shape
        width = round_up(num_atoms, WIDTH)
        most_listed = max(num_atoms, num_statistics) + ROWS_AT_ONCE
        filled = _call_by_name(
            draw_path_operation,
            arguments={
                "seed": seed,
                "steps_and_block": jnp.array([data.num_steps, self.block_length]),
                "old_path": old_path,
                "shapes": shapes,
                "natural": natural,
                **data.time_steps._asdict(),
            },
            buffers={
                # These are the results.
                "path": ShapeDtypeStruct(old_path.shape, np.int32),
                "counts": _floats(num_atoms + 1, num_atoms),
                "sums": _floats(num_atoms, num_statistics),
                # These hold the atoms that a path can reach, and their drawn transitions.
                "atom_of_state": ShapeDtypeStruct((num_atoms,), np.int32),
                "state_of_atom": ShapeDtypeStruct((num_atoms,), np.int32),
                "probabilities": _floats(num_atoms + 1, num_atoms),
                # These are the arrays of a `PackedModel`, which may have every atom as a state.
                "transitions": _floats(num_atoms + 1, width),
                "transposed": _floats(num_atoms, width),
                "packed_natural": _floats(num_statistics, width),
                "indices": ShapeDtypeStruct((most_listed,), np.int64),
                "coefficients": _floats(most_listed),
                "by_state": _floats(width),
                # This holds the filter of each time step of one block.
                "filters": _floats(self.block_length, width),
            },
        )
        return filled["path"], filled["counts"], filled["sums"]

    def step(
        self, seed: Array, state: StickyState[Array], data: PaddedSteps, emission: Emission
    ) -> tuple[StickyState[Array], Parameters[Array]]:
        parameter_seed, hyper_seed, natural_seed, path_seed = splitmix.branch(seed, np.arange(4))
        scalars, weights = self.draw_parameters(parameter_seed, state.draw, state.counts)
        hyper = _update_hyper(hyper_seed, state.draw.hyper, state.sums, emission)
        draw = Parameters(scalars, weights, hyper)

        # The transitions and the emissions' parameters are drawn for the path alone.
        num_atoms = len(weights)
        prior_shapes = weights[None] + scalars[STICKINESS] * jnp.eye(num_atoms + 1, num_atoms)
        shapes = prior_shapes + state.counts
        natural = emission.draw_natural(natural_seed, state.sums, hyper)
        path, counts, sums = self.draw_path(path_seed, state.path, shapes, natural, data)
        if len(data.time_steps.missing):
            missing_seed = splitmix.branch(seed, 4)
            counts, sums = completed_tallies(missing_seed, path, natural, data.time_steps)
        return StickyState(draw, path, counts, sums), draw
