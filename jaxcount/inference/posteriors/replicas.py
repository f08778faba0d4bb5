"""What a fit predicts: replicas of its matrix, and further rows."""

from collections.abc import Callable, Iterator
from typing import TypeVar

import jax
import numpy as np
from scipy import sparse

from jaxcount.inference.posteriors.latent import Fitted
from jaxcount.processes.sparse_draws import draw_flat, draw_rows
from jaxcount.runtime.threads import parallel_map

Result = TypeVar("Result")


def replicas(
    fitted: Fitted, rng: np.random.Generator, reduce: Callable[[sparse.coo_array], Result]
) -> Iterator[Result]:
    """A fresh matrix for each draw, reduced as soon as it is made."""
    exposures = fitted.exposures
    generators = rng.spawn(len(fitted))
    no_old_weights = np.empty(0)

    def replica(i: int) -> Result:
        mass = fitted.draws.mass[i]
        c = fitted.draws.concentration[i]
        process = fitted.process_at(i)
        return reduce(draw_rows(process, generators[i], mass, c, exposures[i], no_old_weights))

    return parallel_map(replica, range(len(fitted)))


def further_rows(fitted: Fitted, rng: np.random.Generator, num_rows: int) -> sparse.coo_array:
    """Further rows of the matrix, under one draw at random. New columns come last."""
    fitted = fitted.take(rng.integers(len(fitted), size=1))
    features, totals = fitted.totals(rng)
    (rate,) = fitted.rates
    exposures = rng.choice(fitted.exposures[0], num_rows)
    width = fitted.matrix.shape[1]
    # Given weights for the columns seen so far, the new rows need nothing else of the matrix.
    with jax.enable_x64(True):
        process = fitted.process_at(0)
        weights = draw_flat(process.draw_weights, rng, (totals[0].astype(float), rate))
        drawn = draw_rows(process, rng, fitted.draws.mass[0], rate, exposures, weights)
    num_new = drawn.shape[1] - len(features)
    columns = np.append(features, width + np.arange(num_new))[drawn.coords[1]]
    return sparse.coo_array((drawn.data, (drawn.coords[0], columns)), (num_rows, width + num_new))
