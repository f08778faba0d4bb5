"""A file with a line for each step of one or more sequences."""

import re
import warnings
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxcount.arguments import warn
from jaxcount.io.files import opened, text_of
from jaxcount.io.formats import format_of
from jaxcount.io.read_options import Options
from jaxcount.io.reading import read_table
from jaxcount.io.tables.cells import NUMBER, OLD_INDEX, TOTAL, find_column
from jaxcount.io.tables.delimited import delimited_grids
from jaxcount.io.tables.grid import Grid
from jaxcount.io.tables.typed import TYPED_GRIDS
from jaxcount.io.tables.workbooks import workbook_grids

_GRIDS: dict[str, Any] = {"table": delimited_grids, "excel": workbook_grids, **TYPED_GRIDS}
_TIME_HEADER = re.compile(
    r"(.*[\W_])?(year|quarter|month|week|day|hour|minute|second|date|(date)?time(stamp)?)", re.I
)
_COUNTER_HEADER = re.compile(rf"|t|step|period|bin|frame|index|id|{OLD_INDEX.pattern}", re.I)
_SEQUENCE_HEADER = re.compile(r"(sequence|series|run|trial|session|subject)([\W_]?id)?", re.I)
_MISSING = re.compile(r"|na|nan|#?n/a|null|none", re.I)
_FOR_GAPS = "For a missing step, leave the cell empty or write NA."
_DECIMAL_COMMA, _GROUPED = re.compile(r"[-+]?\d+,\d+"), re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")


class SeriesColumns(NamedTuple):
    """The headers that were given. None leaves a role to the headers, and ``""`` means no column.

    With ``characters``, the file is a text, and each character is a step.
    """

    column: list[str] | None = None
    time_column: str | None = None
    sequence_column: str | None = None
    characters: bool = False


class Series(NamedTuple):
    """``steps`` has a line that names each step, and ``columns`` reads another file alike."""

    values: Any
    lengths: np.ndarray
    steps: pd.DataFrame
    columns: SeriesColumns
    notes: list[str]


def _unnamed(values: Any, columns: SeriesColumns, notes: list[str], names: Any = None) -> Series:
    steps = pd.DataFrame({"step": range(len(values)) if names is None else names})
    return Series(values, np.array([len(values)]), steps, columns, notes)


def _places(grid: Grid, given: str | None, option: str, pattern: re.Pattern[str]) -> list[int]:
    if given is not None:
        return [find_column(grid.headers, given, option)] if given else []
    return [i for i, header in enumerate(grid.headers) if pattern.fullmatch(header)]


def _roles(grid: Grid, given: SeriesColumns, *, symbols: bool) -> list[list[int]]:
    """The columns of the values, of the times and of the sequences' names."""
    chosen = [find_column(grid.headers, header, "column") for header in given.column or ()]
    sequences = _places(grid, given.sequence_column, "sequence_column", _SEQUENCE_HEADER)
    times = _places(grid, given.time_column, "time_column", _TIME_HEADER)
    counters = _places(grid, None, "", _COUNTER_HEADER)
    sequences = [i for i in sequences if i not in chosen]
    times, counters = ([i for i in x if i not in chosen + sequences] for x in (times, counters))
    rest = [i for i in range(len(grid.headers)) if i not in times + counters + sequences]
    if given.time_column is None and not times:
        times = counters[-1:]
    if chosen:
        return [chosen, times, sequences]
    values = rest if symbols else [i for i in rest if grid.kinds[i] in ("number", "flag")]
    values = [i for i in values if not grid.blanks(i).all()]
    if not values:
        hint = "" if symbols else " For symbols, set emission to categorical."
        raise ValueError(f"None of the columns {grid.headers[:8]} holds values. Set column.{hint}")
    if not grid.has_header and len(values) > 1 and (np.diff(grid.numbers(values[0])) > 0).all():
        raise ValueError("Column 1 always rises, so it may be the time. Set time_column or column.")
    return [[i for i in values if not TOTAL.fullmatch(grid.headers[i])] or values, times, sequences]


