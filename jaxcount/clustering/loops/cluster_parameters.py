"""A clustering's prior on partitions, and the updates of its parameters and of the βs.

Each parameter has a free coordinate on the whole line, with a wide normal prior.
`partitions.prediction_rules` defines the weights.
"""

import math
from typing import NamedTuple

import numpy as np

from jaxcount.clustering.loops.documents import DocumentModel, InsertionRecord, log_likelihood
from jaxcount.numerics.loops.draws import branch, log_density, slice_step, uniform
from jaxcount.numerics.loops.special_functions import exp, log, log1p, log_rising, softplus
from jaxcount.runtime.compiling import helper, loop, separate

BETA_RANGE = (1e-3, 1e9)
_LOG_USUAL_BETA = math.log(100)
_SPREAD = 3.0
_WIDTH = 3.0
_WIDEST = 30.0


class PriorKind(NamedTuple):
    """The two flags by which the loops tell the priors on partitions apart.

    The uniform process is not exchangeable, and the generalized prior has a random size.
    """

    is_exchangeable: bool
    is_generalized: bool


class Prior(NamedTuple):
    """The weights of a prior's prediction rule.

    After K clusters, a new one has the weight exp(``log_new``) × (1 + ``growth`` × K).
    """

    is_exchangeable: bool
    discount: float
    log_new: float
    growth: float


@separate
def _prior_of(kind: PriorKind, free: np.ndarray) -> Prior:
    """The `Prior` for unconstrained parameters, as `prior_families.Family` defines them."""
    if kind.is_generalized:
        discount = -math.expm1(free[1])
        return Prior(kind.is_exchangeable, discount, free[0] + discount * softplus(-free[2]), 0.0)
    discount = 1 / (1 + exp(-free[1])) if kind.is_exchangeable else 0.0
    return Prior(kind.is_exchangeable, discount, free[0], discount * exp(-free[0]))


prior_of = loop(_prior_of)


@helper
def log_new(prior: Prior, num_clusters: int) -> float:
    return prior.log_new + log1p(prior.growth * num_clusters)


@separate
def log_partition(prior: Prior, labels: np.ndarray, sizes: np.ndarray) -> float:
    """The terms of ln P(labels) that depend on them. ``sizes`` has a zero for each slot."""
    value = 0.0
    num_clusters = 0
    opened = 0
    theta = exp(prior.log_new)
    for row in range(len(labels) + 1):
        opens = row < len(labels) and sizes[np.uint32(labels[row])] == 0
        if row and (opens or row == len(labels)):
            if opens:
                value += log_new(prior, num_clusters)
            if not prior.is_exchangeable:
                value -= (min(row, len(labels) - 1) - opened) * log(theta + num_clusters)
            opened = row
        if row < len(labels):
            num_clusters += opens
            sizes[np.uint32(labels[row])] += 1
    for label in labels:
        if sizes[label] > 1 and prior.is_exchangeable:
            value += log_rising(1 - prior.discount, sizes[label] - 1.0)
        sizes[label] = 0
    return value


class Partition(NamedTuple):
    """The posterior of ``free[which]`` given the labels. ``work`` has a zero for each slot."""

    kind: PriorKind
    free: np.ndarray
    which: int
    labels: np.ndarray
    work: np.ndarray


@separate
def _log_prior(partition: Partition) -> float:
    """The loop form of `PredictionRule.log_joint`."""
    kind = partition.kind
    free = partition.free
    size = len(partition.labels)
    prior = _prior_of(kind, free)
    value = log_partition(prior, partition.labels, partition.work)
    if kind.is_generalized:
        hazard = softplus(free[2])
        x = prior.discount * hazard
        log_mean = max(-x, 0.0) + (log(-math.expm1(-abs(x)) / abs(x)) if x else 0.0)
        value += prior.log_new - hazard * exp(prior.log_new + log_mean)
        return value - size * softplus(-free[2]) - math.lgamma(size + 1.0)
    return value - log_rising(exp(free[0]) + 1, size - 1.0) if kind.is_exchangeable else value


@log_density.register
def _(partition: Partition, x: float) -> float:
    partition.free[partition.which] = x
    return _log_prior(partition) - (x / _SPREAD) ** 2 / 2 if abs(x) < _WIDEST else -np.inf


class _Beta(NamedTuple):
    model: DocumentModel
    record: InsertionRecord
    which: int


@log_density.register
def _(target: _Beta, x: float) -> float:
    beta = target.model.betas[target.which] = exp(x)
    if not BETA_RANGE[0] < beta < BETA_RANGE[1]:
        return -np.inf
    return log_likelihood(target.model, target.record) - ((x - _LOG_USUAL_BETA) / _SPREAD) ** 2 / 2


@loop
def update_parameters(
    seed: np.uint64,
    partition: Partition,
    inferred: np.ndarray,
    model: DocumentModel,
    record: InsertionRecord,
    inferred_betas: np.ndarray,
) -> float:
    """Slice-sample the parameters with these indices, in ``partition.free`` and ``model.betas``.

    Only one β moves, chosen at random, since each try is a pass over all entries. Returns the log
    joint probability of the labels and the documents.
    """
    kind, free, _, labels, work = partition
    for i in inferred:
        target = Partition(kind, free, i, labels, work)
        free[i] = slice_step(branch(seed, i), target, free[i], _WIDTH)
    if len(inferred_betas):
        i = inferred_betas[int(uniform(branch(seed, 3), 0) * len(inferred_betas))]
        start = log(model.betas[i])
        model.betas[i] = exp(slice_step(branch(seed, 4), _Beta(model, record, i), start, _WIDTH))
    return _log_prior(partition) + log_likelihood(model, record)
