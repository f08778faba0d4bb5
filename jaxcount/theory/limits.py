"""The forms that hold as the number of items grows (Wallach et al., 2010)."""

import numpy as np
from scipy.special import poch

from jaxcount.arguments import whole_number
from jaxcount.partitions.priors import ChineseRestaurantProcess, UniformProcess
from jaxcount.theory.exact import single

Growing = UniformProcess | ChineseRestaurantProcess


def _num_singletons(prior: Growing) -> float:
    """The limit of the expected number of clusters of size 1: θ, or C with a discount."""
    theta = float(prior.concentration)
    if isinstance(prior, UniformProcess):
        return theta
    alpha = float(prior.discount)
    return float(poch(theta + alpha, 1 - alpha) * prior.size**alpha)


def asymptotic_num_clusters(prior: Growing) -> float:
    """√(2θN) for the uniform process, θ ln N for the Dirichlet, and C/α for the Pitman-Yor.

    Here C = Γ(1 + θ) N^α / Γ(α + θ).

    Examples:
        >>> from jaxcount import UniformProcess
        >>> round(float(asymptotic_num_clusters(UniformProcess(2.0, size=100))), 3)
        20.0

    References:
        Wallach, Jensen, Dicker and Heller (2010). An alternative prior process for
        nonparametric Bayesian clustering. AISTATS.
    """
    prior = single(prior, UniformProcess, ChineseRestaurantProcess)
    num_singletons = _num_singletons(prior)
    if isinstance(prior, UniformProcess):
        return float(np.sqrt(2 * num_singletons * prior.size))
    if prior.discount == 0:
        return float(num_singletons * np.log(prior.size))
    return float(num_singletons / prior.discount)


def asymptotic_cluster_sizes(prior: Growing, largest: int) -> np.ndarray:
    """The expected number of clusters of each size M, from 1 to ``largest``.

    It is θ for the uniform process, which is a conjecture. It is θ/M for the Dirichlet process, and
    C (1 − α)ₘ₋₁/M! for the Pitman-Yor, with C as in `asymptotic_num_clusters`.

    Examples:
        >>> from jaxcount import UniformProcess
        >>> asymptotic_cluster_sizes(UniformProcess(2.0, size=100), 3).tolist()
        [2.0, 2.0, 2.0]

    References:
        Wallach, Jensen, Dicker and Heller (2010). An alternative prior process for
        nonparametric Bayesian clustering. AISTATS.
    """
    prior = single(prior, UniformProcess, ChineseRestaurantProcess)
    sizes = np.arange(1, whole_number("largest", largest, minimum=1))
    # These are the ratios of the number for each size M + 1 to that for size M.
    ratios = np.ones(len(sizes))
    if isinstance(prior, ChineseRestaurantProcess):
        ratios = (sizes - prior.discount) / (sizes + 1)
    return _num_singletons(prior) * np.cumulative_prod(ratios, include_initial=True)
