"""The options of ``jaxcount topics``."""

from dataclasses import dataclass
from enum import StrEnum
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
    Outputs,
    Preset,
    Seed,
    Settings,
    model_option,
    sweeps_option,
)


class TopicProcessName(StrEnum):
    bnbp = "bnbp"
    gnbp = "gnbp"


class SamplerName(StrEnum):
    auto = "auto"
    collapsed = "collapsed"
    blocked = "blocked"


@dataclass(frozen=True, kw_only=True)
class TopicsSettings(Settings):
    """The arguments of `TopicModel`."""

    numbers_or_infer = ("smoothing",)
    words = ("auto", "infer")

    process: Annotated[TopicProcessName, model_option("The prior on topics.")] = (
        TopicProcessName.bnbp
    )
    n_topics: Annotated[
        int | None, model_option("The number of topics, as an upper bound.", min=1)
    ] = None
    smoothing: Annotated[
        str,
        model_option(
            "auto chooses a readable number of topics. A Dirichlet parameter such as 0.05, or "
            "infer, gives the published model, where less gives more topics.",
            metavar="ETA",
        ),
    ] = "auto"
    sampler: Annotated[SamplerName, model_option("The Gibbs sampler.")] = SamplerName.auto
    num_sweeps: Annotated[int | None, sweeps_option(200)] = None
    num_warmup: HalfWarmup = None
    num_chains: NumChains = 1
    initial_topics: Annotated[int | None, model_option("Topics to start with.", min=1)] = None
    truncation: Annotated[
        int, model_option("The atoms with which the blocked sampler starts.", min=1)
    ] = 512
    hyperpriors: Hyperpriors = Preset.default
    max_tokens: Annotated[
        int, model_option("The most tokens for a sampler that keeps each one.", min=1)
    ] = 50_000_000
    seed: Seed = 0


@dataclass(frozen=True, kw_only=True)
class TopicsOptions:
    """Find the topics of DATA, and how many there are."""

    data: Data
    heldout: Annotated[
        Path | None, typer.Option(help="Held-out tokens of the same documents, for perplexity.")
    ] = None
    top: Annotated[int, typer.Option(help="Words to list for a topic.", min=1)] = 8
    show: Annotated[int, typer.Option(help="Topics to print.", min=1)] = 30
    restarts: Annotated[
        int | None,
        typer.Option(
            help="Further fits from other starts, which show how stable each topic is.",
            min=0,
            show_default="2, or 0 for the published model",
        ),
    ] = None
    batch_size: Annotated[
        int | None,
        typer.Option(help="Read and fit this many rows at a time, such as 20000.", min=1),
    ] = None
    all_words: Annotated[
        bool,
        typer.Option(
            "--all-words",
            help="Of raw texts, leave out only what the other options name.",
            rich_help_panel="Features",
        ),
    ] = False
    settings: TopicsSettings
    labels: Labels = None
    color_by: ColorBy = None
    annotate: Annotate = None
    outputs: Outputs
    features: Features
    files: Files
