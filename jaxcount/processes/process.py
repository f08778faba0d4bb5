"""The description of a process, and the registry of all processes.

A random measure gives infinitely many columns a weight each. Row j samples them with an *exposure*
eⱼ that depends on its *own* parameter, and after any rows the measure has the *rate* b = c + Σ eⱼ.
Given those rows, all that matters about a column is its *total* a.

A matrix with K columns has the density γᴷ exp(−γλ) Π w(column) / K!. Here ln w(column) is
`log_column` of its total and the rate b after all rows, plus `log_cell` of each of its non-zeros.

======  =============  ============  ============
        own parameter  exposure      total
======  =============  ============  ============
NBP     none           1             counts
GNBP    logit pⱼ       −ln(1 − pⱼ)   table counts
BNBP    rⱼ             rⱼ            counts
======  =============  ============  ============
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import sparse

from jaxcount.counts.groups import Grouped
from jaxcount.counts.summaries import Histograms, Multisets, Statistics, multisets, of_rows
from jaxcount.distributions.base import CountDistribution
from jaxcount.numerics.elementary import log
from jaxcount.numerics.surfaces import Span
from jaxcount.processes.hyperpriors import CONCENTRATION, MASS, VAGUE, GlobalParameter, Hyperpriors
from jaxcount.processes.row_parameters import RowParameter, RowSummary

if TYPE_CHECKING:
    from jaxcount.processes.grouped_rules import GroupedRule
    from jaxcount.processes.prior import MatrixPrior


class Process(ABC):
    """All that the library knows about one process.

    A subclass declares its parameters and writes the six abstract methods. The others have
    defaults that follow from those six, and are overridden only for speed or for latent totals.
    Unless a method says otherwise, its arguments broadcast.

    An instance is a pytree of the *extra* global parameters, those beyond the mass and the
    concentration, which its methods read as attributes. They have the shape of ``rate``. In the
    registry they are None. Such an instance can be a static argument, as can one with plain
    numbers, which a sampler holds fixed.
    """

    name: ClassVar[str]
    extra_parameters: ClassVar[tuple[GlobalParameter, ...]] = ()
    row: ClassVar[RowParameter] = RowParameter()
    published: ClassVar[Hyperpriors] = VAGUE
    """The hyperpriors that ``"published"`` stands for."""

    discounted: ClassVar[type["Process"] | None] = None
    """The same process with a discount. Defining that class sets this."""

    prior: ClassVar[type["MatrixPrior"]]
    """The distribution that users call. Defining it sets this, and registers the process."""

    def __init_subclass__(cls) -> None:
        names = [parameter.name for parameter in cls.extra_parameters]
        keys = list(map(jax.tree_util.GetAttrKey, names))
        jax.tree_util.register_pytree_with_keys(
            cls,
            lambda process: (list(zip(keys, process.extras.values(), strict=True)), cls),
            lambda _, values: cls(**dict(zip(names, values, strict=True))),
        )

    def __init__(self, **extras: Any) -> None:
        vars(self).update({x.name: extras.get(x.name) for x in self.extra_parameters})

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
        return tuple(x for x in self.extra_parameters if self.extras[x.name] is None)

    @property
    def title(self) -> str:
        """How a message names the process."""
        return repr(self.name)

    def with_discount(self, discount: Any) -> "Process":
        if self.discounted is None:
            raise ValueError(f"The process {self.title} has no form with a discount.")
        return self.discounted(discount=discount)

    def at(self, **extras: Any) -> Self:
        """This process with these values of its extra parameters. Other keywords are ignored."""
        return type(self)(**self.extras | extras)

    def map(self, function: Callable[[Any], Any]) -> Self:
        """This process with the function applied to each extra parameter."""
        return jax.tree.map(function, self)

    # The mathematics that every process must give.

    @abstractmethod
    def column_rate(self, rate: Array, exposure: Array) -> Array:
        """λ: the expected number of new columns for each unit of mass, given the earlier rate."""

    @abstractmethod
    def log_column(self, total: Array, rate: Array) -> Array:
        """The factor of w(column) that is an integral over the column's weight, for a total ≥ 1."""

    @abstractmethod
    def log_cell(self, count: Array, exposure: Array) -> Array:
        """The factor of w(column) for a row that adds ``count`` ≥ 1 to the column's total."""

    @abstractmethod
    def first_hit(self, key: Array, rate: Array, exposure: Array) -> tuple[Array, Array]:
        """Draw the time in (0, exposure) at which a new column is first hit, and its weight.

        ``rate`` is that before this exposure. Both results have its shape.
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

    def log_mass_unit(self, concentration: Array) -> Array | None:
        """ln u, if the gamma hyperprior is that of the mass times u and not of the mass itself."""
        return None

    # The density. These defaults take time in proportion to the distinct counts and totals.

    def log_columns(self, statistics: Statistics, rate: Array, row_parameter: Array) -> Array:
        """Σ ln w(column) for one traced matrix."""
        _, totals, num_columns = statistics.column_totals
        rows, counts, num_cells = statistics.row_counts
        cells = num_cells * self.log_cell(counts, self.row.exposure(row_parameter)[rows])
        return cells.sum() + (num_columns * self.log_column(totals, rate)).sum()

    def log_traced_rows(self, statistics: Statistics, row_parameter: Array) -> Array:
        """For each row, the terms of `log_columns` that hold its own parameter."""
        rows, counts, num_cells = statistics.row_counts
        cells = num_cells * self.log_cell(counts, self.row.exposure(row_parameter)[rows])
        return jax.ops.segment_sum(cells, rows, len(row_parameter))

    def summarise_rows(self, matrix: sparse.csr_array) -> RowSummary:
        """Reduce a matrix, on the host, to what `log_rows` needs."""
        return row_summary(matrix)._replace(terms=Histograms.of(of_rows(matrix)))

    def log_rows(self, rows: RowSummary, index: Array, row_parameter: Array) -> Array:
        """The part of Σ ln w(column) that holds the own parameter of row ``index``."""
        assert isinstance(rows.terms, Histograms)
        process = self.map(_with_last_axis)
        exposure = self.row.exposure(row_parameter)[..., None]
        return rows.terms.total(lambda counts: process.log_cell(counts, exposure), index)

    def distinct_columns(self, columns: Multisets) -> tuple[Multisets, np.ndarray]:
        """The columns to summarise, and the index of each given column among them.

        A process for which each column is costly drops the repeats here.
        """
        return columns, np.arange(columns.tallies.shape[0])

    def summarise_columns(self, columns: Multisets, multiples: sparse.csr_array) -> Any:
        """Reduce columns, on the host, to what `log_column_sums` needs.

        Each row of ``multiples`` defines one sum, by the number of times that it takes each column.
        """
        size = columns.tallies.shape[0]
        totals, tallies = multisets(np.arange(size), columns.totals, size)
        return Histograms.of(Multisets(totals, multiples @ tallies))

    def log_column_sums(self, summary: Any, index: Array | int, rate: Array) -> Array:
        """The part of Σ ln w(column) that `log_rows` leaves, for sum ``index`` of a summary."""
        process = self.map(_with_last_axis)
        return summary.total(lambda totals: process.log_column(totals, rate[..., None]), index)

    @property
    def table_span(self) -> Span | None:
        """If `fit` should use `tabulate_columns`, the range of an extra parameter that it needs."""
        return None

    def tabulate_columns(self, columns: Multisets, multiples: sparse.csr_array, span: Span) -> Any:
        """A quicker summary than that of `summarise_columns`, which holds only within the span."""
        raise NotImplementedError

    prefers_table: ClassVar[bool] = False
    """Whether a large matrix's `log_prob` should also use that table, wherever it holds."""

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

    # The next row.

    def log_zeros(
        self, totals: Array, multiplicities: Array, rate: Array, exposure: Array
    ) -> Array:
        """Σ ln P(0) over columns, for each of a number of rows.

        The columns are the last axis of ``totals``, and the rows that of ``exposure``. ``rate``
        has a last axis of length 1.
        """
        process = self.map(_with_last_axis)
        rate = rate[..., None]
        totals = jnp.where(multiplicities > 0, totals, 1)[..., None, :]
        each = process.log_column(totals, rate + exposure[..., None])
        return (multiplicities[..., None, :] * (each - process.log_column(totals, rate))).sum(-1)

    def term(
        self, count: Array, total: Array, rate: Array, exposure: Array, max_count: int | None
    ) -> tuple[Array, Array | float]:
        """A new row's non-zero count n, as a pair (x, y) that stands for x·exp(y).

        In a column of total a > 0, the value is P(n) / (a P(0)). At a = 0 it is λ times the
        probability of n in a new column. Both leave out any factors that `log_row_terms` holds.
        ``max_count``, if given, bounds the counts, which may allow a cheaper formula.
        """
        known = jnp.where(total > 0, total, 1)
        rate = rate + exposure
        before = jnp.where(total > 0, self.log_column(known, rate) + log(known), 0)
        exponent = self.log_cell(count, exposure) + self.log_column(total + count, rate) - before
        return jnp.ones_like(exponent), exponent

    def log_row_terms(
        self, row_total: Array, num_nonzeros: Array, rate: Array, row_parameter: Array
    ) -> Array:
        """The factors of a row's terms that do not depend on the column."""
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
        """Draws × columns: the totals of one matrix under each rate, or just one row if fixed.

        Latent totals are drawn or, without ``rng``, are their means.
        """
        return grouped.column_totals.astype(np.int64)[None]

    # Optional parts. They import Numba only when they are asked for.

    @property
    def formulas(self) -> Any:
        """The named tuple by which compiled loops know the process. Without it, `fit` uses JAX."""
        return None

    @property
    def grouped_rule(self) -> "GroupedRule | None":
        """The prediction rule given the row sums, which topic models need."""
        return None


class PriorParameters(NamedTuple):
    """The parameters of one matrix's prior. All have the same leading axes, such as (chain, draw).

    Attributes:
        process: it holds the extra global parameters.
        own: the rows' own parameters, along a last axis. Draws of a process with none hold None.
    """

    process: Process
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


PROCESSES: dict[str, Process] = {}
"""The registry: every process by name. Defining a `MatrixPrior` adds its process."""


def row_summary(matrix: sparse.csr_array) -> RowSummary:
    return RowSummary(matrix.sum(1).astype(float), np.diff(matrix.indptr).astype(float))


def _with_last_axis(value: Array) -> Array:
    return value[..., None]
