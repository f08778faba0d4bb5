"""From a path to `Counts`, whole or in batches. Both take the same way."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from jaxcount.arguments import option, whole_number
from jaxcount.counts.missing import is_missing_word
from jaxcount.counts.table import Counts, with_notes
from jaxcount.estimators.text import TextCounter
from jaxcount.io.files import Source, opened
from jaxcount.io.formats import FORMATS, format_of
from jaxcount.io.lists import VocabularyFile, with_labels
from jaxcount.io.matrices import no_metadata_error
from jaxcount.io.metadata import with_metadata, with_taxonomy
from jaxcount.io.read_options import FilePath, LazyBatch, Options, Plan, ReadResult
from jaxcount.io.summaries import SummaryColumns

BATCH_SIZE = 8192

# Beside a file of metadata, these options may be meant for that file.
_METADATA_OPTIONS = ("label_column", "name_column", "sheet", "quote")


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
        delimiter: the character between a table's cells, or ``""`` if each line is one text.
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
    result = read_file(Path(path), Options(**options))
    return with_notes(result.counts, result.notes)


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
    results = read_file_batches(Path(path), Options(**options), Plan(size))
    return (with_notes(result.counts, result.notes) for result in results)


def read_file(path: Path, options: Options, earlier: ReadResult | None = None) -> ReadResult:
    """Read a whole file, with the notes on how it was read.

    ``earlier`` is another file that was read with the same options, and may have more labels.
    """
    if options.labels is not None and options.label_column and options.metadata is None:
        raise ValueError(
            f"{option('labels')} is a file with one label a line, so {option('label_column')} does "
            f"not apply to it. Give a table about the samples as {option('metadata')}."
        )
    [result] = read_file_batches(path, options, Plan(earlier=earlier))
    return result


def read_file_batches(
    path: Path, options: Options, plan: Plan, share: slice | None = None
) -> Iterator[ReadResult]:
    """Read a file in batches.

    Several processes can divide a file among them, each with its own ``share`` of the batches. Only
    those are parsed. Each gives exactly one result, even if it is empty or larger than planned.
    """
    if plan.size and {"labels", "metadata", "taxonomy"} & set(options.given):
        raise ValueError("A file in batches takes no second file of labels, metadata or taxonomy.")
    with opened(path) as source:
        format = format_of(source, options)
        # A command gives the same options for both its inputs, of which only one may be a table.
        if plan.earlier is None and format != "folder":
            _refuse_unused_options(options, format)
        reader = _FileReader(source, format, options)
        batches = reader.batches(plan)

        if share is not None:
            for batch in islice(batches, share.start, None, share.step):
                result = batch()
                if result is None:
                    yield ReadResult(Counts(np.zeros((0, 0))), [])
                else:
                    yield reader.completed(result)
            return

        is_empty = True
        for batch in batches:
            result = batch()
            if result is not None:
                is_empty = False
                for planned_batch in reader.completed(result).in_batches(plan.size):
                    yield planned_batch()
        if is_empty:
            raise ValueError("The file is empty.")


def _refuse_unused_options(options: Options, format: str) -> None:
    for name in options.given:
        if FORMATS[format].takes(name):
            continue
        if options.metadata is not None and name in _METADATA_OPTIONS:
            continue
        if name != "label_column":
            raise ValueError(
                f"{option(name)} does not apply to this file, which is read as {format}."
            )
        if options.label_column:
            raise no_metadata_error(options.label_column)


class _FileReader:
    """Reads the batches of one open file, and adds to each what is common to all formats."""

    def __init__(self, source: Source, format: str, options: Options) -> None:
        self.source = source
        self.format = format
        self.options = options
        self.summary_columns: SummaryColumns | None = None
        self.vocabulary = None
        if options.vocabulary_file is not None and FORMATS[format].takes("vocabulary_file"):
            self.vocabulary = VocabularyFile(Path(options.vocabulary_file), format, options)

    def batches(self, plan: Plan) -> Iterator[LazyBatch]:
        """The batches as the format's own reader gives them. They may be larger than planned."""
        # With a file of metadata, the labels are looked for only once the two are joined.
        file_options = self.options
        if file_options.metadata is not None and file_options.label_column:
            file_options = replace(file_options, label_column=None)
        read = partial(FORMATS[self.format].batches, self.source, file_options)

        # Which line of a vocabulary names which column may depend on the whole file.
        if plan.size and self.vocabulary is not None and self.vocabulary.needs_all_rows:
            if self.source.rewinds:
                first_pass = (batch() for batch in read(Plan(BATCH_SIZE)))
                self.vocabulary.settle(result.counts.matrix for result in first_pass if result)
            else:  # A pipe's first batch has to decide, so it is made large.
                plan = plan._replace(size=max(plan.size, BATCH_SIZE))
        return read(plan)

    def completed(self, result: ReadResult) -> ReadResult:
        """A batch with its vocabulary, without summary columns, and with second files and notes."""
        if self.vocabulary is not None:
            result = self.vocabulary.name_columns(result)
        result = self._with_second_files(self._without_summaries(result))
        notes = [f"read as {self.format}", *result.notes]
        if self.options.round_counts:
            notes.append("counts rounded")
        if self.options.missing_label is None:
            notes += _notes_on_doubtful_labels(result.counts.labels)
        notes += _notes_on_repeated_names(result.counts.row_names)
        return result._replace(notes=notes, format=self.format)

    def _without_summaries(self, result: ReadResult) -> ReadResult:
        holds_texts = self.format == "folder" or (result.schema and result.schema.texts)
        if holds_texts:
            return result
        if self.summary_columns is None:
            self.summary_columns = SummaryColumns(result.counts)
        counts = self.summary_columns.removed_from(result.counts)
        return result._replace(counts=counts, notes=result.notes + self.summary_columns.notes)

    def _with_second_files(self, result: ReadResult) -> ReadResult:
        options = self.options
        if options.metadata is not None:
            # If the counts are in a workbook, the sheet is theirs.
            sheet = None if self.format == "excel" else options.sheet
            result = with_metadata(result, Path(options.metadata), replace(options, sheet=sheet))
        if options.taxonomy is not None:
            result = with_taxonomy(result, Path(options.taxonomy), options)
        if options.labels is not None:
            counts = with_labels(result.counts, Path(options.labels), options)
            result = result._replace(counts=counts)
        return result


def _notes_on_doubtful_labels(labels: np.ndarray | None) -> list[str]:
    """A note for each label, such as "unknown", that may or may not mean missing."""
    if labels is None:
        return []
    return [
        f"{(labels == label).sum():,} rows have the label {label!r}, which is a class unless you "
        f"set {option('missing_label')}"
        for label in pd.unique(labels)
        if isinstance(label, str) and is_missing_word(label, among_numbers=True)
    ]


def _notes_on_repeated_names(names: pd.Index | None) -> list[str]:
    if names is None or names.is_unique:
        return []
    repeated = names[names.duplicated()]
    return [f"{len(repeated):,} rows repeat a name, such as {repeated[0]!r}, and stay apart"]
