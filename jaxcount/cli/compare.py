"""``jaxcount compare``."""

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
    model_option,
)
from jaxcount.cli.outputs import Job, Outputs


def compare(
    data: Data,
    by: Annotated[
        str | None,
        typer.Option(
            help="The metadata column with the groups, or a continuous variable.",
            show_default="the labels",
        ),
    ] = None,
    group: Annotated[
        list[str] | None,
        typer.Option(
            help="A group to compare. Repeat it, the reference first.", show_default="all"
        ),
    ] = None,
    adjust_for: Annotated[
        list[str] | None, typer.Option(help="A column with a further covariate. May repeat.")
    ] = None,
    strata: Annotated[str | None, typer.Option(help="A column with the pairs or batches.")] = None,
    depth: Annotated[
        str | None,
        model_option("A column with the rows' depths (size factors).", show_default="estimated"),
    ] = None,
    min_prevalence: Annotated[
        float, model_option("Test features that occur in this fraction of the rows.", min=0, max=1)
    ] = 0.1,
    false_discovery_rate: Annotated[
        float, model_option("The largest q-value that is significant.")
    ] = 0.05,
    level: Annotated[float, model_option("The probability of each interval.")] = 0.95,
    shuffles: Annotated[int, model_option("Label permutations for the self-check.", min=0)] = 20,
    seed: Seed = 0,
    show: Annotated[int, typer.Option(help="Features to print.", min=1)] = 20,
    labels: Labels = None,
    output: Output = None,
    pictures: Pictures = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
    *,
    files: Files,
) -> Job:
    """Find the features of DATA that differ between groups, with their fold changes."""
    from jaxcount.cli.reports.effect_report import effect_reports

    outputs = Outputs(output=output, pictures=pictures, overwrite=overwrite, as_json=as_json)
    counts = files.reader(Features()).dataset(data, outputs.monitor, labels=labels).training.counts
    reports = effect_reports(
        counts,
        outputs.monitor,
        by=by,
        missing=files.missing_label,
        show=show,
        groups=group or None,
        adjust_for=adjust_for or None,
        strata=strata,
        depth=depth,
        min_prevalence=min_prevalence,
        false_discovery_rate=false_discovery_rate,
        level=level,
        num_shuffles=shuffles,
        random_state=seed,
    )
    return Job(reports, outputs)
