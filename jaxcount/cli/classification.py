"""Fitting and predicting, on a test file or by cross-validation, for `classify` and `demo`."""

from dataclasses import dataclass, replace
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np
import pandas as pd
import typer
from scipy.special import logsumexp

from jaxcount import plots
from jaxcount.cli.annotation import annotating
from jaxcount.cli.baselines import baseline_predictions
from jaxcount.cli.documents import with_row_names
from jaxcount.cli.files import read
from jaxcount.cli.options import Files
from jaxcount.cli.outputs import Outputs
from jaxcount.cli.pictures import save_picture
from jaxcount.cli.preparation import Preparation, Prepared
from jaxcount.cli.runtime import printable, progress_bar, say
from jaxcount.cli.scorecard import WITHOUT_LABELS, as_text, print_scorecard, scorecard
from jaxcount.cli.transfer import Unknowns, overlap_line
from jaxcount.counts.matching import union_size
from jaxcount.counts.table import Counts
from jaxcount.io.files import STANDARD_INPUT
from jaxcount.io.options import Table
from jaxcount.io.spellings import as_labels
from jaxcount.models.annotation import KEYS, add_results
from jaxcount.models.naive_bayes import NaiveBayes
from jaxcount.numerics.devices import is_leader

TABLES = ("predictions.csv", "classes.csv")


def read_pair(
    train: Path,
    test: Path | None,
    labels: tuple[Path | None, Path | None],
    files: Files,
    preparation: Preparation,
) -> tuple[Counts, Counts | None, Table]:
    """The labelled rows of the first, and all of the second, which may have no labels.

    Last comes the table whose rows are to be classified, as it was read.
    """
    if train == test == STANDARD_INPUT:
        raise ValueError("Only one of TRAIN and TEST can come from standard input.")
    first = read(train, files, preparation, labels[0])
    counts = first.counts
    if counts.labels is not None and not (known := pd.notna(counts.labels)).all():
        say(f"Left out of training: {(~known).sum():,} of {len(counts):,} rows, with no label.")
        counts = replace(
            counts[known], labels=as_labels(counts.labels[known]) if known.any() else None
        )
    if test is None:
        return counts, None, first
    second = (table := read(test, files, preparation, labels[1], first)).counts
    if second.labels is not None and pd.isna(second.labels).all():
        second = replace(second, labels=None)
    return counts, second, table


def classify_counts(
    train: Counts,
    test: Counts | None,
    *,
    folds: int | None = None,
    predict: bool = False,
    false_alarm_rate: float | None = None,
    preparation: Preparation | None = None,
    annotation: tuple[Path, Path, Table] | None = None,
    baselines: bool,
    outputs: Outputs,
    **settings: Any,
) -> None:
    """``annotation`` holds the arguments of `annotating`."""
    if train.labels is None:
        about = [] if train.row_data is None else train.row_data.columns[:20].tolist()
        hint = f" Its samples have the columns {about}." if about else ""
        raise ValueError(
            "The training file has no labels. Give --label-column, --train-labels, or a folder "
            f"that has a folder for each class.{hint}"
        )
    judged = train if test is None else test
    if judged.labels is None or predict:
        lack = "cannot go with --predict" if predict else "needs labels in TEST"
        if baselines:
            raise ValueError(f"--baselines {lack}.")
        if outputs.pictures is not None:
            say(f"Warning: there will be no pictures, since --pictures {lack}.")
    known, truth = np.zeros(0, int), None
    if judged.labels is not None and not predict:
        known = np.flatnonzero(pd.notna(judged.labels))
        truth = judged.labels if len(known) == len(judged) else as_labels(judged.labels[known])
        _check_overlap(train.labels, truth)
    model, preparation = NaiveBayes(**settings), preparation or Preparation(None, {})
    seconds, scope = {"fit": 0.0, "predict": 0.0}, f"{len(known):,} rows"
    unknowns = Unknowns.at(false_alarm_rate)
    trial, overlap = _Trial(model, preparation, baselines, unknowns, outputs, seconds), None
    if test is not None:
        outcomes, overlap = trial.outcomes(train, test, None), model.overlap(test).to_dict()
        say(overlap_line(model, test))
    else:
        folds = folds or min(5, len(train))
        outcomes = trial.cross_validate(train, folds)
        scope += f", in {folds}-fold cross-validation"
    say("Fitted in {fit:.1f} s and scored in {predict:.1f} s.".format(**seconds))
    if test is None and outputs.save is not None:
        trial.fit(train, None, None)

    answers, card = outcomes if unknowns is None else unknowns.answers(outcomes), WITHOUT_LABELS
    predictions, novelty = answers["prediction"].tolist(), dict[str, Any]()
    if unknowns is not None:
        novelty = {"novelty": answers["novelty"].tolist()}
        novelty["unknown"] = unknowns.report(outcomes)
    if annotation is not None and is_leader():
        with annotating(*annotation) as adata:
            if test is None:
                _add_held_out(adata, annotation[2].counts, answers)
            else:
                add_results(adata, model, test, None, false_alarm_rate)
    names = None if judged.row_names is None else judged.row_names.tolist()
    outputs.write(
        {TABLES[0]: with_row_names(answers.drop(columns="loss", errors="ignore"), judged)}
    )
    if truth is not None:
        card = scorecard(np.unique(train.labels), truth, outcomes := outcomes.iloc[known])
        outputs.write({TABLES[1]: pd.DataFrame(card["classes"])})
    extras = {
        "folds": folds,
        "settings": model.get_params(),
        "seconds": seconds,
        "overlap": overlap,
    }
    outputs.report(card | extras | novelty | {"row_names": names, "predictions": predictions})
    if not outputs.as_json and truth is None:
        scores = [answers["novelty"].round(2)] if novelty else []
        for line in zip(*([] if names is None else [names]), predictions, *scores, strict=True):
            typer.echo("\t".join(map(printable, line)))
    elif not outputs.as_json:
        print_scorecard(card, scope)
    if outputs.pictures is not None and truth is not None:
        _draw(outputs.pictures, truth, outcomes)


