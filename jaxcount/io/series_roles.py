"""Which columns of a table of time steps hold the values, the times and the sequences' names.

The values decide. A header only settles what they leave open. Throughout, ``sequence_indices`` has
the number of each row's sequence, and a *change* is the difference from one row to the next of its
sequence.
"""

import re
from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxcount.arguments import option
from jaxcount.io.tables.cells import OLD_INDEX, TOTAL, find_column
from jaxcount.io.tables.grid import Grid
from jaxcount.sequences.dates import are_dates

UNIT_HEADER = re.compile(
    r"(?P<prefix>.*[\W_])?(?P<unit>year|quarter|month|week|day|hour|minute|second)", re.I
)
_TIME_HEADER = re.compile(
    rf"{UNIT_HEADER.pattern}|(.*[\W_])?(date|(date)?time(stamp)?)|t|step|period|bin|frame", re.I
)
_INDEX_HEADER = re.compile(rf"|index|id|{OLD_INDEX.pattern}", re.I)
_SEQUENCE_HEADER = re.compile(r"(sequence|series|run|trial|session|subject)([\W_]?id)?", re.I)
_YEAR = re.compile(r"(?<!\d)((?:1[89]|20)\d\d)(?!\d)")
_NUMBERED_TEXT = re.compile(r"(?P<before>\D*)(?P<number>\d+)(?P<after>\D*)")

# Changes are even if this share of them lie within this share of their median.
_EVEN_SHARE = 0.75
_JITTER = 0.05
# This many changes that are all even, or that all go one way, are taken to be no accident.
_ENOUGH_CHANGES = 9
# Larger numbers are years, days of a spreadsheet or seconds of Unix.
_FIRST_YEAR = 1000
# A table with fewer rows, and this many times as many columns, may have a column for each step.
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
    """The positions of the columns with each role, and the number of each row's sequence."""

    values: list[int]
    times: list[int]
    sequences: list[int]
    sequence_indices: np.ndarray


def numbers_of(grid: Grid, column: int) -> np.ndarray:
    """A column's numbers. In "week 1", "week 2" and so on, they are the part that changes."""
    if grid.kinds[column] != "number" and _NUMBERED_TEXT.fullmatch(grid.cells(column)[0]):
        codes, texts = grid.factorized(column)
        parts = pd.Series(texts).str.extract(rf"^{_NUMBERED_TEXT.pattern}$")
        has_same_words = len(parts[["before", "after"]].drop_duplicates()) == 1
        if has_same_words:
            return parts["number"].to_numpy(float)[codes]
    return grid.numbers(column)


def years_of(grid: Grid, column: int) -> np.ndarray:
    """The year that each cell mentions, or NaN."""
    return pd.Series(grid.cells(column)).str.extract(_YEAR, expand=False).to_numpy(float)


def changes_of(numbers: np.ndarray, sequence_indices: np.ndarray) -> np.ndarray:
    """The changes from each row to the next of its sequence, without any that involve a NaN."""
    order = np.argsort(sequence_indices, kind="stable")
    is_within_sequence = np.diff(sequence_indices[order]) == 0
    changes = np.diff(numbers[order])[is_within_sequence]
    return changes[~np.isnan(changes)]


def _num_even(changes: np.ndarray) -> int:
    """How many changes have the usual size, if most do and it is not 0. Otherwise, 0."""
    if not len(changes):
        return 0
    usual = np.median(changes)
    num_usual = int(np.count_nonzero(np.abs(changes - usual) < _JITTER * abs(usual)))
    return num_usual if num_usual >= _EVEN_SHARE * len(changes) else 0


def _is_monotonic(changes: np.ndarray) -> bool:
    return bool((changes >= 0).all() or (changes <= 0).all())


def is_counter(grid: Grid, column: int, sequence_indices: np.ndarray) -> bool:
    """Whether a column goes in even steps, as its rows stand or once they are sorted."""
    numbers = numbers_of(grid, column)
    changes = changes_of(numbers, sequence_indices)
    num_even = _num_even(changes)
    if num_even >= _ENOUGH_CHANGES:
        return True
    # Times usually come first, so there a few changes are enough if all of them are even.
    if column == 0 and grid.has_header and len(changes) > 1 and num_even == len(changes):
        return True
    # Sorted counts are even too, but they repeat.
    order = np.argsort(numbers)
    sorted_changes = changes_of(numbers[order], sequence_indices[order])
    return bool(sorted_changes.all()) and _num_even(sorted_changes) >= _ENOUGH_CHANGES


