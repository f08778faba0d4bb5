"""How a row's score treats the features that a matrix has not seen.

Each rule is a choice of two things: what is added to every feature's total, and what the unseen
features contribute beyond their terms.
"""

from typing import ClassVar, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcount.numerics.elementary import log
from jaxcount.numerics.special import log_factorial, log_rising
from jaxcount.processes.process import Process
from jaxcount.runtime.devices import namespace


class Measure(NamedTuple):
    """The random measure after the rows so far. Every field has a last axis.

    Attributes:
        totals: the columns' totals, in any order. Those that are 0 are ignored.
        multiplicities: how many columns have each.
        mass: γ.
        rate: b.
        num_features: V.
    """

    totals: Array  # (..., columns)
    multiplicities: Array  # (..., columns)
    mass: Array  # (..., 1), as are the next two
    rate: Array
    num_features: Array

    @property
    def seen(self) -> Array:
        return (self.totals > 0) * self.multiplicities


class Vocabulary:
    """Rows are the last axis of ``exposure`` and ``num_new``."""

    additive: ClassVar[bool] = True
    """Whether `log_new` is proportional to the number of new features."""

    def offset(self, mass: Array, num_features: Array) -> Array:
        """What is added to the total of every feature."""
        return 0 * mass

    def division(self, presence: np.ndarray) -> tuple[float, float]:
        """How classes divide their mass, given the number of them that have seen each feature.

        A feature that C have seen gets (C − ½) times the first share, and new ones the second.
        """
        return 0.0, 1.0

    def zero_columns(self, measure: Measure) -> Measure:
        """The columns in which an empty row has zeros, and the mass of all others."""
        return measure._replace(multiplicities=measure.seen)

    def log_zeros(self, process: Process, measure: Measure, exposure: Array) -> Array:
        """The log score of an empty row."""
        totals, multiplicities, mass, rate, _ = self.zero_columns(measure)
        zeros = process.log_zeros(totals, multiplicities, rate, exposure)
        return zeros - mass * process.column_rate(rate, exposure)

    def new_weight(self, measure: Measure) -> Array:
        """What stands for the total in the term of an unseen feature."""
        return measure.mass

    def log_new(self, measure: Measure, num_new: Array) -> Array:
        """What unseen features add beyond their terms."""
        return num_new * log(self.new_weight(measure))

    def log_rest(
        self, process: Process, measure: Measure, exposure: Array, num_new: Array
    ) -> Array:
        """All of each row's log score but the terms of its non-zeros."""
        return self.log_zeros(process, measure, exposure) + self.log_new(measure, num_new)


class _Normalised(Vocabulary):
    """A Poisson number of new columns, whose counts come in sequence."""

    additive = False

    def log_new(self, measure: Measure, num_new: Array) -> Array:
        return super().log_new(measure, num_new) - log_factorial(num_new)


class _Infinite(_Normalised):
    """The same, times K!/(K + K⁺)! for the places and identities of the new columns."""

    def log_new(self, measure: Measure, num_new: Array) -> Array:
        places = log_rising(measure.seen.sum(-1, keepdims=True) + 1, num_new)
        return super().log_new(measure, num_new) - places


class _Finite(Vocabulary):
    """V features that share the mass equally."""

    def offset(self, mass: Array, num_features: Array) -> Array:
        return mass / num_features

    def zero_columns(self, measure: Measure) -> Measure:
        xp = namespace(measure.totals)
        offset = self.new_weight(measure)
        seen = measure.seen
        unseen = measure.num_features - seen.sum(-1, keepdims=True)
        return measure._replace(
            totals=xp.concatenate([measure.totals + offset, offset], -1),
            multiplicities=xp.concatenate([seen, unseen], -1),
            mass=0 * measure.mass,
        )

    def new_weight(self, measure: Measure) -> Array:
        return self.offset(measure.mass, measure.num_features)


class _Shared(Vocabulary):
    """Classes share a base measure, which favours the features that many of them have seen.

    The measure's totals already hold those features' shares, and its mass is what is left.
    """

    def division(self, presence: np.ndarray) -> tuple[float, float]:
        unseen = (np.count_nonzero(presence == 1) + 1) / (presence.sum() + 2)
        return float((1 - unseen) / max((presence - 0.5).sum(), 0.5)), float(unseen)


NORMALISED = _Normalised()
PUBLISHED: dict[str, Vocabulary] = {"infinite": _Infinite(), "finite": _Finite()}
VOCABULARIES: dict[str, Vocabulary] = {"shared": _Shared(), **PUBLISHED}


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

    An unseen feature's share of the mass may be tiny, so `Vocabulary.log_new` holds it.
    """
    shape = total + offset
    factor, exponent = process.term(count, shape, rate, exposure, max_count)
    return jnp.where(total > 0, shape, 1) * factor, exponent
