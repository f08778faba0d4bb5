"""The prediction rules of the processes whose row sums can be fixed, and those sums' probability.

Each topic has a *weight* w. A token of row j joins a topic where that row already has n tokens with
odds (n + α) s, and a new topic with the odds of n = 0 and w = γ/b. Within a topic, n is the odds of
the row's present tables, and α of a new one.

======  =========  ==========  =====  =====
        total a    mean of w   α      s
======  =========  ==========  =====  =====
BNBP    tokens     a/(a + b)   rⱼ     w
GNBP    tables     a/b         w      1
======  =========  ==========  =====  =====
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.nn import logsumexp, sigmoid, softmax

from jaxcount.arguments import choose
from jaxcount.numerics import splitmix
from jaxcount.numerics.elementary import log, log1p, log_sigmoid, softplus
from jaxcount.numerics.quadrature import Factor, log_mean_rising_product
from jaxcount.numerics.special import digamma_difference, log_multichoose, log_rising
from jaxcount.processes.process import PROCESSES, PriorParameters, Process
from jaxcount.runtime.sharded import scan

MAX_LATTICE = 10_000


def by_quadrature(sums: tuple[int, ...], mass: Array, concentration: Array, logits: Array) -> Array:
    """For the GNBP, the sums are negative binomial given the total weight, which is gamma."""
    exposure = softplus(logits).sum()
    rate = concentration + exposure
    counts = np.array(sums, logits.dtype)
    result = (counts * log_sigmoid(logits)).sum() - mass * log1p(exposure / concentration)
    if not counts.any():
        return result
    distinct, repeats = np.unique(counts[counts > 0], return_counts=True)
    repeats = repeats.astype(counts.dtype)

    def total(factor: Factor, weight: Array) -> Array:
        return (repeats[:, None] * factor(weight, jnp.asarray(distinct[:, None] - 1))).sum(0)

    # Each positive sum gives the integral a factor of the weight, which joins its gamma
    # distribution.
    size = jnp.asarray(repeats.sum())
    result += log_rising(mass, size) - size * log(rate) - repeats @ np.log(distinct)
    return result + log_mean_rising_product(mass + size, rate, total)


def by_recursion(
    sums: tuple[int, ...], mass: Array, concentration: Array, dispersion: Array
) -> Array:
    """For the BNBP, m is compound Poisson: |m| f(m) = γ Σ |x| w(x) f(m − x) over 0 ≠ x ≤ m."""
    rows = np.flatnonzero(sums)
    shape = tuple(sums[j] + 1 for j in rows)
    if math.prod(shape) > MAX_LATTICE:
        raise ValueError(
            "The probability of a BNBP's row sums needs a table with one cell for each vector "
            f"below them, and the limit is {MAX_LATTICE:,} cells. log_joint has no such limit."
        )
    exposure = dispersion.sum()
    log_empty = -mass * digamma_difference(concentration, exposure)
    if not shape:
        return log_empty
    points = jnp.indices(shape, dispersion.dtype).reshape(len(shape), -1)[:, 1:]
    totals = points.sum(0)
    places = jnp.arange(1, math.prod(shape))
    jumps = log(mass) + log_multichoose(dispersion[rows, None], points).sum(0)
    jumps -= log_multichoose(concentration + exposure, totals)

    @jax.checkpoint
    def fill(table: Array, i: Array) -> tuple[Array, None]:
        below = (points <= points[:, i - 1, None]).all(0)
        value = logsumexp(jumps + table[(i - places).clip(0)], where=below) - log(totals[i - 1])
        return table.at[i].set(value), None

    return log_empty + scan(fill, jnp.zeros(len(places) + 1, totals.dtype), places)[0][-1]


class TopicTotals(NamedTuple):
    """The counts on which the parameters of a topic model depend."""

    totals: Array  # (topics,): the tokens or, under the GNBP, the tables of each
    row_tables: Array  # (rows,)
    row_sums: Array  # (rows,): the tokens of each
    real: Array  # (rows,): which are not padding


@dataclass(frozen=True)
class GroupedRule(ABC):
    """What a topic model needs of a process. An instance can be a static argument.

    The methods that give odds are plain arithmetic on NumPy or JAX arrays.
    """

    process: Process
    needs_tables: ClassVar[bool]
    needs_exposure: ClassVar[bool]
    directions: ClassVar[tuple[tuple[int, int, int], ...]]
    """The directions of the slice steps, in the logarithms of Σ exposure, c and γ."""

    @abstractmethod
    def mean_weight(self, totals: Any, rate: Any) -> Any:
        """The posterior mean of each topic's weight w."""

    @abstractmethod
    def pseudocount(self, exposure: Any, weights: Any) -> Any:
        """α, which is added to a row's count in a topic."""

    @abstractmethod
    def scale(self, weights: Any) -> Any:
        """s, the factor by which a topic's weight multiplies the odds."""

    @abstractmethod
    def log_row_sums(self, sums: tuple[int, ...], parameters: PriorParameters) -> Array:
        """The log probability of the row sums, under one set of parameters."""

    @abstractmethod
    def log_power(self, rate: Array, total: Array) -> Array:
        """ln Γ(total), less the log of the integral over a topic's weight."""

    @abstractmethod
    def draw_weights(self, seed: Array, totals: Array, rate: Array) -> Array:
        """Draw each topic's weight w from its posterior."""

    @abstractmethod
    def draw_exposures(
        self, seed: Array, tallies: TopicTotals, prior: Array, mass: Array, c: Array, old: Array
    ) -> Array:
        """Draw each row's exposure. ``prior`` is `Hyperpriors.row`, and ``old`` the last draw."""

    def totals(self, tokens: Any, tables: Any) -> Any:
        return tables if self.needs_tables else tokens

    def row_scales(self, exposure: Any) -> Any:
        """The factor of α that depends on the row."""
        return exposure if self.needs_exposure else 0 * exposure + 1

    def odds(self, counts: Any, exposure: Any, weights: Any) -> Any:
        return (counts + self.pseudocount(exposure, weights)) * self.scale(weights)


