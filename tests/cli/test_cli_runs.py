"""`inspect`, `predict` and `run`."""

import json
import os
import subprocess
import sys
import time
import tomllib
from io import StringIO
from pathlib import Path

import numba
import numpy as np
import pandas as pd
import pytest
from support.saved_models import FOLDER, LABELS, NEW, NEW_TEXTS, TEXTS

import jaxcount as jc
from jaxcount.cli.configs import read_config
from jaxcount.cli.manifests import MANIFEST
from jaxcount.cli.options import FormatName
from jaxcount.clustering import document_gibbs
from jaxcount.io.formats import FORMATS
from jaxcount.runtime import compiling
from jaxcount.storage.archive import FORMAT_VERSION, read_archive

CONFIGS = Path(__file__).parents[2] / "configs"
CLASSIFY = 'command = "classify"\ntrain = "../train.csv"\nfolds = 2\n'


@pytest.fixture(autouse=True)
def _files(run):
    labels = [{"news": "=news", "sport": "[b]$\\sport$"}[label] for label in LABELS]
    pd.DataFrame({"label": labels, "text": TEXTS}).to_csv("train.csv", index=False)
    pd.DataFrame({"id": ["@a", "b", "c"], "text": NEW_TEXTS}).to_csv("new.csv", index=False)
    os.mkdir("study")


def test_the_options_list_every_format():
    assert list(FormatName) == list(FORMATS)


def test_inspect(run):
    assert run("inspect train.csv --stop-words english").stdout.splitlines() == [
        "12 rows × 6 columns, total 27, 2 classes",
        "  read as table",
        "  split at commas",
        "  labels in column 'label'",
        "  counted the words in column 'text'",
        "  columns: close, goal, late, law, match, ...",
        "  classes: [b]$\\sport$ (6), =news (6)",
        "  depths: from 2 to 3, with a median of 2",
    ]
    assert json.loads(run("inspect new.csv --json").stdout)["first_rows"] == ["@a", "b", "c"]


@pytest.mark.slow
def test_a_saved_classifier_predicts_in_batches(run):
    assert run("classify train.csv --folds 2 --save model").exit_code == 0
    result = run("predict model new.csv --probabilities --batch-size 2")
    table = pd.read_csv(StringIO(result.stdout))
    model = jc.load("model")
    assert model.class_count_.tolist() == [6, 6]
    assert table.iloc[:2, :2].to_numpy().tolist() == [["'@a", "[b]$\\sport$"], ["b", "'=news"]]
    np.testing.assert_allclose(table.iloc[:, 3:], model.predict_proba(NEW), rtol=1e-5)
    assert "3 rows, total 6" in result.stderr
    assert "model already exists" in run("classify train.csv --save model").stderr


@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        ("topics", lambda model: model.transform(NEW)[:, -1]),
        ("clusters", lambda model: model.membership_proba(NEW).max(1)),
        ("posterior", lambda model: model.log_predictive(NEW)),
        ("pipeline", lambda model: model.predict_proba(NEW_TEXTS).max(1)),
    ],
)
def test_every_kind_of_model_predicts(run, kind, expected):
    model = jc.load(FOLDER / f"format-{FORMAT_VERSION}" / f"{kind}.jaxcount")
    jc.save(model, "model")
    table = pd.read_csv(StringIO(run("predict model new.csv").stdout))
    np.testing.assert_allclose(table.iloc[:, -1], expected(model), rtol=1e-5)


def test_a_run_fills_a_folder_that_can_repeat_it(run):
    Path("study/first.toml").write_text(CLASSIFY + "num-warmup = 20\nrefine = false\n")
    result = run("run study/first.toml")
    folder = Path("study/results/first")
    assert sorted(os.listdir(folder)) == [
        MANIFEST,
        *("classes.csv", "model.jaxcount", "pictures", "predictions.csv", "report.txt"),
        *("result.json", "settings.toml", "versions.json"),
    ]
    assert result.stdout == run("classify train.csv --folds 2 --num-warmup 20 --no-refine").stdout
    settings = tomllib.loads((folder / "settings.toml").read_text())
    assert (settings["seed"], settings["train"]) == (0, str(Path("train.csv").resolve()))
    assert json.loads((folder / "versions.json").read_text())["jaxcount"] == jc.__version__
    assert run(f"run {folder}/settings.toml --output again").stdout == result.stdout

    assert "holds a finished run" in run("run study/first.toml").stderr
    assert run("run study/first.toml --overwrite").exit_code == 0
    assert "files that are not a run's" in run("run study/first.toml --output . --overwrite").stderr