def _measurements(grid: Grid, place: int) -> np.ndarray:
    numbers = grid.numbers(place).astype(float)
    if len(rows := np.flatnonzero(np.isnan(numbers))):
        cells = pd.Series(grid.cells(place))
        commas = cells[cells.str.fullmatch(_DECIMAL_COMMA)]
        if not (commas.str.fullmatch(_GROUPED).all() or cells.str.contains(".", regex=False).any()):
            numbers[commas.index] = commas.str.replace(",", ".").astype(float)
        for row in rows[np.isnan(numbers[rows])][:1]:
            raise ValueError(
                f"{cells[row][:40]!r} at {grid.where(row)}, column {grid.headers[place]!r}, is not "
                f"a plain number. Write it with a decimal point, and no unit. {_FOR_GAPS}"
            )
    return numbers


def _gaps(grid: Grid, place: int) -> np.ndarray:
    if not np.isnan(grid.numbers(place)).any():
        return np.zeros(len(grid), bool)
    codes, texts = grid.coded(place)
    return np.array([bool(_MISSING.fullmatch(text)) for text in texts])[codes]


def _numbers(grid: Grid, places: list[int], *, are_counts: bool) -> pd.DataFrame:
    gaps, names = np.array([_gaps(grid, i) for i in places]), [grid.headers[i] for i in places]
    for row in np.flatnonzero(gaps.any(0) & ~gaps.all(0))[:1]:
        raise ValueError(
            f"The value at {grid.where(row)}, column {names[gaps[:, row].argmax()]!r}, is missing, "
            "but others of its step are not. Fill it in, empty the whole step, or set column."
        )
    rows = np.flatnonzero(~gaps[0])
    values = np.full(gaps.T.shape, np.nan)
    filled = grid.take(rows)
    if are_counts:
        try:
            values[rows] = filled.matrix(places, names, Options()).toarray()
        except ValueError as error:
            raise ValueError(
                f"{str(error).partition(' Counts must')[0]} {_FOR_GAPS} For measurements, set "
                "emission to gaussian."
            ) from None
    else:
        values[rows] = np.column_stack([_measurements(filled, place) for place in places])
    return pd.DataFrame(values, columns=names)


def _symbols(grid: Grid, places: list[int]) -> pd.Series:
    if len(places) > 1:
        names = [grid.headers[place] for place in places[:8]]
        raise ValueError(f"A step has one symbol, so set column to one of {names}.")
    cells = pd.Series(grid.cells(places[0]), dtype=object)
    return cells.mask(cells.isin(["", "NA"]))


def _clock(grid: Grid, place: int) -> np.ndarray | None:
    """The times as numbers, if they all are numbers or dates."""
    cells = pd.Series(grid.cells(place))
    for row in np.flatnonzero(cells.str.fullmatch(TOTAL))[:1]:
        raise ValueError(f"The {cells[row]!r} at {grid.where(row)} is not a step. Remove that row.")
    if all(NUMBER.fullmatch(text) for text in grid.coded(place)[1]):
        times = grid.numbers(place)
        return None if np.isnan(times).any() else times
    readings = []
    for order in {"format": "ISO8601"}, {"dayfirst": False}, {"dayfirst": True}:
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            dates = pd.to_datetime(cells, errors="coerce", utc=True, **order)
        if not dates.hasnans and cells.str.contains(r"\d").all():
            readings.append(dates.astype("int64").to_numpy())
            if "format" in order:
                break
    # Where day and month could be either way round, the true reading has the evener steps.
    return min(readings, key=lambda x: np.abs(np.diff(x.astype(float))).sum(), default=None)


