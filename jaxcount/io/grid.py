"""Delimited text as a rectangle of cells, without the title and empty lines around it."""

import csv
import re
from collections import defaultdict
from collections.abc import Iterator
from io import StringIO
from itertools import count, islice
from statistics import median_low
from typing import NamedTuple

import numpy as np

DELIMITERS = "\t;,|"
_SAMPLE_ROWS = 50


class Grid(NamedTuple):
    """A table has few distinct cells, so each is held, and later parsed, only once.

    Attributes:
        codes: rows × columns, each a place in ``texts``.
        texts: the distinct cells, without the spaces around them.
        lines: the line on which each row ends.
    """

    codes: np.ndarray
    texts: np.ndarray
    lines: np.ndarray


def _records(text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    lines = StringIO(text)
    reader = csv.reader(
        map(str.strip, lines) if delimiter == " " else lines,
        delimiter=delimiter,
        skipinitialspace=True,
    )
    return ((reader.line_num, row) for row in reader if any(map(str.strip, row)))


def _usual_width(text: str, delimiter: str) -> int:
    widths = [len(row) for _, row in islice(_records(text, delimiter), _SAMPLE_ROWS)]
    return median_low(widths[len(widths) // 2 :] or [0])


def _choose_delimiter(text: str) -> str:
    def width(delimiter: str) -> int:
        try:
            return _usual_width(text, delimiter)
        except csv.Error:
            return 0  # a long row is one oversized field under the wrong delimiter

    # Commas and spaces also occur inside the cells of files that use another delimiter.
    return next((mark for mark in DELIMITERS if width(mark) > 1), " ")


def read_grid(text: str, delimiter: str | None) -> Grid:
    delimiter = delimiter or _choose_delimiter(text)
    width = _usual_width(text, delimiter)
    places: defaultdict[str, int] = defaultdict(count(1).__next__, {"": 0})
    rows: list[np.ndarray] = []
    lines: list[int] = []
    for line, row in _records(text, delimiter):
        if not rows and _is_title(row, width):
            continue
        rows.append(np.fromiter(map(places.__getitem__, row), np.int32, len(row)))
        lines.append(line)
    if not rows:
        raise ValueError("The file holds no table.")

    texts = np.array([cell.strip() for cell in places], object)
    filled = texts != ""
    if len(rows[0]) == width - 1 and any(filled[row[-1]] for row in rows[1:]):
        rows[0] = np.append(0, rows[0])  # R writes no header for its row names
    width = 1 + int(np.flatnonzero(filled[rows[0]])[-1])
    for line, codes in zip(lines, rows, strict=True):
        if len(codes) < width or filled[codes[width:]].any():
            raise ValueError(
                f"Line {line} has {len(codes)} cells, but line {lines[0]} has {width}."
            )
    cells = np.stack([row[:width] for row in rows])
    return Grid(cells[:, filled[cells].any(0)], texts, np.array(lines))


def _is_title(row: list[str], width: int) -> bool:
    """Text that fills too little of the row to be a header. A row of numbers is never skipped."""
    cells = [cell for cell in row if cell.strip()]
    if any(re.fullmatch(r"\s*[-+]?[\d.]+\s*", cell) for cell in cells[1:] or cells):
        return row[0].startswith("#") and len(row) != width
    alone = len(cells) == 1 and bool(row[0].strip()) and width > 2
    return alone or len(row) < width - 1 or 2 * len(cells) < width - 1
