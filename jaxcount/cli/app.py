"""The commands and their options. JAX loads only once a command runs, so help is quick."""

from pathlib import Path
from typing import Annotated

import typer

from jaxcount import __version__
from jaxcount.cli.options import (
    Baselines,
    ClassPrior,
    Delimiter,
    Documents,
    Encoding,
    Format,
    HalfWarmup,
    Header,
    Hyperpriors,
    Json,
    KernelName,
    LabelColumn,
    Labels,
    LikelihoodName,
    Method,
    MethodName,
    NameColumn,
    NumChains,
    NumSweeps,
    Pictures,
    Preset,
    PriorName,
    Process,
    ProcessName,
    Refine,
    SamplerName,
    Seed,
    StopWords,
    Tables,
    TextColumn,
    TopicProcessName,
    Vocabulary,
    VocabularyFile,
    VocabularyName,
    Warmup,
    model_option,
)
from jaxcount.cli.runtime import running

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)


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
    train: Annotated[
        Path,
        typer.Argument(
            help="Labelled rows: a table of counts or texts, svmlight, Matrix Market, or a folder "
            "with a folder of texts for each class."
        ),
    ],
    test: Annotated[
        Path | None, typer.Argument(help="Rows to classify. Columns are matched by name.")
    ] = None,
    folds: Annotated[
        int | None, typer.Option(help="For cross-validation.", min=2, show_default="5")
    ] = None,
    predict: Annotated[
        bool, typer.Option("--predict", help="Print the predictions even if there are labels.")
    ] = False,
    baselines: Baselines = False,
    pictures: Pictures = None,
    process: Process = ProcessName.gnbp,
    vocabulary: Vocabulary = VocabularyName.shared,
    refine: Refine = True,
    class_prior: Annotated[
        ClassPrior, model_option("The prior on classes.")
    ] = ClassPrior.empirical,
    method: Method = MethodName.gibbs,
    hyperpriors: Hyperpriors = Preset.default,
    num_warmup: Warmup = 100,
    num_samples: Annotated[int, model_option("Posterior draws to average over.", min=1)] = 8,
    seed: Seed = 0,
    format: Format = None,
    train_labels: Labels = None,
    test_labels: Labels = None,
    label_column: LabelColumn = None,
    name_column: NameColumn = None,
    text_column: TextColumn = None,
    header: Header = None,
    delimiter: Delimiter = None,
    encoding: Encoding = "utf-8-sig",
    as_json: Json = False,
) -> None:
    """Fit naive Bayes on TRAIN and classify TEST or, without it, cross-validate.

    Reports the accuracy for each class or, if TEST has no labels, prints a prediction a line.
    """
    with running():
        from jaxcount.cli.classification import classify_counts, read_pair
        from jaxcount.cli.pictures import make_room

        if test is not None and folds is not None:
            raise ValueError("--folds is for cross-validation, so leave out TEST.")
        if test is None and test_labels is not None:
            raise ValueError("--test-labels needs a TEST file.")
        make_room(pictures)
        options = {
            "format": format,
            "label_column": label_column,
            "name_column": name_column,
            "text_column": text_column,
            "header": header,
            "delimiter": delimiter,
            "encoding": encoding,
        }
        classify_counts(
            *read_pair(train, test, (train_labels, test_labels), **options),
            predict=predict,
            folds=folds,
            baselines=baselines,
            pictures=pictures,
            as_json=as_json,
            process=process.value,
            vocabulary=vocabulary.value,
            refine=refine,
            class_prior=class_prior.value,
            method=method.value,
            hyperpriors=hyperpriors.value,
            num_warmup=num_warmup,
            num_samples=num_samples,
            random_state=seed,
        )


