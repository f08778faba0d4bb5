"""The grid on which the times of a series lie, and each row's step on it."""

from typing import NamedTuple

import numpy as np
import pandas as pd

_MONTH_ANCHORS = "ME", "BME", "BMS"  # pandas' last day, last weekday and first weekday of a month
_WEEKDAYS = "1111100"  # as NumPy masks a week, from Monday
_SHORTEST_MONTH = 27  # in days, with a day to spare

# Times are regular if this share of their gaps lie near a whole number of steps, and if the median
# gap has no more than a few steps.
_SHARE_ON_GRID = 0.9
_TOLERANCE = 0.25  # of a step, which allows for jitter and for months of unequal length
_MOST_USUAL_STEPS = 4

# A series is refused if its missing steps take it past both of these limits.
_MOST_STEPS_PER_ROW = 20
_FEW_STEPS = 100_000


class Clock(NamedTuple):
    """How times are turned into time steps. The names of the fields are saved.

    Attributes:
        unit: ``"numbers"``, ``"seconds"``, ``"days"``, ``"months"``, the frequency of some periods,
            or ``"rows"`` if the times are irregular and each row is a step.
        step: the number of units in a time step.
        anchor: for days, the week as NumPy masks it. For months, the day of the month. Or ``""``.
    """

    unit: str
    step: float = 1.0
    anchor: str = ""

    def suits(self, times: pd.Index) -> bool:
        """Whether this clock can measure times of this kind."""
        if isinstance(times, pd.DatetimeIndex):
            return self.unit in ("rows", "seconds", "days", "months")
        return self.unit in ("rows", _plain_unit(times))

    def ticks(self, times: pd.Index) -> np.ndarray:
        """The times in this clock's unit, from any origin."""
        if self.unit == "numbers":
            return (times - times.min()).to_numpy(float)
        if self.unit == "seconds":
            return np.asarray((times - times.min()) / pd.Timedelta(seconds=1))
        if self.unit == "months":
            return (12 * times.year + times.month).to_numpy(float)
        if self.unit != "days":  # The times are periods.
            return times.asi8.astype(float)
        # A day on which the clocks change is still one day.
        local = times.tz_localize(None)
        if not self.anchor:
            return np.asarray((local - local.min()) / pd.Timedelta(days=1))
        days = local.to_numpy().astype("datetime64[D]")
        return np.busday_count(days.min(), days, self.anchor).astype(float)

    def after(self, last: pd.Index, num_steps: int) -> pd.Index | None:
        """The times of the steps that follow the one time in ``last``."""
        if self.unit == "rows":
            return None
        units_ahead = self.step * np.arange(1, num_steps + 1)
        whole_units = units_ahead.round().astype(np.int64)
        time = last[0]
        if self.unit == "numbers":
            are_integers = last.dtype.kind in "iu"
            return pd.Index(time + (whole_units if are_integers else units_ahead))
        if self.unit == "seconds":
            return time + pd.to_timedelta((1e9 * units_ahead).round(), "ns")
        if self.unit not in ("days", "months"):  # The time is the ordinal of a period.
            return pd.PeriodIndex.from_ordinals(time + whole_units, freq=self.unit)
        # Microseconds reach further into the future than pandas' usual nanoseconds do.
        local = time.tz_localize(None).as_unit("us")
        later = pd.DatetimeIndex([local + self._offset(size) for size in whole_units.tolist()])
        # An hour that occurs twice, when the clocks go back, is taken in summer time.
        is_summer = np.ones(num_steps, bool)
        return later.tz_localize(time.tz, ambiguous=is_summer, nonexistent="shift_forward")

    def _offset(self, size: int) -> pd.DateOffset:
        """This many days or months, on the clock's anchor."""
        if self.unit == "days" and self.anchor:
            return pd.offsets.CustomBusinessDay(size, weekmask=self.anchor)
        if self.unit == "days":
            return pd.DateOffset(days=size)
        if self.anchor in _MONTH_ANCHORS:
            return size * pd.tseries.frequencies.to_offset(self.anchor)
        return pd.DateOffset(months=size, day=int(self.anchor))


class Timeline(NamedTuple):
    """Where the rows lie among the steps of all sequences, which are laid end to end.

    Attributes:
        row_steps: each row's time step.
        lengths: the number of steps in each sequence, missing ones included.
        clock: that of the times.
        last: an index with the last time of the last sequence, or the ordinal of that period.
    """

    row_steps: np.ndarray
    lengths: np.ndarray
    clock: Clock
    last: pd.Index


def _plain_unit(times: pd.Index) -> str:
    """The unit of times that follow no calendar."""
    if isinstance(times, pd.PeriodIndex):
        return times.freqstr
    return "seconds" if times.dtype.kind in "mM" else "numbers"


def _day_of_month(dates: pd.DatetimeIndex) -> str | None:
    """The anchor of monthly dates, or None if they keep to no day of the month."""
    for anchor in _MONTH_ANCHORS:
        if all(map(pd.tseries.frequencies.to_offset(anchor).is_on_offset, dates.unique())):
            return anchor
    # A month that is too short for the day has its last day instead.
    day = dates.day.max()
    keeps_to_day = (dates.day == np.minimum(day, dates.days_in_month)).all()
    return str(day) if keeps_to_day else None


