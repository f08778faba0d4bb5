"""What a fit predicts: replicas of its matrix, further rows, new features and shares."""

from collections.abc import Callable, Iterator
from typing import TypeVar

import jax
import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import softmax

from jaxcount.counts.padding import pad
from jaxcount.inference.posteriors.latent import Fitted
from jaxcount.numerics.threads import parallel_map
from jaxcount.processes.sparse_draws import column_rate, draw_flat, draw_rows

Result = TypeVar("Result")

MAX_FORECAST_ROWS = 100_000
MAX_SHARES = 2**27
_FORECAST_DRAWS, _FORECAST_STEP = 2_000, 64
_UNSEEN_TOTAL = 0.5


def replicas(
    fitted: Fitted, rng: np.random.Generator, reduce: Callable[[sparse.coo_array], Result]
) -> Iterator[Result]:
    """A fresh matrix for each draw, reduced as soon as it is made."""

    (_, mass, concentration, _), exposures = fitted.draws, fitted.exposures
    generators = rng.spawn(len(fitted))

    def one(i: int) -> Result:
        return reduce(
            draw_rows(
                fitted.process_at(i),
                generators[i],
                mass[i],
                concentration[i],
                exposures[i],
                np.empty(0),
            )
        )

    return parallel_map(one, range(len(fitted)))


def further_rows(fitted: Fitted, rng: np.random.Generator, num_rows: int) -> sparse.coo_array:
    """One future, under one draw. New columns follow those of the matrix."""
    fitted = fitted.take(rng.integers(len(fitted), size=1))
    (features, totals), (rate,) = fitted.totals(rng), fitted.rates
    exposures, width = rng.choice(fitted.exposures[0], num_rows), fitted.matrix.shape[1]
    with jax.enable_x64(True):
        process = fitted.process_at(0)
        weights = draw_flat(process.draw_weights, rng, (totals[0].astype(float), rate))
        drawn = draw_rows(process, rng, fitted.draws.mass[0], rate, exposures, weights)
    num_new = drawn.shape[1] - len(features)
    columns = np.append(features, width + np.arange(num_new))[drawn.coords[1]]
    return sparse.coo_array((drawn.data, (drawn.coords[0], columns)), (num_rows, width + num_new))


def forecast(fitted: Fitted, rng: np.random.Generator, num_rows: int, level: float) -> pd.DataFrame:
    draws = np.arange(_FORECAST_DRAWS) * len(fitted) // _FORECAST_DRAWS
    mass, rate, exposures = fitted.draws.mass[draws], fitted.rates[draws], fitted.exposures
    process = fitted.process.map(lambda x: x[draws])
    exposure = expected = count = np.zeros((1, _FORECAST_DRAWS))
    lines = []
    for _ in range(0, num_rows, _FORECAST_STEP):
        like = rng.integers(exposures.shape[1], size=(_FORECAST_STEP, _FORECAST_DRAWS))
        exposure, before = exposure[-1] + exposures[draws, like].cumsum(0), expected[-1:]
        with jax.enable_x64(True):
            expected = mass * np.asarray(column_rate(process, rate, exposure))
        count = count[-1] + rng.poisson(np.diff(expected, 1, 0, before).clip(0)).cumsum(0)
        ends = np.quantile(count, [(1 - level) / 2, (1 + level) / 2], 1, method="inverted_cdf")
        lines.append(np.column_stack([expected.mean(1), *ends]))
    table = pd.DataFrame(
        np.vstack(lines)[:num_rows],
        pd.RangeIndex(1, num_rows + 1, name="rows"),
        ["mean", "lower", "upper"],
    )
    return table.astype({"lower": int, "upper": int})


def shares(fitted: Fitted, rng: np.random.Generator, wanted: np.ndarray) -> np.ndarray:
    """Draws × ``wanted`` columns, where −1 is a column that the matrix lacks.

    Wanted columns without a count split the unseen mass, but each takes at most half a count.
    """
    features, totals = fitted.totals(rng)
    places = np.searchsorted(features, wanted)
    unseen = np.append(features, -2)[places] != wanted
    places[unseen] = len(features) + np.arange(unseen.sum())
    offsets = np.minimum(
        fitted.process.unseen_total(fitted.draws.mass, fitted.rates) / max(unseen.sum(), 1),
        _UNSEEN_TOTAL,
    )
    totals, rates = np.broadcast_to(totals, (len(fitted), len(features))), fitted.rates
    result, generators = np.empty((len(fitted), len(wanted))), rng.spawn(len(fitted))

    def fill(draw: int) -> None:
        shapes = pad(totals[draw].astype(float), len(features) + unseen.sum(), offsets[draw])
        process = fitted.process_at(draw)
        weights = draw_flat(process.draw_weights, generators[draw], (shapes, rates[draw]))
        log_means = process.log_mean_count(np.maximum(weights, np.finfo(float).tiny))
        result[draw] = softmax(log_means)[places]

    list(parallel_map(fill, range(len(fitted) if len(wanted) else 0)))
    return result
