"""What NumPyro, ArviZ and JAX expect of a library, and inputs that could be narrowed in silence."""

import multiprocessing
import pickle
from functools import partial

import arviz
import jax
import numpy as np
import numpyro
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from numpyro.distributions import Categorical, Dirichlet, MixtureGeneral, MixtureSameFamily, Normal
from numpyro.infer import MCMC, NUTS, Predictive
from numpyro.infer.util import log_density
from scipy import sparse, stats
from scipy.special import logsumexp
from support.corpus import X_TEST, Y_TEST, X, Y, fitted

import jaxcount as jc
from jaxcount import distributions
from jaxcount.inference import fitting
from jaxcount.processes import density

STACK = np.stack([X[label == Y] for label in "abc"])


def test_a_mixture_of_finite_predictives_finds_the_classes():
    rows = jc.NBP(np.full(3, 10.0), 1.0, 6).predictive(STACK, vocabulary="finite")

    def model():
        weights = numpyro.sample("weights", Dirichlet(np.ones(3)))
        with numpyro.plate("rows", len(X_TEST)):
            numpyro.sample("x", MixtureSameFamily(Categorical(weights), rows), obs=X_TEST)

    def density(weights):
        return log_density(model, (), {}, {"weights": np.array(weights)})[0]

    assert density([1 / 3] * 3) > max(density(np.roll([0.4, 0.3, 0.3], i)) for i in range(3))
    assert (np.array(list("abc"))[rows.log_prob(X_TEST[:, None]).argmax(1)] == Y_TEST).all()


def test_a_finite_predictive_sums_to_one_for_every_matrix():
    law = jc.NBP(np.full(2, 2.0), 3.0, 1).predictive([[[2, 0]], [[0, 1]]], vocabulary="finite")
    rows = np.indices((30, 30)).reshape(2, -1).T
    assert_allclose(np.exp(law.log_prob(rows[:, None])).sum(0), 1, 1e-9)


def mixed(kind, stack, **options):
    weights = Categorical(np.full(3, 1 / 3))
    if kind is MixtureSameFamily:
        return kind(weights, jc.NBP(np.full(3, 10.0), 1.0, 6).predictive(stack, **options))
    return kind(weights, [jc.NBP(10.0, 1.0, 6).predictive(x, **options) for x in stack])


@pytest.mark.parametrize("kind", [MixtureSameFamily, MixtureGeneral])
@pytest.mark.parametrize("vocabulary", [None, "open"])
@pytest.mark.parametrize("transform", [lambda f: f, jax.jit], ids=["concrete", "traced"])
def test_open_predictives_mix_only_if_they_have_seen_the_same_columns(kind, vocabulary, transform):
    score = transform(lambda stack: mixed(kind, stack, vocabulary=vocabulary).log_prob(X_TEST[0]))
    with pytest.raises((ValueError, RuntimeError), match="different events"):
        np.asarray(score(STACK))
    each = [jc.NBP(10.0, 1.0, 6).predictive(x + 1).log_prob(X_TEST[0]) for x in STACK]
    assert_allclose(score(STACK + 1), logsumexp(each) - np.log(3))


def test_open_predictives_of_different_columns_are_compared_only_on_request():
    law = jc.NBP(np.full(3, 10.0), 1.0, 6)
    with pytest.raises(ValueError, match="different events"):
        law.predictive(STACK).log_prob(X_TEST[:, None])
    found = law.predictive(STACK, vocabulary="open").log_prob(X_TEST[:, None])
    assert_allclose(found[:, 1], jc.NBP(10.0, 1.0, 6).predictive(STACK[1]).log_prob(X_TEST))


@pytest.mark.parametrize("site", ["matrix", "weights"])
def test_a_prior_on_a_subsample_of_rows_is_refused(site):
    def model():
        with numpyro.plate("rows", 18, subsample_size=6) as rows:
            logits = numpyro.sample("logits", Normal())
        prior = jc.GNBP(10.0, 1.0, logits=logits)
        if site == "weights":
            prior.weights(X.shape[1])
        numpyro.sample("x", prior, obs=X[np.asarray(rows)])

    with pytest.raises(ValueError, match="'rows' subsamples 6"):
        log_density(numpyro.handlers.seed(model, 0), (), {}, {})


def test_counts_are_not_taken_for_table_counts():
    with pytest.raises(TypeError, match=r"table_counts=prior\.sample_table_counts"):
        jc.GNBP(10.0, 1.0, np.full(6, 0.5)).predictive(STACK[0], 0.5)


