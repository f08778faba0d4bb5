"""Gibbs sweeps and split-merge moves on the labels of a partition, under any likelihood.

Labels here lie below a fixed capacity, in any order. The moves leave invariant the posterior of
the partitions that fit. Under a conjugate likelihood, a new cluster takes the first unused label,
so a move that finds one has the same result at every capacity.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.ops import segment_sum

from jaxcount.numerics import splitmix
from jaxcount.partitions.label_vectors import summary
from jaxcount.partitions.prediction_rules import PredictionRule, Uniform
from jaxcount.runtime.sharded import fori_loop, scan


class Clusters(NamedTuple):
    """What a conjugate likelihood needs of each cluster. Empty ones hold zeros."""

    sizes: Array
    sums: Any
    log_marginals: Array


class Conjugate(NamedTuple):
    """The user's marginal likelihood of one cluster, and each item's sufficient statistics."""

    log_marginal: Callable[[Array, Any], Array]
    statistics: Any

    def of(self, sizes: Array, sums: Any) -> Clusters:
        values = jax.vmap(self.log_marginal)(sizes.clip(1).astype(float), sums)
        return Clusters(sizes, sums, jnp.where(sizes > 0, values, 0))

    def clusters(self, labels: Array, capacity: int) -> Clusters:
        sums = jax.tree.map(lambda x: segment_sum(x, labels, capacity), self.statistics)
        return self.of(summary(labels, capacity)[0], sums)

    def item(self, index: Array) -> Any:
        return jax.tree.map(lambda x: x[index], self.statistics)

    def each_with(self, clusters: Clusters, index: Array) -> Clusters:
        """Every cluster as it would be if the item joined it."""
        return self.of(clusters.sizes + 1, jax.tree.map(jnp.add, clusters.sums, self.item(index)))

    def without(self, clusters: Clusters, label: Array, index: Array) -> Clusters:
        size = clusters.sizes[label] - 1

        def rest(sums: Array, own: Array) -> Array:
            return jnp.where(size > 0, sums[label] - own, 0)[None]

        reduced = self.of(size[None], jax.tree.map(rest, clusters.sums, self.item(index)))
        return jax.tree.map(lambda old, new: old.at[label].set(new[0]), clusters, reduced)


def _taking(clusters: Clusters, joined: Clusters, label: Array) -> Clusters:
    return jax.tree.map(lambda old, new: old.at[label].set(new[label]), clusters, joined)


def _successors(labels: Array, capacity: int) -> tuple[Array, Array]:
    """The first item of each cluster, and the next item of each item's cluster.

    Where there is none, both hold the number of items.
    """
    items = jnp.arange(len(labels), dtype=jnp.int32)

    def visit(firsts: Array, item: Array) -> tuple[Array, Array]:
        return firsts.at[labels[item]].set(item), firsts[labels[item]]

    return scan(visit, jnp.full(capacity, len(labels), jnp.int32), items, reverse=True)


def _later_costs(rule: Uniform, item: Array, firsts: Array, size: int) -> Array:
    """What the items after this one lose if it takes each label, under the uniform process.

    A cluster that it opens early is one more choice for each item up to that cluster's first.
    """
    begun = (firsts < item).sum()
    ends = firsts.clip(item, size - 1)
    waiting = (firsts > item) & (firsts < size)
    earlier = waiting & (firsts < firsts[:, None])
    before = begun + earlier.sum(1)
    # Each waiting cluster lowers the cost of the items that follow its first.
    savings = jnp.where(waiting, rule.cost(before) - rule.cost(before + 1), 0)
    gaps = (ends[:, None] - firsts).clip(0)
    return (ends - item) * rule.cost(begun) - (gaps * savings).sum(1)


def sweep(
    seed: Array,
    rule: PredictionRule,
    labels: Array,
    capacity: int,
    likelihood: Conjugate | Callable[[Array], Array],
) -> tuple[Array, Array, Array]:
    """Draw each item's label in turn.

    The other results say whether any conditional was not a distribution, and whether any item
    found no unused label.

    A likelihood that is not conjugate maps an item's index to its log likelihood under each label.
    The unused labels then share the weight of a new cluster, as in Neal's (2000) algorithm 8.
    """
    size = len(labels)
    is_conjugate = isinstance(likelihood, Conjugate)
    firsts, successors = _successors(labels, capacity)

    def visit(state: tuple[Any, ...], inputs: tuple[Array, ...]) -> tuple[Any, Any]:
        (clusters, firsts, failed) = state
        (item, old, successor, coin) = inputs
        if isinstance(likelihood, Conjugate):
            clusters = likelihood.without(clusters, old, item)
            joined = likelihood.each_with(clusters, item)
            sizes = clusters.sizes
            odds = joined.log_marginals - clusters.log_marginals
        else:
            sizes = clusters.at[old].add(-1)
            odds = likelihood(item)
        used = (sizes > 0).sum()
        new = jnp.exp(rule.log_new(used.clip(1)))
        if is_conjugate:
            new = jnp.where(jnp.arange(capacity) == sizes.argmin(), new, 0)
        else:
            new /= (capacity - used).clip(1)
        if isinstance(rule, Uniform):
            firsts = jnp.where(firsts == item, successor, firsts)
            odds -= _later_costs(rule, item, firsts, size)
        weights = jnp.where(sizes > 0, rule.old(sizes), new) * jnp.exp(odds - odds.max())
        bounds = weights.cumsum()
        is_valid = bounds[-1] > 0
        label = jnp.where(is_valid, (bounds < coin * bounds[-1]).sum(dtype=jnp.int32), old)
        clusters = _taking(clusters, joined, label) if is_conjugate else sizes.at[label].add(1)
        return (clusters, firsts.at[label].min(item), failed | ~is_valid), (label, used)

    start = (
        likelihood.clusters(labels, capacity)
        if isinstance(likelihood, Conjugate)
        else summary(labels, capacity)[0]
    )
    inputs = jnp.arange(size, dtype=jnp.int32), labels, successors, splitmix.uniform(seed, (size,))
    (_, _, failed), (labels, used) = scan(visit, (start, firsts, jnp.bool_(False)), inputs)
    return labels, failed, used.max() == capacity


def log_prior(rule: PredictionRule, labels: Array, capacity: int) -> Array:
    """The partition's log probability, up to a constant for the generalized prior."""
    return rule.log_joint(*summary(labels, capacity), len(labels))


