"""The commands and their options. JAX loads only once a command runs, so help is quick."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from jaxcount import __version__
from jaxcount.cli.runtime import running

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)


class ProcessName(StrEnum):
    nbp = "nbp"
    gnbp = "gnbp"
    bnbp = "bnbp"


class VocabularyName(StrEnum):
    infinite = "infinite"
    finite = "finite"


class ClassPrior(StrEnum):
    empirical = "empirical"
    uniform = "uniform"


class Preset(StrEnum):
    default = "default"
    published = "published"


class Format(StrEnum):
    svmlight = "svmlight"
    matrix_market = "matrix-market"
    table = "table"


def _model(text: str, **options: Any) -> typer.models.OptionInfo:
    return typer.Option(help=text, rich_help_panel="Model", **options)


def _files(text: str) -> typer.models.OptionInfo:
    return typer.Option(help=text, rich_help_panel="Files")


Process = Annotated[ProcessName, _model("The prior on each class's matrix.")]
Vocabulary = Annotated[VocabularyName, _model("How unseen features are scored.")]
Seed = Annotated[int, _model("The same seed gives the same result.", min=0)]
Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]


def _print_version(wanted: bool) -> None:
    if wanted:
        typer.echo(f"jaxcount {__version__}")
        raise typer.Exit


@app.callback()
def main(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Count matrices whose number of columns is not known in advance."""


@app.command()
def classify(
    train: Annotated[Path, typer.Argument(help="svmlight, Matrix Market or a table, with labels.")],
    test: Annotated[Path, typer.Argument(help="Rows to classify. Columns are matched by name.")],
    process: Process = ProcessName.gnbp,
    vocabulary: Vocabulary = VocabularyName.infinite,
    class_prior: Annotated[ClassPrior, _model("The prior on classes.")] = ClassPrior.empirical,
    hyperpriors: Annotated[Preset, _model("The priors on parameters.")] = Preset.default,
    num_warmup: Annotated[int, _model("Gibbs sweeps to discard.", min=0)] = 100,
    num_samples: Annotated[int, _model("Posterior draws to average over.", min=1)] = 8,
    seed: Seed = 0,
    format: Annotated[Format | None, _files("If the suffix does not say.")] = None,
    train_labels: Annotated[Path | None, _files("A file with one label a line.")] = None,
    test_labels: Annotated[Path | None, _files("A file with one label a line.")] = None,
    label_column: Annotated[str | None, _files("The header of a table's labels.")] = None,
    name_column: Annotated[str | None, _files("The header of a table's row names.")] = None,
    header: Annotated[bool | None, _files("Whether a table's first row is a header.")] = None,
    delimiter: Annotated[str | None, _files("The character between a table's cells.")] = None,
    encoding: Annotated[str, _files("The encoding of the text.")] = "utf-8-sig",
    as_json: Json = False,
) -> None:
    """Fit naive Bayes on TRAIN and classify TEST.

    Reports the accuracy for each class or, if TEST has no labels, prints a prediction a line.
    """
    with running():
        from jaxcount.cli.classification import classify_counts, read

        options = {
            "format": format,
            "label_column": label_column,
            "name_column": name_column,
            "header": header,
            "delimiter": delimiter,
            "encoding": encoding,
        }
        classify_counts(
            read(train, labels=train_labels, **options),
            read(test, labels=test_labels, **options),
            as_json=as_json,
            process=process.value,
            vocabulary=vocabulary.value,
            class_prior=class_prior.value,
            hyperpriors=hyperpriors.value,
            num_warmup=num_warmup,
            num_samples=num_samples,
            random_state=seed,
        )


@app.command()
def demo(
    process: Process = ProcessName.gnbp,
    vocabulary: Vocabulary = VocabularyName.infinite,
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Tell which subpackage of SciPy a docstring comes from. Needs no download."""
    with running():
        from jaxcount.cli.classification import classify_counts
        from jaxcount.cli.demo import scipy_docstrings

        classify_counts(
            *scipy_docstrings(),
            as_json=as_json,
            process=process.value,
            vocabulary=vocabulary.value,
            random_state=seed,
        )
