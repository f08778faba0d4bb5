"""From a path to `Counts`."""

import bz2
import csv
import gzip
import lzma
import re
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from jaxcount.counts.table import Counts
from jaxcount.io.sparse_text import read_matrix_market, read_svmlight
from jaxcount.io.tables import Table, as_labels, read_table
from jaxcount.options import choose

_OPENERS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_SUFFIXES = {
    **dict.fromkeys((".svmlight", ".svm", ".libsvm"), "svmlight"),
    **dict.fromkeys((".mtx", ".mm"), "matrix-market"),
    **dict.fromkeys((".csv", ".tsv"), "table"),
}
_READERS: dict[str, Callable[..., Table]] = {
    "svmlight": lambda text, **_: Table(read_svmlight(text), []),
    "matrix-market": lambda text, **_: Table(read_matrix_market(text), []),
    "table": read_table,
}
_SVMLIGHT_LINE = re.compile(r"^[ \t]*[-+\d.]+[ \t]+(qid|\d+):\d", re.MULTILINE)
_SNIFFED_CHARACTERS = 2**16


def read_counts(
    path: str | PathLike[str],
    *,
    format: str | None = None,
    labels: str | PathLike[str] | None = None,
    label_column: str | None = None,
    name_column: str | None = None,
    header: bool | None = None,
    delimiter: str | None = None,
    encoding: str = "utf-8-sig",
) -> Counts:
    """Read samples × features from svmlight, Matrix Market or a delimited table.

    A file that ends in ``.gz``, ``.bz2`` or ``.xz`` is decompressed. In the first two formats a
    column's name is its index as written, so files of different widths line up.

    Args:
        path: the file.
        format: ``"svmlight"``, ``"matrix-market"`` or ``"table"``. By default the suffix or,
            failing that, the first lines decide.
        labels: a second file, with one label a line.
        label_column: the header of a table's labels, or ``""`` if it has none.
        name_column: the header of a table's row names, or ``""`` if it has none.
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
        label_column=label_column,
        name_column=name_column,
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
    **table_options: Any,
) -> Table:
    if len(table_options["delimiter"] or "") > 1:
        raise ValueError(f"delimiter must be one character, not {table_options['delimiter']!r}.")
    with _text_of(Path(path), encoding) as text:
        format = format or _format_of(Path(path), text)
        given = [name for name, value in table_options.items() if value is not None]
        if given and format != "table" and format in _READERS:
            raise ValueError(f"{given[0]} is for tables, and this file is read as {format}.")
        counts, notes = choose("format", format, _READERS)(text, **table_options)
    if labels is not None:
        with _text_of(Path(labels), encoding) as text:
            lines = np.array([line.strip() for line in text.strip().split("\n")], object)
            counts = Counts(
                counts.matrix,
                row_names=counts.row_names,
                column_names=counts.column_names,
                labels=as_labels(lines),
                row_data=counts.row_data,
            )
    return Table(counts, notes)


@contextmanager
def _text_of(path: Path, encoding: str) -> Iterator[str]:
    """The file's text. Whatever goes wrong with it, the error names the file."""
    try:
        with _OPENERS.get(path.suffix.lower(), open)(path, "rt", encoding=encoding) as file:
            text = file.read()
        if not text.strip():
            raise ValueError("The file is empty.")
        if "\0" in text:
            raise UnicodeError("it holds NUL bytes")
        yield text
    except UnicodeError as error:
        raise ValueError(
            f"{path}: Not text in {encoding} ({error}). Set encoding, such as cp1252 or utf-16."
        ) from None
    except (EOFError, gzip.BadGzipFile, lzma.LZMAError, zlib.error) as error:
        raise ValueError(
            f"{path}: The compressed data is damaged or cut short ({error})."
        ) from None
    except (ValueError, OverflowError, LookupError, csv.Error) as error:
        raise ValueError(f"{path}: {error}") from None


def _format_of(path: Path, text: str) -> str:
    name = Path(path.stem) if path.suffix.lower() in _OPENERS else path
    if name.suffix.lower() in _SUFFIXES:
        return _SUFFIXES[name.suffix.lower()]
    head = text[:_SNIFFED_CHARACTERS]
    if head.lstrip().lower().startswith("%%matrixmarket"):
        return "matrix-market"
    return "svmlight" if _SVMLIGHT_LINE.search(head) else "table"
