"""The prediction rules of the processes whose row sums can be fixed, and those sums' probability.

In a topic model, a matrix's columns are the topics, and its counts are of tokens. Each topic has a
*weight* w. A token of row j joins a topic in which that row already has n tokens with odds
(n + α) s. It starts a new topic with the same odds at n = 0 and w = γ/b.

Within a topic, the token joins one of the row's tables with odds n, or opens a table with odds α.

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
from typing import Any, ClassVar, NamedTuple, TypeVar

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

Values = TypeVar("Values")

_MAX_LATTICE = 10_000


class TopicTotals(NamedTuple):
    """The counts on which the parameters of a topic model depend."""

    totals: Array  # (topics,): each topic's tokens or, under the GNBP, its tables
    row_tables: Array  # (rows,): each row's tables
    row_sums: Array  # (rows,): each row's tokens
    is_real: Array  # (rows,): False for the rows that are padding


@dataclass(frozen=True)
class GroupedRule(ABC):
    """What a topic model needs of a process. An instance can be a static argument."""

    process: Process

    needs_tables: ClassVar[bool]
    """Whether a topic's total counts its tables, and not its tokens."""

    needs_exposure: ClassVar[bool]
    """Whether α depends on the row."""

    directions: ClassVar[tuple[tuple[int, int, int], ...]]
    """The directions of the slice steps, in the logarithms of Σ exposure, c and γ."""

    # The odds. These methods are plain arithmetic, on any mix of numbers, NumPy and JAX arrays.

    @abstractmethod
    def mean_weight(self, totals: Any, rate: Any) -> Any:
        """The posterior mean of each topic's weight w."""

    @abstractmethod
    def totals_per_rate(self, weights: np.ndarray) -> np.ndarray:
        """The totals that give these mean weights at a rate of 1. They add up in a merge."""

    @abstractmethod
    def pseudocount(self, exposure: Any, weights: Any) -> Any:
        """α, which is added to a row's count in a topic."""

    @abstractmethod
    def scale(self, weights: Any) -> Any:
        """s, the factor by which a topic's weight multiplies the odds."""

    def totals(self, tokens: Values, tables: Values) -> Values:
        """Whichever of the two a topic's total counts."""
        return tables if self.needs_tables else tokens

    def row_scales(self, exposure: Any) -> Any:
        """The factor of α that depends on the row."""
        if self.needs_exposure:
            return exposure
        return 0 * exposure + 1  # These ones are in NumPy or JAX, as the exposure is.

    def odds(self, counts: Any, exposure: Any, weights: Any) -> Any:
        """(n + α) s, where n is the row's count in the topic."""
        return (counts + self.pseudocount(exposure, weights)) * self.scale(weights)

    # Densities and draws, in JAX.

    @abstractmethod
    def log_row_sums(self, sums: tuple[int, ...], parameters: PriorParameters) -> Array:
        """The log probability of the row sums, under one set of parameters."""

    @abstractmethod
    def log_power(self, rate: Array, total: Array) -> Array:
        """ln x, where the integral over a topic's weight is Γ(total)/x."""

    @abstractmethod
    def draw_weights(self, seed: Array, totals: Array, rate: Array) -> Array:
        """Draw each topic's weight w from its posterior."""

    @abstractmethod
    def draw_exposures(
        self, seed: Array, tallies: TopicTotals, prior: Array, mass: Array, c: Array, old: Array
    ) -> Array:
        """Draw each row's exposure. ``prior`` is `Hyperpriors.row`, and ``old`` the last draw."""


