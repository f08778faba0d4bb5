"""Every partition of a few tokens, and the laws on them from their definitions."""

from collections import Counter

import numpy as np
from scipy.special import betaln, gammaln, logsumexp

import jaxcount as jc

PRIORS = {
    "uniform": lambda size: jc.UniformProcess(1.7, size),
    "dirichlet": lambda size: jc.ChineseRestaurantProcess(1.7, size),
    "pitman-yor": lambda size: jc.ChineseRestaurantProcess(1.7, size, 0.4),
    "generalized": lambda size: jc.GeneralizedNBPartition(1.7, size, 0.4, 0.6),
    "even": lambda size: jc.GeneralizedNBPartition(0.8, size, -2.0, 0.6),
}


def partitions(size):
    """Each as a tuple of labels in order of first appearance."""
    found = [()]
    for _ in range(size):
        found = [(*z, k) for z in found for k in range(max(z, default=-1) + 2)]
    return found


def canonical(labels):
    first = {}
    return tuple(first.setdefault(label, len(first)) for label in labels)


def tally(owners, labels, size):
    counts = np.zeros((size, max(labels, default=-1) + 1), int)
    np.add.at(counts, (owners, labels), 1)
    return counts


def seatings(rows, labels):
    """Every way to give the tokens tables, as a (row, column, size) for each table."""
    for tables in partitions(len(rows)):
        seats = Counter(zip(rows, labels, tables, strict=True))
        if len(seats) == max(tables) + 1:
            yield [(row, label, size) for (row, label, _), size in seats.items()]


def log_rising(x, n):
    return gammaln(x + n) - gammaln(x)


def log_weight(process, rows, labels, mass, c, own, atoms=None):
    """ln f(z, m) up to a constant, in the infinite model or with so many atoms."""
    counts = tally(rows, labels, len(own))
    size = counts.shape[1]
    if atoms is not None and size > atoms:
        return -np.inf
    share = 0 if atoms is None else mass / atoms
    # Each topic has a factor γ, or its choice of an atom and 1/Γ(share).
    value = size * np.log(mass) if atoms is None else log_rising(atoms - size + 1, size)
    if process == "bnbp":
        rate = c + own.sum()
        value += (log_rising(own[:, None], counts)).sum() + betaln(
            counts.sum(0) + share, rate
        ).sum()
        return value - (0 if atoms is None else size * betaln(share, rate))
    rate = c - np.log1p(-own).sum()
    terms = []
    for tables in seatings(rows, labels):
        _, columns, sizes = np.transpose(tables)
        totals = np.bincount(columns)
        terms.append(gammaln(sizes).sum() + (gammaln(totals + share) - totals * np.log(rate)).sum())
    return value + logsumexp(terms) - (0 if atoms is None else size * gammaln(share))


def log_words(words, labels, num_words, smoothing):
    counts = tally(words, labels, num_words)
    topics = log_rising(num_words * smoothing, counts.sum(0)).sum()
    return log_rising(smoothing, counts).sum() - topics
