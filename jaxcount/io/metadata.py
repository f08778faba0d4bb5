"""Second tables, about the samples or about the features."""

import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from jaxcount.counts.missing import INSDC_WORDS
from jaxcount.counts.table import Counts
from jaxcount.io import joins
from jaxcount.io.files import Source, opened
from jaxcount.io.formats import format_of
from jaxcount.io.matrices import the_one
from jaxcount.io.read_options import Options, ReadResult
from jaxcount.io.spellings import as_labels
from jaxcount.io.tables.cells import LABEL_HEADER, QIIME_HEADER, find_column
from jaxcount.io.tables.delimited import delimited_grids
from jaxcount.io.tables.grid import Grid, Kind
from jaxcount.io.tables.typed import TYPED_GRIDS
from jaxcount.io.tables.workbooks import sheets_of


def _as_qiime_reads_it(grid: Grid) -> Grid:
    """The metadata without comment lines, and typed as its QIIME 2 directives state."""
    firsts = grid.cells(0)
    is_comment = np.array([cell.startswith("#") for cell in firsts])
    # If every line starts so, the names themselves do.
    if not QIIME_HEADER.fullmatch(grid.headers[0]) or is_comment.all() or not is_comment.any():
        return grid
    codes = grid.codes.copy()
    declared: dict[int, Kind] = {}
    for place in range(len(grid.headers)):
        cells = grid.cells(place)
        if "categorical" in map(str.lower, cells[firsts == "#q2:types"]):
            declared[place] = "text"
        if "INSDC:missing" in cells[firsts == "#q2:missing"]:
            codes[np.isin(cells, INSDC_WORDS), place] = 0
    return replace(grid, codes=codes, declared=declared).take(~is_comment)


def _best_sheet(
    sheets: dict[str, Callable[[], Grid]], counts: Counts, names: pd.Index | None, label: str | None
) -> Grid:
    """The sheet that has most of the names, and the labels, but is not the table of counts."""
    if len(sheets) < 2:
        return sheets[the_one("sheet", None, list(sheets))]()
    axes = [set(map(str, x[:20])) for x in (counts.column_names, counts.row_names) if x is not None]
    grids = {}
    merits = {}
    for name, make in sheets.items():
        try:
            grid = grids[name] = make()
        except ValueError:
            continue
        is_counts = any(axis and axis <= set(grid.headers) for axis in axes)
        num_found = 0 if names is None else joins.best_key(grid, names)[0]
        merits[name] = not is_counts, num_found or len(grid) == len(counts), label in grid.headers
    found = [name for name, merit in merits.items() if merit == max(merits.values())]
    if len(found) != 1:
        raise ValueError(
            f"The table could be in any of the sheets {found or list(sheets)}. Set sheet to one "
            "or, if the counts are also in a workbook, save that sheet by itself."
        )
    return grids[found[0]]


def _second_grid(source: Source, counts: Counts, names: pd.Index | None, options: Options) -> Grid:
    """``names`` are those of the samples or features that the table should be about."""
    plain = Options(
        encoding=options.encoding, sheet=options.sheet, quote=options.quote, header=True
    )
    format = format_of(source, plain)
    if format == "excel":
        grid = _best_sheet(sheets_of(source, plain), counts, names, options.label_column)
    elif format in TYPED_GRIDS:
        grid = next(TYPED_GRIDS[format](source, plain, None))
    elif source.is_folder:
        raise ValueError("It is a folder, and not a table.")
    else:
        # Greengenes and QIIME 1 write their lineages with no header.
        has_lineage = re.match(rb"[^\t\n#]+\t[^\t\n]*\w__[^\t\n]*;", source.start)
        grid = next(
            delimited_grids(source, replace(plain, header=not has_lineage), None, pads=True)
        )
    if grid.overflow:
        raise ValueError(grid.overflow)
    return _as_qiime_reads_it(grid)


def _joined(
    grid: Grid, join: joins.Join, names: pd.Index | None, earlier: pd.DataFrame | None
) -> pd.DataFrame:
    """The table's other columns in the order of the names, after those that the counts brought."""
    # Without a key, a first column with no header only numbers the lines.
    key = 0 if join.key is None and not grid.headers[0] else join.key
    places = [place for place in range(len(grid.headers)) if place != key]
    headers = [grid.headers[place] for place in places]
    columns = {i: grid.values(i, numeric=grid.is_numeric(i)) for i in places}
    about = pd.DataFrame(columns, range(len(grid))).reindex(join.lines).set_axis(headers, axis=1)
    if earlier is None:
        return about.set_axis(range(len(about)) if names is None else names)
    others = earlier.drop(columns=headers, errors="ignore")
    return pd.concat([others, about.set_axis(others.index)], axis=1)


def with_metadata(table: ReadResult, path: Path, options: Options) -> ReadResult:
    """Join a file of sample metadata to a table.

    ``options`` holds the encoding, the labels' column, and the sheet if that is meant for it.
    """
    counts = table.counts
    with opened(path) as source:
        grid = _second_grid(source, counts, counts.row_names, options)
        join = joins.of_samples(grid, counts, options)
    about = _joined(grid, join, counts.row_names, counts.row_data)
    notes = [*table.notes, f"metadata {join.notes[0]}", *join.notes[1:]]
    label = options.label_column
    if label is None and counts.labels is None:
        headers = [header for header in about if header in grid.headers]
        headers = [x for x in headers if join.key is None or x != grid.headers[join.key]]
        label = (
            headers[0] if len(headers) == 1 else next(filter(LABEL_HEADER.fullmatch, headers), None)
        )
    labels = counts.labels
    if label:
        if label in grid.headers:
            cells = np.append(grid.cells(grid.headers.index(label)), "")[join.lines]
        else:
            cells = about.iloc[:, find_column(about.columns.tolist(), label, "label_column")]
        labels = as_labels(cells, options)
        notes.append(f"labels in column {label!r}")
    return table._replace(counts=replace(counts, row_data=about, labels=labels), notes=notes)


def with_taxonomy(table: ReadResult, path: Path, options: Options) -> ReadResult:
    """Join a file about the features, such as their lineages, to a table."""
    counts = table.counts
    names = pd.Index(counts.column_names)
    with opened(path) as source:
        grid = _second_grid(source, counts, names, replace(options, sheet=None))
        join = joins.by_names(grid, names)
        if join is None:
            raise joins.no_match(grid, names, "features")
    about = _joined(grid, join, names, counts.column_data)
    notes = [*table.notes, f"taxonomy {join.notes[0]}", *join.notes[1:]]
    return table._replace(counts=replace(counts, column_data=about), notes=notes)
