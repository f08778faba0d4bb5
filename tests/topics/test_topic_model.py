import pickle
from itertools import combinations

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.base import clone
from sklearn.pipeline import make_pipeline
from support.compilations import compilations
from support.partitions import log_words
from support.saved_models import stop_at

import jaxcount as jc
from jaxcount.storage import checkpoints
from jaxcount.topics import averages, topic_model
from jaxcount.topics.corpus import Corpus

WORDS = [f"w{v}" for v in range(60)]
PLANTED = np.kron(np.eye(5), np.arange(12, 0, -1) / 78)


def documents(size, seed, length=40):
    rng = np.random.default_rng(seed)
    shares = rng.dirichlet([0.2] * 5, size)
    halves = (rng.multinomial(length, shares @ PLANTED) for _ in range(2))
    return shares, *(pd.DataFrame(half, columns=WORDS) for half in halves)


SHARES, TRAIN, HELDOUT = documents(100, 0)


def fitted(counts=TRAIN, heldout=None, **options):
    """The published model. `test_default_topics` has the default one."""
    usual = {"smoothing": 0.05, "num_sweeps": 60, "initial_topics": 20, "random_state": 0}
    return jc.TopicModel(**usual | options).fit(counts, heldout=heldout)


def perplexity_of(probabilities, counts):
    counts = np.asarray(counts)
    return np.exp(-(counts * np.log(probabilities + (counts == 0))).sum() / counts.sum())


@pytest.fixture(scope="module")
def model():
    return fitted(heldout=HELDOUT, num_sweeps=400)


@pytest.fixture(params=["threads", "jax"])
def blocked_form(request, monkeypatch):
    """The test runs with each form of the blocked sampler."""
    if request.param == "jax":
        monkeypatch.setattr(topic_model, "on_accelerator", lambda: True)


def matches(model):
    """The topic nearest to each planted one, and the distances."""
    distances = np.abs(PLANTED[:, None] - model.components_).sum(-1) / 2
    return distances.argmin(1), distances.min(1)


@pytest.mark.slow
@pytest.mark.parametrize("process", ["bnbp", "gnbp"])
@pytest.mark.parametrize(
    "options",
    [
        # From one topic, the BNBP can take thousands of sweeps to part the last two.
        {"initial_topics": 1, "num_sweeps": 20_000, "num_warmup": 16_000, "thinning": 40},
        {"initial_topics": 300, "num_sweeps": 4000},
        {"sampler": "blocked", "truncation": 24, "initial_topics": None, "num_sweeps": 2000},
        {"sampler": "blocked", "truncation": 25, "initial_topics": None, "num_sweeps": 2000},
    ],
)
def test_planted_topics_are_recovered_from_any_start(process, options, monkeypatch):
    if options.get("truncation") == 24:  # This case takes the blocked sampler's JAX form.
        monkeypatch.setattr(topic_model, "on_accelerator", lambda: True)
    model = fitted(heldout=HELDOUT, process=process, smoothing=0.2, **options)
    assert (model.topic_sizes_ > 0.02 * TRAIN.values.sum()).sum() == 5
    nearest, distances = matches(model)
    assert distances.max() < 0.1
    assert np.abs(model.document_topics_[:, nearest] - SHARES).mean() < 0.04
    best = perplexity_of(SHARES @ PLANTED, HELDOUT)
    assert best < model.heldout_perplexity_ < 1.08 * best


def test_results_describe_the_occupied_topics(model):
    assert model.n_topics_ == model.trace_.num_topics.iloc[-1]
    assert model.components_.shape == (model.n_topics_, 60)
    assert (np.diff(model.topic_sizes_) <= 0).all()
    assert model.topic_sizes_[-1] >= 1
    np.testing.assert_allclose(model.components_.sum(1), 1)
    np.testing.assert_allclose(model.document_topics_.sum(1), 1)
    assert model.trace_.sweep.tolist() == list(range(10, 401, 10))
    assert model.trace_.warmup.sum() == 20
    order = np.argsort(-model.components_, 1, kind="stable")[:, :3]
    words = model.top_words(3)
    table = model.word_table(3)
    held = words.notna().to_numpy()
    assert held[:5].all()
    assert table.word.tolist() == words.to_numpy()[held].tolist() == [WORDS[v] for v in order[held]]
    np.testing.assert_allclose(table.probability, -np.sort(-model.components_)[:, :3][held])


