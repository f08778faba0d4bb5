"""Where the title, the header and the rows lie in delimited text or in a worksheet."""

from collections import Counter
from collections.abc import Iterable
from itertools import islice
from statistics import fmean
from typing import NamedTuple

import numpy as np

from jaxcount.io.read_options import Options
from jaxcount.io.spellings import plain
from jaxcount.io.tables.cells import (
    NUMBER,
    QIIME_HEADER,
    TEXT_HEADER,
    WORDS_IN_PHRASE,
    WORDS_IN_PROSE,
    is_label_or_name,
    is_word,
    num_words,
    number_of,
)

_MOST_ROWS = 200
_FEWEST_ROWS = 16
_ENOUGH_CELLS = 2**13
_FIRST_CELLS = 20  # of a row; more would cost time in a wide table, and show nothing new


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
    found = []
    num_cells = 0
    for record in islice((x for x in records if any(x.cells)), _MOST_ROWS):
        found.append(record)
        num_cells += len(record.cells)
        # A few rows of a wide table show its layout, and more would only cost time.
        if num_cells > _ENOUGH_CELLS and len(found) >= _FEWEST_ROWS:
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


def _is_title(record: TextRow, below: list[TextRow], width: int, options: Options) -> bool:
    """Whether a line is a comment, or text that fills too little of its row to be a header."""
    cells = record.cells
    filled = list(filter(None, cells))
    is_above_header = any(is_known_header(cell, options) for cell in below[0].cells[:_FIRST_CELLS])
    if cells[0].startswith("#") and not QIIME_HEADER.fullmatch(cells[0]):
        # A header may start so too, but then no other header follows it.
        firsts = (x.cells[0] for x in below)
        following = next((x for x in firsts if x[:1] != "#" or QIIME_HEADER.fullmatch(x)), "")
        is_worded = all(map(is_word, below[0].cells[1:_FIRST_CELLS])) and _has_numbers(below[-1])
        if QIIME_HEADER.fullmatch(following) or is_worded:
            return True
    if any(map(NUMBER.fullmatch, filled[1:] or filled)):
        return cells[0].startswith("#") and len(cells) != width
    is_known = any(is_known_header(x, options) and " " not in x for x in filled[:_FIRST_CELLS])
    if is_known and not (is_above_header or _has_numbers(below[-1])):
        return False  # The texts below it may be wider, since they hold the delimiter.
    is_alone = (
        filled == cells[:1] and width > 1 and (width > 2 or " " in cells[0] or is_above_header)
    )
    return is_alone or len(cells) < width - 1 or 2 * len(filled) < width - 1


def _could_be_row(title: TextRow, rows: list[TextRow]) -> bool:
    """Whether it may be a label without its text, or a text without its label."""
    firsts = _column(rows, 0)
    least = WORDS_IN_PROSE if any(map(NUMBER.fullmatch, rows[-1].cells)) else WORDS_IN_PHRASE
    is_prose = bool(firsts) and fmean(map(num_words, firsts)) >= least
    return not _has_numbers(rows[-1]) and (is_prose or title.cells[0] in firsts)


def _words_make_header(top: list[str], rows: list[TextRow], options: Options) -> bool:
    """Decide for a first row that has neither numbers nor prose."""
    is_known = any(is_known_header(cell, options) for cell in top)
    is_terse = not any(" " in cell for cell in top)
    columns = [_column(rows, place) for place, cell in enumerate(top) if cell]
    if any(map(_is_numeric, columns)):
        return True
    if len(top) == 1:
        return is_known and (is_terse or top[0] in options.headers)
    # Labels repeat, so a first one that never does is likelier to be a header.
    repeats = 2 if is_terse else 8
    return is_known or not rows or any(0 < repeats * len(set(x)) <= len(x) for x in columns)


def _numbers_make_header(top: list[str], line: int, rows: list[TextRow]) -> bool:
    """Decide for a first row that has numbers."""
    filled = [place for place, cell in enumerate(top) if cell]
    numeric = [place for place in filled if _is_numeric(_column(rows, place))]
    has_empty_corner = bool(numeric) and any(_column(rows, place) for place in range(filled[0]))
    is_numbered_by_pandas = len(numeric) < len(top) > 1 and top == list(map(str, range(len(top))))
    if has_empty_corner or (is_numbered_by_pandas and rows):
        return True
    if any(is_label_or_name(top[place]) for place in filled):
        return True
    cells = [top[place] for place in (numeric if rows else filled)]
    numbers = [number_of(match) for match in map(NUMBER.fullmatch, cells) if match]
    is_rising = len(numbers) > 2 and (np.diff(numbers) > 0).all()
    if is_rising or len(set(numbers)) == len(numbers) >= 10:
        raise ValueError(
            f"Line {line} could hold counts or numbered columns. Set header to say which."
        )
    return False


def _has_header(top: list[str], line: int, rows: list[TextRow], options: Options) -> bool:
    words = [place for place, cell in enumerate(top) if is_word(cell)]
    num_numbers = sum(bool(NUMBER.fullmatch(cell)) for cell in top)
    may_hold_text = num_numbers < 3 and len(words) < _FIRST_CELLS
    has_prose = may_hold_text and any(num_words(cell) >= WORDS_IN_PROSE for cell in top)
    # Words above numbers make a header. Beside prose, a single one may be an unusual label.
    above_numbers = (place for place in words if _is_numeric(_column(rows, place)))
    if len(list(islice(above_numbers, 2))) > has_prose:
        return True
    if has_prose or any(top[place] in _column(rows, place) for place in words):
        return False
    if num_numbers:
        return _numbers_make_header(top, line, rows)
    return _words_make_header(top, rows, options)


def _lacks_first_header(top: TextRow, rows: list[TextRow], width: int) -> bool:
    """Whether the header is one cell short, as when R writes row names."""
    lasts = _column(rows, width - 1)
    if len(top.cells) != width - 1 or not lasts:
        return False
    distinct = len({row.cells[0] for row in rows}) == len(rows) > 1
    return _is_numeric(lasts) or (distinct and all(len(row.cells) == width for row in rows))


def _extent(cells: list[str]) -> int:
    return 1 + max(place for place, cell in enumerate(cells) if cell)


def layout_of(records: list[TextRow], options: Options) -> Layout:
    if not records:
        raise ValueError("The file holds no table.")
    width = usual_width(records)
    start = 0
    while start < len(records) - 1 and _is_title(
        records[start], records[start + 1 :], width, options
    ):
        start += 1
    top, *rows = records[start:]
    headers = ["", *top.cells] if _lacks_first_header(top, rows, width) else top.cells
    headers = headers[: _extent(headers)]
    has_header = options.header
    if has_header is None:
        has_header = _has_header(headers, top.line, rows, options)
    if has_header:
        headers = list(map(plain, headers))
        skipped = top.last_line
    else:
        start = next((i for i in range(start) if _could_be_row(records[i], records[start:])), start)
        full = [record for record in records[start:] if len(record.cells) == width] or [top]
        headers = [""] * max(_extent(record.cells) for record in full)
        top = full[0]
        skipped = records[start - 1].last_line if start else 0
    notes = [f"a title above line {records[start].line} left out"] if start else []
    return Layout(headers, has_header, skipped, top.line, notes)
