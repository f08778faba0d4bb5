"""Where the title, the header and the rows lie in delimited text or in a worksheet."""

from collections import Counter
from collections.abc import Iterable
from itertools import islice, pairwise
from statistics import fmean
from typing import NamedTuple

import numpy as np

from jaxcount.io.read_options import Options
from jaxcount.io.spellings import plain
from jaxcount.io.tables.cells import (
    NUMBER,
    TEXT_HEADER,
    WORDS_IN_PHRASE,
    WORDS_IN_PROSE,
    is_label_or_name,
    is_word,
    num_words,
)

_MOST_ROWS, _FEWEST_ROWS, _ENOUGH_CELLS = 200, 16, 2**13
_FIRST_CELLS = 20  # of a row; more would cost time in a wide table, and show nothing new
_MIN_DISTINCT_CELLS, _REPEATS_OF_LABELS = 10, 8


class TextRow(NamedTuple):
    """A row's stripped cells, with the numbers of its first and last lines."""

    line: int
    last_line: int
    cells: list[str]


class Layout(NamedTuple):
    """Where a table's header and rows lie.

    The rows begin after ``skipped`` lines, and ``model_line`` shows how wide they should be.
    """

    headers: list[str]
    has_header: bool
    skipped: int
    model_line: int
    notes: list[str]


def first_records(records: Iterable[TextRow]) -> list[TextRow]:
    """Enough of the first records that are not empty to show the layout."""
    found, num_cells = [], 0
    for record in islice((x for x in records if any(x.cells)), _MOST_ROWS):
        found.append(record)
        if (num_cells := num_cells + len(record.cells)) > _ENOUGH_CELLS and len(
            found
        ) >= _FEWEST_ROWS:
            break
    return found


