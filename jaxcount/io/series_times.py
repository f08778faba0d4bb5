"""The time of each row of a table of time steps, from one column or from several.

Times are an index of dates, of durations or of numbers. None stands for times that cannot be read,
but that give no reason to change the order of the rows.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxcount.arguments import option
from jaxcount.io.series_roles import (
    UNIT_HEADER,
    Roles,
    SeriesColumns,
    changes_of,
    numbers_of,
    years_of,
)
from jaxcount.io.tables.cells import TOTAL
from jaxcount.io.tables.grid import Grid
from jaxcount.sequences.dates import MONTHS, are_dates, read_dates

_SECONDS = {"week": 604_800, "day": 86_400, "hour": 3_600, "minute": 60, "second": 1}
_UNITS_WITHIN_A_DAY = "hour", "minute", "second"


def as_they_come() -> str:
    """The remedy for any trouble with the times."""
    return f"To take the lines as they come, set {option('time_column')} to ''."


class Times(NamedTuple):
    """The rows' times, and whether their dates have the day first, if that is known."""

    values: pd.Index | None
    day_first: bool | None = None


def _holds_dates(times: pd.Index) -> bool:
    return times.dtype.kind == "M"


def _holds_durations(times: pd.Index) -> bool:
    """Times of day are durations since midnight."""
    return times.dtype.kind == "m"


def _holds_numbers(times: pd.Index) -> bool:
    return times.dtype.kind in "if"


def _unit(grid: Grid, column: int) -> str | None:
    """The unit of time that a column's header names, such as "week"."""
    match = UNIT_HEADER.fullmatch(grid.headers[column])
    return match["unit"].lower() if match else None


def _is_repeated(columns: list[pd.Index], sequence_indices: np.ndarray) -> np.ndarray:
    """For each row, whether an earlier one of its sequence is the same in all these columns."""
    return pd.MultiIndex.from_arrays([sequence_indices, *columns]).duplicated()


def _direction(times: pd.Index, sequence_indices: np.ndarray) -> int:
    """1 if the times never fall within a sequence, −1 if they never rise, and otherwise 0."""
    ranks, _ = times.factorize(sort=True)
    changes = changes_of(ranks, sequence_indices)
    if (changes >= 0).all():
        return 1
    return -1 if (changes <= 0).all() else 0


# One column


def _refuse_any(grid: Grid, column: int, is_bad: np.ndarray, problem: str) -> None:
    if is_bad.any():
        row = int(is_bad.argmax())
        raise ValueError(
            f"The {grid.cells(column)[row][:40]!r} at {grid.where(row)}, column "
            f"{grid.headers[column]!r}, {problem}"
        )


def _numbers_of_months(names: np.ndarray) -> pd.Index | None:
    """The numbers of months from their English names, or None if any has another name."""
    numbers = pd.Series(names).str[:3].str.lower().map(MONTHS).to_numpy(float)
    if np.isnan(numbers).any():
        return None
    return pd.Index(numbers.astype(int))


def _needs_no_reading(grid: Grid, column: int, sequence_indices: np.ndarray) -> bool:
    """Names of days need no reading, and nor do dates whose years show that they are in order."""
    has_digits = pd.Series(grid.cells(column)).str.contains(r"\d").any()
    if not has_digits:
        return True
    changes = changes_of(years_of(grid, column), sequence_indices)
    return bool(changes.any() and (changes >= 0).all())


