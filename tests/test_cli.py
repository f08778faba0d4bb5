import json
import os
import subprocess
import sys

import pytest
from typer.testing import CliRunner

from jaxcount.cli import runtime
from jaxcount.cli.app import app

TRAIN = "label,goal,vote\n[bold]sport,4,0\n[bold]sport,3,1\nnews,0,5\nnews,0,3\n"
TEST = "vote,referee,goal,label\n0,1,3,[bold]sport\n4,1,0,news\n0,0,5,news\n"


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(runtime, "_enable_compilation_cache", lambda: None)

    def classify(*options, train=TRAIN, test=TEST):
        (tmp_path / "train").write_text(train)
        (tmp_path / "test").write_text(test)
        return CliRunner().invoke(app, ["classify", "train", "test", *options])

    return classify


def test_report(run):
    result = run()
    assert [line.split() for line in result.stdout.splitlines()] == [
        ["Class", "Precision", "Recall", "F1", "Rows"],
        ["[bold]sport", "50.0%", "100.0%", "66.7%", "1"],
        ["news", "100.0%", "50.0%", "66.7%", "2"],
        [],
        ["Accuracy:", "66.7%", "of", "3", "rows"],
    ]
    assert "4 rows × 2 columns, total 16, 2 classes; labels in column 'label'" in result.stderr


def test_json_with_a_wider_test_file_and_a_new_class(run):
    train, test = "1 1:4\n1 1:3 2:1\n2 2:5\n2 2:3\n", "1 1:3 9:1\n2 2:4\n3 2:2\n"
    result = run("--json", "--vocabulary", "finite", train=train, test=test)
    report = json.loads(result.stdout)
    assert (report["accuracy"], report["predictions"]) == (2 / 3, [1, 2, 2])
    assert report["classes"][2] == {
        "label": 3,
        "precision": None,
        "recall": 0,
        "f1": 0,
        "support": 1,
    }
    assert report["settings"]["vocabulary_size"] == 10
    assert "1 test rows have labels that no training row has" in result.stderr


def test_a_test_file_without_labels_gets_predictions(run):
    assert run(test="vote,goal\n4,0\n0,2\n").stdout == "news\n[bold]sport\n"


@pytest.mark.parametrize(
    ("options", "files", "message"),
    [
        ((), {"train": "a,b\n1,2\n"}, "has no labels. Give --label-column"),
        ((), {"test": TEST.replace("4", "0.4")}, "test: A fractional value (0.4) at line 3"),
        ((), {"train": TRAIN.replace("news,0,3", ",0,3")}, "label of sample 4 of 4 is empty"),
        ((), {"train": "0,1,2\n3,0,1\n"}, "Set --header"),
        (("--train-labels", "absent"), {}, "absent: No such file"),
        (("--encoding", "klingon"), {}, "unknown encoding"),
    ],
)
def test_a_users_error_is_one_message(run, options, files, message):
    result = run(*options, **files)
    assert (result.exit_code, result.stdout) == (1, "")
    assert result.stderr.splitlines()[-1].startswith("Error: ")
    assert message in result.stderr


def test_the_demo_classifies_real_text_and_fills_the_compilation_cache(tmp_path):
    environment = {k: v for k, v in os.environ.items() if k != "JAX_COMPILATION_CACHE_DIR"}
    result = subprocess.run(
        [sys.executable, "-m", "jaxcount", "demo", "--json"],
        env=environment | {"XDG_CACHE_HOME": str(tmp_path)},
        check=True,
        capture_output=True,
    )
    assert json.loads(result.stdout)["accuracy"] > 0.85
    assert any((tmp_path / "jaxcount").iterdir())
