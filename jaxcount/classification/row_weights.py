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

_LEAST_WEIGHT = 1e-6
"""With lighter rows, what is left of a total without its heaviest row would be lost to rounding."""


def within_classes(weights: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Each weight over the mean weight of its class."""
    class_means = np.bincount(labels, weights) / np.bincount(labels)
    return np.maximum(weights / class_means[labels], _LEAST_WEIGHT)


def reweighted(
    process: PublishedProcess, draws: GroupDraws, rows: sparse.csr_array, weights: np.ndarray
) -> GroupDraws:
    """The draws of one class, with these weights on its rows.

    A feature is dropped if all the rows that have it have a weight of 0.
    """
    if not rows.nnz or np.ptp(weights) == 0:
        return draws
    mean_mass = draws.mass.mean()
    mean_rate = draws.rate.mean()
    mean_totals = draws.totals.mean((0, 1))

    # A total is multiplied by the average of its rows' weights, in which each row counts by what
    # it added to that total.
    entry_weights = weights[row_indices_of(rows.indptr)]
    columns = np.searchsorted(draws.features, rows.indices)
    additions = process.mean_additions(rows.data, mean_totals[columns] / mean_rate)
    factors = np.bincount(columns, entry_weights * additions) / np.bincount(columns, additions)
    is_kept = factors > 0

    # The rate is the concentration plus the rows' exposures. A row parameter makes a row's exposure
    # proportional to what the row adds. Without one, all exposures are equal.
    if process.row.names:
        exposure_factor = np.average(entry_weights, weights=additions)
    else:
        exposure_factor = weights.mean()
    rates = draws.concentration + exposure_factor * (draws.rate - draws.concentration)

    # The draws of the total weight change by the same factor as its expectation.
    new_totals = (mean_totals * factors)[is_kept]
    new_expectation = process.mean_total_weight(new_totals, mean_mass, rates.mean())
    old_expectation = process.mean_total_weight(mean_totals, mean_mass, mean_rate)
    return replace(
        draws,
        rate=rates,
        total_weight=draws.total_weight * (new_expectation / old_expectation),
        features=draws.features[is_kept],
        totals=(draws.totals * factors)[..., is_kept],
    )
