"""A file with a row for each time step of one or more sequences."""

from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxcount.arguments import option
from jaxcount.counts.missing import is_missing_word
from jaxcount.counts.table import Counts
from jaxcount.counts.validation import NotCountsError
from jaxcount.io.files import Source, opened, text_of
from jaxcount.io.formats import format_of
from jaxcount.io.read_options import Options
from jaxcount.io.reading import read_file
from jaxcount.io.series_roles import Roles, SeriesColumns, is_counter, roles_of
from jaxcount.io.series_times import as_they_come, times_of
from jaxcount.io.spellings import as_labels
from jaxcount.io.tables.cells import TOTAL
from jaxcount.io.tables.convert import GridReader
from jaxcount.io.tables.delimited import delimited_grids
from jaxcount.io.tables.grid import Grid
from jaxcount.io.tables.typed import TYPED_GRIDS
from jaxcount.io.tables.workbooks import workbook_grids
from jaxcount.sequences.clocks import timeline_of

_GRID_READERS: dict[str, GridReader] = {
    "table": delimited_grids,
    "excel": workbook_grids,
    **TYPED_GRIDS,
}
_ADVICE_ON_GAPS = "For a missing value, leave the cell empty or write NA."
# If at least this share of the steps have a symbol that occurs once, the first may be one of them.
_SHARE_OF_SINGLETONS = 0.02


class Series(NamedTuple):
    """The sequences of a file, one after another and each in order of time.

    Attributes:
        values: a Series of symbols, a DataFrame of numbers or `Counts`, with a row for each time
            step. Its index holds any times, from which the model finds the steps that are skipped.
        lengths: the number of rows in each sequence.
        steps: for each row, the cells that name its sequence and its time.
        columns: the settings with which another file is read in the same way.
        notes: how the file was understood.
    """

    values: Any
    lengths: np.ndarray
    steps: pd.DataFrame
    columns: SeriesColumns
    notes: list[str]


# The grid


def _with_header_of_symbols(grid: Grid, given: SeriesColumns) -> Grid:
    """One column of symbols has a header if its first cell is named, or is unlike the rest."""
    cells = pd.Series(grid.cells(0))
    first = cells[0]
    if given.column is not None:
        if given.column != [first] or given.column == grid.headers:
            return grid
    else:
        others = cells[1:]
        is_number = not np.isnan(grid.numbers(0)[0])
        if is_number or (others == first).any():
            return grid
        num_singletons = (others.value_counts() == 1).sum()
        if num_singletons >= _SHARE_OF_SINGLETONS * len(others):
            raise ValueError(
                f"The {first[:40]!r} at {grid.where(0)} could be a header, or a symbol that "
                "occurs once. Give --header or --no-header."
            )
    return replace(grid.take(slice(1, None)), headers=[first], has_header=True)


def _refuse_decimal_commas(grid: Grid) -> None:
    """Refuse measurements such as 94,7 unless something shows that they are two cells."""
    if grid.delimiter != "," or grid.has_header or grid.width != 2:
        return
    if is_counter(grid, 0, np.zeros(len(grid))):
        return
    lines = pd.Series(grid.cells(0) + "," + grid.cells(1))
    if lines.str.fullmatch(r"[-+]?\d+,\d+([eE][-+]?\d+)?").all():
        raise ValueError(
            f"The {lines[0]!r} at {grid.where(0)} could be one number with a decimal comma, or two "
            f"numbers. For one, set {option('delimiter')} to ';'. For two, set "
            f"{option('delimiter')} to ','."
        )


def _read_grid(
    source: Source, format: str, options: Options, given: SeriesColumns, emission: str
) -> Grid:
    """The whole table. What the values are settles two things that its layout leaves open."""
    grid = next(_GRID_READERS[format](source, options, None))
    if emission == "gaussian" and options.delimiter is None:
        _refuse_decimal_commas(grid)
    may_lack_its_header = grid.width == 1 and not grid.has_header and options.header is None
    if emission == "categorical" and may_lack_its_header:
        grid = _with_header_of_symbols(grid, given)
    if grid.overflow:
        raise ValueError(grid.overflow)
    return grid


def _refuse_last_row_of_totals(grid: Grid, roles: Roles) -> None:
    for column in sorted(set(range(grid.width)) - set(roles.values)):
        cells = grid.cells(column)
        if TOTAL.fullmatch(cells[-1]) and cells[-1] not in cells[:-1]:
            raise ValueError(
                f"The {cells[-1]!r} at {grid.where(len(grid) - 1)} is not a step. Remove that row."
            )


# The values


