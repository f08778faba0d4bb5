"""The corpora that topic models are measured on, their peers, and the one evaluator."""

from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse
from scipy.io import mmread

Halves = tuple[sparse.csr_array, sparse.csr_array]


def read(path: Path) -> sparse.csr_array:
    return sparse.csr_array(mmread(path, spmatrix=False), dtype=np.int64)


def load_halves(data: Path, name: str) -> Halves:
    """The tokens that train, and those that are held out."""
    if name == "jacm":
        return read(data / name / "train.mtx.gz"), read(data / name / "heldout.mtx.gz")
    if name == "kos":
        rows, columns, counts = np.loadtxt(data / name / "docword.kos.txt.gz", int, skiprows=3).T
        whole = sparse.csr_array((counts, (rows - 1, columns - 1)))
    else:
        whole = read(data / name / "counts.mtx.gz")
    heldout = whole.copy()
    heldout.data = np.random.default_rng(0).binomial(whole.data, 0.5)
    heldout.eliminate_zeros()
    return whole - heldout, heldout


def chances(by_row: np.ndarray, by_topic: np.ndarray, heldout: sparse.csr_array) -> np.ndarray:
    """The probability of each held-out non-zero, under rows × topics and topics × words."""
    by_row, by_topic = (x / x.sum(1, keepdims=True) for x in (by_row, by_topic))
    return (by_row @ by_topic)[heldout.tocoo().coords]


def perplexity(probabilities: np.ndarray, heldout: sparse.csr_array) -> float:
    return float(np.exp(-np.average(np.log(probabilities), weights=heldout.data)))


def hdp(train: sparse.csr_array, optim_interval: int = 10, **settings: Any) -> Any:
    import tomotopy

    model = tomotopy.HDPModel(seed=1, **settings)
    model.optim_interval = optim_interval
    return _filled(model, train)


def lda(train: sparse.csr_array, seed: int = 1, **settings: Any) -> Any:
    import tomotopy

    return _filled(tomotopy.LDAModel(seed=seed, **settings), train)


def _filled(model: Any, train: sparse.csr_array) -> Any:
    for row in range(train.shape[0]):
        part = slice(*train.indptr[row : row + 2])
        model.add_doc(list(map(str, np.repeat(train.indices[part], train.data[part]))))
    model.train(0, workers=1)
    return model


def hdp_chances(model: Any, heldout: sparse.csr_array) -> np.ndarray:
    """Under its present draw.

    Its own proportions leave out the chance of a new table, and its topics the words that training
    lacks. Both are put in here, as they are for us.
    """
    words = np.array(model.used_vocabs, int)
    live = [k for k in range(model.k) if model.is_live_topic(k)]
    by_topic = np.full((len(live), heldout.shape[1]), float(model.eta))
    by_topic[:, words] = [model.get_topic_word_dist(k, normalize=False) for k in live]
    counts = np.array([doc.get_topic_dist()[live] * len(doc) for doc in model.docs], float)
    # It does not show its tables, so the rows that use a topic stand for them.
    tables = (counts > 0).sum(0)
    by_row = counts + model.alpha * tables / (tables.sum() + model.gamma)
    return chances(by_row, by_topic, heldout)
