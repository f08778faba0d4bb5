"""Names and labels, from the cells that hold them. One name may be spelt in several ways."""

import re
from collections.abc import Iterable
from typing import Any
from unicodedata import normalize

import numpy as np
import pandas as pd

from jaxcount.counts.matching import WHOLE_NUMBER, look_alikes, spelling_key
from jaxcount.counts.missing import is_missing_label
from jaxcount.io.read_options import Options

_INVISIBLE = dict.fromkeys(map(ord, "\u00ad\u200b\u2060\ufeff"))
_INTEGER = re.compile(rf"\+?({WHOLE_NUMBER})(\.0+)?")


def plain(name: str) -> str:
    """The text with ordinary spaces, no invisible characters, and composed accents."""
    if name.isascii():
        return name
    return re.sub(r"[^\S\t\n]", " ", normalize("NFC", name.translate(_INVISIBLE))).strip()


def plain_names(names: np.ndarray) -> np.ndarray:
    return names if "".join(names.tolist()).isascii() else np.array(list(map(plain, names)), object)


def single_spaced(name: str) -> str:
    return " ".join(plain(name).split())


def _in_one_case(names: list[str], kind: str, ignore_case: bool | None) -> list[str]:
    pair = look_alikes(names) if ignore_case is None else None
    if pair:
        raise ValueError(
            f"The {kind} {pair[0]!r} and {pair[1]!r} look alike. Set ignore_case to say whether "
            "they are the same."
        )
    return list(map(spelling_key, names)) if ignore_case else names


def merged(names: np.ndarray, kind: str, ignore_case: bool | None) -> tuple[np.ndarray, np.ndarray]:
    """Codes and distinct names, where names that differ only in their spaces are one."""
    if "".join(names.tolist()).isdigit():
        return pd.factorize(names)
    spellings = _in_one_case(list(map(single_spaced, names)), kind, ignore_case)
    return pd.factorize(np.array(spellings, object))


def are_whole_numbers(cells: Iterable[str], missing_label: str | None) -> bool:
    return all(_INTEGER.fullmatch(x) or is_missing_label(x, missing_label) for x in cells)


def as_labels(values: Any, options: Options | None = None, *, as_text: bool = False) -> np.ndarray:
    """Cells as labels. They are integers if they all are, and otherwise text.

    An empty cell is None. With ``options``, so is a word that means missing.
    """
    codes, found = pd.factorize(np.asarray(values, object))
    cells = [*(single_spaced(str(value)) for value in found), ""]
    if options is not None:
        cells = ["" if is_missing_label(x, options.missing_label) else x for x in cells]
        cells = _in_one_case(cells, "labels", options.ignore_case)
    if not as_text and are_whole_numbers(cells, ""):
        labels = np.array([int(x.partition(".")[0]) if x else None for x in cells], object)[codes]
        return labels if pd.isna(labels).any() else labels.astype(np.int64)
    return np.array([cell or None for cell in cells], object)[codes]
