import numpy as np
import pandas as pd
import pytest

from jaxcount.sequences.clocks import timeline_of

GRIDS = {
    **{x: pd.date_range("2019-12-31", periods=62, freq=x) for x in ("15min", "D", "B", "W", "2W")},
    **{x: pd.date_range("1990", periods=62, freq=x) for x in ("MS", "ME", "BME", "QE", "YS")},
    "summer time, days": pd.date_range("2024-03-01", periods=62, tz="Europe/Paris"),
    "summer time, hours": pd.date_range("2024-10-26", periods=62, freq="h", tz="Europe/Paris"),
    "periods": pd.period_range("2001", periods=62, freq="Q"),
    "durations": pd.timedelta_range(0, periods=62, freq="250ms"),
    "years": pd.Index(range(1700, 2010, 5)),
}


@pytest.mark.parametrize("name", GRIDS)
def test_a_grid_is_found_with_its_gaps_and_goes_on(name):
    steps = np.random.default_rng(0).permutation(np.delete(np.arange(60), [1, 7, 8, 9, 40]))
    timeline = timeline_of(GRIDS[name][steps], np.zeros(len(steps)))
    np.testing.assert_array_equal(timeline.row_steps, steps)
    assert timeline.clock.after(timeline.last, 2).tolist() == GRIDS[name][60:].tolist()


def test_irregular_times_give_only_the_order():
    times = np.random.default_rng(0).random(50)
    timeline = timeline_of(pd.Index(times), np.zeros(50))
    np.testing.assert_array_equal(timeline.row_steps, times.argsort().argsort())
    assert timeline.clock.after(timeline.last, 2) is None


def test_each_sequence_has_its_own_gaps():
    timeline = timeline_of(pd.Index([4, 1, 2, 100, 101]), np.array([0, 0, 0, 1, 1]))
    assert timeline.row_steps.tolist() == [3, 0, 1, 4, 5]
    assert timeline.lengths.tolist() == [4, 2]


def test_a_stray_time_is_refused():
    with pytest.raises(ValueError, match="jumps from 29 to 1000000"):
        timeline_of(pd.Index([*range(30), 10**6]), np.zeros(31))
