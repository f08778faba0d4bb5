"""The clustering kernels and the evaluator, against enumeration."""

from collections import Counter

import numba
import numpy as np
import pytest
from scipy import sparse, stats
from scipy.special import expit, logsumexp, softmax
from support.documents import log_likelihoods, log_words
from support.miswriting import miswrite
from support.partitions import canonical, partitions
from support.statistical import (
    FALSE_ALARM,
    Z_LIMIT,
    assert_frequencies,
    assert_mean,
    chi_square_p_value,
)

import jaxcount as jc
from jaxcount.clustering.document_gibbs import ClusterSampler, Moves, PartitionDraw
from jaxcount.clustering.fitted_clusters import Clusters, FittedParameters
from jaxcount.clustering.likelihoods import STORED_LIKELIHOODS
from jaxcount.clustering.loops import cluster_parameters, cluster_sweep, documents, split_merge
from jaxcount.clustering.prior_families import FAMILIES
from jaxcount.counts.overlap import SeenFeatures
from jaxcount.numerics import splitmix

pytestmark = pytest.mark.slow
every = pytest.mark.parametrize("prior", ["uniform", "pitman-yor", "generalized"])

ROWS = np.array([[2, 1, 0, 0], [0, 0, 0, 0], [0, 1, 1, 0], [3, 0, 0, 0], [0, 1, 7, 0]])
FOUND = partitions(5)
BETAS = np.array([3.0, 5.0, 2.0])
VALUES = (0.9, 0.3, 0.6)
SIZE = 6000


def sampler_of(prior, likelihood="multinomial"):
    compact = sparse.csr_array(ROWS)
    neighbours = np.tile(np.arange(5), (5, 1))
    return ClusterSampler(STORED_LIKELIHOODS[likelihood], FAMILIES[prior], compact, neighbours)


def law(prior, size):
    family = FAMILIES[prior]
    return family.make(VALUES[0], size, *VALUES[1 : len(family.ranges)])


def posterior(prior):
    return softmax(law(prior, 5).log_prob(FOUND) + log_words(ROWS, BETAS[1]))


def visits(step, thinning, size=SIZE):
    seeds = splitmix.branch(np.uint64(0), np.arange(100 + size * thinning))
    seen = Counter(canonical(x.tolist()) for x in [step(seed) for seed in seeds][100::thinning])
    return [seen[z] for z in FOUND]


def sampler_visits(prior, *, infer=False, size=SIZE):
    sampler = sampler_of(prior)
    family = FAMILIES[prior]
    inferred = infer & (np.arange(3) < len(family.ranges))
    moves = Moves(inferred, np.array([False, infer, False]), int(infer))
    draw = PartitionDraw(np.zeros(5, np.int32), family.unconstrained(*VALUES), np.log(BETAS), 0.0)

    def step(seed):
        nonlocal draw
        draw = sampler.step(seed, draw, moves)
        return draw.labels

    return visits(step, 10 if infer else 4, size)


def split_merge_visits(prior):
    sampler = sampler_of(prior)
    family = FAMILIES[prior]
    labels = np.zeros(5, np.int32)
    model = sampler.model._replace(betas=BETAS)
    weights = cluster_parameters.prior_of(family.kind, family.unconstrained(*VALUES))

    def step(seed):
        labels[:] = canonical(labels.tolist())
        sampler.split_merge(seed, model, weights, sampler.seat(labels), 18)
        return labels.copy()

    return visits(step, 2)


@every
def test_gibbs_sweeps_visit_partitions_with_their_posterior_probabilities(prior):
    assert_frequencies(sampler_visits(prior), posterior(prior), SIZE)


@every
def test_split_merge_moves_alone_visit_partitions_with_their_posterior_probabilities(prior):
    assert_frequencies(split_merge_visits(prior), posterior(prior), SIZE)


def posterior_over_parameters(prior):
    family = FAMILIES[prior]
    free = 3 * stats.norm.ppf((np.arange(24) + 0.5) / 24)
    grids = [x.reshape(-1, 1) for x in np.meshgrid(*[free] * len(family.ranges))]
    if prior == "generalized":
        # Its joint law is too peaked for so coarse a grid.
        grids = 3 * stats.norm.ppf(stats.qmc.Sobol(3, seed=0).random(2**16).T[..., None])
        mass = np.exp(grids[0])
        discount = -np.expm1(grids[1])
        log_prior = family.make(mass, 5, discount, logits=grids[2]).log_joint(FOUND)
    else:
        log_prior = family.make(np.exp(grids[0]), 5, *map(expit, grids[1:])).log_prob(FOUND)
    betas = 100 * np.exp(3 * stats.norm.ppf((np.arange(80) + 0.5) / 80))
    words = logsumexp([log_words(ROWS, beta) for beta in betas], 0)
    return softmax(logsumexp(log_prior, 0) + words)


