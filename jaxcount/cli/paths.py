"""The one check that a command's outputs destroy neither its inputs nor each other.

Paths are compared by the file that they lead to, so links and other spellings make no difference.
"""

import os
import sys
from collections.abc import Hashable, Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

OUTPUT_OPTIONS = ("output", "pictures", "save", "checkpoint", "annotate")


class Target(NamedTuple):
    """A path that a command changes, and the option that makes it do so."""

    path: Path
    option: str


def real(path: Path) -> Path:
    """Unlike `Path.resolve`, this leaves a circle of links for the system to report."""
    return Path(os.path.realpath(path))


def identity(path: Path) -> Hashable:
    """A value that is equal for all the paths of one file, even if it does not exist yet."""
    with suppress(OSError):
        status = path.stat()
        return status.st_dev, status.st_ino
    resolved = real(path)
    if resolved != path:
        return identity(resolved)
    if path.parent == path:
        return path
    return identity(path.parent), path.name.casefold()  # Some file systems ignore case.


def input_paths(arguments: Mapping[str, Any]) -> list[Path]:
    """Every path among a command's arguments that is not an output."""
    paths = []
    for name, value in arguments.items():
        items = value if isinstance(value, list | tuple) else [value]
        for item in items:
            is_word_file = name == "stop_words" and item and item.lower() != "english"
            if is_word_file or (isinstance(item, Path) and name not in OUTPUT_OPTIONS):
                paths.append(Path(item))
    return paths


def _read_through(path: Path) -> Iterator[tuple[Hashable, str]]:
    """The identity and the name of each file and folder that belongs to an input."""
    from jaxcount.io import tenx
    from jaxcount.io.files import STANDARD_INPUT

    if path == STANDARD_INPUT:
        with suppress(OSError, ValueError):  # It may have been redirected from a file.
            status = os.fstat(sys.stdin.fileno())
            yield (status.st_dev, status.st_ino), "standard input"
        return

    # A 10x input is three files, whatever else is beside them. Other folders are read whole.
    waiting = [path]
    with suppress(OSError, ValueError):  # The reader will say what is wrong.
        waiting = tenx.files_of(path) or waiting
    seen = set()
    while waiting:
        member = waiting.pop()
        found = identity(member)
        if found not in seen:
            seen.add(found)
            yield found, str(member)
            with suppress(OSError):
                waiting.extend(member.iterdir())


def _spare_inputs(inputs: Iterable[Path], targets: list[Target], removed: list[Target]) -> None:
    names = {found: name for path in inputs for found, name in _read_through(path)}

    def spare(path: Path, consequence: str) -> None:
        name = names.get(identity(path))
        if name is not None:
            raise ValueError(f"This command reads {name}, {consequence}. Give another path.")

    for path, option in removed:
        spare(path, f"which is among the earlier results that {option} would remove")
    for path, option in targets:
        spare(path, f"so {option} cannot write to {path}")
        for folder in real(path).parents:
            spare(folder, f"so {option} cannot write inside it")


def _keep_apart(files: list[Target], folders: list[Target]) -> None:
    writers: dict[Hashable, Target] = {}
    for file in files:
        first = writers.setdefault(identity(file.path), file)
        if first is not file:
            raise ValueError(
                f"{first.option} and {file.option} would both write {first.path}. "
                "Give another path."
            )
    for target in folders + files:
        needed = [*real(target.path).parents]
        if target in folders:
            needed.append(target.path)
        for folder in needed:
            file_there = writers.get(identity(folder))
            if file_there is not None:
                raise ValueError(
                    f"{file_there.option} would write the file {file_there.path}, where "
                    f"{target.option} needs a folder. Give another path."
                )


def check_paths(
    inputs: Iterable[Path], *, files: list[Target], folders: list[Target], removed: list[Target]
) -> None:
    """Refuse paths that clash. No option lifts this check.

    Args:
        inputs: the files and folders that are read.
        files: the files that may be written.
        folders: the folders that are written in.
        removed: the earlier results that are removed.
    """
    if files or folders:
        _spare_inputs(inputs, folders + files, removed)
        _keep_apart(files, folders)
