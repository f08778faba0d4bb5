"""Labelled rows that are easy to classify."""

import numpy as np

import jaxcount as jc

WORDS = [f"word{i}" for i in range(30)]


def corpus(num_rows, seed=0, favoured=1.5, others=0.05):
    """Each of three classes favours a third of the words."""
    labels = np.arange(num_rows) % 3
    rates = np.where(np.arange(30) % 3 == labels[:, None], favoured, others)
    return np.random.default_rng(seed).poisson(rates), np.array(["a", "b", "c"])[labels]


X, Y = corpus(18)
X_TEST, Y_TEST = corpus(60, seed=1)


def fitted(counts=X, labels=Y, **options):
    return jc.NaiveBayes(random_state=0, **options).fit(counts, labels)