@pytest.mark.parametrize("seed", range(8))
def test_two_sentences_give_two_topics_with_their_own_words(seed):
    counts = np.kron(np.eye(2, dtype=int), np.ones((20, 4), int))
    model = fitted(counts, initial_topics=None, num_sweeps=200, random_state=seed)
    assert model.topic_sizes_[:2].sum() > 100
    found = sorted(sorted(line.dropna()) for _, line in model.top_words(8)[:2].iterrows())
    assert found == [[0, 1, 2, 3], [4, 5, 6, 7]]
    assert (model.coherence()[:2] == 1).all()


def test_a_slot_that_passes_to_other_words_is_not_averaged_with_them():
    model = fitted(np.ones((1, 200), int), initial_topics=100, smoothing=1e-6)
    assert model.topic_sizes_.max() < 1.5
    assert model.components_.max(1).min() > 0.99


def test_heldout_perplexity_is_that_of_the_rule_and_includes_new_words():
    extra = HELDOUT.assign(new=1).iloc[:, ::-1]
    model = fitted(heldout=extra, num_warmup=59)
    topics, (mass, c, r, eta), *_ = model._assignments[0]
    rows, words = np.divmod(np.repeat(np.arange(6000), TRAIN.values.ravel()), 60)
    by_row, by_word = (pd.crosstab(owners, topics).to_numpy() for owners in (rows, words))
    sizes = by_row.sum(0)
    rate = c + r.sum()
    odds = np.c_[(by_row + r[:, None]) * sizes / (sizes + rate), mass * r / rate]
    by_word = np.pad(by_word, (0, 1)) + eta
    chances = odds / odds.sum(1, keepdims=True) @ (by_word / by_word.sum(0)).T
    assert model.heldout_perplexity_ == pytest.approx(perplexity_of(chances, HELDOUT.assign(n=1)))


@pytest.mark.parametrize("sampler", ["collapsed", "blocked"])
def test_the_trace_has_the_likelihood_of_the_words(sampler, monkeypatch):
    monkeypatch.setattr(topic_model, "on_accelerator", lambda: True)
    model = fitted(TRAIN.assign(unused=0), sampler=sampler, num_sweeps=2)
    words = np.repeat(np.arange(6000), TRAIN.values.ravel()) % 60
    exact = log_words(words, model._assignments[0].topics, 60, model.smoothing)
    assert model.trace_.log_likelihood.iloc[-1] == pytest.approx(exact, rel=1e-12)


def test_transform_finds_the_shares_of_new_documents():
    # After 400 sweeps, one chain in 40 still has a planted topic in two parts.
    model = fitted(num_sweeps=2000, num_warmup=1800)
    shares, first, second = documents(300, 1)
    result = model.transform(first)
    assert np.abs(result[:, matches(model)[0]] - shares).mean() < 0.04
    assert np.abs(model.transform(TRAIN) - model.document_topics_).max() < 0.1
    expected = perplexity_of(result @ model.components_, second)
    assert model.perplexity(first, second) == pytest.approx(expected)
    assert np.exp(-model.score(first + second)) == pytest.approx(expected, rel=0.03)


def test_transform_ignores_unseen_words_and_other_rows(model):
    expected = model.transform(TRAIN)
    shuffled = TRAIN.assign(unseen=7).iloc[::-1, ::-1]
    np.testing.assert_allclose(model.transform(shuffled)[::-1], expected, atol=1e-6)
    with compilations() as events:
        np.testing.assert_allclose(model.transform(TRAIN[3:5]), expected[3:5], atol=1e-6)
    assert not events
    empty = model.transform(pd.DataFrame({"w0": [0, 0], "unseen": [0, 9]}))
    assert (empty[0] == empty[1]).all()
    assert empty[0].sum() == pytest.approx(1)


