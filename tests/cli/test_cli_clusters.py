import json
from pathlib import Path

import pandas as pd
import pytest

import jaxcount as jc

TABLE = pd.DataFrame([[9, 6, 0, 0]] * 6 + [[0, 0, 8, 4]] * 4, columns=["=a()", "[b]", "$c$", "NA"])
COMMAND = "cluster a.csv --num-sweeps 20 --top 2"


@pytest.fixture
def run(run):
    TABLE.assign(label=["x"] * 6 + ["y"] * 4).to_csv("a.csv", index=False)
    return run


def test_the_report_is_that_of_the_estimator(run):
    report = json.loads(run(f"{COMMAND} --heldout a.csv --concentration 0.5 --json").stdout)
    model = jc.Clustering(concentration=0.5, num_sweeps=20, random_state=0).fit(TABLE)
    assert report["labels"] == model.labels_.tolist() == [0] * 6 + [1] * 4
    assert report["adjusted_rand_index"] == 1
    assert [line["features"] for line in report["clusters"]] == [["=a()", "[b]"], ["$c$", "NA"]]
    assert [line["log_evidence"] for line in report["priors"]] == [model.log_evidence(TABLE)]


@pytest.mark.slow
def test_priors_are_compared_and_words_stay_text(run):
    result = run(f"{COMMAND} --compare --output out --pictures out --show 1")
    assert "=a(), [b]" in result.stdout
    assert "1 more hold 4 rows" in result.stdout
    assert "on 2 of the 10 rows" in result.stderr
    assert pd.read_csv("out/clusters.csv").features[0] == "'=a(), [b]"
    assert pd.read_csv("out/rows.csv").cluster.tolist() == [0] * 6 + [1] * 4
    priors = pd.read_csv("out/priors.csv")
    assert priors.prior.tolist() == ["uniform", "dirichlet", "pitman-yor", "generalized"]
    assert all(f"{value:.1f}" in result.stdout for value in priors.log_evidence)
    assert len(list(Path("out").glob("*.png"))) == 4
    assert "already exists" in run(f"{COMMAND} --output out").stderr


@pytest.mark.parametrize(
    ("options", "message"),
    [("--concentration many", "a number or infer"), ("--discount 0.5", "has no discount")],
)
def test_bad_options_are_named(run, options, message):
    result = run(f"{COMMAND} {options}")
    assert result.exit_code == 1
    assert message in result.stderr


def test_a_sample_of_the_rows_with_some_set_aside(run, tmp_path):
    (tmp_path / "rows.svm").write_text("1 1:5 2:3\n2 3:4 4:4\n" * 10)
    result = json.loads(
        run("cluster rows.svm --sample 12 --set-aside 3 --num-sweeps 10 --json").stdout
    )
    assert (len(result["labels"]), len(result["priors"])) == (9, 1)
    assert "at most 20" in run("cluster rows.svm --sample 21").stderr


def test_python_compares_the_priors_as_the_command_does(run):
    rows = pd.DataFrame([[9, 6, 0, 1], [0, 1, 8, 4], [3, 0, 0, 7]] * 5, columns=list("abcd"))
    rows.to_csv("rows.csv", index=False)
    printed = json.loads(run("cluster rows.csv --compare --num-sweeps 10 --json").stdout)["priors"]
    expected = sorted(printed, key=lambda line: -line["log_evidence"])
    assert (
        jc.compare_cluster_priors(rows, num_sweeps=10).reset_index().to_dict("records") == expected
    )
