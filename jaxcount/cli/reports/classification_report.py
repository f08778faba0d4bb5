"""The report of `classify` and `demo`: predictions for a test file, or by cross-validation."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import logsumexp

from jaxcount import plots
from jaxcount.classification.copies import copy_numbers
from jaxcount.classification.naive_bayes import NaiveBayes
from jaxcount.cli.reports.anndata_copy import annotated_copy
from jaxcount.cli.reports.inputs import Reader, with_row_names, without_label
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

TABLES = ("predictions.csv", "classes.csv")


class ClassificationTask(NamedTuple):
    """The rows to learn from, and those to classify, which are None for cross-validation.

    ``path`` and ``table`` are the file whose rows get predictions, and what was read from it.
    """

    train: Counts
    test: Counts | None
    path: Path
    table: ReadResult


def read_task(
    train: Path,
    test: Path | None,
    labels: tuple[Path | None, Path | None],
    reader: Reader,
    monitor: Monitor,
) -> ClassificationTask:
    """Read the training file and any test file.

    Training rows without a label are left out. The test file may have no labels at all.
    """
    if train == test == STANDARD_INPUT:
        raise ValueError("Only one of TRAIN and TEST can come from standard input.")
    first = reader.read(train, labels[0], monitor)
    counts = first.counts
    if counts.labels is not None and not (known := pd.notna(counts.labels)).all():
        monitor.say(
            f"Left out of training: {(~known).sum():,} of {len(counts):,} rows, with no label."
        )
        kept = as_labels(counts.labels[known]) if known.any() else None
        if counts.row_names is None:  # The other rows keep their numbers in the file.
            counts = replace(counts, row_names=pd.RangeIndex(len(counts)))
        counts = replace(counts[known], labels=kept)
    if test is None:
        return ClassificationTask(counts, None, train, first)
    table = reader.read(test, labels[1], monitor, first)
    second = table.counts
    if second.labels is not None and pd.isna(second.labels).all():
        second = replace(second, labels=None)
    if counts.labels is not None and second.labels is not None:
        # Two spellings are refused across the files, as they are within one.
        as_labels(np.concatenate([counts.labels, second.labels], dtype=object), reader.options)
    return ClassificationTask(counts, second, test, table)


def demo_task(monitor: Monitor) -> ClassificationTask:
    """Alternate rows of `demo_counts`, for training and for testing."""
    counts = demo_counts()
    train = counts[::2]
    test = counts[1::2]
    monitor.say(
        f"SciPy's docstrings, by subpackage\ntrain: {describe(train)}\ntest: {describe(test)}"
    )
    return ClassificationTask(train, test, Path(), ReadResult(test, []))


def classification_reports(
    task: ClassificationTask,
    reader: Reader,
    monitor: Monitor,
    *,
    folds: int | None = None,
    fold_by: str | None = None,
    predict: bool = False,
    false_alarm_rate: float | None = None,
    annotate: Path | None = None,
    baselines: bool,
    wants_model: bool,
    wants_pictures: bool,
    **settings: Any,
) -> Iterator[Report]:
    """Fit and evaluate a classifier.

    ``settings`` holds the arguments of `NaiveBayes`.
    """
    train = task.train
    test = task.test
    if train.labels is None:
        about = [] if train.row_data is None else train.row_data.columns[:20].tolist()
        hint = f" Its samples have the columns {about}." if about else ""
        raise ValueError(
            "The training file has no labels. Give --label-column, --train-labels, or a folder "
            f"that has a folder for each class.{hint}"
        )
    judged = train if test is None else test
    known = np.zeros(0, int)
    truth = None
    if judged.labels is None or predict:
        lack = "cannot go with --predict" if predict else "needs labels in TEST"
        if baselines:
            raise ValueError(f"--baselines {lack}.")
        if wants_pictures:
            monitor.say(f"Warning: there will be no pictures, since --pictures {lack}.")
    else:
        known = np.flatnonzero(pd.notna(judged.labels))
        truth = judged.labels if len(known) == len(judged) else as_labels(judged.labels[known])
        _check_overlap(train.labels, truth)

    model = NaiveBayes(**settings)
    unknowns = Unknowns.at(false_alarm_rate)
    trial = _Trial(model, reader, baselines, unknowns, monitor)
    scope = f"{len(known):,} rows"
    overlap = None
    if test is not None:
        fitted_to = trial.fit(train, test, None)
        yield Report(model=model)
        outcomes = trial.outcomes(fitted_to, test)
        overlap = model.overlap(test).to_dict()
        monitor.say(overlap_line(model, test))
    else:
        assigned = _folds_of_rows(train, folds, fold_by, settings["random_state"])
        folds = int(assigned.max()) + 1
        outcomes = trial.cross_validate(train, assigned)
        scope += f", in {folds}-fold cross-validation" + f" by {fold_by}" * bool(fold_by)
    monitor.say("Fitted in {fit:.1f} s and scored in {predict:.1f} s.".format(**trial.seconds))
    if test is None and wants_model:
        trial.fit(train, None, None)
        yield Report(model=model)

    answers = outcomes if unknowns is None else unknowns.answers(outcomes)
    predictions = answers["prediction"].tolist()
    names = None if judged.row_names is None else judged.row_names.tolist()
    result = {
        "folds": folds,
        "settings": model.get_params(),
        "seconds": trial.seconds,
        "overlap": overlap,
    }
    if unknowns is not None:
        result |= {
            "novelty": answers["novelty"].tolist(),
            "unknown": unknowns.shares(outcomes, judged.labels, monitor),
        }
    result |= {"row_names": names, "predictions": predictions}
    tables = {TABLES[0]: with_row_names(answers.drop(columns="loss", errors="ignore"), judged)}
    if truth is None:
        scores = [] if unknowns is None else [answers["novelty"].round(2)]
        cells = zip(*([] if names is None else [names]), predictions, *scores, strict=True)
        yield Report(
            text=list(map(list, cells)), result=WITHOUT_LABELS | result, tables=lambda: tables
        )
    else:
        card = scorecard(np.unique(train.labels), truth, outcomes.iloc[known], monitor)
        yield Report(
            text=scorecard_text(card, scope),
            result=card | result,
            tables=lambda: tables | {TABLES[1]: pd.DataFrame(card["classes"])},
            pictures=_pictures(truth, outcomes.iloc[known]),
        )
    if test is None:
        add = partial(_add_held_out, counts=task.table.counts, answers=answers)
    else:
        add = partial(add_results, model=model, rows=test, false_alarm_rate=false_alarm_rate)
    yield Report(files=annotated_copy(annotate, task.path, task.table, add))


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
    firsts = np.unique(units, return_index=True)[1]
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


def _add_held_out(adata: Any, counts: Counts, answers: pd.DataFrame) -> None:
    """Add the predictions of cross-validation. Rows without a label have none."""
    answers = answers.set_axis(np.flatnonzero(pd.notna(counts.labels)))
    answers = answers.assign(prediction=pd.Categorical(as_text(answers.prediction.to_numpy())))
    answers = answers.reindex(range(len(counts)))
    key = KEYS[NaiveBayes]
    adata.obs[key], adata.obs[f"{key}_confidence"] = (
        answers.prediction.array,
        answers.confidence.array,
    )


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
        """Returns the counts that were fitted. Each fold chooses its own features."""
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
            columns["loss"] = np.where(
                truth < 0, np.nan, totals - logits[np.arange(len(test)), truth]
            )
        return pd.DataFrame(columns | (baseline_predictions(train, test) if self.baselines else {}))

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
