"""The commands and their options. JAX loads only once a command runs, so help is quick."""

from pathlib import Path
from typing import Annotated

import typer

from jaxcount import __version__
from jaxcount.cli import processes
from jaxcount.cli.options import (
    Annotate,
    Baselines,
    ClassPrior,
    ColorBy,
    Data,
    FalseAlarmRate,
    Features,
    Files,
    HalfWarmup,
    Hyperpriors,
    Json,
    KernelName,
    Labels,
    LikelihoodName,
    Method,
    MethodName,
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
    TopicProcessName,
    Vocabulary,
    VocabularyName,
    Warmup,
    model_option,
)
from jaxcount.cli.outputs import Outputs
from jaxcount.cli.runtime import command, write_utf8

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
    distributed: Annotated[
        bool, typer.Option("--distributed", help="Run as one task of srun.")
    ] = False,
    coordinator: Annotated[
        str | None, typer.Option(help="Or by hand: where process 0 listens.", metavar="HOST:PORT")
    ] = None,
    num_processes: Annotated[int | None, typer.Option(help="How many there are.", min=1)] = None,
    process_id: Annotated[int | None, typer.Option(help="This one, from 0.", min=0)] = None,
) -> None:
    """Count matrices whose number of columns is not known in advance."""
    write_utf8()
    launch = processes.Launch(coordinator, num_processes, process_id)
    processes.launch = launch if distributed or set(launch) != {None} else None


@app.command()
@command
def inspect(
    data: Annotated[
        Path,
        typer.Argument(
            help="A wide or long table of counts, or one of texts, as CSV, TSV, Excel, Parquet or "
            "JSON; Matrix Market, svmlight, LDA-C, UCI, NumPy or MATLAB; 10x, AnnData, Loom or "
            "BIOM; a folder with a folder of texts for each class; or - for standard input."
        ),
    ],
    labels: Labels = None,
    as_json: Json = False,
    *,
    features: Features,
    files: Files,
) -> None:
    """Say what DATA holds, as every command would read it."""
    from jaxcount.cli.files import inspect_file

    inspect_file(data, files, features, labels, as_json=as_json)


