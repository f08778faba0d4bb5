"""``jaxcount compare``."""

from pathlib import Path
from typing import Annotated

import typer

from jaxcount.cli.options import (
    Data,
    Features,
    Files,
    Json,
    Labels,
    Pictures,
    Seed,
    model_option,
    result_option,
)
from jaxcount.cli.outputs import Job, Outputs


def compare(
    data: Data,
    by: Annotated[
        str | None,
        typer.Option(
            help="The column with the groups, or with numbers.", show_default="the labels"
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
    strata: Annotated[str | None, typer.Option(help="That with the pairs or batches.")] = None,
    depth: Annotated[
        str | None, model_option("That with the rows' depths.", show_default="estimated")
    ] = None,
    min_prevalence: Annotated[
        float, model_option("The share of rows that a tested feature must be in.", min=0, max=1)
    ] = 0.1,
    false_discovery_rate: Annotated[float, model_option("The largest q-value of a call.")] = 0.05,
    level: Annotated[float, model_option("The probability of each interval.")] = 0.95,
    shuffles: Annotated[int, model_option("Shuffles of the groups for the check.", min=0)] = 20,
    seed: Seed = 0,
    show: Annotated[int, typer.Option(help="Features to print.", min=1)] = 20,
    labels: Labels = None,
    output: Annotated[Path | None, result_option("A folder to write tables and JSON in.")] = None,
    pictures: Pictures = None,
    overwrite: Annotated[bool, result_option("Replace earlier results.", "--overwrite")] = False,
    as_json: Json = False,
    *,
    files: Files,
) -> Job:
    """Find the features of DATA that differ between groups, with their fold changes."""
    from jaxcount.reports.effect_report import TABLES, effect_reports

    outputs = Outputs(output=output, pictures=pictures, overwrite=overwrite, as_json=as_json)
    outputs.claim(TABLES)
    counts = files.reader(Features()).read(data, labels, outputs.monitor).counts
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
