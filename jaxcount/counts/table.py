"""A count matrix that keeps its names and labels."""

from collections.abc import Mapping
from copy import copy
from dataclasses import dataclass, field, replace
from difflib import SequenceMatcher
from typing import Any, NoReturn

import numpy as np
import pandas as pd
from jax import Array
from numpy.typing import ArrayLike
from scipy import sparse

from jaxcount.arguments import CountsLike, option
from jaxcount.counts.alignment import for_each_row
from jaxcount.counts.containers import is_anndata, layers_of, taken_apart
from jaxcount.counts.entries import summed, traced_rows
from jaxcount.counts.features import UNASSIGNED, feature_groups
from jaxcount.counts.missing import are_missing
from jaxcount.counts.validation import checked_matrix, is_traced, with_advice

WIDEST_LISTED = 2**24
"""Only hashed features pass this width, and nothing is stored for each of their columns."""

_MOST_HEADERS_SHOWN = 20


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
    # The notes describe one reading of a file. Being no argument of the constructor, they are not
    # saved, and do not pass to counts that are derived from these.
    notes: tuple[str, ...] = field(default=(), init=False)

    def __init__(
        self,
        matrix: CountsLike,
        *,
        row_names: ArrayLike | pd.Index | None = None,
        column_names: ArrayLike | pd.Index | None = None,
        labels: ArrayLike | pd.Series | None = None,
        row_data: pd.DataFrame | None = None,
        column_data: pd.DataFrame | None = None,
        layer: str | None = None,
    ) -> None:
        container = matrix
        metadata_headers = [value for value in (row_names, labels) if isinstance(value, str)]
        parts = taken_apart(container, layer, metadata_headers)
        if isinstance(row_names, str):
            row_names = pd.Index(column_of(parts.row_data, row_names, "row_names"))

        # What the caller gives replaces what the container brought.
        if row_data is None:
            row_data = _renamed(parts.row_data, row_names)
        if column_data is None:
            column_data = _renamed(parts.column_data, column_names)
        rows = _chosen_names(row_names, parts.row_names)
        columns = _chosen_names(column_names, parts.column_names)

        try:
            matrix = checked_matrix(parts.matrix, row_names=rows, column_names=columns)
        except ValueError as error:
            raise _suggesting_layers(error, container, layer) from None
        if columns is not None and not columns.is_unique:
            repeated = columns[columns.duplicated()].tolist()[0]
            raise ValueError(f"The column name {repeated!r} appears more than once.")

        num_rows, num_columns = matrix.shape
        row_data = _joined("row", row_data, rows, num_rows)
        column_data = _joined("column", column_data, columns, num_columns)
        if isinstance(labels, str):
            labels = column_of(row_data, labels, "labels")
        if labels is not None:
            labels = np.asarray(for_each_row("labels", labels, rows))
            if len(labels) != num_rows:
                raise ValueError(f"labels has {len(labels)} entries for {num_rows} rows.")

        # The class is frozen, so its own __setattr__ refuses.
        object.__setattr__(self, "matrix", matrix)
        object.__setattr__(self, "row_names", rows)
        object.__setattr__(self, "column_names", columns)
        object.__setattr__(self, "labels", labels)
        object.__setattr__(self, "row_data", row_data)
        object.__setattr__(self, "column_data", column_data)
        object.__setattr__(self, "notes", ())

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
        row_key, *column_keys = key if isinstance(key, tuple) else (key,)
        if len(column_keys) > 1:
            raise IndexError(
                f"Counts has rows and columns, but got {len(column_keys) + 1} indices."
            )
        rows = _positions("row", row_key, self.row_names, len(self))
        columns = None
        if column_keys:
            columns = _positions("column", column_keys[0], self.column_names, self.shape[1])

        matrix = self.matrix
        if rows is not None:
            matrix = matrix[rows]
        if columns is not None:
            matrix = _select_columns(matrix, columns)
        return Counts(
            matrix,
            row_names=_selected(self.row_names, rows),
            column_names=_selected(self.column_names, columns),
            labels=_selected(self.labels, rows),
            row_data=_selected(self.row_data, rows),
            column_data=_selected(self.column_data, columns),
        )

    def sum_rows(self, by: str | list[str] | ArrayLike | pd.Series) -> "Counts":
        """One row for each group of rows, such as a patient's cells, in order of first appearance.

        The labels, and any column of ``row_data``, are kept if each group's rows agree in them.

        Args:
            by: a header of ``row_data``, or ``"label"``; a list of headers, for a row for each
                combination; or a group for each row.

        Examples:
            >>> cells = Counts([[2, 0], [1, 3], [5, 1]], labels=["ill", "well", "ill"])
            >>> patients = cells.sum_rows(["amy", "ben", "amy"])
            >>> patients.matrix.toarray().tolist(), patients.labels.tolist()
            ([[7, 1], [1, 3]], ['ill', 'well'])
        """
        if not len(self):
            return self
        keys = [row_values(self, given, "by") for given in self._groupings(by)]
        for key in keys:
            is_missing = are_missing(key)
            if is_missing.any():
                raise ValueError(f"Row {is_missing.argmax()} has no group: {key.name} is missing.")
        codes, groups = pd.MultiIndex.from_arrays(keys).factorize()
        names = [key[0] if len(key) == 1 else " / ".join(map(str, key)) for key in groups]
        index = pd.Index(names, name=by if isinstance(by, str) else None)

        row_data = labels = None
        if self.row_data is not None:
            row_data = _shared_within_groups(self.row_data, codes, index)
        if self.labels is not None:
            shared = _shared_within_groups(pd.DataFrame({"label": self.labels}), codes, index)
            labels = None if shared is None else shared.label.to_numpy(self.labels.dtype)
        matrix = summed(self.matrix, codes)
        return replace(self, matrix=matrix, row_names=index, labels=labels, row_data=row_data)

    def _groupings(self, by: Any) -> list[Any]:
        """``by`` as a list of groupings. A list of texts may be headers, or one for each row."""
        if not isinstance(by, list) or not by or not all(isinstance(item, str) for item in by):
            return [by]
        headers = {"label", *([] if self.row_data is None else self.row_data.columns)}
        return by if len(by) != len(self) or set(by) <= headers else [by]

    def sum_columns(self, by: str | ArrayLike | Mapping[Any, object] | pd.Series) -> "Counts":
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
        codes, groups = pd.factorize(self._group_of_each_column(by))
        names = pd.Index(groups.tolist(), name=by if isinstance(by, str) else None)
        column_data = None
        if self.column_data is not None:
            column_data = _shared_within_groups(self.column_data, codes, names)

        # Each entry moves to its group's column, and the constructor adds up those that meet.
        arrays = (self.matrix.data, codes[self.matrix.indices], self.matrix.indptr)
        matrix = sparse.csr_array(arrays, (len(self), len(names)))
        return replace(self, matrix=matrix, column_names=names, column_data=column_data)

    def _group_of_each_column(
        self, by: str | ArrayLike | Mapping[Any, object] | pd.Series
    ) -> np.ndarray:
        width = self.shape[1]
        if isinstance(by, str):
            groups = np.array(feature_groups(self.column_names, self.column_data, by), object)
        elif isinstance(by, Mapping | pd.Series):
            names = pd.RangeIndex(width) if self.column_names is None else self.column_names
            if not names.isin(list(by.keys())).any():
                raise ValueError("No key of by names a column. To go by position, pass an array.")
            groups = np.array([by.get(name) for name in names], object)
        else:
            groups = np.array(by, object)
        if groups.shape != (width,):
            raise ValueError(f"by must give a group for each of the {width:,} columns.")

        # Missing values go first, since pandas's NA cannot be compared with a text.
        groups[pd.isna(groups)] = UNASSIGNED
        groups[groups == ""] = UNASSIGNED
        return groups

    def __array__(self, *args: object, **kwargs: object) -> NoReturn:
        raise TypeError(
            "Counts does not convert to an array, which would lose its column names. "
            "Use .matrix for the SciPy matrix."
        )

    def __repr__(self) -> str:
        return f"Counts({describe(self)})"