def usual_width(records: list[TextRow]) -> int:
    """The width of most of the later records, which lie below any title."""
    widths = Counter(len(record.cells) for record in records[len(records) // 3 :])
    return max(widths, key=lambda width: (widths[width], width), default=0)


def is_known_header(cell: str, options: Options) -> bool:
    known = is_label_or_name(cell) or TEXT_HEADER.fullmatch(cell) or cell in options.headers
    return bool(cell and known and not NUMBER.fullmatch(cell))


def _column(rows: list[TextRow], place: int) -> list[str]:
    return [cell for row in rows for cell in row.cells[place : place + 1] if cell]


def _is_numeric(cells: list[str]) -> bool:
    return 2 * sum(map(is_word, cells)) < len(cells)


def _has_numbers(record: TextRow) -> bool:
    return sum(bool(NUMBER.fullmatch(cell)) for cell in record.cells[:_FIRST_CELLS]) > 1


def _num_titles(records: list[TextRow], width: int, options: Options) -> int:
    """Count the title lines above the header.

    A title is text that fills too little of its row to be a header.
    """
    for number, (record, below) in enumerate(pairwise(records)):
        cells, filled = record.cells, [cell for cell in record.cells if cell]
        is_above_header = any(is_known_header(cell, options) for cell in below.cells[:_FIRST_CELLS])
        if any(map(NUMBER.fullmatch, filled[1:] or filled)):
            is_title = cells[0].startswith("#") and len(cells) != width
        elif any(
            is_known_header(x, options) and " " not in x for x in filled[:_FIRST_CELLS]
        ) and not (is_above_header or _has_numbers(records[-1])):
            is_title = False  # The texts below it may be wider, since they hold the delimiter.
        else:
            alone = (
                filled == cells[:1]
                and width > 1
                and (width > 2 or " " in cells[0] or is_above_header)
            )
            is_title = alone or len(cells) < width - 1 or 2 * len(filled) < width - 1
        if not is_title:
            return number
    return len(records) - 1


def _could_be_row(title: TextRow, rows: list[TextRow]) -> bool:
    """Whether it may be a label without its text, or a text without its label."""
    firsts = _column(rows, 0)
    least = WORDS_IN_PROSE if any(map(NUMBER.fullmatch, rows[-1].cells)) else WORDS_IN_PHRASE
    is_prose = bool(firsts) and fmean(map(num_words, firsts)) >= least
    return not _has_numbers(rows[-1]) and (is_prose or title.cells[0] in firsts)


def _has_header(top: list[str], line: int, rows: list[TextRow], options: Options) -> bool:
    filled = [place for place, cell in enumerate(top) if cell]
    numbers = [place for place in filled if NUMBER.fullmatch(top[place])]
    worded = (i for i in filled if is_word(top[i]) and _is_numeric(_column(rows, i)))
    may_hold_text = len(numbers) < 3 and len(filled) < _FIRST_CELLS
    has_prose = may_hold_text and any(num_words(top[i]) >= WORDS_IN_PROSE for i in filled)
    # Words above numbers make a header. Beside prose, a single one may be an unusual label.
    if len(list(islice(worded, 2))) > has_prose:
        return True
    columns = {place: _column(rows, place) for place in filled}
    if has_prose or any(is_word(top[i]) and top[i] in columns[i] for i in filled):
        return False
    numeric = [place for place in filled if _is_numeric(columns[place])]
    terse = not any(" " in cell for cell in top)
    if not numbers:
        known = any(is_known_header(cell, options) for cell in top)
        if len(top) == 1:
            return bool(numeric) or (known and (terse or top[0] in options.headers))
        # Labels repeat, so a first one that never does is likelier to be a header.
        repeats = 2 if terse else _REPEATS_OF_LABELS
        alone = any(0 < repeats * len(set(x)) <= len(x) for x in columns.values())
        return known or alone or bool(numeric) or not rows
    if numeric and any(_column(rows, place) for place in range(filled[0])):
        return True  # The column of row names has no header.
    if any(is_label_or_name(top[place]) for place in filled):
        return True
    if len(numeric) < len(top) > 1 and top == list(map(str, range(len(top)))) and rows:
        return True  # pandas numbers the columns so.
    first = [float(top[i].replace(",", ".")) for i in numbers if i in numeric or not rows]
    rising = len(first) > 2 and (np.diff(first) > 0).all()
    if rising or len(set(first)) == len(first) >= _MIN_DISTINCT_CELLS:
        raise ValueError(
            f"Line {line} could hold counts or numbered columns. Set header to say which."
        )
    return False


def _lacks_first_header(top: TextRow, rows: list[TextRow], width: int) -> bool:
    """Whether the header is one cell short, as when R writes row names."""
    if len(top.cells) != width - 1 or not (lasts := _column(rows, width - 1)):
        return False
    distinct = len({row.cells[0] for row in rows}) == len(rows) > 1
    return _is_numeric(lasts) or (distinct and all(len(row.cells) == width for row in rows))


def _extent(cells: list[str]) -> int:
    return 1 + max(place for place, cell in enumerate(cells) if cell)


def layout_of(records: list[TextRow], options: Options) -> Layout:
    if not records:
        raise ValueError("The file holds no table.")
    width = usual_width(records)
    start = _num_titles(records, width, options)
    top, rows = records[start], records[start + 1 :]
    headers = [""] * _lacks_first_header(top, rows, width) + top.cells
    headers, has_header = headers[: _extent(headers)], options.header
    if has_header is None:
        has_header = _has_header(headers, top.line, rows, options)
    if has_header:
        headers, skipped = list(map(plain, headers)), top.last_line
    else:
        start = next((i for i in range(start) if _could_be_row(records[i], records[start:])), start)
        full = [record for record in records[start:] if len(record.cells) == width] or [top]
        headers, top = [""] * max(_extent(record.cells) for record in full), full[0]
        skipped = records[start - 1].last_line if start else 0
    notes = [f"a title above line {records[start].line} left out"] * bool(start)
    return Layout(headers, has_header, skipped, top.line, notes)
