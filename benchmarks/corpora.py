"""The labelled sets that the classifier is measured on, and its peers."""

import tarfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from common import Split, load_split
from scipy import sparse
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC

CORPORA = ("20news", "posts", "tdt2", "cnae9", "sms", "pbmc")


def svm() -> Any:
    return make_pipeline(TfidfTransformer(sublinear_tf=True), LinearSVC(random_state=0))


def every(step: int, labels: np.ndarray) -> np.ndarray:
    """Whether each row is among every so many of its class, from the first."""
    return pd.Series(labels).groupby(labels).cumcount().to_numpy() % step == 0


def load_texts(data: Path, name: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The texts, their labels, and whether each trains."""
    if name == "sms":
        lines = (data / "sms" / "SMSSpamCollection").read_text("utf-8").strip().split("\n")
        labels, texts = np.array([line.split("\t", 1) for line in lines], object).T
        return texts, labels, every(5, labels)
    with tarfile.open(data / "20news" / "posts.tar.xz") as archive:
        posts = sorted(
            (*Path(member.name).parts[-3:], archive.extractfile(member).read().decode("latin-1"))
            for member in archive
            if member.isfile()
        )
    parts, labels, _, texts = np.array(posts, object).T
    return texts, labels, parts == "20news-bydate-train"


def load_corpus(data: Path, name: str) -> Split:
    """Words that only the test rows have keep their columns, as unseen features."""
    import jaxcount as jc

    if name == "pbmc":
        from tables import load_survey

        counts = load_survey(data, name)
        labels = counts.labels
        trains = every(2, counts.labels)
    elif name in ("posts", "sms"):
        texts, labels, trains = load_texts(data, name)
        counts = jc.TextCounter().transform(texts)
    else:
        return load_split(data / name)
    matrix = sparse.csr_matrix(counts.matrix, dtype=float)
    matrix.indices, matrix.indptr = sparse.safely_cast_index_arrays(matrix, np.int32)
    return Split(matrix[trains], labels[trains], matrix[~trains], labels[~trains])
