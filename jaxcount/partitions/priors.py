"""Priors on the partitions of one group of items, as NumPyro distributions, with exact draws.

A draw goes item by item, at a cost that does not depend on the number of clusters.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, random
from numpyro.distributions import constraints

from jaxcount.arguments import whole_number
from jaxcount.counts.validation import is_traced
from jaxcount.distributions.parameters import FRACTION, Checked, Parameter, broadcast_shape
from jaxcount.distributions.whole_events import WholeEvent
from jaxcount.numerics.elementary import log
from jaxcount.partitions.label_vectors import FirstAppearance, as_labels, summary
from jaxcount.partitions.labelled import ONE_PARTITION, LabelledPartition
from jaxcount.partitions.prediction_rules import PitmanYor, PredictionRule, Uniform
from jaxcount.runtime.sharded import scan, while_loop
from jaxcount.runtime.widening import jit_in_float64

_ITEMS_AT_ONCE = 1024


def _coins(key: Array, size: int, dtype: Any) -> Array:
    """Uniforms that keep their digits near 0, since a new cluster can be rarer than 1 in 2²³."""
    bits = jnp.finfo(dtype).bits
    return random.bits(key, (size,), f"uint{bits}").astype(dtype) * 2.0**-bits


def draw_labels(weights: PredictionRule, size: int, key: Array) -> Array:
    """Draw the labels of one partition.

    A weight n − α is 1 − α for the cluster, and 1 for each member but the first.

    So an item picks either a cluster, or an earlier item that joined one, and picks uniformly.
    """
    new_weight = weights.new(size)
    old_total = weights.old_total
    dtype = weights.concentration.dtype
    length = min(size, _ITEMS_AT_ONCE)

    def arrive(clusters: Array, item_and_coin: tuple[Array, Array]) -> tuple[Array, Any]:
        item, coin = item_and_coin
        opens = (clusters == 0) | (
            coin * (1 + old_total(item, clusters) / new_weight(item, clusters)) < 1
        )
        return clusters + opens, (clusters, opens)

    def chunk(clusters: Array, start: Array) -> tuple[Array, Any]:
        open_key, copy_key, pick_key = random.split(random.fold_in(key, start), 3)
        items = start + jnp.arange(length, dtype=jnp.int32)
        clusters, (before, opens) = scan(arrive, clusters, (items, _coins(open_key, length, dtype)))
        copies = jnp.zeros(length, bool)
        if weights.exchangeable:
            copies = _coins(copy_key, length, dtype) * old_total(items, before) < items - before
        choices = jnp.where(copies, items - before, before)
        picks = random.randint(pick_key, (length,), 0, choices, jnp.int32)
        return clusters, (jnp.where(opens, before, picks), opens, copies & ~opens)

    parts = scan(chunk, jnp.int32(0), jnp.arange(0, size, length, dtype=jnp.int32))[1]
    picks, opens, copies = (part.ravel()[:size] for part in parts)
    if not weights.exchangeable:
        return picks
    items = jnp.arange(size, dtype=jnp.int32)
    ranks = jnp.where(opens, size, items - opens.cumsum(dtype=jnp.int32))
    joiners = jnp.zeros_like(items).at[ranks].set(items, mode="drop")
    sources = jnp.where(copies, joiners[picks], items)
    return picks[while_loop(lambda s: copies[s].any(), lambda s: s[s], sources)]


class PartitionPrior(Checked, WholeEvent):
    """A distribution of ``size`` labels, which number the clusters from 0 in order of first
    appearance.

    The private methods take one instance, and not a batch.
    """

    support = FirstAppearance()
    _remedy = ONE_PARTITION

    def __init__(self, size: int, validate_args: bool | None, **parameters: Any) -> None:
        size = whole_number("size", size, minimum=1, maximum=2**30)
        shape = self._store_alike(validate_args, **parameters)
        super().__init__(shape, (size,), validate_args=validate_args)

    @property
    def size(self) -> int:
        return self.event_shape[0]

    def _broadcast(self, batch_shape: tuple[int, ...]) -> None:
        for name in self.arg_constraints:
            setattr(self, name, jnp.broadcast_to(getattr(self, name), batch_shape))

    @property
    def _weights(self) -> PredictionRule:
        raise NotImplementedError

    def _check_normaliser(self) -> None:
        """Raise if the normaliser would take too long."""

    def _log_joint(self, labels: Array) -> Array:
        return self._weights.log_joint(*summary(labels, self.size), self.size)

    def _log_density(self, labels: Array) -> Array:
        return self._log_joint(labels)

    def _log_later(self, firsts: Array, item: Array) -> Array:
        """What each choice of an item does to the probabilities of later ones.

        The last is a new one.
        """
        return jnp.zeros(self.size + 1, self._weights.concentration.dtype)

    def _predictive(self, labels: Array) -> Array:
        sizes = summary(labels, len(labels) + 1)[0]
        weights = self._weights
        clusters = (sizes > 0).sum()
        new = weights.new(self.size)(len(labels), clusters)
        return jax.nn.softmax(
            log(jnp.where(jnp.arange(len(sizes)) == clusters, new, weights.old(sizes)))
        )

    def _conditional(self, labels: Array, item: Array) -> Array:
        sizes, firsts = summary(labels.at[item].set(-1), self.size + 1)
        weights = self._weights
        later = self._log_later(firsts, item)
        log_new = weights.log_new((sizes > 0).sum()) + later[-1]
        return jax.nn.softmax(
            (log(weights.old(sizes).astype(later.dtype)) + later).at[labels.max() + 1].set(log_new)
        )

    def _whole(self, labels: Any) -> Array:
        return as_labels(labels, range(self.size, self.size + 1), f"{self.size} labels")

    def log_prob(self, value: Any, intermediates: Any = None) -> Array:
        """ln P(partition). Traced labels that are not in order of first appearance give −inf."""
        self._check_normaliser()
        labels = self._whole(value)
        return self._counted_once(each(type(self)._log_density, "", labels, (), self), labels)

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Array:
        """Exact draws, in time linear in their number and ``size``."""
        self._check_normaliser()
        return _sample(self, key, tuple(sample_shape))

    def labelled(self, max_clusters: int) -> LabelledPartition:
        """This prior for labels that index ``max_clusters`` sets of parameters, in any order.

        The K clusters take K of the labels at random, so the density is `log_prob` less the log of
        the number of ways. It sums to the probability that K ≤ ``max_clusters``.
        """
        return LabelledPartition(self, whole_number("max_clusters", max_clusters, minimum=1))

    def predictive(self, labels: Any) -> Array:
        """The probability of each label for the next item, given those of the first few.

        The last is that of a new cluster. For traced labels, zeros follow it up to the most
        clusters that there could be, and so they do in a batch.
        """
        self._check_normaliser()
        checked = as_labels(labels, range(self.size), f"fewer than {self.size} labels")
        return _trimmed(each(type(self)._predictive, "k", checked, (), self), labels)

    def conditional(self, labels: Any, item: Any) -> Array:
        """The probability of each label for one item, given all the others: its Gibbs conditional.

        The result is laid out as by `predictive`. An item that is alone has no probability of its
        own label, since staying alone counts as a new cluster.
        """
        if not is_traced(item):
            whole_number("item", item, minimum=0, maximum=self.size - 1)
        checked = self._whole(labels)
        probabilities = each(type(self)._conditional, "k", checked, (item,), self)
        return _trimmed(probabilities, labels)


def _trimmed(probabilities: Array, labels: Any) -> Array:
    return (
        probabilities
        if is_traced(labels)
        else probabilities[..., : int(np.max(labels, initial=-1)) + 2]
    )


@jit_in_float64(num_static=2)
def each(method: Callable[..., Array], axes: str, labels: Array, rest: Any, prior: Any) -> Array:
    """Map a method of one prior and one partition over batches of both.

    It takes the labels and the ``rest`` of its arguments, and gives a log density, or probabilities
    along the ``axes``. Bad labels get −inf or NaN.
    """
    leaves, structure = jax.tree.flatten(prior)

    def one(labels: Array, *leaves: Array) -> Array:
        value = method(jax.tree.unflatten(structure, leaves), labels.astype(jnp.int32), *rest)
        return jnp.where(prior.support(labels), value, jnp.nan if axes else -jnp.inf)

    broadcast_shape(prior=leaves[0].shape, labels=labels.shape[:-1])
    signature = f"(n){',()' * len(leaves)}->({axes})"
    return jnp.vectorize(one, signature=signature)(labels, *leaves)


@partial(jax.jit, static_argnums=2)
def _sample(prior: PartitionPrior, key: Array, sample_shape: tuple[int, ...]) -> Array:
    def draw(prior: PartitionPrior, keys: Array) -> Array:
        return jax.vmap(partial(draw_labels, prior._weights, prior.size))(keys)

    first = jax.tree.leaves(prior)[0]
    keys = jax.random.split(key, (first.size, math.prod(sample_shape)))
    draws = jax.vmap(draw, out_axes=1)(jax.tree.map(jnp.ravel, prior), keys)
    return draws.reshape(*sample_shape, *first.shape, prior.size)


class UniformProcess(PartitionPrior):
    """Each item picks uniformly among the clusters so far (Wallach et al., 2010).

    Large clusters get no larger share, so sizes are even and about √(2θN) clusters form. The
    distribution is not exchangeable: the order of the items is part of it.

    Args:
        concentration: θ > 0, the weight of a new cluster.
        size: the number of items.

    Examples:
        >>> UniformProcess(2.0, size=5).predictive([0, 0, 0, 1]).round(2).tolist()
        [0.25, 0.25, 0.5]

    References:
        Wallach, Jensen, Dicker and Heller (2010). An alternative prior process for
        nonparametric Bayesian clustering. AISTATS.
    """

    arg_constraints = {"concentration": constraints.positive}
    concentration: Array

    def __init__(
        self, concentration: Parameter, size: int, *, validate_args: bool | None = None
    ) -> None:
        super().__init__(size, validate_args, concentration=concentration)

    @property
    def _weights(self) -> Uniform:
        return Uniform(self.concentration)

    def _log_later(self, firsts: Array, item: Array) -> Array:
        """A cluster that the item opens early is one more choice for each item until its first."""
        opened = jnp.zeros(self.size, int).at[firsts].add(1, mode="drop")
        costs = self._weights.cost(opened.cumsum() - opened)
        costs = jnp.where(jnp.arange(self.size) > item, costs, 0).cumsum()
        return -costs[firsts.clip(max=self.size - 1)]


class ChineseRestaurantProcess(PartitionPrior):
    """The partitions of the Dirichlet process or, with a discount, of the Pitman-Yor process.

    An item joins a cluster of n with weight n − α, or opens the next after K with weight θ + αK.

    Args:
        concentration: θ > 0.
        size: the number of items.
        discount: α, from 0 to below 1.

    Examples:
        >>> ChineseRestaurantProcess(4.0, size=5).predictive([0, 0, 0, 1]).round(3).tolist()
        [0.375, 0.125, 0.5]

    References:
        Pitman and Yor (1997). The two-parameter Poisson-Dirichlet distribution derived from a
        stable subordinator. Annals of Probability 25, 855-900.
    """

    arg_constraints = {"concentration": constraints.positive, "discount": FRACTION}
    concentration: Array
    discount: Array

    def __init__(
        self,
        concentration: Parameter,
        size: int,
        discount: Parameter = 0.0,
        *,
        validate_args: bool | None = None,
    ) -> None:
        super().__init__(size, validate_args, concentration=concentration, discount=discount)

    @property
    def _weights(self) -> PitmanYor:
        return PitmanYor(self.concentration, self.discount)
