"""The normalised probability of a new row, with everything latent summed out.

It is a ratio of two marginal densities. A row changes only the columns in which it has a count,
and all that it changes there is one curve in the rate.
"""

from dataclasses import dataclass
from functools import partial
from operator import itemgetter
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.special import logsumexp
from scipy import sparse
from scipy.special import gammaln

from jaxcount.counts.padding import bucket, pad
from jaxcount.counts.summaries import Multisets, incidence, map_summaries, of_columns
from jaxcount.inference.marginal import check_total
from jaxcount.inference.posteriors.latent import Fitted
from jaxcount.numerics.line_integrals import log_integral
from jaxcount.numerics.special import log_factorial
from jaxcount.processes.density import column_summary, padded_summary
from jaxcount.processes.process import Process
from jaxcount.processes.row_parameters import RowSummary
from jaxcount.runtime.promotion import usual_promotion
from jaxcount.runtime.pytrees import from_numpy
from jaxcount.runtime.threads import parallel_map

Tree = TypeVar("Tree")

ROWS_TO_TABULATE = 2048
_LEAST_COEFFICIENT_ROWS = 2**14
_ROWS_AT_ONCE = 8
_DRAWS_AT_ONCE = 8


def _additions(
    process: Process, features: np.ndarray, columns: Multisets, rows: sparse.csr_array
) -> tuple[Any, np.ndarray]:
    """What each row adds to the columns' curve, and its number of new columns.

    ``features`` are the fitted columns that are not all zero, and ``columns`` holds the multiset of
    each one's counts. A non-zero swaps its column's term for that of a column that has it too.
    """
    # Columns with the same multiset share one term. A new column starts from an empty multiset.
    distinct, distinct_indices = process.distinct_columns(columns)
    empty = distinct.tallies.shape[0]
    found = np.searchsorted(features, rows.indices)
    is_seen = np.append(features, -1)[found] == rows.indices
    bases = np.where(is_seen, np.append(distinct_indices, empty)[found], empty)

    # The multisets, with the empty one last, are tallied again over all the counts that occur.
    counts = np.union1d(distinct.counts, rows.data)
    count_indices = np.searchsorted(counts, distinct.counts)[distinct.tallies.indices]
    indptr = np.append(distinct.tallies.indptr, distinct.tallies.nnz)
    old = sparse.csr_array((distinct.tallies.data, count_indices, indptr), (empty + 1, len(counts)))

    # Each distinct pair of a multiset and a further count gives a multiset to add, and each
    # multiset that a row extends is one to take away.
    stride = max(len(counts), 1)
    keys = bases * stride + np.searchsorted(counts, rows.data)
    pairs, pair_indices = np.unique(keys, return_inverse=True)
    extended, extended_indices = np.unique(bases[is_seen], return_inverse=True)
    further = incidence(np.arange(len(pairs)), pairs % stride, (len(pairs), len(counts)))
    tallies = sparse.vstack([old[pairs // stride] + further, old[extended]], format="csr")

    # A row's curve is a signed sum of the terms of those multisets.
    row_indices = rows.tocoo(copy=False).coords[0]
    num_rows = rows.shape[0]
    gained = incidence(row_indices, pair_indices, (num_rows, len(pairs)))
    lost = incidence(row_indices[is_seen], extended_indices, (num_rows, len(extended)))
    multiples = sparse.hstack([gained, -lost], format="csr")
    curves = column_summary(process, Multisets(counts, tallies), multiples, process.table_span)
    return curves, np.bincount(row_indices[~is_seen], minlength=num_rows).astype(float)


class RowCurves(NamedTuple):
    """The tabulated terms that score some rows against a fitted matrix."""

    columns: Any  # the fitted matrix's one sum, from `Process.summarise_columns`
    changes: Any  # likewise for each row: what it adds to that sum
    rows: RowSummary


@jax.jit
def _log_rows(
    process: Process, curves: RowCurves, index: Array, mass: Array, rate: Array, prior: Array
) -> Array:
    """Rows × draws, without the factors that count the new columns."""
    # The axes are rows, draws, and the nodes of the integral over the row's parameter.
    process = process.map(lambda x: x[:, None])
    index = index[:, None, None]
    mass = mass[:, None]
    rate = rate[:, None]
    before = process.log_column_sums(curves.columns, 0, rate)

    def log_density(unconstrained: Array) -> Array:
        row_parameter = process.row.constrained(unconstrained)
        exposure = process.row.exposure(row_parameter)
        # The row's exposure raises the rate of every column, and its counts change some of them.
        value = process.log_column_sums(curves.columns, 0, rate + exposure) - before
        additions = process.log_column_sums(curves.changes, index, rate + exposure)
        value += additions + process.log_rows(curves.rows, index, row_parameter)
        value -= mass * process.column_rate(rate, exposure)
        return value + process.row.log_prior(unconstrained, prior)

    shape = (len(index), len(mass))
    if process.row.names:
        return log_integral(log_density, shape)
    return log_density(jnp.zeros((*shape, 1)))[..., 0]


def in_few_shapes(tree: Tree) -> Tree:
    """Pad tabulated terms to one of a few sizes, so that they share programs, and send them."""

    def padded(leaf: np.ndarray) -> np.ndarray:
        if not leaf.ndim:
            return leaf
        least = _LEAST_COEFFICIENT_ROWS if leaf.ndim == 2 else ROWS_TO_TABULATE
        return pad(leaf, bucket(len(leaf), least))

    with jax.enable_x64(True):
        return jax.device_put(map_summaries(padded, tree))


class HeldOutRows(NamedTuple):
    """Encoded rows, padded with empty ones."""

    additions: Any  # one sum for each row, from `Process.summarise_columns`
    summary: RowSummary
    num_new: Array  # (rows,): the number of new columns in each


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class HeldOutScorer:
    """``scorer(rows)`` gives `Posterior.log_predictive` of each padded row."""

    process: Process
    columns: Any  # the fitted matrix's, from `Process.summarise_columns`
    mass: Array  # (draws,)
    rate: Array  # (draws,)
    prior: Array  # (2,): `Hyperpriors.row`

    @usual_promotion
    def __call__(self, rows: HeldOutRows) -> Array:
        if not isinstance(rows, HeldOutRows):
            raise TypeError(f"A scorer takes posterior.encode(rows), not {type(rows).__name__}.")

        def score(index: Array) -> Array:
            curves = RowCurves(self.columns, rows.additions, rows.summary)
            values = _log_rows(self.process, curves, index, self.mass, self.rate, self.prior)
            return logsumexp(values + rows.num_new[index, None] * jnp.log(self.mass), 1)

        rows = jax.tree.map(jnp.asarray, rows)
        blocks = jnp.arange(len(rows.num_new)).reshape(-1, _ROWS_AT_ONCE)
        values = lax.map(score, blocks).ravel()
        return values - log_factorial(rows.num_new) - jnp.log(len(self.mass))


def make_scorer(fitted: Fitted, prior: np.ndarray) -> HeldOutScorer:
    check_total(fitted.matrix)
    if not jax.config.jax_enable_x64:  # type: ignore[attr-defined]
        raise ValueError(
            "A posterior's scorer takes differences of large sums, so turn on jax_enable_x64."
        )
    process = fitted.process
    columns = in_few_shapes(padded_summary(process, fitted.matrix, process.table_span).columns)
    scorer = from_numpy(HeldOutScorer)(process, columns, fitted.draws.mass, fitted.rates, prior)
    return jax.device_put(scorer)


def encode(fitted: Fitted, rows: sparse.csr_array) -> HeldOutRows:
    check_total(rows)
    num_padded = bucket(rows.shape[0], _ROWS_AT_ONCE)
    indptr = pad(rows.indptr, num_padded + 1, rows.nnz)
    rows = sparse.csr_array((rows.data, rows.indices, indptr), (num_padded, rows.shape[1]))
    features, columns = of_columns(fitted.matrix)
    additions, num_new = _additions(fitted.process, features, columns, rows)
    summary = fitted.process.summarise_rows(rows)
    additions, summary = jax.device_get(in_few_shapes((additions, summary)))
    return from_numpy(HeldOutRows)(additions, summary, num_new)


def log_predictive(fitted: Fitted, rows: sparse.csr_array, prior: np.ndarray) -> np.ndarray:
    """The log of each row's mean probability over the draws. A column of any index may occur."""
    check_total(fitted.matrix)
    check_total(rows)
    process = fitted.process
    features, columns = of_columns(fitted.matrix)
    draws = process, fitted.draws.mass, fitted.rates
    batches = [jax.tree.map(itemgetter(x), draws) for x in fitted.batches(_DRAWS_AT_ONCE)]
    base = padded_summary(process, fitted.matrix, process.table_span).columns

    def score(curves: RowCurves, num_new: np.ndarray, index: np.ndarray) -> np.ndarray:
        # The last block of rows is filled with repeats, so that it runs the same program.
        filled = np.resize(index, _ROWS_AT_ONCE)
        parts = [
            _log_rows(process, curves, filled, mass, rate, prior) for process, mass, rate in batches
        ]
        values = np.hstack(parts)[: len(index), : len(fitted)]
        values += num_new[index, None] * np.log(fitted.draws.mass)
        return np.logaddexp.reduce(values, 1) - gammaln(num_new[index] + 1)

    results = [np.empty(0)]
    for start in range(0, rows.shape[0], ROWS_TO_TABULATE):
        chunk = rows[start : start + ROWS_TO_TABULATE]
        additions, num_new = _additions(process, features, columns, chunk)
        curves = in_few_shapes(RowCurves(base, additions, process.summarise_rows(chunk)))
        starts = range(_ROWS_AT_ONCE, len(num_new), _ROWS_AT_ONCE)
        blocks = np.split(np.arange(len(num_new)), starts)
        results += parallel_map(partial(score, curves, num_new), blocks)
    return np.concatenate(results) - np.log(len(fitted))
