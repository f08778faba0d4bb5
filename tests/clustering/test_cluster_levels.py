"""The default number of clusters, and the brief run of long rows."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.metrics import adjusted_rand_score
from support.saved_models import FITS, FOLDER, stop_at

import jaxcount as jc
from jaxcount.clustering.cluster_chains import unsettled_clusters
from jaxcount.clustering.document_gibbs import PartitionDraw
from jaxcount.clustering.fitted_clusters import summarise
from jaxcount.clustering.hierarchy import Hierarchy
from jaxcount.clustering.levels import pools_of
from jaxcount.storage import checkpoints


def fitted(counts, **options):
    return jc.Clustering(**{"random_state": 0} | options).fit(counts)


def noise(seed, num_rows=100, num_words=200, length=50):
    rng = np.random.default_rng(seed)
    return rng.multinomial(length, rng.dirichlet(np.full(num_words, 0.5)), num_rows)


def planted(sizes, shared):
    """Each group has 10 words of its own, and gives a share of its tokens to 20 common ones."""
    groups = np.repeat(np.arange(len(sizes)), sizes)
    own = np.kron(np.eye(len(sizes)), np.full(10, (1 - shared) / 10))
    laws = np.hstack([own, np.full((len(sizes), 20), shared / 20)])
    return np.random.default_rng(0).multinomial(30, laws[groups]), groups


def level_of(counts, labels, uncertainty):
    return Hierarchy(sparse.csr_array(counts), labels, np.full(len(labels), uncertainty)).level


UNEQUAL, GROUPS = planted([600, 20, 5], 0.3)


@pytest.fixture(scope="module")
def model():
    return fitted(UNEQUAL)


@pytest.mark.parametrize(
    ("seed", "shape"),
    [(0, (100, 200, 50)), (1, (100, 200, 50)), (2, (30, 50, 20)), (3, (400, 30, 5))],
)
def test_noise_is_one_cluster_with_no_warning(seed, shape):
    assert fitted(noise(seed, *shape)).n_clusters_ == 1


def test_unequal_groups_are_found_although_the_sampler_splits_the_largest(model):
    assert model.cut(None).n_clusters_ > 3
    assert_array_equal(model.labels_, GROUPS)
    assert_array_equal(model.predict(UNEQUAL), GROUPS)
    assert_array_equal(model.cut(3).labels_, GROUPS)
    assert_array_equal(model.cut(1).cut("auto").labels_, GROUPS)


def test_held_out_probability_is_that_of_the_fine_partition(model):
    fine = fitted(UNEQUAL, n_clusters=None)
    assert_array_equal(fine.labels_, model.cut(None).labels_)
    assert model.log_evidence(UNEQUAL[-8:]) == fine.log_evidence(UNEQUAL[-8:])


@pytest.mark.parametrize("uncertainty", [0, 0.3])
@pytest.mark.parametrize("shared", [0, 0.3])
def test_many_small_groups_stay_apart(shared, uncertainty):
    assert level_of(*planted([5] * 250, shared), uncertainty) == 250


def test_many_groups_that_share_all_words_stay_apart_if_they_are_certain():
    rng = np.random.default_rng(0)
    groups = np.arange(900) % 90
    counts = rng.multinomial(200, rng.dirichlet(np.full(100, 2), 90)[groups])
    assert level_of(counts, groups, 0) == 90


def test_the_subtopics_of_a_few_classes_are_merged():
    subtopics = np.arange(600) % 30
    laws = np.hstack([0.95 * np.eye(3).repeat(10, 0).repeat(20, 1) / 20, 0.05 * np.eye(30)])
    assert level_of(np.random.default_rng(0).multinomial(40, laws[subtopics]), subtopics, 0) == 3


def test_blurred_clusters_must_differ_more_to_stay_apart():
    stories = np.arange(2400) % 60
    sections = np.eye(3).repeat(20, 0).repeat(10, 1)
    laws = np.hstack([0.04 * sections, 0.06 * np.eye(60).repeat(10, 1)])
    counts = np.random.default_rng(0).multinomial(12, laws[stories])
    assert [level_of(counts, stories, uncertainty) for uncertainty in (0.1, 0.3)] == [60, 3]


def test_only_clusters_that_the_draws_mix_are_pooled():
    draws = np.random.default_rng(0).integers(3, size=(20, 70))
    draws[:, 60:] = [3] * 8 + [4] * 2
    assert pools_of(draws[0], draws).tolist() == [0, 0, 0, 1, 2]


def test_random_splits_of_a_large_group_do_not_decide_the_small_ones():
    draws = np.random.default_rng(0).integers(4, size=(12, 410))
    draws[:, 400:] = [4] * 7 + [5] * 3
    draws[0] = np.where(np.arange(410) < 400, draws[0] % 2, 2)  # It is nearest to the others.
    labels, _ = summarise(draws)
    assert len(set(labels[400:])) == 2


def test_rows_that_are_nearly_all_alone_are_one_pool():
    draws = np.tile(np.arange(20), (4, 1))
    assert not pools_of(draws[0], draws).any()


def test_chains_that_agree_only_by_chance_need_not_agree_on_a_number():
    rng = np.random.default_rng(0)
    labels = rng.integers(np.array([3, 60])[:, None, None], size=(2, 10, 300))
    draws = PartitionDraw(labels, None, None, np.zeros((2, 10)))
    assert unsettled_clusters(draws, 1000) is None
    labels[0] = labels[0, 0]  # One chain has found something.
    assert "disagree" in unsettled_clusters(draws, 1000)


@pytest.mark.parametrize("keep", [False, True])
def test_a_file_holds_the_level_and_the_tree(model, tmp_path, keep):
    jc.save(model.cut(1), tmp_path / "model", keep_training_data=keep)
    loaded = jc.load(tmp_path / "model")
    assert loaded.cut("auto").cluster_sizes_.tolist() == [600, 20, 5]
    assert_array_equal(loaded.cut(None).hierarchy_, model.cut(None).hierarchy_)


def test_an_earlier_file_keeps_its_partition_and_gains_a_level(tmp_path):
    whole = jc.load(FOLDER / "format-2" / "clusters_raw.jaxcount")
    assert whole.n_clusters is None
    level = whole.cut("auto").n_clusters_
    assert 1 <= level <= whole.n_clusters_
    jc.save(whole, tmp_path / "lean")
    assert jc.load(tmp_path / "lean").cut("auto").n_clusters_ == level


def test_a_run_that_began_without_a_default_level_ends_in_the_fine_partition(tmp_path):
    path = shutil.copy(FOLDER / "format-2" / "clusters_raw-12.checkpoint", tmp_path)
    for _ in range(2):  # The first call writes the file again.
        resumed = FITS["clusters_raw"](checkpoint=path)
        assert (
            resumed.n_clusters_ == resumed.cut(None).n_clusters_ > resumed.cut("auto").n_clusters_
        )


def test_another_word_for_a_level_is_refused():
    with pytest.raises(ValueError, match="a number, 'auto' or None, not 'fine'"):
        fitted(UNEQUAL, n_clusters="fine")


def test_the_command_says_how_many_fine_clusters_there_are(run):
    counts = noise(0, 30, 50, 20)
    pd.DataFrame(counts).add_prefix("w").to_csv("a.csv", index=False)
    report = json.loads(run("cluster a.csv --n-clusters fine --json").stdout)
    num_fine = report["num_clusters"]
    assert report["num_fine_clusters"] == num_fine > 1
    summary = f"Clusters: 1. With --n-clusters fine there are {num_fine},"
    assert summary in run("cluster a.csv").stdout
    for bad in "0", "many":
        assert "auto, fine or a number" in run(f"cluster a.csv --n-clusters {bad}").stderr


def long_rows(groups):
    rng = np.random.default_rng(0)
    laws = rng.dirichlet(np.full(1200, 5), groups.max() + 1)
    return rng.multinomial(rng.integers(10_000, 50_000, len(groups)), laws[groups])


LINES = np.repeat(np.arange(3), [20, 12, 4])
LONG = long_rows(LINES)


@pytest.mark.parametrize("groups", [LINES, np.arange(60) % 20, np.zeros(30, int), np.zeros(1, int)])
def test_long_rows_are_clustered_in_a_brief_run(groups):
    brief = fitted(long_rows(groups))
    assert adjusted_rand_score(groups, brief.labels_) == 1
    assert brief.trace_.sweep.max() < 100
    assert brief.draws_.shape == (4, 4, len(groups))


def test_a_brief_run_keeps_fixed_betas_and_takes_odd_rows():
    rows = np.vstack([LONG[:1].repeat(8, 0), np.zeros(1200, int)])
    assert fitted(rows, betas={"cluster": 500}).betas_["cluster"] == pytest.approx(500)


def test_a_brief_run_holds_the_betas_where_a_long_one_draws_them():
    options = {"num_chains": 1, "coarseness": 1, "num_split_merges": 0}
    brief = fitted(LONG[:12], betas={"cluster": 1e4}, **options)
    drawn = fitted(LONG[:12], betas={"cluster": 1e4}, num_sweeps=200, **options)
    assert brief.betas_["document"] == pytest.approx(drawn.betas_["document"], 0.3)


@pytest.mark.parametrize("stop", [1, 2, 4])
def test_a_brief_run_resumes(tmp_path, monkeypatch, stop):
    monkeypatch.setattr(checkpoints, "_LEAST_SECONDS", 0)
    monkeypatch.setattr(checkpoints, "_WORK_PER_WRITE", 0)
    model = jc.Clustering(num_chains=2, random_state=0)
    expected = model.fit(LONG).trace_
    with pytest.raises(KeyboardInterrupt):
        model.fit(LONG, checkpoint=tmp_path / "run", progress=stop_at(stop))
    assert model.fit(LONG, checkpoint=tmp_path / "run").trace_.equals(expected)


def test_a_checkpoint_of_the_usual_length_goes_on_under_the_default_call(tmp_path):
    usual = jc.Clustering(thinning=5, num_chains=1, random_state=0)
    with pytest.raises(KeyboardInterrupt):
        usual.fit(LONG[-8:], checkpoint=tmp_path / "run", progress=stop_at(1))
    resumed = jc.Clustering(num_chains=1, random_state=0)
    resumed.fit(LONG[-8:], checkpoint=tmp_path / "run")
    assert resumed.trace_.equals(usual.fit(LONG[-8:]).trace_)
