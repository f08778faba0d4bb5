"""The tables that the benchmarks of inference use, each as samples × features."""

from pathlib import Path

import h5py
import numpy as np
import pandas as pd
from common import load_split
from scipy import sparse

import jaxcount as jc

SURVEYS = ("bci", "otu", "pbmc")


def load_survey(data: Path, name: str) -> jc.Counts:
    if name == "bci":
        return jc.Counts(pd.read_csv(data / "bci" / "trees.csv", index_col=0))
    if name == "otu":
        table = pd.read_csv(data / "otu" / "otu_table.tsv", sep="\t", skiprows=1, index_col=0)
        return jc.Counts(table.select_dtypes("number").T)
    with h5py.File(data / "pbmc" / "pbmc68k.h5ad") as file:
        parts = tuple(file["X"][part][:] for part in ("data", "indices", "indptr"))
        matrix = sparse.csr_array(parts, tuple(file["X"].attrs["shape"]))
        return jc.Counts(matrix, labels=file["obs/bulk_labels/codes"][:])


def load_classes(data: Path, name: str) -> list[jc.Counts]:
    """The training rows of each class."""
    train, labels, *_ = load_split(data / name)
    return [jc.Counts(train[labels == label]) for label in np.unique(labels)]


def _texts(path: Path) -> jc.Counts:
    table = pd.read_csv(path, sep="\t", header=None, quoting=3, keep_default_na=False)
    return jc.Counts(jc.TextCounter().transform(table[1]).matrix, labels=table[0].to_numpy())


def load_table(data: Path, name: str) -> jc.Counts:
    """A table by its folder's name. ``20news-3`` is that set's fourth training class."""
    corpus, _, number = name.partition("-")
    if number:
        return load_classes(data, corpus)[int(number)]
    if name in SURVEYS:
        return load_survey(data, name)
    if name == "sms":
        return _texts(data / name / "SMSSpamCollection")
    file, options = {
        "plants": ("plants.csv.gz", {"transpose": True}),
        "turnbaugh": ("otu_table.tsv.gz", {}),
        "tcga": ("gbm.mtx.gz", {}),
        "kos": ("docword.kos.txt.gz", {}),
        "lastfm": ("user_artists.tsv", {}),
    }[name]
    return jc.read_counts(data / name / file, **options)
