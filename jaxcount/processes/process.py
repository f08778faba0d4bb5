"""The form that the processes share.

A random measure gives infinitely many columns a weight each. Row j samples them with an *exposure*
eⱼ that depends on its *own* parameter, and after any rows the measure has the *rate* b = c + Σ eⱼ.
Given those rows, all that matters about a column is its *total* a.

======  =============  ============  ============
        own parameter  exposure      total
======  =============  ============  ============
NBP     none           1             counts
GNBP    logit pⱼ       −ln(1 − pⱼ)   table counts
BNBP    rⱼ             rⱼ            counts
======  =============  ============  ============
"""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import sparse

from jaxcount.counts.summaries import Multisets, Statistics
from jaxcount.distributions.base import Law
from jaxcount.numerics import levy, variates
from jaxcount.numerics.curves import Curves
from jaxcount.numerics.elementary import log1p


class RowSummary(NamedTuple):
    """The total and the number of non-zeros of each row, and any curves that `log_rows` needs."""

    totals: Any
    sizes: Any
    curves: Curves | None = None


class Process(ABC):
    """The array functions of one process. An instance has no state, so it can be a static argument.

    Unless a method says otherwise, its arguments broadcast.
    """

    name: ClassVar[str]
    count_limits: ClassVar[tuple[int, ...]] = (1, 4, 16)
    """The values of ``max_count`` for which `term` has a cheaper formula."""

    def limits_in(self, dtype: Any) -> tuple[int, ...]:
        """The count limits whose formulas do not overflow in ``dtype``."""
        return self.count_limits if dtype == np.float64 else self.count_limits[:2]

    def exposure(self, own: Array) -> Array:
        return own

    def exposure_on_host(self, own: np.ndarray) -> np.ndarray:
        return own

    @abstractmethod
    def column_rate(self, rate: Array, exposure: Array) -> Array:
        """λ: the expected number of new columns, for each unit of mass."""

    @abstractmethod
    def log_columns(self, statistics: Statistics, rate: Array, own: Array) -> Array:
        """Σ ln w(column) for one traced matrix."""

    def summarise_rows(self, matrix: sparse.csr_array) -> RowSummary:
        return RowSummary(matrix.sum(1).astype(float), np.diff(matrix.indptr).astype(float))

    @abstractmethod
    def log_rows(self, rows: RowSummary, index: Any, own: Array) -> Array:
        """The part of Σ ln w(column) that holds the own parameter of row ``index``."""

    def distinct_columns(self, columns: Multisets) -> tuple[Multisets, np.ndarray]:
        """`Multisets.distinct`, where a column costs enough to be worth the search."""
        return columns, np.arange(columns.tallies.shape[0])

    @abstractmethod
    def column_curves(self, columns: Multisets, multiples: sparse.csr_array) -> Curves:
        """The rest of ln w(column) as a function of the rate, summed by each row of multiples."""

    def log_mean_count(self, weights: np.ndarray) -> np.ndarray:
        """A column's expected count, up to a factor that all columns share."""
        return np.log(weights)

    @abstractmethod
    def mean_total_weight(self, totals: np.ndarray, mass: float, rate: float) -> float:
        """The expected weight of all columns, seen or not."""

    def mean_additions(self, counts: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """What counts are expected to add to the totals of columns with these weights."""
        return counts

    def histogram(
        self, totals: np.ndarray, multiplicities: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """As few totals as give the same `log_zeros` and the same number of columns."""
        distinct, places = np.unique(totals, return_inverse=True)
        return distinct, np.bincount(places, multiplicities, len(distinct))

    @abstractmethod
    def old_count(self, totals: Array, rate: Array, own: Array) -> Law:
        """The distribution of a new row's count in a column seen before."""

    @abstractmethod
    def new_count(self, rate: Array, own: Array) -> Law:
        """The distribution of a new row's count in a new column."""

    @abstractmethod
    def log_zeros(
        self, totals: Array, multiplicities: Array, rate: Array, exposure: Array
    ) -> Array:
        """Σ ln P(0) over columns, for each of a number of rows.

        The columns are the last axis of ``totals``, and the rows that of ``exposure``. ``rate``
        has a last axis of length 1.
        """

    @abstractmethod
    def term(
        self, count: Array, total: Array, rate: Array, exposure: Array, max_count: int | None
    ) -> tuple[Array, Array | float]:
        """P(n) / (a P(0)) for n ≥ 1, less what `log_row_terms` holds, as (x, y) for x·exp(y).

        At a = 0 this is λ times the law of a new count. Where ``max_count`` is 1, y is 0.
        """

    @abstractmethod
    def log_row_terms(
        self, row_total: Array, num_nonzeros: Array, rate: Array, own: Array
    ) -> Array:
        """The factors of a row's terms that do not depend on the column."""

    @abstractmethod
    def first_hit(self, key: Array, rate: Array, exposure: Array) -> tuple[Array, Array]:
        """A new column: how far into the exposure it first appears, and its weight."""

    @abstractmethod
    def draw_weights(self, key: Array, totals: Array, rate: Array) -> Array:
        """The weights of columns seen before, and 0 where the total is 0."""

    @abstractmethod
    def draw_counts(
        self, key: Array, weights: Array, exposure: Array, remaining: Array, started: Array
    ) -> Array:
        """Counts over the ``remaining`` exposure, plus the first hit where ``started``."""

    def draw_additions(self, key: Array, counts: Array, weights: Array) -> Array:
        """What integer ``counts`` add to their columns' totals."""
        return counts


PROCESSES: dict[str, Process] = {}
"""Every process by name. `MatrixPrior` fills it."""


class GammaWeights(Process):
    """A process whose weights come from a gamma process."""

    def column_rate(self, rate: Array, exposure: Array) -> Array:
        return log1p(exposure / rate)

    def mean_total_weight(self, totals: np.ndarray, mass: float, rate: float) -> float:
        return (totals.sum(dtype=float) + mass) / rate

    def histogram(
        self, totals: np.ndarray, multiplicities: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        number = multiplicities.sum(keepdims=True)
        return (totals * multiplicities).sum() / number.clip(1), number

    def log_zeros(
        self, totals: Array, multiplicities: Array, rate: Array, exposure: Array
    ) -> Array:
        return -(totals * multiplicities).sum(-1, keepdims=True) * self.column_rate(rate, exposure)

    def first_hit(self, key: Array, rate: Array, exposure: Array) -> tuple[Array, Array]:
        return levy.first_gamma_hit(key, rate, exposure)

    def draw_weights(self, key: Array, totals: Array, rate: Array) -> Array:
        return jnp.exp(variates.log_gamma(key, totals)) / rate


def short_product(factor: Array, count: Array, max_count: int) -> Array:
    """Π (factor + i) over 1 ≤ i < count, for counts up to ``max_count``."""
    product = jnp.ones((), factor.dtype)
    for i in range(1, max_count):
        product = product * jnp.where(i < count, factor + i, 1)
    return product
