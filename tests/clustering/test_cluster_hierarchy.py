"""Clusters at the size that was asked for, and on tables that once defeated the sampler."""

import json
from itertools import combinations, pairwise
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, stats
from scipy.cluster.hierarchy import is_valid_linkage
from scipy.special import gammaln
from sklearn.metrics import adjusted_rand_score
from support.saved_models import FOLDER

import jaxcount as jc
from jaxcount.clustering.cluster_chains import unsettled_clusters
from jaxcount.clustering.document_gibbs import PartitionDraw
from jaxcount.clustering.hierarchy import Hierarchy

# Three sections of two subjects each.
SUBJECTS = np.repeat(np.arange(6), [22, 20, 16, 14, 10, 8])
LAWS = np.hstack([np.eye(3).repeat(2, 0).repeat(10, 1), np.eye(6).repeat(10, 1)]) / 20
X = np.random.default_rng(0).multinomial(40, LAWS[SUBJECTS])


def fitted(counts=X, **options):
    return jc.Clustering(random_state=0, **options).fit(counts)


@pytest.fixture(scope="module")
def model():
    return fitted()


def test_a_cut_joins_the_subjects_of_a_section(model):
    coarse = model.cut(3)
    assert_array_equal(model.labels_, SUBJECTS)
    assert_array_equal(coarse.labels_, SUBJECTS // 2)
    assert coarse.cluster_sizes_.tolist() == [42, 30, 18]
    assert (coarse.top_features(5).to_numpy(int) // 10).tolist() == [[k] * 5 for k in range(3)]
    fine = model.membership_proba(X // 4, allow_new=True)
    joined = np.add.reduceat(fine, [0, 2, 4, 6], 1)
    assert_allclose(coarse.membership_proba(X // 4, allow_new=True), joined)
    assert_array_equal(coarse.cut(None).labels_, SUBJECTS)


@pytest.mark.parametrize("number", [1, 3, 9])
def test_a_cut_is_a_fit_with_that_number_and_is_saved_whole(model, number, tmp_path):
    jc.save(fitted(n_clusters=number), tmp_path / "model", keep_training_data=True)
    direct = jc.load(tmp_path / "model")
    cut = model.cut(number)
    for name in "labels_", "uncertainty_", "cluster_sizes_", "hierarchy_":
        assert_array_equal(getattr(direct, name), getattr(cut, name))
    assert_allclose(direct.membership_proba(X), cut.membership_proba(X))
    assert_array_equal(direct.cut(4).labels_, model.cut(4).labels_)


@pytest.mark.parametrize("number", [3, 9])
def test_a_model_that_is_saved_without_its_rows_can_be_cut_coarser(model, number, tmp_path):
    jc.save(model.cut(number), tmp_path / "model")
    loaded = jc.load(tmp_path / "model")
    finest = max(number, 6)
    for size in None, 1, 4, finest - 1, finest:
        found = loaded.cut(size)
        expected = model.cut(size)
        assert_array_equal(found.cluster_sizes_, expected.cluster_sizes_)
        assert_array_equal(found.hierarchy_, expected.hierarchy_)
        assert_array_equal(found.top_features(), expected.top_features())
        assert_array_equal(found.membership_proba(X // 4), expected.membership_proba(X // 4))
    with pytest.raises(ValueError, match=f"more than {finest} clusters.*keep_training_data=True"):
        loaded.cut(finest + 1)


def test_cuts_are_nested_from_one_cluster_to_one_for_each_row(model):
    numbers = [1, 2, 5, 6, 7, 20, 90]
    cuts = [model.cut(number) for number in numbers]
    assert [len(set(cut.labels_)) for cut in cuts] == numbers
    for coarse, fine in pairwise(cuts):
        assert len(set(zip(coarse.labels_, fine.labels_, strict=True))) == fine.n_clusters_
        assert (np.diff(fine.cluster_sizes_) <= 0).all()
        tree = fine.hierarchy_
        assert is_valid_linkage(tree.assign(cost=1, size=2).to_numpy(float))
        assert tree["size"].iloc[-1] == 90


def test_splits_find_what_was_merged():
    leaves, groups = Hierarchy(sparse.csr_array(X), np.zeros(90, int), None).cut(6)
    assert_array_equal(groups[leaves], SUBJECTS)


@pytest.mark.parametrize("seed", range(4))
def test_each_merge_is_the_cheapest_by_the_marginal_likelihood(seed):
    rows = stats.bernoulli(0.3).rvs((36, 15), seed)
    prior = 3 * rows.sum(0) / rows.sum(0).mean()
    labels = np.arange(36) % 12

    def log_marginal(n):
        words = (gammaln(prior + n) - gammaln(prior)).sum()
        return words - gammaln(prior.sum() + n.sum()) + gammaln(prior.sum())

    totals = {k: rows[labels == k].sum(0) for k in range(12)}
    for line in Hierarchy(sparse.csr_array(rows), labels, None).table(12).itertuples():
        costs = {
            pair: sum(map(log_marginal, parts)) - log_marginal(sum(parts))
            for pair in combinations(totals, 2)
            for parts in [[totals[k] for k in pair]]
        }
        assert [line.cost] * 2 == pytest.approx([costs[line.left, line.right], min(costs.values())])
        totals[line.Index] = totals.pop(line.left) + totals.pop(line.right)


def test_equal_and_empty_rows_can_be_cut_apart():
    assert sorted(fitted([[2, 1]] * 3 + [[0, 0]] * 2, n_clusters=5).labels_) == [0, 1, 2, 3, 4]


def test_what_cannot_be_done_is_named(model):
    with pytest.raises(ValueError, match="n_clusters is 91"):
        model.cut(91)
    with pytest.raises(ValueError, match="no tokens"):
        fitted(np.zeros((20, 30)))
    with pytest.raises(ValueError, match="saved in format 1"):
        jc.load(FOLDER / "format-1" / "clusters.jaxcount").cut(1)


@pytest.mark.parametrize("number", [1, 4, 40])
def test_the_tree_has_a_leaf_for_each_cluster(model, number):
    ax = jc.plots.cluster_tree(model, num_clusters=number, ax=Figure().subplots())
    assert len(ax.get_yticks()) == len(ax.lines) + 1 == min(number, 6)


def test_the_command_cuts_and_writes_the_tree(run):
    pd.DataFrame(X).add_prefix("w").to_csv("a.csv", index=False)
    report = json.loads(run("cluster a.csv --n-clusters 3 --json --output o --pictures o").stdout)
    assert report["labels"] == (SUBJECTS // 2).tolist()
    assert pd.read_csv("o/merges.csv")["size"].iloc[-1] == 90
    assert Path("o/tree.png").exists()


def test_many_small_groups_that_share_no_word_are_found():
    groups = np.arange(500) % 125
    words = 8 * groups[:, None] + np.random.default_rng(1).integers(8, size=(500, 25))
    counts = sparse.csr_array((np.ones(words.size), (np.arange(500).repeat(25), words.ravel())))
    assert adjusted_rand_score(groups, fitted(counts, num_chains=2).labels_) > 0.99


@pytest.mark.parametrize("likelihood", ["auto", "presence"])
@pytest.mark.parametrize("depth", [10**3, 10**6, 10**9])
def test_deep_rows_of_two_groups_are_two_clusters(likelihood, depth):
    rng = np.random.default_rng(0)
    groups = np.arange(24) % 2
    shares = np.kron(np.eye(2), np.ones(12))[groups] * rng.gamma(2, size=(24, 24))
    counts = rng.multinomial(depth, shares / shares.sum(1, keepdims=True))
    model = fitted(counts, likelihood=likelihood)
    assert_array_equal(model.labels_, groups)
    assert_array_equal(model.predict(counts), groups)


def test_the_default_parts_deep_rows_that_have_the_same_features(model):
    rng = np.random.default_rng(0)
    groups = np.arange(45) % 3
    laws = rng.dirichlet(np.full(40, 4), 3)
    deep = fitted(
        [rng.multinomial(10 ** rng.integers(4, 8), rng.dirichlet(400 * laws[k])) for k in groups]
    )
    assert (model.likelihood_, deep.likelihood_) == ("raw", "scaled")
    assert adjusted_rand_score(groups, deep.labels_) == 1


@pytest.mark.parametrize(
    ("numbers", "log_joint", "message"),
    [
        (np.arange(60, 20, -2), 0, "number of clusters is still falling"),
        ([[5], [60]], 0, "disagree about the number of clusters"),
        (5, 20.0 * np.arange(20), "log joint is still rising"),
        (5, [[0], [900]], "disagree about the log joint"),
        ([[5], [7]], 0, "disagree about the clusters"),
    ],
)
def test_chains_that_drift_or_disagree_are_unsettled(numbers, log_joint, message):
    labels = np.arange(300) % np.broadcast_to(numbers, (2, 20))[..., None]
    draws = PartitionDraw(labels, None, None, np.broadcast_to(log_joint, (2, 20)))
    assert message in unsettled_clusters(draws, 1000)


def test_a_fit_that_is_too_short_warns():
    rows = np.random.default_rng(0).multinomial(40, LAWS[np.arange(900) % 6])
    with pytest.warns(jc.ConvergenceWarning, match="is still"):
        fitted(rows, num_sweeps=12, num_warmup=0, thinning=1)
