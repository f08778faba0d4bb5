"""No output destroys an input or another output, and a folder holds the results of one run."""

import json
import os
import shutil
import sys
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.io import mmwrite

from jaxcount.cli import outputs
from jaxcount.cli.destinations import Destinations
from jaxcount.cli.manifests import MANIFEST
from jaxcount.cli.paths import input_paths
from jaxcount.cli.reports import cluster_report, discovery_report

CLUSTER = "cluster a.csv --num-sweeps 4"
DISCOVER = "discover a.csv --splits 0"
CLUSTER_TABLES = {"clusters.csv", "merges.csv", "rows.csv", "trace.csv", "result.json"}
DISCOVER_TABLES = {"backtest.csv", "curves.csv", "discovery.csv", "result.json"}


def contents(folder="."):
    paths = Path(folder).rglob("*")
    return {x.relative_to(folder).as_posix(): x.is_file() and x.read_bytes() for x in paths}


def names(folder):
    return {name for name in contents(folder) if not name.endswith(MANIFEST)}


def write(path, text="mine"):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text, "utf-8")


def fail(*_, **__):
    raise ValueError("It failed.")


@pytest.fixture(autouse=True)
def table(run, monkeypatch):
    # Blank pictures are drawn far sooner.
    draw = outputs._draw
    blank = [lambda ax: ax.set_axis_off()], (1, 1)
    monkeypatch.setattr(outputs, "_draw", lambda _, *rest: draw(blank, *rest))
    counts = np.random.default_rng(0).poisson(0.6, (10, 12))
    frame = pd.DataFrame(counts, [f"s{i}" for i in range(10)]).add_prefix("w")
    frame.to_csv("a.csv", index_label="sample")
    return frame


@pytest.fixture
def inputs(table):
    for name in "b.csv", "m", "texts/x/1.txt", "far/1.txt", "d/steps.csv", "d/tree.png", "ck/fit":
        write(name)
    for name in "a.h5ad", "b.h5ad", "a.h5ad.gz", "z.zarr/zarr.json", "z.zarr/X/c/0":
        write(name)
    for name in "matrix.mtx", "barcodes.tsv", "features.tsv":
        write(f"tenx/{name}")
    os.symlink("a.csv", "soft")
    os.link("a.csv", "hard")
    os.symlink("d", "to-d")
    os.symlink("../far", "texts/y")
    os.symlink("new", "dangling")


def refusal(run, command):
    """The message of a command that is refused, with or without the flag, and changes nothing."""
    before = contents()
    plain = run(command)
    forced = run(f"{command} --overwrite")
    assert (plain.exit_code, forced.exit_code, contents()) == (1, 1, before)
    assert plain.stderr == forced.stderr
    assert "--overwrite" not in plain.stderr
    return plain.stderr


@pytest.mark.parametrize(
    "command",
    [
        *(f"regimes a.csv --save {x}" for x in ("a.csv", "soft", "hard", "none/../a.csv")),
        "regimes soft --save d/../a.csv",
        "regimes a.csv --output a.csv",
        "regimes a.csv --checkpoint a.csv",
        "regimes d/steps.csv --output d",
        "regimes d/steps.csv --output to-d",
        "regimes a.csv --heldout b.csv --save b.csv",
        "regimes ck/fit --checkpoint ck",
        "predict m a.csv --annotate a.csv",
        "predict m a.h5ad --annotate m",
        "predict m a.h5ad.gz --annotate a.h5ad.gz",
        "predict m a.h5ad --format loom --annotate a.h5ad",
        "classify a.h5ad b.h5ad --annotate a.h5ad",
        "classify a.csv --train-labels b.csv --save b.csv",
        *(f"topics a.csv --{x} m --save m" for x in ("metadata", "labels", "vocabulary-file")),
        "cluster b.csv --taxonomy soft --annotate hard",
        "cluster b.csv --taxonomy d/tree.png --pictures to-d",
        "topics a.csv --stop-words english --stop-words m --save m",
        "cluster a.h5ad --save a.h5ad",
        "cluster a.csv --labels d/tree.png --pictures d",
        "cluster tenx --save tenx/barcodes.tsv",
        "cluster tenx/matrix.mtx --save tenx/features.tsv",
        "cluster z.zarr --save z.zarr/X/c/0",
        "cluster z.zarr --annotate z.zarr",
        "cluster texts --save far/1.txt",
        "discover texts --output texts/results",
        "compare texts --pictures far/new",
    ],
)
def test_no_output_destroys_an_input(run, inputs, command):
    assert refusal(run, command).startswith("Error: This command reads ")


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (f"{CLUSTER} --save m.h5ad --annotate m.h5ad", "--save and --annotate would both write"),
        (f"{CLUSTER} --save new --annotate dangling", "would both write"),
        (f"{CLUSTER} --output r --save r/result.json", "--output and --save would both write"),
        (f"{CLUSTER} --output d --save to-d/rows.csv", "would both write"),
        (f"{CLUSTER} --pictures r --save r/tree.png", "would both write"),
        (f"{CLUSTER} --checkpoint r --save r/fit", "would both write"),
        (f"{CLUSTER} --output r --save r", "where --output needs a folder"),
        (f"{CLUSTER} --checkpoint r/inner --save r", "where --checkpoint needs a folder"),
        (f"{CLUSTER} --annotate r/a.h5ad --save r", "where --annotate needs a folder"),
        ("simulate --output p.csv --pictures p.csv", "where --pictures needs a folder"),
        ("cluster a.h5ad --annotate a.h5ad --save a.h5ad", "would both write"),
        (f"{CLUSTER} --save d", "d is a folder"),
        (f"{CLUSTER} --output b.csv", "Not a directory"),
        (f"{CLUSTER} --annotate new.h5ad.gz", "plain .h5ad"),
    ],
)
def test_no_output_destroys_another(run, inputs, command, message):
    assert message in refusal(run, command)


