"""Which columns of a table of steps hold the values, the times and the sequences' names.

The values decide. A header only settles what they leave open.
"""

import re
from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxcount.io.tables.cells import OLD_INDEX, TOTAL, find_column
from jaxcount.io.tables.grid import Grid
from jaxcount.sequences.dates import are_dates

UNIT_HEADER = re.compile(r"(.*[\W_])?(year|quarter|month|week|day|hour|minute|second)", re.I)
_TIME_HEADER = re.compile(
    rf"{UNIT_HEADER.pattern}|(.*[\W_])?(date|(date)?time(stamp)?)|t|step|period|bin|frame", re.I
)
_INDEX_HEADER = re.compile(rf"|index|id|{OLD_INDEX.pattern}", re.I)
_SEQUENCE_HEADER = re.compile(r"(sequence|series|run|trial|session|subject)([\W_]?id)?", re.I)
_YEAR = re.compile(r"(?<!\d)((?:1[89]|20)\d\d)(?!\d)")
_NUMBERED = re.compile(r"(\D*)(\d+)(\D*)")
_EVEN_SHARE = 0.75
_JITTER = 0.05
_BEYOND_CHANCE = 9  # changes from one row to the next
_FIRST_YEAR = 1000  # Larger numbers are years, days of a spreadsheet or seconds of Unix.
_FEW_STEPS = 10


class SeriesColumns(NamedTuple):
    """What the user said about a file. None leaves it to the file, and ``""`` means no column.

    With ``characters``, the file is a text, and each character is a step.
    """

    column: list[str] | None = None
    time_column: str | None = None
    sequence_column: str | None = None
    characters: bool = False
    day_first: bool | None = None
    missing_label: str | None = None
    ignore_case: bool | None = None
    skip_blank_lines: bool | None = None


class Roles(NamedTuple):
    """The places of the columns, and the number of each row's sequence."""

    values: list[int]
    times: list[int]
    sequences: list[int]
    owners: np.ndarray


def numbers_of(grid: Grid, place: int) -> np.ndarray:
    """A column's numbers. In "week 1", "week 2" and so on, they are the part that changes."""
    if grid.kinds[place] != "number" and _NUMBERED.fullmatch(grid.cells(place)[0]):
        codes, texts = grid.coded(place)
        parts = pd.Series(texts).str.extract(rf"^{_NUMBERED.pattern}$")
        if len(parts[[0, 2]].drop_duplicates()) == 1:
            return parts[1].to_numpy(float)[codes]
    return grid.numbers(place)


def years_of(grid: Grid, place: int) -> np.ndarray:
    """The year that each cell mentions, or NaN."""
    return pd.Series(grid.cells(place)).str.extract(_YEAR, expand=False).to_numpy(float)


def changes_of(numbers: np.ndarray, owners: np.ndarray) -> np.ndarray:
    """The changes from each row to the next of its sequence."""
    order = np.argsort(owners, kind="stable")
    changes = np.diff(numbers[order])[np.diff(owners[order]) == 0]
    return changes[~np.isnan(changes)]


def _num_even(changes: np.ndarray) -> int:
    """How many changes have the usual size, if most do and it is not 0."""
    usual = np.median(changes) if len(changes) else 0
    count = np.count_nonzero(np.abs(changes - usual) < _JITTER * abs(usual))
    return int(count) if count >= _EVEN_SHARE * len(changes) else 0


def _is_monotonic(changes: np.ndarray) -> bool:
    return bool((changes >= 0).all() or (changes <= 0).all())


def is_counter(grid: Grid, place: int, owners: np.ndarray) -> bool:
    """Whether a column goes in even steps, as its rows stand or once they are sorted."""
    numbers = numbers_of(grid, place)
    changes = changes_of(numbers, owners)
    num_even = _num_even(changes)
    is_first = place == 0 and grid.has_header
    if num_even >= _BEYOND_CHANCE or (is_first and num_even == len(changes) > 1):
        return True
    order = np.argsort(numbers)
    gaps = changes_of(numbers[order], owners[order])
    return bool(gaps.all()) and _num_even(gaps) >= _BEYOND_CHANCE


def _counts_rows(grid: Grid, place: int) -> bool:
    return _num_even(changes_of(grid.numbers(place), np.zeros(len(grid)))) >= _BEYOND_CHANCE


def _sequences(grid: Grid, given: SeriesColumns, free: list[int]) -> list[int]:
    if given.sequence_column is not None:
        name = given.sequence_column
        return [find_column(grid.headers, name, "sequence_column")] if name else []
    # Trials that never repeat are the steps of one sequence.
    named = [i for i in free if _SEQUENCE_HEADER.fullmatch(grid.headers[i])]
    return [i for i in named if len(grid.coded(i)[1]) < len(grid)]


def _owners(grid: Grid, sequences: list[int]) -> np.ndarray:
    if not sequences:
        return np.zeros(len(grid), int)
    names = pd.DataFrame({i: grid.names(i) for i in sequences})
    is_blank = (names == "").any(axis=1)
    if is_blank.any():
        raise ValueError(f"The name of the sequence is missing at {grid.where(is_blank.argmax())}.")
    return names.groupby(sequences, sort=False).ngroup().to_numpy()