class BetaRule(GroupedRule):
    needs_tables = False
    needs_exposure = True
    directions = ((1, 0, 0), (1, 1, 0), (0, 1, 0), (0, 1, 1), (0, 0, 1))

    def log_row_sums(self, sums: tuple[int, ...], parameters: PriorParameters) -> Array:
        return by_recursion(
            sums, parameters.mass, parameters.concentration, parameters.row_parameter
        )

    def log_power(self, rate: Array, total: Array) -> Array:
        return log_rising(rate, total)

    def draw_weights(self, seed: Array, totals: Array, rate: Array) -> Array:
        successes, failures = splitmix.log_gammas(seed, totals, jnp.full_like(totals, rate))
        return sigmoid(successes - failures)

    def draw_exposures(
        self, seed: Array, tallies: TopicTotals, prior: Array, mass: Array, c: Array, old: Array
    ) -> Array:
        """Given the tables, the rows' shares of Σ rⱼ are Dirichlet. Slice steps move the sum."""
        (logs,) = splitmix.log_gammas(seed, prior[0] + tallies.row_tables)
        return old.sum() * softmax(logs, where=tallies.real)

    def mean_weight(self, totals: Any, rate: Any) -> Any:
        return totals / (totals + rate)

    def pseudocount(self, exposure: Any, weights: Any) -> Any:
        return exposure

    def scale(self, weights: Any) -> Any:
        return weights


class GammaRule(GroupedRule):
    needs_tables = True
    needs_exposure = False
    directions = ((0, 1, 0), (0, 1, 1), (0, 0, 1))

    def log_row_sums(self, sums: tuple[int, ...], parameters: PriorParameters) -> Array:
        return by_quadrature(
            sums, parameters.mass, parameters.concentration, parameters.row_parameter
        )

    def log_power(self, rate: Array, total: Array) -> Array:
        return total * log(rate)

    def draw_weights(self, seed: Array, totals: Array, rate: Array) -> Array:
        return jnp.exp(splitmix.log_gammas(seed, totals)[0]) / rate

    def draw_exposures(
        self, seed: Array, tallies: TopicTotals, prior: Array, mass: Array, c: Array, old: Array
    ) -> Array:
        """Given the total weight of all topics, each pⱼ has a beta distribution."""
        total = self.draw_weights(
            splitmix.branch(seed, 0), mass + tallies.totals.sum(), c + old.sum()
        )
        shapes = prior[0] + tallies.row_sums, jnp.full_like(tallies.row_sums, prior[1] + total)
        successes, failures = splitmix.log_gammas(splitmix.branch(seed, 1), *shapes)
        return softplus(successes - failures)

    def mean_weight(self, totals: Any, rate: Any) -> Any:
        return totals / rate

    def pseudocount(self, exposure: Any, weights: Any) -> Any:
        return weights

    def scale(self, weights: Any) -> Any:
        return 1


def grouped_rule(name: str) -> GroupedRule:
    """The rule of the registered process of this name, or an error that lists those with one."""
    rules = {name: x.grouped_rule for name, x in sorted(PROCESSES.items()) if x.grouped_rule}
    return choose("process", name, rules)
