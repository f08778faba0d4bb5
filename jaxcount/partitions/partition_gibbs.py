"""A sampler for a latent partition under the user's own likelihood."""

from collections.abc import Callable
from contextlib import nullcontext
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, random
from numpy.typing import ArrayLike
from numpyro.distributions import Distribution

from jaxcount.arguments import whole_number
from jaxcount.counts.prepared import is_sparse
from jaxcount.counts.validation import is_traced
from jaxcount.distributions.overflow import raise_if
from jaxcount.distributions.running_model import running_gibbs_half
from jaxcount.numerics import splitmix
from jaxcount.partitions import mixture_steps
from jaxcount.partitions.label_vectors import as_bounded_labels, renumbered_in_jax
from jaxcount.partitions.mixture_steps import PartitionState, Settings, draw_parameters, map_priors
from jaxcount.partitions.priors import LabelledPartition, PartitionPrior
from jaxcount.runtime.placement import placed
from jaxcount.runtime.promotion import usual_promotion_in_methods
from jaxcount.runtime.sharded import varying_like

Result = TypeVar("Result")

_USUAL_CAPACITY = 64
_STARTING_CLUSTERS = 10


def _checked_prior(prior: object) -> Distribution:
    if not isinstance(prior, Distribution) or prior.support.is_discrete:
        raise TypeError(
            "parameters must hold continuous NumPyro distributions, not "
            f"{type(prior).__name__}. For other updates, call update_labels in a loop of your own."
        )
    return prior


def _checked_array(leaf: ArrayLike, size: int) -> Array:
    """One array of the data, which must be dense and finite, with one entry for each item."""
    if is_sparse(leaf):
        raise TypeError(
            "Your function gets one item at a time as an array, so data must be dense, not "
            f"{type(leaf).__name__}. For the rows of a large count matrix, use Clustering."
        )
    if isinstance(leaf, list) and len(set(map(np.shape, leaf))) > 1:
        raise ValueError("A list is read as one array. Give several arrays as a tuple.")
    if not is_traced(leaf):
        is_finite = np.isfinite(np.atleast_1d(np.asarray(leaf, float)))
        if not is_finite.all():
            item = np.argwhere(~is_finite)[0, 0]
            raise ValueError(f"Item {item} of data has a NaN or an infinite value.")
        leaf = np.asarray(leaf)
    array = jnp.asarray(leaf)
    if array.shape[:1] != (size,):
        raise ValueError(
            f"The prior has size={size}, so each array of data needs that length along its "
            f"first axis, but one has shape {array.shape}."
        )
    return array


def _checked_data(data: object, size: int, *, as_floats: bool) -> object:
    """The data as a pytree of arrays with one entry for each item. A list is one array."""

    def is_one_array(node: object) -> bool:
        return isinstance(node, list) or is_sparse(node)

    def convert(leaf: ArrayLike) -> Array:
        array = _checked_array(leaf, size)
        return array.astype(float) if as_floats else array

    return jax.tree.map(convert, data, is_leaf=is_one_array)


