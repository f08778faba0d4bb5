"""A count matrix that keeps its names and labels."""

from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np
import pandas as pd
from scipy import sparse

from jaxcount.counts.containers import taken_apart
from jaxcount.counts.validation import checked_matrix


@dataclass(frozen=True, init=False, repr=False, eq=False)
class Counts:
    """Whole-number counts, samples × features, with what is known about each axis.

    Estimators match the columns of a ``Counts`` by name. Indexing selects rows and keeps
    everything else, so it works in scikit-learn's cross-validation.

    Args:
        matrix: a dense or sparse matrix; a pandas, polars or Arrow table, which names its columns;
            or an AnnData, which brings its ``X``, its names and its annotations.
        row_names: one name for each row.
        column_names: one name for each column, all different.
        labels: one class label for each row.
        row_data: a DataFrame about the samples. It is joined by its index if the rows have names,
            and by position otherwise.
        column_data: the same about the features, such as their taxonomy.

    Examples:
        >>> counts = Counts([[2, 0], [1, 3]], column_names=["oak", "elm"], labels=["dry", "wet"])
        >>> counts[[1]]
        Counts(1 row × 2 columns, total 4, 1 class)
    """

    matrix: sparse.csr_array
    row_names: pd.Index | None
    column_names: pd.Index | None
    labels: np.ndarray | None
    row_data: pd.DataFrame | None
    column_data: pd.DataFrame | None

    def __init__(
        self,
        matrix: Any,
        *,
        row_names: Any = None,
        column_names: Any = None,
        labels: Any = None,
        row_data: pd.DataFrame | None = None,
        column_data: pd.DataFrame | None = None,
    ) -> None:
        parts = taken_apart(matrix)
        given = row_names, column_names, row_data, column_data
        if row_names is not None and parts.row_data is not None:
            parts = parts._replace(row_data=parts.row_data.set_axis(row_names))
        if column_names is not None and parts.column_data is not None:
            parts = parts._replace(column_data=parts.column_data.set_axis(column_names))
        matrix, row_names, column_names, row_data, column_data = (
            own if value is None else value
            for own, value in zip(parts, (None, *given), strict=True)
        )
        rows, columns = (None if n is None else pd.Index(n) for n in (row_names, column_names))
        matrix = checked_matrix(matrix, row_names=rows, column_names=columns)
        if columns is not None and not columns.is_unique:
            repeated = columns[columns.duplicated()].tolist()[0]
            raise ValueError(f"The column name {repeated!r} appears more than once.")
        row_data = _joined("row", row_data, rows, matrix.shape[0])
        column_data = _joined("column", column_data, columns, matrix.shape[1])
        labels = None if labels is None else np.asarray(labels)
        if labels is not None and len(labels) != matrix.shape[0]:
            raise ValueError(f"labels has {len(labels)} entries for {matrix.shape[0]} rows.")
        self.__dict__.update(matrix=matrix, row_names=rows, column_names=columns, labels=labels)
        self.__dict__.update(row_data=row_data, column_data=column_data)

    @property
    def shape(self) -> tuple[int, int]:
        return self.matrix.shape

    @property
    def ndim(self) -> int:
        return 2

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, key: Any) -> "Counts":
        if isinstance(key, tuple):
            # scikit-learn asks for rows as counts[rows, ...].
            key, *rest = key
            if any(part is not Ellipsis and repr(part) != repr(slice(None)) for part in rest):
                raise IndexError("Counts selects rows only. Index .matrix to select columns.")
        if isinstance(key, slice):
            rows = np.arange(*key.indices(len(self)))
        else:
            rows = np.atleast_1d(np.arange(len(self))[key])
        return Counts(
            self.matrix[rows],
            row_names=None if self.row_names is None else self.row_names[rows],
            column_names=self.column_names,
            labels=None if self.labels is None else self.labels[rows],
            row_data=None if self.row_data is None else self.row_data.iloc[rows],
            column_data=self.column_data,
        )

    def __array__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError(
            "Counts does not convert to an array, which would lose its column names. "
            "Use .matrix for the SciPy matrix."
        )

    def __repr__(self) -> str:
        return f"Counts({describe(self)})"


def _joined(
    axis: str, about: pd.DataFrame | None, names: pd.Index | None, size: int
) -> pd.DataFrame | None:
    if about is None or (len(about) == size and (names is None or about.index.equals(names))):
        return about
    if names is None:
        raise ValueError(f"{axis}_data has {len(about)} entries for {size} {axis}s.")
    if not about.index.is_unique:
        repeated = about.index[about.index.duplicated()].tolist()[0]
        raise ValueError(f"{axis}_data has more than one entry for the {axis} {repeated!r}.")
    if missing := names[~names.isin(about.index)].tolist():
        raise ValueError(f"{axis}_data has no entry for the {axis} {missing[0]!r}.")
    return about.loc[names]


def describe(counts: Counts) -> str:
    """The shape, the total and the number of classes, in words."""

    def quantity(number: int, one: str, many: str) -> str:
        return f"{number:,} {one if number == 1 else many}"

    rows, columns = counts.shape
    text = f"{quantity(rows, 'row', 'rows')} × {quantity(columns, 'column', 'columns')}"
    text += f", total {counts.matrix.data.sum():,}"
    if counts.labels is not None:
        codes, classes = pd.factorize(counts.labels.ravel())
        text += f", {quantity(len(classes), 'class', 'classes')}"
        if missing := int((codes < 0).sum()):
            text += f", {quantity(missing, 'row', 'rows')} without a label"
    return text
