"""The clustering kernels and the evaluator, against enumeration."""

from collections import Counter

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from documents import log_likelihoods, log_words
from jax import lax, random
from partitions import canonical, partitions
from scipy import sparse, stats
from scipy.special import expit, logsumexp, softmax
from statistical import FALSE_ALARM, Z_LIMIT, assert_frequencies, assert_mean, chi_square_p_value

import jaxcount as jc
from jaxcount.clustering import parameters, split_merge
from jaxcount.clustering.documents import arrange
from jaxcount.clustering.fitted import Clusters
from jaxcount.clustering.likelihoods import LIKELIHOODS, Seen, Smoothing
from jaxcount.clustering.parameters import FAMILIES
from jaxcount.clustering.sampler import ClusterSampler, Draw, Layout, Moves, State
from jaxcount.clustering.sweep import Gibbs, draw_slot
from jaxcount.clustering.tallies import DocumentScorer, Tallies
from jaxcount.numerics import streams
from jaxcount.partitions.weights import Uniform

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("cpu")]
every = pytest.mark.parametrize("prior", ["uniform", "pitman-yor", "generalized"])

ROWS = np.array([[2, 1, 0, 0], [0, 0, 0, 0], [0, 1, 1, 0], [3, 0, 0, 0], [0, 1, 7, 0]])
FOUND, BETAS, VALUES = partitions(5), np.array([3.0, 5.0, 2.0]), (0.9, 0.3, 0.6)
MULTINOMIAL, SIZE = LIKELIHOODS["multinomial"], 6000


def lightly_padded(likelihood):
    documents, _ = arrange(likelihood, sparse.csr_array(ROWS), lambda size, _: size + 1)
    return Layout(documents, np.tile(np.arange(5, dtype=np.int32), (6, 1)), np.float64(4))


def law(prior, size):
    family = FAMILIES[prior]
    return family.make(VALUES[0], size, *VALUES[1 : len(family.limits)])


def posterior(prior):
    return softmax(law(prior, 5).log_prob(FOUND) + log_words(ROWS, BETAS[1]))


def visits(step, start, thinning):
    keys = random.split(random.key(0), 100 + SIZE * thinning)
    labels = jax.jit(lambda: lax.scan(step, start, keys)[1])()[100::thinning, :5]
    seen = Counter(map(canonical, labels.tolist()))
    return [seen[z] for z in FOUND]


def sampler_visits(prior, *, infer=False):
    family, layout = FAMILIES[prior], lightly_padded(MULTINOMIAL)
    sampler = ClusterSampler(MULTINOMIAL, family, 4, 64)
    moves = Moves(np.full(3, infer), np.array([False, infer, False]), int(infer))
    draw = Draw(np.int32([0] * 5 + [-1]), family.free(*VALUES), np.log(BETAS), 0.0)
    layout, moves = jax.tree.map(jnp.asarray, (layout, moves))

    def step(state, key):
        state, draw = sampler.step(key, state, *lax.optimization_barrier((layout, moves)))
        return state, draw.labels

    return visits(step, State(draw, False), 20 if infer else 4)


def split_merge_visits(prior):
    family = FAMILIES[prior]
    given = lightly_padded(MULTINOMIAL), family.weights(family.free(*VALUES)), Smoothing(BETAS, 4.0)

    def step(partition, key):
        layout, *model = lax.optimization_barrier(given)
        gibbs = Gibbs(DocumentScorer(MULTINOMIAL, layout.documents), *model)
        seed = streams.seeds(key, 1)[0]
        partition = split_merge.split_merge(gibbs, 8, seed, partition, layout.neighbours, 3)
        return partition, partition.labels

    corpus = np.int32(ROWS.sum(0)), np.int32(ROWS.sum())
    return visits(step, split_merge.Partition(np.int32([0] * 5 + [-1]), corpus, False), 12)


@every
def test_gibbs_sweeps_visit_partitions_with_their_posterior_probabilities(prior):
    assert_frequencies(sampler_visits(prior), posterior(prior), SIZE)


@every
def test_so_do_split_merge_moves_alone(prior):
    assert_frequencies(split_merge_visits(prior), posterior(prior), SIZE)


