"""Long tables, which have a row for each count: recognising one, and making a matrix of it."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from jaxcount.arguments import option
from jaxcount.counts.table import Counts
from jaxcount.io.read_options import Options, ReadResult
from jaxcount.io.spellings import as_labels, merged
from jaxcount.io.tables.cells import (
    COUNT_HEADER,
    FEATURE_HEADER,
    ID_HEADER,
    LABEL_HEADER,
    NAME_HEADER,
    find_column,
)
from jaxcount.io.tables.grid import Grid
from jaxcount.io.tables.schema import LongColumns, Schema

_ROWS_TO_JUDGE = 200
_MOST_COLUMNS = 12

# The options that name the three columns, with their usual headers, in the order of assignment.
_ROLES = {
    "count_column": COUNT_HEADER,
    "feature_column": FEATURE_HEADER,
    "name_column": NAME_HEADER,
}


def _could_be_triplets(sample: Grid, columns: list[int]) -> bool:
    """Whether three columns list non-zeros: no pair of the first two repeats, and no third is 0."""
    pairs = np.unique(sample.codes[:, columns[:2]], axis=0)
    return len(sample) >= 20 and len(pairs) == len(sample) and 0 not in sample.numbers(columns[2])


def _guess_roles(grid: Grid, columns: list[int]) -> dict[str, int] | None:
    """The columns of counts and of features, by their options, if the table is long."""
    if not 3 <= len(columns) <= _MOST_COLUMNS:
        return None
    first_rows = grid.take(slice(_ROWS_TO_JUDGE))
    texts = [column for column in columns if first_rows.kinds[column] != "number"]
    identifiers = {*texts, *grid.headed(ID_HEADER, columns)}

    # The headers may say so. But in a wider table, numbers under "word" count that word.
    counts = [column for column in grid.headed(COUNT_HEADER, columns) if column not in texts]
    features = grid.headed(FEATURE_HEADER, columns)
    if len(columns) > 3:
        features = [column for column in features if column in identifiers]
    if features and len(counts) == 1:
        return {"count_column": counts[0], "feature_column": features[0]}

    # Otherwise the first column must repeat its samples, and numbers must follow the second.
    first, second, third = columns[:3]
    numeric = [column for column in columns[2:] if column not in texts]
    if not numeric or first_rows.never_repeats(first):
        return None
    if len(columns) == 3 and not LABEL_HEADER.fullmatch(grid.headers[second]):
        if second in identifiers or counts or grid.index_columns == (0, 1):
            return {"count_column": third, "feature_column": second}
        is_doubtful = _could_be_triplets(grid.sample, columns)
    else:
        has_one_count = len(counts) == 1 and numeric == counts
        is_doubtful = has_one_count and len(columns) > 3 and second in texts
    if is_doubtful:
        raise ValueError(
            "The table could have a line for each sample, or for each count. Set "
            f"{option('count_column')} to '' for the first, or set {option('feature_column')} for "
            "the second."
        )
    return None


def _default_column(grid: Grid, role: str, unassigned: list[int]) -> int:
    """The column under a usual header, or else the first for samples and the last for the rest."""
    if not unassigned:
        raise ValueError("A long table needs columns of samples, features and counts.")
    by_position = unassigned[-1]
    if role == "name_column":
        # A label, or another name of the feature, is no sample.
        unlikely = grid.headed(LABEL_HEADER, unassigned) + grid.headed(FEATURE_HEADER, unassigned)
        unassigned = [column for column in unassigned if column not in unlikely] or unassigned
        by_position = unassigned[0]
    by_header = grid.headed(_ROLES[role], unassigned)
    return by_header[0] if by_header else by_position


def schema_of_long(grid: Grid, options: Options) -> Schema | None:
    """The roles of the columns, if the table is long."""
    if "" in (options.feature_column, options.count_column):
        return None
    columns = list(range(grid.width))
    # R and pandas number the rows in a first column without a header.
    if grid.width > 3 and not grid.headers[0]:
        columns = columns[1:]

    found: dict[str, int] = {}
    if not (options.feature_column or options.count_column):
        guess = _guess_roles(grid, columns)
        if guess is None:
            return None
        found.update(guess)
    for role in _ROLES:
        for column in grid.given(options, role):
            found[role] = column
    candidates = [column for column in columns if grid.headers[column] != options.label_column]
    for role in _ROLES:
        if role not in found:
            unassigned = [column for column in candidates if column not in found.values()]
            found[role] = _default_column(grid, role, unassigned)

    samples = found["name_column"]
    features = found["feature_column"]
    if options.transpose:
        samples, features = features, samples
    long_columns = LongColumns(samples, features, found["count_column"])
    return Schema("long", grid.headers, grid.has_header, long_columns=long_columns)


class _Axis(NamedTuple):
    """The samples or the features of a long table.

    Attributes:
        names: in order of first appearance.
        indices: for each row of the table, the index of its name.
    """

    names: pd.Index
    indices: np.ndarray

    def first_rows_if_constant(self, cells: np.ndarray) -> np.ndarray | None:
        """The first row of each name, if all the rows of one name have the same cell."""
        codes, _ = pd.factorize(cells)
        _, first_rows = np.unique(self.indices, return_index=True)
        is_constant = (codes[first_rows][self.indices] == codes).all()
        return first_rows if is_constant else None

    def frame(self, columns: dict[str, object]) -> pd.DataFrame | None:
        return pd.DataFrame(columns, self.names) if columns else None


def _axis(grid: Grid, column: int, kind: str, options: Options) -> _Axis:
    header = grid.headers[column]
    codes, texts = grid.factorized(column)
    if (texts == "").any():
        location = grid.where(int(grid.blanks(column).argmax()))
        raise ValueError(f"An empty cell at {location}, column {header!r}.")
    index_of_text, names = merged(texts, kind, options.ignore_case)
    return _Axis(pd.Index(names, name=header if grid.has_header else None), index_of_text[codes])


class _FurtherColumns(NamedTuple):
    """What the other columns of a long table say about its samples and its features."""

    labels: np.ndarray | None
    row_data: pd.DataFrame | None
    column_data: pd.DataFrame | None
    notes: list[str]


def _further_columns(
    grid: Grid, columns: list[int], samples: _Axis, features: _Axis, options: Options
) -> _FurtherColumns:
    """A column describes the samples if it is constant within each, or else the features."""
    label_header = options.label_column
    labels = None
    about_samples: dict[str, object] = {}
    about_features: dict[str, object] = {}
    notes = []
    for column in columns:
        header = grid.headers[column]
        is_numeric = grid.is_numeric(column)
        if label_header is None:
            is_label = bool(LABEL_HEADER.fullmatch(header))
        else:
            is_label = header == label_header
        cells = grid.numbers(column) if is_numeric and not is_label else grid.names(column)

        rows = samples.first_rows_if_constant(cells)
        if rows is not None and is_label:
            labels = as_labels(cells[rows], options)
            label_header = header
            notes.append(f"labels in column {header!r}")
        elif rows is not None:
            about_samples[header] = grid.values(column, numeric=is_numeric)[rows]
        elif header == label_header:
            raise ValueError(f"The labels in {header!r} differ within a sample.")
        else:
            rows = features.first_rows_if_constant(cells)
            if rows is None:
                notes.append(f"left out {header!r}, which differs within samples and features")
            else:
                about_features[header] = grid.values(column, numeric=is_numeric)[rows]

    if label_header and labels is None:
        # No further column has that header, so this raises an error that lists the choices.
        find_column(list(about_samples), label_header, "label_column")
    row_data = samples.frame(about_samples)
    return _FurtherColumns(labels, row_data, features.frame(about_features), notes)


def counts_of_long(grid: Grid, schema: Schema, options: Options) -> ReadResult:
    """Turn a whole long table into samples × features."""
    columns = schema.long_columns
    assert columns is not None
    sample_header, feature_header, count_header = grid.headers_of(columns)
    samples = _axis(grid, columns.samples, "samples", options)
    features = _axis(grid, columns.features, "features", options)
    values = grid.matrix([columns.counts], [count_header], options).toarray()[:, 0]
    shape = (len(samples.names), len(features.names))
    matrix = sparse.csr_array((values, (samples.indices, features.indices)), shape)

    notes = [
        *grid.notes,
        f"names in column {sample_header!r}, features in {feature_header!r} and counts in "
        f"{count_header!r}",
    ]
    if matrix.nnz < len(grid):
        notes.append(f"{len(grid) - matrix.nnz:,} repeated pairs added up")

    others = [column for column in schema.unassigned(grid.headers) if grid.headers[column]]
    further = _further_columns(grid, others, samples, features, options)
    counts = Counts(
        matrix,
        row_names=samples.names,
        column_names=features.names,
        labels=further.labels,
        row_data=further.row_data,
        column_data=further.column_data,
    )
    return ReadResult(counts, notes + further.notes, schema)