def test_a_file_on_standard_input_is_an_input(monkeypatch):
    with open("a.csv") as file:
        monkeypatch.setattr(sys, "stdin", file)
        with pytest.raises(ValueError, match="reads standard input"):
            Destinations("regimes", {"data": Path("-"), "save": Path("a.csv")}, within_run=False)


def test_any_option_that_holds_a_path_is_an_input():
    arguments = {"later": Path("a"), "several": [Path("b")], "save": Path("c"), "sheet": "d"}
    assert input_paths(arguments) == [Path("a"), Path("b")]


def test_outputs_may_share_a_folder_with_each_other_and_with_inputs(run, table):
    write("tenx/barcodes.tsv", "\n".join(table.index))
    write("tenx/features.tsv", "\n".join(f"{x}\t{x}" for x in table.columns))
    mmwrite("tenx/matrix.mtx", sparse.coo_array(table.to_numpy().T))
    before = contents("tenx")
    places = "--output tenx --pictures tenx --checkpoint tenx --save tenx/model"
    assert run(f"cluster tenx --num-sweeps 4 {places}").exit_code == 0
    assert before.items() < contents("tenx").items()


def test_an_h5ad_file_may_be_replaced_by_its_own_annotated_copy(run, table):
    anndata.AnnData(table).write_h5ad("a.h5ad")
    command = "cluster a.h5ad --num-sweeps 4 --annotate ./a.h5ad"
    assert "already exists" in run(command).stderr
    assert run(f"{command} --overwrite").exit_code == 0
    assert "jaxcount_cluster" in anndata.read_h5ad("a.h5ad").obs


@pytest.mark.parametrize(("command", "name"), [(CLUSTER, "tree.png"), ("simulate", "matrix.png")])
def test_a_picture_is_replaced_only_on_request(run, command, name):
    write(f"p/{name}")
    assert "already exists" in run(f"{command} --pictures p").stderr
    assert contents("p") == {name: b"mine"}
    assert run(f"{command} --pictures p --overwrite").exit_code == 0
    assert Path("p", name).read_bytes().startswith(b"\x89PNG")


def test_a_folder_holds_one_run_and_the_files_of_its_user(run):
    assert run(f"{CLUSTER} --output r --pictures r --save r/model").exit_code == 0
    for name in "notes.txt", "forecast.csv", "volcano.png", "old/rows.csv":
        write(f"r/{name}")
    shutil.copy("r/rows.csv", "r/rows-copy.csv")
    own = names("r") - CLUSTER_TABLES - {"clusters.png", "traces.png", "tree.png"}
    assert len(own) == 7
    assert "already exists" in run(f"{DISCOVER} --pictures r").stderr
    assert run(f"{DISCOVER} --output r --pictures r --overwrite").exit_code == 0
    assert names("r") == own | DISCOVER_TABLES | {"discovery.png", "discovery.pdf"}

    assert run(f"{CLUSTER} --output r --overwrite").exit_code == 0
    assert names("r") == own | CLUSTER_TABLES


