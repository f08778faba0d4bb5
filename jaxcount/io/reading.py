"""From a path to `Counts`."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from jaxcount.counts.table import Counts
from jaxcount.io.files import suffix_of, text_of
from jaxcount.io.folders import read_folder
from jaxcount.io.roles import following
from jaxcount.io.sparse_text import read_matrix_market, read_svmlight
from jaxcount.io.tables import Roles, Table, as_labels, read_table
from jaxcount.io.text_tables import read_text_table
from jaxcount.options import choose


def _read_any_table(text: str, *, like: Roles | None, **options: Any) -> Table:
    if hint := re.match(r"sep=(.)\n", text):  # written for Excel
        text, options["delimiter"] = text[hint.end() - 1 :], options["delimiter"] or hint[1]
    options = options if like is None else following(like, text, options)
    text_column = options.pop("text_column")
    return read_text_table(text, text_column=text_column, **options) or read_table(text, **options)


_SUFFIXES = {
    **dict.fromkeys((".svmlight", ".svm", ".libsvm"), "svmlight"),
    **dict.fromkeys((".mtx", ".mm"), "matrix-market"),
    **dict.fromkeys((".csv", ".tsv"), "table"),
}
_READERS: dict[str, Callable[..., Table]] = {
    "svmlight": lambda text, **_: Table(read_svmlight(text), []),
    "matrix-market": lambda text, **_: Table(read_matrix_market(text), []),
    "table": _read_any_table,
}
_SVMLIGHT_LINE = re.compile(r"^[ \t]*[-+\d.]+[ \t]+(qid|\d+):\d", re.MULTILINE)
_SNIFFED_CHARACTERS = 2**16


def read_counts(
    path: str | PathLike[str],
    *,
    format: str | None = None,
    labels: str | PathLike[str] | None = None,
    vocabulary_file: str | PathLike[str] | None = None,
    label_column: str | None = None,
    name_column: str | None = None,
    text_column: str | Sequence[str] | None = None,
    header: bool | None = None,
    delimiter: str | None = None,
    encoding: str = "utf-8-sig",
) -> Counts:
    """Read samples × features from svmlight, Matrix Market, a table or a folder of texts.

    A file that ends in ``.gz``, ``.bz2`` or ``.xz`` is decompressed. In the first two formats a
    column's name is its index as written, so files of different widths line up. Texts are
    counted by a default `TextCounter`.

    Args:
        path: a file, or a folder with a folder of texts for each class.
        format: ``"svmlight"``, ``"matrix-market"`` or ``"table"``. By default the suffix or,
            failing that, the first lines decide.
        labels: a second file, with one label a line.
        vocabulary_file: for Matrix Market, a second file with the name of one column a line.
        label_column: the header of a table's labels, or ``""`` if it has none.
        name_column: the header of a table's row names, or ``""`` if it has none.
        text_column: the header of a table's texts, or several, or ``""`` if it holds counts.
        header: whether a table's first row names its columns.
        delimiter: the character between a table's cells.
        encoding: that of the text.

    Raises:
        ValueError: naming the file and the place, if it is ambiguous or does not hold counts.
    """
    return read_with_notes(
        path,
        format=format,
        labels=labels,
        vocabulary_file=vocabulary_file,
        label_column=label_column,
        name_column=name_column,
        text_column=text_column,
        header=header,
        delimiter=delimiter,
        encoding=encoding,
    ).counts


def read_with_notes(
    path: str | PathLike[str],
    *,
    format: str | None,
    labels: str | PathLike[str] | None,
    encoding: str,
    vocabulary_file: str | PathLike[str] | None = None,
    like: Roles | None = None,
    **table_options: Any,
) -> Table:
    if table_options["delimiter"] == r"\t":  # as a shell passes it
        table_options["delimiter"] = "\t"
    if len(table_options["delimiter"] or "") > 1:
        raise ValueError(f"delimiter must be one character, not {table_options['delimiter']!r}.")
    path, given = Path(path), [name for name, value in table_options.items() if value is not None]
    if path.is_dir():
        # A command gives the same options for both its inputs, of which one may be a table.
        counts, notes, roles = read_folder(path, encoding)
    else:
        with text_of(path, encoding) as text:
            format = format or _format_of(path, text)
            if given and format != "table" and format in _READERS:
                raise ValueError(f"{given[0]} is for tables, and this file is read as {format}.")
            reader = choose("format", format, _READERS)
            counts, notes, roles = reader(text, like=like, **table_options)
    if labels is not None:
        with text_of(Path(labels), encoding) as text:
            counts = replace(counts, labels=as_labels(_lines(text)))
    if vocabulary_file is not None:
        if path.is_dir() or format != "matrix-market":
            raise ValueError(f"A vocabulary file is for Matrix Market, which {path} is not.")
        with text_of(Path(vocabulary_file), encoding) as text:
            counts = replace(counts, column_names=_words(text, counts.shape[1]))
    return Table(counts, notes, roles)


def _lines(text: str) -> np.ndarray:
    return np.array([line.strip() for line in text.strip().split("\n")], object)


def _words(text: str, num_columns: int) -> pd.Index:
    words = _lines(text)
    if (words == "").any():
        raise ValueError(f"There is an empty line after {words[(words == '').argmax() - 1]!r}.")
    if len(words) != num_columns:
        raise ValueError(f"It names {len(words):,} columns, but the matrix has {num_columns:,}.")
    return pd.Index(words.tolist())


def _format_of(path: Path, text: str) -> str:
    if suffix_of(path) in _SUFFIXES:
        return _SUFFIXES[suffix_of(path)]
    head = text[:_SNIFFED_CHARACTERS]
    if head.lstrip().lower().startswith("%%matrixmarket"):
        return "matrix-market"
    return "svmlight" if _SVMLIGHT_LINE.search(head) else "table"
