"""Where a command's results go, and the one function that prints and writes its reports."""

import json
import os
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, TYPE_CHECKING, Annotated, Any, NamedTuple

import typer

from jaxcount.cli.options import Json, Output, Overwrite, Pictures, result_option
from jaxcount.cli.terminal import print_line, progress_bar, say, with_flags
from jaxcount.extras import require

if TYPE_CHECKING:
    from jaxcount.reports.report import Monitor, Picture, Report

RESULT, _UNFINISHED = "result.json", "unfinished-outputs"


@dataclass(frozen=True)
class Outputs:
    output: Output = None
    pictures: Pictures = None
    save: Annotated[Path | None, result_option("A file for the fitted model.")] = None
    checkpoint: Annotated[
        Path | None, result_option("A folder for checkpoints. The same command resumes from it.")
    ] = None
    overwrite: Overwrite = False
    as_json: Json = False

    def __post_init__(self) -> None:
        from jaxcount.numerics.devices import is_leader

        if not is_leader():
            vars(self).update(output=None, pictures=None, overwrite=True)

    @cached_property
    def earlier_tables(self) -> set[Path]:
        """Those that were in the folder already, and that this run has not yet replaced."""
        return set()

    def claim(self, tables: Iterable[str], annotated: Path | None = None) -> None:
        """Check that every output can be written, so that a command fails before its work.

        A run that was stopped may replace its own files, which it listed beside its checkpoints.
        """
        from jaxcount.numerics.devices import is_leader

        if self.pictures is not None:
            require("matplotlib", extra="plots")
            self.pictures.mkdir(parents=True, exist_ok=True)
        paths = [] if self.output is None else [self.output / name for name in (*tables, RESULT)]
        self.earlier_tables.update(filter(Path.exists, paths[:-1]))
        paths += [path for path in (self.save, annotated) if path is not None]
        if annotated is not None:
            require("anndata", extra="formats")
        listing = self.checkpoint and self.checkpoint / _UNFINISHED
        own = listing.read_bytes().split(b"\0") if listing and listing.exists() else []
        names = [os.fsencode(path.resolve()) for path in paths]
        for path, name in zip(paths, names, strict=True):
            if path.is_dir():
                raise ValueError(f"{path} is a folder, where a file is to be written.")
            if path.exists() and not self.overwrite and name not in own:
                raise ValueError(f"{path} already exists. Give another path, or --overwrite.")
            path.parent.mkdir(parents=True, exist_ok=True)
            try:
                TemporaryFile(dir=path.resolve().parent).close()
            except OSError as error:
                raise OSError(error.errno, error.strerror, str(path)) from None
        if listing is not None:
            listing.parent.mkdir(parents=True, exist_ok=True)
            if is_leader():
                listing.write_bytes(b"\0".join(names))

    @property
    def monitor(self) -> "Monitor":
        from jaxcount.reports.report import Monitor

        return Monitor(say, with_flags, progress_bar, self.checkpoint)


def _draw(picture: "Picture", path: Path) -> None:
    """Two panels to a row, with no window and no global state."""
    panels, (width, height) = picture
    columns, rows = min(len(panels), 2), -(-len(panels) // 2)
    figure = require("matplotlib.figure", extra="plots").Figure(
        (width * columns, height * rows), layout="constrained"
    )
    for number, panel in enumerate(panels, 1):
        panel(ax=figure.add_subplot(rows, columns, number))
    figure.savefig(path, dpi=130)


def _write_files(report: "Report", outputs: Outputs) -> None:
    from jaxcount.io.saving import save
    from jaxcount.io.writing import write_csv
    from jaxcount.storage.archive import replacing_path

    if report.model is not None and outputs.save is not None:
        save(report.model, outputs.save)
        say(f"Wrote {outputs.save}.")
    for path, write in report.files.items():
        with replacing_path(path) as partial:
            write(partial)
        say(f"Wrote {path}.")
    if outputs.output is not None:
        for name, table in report.tables().items():
            write_csv(table, outputs.output / name)
            outputs.earlier_tables.discard(outputs.output / name)
            say(f"Wrote {outputs.output / name}.")


class Job(NamedTuple):
    """What a command's function returns. The work is done as its reports are asked for."""

    reports: Iterable["Report"]
    outputs: Outputs

    def finish(self, file: IO[str]) -> None:
        """Do the work, print its text or JSON to ``file``, and write what was asked for."""
        from jaxcount.numerics.devices import is_leader

        outputs, result, pictures = self.outputs, dict[str, Any](), dict[str, Any]()
        for report in self.reports:
            result |= report.result
            pictures |= report.pictures
            if is_leader():
                _write_files(report, outputs)
            for line in () if outputs.as_json else report.text:
                print_line(line, file)
        text = json.dumps(result, default=str) if outputs.as_json or outputs.output else ""
        if outputs.output is not None:
            (outputs.output / RESULT).write_text(text + "\n")
            say(f"Wrote {outputs.output / RESULT}.")
        for path in sorted(outputs.earlier_tables):
            say(f"Kept {path}, which is not a result of this run.")
        if outputs.as_json:
            typer.echo(text, file)
        if outputs.pictures is not None:
            for name, picture in pictures.items():
                _draw(picture, outputs.pictures / name)
                say(f"Wrote {outputs.pictures / name}.")
        if outputs.checkpoint is not None:
            (outputs.checkpoint / _UNFINISHED).unlink(missing_ok=True)
