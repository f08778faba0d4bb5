"""Tables with a text in each row, and perhaps its label and name."""

from itertools import dropwhile
from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxcount.counts.table import Counts
from jaxcount.io.headers import LABEL_HEADER, NAME_HEADER, NUMBER, TEXT_HEADER, find_column
from jaxcount.io.labels import as_labels
from jaxcount.io.options import Options, Roles, Table, listed
from jaxcount.io.records import WHOLE_LINES, Record, read_records, sample, usual_width
from jaxcount.models.text import tokens_of

_WORDS_IN_PHRASE, _WORDS_IN_PROSE = 2, 5
MAX_NUMERIC_COLUMNS, _MAX_COLUMNS = 10, 200
_MIN_ROWS_FOR_LIST = 5
_MIN_ROWS_FOR_NAMES, _MAX_TITLE_ROWS, _REPEATS_OF_LABELS = 10, 10, 8


class _Column(NamedTuple):
    """What its first cells show. ``words`` is their mean number in a cell."""

    header: str
    numeric: bool
    words: float
    distinct: bool


class _Layout(NamedTuple):
    """``start`` is the line of the first text."""

    headers: list[str]
    start: int
    texts: list[int]
    label: int | None
    name: int | None
    has_header: bool


def read_text_table(text: str, options: Options) -> Table | None:
    """The counts of the tokens in its texts, or None if it is a table of counts."""
    wanted, delimiter, header = listed(options.text_column), options.delimiter, options.header
    label_column, name_column = options.label_column, options.name_column
    if wanted == [""]:
        return None
    guided = bool(wanted or delimiter or header or label_column or name_column)
    delimiter, records = sample(text, delimiter)
    if not guided and _split_prose(records, delimiter):
        delimiter, records = sample(text, WHOLE_LINES)
    if not wanted and (usual_width(records) > _MAX_COLUMNS or _spaced_counts(records, delimiter)):
        return None
    layout = _layout(records, header, wanted, label_column, name_column)
    if layout is None:
        return None

    cells = _cells(read_records(text, delimiter), layout, delimiter)
    headers, texts, label, name = layout.headers, layout.texts, layout.label, layout.name
    tokens = options.count(map("\n".join, cells[:, texts]))
    rows = None if name is None else pd.Index(cells[:, name], name=headers[name] or None)
    others = {
        headers[i]: cells[:, i] for i in range(len(headers)) if i not in (*texts, label, name)
    }
    counts = Counts(
        tokens.matrix,
        row_names=rows,
        column_names=tokens.column_names,
        labels=None if label is None else as_labels(cells[:, label]),
        row_data=pd.DataFrame(others, rows) if others else None,
    )
    roles = [("names", name), ("labels", label), *(("counted the words", i) for i in texts)]
    notes = [f"{role} in column {headers[i]!r}" for role, i in roles if i is not None]
    found = None if label is None else headers[label], [headers[i] for i in texts]
    if layout.has_header:
        return Table(counts, notes, Roles(*found, None))
    return Table(counts, ["no header", *notes], Roles(*found, len(headers)))


def _split_prose(records: list[Record], delimiter: str) -> bool:
    """Whether these are sentences cut at their commas: all differ, and one starts with a phrase."""
    firsts = [record.cells[0] for record in records]
    phrases = any(_num_words(cell) >= _WORDS_IN_PHRASE for cell in firsts)
    lasts = [record.cells[-1] for record in records]
    distinct = len(set(firsts)) == len(set(lasts)) == len(records)
    numbers = any(map(NUMBER.fullmatch, lasts))
    headed = any(cell and _known_header(cell) for record in records for cell in record.cells)
    return delimiter == "," and phrases and distinct and not numbers and not headed


def _known_header(cell: str) -> bool:
    return any(pattern.fullmatch(cell) for pattern in (TEXT_HEADER, LABEL_HEADER, NAME_HEADER))


