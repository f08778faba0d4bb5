"""``jaxcount simulate``."""

from pathlib import Path
from typing import Annotated

import typer

from jaxcount.cli.options import Overwrite, Pictures, Process, ProcessName, Seed, model_option
from jaxcount.cli.outputs import Job, Outputs


def simulate(
    process: Process = ProcessName.gnbp,
    rows: Annotated[int, model_option("The number of rows.", min=1)] = 10,
    mass: Annotated[float, model_option("More mass gives more columns.")] = 10.0,
    concentration: Annotated[
        float, model_option("A larger concentration gives smaller counts.")
    ] = 2.0,
    discount: Annotated[
        float, model_option("Below 1. A larger discount gives more rare columns.")
    ] = 0.0,
    probs: Annotated[
        list[float] | None,
        model_option("The GNBP's p. Give it once, or once for each row.", show_default="0.5"),
    ] = None,
    dispersion: Annotated[
        list[float] | None,
        model_option("The BNBP's r. Give it once, or once for each row.", show_default="1"),
    ] = None,
    seed: Seed = 0,
    output: Annotated[Path | None, typer.Option(help="A .csv or .mtx file.")] = None,
    pictures: Pictures = None,
    overwrite: Overwrite = False,
) -> Job:
    """Draw a count matrix from a prior. Without --output, it is printed as CSV."""
    from jaxcount.cli.reports.simulation_report import simulation_reports

    outputs = Outputs(pictures=pictures, overwrite=overwrite)
    reports = simulation_reports(
        process.value,
        rows,
        mass,
        concentration,
        outputs.monitor,
        discount=discount,
        seed=seed,
        output=output,
        probs=probs,
        dispersion=dispersion,
    )
    return Job(reports, outputs)
