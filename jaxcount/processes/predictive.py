"""The distribution of the next row of a matrix."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array, random
from jax.ops import segment_sum
from jax.typing import DTypeLike
from numpyro.distributions import Distribution, MixtureGeneral, MixtureSameFamily, Poisson

from jaxcount.arguments import CountsLike, choose, whole_number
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
    """Column names that can be a static part of a pytree, since they compare by identity."""

    index: pd.Index


def _check_vocabulary(process: Process, vocabulary: str | None) -> None:
    if vocabulary == "finite" and not isinstance(process, PublishedProcess):
        raise ValueError(f"The process {process.title} has no finite vocabulary.")


@usual_promotion_in_methods
class RowPredictive(WholeEvent):
    """The distribution of a new row, given the rows so far.

    Get one from the ``predictive`` method of a prior or a `Posterior`. A row starts with one count
    for each column of the earlier rows, and any further columns follow. A column that was all zero
    counts as new too. If both the earlier and the new rows have named columns, they are matched
    by name.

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
        """A ``vocabulary`` of None is open too, and adds the check of `_check_same_columns`."""
        if vocabulary is not None:
            choose("vocabulary", vocabulary, dict.fromkeys(["open", "finite"]))
        _check_vocabulary(process, vocabulary)
        if max_new_columns is not None:
            max_new_columns = whole_number("max_new_columns", max_new_columns, minimum=1)
        self.totals = totals
        self.mass = mass
        self.rate = rate
        self.max_new_columns = max_new_columns
        self._process = process
        self._row_parameter = row_parameter
        self._vocabulary = vocabulary
        self._names = None if column_names is None else _Names(column_names)
        # An event shape of (1,) lets NumPyro accept an observed row of any width.
        event_shape = totals.shape[-1:] if self._is_finite else (1,)
        super().__init__(self._leaf_shape, event_shape)

    @property
    def _scalars(self) -> NextRow:
        return NextRow(self._process, self.mass, self.rate, self._row_parameter)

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
        if self._is_finite:
            raise ValueError("A finite vocabulary has no new columns.")
        exposure = self._process.row.exposure(self._row_parameter)
        expected = self.mass * self._process.column_rate(self.rate, exposure)
        return Poisson(jnp.broadcast_to(expected, self._leaf_shape))

    @property
    def new_count(self) -> Distribution:
        """The distribution of the count in each new column."""
        rate = jnp.broadcast_to(self.rate, self._leaf_shape)
        return self._process.new_count(rate, self._row_parameter)

    def _old_counts(self) -> tuple[Array, Distribution]:
        """Which columns count as old, and the distribution of the count in each that does."""
        totals = self.totals
        rate = jnp.broadcast_to(self.rate, self._leaf_shape)
        if self._is_finite:
            totals = totals + self.mass[..., None] / totals.shape[-1]
        is_old = totals > 0
        distribution = self._process.with_last_axis().old_count(
            jnp.where(is_old, totals, 1), rate[..., None], self._row_parameter[..., None]
        )
        return is_old, distribution

    @property
    def mean(self) -> Array:
        """The mean count in each column of the earlier rows."""
        is_old, distribution = self._old_counts()
        return jnp.where(is_old, distribution.mean, 0)

    @property
    def variance(self) -> Array:
        """The variance of the count in each column of the earlier rows."""
        is_old, distribution = self._old_counts()
        return jnp.where(is_old, distribution.variance, 0)

    def log_prob(self, value: CountsLike, intermediates: object = None) -> Array:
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
            self._check_same_columns(value.shape[:-1])
        return self._counted_once(scores, value)

    def _check_same_columns(self, rows_shape: tuple[int, ...]) -> None:
        """Raise if one row is scored against matrices that have seen different columns.

        ``rows_shape`` is the shape of the leading axes of the rows that are being scored.
        """
        call = enclosing_call((MixtureSameFamily, MixtureGeneral))
        mixture = None if call is None else call["self"]
        if isinstance(mixture, MixtureGeneral):
            for component in mixture.component_distributions:
                unwrapped = getattr(component, "base_dist", component)
                raise_if(self._differs_from(unwrapped), _DIFFERENT_EVENTS)

        # An explicit open vocabulary allows different columns in one batch, but not in a mixture.
        if self._vocabulary is not None and not isinstance(mixture, MixtureSameFamily):
            return
        # Along these batch axes, one row meets several matrices. The totals have one more axis.
        shared_axes = tuple(axis - 1 for axis in stretched_axes(self.totals.shape[:-1], rows_shape))
        if shared_axes:
            seen = self.totals > 0
            raise_if(seen.any(shared_axes) != seen.all(shared_axes), _DIFFERENT_EVENTS)

    def _differs_from(self, other: Distribution) -> Array | bool:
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

    def _aligned(self, value: CountsLike) -> CountsLike:
        """Rows with named columns as a matrix that starts with the old columns, in their order."""
        names = names_of(value)
        if names is None:
            return value
        old_names = None if self._names is None else self._names.index
        num_old = self.totals.shape[-1]
        return aligned(
            value.matrix,
            names,
            old_names,
            num_old,
            "The predictive",
            argument="value",
            may_be_wider=True,
        )

    def _in_vocabulary(self, value: CountsLike) -> CountsLike:
        """The rows with exactly the columns of the finite vocabulary."""
        rows = self._aligned(value)
        width = self.totals.shape[-1]
        # Named rows may have further columns, as long as those are empty.
        if names_of(value) is not None and rows.indices.max(initial=0) < width:
            return rows[:, :width]
        if rows.shape[-1:] != (width,):
            raise ValueError(
                f"The finite vocabulary has {width:,} features, but these rows have others: their "
                f"shape is {rows.shape}. Give the earlier rows a column of zeros for each."
            )
        return rows

    def log_score(self, value: CountsLike, *, vocabulary: str = "infinite") -> Array:
        """The score by which Zhou, Padilla and Scott rank classes.

        Args:
            value: rows, dense or sparse.
            vocabulary: ``"infinite"`` is `log_prob` plus ln[K!/(K + K⁺)!], and is not normalised.
                ``"finite"`` takes the V columns of ``value`` to be all the features there are,
                and adds γ/V to the total of each.
        """
        _check_vocabulary(self._process, vocabulary)
        return self._evaluate(value, choose("vocabulary", vocabulary, PUBLISHED))

    def _checked_rows(self, value: CountsLike) -> CountsLike:
        """Rows in any container, with the old columns first."""
        value = self._aligned(as_array_if_nested(value))
        if not value.shape or value.shape[-1] < self.totals.shape[-1]:
            raise ValueError(
                f"Expected rows with at least the {self.totals.shape[-1]} columns of the earlier "
                f"rows, but got shape {value.shape}."
            )
        broadcast_shape(predictive=self._leaf_shape, rows=value.shape[:-1])
        return value

    def _evaluate(self, value: CountsLike, vocabulary: Vocabulary) -> Array:
        """The log score of each row."""
        value = self._checked_rows(value)
        is_single_row = len(value.shape) == 1 or value.shape[0] == 1
        if stays_dense(value) or (is_dense(value) and is_single_row):
            return score_dense(vocabulary, dense_counts(value), self.totals, self._scalars)
        if not is_traced(value):
            value = as_counts(value)
        return self._evaluate_sparse(value, vocabulary)

    def _evaluate_sparse(self, matrix: CountsLike, vocabulary: Vocabulary) -> Array:
        entries = as_entries(matrix)
        num_rows, width = matrix.shape
        if num_rows == 1:
            # This row meets every element of the batch, so the batch gets a new axis for it.
            scalars = jax.tree.map(lambda leaf: leaf[..., None], self._scalars)
            scores = score_sparse(vocabulary, 1, entries, width, self.totals[..., None, :], scalars)
            return scores.reshape(self._leaf_shape or (1,))

        # If all rows share their parameters, their number can be padded, to compile less often.
        rows_share_parameters = self._leaf_shape[-1:] in ((), (1,))
        capacity = bucket(num_rows) if rows_share_parameters else num_rows
        scores = score_sparse(vocabulary, capacity, entries, width, self.totals, self._scalars)
        return scores[..., :num_rows]

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        """Exact draws: the old columns, then the new ones, padded with zeros.

        Under ``jit``, a row with more than ``max_new_columns`` new columns raises an error.
        """
        if self._is_finite:
            _, distribution = self._old_counts()
            return distribution.sample(key, sample_shape)

        # All the draws go along one axis.
        shape = tuple(sample_shape) + self._leaf_shape
        num_draws = math.prod(shape)
        num_old = self.totals.shape[-1]
        totals = jnp.broadcast_to(self.totals, (*shape, num_old)).reshape(num_draws, num_old)
        process, mass, rate, row_parameter = jax.tree.map(
            lambda leaf: jnp.broadcast_to(leaf, shape).ravel(), self._scalars
        )
        exposure = process.row.exposure(row_parameter)

        # The numbers of new columns come first, since they decide the width.
        arrival_key, key = random.split(key)
        num_new = variates.poisson(arrival_key, mass * process.column_rate(rate, exposure))

        plans = _RowPlan(process, totals, num_new, rate, exposure)
        draws = fit_width(
            lambda width: map_draws(_fill_row, width, key, plans),
            num_new,
            cells_per_column=num_draws,
            capacity=self.max_new_columns,
            setting="max_new_columns",
        )
        return draws.reshape(shape + draws.shape[1:])


