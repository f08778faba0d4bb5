"""The table that `NaiveBayes.explain` returns."""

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
    contributions: np.ndarray,
    *,
    labels: np.ndarray,
    totals: np.ndarray,
    top: int | None,
    names: object,
    descriptions: pd.Series | None,
) -> pd.DataFrame:
    """For each row of counts: its largest contributions, the sum of the others, and its baseline.

    Args:
        contributions: a value for each non-zero of ``counts``.
        labels, totals: for each row, the class that is explained, and what its values add up to.
        top, names: as in `NaiveBayes.explain`.
        descriptions: a text for each of some of the features, by name.
    """
    matrix = counts.matrix
    num_rows = len(counts)
    row_indices = row_indices_of(matrix.indptr)

    # Each row's entries are sorted by the size of their contribution, and the first few are shown.
    order = np.lexsort((-np.abs(contributions), row_indices))
    ranks = positions_within(np.diff(matrix.indptr))
    is_shown = ranks < (matrix.nnz if top is None else top)
    shown = order[is_shown]
    hidden = order[~is_shown]
    rows_with_hidden = np.unique(row_indices[hidden])

    # Each column is built from three blocks: the entries shown, the sums of the hidden ones, and
    # the baselines. A stable sort by row then interleaves the blocks.
    rows = np.concatenate([row_indices[shown], rows_with_hidden, np.arange(num_rows)])

    def column_of_values(by_entry: np.ndarray, baselines: np.ndarray) -> np.ndarray:
        hidden_sums = np.bincount(row_indices[hidden], by_entry[hidden], num_rows)
        return np.concatenate([by_entry[shown], hidden_sums[rows_with_hidden], baselines])

    def column_of_names(choice: object) -> np.ndarray:
        features = named(matrix.indices[shown], counts.column_names, counts.shape[1], choice)
        placeholders = [OTHERS] * len(rows_with_hidden) + [BASELINE] * num_rows
        return np.append(features.astype(object), placeholders)

    baselines = totals - np.bincount(row_indices, contributions, num_rows)
    table = {
        "row": rows if counts.row_names is None else counts.row_names[rows].to_numpy(),
        "label": labels[rows],
        "feature": column_of_names(names),
        "count": column_of_values(matrix.data, np.zeros(num_rows)).astype(np.int64),
        "contribution": column_of_values(contributions, baselines),
    }
    if descriptions is not None:
        # Descriptions go by the columns' own names, and a feature without one repeats that name.
        column_names = pd.Series(table["feature"] if names is None else column_of_names(None))
        is_described = column_names.isin(descriptions.index)
        table["description"] = column_names.map(descriptions).where(is_described, column_names)
    return pd.DataFrame(table).iloc[np.argsort(rows, kind="stable")].reset_index(drop=True)
