"""The classifier on rows that are copies of each other, and on very few rows."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from support.corpus import X_TEST, Y_TEST, X, Y, fitted

import jaxcount as jc
from jaxcount.classification.copies import copy_numbers

NOISE = {
    "dense": lambda rng, size: rng.poisson(1.0, (size, 50)),
    "sparse": lambda rng, size: rng.poisson(0.05, (size, 500)),
    "bursty": lambda rng, size: rng.negative_binomial(0.3, 0.1, (size, 200)),
}
every_noise = pytest.mark.parametrize("noise", NOISE.values(), ids=NOISE)


@every_noise
@pytest.mark.parametrize("num_rows", [100, 600])
def test_copies_of_noise_add_no_confidence_and_no_false_alarms(noise, num_rows):
    rng = np.random.default_rng(0)
    order = rng.permutation(3 * num_rows) % num_rows
    model = fitted(noise(rng, num_rows)[order], order % 2)
    new = noise(rng, 2_000)
    assert model.predict_proba(new).max(1).mean() < 0.62
    assert 0.01 < (model.predict(new, false_alarm_rate=0.05) == "unknown").mean() < 0.09


def test_copies_in_later_batches_and_under_other_labels_are_found():
    rng = np.random.default_rng(0)
    rows = NOISE["sparse"](rng, 150)
    model = jc.NaiveBayes(random_state=0)
    for _ in range(3):
        model.partial_fit(rows, rng.integers(2, size=150))
    new = NOISE["sparse"](rng, 2_000)
    assert model.predict_proba(new).max(1).mean() < 0.62
    assert 0.01 < (model.predict(new, false_alarm_rate=0.05) == "unknown").mean() < 0.09


def test_an_oversampled_class_keeps_its_signal():
    rows = np.append(np.arange(len(X)), np.repeat(np.flatnonzero(Y == "a"), 4))
    model = fitted(X[rows], Y[rows])
    assert model.score(X_TEST, Y_TEST) > 0.95
    assert model.predict_proba(X_TEST).max(1).mean() > 0.9


def test_rows_that_are_equal_by_chance_are_not_copies():
    rng = np.random.default_rng(0)
    labels = np.arange(2_000) % 2
    short = sparse.csr_array(rng.multinomial(2, [0.5, 0.3, 0.2], len(labels)))
    assert copy_numbers(short, labels).tolist() == list(range(len(labels)))
    long = sparse.csr_array(NOISE["dense"](rng, 3)[[0, 1, 0, 2, 1]])
    assert copy_numbers(long, np.array([0, 0, 0, 1, 1])).tolist() == [0, 1, 0, 2, 1]


def test_the_command_keeps_copies_in_one_fold(run):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(NOISE["sparse"](rng, 80)).add_prefix("word").assign(label=list("ab") * 40)
    pd.concat([table] * 3).to_csv("train.csv", index=False)
    assert json.loads(run("classify train.csv --folds 3 --json").stdout)["accuracy"] < 0.7


@every_noise
@pytest.mark.parametrize(("num_classes", "size"), [(2, 1), (2, 2), (5, 2)])
def test_one_or_two_rows_of_noise_in_a_class_leave_the_class_shares(noise, num_classes, size):
    rng = np.random.default_rng(0)
    labels = np.arange(num_classes * size) % num_classes
    models = (fitted(noise(rng, len(labels)), labels) for _ in range(4))
    confidence = np.mean([model.predict_proba(noise(rng, 100)).max(1) for model in models])
    assert confidence < 1 / num_classes + 0.15


@pytest.mark.parametrize("num_rows", [3, 6])
def test_a_clear_signal_in_one_or_two_rows_of_each_class_is_followed(num_rows):
    assert fitted(X[:num_rows], Y[:num_rows]).score(X_TEST, Y_TEST) > 0.9
