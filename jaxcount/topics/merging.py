"""Which topics to merge: those that are most alike, and first any that are too small to read."""

from dataclasses import replace

import numpy as np

from jaxcount.topics.fitted_topics import Topics
from jaxcount.topics.grouped_rules import grouped_rule

DUST = 0.005
"""A topic with less than this share of the tokens is *dust*."""


def _unit_roots(counts: np.ndarray) -> np.ndarray:
    """The square roots of each column's shares."""
    return np.sqrt(counts / (counts.sum(0, dtype=float) + 1e-30).astype(counts.dtype))


def similarities(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The Bhattacharyya coefficient, from 0 to 1, of each column of one and each of the other."""
    return np.minimum(_unit_roots(first).T @ _unit_roots(second), 1)


def merge_costs(sizes: np.ndarray, *counts: np.ndarray) -> np.ndarray:
    """Topics × topics: about how much likelihood each merge would lose.

    ``counts`` holds the topics' words, and perhaps their rows. A merge loses nothing if either is
    the same in both topics, so the cost is a product of squared Hellinger distances.
    """
    costs = np.outer(sizes, sizes) / (sizes[:, None] + sizes + 1e-30)
    for columns in counts:
        costs *= 1 - similarities(columns, columns) + 1e-6
    return costs


def merged_groups(costs: np.ndarray, is_leaving: np.ndarray, num_merges: int) -> np.ndarray:
    """Topics × merged topics: ones where a topic goes, after the cheapest merges.

    Each merge has a topic that ``is_leaving``, and no topic is in two, so there may be fewer than
    ``num_merges``. A merged topic takes the place of the first of its pair.
    """
    firsts, seconds = np.triu_indices(len(costs), 1)
    pairs = np.flatnonzero(is_leaving[firsts] | is_leaving[seconds])
    pairs = pairs[np.argsort(costs[firsts[pairs], seconds[pairs]], kind="stable")]
    groups = np.arange(len(costs))
    is_taken = np.zeros(len(costs), bool)
    for first, second in zip(firsts[pairs], seconds[pairs], strict=True):
        if not (is_taken[first] or is_taken[second]):
            is_taken[[first, second]] = True
            groups[second] = first
            num_merges -= 1
            if not num_merges:
                break
    return (groups[:, None] == np.unique(groups)).astype(np.float32)


def _joined(topics: Topics, groups: np.ndarray) -> Topics:
    """The topics with each group's members added up, and the largest first again."""
    groups = groups[:, np.argsort(-topics.sizes @ groups, kind="stable")].astype(float)
    sizes = topics.sizes @ groups
    rule = grouped_rule(topics.process)
    return replace(
        topics,
        by_word=topics.by_word @ (topics.sizes[:, None] * groups / sizes),
        by_row=topics.by_row @ groups,
        sizes=sizes,
        weights=rule.mean_weight(rule.totals_per_rate(topics.weights) @ groups, 1.0),
    )


def cut_topics(topics: Topics, most_topics: float, least_share: float = 0.0) -> Topics:
    """Merge pairs until few enough topics are left, and none has less than a share of the tokens.

    It needs only the topics' words, and the cuts of one set of topics are nested.
    """
    sizes = topics.sizes.copy()
    least_size = least_share * sizes.sum()
    if len(sizes) <= most_topics and sizes.min() >= least_size:
        return topics
    counts = topics.word_counts()
    roots = _unit_roots(counts)
    distances = 1 - roots.T @ roots
    groups = np.arange(len(sizes))
    while True:
        alive = np.unique(groups)
        is_small = sizes[alive] < least_size
        if len(alive) <= most_topics and not is_small.any():
            return _joined(topics, groups[:, None] == alive)

        costs = merge_costs(sizes[alive]) * distances[np.ix_(alive, alive)]
        np.fill_diagonal(costs, np.inf)
        if is_small.any():
            costs[~is_small] = np.inf
        first, second = alive[np.sort(np.unravel_index(costs.argmin(), costs.shape))]

        # Only the distances of the merged topic change.
        groups[groups == second] = first
        sizes[first] += sizes[second]
        counts[:, first] += counts[:, second]
        roots[:, first] = _unit_roots(counts[:, first])
        distances[first] = distances[:, first] = 1 - roots[:, first] @ roots
