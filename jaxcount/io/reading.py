"""From a path to `Counts`."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from jaxcount.counts.table import Counts
from jaxcount.io.delimited import following
from jaxcount.io.files import is_compressed, naming, text_of
from jaxcount.io.formats import FORMATS, format_of
from jaxcount.io.options import FilePath, Options, Table
from jaxcount.io.sidecars import Sidecars
from jaxcount.models.text import TextCounter
from jaxcount.options import choose


def read_counts(
    path: FilePath,
    *,
    format: str | None = None,
    transpose: bool | None = None,
    labels: FilePath | None = None,
    metadata: FilePath | None = None,
    label_column: str | None = None,
    missing_label: str | None = None,
    vocabulary_file: FilePath | None = None,
    index_base: int | None = None,
    name_column: str | None = None,
    text_column: str | Sequence[str] | None = None,
    feature_column: str | None = None,
    count_column: str | None = None,
    metadata_column: str | Sequence[str] | None = None,
    header: bool | None = None,
    delimiter: str | None = None,
    encoding: str = "utf-8-sig",
    sheet: str | None = None,
    variable: str | None = None,
    layer: str | None = None,
    counter: TextCounter | None = None,
) -> Counts:
    """Read samples × features from a file or a folder.

    Text that ends in ``.gz``, ``.bz2`` or ``.xz`` is decompressed. Where a format has no names, a
    column's name is its index as written, so files of different widths line up.

    Args:
        path: a file, a 10x folder, or a folder of texts, with a folder for each class.
        format: ``"table"``, ``"excel"``, ``"parquet"``, ``"json-lines"``, ``"folder"``,
            ``"svmlight"``, ``"lda-c"``, ``"matrix-market"``, ``"uci"``, ``"npz"``, ``"mat"``,
            ``"10x"``, ``"h5ad"`` or ``"biom"``. By default the suffix or the start decides.
        transpose: whether the stored rows are features. 10x, BIOM and OTU tables need none.
        labels: a second file, with one label a line.
        metadata: a table about the samples, joined by their names. It becomes ``row_data``.
        label_column: the header of the labels, in the file or its metadata, or ``""`` for none.
        missing_label: a label that means none, such as ``"NA"``. An empty cell always does.
        vocabulary_file: a second file, with the name of one column a line.
        index_base: for svmlight, the index of the vocabulary's first line: 0 or 1.
        name_column: the header of a table's row names, or ``""`` if it has none.
        text_column: the header of a table's texts, or several, or ``""`` if it holds counts.
        feature_column: the header of a long table's features.
        count_column: the header of a long table's counts, or ``""`` if the table is wide.
        metadata_column: the header of numbers that are not counts, or several.
        header: whether a table's first row names its columns.
        delimiter: the character between a table's cells.
        encoding: that of any text.
        sheet: the name of a workbook's sheet.
        variable: the array in a ``.mat`` or ``.npz`` file, or the genome in 10x's version 2.
        layer: of an ``.h5ad`` file: ``"X"``, ``"raw"`` or the name of another.
        counter: what counts the tokens of texts. By default, ``TextCounter()``.

    Raises:
        ValueError: naming the file and the place, if it is ambiguous or does not hold counts.
    """
    options = {name: value for name, value in locals().items() if name != "path"}
    return read_with_notes(Path(path), Options(**options)).counts


def checked_format(path: Path, options: Options, *, strict: bool = True) -> str:
    """If ``strict``, an option that the format has no use for is an error."""
    path.stat()
    name = options.format or format_of(path, options)
    format = choose("format", name, FORMATS)
    # A command gives the same options for both its inputs, of which only one may be a table.
    if (
        strict
        and name != "folder"
        and (unused := [x for x in options.given if not format.takes(x)])
    ):
        raise ValueError(f"{unused[0]} does not apply to this file, which is read as {name}.")
    if is_compressed(path) and not format.is_text and name not in ("10x", "biom"):
        raise ValueError(f"Decompress it first, since {name} is not read from start to end.")
    return name


def read_with_notes(path: Path, options: Options, like: Table | None = None) -> Table:
    """``like`` is an earlier file that was read with the same options, and may have more labels."""
    with naming(path):
        name, sidecars = checked_format(path, options, strict=like is None), Sidecars(options)
        format, options = FORMATS[name], sidecars.for_reader
        if not format.is_text:
            table = format.read(path, options)
        else:
            with text_of(path, options.encoding) as text:
                if name == "table" and like is not None and like.roles is not None:
                    options = following(like.roles, text, options)
                table = format.read(text, options)
        about = table.counts.row_data
        if (
            (like is not None or name == "folder")
            and options.metadata is None
            and (about is None or options.label_column not in about)
        ):
            sidecars.options = replace(sidecars.options, label_column=None)
        return with_notes(sidecars.add_to(table, name), name)


def with_notes(table: Table, format: str) -> Table:
    notes, names = [f"read as {format}", *table.notes], table.counts.row_names
    if names is not None and not names.is_unique:
        repeated = names[names.duplicated()]
        notes.append(
            f"{len(repeated):,} rows repeat a name, such as {repeated[0]!r}, and stay apart"
        )
    return table._replace(notes=notes)
