"""The options that commands share."""

from dataclasses import dataclass
from enum import Enum, StrEnum
from pathlib import Path
from typing import Annotated, Any, ClassVar

import typer


class ProcessName(StrEnum):
    nbp = "nbp"
    gnbp = "gnbp"
    bnbp = "bnbp"
    mgnbp = "mgnbp"


class Preset(StrEnum):
    default = "default"
    published = "published"


class MethodName(StrEnum):
    gibbs = "gibbs"
    map = "map"


FormatName = StrEnum(  # type: ignore[misc]
    "FormatName",
    "table excel parquet json-lines json folder svmlight lda-c matrix-market uci npz npy mat 10x "
    "h5ad zarr loom biom",
)


def flag_of(name: str) -> str:
    """The option that a field's name gives."""
    return "--" + name.replace("_", "-")


@dataclass(frozen=True, kw_only=True)
class Settings:
    """A base for the options that a command hands to its model, each under the argument's name."""

    renamed: ClassVar[dict[str, str]] = {"seed": "random_state"}
    """The arguments whose options have another name."""

    numbers_or_infer: ClassVar[tuple[str, ...]] = ()
    """The options that are given as text, and hold either a number or one of the `words`."""

    words: ClassVar[tuple[str, ...]] = ("infer",)

    def keywords(self) -> dict[str, Any]:
        """The options as keyword arguments."""
        keywords = {}
        for name, value in vars(self).items():
            if name in self.numbers_or_infer:
                value = _number_or_word(name, value, self.words)
            elif isinstance(value, Enum):
                value = value.value
            elif value == []:  # It is an option that may repeat, and was not given.
                value = None
            keywords[self.renamed.get(name, name)] = value
        return keywords


def _number_or_word(name: str, text: str, words: tuple[str, ...]) -> float | str:
    try:
        return text if text in words else float(text)
    except ValueError:
        wanted = " or ".join(["a number", *words])
        raise ValueError(f"{flag_of(name)} must be {wanted}, not {text!r}.") from None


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
Seed = Annotated[int, model_option("The random seed.", min=0)]
Json = Annotated[bool, result_option("Print the result as JSON.", "--json")]
Method = Annotated[MethodName, model_option("Sample the posterior, or find its mode.")]
Hyperpriors = Annotated[Preset, model_option("The priors on the process's parameters.")]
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
class FileFormat:
    """The arguments of `read_counts` that also serve a file that is read in batches."""

    format: Annotated[
        FormatName | None,
        file_option(f"The format, if it is not detected: {', '.join(FormatName)}.", metavar="NAME"),
    ] = None
    transpose: Annotated[bool | None, file_option("Whether the file has features in its rows.")] = (
        None
    )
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
    delimiter: Annotated[
        str | None,
        file_option("The character between a table's cells, or '' for a text on each line."),
    ] = None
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


@dataclass(frozen=True)
class _SecondFiles:
    """The tables that are joined to a file that is read whole."""

    metadata: Annotated[Path | None, file_option("A table of sample metadata, joined by name.")] = (
        None
    )
    taxonomy: Annotated[
        Path | None, file_option("A table of the features' taxonomy, joined by name.")
    ] = None


@dataclass(frozen=True)
class Files(FileFormat, _SecondFiles):
    """The arguments of `read_counts`."""


StopWords = Annotated[
    list[str] | None, feature_option("Words to leave out: english, or a file. May repeat.")
]


@dataclass(frozen=True)
class Features:
    """The options that choose features. A saved model remembers them."""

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
    stop_words: StopWords = None


@dataclass(frozen=True)
class Outputs:
    """Where the results go."""

    output: Output = None
    pictures: Pictures = None
    save: Annotated[Path | None, result_option("A file for the fitted model.")] = None
    keep_training_data: Annotated[
        bool,
        result_option(
            "Include the training rows in the saved model, so that it can learn more.",
            "--keep-training-data",
        ),
    ] = False
    checkpoint: Annotated[
        Path | None, result_option("A folder for checkpoints. The same command resumes from it.")
    ] = None
    overwrite: Overwrite = False
    as_json: Json = False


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