@every
def test_whole_steps_have_the_posterior_with_every_parameter_inferred(prior):
    assert_frequencies(sampler_visits(prior, infer=True), posterior_over_parameters(prior), SIZE)


def test_a_spare_jacobian_in_a_parameter_step_is_noticed(monkeypatch):
    density = cluster_parameters.log_density.dispatch(cluster_parameters._AlongParameter)
    miswrite(
        monkeypatch, cluster_parameters.update_parameters, density, "** 2 / 2", "** 2 / 2 - 2 * x"
    )
    seen = sampler_visits("uniform", infer=True, size=600)
    assert chi_square_p_value(seen, posterior_over_parameters("uniform"), 600) < FALSE_ALARM


def test_a_sweep_that_ignores_the_order_is_noticed(monkeypatch):
    change = "if not prior.is_exchangeable:", "if False:"
    miswrite(monkeypatch, cluster_sweep.reseat, cluster_sweep._weigh, *change)
    assert chi_square_p_value(sampler_visits("uniform"), posterior("uniform"), SIZE) < FALSE_ALARM


def test_a_split_that_misstates_its_probability_is_noticed(monkeypatch):
    change = "value -= log_prob_left", "value -= 0.3 + log_prob_left"
    miswrite(monkeypatch, split_merge.split_merge, split_merge._allocate, *change)
    seen = split_merge_visits("pitman-yor")
    assert chi_square_p_value(seen, posterior("pitman-yor"), SIZE) < FALSE_ALARM


def test_a_slot_is_drawn_by_its_odds_across_vectors():
    rng = np.random.default_rng(0)
    draw_slot = numba.njit(cluster_sweep._draw_slot)
    odds = rng.random(200) * (np.arange(200) < 189)
    slots = [draw_slot(np.log(odds + (odds == 0)), 189, u) for u in rng.random(50_000)]
    assert_frequencies(np.bincount(slots, minlength=200), odds / odds.sum(), 50_000)


@pytest.mark.parametrize("name", STORED_LIKELIHOODS)
def test_the_joint_likelihood_is_that_of_the_tokens_in_turn(name):
    sampler = sampler_of("uniform", name)
    labels = [0, 1, 3, 0, 3]
    sampler.seat(np.int32(labels))
    model = sampler.model._replace(betas=BETAS)
    value = numba.njit(documents.log_likelihood)(model, sampler.record)
    assert value == pytest.approx(log_likelihoods(name, ROWS, labels, BETAS).sum(), 1e-12)


TRAIN = np.array([[6, 1, 0, 0], [4, 0, 1, 0], [0, 1, 0, 5]])
LABELS = (0, 0, 1)
# The last rows change which cluster suits the first three, which can hardly move one by one.
TEST = np.array([[2, 0, 2, 2], [3, 0, 3, 3], [3, 0, 3, 3], [0, 1, 3, 9], [0, 1, 3, 9]])


def conditioned(prior):
    """A model with exactly these labels and parameters, and its exact log evidence."""
    model = jc.Clustering(prior, shuffle=False)
    unconstrained = FAMILIES[prior].unconstrained(*VALUES)
    parameters = FittedParameters(prior, "multinomial", unconstrained, BETAS)
    model._clusters = Clusters.of(sparse.csr_array(TRAIN), np.array(LABELS), parameters)
    model._seen = SeenFeatures.of(sparse.csr_array(TRAIN))
    model.column_names_ = None
    model.n_features_in_ = 4
    found = [z for z in partitions(8) if z[:3] == LABELS]
    words = [log_likelihoods("multinomial", [*TRAIN, *TEST], z, BETAS)[3:].sum() for z in found]
    log_prior = np.asarray(law(prior, 8).log_prob(found))
    return model, logsumexp(log_prior + words) - logsumexp(log_prior)


@every
def test_the_weighted_evaluator_is_unbiased_and_converges(prior):
    model, exact = conditioned(prior)
    for max_resweep in (None, 2, 0):
        few = model.log_evidence(TEST, num_particles=3, num_runs=400, max_resweep=max_resweep)
        assert_mean(np.exp(few.runs - exact), 1)
    many = model.log_evidence(TEST, num_particles=2000, num_runs=20)
    assert_mean(np.exp(many.runs - exact), 1)
    assert many.runs.std() < few.runs.std() / 10


def test_the_published_evaluator_stays_biased():
    model, exact = conditioned("uniform")
    options = {"num_particles": 2000, "num_runs": 20, "max_resweep": None}
    estimate = model.log_evidence(TEST, method="published", **options)
    assert abs(estimate - exact) > 2 * Z_LIMIT * estimate.standard_error