@app.command()
def fit(
    data: Annotated[
        Path, typer.Argument(help="A table, svmlight, Matrix Market or a folder of texts.")
    ],
    process: Process = ProcessName.gnbp,
    method: Method = MethodName.gibbs,
    kernel: Annotated[KernelName, model_option("The Gibbs sampler.")] = KernelName.collapsed,
    hyperpriors: Hyperpriors = Preset.default,
    num_chains: Annotated[int, model_option("Independent chains.", min=1)] = 4,
    num_warmup: Warmup = 500,
    num_samples: Annotated[int, model_option("Draws to keep from each chain.", min=1)] = 500,
    seed: Seed = 0,
    replicas: Annotated[int, typer.Option(help="Matrices to draw for checks, or 0.", min=0)] = 100,
    forecast: Annotated[
        int | None, typer.Option(help="Rows to look ahead.", min=1, show_default="as many as DATA")
    ] = None,
    compare: Annotated[
        bool, typer.Option("--compare", help="Rank the three priors on held-out rows.")
    ] = False,
    pictures: Pictures = None,
    format: Format = None,
    label_column: LabelColumn = None,
    name_column: NameColumn = None,
    text_column: TextColumn = None,
    header: Header = None,
    delimiter: Delimiter = None,
    encoding: Encoding = "utf-8-sig",
    as_json: Json = False,
) -> None:
    """Fit a prior to DATA, check the fit, and forecast new features."""
    with running():
        from jaxcount.cli.analysis import analyse
        from jaxcount.cli.files import read
        from jaxcount.cli.pictures import make_room

        make_room(pictures)
        counts = read(
            data,
            labels=None,
            format=format,
            label_column=label_column,
            name_column=name_column,
            text_column=text_column,
            header=header,
            delimiter=delimiter,
            encoding=encoding,
        ).counts
        analyse(
            counts,
            process.value,
            num_replicas=replicas,
            forecast_rows=forecast,
            compare=compare,
            pictures=pictures,
            as_json=as_json,
            method=method.value,
            kernel=kernel.value,
            hyperpriors=hyperpriors.value,
            num_chains=num_chains,
            num_warmup=num_warmup,
            num_samples=num_samples,
            random_state=seed,
        )


@app.command()
def topics(
    data: Documents,
    heldout: Annotated[
        Path | None, typer.Option(help="Other tokens of the same documents, to score.")
    ] = None,
    top: Annotated[int, typer.Option(help="Words to list for a topic.", min=1)] = 8,
    show: Annotated[int, typer.Option(help="Topics to print.", min=1)] = 30,
    output: Tables = None,
    pictures: Pictures = None,
    process: Annotated[
        TopicProcessName, model_option("The prior on topics.")
    ] = TopicProcessName.bnbp,
    smoothing: Annotated[
        str, model_option("A number, or infer. Less gives more topics.", metavar="ETA")
    ] = "0.05",
    sampler: Annotated[SamplerName, model_option("The Gibbs sampler.")] = SamplerName.auto,
    num_sweeps: NumSweeps = 1000,
    num_warmup: HalfWarmup = None,
    num_chains: NumChains = 1,
    initial_topics: Annotated[int | None, model_option("Topics to start with.", min=1)] = None,
    truncation: Annotated[int, model_option("Atoms of the blocked sampler.", min=1)] = 512,
    hyperpriors: Hyperpriors = Preset.default,
    max_tokens: Annotated[int, model_option("A larger total is refused.", min=1)] = 50_000_000,
    seed: Seed = 0,
    format: Format = None,
    vocabulary_file: VocabularyFile = None,
    label_column: LabelColumn = None,
    name_column: NameColumn = None,
    text_column: TextColumn = None,
    stop_words: StopWords = None,
    header: Header = None,
    delimiter: Delimiter = None,
    encoding: Encoding = "utf-8-sig",
    as_json: Json = False,
) -> None:
    """Find the topics of DATA, and how many there are."""
    with running():
        from jaxcount.cli.documents import claim_output, number_or_infer, read_documents
        from jaxcount.cli.pictures import make_room
        from jaxcount.cli.topics import TABLES, find_topics

        eta = number_or_infer("--smoothing", smoothing)
        make_room(pictures)
        claim_output(output, TABLES)
        documents = read_documents(
            data,
            heldout,
            stop_words,
            format=format,
            vocabulary_file=vocabulary_file,
            label_column=label_column,
            name_column=name_column,
            text_column=text_column,
            header=header,
            delimiter=delimiter,
            encoding=encoding,
        )
        find_topics(
            *documents,
            top=top,
            show=show,
            output=output,
            pictures=pictures,
            as_json=as_json,
            process=process.value,
            smoothing=eta,
            sampler=sampler.value,
            num_sweeps=num_sweeps,
            num_warmup=num_warmup,
            num_chains=num_chains,
            initial_topics=initial_topics,
            truncation=truncation,
            hyperpriors=hyperpriors.value,
            max_tokens=max_tokens,
            random_state=seed,
        )