def _times_in_column(
    grid: Grid, column: int, sequence_indices: np.ndarray, day_first: bool | None
) -> Times:
    cells = grid.cells(column)
    is_total = pd.Index(cells).str.fullmatch(TOTAL)
    _refuse_any(grid, column, is_total, "is not a step. Remove that row.")

    if are_dates(cells):
        remedy = "Give --day-first or --month-first."
        dates, is_day_first = read_dates(cells, sequence_indices, remedy, day_first)
        _refuse_any(grid, column, pd.isna(dates), f"is not a date. Correct it. {as_they_come()}")
        return Times(dates, is_day_first)

    numbers = numbers_of(grid, column)
    if np.isnan(numbers).all():
        if _unit(grid, column) == "month":
            return Times(_numbers_of_months(cells))
        if _needs_no_reading(grid, column, sequence_indices):
            return Times(None)
    problem = f"is not a time. Write it as a number, or as in 2024-01-31. {as_they_come()}"
    _refuse_any(grid, column, np.isnan(numbers), problem)
    are_integers = (numbers % 1 == 0).all() and np.abs(numbers).max() < 2**63
    return Times(pd.Index(numbers.astype(np.int64) if are_integers else numbers))


def _past_midnight(times: pd.Index, sequence_indices: np.ndarray) -> pd.Index:
    """Times of day that go on into the next day, if only that puts them in order."""
    if _direction(times, sequence_indices):
        return times
    seconds = pd.Series(times.total_seconds())
    unwrapped = seconds.groupby(sequence_indices).transform(np.unwrap, period=_SECONDS["day"])
    whole_days = pd.to_timedelta((unwrapped - seconds).round().to_numpy(), "s")
    continued = times + whole_days
    return continued if _direction(continued, sequence_indices) else times


def _refuse_restarts(
    grid: Grid, column: int, times: pd.Index, sequence_indices: np.ndarray
) -> None:
    """Weeks 40 to 52 and then 1 to 20 may be one winter, or one year in the wrong order."""
    unit = _unit(grid, column)
    if unit in (None, "year") or not _holds_numbers(times):
        return
    changes = changes_of(times.to_numpy(float), sequence_indices)
    num_reversals = min((changes < 0).sum(), (changes > 0).sum())
    num_sequences = sequence_indices.max() + 1
    # With more reversals than sequences, the rows are simply shuffled.
    if 0 < num_reversals <= num_sequences and 2 * num_sequences < len(changes):
        raise ValueError(
            f"The {unit}s start again partway through the file. To sort by them, set "
            f"{option('time_column')} to {grid.headers[column]!r}. {as_they_come()}"
        )


# Several columns


def _dates_from_year(by_unit: dict[str, pd.Index]) -> pd.Index:
    """The dates that a year gives with any quarter, month, week and day."""
    years = by_unit["year"]
    days = by_unit.get("day", 1)
    months = by_unit.get("month")
    if months is None and "quarter" in by_unit and not {"week", "day"} & set(by_unit):
        months = 3 * by_unit["quarter"] - 2
    if months is not None:
        parts = pd.DataFrame({"year": years, "month": months, "day": days})
        return pd.Index(pd.to_datetime(parts, errors="coerce"))

    # Without months, the days count from New Year's Day, or from the Monday of their week.
    new_years_days = pd.to_datetime(years.astype(str), format="%Y", errors="coerce")
    if "week" in by_unit:
        # The first week is the one that holds 4 January.
        days_to_first_monday = 3 - (new_years_days.dayofweek + 3) % 7
        days = days + days_to_first_monday + 7 * (by_unit["week"] - 1)
    return new_years_days + pd.to_timedelta(days - 1, "D")


def _assembled(grid: Grid, by_column: dict[int, pd.Index]) -> pd.Index | None:
    """The times that a date and an hour give, or a year and a month, or the like."""
    by_unit = {}
    for column, times in by_column.items():
        unit = _unit(grid, column)
        if unit is not None and _holds_numbers(times):
            by_unit[unit] = times

    # The first term is the date, if there is one. Months without a year have no fixed length.
    terms = list(filter(_holds_dates, by_column.values()))[:1]
    if not terms and "year" in by_unit:
        terms = [_dates_from_year(by_unit)]
    if not terms and {"quarter", "month"} & set(by_unit):
        return None

    # To that is added a time of day, or else each unit that the date does not already hold.
    times_of_day = list(filter(_holds_durations, by_column.values()))
    if times_of_day:
        terms.append(times_of_day[0])
    else:
        further_units = _UNITS_WITHIN_A_DAY if terms else tuple(_SECONDS)
        for unit in further_units:
            if unit in by_unit:
                terms.append(pd.to_timedelta(_SECONDS[unit] * by_unit[unit], "s"))
    if not terms:
        return None
    return sum(terms[1:], start=terms[0])


