"""The options of ``jaxcount classify`` and ``jaxcount demo``."""

from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from jaxcount.cli.options import (
    Annotate,
    FalseAlarmRate,
    Features,
    Files,
    Hyperpriors,
    Labels,
    Method,
    MethodName,
    Outputs,
    Preset,
    Seed,
    Settings,
    model_option,
)


class PublishedProcessName(StrEnum):
    nbp = "nbp"
    gnbp = "gnbp"
    bnbp = "bnbp"


class VocabularyName(StrEnum):
    shared = "shared"
    infinite = "infinite"
    finite = "finite"


class ClassPrior(StrEnum):
    empirical = "empirical"
    uniform = "uniform"


Process = Annotated[PublishedProcessName, model_option("The prior on each class's matrix.")]
Vocabulary = Annotated[VocabularyName, model_option("How unseen features are scored.")]
Refine = Annotated[bool, model_option("Add the discriminatively trained layer.")]
Baselines = Annotated[
    bool, typer.Option("--baselines", help="Also run multinomial naive Bayes and a linear SVM.")
]
Warmup = Annotated[
    int | None, model_option("Gibbs sweeps to discard.", min=0, show_default="by the size")
]


@dataclass(frozen=True, kw_only=True)
class ClassifySettings(Settings):
    """The arguments of `NaiveBayes`."""

    process: Process = PublishedProcessName.gnbp
    vocabulary: Vocabulary = VocabularyName.shared
    refine: Refine = True
    class_prior: Annotated[ClassPrior, model_option("The prior on classes.")] = ClassPrior.empirical
    method: Method = MethodName.gibbs
    hyperpriors: Hyperpriors = Preset.default
    num_warmup: Warmup = None
    num_samples: Annotated[int, model_option("Posterior draws to average over.", min=1)] = 8
    seed: Seed = 0


@dataclass(frozen=True, kw_only=True)
class ClassifyOptions:
    """Fit naive Bayes on TRAIN and classify TEST or, without it, cross-validate.

    By default, a discriminatively trained layer is added to naive Bayes. The command reports each
    class's accuracy or, if TEST has no labels, prints one prediction per line.
    """

    train: Annotated[
        Path,
        typer.Argument(help="Labelled counts or texts, in any format that inspect reads."),
    ]
    test: Annotated[
        Path | None, typer.Argument(help="Rows to classify. Columns are matched by name.")
    ] = None
    folds: Annotated[
        int | None,
        typer.Option(help="The number of cross-validation folds.", min=2, show_default="5"),
    ] = None
    predict: Annotated[
        bool, typer.Option("--predict", help="Print the predictions even if there are labels.")
    ] = False
    baselines: Baselines = False
    settings: ClassifySettings
    train_labels: Labels = None
    test_labels: Labels = None
    false_alarm_rate: FalseAlarmRate = None
    annotate: Annotate = None
    fold_by: Annotated[
        str | None,
        typer.Option(help="A metadata column, such as the patient, whose rows share a fold."),
    ] = None
    outputs: Outputs
    features: Features
    files: Files


@dataclass(frozen=True, kw_only=True)
class DemoOptions:
    """Tell which subpackage of SciPy a docstring comes from. Needs no download."""

    process: Process = PublishedProcessName.gnbp
    vocabulary: Vocabulary = VocabularyName.shared
    refine: Refine = True
    seed: Seed = 0
    baselines: Baselines = False
    outputs: Outputs
