"""How a new row's score treats the features that a matrix has not seen.

A row's log score has three parts: the log score of a row of zeros, the log of a `feature_term` for
each non-zero, and a further term for the features that are new. A `Vocabulary` chooses what is
added to every feature's total, and what the new features contribute.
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
    """The random measure after the rows so far.

    Attributes:
        totals: (..., columns): the columns' totals, in any order. Those that are 0 are ignored.
        multiplicities: (..., columns): how many columns have each total.
        mass: (..., 1): γ.
        rate: (..., 1): b.
        num_features: (..., 1): V, the number of features, seen or not.
    """

    totals: Array
    multiplicities: Array
    mass: Array
    rate: Array
    num_features: Array

    @property
    def seen(self) -> Array:
        """The multiplicities, with 0 for the totals that are 0."""
        return (self.totals > 0) * self.multiplicities


class Vocabulary:
    """A rule for unseen features. The new rows are the last axis of ``exposure`` and ``num_new``.

    The defaults add nothing to the totals, and give the whole mass to the unseen features.
    """

    additive: ClassVar[bool] = True
    """Whether `log_new` is proportional to the number of new features."""

    def offset(self, mass: Array, num_features: Array) -> Array:
        """What is added to the total of every feature."""
        return 0 * mass

    def division(self, presence: np.ndarray) -> tuple[float, float]:
        """How each class of a classifier divides its mass, as the shares (unit, unseen).

        ``presence`` is the number of classes that have seen each feature. A feature that C classes
        have seen gets the share (C − ½) × unit. All other features together get the share unseen.
        """
        return 0.0, 1.0

    def zero_columns(self, measure: Measure) -> Measure:
        """The measure as a row of zeros meets it.

        Its totals are those of the columns that each contribute a probability of 0, and its mass is
        that of the remaining, infinitely many columns.
        """
        return measure._replace(multiplicities=measure.seen)

    def log_zeros(self, process: Process, measure: Measure, exposure: Array) -> Array:
        """The log score of a row of zeros."""
        totals, multiplicities, mass, rate, _ = self.zero_columns(measure)
        log_old_zeros = process.log_zeros(totals, multiplicities, rate, exposure)
        return log_old_zeros - mass * process.column_rate(rate, exposure)

    def new_weight(self, measure: Measure) -> Array:
        """The factor that an unseen feature has, where a seen one has its total."""
        return measure.mass

    def log_new(self, measure: Measure, num_new: Array) -> Array:
        """What ``num_new`` unseen features add to the log score, beyond their `feature_term`."""
        return num_new * log(self.new_weight(measure))

    def log_rest(
        self, process: Process, measure: Measure, exposure: Array, num_new: Array
    ) -> Array:
        """All of each row's log score but the terms of its non-zeros."""
        return self.log_zeros(process, measure, exposure) + self.log_new(measure, num_new)


class _Normalised(Vocabulary):
    """A true distribution: a Poisson number K⁺ of new columns, and the sequence of their counts."""

    additive = False

    def log_new(self, measure: Measure, num_new: Array) -> Array:
        return super().log_new(measure, num_new) - log_factorial(num_new)


class _Infinite(_Normalised):
    """That distribution times K!/(K + K⁺)!, for the positions and identities of the new columns."""

    def log_new(self, measure: Measure, num_new: Array) -> Array:
        num_seen = measure.seen.sum(-1, keepdims=True)
        log_arrangements = log_rising(num_seen + 1, num_new)
        return super().log_new(measure, num_new) - log_arrangements


class _Finite(Vocabulary):
    """V features that share the mass equally."""

    def offset(self, mass: Array, num_features: Array) -> Array:
        return mass / num_features

    def zero_columns(self, measure: Measure) -> Measure:
        # The unseen features become columns with a total of γ/V, which leaves no mass for others.
        xp = namespace(measure.totals)
        offset = self.offset(measure.mass, measure.num_features)
        seen = measure.seen
        num_unseen = measure.num_features - seen.sum(-1, keepdims=True)
        return measure._replace(
            totals=xp.concatenate([measure.totals + offset, offset], -1),
            multiplicities=xp.concatenate([seen, num_unseen], -1),
            mass=0 * measure.mass,
        )

    def new_weight(self, measure: Measure) -> Array:
        return self.offset(measure.mass, measure.num_features)


class _Shared(Vocabulary):
    """Classes share a base measure, which favours the features that many of them have seen.

    The measure's totals already hold those features' shares, and its mass is what is left.
    """

    def division(self, presence: np.ndarray) -> tuple[float, float]:
        # As in Good and Turing's estimate, the features that only one class has seen show how
        # likely an unseen one is.
        unseen = (np.count_nonzero(presence == 1) + 1) / (presence.sum() + 2)
        num_units = max((presence - 0.5).sum(), 0.5)
        return float((1 - unseen) / num_units), float(unseen)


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

    It is `Process.count_term` times the feature's total plus its offset. For an unseen feature that
    last factor may be tiny, so it is left to `Vocabulary.log_new`, which holds its logarithm.
    """
    shape = total + offset
    factor, exponent = process.count_term(count, shape, rate, exposure, max_count)
    return jnp.where(total > 0, shape, 1) * factor, exponent
