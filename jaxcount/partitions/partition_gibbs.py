"""A sampler for a latent partition under the user's own likelihood."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, random
from jax.flatten_util import ravel_pytree
from jax.ops import segment_sum
from numpyro.distributions import Distribution, biject_to

from jaxcount.arguments import whole_number
from jaxcount.counts.prepared import is_sparse
from jaxcount.counts.validation import is_traced
from jaxcount.distributions.overflow import raise_if
from jaxcount.distributions.running_model import running_gibbs_half
from jaxcount.numerics import splitmix
from jaxcount.numerics.slice_sampling import slice_step
from jaxcount.partitions import label_moves
from jaxcount.partitions.label_moves import Conjugate
from jaxcount.partitions.label_vectors import appearance_order, summary
from jaxcount.partitions.labelled import LabelledPartition, checked_labels
from jaxcount.partitions.prediction_rules import PredictionRule
from jaxcount.partitions.priors import PartitionPrior, each
from jaxcount.runtime.promotion import usual_promotion, usual_promotion_in_methods
from jaxcount.runtime.sharded import fori_loop, varying_like

_USUAL_CAPACITY = 64
_STARTING_CLUSTERS = 10
_SLICE_WIDTH, _DRAWS_FOR_WIDTH = 4.0, 4  # The width is in ranges of that many prior draws.


class PartitionState(NamedTuple):
    labels: Array
    parameters: Any


class _Settings(NamedTuple):
    """The static part of a kernel."""

    function: Callable[..., Array]
    is_conjugate: bool
    capacity: int
    num_split_merges: int


def _map_priors(function: Callable[..., Any], priors: Any, *trees: Any) -> Any:
    return jax.tree.map(function, priors, *trees, is_leaf=lambda x: isinstance(x, Distribution))


def _draw_parameters(key: Array, priors: Any, shape: tuple[int, ...]) -> Any:
    structure: Any = jax.tree.structure(priors, lambda x: isinstance(x, Distribution))
    keys = structure.unflatten(random.split(key, structure.num_leaves))
    return _map_priors(lambda prior, key: prior.sample(key, shape).astype(float), priors, keys)


def _item_log_likelihoods(settings: _Settings, data: Any, labels: Array, parameters: Any) -> Array:
    return jax.vmap(settings.function)(jax.tree.map(lambda x: x[labels], parameters), data)


def _move_parameters(
    key: Array, settings: _Settings, priors: Any, data: Any, state: PartitionState
) -> Any:
    """Slice steps in each unconstrained coordinate, for all clusters at once.

    An empty cluster gets a fresh draw from the prior.
    """
    transforms = _map_priors(lambda prior: biject_to(prior.support), priors)

    def unconstrained(values: Any) -> Any:
        return _map_priors(lambda _, transform, x: transform.inv(x), priors, transforms, values)

    def constrained(flat: Array) -> Any:
        return _map_priors(lambda _, transform, x: transform(x), priors, transforms, unravel(flat))

    def log_prior(flat: Array) -> Array:
        def term(prior: Distribution, transform: Any, free: Array) -> Array:
            value = transform(free)
            return prior.log_prob(value).sum() + transform.log_abs_det_jacobian(free, value).sum()

        return jax.tree.reduce(jnp.add, _map_priors(term, priors, transforms, unravel(flat)))

    (fresh_key, slice_key) = random.split(key)
    (labels, parameters) = state
    unravel = ravel_pytree(unconstrained(jax.tree.map(lambda x: x[0], parameters)))[1]
    flatten = jax.vmap(lambda values: ravel_pytree(unconstrained(values))[0])
    fresh = _draw_parameters(fresh_key, priors, (settings.capacity + _DRAWS_FOR_WIDTH,))
    ranges = jnp.ptp(flatten(fresh)[settings.capacity :], 0)
    widths = _SLICE_WIDTH * jnp.nan_to_num(ranges, posinf=1e3)
    seed = splitmix.seed_of(slice_key)
    used = segment_sum(jnp.ones_like(labels), labels, settings.capacity) > 0

    def move(i: Array, flat: Array) -> Array:
        def log_density(x: Array) -> Array:
            moved = flat.at[:, i].set(x)
            items = _item_log_likelihoods(settings, data, labels, jax.vmap(constrained)(moved))
            value = segment_sum(items, labels, settings.capacity) + jax.vmap(log_prior)(moved)
            return jnp.where(used, value, 0)

        x = slice_step(splitmix.branch(seed, i), log_density, flat[:, i], width=widths[i])
        return flat.at[:, i].set(x)

    moved = jax.vmap(constrained)(fori_loop(0, len(widths), move, flatten(parameters)))
    return jax.tree.map(
        lambda own, new: jax.vmap(jnp.where)(used, own, new[: settings.capacity]), moved, fresh
    )


@partial(jax.jit, static_argnums=0)
@usual_promotion
def _move_labels(
    settings: _Settings, rule: PredictionRule, data: Any, key: Array, state: PartitionState
) -> tuple[Array, Array]:
    """The new labels, and whether the capacity stood in the way of any move."""
    (function, is_conjugate, capacity, num_split_merges) = settings
    labels = state.labels
    is_full = labels.max() >= capacity
    seed_key, order_key = random.split(key)
    seed = splitmix.seed_of(seed_key)
    conjugate = Conjugate(function, data)

    def under_each_label(index: Array) -> Array:
        item = jax.tree.map(lambda x: x[index], data)
        return jax.vmap(function, (0, None))(state.parameters, item)

    if is_conjugate and num_split_merges and len(labels) > 1:
        order = random.permutation(order_key, len(labels))

        def propose(i: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
            labels, is_full = carry
            is_full |= summary(labels, capacity)[0].min() > 0
            own_seed = splitmix.branch(seed, i + 1)
            labels = label_moves.split_merge(own_seed, rule, labels, capacity, conjugate, order)
            return labels, is_full

        labels, is_full = fori_loop(0, num_split_merges, propose, (labels, is_full))
    likelihood = conjugate if is_conjugate else under_each_label
    labels, failed, was_full = label_moves.sweep(
        splitmix.branch(seed, 0), rule, labels, capacity, likelihood
    )
    raise_if(
        failed,
        "The likelihood of an item was NaN, +inf, or -inf in every cluster, so its label cannot be "
        "drawn. Check the data and the function.",
    )
    return labels, (is_full | was_full) & (capacity < len(labels))


@partial(jax.jit, static_argnums=0)
@usual_promotion
def _log_likelihood(settings: _Settings, data: Any, state: PartitionState) -> Array:
    if settings.is_conjugate:
        clusters = Conjugate(settings.function, data).clusters(state.labels, settings.capacity)
        return clusters.log_marginals.sum()
    return _item_log_likelihoods(settings, data, *state).sum()


@partial(jax.jit, static_argnums=0)
@usual_promotion
def _step(
    settings: _Settings,
    rule: PredictionRule,
    priors: Any,
    data: Any,
    key: Array,
    state: PartitionState,
) -> tuple[tuple[PartitionState, dict[str, Any]], Array]:
    label_key, parameter_key = random.split(key)
    if not settings.is_conjugate:
        parameters = _move_parameters(parameter_key, settings, priors, data, state)
        state = state._replace(parameters=parameters)
    labels, is_full = _move_labels(settings, rule, data, label_key, state)
    order, ranks = appearance_order(labels, settings.capacity)
    state = PartitionState(ranks[labels], jax.tree.map(lambda x: x[order], state.parameters))
    draw = {
        "labels": state.labels,
        "num_clusters": state.labels.max() + 1,
        "log_likelihood": _log_likelihood(settings, data, state),
    }
    if not settings.is_conjugate:
        draw["parameters"] = state.parameters
    return (state, draw), is_full


def _with_capacity(state: PartitionState, capacity: int) -> PartitionState:
    """The state with more unused labels. A step draws their parameters before it reads them."""
    rows = np.arange(capacity)
    parameters = jax.tree.map(lambda x: jnp.take(x, rows, 0, mode="clip"), state.parameters)
    return state._replace(parameters=parameters)


def _as_items(data: Any, size: int, *, as_floats: bool) -> Any:
    """The data as a pytree of arrays with one entry for each item. A list is one array."""

    def checked(leaf: Any) -> Array:
        if is_sparse(leaf):
            raise TypeError(
                "Your function gets one item at a time as an array, so data must be dense, not "
                f"{type(leaf).__name__}. For the rows of a large count matrix, use Clustering."
            )
        if isinstance(leaf, list) and len(set(map(np.shape, leaf))) > 1:
            raise ValueError("A list is read as one array. Give several arrays as a tuple.")
        if not is_traced(leaf) and not np.isfinite(values := np.asarray(leaf, float)).all():
            item = np.argwhere(~np.isfinite(np.atleast_1d(values)))[0, 0]
            raise ValueError(f"Item {item} of data has a NaN or an infinite value.")
        array = jnp.asarray(leaf if is_traced(leaf) else np.asarray(leaf))
        if array.shape[:1] != (size,):
            raise ValueError(
                f"The prior has size={size}, so each array of data needs that length along its "
                f"first axis, but one has shape {array.shape}."
            )
        return array.astype(float) if as_floats else array

    return jax.tree.map(checked, data, is_leaf=lambda x: isinstance(x, list) or is_sparse(x))


@usual_promotion_in_methods
class PartitionGibbs:
    """A Gibbs sampler for the partition of a mixture model with your own likelihood.

    Give either ``log_marginal``, or ``log_likelihood`` and ``parameters``. The methods are pure
    functions, which work under ``jit``, ``vmap``, ``lax.scan`` and ``shard_map``, and need
    ``jax_enable_x64``. The prior and the data may be traced.

    Args:
        prior: any of the priors on partitions, or its ``labelled`` form.
        data: an array, or a tuple or dict of arrays, with the items along the first axis. With
            ``log_marginal``, it holds each item's sufficient statistics.
        log_marginal: ``f(size, sums)``, the log marginal likelihood of one cluster, from its number
            of items and the sum of their ``data``. Each step then also tries splits and merges.
        log_likelihood: ``f(parameters, item)``, the log density of one item in one cluster.
        parameters: the prior of one cluster's parameters, as a continuous NumPyro distribution or a
            tuple or dict of them. `step` moves each coordinate by slice sampling.
        max_clusters: the capacity at the start: that of a ``labelled`` prior, or by default 64. A
            step that fills it is made again with twice as much. Where it cannot grow, which is
            under ``jit``, ``vmap`` or ``lax.scan`` and with a ``labelled`` prior, that step raises.
        num_split_merges: the proposals in each step, with ``log_marginal``.

    Examples:
        >>> from jaxcount import ChineseRestaurantProcess
        >>> def log_marginal(size, total):  # of N(mean, 1) items, whose mean is N(0, 10²)
        ...     return (total**2 / (size + 0.01) - jnp.log1p(100 * size)) / 2
        >>> with jax.enable_x64(True):
        ...     prior = ChineseRestaurantProcess(0.01, size=4)
        ...     kernel = PartitionGibbs(prior, [-9.0, 8.1, -9.2, 8.0], log_marginal=log_marginal)
        ...     keys = jax.random.split(jax.random.key(0), 21)
        ...     state = kernel.init(keys[0])
        ...     state, draws = jax.lax.scan(lambda s, key: kernel.step(key, s), state, keys[1:])
        >>> state.labels.tolist()
        [0, 1, 0, 1]

    References:
        Neal (2000). Markov chain sampling methods for Dirichlet process mixture models. JCGS 9.

        Dahl (2003). An improved merge-split sampler for conjugate Dirichlet process mixture models.
    """

    def __init__(
        self,
        prior: PartitionPrior | LabelledPartition,
        data: Any,
        *,
        log_marginal: Callable[[Array, Any], Array] | None = None,
        log_likelihood: Callable[[Any, Any], Array] | None = None,
        parameters: Any = None,
        max_clusters: int | None = None,
        num_split_merges: int = 3,
    ) -> None:
        splitmix.require_x64()
        self._is_labelled = isinstance(prior, LabelledPartition)
        if isinstance(prior, LabelledPartition):
            if max_clusters not in (None, prior.max_clusters):
                raise ValueError(f"The prior has {prior.max_clusters} labels, not {max_clusters}.")
            prior, max_clusters = prior.prior, prior.max_clusters
        if not isinstance(prior, PartitionPrior):
            raise TypeError(f"prior must be a prior on partitions, not {type(prior).__name__}.")
        if jnp.ndim(jax.tree.leaves(prior)[0]):
            raise ValueError("prior must be one prior, and not a batch. Use jax.vmap for several.")
        function = log_marginal or log_likelihood
        if function is None or (log_marginal and (log_likelihood or parameters is not None)):
            raise TypeError("Give either log_marginal, or log_likelihood and parameters.")
        capacity = min(prior.size, _USUAL_CAPACITY) if max_clusters is None else max_clusters
        self._settings = _Settings(
            function,
            log_marginal is not None,
            whole_number("max_clusters", capacity, minimum=1),
            whole_number("num_split_merges", num_split_merges, minimum=0),
        )
        self._prior = prior
        self._rule = jax.tree.map(lambda x: x.astype(float), prior._weights)
        self._size = prior.size
        self._priors = _map_priors(_checked_prior, parameters)
        self._data = _as_items(data, prior.size, as_floats=log_marginal is not None)

    def _settings_for(self, labels: Any, parameters: Any) -> _Settings:
        """The settings at the capacity to which a state has grown."""
        capacity = self._settings.capacity
        if self._is_labelled:
            return self._settings
        if parameters is not None:
            lengths = [len(leaf) for leaf in jax.tree.leaves(parameters) if np.ndim(leaf)]
            capacity = max([capacity, *lengths])
        elif not is_traced(labels):
            largest = np.max(np.asarray(labels), initial=0)
            while capacity <= largest and capacity < self._size:
                capacity = min(2 * capacity, self._size)
        return self._settings._replace(capacity=capacity)

    def _too_many(self, capacity: int) -> str:
        if self._is_labelled:
            remedy = "Give prior.labelled a larger max_clusters."
        else:
            remedy = (
                "It cannot grow under jit, vmap or lax.scan. Give a larger max_clusters, up to "
                f"{self._size}, or make the steps in a Python loop."
            )
        return f"The partition needs room for more than max_clusters={capacity} clusters. {remedy}"

    def _with_room(
        self, move: Callable[[_Settings, PartitionState], tuple[Any, Array]], state: PartitionState
    ) -> Any:
        """The result of a move, at a capacity that does not stand in its way."""
        settings = self._settings_for(*state)
        result, is_full = move(settings, state)
        while not self._is_labelled and not is_traced(is_full) and is_full:
            settings = settings._replace(capacity=min(2 * settings.capacity, self._size))
            result, is_full = move(settings, _with_capacity(state, settings.capacity))
        if settings.capacity < self._size:
            raise_if(is_full, self._too_many(settings.capacity))
        return result

    def _state(self, labels: Any, parameters: Any) -> PartitionState:
        """The state, after checking its shapes and that the user's function returns one number."""
        parameters = jax.tree.map(jnp.asarray, parameters)
        function, is_conjugate, capacity, _ = self._settings_for(labels, parameters)
        labels = checked_labels(labels, self._size, capacity).astype(jnp.int32)
        if is_conjugate != (parameters is None):
            raise TypeError("log_likelihood needs the clusters' parameters, and log_marginal none.")
        for leaf in jax.tree.leaves(parameters):
            if leaf.shape[:1] != (capacity,):
                raise ValueError(
                    f"Each parameter needs a first axis of max_clusters={capacity}, but one has "
                    f"shape {leaf.shape}."
                )
        own, item = jax.tree.map(lambda x: x[0], (parameters, self._data))
        value = jax.eval_shape(function, jnp.ones(()) if is_conjugate else own, item)
        if value.shape:
            name = "log_marginal" if is_conjugate else "log_likelihood"
            raise ValueError(f"{name} must return one number, not shape {value.shape}. Sum it.")
        return PartitionState(labels, parameters)

    def _check_priors(self) -> None:
        if not self._settings.is_conjugate and self._priors is None:
            raise TypeError("init and step need parameters=, the prior of a cluster's parameters.")

    def init(self, key: Array, labels: Any = None, parameters: Any = None) -> PartitionState:
        """A state with the fields ``labels`` and ``parameters``.

        By default the items start in up to ten random clusters, and the parameters come from their
        prior. Given parameters have a first axis with one entry for each label of the capacity.
        """
        self._check_priors()
        label_key, key = random.split(key)
        capacity = self._settings.capacity
        if labels is None:
            most = min(_STARTING_CLUSTERS, (capacity + 1) // 2)
            labels = random.randint(label_key, (self._size,), 0, most)
        if parameters is None:
            capacity = self._settings_for(labels, None).capacity
            parameters = _draw_parameters(key, self._priors, (capacity,))
        state = self._state(labels, parameters)
        return varying_like(state, (key, state, self._data, self._rule))

    def step(self, key: Array, state: PartitionState) -> tuple[PartitionState, dict[str, Any]]:
        """One sweep, which returns the new state and a draw.

        The draw has ``labels``, in order of first appearance, ``num_clusters``, ``log_likelihood``
        and any ``parameters``. Those past the last cluster are from their prior, and their number
        grows with the capacity.
        """
        self._check_priors()

        def move(settings: _Settings, state: PartitionState) -> tuple[Any, Array]:
            return _step(settings, self._rule, self._priors, self._data, key, state)

        return self._with_room(move, PartitionState(*state))

    def update_labels(self, key: Array, labels: Any, parameters: Any = None) -> Array:
        """One sweep over the labels alone, as the Gibbs half of NumPyro's ``HMCGibbs``.

        With ``log_likelihood``, ``parameters`` holds those of every label along a first axis. The
        labels keep indexing them, so the kernel and the model must both use ``prior.labelled``.
        With ``log_marginal``, the result is in order of first appearance.
        """
        state = self._state(labels, parameters)
        if parameters is not None and not self._is_labelled:
            raise ValueError(
                "Labels that index parameters come in any order, so give this kernel and the "
                "model's site prior.labelled(max_clusters), and not the prior itself."
            )

        def move(settings: _Settings, state: PartitionState) -> tuple[Any, Array]:
            labels, is_full = _move_labels(settings, self._rule, self._data, key, state)
            if parameters is None:
                labels = appearance_order(labels, settings.capacity)[1][labels]
            return labels, is_full

        new = self._with_room(move, state)
        self._check_against_model(labels, new, state.parameters)
        return new

    def _check_against_model(self, old: Any, new: Array, parameters: Any) -> None:
        half = running_gibbs_half()
        # With further Gibbs sites, the caller may already have moved some of them.
        if half is None or [site is old for site in half.sites.values()] != [True]:
            return
        (name,) = half.sites
        capacity = self._settings.capacity

        def log_conditional(sites: dict[str, Array]) -> Array:
            state = PartitionState(sites[name].astype(jnp.int32), parameters)
            if self._is_labelled:
                value = self._prior.labelled(capacity).log_prob(state.labels)
            else:
                value = each(type(self._prior)._log_joint, "", state.labels, (), self._prior)
            return value + _log_likelihood(self._settings_for(*state), self._data, state)

        remedy = "Give PartitionGibbs the prior and the likelihood that the model has."
        half.check({name: new}, log_conditional, remedy)

    def log_likelihood(self, labels: Any, parameters: Any = None) -> Array:
        """The log likelihood of all the data, for ``numpyro.factor``."""
        state = self._state(labels, parameters)
        settings = self._settings_for(labels, state.parameters)
        if settings.capacity < self._size:
            raise_if(state.labels >= settings.capacity, self._too_many(settings.capacity))
        return _log_likelihood(settings, self._data, state)


def _checked_prior(prior: Any) -> Distribution:
    if not isinstance(prior, Distribution) or prior.support.is_discrete:
        raise TypeError(
            "parameters must hold continuous NumPyro distributions, not "
            f"{type(prior).__name__}. For other updates, call update_labels in a loop of your own."
        )
    return prior
