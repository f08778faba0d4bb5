"""The ``jaxcount`` command, its global options and its list of commands.

Each command has a module that declares its options. It imports the function that does its work from
`cli.reports` only when it runs, so that help does not wait for JAX.
"""

from typing import Annotated

import typer

from jaxcount import __version__
from jaxcount.cli import launch
from jaxcount.cli.classify import classify, demo
from jaxcount.cli.cluster import cluster
from jaxcount.cli.compare import compare
from jaxcount.cli.discover import discover
from jaxcount.cli.fit import fit
from jaxcount.cli.inspect import inspect
from jaxcount.cli.predict import predict
from jaxcount.cli.regimes import regimes
from jaxcount.cli.run import run
from jaxcount.cli.runtime import command
from jaxcount.cli.simulate import simulate
from jaxcount.cli.terminal import write_utf8
from jaxcount.cli.topics import topics

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
_MODELS = classify, fit, discover, compare, topics, cluster, regimes
for function in inspect, *_MODELS, predict, run, simulate, demo:
    app.command()(command(function, uses_jax=function not in (inspect, discover, cluster)))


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
    launch.launch = given if distributed or set(given) != {None} else None