def test_a_row_longer_than_a_batch_is_transformed():
    counts = np.kron(np.eye(2, dtype=int), np.full((4, 2500), 3))
    result = fitted(counts, initial_topics=2, smoothing=1.0).transform(counts)
    assert result.max(1).min() > 0.95
    assert result[0].argmax() != result[-1].argmax()


def test_coherence_follows_its_definitions(model):
    present = HELDOUT > 0
    npmi = []
    umass = []
    for first, second in combinations(model.top_words(4).loc[0], 2):
        both = present[first] & present[second]
        ratio = both.mean() / (present[first].mean() * present[second].mean())
        npmi.append(-np.log(ratio) / np.log(both.mean()))
        umass.append(np.log((both.sum() + 1) / present[first].sum()))
    assert model.coherence(HELDOUT, top=4)[0] == pytest.approx(np.mean(npmi))
    assert model.coherence(HELDOUT, top=4, measure="umass")[0] == pytest.approx(np.mean(umass))
    assert (model.coherence(HELDOUT * 0) == -1).all()
    np.testing.assert_allclose(model.coherence(HELDOUT * 0, measure="umass"), -np.log(100))


def test_pyldavis_gets_consistent_inputs(model):
    inputs = model.to_pyldavis()
    np.testing.assert_allclose(inputs["topic_term_dists"], model.components_)
    assert inputs["vocab"] == WORDS
    assert inputs["doc_lengths"].tolist() == [40] * 100
    assert inputs["term_frequency"].tolist() == TRAIN.sum().tolist()


def test_a_seed_fixes_the_result_and_chains_differ():
    one = fitted()
    again = fitted()
    two = fitted(num_chains=2)
    assert (one.components_ == again.components_).all()
    first, second = (lines.log_likelihood.tolist() for _, lines in two.trace_.groupby("chain"))
    assert first == one.trace_.log_likelihood.tolist() != second
    assert two.best_chain_ == np.argmax([np.mean(first[3:]), np.mean(second[3:])])
    assert fitted(random_state=1).trace_.log_likelihood.tolist() != first


@pytest.mark.filterwarnings("ignore:The number of topics is still rising")
def test_the_averages_widen_without_changing_the_result(monkeypatch):
    options = {"smoothing": 1e-3, "hyperpriors": jc.Hyperpriors(mass=(1e4, 50)), "num_warmup": 0}
    tight = fitted(process="gnbp", initial_topics=1, thinning=1, **options)
    monkeypatch.setattr(averages, "SLOTS_AT_ONCE", 2048)
    roomy = fitted(process="gnbp", initial_topics=1, thinning=1, **options)
    assert tight.trace_.num_topics.max() > tight.trace_.num_topics[0] + 64
    np.testing.assert_allclose(tight.components_, roomy.components_, rtol=1e-6)
    np.testing.assert_allclose(tight.document_topics_, roomy.document_topics_, rtol=1e-6)


def test_the_smoothing_is_inferred():
    rng = np.random.default_rng(0)
    counts = rng.multinomial(40, rng.dirichlet([0.2] * 5, 100) @ rng.dirichlet([0.15] * 60, 5))
    trace = fitted(counts, smoothing="infer", num_sweeps=600).trace_
    assert 0.09 < trace.smoothing[~trace.warmup].mean() < 0.25


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::jaxcount.ConvergenceWarning")
@pytest.mark.usefixtures("blocked_form")
def test_the_blocked_sampler_adds_atoms_and_finds_every_topic(tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoints, "_LEAST_SECONDS", 0)
    monkeypatch.setattr(checkpoints, "_WORK_PER_WRITE", 0)
    model = jc.TopicModel(sampler="blocked", truncation=3, num_sweeps=200, random_state=0)
    model.set_params(smoothing=0.05)
    components = model.fit(TRAIN).components_
    assert model.trace_.num_topics[0] == 3
    assert model.trace_.sweep.max() == 200
    assert (components @ PLANTED.T.astype(bool)).max(0).min() > 0.95
    for calls in 5, 1, 9:  # before the growth, after it, and among the kept draws
        with pytest.raises(KeyboardInterrupt):
            model.fit(TRAIN, checkpoint=tmp_path / "run", progress=stop_at(calls))
    np.testing.assert_array_equal(
        model.fit(TRAIN, checkpoint=tmp_path / "run").components_, components
    )


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::jaxcount.ConvergenceWarning")
@pytest.mark.usefixtures("blocked_form")
def test_atoms_are_added_for_a_start_and_for_kept_draws_but_not_past_the_bound():
    options = {"sampler": "blocked", "smoothing": 1.0, "thinning": 1, "heldout": HELDOUT}
    model = fitted(truncation=4, initial_topics=5, num_warmup=0, n_topics=9, **options)
    assert model.trace_.num_topics[0] >= 5
    assert model.trace_.num_topics.max() == 9  # The atoms go from 5 to 8, and would then be 12.
    np.testing.assert_allclose(model.document_topics_.sum(1), 1, rtol=1e-6)


