import csv

import pandas as pd
import pytest

import jaxcount as jc

LABELS = ["ham", "spam", "ham", "NA", "spam", "ham"]
TEXTS = [
    "See you at the café, then; bye",
    'Win a "free" phone now, call us',
    "ok",
    "null and void is what they said",
    "Win cash | prizes today or lose out",
    "Are you coming home for dinner tonight",
]
FRAME = pd.DataFrame({"label": LABELS, "text": TEXTS})
CSV = FRAME.to_csv(index=False)


def lines(pattern, texts=TEXTS):
    return "".join(pattern.format(*pair) + "\n" for pair in zip(LABELS, texts, strict=True))


def assert_texts(counts, texts=TEXTS):
    expected = jc.TextCounter().transform(texts)
    assert counts.column_names.tolist() == expected.column_names.tolist()
    assert counts.matrix.toarray().tolist() == expected.matrix.toarray().tolist()


@pytest.fixture
def read(tmp_path):
    def write_and_read(content, **options):
        (tmp_path / "texts").write_bytes(content.encode())
        return jc.read_counts(tmp_path / "texts", **options)

    return write_and_read


@pytest.mark.parametrize(
    "content",
    [
        CSV,
        FRAME.to_csv(),
        FRAME.to_csv().lstrip(","),
        FRAME.to_csv(index=False, header=False),
        FRAME.to_csv(index=False, header=["v1", "v2"]),
        FRAME.to_csv(index=False, header=["Class", "Review Text"]),
        FRAME.to_csv(index=False, sep=";", quoting=csv.QUOTE_ALL),
        FRAME.to_csv(index=False, sep="\t", quoting=csv.QUOTE_ALL),
        FRAME.iloc[:, ::-1].to_csv(index=False, header=False, sep="\t"),
        FRAME.assign(stars=[1, 5, 2, 2, 3, 3], sender="me").to_csv(index=False),
        FRAME.replace(" you ", "\nyou\n\n", regex=True).to_csv(index=False, sep="\t"),
        "\ufeff" + CSV.replace("\n", "\r\n"),
        "Messages of 2024\n\n" + CSV,
        "sep=;\n" + FRAME.to_csv(index=False, sep=";"),
        CSV.replace("\n", ",,\n,,,\n"),
        lines("{}\t{}"),
        lines(" {} \t {} "),
        "label,text\n" + lines("{},{}"),
    ],
)
def test_tables_of_texts_as_people_save_them(read, content):
    counts = read(content)
    assert_texts(counts)
    assert counts.labels.tolist() == ["ham", "spam", "ham", None, "spam", "ham"]
    assert read(content, missing_label="").labels.tolist() == LABELS


def test_stray_quotes_join_no_rows(read):
    texts = ['"Come home soon please', "it is six feet tall", 'he said"', '"ok" then', "no", "ye"]
    for count in 6, 3:
        assert_texts(read("".join(lines("{}\t{}", texts).splitlines(True)[:count])), texts[:count])
    assert_texts(read("\n".join(texts)), texts)
    with pytest.raises(ValueError, match=r"Lines 1 to 3 could be one row.*Set quote"):
        read("\n".join(texts[:3]))
    with pytest.raises(ValueError, match=r"Line 1 has a quote .* set quote to ''"):
        read(lines("{},{}", texts[3:] * 2))
    with pytest.raises(ValueError, match="quote"):
        read(lines("{},{}", texts))
    assert_texts(read(lines("{},{}", texts), quote=""), texts)


@pytest.mark.parametrize(
    "content",
    [
        "\n".join(TEXTS),
        FRAME[["text"]].to_csv(index=False),
        FRAME[["text"]].to_csv(index_label="id"),
    ],
)
def test_texts_without_labels(read, content):
    counts = read(content)
    assert_texts(counts)
    assert counts.labels is None


def test_numeric_labels_and_empty_or_vast_texts(read):
    limit = csv.field_size_limit()
    counts = read(f'"{"many words " * 50_000}",1\n,0\n"no more than a few words",1\n')
    assert counts.labels.tolist() == [1, 0, 1]
    assert counts.matrix.sum(1).tolist() == [100_000, 0, 5]
    assert csv.field_size_limit() == limit


def test_a_first_row_that_could_be_data_is_kept(read):
    counts = read("greeting,hello there\nfarewell,see you later\nthanks,many thanks indeed\n")
    assert counts.labels.tolist() == ["greeting", "farewell", "thanks"]


def test_options_settle_what_is_ambiguous(read):
    two = FRAME.rename(columns={"text": "question"}).assign(answer=TEXTS[::-1]).to_csv(index=False)
    with pytest.raises(ValueError, match=r"'question' or 'answer'\. Set text_column"):
        read(two)
    assert_texts(read(two, text_column="answer"), TEXTS[::-1])
    assert_texts(read(two, text_column=["question", "answer"]), FRAME.text + " " + TEXTS[::-1])

    survey = FRAME.rename(columns={"text": "notes"}).assign(oak=2, elm=3).to_csv(index=False)
    with pytest.raises(ValueError, match="both prose and numbers"):
        read(survey)
    assert read(survey, text_column="").column_names.tolist() == ["oak", "elm"]

    tagged = FRAME.rename(columns={"label": "kind"}).assign(sender="me").to_csv(index=False)
    with pytest.raises(ValueError, match=r"'kind' or 'sender'\. Set label_column"):
        read(tagged)
    assert read(tagged, label_column="kind").row_data["sender"].tolist() == ["me"] * 6


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (CSV + "a line without any label\n", {}, "Line 8 has 1 cells"),
        (lines("{}\t{}") + "ham\tone\ttab too many\n", {}, "Line 7 has 3 cells"),
        (CSV, {"text_column": "TEXT"}, "Did you mean 'text'"),
        (CSV, {"text_column": "body"}, "text_column is 'body', but the columns begin"),
    ],
)
def test_errors_name_the_line_or_the_option(read, content, options, message):
    with pytest.raises(ValueError, match=message):
        read(content, **options)


