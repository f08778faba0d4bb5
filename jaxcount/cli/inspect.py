"""``jaxcount inspect``."""

from pathlib import Path
from typing import Annotated

import typer

from jaxcount.cli.options import Features, Files, Json, Labels
from jaxcount.cli.outputs import Job, Outputs


def inspect(
    data: Annotated[
        Path,
        typer.Argument(
            help="A wide or long table of counts, or one of texts, as CSV, TSV, Excel, Parquet or "
            "JSON; Matrix Market, svmlight, LDA-C, UCI, NumPy or MATLAB; 10x, AnnData, Loom or "
            "BIOM; a folder with a folder of texts for each class; or - for standard input."
        ),
    ],
    labels: Labels = None,
    as_json: Json = False,
    *,
    features: Features,
    files: Files,
) -> Job:
    """Show how DATA is read: its shape, format, names, labels, metadata and depths."""
    from jaxcount.cli.reports.inputs import inspection_reports

    outputs = Outputs(as_json=as_json)
    return Job(inspection_reports(data, files.reader(features), labels, outputs.monitor), outputs)
