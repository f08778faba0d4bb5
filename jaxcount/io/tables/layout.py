"""Where the title, the header and the rows lie in delimited text or in a worksheet."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from statistics import fmean
from typing import NamedTuple

import numpy as np

from jaxcount.arguments import option
from jaxcount.io.read_options import Options
from jaxcount.io.spellings import plain
from jaxcount.io.tables.cells import (
    NUMBER,
    QIIME_HEADER,
    TEXT_HEADER,
    WORDS_IN_PHRASE,
    WORDS_IN_PROSE,
    is_label_or_name,
    is_number,
    is_word,
    num_words,
    number_of,
)

_MOST_RECORDS = 200
_FEWEST_RECORDS = 16
_ENOUGH_CELLS = 2**13
_FIRST_CELLS = 20  # More of a row would cost time in a wide table, and show nothing new.


class Record(NamedTuple):
    """The stripped cells of a title, a header or a row, with its first and last line numbers.

    The two differ if a quoted cell holds a line break.
    """

    line: int
    last_line: int
    cells: list[str]


class Layout(NamedTuple):
    """Where a table's header and rows lie.

    Attributes:
        headers: one for each column. They are all empty if the table has no header.
        num_skipped: the number of lines before the first row.
        model_line: the line that shows how many cells a row should have.
    """

    headers: list[str]
    has_header: bool
    num_skipped: int
    model_line: int
    notes: list[str]


def first_records(records: Iterable[Record]) -> list[Record]:
    """Enough of the first records that are not empty to show the layout."""
    filled = (record for record in records if any(record.cells))
    found = []
    num_cells = 0
    for record in islice(filled, _MOST_RECORDS):
        found.append(record)
        num_cells += len(record.cells)
        # A few rows of a wide table show its layout, and more would only cost time.
        if num_cells > _ENOUGH_CELLS and len(found) >= _FEWEST_RECORDS:
            break
    return found


def usual_width(records: list[Record]) -> int:
    """The commonest width of the later records, which lie below any title. A tie goes wider."""
    num_with_width = Counter(len(record.cells) for record in records[len(records) // 3 :])
    return max(num_with_width, key=lambda width: (num_with_width[width], width), default=0)


def is_known_header(cell: str, options: Options) -> bool:
    """Whether a cell is a usual header of labels, names or texts, or one that an option names."""
    if not cell or is_number(cell):
        return False
    return bool(is_label_or_name(cell) or TEXT_HEADER.fullmatch(cell) or cell in options.headers)


def _filled_cells(rows: list[Record], column: int) -> list[str]:
    """The cells of a column that are not empty. A short row has none."""
    return [row.cells[column] for row in rows if column < len(row.cells) and row.cells[column]]


def _is_numeric(cells: list[str]) -> bool:
    """Whether there are cells, and fewer than half of them are words."""
    return 2 * sum(map(is_word, cells)) < len(cells)


def _has_several_numbers(record: Record) -> bool:
    return sum(map(is_number, record.cells[:_FIRST_CELLS])) > 1


def _filled_width(cells: list[str]) -> int:
    """The number of cells up to the last that is not empty."""
    return 1 + max(column for column, cell in enumerate(cells) if cell)


# Titles


def _is_comment_above_header(record: Record, below: list[Record]) -> bool:
    """A header may start with # too, but then no other header follows it."""
    first = record.cells[0]
    if not first.startswith("#") or QIIME_HEADER.fullmatch(first):
        return False
    # QIIME's header may follow further comments.
    for later in below:
        if QIIME_HEADER.fullmatch(later.cells[0]):
            return True
        if not later.cells[0].startswith("#"):
            break
    is_next_worded = all(map(is_word, below[0].cells[1:_FIRST_CELLS]))
    return is_next_worded and _has_several_numbers(below[-1])


