"""The table that `NaiveBayes.explain` returns."""

from typing import Any

import numpy as np
import pandas as pd

from jaxcount.counts.entries import row_indices_of
from jaxcount.counts.features import named
from jaxcount.counts.padding import positions_within
from jaxcount.counts.table import Counts

BASELINE = "(baseline)"
OTHERS = "(other features)"


def explanation(
    counts: Counts,
    labels: np.ndarray,
    contributions: np.ndarray,
    totals: np.ndarray,
    top: int | None,
    names: dict[str, Any],
) -> pd.DataFrame:
    """The table of `NaiveBayes.explain`.

    ``contributions`` has one value for each non-zero, and ``totals`` one for each row.

    ``names`` says what to call the features in the columns ``feature`` and ``description``.
    """
    matrix = counts.matrix
    num_rows = len(counts)
    row_indices = row_indices_of(matrix.indptr)
    sizes = np.diff(matrix.indptr)
    order = np.lexsort((-np.abs(contributions), row_indices))
    listed = positions_within(sizes) < (matrix.nnz if top is None else top)
    shown = order[listed]
    hidden = order[~listed]
    cut = np.unique(row_indices[hidden])

    def lines(values: np.ndarray, baselines: np.ndarray) -> np.ndarray:
        others = np.bincount(row_indices[hidden], values[hidden], num_rows)[cut]
        return np.concatenate([values[shown], others, baselines])

    def features(choice: Any) -> np.ndarray:
        found = named(matrix.indices[shown], counts.column_names, counts.shape[1], choice)
        return np.append(found.astype(object), [OTHERS] * len(cut) + [BASELINE] * num_rows)

    rows = np.concatenate([row_indices[shown], cut, np.arange(num_rows)])
    table = {
        "row": rows if counts.row_names is None else counts.row_names[rows].to_numpy(),
        "label": labels[rows],
        "feature": features(names["feature"]),
        "count": lines(matrix.data, np.zeros(num_rows)).astype(np.int64),
        "contribution": lines(
            contributions, totals - np.bincount(row_indices, contributions, num_rows)
        ),
    }
    descriptions = names["description"]
    if descriptions is not None:
        own = pd.Series(table["feature"] if names["feature"] is None else features(None))
        table["description"] = own.map(descriptions).where(own.isin(descriptions.index), own)
    return pd.DataFrame(table).iloc[np.argsort(rows, kind="stable")].reset_index(drop=True)
