"""Small tables whose features have names: taxa, texts and cells."""

import anndata
import numpy as np
import pandas as pd
from scipy import sparse

import jaxcount as jc

VALUES = np.array([[9, 6, 0, 0, 1]] * 6 + [[0, 0, 8, 4, 1]] * 4)
ROWS = [f"s{i}" for i in range(10)]
IDS = [f"o{i}" for i in range(5)]
KINDS = ["gut"] * 6 + ["skin"] * 4
LINEAGES = [
    "k__B; p__F; c__C; o__O; f__Fam; g__Blautia; s__producta",
    "k__B; p__F; c__C; o__O; f__Fam; g__Blautia; s__",
    "k__B; p__F; c__C; o__O; f__Fam; g__; s__",
    "k__B; p__F; c__C; o__O; f__Fam; g__uncultured bacterium",
    "d__B;p__A;c__D;o__P;f__Other;g__Dorea",
]
DESCRIPTIONS = ["Blautia producta", "Blautia", "Fam (o2)", "Fam (o3)", "Dorea"]
FRAME = pd.DataFrame(VALUES, pd.Index(ROWS, name="id"), IDS)
TAXA = jc.Counts(FRAME, labels=KINDS, column_data=pd.DataFrame({"taxonomy": LINEAGES}, IDS))
TEXTS = ["a late goal goal", "the goal of the match", "a close vote", "the vote on the law"] * 3
LABELS = ["sport", "sport", "news", "news"] * 3


def cells():
    obs = pd.DataFrame({"kind": KINDS}, pd.Index(ROWS, object))
    var = pd.DataFrame(index=pd.Index(IDS, object))
    return anndata.AnnData(np.log1p(VALUES), obs, var, layers={"counts": sparse.csr_matrix(VALUES)})
