"""Second files: metadata, labels and vocabularies."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import io

import jaxcount as jc

VALUES = np.array([[1, 0], [0, 2], [3, 3]])
TABLE = "id,oak,elm\ns1,1,0\ns2,0,2\ns3,3,3\n"


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    io.mmwrite("a.mtx", VALUES)
    np.save("a.npy", VALUES)
    Path("a.csv").write_text(TABLE)


def joined(about, name="a.csv", **options):
    Path("about.txt").write_text(about, "utf-8")
    return jc.read_counts(name, metadata="about.txt", **options)


@pytest.mark.parametrize("name", ["a.mtx", "a.npy"])
@pytest.mark.parametrize(
    "about",
    [
        ",label\n0,x\n1,y\n2,z\n",
        '"","label"\n"1","x"\n"2","y"\n"3","z"\n',
        ",label\n2,x\n0,y\n1,z\n",
        "cell,label,rank\nAA,x,2\nAC,y,3\nAG,z,1\n",
        "id,label\n2,x\n3,y\n4,z\n",
    ],
)
def test_rows_without_names_go_by_position(name, about):
    assert joined(about, name).labels.tolist() == list("xyz")


def test_a_column_of_row_numbers_is_still_joined():
    assert joined("doc,label\n3,z\n1,x\n", "a.mtx").labels.tolist() == ["x", None, "z"]
    for about in "row,label\n3,z\n1,x\n2,y\n", "row,label\n2,z\n0,x\n1,y\n":
        with pytest.raises(ValueError, match=r"another order than its column 'row'\. Set name_col"):
            joined(about, "a.mtx")
        assert joined(about, "a.mtx", name_column="row").labels.tolist() == list("xyz")
        assert joined(about, "a.mtx", name_column="").labels.tolist() == list("zxy")


def test_the_likelier_header_wins_a_tie():
    Path("b.csv").write_text("plot_id,oak\n1,5\n2,0\n3,9\n")
    assert joined("rank,plot_id,label\n2,1,x\n3,2,y\n1,3,z\n", "b.csv").labels.tolist() == list(
        "xyz"
    )


def test_codes_stay_as_written():
    counts = joined(
        "id,code,zip,age\ns1,2.5,02139,7\ns2,2.50,10001,8\ns3,3,501,9\n", label_column="code"
    )
    assert counts.labels.tolist() == ["2.5", "2.50", "3"]
    assert counts.row_data.zip.tolist() == ["02139", "10001", "501"]
    assert counts.row_data.age.tolist() == [7, 8, 9]


def test_odd_spaces_in_the_names_make_no_difference():
    Path("b.csv").write_text("id,oak\nplot a,1\nplot\u00a0b,2\n", "utf-8")
    assert joined("id,label\nplot b,y\nplot\u2009a\u200b,x\n", "b.csv").labels.tolist() == [
        "x",
        "y",
    ]


def test_qiime_metadata():
    counts = joined(
        "# A study\n#SampleID\tsite\tage\tcage\n#q2:types\tcategorical\tnumeric\tcategorical\n"
        "#q2:missing\tINSDC:missing\tINSDC:missing\t\ns2\tgut\tnot provided\t4\n# a comment\n"
        "s1\tnot collected\t30\t5\ns3\tskin\t2.5\n",
        label_column="site",
    )
    assert counts.labels.tolist() == [None, "gut", "skin"]
    np.testing.assert_array_equal(counts.row_data.age, [30, np.nan, 2.5])
    assert counts.row_data.cage.tolist() == ["5", "4", ""]


def test_the_sheet_that_names_the_samples_is_the_metadata():
    with pd.ExcelWriter("book.xlsx") as book:
        pd.DataFrame({"code": ["x"], "meaning": ["dry"]}).to_excel(
            book, sheet_name="key", index=False
        )
        pd.read_csv("a.csv").to_excel(book, sheet_name="counts", index=False)
        pd.DataFrame({"soil": list("zyx")}, ["s3", "s2", "s1"]).to_excel(book, sheet_name="plots")
    for name, options in (
        ("a.csv", {}),
        ("a.csv", {"sheet": "plots"}),
        ("book.xlsx", {"sheet": "counts"}),
    ):
        assert jc.read_counts(name, metadata="book.xlsx", **options).labels.tolist() == list("xyz")


def test_typed_metadata_keeps_its_types():
    about = {"day": pd.date_range("2020", periods=3), "zip": ["1", "2", "3"], "age": [4, 5, 6]}
    pd.DataFrame(about, ["s1", "s2", "s3"]).to_parquet("about.parquet")
    found = jc.read_counts("a.csv", metadata="about.parquet").row_data
    assert found.to_dict("list") == {name: list(values) for name, values in about.items()}


@pytest.mark.parametrize(
    ("text", "labels"),
    [
        ("x\ny\n\n", ["x", "y", None]),
        ("\ny\nz\n\n\n", [None, "y", "z"]),
        ("\nx\ny\n\nz\n\n", ["x", "y", "z"]),
    ],
)
def test_a_blank_line_is_a_missing_label_only_if_one_is_missing(text, labels):
    Path("labels").write_text(text)
    assert jc.read_counts("a.mtx", labels="labels").labels.tolist() == labels


def test_a_blank_line_never_shifts_a_vocabulary(read):
    def words(vocabulary, content, name="a.ldac"):
        Path("words").write_text(vocabulary)
        counts = read(content, name, vocabulary_file="words")
        return counts.column_names[counts.matrix.indices].tolist()

    assert words(" \nyew\nfir\nbox\n", "1 2:7") == words("yew\n \nfir\n\n", "1 2:7") == ["fir"]
    assert words("\nyew\nfir\n", "1 2:7") == words("\nyew\nfir\n", "1 1:7") == ["fir"]
    assert words("\nyew\n\nfir\n", "1\n2\n1\n1 2 7\n", "docword") == ["fir"]
    with pytest.raises(ValueError, match="Line 1 is empty"):
        words("\nyew\nfir\nbox\n", "1 1:7")


def test_names_that_nearly_match_are_pointed_out(read, tmp_path):
    (tmp_path / "m.csv").write_text("file,dose\nuntreated1fb,0\ntreated1fb,2\n")
    with pytest.raises(ValueError, match="closest is 'untreated1fb', in the column 'file'"):
        read("sample,a,b\nuntreated1,1,2\ntreated1,3,4\n", metadata=tmp_path / "m.csv")


def test_rows_of_one_patient_share_a_fold(run):
    """Labels are arbitrary, so only a patient's other rows could give one away."""
    rng = np.random.default_rng(0)
    patient = np.arange(90) // 3
    table = pd.DataFrame(rng.poisson(rng.gamma(0.1, 20, (30, 200))[patient])).add_prefix("w")
    table.assign(label=patient % 2, who=[f"p{x}" for x in patient]).to_csv("a.csv", index=False)
    command = "classify a.csv --label-column label --no-refine --process nbp --json"
    plain, grouped = (json.loads(run(command + x).stdout) for x in ("", " --fold-by who"))
    assert plain["accuracy"] > 0.75 > grouped["accuracy"]
    assert "there are 30" in run(f"{command} --fold-by who --folds 31").stderr


def test_a_table_given_as_labels_is_sent_to_metadata(read, tmp_path):
    (tmp_path / "about.csv").write_text("plot,site\np1,dry\np2,wet\n")
    with pytest.raises(ValueError, match="table about the samples as metadata"):
        read("plot,oak\np1,3\np2,0\n", labels=tmp_path / "about.csv", label_column="site")
