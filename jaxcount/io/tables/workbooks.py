"""Worksheets as grids."""

import posixpath
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import IO, TYPE_CHECKING
from xml.etree.ElementTree import fromstring
from zipfile import ZipFile, is_zipfile

import numpy as np
import pandas as pd

from jaxcount.extras import require
from jaxcount.io.files import Source, parsed_as
from jaxcount.io.matrices import chosen_part
from jaxcount.io.read_options import Options
from jaxcount.io.tables.grid import Grid, without_empty_columns
from jaxcount.io.tables.layout import Record, first_records, layout_of
from jaxcount.io.tables.typed import as_text, grid_of_frame

if TYPE_CHECKING:
    from python_calamine import CalamineWorkbook

# The tag of a cell with content, such as <c r="B7"><v>3</v></c>, gives its column and its row.
_FILLED_CELL = re.compile(rb' r="([A-Z]+)(\d+)"[^<>/]*><(?!/)')
_COLUMNS_OF_TWO_LETTERS = 27 * 26

# The rectangle around a sheet's filled cells may have this area, or this much for each of them.
_AREA_ALWAYS_ALLOWED = 2**22
_AREA_PER_CELL = 200

_RowsByNumber = dict[int, list[object]]


def _sheet_xml(file: IO[bytes], name: str) -> bytes:
    """The XML of a workbook's sheet, or nothing unless it is an .xlsx file."""
    if not is_zipfile(file):
        return b""
    archive = ZipFile(file)
    if "xl/workbook.xml" not in archive.namelist():
        return b""

    # The workbook gives each sheet the ID of a link, and the link gives the sheet's file.
    workbook = fromstring(archive.read("xl/workbook.xml"))
    links = fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    sheet = next(sheet for sheet in workbook.iterfind(".//{*}sheet") if sheet.get("name") == name)
    link_id = next(value for key, value in sheet.items() if key.endswith("}id"))
    target = next(link.attrib["Target"] for link in links if link.get("Id") == link_id)
    return archive.read(posixpath.join("xl", target).lstrip("/"))


def _column_number(letters: bytes) -> int:
    """1 for A, 26 for Z, 27 for AA, and so on."""
    number = 0
    for letter in letters:
        number = 26 * number + letter - ord("A") + 1
    return number


def _is_surely_small(xml: bytes) -> bool:
    """A quick check, which spares most sheets a search for all their cells."""
    # The rows are in order, so the last cell is in the last row.
    last_cell = _FILLED_CELL.match(xml, max(xml.rfind(b' r="'), 0))
    if last_cell is None or int(last_cell[2]) * _COLUMNS_OF_TWO_LETTERS > _AREA_ALWAYS_ALLOWED:
        return False
    return not re.search(rb' r="[A-Z]{3}', xml)


def _refuse_stray_cells(xml: bytes, name: str) -> None:
    """Raise if a few distant cells make a sheet huge.

    The library takes memory for the whole rectangle around the filled cells.
    """
    if _is_surely_small(xml):
        return
    cells = _FILLED_CELL.findall(xml)
    if not cells:
        return
    columns, rows = zip(*cells, strict=True)
    last_column = max(set(columns), key=_column_number)
    last_row = max(map(int, set(rows)))
    area = _column_number(last_column) * last_row
    if area > max(_AREA_ALWAYS_ALLOWED, _AREA_PER_CELL * len(cells)):
        raise ValueError(
            f"The sheet {name!r} has only {len(cells):,} filled cells, but they reach column "
            f"{last_column.decode()} and row {last_row:,}. Delete any that lie far from the table."
        )


def _fill_merged_cells(
    rows: list[list[object]], top_left: tuple[int, int], bottom_right: tuple[int, int]
) -> None:
    """Copy a name that is merged down several rows of one column into each of them."""
    top, left = top_left
    bottom, right = bottom_right
    if left != right or top >= len(rows) or left >= len(rows[top]):
        return
    # A count must not be repeated, so a number is taken for a name only in the first column.
    value = rows[top][left]
    if value != "" and (isinstance(value, str) or left == 0):
        for row in rows[top + 1 : bottom + 1]:
            row[left] = value


