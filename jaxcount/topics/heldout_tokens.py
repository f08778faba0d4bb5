"""Tokens that are held out of documents, and matched to the documents' other tokens."""

import numpy as np
import pandas as pd
from scipy import sparse

from jaxcount.counts.alignment import for_each_row
from jaxcount.counts.gene_ids import ids_of, named_by_id
from jaxcount.counts.matching import aligned
from jaxcount.counts.table import Counts
from jaxcount.estimators.base import check_tokens


def in_order_of(counts: Counts, heldout: Counts) -> Counts:
    """The held-out tokens, checked, with their rows matched to those of the counts."""
    if len(heldout) != len(counts):
        raise ValueError(
            f"heldout has {len(heldout):,} rows and X has {len(counts):,}, "
            "but they must hold tokens of the same documents."
        )
    check_tokens(heldout.matrix, "heldout")
    if heldout.row_names is None:
        return heldout
    rows = pd.Series(np.arange(len(heldout)), heldout.row_names)
    return heldout[for_each_row("heldout", rows, counts.row_names).to_numpy()]


def heldout_matrix(counts: Counts, heldout: Counts) -> sparse.csr_array:
    """The held-out tokens of a fit, with their rows and columns matched to those of the counts."""
    heldout = in_order_of(counts, heldout)
    heldout = named_by_id(heldout, counts.column_names, ids_of(counts))
    return aligned(
        heldout.matrix,
        names=heldout.column_names,
        known=counts.column_names,
        width=counts.shape[1],
        model="TopicModel",
        argument="heldout",
    )


def halves(matrix: sparse.csr_array) -> tuple[sparse.csr_array, sparse.csr_array]:
    """Divide the tokens at random, under a fixed seed. The second half has at least one."""
    check_tokens(matrix)
    heldout = matrix.copy()
    heldout.data = np.random.default_rng(0).binomial(matrix.data, 0.5)
    if not heldout.data.any():
        heldout.data[0] = 1
    heldout.eliminate_zeros()
    return matrix - heldout, heldout
