"""Gibbs sweeps and split-merge moves on the labels of a partition, under any likelihood.

Labels here lie below a fixed *capacity*, in any order. The moves leave invariant the posterior of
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
from jaxcount.partitions.label_vectors import summarise
from jaxcount.partitions.prediction_rules import PredictionRule, Uniform
from jaxcount.runtime.sharded import fori_loop, scan


class Clusters(NamedTuple):
    """What a likelihood needs of each cluster, along a first axis. Empty clusters hold zeros.

    Attributes:
        sizes: the number of items.
        sums: the sum of their sufficient statistics, as a pytree. Only a conjugate likelihood has
            this field and the next.
        log_marginals: the log marginal likelihood.
    """

    sizes: Array
    sums: Any = None
    log_marginals: Any = None


class Conjugate(NamedTuple):
    """The user's marginal likelihood of one cluster, and a pytree of the items' statistics."""

    log_marginal: Callable[[Array, Any], Array]
    statistics: Any

    def from_sums(self, sizes: Array, sums: object) -> Clusters:
        # The user's function need not accept a size of 0.
        log_marginals = jax.vmap(self.log_marginal)(sizes.clip(1).astype(float), sums)
        return Clusters(sizes, sums, jnp.where(sizes > 0, log_marginals, 0))

    def from_labels(self, labels: Array, capacity: int) -> Clusters:
        sums = jax.tree.map(lambda leaf: segment_sum(leaf, labels, capacity), self.statistics)
        return self.from_sums(summarise(labels, capacity).sizes, sums)

    def statistics_of(self, item: Array) -> object:
        return jax.tree.map(lambda leaf: leaf[item], self.statistics)

    def each_with(self, clusters: Clusters, item: Array) -> Clusters:
        """Every cluster as it would be if the item joined it."""
        sums = jax.tree.map(jnp.add, clusters.sums, self.statistics_of(item))
        return self.from_sums(clusters.sizes + 1, sums)

    def without(self, clusters: Clusters, label: Array, item: Array) -> Clusters:
        """The clusters after the item has left the one with this label."""
        size = clusters.sizes[label] - 1

        def subtract(sums: Array, statistic: Array) -> Array:
            # A cluster that is now empty gets exact zeros, whatever rounding has left in its sums.
            return jnp.where(size > 0, sums[label] - statistic, 0)[None]

        sums = jax.tree.map(subtract, clusters.sums, self.statistics_of(item))
        reduced = self.from_sums(size[None], sums)
        return jax.tree.map(lambda old, new: old.at[label].set(new[0]), clusters, reduced)


def _after_joining(clusters: Clusters, joined: Clusters, label: Array) -> Clusters:
    """The clusters after an item has taken this label, given their `Conjugate.each_with`."""
    return jax.tree.map(lambda old, new: old.at[label].set(new[label]), clusters, joined)


def _firsts_and_successors(labels: Array, capacity: int) -> tuple[Array, Array]:
    """The first item with each label, and for each item the next one with the same label.

    Where there is none, both hold the number of items.
    """
    items = jnp.arange(len(labels), dtype=jnp.int32)

    def visit(firsts: Array, item: Array) -> tuple[Array, Array]:
        label = labels[item]
        return firsts.at[label].set(item), firsts[label]

    return scan(visit, jnp.full(capacity, len(labels), jnp.int32), items, reverse=True)


def _later_costs(rule: Uniform, item: Array, firsts: Array, size: int) -> Array:
    """What the later items' log probability loses if this item takes each label.

    If it takes a label whose first other item comes later, it opens that cluster early. Each item
    from the next one up to that first item then has one more cluster to choose from. An unused
    label does the same to all later items. Only the uniform process has this cost.
    """
    num_open = (firsts < item).sum()
    last_affected = firsts.clip(item, size - 1)

    # The cost to one item depends on how many clusters it finds. That number starts at
    # ``num_open``, and rises as each pending cluster opens, which lowers the cost from there on.
    is_pending = (firsts > item) & (firsts < size)
    opens_earlier = is_pending & (firsts < firsts[:, None])
    num_before = num_open + opens_earlier.sum(1)
    savings = rule.cost_of_extra_cluster(num_before) - rule.cost_of_extra_cluster(num_before + 1)
    savings = jnp.where(is_pending, savings, 0)
    # At [k, l] is the number of items that label k affects and that follow label l's first.
    num_saving = (last_affected[:, None] - firsts).clip(0)

    full_costs = (last_affected - item) * rule.cost_of_extra_cluster(num_open)
    return full_costs - (num_saving * savings).sum(1)


class SweepResult(NamedTuple):
    labels: Array
    failed: Array  # whether some item's conditional was not a distribution
    was_full: Array  # whether some item found no unused label


class _SweepState(NamedTuple):
    clusters: Clusters
    firsts: Array  # the first item with each label, which only the uniform process needs
    failed: Array


class _Visit(NamedTuple):
    """What is known of an item before the sweep."""

    item: Array
    old_label: Array
    successor: Array
    coin: Array


def _new_cluster_weights(
    rule: PredictionRule, sizes: Array, num_clusters: Array, *, is_conjugate: bool
) -> Array:
    """The prior weight that each unused label gets, out of the weight of a new cluster."""
    capacity = len(sizes)
    weight = jnp.exp(rule.log_new_weight(num_clusters.clip(1)))
    if is_conjugate:
        # All unused labels are alike, so the first stands for them.
        return jnp.where(jnp.arange(capacity) == sizes.argmin(), weight, 0)
    # Each has parameters of its own, and they share the weight, as in Neal's (2000) algorithm 8.
    return weight / (capacity - num_clusters).clip(1)


def sweep(
    seed: Array,
    rule: PredictionRule,
    labels: Array,
    capacity: int,
    likelihood: Conjugate | Callable[[Array], Array],
) -> SweepResult:
    """Draw each item's label in turn, given all the others.

    A likelihood that is not conjugate maps an item's index to its log likelihood under each label.
    """
    size = len(labels)
    is_conjugate = isinstance(likelihood, Conjugate)

    def redraw(state: _SweepState, visit: _Visit) -> tuple[_SweepState, tuple[Array, Array]]:
        item = visit.item

        # The item leaves its cluster, and each label gets a log likelihood for it.
        if isinstance(likelihood, Conjugate):
            others = likelihood.without(state.clusters, visit.old_label, item)
            joined = likelihood.each_with(others, item)
            log_factors = joined.log_marginals - others.log_marginals
        else:
            others = Clusters(state.clusters.sizes.at[visit.old_label].add(-1))
            log_factors = likelihood(item)

        # The prior treats the item as the last one, which needs a correction if order matters.
        sizes = others.sizes
        num_clusters = (sizes > 0).sum()
        new_weights = _new_cluster_weights(rule, sizes, num_clusters, is_conjugate=is_conjugate)
        firsts = state.firsts
        if isinstance(rule, Uniform):
            firsts = jnp.where(firsts == item, visit.successor, firsts)
            log_factors -= _later_costs(rule, item, firsts, size)
        prior_weights = jnp.where(sizes > 0, rule.old_weights(sizes), new_weights)

        # If the weights are NaN or all zero, the item keeps its label and the failure is reported.
        cumulative = (prior_weights * jnp.exp(log_factors - log_factors.max())).cumsum()
        is_valid = cumulative[-1] > 0
        drawn = (cumulative < visit.coin * cumulative[-1]).sum(dtype=jnp.int32)
        label = jnp.where(is_valid, drawn, visit.old_label)

        if is_conjugate:
            clusters = _after_joining(others, joined, label)
        else:
            clusters = Clusters(sizes.at[label].add(1))
        new_state = _SweepState(clusters, firsts.at[label].min(item), state.failed | ~is_valid)
        return new_state, (label, num_clusters)

    firsts, successors = _firsts_and_successors(labels, capacity)
    if isinstance(likelihood, Conjugate):
        clusters = likelihood.from_labels(labels, capacity)
    else:
        clusters = Clusters(summarise(labels, capacity).sizes)
    start = _SweepState(clusters, firsts, failed=jnp.bool_(False))
    items = jnp.arange(size, dtype=jnp.int32)
    visits = _Visit(items, labels, successors, coin=splitmix.uniform(seed, (size,)))
    end, (labels, num_other_clusters) = scan(redraw, start, visits)
    return SweepResult(labels, end.failed, was_full=num_other_clusters.max() == capacity)


def log_prior(rule: PredictionRule, labels: Array, capacity: int) -> Array:
    """The partition's log probability, up to a constant for the generalized prior."""
    return rule.log_joint(summarise(labels, capacity), len(labels))


