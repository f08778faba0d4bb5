"""Each fitted row's probability given the other rows, under each draw, for cross-validation.

The weights, the tables and the row's parameter are summed out. The rows are not independent,
but the inverse of this probability is still the importance weight that leaves a row out (Bürkner,
Gabry and Vehtari, 2021).
"""

from functools import partial
from operator import itemgetter

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.special import gammaln

from jaxcount.counts.summaries import of_columns
from jaxcount.inference.marginal import check_total
from jaxcount.inference.posteriors.held_out import ROWS_TO_TABULATE, RowCurves, in_few_shapes
from jaxcount.inference.posteriors.latent import Fitted
from jaxcount.numerics.line_integrals import log_integral
from jaxcount.processes.density import padded_summary
from jaxcount.processes.left_out import row_contributions
from jaxcount.processes.process import Process
from jaxcount.runtime.threads import parallel_map

_DRAWS_AT_ONCE = 128


@jax.jit
def _log_row(
    process: Process, curves: RowCurves, index: Array, mass: Array, rate: Array, prior: Array
) -> Array:
    """One row under some draws, without the factors that count the columns that only it has.

    ``rate`` is that of the other rows.
    """
    process = process.map(lambda x: x[:, None])
    mass = mass[:, None]
    rate = rate[:, None]
    # The columns' terms without this row are those of the whole matrix, less what it adds.
    others = process.log_column_sums(curves.columns, 0, rate)
    others -= process.log_column_sums(curves.changes, index, rate)

    def log_density(unconstrained: Array) -> Array:
        row_parameter = process.row.constrained(unconstrained)
        exposure = process.row.exposure(row_parameter)
        value = process.log_column_sums(curves.columns, 0, rate + exposure) - others
        row_terms = process.log_rows(curves.rows, index, row_parameter)
        value += row_terms + process.row.log_prior(unconstrained, prior)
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
    base = padded_summary(process, matrix, span).columns
    exposures = fitted.exposures
    total_exposure = exposures.sum(1)
    features, columns = of_columns(matrix)

    def score(curves: RowCurves, start: int, index: int) -> np.ndarray:
        rate = draws.concentration + (total_exposure - exposures[:, start + index]).clip(0)
        parts = []
        for batch in fitted.batches(_DRAWS_AT_ONCE):
            in_batch = process.map(itemgetter(batch))
            parts.append(_log_row(in_batch, curves, index, draws.mass[batch], rate[batch], prior))
        return np.concatenate(parts)[: len(fitted)]

    results = []
    for start in range(0, matrix.shape[0], ROWS_TO_TABULATE):
        chunk = matrix[start : start + ROWS_TO_TABULATE]
        contributions, num_new = row_contributions(process, features, columns, chunk, span)
        curves = in_few_shapes(RowCurves(base, contributions, process.summarise_rows(chunk)))
        values = list(parallel_map(partial(score, curves, start), range(len(num_new))))
        new_columns = np.log(draws.mass)[:, None] * num_new - gammaln(num_new + 1)
        results.append(np.transpose(values) + new_columns)
    return np.hstack(results)
