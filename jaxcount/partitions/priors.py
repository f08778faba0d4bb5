"""Priors on the partitions of one group of items, as NumPyro distributions, with exact draws."""

import math
from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, random
from numpy.typing import ArrayLike
from numpyro.distributions import constraints

from jaxcount.arguments import whole_number
from jaxcount.counts.validation import is_traced
from jaxcount.distributions.overflow import raise_if
from jaxcount.distributions.parameters import FRACTION, Checked, Parameter, broadcast_shape
from jaxcount.distributions.whole_events import WholeEvent, WrappedPrior
from jaxcount.numerics.elementary import log
from jaxcount.numerics.special import log_rising
from jaxcount.partitions.label_draws import draw_labels
from jaxcount.partitions.label_vectors import (
    FirstAppearance,
    as_bounded_labels,
    as_ordered_labels,
    renumbered_in_jax,
    summarise,
)
from jaxcount.partitions.prediction_rules import PitmanYor, PredictionRule, Uniform
from jaxcount.runtime.promotion import usual_promotion_in_methods
from jaxcount.runtime.widening import jit_in_float64

_MOST_ITEMS = 2**30
_ONE_PARTITION = "A partition is one observation, so sample its labels outside the plate or mask."


class PartitionPrior(Checked, WholeEvent):
    """A distribution of ``size`` labels, numbered from 0 in order of first appearance.

    A subclass gives its `_rule`. All its parameters have the batch shape.
    """

    support = FirstAppearance()
    _remedy = _ONE_PARTITION

    def __init__(self, size: int, validate_args: bool | None, **parameters: Parameter) -> None:
        size = whole_number("size", size, minimum=1, maximum=_MOST_ITEMS)
        batch_shape = self._store_alike(validate_args, **parameters)
        super().__init__(batch_shape, (size,), validate_args=validate_args)

    @property
    def size(self) -> int:
        return self.event_shape[0]

    def _broadcast(self, batch_shape: tuple[int, ...]) -> None:
        for name in self.arg_constraints:
            setattr(self, name, jnp.broadcast_to(getattr(self, name), batch_shape))

    @property
    def _rule(self) -> PredictionRule:
        raise NotImplementedError

    def _check_normaliser(self) -> None:
        """Raise if the normaliser would take too long."""

    # These methods are for one prior and one partition. `_over_batch` maps them over batches.

    def _log_joint(self, labels: Array) -> Array:
        """The log density, less any normaliser that depends only on the size and the parameters."""
        return self._rule.log_joint(summarise(labels, self.size), self.size)

    def _log_density(self, labels: Array) -> Array:
        return self._log_joint(labels)

    def _log_later(self, firsts: Array, item: Array) -> Array:
        """For each label that the item might take, the change in the later items' log probability.

        ``firsts`` is the first of the other items with each label. The last label is always unused,
        and stands for a new cluster. For an exchangeable prior there is no change.
        """
        return jnp.zeros(self.size + 1, self._rule.concentration.dtype)

    def _predictive(self, labels: Array) -> Array:
        rule = self._rule
        num_items = len(labels)
        sizes = summarise(labels, num_items + 1).sizes
        num_clusters = (sizes > 0).sum()
        new_weight = rule.new_weight_function(self.size)(num_items, num_clusters)
        is_new = jnp.arange(len(sizes)) == num_clusters
        return jax.nn.softmax(log(jnp.where(is_new, new_weight, rule.old_weights(sizes))))

    def _conditional(self, labels: Array, item: Array) -> Array:
        rule = self._rule
        # A negative label leaves the item out of the summary.
        sizes, firsts = summarise(labels.at[item].set(-1), self.size + 1)
        log_later = self._log_later(firsts, item)
        log_new = rule.log_new_weight((sizes > 0).sum()) + log_later[-1]
        log_old = log(rule.old_weights(sizes).astype(log_later.dtype)) + log_later
        new_label = labels.max() + 1
        return jax.nn.softmax(log_old.at[new_label].set(log_new))

    def _all_labels(self, labels: ArrayLike) -> Array:
        """The labels of all the items, checked."""
        return as_ordered_labels(labels, range(self.size, self.size + 1), f"{self.size} labels")

    def _batched_log_joint(self, labels: Array) -> Array:
        return _over_batch(type(self)._log_joint, _LOG_DENSITY, labels, (), self)

    def log_prob(self, value: ArrayLike, intermediates: object = None) -> Array:
        """ln P(partition). Traced labels that are not in order of first appearance give −inf."""
        self._check_normaliser()
        labels = self._all_labels(value)
        log_density = _over_batch(type(self)._log_density, _LOG_DENSITY, labels, (), self)
        return self._counted_once(log_density, labels)

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        """Exact draws, in time linear in their number and ``size``."""
        self._check_normaliser()
        return _sample(self, key, tuple(sample_shape))

    def labelled(self, max_clusters: int) -> "LabelledPartition":
        """This prior for labels that index ``max_clusters`` sets of parameters, in any order.

        The K clusters take K of the labels at random, so the density is `log_prob` less the log of
        the number of ways. It sums to the probability that K ≤ ``max_clusters``.
        """
        return LabelledPartition(self, whole_number("max_clusters", max_clusters, minimum=1))

    def predictive(self, labels: ArrayLike) -> Array:
        """The probability of each label for the next item, given the labels of the first few.

        The probability of a new cluster follows those of the old ones. In a batch, zeros pad each
        result to the length of the longest. For traced labels, they pad it to the most clusters
        that there could be.
        """
        self._check_normaliser()
        checked = as_ordered_labels(labels, range(self.size), f"fewer than {self.size} labels")
        probabilities = _over_batch(type(self)._predictive, _PROBABILITIES, checked, (), self)
        return _without_padding(probabilities, labels)

    def conditional(self, labels: ArrayLike, item: int | Array) -> Array:
        """The probability of each label for one item, given all the others: its Gibbs conditional.

        The result is laid out as by `predictive`. If the item is alone in its cluster, its present
        label has probability 0, since staying alone counts as a new cluster.
        """
        if not is_traced(item):
            whole_number("item", item, minimum=0, maximum=self.size - 1)
        checked = self._all_labels(labels)
        probabilities = _over_batch(type(self)._conditional, _PROBABILITIES, checked, (item,), self)
        return _without_padding(probabilities, labels)