def _is_title(record: Record, below: list[Record], width: int, options: Options) -> bool:
    """Whether a record is a comment, or text that fills too little of its row to be a header."""
    if _is_comment_above_header(record, below):
        return True
    cells = record.cells
    filled = list(filter(None, cells))

    # Numbers after the first cell, or alone, make a row, unless it is a comment of another width.
    if any(map(is_number, filled[1:] or filled)):
        return cells[0].startswith("#") and len(cells) != width

    # The header of a table of texts may be narrower than its rows, if they hold the delimiter.
    is_above_header = any(is_known_header(cell, options) for cell in below[0].cells[:_FIRST_CELLS])
    has_known_header = any(
        is_known_header(cell, options) and " " not in cell for cell in filled[:_FIRST_CELLS]
    )
    if has_known_header and not is_above_header and not _has_several_numbers(below[-1]):
        return False

    # Above two columns, one word by itself may be a header that lacks its first cell.
    has_only_first_cell = filled == cells[:1]
    if has_only_first_cell and (width > 2 or (width == 2 and (" " in cells[0] or is_above_header))):
        return True
    return len(cells) < width - 1 or 2 * len(filled) < width - 1


def _num_titles(records: list[Record], width: int, options: Options) -> int:
    """How many of the first records are titles or comments. The last record never is."""
    for index, record in enumerate(records[:-1]):
        if not _is_title(record, records[index + 1 :], width, options):
            return index
    return len(records) - 1


def _could_be_row(title: Record, rows: list[Record]) -> bool:
    """Whether a supposed title may be a label without its text, or a text without its label."""
    if _has_several_numbers(rows[-1]):
        return False
    first_cells = _filled_cells(rows, 0)
    if not first_cells:
        return False
    has_number = any(map(is_number, rows[-1].cells))
    fewest_words = WORDS_IN_PROSE if has_number else WORDS_IN_PHRASE
    return title.cells[0] in first_cells or fmean(map(num_words, first_cells)) >= fewest_words


# The header


@dataclass(frozen=True)
class _FirstRecord:
    """The record below any titles, with the rules that say whether it is a header or a row."""

    cells: list[str]
    line: int
    rows: list[Record]
    options: Options

    def is_header(self) -> bool:
        """The first rule that applies decides."""
        if self._has_words_above_numbers():
            return True
        if self._has_prose or self._has_word_that_recurs_below():
            return False

        if self._num_numbers:
            if self._has_empty_corner() or self._is_numbered_by_pandas() or self._names_a_role():
                return True
            self._refuse_numbers_that_could_be_headers()
            return False

        if self._numeric_columns:
            return True
        if len(self.cells) == 1:
            return self._is_header_of_only_column()
        return self._has_known_header() or not self.rows or self._stands_above_labels()

    def _below(self, column: int) -> list[str]:
        return _filled_cells(self.rows, column)

    @cached_property
    def _filled_columns(self) -> list[int]:
        return [column for column, cell in enumerate(self.cells) if cell]

    @cached_property
    def _word_columns(self) -> list[int]:
        return [column for column, cell in enumerate(self.cells) if is_word(cell)]

    @cached_property
    def _numeric_columns(self) -> list[int]:
        """The columns that have a cell in this record, and numbers below it."""
        return [column for column in self._filled_columns if _is_numeric(self._below(column))]

    @cached_property
    def _num_numbers(self) -> int:
        return sum(map(is_number, self.cells))

    @cached_property
    def _has_prose(self) -> bool:
        """Among many other cells or several numbers, a long cell is only a long name."""
        if self._num_numbers >= 3 or len(self._word_columns) >= _FIRST_CELLS:
            return False
        return any(num_words(cell) >= WORDS_IN_PROSE for cell in self.cells)

    def _has_words_above_numbers(self) -> bool:
        """Beside prose, a single such word may be an unusual label, so two are needed."""
        num_needed = 2 if self._has_prose else 1
        columns = (column for column in self._word_columns if _is_numeric(self._below(column)))
        return len(list(islice(columns, num_needed))) == num_needed

    def _has_word_that_recurs_below(self) -> bool:
        """Such a word is a label."""
        return any(self.cells[column] in self._below(column) for column in self._word_columns)

    def _has_empty_corner(self) -> bool:
        """The cell above the names of the rows is often left empty."""
        empty_columns = range(self._filled_columns[0])
        return bool(self._numeric_columns) and any(map(self._below, empty_columns))

    def _is_numbered_by_pandas(self) -> bool:
        """pandas heads unnamed columns 0, 1, 2. Those could be counts only if all are numeric."""
        width = len(self.cells)
        if width < 2 or not self.rows or len(self._numeric_columns) == width:
            return False
        return self.cells == list(map(str, range(width)))

    def _names_a_role(self) -> bool:
        return any(is_label_or_name(self.cells[column]) for column in self._filled_columns)

    def _refuse_numbers_that_could_be_headers(self) -> None:
        """Years and identifiers rise, or never repeat, as counts seldom do."""
        columns = self._numeric_columns if self.rows else self._filled_columns
        matches = (NUMBER.fullmatch(self.cells[column]) for column in columns)
        numbers = [number_of(match) for match in matches if match]
        are_rising = len(numbers) > 2 and (np.diff(numbers) > 0).all()
        are_distinct = len(numbers) >= 10 and len(set(numbers)) == len(numbers)
        if are_rising or are_distinct:
            raise ValueError(
                f"Line {self.line} could hold counts or numbered columns. Set {option('header')} "
                "to say which."
            )

    def _has_known_header(self) -> bool:
        return any(is_known_header(cell, self.options) for cell in self.cells)

    def _is_header_of_only_column(self) -> bool:
        """A sentence may end in a word such as "message", so it must also be a single word."""
        cell = self.cells[0]
        return self._has_known_header() and (" " not in cell or cell in self.options.headers)

    def _stands_above_labels(self) -> bool:
        """Labels repeat, so a first one that never does is likelier to be a header."""
        # Headers seldom hold spaces, so with any the labels must repeat more often.
        has_spaces = any(" " in cell for cell in self.cells)
        fewest_repeats = 8 if has_spaces else 2
        for column in self._filled_columns:
            cells = self._below(column)
            if cells and len(cells) >= fewest_repeats * len(set(cells)):
                return True
        return False