class _RowPlan(NamedTuple):
    """All that is known of a new row before its counts are drawn."""

    process: Process
    totals: Array  # (old columns,)
    num_new: Array
    rate: Array
    exposure: Array


def _fill_row(width: int, key: Array, plan: _RowPlan) -> Array:
    """Draw a row's counts in the old columns, and in ``width`` more that hold the new ones."""
    num_old = len(plan.totals)
    is_new = jnp.pad(jnp.arange(width) < plan.num_new, (num_old, 0))
    totals = jnp.pad(plan.totals, (0, width))
    counts, _ = draw_row(
        plan.process, key, totals, is_new=is_new, rate=plan.rate, exposure=plan.exposure
    )
    return counts


def may_have_different_columns(matrices: CountsLike) -> bool:
    """Whether a stack may have a column that is all zero in only some of its matrices."""
    if not is_dense(matrices) or matrices.ndim < 3:
        return False
    if is_traced(matrices):
        return True
    seen = np.asarray(matrices).any(-2)
    stack_axes = tuple(range(seen.ndim - 1))
    return not np.array_equal(np.any(seen, stack_axes), np.all(seen, stack_axes))


def column_totals(value: CountsLike, dtype: DTypeLike) -> Array:
    """The column sums of any kind of matrix. A negative value in a traced array gives NaN."""
    if stays_dense(value):
        counts = jnp.asarray(dense_counts(value), dtype)
        return jnp.where(counts >= 0, counts, jnp.nan).sum(-2)
    if not is_traced(value):
        return jnp.asarray(as_counts(value).matrix.sum(0), dtype)
    entries = as_entries(value)
    return segment_sum(jnp.asarray(entries.counts, dtype), entries.columns, value.shape[1])