def with_notes(counts: Counts, notes: list[str]) -> Counts:
    """The same counts with notes on how they were read. No array is copied."""
    noted = copy(counts)
    object.__setattr__(noted, "notes", tuple(notes))
    return noted


def column_of(about: pd.DataFrame | None, header: str, argument: str) -> pd.Series:
    """The column of metadata that an argument names, or an error that lists the choices."""
    if about is not None and header in about:
        return about[header]

    def similarity(other: object) -> float:
        return SequenceMatcher(None, str(other).lower(), header.lower()).ratio()

    message = f"{argument} is {header!r}, but no metadata column has that name."
    headers = [] if about is None else about.columns.tolist()
    if len(headers) > _MOST_HEADERS_SHOWN:
        headers = sorted(headers, key=similarity, reverse=True)[:_MOST_HEADERS_SHOWN]
    if headers:
        message += f" Those include {headers}."
    raise ValueError(message)


def row_values(counts: Counts, given: Any, argument: str) -> pd.Series:
    """A column of ``row_data``, the labels, or values of the user's own, in the rows' order.

    ``argument`` is what an error calls them.
    """
    if isinstance(given, str):
        return _values_by_header(counts, given, argument)
    name = getattr(given, "name", None)
    values = for_each_row(argument, given, counts.row_names, may_lack=True)
    if np.shape(values) != (len(counts),):
        raise ValueError(
            f"{argument} must be a header, or a value for each of the {len(counts):,} rows, but "
            f"it has shape {np.shape(values)}."
        )
    series = pd.Series(values, name=argument if name is None else str(name))
    return series.reset_index(drop=True).infer_objects()


