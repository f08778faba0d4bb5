"""The options of ``jaxcount simulate``."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import typer

from jaxcount.cli.options import (
    Outputs,
    Overwrite,
    Pictures,
    Process,
    ProcessName,
    Seed,
    model_option,
)


@dataclass(frozen=True, kw_only=True)
class SimulateOptions:
    """Draw a count matrix from a prior. Without --output, it is printed as CSV."""

    process: Process = ProcessName.gnbp
    rows: Annotated[int, model_option("The number of rows.", min=1)] = 10
    mass: Annotated[float, model_option("More mass gives more columns.")] = 10.0
    concentration: Annotated[
        float, model_option("A larger concentration gives smaller counts.")
    ] = 2.0
    discount: Annotated[
        float, model_option("Below 1. A larger discount gives more rare columns.")
    ] = 0.0
    shape: Annotated[
        float | None,
        model_option("The marked GNBP's s. A smaller one spreads the scales.", show_default="0.5"),
    ] = None
    probs: Annotated[
        list[float] | None,
        model_option("Either GNBP's p. Give it once, or once for each row.", show_default="0.5"),
    ] = None
    dispersion: Annotated[
        list[float] | None,
        model_option("The BNBP's r. Give it once, or once for each row.", show_default="1"),
    ] = None
    seed: Seed = 0
    output: Annotated[Path | None, typer.Option(help="A .csv or .mtx file.")] = None
    pictures: Pictures = None
    overwrite: Overwrite = False

    @property
    def outputs(self) -> Outputs:
        return Outputs(pictures=self.pictures, overwrite=self.overwrite)
