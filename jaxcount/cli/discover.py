"""``jaxcount discover``."""

from typing import Annotated

import typer

from jaxcount.cli.options import (
    Data,
    Features,
    Files,
    Json,
    Labels,
    Output,
    Overwrite,
    Pictures,
    Seed,
)
from jaxcount.cli.outputs import Job, Outputs


def discover(
    data: Data,
    by: Annotated[
        str | None,
        typer.Option(help="Analyse each group of this metadata column, or of label."),
    ] = None,
    forecast: Annotated[
        int | None,
        typer.Option(
            help="Further rows to forecast.", min=1, show_default="as many as each group has"
        ),
    ] = None,
    depth: Annotated[
        float, typer.Option(help="Also forecast at this multiple of the present depth.", min=1)
    ] = 2.0,
    level: Annotated[float, typer.Option(help="The probability of each interval.")] = 0.9,
    splits: Annotated[int, typer.Option(help="Random splits for the back-test, or 0.", min=0)] = 20,
    seed: Seed = 0,
    labels: Labels = None,
    output: Output = None,
    pictures: Pictures = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
    *,
    files: Files,
) -> Job:
    """Estimate how many features DATA has not seen, and what more sampling would find."""
    from jaxcount.cli.reports.discovery_report import discovery_reports

    outputs = Outputs(output=output, pictures=pictures, overwrite=overwrite, as_json=as_json)
    dataset = files.reader(Features()).dataset(data, outputs.monitor, labels=labels)
    reports = discovery_reports(
        dataset.training.counts,
        outputs.monitor,
        by=by,
        missing=files.missing_label,
        forecast_rows=forecast,
        depth=depth,
        level=level,
        num_splits=splits,
        seed=seed,
    )
    return Job(reports, outputs)
