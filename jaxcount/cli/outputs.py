"""The one function that prints and writes a command's reports."""

import json
from collections.abc import Iterable
from functools import partial
from math import ceil
from pathlib import Path
from typing import IO, TYPE_CHECKING

import typer

from jaxcount.cli.destinations import Destinations
from jaxcount.cli.options import Outputs
from jaxcount.cli.result_names import RESULT
from jaxcount.cli.terminal import print_line, progress_bar, say
from jaxcount.extras import require

if TYPE_CHECKING:
    from jaxcount.cli.reports.report import Monitor, Picture, Report


def monitor_for(outputs: Outputs) -> "Monitor":
    """The monitor that shows a command's messages and progress on the terminal."""
    from jaxcount.cli.reports.report import Monitor

    return Monitor(say, progress_bar, outputs.checkpoint)


def _draw(picture: "Picture", suffix: str, path: Path) -> None:
    """Two panels to a row, with no window and no global state."""
    panels, (width, height) = picture
    columns = min(len(panels), 2)
    rows = ceil(len(panels) / 2)
    size = width * columns, height * rows
    figure = require("matplotlib.figure", extra="plots").Figure(size, layout="constrained")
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


def publish(
    reports: Iterable["Report"], outputs: Outputs, file: IO[str], destinations: Destinations | None
) -> None:
    """Do the work, print its text or JSON to ``file``, and write what was asked for.

    Of several processes, only the first has ``destinations``.
    """
    # Text, tables and models go out as each stage ends.
    result: dict[str, object] = {}
    pictures: dict[str, Picture] = {}
    for report in reports:
        result |= report.result
        pictures |= report.pictures
        if destinations is not None:
            _write_files(report, outputs, destinations)
        if not outputs.as_json:
            for line in report.text:
                print_line(line, file)
    if destinations is None:
        return

    # The JSON gathers all the stages, and the pictures are slow to draw, so both come last.
    if outputs.as_json or outputs.output is not None:
        text = json.dumps(result, default=str)
        if outputs.output is not None:
            destinations.write(outputs.output / RESULT, lambda path: path.write_text(text + "\n"))
        if outputs.as_json:
            typer.echo(text, file)
    if outputs.pictures is not None:
        for name, picture in pictures.items():
            path = outputs.pictures / name
            destinations.write(path, partial(_draw, picture, path.suffix))
    destinations.close()
