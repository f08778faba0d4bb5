"""Draws of made-up classes, and the slow way to score a row under them."""

import numpy as np
from scipy import sparse, special

import jaxcount as jc
from jaxcount.classification.class_table import ClassTable
from jaxcount.classification.cpu_scoring import log_likelihood
from jaxcount.inference.published_gibbs import GroupDraws
from support import oracles

WIDTH = 12
A0 = 0.5
B0 = 2.0


def made_up_draws(num_classes, num_draws):
    rng = np.random.default_rng(0)
    draws = []
    for size in [0, *rng.integers(1, WIDTH - 2, num_classes - 1)]:
        mass, rate, weight = np.exp(rng.uniform(-3, 7, (3, 1, num_draws)))
        features = np.sort(rng.choice(WIDTH - 2, size, replace=False))
        totals = np.ceil(10 ** rng.uniform(-1, 5, (1, num_draws, size))).astype(int)
        draws.append(GroupDraws(mass, rate, rate, weight, None, features, totals))
    return draws


def classes_of(process, vocabulary, draws):
    return ClassTable.from_draws(process, vocabulary, jc.Hyperpriors(row=(A0, B0)), draws, WIDTH)


def log_scores(process, vocabulary, draws, rows, progress=None):
    classes = classes_of(process, vocabulary, draws)
    return log_likelihood(classes, classes.with_feature_indices(sparse.csr_array(rows)), progress)


def plug_in(process, row, weight):
    if process != "bnbp":
        return (A0 + row.sum()) / (A0 + B0 + row.sum() + weight)
    tables = max(np.count_nonzero(row), 1)
    for _ in range(20):
        r = (A0 - 1 + tables) / (B0 + weight)
        tables = max(1, (r * (special.digamma(r + row) - special.digamma(r))).sum())
    return r


def dense_totals(draw):
    totals = np.zeros((draw.mass.size, WIDTH))
    totals[:, draw.features] = draw.totals[0]
    return totals


def log_row(process, vocabulary, draws, row, totals, *parameters):
    if vocabulary != "shared":
        return oracles.log_row(process, vocabulary, row, totals, *parameters)
    presence = np.bincount(np.concatenate([draw.features for draw in draws]), minlength=WIDTH)
    return oracles.log_shared_row(process, row, totals, presence, *parameters)
