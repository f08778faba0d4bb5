"""The one form that the priors on partitions of one group share.

An item joins a cluster of n with weight n − α, or 1 in the uniform process. It opens a new one with
a weight that depends only on the numbers of items and clusters so far.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax import Array
from jax.tree_util import register_pytree_node

from jaxcount.numerics.elementary import log, log1p
from jaxcount.numerics.special import log_factorial, log_rising
from jaxcount.runtime.sharded import scan


@dataclass(frozen=True)
class PredictionRule(ABC):
    """The weights with which the next item joins a cluster or starts a new one.

    It holds one prior, and not a batch. Each kind reads only the parameters that it has.
    """

    concentration: Any
    discount: Any = None
    logits: Any = None
    exchangeable: ClassVar[bool] = True

    def __init_subclass__(cls) -> None:
        # Under register_dataclass, classes with the same fields have equal structures, and jit
        # now and then runs the program of one for another.
        register_pytree_node(
            cls,
            lambda weights: ((weights.concentration, weights.discount, weights.logits), None),
            lambda _, leaves: cls(*leaves),
        )

    def old(self, sizes: Any) -> Array:
        return jnp.where(sizes > 0, sizes - self.discount if self.exchangeable else 1, 0)

    def old_total(self, items: Any, clusters: Any) -> Array:
        return items - self.discount * clusters if self.exchangeable else clusters

    @abstractmethod
    def log_new(self, clusters: Any) -> Array:
        """The log of the last item's weight for a new cluster, given the clusters before it."""

    def new(self, size: int) -> Callable[[Any, Any], Array]:
        """That weight for any of ``size`` items, from the items and the clusters before it."""
        return lambda items, clusters: jnp.exp(self.log_new(clusters))

    @abstractmethod
    def _log_scale(self, firsts: Array, size: Any) -> Array:
        """What `log_joint` adds to the weights of all items but the first."""

    def log_joint(self, sizes: Array, firsts: Array, size: Any) -> Array:
        """From a `summary`: ln P(partition) or, if the size is random, ln P(partition, size)."""
        clusters = jnp.arange(1, len(sizes))
        value = jnp.where(clusters < (sizes > 0).sum(), self.log_new(clusters), 0).sum()
        if self.exchangeable:
            value += log_rising(1 - self.discount, (sizes - 1).clip(0).astype(value.dtype)).sum()
        return value + self._log_scale(firsts, jnp.asarray(size, value.dtype))


@dataclass(frozen=True)
class Uniform(PredictionRule):
    exchangeable: ClassVar[bool] = False

    def log_new(self, clusters: Any) -> Array:
        return log(self.concentration)

    def _log_scale(self, firsts: Array, size: Any) -> Array:
        spans = jnp.diff(jnp.sort(firsts).astype(size.dtype).clip(max=size - 1), append=size - 1)
        return -(spans * log(self.concentration + jnp.arange(1, len(firsts) + 1))).sum()

    def cost(self, clusters: Array) -> Array:
        """What an item's log probability loses when it has one more cluster to pick from."""
        return log1p(1 / (self.concentration + clusters))


@dataclass(frozen=True)
class PitmanYor(PredictionRule):
    def log_new(self, clusters: Any) -> Array:
        return log(self.concentration + self.discount * clusters)

    def _log_scale(self, firsts: Array, size: Any) -> Array:
        return -log_rising(self.concentration + 1, size - 1)


@dataclass(frozen=True)
class Generalized(PredictionRule):
    """The concentration is the mass γ. The weights are divided by their total over all items."""

    def log_new(self, clusters: Any = None) -> Array:
        return log(self.concentration) - self.discount * jax.nn.log_sigmoid(self.logits)

    def _completions(self, items: Any, clusters: Any, more: int) -> tuple[Array, Array]:
        """ln R(i, l): the total weight of all ways to add ``more`` items to i in l clusters.

        Also ln[w R(i + s + 1, l + t + 1) / R(i + s + 1, l + t)] at [s, t], for t ≤ s. The
        recursion runs on these ratios, which stay small where R does not.
        """
        counts = clusters + jnp.arange(more + 1)

        def step(log_new: Array, i: Array) -> tuple[Array, Any]:
            log_total = jnp.logaddexp(log(self.old_total(i, counts.clip(max=i))), log_new)
            return log_new + jnp.diff(log_total, append=log_total[-1:]), (log_total[0], log_new)

        start = jnp.full(more + 1, self.log_new())
        steps = items + jnp.arange(more)
        totals, table = scan(jax.checkpoint(step), start, steps, reverse=True)[1]
        return totals.sum(), table

    def new(self, size: int) -> Callable[[Any, Any], Array]:
        # The first item opens a cluster at any weight.
        table = jnp.pad(self._completions(1, 1, size - 1)[1], [(1, 0), (1, 0)])
        return lambda items, clusters: jnp.exp(table.at[items, clusters].get(mode="clip"))

    def log_remainder(self, items: Any, clusters: Any, more: int) -> Array:
        """ln of what the weights of ``more`` further items are divided by."""
        return self._completions(items, clusters, more)[0]

    @property
    def cluster_rate(self) -> Array:
        """γL, the Poisson mean of the number of clusters."""
        hazard = jax.nn.softplus(self.logits)
        x = self.discount * hazard
        tiny = jnp.abs(x) < 1e-4
        safe = jnp.where(tiny, 1, jnp.abs(x))
        exact = log(-jnp.expm1(-safe) / safe) + (-x).clip(0)
        return hazard * jnp.exp(self.log_new() + jnp.where(tiny, x * (x / 24 - 0.5), exact))

    def _log_scale(self, firsts: Any, size: Any) -> Array:
        sized = size * jax.nn.log_sigmoid(self.logits) - log_factorial(size)
        return self.log_new() - self.cluster_rate + sized

    def log_prob_size(self, size: int) -> Array:
        scale = self._log_scale(None, jnp.full_like(self.logits, size))
        return scale + self.log_remainder(1, 1, size - 1)
