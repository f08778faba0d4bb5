"""Delimited text as grids.

Its first lines show the delimiter and the layout. pandas parses each block of regular lines, and
any other block is split a record at a time, with the same result for the regular ones.
"""

import csv
import re
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, partial
from io import BytesIO, StringIO
from itertools import chain, islice, takewhile
from typing import IO, Any

import numpy as np
import pandas as pd

from jaxcount.io.files import Source, checked_text
from jaxcount.io.read_options import Options
from jaxcount.io.tables.cells import NUMBER, WORDS_IN_PHRASE, are_headers_of_counts, num_words
from jaxcount.io.tables.grid import GROUPED_THOUSANDS, Grid, sample_size, without_empty_columns
from jaxcount.io.tables.layout import (
    TextRow,
    first_records,
    is_known_header,
    layout_of,
    usual_width,
)

_DELIMITERS = "\t;,|"
# No file that is read holds this character, so it leaves each line whole.
_WHOLE_LINES = "\0"
_HEAD_CHARACTERS, _HEAD_LINES, _LONGEST_CELL = 2**18, (64, 2_000), 2**28


@contextmanager
def _long_cells() -> Iterator[None]:
    limit = csv.field_size_limit(_LONGEST_CELL)
    try:
        yield
    finally:
        csv.field_size_limit(limit)


def _reader(lines: Iterable[str], delimiter: str, quote: str, *, strict: bool = False) -> Any:
    quoting: Any = {"quotechar": quote} if quote else {"quoting": csv.QUOTE_NONE, "quotechar": None}
    lines = (" ".join(line.split()) for line in lines) if delimiter == " " else lines
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict, **quoting)


def _sample(head: list[str], delimiter: str, quote: str) -> list[TextRow]:
    def records() -> Iterator[TextRow]:
        reader, line = _reader(head, delimiter, quote), 1
        for cells in reader:
            yield TextRow(line, reader.line_num, list(map(str.strip, cells)))
            line = reader.line_num + 1

    with _long_cells():
        return first_records(records())


def _is_cut_prose(records: list[TextRow], options: Options) -> bool:
    """Whether these are sentences cut at their commas, whose starts differ and are phrases."""
    firsts, lasts = ([record.cells[end] for record in records] for end in (0, -1))
    if any(map(str.isdigit, options.headers)) or options.header or options.says_counts:
        return False
    phrases = [num_words(cell) >= WORDS_IN_PHRASE for cell in firsts]
    widths = [len(record.cells) for record in records]
    is_uneven = 2 * widths.count(usual_width(records)) < len(records) < 2 * sum(phrases)
    if is_uneven and 2 * len(set(firsts)) > len(records):
        return not any(is_known_header(cell, options) for cell in records[0].cells[:2])
    return (
        len(set(firsts)) == len(set(lasts)) == len(records)
        and any(phrases)
        and not any(map(NUMBER.fullmatch, lasts))
        and not any(is_known_header(x, options) for record in records for x in record.cells)
        and sum(bool(NUMBER.fullmatch(cell)) for cell in records[-1].cells) < 2
    )


