"""The options of ``jaxcount regimes``."""

from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from jaxcount.cli.options import (
    HalfWarmup,
    NumChains,
    Outputs,
    Seed,
    Settings,
    file_option,
    model_option,
    sweeps_option,
)


class EmissionName(StrEnum):
    poisson = "poisson"
    gaussian = "gaussian"
    categorical = "categorical"


@dataclass(frozen=True, kw_only=True)
class RegimesSettings(Settings):
    """The arguments of `HiddenMarkovModel`."""

    numbers_or_infer = ("stickiness",)

    emission: Annotated[
        EmissionName | None,
        model_option(
            "The distribution of a step: for counts, measurements or symbols.",
            show_default="poisson",
        ),
    ] = None
    stickiness: Annotated[
        str,
        model_option(
            "The self-transition weight, or infer. More gives longer regimes.", metavar="KAPPA"
        ),
    ] = "infer"
    truncation: Annotated[
        int, model_option("The states that there is room for at first. It grows.", min=2)
    ] = 100
    max_truncation: Annotated[int, model_option("The limit of that growth.", min=2)] = 1000
    num_sweeps: Annotated[int | None, sweeps_option(1_000)] = None
    num_warmup: HalfWarmup = None
    thinning: Annotated[int, model_option("Sweeps between kept draws.", min=1)] = 20
    num_chains: NumChains = 4
    seed: Seed = 0


@dataclass(frozen=True, kw_only=True)
class RegimesOptions:
    """Find the hidden states of the sequences in DATA, and how many there are."""

    data: Annotated[
        Path, typer.Argument(help="A table with a row for each time step, or - for standard input.")
    ]
    heldout: Annotated[Path | None, typer.Option(help="A file of held-out sequences to score.")] = (
        None
    )
    forecast: Annotated[int, typer.Option(help="Further steps to forecast.", min=0, max=10_000)] = 0
    settings: RegimesSettings
    column: Annotated[
        list[str] | None, file_option("A column of observations. May repeat.", show_default="all")
    ] = None
    time_column: Annotated[str | None, file_option("The column of times, or '' for none.")] = None
    sequence_column: Annotated[
        str | None, file_option("The column that names each step's sequence.")
    ] = None
    day_first: Annotated[
        bool | None,
        typer.Option(
            "--day-first/--month-first",
            help="How to read dates such as 01/02/2024.",
            rich_help_panel="Files",
        ),
    ] = None
    missing_label: Annotated[
        str | None,
        file_option("The word or code for a missing value.", show_default="NA and the like"),
    ] = None
    ignore_case: Annotated[
        bool | None, file_option("Whether symbols such as Sun and sun are the same.")
    ] = None
    skip_blank_lines: Annotated[
        bool | None, file_option("Skip them, or else take them for missing steps.")
    ] = None
    characters: Annotated[
        bool,
        typer.Option(
            "--characters", help="Take a text's characters as symbols.", rich_help_panel="Files"
        ),
    ] = False
    header: Annotated[bool | None, file_option("Whether the first row is a header.")] = None
    delimiter: Annotated[str | None, file_option("The character between cells.")] = None
    quote: Annotated[str | None, file_option("The quote character, or '' for none.")] = None
    encoding: Annotated[str, file_option("The text encoding of the files.")] = "utf-8-sig"
    sheet: Annotated[str | None, file_option("The sheet of a workbook.")] = None
    variable: Annotated[str | None, file_option("The array in a .mat or .npz file.")] = None
    outputs: Outputs
