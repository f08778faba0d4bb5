"""What the commands do to features, and with the files and the terminal round them."""

import json
import os
import subprocess
import sys
import warnings
from io import StringIO
from pathlib import Path

import anndata
import jax
import numpy as np
import pandas as pd
import pytest
from support.named_tables import KINDS, LABELS, TAXA, TEXTS, cells
from typer.testing import CliRunner

import jaxcount as jc
from jaxcount.cli.app import app
from jaxcount.cli.reports import fit_report, inputs

NEW = ["the late goal of the referee", "a close vote on it"]


@pytest.fixture(autouse=True)
def _files(run):
    pd.DataFrame({"label": LABELS, "text": TEXTS}).to_csv("train.csv", index=False)
    pd.DataFrame({"text": NEW}).to_csv("new.csv", index=False)
    Path("mine.txt").write_text("Law\n")


def columns(run, options):
    return json.loads(run(f"inspect train.csv --json {options}").stdout)["first_columns"]


def test_options_choose_the_features(run):
    assert columns(run, "--stop-words english --stop-words mine.txt") == [
        "close",
        "goal",
        "late",
        "match",
        "vote",
    ]
    assert columns(run, "--min-df 4") == columns(run, "--min-df 0.3") == ["goal", "the", "vote"]
    assert columns(run, "--max-df 0.25")[:2] == ["close", "late"]
    assert "goal match" in columns(run, "--ngrams 2 --stop-words english")
    assert "--min-df must be a number of rows" in run("inspect train.csv --min-df 2.5").stderr
    Path("a.csv").write_text("a,b\n1,2\n")
    assert "--ngrams needs texts" in run("inspect a.csv --ngrams 2").stderr


@pytest.mark.parametrize(
    ("command", "method"),
    [
        ("classify train.csv --folds 2", "predict_proba"),
        ("topics train.csv --num-sweeps 20", "transform"),
        ("cluster train.csv --num-sweeps 20", "membership_proba"),
        ("fit train.csv --process nbp --method map --replicas 0", "log_predictive"),
    ],
)
def test_a_saved_model_remembers_its_features(run, command, method):
    assert run(f"{command} --ngrams 2 --stop-words english --max-df 5 --save m").exit_code == 0
    model = jc.load("m")
    plain = jc.load("m")
    plain.feature_filter_ = None
    # "goal" and "vote" are in six rows, and the stop words went before the pairs were made.
    names = ["goal referee", "late", "late goal", "referee", "close", "close vote"]
    rows = pd.DataFrame([[1, 1, 1, 1, 0, 0], [0, 0, 0, 0, 1, 1]], columns=names)
    with warnings.catch_warnings(action="ignore"):  # that few features overlap
        expected = getattr(plain, method)(rows)
        found = getattr(model, method)(model.text_counter_.transform(NEW))
    np.testing.assert_allclose(found, expected)
    table = pd.read_csv(StringIO(run("predict m new.csv --probabilities").stdout))
    np.testing.assert_allclose(table.iloc[:, -1], expected.reshape(2, -1)[:, -1], rtol=1e-5)


def test_a_model_saved_from_plain_texts_counts_new_ones_in_python(run):
    assert run("classify train.csv --folds 2 --save m").exit_code == 0
    found = jc.load("m").text_counter_.transform(NEW)
    assert found.column_names.equals(jc.TextCounter().transform(NEW).column_names)


def test_standard_input(run):
    text = "".join(f"ham\tmessage number {i} is here\n" for i in range(5000))
    result = CliRunner().invoke(app, ["inspect", "-", "--json"], input=text)
    assert json.loads(result.stdout)["shape"][0] == 5000


def test_results_go_into_a_copy_of_the_anndata(run):
    adata = cells()
    adata.obs.loc["s0", "kind"] = None
    adata.uns["mine"] = "kept"
    adata.write_h5ad("a.h5ad")
    common = "--layer counts --label-column kind --annotate b.h5ad"
    assert run(f"classify a.h5ad --folds 2 --save m {common}").exit_code == 0
    assert "b.h5ad already exists" in run(f"cluster b.h5ad {common}").stderr
    assert run(f"cluster b.h5ad {common} --overwrite").exit_code == 0
    found = anndata.read_h5ad("b.h5ad")
    assert found.obs.jaxcount_label.tolist()[1:] == KINDS[1:]
    assert (pd.isna(found.obs.jaxcount_label.iloc[0]), found.uns["mine"]) == (True, "kept")
    assert found.obs.jaxcount_cluster.tolist() == list("0000001111")
    assert run("predict m a.h5ad --layer counts --annotate c.h5ad").exit_code == 0
    assert anndata.read_h5ad("c.h5ad").obs.jaxcount_label.tolist() == KINDS


def test_reports_show_taxa_and_labels(run):
    table = pd.DataFrame(TAXA.matrix.T.toarray(), TAXA.column_names, TAXA.row_names)
    table.join(TAXA.column_data).to_csv("a.csv", index_label="#OTU ID")
    pd.DataFrame({"label": KINDS, "cage": list("ab") * 5}, TAXA.row_names).to_csv("about.csv")
    options = "a.csv --metadata about.csv --color-by cage"
    printed = run(f"cluster {options} --output out --pictures out").stdout
    assert "Blautia producta" in printed
    assert printed.split("main label")[1].split()[:6] == ["0", "100%", "gut", "1", "100%", "skin"]
    assert pd.read_csv("out/clusters.csv").features[0].startswith("o0, o1")
    assert "Blautia producta" in run(f"topics {options} --num-sweeps 40 --annotate a.h5ad").stdout
    found = anndata.read_h5ad("a.h5ad")
    assert (found.obs.cage.tolist(), found.varm["jaxcount_topic"][:, 0].argmax()) == (
        list("ab") * 5,
        0,
    )
    assert "--color-by is 'cages'" in run(f"topics {options}s").stderr


