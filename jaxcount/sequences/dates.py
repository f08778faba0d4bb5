"""Dates that are written as text.

Each text is matched against the forms below, and rewritten so that pandas can read it in only one
way. Where the day or the month could come first, both *readings* are made, and one is chosen.
"""

import re

import numpy as np
import pandas as pd

from jaxcount.sequences.clocks import Timeline, timeline_of

_HOUR = r"([ T,]+\d{1,2}:\d\d.*)?"
_YEAR = r"(?:1[7-9]|2[01])\d\d"
# 2024-03-31, 2024/3 or 2024M03
_YEAR_FIRST = re.compile(rf"({_YEAR})[-/.M](\d{{1,2}})(?:[-/.](\d{{1,2}}){_HOUR})?")
# 20240331 or 202403
_COMPACT = re.compile(rf"({_YEAR})(0[1-9]|1[0-2])([0-3]\d)?{_HOUR}")
# 31.03.2024 or 3/31/24
_YEAR_LAST = re.compile(rf"(\d{{1,2}})([-/.]) ?(\d{{1,2}})\2 ?([12]\d{{3}}|\d\d){_HOUR}")
# 3/2024 or 03.2024
_MONTH_AND_YEAR = re.compile(r"(\d{1,2})[-/]([12]\d{3})|(\d\d)\.((?:19|20)\d\d)")
# 2024Q1 or Q1 2024
_QUARTER = re.compile(r"(?=.*\d{4})(?=.*Q[1-4])[Q\d]{2,4}[-/ ]?[Q\d]{2,4}", re.I)
# 2024-W13
_WEEK = re.compile(r"(\d{4})[- ]?W(\d{1,2})", re.I)
_MONTH_NAMES = "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"
MONTHS = {name: number for number, name in enumerate(_MONTH_NAMES.split("|"), 1)}
_MONTH = rf"({_MONTH_NAMES})[a-z]*\.?"
# Mar-24
_MONTH_AND_SHORT_YEAR = re.compile(rf"{_MONTH}-(\d\d)", re.I)
# Sunday, 31 March 2024; March 31, 2024; or 2024-Mar-31
_NAMED_MONTH = re.compile(
    rf"([a-z]+,? )?(\d{{1,2}}\w*\.?[- /]?{_MONTH}[- /,]*\d{{2,4}}"
    rf"|{_MONTH}[- ](\d{{1,2}}\w*,? )?\d{{4}}|\d{{4}}[- ]{_MONTH}([- ]\d{{1,2}})?){_HOUR}",
    re.I,
)
_FORMS = (
    _YEAR_FIRST,
    _COMPACT,
    _YEAR_LAST,
    _MONTH_AND_YEAR,
    _QUARTER,
    _WEEK,
    _MONTH_AND_SHORT_YEAR,
    _NAMED_MONTH,
)
_TIME_OF_DAY = re.compile(r"(\d+):(\d\d)(?::(\d\d(?:\.\d+)?))?\s?([ap]m)?", re.I)
_PLAIN_NUMBER = re.compile(r"\d+(\.\d+)?")
_UTC_OFFSET = r"[-+]\d\d:?\d\d$"
_CENTURY_PIVOT = 69  # as in strptime
_SAMPLE_FOR_TIMES = 9
_SAMPLE_FOR_DATES = 50


def _full_year(year: str) -> str:
    if len(year) > 2:
        return year
    return f"19{year}" if int(year) >= _CENTURY_PIVOT else f"20{year}"


def _iso_date(year: str, month: str, day: str = "", hour: str = "") -> str | None:
    """The parts in ISO's order, or None if the month is impossible. No day means the first."""
    # pandas would swap an impossible month with the day, in this one date alone.
    if not 1 <= int(month) <= 12:
        return None
    return f"{_full_year(year)}-{month:0>2}-{day or 1:0>2} {hour.lstrip(' T,')}".rstrip()


