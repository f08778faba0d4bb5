"""The compiled steps of `PartitionGibbs`, at one capacity of labels.

The user's data, the clusters' parameters and their priors are pytrees of any structure. The data
have the items along a first axis, and the parameters have the labels there.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, random
from jax.flatten_util import ravel_pytree
from jax.ops import segment_sum
from numpyro.distributions import Distribution, biject_to
from numpyro.distributions.transforms import Transform

from jaxcount.distributions.overflow import raise_if
from jaxcount.numerics import splitmix
from jaxcount.numerics.slice_sampling import slice_step
from jaxcount.partitions import label_moves
from jaxcount.partitions.label_moves import Conjugate
from jaxcount.partitions.label_vectors import appearance_order, summarise
from jaxcount.partitions.prediction_rules import PredictionRule
from jaxcount.runtime.promotion import usual_promotion
from jaxcount.runtime.sharded import fori_loop

Tree = TypeVar("Tree")

# A coordinate's slice is this many times as wide as the range of a few draws from its prior.
_SLICE_WIDTH = 4.0
_DRAWS_FOR_WIDTH = 4
_RANGE_IF_INFINITE = 1e3


class PartitionState(NamedTuple):
    """Each item's label, and the parameters of every label, which are None with a marginal."""

    labels: Array
    parameters: Any


class Settings(NamedTuple):
    """The static part of a kernel."""

    function: Callable[..., Array]  # the user's log_marginal if conjugate, and else log_likelihood
    is_conjugate: bool
    capacity: int
    num_split_merges: int


def _is_distribution(node: object) -> bool:
    return isinstance(node, Distribution)


def map_priors(function: Callable[..., object], priors: object, *trees: object) -> object:
    """``jax.tree.map`` with each distribution as one leaf."""
    return jax.tree.map(function, priors, *trees, is_leaf=_is_distribution)


def draw_parameters(key: Array, priors: object, size: int) -> object:
    """Draw the parameters of ``size`` clusters from their priors."""
    leaves, structure = jax.tree.flatten(priors, _is_distribution)
    keys = jax.tree.unflatten(structure, random.split(key, len(leaves)))
    return map_priors(lambda prior, key: prior.sample(key, (size,)).astype(float), priors, keys)


def _take(tree: Tree, index: Array | int) -> Tree:
    return jax.tree.map(lambda leaf: leaf[index], tree)


def _item_log_likelihoods(settings: Settings, data: object, state: PartitionState) -> Array:
    return jax.vmap(settings.function)(_take(state.parameters, state.labels), data)


class _Coordinates:
    """One cluster's parameters as a flat vector of unconstrained coordinates."""

    def __init__(self, priors: object, example: object) -> None:
        """``example`` is one cluster's parameters, which give the shapes."""
        self._priors = priors
        self._transforms = map_priors(lambda prior: biject_to(prior.support), priors)
        _, self._unravel = ravel_pytree(self._unconstrained(example))

    def _map(
        self, function: Callable[[Distribution, Transform, Array], Array], tree: object
    ) -> object:
        return map_priors(function, self._priors, self._transforms, tree)

    def _unconstrained(self, parameters: object) -> object:
        return self._map(lambda prior, transform, value: transform.inv(value), parameters)

    def from_parameters(self, parameters: object) -> Array:
        vector, _ = ravel_pytree(self._unconstrained(parameters))
        return vector

    def to_parameters(self, vector: Array) -> object:
        return self._map(lambda prior, transform, value: transform(value), self._unravel(vector))

    def log_prior(self, vector: Array) -> Array:
        def log_density(prior: Distribution, transform: Transform, unconstrained: Array) -> Array:
            value = transform(unconstrained)
            log_prob = prior.log_prob(value).sum()
            return log_prob + transform.log_abs_det_jacobian(unconstrained, value).sum()

        return jax.tree.reduce(jnp.add, self._map(log_density, self._unravel(vector)))


