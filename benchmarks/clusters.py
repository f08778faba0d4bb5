"""Clustering beside LSA and k-means, and the published comparison of its priors."""

from collections.abc import Iterator
from pathlib import Path
from time import perf_counter

import numpy as np
import pandas as pd
from common import load_split, run_parts
from scipy import sparse
from sklearn.cluster import KMeans
from sklearn.decomposition import TruncatedSVD
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.metrics import adjusted_rand_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Normalizer
from tables import load_survey
from topic_peers import load_halves

import jaxcount as jc

SEEDS = range(3)


def _corpora(data: Path) -> Iterator[tuple[str, sparse.csr_array, np.ndarray]]:
    for name in "agnews", "googlenews":
        path = data / "short-texts" / f"{name}.tsv.gz"
        table = pd.read_csv(path, sep="\t", header=None, quoting=3, keep_default_na=False)
        yield name, jc.TextCounter().transform(table[1]).matrix, table[0].to_numpy()
    yield "tdt2", *load_split(data / "tdt2")[:2]
    yield "cnae9", *load_split(data / "cnae9")[2:]
    counts, labels = load_split(data / "20news")[:2]
    rows = np.random.default_rng(0).permutation(len(labels))[:3000]
    yield "20news", counts[rows], labels[rows]
    cells = load_survey(data, "pbmc")
    yield "pbmc", cells.matrix, cells.labels


def quality(data: Path) -> None:
    results = {}
    for name, counts, truth in _corpora(data):
        number = len(set(truth))
        lines = []
        for seed in SEEDS:
            start = perf_counter()
            model = jc.Clustering(random_state=seed).fit(counts)
            line = {"seconds": perf_counter() - start}
            for title, level in ("default", "auto"), ("fine", None), ("given", number):
                cut = model.cut(level)
                line[f"{title}: clusters"] = cut.n_clusters_
                line[title] = adjusted_rand_score(truth, cut.labels_)
            for title, sublinear in ("LSA", False), ("LSA, sublinear", True):
                peer = make_pipeline(
                    TfidfTransformer(sublinear_tf=sublinear),
                    TruncatedSVD(100, random_state=seed),
                    Normalizer(),
                    KMeans(number, n_init=10, random_state=seed),
                )
                line[title] = adjusted_rand_score(truth, peer.fit_predict(counts.astype(float)))
            lines.append(line)
        results[name] = pd.DataFrame(lines).mean()
    table = pd.DataFrame(results)
    means = {"corpora": table.drop(columns="pbmc").mean(axis=1), "all": table.mean(axis=1)}
    print(table.assign(**means).round(3).to_string())


def priors(data: Path) -> None:
    counts = sum(load_halves(data, "kos"))
    rows = np.random.default_rng(0).permutation(counts.shape[0])
    train = counts[rows[:1000]]
    test = counts[rows[1000:1200]]
    for theta in (1, 5):
        for prior in ("uniform", "dirichlet"):
            options = {"n_clusters": None, "coarseness": 1, "num_chains": 2, "random_state": 0}
            model = jc.Clustering(prior, concentration=theta, **options)
            evidence = model.fit(train).log_evidence(test)
            print(theta, prior, repr(evidence), model.n_clusters_, flush=True)


if __name__ == "__main__":
    run_parts(__doc__, {part.__name__: part for part in (quality, priors)})
