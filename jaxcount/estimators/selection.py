"""Dropping features by how many rows have them."""

from collections.abc import Iterable
from dataclasses import replace
from numbers import Integral, Real
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from jaxcount.arguments import CountsLike, choose
from jaxcount.counts.containers import has_names
from jaxcount.counts.gene_ids import ids_of, named_by_id
from jaxcount.counts.matching import aligned, goes_by_position, positions_of, refuse_other_naming
from jaxcount.counts.overlap import without
from jaxcount.counts.prepared import as_counts
from jaxcount.counts.table import WIDEST_LISTED, Counts
from jaxcount.estimators.base import check_size

_HEADER_PREFIX = r"(?s).+:(?=\w)"
"""`ColumnCounter` puts a header and a colon before each word."""


def as_num_rows(name: str, value: object, total_rows: int) -> float:
    """A limit as a number of rows. An integer is that number, and a float is a share of all."""
    if isinstance(value, Real) and not isinstance(value, bool):
        limit = float(value)
        if isinstance(value, Integral) and limit >= 0:
            return limit
        if 0 <= limit <= 1:
            # Without the rounding, 0.07 of 100 rows would be a little more than 7.
            return round(limit * total_rows, 6)
    raise ValueError(f"{name} must be a number of rows, or a share from 0.0 to 1.0, not {value!r}.")


def bare_words(names: pd.Index) -> pd.Index:
    """The names without any header, in the form in which stop words are compared."""
    return names.astype(str).str.replace(_HEADER_PREFIX, "", regex=True).str.casefold()


def stop_word_columns(names: pd.Index | None, words: str | Iterable[str] | None) -> np.ndarray:
    """The positions of the stop words among the names."""
    if words is None or (names is not None and names.empty):
        return np.zeros(0, int)
    if names is None or names.inferred_type == "integer":
        raise ValueError("Stop words need columns that are words, and these are numbers.")
    if isinstance(words, str):
        words = choose("stop_words", words, {"english": ENGLISH_STOP_WORDS})
    return np.flatnonzero(bare_words(names).isin([word.casefold() for word in words]))


class FeatureFilter(TransformerMixin, BaseEstimator, auto_wrap_output_keys=None):  # type: ignore[call-arg]
    """Drops the features that too few or too many training rows have, and keeps the names.

    Input with names gives `Counts`, and is matched by name. A plain matrix gives a sparse one.
    No training row has a new feature, so one passes only if ``min_df`` is 0.

    Args:
        min_df: the fewest rows that must have a feature: a number, or a share as a float.
        max_df: the most rows that may have it, likewise.
        stop_words: ``"english"``, or a list of names to drop, in any case.
        layer: the one to use, if the input is an AnnData.

    Attributes:
        kept_: the names or positions of the features that training had and that pass.
        dropped_: those that it had and that do not.
        n_features_in_: the width of the training matrix.
        column_names_: its column names, or None.
        column_ids_: their gene IDs, or None.

    Examples:
        >>> counts = pd.DataFrame({"the": [2, 1, 3], "oak": [1, 4, 0], "yew": [0, 0, 1]})
        >>> FeatureFilter(min_df=2, max_df=0.9).fit_transform(counts).column_names.tolist()
        ['oak']
    """

    column_ids_: pd.Series | None = None

    def __init__(
        self,
        *,
        min_df: float = 0,
        max_df: float = 1.0,
        stop_words: str | Iterable[str] | None = None,
        layer: str | None = None,
    ) -> None:
        self.min_df = min_df
        self.max_df = max_df
        self.stop_words = stop_words
        self.layer = layer

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.positive_only = True
        # This tag is scikit-learn's way to ask for whole numbers.
        tags.input_tags.categorical = True
        tags.transformer_tags.preserves_dtype = []
        return tags

    def set_output(self, *, transform: str | None = None) -> Self:
        """Do nothing, since `Counts` has names. It lets a pipeline set its last step's output."""
        return self

    def fit(self, X: CountsLike, y: object = None) -> Self:
        """Count the rows that have each feature."""
        counts = as_counts(X, self.layer)
        check_size(counts)
        least_rows = as_num_rows("min_df", self.min_df, len(counts))
        most_rows = as_num_rows("max_df", self.max_df, len(counts))
        columns, num_rows = np.unique(counts.matrix.indices, return_counts=True)
        passes = (least_rows <= num_rows) & (num_rows <= most_rows)
        passes &= ~np.isin(columns, stop_word_columns(counts.column_names, self.stop_words))
        if not passes.any():
            raise ValueError(
                f"No feature is left with min_df={self.min_df} and max_df={self.max_df}, among "
                f"{len(counts):,} rows. An integer is a number of rows, and a float is a share."
            )
        self.n_features_in_ = counts.shape[1]
        self.column_names_ = counts.column_names
        self.column_ids_ = ids_of(counts)
        names = self._training_names
        self.kept_ = names.take(columns[passes])
        self.dropped_ = names.take(columns[~passes])
        return self

    @property
    def _training_names(self) -> pd.Index:
        """The names of the training columns, or their positions if they had no names."""
        if self.column_names_ is None:
            return pd.RangeIndex(self.n_features_in_)
        return self.column_names_

    def _passing(self, names: pd.Index) -> np.ndarray:
        """The positions among these names of the features that pass, in rising order."""
        if self.min_df:
            positions = positions_of(self.kept_, names)
            return np.sort(positions[positions >= 0])
        # Without a minimum, a feature that training never had passes too, unless it is a stop word.
        dropped = positions_of(self.dropped_, names)
        stop_words = stop_word_columns(names, self.stop_words)
        return np.setdiff1d(np.arange(len(names)), np.append(dropped, stop_words))

    def _names_to_match(self, counts: Counts) -> pd.Index:
        """What the columns of new rows are called, after a check that they suit the training's."""
        names = counts.column_names
        if goes_by_position(names, self.column_names_):
            # This call only checks the matrix, such as that it has the width of training.
            aligned(counts.matrix, names, self.column_names_, self.n_features_in_, "FeatureFilter")
            return self._training_names
        refuse_other_naming(names, self.column_names_)
        assert names is not None
        return names

    def transform(self, X: CountsLike) -> Counts | sparse.csr_array:
        """The columns of X that pass, in its order."""
        check_is_fitted(self)
        counts = named_by_id(as_counts(X, self.layer), self.column_names_, self.column_ids_)
        names = self._names_to_match(counts)
        is_hashed = len(names) > WIDEST_LISTED and names.inferred_type == "integer"
        if is_hashed and not self.min_df:
            # The features that pass are too many to list, so those that fail are only emptied.
            is_dropped = np.isin(counts.matrix.indices, positions_of(self.dropped_, names))
            result = replace(counts, matrix=without(counts.matrix, is_dropped))
        else:
            result = counts[:, self._passing(names)]
        return result if isinstance(X, Counts) or has_names(X) else result.matrix

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> np.ndarray:
        """The names of the training columns that pass. An earlier step may supply them."""
        check_is_fitted(self)
        names = self._training_names
        if input_features is not None:
            shown_names = np.asarray(input_features, object)
        elif self.column_names_ is not None:
            shown_names = np.asarray(names, object)
        else:
            shown_names = np.asarray(names.map("x{}".format), object)
        if len(shown_names) != len(names):
            raise ValueError(
                f"input_features should have length equal to the {len(names):,} columns."
            )
        return shown_names[self._passing(names)]