def _lacks_first_header(top: Record, rows: list[Record], width: int) -> bool:
    """Whether the header is one cell short, as when R writes row names."""
    last_cells = _filled_cells(rows, width - 1)
    if len(top.cells) != width - 1 or not last_cells:
        return False
    if _is_numeric(last_cells):
        return True
    has_row_names = len(rows) > 1 and len({row.cells[0] for row in rows}) == len(rows)
    return has_row_names and all(len(row.cells) == width for row in rows)


# The whole layout


def _notes_on_titles(records: list[Record], num_titles: int) -> list[str]:
    if not num_titles:
        return []
    return [f"a title above line {records[num_titles].line} left out"]


def _layout_without_header(records: list[Record], num_titles: int, width: int) -> Layout:
    rows = records[num_titles:]
    # With no header to mark the start of the table, a supposed title may be an incomplete row.
    for index, title in enumerate(records[:num_titles]):
        if _could_be_row(title, rows):
            num_titles = index
            break

    full_rows = [record for record in records[num_titles:] if len(record.cells) == width]
    if not full_rows:
        full_rows = rows[:1]
    num_columns = max(_filled_width(row.cells) for row in full_rows)
    return Layout(
        headers=[""] * num_columns,
        has_header=False,
        num_skipped=records[num_titles - 1].last_line if num_titles else 0,
        model_line=full_rows[0].line,
        notes=_notes_on_titles(records, num_titles),
    )


def layout_of(records: list[Record], options: Options) -> Layout:
    """The layout of a table, from its `first_records`."""
    if not records:
        raise ValueError("The file holds no table.")
    width = usual_width(records)
    num_titles = _num_titles(records, width, options)

    top, *rows = records[num_titles:]
    cells = top.cells
    if _lacks_first_header(top, rows, width):
        cells = ["", *cells]
    cells = cells[: _filled_width(cells)]

    has_header = options.header
    if has_header is None:
        has_header = _FirstRecord(cells, top.line, rows, options).is_header()
    if not has_header:
        return _layout_without_header(records, num_titles, width)
    return Layout(
        headers=list(map(plain, cells)),
        has_header=True,
        num_skipped=top.last_line,
        model_line=top.line,
        notes=_notes_on_titles(records, num_titles),
    )
