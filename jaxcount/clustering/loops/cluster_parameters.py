"""A clustering's prior on partitions, and the updates of its parameters and of the βs.

Each parameter is sampled in an unconstrained form, which has a wide normal prior.
`clustering.prior_families` defines those forms, and `partitions.prediction_rules` the weights.
"""

import math
from typing import NamedTuple

import numpy as np

from jaxcount.clustering.loops.documents import DocumentModel, InsertionRecord, log_likelihood
from jaxcount.numerics.loops.draws import branch, log_density, slice_step, uniform
from jaxcount.numerics.loops.special_functions import exp, log, log1p, log_rising, softplus
from jaxcount.runtime.compiling import helper, loop, separate

CONCENTRATION, DISCOUNT, PROBS = range(3)
"""The index of each of the prior's unconstrained parameters."""

BETA_RANGE = (1e-3, 1e9)
_LARGEST_UNCONSTRAINED = 30.0  # The priors of the other parameters are cut off at ± this.
_LOG_USUAL_BETA = math.log(100)  # the prior mean of ln β. The other parameters have a mean of 0.
_PRIOR_SD = 3.0
_SLICE_WIDTH = 3.0


class PriorKind(NamedTuple):
    """The two flags by which the loops tell the priors on partitions apart.

    The uniform process is not exchangeable, and the generalized prior has a random size.
    """

    is_exchangeable: bool
    is_generalized: bool


class Prior(NamedTuple):
    """The weights of a prior's prediction rule.

    A cluster of n rows has the weight n − ``discount`` or, under the uniform process, 1. After K
    clusters, a new one has the weight exp(``log_new``) × (1 + ``growth`` × K).
    """

    is_exchangeable: bool
    discount: float
    log_new: float
    growth: float


@separate
def _prior_of(kind: PriorKind, unconstrained: np.ndarray) -> Prior:
    log_concentration = unconstrained[CONCENTRATION]
    if kind.is_generalized:
        # A new cluster has the weight γ p⁻ᵃ, where a is the discount.
        discount = -math.expm1(unconstrained[DISCOUNT])
        log_new = log_concentration + discount * softplus(-unconstrained[PROBS])
        return Prior(kind.is_exchangeable, discount, log_new, 0.0)
    # A new cluster has the weight θ + aK.
    discount = 1 / (1 + exp(-unconstrained[DISCOUNT])) if kind.is_exchangeable else 0.0
    growth = discount * exp(-log_concentration)
    return Prior(kind.is_exchangeable, discount, log_concentration, growth)


prior_of = loop(_prior_of)
"""The `Prior` of this kind, at these unconstrained parameters."""


@helper
def log_new_weight(prior: Prior, num_clusters: int) -> float:
    return prior.log_new + log1p(prior.growth * num_clusters)


@separate
def log_partition(prior: Prior, labels: np.ndarray, sizes: np.ndarray) -> float:
    """The terms of ln P(labels) that depend on the labels.

    ``sizes`` is scratch space with a zero for each slot, before and after.
    """
    theta = exp(prior.log_new)
    value = 0.0
    num_clusters = 0
    last_opener = 0

    # Each row that opens a cluster has a weight, except the first. The uniform process also divides
    # every row's weight by θ + K, which stays the same from one opening to the next.
    for row in range(len(labels)):
        slot = np.uint32(labels[row])
        if sizes[slot] == 0:
            if row > 0:
                value += log_new_weight(prior, num_clusters)
                if not prior.is_exchangeable:
                    value -= (row - last_opener) * log(theta + num_clusters)
            last_opener = row
            num_clusters += 1
        sizes[slot] += 1
    if not prior.is_exchangeable:
        value -= (len(labels) - 1 - last_opener) * log(theta + num_clusters)

    # The later rows of a cluster have the weights 1 − a, 2 − a and so on. Clearing its size makes
    # each cluster count once.
    for label in labels:
        if sizes[label] > 1 and prior.is_exchangeable:
            value += log_rising(1 - prior.discount, sizes[label] - 1.0)
        sizes[label] = 0
    return value


