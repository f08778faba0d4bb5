"""Delimited text as a `Grid`, without the title and empty lines around it.

The first lines show the layout, and pandas then parses the rest.
"""

import csv
import re
from collections.abc import Iterator
from functools import cache
from io import BytesIO, StringIO
from itertools import dropwhile, islice
from statistics import median_low
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxcount.io.files import head_of
from jaxcount.io.grid import GROUPED_THOUSANDS, Grid
from jaxcount.io.headers import LABEL_HEADER, NAME_HEADER, NUMBER, is_word

DELIMITERS = "\t;,|"
_SAMPLE_ROWS = 50
_MIN_DISTINCT_CELLS = 10


class _Row(NamedTuple):
    """It lies after so many lines, and ends on another."""

    after: int
    line: int
    cells: list[str]


def _rows(text: str, delimiter: str) -> Iterator[_Row]:
    lines, after = StringIO(text), 0
    reader = csv.reader(
        map(str.strip, lines) if delimiter == " " else lines,
        delimiter=delimiter,
        skipinitialspace=True,
    )
    for cells in reader:
        if any(map(str.strip, cells)):
            yield _Row(after, reader.line_num, cells)
        after = reader.line_num


def _usual_width(text: str, delimiter: str) -> int:
    widths = [len(row.cells) for row in islice(_rows(text, delimiter), _SAMPLE_ROWS)]
    return median_low(widths[len(widths) // 2 :] or [0])


def _choose_delimiter(text: str) -> str:
    def width(delimiter: str) -> int:
        try:
            return _usual_width(text, delimiter) if delimiter in text else 0
        except csv.Error:
            return 0  # a long row is one oversized field under the wrong delimiter

    # Commas and spaces also occur inside the cells of files that use another delimiter.
    found = [mark for mark in DELIMITERS if width(mark) > 1]
    # So do the semicolons of a lineage, but they leave the numbers joined.
    if found[:2] == [";", ","] and re.search(r"\d,[\d.]+,", text):
        return ","
    return found[0] if found else " "


def _is_title(row: list[str], width: int) -> bool:
    """Text that fills too little of the row to be a header. A row of numbers is never skipped."""
    cells = [cell for cell in row if cell.strip()]
    if any(re.fullmatch(r"\s*[-+]?[\d.]+\s*", cell) for cell in cells[1:] or cells):
        return row[0].startswith("#") and len(row) != width
    alone = (
        len(cells) == 1 < width and bool(row[0].strip()) and (width > 2 or " " in row[0].strip())
    )
    return alone or len(row) < width - 1 or 2 * len(cells) < width - 1


def _has_header(top: list[str], rows: list[_Row]) -> bool:
    def numeric(place: int) -> bool:
        return not any(is_word(x.strip()) for row in rows[1:] for x in row.cells[place : place + 1])

    filled = [place for place, cell in enumerate(top) if cell]
    unnamed = any(cell.strip() for row in rows[1:] for cell in row.cells[: filled[0]])
    if unnamed or any(is_word(top[i]) and numeric(i) for i in filled):
        return True
    if not any(map(NUMBER.fullmatch, top)):
        return True
    if any(LABEL_HEADER.fullmatch(top[i]) or NAME_HEADER.fullmatch(top[i]) for i in filled):
        return True
    first = [
        float(top[i].replace(",", ".")) for i in filled if NUMBER.fullmatch(top[i]) and numeric(i)
    ]
    rising = len(first) > 2 and (np.diff(first) > 0).all()
    if rising or len(set(first)) == len(first) >= _MIN_DISTINCT_CELLS:
        raise ValueError(
            f"Line {rows[0].line} could hold counts or numbered columns. Set header to say which."
        )
    return False


def _widest(rows: Iterator[_Row], width: int, top_line: int) -> int:
    """Rows may differ only in empty cells at their ends."""
    widest = width
    for _, line, cells in rows:
        if len(cells) < width or any(map(str.strip, cells[width:])):
            raise ValueError(
                f"Line {line} has {len(cells)} cells, but line {top_line} has {width}."
            )
        widest = max(widest, len(cells))
    return widest


def _parse(content: bytes, delimiter: str, widest: int, dtype: Any) -> pd.DataFrame:
    frame = pd.read_csv(
        BytesIO(content),
        sep=r"\s+" if delimiter == " " else delimiter,
        header=None,
        names=range(widest),
        index_col=False,
        dtype=dtype,
        keep_default_na=False,
        na_values=[""],
        skipinitialspace=True,
        low_memory=False,
    )
    if (empty := frame[0].isna().to_numpy(copy=True)).any():
        empty[empty] = frame[empty].isna().all(axis=1)
        frame = frame[~empty]
    return frame


def _has_leading_zeros(content: bytes, delimiter: str) -> bool:
    codes = np.frombuffer(b"\n" + content, np.uint8)
    before = np.flatnonzero((codes[1:-1] == ord("0")) & (codes[2:] - np.uint8(ord("0")) < 10))
    # A word and a space before them make them part of a name, as in a lineage.
    in_name = (codes[before] == ord(" ")) & np.char.isalpha(codes[before - 1].view("S1"))
    starts_cell = np.isin(codes[before], list(f'{delimiter} \t\n"+-'.encode()))
    return bool((starts_cell & ~(in_name & (delimiter != " "))).any())


def split(text: str, delimiter: str | None, header: bool | None) -> Grid:
    head = head_of(text)
    delimiter = delimiter or _choose_delimiter(head)
    width = _usual_width(head, delimiter)
    rows = list(
        islice(dropwhile(lambda x: _is_title(x.cells, width), _rows(head, delimiter)), _SAMPLE_ROWS)
    )
    if not rows:
        raise ValueError("The file holds no table.")
    top = [cell.strip() for cell in rows[0].cells]
    if len(top) == width - 1 and any(row.cells[-1].strip() for row in rows[1:]):
        top = ["", *top]  # R writes no header for its row names
    width = 1 + max(place for place, cell in enumerate(top) if cell)
    header = _has_header(top := top[:width], rows) if header is None else header
    if header and len(rows) == 1 and head == text:
        raise ValueError("The table has a header but no rows.")
    skipped = rows[0].line if header else rows[0].after
    start = sum(map(len, islice(StringIO(head), skipped)))

    def all_rows() -> Iterator[_Row]:
        return dropwhile(lambda row: row.line <= skipped, _rows(text, delimiter))

    content, widest = text[start:].encode(), _widest(iter(rows[header:]), width, rows[0].line)
    names = top[:width] if header else list(map(str, range(1, width + 1)))
    try:
        body = _parse(content, delimiter, widest, None)
        # pandas fills a short row with empty cells.
        regular = not body[width - 1].hasnans and body.iloc[:, width:].isna().all(axis=None)
    except pd.errors.ParserError:
        regular = False
    if not regular:
        widest = _widest(all_rows(), width, rows[0].line)
        body = _parse(content, delimiter, widest, None)
    used = [place for place in range(width) if top[place] or body[place].notna().any()]
    return Grid(
        [names[place] for place in used] if header else names[: len(used)],
        header,
        body if len(used) == widest else body[used],
        cache(lambda: _parse(content, delimiter, widest, object)[used]),
        cache(lambda: not _has_leading_zeros(content, delimiter)),
        lambda row: f"line {next(islice(all_rows(), row, None)).line}",
        ".000" in text and bool(re.search(r"\.000(?!\d)", text) and GROUPED_THOUSANDS.search(text)),
    )
