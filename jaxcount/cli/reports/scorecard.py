"""How well a classifier's predictions did, beside two baselines, and how many were unknown."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.stats import entropy
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.naive_bayes import MultinomialNB
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC

from jaxcount.arguments import probability
from jaxcount.classification.calibration import Calibration
from jaxcount.classification.labels import UNKNOWN
from jaxcount.classification.naive_bayes import NaiveBayes
from jaxcount.cli.reports.report import Line, Listing, Monitor, as_text
from jaxcount.counts.matching import align, indices_among
from jaxcount.counts.table import Counts
from jaxcount.estimators.base import CountEstimator

TITLES = {"multinomial_nb": "Multinomial naive Bayes", "linear_svm": "Linear SVM on tf-idf"}
WITHOUT_LABELS = dict.fromkeys(
    ["accuracy", "log_loss", "calibration_error", "baselines", "classes"]
)


def baseline_predictions(train: Counts, test: Counts) -> dict[str, np.ndarray]:
    """The predictions of scikit-learn's classifiers, which see only the features of training."""
    assert train.labels is not None
    assert train.column_names is not None
    assert test.column_names is not None
    classes, numbers = np.unique(train.labels, return_inverse=True)
    used = np.unique(train.matrix.indices)
    if len(classes) == 1 or not len(used):  # which the SVM refuses
        return dict.fromkeys(TITLES, classes[np.full(len(test), np.bincount(numbers).argmax())])
    seen = _within(train.matrix, used)
    unseen = _within(align(test.matrix, test.column_names, train.column_names), used)
    svm = make_pipeline(TfidfTransformer(sublinear_tf=True), LinearSVC(random_state=0))
    return {
        name: classes[model.fit(seen, numbers).predict(unseen)]
        for name, model in zip(TITLES, (MultinomialNB(), svm), strict=True)
    }


def _within(matrix: sparse.csr_array, columns: np.ndarray) -> sparse.csr_array:
    """These columns of the matrix, as floats. All others go to a last one, which is dropped."""
    arrays = matrix.data.astype(float), indices_among(columns, matrix.indices), matrix.indptr
    kept = sparse.csr_array(arrays, (matrix.shape[0], len(columns) + 1))[:, :-1]
    # LinearSVC refuses 64-bit indices.
    kept.indices, kept.indptr = sparse.safely_cast_index_arrays(kept, np.int32)
    return kept


def scorecard(
    classes: np.ndarray, labels: np.ndarray, outcomes: pd.DataFrame, monitor: Monitor
) -> dict[str, Any]:
    """The accuracy, log loss and per-class figures of the ``outcomes``, one for each label."""
    # The classes come first, and then any further labels. All are compared as text.
    listed = np.concatenate([classes, pd.unique(labels)], dtype=object)
    texts = pd.Index(as_text(listed))
    names = texts.unique()
    listed = listed[~texts.duplicated()]
    truth = names.get_indexer(as_text(labels))
    guess = names.get_indexer(as_text(outcomes["prediction"]))
    unknown = outcomes["loss"].isna().to_numpy()
    if unknown.any():
        monitor.say(
            f"Warning: {unknown.sum():,} test rows have labels that no training row has, such as "
            f"{names[np.unique(truth[unknown])[:5]].tolist()}. They count as errors, and are left "
            "out of the log loss."
        )
    support = np.bincount(truth, minlength=len(names)).tolist()
    chosen = np.bincount(guess, minlength=len(names)).tolist()
    correct = np.bincount(truth[truth == guess], minlength=len(names)).tolist()
    baselines = {
        name: float((names.get_indexer(as_text(outcomes[name])) == truth).mean())
        for name in TITLES
        if name in outcomes
    }

    def share(part: int, whole: int) -> float | None:
        return part / whole if whole else None

    return {
        "accuracy": share(sum(correct), len(labels)),
        "log_loss": None if unknown.all() else float(outcomes["loss"].mean()),
        "calibration_error": Calibration.of(outcomes["confidence"], truth == guess).error,
        "baselines": baselines or None,
        "classes": [
            {
                "label": label,
                "precision": share(hits, guessed),
                "recall": share(hits, rows),
                "f1": share(2 * hits, guessed + rows),
                "support": rows,
            }
            for label, rows, guessed, hits in zip(listed, support, chosen, correct, strict=True)
        ],
    }


