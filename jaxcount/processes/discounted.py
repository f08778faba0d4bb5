"""What the three priors share when they have a discount.

A discount a < 1 multiplies the Lévy measure by x⁻ᵃ/Γ(1 − a). A column seen before then behaves as
it does without one, but with its total less a. The rows' part of the model does not change.

The number of columns for a unit of mass changes by orders of magnitude with a and c. The mass's
hyperprior is therefore put on γu, where u is about cᵃ/(1 − a), and is 1 without a discount.
"""

from abc import abstractmethod
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
from jax import Array, lax, random
from numpyro.distributions import Beta, Distribution, TransformedDistribution, constraints
from numpyro.distributions.transforms import AffineTransform
from scipy import sparse

from jaxcount.counts.summaries import Multisets, Statistics
from jaxcount.counts.validation import is_traced
from jaxcount.distributions.base import CountDistribution
from jaxcount.distributions.parameters import BELOW_ONE, Parameter
from jaxcount.numerics import discounted_levy, surfaces
from jaxcount.numerics.elementary import log, log1p
from jaxcount.numerics.loops.constants import INFERRED_DISCOUNTS
from jaxcount.numerics.special import log_rising
from jaxcount.numerics.surfaces import Span, Surfaces
from jaxcount.processes.hyperpriors import GlobalParameter, Hyperpriors, PriorArrays
from jaxcount.processes.prior import MatrixPrior
from jaxcount.processes.process import Process
from jaxcount.processes.row_parameters import RowSummary
from jaxcount.runtime.widening import jit_in_float64


class _StretchedBeta(TransformedDistribution):
    # NumPyro's HMCGibbs refuses a support whose bounds are arrays, as a transform's are.
    support = constraints.interval(*INFERRED_DISCOUNTS)


def _hyperprior(priors: Hyperpriors | PriorArrays) -> Distribution:
    low, high = INFERRED_DISCOUNTS
    stretch = AffineTransform(low, high - low, domain=constraints.unit_interval)
    return _StretchedBeta(Beta(*priors.discount), stretch)


DISCOUNT = GlobalParameter(
    "discount",
    BELOW_ONE,
    _hyperprior,
    support=constraints.interval(*INFERRED_DISCOUNTS),
    start=1.4,  # This unconstrained value is a discount of about 0.
)


