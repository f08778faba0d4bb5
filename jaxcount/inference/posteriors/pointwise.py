"""Each fitted row's probability given the other rows, under each draw, for cross-validation.

The weights, the tables and the row's own parameter are summed out. The rows are not independent,
but the inverse of this probability is still the importance weight that leaves a row out (Bürkner,
Gabry and Vehtari, 2021).
"""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.special import gammaln

from jaxcount.counts.padding import round_up
from jaxcount.counts.summaries import of_columns
from jaxcount.inference.marginal import check_total
from jaxcount.inference.posteriors.held_out import in_few_shapes, log_integral
from jaxcount.inference.posteriors.latent import Fitted
from jaxcount.processes.density import recall
from jaxcount.processes.left_out import row_contributions
from jaxcount.processes.process import Process
from jaxcount.runtime.threads import parallel_map

_ROWS_TO_TABULATE = 2048
_DRAWS_AT_ONCE = 128


@jax.jit
def _log_row(
    process: Process, curves: Any, index: Array, mass: Array, rate: Array, prior: Array
) -> Array:
    """One row under some draws, without the factors that count its columns of its own.

    ``rate`` is that of the other rows.
    """
    process = process.map(lambda x: x[:, None])
    (columns, contributions, rows) = curves
    mass = mass[:, None]
    rate = rate[:, None]
    others = process.log_column_sums(columns, 0, rate)
    others -= process.log_column_sums(contributions, index, rate)

    def log_density(free: Array) -> Array:
        row_parameter = process.row.row_parameter(free)
        exposure = process.row.exposure(row_parameter)
        value = process.log_column_sums(columns, 0, rate + exposure) - others
        value += process.log_rows(rows, index, row_parameter) + process.row.log_prior(free, prior)
        return value - mass * process.column_rate(rate, exposure)

    if process.row.names:
        return log_integral(log_density, (len(mass),))
    return log_density(jnp.zeros_like(mass))[:, 0]


def log_likelihood(fitted: Fitted, prior: np.ndarray) -> np.ndarray:
    """Draws × rows, normalised as `held_out.log_predictive` is."""
    matrix = fitted.matrix
    process = fitted.process
    draws = fitted.draws
    check_total(matrix)
    span = process.table_span
    base = recall(process, matrix, span).columns
    exposures = fitted.exposures
    order = np.arange(round_up(len(fitted), _DRAWS_AT_ONCE)) % len(fitted)
    batches = list(order.reshape(-1, _DRAWS_AT_ONCE))
    total = exposures.sum(1)
    (features, columns) = of_columns(matrix)

    def score(curves: Any, start: int, index: int) -> np.ndarray:
        rate = draws.concentration + (total - exposures[:, start + index]).clip(0)

        def part(i: np.ndarray) -> Array:
            arguments = draws.mass[i], rate[i], prior
            return _log_row(process.map(lambda x: x[i]), curves, index, *arguments)

        return np.concatenate(list(map(part, batches)))[: len(fitted)]

    results = []
    for start in range(0, matrix.shape[0], _ROWS_TO_TABULATE):
        chunk = matrix[start : start + _ROWS_TO_TABULATE]
        contributions, num_new = row_contributions(process, features, columns, chunk, span)
        curves = in_few_shapes((base, contributions, process.summarise_rows(chunk)))
        values = list(parallel_map(partial(score, curves, start), range(len(num_new))))
        new_columns = np.log(draws.mass)[:, None] * num_new - gammaln(num_new + 1)
        results.append(np.transpose(values) + new_columns)
    return np.hstack(results)
