"""The description of a process, and the registry of all processes.

A random measure gives infinitely many columns a weight each. Row j samples them with an *exposure*
eⱼ that depends on its *row parameter*, and after any rows the measure has the *rate* b = c + Σ eⱼ.
Given those rows, all that matters about a column is its *total* a.

A matrix with K columns has the density γᴷ exp(−γλ) Π w(column) / K!. Here ln w(column) is
`log_column` of its total and the rate b after all rows, plus `log_cell` of each of its non-zeros.

======  =============  ============  ============
        row parameter  exposure      total
======  =============  ============  ============
NBP     none           1             counts
GNBP    logit pⱼ       −ln(1 − pⱼ)   table counts
BNBP    rⱼ             rⱼ            counts
======  =============  ============  ============

That is a `Process`. In `processes.marked`, each column has exposures and a rate of its own.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import GetAttrKey, register_pytree_with_keys
from jax.typing import ArrayLike
from scipy import sparse

from jaxcount.counts.groups import Grouped
from jaxcount.counts.summaries import Histograms, Multisets, Statistics, multisets, of_rows
from jaxcount.distributions.base import CountDistribution
from jaxcount.numerics.elementary import log
from jaxcount.numerics.surfaces import Span, Surfaces
from jaxcount.processes.hyperpriors import CONCENTRATION, MASS, VAGUE, GlobalParameter, Hyperpriors
from jaxcount.processes.row_parameters import RowParameter, RowSummary


class BaseProcess:
    """A process's name and parameters, which is all that saving it or naming its draws needs.

    An instance is a pytree of the *extra* global parameters, those beyond the mass and the
    concentration. Its methods read them as attributes.

    In the registry, the extra parameters are None. Such an instance can be a static argument. So
    can one whose extra parameters are plain numbers, which a sampler then holds fixed.
    """

    name: ClassVar[str]
    extra_parameters: ClassVar[tuple[GlobalParameter, ...]] = ()
    row: ClassVar[RowParameter] = RowParameter()

    published: ClassVar[Hyperpriors] = VAGUE
    """The hyperpriors that ``"published"`` stands for."""

    discounted: ClassVar[type[Any] | None] = None
    """The same process with a discount. Defining that class sets this."""

    def __init_subclass__(cls) -> None:
        names = [parameter.name for parameter in cls.extra_parameters]
        keys = [GetAttrKey(name) for name in names]

        def flatten(process: BaseProcess) -> tuple[list[tuple[GetAttrKey, Array]], type]:
            return list(zip(keys, process.extras.values(), strict=True)), cls

        def unflatten(_: object, values: Iterable[Array]) -> BaseProcess:
            return cls(**dict(zip(names, values, strict=True)))

        register_pytree_with_keys(cls, flatten, unflatten)

    def __init__(self, **extras: ArrayLike | None) -> None:
        for parameter in self.extra_parameters:
            vars(self)[parameter.name] = extras.get(parameter.name)

    def __eq__(self, other: object) -> bool:
        return type(self) is type(other) and vars(self) == vars(other)

    def __hash__(self) -> int:
        return hash((type(self), *vars(self).values()))

    @property
    def parameters(self) -> tuple[GlobalParameter, ...]:
        """Every global parameter."""
        return MASS, CONCENTRATION, *self.extra_parameters

    @property
    def extras(self) -> dict[str, Any]:
        """The values of the extra parameters, by name."""
        return dict(vars(self))

    @property
    def inferred(self) -> tuple[GlobalParameter, ...]:
        """The extra parameters that have no value, and which a sampler must therefore move."""
        values = self.extras
        return tuple(extra for extra in self.extra_parameters if values[extra.name] is None)

    @property
    def title(self) -> str:
        """How a message names the process."""
        return repr(self.name)

    def with_discount(self, discount: ArrayLike | None) -> Self:
        """The discounted form of this process. A discount of None is left to be inferred."""
        if self.discounted is None:
            raise ValueError(f"The process {self.title} has no form with a discount.")
        return self.discounted(**self.extras | {"discount": discount})

    def at(self, **extras: ArrayLike | None) -> Self:
        """This process with these values of its extra parameters. Other keywords are ignored."""
        return type(self)(**(self.extras | extras))

    def map(self, function: Callable[[Any], ArrayLike]) -> Self:
        """This process with the function applied to each extra parameter."""
        return jax.tree.map(function, self)

    def with_last_axis(self) -> Self:
        """This process with a new last axis on each extra parameter, for broadcasting."""
        return self.map(lambda value: value[..., None])

    def log_mass_unit(self, concentration: Array) -> Array | None:
        """ln u, if the gamma hyperprior is that of the mass times u and not of the mass itself."""
        return None


class Process(BaseProcess, ABC):
    """A process whose columns all have the same rate.

    A subclass declares its parameters and writes the six abstract methods. The others have
    defaults that follow from those six, and are overridden only for speed or for latent totals.
    Unless a method says otherwise, its arguments broadcast, and the extra parameters have the shape
    of ``rate``.
    """

    prefers_table: ClassVar[bool] = False
    """Whether the ``log_prob`` of a large matrix should use `tabulate_columns`, as `fit` does."""

    # The mathematics that every process must give. For the draws, the rows take turns on a time
    # axis, each for as long as its exposure, and a column is hit at a rate equal to its weight.

    @abstractmethod
    def column_rate(self, rate: Array, exposure: Array) -> Array:
        """λ: the expected number of new columns for each unit of mass, given the earlier rate."""

    @abstractmethod
    def log_column(self, total: Array, rate: Array) -> Array:
        """The log of the factor of w(column) that integrates over the weight, for a total ≥ 1."""

    @abstractmethod
    def log_cell(self, count: Array, exposure: Array) -> Array:
        """The log of the factor of w(column) for a row that adds ``count`` ≥ 1 to the total."""

    @abstractmethod
    def first_hit(self, key: Array, rate: Array, exposure: Array) -> tuple[Array, Array]:
        """Draw the time in (0, exposure) at which a new column is first hit, and its weight.

        ``rate`` is the rate before this exposure. Both results have its shape.
        """

    @abstractmethod
    def draw_weights(self, key: Array, totals: Array, rate: Array) -> Array:
        """Draw the weights of columns seen before, and give 0 where the total is 0."""

    @abstractmethod
    def draw_counts(
        self, key: Array, weights: Array, exposure: Array, remaining: Array, started: Array
    ) -> Array:
        """Draw the counts of cells, given their columns' weights.

        ``exposure`` is the row's whole exposure. ``remaining`` is the part of it after the column's
        first hit, which is 0 for earlier rows. ``started`` marks the row of that hit.
        """

    # The density of a traced matrix, which cannot be summarised on the host.

    def _log_cells(self, statistics: Statistics, row_parameter: Array) -> Array:
        """`log_cell` for each item of ``statistics.row_counts``, times its multiplicity."""
        rows, counts, num_cells = statistics.row_counts
        return num_cells * self.log_cell(counts, self.row.exposure(row_parameter)[rows])

    def log_columns(self, statistics: Statistics, rate: Array, row_parameter: Array) -> Array:
        """Σ ln w(column) for one matrix. ``row_parameter`` has a value for each row."""
        _, totals, num_columns = statistics.column_totals
        log_cells = self._log_cells(statistics, row_parameter).sum()
        return log_cells + (num_columns * self.log_column(totals, rate)).sum()

    def log_traced_rows(self, statistics: Statistics, row_parameter: Array) -> Array:
        """For each row, the terms of `log_columns` that involve its row parameter."""
        rows, _, _ = statistics.row_counts
        log_cells = self._log_cells(statistics, row_parameter)
        return jax.ops.segment_sum(log_cells, rows, len(row_parameter))

    # The density of a concrete matrix, from summaries that are made once on the host. These
    # defaults take time in proportion to the distinct counts and totals.

    def summarise_rows(self, matrix: sparse.csr_array) -> RowSummary:
        """Reduce a matrix to what `log_rows` needs."""
        return RowSummary.of(matrix, terms=Histograms.of(of_rows(matrix)))

    def log_rows(self, rows: RowSummary, index: Array, row_parameter: Array) -> Array:
        """The part of Σ ln w(column) that involves the row parameter of row ``index``."""
        assert isinstance(rows.terms, Histograms)
        process = self.with_last_axis()
        exposure = self.row.exposure(row_parameter)[..., None]
        return rows.terms.total(lambda counts: process.log_cell(counts, exposure), index)

    def distinct_columns(self, columns: Multisets) -> tuple[Multisets, np.ndarray]:
        """The columns to summarise, and the index of each given column among them.

        A process for which each column is costly drops the repeats here.
        """
        return columns, np.arange(columns.tallies.shape[0])

    def summarise_columns(self, columns: Multisets, multiples: sparse.csr_array) -> Any:
        """Reduce columns to a pytree that only this process's `log_column_sums` need understand.

        ``multiples`` is sums × columns. Each of its rows defines one sum of the columns' terms, by
        the number of times that it takes each column.
        """
        totals, tallies = tally_totals(columns)
        return Histograms.of(Multisets(totals, multiples @ tallies))

    def log_column_sums(self, summary: Any, index: Array | int, rate: Array) -> Array:
        """The part of Σ ln w(column) that `log_rows` leaves out, for sum ``index`` of a summary."""
        process = self.with_last_axis()
        return summary.total(lambda totals: process.log_column(totals, rate[..., None]), index)

    @property
    def table_span(self) -> Span | None:
        """The range of the extra parameter that `tabulate_columns` must cover, if there is one."""
        return None

    def tabulate_columns(
        self, columns: Multisets, multiples: sparse.csr_array, span: Span
    ) -> Surfaces:
        """A quicker summary than that of `summarise_columns`, which holds only within the span."""
        raise NotImplementedError

    # Explicit weights. A column's mean count is proportional to exp(log_weight).

    def log_intensity(self, log_weight: Array, concentration: Array) -> Array:
        """The log density of the Lévy measure in the log weight, for a unit of mass."""
        raise NotImplementedError(f"The process {self.title} has no explicit weights.")

    def weight_from(self, log_weight: Array) -> Array:
        """The weight as `draw_counts` takes it. A count is 0 with probability exp(−weight × e)."""
        return jnp.exp(log_weight)

    def log_count_given(self, count: Array, log_weight: Array, row_parameter: Array) -> Array:
        """The log probability of a cell's count."""
        raise NotImplementedError(f"The process {self.title} has no explicit weights.")

    def moments_given(self, log_weight: Array, row_parameter: Array) -> tuple[Array, Array]:
        """The mean and the variance of a cell's count."""
        raise NotImplementedError(f"The process {self.title} has no explicit weights.")

    # The next row. Its score is that of a row of zeros, times a `count_term` for each non-zero.
    # Here ``rate`` is that of the earlier rows, and P(n) is the probability of a count n in a
    # column.

    def log_zeros(
        self, totals: Array, multiplicities: Array, rate: Array, exposure: Array
    ) -> Array:
        """Σ ln P(0) over the old columns, for each of several new rows, as (..., rows).

        Args:
            totals: (..., columns).
            multiplicities: (..., columns), the number of columns that have each total.
            rate: (..., 1).
            exposure: (..., rows).
        """
        process = self.with_last_axis()
        rate = rate[..., None]
        totals = jnp.where(multiplicities > 0, totals, 1)[..., None, :]
        # A zero leaves a column's total as it is, and only raises its rate.
        after = process.log_column(totals, rate + exposure[..., None])
        before = process.log_column(totals, rate)
        return (multiplicities[..., None, :] * (after - before)).sum(-1)

    def count_term(
        self, count: Array, total: Array, rate: Array, exposure: Array, max_count: int | None
    ) -> tuple[Array, Array | float]:
        """The factor of a new row's score for a non-zero count n, as (x, y) for x·exp(y).

        In a column of total a > 0, the value is P(n) / (a P(0)). At a = 0 it is λ times the
        probability of n in a new column. Both leave out any factors that `log_row_terms` holds.
        ``max_count``, if given, bounds the counts, which may allow a cheaper formula.
        """
        positive_total = jnp.where(total > 0, total, 1)
        rate = rate + exposure
        log_divisor = self.log_column(positive_total, rate) + log(positive_total)
        log_divisor = jnp.where(total > 0, log_divisor, 0)
        log_with_count = self.log_cell(count, exposure) + self.log_column(total + count, rate)
        exponent = log_with_count - log_divisor
        return jnp.ones_like(exponent), exponent

    def log_row_terms(
        self, row_total: Array, num_nonzeros: Array, rate: Array, row_parameter: Array
    ) -> Array:
        """The log of the factors that `count_term` leaves out, which all columns share."""
        return jnp.zeros_like(row_total)

    def old_count(self, totals: Array, rate: Array, row_parameter: Array) -> CountDistribution:
        """The distribution of a new row's count in a column seen before."""
        raise NotImplementedError(f"The process {self.title} gives only whole rows.")

    def new_count(self, rate: Array, row_parameter: Array) -> CountDistribution:
        """The distribution of a new row's count in a new column."""
        raise NotImplementedError(f"The process {self.title} gives only whole rows.")

    # Totals. These defaults are for a process whose totals are the sums of its counts.

    def draw_additions(self, key: Array, counts: Array, weights: Array) -> Array:
        """Draw what integer ``counts`` add to their columns' totals."""
        return counts

    def column_totals(
        self, grouped: Grouped, rates: np.ndarray, rng: np.random.Generator | None
    ) -> np.ndarray:
        """The totals of one matrix, as rates × columns, or as one row if they are not latent.

        Latent totals are drawn or, without ``rng``, are their means.
        """
        return grouped.column_totals.astype(np.int64)[None]

    @property
    def formulas(self) -> Any:
        """The named tuple by which compiled loops know the process. Without it, `fit` uses JAX.

        A version imports its module of `loops` here, so that a prior alone does not import Numba.
        """
        return None


class PriorParameters(NamedTuple):
    """The parameters of one matrix's prior, as NumPy or JAX arrays.

    All have the same leading axes, such as (chain, draw).

    Attributes:
        process: a `BaseProcess`, which holds the extra global parameters.
        row_parameter: the parameters of all rows, along a further last axis. It is None in the
            posterior draws of a process whose rows have none.
    """

    process: Any
    mass: Any
    concentration: Any
    row_parameter: Any

    @property
    def scalars(self) -> dict[str, Any]:
        """The global parameters, by name."""
        return {"mass": self.mass, "concentration": self.concentration} | self.process.extras

    def named(self) -> dict[str, Any]:
        """All parameters, under the names that the prior gives them."""
        return self.scalars | self.process.row.named(self.row_parameter)


PROCESSES: dict[str, Any] = {}
"""The registry: every `BaseProcess` by name. Defining a `MatrixPrior` adds its process."""


def tally_totals(columns: Multisets) -> Multisets:
    """Each column as a set that holds only its total."""
    num_columns = columns.tallies.shape[0]
    return multisets(np.arange(num_columns), columns.totals, num_columns)
