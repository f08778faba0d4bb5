"""Names and labels, from the cells that hold them. One name may be spelt in several ways."""

import re
from collections.abc import Iterable
from typing import Any
from unicodedata import normalize

import numpy as np
import pandas as pd

from jaxcount.arguments import warn
from jaxcount.counts.matching import WHOLE_NUMBER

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


def warn_of_look_alikes(names: Iterable[str], kind: str) -> None:
    spellings: dict[str, str] = {}
    for name in names:
        key = " ".join(normalize("NFKC", name).casefold().rstrip(".").split())
        if (first := spellings.setdefault(key, name)) != name:
            warn(f"The {kind} {first!r} and {name!r} look alike, but are kept apart.")
            break


def merged(names: np.ndarray, kind: str) -> tuple[np.ndarray, np.ndarray]:
    """Codes and distinct names, where names that differ only in their spaces are one."""
    if "".join(names.tolist()).isdigit():
        return pd.factorize(names)
    codes, distinct = pd.factorize(np.array(list(map(single_spaced, names)), object))
    warn_of_look_alikes(distinct, kind)
    return codes, distinct


def are_whole_numbers(cells: Iterable[str], missing: str | None) -> bool:
    return all(_INTEGER.fullmatch(cell) for cell in cells if cell and cell != missing)


def as_labels(values: Any, missing: str | None = None, *, as_text: bool = False) -> np.ndarray:
    """Cells as labels.

    They are integers if they all are, and otherwise text. An empty or ``missing`` cell is None.
    """
    codes, found = pd.factorize(np.asarray(values, object))
    cells = [*(single_spaced(str(value)) for value in found), ""]
    cells = ["" if cell == missing else cell for cell in cells]
    if not as_text and are_whole_numbers(cells, None):
        labels = np.array([int(x.partition(".")[0]) if x else None for x in cells], object)[codes]
        return labels if pd.isna(labels).any() else labels.astype(np.int64)
    warn_of_look_alikes(filter(None, cells), "labels")
    return np.array([cell or None for cell in cells], object)[codes]