class _Split(NamedTuple):
    """Two clusters, as the items are allocated to them one at a time."""

    pair: Clusters
    labels: Array  # of all items
    log_proposal: Array  # the log probability of the allocations so far


def split_merge(
    seed: Array,
    rule: PredictionRule,
    labels: Array,
    capacity: int,
    likelihood: Conjugate,
    order: Array,
) -> Array:
    """The labels after one sequentially allocated split or merge (Dahl, 2003).

    Two random items are the *anchors*. If they share a cluster, the move proposes to split it,
    by allocating its other items in this ``order``. If not, it proposes to merge their clusters.
    """
    size = len(labels)
    # There is one uniform for each item, and three for the move as a whole.
    coins = splitmix.uniform(seed, (size + 3,))
    first_coin = coins[-1]
    second_coin = coins[-2]
    acceptance_coin = coins[-3]

    first = (first_coin * size).astype(jnp.int32)
    second = (first + 1 + (second_coin * (size - 1)).astype(jnp.int32)) % size
    anchors = jnp.stack([first, second])
    first_label = labels[first]
    second_label = labels[second]
    is_split = first_label == second_label

    # A split gives the second anchor the first unused label.
    sizes = summarise(labels, capacity).sizes
    pair_labels = jnp.stack([first_label, jnp.where(is_split, sizes.argmin(), second_label)])
    pair_labels = pair_labels.astype(jnp.int32)
    is_involved = (labels == first_label) | (labels == second_label)
    needs_allocation = is_involved.at[anchors].set(False)
    to_allocate = order[jnp.flatnonzero(needs_allocation[order], size=size)]

    # A split draws each item's side. A merge keeps each on its present side, to find the
    # probability of the split that would undo it.
    def allocate(i: Array, split: _Split) -> _Split:
        item = to_allocate[i]
        pair = split.pair
        joined = likelihood.each_with(pair, item)
        log_odds = jnp.log(rule.old_weights(pair.sizes)) + joined.log_marginals - pair.log_marginals
        log_probabilities = jax.nn.log_softmax(log_odds)
        drawn_side = jnp.log(coins[item]) < log_probabilities[1]
        present_side = labels[item] == pair_labels[1]
        side = jnp.where(is_split, drawn_side, present_side).astype(jnp.int32)
        return _Split(
            pair=_after_joining(pair, joined, side),
            labels=split.labels.at[item].set(pair_labels[side]),
            log_proposal=split.log_proposal + log_probabilities[side],
        )

    only_anchors = _Split(
        pair=likelihood.from_sums(jnp.ones(2, jnp.int32), likelihood.statistics_of(anchors)),
        labels=labels.at[anchors].set(pair_labels),
        log_proposal=jnp.zeros(()),
    )
    split = fori_loop(0, needs_allocation.sum(), allocate, only_anchors)

    merged_labels = jnp.where(is_involved, pair_labels[0], labels)
    merged_size, merged_sums = jax.tree.map(
        lambda leaf: leaf.sum(0, keepdims=True), (split.pair.sizes, split.pair.sums)
    )
    merged = likelihood.from_sums(merged_size, merged_sums)

    # This is the log posterior of the split partition, less that of the merged one.
    both = jnp.stack([split.labels, merged_labels])
    log_priors = jax.vmap(lambda candidate: log_prior(rule, candidate, capacity))(both)
    log_likelihood_gain = split.pair.log_marginals.sum() - merged.log_marginals[0]
    gain = log_likelihood_gain + log_priors[0] - log_priors[1]

    # A merge is proposed with probability 1, so only the split's probability enters the ratio.
    log_ratio = jnp.where(is_split, gain - split.log_proposal, split.log_proposal - gain)
    fits = ~is_split | (sizes.min() == 0)
    is_accepted = (jnp.log(acceptance_coin) < log_ratio) & fits
    proposal = jnp.where(is_split, split.labels, merged_labels)
    return jnp.where(is_accepted, proposal, labels)
