"""Clusters and topics at a given number, beside the usual ways to get that many."""

from collections.abc import Iterator
from pathlib import Path
from time import perf_counter

import numpy as np
import pandas as pd
from common import load_split, run_parts
from scipy import sparse
from sklearn.cluster import KMeans
from sklearn.decomposition import NMF, TruncatedSVD
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.metrics import adjusted_rand_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Normalizer
from tables import load_survey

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


def clusters(data: Path) -> None:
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


def topics(data: Path) -> None:
    cells = load_survey(data, "pbmc")

    def report(name: str, fits: list[np.ndarray]) -> None:
        scores = [adjusted_rand_score(cells.labels, shares.argmax(1)) for shares in fits]
        print(name, np.round(scores, 3), flush=True)

    for process in "bnbp", "gnbp":
        models = (jc.TopicModel(process, n_topics=10, random_state=seed) for seed in SEEDS)
        report(process, [model.fit(cells).document_topics_ for model in models])
    inputs = {
        "counts": cells.matrix * 1.0,
        "tf-idf": TfidfTransformer().fit_transform(cells.matrix),
    }
    for name, rows in inputs.items():
        for loss, solver in ("frobenius", "cd"), ("kullback-leibler", "mu"):
            peer = NMF(10, beta_loss=loss, solver=solver, max_iter=1000, random_state=0)
            report(f"NMF, {name}, {loss}", [peer.fit_transform(rows)])


if __name__ == "__main__":
    run_parts(__doc__, {part.__name__: part for part in (clusters, topics)})