def _move_parameters(
    key: Array, settings: Settings, priors: object, data: object, state: PartitionState
) -> object:
    """New parameters, by a slice step in each coordinate, for all clusters at once.

    An unused label gets a fresh draw from the prior.
    """
    labels = state.labels
    capacity = settings.capacity
    fresh_key, slice_key = random.split(key)
    coordinates = _Coordinates(priors, example=_take(state.parameters, 0))
    to_vectors = jax.vmap(coordinates.from_parameters)
    to_parameters = jax.vmap(coordinates.to_parameters)

    # A few further draws from the prior give the scale of each coordinate.
    fresh = draw_parameters(fresh_key, priors, capacity + _DRAWS_FOR_WIDTH)
    ranges = jnp.ptp(to_vectors(fresh)[capacity:], 0)
    widths = _SLICE_WIDTH * jnp.nan_to_num(ranges, posinf=_RANGE_IF_INFINITE)
    seed = splitmix.seed_of(slice_key)
    is_used = segment_sum(jnp.ones_like(labels), labels, capacity) > 0

    def move_coordinate(i: Array, vectors: Array) -> Array:
        def log_posteriors(values: Array) -> Array:
            moved = vectors.at[:, i].set(values)
            moved_state = PartitionState(labels, to_parameters(moved))
            by_item = _item_log_likelihoods(settings, data, moved_state)
            log_likelihoods = segment_sum(by_item, labels, capacity)
            return jnp.where(is_used, log_likelihoods + jax.vmap(coordinates.log_prior)(moved), 0)

        coordinate_seed = splitmix.branch(seed, i)
        values = slice_step(coordinate_seed, log_posteriors, vectors[:, i], width=widths[i])
        return vectors.at[:, i].set(values)

    def moved_if_used(moved: Array, drawn: Array) -> Array:
        return jax.vmap(jnp.where)(is_used, moved, drawn[:capacity])

    vectors = fori_loop(0, len(widths), move_coordinate, to_vectors(state.parameters))
    return jax.tree.map(moved_if_used, to_parameters(vectors), fresh)


@partial(jax.jit, static_argnums=0)
@usual_promotion
def move_labels(
    settings: Settings, rule: PredictionRule, data: object, key: Array, state: PartitionState
) -> tuple[Array, Array]:
    """The labels after any splits and merges and one sweep, and whether the capacity was too small.

    It was if some move could have needed a further label.
    """
    capacity = settings.capacity
    labels = state.labels
    size = len(labels)
    is_full = labels.max() >= capacity  # Traced labels come unchecked.
    seed_key, order_key = random.split(key)
    seed = splitmix.seed_of(seed_key)
    conjugate = Conjugate(settings.function, data)

    if settings.is_conjugate and settings.num_split_merges > 0 and size > 1:
        order = random.permutation(order_key, size)

        def propose(i: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
            labels, is_full = carry
            is_full |= summarise(labels, capacity).sizes.min() > 0
            move_seed = splitmix.branch(seed, i + 1)
            labels = label_moves.split_merge(move_seed, rule, labels, capacity, conjugate, order)
            return labels, is_full

        labels, is_full = fori_loop(0, settings.num_split_merges, propose, (labels, is_full))

    def under_each_label(item: Array) -> Array:
        return jax.vmap(settings.function, (0, None))(state.parameters, _take(data, item))

    likelihood = conjugate if settings.is_conjugate else under_each_label
    result = label_moves.sweep(splitmix.branch(seed, 0), rule, labels, capacity, likelihood)
    raise_if(
        result.failed,
        "The likelihood of an item was NaN, +inf, or -inf in every cluster, so its label cannot be "
        "drawn. Check the data and the function.",
    )
    # With a label for each item, every partition fits.
    return result.labels, (is_full | result.was_full) & (capacity < size)


@partial(jax.jit, static_argnums=0)
@usual_promotion
def log_likelihood(settings: Settings, data: object, state: PartitionState) -> Array:
    """The log likelihood of all the data or, if it is conjugate, their log marginal likelihood."""
    if settings.is_conjugate:
        clusters = Conjugate(settings.function, data).from_labels(state.labels, settings.capacity)
        return clusters.log_marginals.sum()
    return _item_log_likelihoods(settings, data, state).sum()


@partial(jax.jit, static_argnums=0)
@usual_promotion
def step(
    settings: Settings,
    rule: PredictionRule,
    priors: object,
    data: object,
    key: Array,
    state: PartitionState,
) -> tuple[tuple[PartitionState, dict[str, Any]], Array]:
    """The result of `PartitionGibbs.step`, and whether the capacity was too small."""
    label_key, parameter_key = random.split(key)
    if not settings.is_conjugate:
        parameters = _move_parameters(parameter_key, settings, priors, data, state)
        state = state._replace(parameters=parameters)
    labels, is_full = move_labels(settings, rule, data, label_key, state)

    # The clusters are renumbered in order of first appearance, and their parameters follow them.
    order, ranks = appearance_order(labels, settings.capacity)
    state = PartitionState(ranks[labels], _take(state.parameters, order))
    draw = {
        "labels": state.labels,
        "num_clusters": state.labels.max() + 1,
        "log_likelihood": log_likelihood(settings, data, state),
    }
    if not settings.is_conjugate:
        draw["parameters"] = state.parameters
    return (state, draw), is_full
