"""One small matrix, written by each format's own library."""

import gzip
import json
import struct
from functools import partial
from pathlib import Path
from zipfile import ZipFile

import anndata
import biom
import h5py
import numpy as np
import openpyxl
import pandas as pd
import pytest
from scipy import io, sparse

import jaxcount as jc

VALUES = np.array([[3, 0, 1, 0], [0, 40, 2, 5], [0, 0, 7, 0]])
ROWS = ["007", "p2", "NA"]
COLUMNS = ["oak", "null", "élm", "ash"]
KINDS = ["dry", "wet", "dry"]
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
    matrix = sparse.csc_array(VALUES.T)
    encoded = partial(np.char.encode, encoding="utf-8")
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
    path = tmp_path / name
    NAMED[name](path)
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


def test_repeated_words_of_a_vocabulary_get_distinct_names(read, tmp_path):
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


def assert_values(counts):
    assert counts.matrix.toarray().tolist() == VALUES.tolist()
    assert counts.column_names.tolist() == COLUMNS


@pytest.mark.parametrize(
    ("index", "names"),
    [
        (pd.Index([1980, 1999, 2011], name="year"), ["1980", "1999", "2011"]),
        (pd.Index(["12", "07", "30"], name="plot"), ["12", "07", "30"]),
        (pd.MultiIndex.from_tuples([("n", 1), ("n", 2), ("s", 1)]), ["n_1", "n_2", "s_1"]),
    ],
)
def test_a_parquet_index_names_the_rows(index, names):
    FRAME.set_axis(index).to_parquet("a.parquet")
    counts = jc.read_counts("a.parquet")
    assert_values(counts)
    assert (counts.row_names.tolist(), counts.labels) == (names, None)


def test_typed_columns_are_metadata():
    about = {
        "run": pd.Categorical([5, 5, 6]),
        "zip": ["10", "20", "20"],
        "tags": [["a", "b"], [], ["c"]],
        "day": pd.date_range("2020", periods=3),
        "control": [True, False, False],
    }
    FRAME.assign(**about).to_parquet("a.parquet")
    counts = jc.read_counts("a.parquet")
    assert_values(counts)
    about["tags"] = ["a; b", "", "c"]
    assert counts.row_data.to_dict("list") == {name: list(x) for name, x in about.items()}
    jc.save(counts, "saved")
    pd.testing.assert_frame_equal(jc.load("saved").row_data, counts.row_data)


@pytest.mark.parametrize("name", ["a.parquet", "a.csv"])
def test_a_table_of_flags_holds_presences(name):
    getattr(FRAME > 0, f"to_{name[2:]}")(name)
    assert jc.read_counts(name).matrix.toarray().tolist() == (VALUES > 0).tolist()


def test_a_parquet_dataset_with_partitions():
    FRAME.assign(run=[1, 2, 2]).to_parquet("parts", partition_cols=["run"])
    Path("parts/_SUCCESS").touch()
    counts = jc.read_counts("parts")
    assert_values(counts)
    assert counts.row_data.run.tolist() == [1, 2, 2]


def workbook(cells=(), hidden=False):
    book = openpyxl.Workbook()
    for row in [
        ["id", *COLUMNS],
        *([name, *x] for name, x in zip(ROWS, VALUES.tolist(), strict=True)),
    ]:
        book.active.append(row)
    for place, value in dict(cells).items():
        book.active[place] = value
    book.active["Z1000000"].number_format = "0.0"  # which holds nothing
    if hidden:
        book.create_sheet("old").append([1, 2])
        book["old"].sheet_state = "hidden"
    book.save("a.xlsx")
    return "a.xlsx"


def test_workbooks():
    assert_values(jc.read_counts(workbook(hidden=True)))
    assert jc.read_counts("a.xlsx", sheet="old").shape == (1, 2)
    assert_values(jc.read_counts(workbook({"C2": None}), blanks_as_zero=True))
    for error in "#DIV/0!", "#N/A":
        with pytest.raises(ValueError, match=f"'{error}' at row 3, column 'null'"):
            jc.read_counts(workbook({"C3": error}), blanks_as_zero=True)
    with pytest.raises(ValueError, match="reach column XFD and row 1,048,576"):
        jc.read_counts(workbook({"XFD1048576": "note"}))


