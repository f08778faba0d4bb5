"""From a table of texts, categories and counts to one set of named counts."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import BaseEstimator, TransformerMixin

from jaxcount.arguments import listed
from jaxcount.counts.containers import as_pandas, is_frame
from jaxcount.counts.matching import TOKENS
from jaxcount.counts.table import Counts
from jaxcount.estimators.text import TextCounter

Headers = str | Sequence[str]


def _indicators(column: pd.Series) -> Counts:
    codes, values = pd.factorize(column)
    # A gap turns integers into floats, and must not rename their features.
    texts = [str(int(x) if isinstance(x, float) and x.is_integer() else x) for x in values.tolist()]
    numbers, names = pd.factorize(np.array([text or None for text in texts], object), sort=True)
    codes = np.append(numbers, -1)[codes]
    rows = np.flatnonzero(codes >= 0)
    matrix = sparse.csr_array(
        (np.ones(len(rows), int), (rows, codes[rows])), (len(column), len(names))
    )
    return Counts(matrix, column_names=pd.Index(names, object))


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

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.requires_fit = False
        tags.input_tags.string = True
        return tags

    def fit(self, X: Any = None, y: Any = None) -> Self:
        """There is nothing to learn."""
        return self

    def set_output(self, *, transform: str | None = None) -> Self:
        """Change nothing, since `Counts` has names. A pipeline can then set its last step's."""
        return self

    def transform(self, X: Any) -> Counts:
        """Rows × features, from a pandas, polars or Arrow table."""
        if not is_frame(X):
            raise ValueError(f"Expected a data frame, but got a {type(X).__name__}.")
        frame = as_pandas(X)
        counter = self.counter or TextCounter()
        texts, categories, counts = map(listed, (self.texts, self.categories, self.counts))
        headers = [*texts, *categories, *counts]
        if not headers:
            raise ValueError("Give the headers of some texts, categories or counts.")
        missing = [header for header in headers if header not in frame]
        if missing:
            raise ValueError(f"There is no column {missing[0]!r}. They begin {list(frame)[:8]}.")
        parts = [
            (f"{x}:", counter.transform(frame[x].astype(object).where(frame[x].notna(), "")))
            for x in texts
        ]
        parts += [(f"{x}=", _indicators(frame[x])) for x in categories]
        parts += [("", Counts(frame[counts]))] if counts else []
        names = [f"{prefix}{name}" for prefix, part in parts for name in part.column_names]  # type: ignore[union-attr]
        return Counts(
            sparse.hstack([part.matrix for _, part in parts], "csr"),
            row_names=frame.index if frame is X else None,
            column_names=pd.Index(names, object, name=TOKENS),
        )
