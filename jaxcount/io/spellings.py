"""Names and labels, from the cells that hold them. One name may be spelt in several ways."""

import re
from collections.abc import Iterable
from unicodedata import normalize

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from jaxcount.arguments import option
from jaxcount.counts.matching import WHOLE_NUMBER, look_alikes, spelling_key
from jaxcount.counts.missing import is_missing_label
from jaxcount.io.read_options import Options

# The soft hyphen, the zero-width space, the word joiner and the byte-order mark.
_INVISIBLE = dict.fromkeys(map(ord, "\u00ad\u200b\u2060\ufeff"))
_INTEGER = re.compile(rf"\+?({WHOLE_NUMBER})(\.0+)?")


def plain(name: str) -> str:
    """The text with ordinary spaces, no invisible characters, and composed accents."""
    if name.isascii():
        return name
    composed = normalize("NFC", name.translate(_INVISIBLE))
    return re.sub(r"[^\S\t\n]", " ", composed).strip()


def plain_names(names: np.ndarray) -> np.ndarray:
    if "".join(names.tolist()).isascii():
        return names
    return np.array(list(map(plain, names)), object)


def single_spaced(name: str) -> str:
    return " ".join(plain(name).split())


def _in_one_case(names: list[str], kind: str, ignore_case: bool | None) -> list[str]:
    """Apply ``ignore_case``. If it is None, names that it would merge are an error."""
    if ignore_case:
        return list(map(spelling_key, names))
    pair = look_alikes(names) if ignore_case is None else None
    if pair is not None:
        raise ValueError(
            f"The {kind} {pair[0]!r} and {pair[1]!r} look alike. Set {option('ignore_case')} to "
            "say whether they are the same."
        )
    return names


def merged(names: np.ndarray, kind: str, ignore_case: bool | None) -> tuple[np.ndarray, np.ndarray]:
    """Codes and distinct names, where names that differ only in their spaces are one.

    ``kind`` is what an error calls the names.
    """
    if "".join(names.tolist()).isdigit():  # Numbers have only one spelling.
        return pd.factorize(names)
    spellings = _in_one_case(list(map(single_spaced, names)), kind, ignore_case)
    return pd.factorize(np.array(spellings, object))


def are_whole_numbers(cells: Iterable[str], missing_label: str | None) -> bool:
    """Whether every cell is an integer, such as 7, +7 or 7.0, or is missing."""
    return all(_INTEGER.fullmatch(cell) or is_missing_label(cell, missing_label) for cell in cells)


def as_labels(
    values: ArrayLike | pd.Series, options: Options | None = None, *, as_text: bool = False
) -> np.ndarray:
    """Cells as labels. They are integers if they all are, unless ``as_text`` is set.

    An empty cell is None. With ``options``, so is a word that means missing.
    """
    # Each distinct value is cleaned once. A missing one has the code -1, so an empty cell is last.
    codes, distinct = pd.factorize(np.asarray(values, object))
    cells = [single_spaced(str(value)) for value in distinct] + [""]
    if options is not None:
        cells = ["" if is_missing_label(cell, options.missing_label) else cell for cell in cells]
        cells = _in_one_case(cells, "labels", options.ignore_case)

    if as_text or not are_whole_numbers(cells, missing_label=""):
        return np.array([cell or None for cell in cells], object)[codes]
    integers = [int(cell.partition(".")[0]) if cell else None for cell in cells]
    labels = np.array(integers, object)[codes]
    return labels if pd.isna(labels).any() else labels.astype(np.int64)
