"""Worksheets as grids."""

import re
from collections.abc import Callable, Iterator
from functools import partial
from posixpath import join
from typing import IO, Any
from xml.etree.ElementTree import fromstring
from zipfile import ZipFile, is_zipfile

import numpy as np
import pandas as pd

from jaxcount.extras import require
from jaxcount.io.files import Source, parsed_as
from jaxcount.io.matrices import the_one
from jaxcount.io.read_options import Options
from jaxcount.io.tables.grid import Grid, without_empty_columns
from jaxcount.io.tables.layout import TextRow, first_records, layout_of
from jaxcount.io.tables.typed import as_text, grid_of_frame

_FILLED_CELL = re.compile(rb' r="([A-Z]+)(\d+)"[^<>/]*><(?!/)')
_ALWAYS_ALLOWED = 2**22
_AREA_PER_CELL = 200


def _sheet_xml(file: IO[bytes], name: str) -> bytes:
    """The XML of a workbook's sheet, or nothing unless it is an .xlsx file."""
    if not is_zipfile(file) or "xl/workbook.xml" not in (archive := ZipFile(file)).namelist():
        return b""
    sheets, links = (
        fromstring(archive.read(f"xl/{x}")) for x in ("workbook.xml", "_rels/workbook.xml.rels")
    )
    sheet = next(x for x in sheets.iterfind(".//{*}sheet") if x.get("name") == name)
    link = next(value for key, value in sheet.items() if key.endswith("}id"))
    target = next(x.attrib["Target"] for x in links if x.get("Id") == link)
    return archive.read(join("xl", target).lstrip("/"))


def _column_number(letters: bytes) -> int:
    return sum((letter - ord("A") + 1) * 26**power for power, letter in enumerate(letters[::-1]))


def _refuse_stray_cells(xml: bytes, name: str) -> None:
    """Raise if a few distant cells make a sheet huge.

    The library takes memory for the whole rectangle around the filled cells.
    """
    last = _FILLED_CELL.match(xml, max(xml.rfind(b' r="'), 0))
    if last and int(last[2]) * 27 * 26 <= _ALWAYS_ALLOWED and not re.search(rb' r="[A-Z]{3}', xml):
        return  # Rows are in order, and two letters name at most 702 columns.
    cells = _FILLED_CELL.findall(xml)
    if cells:
        letters, numbers = zip(*cells, strict=True)
        right = max(set(letters), key=_column_number)
        bottom = max(map(int, set(numbers)))
        if _column_number(right) * bottom > max(_ALWAYS_ALLOWED, _AREA_PER_CELL * len(cells)):
            raise ValueError(
                f"The sheet {name!r} has only {len(cells):,} filled cells, but they reach column "
                f"{right.decode()} and row {bottom:,}. Delete any that lie far from the table."
            )


def _rows(book: Any, file: IO[bytes], name: str) -> dict[int, list[Any]]:
    """The rows of a sheet that are not empty, by their numbers."""
    with parsed_as("a workbook"):
        xml = _sheet_xml(file, name)
    _refuse_stray_cells(xml, name)
    with parsed_as("a workbook"):
        # The library refuses to look for merged cells in an .ods file.
        is_ods = is_zipfile(file) and "mimetype" in ZipFile(file).namelist()
        sheet = book.get_sheet_by_name(name, load_merged_cells=not is_ods)
        rows = sheet.to_python(skip_empty_area=False, preserve_errors=True)
    rows = [[getattr(cell, "value", cell) for cell in row] for row in rows]  # Errors become text.
    # A name that is merged down several rows belongs to each. A count must not be repeated.
    for (top, left), (bottom, right) in [] if is_ods else sheet.merged_cell_ranges:
        value = rows[top][left] if top < len(rows) and left == right < len(rows[top]) else ""
        if isinstance(value, str) or not left:
            for row in rows[top + 1 : bottom + 1] if value != "" else []:
                row[left] = value
    filled = {number: row for number, row in enumerate(rows, 1) if row.count("") < len(row)}
    return {number: row for number, row in filled.items() if any(map(as_text, row))}


def _grid(name: str, rows: dict[int, list[Any]], options: Options) -> Grid:
    records = (TextRow(n, n, list(map(as_text, row))) for n, row in rows.items())
    layout = layout_of(first_records(records), options)
    numbers = [number for number in rows if number > layout.skipped]
    if not numbers:
        raise ValueError("The table has a header but no rows.")
    cells = np.array([rows[number] for number in numbers], object)
    width = len(layout.headers)
    empty = cells == ""
    if not empty[:, width:].all():
        row, column = np.argwhere(~empty[:, width:])[0]
        raise ValueError(
            f"Row {numbers[row]} has a cell in column {width + column + 1}, beyond the table."
        )
    frame = pd.DataFrame(np.where(empty, np.array(None), cells)[:, :width]).infer_objects()
    notes = [f"sheet {name!r}", *layout.notes]
    grid = grid_of_frame(
        frame, numbers, "row", headers=layout.headers, has_header=layout.has_header, notes=notes
    )
    return without_empty_columns(grid)[0]


def sheets_of(source: Source, options: Options) -> dict[str, Callable[[], Grid]]:
    """The sheet that was asked for, or else the visible ones that may hold a table."""
    calamine = require("python_calamine", extra="formats")
    file = source.binary()
    with parsed_as("a workbook"):
        book = calamine.CalamineWorkbook.from_filelike(file)
    visible = calamine.SheetVisibleEnum.Visible
    worksheet = calamine.SheetTypeEnum.WorkSheet
    names = [x.name for x in book.sheets_metadata if x.visible == visible and x.typ == worksheet]
    if options.sheet is not None:
        names = [the_one("sheet", options.sheet, book.sheet_names)]
    filled = {name: rows for name in names if (rows := _rows(book, file, name))}
    # A sheet of notes is never chosen over a table.
    tables = [x for x in filled if any(len(row) - row.count("") > 1 for row in filled[x].values())]
    return {name: partial(_grid, name, filled[name], options) for name in tables or filled}


def workbook_grids(source: Source, options: Options, _: int | None) -> Iterator[Grid]:
    sheets = sheets_of(source, options)
    yield sheets[the_one("sheet", None, list(sheets))]()
