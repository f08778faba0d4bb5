"""The report of `classify` and `demo`: predictions for a test file, or by cross-validation."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from time import perf_counter
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import logsumexp

from jaxcount import plots
from jaxcount.classification.copies import copy_numbers
from jaxcount.classification.naive_bayes import NaiveBayes
from jaxcount.cli.commands.classify import ClassifyOptions, ClassifySettings, DemoOptions
from jaxcount.cli.options import Features, Files
from jaxcount.cli.reports.anndata_copy import annotated_copy, check_copyable
from jaxcount.cli.reports.inputs import Reader, row_names_of, with_row_names, without_label
from jaxcount.cli.reports.report import Monitor, Picture, Report, as_text
from jaxcount.cli.reports.scorecard import (
    WITHOUT_LABELS,
    Unknowns,
    baseline_predictions,
    overlap_line,
    scorecard,
    scorecard_text,
)
from jaxcount.counts.matching import union_size
from jaxcount.counts.table import Counts, column_of, describe
from jaxcount.io.annotation import KEYS, add_results
from jaxcount.io.demo import demo_counts
from jaxcount.io.files import STANDARD_INPUT
from jaxcount.io.read_options import ReadResult
from jaxcount.io.spellings import as_labels

if TYPE_CHECKING:
    from anndata import AnnData

TABLES = ("predictions.csv", "classes.csv")
PICTURES = ("confusion.png", "reliability.png")


class ClassificationTask(NamedTuple):
    """The rows to learn from, and those to classify, which are None for cross-validation.

    ``path`` and ``table`` are the file whose rows get predictions, and what was read from it.
    """

    train: Counts
    test: Counts | None
    path: Path
    table: ReadResult


def classify_reports(options: ClassifyOptions, monitor: Monitor) -> Iterator[Report]:
    """Fit and evaluate a classifier."""
    for flag, value in ("--folds", options.folds), ("--fold-by", options.fold_by):
        if options.test is not None and value is not None:
            raise ValueError(f"{flag} is for cross-validation, so leave out TEST.")
    if options.test is None and options.test_labels is not None:
        raise ValueError("--test-labels needs a TEST file.")
    reader = Reader.of(options.files, options.features)
    task = _read_task(options, reader, monitor)
    check_copyable(options.annotate, task.path, task.table)
    return _task_reports(task, options, reader, monitor)


def demo_reports(options: DemoOptions, monitor: Monitor) -> Iterator[Report]:
    """Classify alternate rows of `demo_counts`, after a fit to the others."""
    counts = demo_counts()
    train = counts[::2]
    test = counts[1::2]
    monitor.say(
        f"SciPy's docstrings, by subpackage\ntrain: {describe(train)}\ntest: {describe(test)}"
    )
    settings = ClassifySettings(
        process=options.process,
        vocabulary=options.vocabulary,
        refine=options.refine,
        seed=options.seed,
    )
    as_classify = ClassifyOptions(
        train=Path(),
        baselines=options.baselines,
        settings=settings,
        outputs=options.outputs,
        features=Features(),
        files=Files(),
    )
    task = ClassificationTask(train, test, Path(), ReadResult(test, []))
    return _task_reports(task, as_classify, Reader(), monitor)


def _labelled_rows(counts: Counts, monitor: Monitor) -> Counts:
    if counts.labels is None or pd.notna(counts.labels).all():
        return counts
    known = pd.notna(counts.labels)
    monitor.say(f"Left out of training: {(~known).sum():,} of {len(counts):,} rows, with no label.")
    labels = as_labels(counts.labels[known]) if known.any() else None
    # The other rows keep their numbers in the file.
    counts = replace(counts, row_names=row_names_of(counts))
    return replace(counts[known], labels=labels)


def _read_task(options: ClassifyOptions, reader: Reader, monitor: Monitor) -> ClassificationTask:
    """Read the training file and any test file.

    Training rows without a label are left out. The test file may have no labels at all.
    """
    if options.train == options.test == STANDARD_INPUT:
        raise ValueError("Only one of TRAIN and TEST can come from standard input.")
    train_file = reader.read(options.train, options.train_labels, monitor)
    train = _labelled_rows(train_file.counts, monitor)
    if options.test is None:
        return ClassificationTask(train, None, options.train, train_file)
    test_file = reader.read(options.test, options.test_labels, monitor, train_file)
    test = test_file.counts
    if test.labels is not None and pd.isna(test.labels).all():
        test = replace(test, labels=None)
    if train.labels is not None and test.labels is not None:
        # Two spellings are refused across the files, as they are within one.
        as_labels(np.concatenate([train.labels, test.labels], dtype=object), reader.options)
    return ClassificationTask(train, test, options.test, test_file)


def _training_labels(train: Counts) -> np.ndarray:
    if train.labels is not None:
        return train.labels
    message = (
        "The training file has no labels. Give --label-column, --train-labels, or a folder "
        "that has a folder for each class."
    )
    if train.row_data is not None and len(train.row_data.columns):
        message += f" Its samples have the columns {train.row_data.columns[:20].tolist()}."
    raise ValueError(message)


class _Truth(NamedTuple):
    """The predicted rows that have a label, and their labels."""

    rows: np.ndarray
    labels: np.ndarray


def _truth_of(predicted: Counts, options: ClassifyOptions, monitor: Monitor) -> _Truth | None:
    """What the predictions are judged against, or None if they are only to be printed."""
    if predicted.labels is None or options.predict:
        lack = "cannot go with --predict" if options.predict else "needs labels in TEST"
        if options.baselines:
            raise ValueError(f"--baselines {lack}.")
        if options.outputs.pictures is not None:
            monitor.say(f"Warning: there will be no pictures, since --pictures {lack}.")
        return None
    rows = np.flatnonzero(pd.notna(predicted.labels))
    if len(rows) == len(predicted):
        return _Truth(rows, predicted.labels)
    return _Truth(rows, as_labels(predicted.labels[rows]))


def _task_reports(
    task: ClassificationTask, options: ClassifyOptions, reader: Reader, monitor: Monitor
) -> Iterator[Report]:
    train = task.train
    test = task.test
    predicted = train if test is None else test
    training_labels = _training_labels(train)
    truth = _truth_of(predicted, options, monitor)
    if truth is not None:
        _check_overlap(training_labels, truth.labels)

    # Every row is predicted once: after one fit, or in the fold that leaves it out.
    model = NaiveBayes(**options.settings.keywords())
    unknowns = Unknowns.at(options.false_alarm_rate)
    trial = _Trial(model, reader, options.baselines, unknowns, monitor)
    num_folds = overlap = None
    method = ""
    if test is not None:
        fitted_to = trial.fit(train, test, None)
        yield Report(model=model)
        outcomes = trial.outcomes(fitted_to, test)
        overlap = model.overlap(test).to_dict()
        monitor.say(overlap_line(model, test))
    else:
        folds = _folds_of_rows(train, options.folds, options.fold_by, options.settings.seed)
        num_folds = int(folds.max()) + 1
        outcomes = trial.cross_validate(train, folds)
        method = f", in {num_folds}-fold cross-validation"
        if options.fold_by:
            method += f" by {options.fold_by}"
    monitor.say("Fitted in {fit:.1f} s and scored in {predict:.1f} s.".format(**trial.seconds))
    if test is None and options.outputs.save is not None:  # The saved model learns from all rows.
        trial.fit(train, None, None)
        yield Report(model=model)

    result = {
        "folds": num_folds,
        "settings": model.get_params(),
        "seconds": trial.seconds,
        "overlap": overlap,
    }
    answers = outcomes
    if unknowns is not None:
        answers = unknowns.answers(outcomes)
        result["novelty"] = answers["novelty"].tolist()
        result["unknown"] = unknowns.shares(outcomes, predicted.labels, monitor)

    # The scorecard judges the best class, even where the answer is "unknown".
    if truth is None:
        yield Report(result=WITHOUT_LABELS)
    else:
        judged = outcomes.iloc[truth.rows]
        card = scorecard(np.unique(training_labels), truth.labels, judged, monitor)
        yield Report(
            text=scorecard_text(card, f"{len(judged):,} rows{method}"),
            result=card,
            tables=lambda: {"classes.csv": pd.DataFrame(card["classes"])},
            pictures=_pictures(truth.labels, judged),
        )
    yield Report(result=result)
    yield _predictions_report(answers, predicted, prints=truth is None)

    if test is None:
        add = partial(_add_held_out, counts=task.table.counts, answers=answers)
    else:
        add = partial(
            add_results, model=model, rows=test, false_alarm_rate=options.false_alarm_rate
        )
    yield Report(files=annotated_copy(options.annotate, task.path, task.table, add))


def _predictions_report(answers: pd.DataFrame, counts: Counts, *, prints: bool) -> Report:
    """Each row's answer. In print it has the row's name and novelty too, where those exist."""
    predictions = answers["prediction"].tolist()
    names = None if counts.row_names is None else counts.row_names.tolist()
    columns = [predictions] if names is None else [names, predictions]
    if "novelty" in answers:
        columns.append(answers["novelty"].round(2))
    table = with_row_names(answers.drop(columns="loss", errors="ignore"), counts)
    return Report(
        text=[list(cells) for cells in zip(*columns, strict=True)] if prints else [],
        result={"row_names": names, "predictions": predictions},
        tables=lambda: {"predictions.csv": table},
    )


def _folds_of_rows(counts: Counts, folds: int | None, fold_by: str | None, seed: int) -> np.ndarray:
    """Each row's fold. Rows with one value of ``fold_by`` share one. Without it, copies do."""
    classes = pd.factorize(counts.labels)[0]
    if fold_by is None:
        copies = pd.Series(copy_numbers(counts.matrix, classes))
        # A class that is one row over and over would be tested only where training lacks it.
        is_varied = copies.groupby(classes).transform("nunique") > 1
        units = pd.factorize(np.where(is_varied, copies, -1 - np.arange(len(copies))))[0]
        noun = "rows" if units.max() + 1 == len(units) else "distinct rows"
    else:
        column = without_label(column_of(counts.row_data, fold_by, "--fold-by"), None)
        if column.isna().any():
            raise ValueError(f"--fold-by needs a {fold_by} for every row, but some have none.")
        units = pd.factorize(column)[0]
        noun = f"values of {fold_by}"

    # A unit is the rows that must share a fold, and its first row stands for it.
    _, firsts = np.unique(units, return_index=True)
    folds = folds or min(5, len(firsts))
    if not 2 <= folds <= len(firsts):
        raise ValueError(
            f"Cross-validation needs at least {max(folds, 2)} {noun}, one for each fold, but "
            f"there {'is' if len(firsts) == 1 else 'are'} {len(firsts)}."
        )
    # Dealt out class by class. StratifiedKFold refuses if all are smaller than `folds`.
    shuffled = np.random.default_rng(seed).permutation(len(firsts))
    order = np.lexsort((shuffled, classes[firsts]))
    return (np.argsort(order) % folds)[units]