def test_heldout_is_matched_by_the_names_of_rows_and_the_ids_of_genes():
    about = pd.DataFrame({"gene_ids": [f"ENSG{v}" for v in range(60)]})

    def table(frame, names):
        return jc.Counts(frame.set_axis(names, axis=1), column_data=about.set_axis(names))

    scores = [
        fitted(table(TRAIN, WORDS), heldout=heldout).heldout_perplexity_
        for heldout in (table(HELDOUT, WORDS), table(HELDOUT[::-1], WORDS[::-1]))
    ]
    assert scores[0] == pytest.approx(scores[1])


def test_auto_is_blocked_on_an_accelerator(monkeypatch, model):
    corpus = Corpus.of(model._matrix)
    monkeypatch.setattr("jax.default_backend", lambda: "gpu")
    assert type(model._settings(corpus).sampler).__name__ == "BlockedSampler"
    with jax.default_device("cpu"):
        assert type(model._settings(corpus).sampler).__name__ == "CollapsedSampler"


def test_a_warm_start_goes_on_after_pickling(model):
    later = pickle.loads(pickle.dumps(model))
    later.set_params(warm_start=True, num_sweeps=1, num_chains=2).fit(TRAIN)
    assert later.trace_.sweep.tolist()[-3:] == [400, 401, 401]
    assert matches(later)[1].max() < 0.3 < matches(fitted(num_sweeps=1))[1].min()


def test_a_warm_start_carries_topics_to_other_documents(model):
    later = pickle.loads(pickle.dumps(model)).set_params(warm_start=True, num_sweeps=1)
    with pytest.warns(UserWarning, match="replaces the earlier documents"):
        later.fit(documents(100, 2)[1].assign(new=1).iloc[:, ::-1])
    assert later.trace_.sweep.tolist() == [1]
    distances = np.abs(PLANTED[:, None] - later.components_[:, :0:-1]).sum(-1) / 2
    assert distances.min(1).max() < 0.3


@pytest.mark.parametrize("process", ["bnbp", "gnbp"])
@pytest.mark.parametrize("counts", [[[1]], [[3, 0, 5]], [[0, 0], [2, 1], [0, 0]]])
def test_the_smallest_corpora_work(process, counts):
    model = fitted(counts, np.ones_like(counts), process=process, num_sweeps=500)
    assert 1 <= model.n_topics_ <= np.sum(counts)
    assert np.isfinite(model.heldout_perplexity_)
    for shares in model.document_topics_, model.transform(counts), model.components_:
        np.testing.assert_allclose(shares.sum(1), 1)


@pytest.mark.slow
@pytest.mark.parametrize("num_rows", [2048, 5000])
def test_many_short_rows_work(num_rows):
    model = fitted(np.eye(2, dtype=int)[np.arange(num_rows) % 2], num_sweeps=2)
    assert model.topic_sizes_.sum() == num_rows


def test_columns_without_a_count_cost_nothing():
    entries = [3, 1, 2], ([0, 0, 1], [5, 2**30, 5])
    counts = sparse.csr_array(entries, (2, 2**31 - 1))
    model = fitted(counts)
    assert set(model.word_table().word) == {5, 2**30}
    assert np.isfinite(model.perplexity(counts))


