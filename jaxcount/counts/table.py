"""A count matrix that keeps its names and labels."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from difflib import SequenceMatcher
from typing import Any, ClassVar, NoReturn

import numpy as np
import pandas as pd
from jax import Array
from scipy import sparse

from jaxcount.counts.alignment import for_each_row
from jaxcount.counts.containers import is_anndata, layers_of, taken_apart
from jaxcount.counts.entries import traced_rows
from jaxcount.counts.features import UNASSIGNED, feature_groups
from jaxcount.counts.validation import checked_matrix, is_traced

WIDEST_LISTED = 2**24
"""Only hashed features pass this width, and nothing is stored for each of their columns."""


@dataclass(frozen=True, init=False, repr=False, eq=False)
class Counts:
    """Whole-number counts, samples × features, with what is known about each axis.

    Estimators match the columns of a ``Counts`` by name. Indexing selects rows, or rows and
    columns, by position, mask or name. It keeps everything else, so it works in scikit-learn's
    cross-validation. Traced positions, such as a NumPyro plate's subsample, give those rows as a
    JAX sparse matrix.

    Args:
        matrix: a dense or sparse matrix; a pandas, polars or Arrow table, which names its columns;
            or an AnnData or a BIOM table, which brings its names and its annotations.
        row_names: one name for each row, or the header of the column that holds them.
        column_names: one name for each column, all different.
        labels: one class label for each row, or a header of the table or of ``row_data``.
        row_data: a DataFrame about the samples. It is joined by its index if the rows have names,
            and by position otherwise.
        column_data: the same about the features, such as their taxonomy.
        layer: the one to take from an AnnData, or ``"raw"``. By default, ``X``.

    Attributes:
        notes: how `read_counts` understood the file, as the commands print it.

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
    notes: ClassVar[tuple[str, ...]] = ()

    def __init__(
        self,
        matrix: Any,
        *,
        row_names: Any = None,
        column_names: Any = None,
        labels: Any = None,
        row_data: pd.DataFrame | None = None,
        column_data: pd.DataFrame | None = None,
        layer: str | None = None,
    ) -> None:
        source = matrix
        parts = taken_apart(source, layer, [x for x in (row_names, labels) if isinstance(x, str)])
        if isinstance(row_names, str):
            row_names = pd.Index(column_of(parts.row_data, row_names, "row_names"))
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
        try:
            matrix = checked_matrix(matrix, row_names=rows, column_names=columns)
        except ValueError as error:
            if is_anndata(source) and (
                others := [x for x in layers_of(source) if x != (layer or "X")]
            ):
                raise ValueError(f"{error} Set layer to try one of {others}.") from None
            raise
        if columns is not None and not columns.is_unique:
            repeated = columns[columns.duplicated()].tolist()[0]
            raise ValueError(f"The column name {repeated!r} appears more than once.")
        row_data = _joined("row", row_data, rows, matrix.shape[0])
        column_data = _joined("column", column_data, columns, matrix.shape[1])
        if isinstance(labels, str):
            labels = column_of(row_data, labels, "labels")
        labels = None if labels is None else np.asarray(for_each_row("labels", labels, rows))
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
        if isinstance(key, Array) and is_traced(key):
            return traced_rows(self.matrix, key)  # type: ignore[return-value]
        # scikit-learn asks for rows as counts[rows, ...].
        row_key, *rest = key if isinstance(key, tuple) else (key,)
        if len(rest) > 1:
            raise IndexError(f"Counts has rows and columns, but got {len(rest) + 1} indices.")
        matrix = self.matrix
        parts = {x.name: getattr(self, x.name) for x in fields(self)[1:]}
        rows = _positions("row", row_key, self.row_names, len(self))
        if rows is not None:
            matrix = matrix[rows]
            parts |= {x: _taken(parts[x], rows) for x in ("row_names", "labels", "row_data")}
        columns = _positions("column", rest[0], self.column_names, self.shape[1]) if rest else None
        if columns is not None:
            matrix = _columns_of(matrix, columns)
            parts |= {x: _taken(parts[x], columns) for x in ("column_names", "column_data")}
        return Counts(matrix, **parts)

    def sum_columns(self, by: Any) -> "Counts":
        """One column for each group of features, such as a genus, in order of first appearance.

        Features without a group add up to ``"unassigned"``, so every row keeps its total. What
        ``column_data`` says alike of all the features in each group is kept.

        Args:
            by: a header of ``column_data``; a rank, from ``"kingdom"`` to ``"species"``, if that
                or the names hold a taxonomy; a group for each column; or a dict or Series from
                names to groups.

        Examples:
            >>> trees = Counts([[2, 1, 4]], column_names=["red oak", "elm", "cork oak"])
            >>> trees.sum_columns(["Quercus", "Ulmus", "Quercus"]).matrix.toarray().tolist()
            [[6, 1]]
        """
        name = by if isinstance(by, str) else None
        width = self.shape[1]
        if name is not None:
            by = feature_groups(self.column_names, self.column_data, name)
        elif isinstance(by, Mapping | pd.Series):
            names = pd.RangeIndex(width) if self.column_names is None else self.column_names
            if not names.isin(list(by.keys())).any():
                raise ValueError("No key of by names a column. To go by position, pass an array.")
            by = [by.get(column) for column in names]
        groups = np.array(by, object)
        if groups.shape != (width,):
            raise ValueError(f"by must give a group for each of the {width:,} columns.")
        groups[pd.isna(groups)] = ""
        groups[groups == ""] = UNASSIGNED
        codes, found = pd.factorize(groups)
        names = pd.Index(found.tolist(), name=name)
        about = None
        if self.column_data is not None:
            firsts = np.unique(codes, return_index=True)[1]
            cells = self.column_data.astype(str).to_numpy()
            alike = (cells == cells[firsts][codes]).all(0)
            about = self.column_data.iloc[firsts, alike].set_axis(names) if alike.any() else None
        arrays = self.matrix.data, codes[self.matrix.indices], self.matrix.indptr
        matrix = sparse.csr_array(arrays, (len(self), len(names)))
        return replace(self, matrix=matrix, column_names=names, column_data=about)

    def __array__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError(
            "Counts does not convert to an array, which would lose its column names. "
            "Use .matrix for the SciPy matrix."
        )

    def __repr__(self) -> str:
        return f"Counts({describe(self)})"