class BetaRule(GroupedRule):
    """The rule of the BNBP."""

    needs_tables = False
    needs_exposure = True
    directions = ((1, 0, 0), (1, 1, 0), (0, 1, 0), (0, 1, 1), (0, 0, 1))

    def mean_weight(self, totals: Any, rate: Any) -> Any:
        return totals / (totals + rate)

    def totals_per_rate(self, weights: np.ndarray) -> np.ndarray:
        return weights / np.maximum(1 - weights, np.finfo(float).eps)

    def pseudocount(self, exposure: Values, weights: object) -> Values:
        return exposure

    def scale(self, weights: Values) -> Values:
        return weights

    def log_row_sums(self, sums: tuple[int, ...], parameters: PriorParameters) -> Array:
        """The vector m of row sums is a sum of Poisson many columns x, so it obeys a recursion.

        With |x| for the sum of a vector, |m| f(m) = γ Σ |x| w(x) f(m − x) over 0 ≠ x ≤ m.
        """
        _, mass, concentration, dispersion = parameters
        # The recursion visits the lattice of all vectors x ≤ m. An empty row adds no axis to it.
        rows = np.flatnonzero(sums)
        lattice_shape = tuple(sums[j] + 1 for j in rows)
        lattice_size = math.prod(lattice_shape)
        if lattice_size > _MAX_LATTICE:
            raise ValueError(
                "The probability of a BNBP's row sums needs a table with one cell for each vector "
                f"below them, and the limit is {_MAX_LATTICE:,} cells. log_joint has no such limit."
            )
        exposure = dispersion.sum()
        log_empty = -mass * digamma_difference(concentration, exposure)  # ln f(0)
        if not lattice_shape:
            return log_empty

        # Every vector but 0 is a column of ``vectors``. Its coefficient is γ |x| w(x).
        vectors = jnp.indices(lattice_shape, dispersion.dtype).reshape(len(rows), -1)[:, 1:]
        totals = vectors.sum(0)
        flat_indices = jnp.arange(1, lattice_size)
        log_coefficients = log(mass) + log_multichoose(dispersion[rows, None], vectors).sum(0)
        log_coefficients -= log_multichoose(concentration + exposure, totals)

        @jax.checkpoint
        def fill(log_ratios: Array, index: Array) -> tuple[Array, None]:
            # For x ≤ m, the flat index of m − x is the difference of their flat indices.
            is_below = (vectors <= vectors[:, index - 1, None]).all(0)
            log_terms = log_coefficients + log_ratios[(index - flat_indices).clip(0)]
            log_ratio = logsumexp(log_terms, where=is_below) - log(totals[index - 1])
            return log_ratios.at[index].set(log_ratio), None

        # The array holds ln[f(x)/f(0)] by flat index, so its last element is that of m.
        log_ratios, _ = scan(fill, jnp.zeros(lattice_size, totals.dtype), flat_indices)
        return log_empty + log_ratios[-1]

    def log_power(self, rate: Array, total: Array) -> Array:
        return log_rising(rate, total)

    def draw_weights(self, seed: Array, totals: Array, rate: Array) -> Array:
        log_successes, log_failures = splitmix.log_gammas(seed, totals, jnp.full_like(totals, rate))
        return sigmoid(log_successes - log_failures)

    def draw_exposures(
        self, seed: Array, tallies: TopicTotals, prior: Array, mass: Array, c: Array, old: Array
    ) -> Array:
        """Given the tables, the rows' shares of Σ rⱼ are Dirichlet. Slice steps move the sum."""
        (log_gammas,) = splitmix.log_gammas(seed, prior[0] + tallies.row_tables)
        return old.sum() * softmax(log_gammas, where=tallies.is_real)


class GammaRule(GroupedRule):
    """The rule of the GNBP."""

    needs_tables = True
    needs_exposure = False
    directions = ((0, 1, 0), (0, 1, 1), (0, 0, 1))

    def mean_weight(self, totals: Any, rate: Any) -> Any:
        return totals / rate

    def totals_per_rate(self, weights: np.ndarray) -> np.ndarray:
        return weights

    def pseudocount(self, exposure: object, weights: Values) -> Values:
        return weights

    def scale(self, weights: object) -> int:
        return 1

    def log_row_sums(self, sums: tuple[int, ...], parameters: PriorParameters) -> Array:
        """Given the total weight G ~ Gamma(γ, c), the sums are independent, and mⱼ ~ NB(G, pⱼ).

        So f(m) = Π pⱼ^mⱼ × (c/b)^γ × E Π (G)ₘ/m!, with the mean over G ~ Gamma(γ, b).
        """
        _, mass, concentration, logits = parameters
        exposure = softplus(logits).sum()
        rate = concentration + exposure
        row_sums = np.array(sums, logits.dtype)
        result = (row_sums * log_sigmoid(logits)).sum() - mass * log1p(exposure / concentration)
        if not row_sums.any():
            return result

        distinct, repeats = np.unique(row_sums[row_sums > 0], return_counts=True)
        repeats = repeats.astype(row_sums.dtype)

        def sum_over_rows(factor: Factor, weight: Array) -> Array:
            return (repeats[:, None] * factor(weight, jnp.asarray(distinct[:, None] - 1))).sum(0)

        # For m ≥ 1, (G)ₘ/m! is G/m times (G + 1)ₘ₋₁/(m − 1)!. Each such G raises the shape of the
        # gamma distribution by one, and quadrature takes the mean of the rest.
        num_positive = jnp.asarray(repeats.sum())
        log_moment = log_rising(mass, num_positive) - num_positive * log(rate)
        result += log_moment - repeats @ np.log(distinct)
        return result + log_mean_rising_product(mass + num_positive, rate, sum_over_rows)

    def log_power(self, rate: Array, total: Array) -> Array:
        return total * log(rate)

    def draw_weights(self, seed: Array, totals: Array, rate: Array) -> Array:
        (log_gammas,) = splitmix.log_gammas(seed, totals)
        return jnp.exp(log_gammas) / rate

    def draw_exposures(
        self, seed: Array, tallies: TopicTotals, prior: Array, mass: Array, c: Array, old: Array
    ) -> Array:
        """Draw the total weight G of all topics, and then each pⱼ ~ Beta(a₀ + mⱼ, b₀ + G)."""
        total_weight = self.draw_weights(
            splitmix.branch(seed, 0), mass + tallies.totals.sum(), c + old.sum()
        )
        successes = prior[0] + tallies.row_sums
        failures = jnp.full_like(tallies.row_sums, prior[1] + total_weight)
        log_successes, log_failures = splitmix.log_gammas(
            splitmix.branch(seed, 1), successes, failures
        )
        return softplus(log_successes - log_failures)


GROUPED_RULES: dict[str, type[GroupedRule]] = {"bnbp": BetaRule, "gnbp": GammaRule}
"""The rule of each process that has one, by the process's name. None allows a discount."""


def grouped_rule(name: str) -> GroupedRule:
    """The rule of the registered process of this name, or an error that lists those with one."""
    rule_class = choose("process", name, GROUPED_RULES)
    return rule_class(PROCESSES[name])
