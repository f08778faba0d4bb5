"""``jaxcount predict``."""

from pathlib import Path
from typing import Annotated

import typer

from jaxcount.cli.options import Annotate, Data, FalseAlarmRate, Features, Files
from jaxcount.cli.outputs import Job, Outputs


def predict(
    model: Annotated[Path, typer.Argument(help="A file from --save or jaxcount.save.")],
    data: Data,
    probabilities: Annotated[
        bool,
        typer.Option(
            "--probabilities", help="Add the probability of each class, cluster or state."
        ),
    ] = False,
    batch_size: Annotated[int, typer.Option(help="Rows to read at a time.", min=1)] = 8192,
    float32: Annotated[
        bool | None,
        typer.Option(
            "--float32/--float64",
            help="Score a classifier in float32.",
            show_default="float32 on a GPU",
        ),
    ] = None,
    false_alarm_rate: FalseAlarmRate = None,
    annotate: Annotate = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace an existing --annotate file.")
    ] = False,
    *,
    files: Files,
) -> Job:
    """Print CSV with each row's class, topics, cluster, state or log probability under MODEL."""
    from jaxcount.cli.reports.prediction_report import prediction_reports

    outputs = Outputs(overwrite=overwrite)
    reports = prediction_reports(
        model,
        data,
        files.reader(Features()),
        outputs.monitor,
        batch_size=batch_size,
        dtype=None if float32 is None else "float32" if float32 else "float64",
        false_alarm_rate=false_alarm_rate,
        probabilities=probabilities,
        annotate=annotate,
    )
    return Job(reports, outputs)
