"""``jaxcount run``, which runs the command of a config into a folder, once or over a grid."""

import json
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd

from jaxcount.cli.commands.run import RunOptions
from jaxcount.cli.configs import Config, read_config
from jaxcount.cli.launch import together
from jaxcount.cli.reports.report import Monitor, Report, Verbatim
from jaxcount.cli.result_names import RESULT
from jaxcount.cli.run_folders import (
    REPLACEMENT,
    SUMMARY,
    UNFINISHED,
    folder_of_run,
    outputs_of_run,
    prepare,
    printed_name,
    replace_run,
)
from jaxcount.cli.terminal import say
from jaxcount.io.writing import write_csv
from jaxcount.runtime.devices import is_leader
from jaxcount.storage.archive import replacing_path


def _run_once(config: Config, changes: dict[str, Any], run_folder: Path, checkpoints: Path) -> Path:
    """Make one run, and return the file of its printed text, which appears only at its end."""
    printed = run_folder / printed_name(config.command.name)
    if printed.exists():
        return printed
    settings = changes | outputs_of_run(config, changes, run_folder)
    settings |= {"checkpoint": checkpoints, "overwrite": True}
    if not is_leader():
        config.execute(settings, sys.stdout)
        return printed
    run_folder.mkdir(exist_ok=True)
    unfinished = checkpoints.with_suffix(".txt")
    with open(unfinished, "w", encoding="utf-8") as file:
        config.execute(settings, file)
    return unfinished.replace(printed)


def _figures(folder: Path) -> dict[str, Any]:
    """The single numbers of a result."""
    if not (folder / RESULT).exists():
        return {}
    result = json.loads((folder / RESULT).read_text())
    priors = result.get("priors", [])
    if len(priors) == 1:
        result |= {name: priors[0][name] for name in ("log_evidence", "standard_error")}
    return {name: value for name, value in result.items() if isinstance(value, int | float)}


def run_reports(options: RunOptions, monitor: Monitor) -> Iterator[Report]:
    """Make the runs of a config that are still lacking, and report what they found."""
    config = read_config(options.config, options.root or options.config.parent)
    folder = options.output or config.output
    if is_leader():
        prepare(folder, config, overwrite=options.overwrite)
    together()
    working_folder = folder / REPLACEMENT if (folder / REPLACEMENT).exists() else folder
    rows = []
    for number, changes in enumerate(config.runs(), 1):
        run_folder = folder_of_run(working_folder, number, has_grid=bool(config.grid))
        if changes:
            say(f"Run {number}: {', '.join(f'{key} = {x}' for key, x in changes.items())}")
        printed = _run_once(config, changes, run_folder, working_folder / UNFINISHED / str(number))
        together()
        if is_leader():
            rows.append({"run": number} | changes | _figures(run_folder))
    if not is_leader():
        return

    if config.grid:
        summary = pd.DataFrame(rows)
        with replacing_path(working_folder / SUMMARY) as path:
            write_csv(summary, path)
        yield Report(text=summary.to_string(index=False).split("\n"))
    elif printed.suffix == ".txt":
        yield Report(text=[Verbatim(printed.read_text("utf-8"))])
    shutil.rmtree(working_folder / UNFINISHED)
    if working_folder != folder:
        replace_run(folder)
    say(f"The run is in {folder}.")
