"""The ``jaxcount`` command, and the options that come before the name of any of its commands."""

from typing import Annotated

import typer

from jaxcount import __version__
from jaxcount.cli import launch
from jaxcount.cli.catalogue import COMMANDS
from jaxcount.cli.runtime import for_typer
from jaxcount.cli.terminal import write_utf8

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
for command in COMMANDS.values():
    app.command(command.name)(for_typer(command))


def _print_version(wanted: bool) -> None:
    if wanted:
        typer.echo(f"jaxcount {__version__}")
        raise typer.Exit


@app.callback()
def main(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
    distributed: Annotated[
        bool, typer.Option("--distributed", help="Run as one task of a Slurm job, under srun.")
    ] = False,
    coordinator: Annotated[
        str | None,
        typer.Option(help="Without Slurm: the address of process 0.", metavar="HOST:PORT"),
    ] = None,
    num_processes: Annotated[
        int | None, typer.Option(help="The number of processes.", min=1)
    ] = None,
    process_id: Annotated[
        int | None, typer.Option(help="This process's index, from 0.", min=0)
    ] = None,
) -> None:
    """Bayesian models for count matrices whose number of columns is not known in advance."""
    write_utf8()
    given = launch.Launch(coordinator, num_processes, process_id)
    is_distributed = distributed or any(value is not None for value in given)
    launch.launch = given if is_distributed else None
