"""A file with a line for each step of one or more sequences."""

from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxcount.counts.missing import is_missing_word
from jaxcount.io.files import opened, text_of
from jaxcount.io.formats import format_of
from jaxcount.io.read_options import Options
from jaxcount.io.reading import read_table
from jaxcount.io.series_roles import Roles, SeriesColumns, is_counter, roles_of
from jaxcount.io.series_times import AS_THEY_COME, times_of
from jaxcount.io.spellings import as_labels
from jaxcount.io.tables.cells import TOTAL
from jaxcount.io.tables.delimited import delimited_grids
from jaxcount.io.tables.grid import Grid
from jaxcount.io.tables.typed import TYPED_GRIDS
from jaxcount.io.tables.workbooks import workbook_grids
from jaxcount.sequences.clocks import timeline_of

_GRIDS: dict[str, Any] = {"table": delimited_grids, "excel": workbook_grids, **TYPED_GRIDS}
_FOR_GAPS = "For a missing value, leave the cell empty or write NA."
_RARE = 0.02  # the chance that a step has a symbol which no other has


class Series(NamedTuple):
    """``steps`` has a line that names each step, and ``columns`` reads another file alike.

    The index of ``values`` holds any times, from which the model finds the steps that are skipped.
    """

    values: Any
    lengths: np.ndarray
    steps: pd.DataFrame
    columns: SeriesColumns
    notes: list[str]


def _unnamed(values: Any, columns: SeriesColumns, notes: list[str], names: Any = None) -> Series:
    steps = pd.DataFrame({"step": range(len(values)) if names is None else names})
    return Series(values, np.array([len(values)]), steps, columns, notes)


def _with_header(grid: Grid, given: SeriesColumns) -> Grid:
    """One column of symbols has a header if its first cell is unlike the rest."""
    cells = pd.Series(grid.cells(0))
    first = cells[0]
    if given.column is None:
        if (cells[1:] == first).any() or not np.isnan(grid.numbers(0)[0]):
            return grid
        if (cells[1:].value_counts() == 1).sum() >= _RARE * (len(cells) - 1):
            raise ValueError(
                f"The {first[:40]!r} at {grid.where(0)} could be a header, or a symbol that "
                "occurs once. Give --header or --no-header."
            )
    elif given.column != [first] or given.column == grid.headers:
        return grid
    return replace(grid.take(slice(1, None)), headers=[first], has_header=True)


def _refuse_decimal_commas(grid: Grid) -> None:
    """Refuse measurements such as 94,7 unless something shows that they are two cells."""
    is_plain = not grid.has_header and not any(x.startswith("split at") for x in grid.notes)
    if len(grid.headers) != 2 or not is_plain or is_counter(grid, 0, np.zeros(len(grid))):
        return
    lines = pd.Series(grid.cells(0) + "," + grid.cells(1))
    if lines.str.fullmatch(r"[-+]?\d+,\d+([eE][-+]?\d+)?").all():
        raise ValueError(
            f"The {lines[0]!r} at {grid.where(0)} could be one number with a decimal comma, or "
            "two numbers. For one, set delimiter to ';'. For two, set delimiter to ','."
        )


def _numbers(grid: Grid, place: int, emission: str, missing_label: str | None) -> np.ndarray:
    """A column of counts or measurements, with NaN for those that are missing."""
    numbers = grid.numbers(place)
    is_given = np.ones(len(grid), bool)
    if missing_label or np.isnan(numbers).any():
        codes, texts = grid.coded(place)
        gaps = [x == missing_label or is_missing_word(x, among_numbers=True) for x in texts]
        is_given = ~np.array(gaps)[codes]
    header = grid.headers[place]
    is_count = np.isfinite(numbers) & (numbers >= 0) & (numbers == numbers.round())
    if emission == "poisson" and not is_count[is_given].all():
        try:
            numbers[is_given] = (
                grid.take(is_given).matrix([place], [header], Options()).toarray().T[0]
            )
        except ValueError as error:
            raise ValueError(
                f"{str(error).partition(' Counts must')[0]} {_FOR_GAPS} For measurements, set "
                "emission to gaussian."
            ) from None
    is_bad = is_given & np.isnan(numbers)
    if is_bad.any():
        row = int(is_bad.argmax())
        raise ValueError(
            f"{grid.cells(place)[row][:40]!r} at {grid.where(row)}, column {header!r}, is not a "
            f"plain number. Write it with a decimal point, and no unit. {_FOR_GAPS}"
        )
    return np.where(is_given, numbers, np.nan)


def _values(
    grid: Grid, places: list[int], emission: str, given: SeriesColumns
) -> pd.Series | pd.DataFrame:
    names = [grid.headers[place] for place in places]
    if emission != "categorical":
        columns = [_numbers(grid, place, emission, given.missing_label) for place in places]
        return pd.DataFrame(np.column_stack(columns), columns=names)
    if len(places) > 1:
        raise ValueError(f"A step has one symbol, so set column to one of {names[:8]}.")
    options = Options(missing_label=given.missing_label, ignore_case=given.ignore_case)
    return pd.Series(as_labels(grid.cells(places[0]), options, as_text=True), dtype=object)