# The sequences


def _sequence_columns(grid: Grid, given: SeriesColumns, unassigned: list[int]) -> list[int]:
    if given.sequence_column == "":
        return []
    if given.sequence_column is not None:
        return [find_column(grid.headers, given.sequence_column, "sequence_column")]
    # Trials that never repeat are the steps of one sequence.
    headed = grid.headed(_SEQUENCE_HEADER, unassigned)
    return [column for column in headed if len(grid.distinct_texts(column)) < len(grid)]


def _sequence_indices(grid: Grid, columns: list[int]) -> np.ndarray:
    """The number of each row's sequence, in order of first appearance."""
    if not columns:
        return np.zeros(len(grid), int)
    names = pd.DataFrame({column: grid.names(column) for column in columns})
    is_blank = (names == "").any(axis=1)
    if is_blank.any():
        raise ValueError(f"The name of the sequence is missing at {grid.where(is_blank.argmax())}.")
    return names.groupby(columns, sort=False).ngroup().to_numpy()


# The times


def _holds_times(grid: Grid, column: int, sequence_indices: np.ndarray) -> bool:
    """Whether a column holds dates, or its header names a time and its values bear that out."""
    if are_dates(grid.cells(column)):
        return True
    header = grid.headers[column]
    if not _TIME_HEADER.fullmatch(header):
        return False
    unit = UNIT_HEADER.fullmatch(header)
    is_bare_unit = unit is not None and not unit["prefix"]
    if is_bare_unit or grid.kinds[column] != "number":
        return True
    # A header such as "reaction_time" or "T" may also stand above a measurement.
    changes = changes_of(grid.numbers(column), sequence_indices)
    return _is_monotonic(changes) or is_counter(grid, column, sequence_indices)


def _could_be_time_error(grid: Grid, column: int, finding: str) -> ValueError:
    header = grid.headers[column]
    return ValueError(
        f"Column {header!r} {finding}, so it may be the time. To sort by it, set "
        f"{option('time_column')} to {header!r}. To take the lines as they come, set "
        f"{option('time_column')} to ''."
    )


def _mentions_years(grid: Grid, column: int) -> bool:
    """Whether a column holds varying text with a year in every cell, like dates of unknown form."""
    if grid.kinds[column] == "number" or not _YEAR.search(grid.cells(column)[0]):
        return False
    return len(grid.distinct_texts(column)) > 1 and not np.isnan(years_of(grid, column)).any()


def _best_counter(grid: Grid, counters: list[int], sequence_indices: np.ndarray) -> int:
    """The counter that gives the order. Years and the like come first, and an index comes last."""
    named = [column for column in counters if not _INDEX_HEADER.fullmatch(grid.headers[column])]
    if not named:
        return counters[-1]
    for column in named:
        if np.nanmin(numbers_of(grid, column)) >= _FIRST_YEAR:
            return column

    # Small numbers that do not rise evenly may be a countdown or a rank, and not a time.
    changes = changes_of(numbers_of(grid, named[0]), sequence_indices)
    if not (_num_even(changes) and np.median(changes) > 0):
        raise _could_be_time_error(grid, named[0], "numbers the rows, but not in their order")
    return named[0]


def _stand_ins_for_time(
    grid: Grid, counters: list[int], others: list[int], sequence_indices: np.ndarray
) -> list[int]:
    """The column that gives the order where none is plainly the time, if any does."""
    for column in others:
        if _mentions_years(grid, column):
            return [column]
    if counters:
        return [_best_counter(grid, counters, sequence_indices)]

    # The rows are taken as they come, unless a column suggests that they are out of order.
    for column in others:
        changes = changes_of(grid.numbers(column), sequence_indices)
        if len(changes) >= _ENOUGH_CHANGES and (changes < 0).all():
            raise _could_be_time_error(grid, column, "always falls")
        if _TIME_HEADER.fullmatch(grid.headers[column]) and (changes < 0).any():
            raise _could_be_time_error(grid, column, "has such a header")
    return []


# The values


