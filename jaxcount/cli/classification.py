"""Fitting and predicting, on a test file or by cross-validation, for `classify` and `demo`."""

import json
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np
import pandas as pd
import typer
from scipy.special import logsumexp

from jaxcount import plots
from jaxcount.cli.baselines import baseline_predictions
from jaxcount.cli.files import read
from jaxcount.cli.pictures import save_picture
from jaxcount.cli.runtime import printable, progress_bar, say
from jaxcount.cli.scorecard import WITHOUT_LABELS, as_text, print_scorecard, scorecard
from jaxcount.counts.matching import union_size
from jaxcount.counts.table import Counts
from jaxcount.models.naive_bayes import NaiveBayes


def read_pair(
    train: Path, test: Path | None, labels: tuple[Path | None, Path | None], **options: Any
) -> tuple[Counts, Counts | None]:
    """A test table has the training table's columns, though perhaps no labels, or all blank."""
    first = read(train, labels=labels[0], **options)
    _check_labels(train, first.counts)
    if test is None:
        return first.counts, None
    second = read(test, labels=labels[1], like=first.roles, **options).counts
    if second.labels is not None and pd.isna(second.labels).all():
        second = Counts(second.matrix, row_names=second.row_names, column_names=second.column_names)
    _check_labels(test, second)
    return first.counts, second


def _check_labels(path: Path, counts: Counts) -> None:
    if counts.labels is not None and pd.isna(counts.labels).any():
        row = np.argmax(pd.isna(counts.labels)) + 1
        raise ValueError(f"{path}: The label of sample {row} of {len(counts)} is empty.")


def classify_counts(
    train: Counts,
    test: Counts | None,
    *,
    folds: int | None = None,
    predict: bool = False,
    baselines: bool,
    pictures: Path | None,
    as_json: bool,
    **settings: Any,
) -> None:
    if train.labels is None:
        raise ValueError(
            "The training file has no labels. Give --label-column, --train-labels, or a folder "
            "that has a folder for each class."
        )
    judged = train if test is None else test
    if (judged.labels is None or predict) and (baselines or pictures):
        lack = "cannot go with --predict" if predict else "needs labels in TEST"
        raise ValueError(f"--{'baselines' if baselines else 'pictures'} {lack}.")
    if judged.labels is not None and not predict:
        _check_overlap(train.labels, judged.labels)
    vocabulary_size = union_size(train.column_names, judged.column_names)
    model = NaiveBayes(vocabulary_size=vocabulary_size, **settings)
    seconds, scope = {"fit": 0.0, "predict": 0.0}, f"{len(judged):,} rows"
    if test is not None:
        outcomes = _outcomes(model, train, test, baselines, seconds, "")
    else:
        folds = folds or min(5, len(train))
        outcomes = _cross_validate(model, train, folds, baselines, seconds)
        scope += f", in {folds}-fold cross-validation"
    say("Fitted in {fit:.1f} s and scored in {predict:.1f} s.".format(**seconds))

    predictions, card = outcomes["prediction"].tolist(), WITHOUT_LABELS
    names = None if judged.row_names is None else judged.row_names.tolist()
    if judged.labels is not None and not predict:
        card = scorecard(np.unique(train.labels), judged.labels, outcomes)
    if as_json:
        extras = {"folds": folds, "settings": model.get_params(), "seconds": seconds}
        typer.echo(json.dumps(card | extras | {"row_names": names, "predictions": predictions}))
    elif card is WITHOUT_LABELS:
        for line in zip(*([] if names is None else [names]), predictions, strict=True):
            typer.echo("\t".join(map(printable, line)))
    else:
        print_scorecard(card, scope)
    if pictures is not None and judged.labels is not None:
        _draw(pictures, judged.labels, outcomes)


def _check_overlap(known: np.ndarray, labels: np.ndarray) -> None:
    if set(as_text(known)).isdisjoint(as_text(labels)):
        raise ValueError(
            f"No label of TEST, such as {as_text(labels)[0]!r}, is a class of TRAIN, such as "
            f"{as_text(known)[0]!r}. If they are not labels, give --predict."
        )


def _outcomes(
    model: NaiveBayes,
    train: Counts,
    test: Counts,
    baselines: bool,
    seconds: dict[str, float],
    stage: str,
) -> pd.DataFrame:
    """Each test row's prediction, its confidence, and its loss if training has its label."""
    start = perf_counter()
    with progress_bar(f"Fitting{stage}") as progress:
        model.fit(train, progress=progress)
    fitted = perf_counter()
    with progress_bar(f"Scoring{stage}") as progress:
        logits = model.predict_joint_log_proba(test, progress=progress)
    seconds["fit"] += fitted - start
    seconds["predict"] += perf_counter() - fitted

    totals = logsumexp(logits, axis=1)
    columns = {
        "prediction": model.classes_[logits.argmax(1)],
        "confidence": np.exp(logits.max(1) - totals),
    }
    if test.labels is not None:
        truth = pd.Index(as_text(model.classes_)).get_indexer(as_text(test.labels))
        columns["loss"] = np.where(truth < 0, np.nan, totals - logits[np.arange(len(test)), truth])
    return pd.DataFrame(columns | (baseline_predictions(train, test) if baselines else {}))


def _cross_validate(
    model: NaiveBayes, counts: Counts, folds: int, baselines: bool, seconds: dict[str, float]
) -> pd.DataFrame:
    if not 2 <= folds <= len(counts):
        raise ValueError(
            f"Cross-validation needs at least {max(folds, 2)} rows, one for each fold, but there "
            f"{'is' if len(counts) == 1 else 'are'} {len(counts)}."
        )
    # Dealt out class by class. StratifiedKFold refuses classes that are all smaller than `folds`.
    shuffled = np.random.default_rng(model.random_state).permutation(len(counts))
    order = np.lexsort((shuffled, pd.factorize(counts.labels)[0]))
    parts = []
    for fold in range(folds):
        held = np.isin(np.arange(len(counts)), order[fold::folds])
        stage = f" fold {fold + 1} of {folds}"
        outcomes = _outcomes(model, counts[~held], counts[held], baselines, seconds, stage)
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
