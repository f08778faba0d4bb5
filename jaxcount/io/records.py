"""Delimited text whose cells may be prose, with its quotes, commas and line breaks."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from io import StringIO
from itertools import islice
from typing import NamedTuple

from jaxcount.io.splitting import DELIMITERS

_SAMPLE_CHARACTERS, _SAMPLE_LINES, _SAMPLE_ROWS = 2**20, 10_000, 200
# No file that is read holds this character, so it leaves each line whole.
WHOLE_LINES = "\0"


class Record(NamedTuple):
    line: int
    cells: list[str]


@contextmanager
def long_cells() -> Iterator[None]:
    limit = csv.field_size_limit(2**31 - 1)
    try:
        yield
    finally:
        csv.field_size_limit(limit)


def _quoted(text: str, delimiter: str, *, strict: bool) -> Iterator[Record]:
    lines = StringIO(re.sub(r"(?m)^[^\S\n]+$", "", text) if delimiter == WHOLE_LINES else text)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)
    line = 1
    for row in reader:
        # In a table of one column, an empty text is written as a pair of quotes.
        if any(cells := [cell.strip() for cell in row]) or (row and delimiter == WHOLE_LINES):
            yield Record(line, cells)
        line = reader.line_num + 1


def _literal(text: str, delimiter: str) -> Iterator[Record]:
    def bare(cell: str) -> str:
        quoted = len(cell) > 1 and cell[0] == cell[-1] == '"'
        return cell[1:-1].replace('""', '"') if quoted else cell

    for line, row in enumerate(text.split("\n"), 1):
        cells = list(map(str.strip, row.split(delimiter)))
        if any(cells := list(map(bare, cells)) if '"' in row else cells):
            yield Record(line, cells)


def usual_width(records: list[Record]) -> int:
    widths = Counter(len(record.cells) for record in records)
    return max(widths, key=lambda width: (widths[width], width), default=0)


def sample(text: str, delimiter: str | None) -> tuple[str, list[Record]]:
    """The delimiter, which by default is the one that splits most evenly, and the first records."""

    start = "\n".join(text[:_SAMPLE_CHARACTERS].split("\n", _SAMPLE_LINES)[:_SAMPLE_LINES])

    def first_records(mark: str) -> list[Record]:
        with long_cells():
            return list(islice(_quoted(start, mark, strict=False), _SAMPLE_ROWS))

    def evenness(mark: str) -> float:
        records = first_records(mark)
        records = records[len(records) // 4 :]  # past any title
        widths, usual = [len(record.cells) for record in records], usual_width(records)
        splits = usual > 1 and widths.count(1) <= len(widths) / 5
        return widths.count(usual) / len(widths) if splits else 0

    if delimiter is None:
        scores = {mark: evenness(mark) if mark in start else 0 for mark in DELIMITERS}
        delimiter = max(scores, key=scores.__getitem__) if any(scores.values()) else WHOLE_LINES
    return delimiter, first_records(delimiter)


def read_records(text: str, delimiter: str) -> list[Record]:
    """Quotes are plain characters unless the whole file uses them as CSV does.

    Between tabs they are also plain if every line is a full row, since two stray ones could
    otherwise join the rows between them.
    """
    if delimiter == "\t":
        records = list(_literal(text, delimiter))
        if len({len(record.cells) for record in records}) == 1:
            return records
    try:
        with long_cells():
            return list(_quoted(text, delimiter, strict=True))
    except csv.Error:
        return list(_literal(text, delimiter))
