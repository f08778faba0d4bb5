"""How far a model's labels carry over to another file, for `classify` and `predict`."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from jaxcount.cli.runtime import say
from jaxcount.counts.table import Counts
from jaxcount.models.estimator import CountEstimator
from jaxcount.models.labels import UNKNOWN
from jaxcount.models.naive_bayes import NaiveBayes
from jaxcount.options import probability


def overlap_line(model: CountEstimator, rows: Counts, scope: str = "") -> str:
    if (selection := model.feature_filter_) is not None and selection.min_df:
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
    """The answer for rows that are like no class, at a false-alarm rate."""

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
        """With the answer as the ``prediction``, and the likeliest class as ``nearest``."""
        nearest = outcomes["prediction"]
        answers = nearest.astype(object).mask(outcomes["unknown"], UNKNOWN)
        return outcomes.drop(columns="unknown").assign(prediction=answers, nearest=nearest)

    def report(self, outcomes: pd.DataFrame) -> dict[str, Any]:
        """The share of rows called unknown: of all, and by whether their label is a class."""
        flagged = outcomes["unknown"]
        shares = {"all": float(flagged.mean())}
        say(f"Called unknown: {flagged.sum():,} of {len(flagged):,} rows ({shares['all']:.1%}).")
        if "loss" in outcomes and 0 < (others := outcomes["loss"].isna()).sum() < len(others):
            known, other = float(flagged[~others].mean()), float(flagged[others].mean())
            shares |= {"known_labels": known, "other_labels": other}
            say(f"That is {known:.1%} of the rows of known classes, and {other:.1%} of the others.")
        return shares
