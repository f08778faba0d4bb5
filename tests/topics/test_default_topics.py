"""The default number of topics, cuts, stability, counts by topic, and further documents."""

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from support.saved_models import stop_at

import jaxcount as jc
from jaxcount.storage import checkpoints
from jaxcount.topics import topic_search

WORDS = [f"w{v}" for v in range(300)]
TOPICS = np.random.default_rng(0).dirichlet(np.full(300, 0.05), 12)


def documents(size, seed, topics=TOPICS[:8], length=60):
    rng = np.random.default_rng(seed)
    shares = rng.dirichlet(np.full(len(topics), 0.1), size)
    return shares, pd.DataFrame(rng.multinomial(length, shares @ topics), columns=WORDS)


SHARES, TRAIN = documents(300, 1)


def fitted(counts=TRAIN, **options):
    return jc.TopicModel(**{"random_state": 0} | options).fit(counts)


@pytest.fixture(scope="module")
def model():
    return fitted()


def distances(model, topics=TOPICS[:8]):
    """Planted × found: the total variation."""
    found = pd.DataFrame(model.components_, columns=model.column_names_)
    found = found.reindex(columns=WORDS, fill_value=0).to_numpy()
    return np.abs(topics[:, None] - found).sum(-1) / 2


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("rows", "length"), [(100, 50), (600, 6), (20, 100_000)])
def test_noise_has_one_topic(seed, rows, length):
    rng = np.random.default_rng(seed)
    counts = rng.multinomial(length, rng.dirichlet(np.full(200, 0.5)), rows)
    assert fitted(counts, random_state=seed, num_sweeps=2).n_topics_ == 1


def test_copies_of_rows_and_overdispersion_make_no_topics():
    rng = np.random.default_rng(0)
    shares = rng.dirichlet(np.full(500, 0.5))
    copies = np.tile(rng.multinomial(50, shares, 100), (3, 1))
    overdispersed = rng.multinomial(100_000, rng.dirichlet(3000 * shares + 1e-9, 50))
    assert [fitted(x, num_sweeps=2).n_topics_ for x in (copies, overdispersed)] == [1, 1]


def test_six_short_texts_have_their_two_topics():
    texts = ["cat dog pet", "dog pet vet", "cat pet vet dog"]
    texts += ["stock bond market", "market bond price", "price stock market"]
    main = fitted(jc.TextCounter().transform(texts)).document_topics_.argmax(1)
    assert (main == main[0]).tolist() == [True] * 3 + [False] * 3


@pytest.mark.parametrize(
    ("length", "options"),
    [
        (60, {"random_state": 1}),
        (60, {"process": "gnbp", "num_chains": 2}),
        (60, {"sampler": "collapsed"}),
        (60, {"initial_topics": 3}),  # The search must grow.
        (10**9, {}),
    ],
)
def test_eight_planted_topics_are_found_at_any_depth(length, options):
    shares, counts = documents(300, 1, length=length)
    model = fitted(counts, **options)
    assert model.n_topics_ == 8
    assert distances(model).min(1).max() < 0.15
    nearest = distances(model).argmin(1)
    for found in model.document_topics_, model.transform(counts):
        assert np.abs(found[:, nearest] - shares).mean() < 0.03


def test_a_search_of_some_rows_and_words_serves_them_all(monkeypatch):
    monkeypatch.setattr(topic_search, "_MOST_ENTRIES", 3000)
    monkeypatch.setattr(topic_search, "_MOST_ENTRIES_PER_ROW", 20)
    model = fitted()
    assert model.n_topics_ == 8
    assert np.abs(model.document_topics_[:, distances(model).argmin(1)] - SHARES).mean() < 0.03


def test_wide_rows_with_scarcer_words_keep_their_topic():
    rates = np.kron(np.diag([9, 3]), np.ones((6, 2500)))
    assert fitted(np.random.default_rng(0).poisson(rates), num_sweeps=2).n_topics_ == 2


@pytest.mark.parametrize("number", [1, 5, 11])
def test_n_topics_takes_the_place_of_the_chosen_number(number):
    assert fitted(n_topics=number, num_sweeps=10).n_topics_ == number


@pytest.mark.parametrize(
    "counts", [[[1]], [[3, 0, 5]], [[0, 0], [2, 1], [0, 0]], np.eye(4, dtype=int)]
)
@pytest.mark.parametrize("n_topics", [None, 3])
def test_the_smallest_corpora_work(counts, n_topics):
    model = fitted(counts, n_topics=n_topics, num_sweeps=10).partial_fit(counts)
    for shares in model.document_topics_, model.transform(counts), model.components_:
        np.testing.assert_allclose(shares.sum(1), 1)


def test_the_result_does_not_depend_on_the_cores(monkeypatch):
    counts = documents(3000, 2)[1]
    several = fitted(counts, num_sweeps=4)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    np.testing.assert_array_equal(fitted(counts, num_sweeps=4).components_, several.components_)


def test_a_deep_row_is_transformed_to_convergence():
    alike = 0.8 * TOPICS.mean(0) + 0.2 * TOPICS[:3]
    counts = documents(60, 3, alike, 10**6)[1]
    model = fitted(counts)
    assert model.n_topics_ == 3
    assert np.abs(model.transform(counts) - model.document_topics_).max() < 0.02


