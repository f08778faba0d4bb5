"""Where a command's results go, and the one function that prints and writes its reports."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, TYPE_CHECKING, Annotated, Any, NamedTuple

import typer

from jaxcount.cli.destinations import Destinations
from jaxcount.cli.options import Json, Output, Overwrite, Pictures, result_option
from jaxcount.cli.result_names import RESULT
from jaxcount.cli.terminal import print_line, progress_bar, say, with_flags
from jaxcount.extras import require

if TYPE_CHECKING:
    from jaxcount.cli.reports.report import Monitor, Picture, Report


@dataclass(frozen=True)
class Outputs:
    output: Output = None
    pictures: Pictures = None
    save: Annotated[Path | None, result_option("A file for the fitted model.")] = None
    keep_training_data: Annotated[
        bool,
        result_option(
            "Include the training rows in the saved model, so that it can learn more.",
            "--keep-training-data",
        ),
    ] = False
    checkpoint: Annotated[
        Path | None, result_option("A folder for checkpoints. The same command resumes from it.")
    ] = None
    overwrite: Overwrite = False
    as_json: Json = False

    @property
    def monitor(self) -> "Monitor":
        from jaxcount.cli.reports.report import Monitor

        return Monitor(say, with_flags, progress_bar, self.checkpoint)


def _draw(picture: "Picture", suffix: str, path: Path) -> None:
    """Two panels to a row, with no window and no global state."""
    panels, (width, height) = picture
    columns = min(len(panels), 2)
    rows = -(-len(panels) // 2)
    figure = require("matplotlib.figure", extra="plots").Figure(
        (width * columns, height * rows), layout="constrained"
    )
    for number, panel in enumerate(panels, 1):
        panel(ax=figure.add_subplot(rows, columns, number))
    figure.savefig(path, dpi=130, format=suffix.lstrip("."))


def _write_files(report: "Report", outputs: Outputs, destinations: Destinations) -> None:
    from jaxcount.io.writing import write_csv
    from jaxcount.saving.model_files import save

    if report.model is not None and outputs.save is not None:
        write_model = partial(save, report.model, keep_training_data=outputs.keep_training_data)
        destinations.write(outputs.save, write_model)
    for path, write in report.files.items():
        destinations.write(path, write)
    if outputs.output is not None:
        for name, table in report.tables().items():
            destinations.write(outputs.output / name, partial(write_csv, table))


class Job(NamedTuple):
    """What a command's function returns. The work is done as its reports are asked for."""

    reports: Iterable["Report"]
    outputs: Outputs

    def finish(self, file: IO[str], destinations: Destinations | None) -> None:
        """Do the work, print its text or JSON to ``file``, and write what was asked for.

        Of several processes, only the first has ``destinations``.
        """
        outputs = self.outputs
        result: dict[str, Any] = {}
        pictures: dict[str, Picture] = {}
        for report in self.reports:
            result |= report.result
            pictures |= report.pictures
            if destinations is not None:
                _write_files(report, outputs, destinations)
            for line in () if outputs.as_json else report.text:
                print_line(line, file)
        if destinations is None:
            return

        text = json.dumps(result, default=str) if outputs.as_json or outputs.output else ""
        if outputs.output is not None:
            destinations.write(outputs.output / RESULT, lambda path: path.write_text(text + "\n"))
        if outputs.as_json:
            typer.echo(text, file)
        if outputs.pictures is not None:
            for name, picture in pictures.items():
                path = outputs.pictures / name
                destinations.write(path, partial(_draw, picture, path.suffix))
        destinations.close()