class Partition(NamedTuple):
    """The rows' labels, and the prior's parameters."""

    kind: PriorKind
    unconstrained: np.ndarray
    labels: np.ndarray
    sizes: np.ndarray  # the scratch space of `log_partition`


@separate
def _log_prob_labels(partition: Partition) -> float:
    """The loop form of `PredictionRule.log_joint`."""
    kind = partition.kind
    unconstrained = partition.unconstrained
    num_rows = len(partition.labels)
    prior = _prior_of(kind, unconstrained)
    value = log_partition(prior, partition.labels, partition.sizes)

    if kind.is_generalized:
        # The number of clusters has the Poisson mean w q (1 − e⁻ˣ)/x. Here w is the weight of a new
        # cluster, q = −ln(1 − p) and x = aq.
        hazard = softplus(unconstrained[PROBS])
        x = prior.discount * hazard
        log_fraction = max(-x, 0.0)
        if x != 0:
            log_fraction += log(-math.expm1(-abs(x)) / abs(x))
        # The remaining factors are w for the first row, exp(−mean) and pⁿ/n!.
        value += prior.log_new - hazard * exp(prior.log_new + log_fraction)
        return value - num_rows * softplus(-unconstrained[PROBS]) - math.lgamma(num_rows + 1.0)

    if kind.is_exchangeable:  # After i rows, the weights add up to θ + i.
        value -= log_rising(exp(unconstrained[CONCENTRATION]) + 1, num_rows - 1.0)
    return value


class _AlongParameter(NamedTuple):
    """The posterior as a function of the unconstrained parameter with this index."""

    partition: Partition
    which: int


@log_density.register
def _log_density_along_parameter(along: _AlongParameter, x: float) -> float:
    along.partition.unconstrained[along.which] = x
    if not abs(x) < _LARGEST_UNCONSTRAINED:
        return -np.inf
    return _log_prob_labels(along.partition) - (x / _PRIOR_SD) ** 2 / 2


class _AlongBeta(NamedTuple):
    """The posterior as a function of the logarithm of one level's β."""

    model: DocumentModel
    record: InsertionRecord
    level: int


@log_density.register
def _log_density_along_beta(along: _AlongBeta, log_beta: float) -> float:
    beta = exp(log_beta)
    along.model.betas[along.level] = beta
    if not BETA_RANGE[0] < beta < BETA_RANGE[1]:
        return -np.inf
    z_score = (log_beta - _LOG_USUAL_BETA) / _PRIOR_SD
    return log_likelihood(along.model, along.record) - z_score**2 / 2


@loop
def log_density_of_beta(
    model: DocumentModel, record: InsertionRecord, level: int, log_beta: float
) -> float:
    """The log posterior at this ln β of one level, which it puts in ``model.betas``."""
    return log_density(_AlongBeta(model, record, level), log_beta)


@loop
def update_parameters(
    seed: np.uint64,
    partition: Partition,
    inferred_parameters: np.ndarray,
    model: DocumentModel,
    record: InsertionRecord,
    inferred_betas: np.ndarray,
) -> float:
    """Move ``partition.unconstrained`` and ``model.betas`` in place, at the inferred indices.

    It returns the log joint probability of the labels and the documents.
    """
    unconstrained = partition.unconstrained
    for index in inferred_parameters:
        along = _AlongParameter(partition, index)
        start = unconstrained[index]
        unconstrained[index] = slice_step(branch(seed, index), along, start, _SLICE_WIDTH)

    # Only one β moves, chosen at random, since each try is a pass over all entries.
    if len(inferred_betas):
        level = inferred_betas[int(uniform(branch(seed, 3), 0) * len(inferred_betas))]
        along_beta = _AlongBeta(model, record, level)
        log_beta = slice_step(branch(seed, 4), along_beta, log(model.betas[level]), _SLICE_WIDTH)
        model.betas[level] = exp(log_beta)
    return _log_prob_labels(partition) + log_likelihood(model, record)
