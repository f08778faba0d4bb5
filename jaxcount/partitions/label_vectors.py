"""A partition as a vector of labels, numbered from 0 in order of first appearance."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array, lax
from jax.ops import segment_min, segment_sum
from numpy.typing import ArrayLike
from numpyro.distributions import constraints

from jaxcount.counts.validation import is_traced, unmasked
from jaxcount.distributions.parameters import check
from jaxcount.runtime.promotion import usual_promotion


class LabelSummary(NamedTuple):
    """All that a prior needs of a partition. Each field has one value for each label."""

    sizes: Array  # the number of items with the label
    firsts: Array  # the index of the first of them, or 2³¹ − 1 if there is none


def summarise(labels: Array, num_labels: int) -> LabelSummary:
    """Items whose labels are negative, or not below ``num_labels``, are left out."""
    items = jnp.arange(len(labels), dtype=jnp.int32)
    sizes = segment_sum(jnp.ones_like(items), labels, num_labels)
    return LabelSummary(sizes, firsts=segment_min(items, labels, num_labels))


def appearance_order(labels: Array, num_labels: int) -> tuple[Array, Array]:
    """All the labels in order of first appearance, and the rank of each label in that order.

    Unused labels come last.
    """
    order = jnp.argsort(summarise(labels, num_labels).firsts)
    ranks = jnp.zeros(num_labels, jnp.int32).at[order].set(jnp.arange(num_labels, dtype=jnp.int32))
    return order, ranks


def renumbered_in_jax(labels: Array, num_labels: int) -> Array:
    """`renumbered`, for labels from 0 to below ``num_labels`` that may be traced."""
    _, ranks = appearance_order(labels, num_labels)
    return ranks[labels]


def renumbered(labels: ArrayLike) -> np.ndarray:
    """One partition's labels, of any kind, as numbers in order of first appearance."""
    codes, _ = pd.factorize(np.asarray(labels), use_na_sentinel=False)
    return codes


class FirstAppearance(constraints.ParameterFreeConstraint):
    """Vectors of labels that are numbered from 0 in order of first appearance."""

    is_discrete = True
    event_dim = 1

    def __repr__(self) -> str:
        return "FirstAppearance()"  # NumPyro's version would drop the first letter.

    @usual_promotion
    def __call__(self, value: ArrayLike) -> Array:
        labels = jnp.asarray(value)
        # The highest label so far may rise only by one at a time.
        rises = jnp.diff(lax.cummax(labels, labels.ndim - 1), prepend=-1)
        return ((labels >= 0) & (labels % 1 == 0) & (rises <= 1)).all(-1)

    def feasible_like(self, prototype: Array) -> Array:
        return jnp.zeros_like(prototype)


def as_ordered_labels(value: ArrayLike, lengths: range, wanted: str) -> Array:
    """Check labels that must be in order of first appearance. Traced values go unchecked.

    The last axis must have one of these ``lengths``, which ``wanted`` puts into words.
    """
    labels = jnp.asarray(value) if is_traced(value) else unmasked(value)
    if not labels.ndim or labels.shape[-1] not in lengths:
        raise ValueError(f"Give {wanted}, but labels has shape {labels.shape}.")
    if isinstance(labels, Array):
        return labels
    check("labels", labels, constraints.nonnegative_integer)
    highest_so_far = np.maximum.accumulate(labels.astype(float), -1)
    too_early = np.argwhere(np.diff(highest_so_far, prepend=-1) > 1)
    if len(too_early):
        index = too_early[0].tolist()
        raise ValueError(
            f"labels{index} is {labels[tuple(index)]}, but clusters must be numbered "
            "from 0 in order of first appearance. pandas.factorize(labels)[0] does that."
        )
    return jnp.asarray(labels, jnp.int32)


def as_bounded_labels(value: ArrayLike, size: int, max_clusters: int) -> Array:
    """Check ``size`` labels below ``max_clusters``, in any order. Traced values go unchecked."""
    check("labels", value, constraints.nonnegative_integer)
    if not is_traced(value):
        largest = np.max(value, initial=0)
        if largest >= max_clusters:
            raise ValueError(
                f"Labels must be below max_clusters={max_clusters}, but one is {largest}."
            )
    labels = jnp.asarray(value)
    if labels.shape[-1:] != (size,):
        raise ValueError(f"Give {size} labels, but labels has shape {labels.shape}.")
    return labels