def scorecard_text(card: dict[str, Any], scope: str) -> list[Line]:
    def percent(share: float | None) -> str:
        return "-" if share is None else f"{share:.1%}"

    rows = [
        (x["label"], *map(percent, (x["precision"], x["recall"], x["f1"])), f"{x['support']:,}")
        for x in card["classes"]
    ]
    text: list[Line] = [
        Listing(["Class", "Precision", "Recall", "F1", "Rows"], rows, text_column=0)
    ]
    text += ["", f"Accuracy: {percent(card['accuracy'])} of {scope}"]
    if card["log_loss"] is not None:
        guessing = entropy([x["support"] for x in card["classes"]])
        text.append(
            f"Log loss: {card['log_loss']:.3f}, where class sizes alone give {guessing:.3f}"
        )
    text.append("Calibration error: {calibration_error:.3f}".format(**card))
    text += [f"{TITLES[name]}: {percent(x)}" for name, x in (card["baselines"] or {}).items()]
    return text


def overlap_line(model: CountEstimator, rows: Counts, scope: str = "") -> str:
    selection = model.feature_filter_
    if selection is not None and selection.min_df:
        # Training saw whatever passes, so the share that passes says more.
        share = selection.transform(rows).matrix.sum() / max(rows.matrix.sum(), 1)
        return f"The model's features hold {share:.1%} of the counts{scope}."
    overlap = model.overlap(rows)
    return (
        f"Training saw {overlap['known_features']:.1%} of the features{scope}, which hold "
        f"{overlap['known_counts']:.1%} of the counts. "
        f"For rows like its own, that would be {overlap['expected_known_counts']:.1%}."
    )


@dataclass(frozen=True)
class Unknowns:
    """Answers ``unknown`` for rows that are like no class, at a given false-alarm rate."""

    rate: float

    @classmethod
    def at(cls, rate: float | None) -> "Unknowns | None":
        return None if rate is None else cls(probability("--false-alarm-rate", rate))

    def columns(self, model: NaiveBayes, rows: Counts) -> dict[str, np.ndarray]:
        if UNKNOWN in model.classes_.tolist():
            raise ValueError(f"{UNKNOWN!r} is a class, so --false-alarm-rate cannot answer it.")
        scores = model.novelty_score(rows)
        return {"novelty": scores, "unknown": scores > model._novelty_threshold(self.rate, UNKNOWN)}

    def answers(self, outcomes: pd.DataFrame) -> pd.DataFrame:
        """The outcomes with the answer as ``prediction``, and the best class as ``nearest``."""
        nearest = outcomes["prediction"]
        answers = nearest.astype(object).mask(outcomes["unknown"], UNKNOWN)
        return outcomes.drop(columns="unknown").assign(prediction=answers, nearest=nearest)

    def shares(
        self, outcomes: pd.DataFrame, labels: np.ndarray | None, monitor: Monitor
    ) -> dict[str, Any]:
        """The share of rows called unknown: of all, and by whether their label is a class."""
        flagged = outcomes["unknown"]
        shares = {"all": float(flagged.mean())}
        monitor.say(
            f"Called unknown: {flagged.sum():,} of {len(flagged):,} rows ({shares['all']:.1%})."
        )
        if labels is not None:
            outcomes = outcomes[pd.notna(labels)]
            flagged = outcomes["unknown"]
        if "loss" not in outcomes:
            return shares
        is_other = outcomes["loss"].isna()  # Its label is no class of training.
        if is_other.any() and not is_other.all():
            known = float(flagged[~is_other].mean())
            other = float(flagged[is_other].mean())
            shares |= {"known_labels": known, "other_labels": other}
            monitor.say(
                f"That is {known:.1%} of the rows of known classes, and {other:.1%} of the others."
            )
        return shares
