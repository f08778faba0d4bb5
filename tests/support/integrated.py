"""The posterior of a matrix of two rows, on a grid."""

from functools import cache

import numpy as np
from scipy import special, stats

import jaxcount as jc
from support.processes import prior

SMALL = np.array([[3, 0, 1, 9, 1, 0], [0, 2, 1, 25, 0, 0]])
HYPERPRIORS = jc.Hyperpriors(mass=(2, 0.5), concentration=(3, 1.5), row=(2, 1.5))


def log_posterior(process, log_mass, log_c, free, counts=SMALL):
    """The density of the logarithms and logits, from `log_prob` and SciPy's laws."""
    value = stats.gamma.logpdf(np.exp(log_mass), 2, scale=2) + log_mass
    value = value + stats.gamma.logpdf(np.exp(log_c), 3, scale=1 / 1.5) + log_c
    own = special.expit(free) if process == "gnbp" else np.exp(free)
    if process == "gnbp":
        value = value + (stats.beta.logpdf(own, 2, 1.5) + np.log(own * (1 - own))).sum(-1)
    if process == "bnbp":
        value = value + (stats.gamma.logpdf(own, 2, scale=1 / 1.5) + free).sum(-1)
    return value + np.asarray(prior(process, np.exp(log_mass), np.exp(log_c), own).log_prob(counts))


def moments(logs):
    """Each of a list of arrays, and the product of each pair, along a new last axis."""
    products = [x * y for i, x in enumerate(logs) for y in logs[i:]]
    return np.stack(np.broadcast_arrays(*logs, *products), -1)


def moments_of(samples):
    logs = [np.log(samples["mass"]), np.log(samples["concentration"])]
    if "probs" in samples:
        logs += list(np.moveaxis(special.logit(samples["probs"]), -1, 0))
    if "dispersion" in samples:
        logs += list(np.moveaxis(np.log(samples["dispersion"]), -1, 0))
    return moments(logs)


@cache
def integrated_moments(process):
    rows = np.zeros(1) if process == "nbp" else np.arange(-4.5, 8.5, 0.35)
    grid = np.meshgrid(np.arange(-2.5, 3.6, 0.3), np.arange(-5, 3, 0.3), rows, rows)
    weights = special.softmax(log_posterior(process, *grid[:2], np.stack(grid[2:], -1)))
    return np.tensordot(weights, moments(grid[:2] if process == "nbp" else list(grid)), 4)
