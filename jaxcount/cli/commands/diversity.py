"""The options of ``jaxcount diversity``."""

from dataclasses import dataclass
from typing import Annotated

import typer

from jaxcount.cli.options import (
    Data,
    Files,
    Json,
    Labels,
    Output,
    Outputs,
    Overwrite,
    Pictures,
    Settings,
)


@dataclass(frozen=True, kw_only=True)
class DiversitySettings(Settings):
    """The arguments of `diversity`."""

    by: Annotated[
        str | None, typer.Option(help="The metadata column with the groups or sites, or label.")
    ] = None
    orders: Annotated[
        list[int] | None,
        typer.Option(help="An order of Hill number. May repeat.", show_default="0, 1, 2"),
    ] = None
    depth: Annotated[
        int | None,
        typer.Option(help="Compare samples at this total count, or this number of rows.", min=1),
    ] = None
    coverage: Annotated[
        float | None, typer.Option(help="Compare samples at this coverage, such as 0.95.")
    ] = None
    presences: Annotated[
        bool | None,
        typer.Option(
            help="Use only presences, with each group's rows as one sample.",
            show_default="for a table of 0 and 1",
        ),
    ] = None
    level: Annotated[float, typer.Option(help="The probability of each interval.")] = 0.9


@dataclass(frozen=True, kw_only=True)
class DiversityOptions:
    """Estimate the Hill numbers of each sample in DATA, as asymptotes or at equal effort."""

    data: Data
    settings: DiversitySettings
    show: Annotated[int, typer.Option(help="Samples to print.", min=1)] = 20
    labels: Labels = None
    output: Output = None
    pictures: Pictures = None
    overwrite: Overwrite = False
    as_json: Json = False
    files: Files

    @property
    def outputs(self) -> Outputs:
        return Outputs(
            output=self.output,
            pictures=self.pictures,
            overwrite=self.overwrite,
            as_json=self.as_json,
        )