def test_a_result_that_was_edited_or_is_read_is_not_removed(run):
    run(f"{CLUSTER} --output r")
    assert "would remove" in refusal(run, f"{DISCOVER} --metadata r/rows.csv --output r")
    with open("r/rows.csv", "a") as file:
        file.write("a note\n")
    assert (
        f"Kept {Path('r/rows.csv').resolve()}" in run(f"{DISCOVER} --output r --overwrite").stderr
    )
    assert names("r") == DISCOVER_TABLES | {"rows.csv"}


def test_a_manifest_names_nothing_outside_its_folder(run):
    run(f"{CLUSTER} --output r")
    shutil.copy("r/rows.csv", "rows.csv")
    checksums = json.loads(Path("r", MANIFEST).read_text())
    write(f"r/{MANIFEST}", json.dumps(checksums | {"../rows.csv": checksums["rows.csv"]}))
    assert run(f"{DISCOVER} --output r --overwrite").exit_code == 0
    assert Path("rows.csv").exists()


@pytest.mark.parametrize(("module", "name"), [(cluster_report, "score_priors"), (outputs, "_draw")])
def test_earlier_results_stay_whole_until_the_new_ones_are_ready(run, monkeypatch, module, name):
    run(f"{DISCOVER} --output r --pictures r")
    before = contents("r")
    monkeypatch.setattr(module, name, fail)
    result = run(f"{CLUSTER} --heldout a.csv --output r --pictures r --overwrite")
    assert ("It failed." in result.stderr, contents("r")) == (True, before)


GRID = 'command = "cluster"\ndata = "a.csv"\nnum_sweeps = 4\nannotate = "x.h5ad"\n'
GRID += "[grid]\nseed = [1, 2]"
SINGLE = 'command = "discover"\ndata = "a.csv"\nsplits = 0\npictures = false\n'
SINGLE_FILES = DISCOVER_TABLES | {"report.txt", "settings.toml", "versions.json"}


def test_a_run_replaces_only_the_files_of_the_earlier_run(run):
    write("grid.toml", GRID)
    write("single.toml", SINGLE)
    assert run("run grid.toml --output r").exit_code == 0
    own = {"notes.txt", "model.jaxcount", "2/pictures/sketch.png", "3/report.txt"}
    for name in own:
        write(f"r/{name}")
    assert run("run single.toml --output r --overwrite").exit_code == 0
    assert names("r") == own | {"2", "2/pictures", "3"} | SINGLE_FILES


@pytest.mark.parametrize("command", [DISCOVER, "run single.toml"])
def test_results_that_have_lost_their_list_are_not_mixed_with_new_ones(run, command):
    write("single.toml", SINGLE)
    assert run(f"{command} --output r").exit_code == 0
    os.remove(f"r/{MANIFEST}")
    assert "Remove them yourself" in refusal(run, f"{command} --output r")


def test_a_replacement_that_fails_leaves_the_earlier_run_and_resumes(run, monkeypatch):
    write("grid.toml", GRID)
    write("single.toml", SINGLE)
    run("run grid.toml --output r")
    before = contents("r")
    with monkeypatch.context() as patch:
        patch.setattr(discovery_report, "discovery", fail)
        assert "It failed." in run("run single.toml --output r --overwrite").stderr
    assert before.items() < contents("r").items()
    assert not list(Path("r").rglob("*partial"))
    assert "Resuming" in run("run single.toml --output r").stderr
    assert names("r") == SINGLE_FILES


def test_a_run_checks_its_paths_before_any_work(run):
    write("single.toml", SINGLE)
    run("run single.toml --output r")
    assert "This command reads" in refusal(run, "run r/settings.toml --output r")
    assert "belongs to jaxcount run" in refusal(run, f"{CLUSTER} --output r")
    write("b.toml", SINGLE + '[grid]\nmetadata = ["a.csv", "r/curves.csv"]')
    assert "This command reads" in refusal(run, "run b.toml --output r")
    write("b.toml", GRID.replace("x.h5ad", "report.txt"))
    assert "would both write" in refusal(run, "run b.toml --output new")
    write("texts/x/1.txt")
    write("b.toml", 'command = "topics"\ndata = "texts"')
    assert "cannot write inside it" in refusal(run, "run b.toml --output texts/new")
    write("b.toml", GRID)
    write("r/summary.csv")
    assert "the earlier run did not write" in refusal(run, "run b.toml --output r")