def _only_numbers_rows(grid: Grid, column: int, *, symbols: bool) -> bool:
    """Whether a table's only column counts its rows. Symbols may too, unless the header says so."""
    if symbols and not _TIME_HEADER.fullmatch(grid.headers[column]):
        return False
    changes = changes_of(grid.numbers(column), np.zeros(len(grid)))
    return _num_even(changes) >= _ENOUGH_CHANGES


def _moves_like_a_clock(
    grid: Grid, column: int, sequence_indices: np.ndarray, *, may_stand_still: bool
) -> bool:
    changes = changes_of(grid.numbers(column), sequence_indices)
    # With no header to go by, a first column that always rises is suspect however short it is.
    if column == 0 and not grid.has_header and len(changes) and changes.min() > 0:
        return True
    moves = changes.any() if may_stand_still else changes.all()
    return len(changes) >= _ENOUGH_CHANGES and bool(moves) and _is_monotonic(changes)


def _refuse_doubtful_values(grid: Grid, values: list[int], sequence_indices: np.ndarray) -> None:
    """Refuse columns that are as likely to label the steps as to measure them."""
    if len(grid) < _FEW_STEPS and len(values) >= _FEW_STEPS * len(grid):
        raise ValueError(
            f"The table has {len(values):,} columns of values, but only {len(grid)} of its rows "
            f"would be steps. Give each step a row, or set {option('column')}."
        )
    if len(values) == 1:
        return
    for column in values:
        # The counts of rare events mostly stand still, so only the first column is then suspect.
        is_first = column == values[0]
        if _moves_like_a_clock(grid, column, sequence_indices, may_stand_still=is_first):
            raise ValueError(
                f"Column {grid.headers[column]!r} only ever moves one way, so it may be the time "
                f"or name the sequences. If it does, set {option('time_column')} or set "
                f"{option('sequence_column')}. Otherwise, set {option('column')} to each column of "
                "values."
            )


def _value_columns(
    grid: Grid, candidates: list[int], sequence_indices: np.ndarray, *, symbols: bool
) -> list[int]:
    """Those of the candidates that can hold values, without a total beside its parts."""
    if not symbols:
        candidates = [column for column in candidates if grid.kinds[column] in ("number", "flag")]
    if not candidates:
        message = f"None of the columns {grid.headers[:8]} holds values. Set {option('column')}."
        if not symbols:
            message += f" For symbols, set {option('emission')} to categorical."
        raise ValueError(message)
    values = _without(candidates, grid.headed(TOTAL, candidates)) or candidates
    _refuse_doubtful_values(grid, values, sequence_indices)
    return values


def _without(columns: list[int], excluded: list[int]) -> list[int]:
    excluded_set = set(excluded)
    return [column for column in columns if column not in excluded_set]


def roles_of(grid: Grid, given: SeriesColumns, *, symbols: bool) -> Roles:
    """Give the columns their roles. ``symbols`` says that the values are categorical."""
    # What the user named comes first, and then the sequences, within which all else is judged.
    values = [find_column(grid.headers, header, "column") for header in given.column or ()]
    times = []
    if given.time_column:
        times = [find_column(grid.headers, given.time_column, "time_column")]
    filled = [column for column in range(grid.width) if not grid.blanks(column).all()]
    unassigned = _without(filled, values + times)
    sequences = _sequence_columns(grid, given, unassigned)
    sequence_indices = _sequence_indices(grid, sequences)
    unassigned = _without(unassigned, sequences)

    # A lone column holds the values whatever its header, unless it only numbers the rows.
    suspects = unassigned
    is_lone = not values and len(unassigned) == 1
    if is_lone and not _only_numbers_rows(grid, unassigned[0], symbols=symbols):
        suspects = []

    # Times, counters and indices label the steps, so they are never values.
    plain_times = [column for column in suspects if _holds_times(grid, column, sequence_indices)]
    suspects = _without(suspects, plain_times)
    counters = [column for column in suspects if is_counter(grid, column, sequence_indices)]
    suspects = _without(suspects, counters)
    if not values:
        indices = grid.headed(_INDEX_HEADER, suspects)
        candidates = _without(unassigned, plain_times + counters + indices)
        values = _value_columns(grid, candidates, sequence_indices, symbols=symbols)

    if given.time_column is None:
        # One of several columns of values may yet be the time, but the only one cannot.
        others = _without(suspects, values) if len(values) == 1 else suspects
        times = plain_times or _stand_ins_for_time(grid, counters, others, sequence_indices)
    return Roles(values, times, sequences, sequence_indices)
