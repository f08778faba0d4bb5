"""``jaxcount fit``."""

from typing import Annotated

import typer

from jaxcount.cli.options import (
    ColorBy,
    Data,
    Discount,
    Features,
    Files,
    Hyperpriors,
    KernelName,
    Labels,
    Method,
    MethodName,
    Preset,
    Process,
    ProcessName,
    Seed,
    model_option,
    number_or_infer,
)
from jaxcount.cli.outputs import Job, Outputs


def fit(
    data: Data,
    process: Process = ProcessName.gnbp,
    discount: Discount = "0",
    method: Method = MethodName.gibbs,
    kernel: Annotated[KernelName, model_option("The Gibbs sampler.")] = KernelName.collapsed,
    hyperpriors: Hyperpriors = Preset.default,
    num_chains: Annotated[int, model_option("Independent chains.", min=1)] = 4,
    num_warmup: Annotated[
        int | None,
        model_option(
            "Gibbs sweeps to discard.", min=0, show_default="500, and more until the chains agree"
        ),
    ] = None,
    num_samples: Annotated[
        int | None, model_option("Draws to keep from each chain.", min=1, show_default="500")
    ] = None,
    seed: Seed = 0,
    replicas: Annotated[
        int, typer.Option(help="Replicas for posterior predictive checks, or 0.", min=0)
    ] = 100,
    forecast: Annotated[
        int | None,
        typer.Option(help="Further rows to forecast.", min=1, show_default="as many as DATA"),
    ] = None,
    compare: Annotated[
        bool,
        typer.Option("--compare", help="Rank all priors on held-out rows, and check the best."),
    ] = False,
    labels: Labels = None,
    color_by: ColorBy = None,
    *,
    outputs: Outputs,
    features: Features,
    files: Files,
) -> Job:
    """Fit a prior to DATA, check the fit, and forecast new features."""
    from jaxcount.cli.reports.fit_report import fit_reports

    dataset = files.reader(features).dataset(
        data, outputs.monitor, labels=labels, color_by=color_by
    )
    reports = fit_reports(
        dataset,
        process.value,
        outputs.monitor,
        num_replicas=replicas,
        forecast_rows=forecast,
        compare=compare,
        discount=number_or_infer("--discount", discount),
        method=method.value,
        kernel=kernel.value,
        hyperpriors=hyperpriors.value,
        num_chains=num_chains,
        num_warmup=num_warmup,
        num_samples=num_samples,
        random_state=seed,
    )
    return Job(reports, outputs)
