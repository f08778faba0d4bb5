"""The time of each row of a table of steps, from one column or from several."""

from typing import NamedTuple

import numpy as np
import pandas as pd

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

AS_THEY_COME = "To take the lines as they come, set time_column to ''."
_SECONDS = {"week": 604_800, "day": 86_400, "hour": 3_600, "minute": 60, "second": 1}


class Times(NamedTuple):
    """The rows' times, or None for the order of the lines, and how any dates were read."""

    values: pd.Index | None
    day_first: bool | None = None


def _unit(grid: Grid, place: int) -> str | None:
    found = UNIT_HEADER.fullmatch(grid.headers[place])
    return found and found[2].lower()


def _refuse(grid: Grid, place: int, is_bad: np.ndarray, problem: str) -> None:
    if is_bad.any():
        row = int(is_bad.argmax())
        raise ValueError(
            f"The {grid.cells(place)[row][:40]!r} at {grid.where(row)}, column "
            f"{grid.headers[place]!r}, {problem}"
        )


def _column(grid: Grid, place: int, owners: np.ndarray, day_first: bool | None) -> Times:
    cells = grid.cells(place)
    _refuse(grid, place, pd.Index(cells).str.fullmatch(TOTAL), "is not a step. Remove that row.")
    if are_dates(cells):
        remedy = "Give --day-first or --month-first."
        times = Times(*read_dates(cells, owners, remedy, day_first))
        _refuse(grid, place, pd.isna(times.values), f"is not a date. Correct it. {AS_THEY_COME}")
        return times
    numbers = numbers_of(grid, place)
    if np.isnan(numbers).all() and _unit(grid, place) == "month":
        numbers = pd.Series(cells).str[:3].str.lower().map(MONTHS).to_numpy(float)
        return Times(None if np.isnan(numbers).any() else pd.Index(numbers.astype(int)))
    if np.isnan(numbers).all():
        # Names of days need no reading, and nor do dates whose years show that they are in order.
        years = changes_of(years_of(grid, place), owners)
        if not pd.Series(cells).str.contains(r"\d").any() or (years.any() and (years >= 0).all()):
            return Times(None)
    problem = f"is not a time. Write it as a number, or as in 2024-01-31. {AS_THEY_COME}"
    _refuse(grid, place, np.isnan(numbers), problem)
    is_whole = (numbers % 1 == 0).all() and np.abs(numbers).max() < 2**63
    return Times(pd.Index(numbers.astype(np.int64) if is_whole else numbers))


def _repeats(columns: list[pd.Index], owners: np.ndarray) -> np.ndarray:
    return pd.MultiIndex.from_arrays([owners, *columns]).duplicated()


def _start_of_day(parts: dict[str, pd.Index]) -> pd.Index | None:
    """The dates that a year and its further parts give."""
    days = parts.get("day", 1)
    if "month" in parts or ("quarter" in parts and not {"week", "day"} & set(parts)):
        months = parts["month"] if "month" in parts else 3 * parts["quarter"] - 2
        table = pd.DataFrame({"year": parts["year"], "month": months, "day": days})
        return pd.Index(pd.to_datetime(table, errors="coerce"))
    firsts = pd.to_datetime(parts["year"].astype(str), format="%Y", errors="coerce")
    if "week" in parts:  # The first week is the one that holds 4 January.
        days = days + 3 - (firsts.dayofweek + 3) % 7 + 7 * (parts["week"] - 1)
    return firsts + pd.to_timedelta(days - 1, "D")


def _assembled(columns: list[pd.Index], units: list[str | None]) -> pd.Index | None:
    """The times that a date and an hour give, or a year and a month, or the like."""
    pairs = zip(units, columns, strict=True)
    parts = {unit: x for unit, x in pairs if unit and x.dtype.kind in "if"}
    start = next((x for x in columns if x.dtype.kind == "M"), None)
    if start is None and "year" in parts:
        start = _start_of_day(parts)
    elif start is None and {"quarter", "month"} & set(parts):
        return None
    finer = list(_SECONDS) if start is None else ["hour", "minute", "second"]
    lengths = [x for x in columns if x.dtype.kind == "m"][:1] or [
        pd.to_timedelta(_SECONDS[unit] * parts[unit], "s") for unit in finer if unit in parts
    ]
    terms = lengths if start is None else [start, *lengths]
    return sum(terms[1:], terms[0]) if terms else None


