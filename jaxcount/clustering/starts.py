"""Where a clustering's chains start, and which rows their split-merge moves pair.

Every column of the matrices here holds a count.
"""

from math import isqrt

import numpy as np
from scipy import sparse
from sklearn.feature_extraction.text import TfidfTransformer

from jaxcount.clustering.likelihoods import amounts
from jaxcount.loops.cluster_parameters import BETA_RANGE
from jaxcount.loops.documents import Likelihood
from jaxcount.partitions.labels import renumbered

_MOST_CLUSTERS, _ROUNDS = 128, 8
_NEIGHBOURS = 16


def first_betas(likelihood: Likelihood, matrix: sparse.csr_array) -> np.ndarray:
    """On the scale of the counts that each level will hold."""
    totals = [amounts(likelihood, matrix.data).sum() * 20, matrix.data.sum() * 3]
    return np.clip([matrix.shape[1], *np.array(totals) / matrix.shape[0]], 1, BETA_RANGE[1] / 100)


def first_labels(matrix: sparse.csr_array, rng: np.random.Generator) -> np.ndarray:
    """A few rounds of spherical k-means on tf-idf, with √rows centres.

    Seating rows one by one instead would end in one cluster or in hundreds, by the first βs.
    """
    size = matrix.shape[0]
    number = min(isqrt(size - 1) + 1, _MOST_CLUSTERS)
    labels = rng.permutation(size) % number
    if not matrix.nnz:
        return renumbered(labels)
    rows = TfidfTransformer(sublinear_tf=True).fit_transform(matrix.astype(np.float32))
    centres = rows[rng.permutation(size)[:number]].toarray().T
    for _ in range(_ROUNDS):
        labels = (rows @ centres + 1e-9 * rng.random((size, number), np.float32)).argmax(1)
        centres = rows.T @ np.eye(number, dtype=np.float32)[labels]
        centres /= np.linalg.norm(centres, axis=0) + 1e-9
    return renumbered(labels)


def neighbours_of(matrix: sparse.csr_array, rng: np.random.Generator) -> np.ndarray:
    """For each row, some that share a feature with it, often a rare one, and a few others."""
    num_rows = matrix.shape[0]
    result = rng.integers(num_rows, size=(num_rows, _NEIGHBOURS), dtype=np.int32)
    words, frequencies, holders = (
        matrix.indices,
        np.bincount(matrix.indices),
        matrix.tocsc().indices,
    )
    weights = (
        np.log1p(matrix.data) * np.log(num_rows / frequencies[words]) * (frequencies[words] > 1)
    )
    ends = np.cumulative_sum(weights, include_initial=True)
    low, high = ends[matrix.indptr[:-1]], ends[matrix.indptr[1:]]
    rows = np.flatnonzero(high > low)
    points = rng.uniform(low[rows], high[rows], (_NEIGHBOURS * 3 // 4, len(rows))).T
    chosen = words[np.searchsorted(ends[1:-1], points, "right")]
    places = frequencies.cumsum()[chosen] - 1 - rng.integers(frequencies[chosen])
    result[rows, : points.shape[1]] = holders[places]
    return result