def _order(grid: Grid, times: list[int], owners: np.ndarray, notes: list[str]) -> np.ndarray:
    """The rows by sequence and then, if one column tells it, by time."""
    keys = pd.DataFrame({i: grid.cells(i) for i in times} | {-1: owners})
    clocks = [_clock(grid, place) for place in times]
    for row in np.flatnonzero(keys.duplicated() & bool(times))[:1]:
        raise ValueError(
            f"The time {grid.cells(times[0])[row]!r} is repeated at {grid.where(row)}. If the "
            "file holds several sequences, set sequence_column. To take its lines as they come, "
            "set time_column to ''."
        )
    in_file = np.argsort(owners, kind="stable")
    if len(clocks) != 1 or clocks[0] is None:
        notes.append("steps in the order of the lines")
        return in_file
    order = np.lexsort((clocks[0], owners))
    notes += ["sorted by time"] * bool((order != in_file).any())
    later = 1 + np.flatnonzero(np.diff(owners[order]) == 0)
    gaps = np.diff(clocks[0][order])[later - 1]
    if len(gaps) and (jumps := gaps > 1.5 * np.median(gaps)).any():
        pair = grid.cells(times[0])[order[later[jumps.argmax()] - [1, 0]]]
        warn(
            f"The time jumps from {pair[0]} to {pair[1]} (jumps in all: {jumps.sum():,}), but each "
            "line counts as one step. For a step that is missing, add a line with empty values."
        )
    return order


def _warn_of_blank_lines(grid: Grid) -> None:
    first, last = (re.findall(r"\d+", grid.where(row))[-1] for row in (0, len(grid) - 1))
    if int(last) - int(first) >= len(grid):
        warn("Blank lines were skipped. If they are missing steps, write NA in them.")


def _series_of(grid: Grid, given: SeriesColumns, emission: str) -> Series:
    if grid.overflow:
        raise ValueError(grid.overflow)
    places, times, sequences = _roles(grid, given, symbols=emission == "categorical")
    headers, notes = np.array(grid.headers, object), list(grid.notes)
    names = pd.DataFrame({i: grid.cells(i) for i in sequences + times}, range(len(grid)))
    owners = np.zeros(len(grid), int)
    if sequences:
        for row in np.flatnonzero((names[sequences] == "").any(axis=1))[:1]:
            raise ValueError(f"The name of the sequence is missing at {grid.where(row)}.")
        owners = names.groupby(sequences, sort=False).ngroup().to_numpy()
    others = [i for i in range(len(headers)) if headers[i] and i not in places + times + sequences]
    roles = {"values in": places, "time in": times, "sequences in": sequences, "without": others}
    notes += [
        f"{role} {', '.join(map(repr, headers[x[:5]]))}{', ...' * (len(x) > 5)}"
        for role, x in roles.items()
        if x
    ]
    order = _order(grid, times, owners, notes)
    values = (
        _symbols(grid, places)
        if emission == "categorical"
        else _numbers(grid, places, are_counts=emission == "poisson")
    )
    steps = names.iloc[order].set_axis([x or "step" for x in headers[sequences + times]], axis=1)
    if not times:
        _warn_of_blank_lines(grid)
        steps["step"] = pd.Series(owners[order]).groupby(owners[order]).cumcount().to_numpy()
    values, steps = values.iloc[order].reset_index(drop=True), steps.reset_index(drop=True)
    columns = given._replace(column=headers[places].tolist())
    return Series(values, np.bincount(owners), steps, columns, notes)


def read_series(path: Path, options: Options, columns: SeriesColumns, emission: str) -> Series:
    """Read a table of steps, a text, or any other format of counts, whose rows are the steps."""
    if columns.characters:
        with text_of(path, options.encoding) as text:
            return _unnamed(pd.Series(list(text), dtype=object), columns, ["characters"])
    with opened(path) as source:
        if (format := format_of(source, options)) in _GRIDS:
            return _series_of(next(_GRIDS[format](source, options, None)), columns, emission)
    if any(columns) or emission == "categorical":
        raise ValueError(f"{path}: Symbols and chosen columns need a table, but this is {format}.")
    counts, notes, *_ = read_table(path, options)
    return _unnamed(counts, columns, notes, counts.row_names)
