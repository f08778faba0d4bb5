import json
import os
import subprocess
import sys
import zlib

import pytest
from sklearn.metrics import log_loss
from typer.testing import CliRunner

import jaxcount as jc
from jaxcount.cli import runtime
from jaxcount.cli.app import app
from jaxcount.cli.manifests import MANIFEST

TRAIN = "label,goal,vote\n[bold]sport,4,0\n[bold]sport,3,1\nnews,0,5\nnews,0,3\n"
TEST = "vote,referee,goal,label\n0,1,3,[bold]sport\n4,1,0,news\n0,0,5,news\n"
TEXTS = "label,text\n" + "".join(
    f"sport,a goal in the {word} match\nnews,the {word} vote in parliament\n"
    for word in ("first", "second", "final", "big")
)


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(runtime, "_enable_compilation_cache", lambda: None)

    def classify(*options, train=TRAIN, test=TEST):
        (tmp_path / "train").write_text(train)
        (tmp_path / "test").write_text(test or "")
        return CliRunner().invoke(app, ["classify", "train", *["test"] * bool(test), *options])

    return classify


def test_report(run):
    result = run()
    report = json.loads(run("--json").stdout)
    assert [line.split() for line in result.stdout.splitlines()] == [
        ["Class", "Precision", "Recall", "F1", "Rows"],
        ["[bold]sport", "50.0%", "100.0%", "66.7%", "1"],
        ["news", "100.0%", "50.0%", "66.7%", "2"],
        [],
        ["Accuracy:", "66.7%", "of", "3", "rows"],
        f"Log loss: {report['log_loss']:.3f}, where class sizes alone give 0.637".split(),
        ["Calibration", "error:", f"{report['calibration_error']:.3f}"],
    ]
    assert (
        "4 rows × 2 columns, total 16, 2 classes; read as table; split at commas; "
        "labels in column 'label'"
    ) in result.stderr


def test_json_with_a_wider_test_file_and_a_new_class(run):
    train = "1 1:4\n1 1:3 2:1\n2 2:5\n2 2:3\n"
    test = "1 1:3 9:1\n2 2:4\n3 2:2\n"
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


def test_the_log_loss_is_that_of_the_library(run, tmp_path):
    report = json.loads(run("--json", "--no-refine", "--vocabulary", "infinite").stdout)
    train, test = (jc.read_counts(tmp_path / name) for name in ("train", "test"))
    model = jc.NaiveBayes(vocabulary="infinite", refine=False, random_state=0).fit(train)
    assert report["log_loss"] == pytest.approx(log_loss(test.labels, model.predict_proba(test)))


def test_cross_validation_of_texts_with_baselines_and_pictures(run, tmp_path):
    result = run("--baselines", "--pictures", "out", "--json", train=TEXTS, test=None)
    report = json.loads(result.stdout)
    assert report["predictions"] == ["sport", "news"] * 4
    assert (report["folds"], report["accuracy"]) == (5, 1)
    assert report["baselines"] == {"multinomial_nb": 1, "linear_svm": 1}
    assert sorted(os.listdir(tmp_path / "out")) == [MANIFEST, "confusion.png", "reliability.png"]
    printed = run("--baselines", "--folds", "2", train=TEXTS, test=None).stdout
    assert "of 8 rows, in 2-fold cross-validation" in printed
    assert "Linear SVM on tf-idf: 100.0%" in printed


def test_cross_validation_never_trains_on_the_row_that_it_scores(run):
    train = "".join(f"{row} {row}:5\n" for row in range(1, 5))
    result = run("--json", "--baselines", train=train, test=None)
    report = json.loads(result.stdout)
    assert (report["accuracy"], report["log_loss"]) == (0, None)
    assert set(report["baselines"].values()) == {0}
    assert "4 test rows have labels that no training row has" in result.stderr


@pytest.mark.parametrize(
    ("header", "options", "test", "printed"),
    [
        ("kind,words", ["--label-column", "kind"], "id,words\n7,a goal\n", "7\tsport"),
        ("kind,words", ["--text-column", "words"], "a late goal\nthe vote\n", "sport news"),
        ("label,text", [], "text,date\na goal,2024-01-02\nvote,2024-01-03\n", "sport news"),
        ("label,text", [], "text,label\na goal,\nvote,\n", "sport news"),
        ("label,text", [], "text,id\na goal,x\nvote,y\n", "x\tsport y\tnews"),
        ("label,text", [], "Well done, a goal\nNo, we vote\n", "sport news"),
        ("label,text", [], "Goal\nVote\nA match\n", "sport news sport"),
        ("label,text", [], 'text\ngoal\n""\n \nvote\n', "sport news news"),
        ("label,Nachricht", [], "Nachricht\na late goal\nthe vote\n", "sport news"),
        ("label,text", ["--predict"], "label,text\n?,a goal\n", "sport"),
    ],
)
def test_texts_without_labels_get_one_prediction_each(run, header, options, test, printed):
    result = run(*options, train=TEXTS.replace("label,text", header), test=test)
    assert result.stdout.splitlines() == printed.split(" ")