def _without_padding(probabilities: Array, labels: ArrayLike) -> Array:
    """The probabilities of the labels in use and of one new label, unless the labels are traced."""
    if is_traced(labels):
        return probabilities
    num_clusters = int(np.max(labels, initial=-1)) + 1
    return probabilities[..., : num_clusters + 1]


# The axes of a result of `_over_batch`, as in a signature of `jnp.vectorize`.
_LOG_DENSITY = "()"
_PROBABILITIES = "(k)"


@jit_in_float64(num_static=2)
def _over_batch(
    method: Callable[..., Array],
    result_axes: str,
    labels: Array,
    arguments: tuple[int | Array, ...],
    prior: PartitionPrior,
) -> Array:
    """Map ``method(prior, labels, *arguments)`` over the batch axes of the prior and the labels.

    Labels outside the support get a log density of −inf, or probabilities of NaN.
    """
    leaves, structure = jax.tree.flatten(prior)
    outside_support = -jnp.inf if result_axes == _LOG_DENSITY else jnp.nan

    def of_one(labels: Array, *leaves: Array) -> Array:
        one_prior = jax.tree.unflatten(structure, leaves)
        value = method(one_prior, labels.astype(jnp.int32), *arguments)
        return jnp.where(prior.support(labels), value, outside_support)

    broadcast_shape(prior=leaves[0].shape, labels=labels.shape[:-1])  # It raises a clearer error.
    argument_axes = ["(n)"] + ["()"] * len(leaves)
    signature = ",".join(argument_axes) + "->" + result_axes
    return jnp.vectorize(of_one, signature=signature)(labels, *leaves)