def _add_held_out(adata: Any, counts: Counts, answers: pd.DataFrame) -> None:
    """The predictions of cross-validation, which the rows without a label lack."""
    answers = answers.set_axis(np.flatnonzero(pd.notna(counts.labels)))
    answers = answers.assign(prediction=pd.Categorical(as_text(answers.prediction.to_numpy())))
    answers, key = answers.reindex(range(len(counts))), KEYS[NaiveBayes]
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
    """Fits of one model, which add up their ``seconds``. Only one to all the rows is saved."""

    model: NaiveBayes
    preparation: Preparation
    baselines: bool
    unknowns: Unknowns | None
    outputs: Outputs
    seconds: dict[str, float]

    def fit(self, train: Counts, test: Counts | None, fold: int | None) -> Prepared:
        """Each fold chooses its features from its own training rows."""
        prepared = self.preparation.fitted_to(train, quiet=fold is not None)
        train, start = prepared.counts, perf_counter()
        others = train if test is None else prepared.like(test)
        self.model.set_params(vocabulary_size=union_size(train.column_names, others.column_names))
        checkpoint = self.outputs.checkpoint_for(f"fold-{fold}" if fold else "fit")
        with progress_bar(f"Fitting fold {fold}" if fold else "Fitting") as progress:
            self.model.fit(train, progress=progress, checkpoint=checkpoint)
        self.seconds["fit"] += perf_counter() - start
        prepared.remembered_by(self.model)
        if fold is None:
            self.outputs.keep(self.model)
        return prepared

    def outcomes(self, train: Counts, test: Counts, fold: int | None) -> pd.DataFrame:
        """Each test row's prediction, its confidence, and its loss if training has its label."""
        train = self.fit(train, test, fold).counts
        start, model = perf_counter(), self.model
        with progress_bar("Scoring") as progress:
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

    def cross_validate(self, counts: Counts, folds: int) -> pd.DataFrame:
        if not 2 <= folds <= len(counts):
            raise ValueError(
                f"Cross-validation needs at least {max(folds, 2)} rows, one for each fold, but "
                f"there {'is' if len(counts) == 1 else 'are'} {len(counts)}."
            )
        # Dealt out class by class. StratifiedKFold refuses if all are smaller than `folds`.
        shuffled = np.random.default_rng(self.model.random_state).permutation(len(counts))
        order = np.lexsort((shuffled, pd.factorize(counts.labels)[0]))
        parts = []
        for fold in range(folds):
            held = np.isin(np.arange(len(counts)), order[fold::folds])
            outcomes = self.outcomes(counts[~held], counts[held], fold + 1)
            parts.append(outcomes.set_axis(np.flatnonzero(held)))
        return pd.concat(parts).sort_index()


def _draw(folder: Path, labels: np.ndarray, outcomes: pd.DataFrame) -> None:
    pair = [labels, outcomes["prediction"].to_numpy()]
    if isinstance(pair[0][0], str) != isinstance(pair[1][0], str):
        pair = [as_text(part) for part in pair]
    save_picture(folder / "confusion.png", lambda ax: plots.confusion(*pair, ax=ax), size=(7.5, 6))
    save_picture(
        folder / "reliability.png",
        lambda ax: plots.reliability(pair[0], pair[1], outcomes["confidence"], ax=ax),
    )
