"""The user's weights of training rows, in the posterior of each class.

The sampler sees every row once. Raising each row's likelihood to the power of its weight then
multiplies what the row adds to the features' totals and to the rate.
"""

from dataclasses import replace

import numpy as np
from scipy import sparse

from jaxcount.counts.entries import row_indices_of
from jaxcount.inference.published_gibbs import GroupDraws
from jaxcount.processes.published import PublishedProcess

_LEAST = 1e-6  # so that what is left of a total without its heaviest row is not lost to rounding


def within_classes(weights: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Each weight over the mean of its class."""
    return np.maximum(
        weights / (np.bincount(groups, weights) / np.bincount(groups))[groups], _LEAST
    )


def reweighted(
    process: PublishedProcess, draws: GroupDraws, rows: sparse.csr_array, weights: np.ndarray
) -> GroupDraws:
    """The draws of one class, with these weights on its rows. A feature may lose all its rows."""
    if not rows.nnz or np.ptp(weights) == 0:
        return draws
    mass = draws.mass.mean()
    rate = draws.rate.mean()
    totals = draws.totals.mean((0, 1))
    row_indices = row_indices_of(rows.indptr)
    places = np.searchsorted(draws.features, rows.indices)
    added = process.mean_additions(rows.data, totals[places] / rate)
    factors = np.bincount(places, weights[row_indices] * added) / np.bincount(places, added)
    # A row's own parameter makes its exposure proportional to what it adds.
    growth = (
        np.average(weights[row_indices], weights=added) if process.row.names else weights.mean()
    )
    rates = draws.concentration + growth * (draws.rate - draws.concentration)
    kept = factors > 0
    change = process.mean_total_weight((totals * factors)[kept], mass, rates.mean())
    change /= process.mean_total_weight(totals, mass, rate)
    columns = {"features": draws.features[kept], "totals": (draws.totals * factors)[..., kept]}
    return replace(draws, rate=rates, total_weight=draws.total_weight * change, **columns)