def _holds_times(grid: Grid, place: int, owners: np.ndarray) -> bool:
    """Whether a column holds dates, or its header names a time and its values bear that out."""
    if are_dates(grid.cells(place)):
        return True
    header = grid.headers[place]
    if not _TIME_HEADER.fullmatch(header):
        return False
    unit = UNIT_HEADER.fullmatch(header)
    if grid.kinds[place] != "number" or (unit and not unit[1]):
        return True
    return _is_monotonic(changes_of(grid.numbers(place), owners)) or is_counter(grid, place, owners)


def _undecided(grid: Grid, place: int, finding: str) -> ValueError:
    header = grid.headers[place]
    return ValueError(
        f"Column {header!r} {finding}, so it may be the time. To sort by it, set time_column to "
        f"{header!r}. To take the lines as they come, set time_column to ''."
    )


def _stand_in(grid: Grid, others: list[int], counters: list[int], owners: np.ndarray) -> list[int]:
    """What gives the order where no column is plainly the time."""
    for place in others:
        is_text = grid.kinds[place] != "number" and _YEAR.search(grid.cells(place)[0])
        if is_text and len(grid.coded(place)[1]) > 1 and not np.isnan(years_of(grid, place)).any():
            return [place]
    if not counters:
        return []

    def is_dated(place: int) -> bool:
        return bool(np.nanmin(numbers_of(grid, place)) >= _FIRST_YEAR)

    named = [i for i in counters if not _INDEX_HEADER.fullmatch(grid.headers[i])]
    if not named:
        return counters[-1:]
    place = max(named, key=is_dated)
    changes = changes_of(numbers_of(grid, place), owners)
    if not is_dated(place) and not (_num_even(changes) and np.median(changes) > 0):
        raise _undecided(grid, place, "numbers the rows, but not in their order")
    return [place]


def _check_order(grid: Grid, others: list[int], owners: np.ndarray) -> None:
    """Refuse a table with no times, if one of these columns may yet say that it is out of order."""
    for place in others:
        changes = changes_of(grid.numbers(place), owners)
        if len(changes) >= _BEYOND_CHANCE and (changes < 0).all():
            raise _undecided(grid, place, "always falls")
        if _TIME_HEADER.fullmatch(grid.headers[place]) and not (changes >= 0).all():
            raise _undecided(grid, place, "has such a header")


def _check_values(grid: Grid, values: list[int], owners: np.ndarray) -> None:
    """Refuse columns that are as likely to label the steps as to measure them."""
    if len(grid) < _FEW_STEPS and len(values) >= _FEW_STEPS * len(grid):
        raise ValueError(
            f"The table has {len(values):,} columns of values, but only {len(grid)} of its rows "
            "would be steps. Give each step a row, or set column."
        )
    for place in values if len(values) > 1 else []:
        changes = changes_of(grid.numbers(place), owners)
        # Rare events are mostly 0, so only in the first column is a standstill no excuse.
        moves = changes.any() if place == values[0] else changes.all()
        is_bare_clock = place == 0 and not grid.has_header and len(changes) and changes.min() > 0
        if is_bare_clock or (len(changes) >= _BEYOND_CHANCE and moves and _is_monotonic(changes)):
            raise ValueError(
                f"Column {grid.headers[place]!r} only ever moves one way, "
                "so it may be the time or name the sequences. If it does, set time_column or set "
                "sequence_column. Otherwise, set column to each column of values."
            )


def roles_of(grid: Grid, given: SeriesColumns, *, symbols: bool) -> Roles:
    chosen = [find_column(grid.headers, header, "column") for header in given.column or ()]
    times = []
    if given.time_column:
        times = [find_column(grid.headers, given.time_column, "time_column")]
    taken = {*chosen, *times}
    free = [i for i in range(len(grid.headers)) if i not in taken and not grid.blanks(i).all()]
    sequences = _sequences(grid, given, free)
    owners = _owners(grid, sequences)
    free = [i for i in free if i not in sequences]

    # A lone column holds the values whatever its header, unless it only numbers the rows.
    is_lone = not chosen and len(free) == 1
    if is_lone and (not symbols or _TIME_HEADER.fullmatch(grid.headers[free[0]])):
        is_lone = not _counts_rows(grid, free[0])
    suspects = [] if is_lone else free
    found = [i for i in suspects if _holds_times(grid, i, owners)]
    counters = [i for i in suspects if i not in found and is_counter(grid, i, owners)]
    indices = [i for i in suspects if _INDEX_HEADER.fullmatch(grid.headers[i])]
    others = [i for i in free if i not in found + counters + indices]
    values = chosen or [i for i in others if symbols or grid.kinds[i] in ("number", "flag")]
    if not values:
        hint = "" if symbols else " For symbols, set emission to categorical."
        raise ValueError(f"None of the columns {grid.headers[:8]} holds values. Set column.{hint}")
    if not chosen:
        values = [i for i in values if not TOTAL.fullmatch(grid.headers[i])] or values
        _check_values(grid, values, owners)
    if given.time_column is None:
        others = [i for i in suspects if i not in found + counters and [i] != values]
        times = found or _stand_in(grid, others, counters, owners)
        if not times:
            _check_order(grid, others, owners)
    return Roles(values, times, sequences, owners)
