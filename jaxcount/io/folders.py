"""Texts as files, with a folder for each class."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from jaxcount.counts.table import Counts
from jaxcount.io.files import Source, is_litter, suffix_of, text_of
from jaxcount.io.read_options import Options, Part, Plan, ReadResult
from jaxcount.io.spellings import as_labels

_NOT_PLAIN_TEXT = {
    ".mtx",
    ".svmlight",
    ".pdf",
    ".doc",
    ".docx",
    ".odt",
    ".xlsx",
    ".zip",
    ".parquet",
}


def _contents(folder: Path) -> tuple[list[Path], list[Path]]:
    """Its folders and its files, without those that operating systems leave about."""
    paths = [path for path in sorted(folder.iterdir()) if not is_litter(path.name)]
    return [x for x in paths if x.is_dir()], [x for x in paths if not x.is_dir()]


def _documents(folder: Path) -> list[Path]:
    inner, files = _contents(folder)
    if inner:
        raise ValueError(
            f"A class's folder may hold only files, but {inner[0].name!r} is a folder in "
            f"{folder.name!r}. Give the folder whose own folders are the classes."
        )
    return files


def _document(path: Path, encoding: str) -> str:
    if suffix_of(path) in _NOT_PLAIN_TEXT:
        raise ValueError(
            f"Each file in a folder must be one document in plain text, unlike {path.name!r}."
        )
    with text_of(path, encoding, may_be_empty=True) as text:
        return text


def folder_parts(source: Source, options: Options, plan: Plan) -> Iterator[Part]:
    """A folder without folders holds unlabelled texts."""
    folder = source.path
    classes, loose = _contents(folder)
    members = {inner.name: _documents(inner) for inner in classes}
    paths = [path for files in members.values() for path in files] if classes else loose
    if not paths:
        raise ValueError(f"There are no files in {'its folders' if classes else 'it'}.")
    notes = ["a class for each folder" if classes else "a text for each file"]
    if classes and loose:
        notes.append(f"left out {len(loose):,} outside those folders, such as {loose[0].name!r}")
    empty = [name for name, files in members.items() if not files]
    if empty:
        notes.append(f"no files in {', '.join(map(repr, empty))}")
    # A folder was named on purpose, so even NA is a class.
    deliberate = Options(
        missing_label=options.missing_label or "", ignore_case=bool(options.ignore_case)
    )
    labels = as_labels([path.parent.name for path in paths], deliberate)

    def read(rows: slice) -> ReadResult:
        tokens = options.count(_document(path, options.encoding) for path in paths[rows])
        counts = Counts(
            tokens.matrix,
            row_names=[path.relative_to(folder).as_posix() for path in paths[rows]],
            column_names=tokens.column_names,
            labels=labels[rows] if classes else None,
        )
        return ReadResult(counts, notes)

    size = plan.size or len(paths)
    return (partial(read, slice(start, start + size)) for start in range(0, len(paths), size))
