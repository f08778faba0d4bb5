"""What the three processes of Zhou, Padilla and Scott (2016) have beyond any other.

Their densities are tabulated, and they have a blocked sampler, a truncated form and a classifier.
"""

from abc import abstractmethod
from typing import TYPE_CHECKING, ClassVar

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import DTypeLike
from scipy import sparse

from jaxcount.arguments import choose
from jaxcount.numerics import levy, variates
from jaxcount.numerics.curves import Curves, evaluate
from jaxcount.numerics.elementary import log, log1p
from jaxcount.numerics.special import log_factorial
from jaxcount.processes.process import PROCESSES, Process
from jaxcount.processes.row_parameters import RowSummary

if TYPE_CHECKING:
    from jaxcount.processes.blocked.blocked_gibbs import BlockedGibbs


class PublishedProcess(Process):
    """A process that the classifier can use. It has `formulas`, and no extra parameters."""

    count_limits: ClassVar[tuple[int, ...]] = (1, 4, 16)
    """The values of ``max_count`` for which `count_term` has a cheaper formula."""

    def limits_in(self, dtype: DTypeLike) -> tuple[int, ...]:
        """The count limits whose formulas do not overflow in ``dtype``."""
        return self.count_limits if dtype == np.float64 else self.count_limits[:2]

    @property
    @abstractmethod
    def blocked_gibbs(self) -> "BlockedGibbs":
        """The published Gibbs sweep. A version imports it here, since it may need Numba."""

    def summarise_rows(self, matrix: sparse.csr_array) -> RowSummary:
        return RowSummary.of(matrix)

    def log_column_sums(self, summary: Curves, index: Array | int, rate: Array) -> Array:
        return evaluate(summary, index, rate)

    @abstractmethod
    def mean_total_weight(self, totals: np.ndarray, mass: float, rate: float) -> float:
        """The expected weight of all columns, seen or not."""

    def mean_additions(self, counts: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """What counts are expected to add to the totals of columns with these weights."""
        return counts

    def histogram(
        self, totals: np.ndarray, multiplicities: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Fewer totals and multiplicities, with the same `log_zeros` and number of columns."""
        distinct, indices = np.unique(totals, return_inverse=True)
        return distinct, np.bincount(indices, multiplicities, len(distinct))

    # The truncated form has a fixed number of columns, its *atoms*. ``share`` is the mass divided
    # by that number.

    @abstractmethod
    def log_atom(self, log_weight: Array, share: Array, concentration: Array) -> Array:
        """The log prior density of one atom's log weight."""

    @abstractmethod
    def draw_atoms(self, key: Array, share: Array, concentration: Array) -> Array:
        """Draw log weights. The arguments have the shape of the result."""


def published_process(name: str) -> PublishedProcess:
    """The registered process of this name, or an error that lists the published ones."""
    choices = {
        key: process for key, process in PROCESSES.items() if isinstance(process, PublishedProcess)
    }
    return choose("process", name, choices)


class GammaWeights(PublishedProcess):
    """Weights come from a gamma process, and a row adds Poisson(weight × exposure) to a total.

    Given its total a, a column's weight is Gamma(a, b).
    """

    def column_rate(self, rate: Array, exposure: Array) -> Array:
        return log1p(exposure / rate)

    def log_column(self, total: Array, rate: Array) -> Array:
        return log_factorial(total - 1) - total * log(rate)

    def log_cell(self, count: Array, exposure: Array) -> Array:
        return count * log(exposure) - log_factorial(count)

    def mean_total_weight(self, totals: np.ndarray, mass: float, rate: float) -> float:
        return (totals.sum(dtype=float) + mass) / rate

    def histogram(
        self, totals: np.ndarray, multiplicities: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        # ln P(0) is linear in a column's total, so the mean total can stand for all of them.
        num_columns = multiplicities.sum(keepdims=True)
        mean_total = (totals * multiplicities).sum() / num_columns.clip(1)
        return mean_total, num_columns

    def log_zeros(
        self, totals: Array, multiplicities: Array, rate: Array, exposure: Array
    ) -> Array:
        sum_of_totals = (totals * multiplicities).sum(-1, keepdims=True)
        return -sum_of_totals * self.column_rate(rate, exposure)

    def first_hit(self, key: Array, rate: Array, exposure: Array) -> tuple[Array, Array]:
        return levy.first_gamma_hit(key, rate, exposure)

    def draw_weights(self, key: Array, totals: Array, rate: Array) -> Array:
        return jnp.exp(variates.log_gamma(key, totals)) / rate

    def log_atom(self, log_weight: Array, share: Array, concentration: Array) -> Array:
        # The weight times c is Gamma(share, 1).
        log_scaled = log_weight + log(concentration)
        return share * log_scaled - jnp.exp(log_scaled) - lax.lgamma(share)

    def draw_atoms(self, key: Array, share: Array, concentration: Array) -> Array:
        return variates.log_gamma(key, share) - log(concentration)

    def log_intensity(self, log_weight: Array, concentration: Array) -> Array:
        return -concentration * jnp.exp(log_weight)


def short_product(x: Array, count: Array, max_count: int) -> Array:
    """(x + 1)ₙ₋₁ = (x + 1) ⋯ (x + n − 1), for counts n up to ``max_count``."""
    product = jnp.ones((), x.dtype)
    for i in range(1, max_count):
        product = product * jnp.where(i < count, x + i, 1)
    return product
