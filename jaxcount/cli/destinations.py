"""The files of one command: claimed before its work, and then written in place of earlier ones."""

import os
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from stat import S_ISDIR
from tempfile import TemporaryFile
from typing import Any

from jaxcount.cli.manifests import (
    MANIFEST,
    earlier_results,
    refuse_unlisted_results,
    remove_earlier,
    write_manifest,
)
from jaxcount.cli.paths import Target, check_paths, identity, input_paths, real
from jaxcount.cli.result_names import CHECKPOINT_NAME, planned
from jaxcount.cli.terminal import say
from jaxcount.extras import require

Writer = Callable[[Path], object]

SETTINGS = "settings.toml"
VERSIONS = "versions.json"
_WRITTEN = "unfinished-outputs"
_NOT_H5AD = (".gz", ".bz2", ".xz", ".zip", ".zarr")


def holds_a_run(folder: Path) -> bool:
    """Whether ``jaxcount run`` wrote this folder."""
    return (folder / SETTINGS).is_file() and (folder / VERSIONS).is_file()


def _check_writable(path: Path) -> None:
    """Try the nearest folder that exists, so that a refused command leaves nothing behind."""
    try:
        with suppress(FileNotFoundError):
            if S_ISDIR(path.stat().st_mode):
                raise ValueError(f"{path} is a folder, where a file is to be written.")
            if not path.is_file():  # It is a device or a pipe.
                return
        nearest = next(folder for folder in real(path).parents if folder.exists())
        TemporaryFile(dir=nearest).close()
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None


def _annotates_in_place(arguments: Mapping[str, Any]) -> bool:
    """Whether the data is an .h5ad file that ``--annotate`` is to replace with a whole copy."""
    data = arguments.get("test") or arguments.get("train") or arguments.get("data")
    target = arguments.get("annotate")
    if data is None or target is None or identity(data) != identity(target):
        return False
    is_h5ad = data.suffix.lower() == ".h5ad" and arguments.get("format") in (None, "h5ad")
    return is_h5ad and data.is_file()


def _checkpoint_files(folder: Path, others: Iterable[Path]) -> list[Target]:
    """The files of a checkpoint folder that could clash with these other paths."""
    parts = {part for path in others for part in real(path).parts}
    names = [_WRITTEN, *filter(CHECKPOINT_NAME.fullmatch, sorted(parts))]
    return [Target(folder / name, "--checkpoint") for name in names]


class Destinations:
    """Where a command may write. Making one checks all of the command's paths.

    Results are written as they come, unless a folder holds earlier ones. Those stay untouched until
    `close`, so that a command that fails leaves no mixture of two runs.
    """

    def __init__(self, command: str, arguments: Mapping[str, Any], *, within_run: bool) -> None:
        files, folders = planned(command, arguments)
        # These are all the files that may be written, the names written so far in each folder of
        # results, and the files that the user named one by one.
        self._claimed = {path for path, _ in files}
        self._results: dict[Path, set[str]] = {real(path): set() for path, _ in folders}
        in_folders = {option for _, option in folders}
        self._named = {path for path, option in files if option not in in_folders}
        self._deferred: dict[Path, Writer] = {}
        # These are the results of an earlier run, each with whether it is still unchanged.
        self._earlier = {
            path: is_unchanged
            for folder in self._results
            for path, is_unchanged in earlier_results(folder).items()
        }
        checkpoints = arguments.get("checkpoint")
        self._log = None if checkpoints is None else checkpoints / _WRITTEN

        self._check_clashes(arguments, files, folders)
        for path, option in folders:
            if holds_a_run(real(path)) and not within_run:
                raise ValueError(f"{path} belongs to jaxcount run. Give another {option}.")
            if option == "--output" and not within_run:
                refuse_unlisted_results(path)
        for path, _ in files:
            _check_writable(path)
        self._check_formats(arguments)
        if not arguments.get("overwrite"):
            self._check_vacant([path for path, _ in files])
        if self._log is not None:
            _check_writable(self._log)
            self._log.parent.mkdir(parents=True, exist_ok=True)

    def _check_clashes(
        self, arguments: Mapping[str, Any], files: list[Target], folders: list[Target]
    ) -> None:
        inputs = input_paths(arguments)
        if _annotates_in_place(arguments):
            inputs = [path for path in inputs if identity(path) != identity(arguments["annotate"])]
        options = {real(path): option for path, option in folders}
        removed = [
            Target(path, options[path.parent])
            for path, is_unchanged in self._earlier.items()
            if is_unchanged
        ]
        files = files + [Target(folder / MANIFEST, option) for folder, option in options.items()]
        if self._log is not None:
            others = inputs + [path for path, _ in files]
            files = files + _checkpoint_files(self._log.parent, others)
            folders = [*folders, Target(self._log.parent, "--checkpoint")]
        check_paths(inputs, files=files, folders=folders, removed=removed)

    def _check_vacant(self, files: list[Path]) -> None:
        """A stopped command may replace the files that it listed beside its checkpoints."""
        written = []
        if self._log is not None and self._log.is_file():
            written = self._log.read_bytes().split(b"\0")
        unchanged_results = [path for path, is_unchanged in self._earlier.items() if is_unchanged]
        for path in files + unchanged_results:
            if real(path).exists() and os.fsencode(real(path)) not in written:
                raise ValueError(f"{path} already exists. Give another path, or --overwrite.")

    def _check_formats(self, arguments: Mapping[str, Any]) -> None:
        if arguments.get("pictures") is not None:
            require("matplotlib", extra="plots")
        annotated = arguments.get("annotate")
        if annotated is not None:
            require("anndata", extra="formats")
            if annotated.suffix.lower() in _NOT_H5AD:
                raise ValueError(f"--annotate writes a plain .h5ad file, and not {annotated}.")

    def write(self, path: Path, writer: Writer) -> None:
        """Write a file with a function that fills the temporary path that it is given."""
        if path not in self._claimed:
            raise LookupError(f"{path} is not among the command's TABLES or PICTURES.")
        if self._earlier and path not in self._named:
            self._deferred[path] = writer
        else:
            self._write_all({path: writer})
            if not self._earlier:
                self._write_manifests()

    def _write_all(self, writers: Mapping[Path, Writer]) -> None:
        """No file takes its place until all of them are whole."""
        from jaxcount.storage.archive import replacing_path

        with ExitStack() as stack:
            for path, writer in writers.items():
                path.parent.mkdir(parents=True, exist_ok=True)
                writer(stack.enter_context(replacing_path(path)))
                if self._log is not None:
                    with open(self._log, "ab") as log:
                        log.write(b"\0" + os.fsencode(real(path)))
        for path in writers:
            say(f"Wrote {path}.")
            # A file that the user named is never removed as an earlier result.
            if path not in self._named:
                self._results[real(path.parent)].add(path.name)

    def _write_manifests(self) -> None:
        for folder, names in self._results.items():
            write_manifest(folder, names)

    def close(self) -> None:
        """Put the new results in place of the earlier ones."""
        self._write_all(self._deferred)
        named = {real(path) for path in self._named}
        not_replaced = {
            path: is_unchanged
            for path, is_unchanged in self._earlier.items()
            if path.name not in self._results[path.parent] and path not in named
        }
        remove_earlier(not_replaced)
        self._write_manifests()
        if self._log is not None:
            self._log.unlink(missing_ok=True)
