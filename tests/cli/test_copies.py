"""What the commands write loses nothing, and is never left half written."""

import csv
import gzip
import lzma
import os
import signal
import subprocess
import sys
from io import StringIO
from pathlib import Path
from zipfile import ZipFile

import anndata
import h5py
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from typer.testing import CliRunner

import jaxcount as jc
from jaxcount.cli.app import app
from jaxcount.io.writing import as_csv
from jaxcount.storage.archive import replacing

COUNTS = np.array([[9, 6, 0, 1]] * 6 + [[0, 0, 8, 4]] * 4)
ROWS = list("abcdefghij")
ANNOTATE = "--num-sweeps 20 --annotate out.h5ad"


@pytest.fixture
def cells(run):
    obs = pd.DataFrame({"kind": list("BBBBBBTTTT")}, ROWS)
    adata = anndata.AnnData(sparse.csr_matrix(COUNTS), obs, pd.DataFrame(index=list("WXYZ")))
    adata.raw = adata
    adata.layers["scaled"] = COUNTS / 7
    adata.obsm["X_umap"] = np.arange(20.0).reshape(10, 2)
    adata.varm["loadings"] = np.ones((4, 3))
    adata.obsp["distances"] = sparse.eye(10, format="csr")
    adata.uns["study"] = {"year": 2020}
    adata.write_h5ad("a.h5ad", compression="lzf", convert_strings_to_categoricals=False)
    return adata


def assert_is_annotated_copy_of(cells):
    found = anndata.read_h5ad("out.h5ad")
    assert found.obs.jaxcount_cluster.tolist() == list("0000001111")
    assert (found.obsm["jaxcount_cluster"].shape, found.uns) == ((10, 2), cells.uns)
    assert_array_equal(found.varm["jaxcount_cluster"].argmax(0), [0, 2])
    pd.testing.assert_frame_equal(found.obs[["kind"]], cells.obs)
    assert_array_equal(found.X.toarray(), COUNTS)
    assert_array_equal(found.raw.X.toarray(), COUNTS)
    assert_array_equal(found.obsp["distances"].toarray(), np.eye(10))
    for slot, name in ("layers", "scaled"), ("obsm", "X_umap"), ("varm", "loadings"):
        assert_array_equal(getattr(found, slot)[name], getattr(cells, slot)[name])


@pytest.mark.parametrize("name", ["a.h5ad", "a.h5ad.gz", "a.h5ad.xz", "a.zip", "no-suffix"])
def test_a_copy_of_an_h5ad_file_keeps_everything(run, cells, name):
    with h5py.File("a.h5ad", "r+") as file:
        file.attrs["made by"] = "another tool"
    content = Path("a.h5ad").read_bytes()
    if name == "a.zip":
        with ZipFile(name, "w") as archive:
            archive.write("a.h5ad")
    else:
        pack = {".gz": gzip.compress, ".xz": lzma.compress}.get(Path(name).suffix, bytes)
        Path(name).write_bytes(pack(content))
    assert run(f"cluster {name} {ANNOTATE}").exit_code == 0
    assert_is_annotated_copy_of(cells)
    with h5py.File("out.h5ad") as file:
        assert {file[x].compression for x in ("X/data", "layers/scaled", "raw/X/data")} == {"lzf"}
        assert file.attrs["made by"] == "another tool"


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", ["a.zarr", "a.h5ad"], ids=["zarr", "old h5ad"])
def test_a_converted_copy_keeps_everything(run, cells, name):
    cells.write_zarr("a.zarr", convert_strings_to_categoricals=False)
    with h5py.File("a.h5ad", "r+") as file:
        file.attrs.clear()
    assert run(f"cluster {name} {ANNOTATE}").exit_code == 0
    assert_is_annotated_copy_of(cells)
    with h5py.File("out.h5ad") as file:
        assert file["X/data"].compression == "gzip"


def test_an_anndata_in_a_pipe_is_refused_before_the_fit(cells):
    command = f"cluster - {ANNOTATE} --save model".split()
    result = CliRunner().invoke(app, command, input=Path("a.h5ad").read_bytes())
    assert ("not a pipe" in result.stderr, os.listdir()) == (True, ["a.h5ad"])


