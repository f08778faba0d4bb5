"""Second tables, about the samples or about the features."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxcount.arguments import option
from jaxcount.counts.missing import INSDC_WORDS
from jaxcount.counts.table import Counts
from jaxcount.io import joins
from jaxcount.io.files import Source, opened
from jaxcount.io.formats import format_of
from jaxcount.io.read_options import Options, ReadResult
from jaxcount.io.spellings import as_labels
from jaxcount.io.tables.cells import LABEL_HEADER, QIIME_HEADER, find_column
from jaxcount.io.tables.delimited import delimited_grids
from jaxcount.io.tables.grid import Grid, Kind
from jaxcount.io.tables.typed import TYPED_GRIDS
from jaxcount.io.tables.workbooks import only_sheet, sheets_of

# A name, a tab, and a lineage such as "k__Bacteria; p__Firmicutes".
_LINE_WITH_LINEAGE = re.compile(rb"[^\t\n#]+\t[^\t\n]*\w__[^\t\n]*;")


def _as_qiime_reads_it(grid: Grid) -> Grid:
    """The metadata without comment lines, and typed as its QIIME 2 directives state."""
    first_cells = grid.cells(0)
    is_comment = np.array([cell.startswith("#") for cell in first_cells])
    # If every line starts with #, the names themselves do.
    if not QIIME_HEADER.fullmatch(grid.headers[0]) or is_comment.all() or not is_comment.any():
        return grid

    codes = grid.codes.copy()
    kinds: dict[int, Kind] = {}
    for column in range(grid.width):
        cells = grid.cells(column)
        if "categorical" in map(str.lower, cells[first_cells == "#q2:types"]):
            kinds[column] = "text"
        if "INSDC:missing" in cells[first_cells == "#q2:missing"]:
            codes[np.isin(cells, INSDC_WORDS), column] = 0  # This is the code of the empty cell.
    return replace(grid, codes=codes, declared_kinds=kinds).take(~is_comment)


class _SheetMerit(NamedTuple):
    """How likely a sheet is to be the second table. The fields are compared in order.

    Attributes:
        is_other_table: whether it is not the table of counts itself.
        num_matches: how many of the names it holds or, failing any, 1 if it has a row for each.
        has_labels: whether it has the ``label_column``.
    """

    is_other_table: bool
    num_matches: int
    has_labels: bool


def _merit_of(
    grid: Grid, counts: Counts, names: pd.Index | None, label_column: str | None
) -> _SheetMerit:
    # The table of counts is headed by the names of one of its axes.
    headers = set(grid.headers)
    axes = [axis for axis in (counts.column_names, counts.row_names) if axis is not None]
    is_counts = any(len(axis) and set(map(str, axis[:20])) <= headers for axis in axes)
    num_found = 0 if names is None else joins.best_key_column(grid, names).num_found
    return _SheetMerit(
        is_other_table=not is_counts,
        num_matches=num_found or int(len(grid) == len(counts)),
        has_labels=label_column in headers,
    )


def _best_sheet(
    sheets: dict[str, Callable[[], Grid]],
    counts: Counts,
    names: pd.Index | None,
    label_column: str | None,
) -> Grid:
    """The sheet that has most of the names, and the labels, but is not the table of counts."""
    if len(sheets) < 2:
        return only_sheet(sheets)
    grids = {}
    for sheet, make_grid in sheets.items():
        with suppress(ValueError):  # A sheet that holds no table is not the one.
            grids[sheet] = make_grid()
    merits = {sheet: _merit_of(grid, counts, names, label_column) for sheet, grid in grids.items()}
    best_merit = max(merits.values(), default=None)
    best = [sheet for sheet, merit in merits.items() if merit == best_merit]
    if len(best) != 1:
        raise ValueError(
            f"The table could be in any of the sheets {best or list(sheets)}. Set "
            f"{option('sheet')} to one or, if the counts are also in a workbook, save that sheet "
            "by itself."
        )
    return grids[best[0]]


def _second_grid(source: Source, counts: Counts, names: pd.Index | None, options: Options) -> Grid:
    """Read a second table. ``names`` are those of the samples or features that it is about."""
    # The other options describe the file of counts.
    file_options = Options(
        encoding=options.encoding, sheet=options.sheet, quote=options.quote, header=True
    )
    format = format_of(source, file_options)
    if format == "excel":
        grid = _best_sheet(sheets_of(source, file_options), counts, names, options.label_column)
    elif format in TYPED_GRIDS:
        grid = next(TYPED_GRIDS[format](source, file_options, None))
    elif source.is_folder:
        raise ValueError("It is a folder, and not a table.")
    else:
        # Greengenes and QIIME 1 write their lineages with no header.
        if _LINE_WITH_LINEAGE.match(source.start):
            file_options = replace(file_options, header=False)
        grid = next(delimited_grids(source, file_options, None, may_be_short=True))
    if grid.overflow:
        raise ValueError(grid.overflow)
    return _as_qiime_reads_it(grid)


def _joined(
    grid: Grid, join: joins.Join, names: pd.Index | None, earlier: pd.DataFrame | None
) -> pd.DataFrame:
    """The table's columns, without its keys, in the order of the names.

    They follow the ``earlier`` columns that the counts brought, and replace any of the same header.
    """
    left_out = join.key_column
    if left_out is None and not grid.headers[0]:  # Such a column only numbers the rows.
        left_out = 0
    columns = [column for column in range(grid.width) if column != left_out]
    headers = grid.headers_of(columns)
    values = {column: grid.values(column, numeric=grid.is_numeric(column)) for column in columns}
    # The row -1 does not exist, so a name that the table lacks gets missing values.
    frame = pd.DataFrame(values, range(len(grid))).reindex(join.rows).set_axis(headers, axis=1)

    if earlier is None:
        return frame.set_axis(range(len(frame)) if names is None else names)
    others = earlier.drop(columns=headers, errors="ignore")
    return pd.concat([others, frame.set_axis(others.index)], axis=1)


def _notes_on_join(role: str, join: joins.Join) -> list[str]:
    how, *remarks = join.notes
    return [f"{role} {how}", *remarks]


def _guess_label_header(grid: Grid, join: joins.Join, row_data: pd.DataFrame) -> str | None:
    """The metadata's only column beside its keys, or else the first that is headed like labels."""
    key_header = None if join.key_column is None else grid.headers[join.key_column]
    headers = [header for header in row_data if header in grid.headers and header != key_header]
    if len(headers) == 1:
        return headers[0]
    return next(filter(LABEL_HEADER.fullmatch, headers), None)


