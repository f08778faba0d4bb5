"""Delimited text as grids. Its first lines show the delimiter and the layout."""

import csv
import re
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain, count, islice
from typing import IO, Any

import numpy as np

from jaxcount.io.files import Source, checked_text
from jaxcount.io.read_options import Options
from jaxcount.io.tables.cells import NUMBER, WORDS_IN_PHRASE, are_headers_of_counts, num_words
from jaxcount.io.tables.grid import Grid, Texts, sample_size, without_empty_columns
from jaxcount.io.tables.layout import (
    TextRow,
    first_records,
    is_known_header,
    layout_of,
    usual_width,
)

# No file that is read holds this character, so it leaves each line whole.
_WHOLE_LINES = "\0"
_DELIMITERS = {"\t": "tabs", ";": "semicolons", ",": "commas", "|": "bars"}
_HEAD_CHARACTERS = 2**20
_HEAD_LINES = 64
_LONGEST_CELL = 2**28


@contextmanager
def _long_cells() -> Iterator[None]:
    limit = csv.field_size_limit(_LONGEST_CELL)
    try:
        yield
    finally:
        csv.field_size_limit(limit)


def _reader(lines: Iterable[str], delimiter: str, quote: str, *, strict: bool = True) -> Any:
    quoting: Any = {"quotechar": quote} if quote else {"quoting": csv.QUOTE_NONE, "quotechar": None}
    if delimiter == " ":
        lines = (" ".join(line.split()) + "\n" for line in lines)
    elif delimiter == _WHOLE_LINES:
        lines = (line.strip() + "\n" for line in lines)
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict, **quoting)


def _records(reader: Any) -> Iterator[TextRow]:
    line = 1
    for cells in reader:
        yield TextRow(line, reader.line_num, list(map(str.strip, cells)))
        line = reader.line_num + 1


def _is_cut_prose(records: list[TextRow], options: Options) -> bool:
    """Whether these are sentences cut at their commas, whose starts differ and are phrases."""
    is_table = any(is_known_header(cell, options) for x in records[:4] for cell in x.cells[:50])
    if is_table or options.header or options.says_counts or any(map(str.isdigit, options.headers)):
        return False
    firsts = [record.cells[0] for record in records]
    lasts = [record.cells[-1] for record in records]
    num_phrases = sum(num_words(cell) >= WORDS_IN_PHRASE for cell in firsts)
    widths = [len(record.cells) for record in records]
    if 2 * widths.count(usual_width(records)) < len(records):
        return 2 * min(num_phrases, len(set(firsts))) > len(records)
    has_numbers = any(map(NUMBER.fullmatch, lasts + records[-1].cells[2:]))
    return num_phrases > 0 and len(set(firsts)) == len(set(lasts)) == len(lasts) and not has_numbers


