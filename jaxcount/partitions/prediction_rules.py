"""The one form that the priors on partitions of one group share.

Items arrive one at a time. An item joins a cluster of n with weight n − α, or 1 in the uniform
process. It opens a new cluster with a weight that depends only on the numbers of items and of
clusters before it.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax import Array
from jax.tree_util import register_pytree_node

from jaxcount.numerics.elementary import log, log1p
from jaxcount.numerics.special import log_factorial, log_rising
from jaxcount.partitions.label_vectors import LabelSummary
from jaxcount.runtime.sharded import scan

NewWeight = Callable[[Array | int, Array], Array]
"""The weight of a new cluster, from the numbers of items and of clusters before an item."""


@dataclass(frozen=True)
class PredictionRule(ABC):
    """The weights with which the next item joins a cluster or starts a new one.

    It holds one prior, and not a batch. A parameter that its kind does not have is None.
    """

    concentration: Any
    discount: Any = None
    logits: Any = None
    exchangeable: ClassVar[bool] = True

    def __init_subclass__(cls) -> None:
        def flatten(rule: PredictionRule) -> tuple[tuple[Array, ...], None]:
            return (rule.concentration, rule.discount, rule.logits), None

        def unflatten(_: None, leaves: Iterable[Array]) -> PredictionRule:
            return cls(*leaves)

        # Under register_dataclass, classes with the same fields have equal structures, and jit
        # now and then runs the program of one for another.
        register_pytree_node(cls, flatten, unflatten)

    def old_weights(self, sizes: Array) -> Array:
        """The weight of joining a cluster of each size, which is 0 for an empty one."""
        return jnp.where(sizes > 0, sizes - self.discount, 0)

    def total_old_weight(self, num_items: Array, num_clusters: Array) -> Array:
        """The sum of `old_weights` over clusters that hold this many items in all."""
        return num_items - self.discount * num_clusters

    @abstractmethod
    def log_new_weight(self, num_clusters: Array) -> Array:
        """The log of the last item's weight for a new cluster, given the clusters before it."""

    def new_weight_function(self, size: int) -> NewWeight:
        """The weight of a new cluster for any item of a partition of ``size`` items."""
        return lambda num_items, num_clusters: jnp.exp(self.log_new_weight(num_clusters))

    @abstractmethod
    def _log_scale(self, firsts: Array, size: Array) -> Array:
        """The log of the factor that turns a product of weights into `log_joint`'s probability."""

    def log_joint(self, summary: LabelSummary, size: int) -> Array:
        """ln P(partition) or, if the process makes the size random, ln P(partition, size)."""
        sizes = summary.sizes
        # Every item but the first has a weight. Some open a cluster, after 1, 2, ... others.
        clusters_before = jnp.arange(1, len(sizes))
        is_opened = clusters_before < (sizes > 0).sum()
        value = jnp.where(is_opened, self.log_new_weight(clusters_before), 0).sum()
        if self.exchangeable:
            # The others join one, which gives a cluster of n the factor (1 − α)ₙ₋₁.
            num_joined = (sizes - 1).clip(0).astype(value.dtype)
            value += log_rising(1 - self.discount, num_joined).sum()
        return value + self._log_scale(summary.firsts, jnp.asarray(size, value.dtype))


@dataclass(frozen=True)
class Uniform(PredictionRule):
    """Each old cluster has the weight 1, and a new one has θ."""

    exchangeable: ClassVar[bool] = False

    def old_weights(self, sizes: Array) -> Array:
        return jnp.where(sizes > 0, 1, 0)

    def total_old_weight(self, num_items: Array, num_clusters: Array) -> Array:
        return num_clusters

    def log_new_weight(self, num_clusters: Array) -> Array:
        return log(self.concentration)

    def _log_scale(self, firsts: Array, size: Array) -> Array:
        # An item that finds K clusters divides its weight by θ + K. Those items run from just
        # after the K-th opening up to the next opening, or to the last item.
        openings = jnp.sort(firsts).astype(size.dtype).clip(max=size - 1)
        num_items = jnp.diff(openings, append=size - 1)
        num_clusters = jnp.arange(1, len(firsts) + 1)
        return -(num_items * log(self.concentration + num_clusters)).sum()

    def cost_of_extra_cluster(self, num_clusters: Array) -> Array:
        """What an item's log probability loses if it finds one cluster more than this number."""
        return log1p(1 / (self.concentration + num_clusters))