def posterior_over_parameters(prior):
    family, free = FAMILIES[prior], 3 * stats.norm.ppf((np.arange(24) + 0.5) / 24)
    grids = [x.reshape(-1, 1) for x in np.meshgrid(*[free] * len(family.limits))]
    if prior == "generalized":
        # Its joint law is too peaked for so coarse a grid.
        grids = 3 * stats.norm.ppf(stats.qmc.Sobol(3, seed=0).random(2**16).T[..., None])
        mass, discount = np.exp(grids[0]), -np.expm1(grids[1])
        log_prior = family.make(mass, 5, discount, logits=grids[2]).log_joint(FOUND)
    else:
        log_prior = family.make(np.exp(grids[0]), 5, *map(expit, grids[1:])).log_prob(FOUND)
    betas = 100 * np.exp(3 * stats.norm.ppf((np.arange(80) + 0.5) / 80))
    words = logsumexp([log_words(ROWS, beta) for beta in betas], 0)
    return softmax(logsumexp(log_prior, 0) + words)


@every
def test_so_do_both_with_every_parameter_inferred(prior):
    assert_frequencies(sampler_visits(prior, infer=True), posterior_over_parameters(prior), SIZE)


@pytest.mark.parametrize("of_betas", [False, True])
def test_a_parameter_step_with_a_spare_jacobian_fails(of_betas, monkeypatch):
    def wrong(seed, log_likelihood, free, index, centre, right=parameters._update_one):
        slope = float((centre != 0) == of_betas)  # only the βs are not centred on 0
        return right(seed, lambda x: log_likelihood(x) - slope * x[index], free, index, centre)

    monkeypatch.setattr(parameters, "_update_one", wrong)
    seen = sampler_visits("uniform", infer=True)
    assert chi_square_p_value(seen, posterior_over_parameters("uniform"), SIZE) < FALSE_ALARM


def test_a_sweep_that_ignores_the_order_fails(monkeypatch):
    exact = posterior("uniform")
    monkeypatch.setattr(Uniform, "cost", lambda _, clusters: 0.0 * clusters)
    assert chi_square_p_value(sampler_visits("uniform"), exact, SIZE) < FALSE_ALARM


def test_a_split_that_misstates_its_chance_fails(monkeypatch):
    def wrong(*arguments, right=split_merge._allocate):
        sides, tallies, value = right(*arguments)
        return sides, tallies, value - 0.3 * (arguments[4] - 2)

    monkeypatch.setattr(split_merge, "_allocate", wrong)
    seen = split_merge_visits("pitman-yor")
    assert chi_square_p_value(seen, posterior("pitman-yor"), SIZE) < FALSE_ALARM


def test_a_slot_is_drawn_by_its_odds_across_blocks():
    odds = np.random.default_rng(0).random(256) * (np.arange(256) < 192)
    seeds = streams.seeds(random.key(0), 50_000)
    slots = jax.vmap(draw_slot, (0, None, None))(seeds, jnp.log(odds), jnp.int32(3))
    assert_frequencies(np.bincount(slots, minlength=256), odds / odds.sum(), 50_000)


@pytest.mark.parametrize("name", LIKELIHOODS)
def test_the_joint_likelihood_is_that_of_the_tokens_in_turn(name):
    scorer = DocumentScorer(
        LIKELIHOODS[name], jax.device_put(lightly_padded(LIKELIHOODS[name]).documents)
    )
    labels, record = [0, 1, 3, 0, 3], jnp.zeros((len(scorer.documents.words), 4), jnp.int32)
    record = scorer.record(jnp.int32(labels), Tallies.empty(2, 4, 2), record)[1]
    value = scorer.log_likelihood(Smoothing(BETAS, 4.0), Seen(*record.T))
    assert value == pytest.approx(log_likelihoods(name, ROWS, labels, BETAS).sum(), 1e-6)


TRAIN, LABELS = np.array([[6, 1, 0, 0], [4, 0, 1, 0], [0, 1, 0, 5]]), (0, 0, 1)
# The last rows change which cluster suits the first three, which can hardly move one by one.
TEST = np.array([[2, 0, 2, 2], [3, 0, 3, 3], [3, 0, 3, 3], [0, 1, 3, 9], [0, 1, 3, 9]])


def conditioned(prior):
    """A model with exactly these labels and parameters, and its exact log evidence."""
    model, free = jc.Clustering(prior, shuffle=False), FAMILIES[prior].free(*VALUES)
    settings = {"prior": prior, "likelihood": "multinomial", "free": free, "betas": BETAS}
    model._clusters = Clusters.of(sparse.csr_array(TRAIN), np.array(LABELS), **settings)
    model.column_names_, model.n_features_in_ = None, 4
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
