"""The options of ``jaxcount compare``."""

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
class CompareSettings(Settings):
    """The arguments of `feature_effects`."""

    renamed = Settings.renamed | {"group": "groups", "shuffles": "num_shuffles"}

    group: Annotated[
        list[str] | None,
        typer.Option(
            help="A group to compare. Repeat it, the reference first.", show_default="all"
        ),
    ] = None
    adjust_for: Annotated[
        list[str] | None, typer.Option(help="A column with a further covariate. May repeat.")
    ] = None
    strata: Annotated[str | None, typer.Option(help="A column with the pairs or batches.")] = None
    subject: Annotated[
        str | None, typer.Option(help="A column with the patient, if each has several rows.")
    ] = None
    against: Annotated[
        str | None,
        typer.Option(help="Give rest to compare each group with all the others.", metavar="rest"),
    ] = None
    formula: Annotated[
        str | None, typer.Option(help="A model such as '~ batch + genotype * treatment'.")
    ] = None
    continuous: Annotated[
        list[str] | None, typer.Option(help="A column of amounts that look like codes. May repeat.")
    ] = None
    depth: Annotated[
        str | None,
        model_option("A column with the rows' depths (size factors).", show_default="estimated"),
    ] = None
    log2_threshold: Annotated[
        float, model_option("Test for a log2 fold change beyond this size.", min=0)
    ] = 0.0
    min_prevalence: Annotated[
        float, model_option("Test features that occur in this fraction of the rows.", min=0, max=1)
    ] = 0.1
    false_discovery_rate: Annotated[
        float, model_option("The largest q-value that is significant.")
    ] = 0.05
    level: Annotated[float, model_option("The probability of each interval.")] = 0.95
    shuffles: Annotated[int, model_option("Label permutations for the self-check.", min=0)] = 20
    seed: Seed = 0


@dataclass(frozen=True, kw_only=True)
class CompareOptions:
    """Find the features of DATA that differ between groups, with their fold changes."""

    data: Data
    by: Annotated[
        str | None,
        typer.Option(
            help="The metadata column with the groups or a number, or a term of --formula.",
            show_default="the labels",
        ),
    ] = None
    sum_rows: Annotated[
        list[str] | None,
        typer.Option(help="First add up the rows that agree in this column. May repeat."),
    ] = None
    settings: CompareSettings
    show: Annotated[int, typer.Option(help="Features to print.", min=1)] = 20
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