@partial(jax.jit, static_argnums=2)
def _sample(prior: PartitionPrior, key: Array, sample_shape: tuple[int, ...]) -> Array:
    def draws_of_one(prior: PartitionPrior, keys: Array) -> Array:
        return jax.vmap(partial(draw_labels, prior._rule, prior.size))(keys)

    # The batch shape comes from a leaf, which vmap may have stacked or sliced.
    batch_shape = jax.tree.leaves(prior)[0].shape
    keys = random.split(key, (math.prod(batch_shape), math.prod(sample_shape)))
    draws = jax.vmap(draws_of_one, out_axes=1)(jax.tree.map(jnp.ravel, prior), keys)
    return draws.reshape(*sample_shape, *batch_shape, prior.size)


@usual_promotion_in_methods
class LabelledPartition(WrappedPrior):
    """A prior over labels that index a fixed set of parameters. See `PartitionPrior.labelled`."""

    pytree_aux_fields = ("max_clusters",)
    _remedy = _ONE_PARTITION
    prior: PartitionPrior

    def __init__(self, prior: PartitionPrior, max_clusters: int) -> None:
        self.prior = prior
        self.max_clusters = max_clusters
        super().__init__(prior.batch_shape, prior.event_shape)

    @constraints.dependent_property(is_discrete=True, event_dim=1)
    def support(self) -> constraints.Constraint:
        return constraints.independent(constraints.integer_interval(0, self.max_clusters - 1), 1)

    def log_prob(self, value: ArrayLike, intermediates: object = None) -> Array:
        num_labels = self.max_clusters
        labels = as_bounded_labels(value, self.prior.size, num_labels)
        renumber = jnp.vectorize(
            partial(renumbered_in_jax, num_labels=num_labels), signature="(n)->(n)"
        )
        ordered = renumber(labels.astype(jnp.int32).clip(0, num_labels - 1))
        log_density = self.prior.log_prob(ordered)
        # K clusters can take their labels from M in M!/(M − K)! ways.
        num_clusters = (ordered.max(-1) + 1).astype(log_density.dtype)
        log_density -= log_rising(num_labels - num_clusters + 1, num_clusters)
        return self._counted_once(jnp.where(self.support(labels), log_density, -jnp.inf), labels)

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        """Exact draws. One that does not fit raises an error."""
        key, order_key = random.split(key)
        num_labels = self.max_clusters
        draws = self.prior.sample(key, sample_shape)
        # Each draw's clusters take their labels from a random permutation of all the labels.
        all_labels = np.arange(num_labels, dtype=np.int32)
        all_labels = np.broadcast_to(all_labels, (*draws.shape[:-1], num_labels))
        shuffled = random.permutation(order_key, all_labels, axis=-1, independent=True)
        raise_if(
            draws >= num_labels,
            f"A draw from the prior has more than max_clusters={num_labels} clusters: raise it.",
        )
        return jnp.take_along_axis(shuffled, draws, -1)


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
    def _rule(self) -> Uniform:
        return Uniform(self.concentration)

    def _log_later(self, firsts: Array, item: Array) -> Array:
        # If the item takes a label whose first other item comes later, it opens that cluster early.
        # Each item from the next one up to that first item then has one more cluster to pick from.
        opens = jnp.zeros(self.size, int).at[firsts].add(1, mode="drop")
        clusters_before = opens.cumsum() - opens
        costs = self._rule.cost_of_extra_cluster(clusters_before)
        costs_up_to = jnp.where(jnp.arange(self.size) > item, costs, 0).cumsum()
        return -costs_up_to[firsts.clip(max=self.size - 1)]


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
    def _rule(self) -> PitmanYor:
        return PitmanYor(self.concentration, self.discount)
