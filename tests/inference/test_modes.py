import numpy as np
import optax
import pytest
from scipy import optimize
from support.integrated import HYPERPRIORS, SMALL, log_posterior
from support.pairs import each_pair
from support.processes import PROCESSES

import jaxcount as jc

pytestmark = pytest.mark.slow

each_process = pytest.mark.parametrize("process", PROCESSES)


def mode(process, counts=SMALL, **options):
    return jc.fit(counts, process, method="map", hyperpriors=HYPERPRIORS, **options)


@each_process
def test_the_mode_is_that_in_logarithms_and_logits(process):
    def loss(x):
        return -log_posterior(process, x[0], x[1], x[2:] * (process != "nbp"))

    best = np.exp(optimize.minimize(loss, np.zeros(4), tol=1e-8, jac="3-point").x)
    expected = {"nbp": best[:2], "gnbp": [*best[:2], *best[2:] / (1 + best[2:])], "bnbp": best}
    np.testing.assert_allclose(mode(process).summary(rows=True)["mode"], expected[process], 1e-5)


def test_any_optimiser_serves_and_one_that_stops_short_says_so():
    adam = optax.adam(0.05)
    np.testing.assert_allclose(mode("gnbp", optimizer=adam).summary(), mode("gnbp").summary(), 1e-4)
    with pytest.warns(jc.ConvergenceWarning, match="max_steps=3"):
        mode("gnbp", optimizer=adam, max_steps=3)


@each_pair(
    process=PROCESSES,
    hyperpriors=["default", "published"],
    counts=[[[0, 0]], [[0, 0, 0], [4, 0, 1]], [[352_698, 1], [3, 10**7]]],
)
def test_awkward_matrices_have_a_mode_that_scores_rows(process, hyperpriors, counts):
    posterior = jc.fit(counts, process, method="map", hyperpriors=hyperpriors)
    assert (posterior.summary()["mode"] > 0).all()
    assert np.isfinite(posterior.log_predictive(counts)).all()


def test_the_classifier_scores_under_each_class_mode():
    counts = np.vstack([SMALL, SMALL[:, ::-1], 2 * SMALL[:1, ::-1]])
    labels = np.array([0, 0, 1, 1, 1])
    rows = np.array([[1, 0, 2, 6, 0, 1], [0, 1, 9, 0, 0, 0]])
    model = jc.NaiveBayes(
        vocabulary="infinite", refine=False, method="map", hyperpriors=HYPERPRIORS
    )
    model.fit(counts, labels)
    scores = model.predict_joint_log_proba(rows) - model.class_log_prior_
    for label in 0, 1:
        weight = model.samples_["total_weight"][0, 0, label]
        law = mode("gnbp", counts[labels == label]).predictive(
            logits=np.log((2 + rows.sum(1)) / (1.5 + weight))
        )
        assert weight == pytest.approx(float((law.totals.sum() + law.mass.sum()) / law.rate.sum()))
        np.testing.assert_allclose(scores[:, label], law.log_score(rows)[0, 0], rtol=1e-7)


@each_process
def test_every_method_gives_the_classifier_like_scores(process):
    rng = np.random.default_rng(0)
    labels = np.arange(90) % 3
    counts = rng.negative_binomial(np.where(np.arange(45) % 3 == labels[:, None], 1.5, 0.1), 0.5)
    published, collapsed, at_mode = (
        jc.NaiveBayes(process, refine=False, num_samples=1024, random_state=0, **options)
        .fit(counts[:60], labels[:60])
        .predict_joint_log_proba(counts[60:])[np.arange(30), labels[60:]]
        for options in ({}, {"kernel": "collapsed"}, {"method": "map"})
    )
    # In nats, of about 35.
    np.testing.assert_allclose(collapsed, published, rtol=0, atol=0.2)
    np.testing.assert_allclose(at_mode, published, rtol=0, atol=0.5)
    assert np.abs(at_mode - published).mean() < 0.2
