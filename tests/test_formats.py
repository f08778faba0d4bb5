"""One small matrix, written by each format's own library."""

import gzip
import json
from functools import partial

import anndata
import biom
import h5py
import numpy as np
import pandas as pd
import pytest
from scipy import io, sparse

import jaxcount as jc

VALUES = np.array([[3, 0, 1, 0], [0, 40, 2, 5], [0, 0, 7, 0]])
ROWS, COLUMNS, KINDS = ["007", "p2", "NA"], ["oak", "null", "élm", "ash"], ["dry", "wet", "dry"]
FRAME = pd.DataFrame(VALUES, pd.Index(ROWS, name="sample"), COLUMNS)
LONG = FRAME.rename_axis(columns="species").stack().rename("count").reset_index()


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_10x_folder(path, version=3, names=COLUMNS, prefix=""):
    path.mkdir(exist_ok=True)
    opener, end = (gzip.open, ".gz") if version == 3 else (open, "")
    kind = "\tGene Expression" * (version == 3)
    with opener(path / f"{prefix}matrix.mtx{end}", "wb") as file:
        io.mmwrite(file, sparse.coo_array(VALUES.T))
    lists = {
        "barcodes": ROWS,
        "features" if end else "genes": [f"{i}\t{x}{kind}" for i, x in enumerate(names)],
    }
    for name, lines in lists.items():
        with opener(path / f"{prefix}{name}.tsv{end}", "wb") as file:
            file.write("\n".join(lines).encode())


def write_10x_hdf5(path, version=3):
    matrix, encoded = sparse.csc_array(VALUES.T), partial(np.char.encode, encoding="utf-8")
    names = (
        ["features/name", "features/id", "features/feature_type"]
        if version == 3
        else ["gene_names", "genes"]
    )
    with h5py.File(path, "w") as file:
        group = file.create_group("matrix" if version == 3 else "hg19")
        for name in "data", "indices", "indptr", "shape":
            group[name] = getattr(matrix, name)
        group["barcodes"] = encoded(ROWS)
        for name, values in zip(names, (COLUMNS, list("abcd"), ["Gene"] * 4), strict=False):
            group[name] = encoded(values)


def write_h5ad(path, matrix=VALUES, **others):
    obs = pd.DataFrame({"kind": pd.Categorical(KINDS), "age": [1.5, 2, 3]}, pd.Index(ROWS, object))
    anndata.AnnData(
        matrix, obs, pd.DataFrame(index=pd.Index(COLUMNS, object)), **others
    ).write_h5ad(path)


def biom_table():
    lineages = [{"taxonomy": ["k__Plantae", name]} for name in COLUMNS]
    return biom.Table(VALUES.T, COLUMNS, ROWS, lineages, [{"kind": x} for x in KINDS])


def write_biom_hdf5(path):
    with h5py.File(path, "w") as file:
        biom_table().to_hdf5(file, "a test")


def write_otu_table(path):
    text = biom_table().to_tsv("taxonomy", "taxonomy", "; ".join)
    path.write_text(text, "utf-8")


NAMED = {
    "wide.csv": FRAME.to_csv,
    "wide.csv.gz": FRAME.to_csv,
    "wide.xlsx": partial(FRAME.to_excel, startrow=2, startcol=1),
    "wide.parquet": FRAME.to_parquet,
    "long.csv": partial(LONG.to_csv, index=False),
    "numbered-long.tsv": partial(LONG.to_csv, sep="\t"),
    "bare-long.txt": partial(LONG.to_csv, sep=" ", index=False, header=False),
    "backwards.csv": partial(LONG.iloc[:, ::-1].to_csv, index=False),
    "names-last.csv": partial(FRAME.assign(sample=ROWS).to_csv, index=False),
    "otu.csv": FRAME.T.rename_axis("#OTU ID").assign(taxonomy="k__A; p__B; c__C").to_csv,
    "long.xlsx": partial(LONG.to_excel, index=False),
    "long.parquet": LONG.to_parquet,
    "long.jsonl": partial(LONG.to_json, orient="records", lines=True),
    "10x-3": write_10x_folder,
    "10x-2": partial(write_10x_folder, version=2),
    "10x-archive": partial(write_10x_folder, prefix="GSM1_"),
    "3.h5": write_10x_hdf5,
    "2.h5": partial(write_10x_hdf5, version=2),
    "dense.h5ad": write_h5ad,
    "csr.h5ad": partial(write_h5ad, matrix=sparse.csr_matrix(VALUES, dtype="f4")),
    "csc.h5": partial(write_h5ad, matrix=sparse.csc_matrix(VALUES)),
    "1.biom": lambda path: path.write_text(biom_table().to_json("a test"), "utf-8"),
    "2.biom": write_biom_hdf5,
    "otu.txt": write_otu_table,
}


