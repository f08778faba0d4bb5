"""The words that people and programs write in place of a missing value."""

import re

import pandas as pd

INSDC_WORDS = "not applicable", "missing", "not collected", "not provided", "restricted access"
"""The words for missing that the sequence archives define, and that QIIME 2 also knows."""

# "Na" is sodium, and "not treated" is a group like any other.
_MISSING = re.compile(
    rf"|NA|na|NaT|(?i:#?n/a|n\.a\.|<na>|nan|null|\?|{'|'.join(INSDC_WORDS)}"
    r"|not (assessed|available|determined|known|measured|recorded|reported|specified|stated))"
)
# Each of these can also name a real group, as in a treatment of "none" or a test result of "-".
_PERHAPS_MISSING = re.compile(r"na|none|unknown|-+|–|—|\.|not (assigned|done|given|tested)", re.I)


def is_missing_word(text: str, *, among_numbers: bool = False) -> bool:
    """Whether a cell is empty, or says that its value is missing.

    A word such as ``None`` may name a group, so it means missing only ``among_numbers``.
    """
    text = text.strip()
    if _MISSING.fullmatch(text):
        return True
    return among_numbers and bool(_PERHAPS_MISSING.fullmatch(text))


def are_missing(values: pd.Series) -> pd.Series:
    """Whether each value is NaN, or a word such as NA."""
    words = [value for value in values.dropna().unique() if isinstance(value, str)]
    return values.isna() | values.isin([word for word in words if is_missing_word(word)])


def is_missing_label(text: str, missing_label: str | None) -> bool:
    """Whether a label is missing. A user's own ``missing_label`` replaces the usual words."""
    if missing_label is None:
        return is_missing_word(text)
    return text in ("", missing_label)
