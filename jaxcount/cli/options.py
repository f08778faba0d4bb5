"""The options that commands share."""

from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    from jaxcount.reports.inputs import Reader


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
    auto = "auto"
    raw = "raw"
    scaled = "scaled"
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


FormatName = StrEnum(  # type: ignore[misc]
    "FormatName",
    "table excel parquet json-lines json folder svmlight lda-c matrix-market uci npz npy mat 10x "
    "h5ad zarr loom biom",
)


def number_or_infer(option: str, text: str) -> float | str:
    try:
        return text if text == "infer" else float(text)
    except ValueError:
        raise ValueError(f"{option} must be a number or infer, not {text!r}.") from None


def _rows_or_share(option: str, text: str) -> float:
    try:
        value = int(text) if text.isdigit() else float(text)
    except ValueError:
        value = -1
    if not (isinstance(value, int) or value <= 1) or not value >= 0:
        raise ValueError(
            f"{option} must be a number of rows, or a share such as 0.5, not {text!r}."
        )
    return value


def model_option(text: str, **options: Any) -> typer.models.OptionInfo:
    return typer.Option(help=text, rich_help_panel="Model", **options)


def file_option(text: str, **options: Any) -> typer.models.OptionInfo:
    return typer.Option(help=text, rich_help_panel="Files", **options)


def feature_option(text: str, **options: Any) -> typer.models.OptionInfo:
    return typer.Option(help=text, rich_help_panel="Features", **options)


def result_option(text: str, *names: str) -> typer.models.OptionInfo:
    return typer.Option(*names, help=text, rich_help_panel="Results")


Process = Annotated[ProcessName, model_option("The prior on a matrix.")]
Discount = Annotated[
    str,
    model_option(
        "A number below 1, or infer. Above 0, features grow as a power of the rows.",
        metavar="NUMBER",
    ),
]
Vocabulary = Annotated[VocabularyName, model_option("How unseen features are scored.")]
Refine = Annotated[bool, model_option("Fit weights that calibrate the scores.")]
Baselines = Annotated[
    bool, typer.Option("--baselines", help="Also run multinomial naive Bayes and a linear SVM.")
]
Seed = Annotated[int, model_option("The same seed gives the same result.", min=0)]
Json = Annotated[bool, result_option("Print the result as JSON.", "--json")]
Method = Annotated[MethodName, model_option("Sample the posterior, or find its mode.")]
Hyperpriors = Annotated[Preset, model_option("The priors on parameters.")]
Warmup = Annotated[int, model_option("Gibbs sweeps to discard.", min=0)]
Pictures = Annotated[Path | None, result_option("A folder to write pictures in.")]
Data = Annotated[
    Path, typer.Argument(help="Counts or texts, in any format that inspect reads, or -.")
]
NumSweeps = Annotated[int, model_option("Gibbs sweeps, warm-up included.", min=1)]
HalfWarmup = Annotated[int | None, model_option("Those to discard.", min=0, show_default="half")]
NumChains = Annotated[int, model_option("Independent chains.", min=1)]

Labels = Annotated[Path | None, file_option("A file with one label a line.")]


@dataclass(frozen=True)
class Files:
    """The arguments of `read_counts`, and stop words."""

    format: Annotated[
        FormatName | None,
        file_option(f"If the file does not show it: {', '.join(FormatName)}.", metavar="NAME"),
    ] = None
    transpose: Annotated[bool | None, file_option("Whether the stored rows are features.")] = None
    metadata: Annotated[Path | None, file_option("A table about the samples, joined by name.")] = (
        None
    )
    label_column: Annotated[str | None, file_option("The header of the labels.")] = None
    missing_label: Annotated[str | None, file_option("A label that means none, such as NA.")] = None
    vocabulary_file: Annotated[Path | None, file_option("One column name a line.")] = None
    index_base: Annotated[int | None, file_option("svmlight: the index of its first line.")] = None
    name_column: Annotated[str | None, file_option("The header of a table's row names.")] = None
    text_column: Annotated[list[str] | None, file_option("That of its texts. May repeat.")] = None
    feature_column: Annotated[str | None, file_option("That of a long table's features.")] = None
    count_column: Annotated[str | None, file_option("That of a long table's counts.")] = None
    metadata_column: Annotated[
        list[str] | None, file_option("That of numbers that are not counts. May repeat.")
    ] = None
    header: Annotated[bool | None, file_option("Whether a table's first row is a header.")] = None
    delimiter: Annotated[str | None, file_option("The character between a table's cells.")] = None
    quote: Annotated[str | None, file_option("The mark round a cell, or '' for none.")] = None
    blanks_as_zero: Annotated[
        bool,
        typer.Option("--blanks-as-zero", help="An empty cell counts 0.", rich_help_panel="Files"),
    ] = False
    encoding: Annotated[str, file_option("The encoding of any text.")] = "utf-8-sig"
    sheet: Annotated[str | None, file_option("The sheet of a workbook.")] = None
    variable: Annotated[
        str | None, file_option("The array in a .mat or .npz file, or a 10x genome.")
    ] = None
    layer: Annotated[str | None, file_option("The layer of an annotated matrix, or raw.")] = None
    feature_type: Annotated[str | None, file_option("The only one to read from 10x data.")] = None
    stop_words: Annotated[
        list[str] | None, feature_option("Words to leave out: english, or a file. May repeat.")
    ] = None

    def reader(self, features: "Features") -> "Reader":
        from jaxcount.io.read_options import Options
        from jaxcount.reports.inputs import Reader, read_stop_words

        given: dict[str, Any] = vars(self) | {"format": self.format and self.format.value}
        texts = {"min_df": features.min_df, "max_df": features.max_df}
        limits: dict[str, Any] = {
            name: _rows_or_share(f"--{name.replace('_', '-')}", text)
            for name, text in texts.items()
            if text is not None
        }
        if sources := given.pop("stop_words"):
            limits["stop_words"] = read_stop_words(sources, self.encoding)
        return Reader(Options(**given), limits).with_ngrams(features.ngrams)


@dataclass(frozen=True)
class Features:
    """The options that choose features. A saved model remembers them, with its stop words."""

    min_df: Annotated[
        str | None,
        feature_option("Drop features in fewer rows: a number, or a share.", metavar="ROWS"),
    ] = None
    max_df: Annotated[
        str | None, feature_option("Drop those in more, such as 0.5 of the rows.", metavar="ROWS")
    ] = None
    ngrams: Annotated[int, feature_option("Count runs of up to N words.", min=1, max=10)] = 1


Annotate = Annotated[Path | None, result_option("An .h5ad file for the rows with their results.")]
ColorBy = Annotated[str | None, result_option("A column about the samples, to colour pictures by.")]
FalseAlarmRate = Annotated[
    float | None,
    typer.Option(
        help="Answer unknown for rows unlike any class, and for this share of usual ones.",
        metavar="RATE",
    ),
]
