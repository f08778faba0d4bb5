"""The options of ``jaxcount discover``."""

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
    Seed,
)


@dataclass(frozen=True, kw_only=True)
class DiscoverOptions:
    """Estimate how many features DATA has not seen, and what more sampling would find."""

    data: Data
    by: Annotated[
        str | None,
        typer.Option(help="Analyse each group of this metadata column, or of label."),
    ] = None
    forecast: Annotated[
        int | None,
        typer.Option(
            help="Further rows to forecast, or further counts for one sample.",
            min=1,
            show_default="as many as each group has",
        ),
    ] = None
    depth: Annotated[
        float, typer.Option(help="Also forecast at this multiple of the present depth.", min=1)
    ] = 2.0
    level: Annotated[float, typer.Option(help="The probability of each interval.")] = 0.9
    splits: Annotated[int, typer.Option(help="Random splits for the back-test, or 0.", min=0)] = 20
    seed: Seed = 0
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
