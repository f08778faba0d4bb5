"""Updates of a topic model's parameters, with the topics' weights integrated out.

These serve the blocked sampler's finite model, whose T atoms each have a share γ/T of the mass.
`topics.loops.topic_parameters` makes the same moves in the infinite model, and explains them.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxcount.numerics import splitmix
from jaxcount.numerics.elementary import log
from jaxcount.numerics.loops.constants import FLOOR
from jaxcount.numerics.slice_sampling import slice_step
from jaxcount.numerics.special import log_rising
from jaxcount.processes.hyperpriors import PriorArrays
from jaxcount.topics.grouped_rules import GroupedRule, TopicTotals
from jaxcount.topics.loops.topic_parameters import EXPOSURE, SLICE_WIDTH


class TopicParameters(NamedTuple):
    """One draw of the parameters, as floats, NumPy arrays or JAX arrays.

    The names of the fields are stored in checkpoints and saved models.
    """

    mass: Any  # (): γ
    concentration: Any  # (): c
    exposure: Any  # (rows,): 0 for padding
    smoothing: Any  # (): η

    @property
    def rate(self) -> Any:
        """b, which is c plus the exposure of all rows."""
        return self.concentration + self.exposure.sum()


def _log_atom_terms(rule: GroupedRule, totals: Array, scalars: Array) -> Array:
    """The terms of the log joint density that hold Σ exposure, c and γ together.

    Integrating out an atom's weight leaves its posterior's normaliser over its prior's.
    """
    exposure, c, mass = scalars
    share = mass / len(totals)
    terms = log_rising(share, totals) + rule.log_power(c, share)
    return (terms - rule.log_power(c + exposure, totals + share)).sum()


def update_prior(
    rule: GroupedRule, tallies: TopicTotals, seed: Array, old: TopicParameters, priors: PriorArrays
) -> TopicParameters:
    """Draw the rows' exposures, and then make a slice step along each of the rule's directions."""
    exposures = rule.draw_exposures(
        splitmix.branch(seed, 0), tallies, priors.row, old.mass, old.concentration, old.exposure
    )
    exposures = jnp.where(tallies.is_real, jnp.maximum(exposures, FLOOR), 0)

    # Only the BNBP moves the sum of the exposures. The priors and tables of all its rows give that
    # sum a gamma factor.
    sum_shape = priors.row[0] * tallies.is_real.sum() + tallies.row_tables.sum()
    sum_prior = jnp.stack([sum_shape, priors.row[1]])
    shapes, rates = jnp.stack([sum_prior, priors.concentration, priors.mass], 1)
    directions = jnp.array(rule.directions, float)

    def move(index: Array, scalars: Array) -> Array:
        direction = directions[index]

        def log_density(shift: Array) -> Array:
            moved = scalars * jnp.exp(shift * direction)
            log_prior = (direction * (shapes * shift - rates * moved)).sum()
            value = log_prior + _log_atom_terms(rule, tallies.totals, moved)
            return jnp.where((moved >= FLOOR).all(), value, -jnp.inf)

        slice_seed = splitmix.branch(seed, index + 1)
        shift = slice_step(slice_seed, log_density, jnp.zeros(()), width=SLICE_WIDTH)
        return scalars * jnp.exp(shift * direction)

    start = jnp.stack([exposures.sum(), old.concentration, old.mass])
    total_exposure, c, mass = lax.fori_loop(0, len(directions), move, start)
    # The rows keep their shares of the sum.
    exposures = exposures * (total_exposure / start[EXPOSURE])
    return TopicParameters(mass, c, exposures, old.smoothing)


def update_smoothing(
    seed: Array,
    smoothing: Array,
    cell_counts: Array,
    *,
    topic_sizes: Array,
    num_words: Array,
    largest: int,
) -> Array:
    """A slice step for the smoothing η, under a Gamma(1, 1) prior.

    ``cell_counts`` holds nᵥₖ for each token, and 0 for padding. None is above ``largest``.
    """
    # A cell of n tokens is listed n times.
    counts = jnp.arange(1.0, largest + 1)
    num_tokens = jnp.zeros(largest + 1, jnp.int32).at[cell_counts].add(1)[1:]
    num_cells = num_tokens / counts
    # Σ ln (η)ₙ has a term ln(η + i) for each cell with more than i tokens.
    num_above = lax.cumsum(num_cells, reverse=True)

    def log_density(log_eta: Array) -> Array:
        eta = jnp.exp(log_eta)
        topic_terms = log_rising(num_words * eta, topic_sizes.astype(float)).sum()
        log_prior = log_eta - eta
        return log_prior + num_above @ log(eta + (counts - 1)) - topic_terms

    return jnp.exp(slice_step(seed, log_density, log(smoothing), width=SLICE_WIDTH))
