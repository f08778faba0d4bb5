"""What a fit of a `Process` predicts: fresh matrices, further rows, and the next row."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy import sparse

from jaxcount.distributions.parameters import Parameter, as_floats
from jaxcount.inference.posteriors.latent import Fitted
from jaxcount.processes.predictive import RowPredictive
from jaxcount.processes.process import PriorParameters
from jaxcount.processes.sparse_draws import draw_flat, draw_rows


def draw_matrix(parameters: PriorParameters, rng: np.random.Generator) -> sparse.coo_array:
    """A matrix from one set of parameters, with a value for each row. Call it in float64."""
    process, mass, concentration, row_parameter = parameters
    exposures = process.row.exposure_on_host(row_parameter)
    return draw_rows(process, rng, mass, concentration, exposures, old_weights=np.empty(0))


def further_rows(
    fitted: Fitted, rng: np.random.Generator, row_parameter: np.ndarray
) -> sparse.coo_array:
    """Rows with these parameters, under the one draw of a fit. Call it in float64.

    The fitted columns that are not all zero come first, and then the new ones.
    """
    _, totals = fitted.totals(rng)
    (rate,) = fitted.rates
    process = fitted.process_at(0)
    # Given weights for the columns seen so far, the new rows need nothing else of the matrix.
    weights = draw_flat(process.draw_weights, rng, (totals[0].astype(float), rate))
    exposures = process.row.exposure_on_host(row_parameter)
    return draw_rows(process, rng, fitted.draws.mass[0], rate, exposures, weights)


def next_row(
    fitted: Fitted,
    rng: np.random.Generator,
    row_parameter: Parameter,
    batch_shape: tuple[int, ...],
    **options: Any,
) -> RowPredictive:
    """The distribution of a further row. The draws take the batch shape, which ends in 1."""
    features, seen_totals = fitted.totals(None if fitted.is_mode else rng)
    mass, rate, row_parameter = as_floats(fitted.draws.mass, fitted.rates, row_parameter)
    # Totals that the counts fix are the same in every draw, and are broadcast.
    leading = batch_shape if len(seen_totals) > 1 else (1,) * len(batch_shape)
    totals = np.zeros((*leading, fitted.matrix.shape[1]), mass.dtype)
    totals[..., features] = seen_totals.reshape(*leading, len(features))
    return RowPredictive(
        jax.tree.map(lambda x: jnp.asarray(x, mass.dtype).reshape(batch_shape), fitted.process),
        jnp.asarray(totals),
        mass.reshape(batch_shape),
        rate.reshape(batch_shape),
        row_parameter,
        **options,
    )
