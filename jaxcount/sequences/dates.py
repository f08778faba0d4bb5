"""Dates that are written as text."""

import re

import numpy as np
import pandas as pd

from jaxcount.sequences.clocks import Timeline, timeline_of

_HOUR = r"([ T,]+\d{1,2}:\d\d.*)?"
_YEAR = r"(?:1[7-9]|2[01])\d\d"
_YEAR_FIRST = re.compile(rf"({_YEAR})[-/.M](\d{{1,2}})(?:[-/.](\d{{1,2}}){_HOUR})?")
_COMPACT = re.compile(rf"({_YEAR})(0[1-9]|1[0-2])([0-3]\d)?{_HOUR}")
_PLAIN_NUMBER = re.compile(r"\d+(\.\d+)?")
_YEAR_LAST = re.compile(rf"(\d{{1,2}})([-/.]) ?(\d{{1,2}})\2 ?([12]\d{{3}}|\d\d){_HOUR}")
_MONTH_AND_YEAR = re.compile(r"(\d{1,2})[-/]([12]\d{3})|(\d\d)\.((?:19|20)\d\d)")
_QUARTER = re.compile(r"(?=.*\d{4})(?=.*Q[1-4])[Q\d]{2,4}[-/ ]?[Q\d]{2,4}", re.I)
_WEEK = re.compile(r"(\d{4})[- ]?W(\d{1,2})", re.I)
_MONTH_NAMES = "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"
MONTHS = {name: number for number, name in enumerate(_MONTH_NAMES.split("|"), 1)}
_MONTH = rf"({_MONTH_NAMES})[a-z]*\.?"
_MONTH_AND_SHORT_YEAR = re.compile(rf"{_MONTH}-(\d\d)", re.I)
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
_CENTURY_PIVOT = 69  # as in strptime


def _full_year(year: str) -> str:
    if len(year) > 2:
        return year
    return f"19{year}" if int(year) >= _CENTURY_PIVOT else f"20{year}"


def _unambiguous(text: str, day_first: bool) -> str | None:
    """The date in a form that can be read in only one way, or None if the text is no date."""
    found = next(filter(None, (form.fullmatch(text) for form in _FORMS)), None)
    if found is None:
        return None
    if found.re in (_YEAR_FIRST, _COMPACT):
        year, month, day, hour = found.groups("")
    elif found.re is _YEAR_LAST:
        first, _, second, year, hour = found.groups("")
        day = first if day_first else second
        month = second if day_first else first
    elif found.re is _MONTH_AND_YEAR:
        month, year = filter(None, found.groups())
        day = hour = ""
    elif found.re is _QUARTER:
        quarter = text.upper().partition("Q")[2][0]
        year = re.sub(r"Q\d|\W", "", text.upper())
        return f"{year}-{3 * int(quarter) - 2:02}-01"
    elif found.re is _WEEK:
        monday = pd.to_datetime(f"{found[1]} {found[2]} 1", format="%G %V %u", errors="coerce")
        return None if pd.isna(monday) else str(monday)
    elif found.re is _MONTH_AND_SHORT_YEAR:
        return f"1 {found[1]} {_full_year(found[2])}"
    else:
        return text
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


def _seconds(text: str) -> float:
    """The seconds since midnight, or NaN if the text is no time of day."""
    found = _TIME_OF_DAY.fullmatch(text)
    if found is None:
        return np.nan
    hours = int(found[1])
    if found[4]:
        hours = hours % 12 + (12 if found[4].lower() == "pm" else 0)
    return 3600 * hours + 60 * int(found[2]) + float(found[3] or 0)


def _readings(texts: np.ndarray) -> dict[bool | None, pd.Index]:
    """The texts as dates or as times of day, with NaT for any that is neither.

    The key says whether the day comes first, if that matters. The texts may allow both readings.
    """
    if 2 * sum(bool(_TIME_OF_DAY.fullmatch(x)) for x in texts[:9]) > len(texts[:9]):
        return {None: pd.to_timedelta(list(map(_seconds, texts)), "s").round("us")}
    by_month = _parsed(texts, False)
    by_day = _parsed(texts, True) if any(map(_YEAR_LAST.fullmatch, texts)) else by_month
    if by_month.equals(by_day):
        return {None: by_month}
    fewest = min(by_month.isna().sum(), by_day.isna().sum())
    return {key: x for key, x in ((False, by_month), (True, by_day)) if x.isna().sum() == fewest}


def are_dates(texts: np.ndarray) -> bool:
    """Whether most of these texts are dates, to judge by a few from all over.

    Numbers such as 202401 or 2024.01 count only if all of them are dates, and have one length.
    """
    sample = texts[:: max(len(texts) // 50, 1)]
    sample = sample[sample != ""]
    if all(map(_PLAIN_NUMBER.fullmatch, sample)):
        is_even = len(set(map(len, sample))) == 1 and not re.fullmatch(r"\d*\.\d", sample[0])
        return is_even and all(_unambiguous(text, False) for text in texts if text)
    if not any(
        _TIME_OF_DAY.fullmatch(x) or _unambiguous(x, False) or _unambiguous(x, True) for x in sample
    ):
        return False
    return 2 * next(iter(_readings(sample).values())).notna().sum() > len(sample)


def _timeline_if_any(times: pd.Index, owners: np.ndarray) -> Timeline | None:
    try:
        return timeline_of(times, owners)
    except ValueError:
        return None


def _one_reading(readings: list[pd.Index], owners: np.ndarray, remedy: str) -> pd.Index:
    """Choose between month-first and day-first dates, or refuse if the choice is open.

    If both give the same steps, only the order is known, so the result numbers the steps.
    """
    orders = [np.lexsort((x.asi8, owners)) for x in readings]
    timelines = [_timeline_if_any(x, owners) for x in readings]
    if np.array_equal(orders[0], orders[1]):
        # The wrong reading of a regular series has no grid, or one whose steps are mostly missing.
        sizes = [
            np.inf if x is None or x.clock.unit == "rows" else x.lengths.sum() for x in timelines
        ]
        if 2 * min(sizes) <= max(sizes) and np.isfinite(min(sizes)):
            return readings[int(np.argmin(sizes))]
        first, second = timelines
        if len(readings[0]) == len(np.unique(owners)):  # No row follows another.
            return pd.Index(np.zeros(len(owners), int))
        if first and second and np.array_equal(first.steps, second.steps):
            return pd.Index(first.steps)
    row = (readings[0] != readings[1]).argmax()
    one, other = (f"{x[row].day} {x[row]:%B %Y}" for x in readings)
    raise ValueError(
        f"The dates could have the month or the day first, as in {one} or {other}, and that "
        f"changes the order or the spacing of the rows. {remedy}"
    )


def read_dates(
    texts: np.ndarray, owners: np.ndarray, remedy: str, day_first: bool | None = None
) -> tuple[pd.Index, bool | None]:
    """The dates, with NaT for any text that is none, and whether their days are known to be first.

    Args:
        texts: a date or a time of day for each row.
        owners: the number of each row's sequence.
        remedy: ends the error if the choice between day and month is open.
        day_first: that choice, where the texts allow both.
    """
    readings = _readings(texts)
    key, first = next(iter(readings.items()))
    if len(readings) == 1 or first.hasnans:
        return first, key
    if day_first is not None:
        return readings[day_first], day_first
    chosen = _one_reading(list(readings.values()), owners, remedy)
    return chosen, next((key for key, x in readings.items() if x is chosen), None)
