"""The scikit-learn classifiers that `classify` can run beside its own."""

import numpy as np
from scipy import sparse
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.naive_bayes import MultinomialNB
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC

from jaxcount.counts.matching import align, places_among
from jaxcount.counts.table import Counts

TITLES = {"multinomial_nb": "Multinomial naive Bayes", "linear_svm": "Linear SVM on tf-idf"}


def baseline_predictions(train: Counts, test: Counts) -> dict[str, np.ndarray]:
    """Their vocabulary is closed, so they see only the features that training has."""
    assert train.labels is not None
    assert train.column_names is not None
    assert test.column_names is not None
    classes, numbers = np.unique(train.labels, return_inverse=True)
    used = np.unique(train.matrix.indices)
    if len(classes) == 1 or not len(used):  # which the SVM refuses
        return dict.fromkeys(TITLES, classes[np.full(len(test), np.bincount(numbers).argmax())])
    seen = _within(train.matrix, used)
    unseen = _within(align(test.matrix, test.column_names, train.column_names), used)
    svm = make_pipeline(TfidfTransformer(sublinear_tf=True), LinearSVC(random_state=0))
    return {
        name: classes[model.fit(seen, numbers).predict(unseen)]
        for name, model in zip(TITLES, (MultinomialNB(), svm), strict=True)
    }


def _within(matrix: sparse.csr_array, columns: np.ndarray) -> sparse.csr_array:
    arrays = matrix.data.astype(float), places_among(columns, matrix.indices), matrix.indptr
    kept = sparse.csr_array(arrays, (matrix.shape[0], len(columns) + 1))[:, :-1]
    # LinearSVC refuses 64-bit indices.
    kept.indices, kept.indptr = sparse.safely_cast_index_arrays(kept, np.int32)
    return kept
