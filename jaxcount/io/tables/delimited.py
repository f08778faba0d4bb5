"""Delimited text as grids. Its first lines, the *head*, show the delimiter and the layout."""

import csv
import re
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain, count, islice
from typing import IO, TYPE_CHECKING, NamedTuple

import numpy as np

from jaxcount.arguments import option
from jaxcount.io.files import Source, checked_text
from jaxcount.io.read_options import Options
from jaxcount.io.tables.cells import WORDS_IN_PHRASE, are_headers_of_counts, is_number, num_words
from jaxcount.io.tables.grid import DistinctCells, Grid, sample_size, without_empty_columns
from jaxcount.io.tables.layout import (
    Record,
    first_records,
    is_known_header,
    layout_of,
    usual_width,
)

if TYPE_CHECKING:
    from _csv import Reader

# These are tried in this order, which settles a tie.
_USUAL_DELIMITERS = "\t", ";", ",", "|"
_DELIMITER_NAMES = {"\t": "tabs", ";": "semicolons", ",": "commas", "|": "bars", " ": "spaces"}
# No file that is read holds this character, so as a delimiter it leaves each line whole.
_WHOLE_LINES = "\0"

# The head has this many lines, and then further ones of about this many characters.
_HEAD_LINES = 64
_HEAD_CHARACTERS = 2**20
_LONGEST_CELL = 2**28
# The first words of lines are surely labels if, on average, each starts this many of them.
_FEWEST_ROWS_OF_LABEL = 5


@contextmanager
def _allowing_long_cells() -> Iterator[None]:
    """The limit of the `csv` module is global, so it is raised only while we read."""
    earlier_limit = csv.field_size_limit(_LONGEST_CELL)
    try:
        yield
    finally:
        csv.field_size_limit(earlier_limit)


def _reader(lines: Iterable[str], delimiter: str, quote: str, *, strict: bool = True) -> "Reader":
    """A parser of the lines. With an empty ``quote``, quotes are plain characters."""
    if delimiter == " ":
        # Any run of spaces or tabs is one delimiter.
        lines = (" ".join(line.split()) + "\n" for line in lines)
    elif delimiter == _WHOLE_LINES:
        lines = (line.strip() + "\n" for line in lines)
    return csv.reader(
        lines,
        delimiter=delimiter,
        quotechar=quote or None,
        quoting=csv.QUOTE_MINIMAL if quote else csv.QUOTE_NONE,
        skipinitialspace=True,
        strict=strict,
    )


def _records(reader: "Reader") -> Iterator[Record]:
    line = 1
    for cells in reader:
        yield Record(line, reader.line_num, list(map(str.strip, cells)))
        line = reader.line_num + 1


def _trial_records(head: list[str], delimiter: str, quote: str) -> list[Record]:
    """The first records. Stray quotes pass here, and are refused when the rows are read."""
    return first_records(_records(_reader(head, delimiter, quote, strict=False)))


# Choosing the delimiter


class _Merit(NamedTuple):
    """How well a delimiter splits a table. The fields are compared in order.

    Attributes:
        is_tab: whether it is the tab, which is seldom part of a cell.
        evenness: the share of the records that have the usual number of cells.
        sets_numbers_apart: whether most rows have a cell that is a number.
    """

    is_tab: bool
    evenness: float
    sets_numbers_apart: bool


def _share_of_usual_width(records: list[Record]) -> float:
    widths = [len(record.cells) for record in records]
    return widths.count(usual_width(records)) / len(widths)


def _is_prose_cut_at_commas(records: list[Record], options: Options) -> bool:
    """Whether these are sentences cut at their commas, whose starts differ and are phrases."""
    first_cells = (cell for record in records[:4] for cell in record.cells[:50])
    if any(is_known_header(cell, options) for cell in first_cells):
        return False
    if options.header or options.says_counts or any(map(str.isdigit, options.headers)):
        return False

    starts = [record.cells[0] for record in records]
    ends = [record.cells[-1] for record in records]
    num_phrases = sum(num_words(start) >= WORDS_IN_PHRASE for start in starts)
    if _share_of_usual_width(records) < 0.5:
        return 2 * min(num_phrases, len(set(starts))) > len(records)

    # Even records are a table, unless they have neither numbers nor a label that repeats.
    has_numbers = any(map(is_number, ends + records[-1].cells[2:]))
    never_repeats = len(set(starts)) == len(set(ends)) == len(records)
    return num_phrases > 0 and never_repeats and not has_numbers


