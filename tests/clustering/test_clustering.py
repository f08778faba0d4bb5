import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import logsumexp, softmax
from sklearn.metrics import adjusted_rand_score
from sklearn.pipeline import make_pipeline
from support.documents import log_likelihoods

import jaxcount as jc
from jaxcount.clustering import document_gibbs
from jaxcount.clustering.fitted_clusters import summarise
from jaxcount.clustering.likelihoods import LIKELIHOODS

WORDS = [f"w{v}" for v in range(40)]
PLANTED = 0.2 / 40 + 0.8 * np.kron(np.eye(4), np.arange(10, 0, -1) / 55)
CLASSES = np.repeat(np.arange(4), [20, 14, 10, 6])


def documents(classes, seed):
    return pd.DataFrame(
        np.random.default_rng(seed).multinomial(30, PLANTED[classes]), columns=WORDS
    )


TRAIN = documents(CLASSES, 0)


def fitted(counts=TRAIN, **options):
    return jc.Clustering(**{"num_sweeps": 40, "random_state": 0} | options).fit(counts)


@pytest.fixture(scope="module")
def model():
    return fitted()


@pytest.mark.parametrize("prior", ["uniform", "dirichlet", "generalized"])
def test_planted_clusters_are_found(prior):
    model = fitted(TRAIN[::-1], prior=prior)
    assert model.labels_.tolist() == CLASSES[::-1].tolist()
    # Labels go by size, and a prior takes them in order of first appearance.
    by_appearance = pd.factorize(model.labels_)[0]
    assert model.prior_.log_prob(by_appearance) > model.prior_.log_prob(np.arange(len(TRAIN)))


def test_results_describe_the_summary(model):
    assert (model.n_clusters_, model.cluster_sizes_.tolist()) == (4, [20, 14, 10, 6])
    assert model.draws_.shape == (4, 4, 50)
    kept = model.trace_[~model.trace_.warmup]
    assert kept.sweep.tolist() == [25, 30, 35, 40] * 4
    assert kept.num_clusters.tolist() == (model.draws_.max(-1) + 1).ravel().tolist()
    assert model.parameters_["concentration"] == pytest.approx(kept.concentration.median(), 0.05)
    for cluster, names in model.top_features(3).iterrows():
        assert set(names) < set(WORDS[10 * cluster : 10 * cluster + 10])
    assert model.predict(documents([3, 1, 0], 1).iloc[:, ::-1]).tolist() == [3, 1, 0]


def test_the_summary_outvotes_stray_rows():
    draws = np.tile([0, 0, 1, 1, 1, 1], (4, 1))
    draws[[0, 1, 2, 3], [0, 2, 3, 4]] = 2, 0, 0, 0
    labels, uncertainty = summarise(draws)
    assert labels.tolist() == [1, 1, 0, 0, 0, 0]
    assert uncertainty[2:].tolist() == [0.25, 0.25, 0.25, 0]


@pytest.mark.parametrize("likelihood", LIKELIHOODS)
def test_predictions_follow_the_tokens_in_turn(likelihood):
    model = fitted(likelihood=likelihood, concentration=0.7, num_sweeps=10)
    betas = [model.betas_.get(level, 1) for level in ("corpus", "cluster", "document")]
    new = np.array([[1] * 40, [0] * 40, [*range(8), *[0] * 31, 300]])
    for row, chances in zip(
        new, model.membership_proba(pd.DataFrame(new, columns=WORDS), allow_new=True), strict=True
    ):
        labels = [[*model.labels_, k] for k in range(model.n_clusters_ + 1)]
        logs = [log_likelihoods(likelihood, [*TRAIN.values, row], z, betas)[-1] for z in labels]
        logs += np.log(softmax([*[0] * model.n_clusters_, np.log(0.7)]))
        assert_allclose(chances, softmax(logs), 1e-3)
    evidence = model.log_evidence(pd.DataFrame([row], columns=WORDS))
    assert evidence == pytest.approx(logsumexp(logs), 1e-6)


def test_a_row_of_unseen_words_can_open_a_cluster(model):
    rows = pd.concat([TRAIN[:1], pd.DataFrame([dict.fromkeys("abcdefghij", 1)])]).fillna(0)
    assert model.predict(rows, allow_new=True).tolist() == [0, -1]
    assert model.predict(rows).min() == 0
    assert_allclose(model.membership_proba(rows)[:1], model.membership_proba(TRAIN[:1]))


def test_split_merge_moves_free_long_documents():
    """The start has 6 clusters, and this β makes a document on its own all but impossible."""
    laws = softmax(np.random.default_rng(0).normal(0, 0.25, (8, 40)), 1)
    classes = np.arange(32) % 8
    counts = np.random.default_rng(1).multinomial(1000, laws[classes])
    options = {"likelihood": "multinomial", "betas": {"cluster": 40}, "concentration": 1.0}
    options["n_clusters"] = None
    assert fitted(counts, num_split_merges=0, **options).n_clusters_ <= 6
    assert adjusted_rand_score(classes, fitted(counts, **options).labels_) == 1


