"""``jaxcount topics``."""

from pathlib import Path
from typing import Annotated

import typer

from jaxcount.cli.options import (
    Annotate,
    ColorBy,
    Data,
    Features,
    Files,
    HalfWarmup,
    Hyperpriors,
    Labels,
    NumChains,
    Preset,
    SamplerName,
    Seed,
    TopicProcessName,
    model_option,
    number_or_infer,
    sweeps_option,
)
from jaxcount.cli.outputs import Job, Outputs


def topics(
    data: Data,
    heldout: Annotated[
        Path | None, typer.Option(help="Held-out tokens of the same documents, for perplexity.")
    ] = None,
    top: Annotated[int, typer.Option(help="Words to list for a topic.", min=1)] = 8,
    show: Annotated[int, typer.Option(help="Topics to print.", min=1)] = 30,
    process: Annotated[
        TopicProcessName, model_option("The prior on topics.")
    ] = TopicProcessName.bnbp,
    n_topics: Annotated[
        int | None, model_option("An upper bound on the number of topics.", min=1)
    ] = None,
    smoothing: Annotated[
        str,
        model_option(
            "The topics' Dirichlet parameter, or infer. Less gives more topics.", metavar="ETA"
        ),
    ] = "0.05",
    sampler: Annotated[SamplerName, model_option("The Gibbs sampler.")] = SamplerName.auto,
    num_sweeps: Annotated[int | None, sweeps_option(1_000)] = None,
    num_warmup: HalfWarmup = None,
    num_chains: NumChains = 1,
    initial_topics: Annotated[int | None, model_option("Topics to start with.", min=1)] = None,
    truncation: Annotated[
        int, model_option("The atoms with which the blocked sampler starts.", min=1)
    ] = 512,
    hyperpriors: Hyperpriors = Preset.default,
    max_tokens: Annotated[
        int, model_option("Refuse a corpus with more tokens than this.", min=1)
    ] = 50_000_000,
    seed: Seed = 0,
    labels: Labels = None,
    color_by: ColorBy = None,
    annotate: Annotate = None,
    *,
    outputs: Outputs,
    features: Features,
    files: Files,
) -> Job:
    """Find the topics of DATA, and how many there are."""
    from jaxcount.cli.reports.anndata_copy import check_copyable
    from jaxcount.cli.reports.topic_report import topic_reports

    eta = number_or_infer("--smoothing", smoothing)
    dataset = files.reader(features).dataset(
        data, outputs.monitor, labels=labels, heldout=heldout, color_by=color_by
    )
    check_copyable(annotate, data, dataset.table)
    reports = topic_reports(
        dataset,
        outputs.monitor,
        top=top,
        show=show,
        annotate=annotate,
        process=process.value,
        n_topics=n_topics,
        smoothing=eta,
        sampler=sampler.value,
        num_sweeps=num_sweeps,
        num_warmup=num_warmup,
        num_chains=num_chains,
        initial_topics=initial_topics,
        truncation=truncation,
        hyperpriors=hyperpriors.value,
        max_tokens=max_tokens,
        random_state=seed,
    )
    return Job(reports, outputs)