def _are_missing(grid: Grid, column: int, missing_label: str | None) -> np.ndarray:
    codes, texts = grid.factorized(column)
    by_text = [text == missing_label or is_missing_word(text, among_numbers=True) for text in texts]
    return np.array(by_text)[codes]


def _as_counts(grid: Grid, column: int) -> np.ndarray:
    """A column in which every cell must be a count, or a flag that stands for one."""
    try:
        matrix = grid.matrix([column], [grid.headers[column]], Options())
    except NotCountsError as error:
        raise ValueError(
            f"{error.problem} at {error.location}. {_ADVICE_ON_GAPS} For measurements, set "
            f"{option('emission')} to gaussian."
        ) from None
    return matrix.toarray()[:, 0]


def _numbers(grid: Grid, column: int, emission: str, missing_label: str | None) -> np.ndarray:
    """A column of counts or measurements, with NaN for those that are missing."""
    numbers = grid.numbers(column)
    is_given = np.ones(len(grid), bool)
    if missing_label or np.isnan(numbers).any():
        is_given = ~_are_missing(grid, column, missing_label)

    is_count = np.isfinite(numbers) & (numbers >= 0) & (numbers == numbers.round())
    if emission == "poisson" and not is_count[is_given].all():
        numbers[is_given] = _as_counts(grid.take(is_given), column)

    is_bad = is_given & np.isnan(numbers)
    if is_bad.any():
        row = int(is_bad.argmax())
        raise ValueError(
            f"{grid.cells(column)[row][:40]!r} at {grid.where(row)}, column "
            f"{grid.headers[column]!r}, is not a plain number. Write it with a decimal point, and "
            f"no unit. {_ADVICE_ON_GAPS}"
        )
    return np.where(is_given, numbers, np.nan)


def _values(
    grid: Grid, columns: list[int], emission: str, given: SeriesColumns
) -> pd.Series | pd.DataFrame:
    """A series of symbols, or a frame of numbers, in the order of the file."""
    headers = grid.headers_of(columns)
    if emission != "categorical":
        numbers = [_numbers(grid, column, emission, given.missing_label) for column in columns]
        return pd.DataFrame(np.column_stack(numbers), columns=headers)
    if len(columns) > 1:
        raise ValueError(
            f"A step has one symbol, so set {option('column')} to one of {headers[:8]}."
        )
    options = Options(missing_label=given.missing_label, ignore_case=given.ignore_case)
    return pd.Series(as_labels(grid.cells(columns[0]), options, as_text=True), dtype=object)


# The order of the steps


class _Rows(NamedTuple):
    """The rows of a file. The fields are as in `Series` and `Roles`."""

    values: pd.Series | pd.DataFrame
    steps: pd.DataFrame
    sequence_indices: np.ndarray


def _num_missing_above(grid: Grid, sequence_indices: np.ndarray, skip: bool | None) -> np.ndarray:
    """For each row, the number of missing steps that blank lines above it stand for."""
    line_numbers = grid.line_numbers
    num_blanks = np.diff(line_numbers, prepend=line_numbers[0] - 1) - 1
    # A line break inside a quoted cell also makes the line numbers jump.
    if num_blanks.any() and grid.unit == "line":
        num_breaks = np.array([text.count("\n") for text in grid.distinct_cells.texts])
        num_blanks[1:] -= num_breaks[grid.codes[:-1]].sum(1)
    # A blank line between two sequences only separates them.
    starts_sequence = np.diff(sequence_indices, prepend=-1) != 0
    num_blanks[starts_sequence] = 0

    if skip is None and num_blanks.any():
        is_double_spaced = len(num_blanks) > 2 and (num_blanks[1:] == 1).all()
        if not is_double_spaced:
            location = grid.where(int(np.argmax(num_blanks > 0)))
            raise ValueError(
                f"The empty {grid.unit} above {location} may be a missing step. If it is, give "
                "--no-skip-blank-lines, and otherwise --skip-blank-lines."
            )
    if skip is None or skip:
        return np.zeros(len(grid), int)
    return num_blanks


def _with_numbered_steps(rows: _Rows, num_missing_above: np.ndarray) -> _Rows:
    """For a table without times: add its missing steps, and number the steps of each sequence."""
    # Each missing step is a copy of the row below it, without its values.
    originals = np.repeat(np.arange(len(num_missing_above)), 1 + num_missing_above)
    is_missing = np.diff(originals, append=-1) == 0
    values = rows.values.iloc[originals].reset_index(drop=True)
    values.loc[is_missing] = np.nan

    sequence_indices = rows.sequence_indices[originals]
    step_numbers = pd.Series(sequence_indices).groupby(sequence_indices).cumcount().to_numpy()
    steps = rows.steps.iloc[originals]
    steps.insert(steps.shape[1], "step", step_numbers, allow_duplicates=True)
    return _Rows(values, steps, sequence_indices)


