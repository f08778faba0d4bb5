"""``jaxcount classify``, and ``jaxcount demo``, which classifies data that every install has."""

from pathlib import Path
from typing import Annotated

import typer

from jaxcount.cli.options import (
    Annotate,
    Baselines,
    ClassPrior,
    FalseAlarmRate,
    Features,
    Files,
    Hyperpriors,
    Labels,
    Method,
    MethodName,
    Preset,
    Process,
    ProcessName,
    Refine,
    Seed,
    Vocabulary,
    VocabularyName,
    Warmup,
    model_option,
)
from jaxcount.cli.outputs import Job, Outputs


def classify(
    train: Annotated[
        Path,
        typer.Argument(help="Labelled counts or texts, in any format that inspect reads."),
    ],
    test: Annotated[
        Path | None, typer.Argument(help="Rows to classify. Columns are matched by name.")
    ] = None,
    folds: Annotated[
        int | None,
        typer.Option(help="The number of cross-validation folds.", min=2, show_default="5"),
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
    fold_by: Annotated[
        str | None,
        typer.Option(help="A metadata column, such as the patient, whose rows share a fold."),
    ] = None,
    *,
    outputs: Outputs,
    features: Features,
    files: Files,
) -> Job:
    """Fit naive Bayes on TRAIN and classify TEST or, without it, cross-validate.

    By default, a discriminatively trained layer is added to naive Bayes. The command reports each
    class's accuracy or, if TEST has no labels, prints one prediction per line.
    """
    from jaxcount.cli.reports.anndata_copy import check_copyable
    from jaxcount.cli.reports.classification_report import classification_reports, read_task

    for option, value in ("--folds", folds), ("--fold-by", fold_by):
        if test is not None and value is not None:
            raise ValueError(f"{option} is for cross-validation, so leave out TEST.")
    if test is None and test_labels is not None:
        raise ValueError("--test-labels needs a TEST file.")
    reader = files.reader(features)
    task = read_task(train, test, (train_labels, test_labels), reader, outputs.monitor)
    check_copyable(annotate, task.path, task.table)
    reports = classification_reports(
        task,
        reader,
        outputs.monitor,
        annotate=annotate,
        predict=predict,
        folds=folds,
        fold_by=fold_by,
        false_alarm_rate=false_alarm_rate,
        baselines=baselines,
        wants_model=outputs.save is not None,
        wants_pictures=outputs.pictures is not None,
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
    return Job(reports, outputs)


def demo(
    process: Process = ProcessName.gnbp,
    vocabulary: Vocabulary = VocabularyName.shared,
    refine: Refine = True,
    seed: Seed = 0,
    baselines: Baselines = False,
    *,
    outputs: Outputs,
) -> Job:
    """Tell which subpackage of SciPy a docstring comes from. Needs no download."""
    from jaxcount.cli.reports.classification_report import classification_reports, demo_task
    from jaxcount.cli.reports.inputs import Reader

    reports = classification_reports(
        demo_task(outputs.monitor),
        Reader(),
        outputs.monitor,
        baselines=baselines,
        wants_model=outputs.save is not None,
        wants_pictures=outputs.pictures is not None,
        process=process.value,
        vocabulary=vocabulary.value,
        refine=refine,
        random_state=seed,
    )
    return Job(reports, outputs)
