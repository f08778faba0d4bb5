import bz2
import gzip
import pickle

import numpy as np
import pytest

import jaxcount as jc

TABLE = "plot,label,oak,NA,élm\np1,dry,3,0,1\np2,null,0,40,2\np3,dry,0,0,0\n"
VALUES = [[3, 0, 1], [0, 40, 2], [0, 0, 0]]
SVMLIGHT = "# trees\n1 1:3 3:1\n\n2 2:40 3:2 # wet\n1\n"
MARKET = "%%MatrixMarket matrix coordinate integer general\n% trees\n3 3 4\n"
MARKET += "1 1 3\n1 3 1\n2 2 40\n2 3 2\n"


@pytest.mark.parametrize(
    "text",
    [
        TABLE,
        TABLE.replace(",", "\t"),
        TABLE.replace(",", "   "),
        TABLE.replace(",", " , "),
        TABLE.replace(",", ";").replace("40", "40,0"),
        TABLE.replace("40", "40.0").replace("oak", '"oak"'),
        TABLE.replace("40", "4e1").rstrip(),
        "\ufeff" + TABLE.replace("\n", "\r\n"),
        TABLE.replace("\n", ",,\n"),
        TABLE.replace("\n", "\n\n,,,,\n"),
        "Survey 2024\nNorth, upper\n\n" + TABLE,
        "Survey,,,,\n" + TABLE,
        "sep=;\n" + TABLE.replace(",", ";"),
        TABLE.replace("plot", '""'),
        TABLE.replace("plot,", ""),
        TABLE.replace("label", "habitat"),
    ],
)
def test_tables_as_people_save_them(read, text):
    counts = read(text)
    assert counts.matrix.toarray().tolist() == VALUES
    assert counts.row_names.tolist() == ["p1", "p2", "p3"]
    assert counts.column_names.tolist() == ["oak", "NA", "élm"]
    assert counts.labels.tolist() == ["dry", None, "dry"]


@pytest.mark.parametrize(
    ("text", "options", "columns", "labels"),
    [
        ("3 0 1\n0 40 2\n0 0 0\n", {}, [1, 2, 3], None),
        ("a,3,0,1\nb,0,40,2\na,0,0,0\n", {}, [1, 2, 3], ["a", "b", "a"]),
        ("0,1,2\n3,0,1\n0,40,2\n0,0,0\n", {"header": True}, ["0", "1", "2"], None),
        ("siteID,a,b,c,Class\n7,3,0,1,2\n9,0,40,2,1\n4,0,0,0,2\n", {}, list("abc"), [2, 1, 2]),
        ("a,k,b,c\n3,2,0,1\n0,1,40,2\n0,2,0,0\n", {"label_column": "k"}, list("abc"), [2, 1, 2]),
        ("a,b,class\n3,0,1\n0,40,2\n0,0,0\n", {"label_column": ""}, ["a", "b", "class"], None),
    ],
)
def test_numeric_names_and_labels_are_not_counts(read, text, options, columns, labels):
    counts = read(text, **options)
    assert counts.matrix.toarray().tolist() == VALUES
    assert counts.column_names.tolist() == columns
    assert (counts.labels if labels is None else counts.labels.tolist()) == labels


def test_further_text_columns_become_row_data(read):
    counts = read("id,label,soil,oak\np1,dry,clay,3\np2,wet,sand,1\n")
    assert counts.row_data["soil"].to_dict() == {"p1": "clay", "p2": "sand"}


@pytest.mark.parametrize(("text", "first"), [(SVMLIGHT, 0), (MARKET, 1)])
@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("counts", str.encode),
        ("counts.gz", lambda text: gzip.compress(text.encode())),
        ("counts.txt.bz2", lambda text: bz2.compress(text.encode())),
        ("counts", lambda text: text.rstrip().replace("\n", "\r\n").encode("utf-8-sig")),
        ("counts", lambda text: text.replace("40", "4.0e1").replace("\n", " \n").encode()),
    ],
)
def test_sparse_formats_name_columns_by_the_index_as_written(read, text, first, name, save):
    counts = read(save(text), name)
    assert counts.column_names.tolist() == list(range(first, 4))
    assert counts.matrix[:, -3:].toarray().tolist() == VALUES
    assert counts.matrix.sum() == np.sum(VALUES)


def test_labels_and_encodings(read, tmp_path):
    assert read(SVMLIGHT).labels.tolist() == [1, 2, 1]
    (tmp_path / "labels").write_text("dry\n wet \ndry\n\n")
    assert read(MARKET, labels=tmp_path / "labels").labels.tolist() == ["dry", "wet", "dry"]
    with pytest.raises(ValueError, match="labels: labels has 3 entries for 1 rows"):
        read("1 2:3", labels=tmp_path / "labels")
    assert read(TABLE.encode("cp1252"), encoding="cp1252").column_names[-1] == "élm"


