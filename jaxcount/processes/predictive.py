"""The law of the next row of a matrix."""

import copy
import math
from functools import partial
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, random
from jax.ops import segment_sum
from numpyro.distributions import Distribution, Poisson

from jaxcount.counts.entries import Entries, dense_entries
from jaxcount.counts.padding import bucket
from jaxcount.counts.prepared import as_array_if_nested, as_counts, as_entries, is_dense
from jaxcount.counts.validation import is_traced
from jaxcount.distributions.parameters import broadcast_shape
from jaxcount.numerics import variates
from jaxcount.numerics.elementary import log
from jaxcount.options import choose, whole_number
from jaxcount.processes.constructions import draw_row, fit_width, map_draws
from jaxcount.processes.density import device_counts, made_safe, stays_dense
from jaxcount.processes.process import Process
from jaxcount.processes.support import CountRows
from jaxcount.processes.vocabularies import (
    NORMALISED,
    VOCABULARIES,
    Measure,
    Vocabulary,
    feature_term,
)

_ENTRIES_AT_ONCE = 2**18


class RowPredictive(Distribution):
    """The law of a new row, given the rows so far.

    Get one from the ``predictive`` method of a prior or a `Posterior`. A row starts with one count
    for each column of the earlier rows, and any further columns follow. A column that was all zero
    counts as new too.

    The batch axes (draws, classes, rows) broadcast against the leading axes of a value, so the
    last of them lines up with the rows of a matrix.

    Attributes:
        totals: each column's sum of counts or, for the GNBP, of table counts.
        mass: γ.
        rate: b, the concentration plus the exposures of the earlier rows.
    """

    pytree_data_fields = ("totals", "mass", "rate", "_own")
    pytree_aux_fields = ("_process", "max_new_columns")
    support = CountRows()

    def __init__(
        self,
        process: Process,
        totals: Array,
        mass: Array,
        rate: Array,
        own: Array,
        *,
        max_new_columns: int | None = None,
    ) -> None:
        if max_new_columns is not None:
            max_new_columns = whole_number("max_new_columns", max_new_columns, minimum=1)
        self._process, self.max_new_columns = process, max_new_columns
        self.totals, self.mass, self.rate, self._own = totals, mass, rate, own
        super().__init__(self._leaf_shape, (1,))

    @property
    def _leaf_shape(self) -> tuple[int, ...]:
        """The batch shape of the leaves, which vmap may have stacked or sliced."""
        return broadcast_shape(
            counts=self.totals.shape[:-1],
            prior=np.broadcast_shapes(self.mass.shape, self.rate.shape),
            row_parameter=self._own.shape,
        )

    def expand(self, batch_shape: Any) -> Self:
        expanded = copy.copy(self)
        expanded._batch_shape = broadcast_shape(law=self.batch_shape, expanded=tuple(batch_shape))
        expanded._own = jnp.broadcast_to(self._own, expanded.batch_shape)
        return expanded

    @property
    def num_new_columns(self) -> Distribution:
        """The law of the number of new columns."""
        rate = self.mass * self._process.column_rate(self.rate, self._process.exposure(self._own))
        return Poisson(jnp.broadcast_to(rate, self._leaf_shape))

    @property
    def new_count(self) -> Distribution:
        """The law of the count in each new column."""
        return self._process.new_count(jnp.broadcast_to(self.rate, self._leaf_shape), self._own)

    def _old_moment(self, name: str) -> Array:
        seen, rate = self.totals > 0, jnp.broadcast_to(self.rate, self._leaf_shape)
        law = self._process.old_count(
            jnp.where(seen, self.totals, 1), rate[..., None], self._own[..., None]
        )
        return jnp.where(seen, getattr(law, name), 0)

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
        Where a new column stands does not matter.
        """
        return self._evaluate(value, NORMALISED)

    def log_score(self, value: Any, *, vocabulary: str = "infinite") -> Array:
        """The score by which Zhou, Padilla and Scott rank classes.

        Args:
            value: rows, dense or sparse.
            vocabulary: ``"infinite"`` is `log_prob` plus ln[K!/(K + K⁺)!], and is not normalised.
                ``"finite"`` takes the V columns of ``value`` to be all the features there are,
                and adds γ/V to the total of each.
        """
        return self._evaluate(value, choose("vocabulary", vocabulary, VOCABULARIES))

    def _evaluate(self, value: Any, vocabulary: Vocabulary) -> Array:
        value = as_array_if_nested(value)
        if not value.shape or value.shape[-1] < self.totals.shape[-1]:
            raise ValueError(
                f"Expected rows with at least the {self.totals.shape[-1]} columns of the earlier "
                f"rows, but got shape {value.shape}."
            )
        broadcast_shape(predictive=self._leaf_shape, rows=value.shape[:-1])
        static = (self._process, vocabulary)
        leaves: tuple[Array, ...] = (self.totals, self.mass, self.rate, self._own)
        single = len(value.shape) == 1 or value.shape[0] == 1
        if stays_dense(value) or (is_dense(value) and single):
            return _score_dense(static, device_counts(value, self.mass.dtype), *leaves)
        if not is_traced(value):
            value = as_counts(value)
        entries, (num_rows, width) = as_entries(value), value.shape
        if num_rows == 1:
            # One row meets every element of the batch.
            leaves = (self.totals[..., None, :], *(leaf[..., None] for leaf in leaves[1:]))
            scores = _score_sparse(static, 1, entries, width, *leaves)
            return scores.reshape(self._leaf_shape or (1,))
        shared = self._leaf_shape[-1:] in ((), (1,))
        capacity = bucket(num_rows) if shared else num_rows
        return _score_sparse(static, capacity, entries, width, *leaves)[..., :num_rows]

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Array:
        """Exact draws: the old columns, then the new ones, padded with zeros.

        Under ``jit`` a row that passes ``max_new_columns`` is all −1, with a warning.
        """
        shape = tuple(sample_shape) + self._leaf_shape
        size, num_old = math.prod(shape), self.totals.shape[-1]
        totals = jnp.broadcast_to(self.totals, (*shape, num_old)).reshape(size, num_old)
        mass, rate, own = (
            jnp.broadcast_to(leaf, shape).ravel() for leaf in (self.mass, self.rate, self._own)
        )
        exposure = self._process.exposure(own)
        arrival_key, key = random.split(key)
        arrivals = variates.poisson(arrival_key, mass * self._process.column_rate(rate, exposure))
        draws = fit_width(
            lambda width: map_draws(
                _draw, (self._process, width), key, totals, arrivals, rate, exposure
            ),
            arrivals,
            cells_per_column=size,
            capacity=self.max_new_columns,
            setting="max_new_columns",
        )
        return draws.reshape(shape + draws.shape[1:])


def column_totals(value: Any, dtype: Any) -> Array:
    """The column sums of any kind of matrix. A traced value that is not a count gives NaN."""
    if stays_dense(value):
        counts = device_counts(value, dtype)
        return jnp.where(counts >= 0, counts, jnp.nan).sum(-2)
    if not is_traced(value):
        return jnp.asarray(as_counts(value).matrix.sum(0), dtype)
    entries = as_entries(value)
    return segment_sum(jnp.asarray(entries.counts, dtype), entries.columns, value.shape[1])


def _draw(
    process: Process,
    width: int,
    key: Array,
    totals: Array,
    num_new: Array,
    rate: Array,
    exposure: Array,
) -> Array:
    is_new = jnp.pad(jnp.arange(width) < num_new, (len(totals), 0))
    return draw_row(process, key, jnp.pad(totals, (0, width)), is_new, rate, exposure)[0]


def _score_rows(
    static: tuple[Process, Vocabulary],
    num_rows: int,
    entries: Entries,
    width: Any,
    totals: Array,
    mass: Array,
    rate: Array,
    own: Array,
) -> Array:
    """Each parameter has a first axis of length ``num_rows`` or, if all rows share it, 1."""
    process, vocabulary = static
    (rows, columns, counts), valid = made_safe(entries, mass.dtype)
    num_features = jnp.asarray(width, mass.dtype)
    exposure, offset = process.exposure(own), vocabulary.offset(mass, num_features)

    def by_entry(parameter: Array) -> Array:
        return parameter.at[rows].get(mode="clip")

    def by_row(values: Array) -> Array:
        return segment_sum(jnp.where(counts > 0, values, 0).astype(mass.dtype), rows, num_rows)

    totals = jnp.pad(totals, ((0, 0), (0, 1)))
    seen = totals.at[rows, columns].get(mode="clip")
    factor, exponent = feature_term(
        process, counts.clip(1), seen, by_entry(offset), by_entry(rate), by_entry(exposure), None
    )
    num_new = by_row(seen == 0)

    # Rows that share a measure share the work on its zeros.
    num_measures = max(len(totals), len(mass), len(rate))
    totals = jnp.broadcast_to(totals, (num_measures, totals.shape[1]))
    scalars = (jnp.broadcast_to(x, num_measures)[:, None] for x in (mass, rate, num_features))
    rest = vocabulary.log_rest(
        process,
        Measure(totals, jnp.ones_like(totals), *scalars),
        jnp.broadcast_to(exposure, max(num_measures, len(exposure))).reshape(num_measures, -1),
        num_new.reshape(num_measures, -1),
    )
    scores = by_row(log(factor) + exponent) + rest.ravel()
    scores += process.log_row_terms(by_row(counts), by_row(counts > 0), rate, own)
    return jnp.where(segment_sum(1 - valid, rows, num_rows) > 0, -jnp.inf, scores)


@partial(jax.jit, static_argnums=0)
def _score_dense(static: tuple[Process, Vocabulary], rows: Array, *leaves: Array) -> Array:
    def one(row: Array, *leaves: Array) -> Array:
        entries = dense_entries(row[None])
        return _score_rows(static, 1, entries, len(row), *(leaf[None] for leaf in leaves))[0]

    return jnp.vectorize(one, signature="(w),(v),(),(),()->()")(rows, *leaves)


@partial(jax.jit, static_argnums=(0, 1))
def _score_sparse(
    static: tuple[Process, Vocabulary],
    num_rows: int,
    entries: Entries,
    width: Any,
    totals: Array,
    *scalars: Array,
) -> Array:
    leaves = [jnp.atleast_2d(totals), *(jnp.atleast_1d(scalar) for scalar in scalars)]
    cores = [leaves[0].shape[-2:], *(leaf.shape[-1:] for leaf in leaves[1:])]
    shape = np.broadcast_shapes(leaves[0].shape[:-2], *(leaf.shape[:-1] for leaf in leaves[1:]))
    flat = [
        jnp.broadcast_to(leaf, shape + core).reshape(math.prod(shape), *core)
        for leaf, core in zip(leaves, cores, strict=True)
    ]
    # A few batch elements at a time, or memory would grow as non-zeros × draws.
    scores = jax.lax.map(
        lambda leaves: _score_rows(static, num_rows, entries, width, *leaves),
        flat,
        batch_size=math.gcd(math.prod(shape), bucket(_ENTRIES_AT_ONCE // len(entries.rows), 1)),
    )
    return scores.reshape(*shape, num_rows)