@pytest.mark.slow
@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array, pd.DataFrame, jc.Counts])
def test_a_gibbs_run_goes_to_arviz_pickle_and_predictive(convert):
    mcmc = MCMC(jc.Gibbs(convert(X[:4]), "nbp"), num_warmup=100, num_samples=6, progress_bar=False)
    mcmc.run(jax.random.key(0))
    mass = mcmc.get_samples()["mass"]
    assert_allclose(arviz.from_numpyro(mcmc).posterior["mass"][0], mass)
    assert_allclose(pickle.loads(pickle.dumps(mcmc)).get_samples()["mass"], mass)
    assert Predictive(mcmc.sampler.model, mcmc.get_samples())(jax.random.key(1))


@pytest.mark.slow
@pytest.mark.parametrize("convert", [sparse.csr_array, pd.DataFrame, jc.Counts, jc.prepare])
def test_nuts_and_arviz_take_any_observed_matrix(convert):
    counts = convert(X[:4])
    mcmc = MCMC(NUTS(jc.nbp_model), num_warmup=3, num_samples=4, progress_bar=False)
    mcmc.run(jax.random.key(0), counts)
    converted = arviz.from_numpyro(mcmc, log_likelihood=True)  # ArviZ 1 leaves it out by default
    assert np.isfinite(converted.log_likelihood["counts"]).all()
    assert "counts" in Predictive(jc.nbp_model, mcmc.get_samples())(jax.random.key(1), counts)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::jaxcount.ConvergenceWarning")
@pytest.mark.parametrize(
    "make",
    [
        fitted,
        partial(fitted, process="bnbp", refine=False),
        partial(jc.fit, X, num_warmup=10, num_samples=4),
    ],
)
def test_both_scorers_have_gradients(make):
    model = make()
    rows = model.encode(X_TEST[:3])
    slopes = jax.grad(lambda scorer: scorer(rows).ravel()[0], allow_int=True)(model.scorer())
    real = [x for x in jax.tree.leaves(slopes) if x.dtype != jax.dtypes.float0]
    assert all(np.isfinite(x).all() for x in real)
    assert any(np.any(x) for x in real)


@pytest.mark.usefixtures("float32")
@pytest.mark.parametrize("count", [10**8, 2**32 + 5])
def test_large_counts_are_not_narrowed(count):
    law = distributions.NegativeBinomial(float(np.float32(count)), probs=0.5)
    exact = stats.nbinom.logpmf(count, float(np.float32(count)), 0.5)
    assert float(law.log_prob(np.int64(count))) == pytest.approx(exact, abs=1e-4)


def test_validation_can_be_turned_off():
    assert np.isnan(jc.NBP(-1.0, 1.0, 2, validate_args=False).log_prob([[1], [2]]))


def test_supports_print_their_names():
    assert repr(jc.UniformProcess(1.0, 3).support) == "FirstAppearance()"


@pytest.mark.slow
def test_the_distributions_work_under_strict_promotion():
    with jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"):
        prior = jc.ChineseRestaurantProcess(2.0, 6, 0.3)
        grouped = jc.GroupedPartition(jc.BNBP(2.0, 1.0, np.array([1.0, 2.0])), (2, 3))
        for law in prior, grouped, jc.GNBP(3.0, 1.0, np.full(2, 0.5)):
            assert np.isfinite(law.log_prob(law.sample(jax.random.key(0))))
        assert jc.theory.num_clusters_pmf(prior).sum() == pytest.approx(1)


def test_a_large_generalized_prior_has_all_but_its_normaliser():
    prior = jc.GeneralizedNBPartition(1.0, 6000, 0.0, 0.5)
    assert np.isfinite(prior.log_joint(np.zeros(6000, int)))
    with pytest.raises(ValueError, match="at most 5,000"):
        jc.theory.num_clusters_pmf(prior)


def test_other_objects_are_refused_at_once():
    with pytest.raises(ValueError, match="got a dict"):
        jc.Counts({"a": [1, 2]})


def test_fit_takes_up_the_work_of_prepare(monkeypatch):
    prepared = jc.prepare(X)
    monkeypatch.setattr(density, "column_summary", None)
    assert jc.fit(prepared).samples["probs"].shape == (4, 500, 18)


def test_by_default_many_rows_keep_fewer_draws(monkeypatch):
    whole = jc.fit(X)
    monkeypatch.setattr(fitting, "_MOST_ROW_DRAWS", 18 * 1000)
    assert_allclose(jc.fit(X).samples["mass"], whole.samples["mass"][:, 1::2])
    assert jc.fit(X, num_samples=500).samples["mass"].shape == (4, 500)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_predicts_and_refuses_what_would_hang():
    model = fitted()
    context = multiprocessing.get_context("fork")
    expected = model.predict(X_TEST)
    answers = context.Queue()

    def work():
        answers.put(model.predict(X_TEST))
        try:
            fitted()
        except RuntimeError as error:
            answers.put(str(error))

    child = context.Process(target=work, daemon=True)
    child.start()
    assert (answers.get(timeout=120) == expected).all()
    assert "spawn" in answers.get(timeout=120)
    child.join()
