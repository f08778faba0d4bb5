"""Updates of a topic model's parameters, with the topics' weights integrated out.

These serve the blocked sampler's finite model, whose T atoms each have a share γ/T of the mass.
`topics.loops.topic_parameters` makes the same moves in the infinite model.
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
from jaxcount.topics.loops.topic_parameters import SLICE_WIDTH


class TopicParameters(NamedTuple):
    """γ, c, each row's exposure (0 for padding) and η."""

    mass: Any  # ()
    concentration: Any  # ()
    exposure: Any  # (rows,)
    smoothing: Any  # ()

    @property
    def rate(self) -> Any:
        return self.concentration + self.exposure.sum()


def _log_topics(rule: GroupedRule, totals: Array, values: Array) -> Array:
    """The terms of the joint density that hold Σ exposure, c and γ together."""
    exposure, c, mass = values
    share = mass / len(totals)
    terms = log_rising(share, totals) + rule.log_power(c, share)
    return (terms - rule.log_power(c + exposure, totals + share)).sum()


def update_prior(
    rule: GroupedRule, tallies: TopicTotals, seed: Array, old: TopicParameters, priors: PriorArrays
) -> TopicParameters:
    """Draw the rows' exposures, and then slice along each of the rule's directions."""
    rows = rule.draw_exposures(
        splitmix.branch(seed, 0), tallies, priors.row, old.mass, old.concentration, old.exposure
    )
    rows = jnp.where(tallies.real, jnp.maximum(rows, FLOOR), 0)
    row_shape = priors.row[0] * tallies.real.sum() + tallies.row_tables.sum()
    of_sum = jnp.stack([row_shape, priors.row[1]])
    shapes, rates = jnp.stack([of_sum, priors.concentration, priors.mass], 1)
    directions = jnp.array(rule.directions, float)

    def move(i: Array, values: Array) -> Array:
        def log_density(shift: Array) -> Array:
            moved = values * jnp.exp(shift * directions[i])
            prior = (directions[i] * (shapes * shift - rates * moved)).sum()
            value = prior + _log_topics(rule, tallies.totals, moved)
            return jnp.where((moved >= FLOOR).all(), value, -jnp.inf)

        shift = slice_step(
            splitmix.branch(seed, i + 1), log_density, jnp.zeros(()), width=SLICE_WIDTH
        )
        return values * jnp.exp(shift * directions[i])

    start = jnp.stack([rows.sum(), old.concentration, old.mass])
    exposure, c, mass = lax.fori_loop(0, len(directions), move, start)
    return TopicParameters(mass, c, rows * (exposure / start[0]), old.smoothing)


def update_smoothing(
    seed: Array,
    smoothing: Array,
    cell_counts: Array,
    topic_sizes: Array,
    num_words: Array,
    largest: int,
) -> Array:
    """A slice step for the smoothing η, under a Gamma(1, 1) prior.

    ``cell_counts`` holds nᵥₖ for each token, and 0 for padding.
    """
    sizes = jnp.arange(1.0, largest + 1)
    cells = jnp.zeros(largest + 1, jnp.int32).at[cell_counts].add(1)[1:] / sizes
    # Σ ln (η)ₙ has a term ln(η + i) for each cell with more than i tokens.
    beyond = lax.cumsum(cells, reverse=True)

    def log_density(x: Array) -> Array:
        eta = jnp.exp(x)
        topics = log_rising(num_words * eta, topic_sizes.astype(float)).sum()
        return x - eta + beyond @ log(eta + (sizes - 1)) - topics

    return jnp.exp(slice_step(seed, log_density, log(smoothing), width=SLICE_WIDTH))
