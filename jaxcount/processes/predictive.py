"""The distribution of the next row of a matrix."""

import math
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array, random
from jax.ops import segment_sum
from numpyro.distributions import Distribution, MixtureGeneral, MixtureSameFamily, Poisson

from jaxcount.arguments import choose, whole_number
from jaxcount.counts.matching import aligned
from jaxcount.counts.padding import bucket
from jaxcount.counts.prepared import as_array_if_nested, as_counts, as_entries, is_dense, names_of
from jaxcount.counts.validation import is_traced
from jaxcount.distributions.overflow import raise_if
from jaxcount.distributions.parameters import broadcast_shape
from jaxcount.distributions.running_model import enclosing_call
from jaxcount.distributions.whole_events import WholeEvent, stretched_axes
from jaxcount.numerics import variates
from jaxcount.processes.constructions import draw_row, fit_width, map_draws
from jaxcount.processes.density import dense_counts, stays_dense
from jaxcount.processes.process import Process
from jaxcount.processes.published import PublishedProcess
from jaxcount.processes.row_scores import NextRow, score_dense, score_sparse
from jaxcount.processes.support import CountRows
from jaxcount.processes.vocabularies import NORMALISED, PUBLISHED, Vocabulary
from jaxcount.runtime.promotion import usual_promotion_in_methods

_DIFFERENT_EVENTS = (
    "These matrices have seen different columns, so one row's log probabilities under them are of "
    "different events, and must not be compared or mixed. For that, call predictive with "
    "vocabulary='finite'. To get these values all the same, outside a mixture, give "
    "vocabulary='open'."
)


@dataclass(frozen=True, eq=False)
class _Names:
    """An index that can be a static part of a pytree."""

    index: pd.Index


def _check_vocabulary(process: Process, vocabulary: str | None) -> None:
    if vocabulary == "finite" and not isinstance(process, PublishedProcess):
        raise ValueError(f"The process {process.title} has no finite vocabulary.")


