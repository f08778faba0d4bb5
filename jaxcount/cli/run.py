"""``jaxcount run``, which runs the command of a config into a folder, once or over a grid."""

import json
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from jaxcount.cli.configs import Config, read_config
from jaxcount.cli.launch import together
from jaxcount.cli.outputs import Job, Outputs
from jaxcount.cli.result_names import RESULT
from jaxcount.cli.run_folders import (
    REPLACEMENT,
    SUMMARY,
    UNFINISHED,
    placed_outputs,
    prepare,
    printed_name,
    replace_run,
    run_place,
)
from jaxcount.cli.terminal import say

if TYPE_CHECKING:
    from jaxcount.cli.reports.report import Report


def run(
    config: Annotated[Path, typer.Argument(help="A TOML file with a command and its options.")],
    output: Annotated[
        Path | None,
        typer.Option(help="The folder to write.", show_default="results/NAME, beside CONFIG"),
    ] = None,
    root: Annotated[
        Path | None,
        typer.Option(help="The base folder of the config's paths.", show_default="CONFIG's folder"),
    ] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace an earlier run.")] = False,
) -> Job:
    """Run the experiment in CONFIG, or resume it."""
    from jaxcount.cli.app import app

    group: Any = typer.main.get_command(app)
    commands = {name: command for name, command in group.commands.items() if name != "run"}
    checked = read_config(commands, config, root or config.parent)
    return Job(_run_reports(checked, output or checked.output, overwrite=overwrite), Outputs())


def _run_once(config: Config, changes: dict[str, Any], place: Path, checkpoints: Path) -> Path:
    """Returns the file of the run's printed text, which appears only once the run is complete."""
    from jaxcount.runtime.devices import is_leader

    printed = place / printed_name(config.command.name)
    if printed.exists():
        return printed
    settings = changes | placed_outputs(config, changes, place)
    settings |= {"checkpoint": checkpoints, "overwrite": True}
    if not is_leader():
        config.execute(settings, sys.stdout)
        return printed
    place.mkdir(exist_ok=True)
    unfinished = checkpoints.with_suffix(".txt")
    with open(unfinished, "w", encoding="utf-8") as file:
        config.execute(settings, file)
    return unfinished.replace(printed)


def _figures(folder: Path) -> dict[str, Any]:
    """The single numbers of a result."""
    result = json.loads((folder / RESULT).read_text()) if (folder / RESULT).exists() else {}
    priors = result.get("priors", [])
    if len(priors) == 1:
        result |= {name: priors[0][name] for name in ("log_evidence", "standard_error")}
    return {name: value for name, value in result.items() if isinstance(value, int | float)}


def _run_reports(config: Config, folder: Path, *, overwrite: bool) -> Iterator["Report"]:
    import pandas as pd

    from jaxcount.cli.reports.report import Report, Verbatim
    from jaxcount.io.writing import write_csv
    from jaxcount.runtime.devices import is_leader
    from jaxcount.storage.archive import replacing_path

    if is_leader():
        prepare(folder, config, overwrite=overwrite)
    together()
    workplace = folder / REPLACEMENT if (folder / REPLACEMENT).exists() else folder
    lines = []
    for number, changes in enumerate(config.runs(), 1):
        place = run_place(workplace, number, has_grid=bool(config.grid))
        if changes:
            say(f"Run {number}: {', '.join(f'{key} = {x}' for key, x in changes.items())}")
        printed = _run_once(config, changes, place, workplace / UNFINISHED / str(number))
        together()
        lines.append({"run": number} | changes | (_figures(place) if is_leader() else {}))
    if not is_leader():
        return

    if config.grid:
        summary = pd.DataFrame(lines)
        with replacing_path(workplace / SUMMARY) as path:
            write_csv(summary, path)
        yield Report(text=summary.to_string(index=False).split("\n"))
    elif printed.suffix == ".txt":
        yield Report(text=[Verbatim(printed.read_text("utf-8"))])
    shutil.rmtree(workplace / UNFINISHED)
    if workplace != folder:
        replace_run(folder)
    say(f"The run is in {folder}.")