@app.command()
@command
def classify(
    train: Annotated[
        Path,
        typer.Argument(help="Labelled counts or texts, in any format that inspect reads."),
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
    train_labels: Labels = None,
    test_labels: Labels = None,
    false_alarm_rate: FalseAlarmRate = None,
    annotate: Annotate = None,
    *,
    outputs: Outputs,
    features: Features,
    files: Files,
) -> None:
    """Fit naive Bayes on TRAIN and classify TEST or, without it, cross-validate.

    Reports the accuracy for each class or, if TEST has no labels, prints a prediction a line.
    """
    from jaxcount.cli.classification import TABLES, classify_counts, read_pair
    from jaxcount.cli.preparation import Preparation

    if test is not None and folds is not None:
        raise ValueError("--folds is for cross-validation, so leave out TEST.")
    if test is None and test_labels is not None:
        raise ValueError("--test-labels needs a TEST file.")
    outputs.claim(TABLES, annotate)
    preparation = Preparation.of(files, features)
    first, second, judged = read_pair(train, test, (train_labels, test_labels), files, preparation)
    classify_counts(
        first,
        second,
        preparation=preparation,
        annotation=None if annotate is None else (annotate, test or train, judged),
        predict=predict,
        folds=folds,
        false_alarm_rate=false_alarm_rate,
        baselines=baselines,
        outputs=outputs,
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
@command
def fit(
    data: Data,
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
    labels: Labels = None,
    color_by: ColorBy = None,
    *,
    outputs: Outputs,
    features: Features,
    files: Files,
) -> None:
    """Fit a prior to DATA, check the fit, and forecast new features."""
    from jaxcount.cli.analysis import TABLES, analyse
    from jaxcount.cli.documents import read_documents

    outputs.claim(TABLES)
    analyse(
        read_documents(data, files, features, labels, color_by=color_by),
        process.value,
        num_replicas=replicas,
        forecast_rows=forecast,
        compare=compare,
        outputs=outputs,
        method=method.value,
        kernel=kernel.value,
        hyperpriors=hyperpriors.value,
        num_chains=num_chains,
        num_warmup=num_warmup,
        num_samples=num_samples,
        random_state=seed,
    )


@app.command()
@command
def topics(
    data: Data,
    heldout: Annotated[
        Path | None, typer.Option(help="Other tokens of the same documents, to score.")
    ] = None,
    top: Annotated[int, typer.Option(help="Words to list for a topic.", min=1)] = 8,
    show: Annotated[int, typer.Option(help="Topics to print.", min=1)] = 30,
    process: Annotated[
        TopicProcessName, model_option("The prior on topics.")
    ] = TopicProcessName.bnbp,
    n_topics: Annotated[int | None, model_option("The most topics to find.", min=1)] = None,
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
    labels: Labels = None,
    color_by: ColorBy = None,
    annotate: Annotate = None,
    *,
    outputs: Outputs,
    features: Features,
    files: Files,
) -> None:
    """Find the topics of DATA, and how many there are."""
    from jaxcount.cli.documents import number_or_infer, read_documents
    from jaxcount.cli.topics import TABLES, find_topics

    eta = number_or_infer("--smoothing", smoothing)
    outputs.claim(TABLES, annotate)
    documents = read_documents(
        data, files, features, labels, heldout=heldout, color_by=color_by, annotate=annotate
    )
    find_topics(
        documents,
        top=top,
        show=show,
        outputs=outputs,
        process=process.value,
        n_topics=n_topics,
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
@command
def cluster(
    data: Data,
    compare: Annotated[
        bool, typer.Option("--compare", help="Also score every prior on held-out rows.")
    ] = False,
    heldout: Annotated[
        Path | None, typer.Option(help="Other rows, to score. --compare can set some aside itself.")
    ] = None,
    set_aside: Annotated[
        int | None,
        typer.Option(help="Or leave so many of DATA's rows out, and score those.", min=1),
    ] = None,
    sample: Annotated[
        int | None, typer.Option(help="Take only so many rows of DATA, at random.", min=1)
    ] = None,
    top: Annotated[int, typer.Option(help="Features to list for a cluster.", min=1)] = 8,
    show: Annotated[int, typer.Option(help="Clusters to print.", min=1)] = 30,
    prior: Annotated[PriorName, model_option("The prior on partitions.")] = PriorName.uniform,
    n_clusters: Annotated[int | None, model_option("Cut the tree at so many.", min=1)] = None,
    concentration: Annotated[
        str, model_option("A number, or infer. More gives more clusters.", metavar="THETA")
    ] = "infer",
    discount: Annotated[
        str, model_option("Of the last two priors: a number, or infer.", metavar="ALPHA")
    ] = "infer",
    likelihood: Annotated[
        LikelihoodName, model_option("The model of a row.")
    ] = LikelihoodName.auto,
    coarseness: Annotated[float, model_option("More gives fewer clusters. 1 predicts best.")] = 3.0,
    shuffle: Annotated[bool, model_option("Take the rows in a random order.")] = True,
    num_sweeps: NumSweeps = 100,
    num_warmup: HalfWarmup = None,
    num_chains: NumChains = 4,
    seed: Seed = 0,
    labels: Labels = None,
    color_by: ColorBy = None,
    annotate: Annotate = None,
    *,
    outputs: Outputs,
    features: Features,
    files: Files,
) -> None:
    """Find the clusters of DATA's rows, and how many there are."""
    from jaxcount.cli.clusters import TABLES, find_clusters
    from jaxcount.cli.documents import number_or_infer, read_documents

    if processes.launch is not None:
        raise ValueError("cluster runs its chains on the cores of one process, so start only one.")
    theta = number_or_infer("--concentration", concentration)
    alpha = number_or_infer("--discount", discount)
    outputs.claim(TABLES, annotate)
    documents = read_documents(
        data, files, features, labels, heldout=heldout, color_by=color_by, annotate=annotate
    )
    find_clusters(
        documents,
        compare=compare,
        set_aside=set_aside,
        sample=sample,
        top=top,
        show=show,
        outputs=outputs,
        prior=prior.value,
        n_clusters=n_clusters,
        concentration=theta,
        discount=alpha,
        likelihood=likelihood.value,
        coarseness=coarseness,
        shuffle=shuffle,
        num_sweeps=num_sweeps,
        num_warmup=num_warmup,
        num_chains=num_chains,
        random_state=seed,
    )


@app.command()
@command
def predict(
    model: Annotated[Path, typer.Argument(help="A file from --save or jaxcount.save.")],
    data: Data,
    probabilities: Annotated[
        bool, typer.Option("--probabilities", help="Add a column for each class or cluster.")
    ] = False,
    batch_size: Annotated[int, typer.Option(help="Rows to read at a time.", min=1)] = 8192,
    float32: Annotated[
        bool | None,
        typer.Option(
            "--float32/--float64", help="A classifier's precision.", show_default="float32 on a GPU"
        ),
    ] = None,
    false_alarm_rate: FalseAlarmRate = None,
    annotate: Annotate = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace that file.")] = False,
    *,
    files: Files,
) -> None:
    """Print CSV with each row's class, topics, cluster or log probability under MODEL."""
    from jaxcount.cli.prediction import predict_file

    Outputs(overwrite=overwrite).claim([], annotate)
    dtype = None if float32 is None else "float32" if float32 else "float64"
    predict_file(
        model,
        data,
        files,
        batch_size,
        dtype,
        false_alarm_rate,
        probabilities=probabilities,
        annotate=annotate,
    )


@app.command()
@command
def run(
    config: Annotated[Path, typer.Argument(help="A TOML file with a command and its options.")],
    output: Annotated[
        Path | None,
        typer.Option(help="The folder to write.", show_default="results/NAME, beside CONFIG"),
    ] = None,
    root: Annotated[
        Path | None, typer.Option(help="Where its paths start.", show_default="CONFIG's folder")
    ] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace an earlier run.")] = False,
) -> None:
    """Run the experiment in CONFIG, or take it up where it stopped."""
    from jaxcount.cli.experiments import run_experiment

    run_experiment(typer.main.get_command(app), config, output, root, overwrite=overwrite)


@app.command()
@command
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
@command
def demo(
    process: Process = ProcessName.gnbp,
    vocabulary: Vocabulary = VocabularyName.shared,
    refine: Refine = True,
    seed: Seed = 0,
    baselines: Baselines = False,
    *,
    outputs: Outputs,
) -> None:
    """Tell which subpackage of SciPy a docstring comes from. Needs no download."""
    from jaxcount.cli.classification import TABLES, classify_counts
    from jaxcount.cli.files import demo_halves

    outputs.claim(TABLES)
    classify_counts(
        *demo_halves(),
        baselines=baselines,
        outputs=outputs,
        process=process.value,
        vocabulary=vocabulary.value,
        refine=refine,
        random_state=seed,
    )