def _merit_of(delimiter: str, head: list[str], quote: str, options: Options) -> _Merit | None:
    """How well a delimiter splits the head, or None if it does not make a table of it."""
    records = _trial_records(head, delimiter, quote)
    if not records:
        raise ValueError("The file holds no table.")
    rows = records[len(records) // 2 :]  # These lie below any title.
    num_split = sum(len(row.cells) > 1 for row in rows)
    num_with_numbers = sum(any(map(is_number, row.cells[:50])) for row in rows)
    sets_numbers_apart = 2 * num_with_numbers > len(rows)

    # It must split nearly all rows. But a short table may have one broken row, which is an error
    # and no sign of prose, if anything else shows that it is a table.
    top = records[0].cells
    has_known_header = len(top) > 1 and is_known_header(top[0], options)
    is_surely_table = sets_numbers_apart or has_known_header or delimiter == "\t"
    has_one_broken_row = is_surely_table and 0 < num_split == len(rows) - 1
    if not (num_split > 0.8 * len(rows) or has_one_broken_row):
        return None
    if delimiter == "," and _is_prose_cut_at_commas(records, options):
        return None
    return _Merit(delimiter == "\t", _share_of_usual_width(records), sets_numbers_apart)


def _is_one_column_of_numbers(lines: list[str]) -> bool:
    """If so, any commas are decimal marks. A line without one shows that they split nothing."""
    starts_with_one_cell = "," not in lines[0] or is_number(lines[0])
    has_line_without_comma = any("," not in line for line in lines)
    return starts_with_one_cell and has_line_without_comma and all(map(is_number, lines[1:]))


def _is_split_by_spaces(lines: list[str], quote: str, options: Options) -> bool:
    """Spaces separate cells if the lines end in numbers and, unlike sentences, are even."""
    if options.text_column:
        return False
    if options.says_counts or are_headers_of_counts(lines[0].split()):
        return True
    rows = [line.split() for line in lines[1:] or lines]
    num_ending_in_number = sum(is_number(row[-1].strip(quote)) for row in rows)
    num_of_usual_width = max(Counter(map(len, rows)).values())
    is_even = 2 * num_of_usual_width > len(rows) or len(rows) < 5
    return is_even and 2 * num_ending_in_number > len(rows)


def _detected_delimiter(head: list[str], quote: str, options: Options) -> str:
    """The delimiter that splits the header and the first rows into equal numbers of cells.

    Where several do, `_Merit` ranks them. Where none does, it is the space or there is none.
    """
    lines = list(islice(filter(None, map(str.strip, head)), 200))
    if _is_one_column_of_numbers(lines):
        lines = [line.replace(",", ".") for line in lines]

    text = "".join(lines)
    merits = {}
    for delimiter in _USUAL_DELIMITERS:
        merit = _merit_of(delimiter, head, quote, options) if delimiter in text else None
        if merit is not None:
            merits[delimiter] = merit
    if merits:
        return max(merits, key=lambda delimiter: merits[delimiter])
    return " " if _is_split_by_spaces(lines, quote, options) else _WHOLE_LINES


def _has_plain_quotes(head: list[str], delimiter: str) -> bool:
    """Whether quotes are plain characters, as they may be between tabs or in lines of prose."""
    if delimiter not in ("\t", _WHOLE_LINES) or '"' not in "".join(head):
        return False
    starts_with_quoted_cell = re.match('"[^"]*"\t', head[0])
    if starts_with_quoted_cell:
        return False

    # They are plain if the head cannot be parsed otherwise, unless it merely ends inside a cell.
    reader = _reader(head, delimiter, '"')
    try:
        long_records = [record for record in _records(reader) if record.line < record.last_line]
    except csv.Error:
        is_head_cut_off = sum(map(len, head)) >= _HEAD_CHARACTERS
        return not (is_head_cut_off and reader.line_num >= len(head))

    # They are also plain if two of them would join lines that each look like a row.
    for record in long_records:
        lines = head[record.line - 1 : record.last_line]
        if all(delimiter in line or line.isspace() for line in lines):
            return True
    return False


# Reading the rows


class _RowReader:
    """The rows below the header, to be taken a batch at a time.

    With ``may_be_short``, a line may leave out the tabs before its last empty cells.
    """

    def __init__(self, file: IO[str], options: Options, *, may_be_short: bool) -> None:
        head = list(islice(file, _HEAD_LINES)) + file.readlines(_HEAD_CHARACTERS)
        checked_text("".join(head))

        # Excel takes the delimiter from a first line such as "sep=;". It is blanked, and not
        # removed, so that the other lines keep their numbers.
        delimiter = options.delimiter
        excel_hint = re.fullmatch(r"sep=(.)\n", head[0])
        if excel_hint and len(head) > 1:
            head[0] = "\n"
            delimiter = excel_hint[1] if delimiter is None else delimiter

        self.is_quote_given = options.quote is not None
        quote = '"' if options.quote is None else options.quote
        self.is_delimiter_given = delimiter is not None
        if delimiter is None:
            delimiter = _detected_delimiter(head, quote, options)
        self.delimiter = delimiter or _WHOLE_LINES
        if not self.is_quote_given and _has_plain_quotes(head, self.delimiter):
            quote = ""

        records = _trial_records(head, self.delimiter, quote)
        self.layout = layout_of(records, options)
        num_skipped = self.layout.num_skipped
        self.first_rows = [record.cells for record in records if record.line > num_skipped]
        self.width = len(self.layout.headers)
        self.may_be_short = may_be_short and self.delimiter == "\t"
        self.reader = _reader(chain(head[num_skipped:], file), self.delimiter, quote)
        self.overflow: str | None = None
        self.first_lines = [line for line in head[:_HEAD_LINES] if line.strip()]

    def refuse_sentences(self, options: Options) -> None:
        """Raise if lines like "Sorry, I am late" could be whole texts, or labels and texts."""
        if self.is_delimiter_given or options.header or options.headers or options.says_counts:
            return
        are_spaced = all(line.partition(self.delimiter)[2][:1] == " " for line in self.first_lines)
        if self.delimiter not in ",;" or not are_spaced:
            return
        if any(" " not in cell and is_known_header(cell, options) for cell in self.layout.headers):
            return
        rows = self.first_rows or [self.layout.headers]
        starts = [row[0] for row in rows]
        has_numbers = any(all(map(is_number, cells)) for cells in zip(*rows, strict=False))
        are_names = all(re.search(r"\d", start) for start in starts)
        are_labels = 1 < len(set(starts)) <= len(starts) / _FEWEST_ROWS_OF_LABEL
        if not (has_numbers or are_names or are_labels):
            raise ValueError(
                f"Each line could be one text, or {starts[0][:40]!r} could be the label of what "
                f"follows it. Set {option('delimiter')} to '' for the first, or to "
                f"{self.delimiter!r} for the second."
            )

    def _are_usual(self, cells: list[str], column: int) -> bool:
        """Whether each of these cells is a number, or occurs in that column of the first rows."""
        usual = {row[column] for row in self.first_rows if column < len(row)} - {""}
        return all(cell in usual or is_number(cell) for cell in cells)

    def _refuse_joined_rows(self, cells: list[str], first_line: int, last_line: int) -> None:
        """Raise if the lines of one record look like rows, which two stray quotes have joined."""
        if self.is_quote_given:
            return
        lines = re.split(r"\n\s*", self.delimiter.join(cells))
        rows = [record.cells for record in _records(_reader(lines, self.delimiter, quote=""))]
        if any(len(row) < self.width for row in rows):
            return

        # Each line has enough cells. They are rows if another column makes sense in all of them.
        other_columns = [
            column for column, cell in enumerate(cells[: self.width]) if "\n" not in cell
        ]
        if other_columns:
            look_like_rows = any(
                self._are_usual([row[column] for row in rows], column) for column in other_columns
            )
        else:
            look_like_rows = not self.layout.has_header
        if look_like_rows:
            raise ValueError(
                f"Lines {first_line} to {last_line} could be one row with line breaks in a cell, "
                f"or several with stray quotes. Set {option('quote')} to '\"' for the first, or to "
                "'' for the second."
            )

    def _wrong_width(self, cells: list[str], line: int) -> str:
        return (
            f"Line {line} has {len(cells)} cells, but line {self.layout.model_line} has "
            f"{self.width}. A cell that holds {self.delimiter!r} or a line break needs quotes "
            f"round it. If the file has single quotes, set {option('quote')} to that mark."
        )

    def _fitted(self, cells: list[str], line: int) -> list[str]:
        """A row with too few or too many cells, at the table's width."""
        if len(cells) < self.width:
            if not self.may_be_short:
                raise ValueError(self._wrong_width(cells, line))
            return cells + [""] * (self.width - len(cells))

        # Further cells are joined into the last one. That is an error unless there is a header
        # and the last column turns out to hold texts.
        has_further_text = bool("".join(cells[self.width :]).strip())
        if has_further_text and self.overflow is None:
            self.overflow = self._wrong_width(cells, line)
            if not self.layout.has_header:
                raise ValueError(self.overflow)
        return [*cells[: self.width - 1], " ".join(cells[self.width - 1 :])]

    def _notes(self) -> list[str]:
        if self.width == 1:
            return self.layout.notes
        name = _DELIMITER_NAMES.get(self.delimiter, repr(self.delimiter))
        return [f"split at {name}", *self.layout.notes]

    def next_grid(self, size: int | None) -> Grid | None:
        """The next ``size`` rows, or all of them. At the end of the file there is no grid."""
        # Each distinct cell gets the next code when it is first looked up.
        code_of_cell = defaultdict(count(1).__next__, {"": 0})
        codes = array("i")
        line_numbers: list[int] = []
        line = self.layout.num_skipped + self.reader.line_num + 1
        try:
            for cells in self.reader:
                last_line = self.layout.num_skipped + self.reader.line_num
                if last_line > line:
                    self._refuse_joined_rows(cells, line, last_line)
                # Empty rows are skipped. But in one column, a pair of quotes is an empty text.
                if any(map(str.strip, cells)) or len(cells) == self.width == 1:
                    if len(cells) != self.width:
                        cells = self._fitted(cells, line)
                    codes.fromlist(list(map(code_of_cell.__getitem__, cells)))
                    line_numbers.append(line)
                    if len(line_numbers) == size:
                        break
                line = last_line + 1
        except csv.Error as error:
            raise ValueError(
                f"Line {line} has a quote that does not enclose a whole cell ({error}). If quotes "
                f"are plain characters in this file, set {option('quote')} to ''."
            ) from None

        checked_text("".join(code_of_cell), may_be_empty=True)
        if not line_numbers:
            return None
        return Grid(
            headers=self.layout.headers,
            has_header=self.layout.has_header,
            codes=np.frombuffer(codes, np.intc).reshape(-1, self.width),
            distinct_cells=DistinctCells(list(code_of_cell)),
            line_numbers=np.array(line_numbers),
            delimiter=self.delimiter,
            overflow=self.overflow,
            notes=self._notes(),
        )


def delimited_grids(
    source: Source, options: Options, size: int | None, *, may_be_short: bool = False
) -> Iterator[Grid]:
    """Read a delimited text file as grids of ``size`` rows, or as one grid.

    With ``may_be_short``, a line may leave out the tabs before its last empty cells, as in QIIME 2.
    """
    with _allowing_long_cells():
        rows = _RowReader(source.text(options.encoding), options, may_be_short=may_be_short)
        if source.suffix != ".csv":
            rows.refuse_sentences(options)
        first_size = None if size is None else max(size, sample_size(rows.width))
        grid = rows.next_grid(first_size)
    if grid is None:
        raise ValueError("The table has a header but no rows.")

    kept_columns = None
    while grid is not None:
        grid, kept_columns = without_empty_columns(grid, kept_columns)
        yield grid
        with _allowing_long_cells():
            grid = rows.next_grid(size)