def test_a_config_takes_the_options_of_the_reader(run):
    Path("study/a.csv").write_text("sample,u,v\na,1.6,0.2\nb,3.1,7.9\n")
    Path("study/ranks.csv").write_text("feature,genus\nu,Vibrio\nv,Bacillus\n")
    options = 'taxonomy = "ranks.csv"\nround_counts = true\nignore_case = false'
    Path("study/a.toml").write_text(f'command = "inspect"\ndata = "a.csv"\n{options}')
    printed = run("run study/a.toml --output out").stdout
    assert "total 13" in printed
    assert "column_data: genus" in printed
    assert tomllib.loads(Path("out/settings.toml").read_text())["ignore_case"] is False


def test_a_grid(run):
    Path("study/a.toml").write_text(
        CLASSIFY + "pictures = false\n[grid]\nseed = [1, 2]\nrefine = [true, false]\n"
    )
    run("run study/a.toml --output out")
    summary = pd.read_csv("out/summary.csv")
    last = json.loads(Path("out/4/result.json").read_text())
    assert summary[["seed", "refine"]].to_numpy().tolist() == [[1, 1], [1, 0], [2, 1], [2, 0]]
    assert (last["settings"]["random_state"], last["settings"]["refine"]) == (2, False)
    assert summary.log_loss[3] == pytest.approx(last["log_loss"], rel=1e-6)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLASSIFY + "num_warmpu = 3", "no key 'num_warmpu'. Did you mean 'num_warmup'?"),
        ('command = "topic"', "Did you mean 'topics'?"),
        ("seed = 1", "needs a line such as"),
        ('command = "fit"', "Missing argument"),
        (CLASSIFY + 'process = "hdp"', "'hdp' is not one of"),
        (CLASSIFY + "seed = -1", "--seed"),
        (CLASSIFY + "seed = 1.5", "--seed"),
        (CLASSIFY + "seed = [1, 2]", "under [grid]"),
        (CLASSIFY + 'refine = "no"', "refine must be true or false"),
        (CLASSIFY + "[grid]\nfolds = [3]", "be only there"),
        (CLASSIFY + "seed 3", "line 4"),
    ],
)
def test_a_bad_config_is_refused_before_anything_is_written(run, text, message):
    Path("study/a.toml").write_text(text)
    result = run("run study/a.toml")
    assert (result.exit_code, result.stdout, os.listdir("study")) == (1, "", ["a.toml"])
    assert result.stderr.startswith("Error: study")
    assert message in result.stderr


@pytest.mark.parametrize("path", sorted(CONFIGS.glob("*.toml")), ids=lambda path: path.stem)
def test_our_configs_are_valid(path):
    assert list(read_config(path, CONFIGS).runs())


def test_a_run_resumes_after_its_command_has_gained_an_option(run):
    Path("a.toml").write_text('command = "simulate"\npictures = false')
    run("run a.toml --output out")
    settings = Path("out/settings.toml")
    text = settings.read_text()
    assert "discount = 0.0\n" in text
    for line, message in ("", "Resuming"), ("discount = 0.5\n", "a run with other settings"):
        Path("out/unfinished").mkdir(exist_ok=True)
        settings.write_text(text.replace("discount = 0.0\n", line))
        assert message in run("run a.toml --output out").stderr


@pytest.mark.slow
def test_a_run_that_is_killed_resumes(run, tmp_path):
    pd.DataFrame(np.random.default_rng(0).poisson(2, (30, 20))).add_prefix("w").to_csv("a.csv")
    Path("a.toml").write_text(
        'command = "topics"\ndata = "a.csv"\nnum_sweeps = 6000\npictures = false'
    )
    command = [sys.executable, "-m", "jaxcount", "run", "a.toml", "--output", "killed"]
    checkpoint = Path("killed/unfinished/1/fit")

    def sweeps():
        state = read_archive(checkpoint, "checkpoint", {})["state"] if checkpoint.exists() else None
        return state["sweeps"] if state else 0

    environment = os.environ | {"XDG_CACHE_HOME": str(tmp_path)}
    with subprocess.Popen(command, env=environment, stderr=subprocess.DEVNULL) as child:
        while child.poll() is None and not sweeps():
            time.sleep(0.01)
        child.kill()
    assert 0 < sweeps() < 6000
    resumed, unbroken = (run(f"run a.toml --output {name}") for name in ("killed", "unbroken"))
    assert "Resuming" in resumed.stderr
    assert resumed.stdout == unbroken.stdout
    for name in "trace.csv", "documents.csv", "words.csv":
        assert Path("killed", name).read_bytes() == Path("unbroken", name).read_bytes()


def test_a_command_says_when_it_compiles(run, monkeypatch):
    Path("a.csv").write_text("a,b\n1,2\n3,0\n")
    monkeypatch.setattr(compiling, "_announce", compiling._announce.__wrapped__)
    uncached = numba.njit(document_gibbs.prior_of.py_func, pipeline_class=compiling._Compiler)
    monkeypatch.setattr(document_gibbs, "prior_of", uncached)
    first, second = (run("cluster a.csv --num-sweeps 4") for _ in range(2))
    assert ("Compiling" in first.stderr, "Compiling" in second.stderr) == (True, False)
    assert first.stdout == second.stdout