def column_of(about: pd.DataFrame | None, header: str, argument: str) -> pd.Series:
    if about is None or header not in about:
        known = [] if about is None else about.columns.tolist()
        if len(known) > 20:  # the closest names first
            known.sort(key=lambda x: -SequenceMatcher(None, str(x).lower(), header.lower()).ratio())
        others = f" Those include {known[:20]}." * bool(known)
        raise ValueError(f"{argument} is {header!r}, but no metadata column has that name.{others}")
    return about[header]


def _positions(axis: str, key: Any, names: pd.Index | None, size: int) -> np.ndarray | None:
    """The positions that a key selects, or None for all. An integer is always a position."""
    if isinstance(key, slice):
        return None if key == slice(None) else np.arange(*key.indices(size))
    if key is Ellipsis:
        return None
    keys = np.atleast_1d(key)
    if keys.ndim > 1:
        raise IndexError(f"The {axis}s must be selected by a list, not by shape {keys.shape}.")
    if keys.dtype == object:
        keys = np.array(keys.tolist())
    if keys.dtype.kind == "U":
        places = np.full(len(keys), -1) if names is None else names.get_indexer_for(keys)
        if (places < 0).any():
            missing = next(x for x in keys.tolist() if names is None or x not in names)
            raise KeyError(f"There is no {axis} named {missing!r}.")
        return places
    if keys.dtype == bool:
        if len(keys) != size:
            raise IndexError(f"The mask has {len(keys):,} entries for {size:,} {axis}s.")
        return np.flatnonzero(keys)
    if len(keys) and (keys.dtype.kind not in "iu" or keys.min() < -size or keys.max() >= size):
        raise IndexError(
            f"The {axis}s must be selected by names, a mask, or positions below {size:,}."
        )
    return keys.astype(np.int64) % max(size, 1)


def _taken(values: Any, places: np.ndarray) -> Any:
    return None if values is None else values.take(places, axis=0)


def _columns_of(matrix: sparse.csr_array, columns: np.ndarray) -> sparse.csr_array:
    if matrix.shape[1] > WIDEST_LISTED:  # SciPy would take memory for every column.
        used, codes = np.unique(np.append(matrix.indices, columns), return_inverse=True)
        arrays = matrix.data, codes[: matrix.nnz], matrix.indptr
        matrix, columns = (
            sparse.csr_array(arrays, (matrix.shape[0], len(used))),
            codes[matrix.nnz :],
        )
    return matrix[:, columns]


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
    missing = names[~names.isin(about.index)].tolist()
    if missing:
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
        missing = int((codes < 0).sum())
        if missing:
            text += f", {quantity(missing, 'row', 'rows')} without a label"
    return text