def _no_order_error(grid: Grid, roles: Roles) -> ValueError:
    return ValueError(
        f"The columns {grid.headers_of(roles.times)} do not give one order. Set "
        f"{option('time_column')} to one of them. {as_they_come()}"
    )


def _combined(grid: Grid, roles: Roles, columns: list[pd.Index | None]) -> pd.Index | None:
    """The times that several columns give together. ``columns`` follows ``roles.times``."""
    sequence_indices = roles.sequence_indices
    readable = {
        column: times
        for column, times in zip(roles.times, columns, strict=True)
        if times is not None
    }

    def tells_rows_apart(times: pd.Index) -> bool:
        return not _is_repeated([times], sequence_indices).any()

    # Dates that never repeat are enough by themselves, if all such columns agree on the order.
    dates = [times for times in readable.values() if _holds_dates(times)]
    dates = list(filter(tells_rows_apart, dates))
    if dates:
        orders = {np.lexsort((times.asi8, sequence_indices)).tobytes() for times in dates}
        if len(orders) > 1:
            raise _no_order_error(grid, roles)
        return dates[0]

    # Next comes the time that the columns add up to, and then any column that runs one way. A sum
    # that is no date may lack its largest unit, unless every column could be read.
    candidates = [times for times in readable.values() if _direction(times, sequence_indices)]
    assembled = _assembled(grid, readable)
    if assembled is not None and (_holds_dates(assembled) or len(readable) == len(columns)):
        candidates.insert(0, assembled)
    for times in candidates:
        if not times.hasnans and tells_rows_apart(times):
            return times

    # Failing those, the rows stay as they are, if the first readable column does not object.
    first = next(iter(readable.values()), None)
    if first is not None and _direction(first, sequence_indices) <= 0:
        raise _no_order_error(grid, roles)
    return None


def _refuse_repeated_times(grid: Grid, roles: Roles, columns: list[pd.Index | None]) -> None:
    """A column that could not be read is compared by its cells."""
    keys = [
        pd.Index(grid.cells(column)) if times is None else times
        for column, times in zip(roles.times, columns, strict=True)
    ]
    is_repeated = _is_repeated(keys, roles.sequence_indices)
    if is_repeated.any():
        row = int(is_repeated.argmax())
        raise ValueError(
            f"The time {grid.cells(roles.times[0])[row]!r} is repeated at {grid.where(row)}. If "
            f"the file holds several sequences, set {option('sequence_column')}. {as_they_come()}"
        )


def times_of(grid: Grid, roles: Roles, given: SeriesColumns) -> Times:
    """The time of each row, from all the columns that hold times."""
    if not roles.times:
        return Times(None)
    sequence_indices = roles.sequence_indices
    readings = [
        _times_in_column(grid, column, sequence_indices, given.day_first) for column in roles.times
    ]
    shown = (reading.day_first for reading in readings if reading.day_first is not None)
    day_first = next(shown, given.day_first)

    if len(readings) > 1:
        columns = [reading.values for reading in readings]
        _refuse_repeated_times(grid, roles, columns)
        return Times(_combined(grid, roles, columns), day_first)

    times = readings[0].values
    if times is not None and _holds_durations(times):
        times = _past_midnight(times, sequence_indices)
    _refuse_repeated_times(grid, roles, [times])
    if times is not None and given.time_column is None:
        _refuse_restarts(grid, roles.times[0], times, sequence_indices)
    return Times(times, day_first)