def _combined(grid: Grid, roles: Roles, columns: list[pd.Index | None]) -> pd.Index | None:
    """The times that several columns give together, or None if the lines are in order anyway."""
    known = {i: x for i, x in zip(roles.times, columns, strict=True) if x is not None}
    dates = [x for x in known.values() if x.dtype.kind == "M"]
    dates = [x for x in dates if not _repeats([x], roles.owners).any()]
    orders = {np.lexsort((x.asi8, roles.owners)).tobytes() for x in dates}
    if len(orders) == 1:
        return dates[0]
    if not dates:
        whole = _assembled(list(known.values()), [_unit(grid, place) for place in known])
        candidates = [x for x in known.values() if _direction(x, roles.owners)]
        if whole is not None and (whole.dtype.kind == "M" or len(known) == len(columns)):
            candidates.insert(0, whole)
        for times in candidates:
            if not times.hasnans and not _repeats([times], roles.owners).any():
                return times
        if not known or _direction(next(iter(known.values())), roles.owners) > 0:
            return None
    names = [grid.headers[place] for place in roles.times]
    raise ValueError(
        f"The columns {names} do not give one order. Set time_column to one of them. {AS_THEY_COME}"
    )


def _direction(times: pd.Index, owners: np.ndarray) -> int:
    """1 if the times never fall within a sequence, −1 if they never rise, and otherwise 0."""
    changes = changes_of(times.factorize(sort=True)[0], owners)
    return 1 if (changes >= 0).all() else -int((changes <= 0).all())


def _past_midnight(times: pd.Index, owners: np.ndarray) -> pd.Index:
    """Times of day that go on into the next day, if that puts them in order."""
    seconds = pd.Series(times.total_seconds())
    whole = seconds.groupby(owners).transform(np.unwrap, period=_SECONDS["day"])
    later = times + pd.to_timedelta((whole - seconds).round().to_numpy(), "s")
    return later if _direction(later, owners) and not _direction(times, owners) else times


def times_of(grid: Grid, roles: Roles, given: SeriesColumns) -> Times:
    if not roles.times:
        return Times(None)
    owners = roles.owners
    columns = [_column(grid, place, owners, given.day_first) for place in roles.times]
    day_first = next((x.day_first for x in columns if x.day_first is not None), given.day_first)
    indices = [x.values for x in columns]
    if len(indices) == 1 and indices[0] is not None and indices[0].dtype.kind == "m":
        indices = [_past_midnight(indices[0], owners)]
    pairs = zip(roles.times, indices, strict=True)
    keys = [pd.Index(grid.cells(place)) if x is None else x for place, x in pairs]
    is_repeated = _repeats(keys, owners)
    if is_repeated.any():
        row = int(is_repeated.argmax())
        raise ValueError(
            f"The time {grid.cells(roles.times[0])[row]!r} is repeated at {grid.where(row)}. If "
            f"the file holds several sequences, set sequence_column. {AS_THEY_COME}"
        )
    if len(indices) > 1:
        return Times(_combined(grid, roles, indices), day_first)

    # Weeks 40 to 52 and then 1 to 20 may be one winter, or one year in the wrong order.
    times = indices[0]
    unit = _unit(grid, roles.times[0])
    if times is not None and times.dtype.kind in "if" and unit not in (None, "year"):
        changes = changes_of(times.to_numpy(float), owners)
        turns = min((changes < 0).sum(), (changes > 0).sum())
        if given.time_column is None and 0 < turns <= owners.max() + 1 < len(changes) / 2:
            raise ValueError(
                f"The {unit}s start again partway through the file. To sort by them, set "
                f"time_column to {grid.headers[roles.times[0]]!r}. {AS_THEY_COME}"
            )
    return Times(times, day_first)