def test_the_order_is_kept_only_on_request():
    """With one word, the draws are the prior's. Early rows then share a cluster more often."""
    alike = np.ones((30, 1), int)
    options = {"concentration": 1.0, "num_chains": 60, "num_sweeps": 60, "num_split_merges": 0}
    for shuffle, low, high in (False, 0.4, 0.6), (True, 0.1, 0.32):
        draws = fitted(alike, shuffle=shuffle, **options).draws_
        assert low < (draws[..., 0] == draws[..., 1]).mean() < high


def test_slots_grow_without_changing_the_draws(monkeypatch):
    counts = np.kron(np.eye(100, dtype=int), np.full((2, 2), 5))
    options = {"likelihood": "multinomial", "betas": {"cluster": 1}, "num_chains": 1}
    tight = fitted(counts, num_sweeps=12, **options)
    empty_tallies = document_gibbs.empty_tallies
    monkeypatch.setattr(document_gibbs, "empty_tallies", lambda words, _: empty_tallies(words, 256))
    roomy = fitted(counts, num_sweeps=12, **options)
    assert (tight.draws_ == roomy.draws_).all()
    assert roomy.n_clusters_ > 64
    assert adjusted_rand_score(roomy.labels_, np.arange(200) // 2) > 0.95


def test_held_out_rows_can_open_hundreds_of_clusters():
    options = {"likelihood": "multinomial", "betas": {"cluster": 1}, "concentration": 1e9}
    model = fitted([[1, 1]], num_sweeps=2, **options)
    evidence = model.log_evidence(np.tile([1, 0], (300, 1)), num_particles=2)
    assert evidence == pytest.approx(-300 * np.log(2), 1e-6)


def test_seeds_and_pickles_give_the_same_results(model):
    test = documents([0, 1, 2, 2], 1)
    copy = pickle.loads(pickle.dumps(model))
    assert fitted().trace_.equals(model.trace_)
    assert not fitted(random_state=1).trace_.equals(model.trace_)
    evidence = pickle.loads(pickle.dumps(model.log_evidence(test)))
    assert evidence == copy.log_evidence(test) == pytest.approx(evidence.runs.mean())
    assert model.score(test) == evidence / 120 > -np.log(40)


@pytest.mark.parametrize(
    ("counts", "likelihood"),
    [([[3, 1]], "raw"), ([[0, 0], [0, 1]], "raw"), ([[10**8, 0], [0, 10**8]], "presence")],
)
def test_odd_tables_are_clustered(counts, likelihood):
    model = fitted(counts, likelihood=likelihood)
    assert np.isfinite(model.trace_.log_joint).all()
    assert np.isfinite(model.membership_proba(counts)).all()
    assert len(model.top_features()) == model.n_clusters_


def test_a_pipeline_takes_texts():
    texts = ["a late goal won the match"] * 16 + ["the senate vote passed the law"] * 12
    pipeline = make_pipeline(jc.TextCounter(), jc.Clustering(random_state=0))
    assert pipeline.fit_predict(texts).tolist() == [0] * 16 + [1] * 12
    assert pipeline.predict(["a vote on a new law"]).tolist() == [1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"prior": "crp"}, "prior must be one of 'uniform'"),
        ({"concentration": 0}, "concentration must be a number from"),
        ({"discount": 0.5}, "uniform prior has no discount"),
        ({"prior": "pitman-yor", "discount": -1}, "discount must be a number from 0"),
        ({"betas": 3}, "betas must be 'infer' or a dict"),
        ({"betas": {"cluster": np.nan}}, r"betas\['cluster'\] must be"),
        ({"likelihood": "multinomial", "betas": {"corpus": 1}}, "one of 'cluster'"),
        ({"shuffle": "no"}, "shuffle must be True or False"),
        ({"counts": [[0.5]]}, "row 0, column 0"),
        ({"counts": [[10**12]]}, "1,000,000,000,000 tokens"),
        ({"counts": [[10**8]], "likelihood": "raw"}, "limit is 50,000,000"),
    ],
)
def test_bad_input_is_named(options, message):
    with pytest.raises(ValueError, match=message):
        fitted(**options)


def test_coarseness_holds_the_clusters_beta_once_it_has_been_inferred():
    def values(**options):
        rows = [[9, 6, 0, 0]] * 6 + [[0, 0, 8, 4]] * 4
        return jc.Clustering(num_chains=1, random_state=0, **options).fit(rows).trace_.cluster_beta

    held = values()
    free = values(coarseness=1)
    assert held[:5].tolist() == free[:5].tolist()
    np.testing.assert_allclose(held[5:], 3 * free[4])
    assert values(num_sweeps=40).tolist() == free[:8].tolist()
