"""One table gives the same `Counts` in every format that can hold it, however it is read."""

import os
import zipfile
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from threading import Thread

import anndata
import biom
import h5py
import numpy as np
import pandas as pd
import pytest
from scipy import io, sparse
from sklearn.datasets import dump_svmlight_file

import jaxcount as jc
from jaxcount.io.tables import grid

NAMES = ["NA", "null", "007", "élm", "a, b", 'say "x"', "東京", "=1+1", "1.10", "x;y", "oak"]


@pytest.fixture(autouse=True)
def _small_samples(tmp_path, monkeypatch):
    """So that most rows lie beyond those that decide the roles."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(grid, "_SAMPLE_ROWS", (6, 6))


def made_up(seed):
    rng = np.random.default_rng(seed)
    num_rows = rng.integers(12, 40)
    width = rng.integers(3, 9)
    values = rng.poisson(1, (num_rows, width)) * rng.choice([1, 1, 10**9], (num_rows, width))
    values[0] += 1
    values[:, 0] += 1
    rows = [*rng.permutation(NAMES), *(f"s{row}" for row in range(num_rows))][:num_rows]
    words = [name for name in rng.permutation(NAMES) if name not in ("007", "1.10")]
    frame = pd.DataFrame(values, pd.Index(rows, object, name="id"), pd.Index(words[:width], object))
    labels = rng.choice(
        [["dry", "wet", "NA"], ["1", "2", "3"], ["1", "2", "007"]][seed % 3], num_rows
    )
    labels[:8] = sorted(set(labels))[-1]  # In the third case, numbers come first and a code later.
    return frame, labels.tolist()


def labelled(frame, labels):
    return frame.assign(label=labels)


def long(frame, labels):
    table = frame.rename_axis(columns="species").stack().rename("count").reset_index()
    return table.assign(label=np.repeat(labels, frame.shape[1]))


def annotated(frame, labels):
    obs = pd.DataFrame({"label": pd.Categorical(labels)}, frame.index)
    return anndata.AnnData(sparse.csr_matrix(frame), obs, pd.DataFrame(index=frame.columns))


def as_biom(frame, labels):
    about = [{"label": label} for label in labels]
    return biom.Table(frame.to_numpy().T, list(frame), list(frame.index), None, about)


def write_biom(frame, labels, path):
    with h5py.File(path, "w") as file:
        as_biom(frame, labels).to_hdf5(file, "a test")


def write_loom(frame, labels, path):
    with h5py.File(path, "w") as file:
        file["matrix"], file["row_attrs/Gene"] = frame.to_numpy().T, list(map(str, frame))
        file["col_attrs/CellID"] = list(map(str, frame.index))
        file["col_attrs/label"] = labels


def write_zip(frame, labels, path):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("survey/table.csv", labelled(frame, labels).to_csv())
        archive.writestr("__MACOSX/survey/._table.csv", "litter")


def write_qza(frame, labels, path):
    write_biom(frame, labels, "table")
    with zipfile.ZipFile(path, "w") as archive:
        archive.write("table", "1234/data/feature-table.biom")
        archive.writestr("1234/metadata.yaml", "type: FeatureTable[Frequency]")


def write_excel(frame, labels, path):
    with pd.ExcelWriter(path) as book:
        labelled(frame, labels).to_excel(book, sheet_name="a")
        for row in book.sheets["a"].iter_rows():
            for cell in (cell for cell in row if cell.data_type == "f"):
                cell.data_type = "s"


def write_zarr(frame, labels, path):
    # An older anndata warns unless it is told the format, and a newer one has no such setting.
    has_choice = hasattr(anndata.settings, "zarr_write_format")
    with anndata.settings.override(zarr_write_format=2) if has_choice else nullcontext():
        annotated(frame, labels).write_zarr(path)


NAMED = {
    "a.csv": lambda *x: labelled(*x[:2]).to_csv(x[2]),
    "a.tsv.gz": lambda *x: labelled(*x[:2]).to_csv(x[2], sep="\t"),
    "quoted.txt": lambda *x: labelled(*x[:2]).to_csv(x[2], sep=";", quoting=1),
    "a.xlsx": write_excel,
    "a.parquet": lambda *x: labelled(*x[:2]).to_parquet(x[2]),
    "a.jsonl": lambda *x: (
        labelled(*x[:2]).reset_index().to_json(x[2], orient="records", lines=True)
    ),
    "a.json": lambda *x: labelled(*x[:2]).reset_index().to_json(x[2], orient="records"),
    "long.csv": lambda *x: long(*x[:2]).to_csv(x[2], index=False),
    "long.parquet": lambda *x: long(*x[:2]).to_parquet(x[2]),
    "long.jsonl": lambda *x: long(*x[:2]).to_json(x[2], orient="records", lines=True),
    "a.zip": write_zip,
    "a.h5ad": lambda *x: annotated(*x[:2]).write_h5ad(x[2]),
    "a.zarr": write_zarr,
    "a.loom": write_loom,
    "a.biom": write_biom,
    "a.qza": write_qza,
}
NUMBERED = {
    "a.mtx": io.mmwrite,
    "a.npy": np.save,
    "a.npz": lambda path, x: sparse.save_npz(path, sparse.csr_array(x)),
    "a.mat": lambda path, x: io.savemat(path, {"X": x}),
    "a.svm": lambda path, x: dump_svmlight_file(x, np.ones(len(x), int), path),
    "a.ldac": lambda path, x: Path(path).write_text(
        "".join(f"{len(row)} {' '.join(f'{j}:{n}' for j, n in enumerate(row))}\n" for row in x)
    ),
}


@contextmanager
def piped(name):
    """The file's bytes, through a pipe whose name has only the suffix of any compression."""
    pipe = Path("pipe" + (Path(name).suffix if name.endswith((".gz", ".qza")) else ""))
    os.mkfifo(pipe)

    def write():
        with suppress(BrokenPipeError):
            pipe.write_bytes(Path(name).read_bytes())

    writer = Thread(target=write, daemon=True)
    writer.start()
    try:
        yield pipe
    finally:
        writer.join(10)
        pipe.unlink()