def _blank_lines(grid: Grid, owners: np.ndarray, skip: bool | None) -> np.ndarray:
    """For each row, the missing steps that blank lines above it stand for."""
    blanks = np.diff(grid.lines, prepend=grid.lines[0] - 1) - 1
    if blanks.any() and grid.unit == "line":
        breaks = np.array([text.count("\n") for text in grid.texts.written])
        blanks[1:] -= breaks[grid.codes[:-1]].sum(1)
    blanks[np.diff(owners, prepend=-1) != 0] = 0
    is_double_spaced = len(blanks) > 2 and (blanks[1:] == 1).all()
    if skip or not blanks.any() or (skip is None and is_double_spaced):
        return np.zeros(len(grid), int)
    if skip is None:
        raise ValueError(
            f"The empty {grid.unit} above {grid.where(int(np.argmax(blanks > 0)))} may be a "
            "missing step. If it is, give --no-skip-blank-lines, and otherwise --skip-blank-lines."
        )
    return blanks


def _refuse_a_last_total(grid: Grid, roles: Roles) -> None:
    for place in set(range(len(grid.headers))) - set(roles.values):
        cells = grid.cells(place)
        if TOTAL.fullmatch(cells[-1]) and cells[-1] not in cells[:-1]:
            raise ValueError(
                f"The {cells[-1]!r} at {grid.where(len(grid) - 1)} is not a step. Remove that row."
            )


def _notes_on(grid: Grid, roles: Roles) -> list[str]:
    used = {*roles.values, *roles.times, *roles.sequences}
    listed = {
        "values in": roles.values,
        "time in": roles.times,
        "sequences in": roles.sequences,
        "without": [i for i, header in enumerate(grid.headers) if header and i not in used],
    }
    notes = [x for x in grid.notes if len(grid.headers) > 1 or not x.startswith("split at")]
    for role, places in listed.items():
        names = [repr(grid.headers[i]) for i in places[:5]] + (["..."] if places[5:] else [])
        if names:
            notes.append(f"{role} {', '.join(names)}")
    return notes


def _notes_on_times(times: pd.Index, owners: np.ndarray) -> list[str]:
    try:
        timeline = timeline_of(times, owners)
    except ValueError as error:
        raise ValueError(f"{error} {AS_THEY_COME}") from None
    if timeline is None:
        return []
    if timeline.clock.unit == "rows":
        return ["irregular times, so a step for each line"]
    skipped = timeline.lengths.sum() - len(times)
    return [f"missing steps for the times that are skipped: {skipped:,}"] if skipped else []


def _series_of(grid: Grid, given: SeriesColumns, emission: str) -> Series:
    if grid.overflow:
        raise ValueError(grid.overflow)
    roles = roles_of(grid, given, symbols=emission == "categorical")
    _refuse_a_last_total(grid, roles)
    owners = roles.owners
    times, day_first = times_of(grid, roles, given)
    values = _values(grid, roles.values, emission, given)
    notes = _notes_on(grid, roles)
    naming = roles.sequences + roles.times
    steps = pd.DataFrame({i: grid.cells(i) for i in naming}, range(len(grid)))
    steps.columns = [grid.headers[i] or "step" for i in naming]
    if not roles.times:
        # Each blank line is a copy of the row below it, without its values.
        rows = np.repeat(range(len(grid)), 1 + _blank_lines(grid, owners, given.skip_blank_lines))
        values = values.iloc[rows].reset_index(drop=True)
        values.loc[np.diff(rows, append=-1) == 0] = np.nan
        owners = owners[rows]
        steps = steps.iloc[rows]
        numbers = pd.Series(owners).groupby(owners).cumcount().to_numpy()
        steps.insert(len(naming), "step", numbers, allow_duplicates=True)
    order = np.argsort(owners, kind="stable")
    if times is None:
        notes.append("steps in the order of the lines")
        values = values.iloc[order].reset_index(drop=True)
    else:
        by_time = np.lexsort((times.factorize(sort=True)[0], owners))
        if (by_time != order).any():
            notes.append("sorted by time")
        notes += _notes_on_times(times, owners)
        order = by_time
        values = values.set_axis(times.rename("time")).iloc[order]
    columns = given._replace(column=[grid.headers[i] for i in roles.values], day_first=day_first)
    steps = steps.iloc[order].reset_index(drop=True)
    return Series(values, np.bincount(owners), steps, columns, notes)


def read_series(path: Path, options: Options, columns: SeriesColumns, emission: str) -> Series:
    """Read a table of steps, a text, or any other format of counts, whose rows are the steps."""
    if columns.characters:
        with text_of(path, options.encoding) as text:
            return _unnamed(pd.Series(list(text), dtype=object), columns, ["characters"])
    with opened(path) as source:
        format = format_of(source, options)
        if format in _GRIDS:
            grid = next(_GRIDS[format](source, options, None))
            if emission == "gaussian" and format == "table" and options.delimiter is None:
                _refuse_decimal_commas(grid)
            is_bare = len(grid.headers) == 1 and not grid.has_header and options.header is None
            if emission == "categorical" and is_bare:
                grid = _with_header(grid, columns)
            return _series_of(grid, columns, emission)
    if (
        columns.column
        or columns.time_column
        or columns.sequence_column
        or emission == "categorical"
    ):
        raise ValueError(f"{path}: Symbols and chosen columns need a table, but this is {format}.")
    counts, notes, *_ = read_table(path, options)
    return _unnamed(counts, columns, notes, counts.row_names)