def _with_capacity(state: PartitionState, capacity: int) -> PartitionState:
    """The state with more unused labels.

    They get copies of the last label's parameters, which a step replaces before it reads them.
    """
    labels = np.arange(capacity)
    parameters = jax.tree.map(lambda leaf: jnp.take(leaf, labels, 0, mode="clip"), state.parameters)
    return state._replace(parameters=parameters)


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
        data: object,
        *,
        log_marginal: Callable[[Array, Any], Array] | None = None,
        log_likelihood: Callable[[Any, Any], Array] | None = None,
        parameters: object = None,
        max_clusters: int | None = None,
        num_split_merges: int = 3,
    ) -> None:
        splitmix.require_x64()
        self._is_labelled = isinstance(prior, LabelledPartition)
        if isinstance(prior, LabelledPartition):
            if max_clusters not in (None, prior.max_clusters):
                raise ValueError(f"The prior has {prior.max_clusters} labels, not {max_clusters}.")
            max_clusters = prior.max_clusters
            prior = prior.prior
        if not isinstance(prior, PartitionPrior):
            raise TypeError(f"prior must be a prior on partitions, not {type(prior).__name__}.")
        if jnp.ndim(jax.tree.leaves(prior)[0]):
            raise ValueError("prior must be one prior, and not a batch. Use jax.vmap for several.")

        is_conjugate = log_marginal is not None
        function = log_marginal if is_conjugate else log_likelihood
        has_likelihood_part = log_likelihood is not None or parameters is not None
        if function is None or (is_conjugate and has_likelihood_part):
            raise TypeError("Give either log_marginal, or log_likelihood and parameters.")
        if max_clusters is None:
            max_clusters = min(prior.size, _USUAL_CAPACITY)
        self._settings = Settings(
            function=function,
            is_conjugate=is_conjugate,
            capacity=whole_number("max_clusters", max_clusters, minimum=1),
            num_split_merges=whole_number("num_split_merges", num_split_merges, minimum=0),
        )
        self._prior = prior
        self._rule = jax.tree.map(lambda leaf: leaf.astype(float), prior._rule)
        self._size = prior.size
        self._parameter_priors = map_priors(_checked_prior, parameters)
        self._data = _checked_data(data, prior.size, as_floats=is_conjugate)

    def _doubled(self, capacity: int) -> int:
        return min(2 * capacity, self._size)

    def _settings_for(self, labels: ArrayLike, parameters: object) -> Settings:
        """The settings at the capacity to which a state has grown.

        The parameters show that capacity by their length. Without them, it is the first that holds
        all the labels.
        """
        if self._is_labelled:
            return self._settings
        capacity = self._settings.capacity
        if parameters is not None:
            lengths = [len(leaf) for leaf in jax.tree.leaves(parameters) if np.ndim(leaf)]
            capacity = max([capacity, *lengths])
        elif not is_traced(labels):
            largest = np.max(np.asarray(labels), initial=0)
            while capacity <= largest and capacity < self._size:
                capacity = self._doubled(capacity)
        return self._settings._replace(capacity=capacity)

    def _refuse_if_full(self, is_full: Array, capacity: int) -> None:
        if capacity >= self._size:  # Every partition fits.
            return
        if self._is_labelled:
            remedy = "Give prior.labelled a larger max_clusters."
        else:
            remedy = (
                "It cannot grow under jit, vmap or lax.scan. Give a larger max_clusters, up to "
                f"{self._size}, or make the steps in a Python loop."
            )
        raise_if(
            is_full,
            f"The partition needs room for more than max_clusters={capacity} clusters. {remedy}",
        )

    def _with_enough_capacity(
        self,
        move: Callable[[Settings, PartitionState], tuple[Result, Array]],
        state: PartitionState,
    ) -> Result:
        """The result of a move, which is made again from the same state while it fills up.

        ``move`` returns its result, and whether the capacity was too small.
        """
        settings = self._settings_for(state.labels, state.parameters)
        # A step visits the items one by one. In a user's program, it runs where that does.
        with nullcontext() if is_traced(state) else placed():
            result, is_full = move(settings, state)
            while not self._is_labelled and not is_traced(is_full) and is_full:
                settings = settings._replace(capacity=self._doubled(settings.capacity))
                result, is_full = move(settings, _with_capacity(state, settings.capacity))
        self._refuse_if_full(is_full, settings.capacity)
        return result

    def _checked_state(self, labels: ArrayLike, parameters: object) -> PartitionState:
        """The state, after checking its shapes and that the user's function returns one number."""
        parameters = jax.tree.map(jnp.asarray, parameters)
        settings = self._settings_for(labels, parameters)
        capacity = settings.capacity
        checked_labels = as_bounded_labels(labels, self._size, capacity).astype(jnp.int32)
        if settings.is_conjugate != (parameters is None):
            raise TypeError("log_likelihood needs the clusters' parameters, and log_marginal none.")
        for leaf in jax.tree.leaves(parameters):
            if leaf.shape[:1] != (capacity,):
                raise ValueError(
                    f"Each parameter needs a first axis of max_clusters={capacity}, but one has "
                    f"shape {leaf.shape}."
                )
        self._check_function(parameters)
        return PartitionState(checked_labels, parameters)

    def _check_function(self, parameters: object) -> None:
        """Raise unless the user's function returns one number, for the first cluster and item."""
        first_cluster, first_item = jax.tree.map(lambda leaf: leaf[0], (parameters, self._data))
        if self._settings.is_conjugate:
            name = "log_marginal"
            value = jax.eval_shape(self._settings.function, jnp.ones(()), first_item)
        else:
            name = "log_likelihood"
            value = jax.eval_shape(self._settings.function, first_cluster, first_item)
        if value.shape:
            raise ValueError(f"{name} must return one number, not shape {value.shape}. Sum it.")

    def _require_parameter_priors(self) -> None:
        if not self._settings.is_conjugate and self._parameter_priors is None:
            raise TypeError("init and step need parameters=, the prior of a cluster's parameters.")

    def init(
        self, key: Array, labels: ArrayLike | None = None, parameters: object = None
    ) -> PartitionState:
        """A state with the fields ``labels`` and ``parameters``.

        By default the items start in up to ten random clusters, and the parameters come from their
        prior. Given parameters have a first axis with one entry for each label of the capacity.
        """
        self._require_parameter_priors()
        label_key, key = random.split(key)
        if labels is None:
            # About half of the labels, or more, start unused.
            num_clusters = min(_STARTING_CLUSTERS, (self._settings.capacity + 1) // 2)
            labels = random.randint(label_key, (self._size,), 0, num_clusters)
        if parameters is None:
            capacity = self._settings_for(labels, None).capacity
            parameters = draw_parameters(key, self._parameter_priors, capacity)
        state = self._checked_state(labels, parameters)
        # Under shard_map, a loop's carry must already vary wherever a step will make it vary.
        return varying_like(state, (key, state, self._data, self._rule))

    def step(self, key: Array, state: PartitionState) -> tuple[PartitionState, dict[str, Any]]:
        """One sweep, which returns the new state and a draw.

        The draw has ``labels``, in order of first appearance, ``num_clusters``, ``log_likelihood``
        and any ``parameters``. Those past the last cluster are from their prior, and their number
        grows with the capacity.
        """
        self._require_parameter_priors()

        def move(
            settings: Settings, state: PartitionState
        ) -> tuple[tuple[PartitionState, dict[str, Any]], Array]:
            priors = self._parameter_priors
            return mixture_steps.step(settings, self._rule, priors, self._data, key, state)

        return self._with_enough_capacity(move, PartitionState(*state))

    def update_labels(self, key: Array, labels: ArrayLike, parameters: object = None) -> Array:
        """One sweep over the labels alone, as the Gibbs half of NumPyro's ``HMCGibbs``.

        With ``log_likelihood``, ``parameters`` holds those of every label along a first axis. The
        labels keep indexing them, so the kernel and the model must both use ``prior.labelled``.
        With ``log_marginal``, the result is in order of first appearance.
        """
        state = self._checked_state(labels, parameters)
        if parameters is not None and not self._is_labelled:
            raise ValueError(
                "Labels that index parameters come in any order, so give this kernel and the "
                "model's site prior.labelled(max_clusters), and not the prior itself."
            )

        def move(settings: Settings, state: PartitionState) -> tuple[Array, Array]:
            moved, is_full = mixture_steps.move_labels(settings, self._rule, self._data, key, state)
            if parameters is None:
                moved = renumbered_in_jax(moved, settings.capacity)
            return moved, is_full

        new_labels = self._with_enough_capacity(move, state)
        self._check_against_model(labels, new_labels, state.parameters)
        return new_labels

    def _check_against_model(
        self, old_labels: ArrayLike, new_labels: Array, parameters: object
    ) -> None:
        """Under ``HMCGibbs``, raise if the model has another prior or likelihood than this one."""
        half = running_gibbs_half()
        # With further Gibbs sites, the caller may already have moved some of them.
        if half is None or len(half.sites) != 1:
            return
        (name,) = half.sites
        if half.sites[name] is not old_labels:
            return

        def log_conditional(sites: dict[str, Array]) -> Array:
            labels = sites[name].astype(jnp.int32)
            if self._is_labelled:
                log_prior = self._prior.labelled(self._settings.capacity).log_prob(labels)
            else:
                log_prior = self._prior._batched_log_joint(labels)
            settings = self._settings_for(labels, parameters)
            state = PartitionState(labels, parameters)
            return log_prior + mixture_steps.log_likelihood(settings, self._data, state)

        remedy = "Give PartitionGibbs the prior and the likelihood that the model has."
        half.check({name: new_labels}, log_conditional, remedy)

    def log_likelihood(self, labels: ArrayLike, parameters: object = None) -> Array:
        """The log likelihood of all the data, for ``numpyro.factor``."""
        state = self._checked_state(labels, parameters)
        settings = self._settings_for(labels, state.parameters)
        self._refuse_if_full(state.labels >= settings.capacity, settings.capacity)
        return mixture_steps.log_likelihood(settings, self._data, state)