def _unambiguous(text: str, *, day_first: bool) -> str | None:
    """The date in a form that can be read in only one way, or None if the text is no date."""
    matches = (form.fullmatch(text) for form in _FORMS)
    found = next((match for match in matches if match is not None), None)
    if found is None:
        return None
    form = found.re
    if form in (_YEAR_FIRST, _COMPACT):
        return _iso_date(*found.groups(""))
    if form is _YEAR_LAST:
        first, _, second, year, hour = found.groups("")
        if day_first:
            return _iso_date(year, month=second, day=first, hour=hour)
        return _iso_date(year, month=first, day=second, hour=hour)
    if form is _MONTH_AND_YEAR:
        month, year = (group for group in found.groups() if group)
        return _iso_date(year, month)
    if form is _QUARTER:
        quarter = text.upper().partition("Q")[2][0]
        year = re.sub(r"Q\d|\W", "", text.upper())
        return f"{year}-{3 * int(quarter) - 2:02}-01"
    if form is _WEEK:
        year, week = found.groups()
        monday = pd.to_datetime(f"{year} {week} 1", format="%G %V %u", errors="coerce")
        return None if pd.isna(monday) else str(monday)
    if form is _MONTH_AND_SHORT_YEAR:
        month, year = found.groups()
        return f"1 {month} {_full_year(year)}"
    return text  # A named month leaves no doubt.


def _parsed(texts: np.ndarray, *, day_first: bool) -> pd.Index:
    """The dates in the time zone of the first one, with NaT for any text that is no date."""
    plain = pd.Index([_unambiguous(text, day_first=day_first) or "" for text in texts], object)
    # Readings at one hour of each day stay whole days apart when summer time changes the offset.
    hours = plain.str.extract(rf" (\d\d:[\d:.]+){_UTC_OFFSET}", expand=False)
    if not hours.hasnans and hours.nunique() == 1:
        plain = plain.str.replace(_UTC_OFFSET, "", regex=True)
    dates = pd.to_datetime(plain, format="ISO8601", errors="coerce", utc=True)
    if dates.hasnans:
        dates = pd.to_datetime(plain, format="mixed", errors="coerce", utc=True)
    readable = plain[dates.notna()]
    time_zone = pd.Timestamp(readable[0]).tz if len(readable) else None
    return dates.tz_convert(time_zone)


def _seconds(text: str) -> float:
    """The seconds since midnight, or NaN if the text is no time of day."""
    found = _TIME_OF_DAY.fullmatch(text)
    if found is None:
        return np.nan
    hour, minute, second, half_of_day = found.groups()
    hours = int(hour)
    if half_of_day:
        hours %= 12
        if half_of_day.lower() == "pm":
            hours += 12
    return 3600 * hours + 60 * int(minute) + float(second or 0)


def _readings(texts: np.ndarray) -> dict[bool | None, pd.Index]:
    """The texts as dates or as times of day, with NaT for any that is neither.

    The key says whether the day comes first, if that matters. The texts may allow both readings.
    """
    sample = texts[:_SAMPLE_FOR_TIMES]
    num_times = sum(_TIME_OF_DAY.fullmatch(text) is not None for text in sample)
    if 2 * num_times > len(sample):
        return {None: pd.to_timedelta(list(map(_seconds, texts)), "s").round("us")}

    month_first = _parsed(texts, day_first=False)
    if not any(map(_YEAR_LAST.fullmatch, texts)):
        return {None: month_first}
    day_first = _parsed(texts, day_first=True)
    if month_first.equals(day_first):
        return {None: month_first}
    # A reading is ruled out if it fails on more texts than the other.
    readings: dict[bool | None, pd.Index] = {False: month_first, True: day_first}
    fewest_failures = min(month_first.isna().sum(), day_first.isna().sum())
    return {key: dates for key, dates in readings.items() if dates.isna().sum() == fewest_failures}