def test_a_stopped_command_may_replace_its_own_files(run, monkeypatch):
    command = (
        "fit train.csv --process nbp --method map --compare --checkpoint ck --output out --save m"
    )
    with monkeypatch.context() as patch:
        patch.setattr(fit_report, "compare_priors", lambda *_, **__: sys.exit(9))
        assert run(command).exit_code == 9
    assert Path("out/summary.csv").exists()
    command = command.replace(" --compare", "")
    assert run(command).exit_code == 0
    assert "already exists" in run(command).stderr


def test_a_config_takes_a_list_of_numbers(run):
    Path("a.toml").write_text(
        'command = "simulate"\nrows = 2\nprobs = [0.2, 0.9]\npictures = false'
    )
    assert run("run a.toml").exit_code == 0
    assert (
        Path("results/a/counts.csv").read_text()
        == run("simulate --rows 2 --probs 0.2 --probs 0.9").stdout
    )


def test_saving_keeps_the_mode_and_the_link():
    jc.save(jc.Counts([[1]]), "real")
    os.chmod("real", 0o640)
    os.symlink("real", "link")
    jc.save(jc.Counts([[7]]), "link")
    assert (os.stat("real").st_mode & 0o777, os.path.islink("link")) == (0o640, True)
    assert jc.load("real").matrix.sum() == 7


def test_a_folder_that_cannot_be_written_is_named(run, monkeypatch):
    def refuse(dir):
        raise PermissionError(13, "Permission denied", str(dir / "tmp1234"))

    monkeypatch.setattr("jaxcount.cli.destinations.TemporaryFile", refuse)
    assert (
        run("fit train.csv --save out/m").stderr == f"Error: {Path('out/m')}: Permission denied.\n"
    )


def test_a_device_without_memory_gets_one_message(run, monkeypatch):
    monkeypatch.setattr(inputs, "read_file", lambda *_: jax.numpy.zeros(2**46).block_until_ready())
    result = run("inspect train.csv")
    assert (result.exit_code, result.stderr.count("\n")) == (1, 1)
    assert result.stderr.startswith("Error: The device ran out of memory.")


@pytest.mark.slow
def test_redirected_output_is_utf_8_and_a_damaged_cache_heals(tmp_path):
    Path("a.csv").write_text("東京,b\n1,2\n3,0\n", "utf-8")
    code = (
        "import jax; from jaxcount.cli import runtime\n"
        "with runtime._running(uses_jax=True): jax.jit(lambda x: x * 3 + 1)(2.0)"
    )
    environment = os.environ | {"PYTHONIOENCODING": "cp1252", "JAX_COMPILATION_CACHE_DIR": "cache"}

    def start(*arguments):
        return subprocess.run(
            [sys.executable, *arguments], env=environment, capture_output=True, check=True
        )

    assert "東京" in start("-m", "jaxcount", "inspect", "a.csv").stdout.decode()
    start("-c", code)
    (entry,) = Path("cache").glob("jit__lambda*-cache")
    entry.write_bytes(entry.read_bytes()[:20])
    assert (start("-c", code).stderr, entry.stat().st_size > 20) == (b"", True)


def test_a_run_keeps_to_its_folder(run):
    Path("mine.h5ad").write_text("precious")
    config = 'command = "cluster"\ndata = "train.csv"\npictures = false\nannotate = "mine.h5ad"\n'
    Path("a.toml").write_text(config)
    assert run("run a.toml").exit_code == 0
    assert (Path("mine.h5ad").read_text(), len(anndata.read_h5ad("results/a/mine.h5ad"))) == (
        "precious",
        12,
    )
    Path("results/a/stop.txt").write_text("the")
    Path("a.toml").write_text(config + 'stop_words = ["results/a/stop.txt"]')
    assert run("run a.toml --overwrite").exit_code == 0
    assert Path("results/a/stop.txt").read_text() == "the"


def test_a_second_file_follows_the_labels_of_the_first(run):
    Path("a.csv").write_text("label,x,y,z\n" + "+1,5,0,0\n-1,0,5,0\nnone of them,0,0,5\n" * 3)
    Path("b.csv").write_text("label,y,x\n+1,0,4\n-1,4,0\n")
    assert json.loads(run("classify a.csv b.csv --json").stdout)["accuracy"] == 1
    Path("m.csv").write_text("site\n" + "n\ns\nn\n" * 3)
    assert run("cluster a.csv --metadata m.csv --label-column site --heldout b.csv").exit_code == 0


def test_rows_keep_their_numbers_beside_one_without_a_label(run):
    Path("a.csv").write_text("label,x,z\na,5,0\n,1,1\na,4,0\nb,0,5\nb,0,4\n")
    run("classify a.csv --folds 2 --output out")
    assert pd.read_csv("out/predictions.csv").row.tolist() == [0, 2, 3, 4]
