"""Wide tables: a row for each sample, and a column for each feature, name or label."""

import re
import warnings
from typing import NamedTuple
from unicodedata import normalize

import numpy as np
import pandas as pd

from jaxcount.counts.matching import WHOLE_NUMBER
from jaxcount.counts.table import Counts
from jaxcount.counts.validation import first_bad_count, not_counts
from jaxcount.io.grid import Grid, read_grid

NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+|\d+,0{1,2})([eE][-+]?\d+)?", re.ASCII)
# A column of these was meant to hold counts, so it must not pass for text.
_ATTEMPT = re.compile(r"[-+−(<>~$€£']?[\d.,'’\s]*[%)]?|[-+]?inf|nan?|n/a|null|none|#.*[!?]", re.I)
_GROUPED_THOUSANDS = re.compile(r"[1-9]\d{0,2}\.000")
LABEL_HEADER = re.compile(r"labels?|class|category|target|y", re.I)
NAME_HEADER = re.compile(r"(?i:|id|index|name|sample|unnamed: 0|.*[\W_]id)|.*[a-z]I[Dd]")
_MIN_SERIAL_ROWS = 5
_MIN_DISTINCT_CELLS = 10


class Roles(NamedTuple):
    """The headers of a table's labels and texts, and its width if these are only positions."""

    label: str | None
    texts: list[str]
    width: int | None


class Table(NamedTuple):
    """``notes`` say which columns were taken for something other than counts."""

    counts: Counts
    notes: list[str]
    roles: Roles | None = None


def read_table(
    text: str,
    *,
    delimiter: str | None,
    header: bool | None,
    label_column: str | None,
    name_column: str | None,
) -> Table:
    grid = read_grid(text, delimiter)
    numbers = np.array(
        [float(x.replace(",", ".")) if NUMBER.fullmatch(x) else np.nan for x in grid.texts]
    )
    is_word = np.isnan(numbers) & [not _ATTEMPT.fullmatch(x) for x in grid.texts]
    has_header = _has_header(grid, numbers, is_word) if header is None else header
    if has_header:
        headers = grid.texts[grid.codes[0]].tolist()
        grid = grid._replace(codes=grid.codes[1:], lines=grid.lines[1:])
    else:
        headers = [str(place + 1) for place in range(grid.codes.shape[1])]
    if not len(grid.codes):
        raise ValueError("The table has a header but no rows.")

    def cells(place: int) -> np.ndarray:
        return grid.texts[grid.codes[:, place]]

    words, values = is_word[grid.codes].sum(0), numbers[grid.codes]
    texts = np.flatnonzero(words > (~np.isnan(values)).sum(0)).tolist()
    label = find_column(headers, label_column, "label_column") if label_column else None
    name = find_column(headers, name_column, "name_column") if name_column else None
    if label_column is None:
        label = _labelled(headers, texts, name)
    if name_column is None and label != 0:
        name = _named(
            headers[0], cells(0), values[:, 0], 0 in texts, label is not None or texts[1:]
        )
    others = [place for place in texts if place not in (name, label)]
    if label_column is None and label is None and len(others) == 1:
        label = others.pop()
    kept = [place for place in range(len(headers)) if place not in {name, label, *others}]
    if not kept:
        raise ValueError(
            "No column holds counts. If the columns were not told apart, set delimiter. If one "
            "holds texts, set text_column."
        )

    columns = pd.Index(headers)[kept] if has_header else pd.RangeIndex(1, len(kept) + 1)
    _check_cells(grid._replace(codes=grid.codes[:, kept]), values[:, kept], columns)
    rows = None if name is None else pd.Index(cells(name), name=headers[name] or None)
    _refuse_totals(values[:, kept], rows, columns)
    about = pd.DataFrame({headers[place]: cells(place) for place in others}, rows)
    counts = Counts(
        values[:, kept],
        row_names=rows,
        column_names=columns,
        labels=None if label is None else as_labels(cells(label)),
        row_data=about if others else None,
    )
    roles = [("names", name), ("labels", label), *(("text", place) for place in others)]
    notes = [f"{role} in column {headers[i]!r}" for role, i in roles if i is not None]
    width = None if has_header else len(headers)
    return Table(counts, notes, Roles(None if label is None else headers[label], [], width))