def test_a_topic_model_works_on_text_in_a_pipeline():
    texts = ["goal match goal referee"] * 15 + ["vote law vote senate"] * 15
    pipeline = make_pipeline(jc.TextCounter(), jc.TopicModel(num_sweeps=200, random_state=0))
    shares = clone(pipeline).fit(texts).transform(["an unexpected goal goal", "a vote, a law"])
    assert shares[0].argmax() != shares[1].argmax()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"process": "nbp"}, "process must be one of 'bnbp', 'gnbp'"),
        ({"smoothing": 0}, "smoothing must be 'auto' or 'infer' or a number"),
        ({"smoothing": np.nan}, "smoothing must be"),
        ({"num_warmup": 60}, "includes num_warmup"),
        ({"counts": [[0, 0]]}, "no tokens"),
        ({"counts": [[0.5, 1]]}, "row 0, column 0"),
        ({"counts": [[10**12]]}, "1,000,000,000,000 tokens.*max_tokens"),
        ({"heldout": HELDOUT[:5]}, "heldout has 5 rows"),
        (
            {"counts": TRAIN.rename(str), "heldout": HELDOUT.rename(lambda i: str(i + 1))},
            "another order, and lacks '0'",
        ),
        ({"heldout": HELDOUT * 0}, "heldout has no tokens"),
        ({"heldout": HELDOUT.values}, "heldout has no names"),
        ({"sampler": "blocked", "truncation": 10**7}, "Lower the truncation"),
    ],
)
def test_bad_input_names_its_cause(options, message):
    with pytest.raises(ValueError, match=message):
        fitted(**options)


@pytest.mark.parametrize("sampler", ["collapsed", "blocked"])
@pytest.mark.parametrize("process", ["bnbp", "gnbp"])
def test_n_topics_bounds_every_draw(sampler, process):
    options = {"sampler": sampler, "process": process, "initial_topics": None, "warm_start": True}
    model = fitted(n_topics=5, **options)
    assert model.trace_.num_topics.max() == 5
    assert (model.components_ @ PLANTED.T.astype(bool)).max(0).min() > 0.95
    assert model.set_params(n_topics=2).fit(TRAIN).trace_.num_topics[6:].max() == 2


def test_a_loose_bound_is_not_filled():
    assert (fitted(n_topics=200, num_sweeps=300).topic_sizes_ > 40).sum() == 5


def test_distinctive_words_leave_out_what_every_topic_has():
    shares = np.hstack([0.6 * PLANTED, np.full((5, 1), 0.4)])
    rows = np.random.default_rng(0).multinomial(60, shares[np.arange(100) % 5])
    model = fitted(pd.DataFrame(rows, columns=[*WORDS, "the"]), n_topics=5, initial_topics=None)
    assert set(model.top_words(1)[0]) == {"the"}
    assert "the" not in model.word_table(3, rank_by="distinctiveness").word.tolist()


def test_empty_columns_share_one_words_smoothing():
    narrow, wide = (fitted(np.pad(TRAIN, [(0, 0), (0, n)])).components_ for n in (1, 900))
    np.testing.assert_allclose(wide[:, :60], narrow[:, :60])
    np.testing.assert_allclose(wide[:, 60:].sum(1), 1 - narrow[:, :60].sum(1))


def test_pandas_output_keeps_the_row_names():
    counts = jc.Counts(TRAIN.rename(index="doc{}".format))
    table = fitted().set_output(transform="pandas").transform(counts)
    assert table.index.equals(counts.row_names)
    pipeline = make_pipeline(jc.TextCounter(), jc.TopicModel(num_sweeps=4))
    assert (
        len(pipeline.set_output(transform="pandas").fit_transform(["a goal", "a vote"]).index) == 2
    )


def test_a_chain_that_still_drifts_is_warned_of():
    with pytest.warns(jc.ConvergenceWarning, match="is still"):
        fitted(initial_topics=300, num_sweeps=100, num_warmup=0, thinning=1)
