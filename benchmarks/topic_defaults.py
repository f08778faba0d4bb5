"""The default topic model: its topics beside those of two peers, its speed, and its memory.

The search's constants were chosen on other tables: jacm, tdt2, cnae9, sms, the short texts,
turnbaugh, bci, 10x, lastfm and yeast.
"""

import json
import os
import sys
import tempfile
import warnings
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from common import in_new_process, load_split, race, run_parts, seconds
from scipy import sparse
from scipy.optimize import linear_sum_assignment
from sklearn.decomposition import NMF
from sklearn.metrics import adjusted_rand_score
from tables import load_survey, load_table
from topic_peers import lda, load_halves

import jaxcount as jc
from jaxcount.topics.fitted_topics import coherence
from jaxcount.topics.merging import similarities

TABLES = ("pbmc", "otu", "kos", "20news", "nips12")
PEER_SWEEPS = 1_000


def load(data: Path, name: str) -> sparse.csr_array:
    """The table without its empty columns."""
    if name in ("kos", "nips12"):
        matrix = sum(load_halves(data, name))
    elif name == "20news":
        matrix = load_split(data / name).train
    elif name == "yeast":
        matrix = pd.read_csv(data / name / "counts.tsv.gz", sep="\t", index_col=0).T.to_numpy()
    else:
        matrix = load_table(data, name).matrix
    matrix = sparse.csr_array(matrix, dtype=np.int64)
    return matrix[:, np.flatnonzero(matrix.sum(0))]


def _nmf(number: int, matrix: Any) -> np.ndarray:
    model = NMF(number, beta_loss="kullback-leibler", solver="mu", random_state=0)
    with warnings.catch_warnings(action="ignore"):
        return model.fit(matrix).components_


def _lda_topics(matrix: sparse.csr_array, number: int, seed: int) -> np.ndarray:
    model = lda(matrix, k=number, seed=seed)
    model.train(PEER_SWEEPS, workers=1)
    topics = np.zeros((number, matrix.shape[1]))
    words = np.array(model.used_vocabs, int)
    topics[:, words] = [model.get_topic_word_dist(topic) for topic in range(number)]
    return topics


def _top_words(topics: np.ndarray) -> list[np.ndarray]:
    return list(np.argsort(-topics, 1)[:, :10])


def _agreement(first: np.ndarray, second: np.ndarray) -> str:
    """Under the best matching: the Bhattacharyya coefficient, and the top words shared."""
    others = _top_words(second)
    shared = [[len(np.intersect1d(x, y)) / 10 for y in others] for x in _top_words(first)]
    scores = similarities(first.T, second.T), np.array(shared)
    return " and ".join(f"{x[linear_sum_assignment(-x)].mean():.2f}" for x in scores)


def quality(data: Path) -> None:
    for name in TABLES:
        matrix = load(data, name)
        models = [jc.TopicModel(random_state=seed) for seed in range(2)]
        time = np.mean([seconds(partial(model.fit, matrix)) for model in models])
        number = models[0].n_topics_
        least = min(model.topic_sizes_.min() for model in models) / matrix.sum()
        numbers = [model.n_topics_ for model in models]
        print(f"{name}: {numbers} topics in {time:.1f} s, the least with {least:.1%}", flush=True)
        entrants = {
            "jaxcount": [model.components_ for model in models],
            "KL-NMF": [_nmf(number, matrix.astype(np.float32))],
            "LDA": [_lda_topics(matrix, number, seed) for seed in (1, 2)],
        }
        for entrant, fits in entrants.items():
            npmi = np.mean([coherence(matrix, _top_words(fit), "npmi").mean() for fit in fits])
            agreement = f", agreement {_agreement(*fits)}" if len(fits) > 1 else ""
            print(f"  {entrant}: NPMI {npmi:.3f}{agreement}", flush=True)


def cell_types(data: Path) -> None:
    """How well each cell's main topic, of ten, agrees with its type."""
    cells = load_survey(data, "pbmc")
    peer = NMF(10, beta_loss="kullback-leibler", solver="mu", max_iter=1000)
    for seed in range(3):
        entrants = {
            "jaxcount": jc.TopicModel(n_topics=10, random_state=seed).fit(cells).document_topics_,
            "KL-NMF": peer.set_params(random_state=seed).fit_transform(cells.matrix * 1.0),
        }
        for entrant, shares in entrants.items():
            print(f"{entrant}: {adjusted_rand_score(cells.labels, shares.argmax(1)):.2f}")


