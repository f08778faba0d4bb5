"""The options of ``jaxcount power``."""

from dataclasses import dataclass
from typing import Annotated

import typer

from jaxcount.cli.options import (
    Data,
    Features,
    Files,
    Json,
    Labels,
    Output,
    Outputs,
    Overwrite,
    Pictures,
    Seed,
    Settings,
    model_option,
)


@dataclass(frozen=True, kw_only=True)
class PowerSettings(Settings):
    """The arguments of `power`."""

    num_rows: Annotated[
        list[int] | None,
        typer.Option(help="The rows in each group. May repeat.", min=2, show_default="10, 20, 40"),
    ] = None
    log2_fold_change: Annotated[
        list[float] | None,
        typer.Option(help="The size of each change. May repeat.", show_default="2"),
    ] = None
    depth: Annotated[
        list[int] | None,
        typer.Option(help="The median total of a row. May repeat.", min=1, show_default="DATA's"),
    ] = None
    features: Annotated[
        list[str] | None,
        model_option(
            "A feature that may change. May repeat.", show_default="those in a quarter of the rows"
        ),
    ] = None
    share: Annotated[float, model_option("The fraction of those that change.", min=0, max=1)] = 0.1
    false_discovery_rate: Annotated[
        float, model_option("The largest q-value that is significant.")
    ] = 0.05
    num_studies: Annotated[int, model_option("Studies to simulate for each design.", min=2)] = 20
    seed: Seed = 0


@dataclass(frozen=True, kw_only=True)
class PowerOptions:
    """Plan a study from the pilot in DATA: the power of compare, by rows, depth and change."""

    data: Data
    by: Annotated[
        str | None,
        typer.Option(help="The metadata column with --group.", show_default="the labels"),
    ] = None
    group: Annotated[
        str | None, typer.Option(help="Take only this group as the pilot, such as the controls.")
    ] = None
    settings: PowerSettings
    labels: Labels = None
    output: Output = None
    pictures: Pictures = None
    overwrite: Overwrite = False
    as_json: Json = False
    features: Features
    files: Files

    @property
    def outputs(self) -> Outputs:
        return Outputs(
            output=self.output,
            pictures=self.pictures,
            overwrite=self.overwrite,
            as_json=self.as_json,
        )
