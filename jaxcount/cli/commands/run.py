"""The options of ``jaxcount run``."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import typer

from jaxcount.cli.options import (
    Outputs,
)


@dataclass(frozen=True, kw_only=True)
class RunOptions:
    """Run the experiment in CONFIG, or resume it."""

    config: Annotated[Path, typer.Argument(help="A TOML file with a command and its options.")]
    output: Annotated[
        Path | None,
        typer.Option(help="The folder to write.", show_default="results/NAME, beside CONFIG"),
    ] = None
    root: Annotated[
        Path | None,
        typer.Option(help="The base folder of the config's paths.", show_default="CONFIG's folder"),
    ] = None
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace an earlier run.")] = False

    @property
    def outputs(self) -> Outputs:
        return Outputs()  # The config's own command writes the files.
