"""The options of ``jaxcount fit``."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Annotated

import typer

from jaxcount.cli.options import (
    ColorBy,
    Data,
    Features,
    Files,
    Hyperpriors,
    Labels,
    Method,
    MethodName,
    Outputs,
    Preset,
    Process,
    ProcessName,
    Seed,
    Settings,
    model_option,
)


class KernelName(StrEnum):
    collapsed = "collapsed"
    published = "published"


Discount = Annotated[
    str,
    model_option(
        "A number below 1, or infer. Above 0, features grow as a power of the rows.",
        metavar="NUMBER",
    ),
]


@dataclass(frozen=True, kw_only=True)
class FitSettings(Settings):
    """The arguments of `fit`."""

    numbers_or_infer = ("discount",)

    process: Process = ProcessName.gnbp
    discount: Discount = "0"
    method: Method = MethodName.gibbs
    kernel: Annotated[KernelName, model_option("The Gibbs sampler.")] = KernelName.collapsed
    hyperpriors: Hyperpriors = Preset.default
    num_chains: Annotated[int, model_option("Independent chains.", min=1)] = 4
    num_warmup: Annotated[
        int | None,
        model_option(
            "Gibbs sweeps to discard.", min=0, show_default="500, and more until the chains agree"
        ),
    ] = None
    num_samples: Annotated[
        int | None, model_option("Draws to keep from each chain.", min=1, show_default="500")
    ] = None
    seed: Seed = 0


@dataclass(frozen=True, kw_only=True)
class FitOptions:
    """Fit a prior to DATA, check the fit, and forecast new features."""

    data: Data
    settings: FitSettings
    replicas: Annotated[
        int, typer.Option(help="Replicas for posterior predictive checks, or 0.", min=0)
    ] = 100
    forecast: Annotated[
        int | None,
        typer.Option(help="Further rows to forecast.", min=1, show_default="as many as DATA"),
    ] = None
    compare: Annotated[
        bool,
        typer.Option("--compare", help="Rank all priors on held-out rows, and check the best."),
    ] = False
    candidate: Annotated[
        list[ProcessName] | None,
        typer.Option(help="A prior for --compare to rank. May repeat.", show_default="all"),
    ] = None
    labels: Labels = None
    color_by: ColorBy = None
    outputs: Outputs
    features: Features
    files: Files
