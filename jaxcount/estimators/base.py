"""What every estimator of count rows shares: its input, and matching columns by name."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from jaxcount.arguments import CountsLike
from jaxcount.counts.features import descriptions_of, named
from jaxcount.counts.gene_ids import ids_of, named_by_id
from jaxcount.counts.matching import (
    align,
    aligned,
    extended,
    goes_by_position,
    refuse_other_naming,
)
from jaxcount.counts.overlap import SeenFeatures
from jaxcount.counts.prepared import as_counts
from jaxcount.counts.table import Counts


class CountEstimator(BaseEstimator):
    """The base of the estimators whose rows are counts, with columns that may have names.

    A subclass has a ``layer`` option. Its ``fit`` calls `_note_features` and sets ``_seen``. It
    then prepares new rows for scoring by ``self._aligned(self._counts(X))``.
    """

    layer: str | None
    n_features_in_: int
    column_names_: pd.Index | None
    column_ids_: pd.Series | None = None
    descriptions_: pd.Series | None = None
    _seen: SeenFeatures

    # A command sets these to its `TextCounter` and its `FeatureFilter`, so that its saved model
    # treats new rows as it did those of training.
    text_counter_: Any = None
    feature_filter_: Any = None

    # The names of the training rows, which a saved model does not keep.
    _row_names: pd.Index | None = None

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.positive_only = True
        # This tag is scikit-learn's way to ask for whole numbers.
        tags.input_tags.categorical = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "n_features_in_")

    @property
    def feature_names_in_(self) -> np.ndarray:
        """The names of the training columns, as scikit-learn lists them."""
        if self.column_names_ is None or self.column_names_.inferred_type != "string":
            raise AttributeError("feature_names_in_ needs column names that are all strings.")
        return self.column_names_.to_numpy(object)

    def _counts(self, X: CountsLike) -> Counts:
        """New rows as `Counts`: read from the model's layer, and passed through its filter, if any.

        A column that has the gene ID of a training column gets that column's name.
        """
        counts = as_counts(X, self.layer)
        if self.feature_filter_ is not None:
            counts = self.feature_filter_.transform(counts)
        # Before the first `partial_fit`, there are no training columns yet.
        if not self.__sklearn_is_fitted__():
            return counts
        return named_by_id(counts, self.column_names_, self.column_ids_)

    def _note_features(self, counts: Counts) -> None:
        """Record the features of a fresh fit, and forget how earlier rows were prepared."""
        self.n_features_in_ = counts.shape[1]
        self.column_names_ = counts.column_names
        self.descriptions_ = descriptions_of(counts.column_names, counts.column_data)
        self.column_ids_ = ids_of(counts)
        self._row_names = counts.row_names
        self.__dict__.pop("text_counter_", None)
        self.__dict__.pop("feature_filter_", None)

    def _with_earlier_columns(self, counts: Counts) -> tuple[sparse.csr_array, pd.Index | None]:
        """A later batch's matrix with the known columns first, and the names of all its columns."""
        if goes_by_position(counts.column_names, self.column_names_):
            return self._matched(counts), self.column_names_
        refuse_other_naming(counts.column_names, self.column_names_)
        column_names = extended(self.column_names_, counts.column_names)
        matrix = align(counts.matrix, counts.column_names, column_names)
        return matrix.sorted_indices(), column_names

    def _note_further_features(self, counts: Counts) -> None:
        """Add what a later batch says about its features."""
        descriptions = descriptions_of(counts.column_names, counts.column_data)
        self.descriptions_ = _joined(self.descriptions_, descriptions)
        self.column_ids_ = _joined(self.column_ids_, ids_of(counts))

    def _named(self, columns: np.ndarray, names: object = None) -> np.ndarray:
        """The names to show for these training columns. ``names`` is the user's choice of them."""
        return named(columns, self.column_names_, self.n_features_in_, names)

    def _matched(self, counts: Counts, argument: str = "X") -> sparse.csr_array:
        """The matrix with the training columns first, and then any others."""
        return aligned(
            counts.matrix,
            counts.column_names,
            self.column_names_,
            self.n_features_in_,
            type(self).__name__,
            argument=argument,
        )

    def _aligned(self, counts: Counts) -> sparse.csr_array:
        """`_matched` for rows that are to be scored, with a warning if they overlap too little."""
        matrix = self._matched(counts)
        self._seen.warn_of_small_overlap(counts, matrix, self.column_names_)
        return matrix

    def overlap(self, X: CountsLike) -> pd.Series:
        """How much of X the model knows, as shares from 0 to 1.

        Returns:
            ``known_features``, the share of the features with a count in X that training saw;
            ``known_counts``, the share of X's counts that they hold; ``expected_known_counts``, the
            same for training rows that are left out in turn; and ``training_covered``, the share of
            training's non-zeros in the columns that X has.
        """
        check_is_fitted(self)
        counts = self._counts(X)
        return self._seen.report(counts, self._matched(counts), self.column_names_)


def _joined(earlier: pd.Series | None, later: pd.Series | None) -> pd.Series | None:
    """What two batches say of their features, by name. Where both do, the earlier one wins."""
    if later is None:
        return earlier
    both = pd.concat([earlier, later])
    return both[~both.index.duplicated()]


def check_size(counts: Counts, *, needs_features: bool = True) -> None:
    """Refuse a matrix with no rows or no columns, in the words that scikit-learn looks for."""
    problem = f"(shape={counts.shape}) while a minimum of 1 is required."
    if not len(counts):
        raise ValueError(f"X has 0 sample(s) {problem}")
    if needs_features and not counts.shape[1]:
        raise ValueError(
            f"X has 0 feature(s) {problem} If these are texts, none of them has a token."
        )


def check_tokens(matrix: sparse.csr_array, argument: str = "X") -> None:
    if not matrix.nnz:
        raise ValueError(f"{argument} has no tokens: every count is 0.")
