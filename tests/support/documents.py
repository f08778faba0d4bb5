"""The document models, token by token, and the exact posterior of a few documents."""

from collections import Counter

import numpy as np

from support.partitions import partitions


def log_likelihoods(likelihood, rows, labels, betas):
    """Of each row, given the earlier ones."""
    corpus_beta, cluster_beta, document_beta = betas
    corpus = Counter()
    clusters = {label: Counter() for label in labels}
    values = []
    for row, label in zip(rows, labels, strict=True):
        cluster = clusters[label]
        document = Counter()
        value = 0.0
        is_frozen = likelihood in ("presence", "scaled")
        for word in np.repeat(np.arange(len(row)), row):
            chance = (corpus[word] + corpus_beta / len(row)) / (corpus.total() + corpus_beta)
            chance = 1 / len(row) if likelihood == "multinomial" else chance
            chance = (cluster[word] + cluster_beta * chance) / (cluster.total() + cluster_beta)
            if likelihood != "multinomial":
                chance = (document[word] + document_beta * chance) / (
                    document.total() + document_beta
                )
            value += np.log(chance)
            if not is_frozen and (likelihood in ("raw", "multinomial") or not document[word]):
                corpus[word] += likelihood != "minimal-path" or not cluster[word]
                cluster[word] += 1
            document[word] += 1
        values.append(value)
        scale = min(1, max(1000, 4 * len(document)) / max(document.total(), 1))
        for word, count in document.items() if is_frozen else ():
            amount = 1 if likelihood == "presence" else max(round(scale * count), 1)
            corpus[word], cluster[word] = corpus[word] + amount, cluster[word] + amount
    return np.array(values)


def log_words(rows, beta):
    """Under the Dirichlet-multinomial, for each partition of the rows."""
    found = partitions(len(rows))
    return np.array([log_likelihoods("multinomial", rows, z, (1, beta, 1)).sum() for z in found])