def _working_days(dates: pd.DatetimeIndex, gaps: np.ndarray) -> str:
    """The mask of the week, if the dates always skip some of its days, or else ``""``."""
    is_used = np.bincount(dates.dayofweek, minlength=7) > 0
    is_about_weekly = np.median(gaps) > 4
    is_even = (gaps == gaps[0]).all()
    if is_used.all() or is_about_weekly or is_even:
        return ""
    spans_three_weeks = len(dates) >= 3 * is_used.sum() and (dates.max() - dates.min()).days >= 18
    if spans_three_weeks:
        return "".join(map(str, is_used.astype(int)))
    # Fewer dates cannot show a pattern of their own, but they can show the usual one.
    num_weeks = dates.tz_localize(None).to_period("W").nunique()
    skips_weekend = num_weeks > 1 and not is_used[5:].any()
    return _WEEKDAYS if skips_weekend and np.median(gaps) == 1 else ""


def _calendar(times: pd.Index, follows: np.ndarray) -> Clock:
    """A clock with the unit in which these sorted times are most evenly spaced."""
    if not isinstance(times, pd.DatetimeIndex):
        return Clock(_plain_unit(times))
    gaps = np.diff(Clock("days").ticks(times))[follows]
    if gaps.min() >= _SHORTEST_MONTH:
        anchor = _day_of_month(times)
        if anchor is not None:
            return Clock("months", anchor=anchor)
    # Daily readings need not all be taken at the same hour.
    usual_gap = np.median(gaps)
    if gaps.min() > 0.5 and np.abs(usual_gap - usual_gap.round()) < 0.1:
        return Clock("days", anchor=_working_days(times, gaps.round()))
    return Clock(_plain_unit(times))


def _step_length(gaps: np.ndarray) -> float:
    """The usual length of the short gaps. The long ones may hold missing steps."""
    short = np.quantile(gaps, 0.1, method="lower")
    single_steps = gaps[(gaps > short / 1.5) & (gaps < 1.5 * short)]
    median = np.quantile(single_steps, 0.5, method="lower")
    # If most of them agree exactly, that is the step. Otherwise the mean evens out their jitter.
    if (single_steps == median).mean() > 0.6:
        return float(median)
    return float(single_steps.mean())


def _clock_of(times: pd.Index, follows: np.ndarray) -> Clock:
    """The grid of some sorted times. ``follows`` marks the neighbours within one sequence."""
    clock = _calendar(times, follows)
    gaps = np.diff(clock.ticks(times))[follows]
    step = _step_length(gaps)
    strides = gaps / step
    is_on_grid = np.abs(strides - strides.round().clip(1)) <= _TOLERANCE
    if is_on_grid.mean() < _SHARE_ON_GRID or np.median(strides) > _MOST_USUAL_STEPS:
        return Clock("rows")
    return clock._replace(step=step)


def timeline_of(
    times: pd.Index, sequence_indices: np.ndarray, clock: Clock | None = None
) -> Timeline | None:
    """Sort each sequence's rows by time, and leave a step for each time that their grid skips.

    Args:
        times: numbers, dates, periods or durations.
        sequence_indices: the number of each row's sequence.
        clock: that of training. By default, it is found from the times.

    Returns:
        None if no sequence has two rows, and there is no clock.
    """
    if times.hasnans:
        raise ValueError(f"Row {times.isna().argmax()} has no time. Give it one, or drop the row.")
    ranks, _ = times.factorize(sort=True)
    order = np.lexsort((ranks, sequence_indices))
    times = times[order]
    follows = np.diff(sequence_indices[order]) == 0
    repeats = follows & (times[1:] == times[:-1])
    if repeats.any():
        repeated = _as_text(times)[repeats.argmax()]
        raise ValueError(
            f"The time {repeated} is repeated. If X holds several sequences, give their lengths. "
            "To take the rows as they come, pass X.reset_index(drop=True)."
        )
    if clock is None or not clock.suits(times):
        if not follows.any():
            return None
        clock = _clock_of(times, follows)

    # A stride is the number of time steps from one row to the next. Between sequences it is 1.
    strides = np.ones(len(follows))
    if clock.unit != "rows":
        strides = np.where(follows, (np.diff(clock.ticks(times)) / clock.step).round(), 1)
        _check_strides(times, strides)
    sorted_steps = np.cumulative_sum(strides.astype(np.int64), include_initial=True)
    row_steps = np.empty_like(sorted_steps)
    row_steps[order] = sorted_steps
    first_steps = sorted_steps[np.append(True, ~follows)]
    lengths = np.diff(first_steps, append=sorted_steps[-1] + 1)
    last = pd.Index(times.asi8[-1:]) if isinstance(times, pd.PeriodIndex) else times[-1:]
    return Timeline(row_steps, lengths, clock, last)


def _check_strides(times: pd.Index, strides: np.ndarray) -> None:
    if (strides < 1).any():
        first, second = _as_text(times[strides.argmin() :][:2])
        raise ValueError(
            f"The times {first} and {second} are less than a step apart. Keep one row for each "
            "step, or leave the times out so that every row is a step."
        )
    if strides.sum() > max(_MOST_STEPS_PER_ROW * len(times), _FEW_STEPS):
        first, second = _as_text(times[strides.argmax() :][:2])
        raise ValueError(
            f"The time jumps from {first} to {second}, and nearly all of the {strides.sum():,.0f} "
            "steps would be missing. Correct the times, or make each stretch a sequence of its own."
        )


def _as_text(times: pd.Index) -> list[str]:
    """The times as text, with no hour if all are dates."""
    return times.astype(str).tolist()
