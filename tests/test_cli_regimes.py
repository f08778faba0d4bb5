import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from jaxcount.io.read_options import Options
from jaxcount.io.series import SeriesColumns, read_series


@pytest.fixture
def series(tmp_path):
    def read(text, emission="poisson", **columns):
        (tmp_path / "a.csv").write_text(text)
        return read_series(tmp_path / "a.csv", Options(), SeriesColumns(**columns), emission)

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
        ("year,n\n1900,\n1901,4.5\n", "poisson", "line 3.*gaussian"),
        ("year,a,b\n1900,1,\n1901,4,2\n", "poisson", "line 2, column 'b', is missing"),
        ("1900,13\n1901,14\n1902,8\n", "poisson", "may be the time"),
        ("t;x\n1;1,250\n2;3\n3;4\n", "gaussian", "'1,250' at line 2"),
        ("t,a,b\n1,x,y\n2,x,z\n", "categorical", "one symbol"),
    ],
)
def test_an_ambiguous_table_is_refused(series, text, emission, message):
    with pytest.raises(ValueError, match=message):
        series(text, emission)


@pytest.mark.parametrize(
    ("text", "message"),
    [("n\n3\n\n8\n", "Blank lines"), ("year,n\n1,3\n2,4\n3,1\n6,2\n", "jumps from 3 to 6")],
)
def test_steps_that_may_be_missing_give_a_warning(series, text, message):
    with pytest.warns(UserWarning, match=message):
        series(text)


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