def _values_by_header(counts: Counts, header: str, argument: str) -> pd.Series:
    is_row_data = counts.row_data is not None and header in counts.row_data
    if not is_row_data and counts.column_names is not None and header in counts.column_names:
        raise ValueError(
            f"{argument} is {header!r}, which was counted as a feature. In a file, set "
            f"{option('metadata_column')} to it. In Python, take it out of the table and pass its "
            "values."
        )
    if header == "label" and not is_row_data and counts.labels is not None:
        values = counts.labels
    else:
        values = column_of(counts.row_data, header, argument)
    return pd.Series(values, name=header).reset_index(drop=True)


def describe(counts: Counts) -> str:
    """The shape, the total and the number of classes, in words."""

    def quantity(number: int, one: str, many: str) -> str:
        return f"{number:,} {one if number == 1 else many}"

    num_rows, num_columns = counts.shape
    text = f"{quantity(num_rows, 'row', 'rows')} × {quantity(num_columns, 'column', 'columns')}"
    text += f", total {counts.matrix.data.sum():,}"
    if counts.labels is not None:
        codes, classes = pd.factorize(counts.labels.ravel())
        text += f", {quantity(len(classes), 'class', 'classes')}"
        num_missing = int((codes < 0).sum())
        if num_missing:
            text += f", {quantity(num_missing, 'row', 'rows')} without a label"
    return text


def _chosen_names(given: object, brought: object) -> pd.Index | None:
    """The names that the caller gave or, failing those, the ones that the container brought."""
    if given is not None:
        return pd.Index(given)
    if brought is not None:
        return pd.Index(brought)
    return None


def _renamed(metadata: pd.DataFrame | None, names: object) -> pd.DataFrame | None:
    """A container's own metadata, under any new names that the caller gave to its axis."""
    if metadata is None or names is None:
        return metadata
    return metadata.set_axis(names)


def _suggesting_layers(error: ValueError, container: CountsLike, layer: str | None) -> ValueError:
    """The error about a matrix, with the other layers to try if it came from an AnnData."""
    if not is_anndata(container):
        return error
    others = [name for name in layers_of(container) if name != (layer or "X")]
    if not others:
        return error
    return with_advice(error, f"Set {option('layer')} to try one of {others}.")