@usual_promotion_in_methods
class RowPredictive(WholeEvent):
    """The distribution of a new row, given the rows so far.

    Get one from the ``predictive`` method of a prior or a `Posterior`. A row starts with one count
    for each column of the earlier rows, and any further columns follow. A column that was all zero
    counts as new too. If both the earlier and the new rows have named columns, names decide.

    The old columns' counts are independent, and there are Poisson(γ λ(b, e)) new columns, where e
    is the row's exposure and λ is as in the prior's expected number of columns.

    With ``vocabulary="finite"``, the V columns are all the features there are, and each has γ/V
    added to its total. The distributions of all matrices with those columns are then over the same
    rows, so they can be compared, or be the components of a mixture.

    The batch axes (draws, classes, rows) broadcast against the leading axes of a value, so the
    last of them lines up with the rows of a matrix.

    Attributes:
        totals: each column's sum of counts or, for the GNBP, of table counts.
        mass: γ.
        rate: b, the concentration plus the exposures of the earlier rows.

    Examples:
        >>> from jaxcount import NBP
        >>> row = NBP(4.5, 1.3, num_rows=2).predictive([[3, 0, 1], [0, 2, 1]])
        >>> round(float(row.num_new_columns.mean), 3)
        1.191

    References:
        Zhou, Padilla and Scott (2016). Priors for random count matrices derived from a family
        of negative binomial processes. JASA 111, 1144-1156.
    """

    pytree_data_fields = ("totals", "mass", "rate", "_row_parameter", "_process")
    pytree_aux_fields = ("_names", "_vocabulary", "max_new_columns")
    support = CountRows()
    _remedy = "A row is one observation, so sample it outside the plate or mask over its columns."

    def __init__(
        self,
        process: Process,
        totals: Array,
        mass: Array,
        rate: Array,
        row_parameter: Array,
        *,
        column_names: pd.Index | None = None,
        max_new_columns: int | None = None,
        vocabulary: str | None = "open",
    ) -> None:
        """A ``vocabulary`` of None is open too, but refuses to compare different events."""
        if vocabulary is not None:
            choose("vocabulary", vocabulary, dict.fromkeys(["open", "finite"]))
        _check_vocabulary(process, vocabulary)
        self._vocabulary = vocabulary
        if max_new_columns is not None:
            max_new_columns = whole_number("max_new_columns", max_new_columns, minimum=1)
        self._process = process
        self.max_new_columns = max_new_columns
        self._names = None if column_names is None else _Names(column_names)
        self.totals = totals
        self.mass = mass
        self.rate = rate
        self._row_parameter = row_parameter
        super().__init__(self._leaf_shape, totals.shape[-1:] if self._is_finite else (1,))

    @property
    def _is_finite(self) -> bool:
        return self._vocabulary == "finite"

    @property
    def _leaf_shape(self) -> tuple[int, ...]:
        """The batch shape of the leaves, which vmap may have stacked or sliced."""
        return broadcast_shape(
            counts=self.totals.shape[:-1],
            prior=np.broadcast_shapes(self.mass.shape, self.rate.shape),
            row_parameter=self._row_parameter.shape,
        )

    def _broadcast(self, batch_shape: tuple[int, ...]) -> None:
        self._row_parameter = jnp.broadcast_to(self._row_parameter, batch_shape)

    @property
    def num_new_columns(self) -> Distribution:
        """The distribution of the number of new columns."""
        rate = self.mass * self._process.column_rate(
            self.rate, self._process.row.exposure(self._row_parameter)
        )
        if self._is_finite:
            raise ValueError("A finite vocabulary has no new columns.")
        return Poisson(jnp.broadcast_to(rate, self._leaf_shape))

    @property
    def new_count(self) -> Distribution:
        """The distribution of the count in each new column."""
        return self._process.new_count(
            jnp.broadcast_to(self.rate, self._leaf_shape), self._row_parameter
        )

    def _old_counts(self) -> tuple[Array, Distribution]:
        """Which columns can have a count, and the distribution of each."""
        totals = self.totals
        rate = jnp.broadcast_to(self.rate, self._leaf_shape)
        if self._is_finite:
            totals = totals + self.mass[..., None] / totals.shape[-1]
        parameters = (
            jnp.where(totals > 0, totals, 1),
            rate[..., None],
            self._row_parameter[..., None],
        )
        return totals > 0, self._process.map(lambda x: x[..., None]).old_count(*parameters)

    def _old_moment(self, name: str) -> Array:
        seen, counts = self._old_counts()
        return jnp.where(seen, getattr(counts, name), 0)

    @property
    def mean(self) -> Array:
        """The mean count in each column of the earlier rows."""
        return self._old_moment("mean")

    @property
    def variance(self) -> Array:
        """The variance of the count in each column of the earlier rows."""
        return self._old_moment("variance")

    def log_prob(self, value: Any, intermediates: Any = None) -> Array:
        """The log probability of each row, dense or sparse.

        It sums to 1 over the counts in the old columns and the sequence of counts in new ones.
        Where a new column stands does not matter. Under the finite vocabulary, it sums to 1 over
        the counts in the V columns.
        """
        value = as_array_if_nested(value)
        if self._is_finite:
            scores = self._evaluate(self._in_vocabulary(value), PUBLISHED["finite"])
        else:
            scores = self._evaluate(value, NORMALISED)
            self._check_one_sample_space(value.shape[:-1])
        return self._counted_once(scores, value)

    def _check_one_sample_space(self, rows: tuple[int, ...]) -> None:
        """Raise if one row is scored against matrices that have seen different columns."""
        mixture = (enclosing_call((MixtureSameFamily, MixtureGeneral)) or {}).get("self")
        if isinstance(mixture, MixtureGeneral):
            for other in mixture.component_distributions:
                raise_if(self._differs_from(getattr(other, "base_dist", other)), _DIFFERENT_EVENTS)
        is_checked = self._vocabulary is None or isinstance(mixture, MixtureSameFamily)
        axes = tuple(axis - 1 for axis in stretched_axes(self.totals.shape[:-1], rows))
        if is_checked and axes:
            seen = self.totals > 0
            raise_if(seen.any(axes) != seen.all(axes), _DIFFERENT_EVENTS)

    def _differs_from(self, other: Distribution) -> Any:
        """Whether, or in which columns, another distribution is over other events than this one."""
        if not isinstance(other, RowPredictive) or other._is_finite:
            return True
        if self._names and other._names and not self._names.index.equals(other._names.index):
            return True
        width = max(self.totals.shape[-1], other.totals.shape[-1])

        def seen(totals: Array) -> Array:
            padding = [(0, 0)] * (totals.ndim - 1) + [(0, width - totals.shape[-1])]
            return jnp.pad(totals > 0, padding)

        return seen(self.totals) != seen(other.totals)

    def _aligned(self, value: Any) -> Any:
        names = names_of(value)
        if names is None:
            return value
        about = self._names and self._names.index, self.totals.shape[-1], "The predictive"
        return aligned(value.matrix, names, *about, argument="value", may_be_wider=True)

    def _in_vocabulary(self, value: Any) -> Any:
        rows = self._aligned(value)
        width = self.totals.shape[-1]
        if names_of(value) is not None and rows.indices.max(initial=0) < width:
            return rows[:, :width]
        if rows.shape[-1:] != (width,):
            raise ValueError(
                f"The finite vocabulary has {width:,} features, but these rows have others: their "
                f"shape is {rows.shape}. Give the earlier rows a column of zeros for each."
            )
        return rows

    def log_score(self, value: Any, *, vocabulary: str = "infinite") -> Array:
        """The score by which Zhou, Padilla and Scott rank classes.

        Args:
            value: rows, dense or sparse.
            vocabulary: ``"infinite"`` is `log_prob` plus ln[K!/(K + K⁺)!], and is not normalised.
                ``"finite"`` takes the V columns of ``value`` to be all the features there are,
                and adds γ/V to the total of each.
        """
        _check_vocabulary(self._process, vocabulary)
        return self._evaluate(value, choose("vocabulary", vocabulary, PUBLISHED))

    def _evaluate(self, value: Any, vocabulary: Vocabulary) -> Array:
        value = self._aligned(as_array_if_nested(value))
        if not value.shape or value.shape[-1] < self.totals.shape[-1]:
            raise ValueError(
                f"Expected rows with at least the {self.totals.shape[-1]} columns of the earlier "
                f"rows, but got shape {value.shape}."
            )
        broadcast_shape(predictive=self._leaf_shape, rows=value.shape[:-1])
        totals = self.totals
        scalars = NextRow(self._process, self.mass, self.rate, self._row_parameter)
        single = len(value.shape) == 1 or value.shape[0] == 1
        if stays_dense(value) or (is_dense(value) and single):
            return score_dense(vocabulary, dense_counts(value), totals, scalars)
        if not is_traced(value):
            value = as_counts(value)
        entries = as_entries(value)
        (num_rows, width) = value.shape
        if num_rows == 1:
            # One row meets every element of the batch.
            scalars = jax.tree.map(lambda x: x[..., None], scalars)
            scores = score_sparse(vocabulary, 1, entries, width, totals[..., None, :], scalars)
            return scores.reshape(self._leaf_shape or (1,))
        shared = self._leaf_shape[-1:] in ((), (1,))
        capacity = bucket(num_rows) if shared else num_rows
        return score_sparse(vocabulary, capacity, entries, width, totals, scalars)[..., :num_rows]

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Array:
        """Exact draws: the old columns, then the new ones, padded with zeros.

        Under ``jit`` a row that passes ``max_new_columns`` raises an error.
        """
        if self._is_finite:
            return self._old_counts()[1].sample(key, sample_shape)
        shape = tuple(sample_shape) + self._leaf_shape
        size = math.prod(shape)
        num_old = self.totals.shape[-1]
        totals = jnp.broadcast_to(self.totals, (*shape, num_old)).reshape(size, num_old)
        process, mass, rate, row_parameter = jax.tree.map(
            lambda x: jnp.broadcast_to(x, shape).ravel(),
            NextRow(self._process, self.mass, self.rate, self._row_parameter),
        )
        exposure = process.row.exposure(row_parameter)
        arrival_key, key = random.split(key)
        arrivals = variates.poisson(arrival_key, mass * process.column_rate(rate, exposure))
        draws = fit_width(
            lambda width: map_draws(_draw, width, key, (process, totals, arrivals, rate, exposure)),
            arrivals,
            cells_per_column=size,
            capacity=self.max_new_columns,
            setting="max_new_columns",
        )
        return draws.reshape(shape + draws.shape[1:])


