"""Rough groups of similar rows, from which the topics and the clusters start."""

import numpy as np
from scipy import sparse
from sklearn.feature_extraction.text import TfidfTransformer


def tf_idf(matrix: sparse.csr_array) -> sparse.csr_array:
    """Rows of unit length, in float32."""
    counts = matrix.astype(np.float32)
    counts.eliminate_zeros()  # A stored zero has no logarithm.
    return TfidfTransformer(sublinear_tf=True).fit_transform(counts)


def sums_by_group(rows: sparse.csr_array, groups: np.ndarray, num_groups: int) -> np.ndarray:
    """Columns × groups. A group with no row has zeros."""
    members = sparse.eye_array(num_groups, dtype=np.float32, format="csr")[groups]
    return (members.T @ rows).toarray().T


def k_means(
    rows: sparse.csr_array, centres: np.ndarray, num_rounds: int, rng: np.random.Generator
) -> np.ndarray:
    """Each row's group after some rounds of spherical k-means. ``centres`` is columns × groups."""
    num_groups = centres.shape[1]
    for _ in range(num_rounds):
        # A little noise breaks ties, as for a row that shares no column with any centre.
        noise = 1e-9 * rng.random((rows.shape[0], num_groups), np.float32)
        groups = (rows @ centres + noise).argmax(1)
        centres = sums_by_group(rows, groups, num_groups)
        centres /= np.linalg.norm(centres, axis=0) + 1e-9
    return groups
