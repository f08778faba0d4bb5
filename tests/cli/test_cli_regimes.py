import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from jaxcount.io.read_options import Options
from jaxcount.io.series import read_series
from jaxcount.io.series_roles import SeriesColumns
from jaxcount.sequences.observations import in_time_order, numeric_sequences

VALUES = np.random.default_rng(0).poisson(20, 30)
DAYS = pd.date_range("2023-12-20", periods=30)
HOURS = pd.date_range("2023-12-31 09:00", periods=30, freq="h")
MONTHS = pd.date_range("2021-06", periods=30, freq="MS")
WEEKS = pd.date_range("2020-11-02", periods=30, freq="7D")


def table(**columns):
    return pd.DataFrame(columns).to_csv(index=False)


def steps_of(found):
    """The values that the model sees, with NaN for a missing step."""
    sequences, _ = in_time_order(numeric_sequences(found.values, found.lengths), None)
    return np.where(sequences.observed[:, None], sequences.values, np.nan)


@pytest.fixture
def series(tmp_path):
    def read(text, emission="poisson", options=None, **columns):
        (tmp_path / "a.csv").write_text(text)
        return read_series(
            tmp_path / "a.csv", options or Options(), SeriesColumns(**columns), emission
        )

    return read


@pytest.mark.parametrize(
    "text",
    [
        "year,count\n1900,3\n1901,\n1902,8\n",
        "date,count\n05/01/2024,8\n04/30/2024,\n04/29/2024,3\n",
        "date,count\n01/02/2024,8\n31/01/2024,\n30/01/2024,3\n",
        "count\n3\nNA\n8\n",
        "Date;count;note\n2020-01-03;8;late\n2020-01-02;n/a;\n2020-01-01;3;early\n",
        ",year,month,count,total\n0,1999,12,3,3\n1,2000,1,,\n2,2000,2,8,8\n",
    ],
)
def test_a_series_is_read_in_order_with_its_gaps(series, text):
    np.testing.assert_array_equal(series(text).values, [[3], [np.nan], [8]])


def test_interleaved_sequences_are_gathered(series):
    found = series("day,shop,sold\n1,a,5\n1,b,7\n2,a,6\n", sequence_column="shop")
    assert (found.values.sold.tolist(), found.lengths.tolist()) == ([5, 6, 7], [2, 1])
    assert found.steps.shop.tolist() == ["a", "a", "b"]


def test_measurements_and_symbols(series):
    assert series("t;x\n1;-0,5\n2;1,250\n", "gaussian").values.x.tolist() == [-0.5, 1.25]
    symbols = series("step,word\n1,007\n2,\n3,none\n", "categorical").values
    assert symbols.fillna("?").tolist() == ["007", "?", "none"]