def _delimiter(head: list[str], quote: str, options: Options) -> str:
    """The mark that splits the header and the first rows into equal numbers of cells.

    Where several do, a tab comes first, and then a mark that sets numbers apart.
    """
    lines = list(islice(filter(None, map(str.strip, head)), 200))
    has_one_name = "," not in lines[0] or NUMBER.fullmatch(lines[0])
    if has_one_name and all(map(NUMBER.fullmatch, lines[1:])) and any("," not in x for x in lines):
        lines = [line.replace(",", ".") for line in lines]  # One column has decimal commas.

    merits = {}
    for mark in filter("".join(lines).__contains__, _DELIMITERS):
        records = first_records(_records(_reader(head, mark, quote, strict=False)))
        if not records:
            raise ValueError("The file holds no table.")
        rows = records[len(records) // 2 :]  # which lie below any title
        num_split = sum(len(row.cells) > 1 for row in rows)
        has_numbers = 2 * sum(any(map(NUMBER.fullmatch, x.cells[:50])) for x in rows) > len(rows)
        is_headed = len(records[0].cells) > 1 and is_known_header(records[0].cells[0], options)
        # A short table may have one broken row, which is an error and no sign of prose.
        num_excused = has_numbers or is_headed or mark == "\t"
        splits = num_split > 0.8 * len(rows) or num_split + num_excused == len(rows) > 1
        if splits and not (mark == "," and _is_cut_prose(records, options)):
            widths = [len(record.cells) for record in records]
            evenness = widths.count(usual_width(records)) / len(widths)
            merits[mark] = mark == "\t", evenness, has_numbers
    if merits:
        return max(merits, key=merits.__getitem__)

    # Spaces separate cells if the lines end in numbers. Sentences may too, but differ in length.
    words = [line.split() for line in lines[1:] or lines]
    num_ends = sum(bool(NUMBER.fullmatch(line[-1].strip(quote))) for line in words)
    is_even = 2 * max(Counter(map(len, words)).values()) > len(words) or len(words) < 5
    holds_counts = options.says_counts or are_headers_of_counts(lines[0].split())
    is_spaced = holds_counts or (2 * num_ends > len(words) and is_even)
    return " " if is_spaced and not options.text_column else _WHOLE_LINES


def _has_plain_quotes(head: list[str], delimiter: str) -> bool:
    """Whether quotes are plain characters, as they may be between tabs or in lines of prose."""
    if delimiter not in ("\t", _WHOLE_LINES) or re.match('"[^"]*"\t', head[0]):
        return False
    if '"' not in "".join(head):
        return False
    reader = _reader(head, delimiter, '"')
    try:
        spans = [head[x.line - 1 : x.last_line] for x in _records(reader) if x.line < x.last_line]
    except csv.Error:
        # A long file's head may end inside a cell.
        return reader.line_num < len(head) or sum(map(len, head)) < _HEAD_CHARACTERS
    return any(all(delimiter in line or line.isspace() for line in span) for span in spans)


class _Body:
    """The rows below the header, to be taken a block at a time."""

    def __init__(self, file: IO[str], options: Options, *, pads: bool) -> None:
        head = list(islice(file, _HEAD_LINES)) + file.readlines(_HEAD_CHARACTERS)
        checked_text("".join(head))
        delimiter = options.delimiter
        excel_hint = re.fullmatch(r"sep=(.)\n", head[0])
        if excel_hint and len(head) > 1:
            head[0] = "\n"
            delimiter = delimiter or excel_hint[1]
        self.quote = '"' if options.quote is None else options.quote
        self.delimiter = delimiter or _delimiter(head, self.quote, options)
        self.trusts_quotes = options.quote is not None
        if not self.trusts_quotes and _has_plain_quotes(head, self.delimiter):
            self.quote = ""
        self.pads = pads and self.delimiter == "\t"
        sample = first_records(_records(_reader(head, self.delimiter, self.quote, strict=False)))
        self.layout = layout_of(sample, options)
        self.first_rows = [x.cells for x in sample if x.line > self.layout.skipped]
        self.width = len(self.layout.headers)
        self.reader = _reader(chain(head[self.layout.skipped :], file), self.delimiter, self.quote)
        self.overflow: str | None = None

    def _refuse_joined_rows(self, cells: list[str], first: int, last: int) -> None:
        """Raise if the lines of one record look like rows, which two stray quotes have joined."""
        lines = re.split(r"\n\s*", self.delimiter.join(cells))
        rows = [record.cells for record in _records(_reader(lines, self.delimiter, ""))]
        if self.trusts_quotes or any(len(row) < self.width for row in rows):
            return

        def is_usual(place: int) -> bool:
            usual = {cell for row in self.first_rows for cell in row[place : place + 1] if cell}
            return all(row[place] in usual or NUMBER.fullmatch(row[place]) for row in rows)

        others = [place for place, cell in enumerate(cells[: self.width]) if "\n" not in cell]
        if any(map(is_usual, others)) or not (others or self.layout.has_header):
            raise ValueError(
                f"Lines {first} to {last} could be one row with line breaks in a cell, or several "
                "with stray quotes. Set quote to '\"' for the first, or to '' for the second."
            )

    def _fitted(self, cells: list[str], line: int) -> list[str]:
        """A row with too few or too many cells, at the table's width."""
        is_short = len(cells) < self.width and not self.pads
        if is_short or ("".join(cells[self.width :]).strip() and not self.overflow):
            self.overflow = (
                f"Line {line} has {len(cells)} cells, but line {self.layout.model_line} has "
                f"{self.width}. A cell that holds {self.delimiter!r} or a line break needs quotes "
                "round it. If the file has single quotes, set quote to that mark."
            )
            if is_short or not self.layout.has_header:
                raise ValueError(self.overflow)
        cells = cells + [""] * (self.width - len(cells))
        return [*cells[: self.width - 1], " ".join(cells[self.width - 1 :])]

    def block(self, size: int | None) -> Grid | None:
        """The next ``size`` rows, or all of them. At the end of the file there is no grid."""
        lookup = defaultdict(count(1).__next__, {"": 0})
        codes = array("i")
        lines: list[int] = []
        line = self.layout.skipped + self.reader.line_num + 1
        try:
            for cells in self.reader:
                last = self.layout.skipped + self.reader.line_num
                if last > line:
                    self._refuse_joined_rows(cells, line, last)
                # In a table of one column, an empty text is written as a pair of quotes.
                if any(map(str.strip, cells)) or len(cells) == self.width == 1:
                    cells = cells if len(cells) == self.width else self._fitted(cells, line)
                    codes.fromlist(list(map(lookup.__getitem__, cells)))
                    lines.append(line)
                    if len(lines) == size:
                        break
                line = last + 1
        except csv.Error as error:
            raise ValueError(
                f"Line {line} has a quote that does not enclose a whole cell ({error}). If quotes "
                "are plain characters in this file, set quote to ''."
            ) from None
        checked_text("".join(lookup), may_be_empty=True)
        if not lines:
            return None
        notes = self.layout.notes
        if self.delimiter not in (",", _WHOLE_LINES):
            notes = [f"split at {_DELIMITERS.get(self.delimiter, repr(self.delimiter))}", *notes]
        return Grid(
            self.layout.headers,
            self.layout.has_header,
            np.frombuffer(codes, np.intc).reshape(-1, self.width),
            Texts(list(lookup)),
            np.array(lines),
            overflow=self.overflow,
            notes=notes,
        )


def delimited_grids(
    source: Source, options: Options, size: int | None, *, pads: bool = False
) -> Iterator[Grid]:
    """Read a delimited text file as grids.

    With ``pads``, a line may leave out the tabs before its last empty cells, as in QIIME 2.
    """
    with _long_cells():
        body = _Body(source.text(options.encoding), options, pads=pads)
        grid = body.block(size and max(size, sample_size(body.width)))
    if grid is None:
        raise ValueError("The table has a header but no rows.")
    used = None
    while grid is not None:
        grid, used = without_empty_columns(grid, used)
        yield grid
        with _long_cells():
            grid = body.block(size)