def _spaced_counts(records: list[Record], delimiter: str) -> bool:
    if delimiter != WHOLE_LINES:
        return False
    ends = [NUMBER.fullmatch(x.cells[0].rpartition(" ")[2]) for x in records[1:] or records]
    return 2 * sum(map(bool, ends)) > len(ends)


def _num_words(cell: str) -> int:
    return sum(token.isalpha() or not token.isascii() for token in tokens_of(cell[:200]))


def _layout(
    records: list[Record],
    header: bool | None,
    wanted: list[str],
    label_column: str | None,
    name_column: str | None,
) -> _Layout | None:
    given = {*wanted, label_column, name_column} - {None, ""}
    top = None if header is False else _header_row(records, given, required=bool(header))
    if top is None:
        headers = [str(place + 1) for place in range(usual_width(records))]
        records = _below_title(records, len(headers))
    else:
        headers, records = records[top].cells, records[top + 1 :]
        wider = all(len(record.cells) == len(headers) + 1 for record in records[:50])
        if wider and len({record.cells[0] for record in records}) == len(records) > 1:
            headers = ["", *headers]  # R writes no header for its row names
        headers = headers[: 1 + max(place for place, cell in enumerate(headers) if cell)]
    if not records:
        return None

    columns = {i: _column(name, i, records) for i, name in enumerate(headers)}
    spare = {i: column for i, column in columns.items() if column is not None}
    if not wanted and not (texts := _text_columns(spare, given, label_column)):
        return None
    if not wanted:
        _refuse_names(headers[texts[0]], [x for row in records for x in row.cells[texts[0] :][:1]])
    else:
        texts = [find_column(headers, name, "text_column") for name in wanted]
    label = find_column(headers, label_column, "label_column") if label_column else None
    name = find_column(headers, name_column, "name_column") if name_column else None
    spare = {i: column for i, column in spare.items() if i not in (*texts, label, name)}
    if name_column is None:
        headed = [i for i, x in spare.items() if x.header and NAME_HEADER.fullmatch(x.header)]
        name = 0 if 0 in spare and _names_rows(spare[0]) else next(iter(headed), None)
        spare = {i: column for i, column in spare.items() if i != name}
    if label_column is None:
        label = _label_column(spare)
    return _Layout(headers, records[0].line, texts, label, name, top is not None)


def _refuse_names(header: str, cells: list[str]) -> None:
    """A vocabulary, or a list of genes and their kinds, is easily given in place of its matrix."""
    if len(cells) < _MIN_ROWS_FOR_LIST or TEXT_HEADER.fullmatch(header):
        return
    terse = all(cell.isascii() and " " not in cell for cell in cells)
    if terse or (len(set(cells)) == 1 and " " not in cells[0].partition(" ")[2]):
        raise ValueError(
            f"It looks like a list of names, such as {cells[0][:40]!r}, and holds no counts. If "
            f"these are texts, set text_column to {header!r}."
        )


def _header_row(records: list[Record], given: set[str | None], *, required: bool) -> int | None:
    """The first full row, if it reads as a header. What stands above it is a title."""
    width = usual_width(records)
    for place, (_, cells) in enumerate(records[:_MAX_TITLE_ROWS]):
        filled = [cell for cell in cells if cell]
        if cells == list(map(str, range(max(width, 2)))):  # as pandas numbers them
            return place
        known = any(x in given or _known_header(x) for x in filled)
        terse = not any(" " in cell for cell in filled)
        if len(filled) == 1 and width > 1 and not (known and terse):
            continue
        below = [
            [cell for other in records[place + 1 :] for cell in other.cells[column : column + 1]]
            for column in range(len(cells))
        ]
        like_data = any(
            cell in column or NUMBER.fullmatch(cell) or _num_words(cell) >= _WORDS_IN_PROSE
            for cell, column in zip(cells, below, strict=True)
            if cell
        )
        # Labels repeat, so a first one that never does is likelier to be a header.
        repeats = 2 if terse else _REPEATS_OF_LABELS
        alone = any(repeats * len(set(column)) <= len(column) > 0 for column in below)
        likely = known and (terse or cells[0] in given) if width == 1 else known or alone
        return place if required or (likely and not like_data) else None
    return 0 if required else None