@pytest.fixture
def folder(tmp_path):
    for number, (label, text) in enumerate(zip(LABELS, TEXTS, strict=True)):
        (tmp_path / label).mkdir(exist_ok=True)
        (tmp_path / label / f"{number}.txt").write_text(text, "utf-8")
    return tmp_path


def test_a_folder_for_each_class(folder):
    (folder / "ham" / ".DS_Store").write_bytes(b"\0\xff")
    (folder / "ham" / "Thumbs.db").write_bytes(b"\0\xff")
    (folder / ".git").mkdir()
    (folder / "README").write_text("About these messages")
    (folder / "spam" / "empty").touch()
    counts = jc.read_counts(folder)
    assert_texts(counts, [*(TEXTS[i] for i in (3, 0, 2, 5, 1, 4)), ""])
    assert counts.labels.tolist() == ["NA", *["ham"] * 3, *["spam"] * 3]
    assert counts.row_names[:2].tolist() == ["NA/3.txt", "ham/0.txt"]
    flat = jc.read_counts(folder / "ham")
    assert (flat.labels, flat.row_names.tolist()) == (None, ["0.txt", "2.txt", "5.txt"])


def test_folders_that_cannot_be_read(folder):
    (folder / "ham" / "0.txt").write_text(TEXTS[0], "cp1252")
    with pytest.raises(ValueError, match=r"0\.txt: Not text in utf-8"):
        jc.read_counts(folder)
    assert "café" in jc.read_counts(folder, encoding="cp1252").column_names
    (folder / "NA" / "matrix.mtx.gz").touch()
    with pytest.raises(ValueError, match="one document in plain text"):
        jc.read_counts(folder)
    (folder / "NA" / "deeper").mkdir()
    with pytest.raises(ValueError, match="'deeper' is a folder"):
        jc.read_counts(folder)
    with pytest.raises(ValueError, match="no files in it"):
        jc.read_counts(folder / "NA" / "deeper")


def test_a_padded_title_above_a_table_without_a_header(tmp_path):
    (tmp_path / "x.tsv").write_text("Messages, 2024\t\n\t\n" + 2 * lines("{}\t{}"), "utf-8")
    assert_texts(jc.read_counts(tmp_path / "x.tsv"), 2 * TEXTS)


def test_labels_that_look_alike(tmp_path):
    path = tmp_path / "x.csv"
    path.write_text("label,text\ncaf\u00e9,one two\ncafe\u0301,two three\n", "utf-8")
    assert jc.read_counts(path).labels.tolist() == ["café", "café"]
    path.write_text("label,text\nham,one two\nHam.,two three\n")
    with pytest.raises(ValueError, match=r"'ham' and 'Ham\.' look alike\. Set ignore_case"):
        jc.read_counts(path)
    assert jc.read_counts(path, ignore_case=True).labels.tolist() == ["ham", "ham"]
    assert jc.read_counts(path, ignore_case=False).labels.tolist() == ["ham", "Ham."]


@pytest.mark.parametrize("header", ["Sentiment,What did you think", "0,1"])
def test_a_header_of_unknown_words_is_not_a_row(tmp_path, header):
    (tmp_path / "x.csv").write_text(f"{header}\n" + 5 * CSV.partition("\n")[2], "utf-8")
    assert_texts(jc.read_counts(tmp_path / "x.csv"), 5 * TEXTS)


def test_a_last_text_that_always_holds_the_delimiter_makes_no_row_names(tmp_path):
    texts = [f"well, number {i} is here" for i in range(6)]
    (tmp_path / "x.csv").write_text("label,text\n" + lines("{},{}", texts))
    assert_texts(jc.read_counts(tmp_path / "x.csv"), texts)


def test_long_lines_of_prose_are_not_cut_at_their_commas(read):
    texts = [f"Letter number {i} begins" + ", and goes on" * (i + 1) + ", 1993" for i in range(12)]
    assert_texts(read("\n".join(texts)), texts)


@pytest.mark.parametrize(
    "texts",
    [
        ["FreeMsg, are you there now", "Ok, see you at home", "Sorry, I will call later"],
        ["Sorry, I will call you later"],
        ["Hi, are you there now", "Hi, see you at home", "Hi, I will call later"],
        ["Well; are you there now", "Oh dear; see you at home"],
    ],
)
def test_no_first_word_of_a_sentence_passes_for_a_label(read, texts):
    content = "\n".join(texts)
    with pytest.raises(ValueError, match="Each line could be one text"):
        read(content)
    assert_texts(read(content, delimiter=""), texts)


def test_typed_labels_are_read_if_they_repeat_or_the_user_says_so(read, tmp_path):
    content = "ham, are you there now\nspam, win a free phone\n"
    (tmp_path / "x.csv").write_text(content)
    for counts in (
        read(content * 5),
        read(content, delimiter=","),
        jc.read_counts(tmp_path / "x.csv"),
    ):
        assert counts.labels[:2].tolist() == ["ham", "spam"]
        assert_texts(counts[:2], ["are you there now", "win a free phone"])
