"""The options of ``jaxcount predict``."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import typer

from jaxcount.cli.options import (
    Annotate,
    Data,
    FalseAlarmRate,
    FileFormat,
    Outputs,
    StopWords,
)


@dataclass(frozen=True, kw_only=True)
class PredictOptions:
    """Print CSV with each row's class, topics, cluster, state or log probability under MODEL."""

    model: Annotated[Path, typer.Argument(help="A file from --save or jaxcount.save.")]
    data: Data
    probabilities: Annotated[
        bool,
        typer.Option(
            "--probabilities", help="Add the probability of each class, cluster or state."
        ),
    ] = False
    batch_size: Annotated[int, typer.Option(help="Rows to read at a time.", min=1)] = 8192
    float32: Annotated[
        bool | None,
        typer.Option(
            "--float32/--float64",
            help="Score a classifier in float32.",
            show_default="float64",
        ),
    ] = None
    false_alarm_rate: FalseAlarmRate = None
    annotate: Annotate = None
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace an existing --annotate file.")
    ] = False
    # A model from a file of format 1 does not remember its stop words.
    stop_words: StopWords = None
    files: FileFormat

    @property
    def outputs(self) -> Outputs:
        return Outputs(overwrite=self.overwrite)
