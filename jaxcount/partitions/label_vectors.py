"""A partition as a vector of labels, numbered from 0 in order of first appearance."""

from typing import Any

import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array, lax
from jax.ops import segment_min, segment_sum
from numpyro.distributions import constraints

from jaxcount.counts.validation import is_traced, unmasked
from jaxcount.distributions.parameters import check
from jaxcount.runtime.promotion import usual_promotion


def summary(labels: Array, length: int) -> tuple[Array, Array]:
    """For each label from 0 to below ``length``: its items, and its first or else 2³¹ − 1."""
    places = jnp.arange(len(labels), dtype=jnp.int32)
    return segment_sum(jnp.ones_like(places), labels, length), segment_min(places, labels, length)


def appearance_order(labels: Array, length: int) -> tuple[Array, Array]:
    """The labels below ``length`` in order of first appearance, and the rank of each in that order.

    Unused labels come last.
    """
    order = jnp.argsort(summary(labels, length)[1])
    return order, jnp.zeros(length, jnp.int32).at[order].set(jnp.arange(length, dtype=jnp.int32))


def renumbered(labels: Any) -> np.ndarray:
    """Any labels of one partition, in order of first appearance."""
    return pd.factorize(np.asarray(labels), use_na_sentinel=False)[0]


class FirstAppearance(constraints.ParameterFreeConstraint):
    is_discrete = True
    event_dim = 1

    def __repr__(self) -> str:
        return "FirstAppearance()"  # NumPyro's own drops the first letter

    @usual_promotion
    def __call__(self, value: Any) -> Any:
        value = jnp.asarray(value)
        rises = jnp.diff(lax.cummax(value, value.ndim - 1), prepend=-1)
        return ((value >= 0) & (value % 1 == 0) & (rises <= 1)).all(-1)

    def feasible_like(self, prototype: Any) -> Array:
        return jnp.zeros_like(prototype)


def as_labels(value: Any, lengths: range, wanted: str) -> Array:
    """An array whose last axis has one of these lengths. Only traced labels go unchecked."""
    value = jnp.asarray(value) if is_traced(value) else unmasked(value)
    if not value.ndim or value.shape[-1] not in lengths:
        raise ValueError(f"Give {wanted}, but labels has shape {value.shape}.")
    if is_traced(value):
        return value
    check("labels", value, constraints.nonnegative_integer)
    highest = np.maximum.accumulate(value.astype(float), -1)
    early = np.argwhere(np.diff(highest, prepend=-1) > 1)
    if len(early):
        raise ValueError(
            f"labels{early[0].tolist()} is {value[tuple(early[0])]}, but clusters must be numbered "
            "from 0 in order of first appearance. pandas.factorize(labels)[0] does that."
        )
    return jnp.asarray(value, jnp.int32)