class DiscountedProcess(Process):
    """A process with a discount. ``base`` is the same process without one."""

    base: ClassVar[Process]
    extra_parameters = (DISCOUNT,)
    discount: Any  # an array, a plain number or None, as `Process` explains

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        base = vars(cls).get("base")
        if base is not None:
            cls.name = base.name
            cls.row = base.row
            cls.published = base.published
            type(base).discounted = cls

    @property
    def title(self) -> str:
        return f"{self.name!r} with a discount"

    @property
    def formulas(self) -> Any:
        return self.base.formulas

    @abstractmethod
    def measure_formulas(self, discount: np.ndarray) -> tuple:
        """The named tuple by which loops know the Lévy measure.

        It holds ``discount``, an array of one element, which the sampler changes in place.
        """

    def reduced(self, totals: Array) -> Array:
        """Totals less the discount. Any below 1 stand for unseen columns, and stay as they are."""
        return jnp.where(totals >= 1, totals - self.discount, totals)

    # The discount does not change what concerns only the rows.

    def log_cell(self, count: Array, exposure: Array) -> Array:
        return self.base.log_cell(count, exposure)

    def log_traced_rows(self, statistics: Statistics, row_parameter: Array) -> Array:
        return self.base.log_traced_rows(statistics, row_parameter)

    def summarise_rows(self, matrix: sparse.csr_array) -> RowSummary:
        return self.base.summarise_rows(matrix)

    def log_rows(self, rows: RowSummary, index: Array, row_parameter: Array) -> Array:
        return self.base.log_rows(rows, index, row_parameter)

    def draw_counts(
        self, key: Array, weights: Array, exposure: Array, remaining: Array, started: Array
    ) -> Array:
        return self.base.draw_counts(key, weights, exposure, remaining, started)

    def draw_additions(self, key: Array, counts: Array, weights: Array) -> Array:
        return self.base.draw_additions(key, counts, weights)

    # A column seen before behaves as it does without a discount, given its reduced total.

    def draw_weights(self, key: Array, totals: Array, rate: Array) -> Array:
        return self.base.draw_weights(key, self.reduced(totals), rate)

    def log_zeros(
        self, totals: Array, multiplicities: Array, rate: Array, exposure: Array
    ) -> Array:
        return self.base.log_zeros(self.reduced(totals), multiplicities, rate, exposure)

    def old_count(self, totals: Array, rate: Array, row_parameter: Array) -> CountDistribution:
        return self.base.old_count(self.reduced(totals), rate, row_parameter)

    # Explicit weights.

    @abstractmethod
    def log_jump(self, log_weight: Array) -> Array:
        """ln x, where the discount multiplies the Lévy measure by x⁻ᵃ/Γ(1 − a)."""

    def log_intensity(self, log_weight: Array, concentration: Array) -> Array:
        log_factor = -self.discount * self.log_jump(log_weight) - lax.lgamma(1 - self.discount)
        return self.base.log_intensity(log_weight, concentration) + log_factor

    # The table of the columns' terms.

    @property
    def table_span(self) -> Span:
        if self.discount is None:
            return Span(*INFERRED_DISCOUNTS)
        return Span(float(np.min(self.discount)), float(np.max(self.discount)))

    @abstractmethod
    def tabulate_columns(
        self, columns: Multisets, multiples: sparse.csr_array, span: Span
    ) -> Surfaces:
        """`summarise_columns` as a table in the rate and the discount."""

    def log_column_sums(self, summary: object, index: Array | int, rate: Array) -> Array:
        if isinstance(summary, Surfaces):
            return surfaces.evaluate(summary, index, rate, self.discount)
        return super().log_column_sums(summary, index, rate)

    # The next row. A non-zero adds at least one to its column's total. `count_term` takes the
    # factor of that first addition apart, since only that factor differs between old and new
    # columns.

    def first_divisor(self, shape: Array, rate: Array) -> Array:
        """d, where adding one to a column's total multiplies exp(`log_column`) by shape/d.

        ``shape`` is the column's total less a.
        """
        return rate

    @abstractmethod
    def log_after_first(self, count: Array, shape: Array, rate: Array, exposure: Array) -> Array:
        """The log of all the factors of `count_term` but that of the first addition.

        ``shape`` is the column's total plus 1 − a, and ``rate`` includes the row's exposure.
        """

    def count_term(
        self, count: Array, total: Array, rate: Array, exposure: Array, max_count: int | None
    ) -> tuple[Array, Array | float]:
        positive_total = jnp.maximum(total, 1)
        rate = rate + exposure
        log_rest = self.log_after_first(count, total + 1 - self.discount, rate, exposure)

        # In an old column of total t, the first addition gives (t − a)/d, and `count_term` divides
        # by t. In a new column, it gives the factor of a column of total 1.
        log_first_if_old = -log(self.first_divisor(positive_total - self.discount, rate))
        log_first_if_new = self.log_column(jnp.ones_like(rate), rate)
        is_old = total > 0
        log_first = jnp.where(is_old, log_first_if_old, log_first_if_new)
        factor = jnp.where(is_old, 1 - self.discount / positive_total, 1)
        return factor, log_first + log_rest

    def new_count(self, rate: Array, row_parameter: Array) -> CountDistribution:
        return NewCount(self, rate, row_parameter)

    @abstractmethod
    def factorial_moments(self, rate: Array, row_parameter: Array) -> tuple[Array, Array]:
        """The means of n and of n(n − 1) for the count n in a new column, each times λ."""


class DiscountedGamma(DiscountedProcess):
    """Weights come from a generalized gamma process."""

    def measure_formulas(self, discount: np.ndarray) -> tuple:
        from jaxcount.processes.loops.discount_formulas import GeneralizedGamma

        return GeneralizedGamma(discount)

    def column_rate(self, rate: Array, exposure: Array) -> Array:
        return discounted_levy.gamma_rate(rate, exposure, self.discount)

    def log_mass_unit(self, concentration: Array) -> Array:
        return self.discount * log(concentration) - log1p(-self.discount)

    def log_column(self, total: Array, rate: Array) -> Array:
        return log_rising(1 - self.discount, total - 1) + (self.discount - total) * log(rate)

    def first_hit(self, key: Array, rate: Array, exposure: Array) -> tuple[Array, Array]:
        return discounted_levy.first_gamma_hit(key, rate, exposure, self.discount)

    def log_jump(self, log_weight: Array) -> Array:
        return log_weight

    def weight_moments(self, rate: Array) -> tuple[Array, Array]:
        """The integrals of the weight and of its square under the Lévy measure of this rate."""
        first = rate ** (self.discount - 1)
        return first, first * (1 - self.discount) / rate