def as_labels(cells: np.ndarray) -> np.ndarray:
    """Integers if they all are. Otherwise text, with None for an empty cell."""
    if all(re.fullmatch(rf"\+?({WHOLE_NUMBER})(\.0+)?", cell) for cell in set(cells)):
        return np.array([int(cell.partition(".")[0]) for cell in cells], np.int64)
    # macOS stores the accents of a folder's name apart from their letters.
    labels = {cell: normalize("NFC", cell) for cell in dict.fromkeys(cells)}
    spellings: dict[str, str] = {}
    for label in filter(None, labels.values()):
        first = spellings.setdefault(normalize("NFKC", label).casefold().rstrip("."), label)
        if first != label:
            message = f"The labels {first!r} and {label!r} look alike, but are different classes."
            warnings.warn(message, UserWarning, stacklevel=2)
            break
    return np.array([labels[cell] or None for cell in cells], object)


def _has_header(grid: Grid, numbers: np.ndarray, is_word: np.ndarray) -> bool:
    top, first = grid.codes[0], numbers[grid.codes[0]]
    numeric = ~is_word[grid.codes[1:]].any(0)
    if grid.texts[top[0]] == "" or is_word[top[numeric]].any() or np.isnan(first).all():
        return True
    if any(LABEL_HEADER.fullmatch(x) or NAME_HEADER.fullmatch(x) for x in grid.texts[top] if x):
        return True
    first = first[numeric]
    rising = len(first) > 2 and (np.diff(first) > 0).all()
    if rising or len(set(first)) == len(first) >= _MIN_DISTINCT_CELLS:
        raise ValueError(
            f"Line {grid.lines[0]} could hold counts or numbered columns. Set header to say which."
        )
    return False


def find_column(headers: list[str], wanted: str, option: str) -> int:
    if wanted not in headers:
        raise ValueError(f"{option} is {wanted!r}, but the columns begin {headers[:8]}.")
    return headers.index(wanted)


def _labelled(headers: list[str], texts: list[int], name: int | None) -> int | None:
    """A column headed like a label. Among the counts, such a header is just another word."""
    places = {0, 1, len(headers) - 1, *texts} - {name}
    found = [i for i in sorted(places) if i < len(headers) and LABEL_HEADER.fullmatch(headers[i])]
    found = [place for place in found if place in texts] or found
    if len(found) > 1:
        listed = " or ".join(repr(headers[place]) for place in found)
        raise ValueError(f"The labels could be in {listed}. Set label_column to say which.")
    return found[0] if found else None


def _named(
    header: str, cells: np.ndarray, values: np.ndarray, is_text: bool, other_labels: object
) -> int | None:
    """0 if the first column names the rows."""
    repeated = pd.Index(cells).duplicated()
    if NAME_HEADER.fullmatch(header):
        if repeated.any() and not is_text and not other_labels:
            raise ValueError(
                f"The column {header!r} repeats {cells[repeated][0]!r}. The table must have one "
                "row for each sample, not for each count. If it has, set name_column."
            )
        return 0
    if len(values) >= _MIN_SERIAL_ROWS and (np.diff(values) == 1).all():
        raise ValueError(
            f"The column {header!r} runs {cells[0]}, {cells[1]}, {cells[2]}, ... like row numbers. "
            f"Set name_column to {header!r}, or to '' if it holds counts."
        )
    return 0 if is_text and (other_labels or not repeated.any()) else None


def _check_cells(grid: Grid, values: np.ndarray, columns: pd.Index) -> None:
    def place(position: int) -> str:
        row, column = divmod(position, len(columns))
        return f"line {grid.lines[row]}, column {columns.tolist()[column]!r}"

    if bad := first_bad_count(values):
        cell = grid.texts[grid.codes.flat[bad[0]]]
        problem = bad[1]
        if re.fullmatch(r"[1-9]\d{0,2}([.,'\s]\d{3})+", cell):
            problem = f"A fraction or a thousands separator in {cell!r}"
        elif np.isnan(values.flat[bad[0]]):
            problem = f"The text {cell[:40]!r}" if cell else "An empty cell"
        raise not_counts(problem, place(bad[0]))
    used = grid.texts[np.flatnonzero(np.bincount(grid.codes.ravel()))]
    grouped = [cell for cell in used if _GROUPED_THOUSANDS.fullmatch(cell)]
    if grouped and any(cell.isdigit() for cell in used):
        position = int(np.argmax(grid.texts[grid.codes] == grouped[0]))
        raise ValueError(
            f"The {grouped[0]} at {place(position)} could have a decimal point or a thousands "
            "separator. Save the counts with neither."
        )


def _refuse_totals(values: np.ndarray, rows: pd.Index | None, columns: pd.Index) -> None:
    for axis, names, matrix in (("row", rows, values), ("column", columns, values.T)):
        total = names is not None and re.fullmatch(r"(?i)(grand )?totals?|sum|all", str(names[-1]))
        if total and matrix[-1].any() and (matrix[-1] == matrix[:-1].sum(0)).all():
            raise ValueError(f"The last {axis}, {total[0]!r}, is the sum of the others. Remove it.")