def open_document(last_cell):
    def cell(value):
        if isinstance(value, str):
            start = '<table:table-cell office:value-type="string">'
        else:
            start = f'<table:table-cell office:value-type="float" office:value="{value}">'
        return f"{start}<text:p>{value}</text:p></table:table-cell>"

    rows = [list(map(cell, row)) for row in (["id", "oak", "elm"], ["p", 1, 2], ["q", 3])]
    rows[-1].append(last_cell)
    body = "".join(f"<table:table-row>{''.join(row)}</table:table-row>" for row in rows)
    with ZipFile("a.ods", "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        archive.writestr("content.xml", f'<table:table table:name="a">{body}</table:table>')
    return "a.ods"


def test_open_documents():
    counts = jc.read_counts(open_document("<table:table-cell/>"), blanks_as_zero=True)
    assert counts.matrix.toarray().tolist() == [[1, 2], [3, 0]]
    error = (
        '<table:table-cell office:value-type="string" office:string-value="" '
        'calcext:value-type="error"><text:p>#DIV/0!</text:p></table:table-cell>'
    )
    with pytest.raises(ValueError, match="'#DIV/0!' at row 3, column 'elm'"):
        jc.read_counts(open_document(error), blanks_as_zero=True)


def test_summary_lines_are_left_out_of_every_batch_of_any_format():
    frame = FRAME.assign(__no_feature=900, not_aligned=2)
    anndata.AnnData(frame).write_h5ad("a.h5ad")
    for batch in jc.read_batches("a.h5ad", batch_size=2):
        assert batch.column_names.tolist() == [*COLUMNS, "not_aligned"]


def test_an_error_in_json_lines_has_its_own_line(read):
    with pytest.raises(ValueError, match=r"fractional.* line 3, column 'b'"):
        read('{"a": 1, "b": 2}\n\n{"a": 1, "b": 0.5}\n', "a.jsonl")
    counts = read('{"a": 1}\n{"b": 2}\n', "a.jsonl", blanks_as_zero=True)
    assert counts.matrix.toarray().tolist() == [[1, 0], [0, 2]]


def test_matlab_objects_are_refused_by_name(tmp_path):
    write_mat_7_3(tmp_path / "a.mat")
    with h5py.File("a.mat", "a") as file:
        file["T"] = np.array([[3707764736, 2, 1, 1, 1, 1]], "u4")
        file["T"].attrs["MATLAB_class"] = np.bytes_("table")
    assert jc.read_counts("a.mat").shape == VALUES.shape
    with pytest.raises(ValueError, match="'T' is a MATLAB table"):
        jc.read_counts("a.mat", variable="T")


def test_a_matlab_string_beside_the_matrix():
    def element(kind, content):
        return struct.pack("<II", kind, len(content)) + content + bytes(-len(content) % 8)

    def header(matlab_class):
        return element(6, struct.pack("<II", matlab_class, 0))

    number = (
        header(13) + element(5, struct.pack("<ii", 1, 1)) + element(1, b"") + element(6, bytes(4))
    )
    names = b"".join(element(1, name) for name in (b"title", b"MCOS", b"string"))
    io.savemat("a.mat", {"X": VALUES})
    with open("a.mat", "ab") as file:
        file.write(element(14, header(17) + names + element(14, number)))
    assert jc.read_counts("a.mat").matrix.toarray().tolist() == VALUES.tolist()
    with pytest.raises(ValueError, match="'title' is a MATLAB string"):
        jc.read_counts("a.mat", variable="title")


def test_both_raws_can_be_had():
    raw = {"X": 10 * VALUES, "var": pd.DataFrame(index=pd.Index(COLUMNS, object))}
    write_h5ad("a.h5ad", layers={"raw": 2 * VALUES}, raw=raw)
    with pytest.warns(UserWarning, match="'layers/raw' for the second"):
        assert jc.read_counts("a.h5ad", layer="raw").matrix.sum() == 10 * VALUES.sum()
    assert jc.read_counts("a.h5ad", layer="layers/raw").matrix.sum() == 2 * VALUES.sum()


@pytest.mark.parametrize(
    "names",
    [
        ("GSM7_matrix_day1.mtx", "GSM7_barcodes_day1.tsv", "GSM7_features_day1.tsv"),
        ("GSM7.matrix.mtx", "GSM7.barcodes.tsv", "GSE2_genes.tsv"),
        ("day1.mtx", "day1_barcodes.tsv", "day1_genes.tsv"),
    ],
)
def test_10x_files_as_archives_name_them(tmp_path, names):
    write_10x_folder(tmp_path / "a", version=2)
    for old, new in zip(("matrix.mtx", "barcodes.tsv", "genes.tsv"), names, strict=True):
        Path("a", old).rename(Path("a", new))
    assert_values(jc.read_counts("a"))
    assert_values(jc.read_counts(Path("a", names[0])))


def test_peaks_and_a_matrix_that_cell_ranger_signed(tmp_path):
    write_10x_folder(tmp_path / "a", version=2)
    Path("a/genes.tsv").unlink()
    Path("a/peaks.bed").write_text("".join(f"chrX\t{i}\t{i + 5}\n" for i in range(4)))
    assert jc.read_counts("a").column_names[1] == "chrX:1-6"
    io.mmwrite("b.mtx", VALUES.T, comment='metadata_json: {"software_version": "cellranger-7.1"}')
    assert jc.read_counts("b.mtx").shape == (3, 4)
    assert jc.read_counts("b.mtx", transpose=False).shape == (4, 3)


@pytest.mark.parametrize("name", ["a", "a.h5"])
def test_a_genome_and_a_type_of_feature_can_be_chosen(tmp_path, name):
    genes = ["hg38_A", "mm10_A", "mm10_B", "CD3"]
    types = ["Gene Expression"] * 3 + ["Antibody"]
    write_10x_folder(tmp_path / "a", version=2)
    Path("a/genes.tsv").write_text(
        "".join(f"i\t{x}\t{y}\n" for x, y in zip(genes, types, strict=True))
    )
    write_10x_hdf5("a.h5")
    with h5py.File("a.h5", "a") as file:
        del file["matrix/features/feature_type"]
        file["matrix/features/feature_type"] = types
        file["matrix/features/genome"] = ["hg38", "mm10", "mm10", ""]

    def values(**options):
        return jc.read_counts(name, **options).matrix.toarray().tolist()

    assert values(variable="mm10") == VALUES[:, 1:3].tolist()
    assert values(feature_type="Antibody") == VALUES[:, 3:].tolist()
    assert values() == VALUES[:, :3].tolist()
    assert "1 features of the types ['Antibody'] left out" in jc.read_counts(name).notes
    assert values(feature_type="") == VALUES.tolist()
    with pytest.raises(ValueError, match=r"no genome 'rn6'.*\['hg38', 'mm10'\]"):
        values(variable="rn6")


def test_python_gets_the_notes(read):
    notes = read(FRAME.to_csv()).notes
    assert notes == ("read as table", "split at commas", "names in column 'sample'")


def test_numbers_among_annotations(read):
    frame = FRAME.T.rename_axis("gene")
    for place, (header, value) in enumerate({"name": "x", "gc": 41, "kind": "coding"}.items()):
        frame.insert(place, header, value)
    with pytest.raises(ValueError, match=r"\['gc'\] look like metadata\. Set metadata_column"):
        read(frame.to_csv(), transpose=True)
    counts = read(frame.to_csv(), transpose=True, metadata_column="gc")
    assert_values(counts)
    assert counts.column_data.gc.tolist() == [41] * 4
    assert len(read(frame.to_csv(), transpose=True, metadata_column="")) == 4
    with pytest.raises(ValueError, match=r"\['age'\] look like metadata"):
        read("id,site,age,sex,a,b\np,north,30,f,1,2\nq,south,41,m,0,3\n")


def test_other_spellings_of_a_format(read, tmp_path):
    write_otu_table(tmp_path / "a.biom")
    assert_values(jc.read_counts("a.biom"))
    io.mmwrite("a.mtx", sparse.coo_array(VALUES.astype("u4")))
    assert read(Path("a.mtx").read_text() + "\n").matrix.toarray().tolist() == VALUES.tolist()
    write_h5ad("a.h5ad")
    assert_values(read(gzip.compress(Path("a.h5ad").read_bytes()), "a.h5ad.gz"))
    with pytest.raises(ValueError, match="compressed, but its name does not say so"):
        read(gzip.compress(b"a,b\n1,2\n"))
    with ZipFile("a.zip", "w") as archive:
        archive.write("a.mtx")
        archive.write("a.biom")
    with pytest.raises(ValueError, match="zip archive of 2 files"):
        jc.read_counts("a.zip")


@pytest.mark.parametrize("text", ["0,4 1:2 5:1\n2,3 7:1\n", "3 1:2\n2,3 7:1\n", "1:2 4:1\n2:1\n"])
def test_multilabel_svmlight_is_refused(read, text):
    with pytest.raises(ValueError, match="multilabel"):
        read(text)


def test_one_name_in_several_spellings(read):
    text = "site,species,count\nN 1,Acer rubrum,3\nN\u00a01,Acer  rubrum\u200b,4\nS,Ilex,1\n"
    counts = read(text)
    assert (counts.matrix.toarray().tolist(), counts.column_names[0]) == (
        [[7, 0], [0, 1]],
        "Acer rubrum",
    )
    assert read("id,Acer\u00a0rubrum\nN,3\n").column_names[0] == "Acer rubrum"
    with pytest.raises(ValueError, match="features 'Ilex' and 'ilex' look alike"):
        read(text + "S,ilex,2\n")
    assert read(text + "S,ilex,2\n", ignore_case=True).matrix.toarray().tolist() == [[7, 0], [0, 3]]
    assert read("id,Dl,dl\nN,1,2\n").column_names.tolist() == ["Dl", "dl"]


def test_json_is_never_taken_for_prose(read):
    rows = '[{"a": 1, "b": 2},\n{"a": 3, "b": 0}]\n'
    assert read(rows, "a.jsonl").shape == (2, 2)
    with pytest.raises(ValueError, match="is not JSON"):
        read("// exported on a Monday\n" + rows, "a.json")


def test_numbers_that_may_name_the_samples(read):
    text = "store,oak,elm\n101,3,0\n205,0,2\n307,5,1\n"
    Path("about.csv").write_text("store,soil\n307,z\n205,y\n101,x\n")
    with pytest.raises(ValueError, match="Set name_column to 'store'"):
        read(text)
    Path("other.csv").write_text(Path("about.csv").read_text().replace("store", "kiosk"))
    with pytest.raises(ValueError, match="set name_column to 'kiosk'"):
        read(text.replace("store", "kiosk"), metadata="other.csv", name_column="")
    assert read(text, metadata="about.csv", name_column="store").labels.tolist() == list("xyz")
    assert_values(
        read(FRAME.reset_index(drop=True).rename_axis("Unnamed: 0").reset_index().to_csv())
    )


def test_merged_names_and_dates():
    LONG.set_index(["sample", "species"]).to_excel("a.xlsx")
    assert_values(jc.read_counts("a.xlsx"))
    dated = FRAME.set_axis(pd.date_range("2020", periods=3))
    for name in "a.csv", "a.parquet":
        getattr(dated, f"to_{name[2:]}")(name)
        assert jc.read_counts(name).row_names[0] == "2020-01-01"


def test_json_by_column_gets_the_remedy(read):
    with pytest.raises(ValueError, match="orient='records'"):
        read(FRAME.to_json(), "a.json")


@pytest.mark.parametrize("header", ["label,doc,word,count", "species_id,doc,species,count"])
def test_the_sample_of_a_long_table_is_neither_a_label_nor_a_feature(read, header):
    counts = read(f"{header}\nx,d1,oak,1\nx,d2,oak,2\ny,d3,elm,3\n")
    assert counts.row_names.tolist() == ["d1", "d2", "d3"]


def test_long_identifiers_are_not_rounded(read):
    counts = read(f"id,user,oak\na,{2**53 + 1},1\nb,,2\n", metadata_column="user")
    assert counts.row_data.user.tolist() == [str(2**53 + 1), ""]