def deep(data: Path) -> None:
    matrix = load(data, "yeast")
    times = race(
        3,
        topics=lambda: jc.TopicModel(random_state=0).fit(matrix),
        dense=partial(_nmf, 20, matrix.toarray().astype(float)),
    )
    times["sparse"] = seconds(partial(_nmf, 20, matrix.astype(float)))
    for form in "dense", "sparse":
        print(
            f"{times['topics']:.2f} s, {times['topics'] / times[form]:.2f} × NMF of a {form} table"
        )


def sweeps(data: Path) -> None:
    """Each entrant goes on from its own settled state, with 30 topics."""
    matrix = load(data, "nips12")
    model = jc.TopicModel(n_topics=30, random_state=0).fit(matrix)
    model.set_params(warm_start=True, num_sweeps=200)
    peer = lda(matrix, k=30)
    peer.train(200, workers=2)

    def ours(cores: int) -> None:
        os.environ["OMP_NUM_THREADS"] = str(cores)
        model.fit(matrix)

    times = race(3, two=partial(ours, 2), one=partial(ours, 1), peer=partial(peer.train, 200, 2))
    del os.environ["OMP_NUM_THREADS"]
    print(f"A sweep on two cores: {5 * times['two']:.1f} ms")
    print(f"{times['peer'] / times['two']:.2f} × LDA's rate")
    print(f"{times['one'] / times['two']:.2f} × the rate on one core")


def _simulated(num_rows: int, num_words: int, length: int, seed: int) -> sparse.csr_array:
    """Rows that mix 12 topics. The topics are the same for every seed."""
    fixed = np.random.default_rng(0)
    topics = fixed.lognormal(0, 1.8, num_words) * fixed.lognormal(0, 1, (12, num_words))
    ends = np.cumsum(topics / topics.sum(1, keepdims=True))
    rng = np.random.default_rng(seed)
    by_topic = rng.multinomial(length, rng.dirichlet(np.full(12, 0.1), num_rows))
    token_topics = np.repeat(np.tile(np.arange(12), num_rows), by_topic.ravel())
    cells = np.searchsorted(ends[:-1], token_topics + rng.random(len(token_topics)))
    coordinates = np.repeat(np.arange(num_rows), length), cells % num_words
    return sparse.csr_array((np.ones(len(cells), int), coordinates), (num_rows, num_words))


def _fit_cells() -> None:
    matrix = sparse.vstack([_simulated(500, 20_000, 10_000, seed) for seed in range(20)], "csr")
    model = jc.TopicModel(random_state=0)
    time = seconds(partial(model.fit, matrix))
    print(json.dumps({"non-zeros": matrix.nnz, "topics": model.n_topics_, "seconds": time}))


def cells(data: Path) -> None:
    """10,000 cells with 100 million counts."""
    print(in_new_process(__file__, "--cells"))


def stream(data: Path) -> None:
    """The command on texts of 40 words, in batches."""
    words = np.array([f"w{word}" for word in range(20_000)])
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "texts.csv"
        path.write_text("text\n")
        for batch in range(100):
            matrix = _simulated(10_000, len(words), 40, batch)
            texts = np.repeat(words[matrix.indices], matrix.data).reshape(-1, 40)
            with path.open("a") as file:
                file.writelines(" ".join(text) + "\n" for text in texts)
            if batch + 1 in (10, 100):
                options = "--batch-size", 20_000, "--json"
                found = in_new_process("-m", "jaxcount", "topics", path, *options)
                print(
                    (batch + 1) * 10_000,
                    {key: found[key] for key in ("num_topics", "wall", "peak")},
                )


if __name__ == "__main__":
    if sys.argv[1:] == ["--cells"]:
        _fit_cells()
    else:
        parts = quality, cell_types, deep, sweeps, cells, stream
        run_parts(__doc__, {part.__name__: part for part in parts})
