"""The feature log scores against whole scores, with and without the row in its class."""

import numpy as np
import pytest
from scipy import sparse, special
from support.made_up import (
    WIDTH,
    classes_of,
    dense_totals,
    log_row,
    log_scores,
    made_up_draws,
    plug_in,
)
from support.processes import PROCESSES

from jaxcount.classification import class_table, cpu_scoring
from jaxcount.classification.centroids import Centroids
from jaxcount.classification.leave_one_out import LeftOut
from jaxcount.inference.published_gibbs import GroupDraws

pytestmark = pytest.mark.parametrize("process", PROCESSES)
every_vocabulary = pytest.mark.parametrize("vocabulary", ["shared", "infinite", "finite"])


def summed(classes, rows, left_out=None):
    def add(part):
        return part.sum_log_scores(np.ones(len(part.counts)))

    return np.vstack(cpu_scoring.map_scored_chunks(add, classes, rows, left_out))


def centred(scores):
    return scores - np.mean(scores, 1, keepdims=True)


@every_vocabulary
@pytest.mark.parametrize("num_rows", [5, 1_100])
def test_feature_log_scores_add_up_to_the_centred_score(process, vocabulary, num_rows, monkeypatch):
    rows = np.random.default_rng(0).negative_binomial(0.25, 0.03, (num_rows, WIDTH))
    rows[:, 0] += 1
    draws = made_up_draws(5, 1)
    rows = sparse.csr_array(rows)
    expected = centred(log_scores(process, vocabulary, draws, rows))
    if num_rows > 5:
        monkeypatch.setattr(cpu_scoring, "_CHUNK_VALUES", 2**14)
        monkeypatch.setattr(class_table, "_DENSE_CELLS", 0)
    classes = classes_of(process, vocabulary, draws)
    np.testing.assert_allclose(
        summed(classes, classes.with_feature_indices(rows)), expected, 1e-8, 1e-7
    )


def training(process, vocabulary, rows, labels, originals=None):
    draws = []
    is_first = np.diff(np.arange(len(labels)) if originals is None else originals, prepend=-1) > 0
    for label in range(3):
        own = rows[labels == label]
        totals = (own.sum(0) + 3 * (own > 0).sum(0)) / 4 if process == "gnbp" else own.sum(0)
        mass, rate, weight = np.array([3.0 + label, 40.0 - label, 9.0 + 2 * label])[:, None, None]
        features = np.flatnonzero(totals)
        draws.append(
            GroupDraws(mass, rate, rate, weight, None, features, totals[features][None, None])
        )
    classes = classes_of(process, vocabulary, draws)
    indexed = classes.with_feature_indices(sparse.csr_array(rows))
    pairs = classes.pair_indices_of(indexed.indices, np.repeat(labels, np.diff(indexed.indptr)))
    left_out = LeftOut.of(classes, indexed, pairs, labels, np.ones(len(labels)), is_first)
    return draws, classes, indexed, left_out


@every_vocabulary
@pytest.mark.parametrize("originals", [np.arange(9), np.array([0, 1, 1, 2, 3, 3, 3, 4, 5])])
def test_leaving_a_row_out_equals_taking_it_from_its_classes(
    process, vocabulary, originals, monkeypatch
):
    monkeypatch.setattr(cpu_scoring, "_CHUNK_VALUES", 2**7)
    rows = np.random.default_rng(1).poisson(0.7, (9, WIDTH))[originals]
    labels = np.arange(9) % 3
    if vocabulary == "shared":  # whose base measure is only partly updated when a feature is lost
        rows = np.vstack([rows, 2 * rows])
        labels = np.tile(labels, 2)
        originals = np.append(originals, 9 + originals)
    draws, classes, indexed, left_out = training(process, vocabulary, rows, labels, originals)
    assert (left_out.totals == 0).any() == (vocabulary != "shared")

    def score(index, label):
        row = rows[index]
        draw = draws[label]
        totals = dense_totals(draw)[0]
        rate = draw.rate.item()
        own = plug_in(process, row, draw.total_weight.item())
        if label in labels[originals == originals[index]]:
            others = (rows[labels == label] > 0).sum(0) - (row > 0)
            r = totals.clip(1e-9) / rate
            tables = r * (special.digamma(r + row) - special.digamma(r))
            totals = np.maximum(totals - (tables if process == "gnbp" else row), others)
            totals *= others > 0
            rate -= 1 if process == "nbp" else own if process == "bnbp" else -np.log1p(-own)
        return log_row(process, vocabulary, draws, row, totals, draw.mass.item(), rate, own)

    expected = centred([[score(index, label) for label in range(3)] for index in range(9)])
    np.testing.assert_allclose(summed(classes, indexed, left_out)[:9], expected, atol=1e-7)


def test_a_left_out_row_has_its_cosine_with_the_rest_of_its_class(process):
    rows = np.random.default_rng(2).poisson(0.9, (12, WIDTH))
    labels = np.arange(12) % 3
    _, classes, indexed, left_out = training(process, "shared", rows, labels)
    arrays = left_out.pair_indices, labels, left_out.weights, left_out.is_first
    centroids = Centroids.of(classes, indexed, *arrays)
    vectors = (rows > 0) * (1 + np.log(rows.clip(1))) * (1 + np.log(13 / (rows > 0).sum(0)))
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    rest = np.array([vectors[labels == label].sum(0) for label in labels]) - vectors
    expected = (vectors * rest).sum(1) / np.linalg.norm(rest, axis=1)
    np.testing.assert_allclose(centroids.left_out_cosines, expected)
