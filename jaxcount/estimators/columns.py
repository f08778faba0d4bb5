"""From a table of texts, categories and counts to one set of named counts."""

from collections.abc import Sequence
from typing import Self

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags

from jaxcount.arguments import listed
from jaxcount.counts.containers import as_pandas, is_frame
from jaxcount.counts.matching import TOKENS
from jaxcount.counts.table import Counts
from jaxcount.estimators.text import TextCounter

Headers = str | Sequence[str]


def _indicators(column: pd.Series) -> Counts:
    """A feature for each category of the column, in sorted order, and a count of 1 in its rows."""
    value_numbers, values = pd.factorize(column)

    # Different values may have the same name, and then share a feature.
    value_names = np.array([_category_name(value) for value in values.tolist()], object)
    value_features, names = pd.factorize(value_names, sort=True)

    # `factorize` gives −1 for a missing value, and this index finds the −1 that is appended.
    features = np.append(value_features, -1)[value_numbers]
    rows = np.flatnonzero(features >= 0)
    ones = np.ones(len(rows), int)
    matrix = sparse.csr_array((ones, (rows, features[rows])), (len(column), len(names)))
    return Counts(matrix, column_names=pd.Index(names, object))


def _category_name(value: object) -> str | None:
    """The value as text, or None if that is empty."""
    # A gap in a column turns its integers into floats, which must not rename their features.
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return str(value) or None


class ColumnCounter(TransformerMixin, BaseEstimator):
    """Joins a table's texts with its other columns, and keeps no vocabulary.

    It does the job of scikit-learn's ``ColumnTransformer``, which needs fixed columns. A word or a
    category that training never saw is a new feature. Columns that are not listed are left out,
    and an empty text or category adds nothing.

    Args:
        texts: the header of a column of texts, or several. A word becomes ``"header:word"``.
        categories: those whose values each count once, as ``"header=value"``.
        counts: those that already hold counts, which keep their headers.
        counter: what counts the tokens. By default, ``TextCounter()``.

    Examples:
        >>> mail = pd.DataFrame({"body": ["Win now"], "sender": ["ads"], "links": [3]})
        >>> counter = ColumnCounter("body", categories="sender", counts="links")
        >>> counter.transform(mail).column_names.tolist()
        ['body:now', 'body:win', 'sender=ads', 'links']
    """

    def __init__(
        self,
        texts: Headers = (),
        *,
        categories: Headers = (),
        counts: Headers = (),
        counter: TextCounter | None = None,
    ) -> None:
        self.texts = texts
        self.categories = categories
        self.counts = counts
        self.counter = counter

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.requires_fit = False
        tags.input_tags.string = True
        return tags

    def fit(self, X: object = None, y: object = None) -> Self:
        """There is nothing to learn."""
        return self

    def set_output(self, *, transform: str | None = None) -> Self:
        """Do nothing, since `Counts` has names. It lets a pipeline set its last step's output."""
        return self

    def transform(self, X: object) -> Counts:
        """Rows × features, from a pandas, polars or Arrow table."""
        if not is_frame(X):
            raise ValueError(f"Expected a data frame, but got a {type(X).__name__}.")
        frame = as_pandas(X)
        # Only a pandas table, which needs no conversion, has an index of its own.
        row_names = frame.index if isinstance(X, pd.DataFrame) else None
        texts = listed(self.texts)
        categories = listed(self.categories)
        counts = listed(self.counts)
        headers = [*texts, *categories, *counts]
        if not headers:
            raise ValueError("Give the headers of some texts, categories or counts.")
        for header in headers:
            if header not in frame:
                raise ValueError(f"There is no column {header!r}. They begin {list(frame)[:8]}.")

        # Each part is some counts, with the prefix for the names of their features.
        counter = TextCounter() if self.counter is None else self.counter
        parts = []
        for header in texts:
            without_gaps = frame[header].astype(object).where(frame[header].notna(), "")
            parts.append((f"{header}:", counter.transform(without_gaps)))
        for header in categories:
            parts.append((f"{header}=", _indicators(frame[header])))
        if counts:
            parts.append(("", Counts(frame[counts])))

        names = []
        for prefix, part in parts:
            assert part.column_names is not None
            names += [f"{prefix}{name}" for name in part.column_names]
        return Counts(
            sparse.hstack([part.matrix for _, part in parts], "csr"),
            row_names=row_names,
            column_names=pd.Index(names, object, name=TOKENS),
        )