@pytest.mark.parametrize(
    ("text", "emission", "message"),
    [
        ("day,shop,sold\n1,a,5\n1,b,7\n", "poisson", "is repeated at line 3"),
        ("year,n\n1900,3\n1901,4\nTotal,7\n", "poisson", "'Total' at line 4"),
        ("run,n\na,3\na,4\nb,1\nTotal,8\n", "poisson", "'Total' at line 5"),
        ("note,n\n,3\nlate,4\nSum,7\n", "poisson", "'Sum' at line 4"),
        (table(step=np.arange(30)), "categorical", "holds values"),
        ("year,n\n1900,\n1901,4.5\n", "poisson", "line 3.*gaussian.$"),
        ("date,n\n01/02/2024,3\n02/01/2024,4\n", "poisson", "--day-first"),
        ("when,n\n2024-01-01,3\n2024-01-02,4\nsoon,5\n", "poisson", "'soon' at line 4"),
        ("am,n\n2. März 2024,3\n1. März 2024,4\n", "poisson", "is not a time"),
        ("a,b,n\n2024-01-01,2024-03-01,3\n2024-01-02,2024-02-01,4\n", "poisson", "one order"),
        ("left,n\n3,5\n2,1\n1,7\n", "poisson", "not in their order"),
        ("time,n\n0.7,5\n0.1,1\n4,7\n", "gaussian", "may be the time"),
        (table(at=np.arange(12) ** 2, n=VALUES[:12]), "poisson", "'at' only ever moves one way"),
        (table(unit=np.arange(30) // 15, n=VALUES), "poisson", "'unit' only ever moves one way"),
        (table(week=(np.arange(30) + 40) % 52, n=VALUES), "poisson", "weeks start again"),
        (table(n=VALUES, tick=np.arange(30) % 15), "poisson", "is repeated at line 17"),
        ("n\n3\n\n8\n", "poisson", "empty line above line 4"),
        ("94,7\n111,2\n80,0\n", "gaussian", "set delimiter to ';'"),
        ("1900,13\n1901,14\n1902,8\n", "poisson", "may be the time"),
        (table(year=1900 + np.arange(30), n=np.nan), "poisson", "None of the columns"),
        ("step,sky\n1,fog\n2,FOG\n", "categorical", "look alike"),
        ("call\nme\nIshmael\n", "categorical", "--no-header"),
        (table(**{f"w{i}": [x] for i, x in enumerate(VALUES)}), "poisson", "each step a row"),
        ("t;x\n1;1,250\n2;3\n3;4\n", "gaussian", "'1,250' at line 2"),
        ("t,a,b\n1,x,y\n2,x,z\n", "categorical", "one symbol"),
    ],
)
def test_an_ambiguous_table_is_refused(series, text, emission, message):
    with pytest.raises(ValueError, match=message):
        series(text, emission)


@pytest.mark.parametrize(
    "times",
    [
        *({"x": DAYS.strftime(x)} for x in ("%F", "%d.%m.%Y", "%m/%d/%y", "%Y%m%d", "%b %d, %Y")),
        *({"x": MONTHS.strftime(x)} for x in ("%Y-%m", "%Y%m", "%Y.%m", "%b-%y", "01/%m/%Y")),
        {"x": HOURS.strftime("%FT%TZ")},
        {"x": HOURS.strftime("%H:%M")[:24]},
        {"x": WEEKS.strftime("%G-W%V")},
        {"x": pd.period_range("2001", periods=30, freq="Q")},
        {"Jahr": 1990 + np.arange(30)},
        {"ts": 1_700_000_000 + 60 * np.arange(30)},
        {"day": [f"day {i}" for i in range(30)]},
        {"start": WEEKS, "end": WEEKS + pd.Timedelta(days=6)},
        {"x": HOURS.date, "y": HOURS.strftime("%I:%M %p")},
        {"x": HOURS.date, "hour": HOURS.hour},
        {"year": DAYS.year, "month": DAYS.month, "day": DAYS.day},
        {"year": MONTHS.year, "month": MONTHS.month_name()},
        {"year": WEEKS.isocalendar().year.array, "week": WEEKS.isocalendar().week.array},
    ],
    ids=lambda times: ",".join(str(x[0]) for x in times.values()),
)
def test_times_are_known_by_their_values_and_give_the_order_and_the_gaps(series, times):
    frame = pd.DataFrame(times)
    frame["cases"] = expected = VALUES[: len(frame)].astype(float)
    text = frame.drop([4, 5, 17])[::-1].to_csv(index=False)
    expected[[4, 5, 17]] = np.nan
    np.testing.assert_array_equal(steps_of(series(text)), expected[:, None])


@pytest.mark.parametrize(
    "text",
    [
        table(Nr=np.arange(1, 31), n=VALUES),
        table(n=VALUES, elapsed=np.arange(30) / 3),
        table(trial=np.arange(30), n=VALUES),
        table(Nr=np.arange(30), Datum=DAYS[::-1], n=VALUES[::-1]),
        table(id=np.random.default_rng(0).choice(10**6, 30), n=VALUES),
        table(Nr=np.arange(30), n=VALUES).partition("\n")[2],
    ],
    ids=range(6),
)
def test_a_column_that_numbers_the_steps_is_no_measurement(series, text):
    np.testing.assert_array_equal(steps_of(series(text, "gaussian")), VALUES[:, None])


def test_a_measurement_whose_header_suggests_a_time_stays_one(series):
    text = table(step=np.arange(30), T=VALUES, reaction_time=VALUES**2, p=1000 + VALUES / 10)
    assert series(text, "gaussian").columns.column == ["T", "reaction_time", "p"]


def test_a_step_may_lack_some_values(series):
    found = series("year,a,b\n1900,1,\n1901,-999,2\n", missing_label="-999")
    np.testing.assert_array_equal(found.values, [[1, np.nan], [np.nan, 2]])


def test_options_settle_what_the_values_leave_open(series):
    dates = "date,n\n01/02/2024,3\n02/01/2024,4\n"
    assert series(dates, day_first=True).values.n.tolist() == [4, 3]
    assert series(dates, day_first=False).values.n.tolist() == [3, 4]
    assert series(dates.replace("02/01", "20/01")).columns.day_first
    for skip, expected in (True, [3, 8]), (False, [3, np.nan, 8]):
        found = series("n\n3\n\n8\n", skip_blank_lines=skip)
        np.testing.assert_array_equal(steps_of(found).ravel(), expected)
    for mark, expected in (";", [[94.7], [81.2]]), (",", [[94, 7], [81, 2]]):
        found = series("94,7\n81,2\n", "gaussian", Options(delimiter=mark))
        np.testing.assert_array_equal(found.values, expected)


def test_decimal_commas_between_semicolons(series):
    found = series("date;level\n2023-01-01;94,7\n2023-01-02;111,2\n", "gaussian")
    assert found.values.level.tolist() == [94.7, 111.2]


@pytest.mark.parametrize("header", ["weather\n", "the weather today\n", ""])
def test_a_header_is_no_symbol(series, header):
    found = series(header + "sun\nrain\nrain\nsun\n", "categorical")
    assert found.values.tolist() == ["sun", "rain", "rain", "sun"]
    later = series(header + "fog\nsun\n", "categorical", **found.columns._asdict())
    assert later.values.tolist() == ["fog", "sun"]


@pytest.mark.slow
def test_a_forecast_follows_the_latest_date(run):
    cases = np.random.default_rng(0).poisson(np.repeat([40, 4], 15))
    Path("a.csv").write_text(table(week_start=WEEKS[::-1], cases=cases))
    result = run("regimes a.csv --num-sweeps 200 --forecast 1 --output out")
    assert "2021-05-31" in result.stdout, result.output
    forecast = pd.read_csv("out/forecast.csv").iloc[0]
    assert (forecast["mean"], forecast.time) == (pytest.approx(38, abs=5), "2021-05-31")


@pytest.mark.slow
def test_regimes_reports_draws_saves_and_predicts(run):
    pytest.importorskip("matplotlib")
    counts = np.random.default_rng(0).poisson(np.repeat([2, 30, 2], 20))
    pd.DataFrame({"year": range(1900, 1960), "$n$": counts}).to_csv("a.csv", index=False)
    options = "--heldout a.csv --forecast 2 --output out --pictures out --save model"
    result = run(f"regimes a.csv --num-sweeps 200 {options}")
    assert "States: 2" in result.stdout, result.output
    states = np.repeat([0, 1, 0], 20).tolist()
    assert pd.read_csv("out/steps.csv").state.tolist() == states
    assert len(json.loads(Path("out/result.json").read_text())["forecast"]) == 2
    assert len(list(Path("out").glob("*.png"))) == 3
    lines = run("predict model a.csv").stdout.splitlines()
    assert lines[0] == "year,state,confidence"
    assert [int(line.split(",")[1]) for line in lines[1:]] == states