def _may_be_date(text: str) -> bool:
    if _TIME_OF_DAY.fullmatch(text):
        return True
    return any(_unambiguous(text, day_first=day_first) for day_first in (False, True))


def are_dates(texts: np.ndarray) -> bool:
    """Whether most of these texts are dates, to judge by a few from all over.

    Numbers such as 202401 or 2024.01 count only if all of them are dates, and have one length.
    """
    sample = texts[:: max(len(texts) // _SAMPLE_FOR_DATES, 1)]
    sample = sample[sample != ""]
    if all(map(_PLAIN_NUMBER.fullmatch, sample)):
        has_one_length = len(set(map(len, sample))) == 1
        if not has_one_length or re.fullmatch(r"\d*\.\d", sample[0]):  # 2024.5 is a number.
            return False
        return all(_unambiguous(text, day_first=False) for text in texts if text)
    if not any(map(_may_be_date, sample)):
        return False
    dates = next(iter(_readings(sample).values()))
    return 2 * dates.notna().sum() > len(sample)


def _timeline_if_any(times: pd.Index, sequence_indices: np.ndarray) -> Timeline | None:
    try:
        return timeline_of(times, sequence_indices)
    except ValueError:
        return None


def _steps_on_grid(timeline: Timeline | None) -> float:
    """The number of time steps, missing ones included, or infinity if the times have no grid."""
    if timeline is None or timeline.clock.unit == "rows":
        return np.inf
    return timeline.lengths.sum()


def _one_reading(
    month_first: pd.Index, day_first: pd.Index, sequence_indices: np.ndarray, remedy: str
) -> tuple[pd.Index, bool | None]:
    """Choose a reading, and say whether its days are first. Raise if the choice is open.

    If both give the same time steps, the dates stay unknown, and the result numbers the steps.
    """
    month_first_order = np.lexsort((month_first.asi8, sequence_indices))
    day_first_order = np.lexsort((day_first.asi8, sequence_indices))
    if np.array_equal(month_first_order, day_first_order):
        by_month = _timeline_if_any(month_first, sequence_indices)
        by_day = _timeline_if_any(day_first, sequence_indices)
        # The wrong reading of a regular series has no grid, or one whose steps are mostly missing.
        fewer, more = sorted([_steps_on_grid(by_month), _steps_on_grid(by_day)])
        if np.isfinite(fewer) and 2 * fewer <= more:
            return (month_first, False) if _steps_on_grid(by_month) == fewer else (day_first, True)

        num_rows = len(sequence_indices)
        if num_rows == len(np.unique(sequence_indices)):  # No row follows another.
            return pd.Index(np.zeros(num_rows, int)), None
        if by_month and by_day and np.array_equal(by_month.row_steps, by_day.row_steps):
            return pd.Index(by_month.row_steps), None

    row = (month_first != day_first).argmax()
    one, other = (f"{date.day} {date:%B %Y}" for date in (month_first[row], day_first[row]))
    raise ValueError(
        f"The dates could have the month or the day first, as in {one} or {other}, and that "
        f"changes the order or the spacing of the rows. {remedy}"
    )


def read_dates(
    texts: np.ndarray, sequence_indices: np.ndarray, remedy: str, day_first: bool | None = None
) -> tuple[pd.Index, bool | None]:
    """The dates, with NaT for any text that is none, and whether their days are known to be first.

    Args:
        texts: a date or a time of day for each row.
        sequence_indices: the number of each row's sequence.
        remedy: ends the error if the choice between day and month is open.
        day_first: that choice, where the texts allow both.
    """
    readings = _readings(texts)
    is_day_first, dates = next(iter(readings.items()))
    if len(readings) == 1 or dates.hasnans:
        return dates, is_day_first
    if day_first is not None:
        return readings[day_first], day_first
    return _one_reading(readings[False], readings[True], sequence_indices, remedy)
