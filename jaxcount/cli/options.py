"""The options that commands share."""

from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    from jaxcount.cli.reports.inputs import Reader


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


def sweeps_option(usual: int) -> typer.models.OptionInfo:
    default = f"{usual:,}, and up to {15 * usual:,} until the chains settle"
    return model_option("Gibbs sweeps, warm-up included.", min=1, show_default=default)


def file_option(text: str, **options: Any) -> typer.models.OptionInfo:
    return typer.Option(help=text, rich_help_panel="Files", **options)


def feature_option(text: str, **options: Any) -> typer.models.OptionInfo:
    return typer.Option(help=text, rich_help_panel="Features", **options)


def result_option(text: str, *names: str) -> typer.models.OptionInfo:
    return typer.Option(*names, help=text, rich_help_panel="Results")


Process = Annotated[ProcessName, model_option("The prior on the count matrix.")]
Discount = Annotated[
    str,
    model_option(
        "A number below 1, or infer. Above 0, features grow as a power of the rows.",
        metavar="NUMBER",
    ),
]
Vocabulary = Annotated[VocabularyName, model_option("How unseen features are scored.")]
Refine = Annotated[bool, model_option("Add the discriminatively trained layer.")]
Baselines = Annotated[
    bool, typer.Option("--baselines", help="Also run multinomial naive Bayes and a linear SVM.")
]
Seed = Annotated[int, model_option("The random seed.", min=0)]
Json = Annotated[bool, result_option("Print the result as JSON.", "--json")]
Method = Annotated[MethodName, model_option("Sample the posterior, or find its mode.")]
Hyperpriors = Annotated[Preset, model_option("The priors on the process's parameters.")]
Warmup = Annotated[int, model_option("Gibbs sweeps to discard.", min=0)]
Output = Annotated[Path | None, result_option("A folder to write tables and JSON in.")]
Overwrite = Annotated[bool, result_option("Replace earlier results.", "--overwrite")]
Pictures = Annotated[Path | None, result_option("A folder to write pictures in.")]
Data = Annotated[
    Path, typer.Argument(help="Counts or texts in any format that inspect reads, or - for stdin.")
]
HalfWarmup = Annotated[
    int | None, model_option("Warm-up sweeps to discard.", min=0, show_default="half")
]
NumChains = Annotated[int, model_option("Independent chains.", min=1)]

Labels = Annotated[Path | None, file_option("A file with one label per line.")]


@dataclass(frozen=True)
class Files:
    """The arguments of `read_counts`, and stop words."""

    format: Annotated[
        FormatName | None,
        file_option(f"The format, if it is not detected: {', '.join(FormatName)}.", metavar="NAME"),
    ] = None
    transpose: Annotated[bool | None, file_option("Whether the file has features in its rows.")] = (
        None
    )
    metadata: Annotated[Path | None, file_option("A table of sample metadata, joined by name.")] = (
        None
    )
    taxonomy: Annotated[
        Path | None, file_option("A table of the features' taxonomy, joined by name.")
    ] = None
    label_column: Annotated[str | None, file_option("The column with the labels.")] = None
    missing_label: Annotated[
        str | None,
        file_option(
            "The one word for a missing label, or '' for none.", show_default="NA and the like"
        ),
    ] = None
    ignore_case: Annotated[
        bool | None, file_option("Whether labels or names that differ only in case are the same.")
    ] = None
    vocabulary_file: Annotated[
        Path | None, file_option("A file with one feature name per line.")
    ] = None
    index_base: Annotated[
        int | None, file_option("For svmlight: the index of the vocabulary's first word.")
    ] = None
    name_column: Annotated[str | None, file_option("The column with the row names.")] = None
    text_column: Annotated[list[str] | None, file_option("A column of texts. May repeat.")] = None
    feature_column: Annotated[str | None, file_option("A long table's column of features.")] = None
    count_column: Annotated[str | None, file_option("A long table's column of counts.")] = None
    metadata_column: Annotated[
        list[str] | None,
        file_option("A numeric column that is metadata, such as an age. May repeat."),
    ] = None
    header: Annotated[bool | None, file_option("Whether a table's first row is a header.")] = None
    delimiter: Annotated[str | None, file_option("The character between a table's cells.")] = None
    quote: Annotated[str | None, file_option("The quote character, or '' for none.")] = None
    blanks_as_zero: Annotated[
        bool,
        typer.Option("--blanks-as-zero", help="Read empty cells as 0.", rich_help_panel="Files"),
    ] = False
    round_counts: Annotated[
        bool,
        typer.Option("--round-counts", help="Round estimated counts.", rich_help_panel="Files"),
    ] = False
    encoding: Annotated[str, file_option("The text encoding of the files.")] = "utf-8-sig"
    sheet: Annotated[str | None, file_option("The sheet of a workbook.")] = None
    variable: Annotated[
        str | None, file_option("The array in a .mat or .npz file, or a 10x genome.")
    ] = None
    layer: Annotated[
        str | None, file_option("The AnnData or Loom layer with the counts, or raw.")
    ] = None
    feature_type: Annotated[
        str | None,
        file_option("The 10x feature type to read, or '' for all.", show_default="the genes"),
    ] = None
    stop_words: Annotated[
        list[str] | None, feature_option("Words to leave out: english, or a file. May repeat.")
    ] = None

    def reader(self, features: "Features") -> "Reader":
        from jaxcount.cli.reports.inputs import Reader, read_stop_words
        from jaxcount.io.read_options import Options

        given: dict[str, Any] = vars(self) | {"format": self.format and self.format.value}
        texts = {"min_df": features.min_df, "max_df": features.max_df}
        limits: dict[str, Any] = {
            name: _rows_or_share(f"--{name.replace('_', '-')}", text)
            for name, text in texts.items()
            if text is not None
        }
        sources = given.pop("stop_words")
        if sources:
            limits["stop_words"] = read_stop_words(sources, self.encoding)
        return Reader(Options(**given), limits).with_ngrams(features.ngrams)


@dataclass(frozen=True)
class Features:
    """The options that choose features. A saved model remembers them, with its stop words."""

    min_df: Annotated[
        str | None,
        feature_option(
            "Drop features that occur in fewer rows than this number or fraction.", metavar="ROWS"
        ),
    ] = None
    max_df: Annotated[
        str | None,
        feature_option(
            "Drop features that occur in more rows than this number or fraction.", metavar="ROWS"
        ),
    ] = None
    ngrams: Annotated[int, feature_option("Count n-grams of up to N words.", min=1, max=10)] = 1


Annotate = Annotated[
    Path | None, result_option("Write the data and its results to this .h5ad file.")
]
ColorBy = Annotated[str | None, result_option("A metadata column to colour pictures by.")]
FalseAlarmRate = Annotated[
    float | None,
    typer.Option(
        help="Predict unknown for rows unlike any class, at this false-alarm rate.",
        metavar="RATE",
    ),
]
