"""Whatever is written reads back, whole or in batches, and whatever is mangled gets a message."""

import csv
import json
from io import StringIO

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

import jaxcount as jc
from jaxcount.io.tables import grid

MATRICES = arrays(
    np.int64,
    array_shapes(min_dims=2, max_dims=2, min_side=2, max_side=6),
    elements=st.just(0) | st.integers(1, 99) | st.integers(0, 10**12),
)
WORDS = st.sampled_from(["NA", "null", "nan", "True", "=1+1"]) | st.text(
    'aé東 ,;"#', min_size=1, max_size=5
).map("w{}w".format)


def as_csv(rows, **options):
    buffer = StringIO()
    csv.writer(buffer, **options).writerows(rows)
    return buffer.getvalue()


def entries(matrix, first):
    return [(i + first, j + first, x) for (i, j), x in np.ndenumerate(matrix)]


def lines(rows):
    return "".join(" ".join(map(str, row)) + "\n" for row in rows)


def pairs(row):
    return [f"{j}:{x}" for j, x in enumerate(row)]


WRITERS = {
    "lda-c": lambda m: lines([len(row), *pairs(row)[::-1]] for row in m),
    "svmlight": lambda m: lines([1, *pairs(row)] for row in m),
    "uci": lambda m: lines([[m.shape[0]], [m.shape[1]], [m.size], *entries(m, 1)]),
    "matrix-market": lambda m: lines(
        [["%%MatrixMarket matrix coordinate integer general"], [*m.shape, m.size], *entries(m, 1)]
    ),
    "long": lambda m: as_csv([("sample", "word", "count"), *entries(m, 7)]),
    "wide": lambda m: as_csv([["label", *"abcdef"[: m.shape[1]]], *(["x", *row] for row in m)]),
}


@given(MATRICES, st.sampled_from(sorted(WRITERS)), st.sampled_from(["\n", "\r\n", " \n\n"]))
def test_counts_read_back(read, matrix, kind, ending):
    text = WRITERS[kind](matrix).replace("\r", "").replace("\n", ending)
    assert read(text).matrix.toarray().tolist() == matrix.tolist()


@given(
    st.data(),
    MATRICES,
    st.sampled_from(",;\t|"),
    st.sampled_from(["{}", "{}.0", " {} ", "{:.18e}"]),
    st.booleans(),
)
def test_names_read_back(read, data, matrix, delimiter, spelling, quoted):
    rows, columns = (
        data.draw(st.lists(WORDS, min_size=n, max_size=n, unique=True)) for n in matrix.shape
    )
    cells = [
        [name, *map(spelling.format, row)] for name, row in zip(rows, matrix.tolist(), strict=True)
    ]
    text = as_csv([["id", *columns], *cells], delimiter=delimiter, quoting=csv.QUOTE_ALL * quoted)
    counts = read(text, delimiter=delimiter)
    assert counts.matrix.toarray().tolist() == matrix.tolist()
    assert (counts.row_names.tolist(), counts.column_names.tolist()) == (rows, columns)


@given(
    st.data(), MATRICES, st.sampled_from(sorted(WRITERS)), st.text('019 \n,:.-e"x%\t', max_size=4)
)
def test_a_mangled_file_is_read_or_named(read, data, matrix, kind, junk):
    text = WRITERS[kind](matrix % 100)
    start = data.draw(st.integers(0, len(text)))
    try:
        outcome = read(text[:start] + junk + text[start + data.draw(st.integers(0, 4)) :])
    except ValueError as error:
        outcome = str(error)
    assert isinstance(outcome, jc.Counts) or "counts.txt: " in outcome


def cells_of(parts):
    """Each row's label and named counts."""
    return [
        (label, {part.column_names[j]: x for j, x in zip(row.indices, row.data, strict=True)})
        for part in parts
        for label, row in zip(
            part.labels, (part.matrix[[i]] for i in range(len(part))), strict=True
        )
    ]


TEXTS = st.lists(
    st.lists(st.sampled_from(["oak", "elm ", ", ", '"', "\n", " ash"]), max_size=6).map("".join),
    min_size=1,
    max_size=12,
)


@given(TEXTS, st.sampled_from(["csv", "jsonl"]), st.integers(1, 5))
def test_batches_of_texts_add_up_to_the_file(tmp_path, monkeypatch, texts, kind, size):
    monkeypatch.setattr(grid, "_SAMPLE_ROWS", (3, 3))
    rows = [("yes", "an old oak"), ("no", "a new elm"), *(("yes", x) for x in texts)]
    path = tmp_path / f"a.{kind}"
    objects = "".join(json.dumps({"label": label, "text": text}) + "\n" for label, text in rows)
    path.write_bytes((as_csv([("label", "text"), *rows]) if kind == "csv" else objects).encode())
    expected = jc.TextCounter().transform([text for _, text in rows])
    expected = jc.Counts(
        expected.matrix, column_names=expected.column_names, labels=[x for x, _ in rows]
    )
    parts = list(jc.read_batches(path, batch_size=size))
    assert max(map(len, parts)) <= size
    assert cells_of(parts) == cells_of([jc.read_counts(path)]) == cells_of([expected])


@pytest.mark.parametrize(("kind", "line"), [("svmlight", 901), ("wide", 902)])
def test_batches_come_before_a_late_error_which_has_its_true_line(tmp_path, kind, line):
    matrix = np.random.default_rng(0).poisson(1, (1000, 4)).astype(object)
    matrix[900, 1] = 0.5
    (tmp_path / "a").write_text(WRITERS[kind](matrix), newline="")
    parts = []
    with pytest.raises(ValueError, match=f"fractional.* line {line},"):
        parts.extend(jc.read_batches(tmp_path / "a", batch_size=100))
    found = np.vstack([part.matrix.toarray() for part in parts])
    assert len(found) > 800
    assert found.tolist() == matrix[: len(found)].tolist()


def test_a_row_far_below_the_header_is_held_to_it(read):
    text = pd.DataFrame(np.eye(4, dtype=int).repeat(2000, 0), columns=list("abcd")).to_csv(
        index=False
    )
    assert read(text + ",,,\n1,0,0,0,,\n").shape == (8001, 4)
    for row, cells in ("1,0,0", 3), ("1,0,0,0,2", 5):
        with pytest.raises(ValueError, match=f"Line 8002 has {cells} cells"):
            read(text + row)
