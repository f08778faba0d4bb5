"""Labels, from the cells that hold them."""

import re
import warnings
from typing import Any
from unicodedata import normalize

import numpy as np
import pandas as pd

from jaxcount.counts.matching import WHOLE_NUMBER


def as_labels(values: Any) -> np.ndarray:
    """Integers if they all are, and otherwise text. An empty cell is None."""
    codes, found = pd.factorize(np.asarray(values, object))
    cells = [*(str(value).strip() for value in found), ""]
    labels: list[Any]
    if all(re.fullmatch(rf"\+?({WHOLE_NUMBER})(\.0+)?", cell) for cell in cells if cell):
        labels = [int(cell.partition(".")[0]) if cell else None for cell in cells]
        result = np.array(labels, object)[codes]
        return result if pd.isna(result).any() else result.astype(np.int64)
    # macOS stores the accents of a folder's name apart from their letters.
    labels = [normalize("NFC", cell) or None for cell in cells]
    spellings: dict[str, str] = {}
    for label in filter(None, labels):
        first = spellings.setdefault(normalize("NFKC", label).casefold().rstrip("."), label)
        if first != label:
            message = f"The labels {first!r} and {label!r} look alike, but are different classes."
            warnings.warn(message, UserWarning, stacklevel=2)
            break
    return np.array(labels, object)[codes]
