"""Texts as files, with a folder for each class."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from jaxcount.counts.table import Counts
from jaxcount.io.files import Source, is_litter, suffix_of, text_of
from jaxcount.io.read_options import LazyBatch, Options, Plan, ReadResult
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
    folders = [path for path in paths if path.is_dir()]
    files = [path for path in paths if not path.is_dir()]
    return folders, files


def _documents(folder: Path) -> list[Path]:
    subfolders, files = _contents(folder)
    if subfolders:
        raise ValueError(
            f"A class's folder may hold only files, but {subfolders[0].name!r} is a folder in "
            f"{folder.name!r}. Give the folder whose own folders are the classes."
        )
    return files


def _read_document(path: Path, encoding: str) -> str:
    if suffix_of(path) in _NOT_PLAIN_TEXT:
        raise ValueError(
            f"Each file in a folder must be one document in plain text, unlike {path.name!r}."
        )
    with text_of(path, encoding, may_be_empty=True) as text:
        return text


def _notes_on_classes(files_by_class: dict[str, list[Path]], loose_files: list[Path]) -> list[str]:
    notes = ["a class for each folder"]
    if loose_files:
        example = loose_files[0].name
        notes.append(f"left out {len(loose_files):,} outside those folders, such as {example!r}")
    empty = [name for name, files in files_by_class.items() if not files]
    if empty:
        notes.append(f"no files in {', '.join(map(repr, empty))}")
    return notes


def _labels(paths: list[Path], options: Options) -> np.ndarray:
    """A folder was named on purpose, so by default even NA is a class, and case matters."""
    literal = Options(
        missing_label=options.missing_label or "", ignore_case=bool(options.ignore_case)
    )
    return as_labels([path.parent.name for path in paths], literal)


def folder_batches(source: Source, options: Options, plan: Plan) -> Iterator[LazyBatch]:
    """A row for each file. A folder without folders holds unlabelled texts."""
    folder = source.path
    class_folders, loose_files = _contents(folder)
    if class_folders:
        files_by_class = {subfolder.name: _documents(subfolder) for subfolder in class_folders}
        paths = [path for files in files_by_class.values() for path in files]
        if not paths:
            raise ValueError("There are no files in its folders.")
        labels = _labels(paths, options)
        notes = _notes_on_classes(files_by_class, loose_files)
    elif loose_files:
        paths = loose_files
        labels = None
        notes = ["a text for each file"]
    else:
        raise ValueError("There are no files in it.")

    def read(rows: slice) -> ReadResult:
        texts = (_read_document(path, options.encoding) for path in paths[rows])
        tokens = options.count_tokens(texts)
        counts = Counts(
            tokens.matrix,
            row_names=[path.relative_to(folder).as_posix() for path in paths[rows]],
            column_names=tokens.column_names,
            labels=None if labels is None else labels[rows],
        )
        return ReadResult(counts, notes)

    size = plan.size or len(paths)
    return (partial(read, slice(start, start + size)) for start in range(0, len(paths), size))
