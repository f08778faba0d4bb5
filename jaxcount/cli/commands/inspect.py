"""The options of ``jaxcount inspect``."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import typer

from jaxcount.cli.options import (
    Features,
    Files,
    Json,
    Labels,
    Outputs,
)


@dataclass(frozen=True, kw_only=True)
class InspectOptions:
    """Show how DATA is read: its shape, format, names, labels, metadata and depths."""

    data: Annotated[
        Path,
        typer.Argument(
            help="A wide or long table of counts, or one of texts, as CSV, TSV, Excel, Parquet or "
            "JSON; Matrix Market, svmlight, LDA-C, UCI, NumPy or MATLAB; 10x, AnnData, Loom or "
            "BIOM; a folder with a folder of texts for each class; or - for standard input."
        ),
    ]
    labels: Labels = None
    as_json: Json = False
    features: Features
    files: Files

    @property
    def outputs(self) -> Outputs:
        return Outputs(as_json=self.as_json)
