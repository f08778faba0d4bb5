"""What a command does to the features before it fits: n-grams, stop words and frequency limits."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

from jaxcount.cli.options import Features, Files
from jaxcount.cli.runtime import say
from jaxcount.counts.table import Counts, describe
from jaxcount.io.files import text_of
from jaxcount.models.selection import FeatureFilter
from jaxcount.models.text import TextCounter, tokens_of


def stop_words_of(files: Files) -> list[str] | None:
    words: set[str] = set()
    for source in files.stop_words or []:
        if source.lower() == "english":
            words |= ENGLISH_STOP_WORDS
        else:
            with text_of(Path(source), files.encoding) as text:
                words.update(text.lower().replace(",", " ").split())
    return sorted(words) if files.stop_words else None


def _rows_or_share(option: str, text: str) -> float:
    try:
        value = int(text) if text.isdigit() else float(text)
    except ValueError:
        value = -1
    if not (isinstance(value, int) or value <= 1) or not value >= 0:
        raise ValueError(
            f"{option} must be a number of rows, or a share such as 0.5, not {text!r}."
        )
    return value


@dataclass(frozen=True)
class Preparation:
    """``counter`` is None for the default, and ``limits`` holds a `FeatureFilter`'s settings."""

    counter: TextCounter | None
    limits: dict[str, Any]

    @classmethod
    def of(cls, files: Files, features: Features) -> "Preparation":
        given = {"min_df": features.min_df, "max_df": features.max_df}
        limits: dict[str, Any] = {
            k: _rows_or_share(f"--{k.replace('_', '-')}", x)
            for k, x in given.items()
            if x is not None
        }
        if (words := stop_words_of(files)) is not None:
            limits["stop_words"] = words
        if features.ngrams == 1:
            return cls(None, limits)
        # Stop words go before the others are paired.
        tokens = words and [word for word in words if tokens_of(word) == [word]]
        return cls(TextCounter(ngram_range=(1, features.ngrams), stop_words=tokens), limits)

    def fitted_to(self, counts: Counts, *, quiet: bool = False) -> "Prepared":
        if not self.limits:
            return Prepared(counts, self.counter, None)
        selection = FeatureFilter(**self.limits)
        kept = selection.fit_transform(counts)
        if not quiet:
            title = "Without stop words" if list(self.limits) == ["stop_words"] else "Features kept"
            say(f"{title}: {describe(kept)}")
        return Prepared(kept, self.counter, selection)


@dataclass(frozen=True)
class Prepared:
    """Training counts, with what made them."""

    counts: Counts
    counter: TextCounter | None
    selection: FeatureFilter | None

    def like(self, others: Counts) -> Counts:
        return others if self.selection is None else self.selection.transform(others)

    def remembered_by(self, model: Any) -> Any:
        """The model, which will treat new rows in the same way, and is saved with the means."""
        steps = {"text_counter_": self.counter, "feature_filter_": self.selection}
        vars(model).update({name: step for name, step in steps.items() if step is not None})
        return model