def test_a_default_run_resumes_and_goes_on(model, tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoints, "_LEAST_SECONDS", 0)
    monkeypatch.setattr(checkpoints, "_WORK_PER_WRITE", 0)
    again = clone(model)
    for calls in 3, 11:
        with pytest.raises(KeyboardInterrupt):
            again.fit(TRAIN, checkpoint=tmp_path / "run", progress=stop_at(calls))
    again.fit(TRAIN, checkpoint=tmp_path / "run")
    np.testing.assert_array_equal(again.components_, model.components_)
    with pytest.raises(ValueError, match="smoothing='auto', and not"):
        clone(model).set_params(smoothing=0.05, num_sweeps=200).fit(
            TRAIN, checkpoint=tmp_path / "run"
        )

    jc.save(model, tmp_path / "model", keep_training_data=True)
    for sampler in "auto", "collapsed":
        later = jc.load(tmp_path / "model").set_params(warm_start=True, sampler=sampler)
        later.set_params(num_sweeps=10).fit(TRAIN).set_params(sampler="blocked").fit(TRAIN)
        assert later.trace_.sweep.max() == 220
        assert distances(later).min(1).max() < 0.2


def test_cuts_are_nested_and_merge_the_most_alike(tmp_path):
    topics = np.vstack([TOPICS[:3], 0.5 * TOPICS[0] + 0.5 * TOPICS[3]])
    counts = documents(400, 4, topics, 200)[1]
    model = fitted(counts)
    assert model.n_topics_ == 4
    first, _, _, last = distances(model, topics).argmin(1)
    cut = model.cut(3)
    assert (model.n_topics_, cut.n_topics_, cut.n_topics) == (4, 3, 3)
    sizes = model.topic_sizes_[[first, last]]
    assert cut.topic_sizes_[0] == pytest.approx(sizes.sum())
    merged = np.average(model.components_[[first, last]], 0, sizes)
    np.testing.assert_allclose(cut.components_[0], merged, rtol=1e-3, atol=1e-6)
    together = model.document_topics_[:, [first, last]].sum(1)
    np.testing.assert_allclose(cut.document_topics_[:, 0], together)
    assert np.abs(cut.transform(counts) - cut.document_topics_).max() < 0.1

    jc.save(model, tmp_path / "model")
    for other in cut, jc.load(tmp_path / "model"):
        np.testing.assert_allclose(other.cut(2).components_, model.cut(2).components_)
    with pytest.raises(ValueError, match="only merges topics, and this model has 4"):
        model.cut(5)


def test_stability_tells_real_topics_from_forced_ones(model):
    assert model.stability().min() > 0.85
    noise = np.random.default_rng(0).multinomial(60, np.full(300, 1 / 300), 300)
    assert fitted(noise, n_topics=8, num_sweeps=20).stability(noise, num_starts=1).max() < 0.5


def test_counts_by_topic_keep_the_rows_and_show_an_effect(model):
    groups = np.repeat(["a", "b"], 60)
    rng = np.random.default_rng(5)
    shares = (
        rng.dirichlet(np.full(8, 5.0), 120) * np.where(groups == "b", 4, 1)[:, None] ** np.eye(8)[2]
    )
    matrix = rng.multinomial(300, shares / shares.sum(1, keepdims=True) @ TOPICS[:8])
    table = pd.DataFrame(matrix, [f"d{row}" for row in range(120)], WORDS).assign(unseen=3)
    counts = jc.Counts(table, labels=groups, row_data=pd.DataFrame({"group": groups}, table.index))
    by_topic = model.topic_counts(counts)
    assert (by_topic.matrix.sum(1) == 303).all()
    assert by_topic.row_names.equals(table.index)
    assert (by_topic.labels == groups).all()
    assert np.abs(by_topic.matrix.toarray() / 303 - model.transform(counts)).max() < 0.01
    effects = jc.feature_effects(by_topic, "group")
    assert effects.index[0] == f"topic{distances(model)[2].argmin()}"


def test_further_documents_add_words_and_topics_and_keep_the_old(model, tmp_path):
    jc.save(model, tmp_path / "model")
    later = jc.load(tmp_path / "model")
    batch = documents(120, 6, TOPICS[8:10])[1].assign(fresh=1).iloc[:, ::-1]
    later.partial_fit(batch)
    assert later.n_topics_ == 10
    assert later.column_names_.tolist() == [*WORDS, "fresh"]
    assert distances(later, TOPICS[:10]).min(1).max() < 0.15
    assert later.topic_sizes_.sum() == pytest.approx(300 * 60 + 120 * 61)
    assert later.perplexity(TRAIN) < 1.03 * model.perplexity(TRAIN)
    np.testing.assert_allclose(later.document_topics_, later.transform(batch))


def test_batches_of_the_same_topics_add_none_and_sharpen_them():
    model = jc.TopicModel(random_state=0).partial_fit(TRAIN)
    before = distances(model).min(1).mean()
    for seed in range(10, 16):
        model.partial_fit(documents(300, seed)[1])
    model.partial_fit(TRAIN[:2] * 0)
    assert model.n_topics_ == 8
    assert distances(model).min(1).mean() < 0.6 * before
    assert model.document_topics_.shape == (2, 8)


def test_topics_grow_from_a_first_batch_that_has_one():
    model = fitted(documents(50, 7, TOPICS[:1])[1])
    assert model.n_topics_ == 1
    model.partial_fit(TRAIN)
    assert model.n_topics_ == 8
    assert np.abs(model.transform(TRAIN)[:, distances(model).argmin(1)] - SHARES).mean() < 0.03


def test_a_refused_batch_leaves_the_model_as_it_was():
    model = fitted(TRAIN.to_numpy(), num_sweeps=2)
    components = model.components_
    with pytest.raises(ValueError, match="features"):
        model.partial_fit(TRAIN.to_numpy()[:, :7])
    np.testing.assert_array_equal(model.components_, components)