@app.command()
def cluster(
    data: Documents,
    compare: Annotated[
        bool, typer.Option("--compare", help="Also score every prior on held-out rows.")
    ] = False,
    heldout: Annotated[
        Path | None, typer.Option(help="Other rows, to score. --compare can set some aside itself.")
    ] = None,
    top: Annotated[int, typer.Option(help="Features to list for a cluster.", min=1)] = 8,
    show: Annotated[int, typer.Option(help="Clusters to print.", min=1)] = 30,
    output: Tables = None,
    pictures: Pictures = None,
    prior: Annotated[PriorName, model_option("The prior on partitions.")] = PriorName.uniform,
    concentration: Annotated[
        str, model_option("A number, or infer. More gives more clusters.", metavar="THETA")
    ] = "infer",
    discount: Annotated[
        str, model_option("Of the last two priors: a number, or infer.", metavar="ALPHA")
    ] = "infer",
    likelihood: Annotated[LikelihoodName, model_option("The model of a row.")] = LikelihoodName.raw,
    shuffle: Annotated[bool, model_option("Take the rows in a random order.")] = True,
    num_sweeps: NumSweeps = 100,
    num_warmup: HalfWarmup = None,
    num_chains: NumChains = 4,
    seed: Seed = 0,
    format: Format = None,
    vocabulary_file: VocabularyFile = None,
    label_column: LabelColumn = None,
    name_column: NameColumn = None,
    text_column: TextColumn = None,
    stop_words: StopWords = None,
    header: Header = None,
    delimiter: Delimiter = None,
    encoding: Encoding = "utf-8-sig",
    as_json: Json = False,
) -> None:
    """Find the clusters of DATA's rows, and how many there are."""
    with running():
        from jaxcount.cli.clusters import TABLES, find_clusters
        from jaxcount.cli.documents import claim_output, number_or_infer, read_documents
        from jaxcount.cli.pictures import make_room

        theta = number_or_infer("--concentration", concentration)
        alpha = number_or_infer("--discount", discount)
        make_room(pictures)
        claim_output(output, TABLES)
        documents = read_documents(
            data,
            heldout,
            stop_words,
            format=format,
            vocabulary_file=vocabulary_file,
            label_column=label_column,
            name_column=name_column,
            text_column=text_column,
            header=header,
            delimiter=delimiter,
            encoding=encoding,
        )
        find_clusters(
            *documents,
            compare=compare,
            top=top,
            show=show,
            output=output,
            pictures=pictures,
            as_json=as_json,
            prior=prior.value,
            concentration=theta,
            discount=alpha,
            likelihood=likelihood.value,
            shuffle=shuffle,
            num_sweeps=num_sweeps,
            num_warmup=num_warmup,
            num_chains=num_chains,
            random_state=seed,
        )


@app.command()
def simulate(
    process: Process = ProcessName.gnbp,
    rows: Annotated[int, model_option("The number of rows.", min=1)] = 10,
    mass: Annotated[float, model_option("More mass gives more columns.")] = 10.0,
    concentration: Annotated[float, model_option("More of it gives smaller counts.")] = 2.0,
    probs: Annotated[
        list[float] | None, model_option("GNBP: once, or for each row.", show_default="0.5")
    ] = None,
    dispersion: Annotated[
        list[float] | None, model_option("BNBP: once, or for each row.", show_default="1")
    ] = None,
    seed: Seed = 0,
    output: Annotated[Path | None, typer.Option(help="A new .csv or .mtx file.")] = None,
    pictures: Pictures = None,
) -> None:
    """Draw a count matrix from a prior. Without --output, it is printed as CSV."""
    with running():
        from jaxcount.cli.pictures import make_room
        from jaxcount.cli.simulation import simulate_counts

        make_room(pictures)
        simulate_counts(
            process.value,
            rows,
            mass,
            concentration,
            seed=seed,
            output=output,
            pictures=pictures,
            probs=probs,
            dispersion=dispersion,
        )


@app.command()
def demo(
    process: Process = ProcessName.gnbp,
    vocabulary: Vocabulary = VocabularyName.shared,
    refine: Refine = True,
    seed: Seed = 0,
    baselines: Baselines = False,
    pictures: Pictures = None,
    as_json: Json = False,
) -> None:
    """Tell which subpackage of SciPy a docstring comes from. Needs no download."""
    with running():
        from jaxcount.cli.classification import classify_counts
        from jaxcount.cli.demo import scipy_docstrings
        from jaxcount.cli.pictures import make_room

        make_room(pictures)
        classify_counts(
            *scipy_docstrings(),
            baselines=baselines,
            pictures=pictures,
            as_json=as_json,
            process=process.value,
            vocabulary=vocabulary.value,
            refine=refine,
            random_state=seed,
        )
