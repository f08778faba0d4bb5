"""The normalised probability of a new row, with everything latent summed out.

It is a ratio of two marginal densities. A row changes only the columns in which it has a count,
and all that it changes there is one curve in the rate.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from operator import itemgetter
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.special import logsumexp
from scipy import sparse
from scipy.special import gammaln

from jaxcount.counts.padding import bucket, pad, round_up
from jaxcount.counts.summaries import Multisets, incidence, map_tables, of_columns
from jaxcount.inference.marginal import check_total
from jaxcount.inference.posteriors.latent import Fitted
from jaxcount.numerics.special import log_factorial
from jaxcount.processes.density import column_summary, recall
from jaxcount.processes.process import Process
from jaxcount.processes.row_parameters import RowSummary
from jaxcount.runtime.promotion import usual_promotion
from jaxcount.runtime.pytrees import from_numpy
from jaxcount.runtime.sharded import while_loop
from jaxcount.runtime.threads import parallel_map

_ROWS_TO_TABULATE = 2048
_ROWS_AT_ONCE = 8
_DRAWS_AT_ONCE = 8
_NUM_NODES = 64
_NEGLIGIBLE = 30.0
_MAX_ZOOMS = 12


def _additions(
    process: Process, features: np.ndarray, columns: Multisets, rows: sparse.csr_array
) -> tuple[Any, np.ndarray]:
    """What each row adds to the columns' curve, and its number of new columns."""
    columns, places = process.distinct_columns(columns)
    empty = columns.tallies.shape[0]
    found = np.searchsorted(features, rows.indices)
    seen = np.append(features, -1)[found] == rows.indices
    bases = np.where(seen, np.append(places, empty)[found], empty)

    counts = np.union1d(columns.counts, rows.data)
    old = sparse.csr_array(
        (
            columns.tallies.data,
            np.searchsorted(counts, columns.counts)[columns.tallies.indices],
            np.append(columns.tallies.indptr, columns.tallies.nnz),
        ),
        (empty + 1, len(counts)),
    )
    stride = max(len(counts), 1)
    pairs, after = np.unique(bases * stride + np.searchsorted(counts, rows.data), False, True)
    touched, before = np.unique(bases[seen], return_inverse=True)
    added = incidence(np.arange(len(pairs)), pairs % stride, (len(pairs), len(counts)))
    tallies = sparse.vstack([old[pairs // stride] + added, old[touched]], format="csr")

    row_indices = rows.tocoo(copy=False).coords[0]
    size = rows.shape[0]
    gained = incidence(row_indices, after, (size, len(pairs)))
    lost = incidence(row_indices[seen], before, (size, len(touched)))
    multiples = sparse.hstack([gained, -lost], format="csr")
    curves = column_summary(process, Multisets(counts, tallies), multiples, process.table_span)
    return curves, np.bincount(row_indices[~seen], minlength=size).astype(float)


def log_integral(log_density: Callable[[Array], Array], shape: tuple[int, ...]) -> Array:
    """ln ∫ over the real line, by a trapezoid rule that closes in on where the mass lies.

    The nodes, a last axis, are even in asinh of the distance from the peak, for the long tails.
    """

    def evaluated(peak: Array, low: Array, high: Array) -> tuple[Array, Array, Array]:
        """The nodes, the log density at each, and the log of the area."""
        unit = jnp.minimum((high - low) / 8, 1)
        first = jnp.arcsinh((low - peak) / unit)
        last = jnp.arcsinh((high - peak) / unit)
        grown = jnp.exp(first + (last - first) * np.linspace(0, 1, _NUM_NODES))
        x = peak + unit * (grown - 1 / grown) / 2
        values = jnp.nan_to_num(log_density(x), nan=-jnp.inf, posinf=-jnp.inf, neginf=-jnp.inf)
        weights = unit * (grown + 1 / grown) / 2 * (last - first) / (_NUM_NODES - 1)
        return x, values, logsumexp(values, -1, weights, keepdims=True)

    def zoom(state: tuple[Array, ...]) -> tuple[Array, ...]:
        step, *span, result, done = state
        x, values, area = evaluated(*span)
        result = jnp.where(done, result, jnp.concatenate([area, *span], -1))
        live = values > values.max(-1, keepdims=True) - _NEGLIGIBLE
        left = live.argmax(-1) - 1
        right = _NUM_NODES - live[..., ::-1].argmax(-1)
        chosen = jnp.stack([values.argmax(-1), left, right], -1).clip(0, _NUM_NODES - 1)
        peak, low, high = jnp.split(jnp.take_along_axis(x, chosen, -1), 3, -1)
        resolved = (step > 0) & (live.sum(-1, keepdims=True) > 0.6 * _NUM_NODES)
        return step + 1, peak, low, high, result, done | resolved

    zeros = jnp.zeros((*shape, 1))
    start: Any = (jnp.int32(0), zeros, zeros - 1e8, zeros + 1e8, jnp.zeros((*shape, 4)), zeros > 0)
    found = while_loop(lambda s: (s[0] < _MAX_ZOOMS) & ~s[-1].all(), zoom, start)[-2]
    area, *span = jnp.split(lax.stop_gradient(found), 4, -1)
    # The search cannot be reversed, so the gradient is that of its last rule. XLA drops this
    # second evaluation unless a derivative uses it.
    return _with_gradient_of(area, evaluated(*span)[2])[..., 0]


@jax.custom_jvp
def _with_gradient_of(value: Array, other: Array) -> Array:
    return value


_with_gradient_of.defjvp(lambda primals, tangents: (primals[1], tangents[1]))


@jax.jit
def _log_rows(
    process: Process,
    curves: tuple[Any, Any, RowSummary],
    index: Array,
    mass: Array,
    rate: Array,
    prior: Array,
) -> Array:
    """Rows × draws, without the factors that count the new columns."""
    process = process.map(lambda x: x[:, None])
    (columns, additions, rows) = curves
    index = index[:, None, None]
    mass = mass[:, None]
    rate = rate[:, None]
    before = process.log_column_sums(columns, 0, rate)

    def log_density(free: Array) -> Array:
        row_parameter = process.row.row_parameter(free)
        exposure = process.row.exposure(row_parameter)
        value = process.log_column_sums(columns, 0, rate + exposure) - before
        value += process.log_column_sums(additions, index, rate + exposure) + process.log_rows(
            rows, index, row_parameter
        )
        return (
            value - mass * process.column_rate(rate, exposure) + process.row.log_prior(free, prior)
        )

    shape = (len(index), len(mass))
    if process.row.names:
        return log_integral(log_density, shape)
    return log_density(jnp.zeros((*shape, 1)))[..., 0]


def in_few_shapes(tree: Any) -> Any:
    def padded(x: np.ndarray) -> np.ndarray:
        return pad(x, bucket(len(x), 2**14 if x.ndim == 2 else _ROWS_TO_TABULATE)) if x.ndim else x

    with jax.enable_x64(True):
        return jax.device_put(map_tables(padded, tree))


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
            curves = self.columns, rows.additions, rows.summary
            values = _log_rows(self.process, curves, index, self.mass, self.rate, self.prior)
            return logsumexp(values + rows.num_new[index, None] * jnp.log(self.mass), 1)

        rows = jax.tree.map(jnp.asarray, rows)
        values = lax.map(score, jnp.arange(len(rows.num_new)).reshape(-1, _ROWS_AT_ONCE)).ravel()
        return values - log_factorial(rows.num_new) - jnp.log(len(self.mass))


def make_scorer(fitted: Fitted, prior: np.ndarray) -> HeldOutScorer:
    check_total(fitted.matrix)
    if not jax.config.jax_enable_x64:  # type: ignore[attr-defined]
        raise ValueError(
            "A posterior's scorer takes differences of large sums, so turn on jax_enable_x64."
        )
    columns = in_few_shapes(
        recall(fitted.process, fitted.matrix, fitted.process.table_span).columns
    )
    return jax.device_put(
        from_numpy(HeldOutScorer)(fitted.process, columns, fitted.draws.mass, fitted.rates, prior)
    )


def encode(fitted: Fitted, rows: sparse.csr_array) -> HeldOutRows:
    check_total(rows)
    size = bucket(rows.shape[0], _ROWS_AT_ONCE)
    rows = sparse.csr_array(
        (rows.data, rows.indices, pad(rows.indptr, size + 1, rows.nnz)), (size, rows.shape[1])
    )
    additions, num_new = _additions(fitted.process, *of_columns(fitted.matrix), rows)
    additions, summary = jax.device_get(
        in_few_shapes((additions, fitted.process.summarise_rows(rows)))
    )
    return from_numpy(HeldOutRows)(additions, summary, num_new)


def log_predictive(fitted: Fitted, rows: sparse.csr_array, prior: np.ndarray) -> np.ndarray:
    """The log of each row's mean probability over the draws. A column of any index may occur."""
    check_total(fitted.matrix)
    check_total(rows)
    process = fitted.process
    (features, columns) = of_columns(fitted.matrix)
    length = round_up(len(fitted), _DRAWS_AT_ONCE)
    draws = process, fitted.draws.mass, fitted.rates
    batches = [
        jax.tree.map(itemgetter(indices), draws)
        for indices in (np.arange(length) % len(fitted)).reshape(-1, _DRAWS_AT_ONCE)
    ]
    base = recall(process, fitted.matrix, process.table_span).columns

    def score(curves: Any, num_new: np.ndarray, index: np.ndarray) -> np.ndarray:
        filled = np.resize(index, _ROWS_AT_ONCE)
        parts = [
            _log_rows(process, curves, filled, mass, rate, prior) for process, mass, rate in batches
        ]
        values = np.hstack(parts)[: len(index), : len(fitted)]
        values += num_new[index, None] * np.log(fitted.draws.mass)
        return np.logaddexp.reduce(values, 1) - gammaln(num_new[index] + 1)

    results = [np.empty(0)]
    for start in range(0, rows.shape[0], _ROWS_TO_TABULATE):
        chunk = rows[start : start + _ROWS_TO_TABULATE]
        additions, num_new = _additions(process, features, columns, chunk)
        curves = in_few_shapes((base, additions, process.summarise_rows(chunk)))
        blocks = np.split(
            np.arange(len(num_new)), range(_ROWS_AT_ONCE, len(num_new), _ROWS_AT_ONCE)
        )
        results += parallel_map(partial(score, curves, num_new), blocks)
    return np.concatenate(results) - np.log(len(fitted))