@pytest.mark.parametrize("name", NAMED)
def test_formats_with_names(name, tmp_path):
    NAMED[name](tmp_path / name)
    counts = jc.read_counts(name)
    assert counts.matrix.toarray().tolist() == VALUES.tolist()
    assert (counts.row_names.tolist(), counts.column_names.tolist()) == (ROWS, COLUMNS)
    batches = list(jc.read_batches(name, batch_size=2))
    assert [x.row_names.tolist() for x in batches] == [ROWS[:2], ROWS[2:]]
    assert np.vstack([x.matrix.toarray() for x in batches]).tolist() == VALUES.tolist()


@pytest.mark.parametrize(
    "name", [x for x in NAMED if x.endswith(("xlsx", "parquet", "h5", "h5ad", "biom"))]
)
def test_a_file_that_is_cut_short(name, tmp_path):
    NAMED[name](path := tmp_path / name)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(ValueError, match=f"^{name}: It is damaged"):
        jc.read_counts(name)


def write_mat_7_3(path):
    matrix = sparse.csc_array(VALUES)
    with h5py.File(path, "w", userblock_size=512) as file:
        file["labels"], group = [[1, 2, 1]], file.create_group("X")
        file["labels"].attrs["MATLAB_class"] = group.attrs["MATLAB_class"] = np.bytes_("double")
        group.attrs["MATLAB_sparse"] = np.uint64(3)
        group["data"], group["ir"], group["jc"] = (
            matrix.data,
            *(np.uint64(x) for x in (matrix.indices, matrix.indptr)),
        )
    with open(path, "r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")


NUMBERED = {
    "a.ldac": (0, lambda path: path.write_text("2 2:1 0:3\n3 1:40 2:2 3:5\n\n1 2:7.0")),
    "ap.dat": (0, lambda path: path.write_text("2 0:3 2:1\n3 1:40 2:2 3:5\n1 2:7\n")),
    "docword.txt": (
        1,
        lambda path: path.write_text("3\n4\n6\n1 1 3\n1 3 1\n2 2 40\n2 3 2\n2 4 5\n3 3 7\n"),
    ),
    "a.mtx": (1, lambda path: io.mmwrite(path, VALUES)),
    "csc.npz": (0, lambda path: sparse.save_npz(path, sparse.csc_array(VALUES))),
    "dense.npz": (0, lambda path: np.savez(path, counts=VALUES)),
    "5.mat": (
        1,
        lambda path: io.savemat(
            path, {"X": sparse.csc_array(VALUES * 1.0), "y": [1, 2, 1], "by": "us"}
        ),
    ),
    "7.3.mat": (1, write_mat_7_3),
}


@pytest.mark.parametrize("name", NUMBERED)
def test_formats_without_names(name, tmp_path):
    first, write = NUMBERED[name]
    write(tmp_path / name)
    counts = jc.read_counts(name)
    assert counts.matrix.toarray().tolist() == VALUES.tolist()
    assert counts.column_names.tolist() == list(range(first, first + 4))
    (tmp_path / "words").write_text("\n".join(COLUMNS), "utf-8")
    assert jc.read_counts(name, vocabulary_file="words").column_names.tolist() == COLUMNS
    if not name.endswith(("ldac", "dat")):
        assert jc.read_counts(name, transpose=True).matrix.toarray().tolist() == VALUES.T.tolist()


def test_the_base_of_a_vocabulary_is_proved_or_asked_for(read, tmp_path):
    (tmp_path / "words").write_text("a\nb\nc\n")

    def row(text, **options):
        return read(text, "a.svm", vocabulary_file="words", **options).matrix.toarray()[0].tolist()

    assert (row("1 0:5 1:2"), row("1 1:5 3:2")) == ([5, 2, 0], [5, 0, 2])
    assert [row("1 1:5", index_base=base) for base in (0, 1)] == [[0, 5, 0], [5, 0, 0]]
    for text, message in ("1 1:5", "Set index_base"), ("1 0:5 3:2", "names 3 columns"):
        with pytest.raises(ValueError, match=message):
            row(text)


