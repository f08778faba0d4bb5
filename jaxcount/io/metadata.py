"""A second table about the samples, joined to their rows."""

import re
from collections.abc import Callable
from dataclasses import replace
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from jaxcount.arguments import warn
from jaxcount.counts.table import Counts
from jaxcount.io.files import opened
from jaxcount.io.formats import format_of
from jaxcount.io.matrices import the_one
from jaxcount.io.read_options import Options, Table
from jaxcount.io.spellings import as_labels, single_spaced
from jaxcount.io.tables.cells import LABEL_HEADER, NAME_HEADER, find_column
from jaxcount.io.tables.delimited import delimited_grids
from jaxcount.io.tables.grid import Grid
from jaxcount.io.tables.typed import TYPED_GRIDS
from jaxcount.io.tables.workbooks import sheets_of

_QIIME_HEADER = re.compile(r"(?i:(sample[ -]?)?id)|#Sample ?ID|sample_name")
_INSDC_MISSING = "not applicable", "missing", "not collected", "not provided", "restricted access"
_ROW_NUMBER_HEADER = re.compile(r"id|index|(row|doc|document)([\W_]?(id|number|no))?", re.I)


def _as_qiime_reads_it(grid: Grid) -> Grid:
    """The metadata without comment lines, and typed as its QIIME 2 directives state."""
    firsts = pd.Series(grid.cells(0))
    if (
        not _QIIME_HEADER.fullmatch(grid.headers[0])
        or not (marked := firsts.str.startswith("#")).any()
    ):
        return grid
    if marked.all():  # The names themselves start so.
        return grid
    cells = pd.DataFrame({place: grid.cells(place) for place in range(len(grid.headers))})
    declared: dict[int, Any] = {}
    for row in np.flatnonzero(firsts == "#q2:types"):
        declared = dict.fromkeys(
            np.flatnonzero(cells.iloc[row].str.lower() == "categorical").tolist(), "text"
        )
    for row in np.flatnonzero(firsts == "#q2:missing"):
        for place in np.flatnonzero(cells.iloc[row] == "INSDC:missing"):
            cells[place] = cells[place].mask(cells[place].isin(_INSDC_MISSING), "")
    lines = np.flatnonzero(~marked)
    return Grid(
        grid.headers,
        True,
        cells.iloc[lines],
        lambda row: grid.where(lines[row]),
        declared=declared,
        overflow=grid.overflow,
    )


def _keys(names: np.ndarray | pd.Index) -> pd.Index:
    return pd.Index([single_spaced(str(name)) for name in names], object)


def _best_key(grid: Grid, names: pd.Index) -> tuple[int, int]:
    """The most names that one column holds, and that column. A tie goes to the likelier header."""
    headers, best = grid.headers, (0, 0)
    is_named = [bool(header and NAME_HEADER.fullmatch(header)) for header in headers]
    keys = _keys(names)
    for place in sorted(
        range(len(headers)), key=lambda i: (headers[i] != names.name, not is_named[i])
    ):
        if (found := int(keys.isin(_keys(grid.coded(place)[1][:-1])).sum())) > best[0]:
            best = found, place
        if found == len(names):
            break
    return best


def _best_sheet(sheets: dict[str, Callable[[], Grid]], counts: Counts, options: Options) -> Grid:
    """The sheet that names the most samples and has the labels, but is not the table of counts."""
    if len(sheets) < 2:
        return sheets[the_one("sheet", None, list(sheets))]()
    names, merits = pd.Index([]) if counts.row_names is None else counts.row_names, {}
    for name, make in sheets.items():
        try:
            grid = make()
        except ValueError:
            continue
        features = [] if counts.column_names is None else list(map(str, counts.column_names[:20]))
        is_counts = bool(features) and set(features) <= set(grid.headers)
        fits = _best_key(grid, names)[0] or len(grid) == len(counts)
        merits[name] = (not is_counts, fits, options.label_column in grid.headers), grid
    best = max((merit for merit, _ in merits.values()), default=None)
    if len(found := [name for name, (merit, _) in merits.items() if merit == best]) != 1:
        raise ValueError(
            f"The metadata could be in any of the sheets {found or list(sheets)}. Set sheet to one "
            "or, if the counts are also in a workbook, save that sheet by itself."
        )
    return merits[found[0]][1]


def _refuse_counted_key(grid: Grid, counts: Counts) -> None:
    """Raise if numbers that name the samples in both files were read as counts in the first."""
    for place, header in enumerate(grid.headers):
        if counts.column_names is not None and header in counts.column_names:
            keys = _keys(counts[:, [header]].matrix.toarray()[:, 0])
            if len(keys) > 1 and keys.is_unique and keys.isin(_keys(grid.cells(place))).all():
                raise ValueError(
                    f"Its column {header!r} has the numbers of a column that was counted. If they "
                    f"name the samples, set name_column to {header!r}."
                )


