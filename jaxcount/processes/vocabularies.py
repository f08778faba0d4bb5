"""How a row's score treats the features that a matrix has not seen.

Each rule is a choice of two things: what is added to every feature's total, and what the unseen
features contribute beyond their terms.
"""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxcount.numerics.elementary import log
from jaxcount.numerics.special import log_factorial, log_rising
from jaxcount.processes.process import Process


class Measure(NamedTuple):
    """The random measure after the rows so far. Every field has a last axis.

    Attributes:
        totals: the columns' totals, in any order. Those that are 0 are ignored.
        multiplicities: how many columns have each.
        mass: γ.
        rate: b.
        num_features: V.
    """

    totals: Any
    multiplicities: Any
    mass: Any
    rate: Any
    num_features: Any

    @property
    def seen(self) -> Array:
        return jnp.where(self.totals > 0, self.multiplicities, 0)


class Vocabulary(ABC):
    def offset(self, mass: Array, num_features: Array) -> Array:
        """What is added to the total of every feature."""
        return jnp.zeros_like(mass)

    @abstractmethod
    def log_rest(
        self, process: Process, measure: Measure, exposure: Array, num_new: Array
    ) -> Array:
        """All of each row's log score but the terms of its non-zeros. Rows are the last axis."""


class _Normalised(Vocabulary):
    """A Poisson number of new columns, whose counts come in sequence."""

    def log_rest(
        self, process: Process, measure: Measure, exposure: Array, num_new: Array
    ) -> Array:
        mass, rate = measure.mass, measure.rate
        poisson = num_new * log(mass) - mass * process.column_rate(rate, exposure)
        zeros = process.log_zeros(measure.totals, measure.seen, rate, exposure)
        return zeros + poisson - log_factorial(num_new)


class _Infinite(_Normalised):
    """The same, times K!/(K + K⁺)! for the places and identities of the new columns."""

    def log_rest(
        self, process: Process, measure: Measure, exposure: Array, num_new: Array
    ) -> Array:
        places = log_rising(measure.seen.sum(-1, keepdims=True) + 1, num_new)
        return super().log_rest(process, measure, exposure, num_new) - places


class _Finite(Vocabulary):
    """V features that share the mass equally."""

    def offset(self, mass: Array, num_features: Array) -> Array:
        return mass / num_features

    def log_rest(
        self, process: Process, measure: Measure, exposure: Array, num_new: Array
    ) -> Array:
        offset, seen = self.offset(measure.mass, measure.num_features), measure.seen
        totals = jnp.concatenate([measure.totals + offset, offset], -1)
        unseen = measure.num_features - seen.sum(-1, keepdims=True)
        zeros = process.log_zeros(
            totals, jnp.concatenate([seen, unseen], -1), measure.rate, exposure
        )
        return zeros + num_new * log(offset)


NORMALISED = _Normalised()
VOCABULARIES: dict[str, Vocabulary] = {"infinite": _Infinite(), "finite": _Finite()}


def feature_term(
    process: Process,
    count: Array,
    total: Array,
    offset: Array,
    rate: Array,
    exposure: Array,
    max_count: int | None,
) -> tuple[Array, Array | float]:
    """A non-zero's factor of the score, as (x, y) for x·exp(y).

    An unseen feature's share of the mass may be tiny, so `Vocabulary.log_rest` holds it.
    """
    shape = total + offset
    factor, exponent = process.term(count, shape, rate, exposure, max_count)
    return jnp.where(total > 0, shape, 1) * factor, exponent