def _names_of_steps(grid: Grid, roles: Roles) -> pd.DataFrame:
    columns = roles.sequences + roles.times
    steps = pd.DataFrame({column: grid.cells(column) for column in columns}, range(len(grid)))
    steps.columns = [header or "step" for header in grid.headers_of(columns)]
    return steps


def _notes_on_roles(grid: Grid, roles: Roles) -> list[str]:
    used = {*roles.values, *roles.times, *roles.sequences}
    unused = [column for column, header in enumerate(grid.headers) if header and column not in used]
    columns_by_role = {
        "values in": roles.values,
        "time in": roles.times,
        "sequences in": roles.sequences,
        "without": unused,
    }
    notes = []
    for role, columns in columns_by_role.items():
        shown = list(map(repr, grid.headers_of(columns[:5])))
        if len(columns) > 5:
            shown.append("...")
        if shown:
            notes.append(f"{role} {', '.join(shown)}")
    return notes


def _notes_on_times(times: pd.Index, sequence_indices: np.ndarray) -> list[str]:
    try:
        timeline = timeline_of(times, sequence_indices)
    except ValueError as error:
        raise ValueError(f"{error} {as_they_come()}") from None
    if timeline is None:
        return []
    if timeline.clock.unit == "rows":
        return ["irregular times, so a step for each line"]
    num_skipped = timeline.lengths.sum() - len(times)
    if num_skipped:
        return [f"missing steps for the times that are skipped: {num_skipped:,}"]
    return []


def _series_of(grid: Grid, given: SeriesColumns, emission: str) -> Series:
    roles = roles_of(grid, given, symbols=emission == "categorical")
    _refuse_last_row_of_totals(grid, roles)
    times, day_first = times_of(grid, roles, given)
    rows = _Rows(
        values=_values(grid, roles.values, emission, given),
        steps=_names_of_steps(grid, roles),
        sequence_indices=roles.sequence_indices,
    )
    if not roles.times:
        num_missing = _num_missing_above(grid, roles.sequence_indices, given.skip_blank_lines)
        rows = _with_numbered_steps(rows, num_missing)
    notes = grid.notes + _notes_on_roles(grid, roles)

    # The rows of each sequence are gathered, and are then sorted by any times.
    order = np.argsort(rows.sequence_indices, kind="stable")
    if times is None:
        notes.append("steps in the order of the lines")
        values = rows.values.iloc[order].reset_index(drop=True)
    else:
        time_ranks, _ = times.factorize(sort=True)
        by_time = np.lexsort((time_ranks, rows.sequence_indices))
        if (by_time != order).any():
            notes.append("sorted by time")
        notes += _notes_on_times(times, rows.sequence_indices)
        order = by_time
        values = rows.values.set_axis(times.rename("time")).iloc[order]
    return Series(
        values=values,
        lengths=np.bincount(rows.sequence_indices),
        steps=rows.steps.iloc[order].reset_index(drop=True),
        columns=given._replace(column=grid.headers_of(roles.values), day_first=day_first),
        notes=notes,
    )


def _one_sequence(
    values: pd.Series | Counts, names: pd.Index | None, columns: SeriesColumns, notes: list[str]
) -> Series:
    """Rows that are the steps of one sequence, in their order. Without names, they are numbered."""
    steps = pd.DataFrame({"step": range(len(values)) if names is None else names})
    return Series(values, np.array([len(values)]), steps, columns, notes)


def read_series(path: Path, options: Options, columns: SeriesColumns, emission: str) -> Series:
    """Read a table of steps, a text, or any other format of counts, whose rows are the steps."""
    if columns.characters:
        with text_of(path, options.encoding) as text:
            characters = pd.Series(list(text), dtype=object)
            return _one_sequence(characters, None, columns, ["characters"])

    with opened(path) as source:
        format = format_of(source, options)
        if format in _GRID_READERS:
            grid = _read_grid(source, format, options, columns, emission)
            return _series_of(grid, columns, emission)

    names_a_column = columns.column or columns.time_column or columns.sequence_column
    if names_a_column or emission == "categorical":
        raise ValueError(f"{path}: Symbols and chosen columns need a table, but this is {format}.")
    result = read_file(path, options)
    return _one_sequence(result.counts, result.counts.row_names, columns, result.notes)