@dataclass(frozen=True)
class PitmanYor(PredictionRule):
    """A new cluster after K others has the weight θ + αK. After i items, all sum to θ + i."""

    def log_new_weight(self, num_clusters: Array) -> Array:
        return log(self.concentration + self.discount * num_clusters)

    def _log_scale(self, firsts: Array, size: Array) -> Array:
        return -log_rising(self.concentration + 1, size - 1)


@dataclass(frozen=True)
class Generalized(PredictionRule):
    """The rule of the generalized negative binomial process, whose ``concentration`` is its mass γ.

    A partition's probability is in proportion to the product of its items' weights, where a new
    cluster has w = γ p⁻ᵃ. Only the last item chooses by those weights as they are. An earlier one
    must also allow for R(i, l), the total weight of all ways to finish from i items in l clusters:

        R(i, l) = (i − al) R(i + 1, l) + w R(i + 1, l + 1), and R = 1 after the last item.
    """

    def log_new_weight(self, num_clusters: Array | None = None) -> Array:
        return log(self.concentration) - self.discount * jax.nn.log_sigmoid(self.logits)

    def _completions(
        self, num_items: Array | int, num_clusters: Array | int, num_more: int
    ) -> tuple[Array, Array]:
        """ln R(i, l) for ``num_more`` further items, and their log weights for a new cluster.

        The second result holds ln[w R(i + s + 1, l + t + 1) / R(i + s + 1, l + t)] at [s, t], for
        t ≤ s. The recursion runs on these ratios, which stay small where R does not.
        """
        cluster_counts = num_clusters + jnp.arange(num_more + 1)

        def step_back(log_new: Array, i: Array) -> tuple[Array, tuple[Array, Array]]:
            # This is ln[R(i, l)/R(i + 1, l)] for each l. There cannot be more clusters than items.
            log_old = log(self.total_old_weight(i, cluster_counts.clip(max=i)))
            log_total = jnp.logaddexp(log_old, log_new)
            earlier_log_new = log_new + jnp.diff(log_total, append=log_total[-1:])
            return earlier_log_new, (log_total[0], log_new)

        last_log_new = jnp.full(num_more + 1, self.log_new_weight())
        item_counts = num_items + jnp.arange(num_more)
        _, (log_totals, log_new_weights) = scan(
            jax.checkpoint(step_back), last_log_new, item_counts, reverse=True
        )
        return log_totals.sum(), log_new_weights

    def new_weight_function(self, size: int) -> NewWeight:
        _, log_weights = self._completions(1, 1, size - 1)
        # The padding is for the first item, which opens a cluster whatever its weight.
        log_weights = jnp.pad(log_weights, [(1, 0), (1, 0)])

        def new_weight(num_items: Array | int, num_clusters: Array) -> Array:
            return jnp.exp(log_weights.at[num_items, num_clusters].get(mode="clip"))

        return new_weight

    def log_remainder(
        self, num_items: Array | int, num_clusters: Array | int, num_more: int
    ) -> Array:
        """ln R(i, l), which normalises the weights of ``num_more`` further items."""
        log_remainder, _ = self._completions(num_items, num_clusters, num_more)
        return log_remainder

    @property
    def cluster_rate(self) -> Array:
        """The Poisson mean of the number of clusters: w q (1 − e⁻ˣ)/x, for x = aq.

        Here q = −ln(1 − p).
        """
        hazard = jax.nn.softplus(self.logits)
        x = self.discount * hazard
        # ln[(1 − e⁻ˣ)/x] is 0/0 at x = 0, where its series takes over. For x < 0, taking out the
        # factor e⁻ˣ prevents overflow.
        is_tiny = jnp.abs(x) < 1e-4
        magnitude = jnp.where(is_tiny, 1, jnp.abs(x))
        exact = log(-jnp.expm1(-magnitude) / magnitude) + (-x).clip(0)
        log_new_weight = self.log_new_weight()
        series = x * (x / 24 - 0.5)
        return hazard * jnp.exp(log_new_weight + jnp.where(is_tiny, series, exact))

    def _log_scale(self, firsts: Array | None, size: Array) -> Array:
        # The factor is w for the first item, times exp(−cluster_rate) pⁿ/n!.
        log_size_factor = size * jax.nn.log_sigmoid(self.logits) - log_factorial(size)
        return self.log_new_weight() - self.cluster_rate + log_size_factor

    def log_prob_size(self, size: int) -> Array:
        """ln P(size), which is the sum of `log_joint`'s probabilities over all partitions."""
        log_scale = self._log_scale(None, jnp.full_like(self.logits, size))
        return log_scale + self.log_remainder(1, 1, size - 1)