def _add_held_out(adata: "AnnData", counts: Counts, answers: pd.DataFrame) -> None:
    """Add the predictions of cross-validation. Rows without a label have none."""
    answers = answers.set_axis(np.flatnonzero(pd.notna(counts.labels)))
    answers = answers.assign(prediction=pd.Categorical(as_text(answers.prediction.to_numpy())))
    answers = answers.reindex(range(len(counts)))
    key = KEYS[NaiveBayes]
    adata.obs[key] = answers.prediction.array
    adata.obs[f"{key}_confidence"] = answers.confidence.array


def _check_overlap(known: np.ndarray, labels: np.ndarray) -> None:
    if set(as_text(known)).isdisjoint(as_text(labels)):
        raise ValueError(
            f"No label of TEST, such as {as_text(labels)[0]!r}, is a class of TRAIN, such as "
            f"{as_text(known)[0]!r}. If they are not labels, give --predict."
        )


@dataclass(frozen=True)
class _Trial:
    """Fits and scores one model, once or for each fold, and adds up the ``seconds`` of both."""

    model: NaiveBayes
    reader: Reader
    baselines: bool
    unknowns: Unknowns | None
    monitor: Monitor
    seconds: dict[str, float] = field(default_factory=lambda: {"fit": 0.0, "predict": 0.0})

    def fit(self, train: Counts, test: Counts | None, fold: int | None) -> Counts:
        """Fit the model, and return the counts that it saw. Each fold chooses its own features."""
        training = self.reader.training_set(train, Monitor() if fold else self.monitor)
        train = training.counts
        start = perf_counter()
        others = train if test is None else training.filtered(test)
        self.model.set_params(vocabulary_size=union_size(train.column_names, others.column_names))
        checkpoint = self.monitor.checkpoint(f"fold-{fold}" if fold else "fit")
        with self.monitor.progress(f"Fitting fold {fold}" if fold else "Fitting") as progress:
            self.model.fit(train, progress=progress, checkpoint=checkpoint)
        self.seconds["fit"] += perf_counter() - start
        training.remembered_by(self.model)
        return train

    def outcomes(self, train: Counts, test: Counts) -> pd.DataFrame:
        """Each test row's prediction, its confidence, and its loss if training has its label."""
        start = perf_counter()
        model = self.model
        with self.monitor.progress("Scoring") as progress:
            logits = model.predict_joint_log_proba(test, progress=progress)
        self.seconds["predict"] += perf_counter() - start

        totals = logsumexp(logits, axis=1)
        columns = {
            "prediction": model.classes_[logits.argmax(1)],
            "confidence": np.exp(logits.max(1) - totals),
        }
        if self.unknowns is not None:
            columns |= self.unknowns.columns(model, test)
        if test.labels is not None:
            truth = pd.Index(as_text(model.classes_)).get_indexer(as_text(test.labels))
            losses = totals - logits[np.arange(len(test)), truth]
            columns["loss"] = np.where(truth < 0, np.nan, losses)
        if self.baselines:
            columns |= baseline_predictions(train, test)
        return pd.DataFrame(columns)

    def cross_validate(self, counts: Counts, assigned: np.ndarray) -> pd.DataFrame:
        parts = []
        for fold in range(assigned.max() + 1):
            held = assigned == fold
            test = counts[held]
            outcomes = self.outcomes(self.fit(counts[~held], test, fold + 1), test)
            parts.append(outcomes.set_axis(np.flatnonzero(held)))
        return pd.concat(parts).sort_index()


def _pictures(labels: np.ndarray, outcomes: pd.DataFrame) -> dict[str, Picture]:
    predictions = outcomes["prediction"].to_numpy()
    if isinstance(labels[0], str) != isinstance(predictions[0], str):
        labels = as_text(labels)
        predictions = as_text(predictions)
    return {
        "confusion.png": Picture([partial(plots.confusion, labels, predictions)], (7.5, 6)),
        "reliability.png": Picture(
            [partial(plots.reliability, labels, predictions, outcomes["confidence"])]
        ),
    }
