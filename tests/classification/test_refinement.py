import tracemalloc

import numpy as np
import pytest
from scipy import sparse, special
from sklearn.metrics import log_loss
from support.corpus import corpus, fitted
from support.statistical import assert_mean

from jaxcount.classification import shrinkage, training, weight_fitting
from jaxcount.classification.calibration import Calibration
from jaxcount.classification.cpu_scoring import map_scored_chunks
from jaxcount.classification.lbfgs import minimise
from jaxcount.classification.sampled_softmax import draw_candidates
from jaxcount.runtime import threads


def test_sampled_negatives_give_an_unbiased_denominator():
    logits = np.array([2.0, 3, -np.inf, 0, 1, -2, 0.5, -1, 1.5, -4])
    rows = np.tile(logits, (200_000, 1))
    candidates, corrections = draw_candidates(
        rows, np.full(len(rows), 3), 4, np.random.default_rng(0)
    )
    assert (candidates[:, 0] == 3).all()
    assert 2 not in candidates
    assert_mean(np.exp(logits[candidates] + corrections).sum(1), np.exp(logits).sum())


def test_with_a_candidate_for_every_class_nothing_is_sampled():
    rng = np.random.default_rng(0)
    candidates, corrections = draw_candidates(rng.normal(size=(50, 4)), np.arange(50) % 4, 4, rng)
    assert (np.sort(candidates) == np.arange(4)).all()
    assert not corrections.any()


def test_descent_finds_the_minimum_and_leaves_fixed_values():
    target = np.array([3.0, -2, 5, 1])
    curvatures = np.array([1.0, 10, 100, 1])

    def objective(x):
        return (curvatures * (x - target) ** 2).sum(), 2 * curvatures * (x - target)

    found = minimise(objective, np.array([1.0, 1, 1, 0]), 50)
    np.testing.assert_allclose(found, [3, -2, 5, 0], atol=1e-2)


def test_descent_crosses_a_concave_slope():
    def objective(x):
        return float(np.exp(2 * x[0]) / 2 - 40 * np.exp(x[0]) + 900), np.exp(x) * (np.exp(x) - 40)

    assert minimise(objective, np.array([0.02]), 30) == pytest.approx(np.log(40), abs=1e-2)


def test_gradients_match_finite_differences(monkeypatch):
    slopes = []
    rng = np.random.default_rng(0)

    def checked(objective, scales, max_steps):
        for _ in range(5):
            point, step = (size * rng.normal(size=len(scales)) * scales for size in (0.2, 0.005))
            rise = (objective(point + step)[0] - objective(point - step)[0]) / 2
            slopes.append((rise, objective(point)[1] @ step))
        return minimise(objective, scales, max_steps)

    monkeypatch.setattr(training, "minimise", checked)
    monkeypatch.setattr(weight_fitting, "minimise", checked)
    monkeypatch.setattr(shrinkage, "MOST_ROWS", 0)
    fitted(*corpus(60, favoured=0.5, others=0.3))
    assert len(slopes) == 5 * 8  # the temperature, five folds, the trust, and all the rows
    np.testing.assert_allclose(*np.transpose(slopes), rtol=5e-3, atol=2e-5)


def echoing(num_rows, seed, num_classes):
    """Every word is written under four names, so naive Bayes counts its evidence four times."""
    rates = np.random.default_rng(0).gamma(4, 0.1, (num_classes, 40))
    labels = np.arange(num_rows) % num_classes
    counts = np.random.default_rng(seed).poisson(rates[labels])
    best = special.softmax(counts @ np.log(rates).T - rates.sum(1), axis=1)
    return np.tile(counts, 4), labels, best


@pytest.mark.slow
@pytest.mark.parametrize("num_classes", [2, 20])
def test_refinement_calibrates_scores_that_are_too_sure(num_classes):
    train = echoing(2_000, 1, num_classes)
    rows, labels, best = echoing(8_000, 2, num_classes)
    raw, refined = (fitted(*train[:2], refine=x).predict_proba(rows) for x in (False, True))
    errors = [Calibration.of(p.max(1), p.argmax(1) == labels).error for p in (raw, refined)]
    assert errors[1] < errors[0] / 3
    assert log_loss(labels, refined) < 1.15 * log_loss(labels, best) < log_loss(labels, raw)


def test_labels_that_mean_nothing_leave_the_prior():
    rng = np.random.default_rng(0)
    rows = rng.poisson(0.03, (3_000, 2_000))
    labels = rng.integers(4, size=3_000)
    probabilities = fitted(rows[:1_500], labels[:1_500]).predict_proba(rows[1_500:])
    assert log_loss(labels[1_500:], probabilities) < 1.02 * np.log(4)


def test_feature_weights_fade_on_rows_longer_than_any_in_training():
    rng = np.random.default_rng(0)
    width = 2_000
    model = fitted(rng.poisson(0.005, (400, width)), np.arange(400) % 2)
    classes = model._learned.classes
    refinement = model._learned.refined.refinement
    rows = classes.with_feature_indices(
        sparse.csr_array(np.tril(np.ones((width, width), int))[[11, -1]])
    )
    (weights,) = map_scored_chunks(
        lambda part: refinement._weights_and_tf_idf(part)[0], classes, rows
    )
    short, long = (part.std() / part.mean() for part in np.split(weights, [12]))
    assert long < short / 20


@pytest.mark.slow
def test_memory_does_not_grow_as_non_zeros_times_classes(monkeypatch):
    monkeypatch.setattr(threads, "num_cores", lambda: 2)
    rng = np.random.default_rng(0)
    num_rows = 12_000
    coordinates = np.repeat(np.arange(num_rows), 40), rng.integers(0, 500, num_rows * 40)
    rows = sparse.csr_array((np.ones(num_rows * 40, int), coordinates))
    fitted(rows[:600], np.arange(600) % 300, num_warmup=2)  # compiling allocates too
    tracemalloc.start()
    try:
        fitted(rows, np.arange(num_rows) % 300, num_warmup=2)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    # One float32 for each pair would take 550 MB.
    assert peak < 350e6


def test_the_shortcuts_of_a_large_table_predict_as_well(monkeypatch):
    rows, labels = corpus(900, favoured=0.5, others=0.1)
    new_rows, new_labels = corpus(3000, seed=1, favoured=0.5, others=0.1)

    def loss():
        return log_loss(new_labels, fitted(rows, labels).predict_proba(new_rows))

    without = loss()
    monkeypatch.setattr("jaxcount.classification.weight_fitting._MANY_ENTRIES", 0)
    assert 0 < abs(loss() / without - 1) < 0.02
