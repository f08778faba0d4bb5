"""``jaxcount discover``."""

from pathlib import Path
from typing import Annotated

import typer

from jaxcount.cli.options import Data, Features, Files, Json, Labels, Pictures, Seed, result_option
from jaxcount.cli.outputs import Job, Outputs


def discover(
    data: Data,
    by: Annotated[
        str | None,
        typer.Option(help="A column about the samples, or label, for a curve for each group."),
    ] = None,
    forecast: Annotated[
        int | None,
        typer.Option(help="Rows to look ahead.", min=1, show_default="as many as each group has"),
    ] = None,
    depth: Annotated[
        float, typer.Option(help="For deeper counting: a multiple of the present total.", min=1)
    ] = 2.0,
    level: Annotated[float, typer.Option(help="The probability of each interval.")] = 0.9,
    splits: Annotated[int, typer.Option(help="Random splits for the back-test, or 0.", min=0)] = 20,
    seed: Seed = 0,
    labels: Labels = None,
    output: Annotated[Path | None, result_option("A folder to write tables and JSON in.")] = None,
    pictures: Pictures = None,
    overwrite: Annotated[bool, result_option("Replace earlier results.", "--overwrite")] = False,
    as_json: Json = False,
    *,
    files: Files,
) -> Job:
    """Estimate how many features DATA has not seen, and what more sampling would find."""
    from jaxcount.reports.discovery_report import TABLES, discovery_reports

    outputs = Outputs(output=output, pictures=pictures, overwrite=overwrite, as_json=as_json)
    outputs.claim(TABLES)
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
