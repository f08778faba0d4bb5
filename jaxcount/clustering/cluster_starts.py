"""Where a clustering's chains start, and which rows their split-merge moves pair.

Every column of the matrices here holds a count.
"""

from math import isqrt

import numpy as np
from scipy import sparse
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.preprocessing import normalize

from jaxcount.clustering.likelihoods import RowModel
from jaxcount.clustering.loops.cluster_parameters import BETA_RANGE
from jaxcount.partitions.label_vectors import renumbered

_MOST_CLUSTERS = 128
_K_MEANS_ROUNDS = 8
_POWER_ITERATIONS = 16
_NUM_COMPONENTS = 3
_NUM_NEIGHBOURS = 16
_NUM_RELATED = 12  # of those neighbours. The others are any rows.


def first_betas(row_model: RowModel, matrix: sparse.csr_array) -> np.ndarray:
    """Starting values of the βs, on the scale of the counts that each level will hold."""
    num_rows, num_words = matrix.shape
    cluster_beta = row_model.amounts(matrix).sum() * 20 / num_rows
    document_beta = matrix.data.sum() * 3 / num_rows
    return np.clip([num_words, cluster_beta, document_beta], 1, BETA_RANGE[1] / 100)


def _tf_idf(matrix: sparse.csr_array) -> sparse.csr_array:
    """Rows of unit length."""
    return TfidfTransformer(sublinear_tf=True).fit_transform(matrix.astype(np.float32))


def _k_means(rows: sparse.csr_array, centres: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The labels after a few rounds of spherical k-means. ``centres`` is columns × centres."""
    num_centres = centres.shape[1]
    for _ in range(_K_MEANS_ROUNDS):
        # A little noise breaks ties, as for a row that shares no column with any centre.
        noise = 1e-9 * rng.random((rows.shape[0], num_centres), np.float32)
        labels = (rows @ centres + noise).argmax(1)
        centres = rows.T @ np.eye(num_centres, dtype=np.float32)[labels]
        centres /= np.linalg.norm(centres, axis=0) + 1e-9
    return renumbered(labels)


def first_labels(matrix: sparse.csr_array, rng: np.random.Generator) -> np.ndarray:
    """A starting partition, from k-means on tf-idf with √rows centres.

    Seating rows one by one instead would end in one cluster or in hundreds, by the first βs.
    """
    rows = _tf_idf(matrix)
    num_rows = matrix.shape[0]
    num_centres = min(isqrt(num_rows - 1) + 1, _MOST_CLUSTERS)
    chosen = rng.permutation(num_rows)[:num_centres]
    return _k_means(rows, rows[chosen].toarray().T, rng)


def bisections(matrix: sparse.csr_array, rng: np.random.Generator) -> list[np.ndarray]:
    """Ways to split the rows in two, each as a label of 0 or 1 for every row.

    The sign of each leading principal component gives one, and k-means from there gives another.
    """
    rows = _tf_idf(matrix)
    # Power iteration finds the rows' scores on the components.
    scores = rng.normal(size=(rows.shape[0], _NUM_COMPONENTS))
    for _ in range(_POWER_ITERATIONS):
        scores = rows @ (rows.T @ scores)
        scores = np.linalg.qr(scores - scores.mean(0)).Q

    candidates = []
    for sides in (scores > 0).T:
        centres = normalize(rows.T @ np.eye(2)[sides.astype(int)], axis=0)
        candidates += [renumbered(sides), _k_means(rows, centres, rng)]
    return [sides for sides in candidates if sides.any()]


def neighbours_of(matrix: sparse.csr_array, rng: np.random.Generator) -> np.ndarray:
    """Rows × neighbours. Most share a word with the row, often a rare one, and a few are any."""
    num_rows = matrix.shape[0]
    neighbours = rng.integers(num_rows, size=(num_rows, _NUM_NEIGHBOURS), dtype=np.int32)

    # An entry is weighted by its tf-idf, unless no other row has its word.
    words = matrix.indices
    frequencies = np.bincount(words)
    is_shared = frequencies[words] > 1
    weights = np.log1p(matrix.data) * np.log(num_rows / frequencies[words]) * is_shared

    # With all weights laid end to end, a uniform point in a row's stretch picks one of its words.
    bounds = np.cumulative_sum(weights, include_initial=True)
    low = bounds[matrix.indptr[:-1]]
    high = bounds[matrix.indptr[1:]]
    rows = np.flatnonzero(high > low)
    points = rng.uniform(low[rows], high[rows], (_NUM_RELATED, len(rows))).T
    chosen_words = words[np.searchsorted(bounds[1:-1], points, "right")]

    # The neighbour is any of the rows that have the chosen word.
    rows_by_word = matrix.tocsc().indices
    last_entries = frequencies.cumsum()[chosen_words] - 1
    entries = last_entries - rng.integers(frequencies[chosen_words])
    neighbours[rows, :_NUM_RELATED] = rows_by_word[entries]
    return neighbours
