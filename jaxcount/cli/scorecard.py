"""How well `classify` did, as data and as text."""

from typing import Any

import numpy as np
import pandas as pd
import typer
from scipy.stats import entropy

from jaxcount.classification.calibration import Calibration
from jaxcount.cli.baselines import TITLES
from jaxcount.cli.runtime import print_table, say

WITHOUT_LABELS = dict.fromkeys(
    ["accuracy", "log_loss", "calibration_error", "baselines", "classes"]
)


def as_text(labels: Any) -> np.ndarray:
    """For comparing, since one file's labels may all be numbers when the other's are not."""
    return np.array([str(label) for label in labels.tolist()], object)


def scorecard(classes: np.ndarray, labels: np.ndarray, outcomes: pd.DataFrame) -> dict[str, Any]:
    """``outcomes`` has a line for each label, as `cli.classification` makes it."""
    listed = np.concatenate([classes, pd.unique(labels)], dtype=object)
    texts = pd.Index(as_text(listed))
    names, listed = texts.unique(), listed[~texts.duplicated()]
    truth, guess = (names.get_indexer(as_text(part)) for part in (labels, outcomes["prediction"]))
    unknown = outcomes["loss"].isna().to_numpy()
    if unknown.any():
        say(
            f"Warning: {unknown.sum():,} test rows have labels that no training row has, such as "
            f"{names[np.unique(truth[unknown])[:5]].tolist()}. They count as errors, and are left "
            "out of the log loss."
        )
    support, chosen, correct = (
        np.bincount(part, minlength=len(names)).tolist()
        for part in (truth, guess, truth[truth == guess])
    )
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


def print_scorecard(card: dict[str, Any], scope: str) -> None:
    def percent(share: float | None) -> str:
        return "-" if share is None else f"{share:.1%}"

    lines = (
        (x["label"], *map(percent, (x["precision"], x["recall"], x["f1"])), f"{x['support']:,}")
        for x in card["classes"]
    )
    print_table(["Class", "Precision", "Recall", "F1", "Rows"], lines, words=0)
    typer.echo(f"\nAccuracy: {percent(card['accuracy'])} of {scope}")
    if card["log_loss"] is not None:
        guessing = entropy([x["support"] for x in card["classes"]])
        typer.echo(f"Log loss: {card['log_loss']:.3f}, where class sizes alone give {guessing:.3f}")
    typer.echo("Calibration error: {calibration_error:.3f}".format(**card))
    for name, accuracy in (card["baselines"] or {}).items():
        typer.echo(f"{TITLES[name]}: {percent(accuracy)}")
