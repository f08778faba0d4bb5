"""What every estimator of count rows shares: its input, and matching columns by name."""

import warnings
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import BaseEstimator

from jaxcount.counts.matching import align
from jaxcount.counts.table import Counts


class CountEstimator(BaseEstimator):
    n_features_in_: int
    column_names_: pd.Index | None

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.positive_only = True
        # This tag is scikit-learn's way to ask for whole numbers.
        tags.input_tags.categorical = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "n_features_in_")

    @property
    def feature_names_in_(self) -> np.ndarray:
        if self.column_names_ is None or self.column_names_.inferred_type != "string":
            raise AttributeError("feature_names_in_ needs column names that are all strings.")
        return self.column_names_.to_numpy(object)

    def _aligned(self, counts: Counts) -> sparse.csr_array:
        return aligned(counts, self.column_names_, self.n_features_in_, type(self).__name__)


def aligned(
    counts: Counts, known: pd.Index | None, width: int, model: str, name: str = "X"
) -> sparse.csr_array:
    """The matrix with the training columns first, and then any others."""
    names = counts.column_names
    if known is None:
        if counts.shape[1] != width:
            raise ValueError(
                f"{name} has {counts.shape[1]} features, but {model} is expecting "
                f"{width} features as input. Only named columns may vary."
            )
        if names is not None and not names.equals(pd.RangeIndex(len(names))):
            message = f"{model} was fitted without column names, so these go by position."
            warnings.warn(message, UserWarning, stacklevel=5)
        return counts.matrix
    if names is None:
        raise ValueError(
            f"{model} was fitted on named columns, but {name} has no names. "
            f"Pass a DataFrame, or Counts({name}, column_names=model.column_names_)."
        )
    matrix = align(counts.matrix, names, known)
    if len(names) and matrix.shape[1] == len(known) + len(names):
        message = (
            f"No column name matches those of training, such as {known[:3].tolist()}: "
            f"{name} has {names[:3].tolist()}. Every feature counts as unseen."
        )
        warnings.warn(message, UserWarning, stacklevel=5)
    return matrix


def check_size(counts: Counts, *, needs_features: bool = True) -> None:
    for size, axis in ((len(counts), "sample"), (counts.shape[1] or not needs_features, "feature")):
        if not size:
            hint = " If these are texts, none of them has a token." if len(counts) else ""
            raise ValueError(
                f"X has 0 {axis}(s) (shape={counts.shape}) while a minimum of 1 is required.{hint}"
            )