def _key_column(grid: Grid, counts: Counts) -> int | None:
    """The column that names the samples, or None if the lines go by position."""
    if (rows := counts.row_names) is None:
        _refuse_counted_key(grid, counts)
        return None
    names, headers = _keys(rows), grid.headers
    if isinstance(rows, pd.RangeIndex):  # The reader numbered the rows, since the file names none.
        for place in (i for i, x in enumerate(headers) if _ROW_NUMBER_HEADER.fullmatch(x)):
            if (keys := _keys(grid.cells(place))).isin(names).all() and keys.is_unique:
                if len(keys) == len(names) and not keys.equals(names):
                    warn(
                        f"The metadata's column {headers[place]!r} was taken for the numbers of "
                        "the rows. If its lines are in the order of the rows, rename that column."
                    )
                return place
        return None
    num_found, place = _best_key(grid, rows)
    if not num_found:
        cells = {str(x): header for i, header in enumerate(headers) for x in grid.cells(i)[:200]}
        hint = "".join(
            f" The closest is {x!r}, in the column {cells[x]!r}. Make the names match."
            for x in get_close_matches(names[0][:100], cells, 1, 0.75)
        )
        raise ValueError(f"No column holds the names of the samples, such as {names[0]!r}.{hint}")
    return place


def _lines_of_rows(grid: Grid, key: int | None, counts: Counts) -> tuple[np.ndarray, list[str]]:
    """For each row of counts, its line in the metadata, or −1."""
    if key is None or counts.row_names is None:
        if len(grid) != len(counts):
            raise ValueError(
                f"The {len(counts):,} samples have no names, so its lines go by position, but it "
                f"has {len(grid):,} below its header."
            )
        return np.arange(len(grid)), ["metadata joined by position"]
    names, keys = _keys(counts.row_names), _keys(grid.cells(key))
    if not (used := keys[lines := np.flatnonzero(keys.isin(names))]).is_unique:
        raise ValueError(f"It has more than one line for {used[used.duplicated()][0]!r}.")
    lines = np.append(lines, -1)[used.get_indexer(names)]
    notes = [f"metadata joined by column {grid.headers[key]!r}"]
    if len(missing := names[lines < 0]):
        if grid.headers[key] in missing:
            raise ValueError(
                f"Its first line is about the sample {grid.headers[key]!r}. Add a header."
            )
        notes.append(f"none for {len(missing):,} rows, such as {missing[0]!r}")
    return lines, notes


def with_metadata(table: Table, path: Path, options: Options) -> Table:
    """Join a file of sample metadata to a table.

    ``options`` holds the encoding, the labels' column, and the sheet if that is meant for it.
    """
    counts, label = table.counts, options.label_column
    own = Options(encoding=options.encoding, sheet=options.sheet, quote=options.quote, header=True)
    with opened(path) as source:
        if (format := format_of(source, own)) == "excel":
            grid = _best_sheet(sheets_of(source, own), counts, options)
        elif format in TYPED_GRIDS:
            grid = next(TYPED_GRIDS[format](source, own, None))()
        else:
            grid = next(delimited_grids(source, own, None, pads=True))()
        grid = _as_qiime_reads_it(grid)
        if grid.overflow:
            raise ValueError(grid.overflow)
        lines, notes = _lines_of_rows(grid, key := _key_column(grid, counts), counts)
    places = [
        i for i, header in enumerate(grid.headers) if i != key and (header or i or key is not None)
    ]
    headers = [grid.headers[place] for place in places]
    columns = {i: grid.values(i, numeric=grid.is_numeric(i)) for i in places}
    about = pd.DataFrame(columns, range(len(grid))).reindex(lines).set_axis(headers, axis=1)
    about = about.set_axis(range(len(counts)) if counts.row_names is None else counts.row_names)
    if counts.row_data is not None:
        others = counts.row_data.drop(columns=headers, errors="ignore")
        about = pd.concat([others, about.set_axis(others.index)], axis=1)
    if label is None and counts.labels is None:
        label = (
            headers[0] if len(headers) == 1 else next(filter(LABEL_HEADER.fullmatch, headers), None)
        )
    labels = counts.labels
    if label:
        if label in grid.headers:
            cells = np.append(grid.cells(grid.headers.index(label)), "")[lines]
        else:
            cells = about.iloc[:, find_column(about.columns.tolist(), label, "label_column")]
        labels, notes = (
            as_labels(cells, options.missing_label),
            [*notes, f"labels in column {label!r}"],
        )
    return table._replace(
        counts=replace(counts, row_data=about, labels=labels), notes=table.notes + notes
    )