def test_every_column_of_metadata_is_copied_under_a_name_of_its_own(run):
    pd.DataFrame(COUNTS, ROWS, list("WXYZ")).to_csv("a.csv", index_label="sample")
    headers = ["a/b", "a_b", "a_b-1", "_index", "."]
    about = pd.DataFrame([[f"of {x}" for x in headers]] * 10, ROWS, headers)
    about.to_csv("about.csv", index_label="sample")
    assert run(f"cluster a.csv --metadata about.csv {ANNOTATE}").exit_code == 0
    first = anndata.read_h5ad("out.h5ad").obs.iloc[0]
    stored = ["a_b-2", "a_b", "a_b-1", "unnamed", "unnamed-1"]
    assert first[stored].tolist() == about.iloc[0].tolist()


@pytest.mark.parametrize(("option", "columns"), [("", 1), ("--labels kinds.txt", 2)])
def test_labels_are_copied_beside_another_column_of_that_name(run, option, columns):
    pd.DataFrame(COUNTS, ROWS, list("WXYZ")).to_csv("a.csv", index_label="sample")
    pd.DataFrame({"label": list("xy" * 5)}, ROWS).to_csv("about.csv", index_label="sample")
    Path("kinds.txt").write_text("B\n" * 6 + "T\n" * 4)
    assert run(f"cluster a.csv --metadata about.csv {option} {ANNOTATE}").exit_code == 0
    first = anndata.read_h5ad("out.h5ad").obs.filter(like="label").iloc[0]
    assert first.tolist() == ["x", "B"][:columns]


def test_a_model_reads_its_layer_under_any_name_of_the_file(run, cells):
    cells.layers["counts"] = COUNTS
    cells.X = sparse.csr_matrix(COUNTS[::-1])
    cells.write_h5ad("a.h5ad")
    jc.save(jc.NaiveBayes(layer="counts", refine=False).fit(cells, cells.obs.kind), "model")
    Path("a.h5ad.gz").write_bytes(gzip.compress(Path("a.h5ad").read_bytes()))
    for name in "a.h5ad", "a.h5ad.gz":
        answers = pd.read_csv(StringIO(run(f"predict model {name}").stdout))
        assert answers.prediction.tolist() == cells.obs.kind.tolist()
    assert "--format" in run("predict model -").stderr


def cells_of(column):
    return [cell for (cell,) in csv.reader(StringIO(as_csv(pd.DataFrame({"-1": column})), ""))]


def test_numbers_are_written_in_full():
    numbers = [123456789.0, 0.1 + 0.2, -1e-300, 1 - 2**-53]
    assert list(map(float, cells_of(numbers))) == [-1, *numbers]
    labels = ["-1", "+3", "-0.5", "-.5", "-1e-3", -1, 2**60 + 1]
    assert cells_of(labels) == ["-1", *map(str, labels)]


def test_no_text_becomes_a_formula():
    formulas = ["=1", "-1+2", "-A1", "@x", "+", "-1e", "-inf", "-1\n=2", "\t=1", "\r=1"]
    assert cells_of(formulas)[1:] == [f"'{text}" for text in formulas]
    harmless = ["a\r=1", 'a"\r\n=1', "a,=1"]
    assert cells_of(harmless)[1:] == harmless


TERMINATED = """
import pathlib, signal
from jaxcount.storage.archive import replacing
with replacing(pathlib.Path("a")) as first, replacing(pathlib.Path("b")):
    first.write(b"half")
    signal.raise_signal(signal.SIGTERM)
"""


@pytest.mark.skipif(os.name != "posix", reason="Only there can SIGTERM be caught.")
def test_sigterm_leaves_no_partial_file(tmp_path):
    (tmp_path / "a").write_text("earlier")
    child = subprocess.run([sys.executable, "-c", TERMINATED], cwd=tmp_path)
    assert (child.returncode, os.listdir(tmp_path)) == (-signal.SIGTERM, ["a"])
    assert (tmp_path / "a").read_text() == "earlier"


@pytest.mark.parametrize("handler", [signal.SIG_DFL, print])
def test_writing_leaves_the_handler_of_sigterm_as_it_was(tmp_path, handler):
    before = signal.signal(signal.SIGTERM, handler)
    try:
        with replacing(tmp_path / "a"):
            assert (signal.getsignal(signal.SIGTERM) == handler) == (handler is print)
        assert signal.getsignal(signal.SIGTERM) == handler
    finally:
        signal.signal(signal.SIGTERM, before)