def may_have_different_columns(matrices: Any) -> bool:
    """Whether a stack may have a column that is all zero in only some of its matrices."""
    if not is_dense(matrices) or matrices.ndim < 3:
        return False
    if is_traced(matrices):
        return True
    seen: Any = np.asarray(matrices).any(-2)
    axes = tuple(range(seen.ndim - 1))
    return bool((seen.any(axes) != seen.all(axes)).any())


def column_totals(value: Any, dtype: Any) -> Array:
    """The column sums of any kind of matrix. A traced value that is not a count gives NaN."""
    if stays_dense(value):
        counts = jnp.asarray(dense_counts(value), dtype)
        return jnp.where(counts >= 0, counts, jnp.nan).sum(-2)
    if not is_traced(value):
        return jnp.asarray(as_counts(value).matrix.sum(0), dtype)
    entries = as_entries(value)
    return segment_sum(jnp.asarray(entries.counts, dtype), entries.columns, value.shape[1])


def _draw(
    width: int,
    key: Array,
    process: Process,
    totals: Array,
    num_new: Array,
    rate: Array,
    exposure: Array,
) -> Array:
    is_new = jnp.pad(jnp.arange(width) < num_new, (len(totals), 0))
    return draw_row(process, key, jnp.pad(totals, (0, width)), is_new, rate, exposure)[0]
