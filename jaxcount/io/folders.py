"""Texts as files, with a folder for each class."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from jaxcount.counts.table import Counts
from jaxcount.io.files import suffix_of, text_of
from jaxcount.io.labels import as_labels
from jaxcount.io.options import Options, Part, Table

_LITTER = {"thumbs.db", "desktop.ini", "__macosx"}
_NOT_PLAIN_TEXT = {".mtx", ".svmlight", ".pdf", ".doc", ".docx", ".odt", ".xlsx", ".zip"}


def _contents(folder: Path) -> tuple[list[Path], list[Path]]:
    """Its folders and its files, without those that operating systems leave about."""
    paths = sorted(folder.iterdir())
    paths = [x for x in paths if not x.name.startswith(".") and x.name.lower() not in _LITTER]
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


def folder_parts(folder: Path, options: Options, size: int | None) -> Iterator[Part]:
    """A folder without folders holds unlabelled texts."""
    classes, loose = _contents(folder)
    members = {inner.name: _documents(inner) for inner in classes}
    paths = [path for files in members.values() for path in files] if classes else loose
    if not paths:
        raise ValueError(f"There are no files in {'its folders' if classes else 'it'}.")
    notes = ["a class for each folder" if classes else "a text for each file"]
    if classes and loose:
        notes.append(f"left out {len(loose):,} outside those folders, such as {loose[0].name!r}")
    if empty := [name for name, files in members.items() if not files]:
        notes.append(f"no files in {', '.join(map(repr, empty))}")
    labels = as_labels([path.parent.name for path in paths])

    def read(rows: slice) -> Table:
        tokens = options.count(_document(path, options.encoding) for path in paths[rows])
        counts = Counts(
            tokens.matrix,
            row_names=[path.relative_to(folder).as_posix() for path in paths[rows]],
            column_names=tokens.column_names,
            labels=labels[rows] if classes else None,
        )
        return Table(counts, notes)

    size = size or len(paths)
    return (partial(read, slice(start, start + size)) for start in range(0, len(paths), size))


def read_folder(folder: Path, options: Options) -> Table:
    return next(folder_parts(folder, options, None))()
