"""What second files add: the names of columns, labels, and other data about the samples."""

import re
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse

from jaxcount.counts.table import Counts
from jaxcount.io.containers import parquet_frame, sheet_of
from jaxcount.io.delimited import without_hint
from jaxcount.io.files import naming, suffix_of, text_of
from jaxcount.io.formats import FORMATS
from jaxcount.io.grid import Grid
from jaxcount.io.headers import LABEL_HEADER, find_column
from jaxcount.io.labels import as_labels
from jaxcount.io.matrices import made_unique
from jaxcount.io.options import Options, Table
from jaxcount.io.splitting import split

_LIKE_NO_LABEL = re.compile(r"na|nan|n/a|none|null|\?|-|missing", re.I)


def _lines(text: str) -> np.ndarray:
    return np.array([line.strip() for line in text.strip().split("\n")], object)


def _metadata_grid(path: Path, encoding: str) -> Grid:
    if suffix_of(path) in FORMATS["parquet"].suffixes:
        return Grid.of(parquet_frame(path))
    if suffix_of(path) in FORMATS["excel"].suffixes:
        return split(sheet_of(path, None)[1], ",", True)
    with text_of(path, encoding) as text:
        text, options = without_hint(text, Options())
        return split(text, options.delimiter, True)


def _joined(grid: Grid, counts: Counts) -> tuple[pd.DataFrame, list[str]]:
    """A line for each row, by the column that holds the most of their names."""
    places = range(len(grid.headers))
    about = pd.DataFrame({place: grid.column(place) for place in places})
    if counts.row_names is None:
        if len(grid) != len(counts):
            raise ValueError(
                f"The {len(counts):,} samples have no names, so its lines go by position, but it "
                f"has {len(grid):,} below its header."
            )
        return about.set_axis(grid.headers, axis=1), ["metadata joined by position"]
    names, keys = counts.row_names.astype(str), [pd.Index(grid.cells(place)) for place in places]
    key = int(np.argmax([names.isin(cells).sum() for cells in keys]))
    if not (found := names.isin(keys[key])).any():
        raise ValueError(f"No column holds the names of the samples, such as {names[0]!r}.")
    if grid.headers[key] in names[~found]:
        raise ValueError(f"Its first line is about the sample {grid.headers[key]!r}. Add a header.")
    about = about.set_axis(keys[key])[keys[key].isin(names)].drop(columns=key)
    if not about.index.is_unique:
        raise ValueError(
            f"It has more than one line for {about.index[about.index.duplicated()][0]!r}."
        )
    notes = [f"metadata joined by column {grid.headers[key]!r}"]
    if not found.all():
        notes.append(f"none for {(~found).sum():,} rows, such as {names[~found][0]!r}")
    about = about.reindex(names).set_axis(counts.row_names)
    return about.set_axis([grid.headers[place] for place in about.columns], axis=1), notes


class Sidecars:
    """Each file is read once, however many batches it serves."""

    def __init__(self, options: Options) -> None:
        if options.labels is not None and options.label_column and options.metadata is None:
            options = replace(options, metadata=options.labels, labels=None)
        self.options = options

    @cached_property
    def _metadata(self) -> Grid | None:
        if self.options.metadata is None:
            return None
        with naming(path := Path(self.options.metadata)):
            return _metadata_grid(path, self.options.encoding)

    @cached_property
    def _words(self) -> tuple[pd.Index, list[str]]:
        with text_of(Path(self.options.vocabulary_file or ""), self.options.encoding) as text:
            if ((words := _lines(text)) == "").any():
                raise ValueError(
                    f"There is an empty line after {words[(words == '').argmax() - 1]!r}."
                )
        return made_unique(words)

    @property
    def for_reader(self) -> Options:
        """If there is metadata, a ``label_column`` is meant for that."""
        elsewhere = self.options.metadata is not None and self.options.label_column
        return replace(self.options, label_column=None) if elsewhere else self.options

    def add_to(self, table: Table, format: str) -> Table:
        counts, notes, options = table.counts, list(table.notes), self.options
        if options.vocabulary_file is not None and FORMATS[format].takes("vocabulary_file"):
            words, renamed = self._words
            with naming(Path(options.vocabulary_file)):
                counts = _with_words(counts, words, format, options.index_base)
                notes = notes + renamed
        label = (
            None
            if FORMATS[format].takes("text_column") and self.for_reader.label_column
            else options.label_column
        )
        if self._metadata is not None:
            with naming(Path(options.metadata or "")):
                about, joined = _joined(self._metadata, counts)
            if label is None and counts.labels is None:
                label = (
                    about.columns[0]
                    if about.shape[1] == 1
                    else next(filter(LABEL_HEADER.fullmatch, about), None)
                )
            if counts.row_data is not None:
                own = counts.row_data.drop(columns=about.columns, errors="ignore")
                about = pd.concat([own, about], axis=1)
            counts, notes = replace(counts, row_data=about), notes + joined
        if label:
            if counts.row_data is None:
                raise ValueError(
                    f"label_column is {label!r}, but this file says nothing about its samples. Set "
                    "metadata to a table that does."
                )
            column = counts.row_data.iloc[
                :, find_column(counts.row_data.columns.tolist(), label, "label_column")
            ]
            counts = replace(counts, labels=as_labels(column))
            notes = [*notes, f"labels in column {label!r}"]
        if options.labels is not None:
            with text_of(Path(options.labels), options.encoding) as text:
                counts = replace(counts, labels=as_labels(_lines(text)))
        counts, missing = _without_missing(counts, options.missing_label)
        return table._replace(counts=counts, notes=notes + missing)


def _without_missing(counts: Counts, missing: str | None) -> tuple[Counts, list[str]]:
    if counts.labels is None:
        return counts, []
    if missing is not None:
        kept = [None if str(label) == missing else label for label in counts.labels.tolist()]
        return replace(counts, labels=as_labels(kept)), []
    return counts, [
        f"{(counts.labels == label).sum():,} rows have the label {label!r}, which is a class "
        "unless you set missing_label"
        for label in pd.unique(counts.labels)
        if isinstance(label, str) and _LIKE_NO_LABEL.fullmatch(label)
    ]


def _with_words(counts: Counts, words: pd.Index, format: str, base: int | None) -> Counts:
    matrix = counts.matrix
    if format == "svmlight" and base is None:
        proofs = [(matrix.indices == 0).any(), matrix.shape[1] > len(words)]
        if not any(proofs):
            raise ValueError(
                "Its first word could have the index 0 or 1. Set index_base to say which."
            )
        base = proofs.index(True)
    # A file of pairs does not state its width.
    base, stated = base or 0, format not in ("svmlight", "lda-c")
    if (matrix.indices < base).any():
        raise ValueError("index_base is 1, but the index 0 occurs.")
    if matrix.shape[1] - base > len(words) or (stated and matrix.shape[1] != len(words)):
        raise ValueError(
            f"It names {len(words):,} columns, but the matrix has {matrix.shape[1] - base:,}."
        )
    matrix = sparse.csr_array(
        (matrix.data, matrix.indices - base, matrix.indptr), (len(counts), len(words))
    )
    return replace(counts, matrix=matrix, column_names=words)