def readings(name, size, *, piped_batches=True, **options):
    yield [jc.read_counts(name, **options)]
    yield list(jc.read_batches(name, batch_size=size, **options))
    if Path(name).is_file() and hasattr(os, "mkfifo"):
        with piped(name) as pipe:
            yield [jc.read_counts(pipe, **options)]
        if piped_batches:
            with piped(name) as pipe:
                yield list(jc.read_batches(pipe, batch_size=size, **options))


def joined(parts, attribute):
    return [value for part in parts for value in getattr(part, attribute).tolist()]


@pytest.mark.filterwarnings("ignore:.*[Zz]arr")
@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("name", NAMED)
def test_formats_with_names(name, seed):
    frame, labels = made_up(seed)
    NAMED[name](frame, labels, name)
    expected = list(map(int, labels)) if seed % 3 == 1 else labels
    expected = [None if label == "NA" else label for label in expected]
    # A pipe cannot know that numbers will be followed by a code; the last test covers that.
    for parts in readings(name, seed + 1, piped_batches=seed % 3 < 2, label_column="label"):
        assert len(parts) == 1 or max(map(len, parts)) <= seed + 1
        assert np.vstack([x.matrix.toarray() for x in parts]).tolist() == frame.to_numpy().tolist()
        assert all(x.column_names.tolist() == list(frame) for x in parts)
        assert (joined(parts, "row_names"), joined(parts, "labels")) == (
            list(frame.index),
            expected,
        )


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("name", NUMBERED)
def test_formats_without_names(name, seed):
    frame, _ = made_up(seed)
    NUMBERED[name](name, frame.to_numpy())
    Path("words").write_text("\n".join(frame), "utf-8")
    for parts in readings(name, seed + 1, vocabulary_file="words"):
        assert np.vstack([x.matrix.toarray() for x in parts]).tolist() == frame.to_numpy().tolist()
        assert all(x.column_names.tolist() == list(frame) for x in parts)


@pytest.mark.parametrize("name", ["a.csv", "a.xlsx", "a.parquet", "a.jsonl", "a.json"])
def test_texts(name):
    rng = np.random.default_rng(0)
    pieces = ["oak", "elm", ", ", '"', "\n", " ash ", "東京", "; "]
    texts = ["old oak " + "".join(rng.choice(pieces, 6)) + " yew" for _ in range(30)]
    frame = pd.DataFrame({"text": texts}, pd.Index([f"t{row}" for row in range(30)], name="id"))
    labels = rng.choice(["a", "b"], 30).tolist()
    NAMED[name](frame, labels, name)

    def words(parts):
        return [
            dict(zip(part.column_names[row.indices], row.data, strict=True))
            for part in parts
            for row in (part.matrix[[i]] for i in range(len(part)))
        ]

    for parts in readings(name, 4):
        assert words(parts) == words([jc.TextCounter().transform(texts)])
        assert (joined(parts, "row_names"), joined(parts, "labels")) == (list(frame.index), labels)


def test_metadata_keeps_one_type_in_all_batches():
    Path("a.csv").write_text(
        "id,age,oak\n" + "".join(f"s{i},{i},1\n" for i in range(9)) + "z,old,2"
    )
    for parts in readings("a.csv", 2, piped_batches=False, metadata_column="age"):
        assert [x for part in parts for x in part.row_data.age] == [*"012345678", "old"]


def test_a_row_of_totals_is_refused_in_batches_too():
    Path("a.csv").write_text("id,a,b\n" + "".join(f"s{i},1,2\n" for i in range(9)) + "Total,9,18")
    with pytest.raises(ValueError, match="'Total', is the sum"):
        list(jc.read_batches("a.csv", batch_size=2))


def test_a_late_index_proves_the_base_for_every_batch():
    Path("a.svm").write_text("1 1:5\n" * 3 + "1 3:2\n")
    Path("words").write_text("a\nb\nc\n")
    for parts in readings("a.svm", 1, vocabulary_file="words"):
        assert np.vstack([x.matrix.toarray() for x in parts])[2:].tolist() == [[5, 0, 0], [0, 0, 2]]


def test_a_long_pipe_loses_nothing():
    Path("a").write_text("".join(f"ham\tmessage number {i} is here\n" for i in range(10_000)))
    assert [sum(map(len, parts)) for parts in readings("a", 999)] == [10_000] * 4


def test_labels_that_change_their_type_in_a_pipe():
    Path("a").write_text("label,oak\n" + "1,2\n" * 9 + "dry,3\n")
    with piped("a") as pipe, pytest.raises(ValueError, match="'dry' at line 11 follows labels"):
        list(jc.read_batches(pipe, batch_size=2))
