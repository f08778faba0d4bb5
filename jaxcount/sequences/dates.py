"""Dates that are written as text."""

import re

import numpy as np
import pandas as pd

from jaxcount.sequences.clocks import Timeline, timeline_of

_HOUR = r"([ T,]+\d{1,2}:\d\d.*)?"
_YEAR_FIRST = re.compile(rf"([12]\d{{3}})[-/.M](\d{{1,2}})(?:[-/.](\d{{1,2}}){_HOUR})?")
_YEAR_LAST = re.compile(rf"(\d{{1,2}})([-/.]) ?(\d{{1,2}})\2 ?([12]\d{{3}}|\d\d){_HOUR}")
_MONTH_AND_YEAR = re.compile(r"(\d{1,2})[-/]([12]\d{3})|(\d\d)\.((?:19|20)\d\d)")
_QUARTER = re.compile(r"(?=.*\d{4})(?=.*Q[1-4])[Q\d]{2,4}[-/ ]?[Q\d]{2,4}", re.I)
_WEEK = re.compile(r"(\d{4})[- ]?W(\d{1,2})", re.I)
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_MONTH_AND_SHORT_YEAR = re.compile(rf"{_MONTH}-(\d\d)", re.I)
_NAMED_MONTH = re.compile(
    rf"([a-z]+,? )?(\d{{1,2}}\w*\.?[- /]?{_MONTH}[- /,]*\d{{2,4}}"
    rf"|{_MONTH}[- ](\d{{1,2}}\w*,? )?\d{{4}}|\d{{4}}[- ]{_MONTH}([- ]\d{{1,2}})?){_HOUR}",
    re.I,
)
_TIME_OF_DAY = re.compile(r"\d+:\d\d(:\d\d(\.\d+)?)?")
_CENTURY_PIVOT = 69  # as in strptime


def _full_year(year: str) -> str:
    if len(year) > 2:
        return year
    return f"19{year}" if int(year) >= _CENTURY_PIVOT else f"20{year}"


def _unambiguous(text: str, day_first: bool) -> str | None:
    """The date in a form that can be read in only one way, or None if the text is no date."""
    if found := _YEAR_FIRST.fullmatch(text):
        year, month, day, hour = found.groups("")
    elif found := _YEAR_LAST.fullmatch(text):
        first, _, second, year, hour = found.groups("")
        day, month = (first, second) if day_first else (second, first)
    elif found := _MONTH_AND_YEAR.fullmatch(text):
        month, year = filter(None, found.groups())
        day = hour = ""
    elif _QUARTER.fullmatch(text):
        quarter = text.upper().partition("Q")[2][0]
        year = re.sub(r"Q\d|\W", "", text.upper())
        return f"{year}-{3 * int(quarter) - 2:02}-01"
    elif found := _WEEK.fullmatch(text):
        monday = pd.to_datetime(f"{found[1]} {found[2]} 1", format="%G %V %u", errors="coerce")
        return None if pd.isna(monday) else str(monday)
    elif found := _MONTH_AND_SHORT_YEAR.fullmatch(text):
        return f"1 {found[1]} {_full_year(found[2])}"
    else:
        return text if _NAMED_MONTH.fullmatch(text) else None
    # pandas would swap an impossible month with the day, in this one date alone.
    if not 1 <= int(month) <= 12:
        return None
    return f"{_full_year(year)}-{month:0>2}-{day or 1:0>2} {hour.lstrip(' T,')}".rstrip()


def _parsed(texts: np.ndarray, day_first: bool) -> pd.Index:
    plain = pd.Index([_unambiguous(text, day_first) or "" for text in texts], object)
    # Readings at one hour of each day stay whole days apart when summer time changes the offset.
    hours = plain.str.extract(r" (\d\d:[\d:.]+)[-+]\d\d:?\d\d$", expand=False)
    if not hours.hasnans and hours.nunique() == 1:
        plain = plain.str.replace(r"[-+]\d\d:?\d\d$", "", regex=True)
    dates = pd.to_datetime(plain, format="ISO8601", errors="coerce", utc=True)
    if dates.hasnans:
        dates = pd.to_datetime(plain, format="mixed", errors="coerce", utc=True)
    first = plain[dates.notna()][:1]
    return dates.tz_convert(pd.Timestamp(first[0]).tz if len(first) else None)


def date_readings(texts: np.ndarray, day_first: bool | None = None) -> list[pd.Index]:
    """The texts as dates or as times of day, with NaT for any that is neither.

    There are two readings if the day and the month could be either way round.
    """
    if len(texts) and 2 * sum(bool(_TIME_OF_DAY.fullmatch(x)) for x in texts[:9]) > len(texts[:9]):
        full = [
            x + ":00" * (2 - x.count(":")) if _TIME_OF_DAY.fullmatch(x) else None for x in texts
        ]
        return [pd.to_timedelta(full, errors="coerce")]
    if day_first is not None or not any(map(_YEAR_LAST.fullmatch, texts)):
        return [_parsed(texts, bool(day_first))]
    readings = [_parsed(texts, False), _parsed(texts, True)]
    fewest = min(x.isna().sum() for x in readings)
    readings = [x for x in readings if x.isna().sum() == fewest]
    return readings[:1] if readings[0].equals(readings[-1]) else readings


def are_dates(texts: np.ndarray) -> bool:
    """Whether most of these texts are dates, to judge by a few from all over."""
    sample = texts[:: max(len(texts) // 50, 1)]
    sample = sample[sample != ""]
    return 2 * date_readings(sample)[0].notna().sum() > len(sample)


def _timeline_if_any(times: pd.Index, owners: np.ndarray) -> Timeline | None:
    try:
        return timeline_of(times, owners)
    except ValueError:
        return None


def one_reading(readings: list[pd.Index], owners: np.ndarray, remedy: str) -> pd.Index:
    """Choose between month-first and day-first dates, or refuse if the choice is open.

    If both give the same steps, only the order is known, so the result numbers the steps.
    """
    if len(readings) == 1:
        return readings[0]
    orders = [np.lexsort((x.asi8, owners)) for x in readings]
    timelines = [_timeline_if_any(x, owners) for x in readings]
    if np.array_equal(*orders):
        # The wrong reading of a regular series has no grid, or one whose steps are mostly missing.
        sizes = [
            np.inf if x is None or x.clock.unit == "rows" else x.lengths.sum() for x in timelines
        ]
        if 2 * min(sizes) <= max(sizes) and np.isfinite(min(sizes)):
            return readings[int(np.argmin(sizes))]
        first, second = timelines
        if first is None or second is None:
            return readings[0]
        if np.array_equal(first.steps, second.steps):
            return pd.Index(first.steps)
    row = (readings[0] != readings[1]).argmax()
    one, other = (f"{x[row].day} {x[row]:%B %Y}" for x in readings)
    raise ValueError(
        f"The dates could have the month or the day first, as in {one} or {other}, and that "
        f"changes the order or the spacing of the rows. {remedy}"
    )
