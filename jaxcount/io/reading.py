"""From a path to `Counts`, whole or in batches. Both take the same way."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from jaxcount.arguments import whole_number
from jaxcount.counts.missing import is_missing_word
from jaxcount.counts.table import Counts
from jaxcount.estimators.text import TextCounter
from jaxcount.io.files import opened
from jaxcount.io.formats import FORMATS, format_of
from jaxcount.io.lists import VocabularyFile, with_labels
from jaxcount.io.matrices import own_labels
from jaxcount.io.metadata import with_metadata, with_taxonomy
from jaxcount.io.read_options import FilePath, Options, Plan, ReadResult
from jaxcount.io.summaries import Summaries

BATCH_SIZE = 8192


def read_counts(
    path: FilePath,
    *,
    format: str | None = None,
    transpose: bool | None = None,
    labels: FilePath | None = None,
    metadata: FilePath | None = None,
    taxonomy: FilePath | None = None,
    label_column: str | None = None,
    missing_label: str | None = None,
    ignore_case: bool | None = None,
    vocabulary_file: FilePath | None = None,
    index_base: int | None = None,
    name_column: str | None = None,
    text_column: str | Sequence[str] | None = None,
    feature_column: str | None = None,
    count_column: str | None = None,
    metadata_column: str | Sequence[str] | None = None,
    header: bool | None = None,
    delimiter: str | None = None,
    quote: str | None = None,
    blanks_as_zero: bool = False,
    round_counts: bool = False,
    encoding: str = "utf-8-sig",
    sheet: str | None = None,
    variable: str | None = None,
    layer: str | None = None,
    feature_type: str | None = None,
    counter: TextCounter | None = None,
) -> Counts:
    """Read samples × features from a file, a folder or a pipe.

    A file that ends in ``.gz``, ``.bz2`` or ``.xz`` is decompressed, and a zip archive of one file
    is unpacked. Where a format has no names, a column's name is its index as written, so files of
    different widths line up. The result's ``notes`` say how the file was understood.

    Args:
        path: a file, ``"-"`` for standard input, a 10x folder, or a folder of texts, with a folder
            for each class.
        format: ``"table"``, ``"excel"``, ``"parquet"``, ``"json-lines"``, ``"json"``, ``"folder"``,
            ``"svmlight"``, ``"lda-c"``, ``"matrix-market"``, ``"uci"``, ``"npz"``, ``"npy"``,
            ``"mat"``, ``"10x"``, ``"h5ad"``, ``"zarr"``, ``"loom"`` or ``"biom"``. By default the
            suffix or the start decides.
        transpose: whether the stored rows are features. 10x, BIOM and OTU tables need none.
        labels: a second file, with one label a line.
        metadata: a table about the samples, joined by their names. It becomes ``row_data``.
        taxonomy: a table about the features, joined by their names. It becomes ``column_data``.
        label_column: the header of the labels, in the file or its metadata, or ``""`` for none.
        missing_label: the one word that means no label, or ``""`` for none. By default, ``NA`` and
            its usual variants do. An empty cell always does.
        ignore_case: whether labels, or the names in a long table, are read in lower case and
            without a final full stop. By default, two that differ only so are refused.
        vocabulary_file: a second file, with the name of one column a line.
        index_base: for svmlight, the index of the vocabulary's first line: 0 or 1.
        name_column: the header of a table's row names, or ``""`` if it has none.
        text_column: the header of a table's texts, or several, or ``""`` if it holds counts.
        feature_column: the header of a long table's features.
        count_column: the header of a long table's counts, or ``""`` if the table is wide.
        metadata_column: the header of numbers that are not counts, or several. ``""`` says that all
            other numbers are counts.
        header: whether a table's first row names its columns.
        delimiter: the character between a table's cells.
        quote: the character that encloses a quoted cell, or ``""`` for none. By default it is
            ``"``.
        blanks_as_zero: whether an empty cell among a table's counts means 0.
        round_counts: whether to round estimated counts, such as salmon's, to whole numbers.
        encoding: that of any text.
        sheet: the name of a workbook's sheet.
        variable: the array in a ``.mat`` or ``.npz`` file, or the genome of 10x data.
        layer: of an annotated matrix: ``"X"``, ``"raw"`` or the name of another.
        feature_type: the only one to read, or ``""`` for all. By default, any genes are read alone.
        counter: what counts the tokens of texts. By default, ``TextCounter()``.

    Raises:
        ValueError: naming the file and the place, if it is ambiguous or does not hold counts.
    """
    options = {name: value for name, value in locals().items() if name != "path"}
    return _noted(read_table(Path(path), Options(**options)))


def read_batches(
    path: FilePath, *, batch_size: int = BATCH_SIZE, **options: Any
) -> Iterator[Counts]:
    """The rows of a file in order, as `Counts` of at most ``batch_size`` rows.

    svmlight, LDA-C, JSON Lines, delimited text with a line for each sample, folders of texts and
    annotated matrices need memory for only a batch. Other formats are read whole. The columns of
    batches may differ, and models match them by name.

    Args:
        path: a file, a folder, or ``"-"`` for standard input.
        batch_size: the most rows in a batch.
        **options: those of `read_counts`, except ``labels``, ``metadata`` and ``taxonomy``.
    """
    size = whole_number("batch_size", batch_size, minimum=1)
    return (_noted(table) for table in read_tables(Path(path), Options(**options), Plan(size)))


def _noted(table: ReadResult) -> Counts:
    vars(table.counts)["notes"] = tuple(table.notes)
    return table.counts


def read_table(path: Path, options: Options, earlier: ReadResult | None = None) -> ReadResult:
    """Read a whole file, with the notes on how it was read.

    ``earlier`` is another file that was read with the same options, and may have more labels.
    """
    if options.labels is not None and options.label_column and options.metadata is None:
        raise ValueError(
            "labels is a file with one label a line, so label_column does not apply to it. Give a "
            "table about the samples as metadata."
        )
    (table,) = read_tables(path, options, Plan(earlier=earlier))
    return table


def read_tables(
    path: Path, options: Options, plan: Plan, share: slice | None = None
) -> Iterator[ReadResult]:
    """Read a file in batches.

    With a ``share``, only those parts are parsed, and each is one table of any size.
    """
    if plan.size and {"labels", "metadata", "taxonomy"} & set(options.given):
        raise ValueError("A file in batches takes no second file of labels, metadata or taxonomy.")
    with opened(path) as source:
        name = format_of(source, options)
        format = FORMATS[name]
        own = options
        vocabulary = None
        # A command gives the same options for both its inputs, of which only one may be a table.
        if plan.earlier is None and name != "folder":
            _refuse_unused(options, name)
        if options.metadata is not None:
            own = replace(options, label_column=options.label_column and None)
        parts_plan = plan
        if options.vocabulary_file is not None and format.takes("vocabulary_file"):
            vocabulary = VocabularyFile(Path(options.vocabulary_file), name, options)
        if plan.size and vocabulary and vocabulary.needs_all_rows:
            if source.rewinds:
                ahead = (part() for part in format.parts(source, own, Plan(BATCH_SIZE)))
                vocabulary.settle(table.counts.matrix for table in ahead if table)
            else:  # A pipe's first batch has to decide.
                parts_plan = plan._replace(size=max(plan.size, BATCH_SIZE))

        summaries: Summaries | None = None

        def completed(table: ReadResult) -> ReadResult:
            nonlocal summaries
            table = vocabulary.name_columns(table) if vocabulary else table
            if name != "folder" and not (table.schema and table.schema.texts):
                summaries = summaries or Summaries(table.counts)
                counts = summaries.left_out(table.counts)
                table = table._replace(counts=counts, notes=table.notes + summaries.notes)
            return _with_notes(_with_second_files(table, name, options), name, options)

        parts = format.parts(source, own, parts_plan)
        is_empty = True
        for part in parts if share is None else islice(parts, share.start, None, share.step):
            table = part()
            if table is not None:
                is_empty = False
                yield from (
                    x() for x in completed(table).parts(plan.size if share is None else None)
                )
            elif share is not None:
                yield ReadResult(Counts(np.zeros((0, 0))), [])
        if is_empty and share is None:
            raise ValueError("The file is empty.")


def _refuse_unused(options: Options, format: str) -> None:
    # These may be meant for the metadata.
    others = (
        ("label_column", "name_column", "sheet", "quote") if options.metadata is not None else ()
    )
    for name in (x for x in options.given if not FORMATS[format].takes(x) and x not in others):
        if name != "label_column":
            raise ValueError(f"{name} does not apply to this file, which is read as {format}.")
        own_labels(None, options, Plan())  # which explains that the file has none


def _with_second_files(table: ReadResult, format: str, options: Options) -> ReadResult:
    if options.metadata is not None:
        sheet = None if format == "excel" else options.sheet
        table = with_metadata(table, Path(options.metadata), replace(options, sheet=sheet))
    if options.taxonomy is not None:
        table = with_taxonomy(table, Path(options.taxonomy), options)
    if options.labels is not None:
        table = table._replace(counts=with_labels(table.counts, Path(options.labels), options))
    return table


def _with_notes(table: ReadResult, format: str, options: Options) -> ReadResult:
    notes = [f"read as {format}", *table.notes]
    names = table.counts.row_names
    labels = table.counts.labels
    if options.round_counts:
        notes.append("counts rounded")
    if labels is not None and options.missing_label is None:
        notes += [
            f"{(labels == label).sum():,} rows have the label {label!r}, which is a class unless "
            "you set missing_label"
            for label in pd.unique(labels)
            if isinstance(label, str) and is_missing_word(label, among_numbers=True)
        ]
    if names is not None and not names.is_unique:
        repeated = names[names.duplicated()]
        notes.append(
            f"{len(repeated):,} rows repeat a name, such as {repeated[0]!r}, and stay apart"
        )
    return table._replace(notes=notes, format=format)
