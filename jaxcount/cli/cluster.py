"""``jaxcount cluster``."""

from pathlib import Path
from typing import Annotated

import typer

from jaxcount.cli import launch
from jaxcount.cli.options import (
    Annotate,
    ColorBy,
    Data,
    Features,
    Files,
    HalfWarmup,
    Labels,
    LikelihoodName,
    NumChains,
    PriorName,
    Seed,
    model_option,
    number_or_infer,
    sweeps_option,
)
from jaxcount.cli.outputs import Job, Outputs


def cluster(
    data: Data,
    compare: Annotated[
        bool, typer.Option("--compare", help="Also score every prior on held-out rows.")
    ] = False,
    heldout: Annotated[Path | None, typer.Option(help="A file of held-out rows to score.")] = None,
    set_aside: Annotated[
        int | None,
        typer.Option(help="Hold out this many of DATA's rows, and score them.", min=1),
    ] = None,
    sample: Annotated[
        int | None, typer.Option(help="Take only this many rows of DATA, at random.", min=1)
    ] = None,
    top: Annotated[int, typer.Option(help="Features to list for a cluster.", min=1)] = 8,
    show: Annotated[int, typer.Option(help="Clusters to print.", min=1)] = 30,
    prior: Annotated[PriorName, model_option("The prior on partitions.")] = PriorName.uniform,
    n_clusters: Annotated[
        int | None, model_option("Merge or split to get this number of clusters.", min=1)
    ] = None,
    concentration: Annotated[
        str, model_option("A number, or infer. More gives more clusters.", metavar="THETA")
    ] = "infer",
    discount: Annotated[
        str, model_option("For pitman-yor and generalized: a number, or infer.", metavar="ALPHA")
    ] = "infer",
    likelihood: Annotated[
        LikelihoodName, model_option("The likelihood of a row, given its cluster.")
    ] = LikelihoodName.auto,
    coarseness: Annotated[
        float, model_option("More gives fewer clusters. 1 gives the best held-out likelihood.")
    ] = 3.0,
    shuffle: Annotated[bool, model_option("Take the rows in a random order.")] = True,
    num_sweeps: Annotated[int | None, sweeps_option(100)] = None,
    num_warmup: HalfWarmup = None,
    num_chains: NumChains = 4,
    seed: Seed = 0,
    labels: Labels = None,
    color_by: ColorBy = None,
    annotate: Annotate = None,
    *,
    outputs: Outputs,
    features: Features,
    files: Files,
) -> Job:
    """Find the clusters of DATA's rows, and how many there are."""
    from jaxcount.cli.reports.anndata_copy import check_copyable
    from jaxcount.cli.reports.cluster_report import cluster_reports

    if launch.launch is not None:
        raise ValueError("cluster runs its chains on the cores of one process, so start only one.")
    theta = number_or_infer("--concentration", concentration)
    alpha = number_or_infer("--discount", discount)
    dataset = files.reader(features).dataset(
        data, outputs.monitor, labels=labels, heldout=heldout, color_by=color_by
    )
    check_copyable(annotate, data, dataset.table)
    reports = cluster_reports(
        dataset,
        outputs.monitor,
        compare=compare,
        set_aside=set_aside,
        sample=sample,
        top=top,
        show=show,
        annotate=annotate,
        prior=prior.value,
        n_clusters=n_clusters,
        concentration=theta,
        discount=alpha,
        likelihood=likelihood.value,
        coarseness=coarseness,
        shuffle=shuffle,
        num_sweeps=num_sweeps,
        num_warmup=num_warmup,
        num_chains=num_chains,
        random_state=seed,
    )
    return Job(reports, outputs)