def _delimiter(head: list[str], quote: str, options: Options) -> str:
    """Guess the delimiter.

    It is a tab, or else the mark that sets numbers apart, or else the one that splits most evenly.
    """

    def merit(mark: str) -> tuple[bool, bool, float] | None:
        if not any(mark in line for line in head[:200]):
            return None
        records = _sample(head, mark, quote)
        rows = [x for x in records if len(x.cells) > 1 or not x.cells[0].startswith("#")]
        numeric = [any(map(NUMBER.fullmatch, row.cells[:50])) for row in rows]
        has_numbers = 2 * sum(numeric[len(rows) // 2 :]) > len(rows) - len(rows) // 2
        titles = len(list(takewhile(lambda row: len(row.cells) == 1, rows)))
        skipped = max(len(rows) // 4, min(titles, len(rows) - 2) * (has_numbers or mark == "\t"))
        widths, usual = [len(row.cells) for row in rows[skipped:]], usual_width(rows)
        if usual < 2 or widths.count(1) > max(len(widths) / 5, has_numbers or mark == "\t"):
            return None
        if mark == "," and _is_cut_prose(records, options):
            return None
        return mark == "\t", has_numbers, widths.count(usual) / len(widths)

    if merits := {mark: found for mark in _DELIMITERS if (found := merit(mark))}:
        return max(merits, key=merits.__getitem__)
    lines = [line.split() for line in islice(filter(str.strip, head), 200)] or [[""]]
    rows = lines[1:] or lines
    ends = sum(bool(NUMBER.fullmatch(words[-1].strip(quote))) for words in rows)
    # Sentences may end in numbers too, but differ in length.
    is_even = 2 * max(Counter(map(len, rows)).values()) > len(rows) or len(rows) < 5
    is_spaced = (
        options.says_counts or (2 * ends > len(rows) and is_even) or are_headers_of_counts(lines[0])
    )
    return " " if is_spaced and not options.text_column else _WHOLE_LINES


class _Splitter:
    """The lines below the header, to be taken a block at a time."""

    def __init__(self, file: IO[str], options: Options, *, pads: bool) -> None:
        head = list(islice(file, _HEAD_LINES[0]))
        length = max(sum(map(len, head)), 1)
        head += islice(file, min(_HEAD_CHARACTERS * len(head) // length, _HEAD_LINES[1]))
        checked_text("".join(head))
        delimiter, self.quote = options.delimiter, '"' if options.quote is None else options.quote
        if hint := re.fullmatch(r"sep=(.)\n", head[0]):  # which is written for Excel
            head[0], delimiter = "\n", delimiter or hint[1]
        self.delimiter = delimiter or _delimiter(head, self.quote, options)
        self.sample = _sample(head, self.delimiter, self.quote)
        self.layout = layout_of(self.sample, options)
        self.width, self.line = len(self.layout.headers), self.layout.skipped
        self.head, self.file, self.pending = head, file, deque(head[self.line :])
        self.pads, self.trusts_quotes = pads and self.delimiter == "\t", options.quote is not None
        self.has_stray_quotes: bool | None = None

    def _more_lines(self) -> Iterator[str]:
        while line := self.pending.popleft() if self.pending else self.file.readline():
            yield line

    def _literal(self, line: str) -> list[str]:
        """The cells, if quotes are plain characters."""
        cells, quote = line.split(None if self.delimiter == " " else self.delimiter), self.quote
        cells = list(map(str.strip, cells))
        if not quote or quote not in line:
            return cells
        return [
            x[1:-1].replace(2 * quote, quote) if len(x) > 1 and x[0] == x[-1] == quote else x
            for x in cells
        ]

    def _are_rows(self, lines: list[str]) -> bool:
        """Whether these lines are separate rows, which two stray quotes would join."""
        rows = [self._literal(line) for line in lines if not line.isspace()]
        if self.trusts_quotes or any(len(row) < self.width for row in rows):
            return False
        if self.has_stray_quotes is None:
            try:
                deque(_reader(self.head, self.delimiter, self.quote, strict=True), 0)
                self.has_stray_quotes = False
            except csv.Error as error:
                self.has_stray_quotes = "end of data" not in str(error)
        if self.has_stray_quotes or self.delimiter == "\t":
            return True
        known = [x.cells for x in self.sample if x.line > self.layout.skipped]
        for place in (
            i for i in range(self.width) if not any(self.quote in row[i] for row in rows)
        ):
            usual = {cell for cells in known for cell in cells[place : place + 1] if cell}
            if all(row[place] in usual or NUMBER.fullmatch(row[place]) for row in rows):
                raise ValueError(
                    f"Lines {self.line + 1} to {self.line + len(lines)} could be one row with line "
                    "breaks in a cell, or several with stray quotes. Set quote to '\"' for the "
                    "first, or to '' for the second."
                )
        return False

    def _quoted(self, line: str) -> tuple[list[str], int]:
        """The cells of the record that starts with this line, and its number of lines."""
        taken = [line]

        def further() -> Iterator[str]:
            for following in self._more_lines():
                taken.append(checked_text(following, may_be_empty=True))
                yield following

        choices = [self._literal(line)]
        try:
            cells = next(_reader(chain([line], further()), self.delimiter, self.quote, strict=True))
        except csv.Error:
            self.has_stray_quotes = True
            choices.append(next(_reader([line], self.delimiter, self.quote)))
        else:
            if len(taken) > 1 and not self._are_rows(taken):
                return list(map(str.strip, cells)), len(taken)
            choices = [cells] * (len(taken) == 1) + choices
        self.pending.extendleft(reversed(taken[1:]))
        cells = next((x for x in choices if len(x) == self.width), choices[0])
        return list(map(str.strip, cells)), 1

    def _records(self, lines: list[str]) -> list[TextRow]:
        """The records that start in these lines. The last may run on beyond them."""
        self.pending.extendleft(reversed(lines))
        records, stop = [], self.line + len(lines)
        with _long_cells():
            while self.line < stop:
                line = self.pending.popleft()
                is_quoted = self.quote and self.quote in line
                cells, size = self._quoted(line) if is_quoted else (self._literal(line), 1)
                # In a table of one column, an empty text is written as a pair of quotes.
                if any(cells) or (is_quoted and self.width == 1):
                    records.append(TextRow(self.line + 1, self.line + size, cells))
                self.line += size
        return records

    def _grid(self, body: pd.DataFrame, lines: Any, text: str, **others: Any) -> Grid:
        layout = self.layout
        grouped = (
            "." in text
            and ".000" in text
            and re.search(r"\.000(?!\d)", text)
            and GROUPED_THOUSANDS.search(text)
        )
        return Grid(
            layout.headers,
            layout.has_header,
            body,
            lambda row: f"line {lines[row]}",
            has_thousands=bool(grouped),
            notes=layout.notes,
            **others,
        )

    def _grid_of_records(self, records: list[TextRow], text: str) -> Grid:
        width, rows, overflow = self.width, [], None
        for line, _, cells in records:
            if (is_short := len(cells) < width and not self.pads) or (
                any(cells[width:]) and not overflow
            ):
                overflow = (
                    f"Line {line} has {len(cells)} cells, but line {self.layout.model_line} has "
                    f"{width}. A cell that holds {self.delimiter!r} or a line break needs quotes "
                    "round it. If the file has single quotes, set quote to that mark."
                )
                if is_short or not self.layout.has_header:
                    raise ValueError(overflow)
            if len(cells) != width:
                cells = [*(cells + [""] * width)[: width - 1], " ".join(cells[width - 1 :])]
            rows.append(cells)
        body = pd.DataFrame(np.array(rows, object).reshape(-1, width), dtype=object)
        return self._grid(
            body,
            [record.line for record in records],
            text,
            overflow=overflow,
            plain_integers=lambda: False,
        )

    def _grid_of_regular_lines(self, text: str, content: bytes, lines: range) -> Grid:
        def parsed(dtype: Any) -> pd.DataFrame:
            return pd.read_csv(
                BytesIO(content),
                sep=r"\s+" if self.delimiter == " " else self.delimiter,
                quotechar=self.quote or '"',
                quoting=csv.QUOTE_MINIMAL if self.quote else csv.QUOTE_NONE,
                header=None,
                dtype=dtype,
                keep_default_na=False,
                na_values=[""],
                skipinitialspace=True,
                low_memory=False,
            )

        with suppress(pd.errors.ParserError, pd.errors.EmptyDataError):
            body, width = parsed(None), self.width
            numbers: Any = lines
            if len(body) < len(lines):  # pandas skips an empty line.
                numbers = [n for n, x in zip(lines, text.split("\n"), strict=False) if x.strip()]
            # It also fills a short row with empty cells.
            is_full = (
                len(body) == len(numbers) and width - 1 in body and not body[width - 1].hasnans
            )
            if is_full and not any(body[place].count() for place in body.columns[width:]):
                plain = cache(lambda: not _has_unusual_integers(content, self.delimiter))
                body = body.iloc[:, :width] if width in body else body
                written = cache(lambda: parsed(object))
                return self._grid(body, numbers, text, written=written, plain_integers=plain)
        rows = enumerate(_reader(text.split("\n"), self.delimiter, self.quote), lines.start)
        with _long_cells():
            records = [
                TextRow(n, n, cells) for n, row in rows if any(cells := list(map(str.strip, row)))
            ]
        return self._grid_of_records(records, text)

    def block(self, size: int | None) -> Callable[[], Grid] | None:
        """About the wanted number of lines, or all. They are parsed on demand if their extent is
        clear.
        """
        if size is None:
            text = "".join(self.pending) + self.file.read()
            self.pending.clear()
        else:
            taken = [self.pending.popleft() for _ in range(min(size, len(self.pending)))]
            text = "".join(chain(taken, islice(self.file, size - len(taken))))
        if not checked_text(text, may_be_empty=True):
            return None
        text += "" if text.endswith("\n") else "\n"
        if self.width > 1 and _is_regular(content := text.encode(), self.delimiter, self.quote):
            num_lines = int(np.count_nonzero(np.frombuffer(content, np.uint8) == ord("\n")))
            lines, self.line = (
                range(self.line + 1, self.line + 1 + num_lines),
                self.line + num_lines,
            )
            return partial(self._grid_of_regular_lines, text, content, lines)
        return partial(self._grid_of_records, self._records(StringIO(text).readlines()), text)


def _is_regular(content: bytes, delimiter: str, quote: str) -> bool:
    """Whether quotes only enclose whole cells, each within one line."""
    if not (delimiter + quote).isascii() or not quote or quote.encode() not in content:
        return (delimiter + quote).isascii()
    codes, edges = np.frombuffer(content, np.uint8), list(f"{delimiter}\n{quote}".encode())
    quotes = np.flatnonzero(codes == ord(quote))
    if (np.searchsorted(quotes, np.flatnonzero(codes == ord("\n"))) % 2).any():
        return False
    return bool(np.isin(codes[np.append(quotes[::2] - 1, quotes[1::2] + 1)], edges).all())


def _has_unusual_integers(content: bytes, delimiter: str) -> bool:
    """Whether a cell may start with a plus sign or a needless zero, which parsing would lose."""
    if b"+" in content and re.search(rb"\+(?<!\w\+)\d", content):
        return True
    codes = np.frombuffer(b"\n" + content, np.uint8)
    before = np.flatnonzero((codes[1:-1] == ord("0")) & (codes[2:] - np.uint8(ord("0")) < 10))
    # A word and a space before them make them part of a name, as in a lineage.
    in_name = (codes[before] == ord(" ")) & np.char.isalpha(codes[before - 1].view("S1"))
    starts_cell = np.isin(codes[before], list(f"{delimiter} \t\n\"'+-".encode()))
    return bool((starts_cell & ~(in_name & (delimiter != " "))).any())


def delimited_grids(
    source: Source, options: Options, size: int | None, *, pads: bool = False
) -> Iterator[Callable[[], Grid]]:
    """Read a delimited text file as grids.

    With ``pads``, a line may leave out the tabs before its last empty cells, as in QIIME 2.
    """
    splitter = _Splitter(source.text(options.encoding), options, pads=pads)
    while block := splitter.block(size and max(size, sample_size(splitter.width))):
        if len(first := block()):
            break
    else:
        raise ValueError("The table has a header but no rows.")
    first, used = without_empty_columns(first)
    yield lambda: first
    while size and (block := splitter.block(size)):
        yield partial(lambda block: without_empty_columns(block(), used)[0], block)
