"""What the three processes of Zhou, Padilla and Scott (2016) have beyond any other.

Their densities are tabulated, and they have a blocked sampler, a finite form and a classifier.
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
from jaxcount.processes.process import PROCESSES, Process, row_summary
from jaxcount.processes.row_parameters import RowSummary

if TYPE_CHECKING:
    from jaxcount.processes.blocked.blocked_gibbs import BlockedGibbs


class PublishedProcess(Process):
    """A process that the classifier can use. It has `formulas`, and no extra parameters."""

    count_limits: ClassVar[tuple[int, ...]] = (1, 4, 16)
    """The values of ``max_count`` for which `term` has a cheaper formula."""

    def limits_in(self, dtype: DTypeLike) -> tuple[int, ...]:
        """The count limits whose formulas do not overflow in ``dtype``."""
        return self.count_limits if dtype == np.float64 else self.count_limits[:2]

    @property
    @abstractmethod
    def blocked_gibbs(self) -> "BlockedGibbs":
        """The published Gibbs sweep."""

    def summarise_rows(self, matrix: sparse.csr_array) -> RowSummary:
        return row_summary(matrix)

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
        """A shorter list of totals and multiplicities, with the same `log_zeros` and size."""
        distinct, places = np.unique(totals, return_inverse=True)
        return distinct, np.bincount(places, multiplicities, len(distinct))

    # The truncated form, in which ``share`` is the mass over the number of atoms.

    @abstractmethod
    def log_atom(self, log_weight: Array, share: Array, concentration: Array) -> Array:
        """The prior density of one atom's log weight."""

    @abstractmethod
    def draw_atoms(self, key: Array, share: Array, concentration: Array) -> Array:
        """Draw log weights. The arguments have the shape of the result."""


def published_process(name: str) -> PublishedProcess:
    """The registered process of this name, or an error that lists the published ones."""
    choices = {name: x for name, x in PROCESSES.items() if isinstance(x, PublishedProcess)}
    return choose("process", name, choices)


class GammaWeights(PublishedProcess):
    """Weights come from a gamma process, and a row adds Poisson(weight × exposure) to a total."""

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

    def log_atom(self, log_weight: Array, share: Array, concentration: Array) -> Array:
        scaled = log_weight + log(concentration)
        return share * scaled - jnp.exp(scaled) - lax.lgamma(share)

    def draw_atoms(self, key: Array, share: Array, concentration: Array) -> Array:
        return variates.log_gamma(key, share) - log(concentration)

    def log_intensity(self, log_weight: Array, concentration: Array) -> Array:
        return -concentration * jnp.exp(log_weight)


def short_product(factor: Array, count: Array, max_count: int) -> Array:
    """Π (factor + i) over 1 ≤ i < count, for counts up to ``max_count``."""
    product = jnp.ones((), factor.dtype)
    for i in range(1, max_count):
        product = product * jnp.where(i < count, factor + i, 1)
    return product
