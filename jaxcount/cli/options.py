"""The options that commands share."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer


class ProcessName(StrEnum):
    nbp = "nbp"
    gnbp = "gnbp"
    bnbp = "bnbp"


class TopicProcessName(StrEnum):
    bnbp = "bnbp"
    gnbp = "gnbp"


class SamplerName(StrEnum):
    auto = "auto"
    collapsed = "collapsed"
    blocked = "blocked"


class PriorName(StrEnum):
    uniform = "uniform"
    dirichlet = "dirichlet"
    pitman_yor = "pitman-yor"
    generalized = "generalized"


class LikelihoodName(StrEnum):
    raw = "raw"
    presence = "presence"
    minimal_path = "minimal-path"
    multinomial = "multinomial"


class VocabularyName(StrEnum):
    shared = "shared"
    infinite = "infinite"
    finite = "finite"


class ClassPrior(StrEnum):
    empirical = "empirical"
    uniform = "uniform"


class Preset(StrEnum):
    default = "default"
    published = "published"


class MethodName(StrEnum):
    gibbs = "gibbs"
    map = "map"


class KernelName(StrEnum):
    collapsed = "collapsed"
    published = "published"


class FormatName(StrEnum):
    svmlight = "svmlight"
    matrix_market = "matrix-market"
    table = "table"


def model_option(text: str, **options: Any) -> typer.models.OptionInfo:
    return typer.Option(help=text, rich_help_panel="Model", **options)


def file_option(text: str) -> typer.models.OptionInfo:
    return typer.Option(help=text, rich_help_panel="Files")


Process = Annotated[ProcessName, model_option("The prior on a matrix.")]
Vocabulary = Annotated[VocabularyName, model_option("How unseen features are scored.")]
Refine = Annotated[bool, model_option("Fit weights that calibrate the scores.")]
Baselines = Annotated[
    bool, typer.Option("--baselines", help="Also run multinomial naive Bayes and a linear SVM.")
]
Seed = Annotated[int, model_option("The same seed gives the same result.", min=0)]
Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
Method = Annotated[MethodName, model_option("Sample the posterior, or find its mode.")]
Hyperpriors = Annotated[Preset, model_option("The priors on parameters.")]
Warmup = Annotated[int, model_option("Gibbs sweeps to discard.", min=0)]
Pictures = Annotated[Path | None, typer.Option(help="A folder to write pictures in.")]
Documents = Annotated[
    Path, typer.Argument(help="A table, svmlight, Matrix Market or a folder of texts.")
]
Tables = Annotated[Path | None, typer.Option(help="A folder to write CSV tables in.")]
NumSweeps = Annotated[int, model_option("Gibbs sweeps, warm-up included.", min=1)]
HalfWarmup = Annotated[int | None, model_option("Those to discard.", min=0, show_default="half")]
NumChains = Annotated[int, model_option("Independent chains.", min=1)]

Format = Annotated[FormatName | None, file_option("If the suffix does not say.")]
Labels = Annotated[Path | None, file_option("A file with one label a line.")]
VocabularyFile = Annotated[Path | None, file_option("For Matrix Market: one column name a line.")]
LabelColumn = Annotated[str | None, file_option("The header of a table's labels.")]
NameColumn = Annotated[str | None, file_option("The header of a table's row names.")]
TextColumn = Annotated[list[str] | None, file_option("The header of a table's texts. May repeat.")]
Header = Annotated[bool | None, file_option("Whether a table's first row is a header.")]
Delimiter = Annotated[str | None, file_option("The character between a table's cells.")]
Encoding = Annotated[str, file_option("The encoding of the text.")]
StopWords = Annotated[str | None, file_option("Words to leave out: english, or a file of them.")]
