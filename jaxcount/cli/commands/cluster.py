"""The options of ``jaxcount cluster``."""

from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from jaxcount.cli.options import (
    Annotate,
    ColorBy,
    Data,
    Features,
    Files,
    HalfWarmup,
    Labels,
    NumChains,
    Outputs,
    Seed,
    Settings,
    model_option,
    sweeps_option,
)


class PriorName(StrEnum):
    uniform = "uniform"
    dirichlet = "dirichlet"
    pitman_yor = "pitman-yor"
    generalized = "generalized"


class LikelihoodName(StrEnum):
    auto = "auto"
    raw = "raw"
    scaled = "scaled"
    presence = "presence"
    minimal_path = "minimal-path"
    multinomial = "multinomial"


@dataclass(frozen=True, kw_only=True)
class ClusterSettings(Settings):
    """The arguments of `Clustering`."""

    numbers_or_infer = ("concentration", "discount")

    prior: Annotated[PriorName, model_option("The prior on partitions.")] = PriorName.uniform
    n_clusters: Annotated[
        str,
        model_option("A number, auto, or fine for the sampler's own clusters.", metavar="NUMBER"),
    ] = "auto"
    concentration: Annotated[
        str, model_option("A number, or infer. More gives more clusters.", metavar="THETA")
    ] = "infer"
    discount: Annotated[
        str, model_option("For pitman-yor and generalized: a number, or infer.", metavar="ALPHA")
    ] = "infer"
    likelihood: Annotated[
        LikelihoodName, model_option("The likelihood of a row, given its cluster.")
    ] = LikelihoodName.auto
    coarseness: Annotated[
        float, model_option("More gives fewer clusters. 1 gives the best held-out likelihood.")
    ] = 3.0
    shuffle: Annotated[bool, model_option("Take the rows in a random order.")] = True
    num_sweeps: Annotated[int | None, sweeps_option(100)] = None
    num_warmup: HalfWarmup = None
    num_chains: NumChains = 4
    seed: Seed = 0

    def keywords(self) -> dict[str, Any]:
        return super().keywords() | {"n_clusters": _number_of_clusters(self.n_clusters)}


def _number_of_clusters(text: str) -> int | str | None:
    words = {"auto": "auto", "fine": None}
    if text in words:
        return words[text]
    if not text.isdecimal() or int(text) < 1:
        raise ValueError(f"--n-clusters must be auto, fine or a number from 1 up, not {text!r}.")
    return int(text)


@dataclass(frozen=True, kw_only=True)
class ClusterOptions:
    """Find the clusters of DATA's rows, and how many there are."""

    data: Data
    compare: Annotated[
        bool, typer.Option("--compare", help="Also score every prior on held-out rows.")
    ] = False
    heldout: Annotated[Path | None, typer.Option(help="A file of held-out rows to score.")] = None
    set_aside: Annotated[
        int | None,
        typer.Option(help="Hold out this many of DATA's rows, and score them.", min=1),
    ] = None
    sample: Annotated[
        int | None, typer.Option(help="Take only this many rows of DATA, at random.", min=1)
    ] = None
    top: Annotated[int, typer.Option(help="Features to list for a cluster.", min=1)] = 8
    show: Annotated[int, typer.Option(help="Clusters to print.", min=1)] = 30
    settings: ClusterSettings
    labels: Labels = None
    color_by: ColorBy = None
    annotate: Annotate = None
    outputs: Outputs
    features: Features
    files: Files