def _label_cells(
    grid: Grid, join: joins.Join, row_data: pd.DataFrame, header: str
) -> np.ndarray | pd.Series:
    if header not in grid.headers:
        return row_data.iloc[:, find_column(row_data.columns.tolist(), header, "label_column")]
    # The cells are taken as written, since as numbers 1.1 and 1.10 would be one label. A missing
    # row, which is -1, picks the empty cell that is appended.
    cells = np.append(grid.cells(grid.headers.index(header)), "")
    return cells[join.rows]


def with_metadata(result: ReadResult, path: Path, options: Options) -> ReadResult:
    """Join a file of sample metadata to the counts, and take any labels from it.

    ``options.sheet`` must be None unless it is meant for this file.
    """
    counts = result.counts
    with opened(path) as source:
        grid = _second_grid(source, counts, counts.row_names, options)
        join = joins.of_samples(grid, counts, options)
    row_data = _joined(grid, join, counts.row_names, counts.row_data)
    notes = result.notes + _notes_on_join("metadata", join)

    labels = counts.labels
    label_header = options.label_column
    if label_header is None and labels is None:
        label_header = _guess_label_header(grid, join, row_data)
    if label_header:
        labels = as_labels(_label_cells(grid, join, row_data, label_header), options)
        notes.append(f"labels in column {label_header!r}")
    return result._replace(counts=replace(counts, row_data=row_data, labels=labels), notes=notes)


def with_taxonomy(result: ReadResult, path: Path, options: Options) -> ReadResult:
    """Join a file about the features, such as their lineages, to the counts."""
    counts = result.counts
    names = pd.Index(counts.column_names)
    with opened(path) as source:
        grid = _second_grid(source, counts, names, replace(options, sheet=None))
        join = joins.by_names(grid, names)
        if join is None:
            raise joins.no_match_error(grid, names, "features")
    column_data = _joined(grid, join, names, counts.column_data)
    notes = result.notes + _notes_on_join("taxonomy", join)
    return result._replace(counts=replace(counts, column_data=column_data), notes=notes)