def _below_title(records: list[Record], width: int) -> list[Record]:
    """A spreadsheet pads a title with empty cells. Unlike a label, it never comes again."""
    firsts = [record.cells[0] for record in records]
    if width == 1 or 2 * len(set(firsts)) > len(firsts):
        return records

    def is_title(record: Record) -> bool:
        padded = len(record.cells) == width and not any(record.cells[1:])
        return padded and firsts.count(record.cells[0]) == 1

    return list(dropwhile(is_title, records))


def _column(header: str, place: int, records: list[Record]) -> _Column | None:
    """None if it has neither a header nor cells."""
    cells = [cell for record in records for cell in record.cells[place : place + 1] if cell]
    if not cells:
        return _Column(header, False, 0, False) if LABEL_HEADER.fullmatch(header) else None
    return _Column(
        header,
        2 * sum(bool(NUMBER.fullmatch(cell)) for cell in cells) > len(cells),
        float(np.mean([_num_words(cell) for cell in cells])),
        len(set(cells)) == len(cells) >= _MIN_ROWS_FOR_NAMES,
    )


def _names_rows(column: _Column) -> bool:
    unlike_labels = column.distinct and not LABEL_HEADER.fullmatch(column.header)
    return unlike_labels or bool(NAME_HEADER.fullmatch(column.header))


def _text_columns(
    columns: dict[int, _Column], given: set[str | None], label_column: str | None
) -> list[int]:
    """One, or none in a table of counts."""
    labelled = label_column or any(LABEL_HEADER.fullmatch(x.header) for x in columns.values())
    free = {
        i: column
        for i, column in columns.items()
        if column.header not in given
        and not (LABEL_HEADER.fullmatch(column.header) or NAME_HEADER.fullmatch(column.header))
    }
    num_numeric = sum(column.numeric for column in free.values())
    least = _WORDS_IN_PROSE if num_numeric else _WORDS_IN_PHRASE
    headed = [i for i, x in free.items() if TEXT_HEADER.fullmatch(x.header) and x.words]
    wordy = [i for i, x in free.items() if x.words >= _WORDS_IN_PROSE]
    found = headed or wordy or [i for i, x in free.items() if x.words >= least]
    if not found and len(columns) == 1:  # whose texts are very short
        found = [i for i, x in free.items() if not x.numeric]
    if not found or num_numeric > MAX_NUMERIC_COLUMNS:
        return []
    choices = " or ".join(repr(columns[i].header) for i in found)
    if len(found) > 1:
        raise ValueError(f"The texts could be in {choices}. Set text_column to one or more.")
    if not headed and num_numeric > (0 if labelled else 1):
        raise ValueError(
            f"The table has both prose and numbers. Set text_column to {choices} to count its "
            "words, or to '' if the numbers are the counts."
        )
    return found


def _label_column(spare: dict[int, _Column]) -> int | None:
    found = [i for i, column in spare.items() if LABEL_HEADER.fullmatch(column.header)]
    found = found or [i for i, column in spare.items() if not _names_rows(column)]
    if len(found) > 1:
        choices = " or ".join(repr(spare[i].header) for i in found)
        raise ValueError(f"The labels could be in {choices}. Set label_column to one, or to ''.")
    return found[0] if found else None


def _cells(records: list[Record], layout: _Layout, delimiter: str) -> np.ndarray:
    width, rows = len(layout.headers), []
    # A text in the last column runs to its line's end.
    spills = layout.has_header and width - 1 in layout.texts
    for line, cells in records:
        if line < layout.start:
            continue
        if len(cells) < width or (any(cells[width:]) and not spills):
            raise ValueError(
                f"Line {line} has {len(cells)} cells, but the table has {width} columns. A text "
                f"that holds {delimiter!r} or a line break needs a pair of quotes round it."
            )
        rows.append([*cells[: width - 1], " ".join(cells[width - 1 :]).strip()])
    return np.array(rows, object)