def _num_filled(row: list[object]) -> int:
    return len(row) - row.count("")


def _filled_rows(book: "CalamineWorkbook", file: IO[bytes], name: str) -> _RowsByNumber:
    """The rows of a sheet that are not empty, by their numbers."""
    with parsed_as("a workbook"):
        xml = _sheet_xml(file, name)
    _refuse_stray_cells(xml, name)
    with parsed_as("a workbook"):
        # The library refuses to look for merged cells in an .ods file.
        is_ods = is_zipfile(file) and "mimetype" in ZipFile(file).namelist()
        sheet = book.get_sheet_by_name(name, load_merged_cells=not is_ods)
        stored = sheet.to_python(skip_empty_area=False, preserve_errors=True)

    # An error such as #DIV/0! is an object, whose value is its text.
    rows: list[list[object]] = [[getattr(cell, "value", cell) for cell in row] for row in stored]
    del stored
    if not is_ods:
        for top_left, bottom_right in sheet.merged_cell_ranges or ():
            _fill_merged_cells(rows, top_left, bottom_right)
    # Counting the empty cells is quick, and spares most empty rows the conversion to text.
    return {
        number: row
        for number, row in enumerate(rows, 1)
        if _num_filled(row) and any(map(as_text, row))
    }


def _grid_of_sheet(name: str, rows: _RowsByNumber, options: Options) -> Grid:
    records = (Record(number, number, list(map(as_text, row))) for number, row in rows.items())
    layout = layout_of(first_records(records), options)
    row_numbers = [number for number in rows if number > layout.num_skipped]
    if not row_numbers:
        raise ValueError("The table has a header but no rows.")

    cells = np.array([rows[number] for number in row_numbers], object)
    is_empty = cells == ""
    width = len(layout.headers)
    if not is_empty[:, width:].all():
        row, offset = np.argwhere(~is_empty[:, width:])[0]
        raise ValueError(
            f"Row {row_numbers[row]} has a cell in column {width + offset + 1}, beyond the table."
        )

    cells[is_empty] = None
    frame = pd.DataFrame(cells[:, :width]).infer_objects()
    grid = replace(
        grid_of_frame(frame, row_numbers, "row"),
        headers=layout.headers,
        has_header=layout.has_header,
        notes=[f"sheet {name!r}", *layout.notes],
    )
    grid, _ = without_empty_columns(grid)
    return grid


def sheets_of(source: Source, options: Options) -> dict[str, Callable[[], Grid]]:
    """The sheet that was asked for, or else the visible ones that may hold a table.

    Each name has a function that makes the sheet's grid.
    """
    calamine = require("python_calamine", extra="formats")
    file = source.binary()
    with parsed_as("a workbook"):
        book = calamine.CalamineWorkbook.from_filelike(file)
    if options.sheet is None:
        names = [
            sheet.name
            for sheet in book.sheets_metadata
            if sheet.visible == calamine.SheetVisibleEnum.Visible
            and sheet.typ == calamine.SheetTypeEnum.WorkSheet
        ]
    else:
        names = [chosen_part("sheet", options.sheet, book.sheet_names)]

    rows_of = {name: _filled_rows(book, file, name) for name in names}
    filled = [name for name in names if rows_of[name]]
    # A sheet of notes has one cell in each row, and is never chosen over a table.
    tables = [name for name in filled if max(map(_num_filled, rows_of[name].values())) > 1]
    return {
        name: partial(_grid_of_sheet, name, rows_of[name], options) for name in tables or filled
    }


def only_sheet(sheets: dict[str, Callable[[], Grid]]) -> Grid:
    """The grid of the one sheet among `sheets_of`, or an error that lists them."""
    make_grid = sheets[chosen_part("sheet", None, list(sheets))]
    return make_grid()


def workbook_grids(source: Source, options: Options, _size: int | None) -> Iterator[Grid]:
    yield only_sheet(sheets_of(source, options))
