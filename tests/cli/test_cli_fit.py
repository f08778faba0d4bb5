import json
import sys
from pathlib import Path

import pandas as pd
import pytest

import jaxcount as jc
from jaxcount.cli.reports.fit_report import _verdict


def test_simulate_writes_one_matrix_in_each_form(run):
    printed = run("simulate --rows 2 --probs 0.1 --probs 0.99").stdout
    for name in "a.csv", "a.mtx":
        assert run(f"simulate --rows 2 --probs 0.1 --probs 0.99 --output {name}").exit_code == 0
    assert Path("a.csv").read_text() == printed
    table, market = (jc.read_counts(name).matrix.toarray() for name in ("a.csv", "a.mtx"))
    assert table.tolist() == market.tolist()
    assert table[0].sum() < 10 < table[1].sum()
    assert "already exists" in run("simulate --output a.csv").stderr
    assert Path("a.csv").read_text() == printed


def test_fit_recovers_what_was_simulated(run):
    run("simulate --process nbp --rows 20 --mass 200 --output a.csv")
    result = run("fit a.csv --process nbp --forecast 7 --pictures out --json")
    report = json.loads(result.stdout)
    mass = report["summary"][0]
    assert mass["parameter"] == "mass"
    assert abs(mass["mean"] - 200) < 5 * mass["sd"] < 80
    assert [line["rows"] for line in report["forecast"]] == list(range(1, 8))
    assert report["checks"][0]["observed"] == jc.read_counts("a.csv").shape[1]
    assert report["comparison"] is None
    pictures = {path.stem for path in Path("out").glob("*.png")}
    assert pictures == {"matrix", "traces", "checks", "discovery"}


def test_one_row_gets_no_forecast(run):
    Path("a.csv").write_text("a,b,c\n1,2,5\n")
    command = "fit a.csv --process nbp --method map --replicas 0"
    assert "No forecast is possible" in run(command).stdout
    assert json.loads(run(f"{command} --json").stdout)["forecast"] is None


@pytest.mark.slow
def test_the_printed_report_and_its_warning(run):
    run("simulate --output a.csv")
    command = (
        "fit a.csv --method map --replicas 0 --candidate nbp --candidate gnbp --candidate bnbp"
    )
    lines = run(f"{command} --compare").stdout.splitlines()
    assert {"nbp", "bnbp+discount"} <= set(" ".join(lines).split())
    assert "mgnbp" not in " ".join(lines)
    assert "give --compare too" in run(command).stderr
    headers = [line.split() for line in lines if line.startswith(("parameter", "rows", "process"))]
    assert [header[1] for header in headers[:3]] == ["mode", "mean", "log_predictive"]
    result = run("fit a.csv --process nbp --num-warmup 0 --num-samples 4 --replicas 0")
    assert "Warning: The chains disagree" in result.stderr


@pytest.mark.slow
def test_a_poor_fit_is_called_one(run):
    run("simulate --rows 30 --mass 30 --probs 0.95 --output a.csv")
    assert "fits poorly" in run("fit a.csv --process nbp").stdout
    assert "about a tenth would by chance" in run("fit a.csv").stdout


@pytest.mark.slow
def test_the_comparison_has_discounts_and_checks_its_winner(run):
    run("simulate --rows 15 --mass 100 --discount 0.6 --probs 0.8 --output a.csv")
    report = json.loads(run("fit a.csv --process nbp --compare --json").stdout)
    assert len(report["comparison"]) == 8
    assert report["comparison"][0]["process"].endswith("+discount")
    assert report["best_summary"][2]["parameter"] == "discount"
    before, after = (sum(x["miss"] for x in report[name]) for name in ("checks", "best_checks"))
    assert after < before / 2


@pytest.mark.parametrize(
    ("misses", "verdict"),
    [
        ([0.02] * 12, "fits fairly well"),
        ([0.4], "by chance"),
        ([3, 0.1], "poorly. The worst: s0 is 9, not about 2"),
    ],
)
def test_the_verdict_weighs_how_far_a_statistic_misses(misses, verdict):
    table = pd.DataFrame({"observed": 9, "median": 2, "miss": misses + [0] * (20 - len(misses))})
    assert verdict in _verdict(table.add_prefix("s", axis=0))


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("simulate --mass -1", "--mass is -1.0"),
        ("simulate --probs 1.5", "strictly between 0 and 1"),
        ("simulate --probs 0.1 --probs 0.2", "each of 10 rows, not 2 times"),
        ("simulate --dispersion 2", "The GNBP takes no --dispersion"),
        ("simulate --discount 1", "--discount is 1.0, but must be below 1"),
        ("simulate --mass 1e15", "the limit is"),
        ("simulate --output a.xlsx", "'.csv', '.mtx'"),
        ("fit missing.csv", "No such file"),
        ("fit missing.csv --pictures out", "jaxcount[plots]"),
    ],
)
def test_errors_name_the_cause(run, command, message, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    result = run(command)
    assert result.exit_code == 1
    assert message in result.stderr