@pytest.mark.parametrize("name", ["1.biom", "2.biom", "otu.txt"])
def test_taxonomy_is_kept(name, tmp_path):
    NAMED[name](tmp_path / name)
    assert jc.read_counts(name)[:1].column_data.taxonomy["oak"] == "k__Plantae; oak"


@pytest.mark.parametrize("name", ["1.biom", "2.biom", "csr.h5ad"])
def test_labels_from_the_files_own_metadata(name, tmp_path):
    NAMED[name](tmp_path / name)
    assert jc.read_counts(name, label_column="kind").labels.tolist() == KINDS
    with pytest.raises(ValueError, match=r"label_column is 'type', but the columns begin \['kind'"):
        jc.read_counts(name, label_column="type")


def test_a_normalised_layer_points_to_the_others(tmp_path):
    write_h5ad("a.h5ad", np.log1p(VALUES), layers={"counts": VALUES})
    with pytest.raises(ValueError, match=r"Set layer to try one of \['counts'\].*log-transformed"):
        jc.read_counts("a.h5ad")
    assert jc.read_counts("a.h5ad", layer="counts").matrix.sum() == VALUES.sum()


def test_a_choice_of_parts_is_asked_for():
    io.savemat("a.mat", {"train": VALUES, "test": VALUES[:2]})
    with pd.ExcelWriter("a.xlsx") as book:
        FRAME.to_excel(book, sheet_name="train")
        FRAME[:2].to_excel(book, sheet_name="test")
    for name, option in ("a.mat", "variable"), ("a.xlsx", "sheet"):
        with pytest.raises(ValueError, match=rf"Set {option} to one of \['train', 'test'\]"):
            jc.read_counts(name)
        assert jc.read_counts(name, **{option: "test"}).shape == (2, 4)


def test_repeated_gene_symbols_are_numbered(tmp_path):
    write_10x_folder(tmp_path / "a", names=["A", "A-1", "A", "A"])
    counts = jc.read_counts(tmp_path / "a" / "matrix.mtx.gz")
    assert counts.column_data.id.to_dict() == {"A": "0", "A-1": "1", "A-2": "2", "A-3": "3"}


def test_so_are_the_repeated_words_of_a_vocabulary(read, tmp_path):
    (tmp_path / "words").write_text("a\nb\na\n")
    assert read("1 3:1", "a.svm", vocabulary_file="words").column_names.tolist() == [
        "a",
        "b",
        "a-1",
    ]


def test_features_in_rows(read):
    text = FRAME.T.rename_axis("gene").to_csv()
    with pytest.raises(ValueError, match="Set transpose"):
        read(text)
    assert read(text, transpose=True).matrix.toarray().tolist() == VALUES.tolist()
    assert read(text, transpose=False).row_names.tolist() == COLUMNS


def test_long_tables_with_more_columns(read):
    text = "day,plot,label,tree,genus,stems\n1,a,dry,oak,Q,2\n2,a,dry,oak,Q,3\n"
    text += "1,b,wet,elm,U,1\n3,b,wet,oak,Q,9\n"
    counts = read(text, name_column="plot", feature_column="tree", count_column="stems")
    assert (counts.matrix.toarray().tolist(), counts.labels.tolist()) == (
        [[5, 0], [9, 1]],
        ["dry", "wet"],
    )
    assert counts.column_data.genus.to_dict() == {"oak": "Q", "elm": "U"}


def test_three_columns_of_numbers_may_be_either(read):
    text = "".join(f"{row // 4} {row % 4} 2\n" for row in range(40))
    with pytest.raises(ValueError, match="a line for each sample, or for each count"):
        read(text, header=False)
    assert read(text, header=False, count_column="").shape == (40, 3)
    assert read(text, header=False, feature_column="2").shape == (10, 4)


def test_numbers_that_are_not_counts(read):
    text = "id,patient_id,oak,age,elm,group\na,11,3,40,0,1\nb,12,0,52,2,2\n"
    with pytest.raises(ValueError, match="'group' could hold labels or counts"):
        read(text)
    counts = read(text, label_column="group", metadata_column="age")
    assert counts.column_names.tolist() == ["oak", "elm"]
    assert counts.row_data.loc["b"].tolist() == [12, 52]


