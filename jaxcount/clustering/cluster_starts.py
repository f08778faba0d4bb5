"""Where a clustering's chains start, and which rows their split-merge moves pair.

Every column of the matrices here holds a count.
"""

from math import isqrt
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.preprocessing import normalize

from jaxcount.clustering.likelihoods import RowModel
from jaxcount.clustering.loops.cluster_parameters import BETA_RANGE
from jaxcount.partitions.label_vectors import renumbered

_MOST_CLUSTERS = 128
_ROUNDS = 8
_NEIGHBOURS = 16
_COMPONENTS = 3


def first_betas(row_model: RowModel, matrix: sparse.csr_array) -> np.ndarray:
    """Starting values of the βs, on the scale of the counts that each level will hold."""
    totals = [row_model.amounts(matrix).sum() * 20, matrix.data.sum() * 3]
    return np.clip([matrix.shape[1], *np.array(totals) / matrix.shape[0]], 1, BETA_RANGE[1] / 100)


def _tf_idf(matrix: sparse.csr_array) -> Any:
    return TfidfTransformer(sublinear_tf=True).fit_transform(matrix.astype(np.float32))


def _k_means(rows: Any, centres: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A few rounds of spherical k-means. The centres have the shape columns × centres."""
    shape = rows.shape[0], centres.shape[1]
    for _ in range(_ROUNDS):
        labels = (rows @ centres + 1e-9 * rng.random(shape, np.float32)).argmax(1)
        centres = rows.T @ np.eye(shape[1], dtype=np.float32)[labels]
        centres /= np.linalg.norm(centres, axis=0) + 1e-9
    return renumbered(labels)


def first_labels(matrix: sparse.csr_array, rng: np.random.Generator) -> np.ndarray:
    """A starting partition, from k-means on tf-idf with √rows centres.

    Seating rows one by one instead would end in one cluster or in hundreds, by the first βs.
    """
    rows = _tf_idf(matrix)
    number = min(isqrt(matrix.shape[0] - 1) + 1, _MOST_CLUSTERS)
    return _k_means(rows, rows[rng.permutation(rows.shape[0])[:number]].toarray().T, rng)


def bisections(matrix: sparse.csr_array, rng: np.random.Generator) -> list[np.ndarray]:
    """Ways to split the rows in two: by a leading principal component, and then by k-means."""
    rows = _tf_idf(matrix)
    results = []
    scores = rng.normal(size=(rows.shape[0], _COMPONENTS))
    for _ in range(2 * _ROUNDS):
        scores = rows @ (rows.T @ scores)
        scores = np.linalg.qr(scores - scores.mean(0)).Q
    for sides in (scores > 0).T:
        centres = normalize(rows.T @ np.eye(2)[sides.astype(int)], axis=0)
        results += [renumbered(sides), _k_means(rows, centres, rng)]
    return [sides for sides in results if sides.any()]


def neighbours_of(matrix: sparse.csr_array, rng: np.random.Generator) -> np.ndarray:
    """For each row, some that share a feature with it, often a rare one, and a few others."""
    num_rows = matrix.shape[0]
    result = rng.integers(num_rows, size=(num_rows, _NEIGHBOURS), dtype=np.int32)
    words = matrix.indices
    frequencies = np.bincount(matrix.indices)
    holders = matrix.tocsc().indices
    weights = (
        np.log1p(matrix.data) * np.log(num_rows / frequencies[words]) * (frequencies[words] > 1)
    )
    ends = np.cumulative_sum(weights, include_initial=True)
    low = ends[matrix.indptr[:-1]]
    high = ends[matrix.indptr[1:]]
    rows = np.flatnonzero(high > low)
    points = rng.uniform(low[rows], high[rows], (_NEIGHBOURS * 3 // 4, len(rows))).T
    chosen = words[np.searchsorted(ends[1:-1], points, "right")]
    places = frequencies.cumsum()[chosen] - 1 - rng.integers(frequencies[chosen])
    result[rows, : points.shape[1]] = holders[places]
    return result
