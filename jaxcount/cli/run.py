"""``jaxcount run``, which runs the command of a config into a folder, once or over a grid."""

import json
import platform
import shutil
import sys
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from jaxcount import __version__
from jaxcount.cli.configs import Config, read_config
from jaxcount.cli.launch import together
from jaxcount.cli.outputs import RESULT, Job, Outputs
from jaxcount.cli.terminal import say

if TYPE_CHECKING:
    from jaxcount.reports.report import Report

_SETTINGS, _VERSIONS, _UNFINISHED = "settings.toml", "versions.json", "unfinished"


_LIBRARIES = ("jax", "jaxlib", "numpy", "numpyro", "optax", "pandas", "scikit-learn", "scipy")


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


def _prepare(folder: Path, config: Config, *, overwrite: bool) -> None:
    """Leave the folder new, or as an unfinished run of the same settings left it."""
    from importlib.metadata import version

    import jax

    if folder.exists() and any(folder.iterdir()):
        if not all((folder / name).is_file() for name in (_SETTINGS, _VERSIONS)):
            raise ValueError(f"{folder} has files that are not a run's. Give another --output.")
        if not overwrite:
            same = config.is_saved_in(folder / _SETTINGS)
            if same and (folder / _UNFINISHED).exists():
                say(f"Resuming the run in {folder}.")
                return
            kind = "a finished run" if same else "a run with other settings"
            raise ValueError(f"{folder} holds {kind}. Give another --output, or --overwrite.")
        values = [*config.settings.values(), *(x for line in config.grid.values() for x in line)]
        values += [x for value in values if isinstance(value, list) for x in value]
        if inside := [x for x in values if Path(str(x)).is_relative_to(folder.resolve())]:
            raise ValueError(f"--overwrite would remove {inside[0]}, which this run reads.")
        shutil.rmtree(folder)
    (folder / _UNFINISHED).mkdir(parents=True)
    (folder / _SETTINGS).write_text(config.as_toml(), "utf-8")
    versions = {"jaxcount": __version__, "python": platform.python_version()}
    versions |= {name: version(name) for name in _LIBRARIES} | {"backend": jax.default_backend()}
    (folder / _VERSIONS).write_text(json.dumps(versions, indent=2) + "\n")


def _run_once(config: Config, changes: dict[str, Any], folder: Path, checkpoints: Path) -> Path:
    """Returns the file of the run's printed text, which appears only once the run is complete."""
    from jaxcount.numerics.devices import is_leader

    name = config.command.name
    printed = folder / {"predict": "predictions.csv", "simulate": "counts.csv"}.get(
        name, "report.txt"
    )
    if printed.exists():
        return printed
    folder.mkdir(exist_ok=True)
    places: dict[str, Any] = {}
    if config.takes("checkpoint"):
        places = {
            "output": folder,
            "save": folder / "model.jaxcount",
            "checkpoint": checkpoints,
            "overwrite": True,
        }
    elif config.takes("output") and config.takes("overwrite"):
        places = {"output": folder, "overwrite": True}
    if annotated := (config.settings | changes).get("annotate"):
        places |= {"annotate": folder / Path(annotated).name, "overwrite": True}
    usual = find_spec("matplotlib") is not None
    if config.takes("pictures") and (usual if config.pictures is None else config.pictures):
        places["pictures"] = folder / "pictures"
    if not is_leader():
        config.job(changes | places).finish(sys.stdout)
        return printed
    partial = printed.with_suffix(".partial")
    with open(partial, "w", encoding="utf-8") as file:
        config.job(changes | places).finish(file)
    return partial.replace(printed)


def _figures(folder: Path) -> dict[str, Any]:
    """The single numbers of a result."""
    result = json.loads((folder / RESULT).read_text()) if (folder / RESULT).exists() else {}
    if len(priors := result.get("priors", [])) == 1:
        result |= {name: priors[0][name] for name in ("log_evidence", "standard_error")}
    return {name: value for name, value in result.items() if isinstance(value, int | float)}


def _run_reports(config: Config, folder: Path, *, overwrite: bool) -> Iterator["Report"]:
    import pandas as pd

    from jaxcount.io.writing import write_csv
    from jaxcount.numerics.devices import is_leader
    from jaxcount.reports.report import Report, Verbatim

    lines = []
    if is_leader():
        _prepare(folder, config, overwrite=overwrite)
    together()
    for number, changes in enumerate(config.runs(), 1):
        place = folder / str(number) if config.grid else folder
        if changes:
            say(f"Run {number}: {', '.join(f'{key} = {x}' for key, x in changes.items())}")
        printed = _run_once(config, changes, place, folder / _UNFINISHED / str(number))
        together()
        lines.append({"run": number} | changes | (_figures(place) if is_leader() else {}))
    if not is_leader():
        return
    if config.grid:
        write_csv(summary := pd.DataFrame(lines), folder / "summary.csv")
        yield Report(text=summary.to_string(index=False).split("\n"))
    elif printed.suffix == ".txt":
        yield Report(text=[Verbatim(printed.read_text("utf-8"))])
    shutil.rmtree(folder / _UNFINISHED)
    say(f"The run is in {folder}.")
