"""Where a clustering's chains start, and which rows their split-merge moves pair.

Every column of the matrices here holds a count.
"""

from math import isqrt

import numpy as np
from scipy import sparse
from scipy.linalg import orth
from sklearn.cluster import kmeans_plusplus
from sklearn.preprocessing import normalize

from jaxcount.clustering.likelihoods import RowModel
from jaxcount.clustering.loops.cluster_parameters import BETA_RANGE
from jaxcount.counts.entries import row_indices_of
from jaxcount.estimators.k_means import k_means, tf_idf
from jaxcount.partitions.label_vectors import renumbered

_MOST_CLUSTERS = 128
_K_MEANS_ROUNDS = 8
_POWER_ITERATIONS = 16
_NUM_COMPONENTS = 3
_MOST_COMPONENTS = 48
_COLUMN_SHARE = 0.25
_ABOVE_NOISE = 2.0  # a component's variance, over that of the last one
_NUM_NEIGHBOURS = 16
_NUM_RELATED = 12  # of those neighbours. The others are any rows.


def first_betas(row_model: RowModel, matrix: sparse.csr_array) -> np.ndarray:
    """Starting values of the βs, on the scale of the counts that each level will hold."""
    num_rows, num_words = matrix.shape
    cluster_beta = row_model.amounts(matrix).sum() * 20 / num_rows
    document_beta = matrix.data.sum() * 3 / num_rows
    return np.clip([num_words, cluster_beta, document_beta], 1, BETA_RANGE[1] / 100)


def _k_means(rows: sparse.csr_array, centres: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return renumbered(k_means(rows, centres, _K_MEANS_ROUNDS, rng))


def first_labels(matrix: sparse.csr_array, rng: np.random.Generator) -> np.ndarray:
    """A starting partition, from k-means on tf-idf with √rows centres.

    Seating rows one by one instead would end in one cluster or in hundreds, by the first βs.
    """
    rows = tf_idf(matrix)
    num_rows = matrix.shape[0]
    num_centres = min(isqrt(num_rows - 1) + 1, _MOST_CLUSTERS)
    chosen = rng.permutation(num_rows)[:num_centres]
    return _k_means(rows, rows[chosen].toarray().T, rng)


def _components(
    rows: sparse.csr_array, lengths: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """The rows' scores on their leading principal components, from two power iterations.

    A trend with the rows' lengths is left out, since a row's length says nothing about its cluster.
    """
    num_rows = rows.shape[0]
    covariates = np.column_stack([np.ones(num_rows), np.log(lengths)])
    trends = orth(covariates).astype(np.float32)

    def residuals(scores: np.ndarray) -> np.ndarray:
        return scores - trends @ (trends.T @ scores)

    number = min(_MOST_COMPONENTS, max(num_rows // 2, 1))
    basis = rng.standard_normal((num_rows, number), np.float32)
    for _ in range(2):
        basis = np.linalg.qr(residuals(rows @ (rows.T @ residuals(basis)))).Q
    loadings = rows.T @ residuals(basis)
    variances, rotation = np.linalg.eigh(loadings.T @ loadings)
    return basis @ rotation * np.sqrt(variances.clip(0))


def labels_of_long_rows(matrix: sparse.csr_array, rng: np.random.Generator) -> np.ndarray:
    """A starting partition for a run that is too brief to mend a poor one.

    Among thousands of columns, k-means leaves most rows where they began, so it works on principal
    components. Each chain takes its own sample of the columns, or all would fit the same noise.
    """
    num_rows, num_words = matrix.shape
    lengths = matrix.sum(1).clip(1)
    rows = matrix[:, np.flatnonzero(rng.random(num_words) < _COLUMN_SHARE)].astype(np.float32)
    scales = (np.median(lengths) / lengths).astype(np.float32)
    rows.data = np.log1p(rows.data * scales[row_indices_of(rows.indptr)])
    scores = _components(rows, lengths, rng).astype(float)

    # Many small groups show as many strong components, and need more centres.
    variances = scores.var(0)
    num_strong = int((variances > _ABOVE_NOISE * variances.min()).sum())
    num_centres = min(max(isqrt(num_rows // 2), num_strong) + 1, num_rows, _MOST_CLUSTERS)
    centres, _ = kmeans_plusplus(scores, num_centres, random_state=rng.integers(2**32))
    for _ in range(_K_MEANS_ROUNDS):
        labels = renumbered((2 * scores @ centres.T - (centres**2).sum(1)).argmax(1))
        members = np.eye(labels.max() + 1)[labels]
        centres = members.T @ scores / members.sum(0)[:, None]
    return labels


def bisections(matrix: sparse.csr_array, rng: np.random.Generator) -> list[np.ndarray]:
    """Ways to split the rows in two, each as a label of 0 or 1 for every row.

    The sign of each leading principal component gives one, and k-means from there gives another.
    """
    rows = tf_idf(matrix)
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