def test_metadata_is_joined_by_name(read, tmp_path):
    (tmp_path / "about.csv").write_text("depth;id;kind\n4;NA;None\n9;other;wet\n2.5;007;dry\n")
    counts = read(FRAME.to_csv(), metadata="about.csv", label_column="kind")
    assert counts.labels.tolist() == ["dry", None, "None"]
    assert counts.row_data.depth.dropna().to_dict() == {"007": 2.5, "NA": 4}
    assert "2 classes, 1 row without a label" in repr(counts)
    counts = read(FRAME.to_csv(), metadata="about.csv", label_column="kind", missing_label="None")
    assert counts.labels.tolist() == ["dry", None, None]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id,kind\nx,dry\n", "No column holds the names"),
        ("id,kind\np2,dry\np2,wet\n", "more than one line for 'p2'"),
        ("007,dry\np2,wet\n", "Add a header"),
    ],
)
def test_metadata_that_does_not_fit(read, tmp_path, text, message):
    (tmp_path / "about.csv").write_text(text)
    with pytest.raises(ValueError, match=f"^about.csv: .*{message}"):
        read(FRAME.to_csv(), metadata="about.csv")


@pytest.mark.parametrize("name", ["a.jsonl", "a.parquet", "a.xlsx"])
def test_texts_in_other_containers(name):
    frame = pd.DataFrame({"text": ['a "late",\ngoal', "null"], "label": [1, 2]})
    writers = {
        "jsonl": partial(frame.to_json, orient="records", lines=True),
        "parquet": frame.to_parquet,
    }
    writers.get(name[2:], partial(frame.to_excel, index=False))(name)
    counts = jc.read_counts(name)
    assert (counts.column_names.tolist(), counts.labels.tolist()) == (
        ["goal", "late", "null"],
        [1, 2],
    )
    assert counts.matrix.toarray().tolist() == [[1, 1, 0], [0, 0, 1]]


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("oak\nelm\nash\nyew\nfir\n", {}, "list of names"),
        ("oak 1\nelm 2\nash 3\nyew 4\nfir 5\n", {}, "holds no counts"),
        ("2 1:3\n", {"format": "lda-c"}, "Line 1 claims 2 pairs, but has 1"),
        ("1 1:3\n\n1 1:0.5\n", {"format": "lda-c"}, "Line 3 is not LDA-C"),
        ("2\n2\n2\n1 1 3\n2 2 1,5\n", {}, "Line 5 is not an entry"),
        (f"{10**12}\n2\n1\n1 1 3\n", {}, "limit is 100,000,000"),
        (f"2\n{10**12}\n1\n1 1 3\n", {"transpose": True}, "limit is 100,000,000"),
        ('{"text": "a"}\n{"text"\n', {}, "Line 2 is not one JSON object"),
        ("[[1, 2]]", {}, "one object for each row"),
        ("%PDF-1.4", {}, "PDF"),
        ("2 1:3\n", {"layer": "raw"}, "layer does not apply"),
        ("sample,word,count\na,,1\n", {}, "empty cell at line 2, column 'word'"),
    ],
)
def test_refusals(read, content, options, message):
    with pytest.raises(ValueError, match=message):
        read(content, **options)


def test_vast_claims_take_no_memory(read):
    assert read(f"1 {10**12}:3\n", "a.ldac").shape == (1, 10**12 + 1)
    assert read(f"sample,word,count\n{10**12},{10**12},3\n").shape == (1, 1)
    table = json.loads(biom_table().to_json("a test")) | {"shape": [10**12, 10**12]}
    assert read(json.dumps(table), "a.biom").shape == (3, 4)
    sparse.save_npz("a.npz", sparse.coo_array(([1], ([0], [0])), (10**12, 2)))
    write_h5ad("a.h5ad")
    with h5py.File("a.h5ad", "a") as file:
        file.create_dataset("layers/vast", (10**12, 4), "f4", chunks=(9, 4))
    for name in "a.npz", "a.h5ad":
        with pytest.raises(ValueError, match="claims"):
            jc.read_counts(name)


def test_an_index_outside_its_matrix():
    np.savez("a.npz", format="csc", shape=(2, 1), data=[1], indices=[10**6], indptr=[0, 1])
    with pytest.raises(ValueError, match="indices must be < 2"):
        jc.read_counts("a.npz")
