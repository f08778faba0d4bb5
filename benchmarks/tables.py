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
