"""Reading a file some rows at a time."""

import csv
from collections.abc import Iterator
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

from jaxcount.counts.table import Counts
from jaxcount.io.delimited import without_hint
from jaxcount.io.files import checked_text, naming, opened
from jaxcount.io.folders import folder_parts
from jaxcount.io.formats import FORMATS
from jaxcount.io.h5ad import h5ad_parts
from jaxcount.io.options import FilePath, Options, Part, Table
from jaxcount.io.reading import checked_format, read_with_notes, with_notes
from jaxcount.io.records import long_cells, sample
from jaxcount.io.sidecars import Sidecars
from jaxcount.options import whole_number

BATCH_SIZE = 8192
_HEAD_RECORDS = 256  # more than any reader looks at to find a table's layout
_BY_LINE = ("svmlight", "lda-c", "json-lines", "table")


def read_batches(
    path: FilePath, *, batch_size: int = BATCH_SIZE, **options: Any
) -> Iterator[Counts]:
    """The rows of a file in order, as `Counts` of at most ``batch_size`` rows.

    svmlight, LDA-C, JSON Lines, delimited text with a line for each sample, folders of texts and
    ``.h5ad`` files need memory for only a batch. Other formats are read whole. The columns of
    batches may differ, and models match them by name.

    Args:
        path: a file or folder.
        batch_size: the most rows in a batch.
        **options: those of `read_counts`, except ``labels`` and ``metadata``.
    """
    size = whole_number("batch_size", batch_size, minimum=1)
    return (table.counts for table in batches_with_notes(Path(path), Options(**options), size))


def batches_with_notes(
    path: Path, options: Options, size: int, share: slice | None = None
) -> Iterator[Table]:
    """With a ``share``, only those parts are parsed, and each is one table of any size."""
    if options.labels is not None or options.metadata is not None:
        raise ValueError("A file in batches takes no second file of labels or metadata.")
    with naming(path):
        name, sidecars = checked_format(path, options), Sidecars(options)
        parts: Iterator[Part] = iter(())
        if name in _BY_LINE:
            parts = _text_parts(path, name, options, size)
        elif name in ("h5ad", "folder"):
            parts = (h5ad_parts if name == "h5ad" else folder_parts)(path, options, size)
        if (first := next(parts, None)) is None:
            yield from _shared(_cut(read_with_notes(path, options), size), share)
            return
        for part in _shared(chain([first], parts), share):
            table = with_notes(sidecars.add_to(part(), name), name)
            yield from _cut(table, size) if share is None else [table]


def _shared(items: Iterator[Any], share: slice | None) -> Iterator[Any]:
    return items if share is None else islice(items, share.start, None, share.step)


def _cut(table: Table, size: int) -> Iterator[Table]:
    for start in range(0, len(table.counts), size):
        yield (
            table
            if len(table.counts) <= size
            else table._replace(counts=table.counts[start : start + size])
        )


def _records(lines: Iterator[str], delimiter: str) -> Iterator[str]:
    """Lines, joined where a quoted cell holds a line break."""
    taken: list[str] = []

    def remembered() -> Iterator[str]:
        for line in lines:
            taken.append(line)
            yield line

    for _ in csv.reader(remembered(), delimiter=delimiter, skipinitialspace=True):
        yield "".join(taken)
        taken.clear()


def _taken(records: Iterator[str], number: int) -> str:
    with long_cells():
        return checked_text("".join(islice(records, number)), may_be_empty=True)


def _text_parts(path: Path, name: str, options: Options, size: int) -> Iterator[Part]:
    """None, if the samples do not lie one after another."""
    format, is_table = FORMATS[name], FORMATS[name].takes("text_column")
    with opened(path, options.encoding) as file:
        records: Iterator[str] = iter(file)
        if name == "table":
            lines = list(islice(file, _HEAD_RECORDS))
            text, hinted = without_hint(checked_text("".join(lines)), options)
            records = _records(chain(lines, file), sample(text, hinted.delimiter)[0])
        # Each batch of a table is read below its first rows, and so is laid out as they are.
        head = _taken(records, _HEAD_RECORDS * is_table)
        first = format.read(checked_text(head), options) if is_table else None
        if first is not None and first.roles is None:
            return
        known, skipped = 0 if first is None else len(first.counts), 0
        if first is not None:
            yield lambda: first

        def read(text: str, skipped: int) -> Table:
            try:
                table = format.read(head + text, options)
            except ValueError:
                table = format.read(head + "\n" * skipped + text, options)  # for the true lines
            if is_table and table.roles is None:
                raise ValueError(
                    "Its later lines look like a long table. Set feature_column, or set "
                    "count_column to ''."
                )
            return table._replace(counts=table.counts[known:]) if known else table

        while text := _taken(records, size):
            if not text.isspace():
                yield partial(read, text, skipped)
            skipped += text.count("\n")