def test_rows_without_a_label_are_counted_and_set_aside(run):
    result = run("--json", train=TRAIN + ",9,9\n", test=TEST + "7,0,0,\n")
    report = json.loads(result.stdout)
    assert "Left out of training: 1 of 5 rows" in result.stderr
    assert result.stderr.count("1 row without a label") == 2
    assert (report["accuracy"], len(report["predictions"])) == (2 / 3, 4)


def test_a_class_that_the_two_files_spell_differently_is_not_counted_as_an_error(run):
    test = TRAIN.replace("news", "News")
    assert "Set --ignore-case" in run(test=test).stderr
    assert json.loads(run("--json", "--ignore-case", test=test).stdout)["accuracy"] == 1
    assert json.loads(run("--json", "--no-ignore-case", test=test).stdout)["accuracy"] == 0.5


def test_baselines_with_one_class(run):
    report = json.loads(run("--json", "--baselines", train="1 1:4\n1 2:1\n", test="1 9:1\n").stdout)
    assert set(report["baselines"].values()) == {1}


@pytest.mark.usefixtures("run")
def test_folders_of_texts(tmp_path):
    files = {f"posts/{x.replace(',', '/')}.txt": x.split(",")[1] for x in TEXTS.splitlines()[1:]}
    for name, text in (files | {"new/a.txt": "A late goal!", "new/b.txt": "The vote"}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    result = CliRunner().invoke(app, ["classify", "posts", "new"])
    assert result.stdout == "a.txt\tsport\nb.txt\tnews\n"


@pytest.mark.parametrize(
    ("options", "files", "message"),
    [
        ((), {"train": "a,b\n1,2\n"}, "has no labels. Give --label-column"),
        ((), {"test": TEST.replace("4", "0.4")}, "test: A fractional value (0.4) at line 3"),
        ((), {"train": "0,1,2\n3,0,1\n"}, "Set --header"),
        (("--train-labels", "absent"), {}, "absent: No such file"),
        ((), {"test": "goal,label\n4,other\n"}, "No label of TEST, such as 'other'"),
        (("--folds", "3"), {}, "leave out TEST"),
        (("--folds", "9"), {"test": None}, "at least 9 rows, one for each fold, but there are 4"),
        (("--test-labels", "x"), {"test": None}, "needs a TEST file"),
        (("--baselines",), {"test": "vote,goal\n4,0\n"}, "--baselines needs labels in TEST"),
        (("--text-column", "body"), {}, "body"),
        (("--encoding", "klingon"), {}, "unknown encoding"),
    ],
)
def test_a_users_error_is_one_message(run, options, files, message):
    result = run(*options, **files)
    assert (result.exit_code, result.stdout) == (1, "")
    assert result.stderr.splitlines()[-1].startswith("Error: ")
    assert message in result.stderr


@pytest.mark.slow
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


# It stands for the library, whose frames have no checksum unless one is asked for.
ZSTANDARD = """
from io import BytesIO
__version__ = "1.0"
class ZstdCompressor:
    compress = decompress = staticmethod(bytes)
    stream_reader = BytesIO
ZstdDecompressor = ZstdCompressor
"""


@pytest.mark.slow
def test_a_damaged_or_unwritable_compilation_cache_costs_only_a_compilation(tmp_path):
    (tmp_path / "zstandard.py").write_text(ZSTANDARD)
    environment = {k: v for k, v in os.environ.items() if k != "JAX_COMPILATION_CACHE_DIR"}
    environment["PYTHONPATH"] = os.pathsep.join([str(tmp_path), *sys.path])

    def printed(home):
        command = [sys.executable, "-m", "jaxcount", "simulate", "--process", "bnbp"]
        settings = environment | {"XDG_CACHE_HOME": str(home)}
        result = subprocess.run(command, env=settings, check=True, capture_output=True)
        assert b"Warning" not in result.stderr
        return result.stdout

    expected = printed(tmp_path)
    entries = list((tmp_path / "jaxcount").glob("*-cache"))
    assert entries
    for entry in entries:
        content = entry.read_bytes()
        entry.write_bytes(content[:-500] + bytes(400) + content[-100:])
    assert printed(tmp_path) == expected
    assert all(zlib.decompress(entry.read_bytes()) for entry in entries)
    assert printed(tmp_path / "zstandard.py") == expected  # No folder can be made in a file.