def _joined(
    axis: str, metadata: pd.DataFrame | None, names: pd.Index | None, size: int
) -> pd.DataFrame | None:
    """The metadata of an axis in the order of its names or, without names, as it stands."""
    if metadata is None:
        return None
    if names is None:
        if len(metadata) != size:
            raise ValueError(f"{axis}_data has {len(metadata)} entries for {size} {axis}s.")
        return metadata

    if metadata.index.equals(names):
        return metadata
    if not metadata.index.is_unique:
        repeated = metadata.index[metadata.index.duplicated()].tolist()[0]
        raise ValueError(f"{axis}_data has more than one entry for the {axis} {repeated!r}.")
    missing = names[~names.isin(metadata.index)].tolist()
    if missing:
        raise ValueError(f"{axis}_data has no entry for the {axis} {missing[0]!r}.")
    return metadata.loc[names]


def _positions(axis: str, key: Any, names: pd.Index | None, size: int) -> np.ndarray | None:
    """The positions that a key selects, or None for all. An integer is always a position."""
    if key is Ellipsis:
        return None
    if isinstance(key, slice):
        return None if key == slice(None) else np.arange(*key.indices(size))

    keys = np.atleast_1d(key)
    if keys.ndim > 1:
        raise IndexError(f"The {axis}s must be selected by a list, not by shape {keys.shape}.")
    if keys.dtype == object:
        keys = np.array(keys.tolist())  # NumPy then finds the type of the elements.
    if keys.dtype.kind == "U":
        return _positions_of_names(axis, keys, names)
    if keys.dtype == bool:
        if len(keys) != size:
            raise IndexError(f"The mask has {len(keys):,} entries for {size:,} {axis}s.")
        return np.flatnonzero(keys)
    if len(keys) and (keys.dtype.kind not in "iu" or keys.min() < -size or keys.max() >= size):
        raise IndexError(
            f"The {axis}s must be selected by names, a mask, or positions below {size:,}."
        )
    # Negative positions count from the end.
    return keys.astype(np.int64) % max(size, 1)


def _positions_of_names(axis: str, wanted: np.ndarray, names: pd.Index | None) -> np.ndarray:
    positions = np.full(len(wanted), -1) if names is None else names.get_indexer_for(wanted)
    if (positions < 0).any():
        missing = next(name for name in wanted.tolist() if names is None or name not in names)
        raise KeyError(f"There is no {axis} named {missing!r}.")
    return positions


def _selected(
    values: np.ndarray | pd.Index | pd.DataFrame | None, positions: np.ndarray | None
) -> np.ndarray | pd.Index | pd.DataFrame | None:
    """Names, labels or metadata at these positions, or all of them if ``positions`` is None."""
    if values is None or positions is None:
        return values
    return values.take(positions, axis=0)


def _select_columns(matrix: sparse.csr_array, columns: np.ndarray) -> sparse.csr_array:
    if matrix.shape[1] <= WIDEST_LISTED:
        return matrix[:, columns]
    # SciPy would take memory for every column, so those in use or wanted are renumbered first.
    relevant, codes = np.unique(np.append(matrix.indices, columns), return_inverse=True)
    arrays = (matrix.data, codes[: matrix.nnz], matrix.indptr)
    narrow = sparse.csr_array(arrays, (matrix.shape[0], len(relevant)))
    return narrow[:, codes[matrix.nnz :]]


def _shared_within_groups(
    metadata: pd.DataFrame, codes: np.ndarray, group_names: pd.Index
) -> pd.DataFrame | None:
    """The columns of metadata that are constant within each group, with a row for each group.

    ``codes`` has the group of each of its rows.
    """
    _, first_members = np.unique(codes, return_index=True)
    cells = metadata.astype(str).to_numpy()
    is_shared = (cells == cells[first_members][codes]).all(0)
    if not is_shared.any():
        return None
    return metadata.iloc[first_members, is_shared].set_axis(group_names)