class NewCount(CountDistribution):
    """The count of a row in a new column, under a prior with a discount."""

    arg_constraints = {
        "rate": constraints.positive,
        "row_parameter": constraints.real,
        "discount": BELOW_ONE,
    }
    pytree_aux_fields = ("_process_class",)
    support = constraints.positive_integer
    rate: Array
    row_parameter: Array
    discount: Array

    def __init__(self, process: DiscountedProcess, rate: Array, row_parameter: Array) -> None:
        self._process_class = type(process)
        super().__init__(
            rate=rate, row_parameter=row_parameter, discount=process.discount, validate_args=None
        )

    @property
    def _process(self) -> DiscountedProcess:
        return self._process_class(discount=self.discount)

    def _log_density(self, value: Array) -> Array:
        # In a column of total 0, `count_term` has a factor of 1, and gives λ times this
        # probability.
        process = self._process
        exposure = process.row.exposure(self.row_parameter)
        _, exponent = process.count_term(value, jnp.zeros_like(value), self.rate, exposure, None)
        log_row = process.log_row_terms(value, jnp.ones_like(value), self.rate, self.row_parameter)
        return exponent + log_row - log(process.column_rate(self.rate, exposure))

    def _draw(self, key: Array) -> Array:
        process = self._process
        hit_key, key = random.split(key)
        exposure = process.row.exposure(self.row_parameter)
        time, weight = process.first_hit(hit_key, self.rate, exposure)
        started = jnp.bool_(True)
        return process.draw_counts(key, weight, exposure, exposure - time, started)

    @property
    def mean(self) -> Array:
        return _mean_and_variance(self._process, (self.rate, self.row_parameter))[0]

    @property
    def variance(self) -> Array:
        return _mean_and_variance(self._process, (self.rate, self.row_parameter))[1]


@jit_in_float64()  # λ underflows float32 at a very negative discount.
def _mean_and_variance(process: DiscountedProcess, parameters: tuple[Array, Array]) -> Array:
    """The mean and the variance of a new column's count, stacked along a first axis."""
    rate, row_parameter = parameters
    column_rate = process.column_rate(rate, process.row.exposure(row_parameter))
    first, second = process.factorial_moments(rate, row_parameter)
    mean = first / column_rate
    mean_pairs = second / column_rate
    variance = jnp.where(jnp.isinf(mean_pairs), jnp.inf, mean_pairs + mean * (1 - mean))
    return jnp.stack([mean, variance])


def _is_zero(discount: Parameter) -> bool:
    """Whether a discount is the plain number 0, so that the process without one can serve."""
    if is_traced(discount) or np.ndim(discount):
        return False
    value = np.asarray(discount)
    return value.dtype.kind in "biuf" and bool(value == 0)


class DiscountablePrior(MatrixPrior):
    """A prior whose pytree has a leaf for the discount only if it was given one."""

    pytree_data_fields = ("_discount",)
    _discount: Any = None  # None, or what the user gave until `MatrixPrior` makes it an array

    def __init__(
        self, mass: Parameter, concentration: Parameter, *, discount: Parameter, **others: Any
    ) -> None:
        if discount is None:
            raise TypeError("discount must be a number below 1, not None. For none, give 0.")
        if not _is_zero(discount):
            # This switches `_description`, so that the base class checks and stores the discount.
            self._discount = discount
            others["discount"] = discount
        super().__init__(mass, concentration, **others)

    @property
    def discount(self) -> Array:
        if self._discount is None:
            return jnp.zeros_like(self.mass)
        return self._discount

    @discount.setter
    def discount(self, value: Array) -> None:
        self._discount = value

    @property
    def _description(self) -> Any:
        if self._discount is None:
            return self._process
        return self._process.with_discount(None)