def split_merge(
    seed: Array,
    rule: PredictionRule,
    labels: Array,
    capacity: int,
    likelihood: Conjugate,
    order: Array,
) -> Array:
    """One sequentially allocated split or merge (Dahl, 2003), with the items in this order."""
    size = len(labels)
    coins = splitmix.uniform(seed, (len(labels) + 3,))
    first = (coins[-1] * size).astype(jnp.int32)
    second = (first + 1 + (coins[-2] * (size - 1)).astype(jnp.int32)) % size
    anchors = jnp.stack([first, second])
    sizes = summary(labels, capacity)[0]
    splits = labels[first] == labels[second]
    names = jnp.stack([labels[first], jnp.where(splits, sizes.argmin(), labels[second])])
    names = names.astype(jnp.int32)
    inside = (labels == labels[first]) | (labels == labels[second])
    free = inside.at[anchors].set(False)
    members = order[jnp.flatnonzero(free[order], size=size)]

    def allocate(i: Array, state: tuple[Any, ...]) -> tuple[Any, ...]:
        (pair, parted, log_proposal) = state
        item = members[i]
        joined = likelihood.each_with(pair, item)
        odds = jnp.log(rule.old(pair.sizes)) + joined.log_marginals - pair.log_marginals
        probabilities = jax.nn.log_softmax(odds)
        side = jnp.where(splits, jnp.log(coins[item]) < probabilities[1], labels[item] == names[1])
        side = side.astype(jnp.int32)
        parted = parted.at[item].set(names[side])
        return _taking(pair, joined, side), parted, log_proposal + probabilities[side]

    pair = likelihood.of(jnp.ones(2, jnp.int32), likelihood.item(anchors))
    start = pair, labels.at[anchors].set(names), jnp.zeros(())
    pair, parted, log_proposal = fori_loop(0, free.sum(), allocate, start)
    merged = jnp.where(inside, names[0], labels)
    whole = likelihood.of(*jax.tree.map(lambda x: x.sum(0, keepdims=True), pair[:2]))
    priors = jax.vmap(lambda z: log_prior(rule, z, capacity))(jnp.stack([parted, merged]))
    gain = pair.log_marginals.sum() - whole.log_marginals[0] + priors[0] - priors[1]
    log_ratio = jnp.where(splits, gain - log_proposal, log_proposal - gain)
    accepted = (jnp.log(coins[-3]) < log_ratio) & (~splits | (sizes.min() == 0))
    return jnp.where(accepted, jnp.where(splits, parted, merged), labels)
