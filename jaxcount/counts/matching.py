"""Lining up the columns of new rows with those of earlier ones, by name.

Hashed features can make a range of names far too long to spell out, so only the columns that hold
a count are looked up.
"""

import numpy as np
import pandas as pd
from scipy import sparse

WHOLE_NUMBER = r"0|-?[1-9]\d{0,17}"


def _comparable(known: pd.Index, names: pd.Index) -> tuple[pd.Index, pd.Index]:
    """A header's ``"7"`` and an index file's 7 are the same name."""
    if {known.inferred_type, names.inferred_type} != {"integer", "string"}:
        return known, names

    def as_numbers(index: pd.Index) -> pd.Index:
        if index.inferred_type == "integer":
            return index
        numeric = index.str.fullmatch(WHOLE_NUMBER)
        return pd.Index([int(x) if yes else x for x, yes in zip(index, numeric, strict=True)])

    return as_numbers(known), as_numbers(names)


def _num_shared(known: pd.Index, names: pd.Index) -> int:
    known, names = _comparable(known, names)
    if isinstance(known, pd.RangeIndex) and isinstance(names, pd.RangeIndex):
        return len(known.intersection(names))
    fewer, more = sorted((known, names), key=len)
    return int((more.get_indexer(fewer) >= 0).sum())


def union_size(known: pd.Index, names: pd.Index) -> int:
    return len(known) + len(names) - _num_shared(known, names)


def positions_of(names: pd.Index, known: pd.Index) -> np.ndarray:
    """Where each name stands among the known ones, or −1."""
    known, names = _comparable(known, names)
    return known.get_indexer(names)


def places_among(known: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Where each column stands among sorted ones, or one past the last if it is not there."""
    if not len(known):
        return np.zeros(len(columns), int)
    places = np.searchsorted(known, columns)
    return np.where(known.take(places, mode="clip") == columns, places, len(known))


def extended(known: pd.Index, names: pd.Index) -> pd.Index:
    """The known names, and then the others."""
    if isinstance(known, pd.RangeIndex) and isinstance(names, pd.RangeIndex):
        if names[: len(known)].equals(known):
            return names
        if _num_shared(known, names) == len(names):
            return known
    new = names[positions_of(names, known) < 0]
    return known.append(new) if len(new) else known


def align(matrix: sparse.csr_array, names: pd.Index, known: pd.Index) -> sparse.csr_array:
    """The matrix with the known columns first, in their order, and then the others."""
    if names.equals(known):
        return matrix
    shorter = min(len(known), len(names))
    if isinstance(names, pd.RangeIndex) and names[:shorter].equals(known[:shorter]):
        width = max(len(known), len(names))
        return sparse.csr_array(
            (matrix.data, matrix.indices, matrix.indptr), (matrix.shape[0], width)
        )
    known, names = _comparable(known, names)
    codes, used = pd.factorize(matrix.indices)
    positions = known.get_indexer(names[used])
    new = positions < 0
    positions[new] = len(known) + np.arange(new.sum())
    shape = (matrix.shape[0], union_size(known, names))
    return sparse.csr_array((matrix.data, positions[codes], matrix.indptr), shape)