def test_a_vast_width_takes_no_memory(read):
    assert read(MARKET.replace("3 3 4", f"3 {10**12} 4")).shape == (3, 10**12)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (" \n", "is empty"),
        ("a,b\n", "header but no rows"),
        (TABLE.encode("cp1252"), "Set encoding"),
        (TABLE.replace("40", "0.4"), r"fractional value \(0.4\) at line 3, column 'NA'"),
        (TABLE.replace("40", "-4"), "Negative.* line 3, column 'NA'"),
        (TABLE.replace("40", ""), "empty cell at line 3, column 'NA'"),
        (TABLE.replace("40", "many"), "'many' at line 3, column 'NA'"),
        (TABLE.replace("40", '"4,000"'), "separator in '4,000' at line 3"),
        (TABLE.replace("40", "4.000"), "thousands separator"),
        (TABLE.replace("40", "4,0"), "Line 3 has 6 cells, but line 1 has 5"),
        (TABLE.replace("40,", ""), "Line 3 has 4 cells"),
        (TABLE.replace("NA", "oak"), "'oak' appears more than once"),
        (TABLE + "Total,,3,40,3\n", "'Total', is the sum of the others"),
        ("a,b\n1,NA\n2,NA\n", "'NA' at line 2, column 'b'"),
        ("0,1,2\n3,0,1\n", "Set header"),
        ("plot,oak\n1,3\n2,0\n3,1\n4,1\n5,9\n", "Set name_column to 'plot'"),
        ("userID,a,b,c\n2,51,9,1\n2,52,7,1\n", "repeats '2'. Set feature_column"),
        ("label,a,class\n1,2,3\n", "Set label_column"),
        (SVMLIGHT.replace("2:40", "2:0.5"), "fractional.* line 4, index 2"),
        (SVMLIGHT.replace("2:40", "9:40"), "Line 4 is not svmlight"),
        (SVMLIGHT.replace("3:2", f"{10**12}:2"), "Line 4 is not svmlight"),
        (MARKET.replace("40", "4.5"), "fractional.* row 2, column 2"),
        (MARKET.replace("40", "4,000"), "Line 6 is not an entry"),
        (MARKET.replace("integer", "pattern"), "Line 4 is not an entry"),
        (MARKET.replace("3 3 4", "3 3 5"), "(?i)truncated"),
        (MARKET.replace("3 3 4", f"{10**12} 3 4"), "limit is 100,000,000"),
        (MARKET.replace("3 3 4", f"3 3 {10**12}"), "cut short"),
    ],
)
def test_errors_name_the_file_and_the_cause(read, content, message):
    with pytest.raises(ValueError, match=message) as error:
        read(content)
    assert "counts.txt: " in str(error.value)


def test_a_damaged_archive(read):
    with pytest.raises(ValueError, match="damaged or cut short"):
        read(gzip.compress(SVMLIGHT.encode())[:-9], "counts.gz")


def test_blank_cells_are_zeros_on_request(read):
    text = TABLE.replace(",0", ",")
    with pytest.raises(ValueError, match="set blanks_as_zero"):
        read(text)
    assert read(text, blanks_as_zero=True).matrix.toarray().tolist() == VALUES


def test_another_quote_mark(read):
    text = TABLE.replace("p2", "'p2, lower'")
    with pytest.raises(ValueError, match="set quote"):
        read(text)
    assert read(text, quote="'").row_names.tolist() == ["p1", "p2, lower", "p3"]


def test_stray_quotes_lose_no_row(read):
    text = 'id,oak,elm,note\np1,1,2,"leaning\np2,3,4,fine\np3,5,6,girth 9"\np4,7,8,fine\n'
    for counts in read(text.replace(",", "\t")), read(text, quote=""):
        assert counts.matrix.sum(1).tolist() == [3, 7, 11, 15]
    with pytest.raises(ValueError, match=r"Lines 2 to 4 could be one row.*Set quote"):
        read(text)
    assert read(text, quote='"').row_names.tolist() == ["p1", "p4"]


@pytest.mark.parametrize(
    ("delimiter", "name"),
    [(",", "commas"), (";", "semicolons"), ("\t", "tabs"), ("|", "bars"), (" ", "spaces")],
)
def test_the_notes_name_the_delimiter_if_anything_was_split(read, delimiter, name):
    assert f"split at {name}" in read(TABLE.replace(",", delimiter)).notes
    assert read("oak\n3\n0\n3\n", delimiter=delimiter).notes == ("read as table",)


def test_notes_describe_one_reading_and_are_not_saved(read, tmp_path):
    counts = read(TABLE)
    assert pickle.loads(pickle.dumps(counts)).notes == counts.notes != ()
    jc.save(counts, tmp_path / "saved")
    assert jc.load(tmp_path / "saved").notes == ()
    assert counts[:1].notes == counts.sum_columns(["a", "a", "b"]).notes == ()


@pytest.mark.parametrize(
    ("cell", "advice"),
    [("0.4", "raw counts.*round_counts.$"), ("-4", "raw counts.$"), ("many", "at least 0.$")],
)
def test_the_advice_fits_the_kind_of_bad_value(read, cell, advice):
    with pytest.raises(ValueError, match=advice):
        read(TABLE.replace("40", cell))
