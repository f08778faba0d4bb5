"""Updates of a topic model's parameters, with the topics' weights integrated out.

These serve the blocked sampler's finite model, whose T atoms each have a share γ/T of the mass.
`loops.topic_parameters` makes the same moves in the infinite model.
"""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jax.nn import sigmoid, softmax

from jaxcount.inference.hyperpriors import PriorArrays
from jaxcount.loops.draws import FLOOR
from jaxcount.loops.topic_parameters import SLICE_WIDTH
from jaxcount.numerics import splitmix
from jaxcount.numerics.elementary import log, softplus
from jaxcount.numerics.slice_sampling import slice_step
from jaxcount.numerics.special import log_rising
from jaxcount.partitions.grouped_rules import RULES, GroupedRule


class TopicParameters(NamedTuple):
    """γ, c, each row's exposure (0 for padding) and η."""

    mass: Any
    concentration: Any
    exposure: Any
    smoothing: Any

    @property
    def rate(self) -> Any:
        return self.concentration + self.exposure.sum()


class TopicTotals(NamedTuple):
    """Each topic's total, each row's tables and tokens, and which rows are not padding."""

    totals: Any
    row_tables: Any
    row_sums: Any
    real: Any


class TopicPrior(ABC):
    """What a sampler needs beyond the rule. An instance can be a static argument."""

    rule: ClassVar[GroupedRule]
    directions: ClassVar[tuple[tuple[int, int, int], ...]]
    """The lines to slice along, in the logarithms of Σ exposure, c and γ."""

    @abstractmethod
    def log_power(self, rate: Array, total: Array) -> Array:
        """ln Γ(a) less the log of the integral over a topic's weight."""

    @abstractmethod
    def draw_rows(
        self, seed: Array, old: TopicParameters, tallies: TopicTotals, prior: Array
    ) -> Array:
        """New exposures."""

    @abstractmethod
    def draw_weights(self, seed: Array, totals: Array, rate: Array) -> Array: ...

    def log_topics(self, totals: Array, values: Array) -> Array:
        """The terms of the joint density that hold Σ exposure, c and γ together."""
        exposure, c, mass = values
        share = mass / len(totals)
        terms = log_rising(share, totals) + self.log_power(c, share)
        return (terms - self.log_power(c + exposure, totals + share)).sum()

    def update(
        self, tallies: TopicTotals, seed: Array, old: TopicParameters, priors: PriorArrays
    ) -> TopicParameters:
        rows = self.draw_rows(splitmix.branch(seed, 0), old, tallies, priors.row)
        rows = jnp.where(tallies.real, jnp.maximum(rows, FLOOR), 0)
        row_shape = priors.row[0] * tallies.real.sum() + tallies.row_tables.sum()
        of_sum = jnp.stack([row_shape, priors.row[1]])
        shapes, rates = jnp.stack([of_sum, priors.concentration, priors.mass], 1)
        directions = jnp.array(self.directions, float)

        def move(i: Array, values: Array) -> Array:
            def log_density(shift: Array) -> Array:
                moved = values * jnp.exp(shift * directions[i])
                prior = (directions[i] * (shapes * shift - rates * moved)).sum()
                value = prior + self.log_topics(tallies.totals, moved)
                return jnp.where((moved >= FLOOR).all(), value, -jnp.inf)

            shift = slice_step(
                splitmix.branch(seed, i + 1), log_density, jnp.zeros(()), width=SLICE_WIDTH
            )
            return values * jnp.exp(shift * directions[i])

        start = jnp.stack([rows.sum(), old.concentration, old.mass])
        exposure, c, mass = lax.fori_loop(0, len(directions), move, start)
        return TopicParameters(mass, c, rows * (exposure / start[0]), old.smoothing)


class _BetaTopics(TopicPrior):
    """Given the tables, the rows' shares of Σ rⱼ are Dirichlet, and the sum is left to slices."""

    rule = RULES["bnbp"]
    directions = ((1, 0, 0), (1, 1, 0), (0, 1, 0), (0, 1, 1), (0, 0, 1))

    def log_power(self, rate: Array, total: Array) -> Array:
        return log_rising(rate, total)

    def draw_rows(
        self, seed: Array, old: TopicParameters, tallies: TopicTotals, prior: Array
    ) -> Array:
        (logs,) = splitmix.log_gammas(seed, prior[0] + tallies.row_tables)
        return old.exposure.sum() * softmax(logs, where=tallies.real)

    def draw_weights(self, seed: Array, totals: Array, rate: Array) -> Array:
        successes, failures = splitmix.log_gammas(seed, totals, jnp.full_like(totals, rate))
        return sigmoid(successes - failures)


class _GammaTopics(TopicPrior):
    """Given the total weight G, each pⱼ has a beta law."""

    rule = RULES["gnbp"]
    directions = ((0, 1, 0), (0, 1, 1), (0, 0, 1))

    def log_power(self, rate: Array, total: Array) -> Array:
        return total * log(rate)

    def draw_rows(
        self, seed: Array, old: TopicParameters, tallies: TopicTotals, prior: Array
    ) -> Array:
        total = self.draw_weights(
            splitmix.branch(seed, 0), old.mass + tallies.totals.sum(), old.rate
        )
        shapes = prior[0] + tallies.row_sums, jnp.full_like(tallies.row_sums, prior[1] + total)
        successes, failures = splitmix.log_gammas(splitmix.branch(seed, 1), *shapes)
        return softplus(successes - failures)

    def draw_weights(self, seed: Array, totals: Array, rate: Array) -> Array:
        return jnp.exp(splitmix.log_gammas(seed, totals)[0]) / rate


TOPIC_PRIORS: dict[str, TopicPrior] = {
    prior.rule.process.name: prior for prior in (_BetaTopics(), _GammaTopics())
}


def update_smoothing(
    seed: Array,
    smoothing: Array,
    cell_counts: Array,
    topic_sizes: Array,
    num_words: Array,
    largest: int,
) -> Array:
    """η under a Gamma(1, 1) prior. ``cell_counts`` holds nᵥₖ for each token, and 0 for padding."""
    sizes = jnp.arange(1.0, largest + 1)
    cells = jnp.zeros(largest + 1, jnp.int32).at[cell_counts].add(1)[1:] / sizes
    # Σ ln (η)ₙ has a term ln(η + i) for each cell with more than i tokens.
    beyond = lax.cumsum(cells, reverse=True)

    def log_density(x: Array) -> Array:
        eta = jnp.exp(x)
        topics = log_rising(num_words * eta, topic_sizes.astype(float)).sum()
        return x - eta + beyond @ log(eta + (sizes - 1)) - topics

    return jnp.exp(slice_step(seed, log_density, log(smoothing), width=SLICE_WIDTH))
