"""Lining up the columns of new rows with those of earlier ones, by name.

Hashed features can make a range of names far too long to spell out, so only the columns that hold
a count are looked up.
"""

import re
from collections.abc import Iterable
from unicodedata import normalize

import numpy as np
import pandas as pd
from scipy import sparse

from jaxcount.arguments import warn

WHOLE_NUMBER = r"0|-?[1-9]\d{0,17}"
TOKENS = "token"
"""The name of an index of a text's tokens. Unlike a table's features, they may all be new."""
_MOST_LISTED = 2**22
_WITH_INTEGERS = ("integer", "mixed-integer")


def as_numbers(names: pd.Index) -> pd.Index:
    """The names, with each whole number that is written as text as an integer."""
    if names.inferred_type not in ("string", "mixed-integer"):
        return names
    is_number = re.compile(WHOLE_NUMBER).fullmatch
    return pd.Index([int(x) if isinstance(x, str) and is_number(x) else x for x in names])


def spelling_key(name: str) -> str:
    """What stays of a name without its case, its unusual spaces and a final full stop."""
    return " ".join(normalize("NFKC", name).lower().rstrip(".").split()) or name


def look_alikes(names: Iterable[str]) -> tuple[str, str] | None:
    """Two names that may be spellings of one, if there are any."""
    spellings: dict[str, str] = {}
    for name in names:
        first = spellings.setdefault(spelling_key(name), name)
        if first != name:
            return first, name
    return None


def _comparable(known: pd.Index, names: pd.Index) -> tuple[pd.Index, pd.Index]:
    """Two sets of names in a form in which they can be compared.

    A header's ``"7"`` and an index file's 7 are the same name.
    """
    if known.inferred_type in _WITH_INTEGERS or names.inferred_type in _WITH_INTEGERS:
        pair = as_numbers(known), as_numbers(names)
        # A table may itself have both spellings, and then they are different columns.
        if pair[0].is_unique and pair[1].is_unique:
            return pair
    return known, names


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


def indices_among(known: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Where each column stands among sorted ones, or one past the last if it is not there."""
    if not len(known):
        return np.zeros(len(columns), int)
    places = np.searchsorted(known, columns)
    return np.where(known.take(places, mode="clip") == columns, places, len(known))


def num_others(known: np.ndarray, matrix: sparse.csr_array) -> int:
    """How many columns hold a count, and are not among the sorted ``known``."""
    return int((indices_among(known, pd.unique(matrix.indices)) == len(known)).sum())


def vocabulary_size(known: np.ndarray, size: int, matrix: sparse.csr_array) -> int:
    """The ``size`` of a model's vocabulary, plus the further words that new rows bring.

    It is the ``known`` columns, except in a model of format 1, which also counted empty ones.
    """
    return matrix.shape[1] if size > len(known) else size + num_others(known, matrix)


class Places:
    """A lookup from column numbers to their indices among the training columns.

    `indices_among` for many calls. Unless the columns are hashed, it lists them all.
    """

    def __init__(self, known: np.ndarray) -> None:
        self.known = known
        self.by_column = None
        width = int(known.max(initial=0)) + 2
        if width <= _MOST_LISTED:
            self.by_column = np.full(width, len(known), np.int32)
            self.by_column[known] = np.arange(len(known))

    def __call__(self, columns: np.ndarray) -> np.ndarray:
        if self.by_column is None:
            return indices_among(self.known, columns)
        return self.by_column.take(columns, mode="clip")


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
    positions = known.get_indexer(names.take(used))
    new = positions < 0
    positions[new] = len(known) + np.arange(new.sum())
    shape = (matrix.shape[0], union_size(known, names))
    return sparse.csr_array((matrix.data, positions[codes], matrix.indptr), shape)


def are_positions(names: pd.Index | None) -> bool:
    """Whether these are pandas's default labels 0, 1, 2 and so on, which are not names."""
    return names is None or names.equals(pd.RangeIndex(len(names)))


def goes_by_position(names: pd.Index | None, known: pd.Index | None) -> bool:
    """Whether two matrices are matched by the position of their columns, and not by name.

    Default labels are names only beside other numbers, or texts of numbers.
    """
    if names is None or known is None:
        return True
    is_plain = len(names) > 0 and are_positions(names) and known.inferred_type == "string"
    return is_plain and not _num_shared(known, names)


def refuse_other_naming(names: pd.Index, known: pd.Index, argument: str = "X") -> None:
    """Raise if a table names its features in another way than training did."""
    if names.name == TOKENS or names.equals(known):
        return
    num_shared = _num_shared(known, names)
    if 2 * num_shared >= min(len(names), len(known)):
        return
    problem = None if num_shared else "No column name matches those of training"
    if num_shared and names.inferred_type == known.inferred_type == "string":
        # Mouse and human genes, say, share a few names as they stand, and most apart from case.
        ours, theirs = (
            x.str.lower().str.replace(r"\.\d+$|\W|_", "", regex=True) for x in (known, names)
        )
        if theirs.isin(ours).sum() > 2 * num_shared + 1:
            problem = "Most column names are spelt in another way than those of training"
    if problem:
        raise ValueError(
            f"{problem}, such as {known[:3].tolist()}: {argument} has {names[:3].tolist()}. Name "
            "the features as in training."
        )


def aligned(
    matrix: sparse.csr_array,
    names: pd.Index | None,
    known: pd.Index | None,
    width: int,
    model: str,
    *,
    argument: str = "X",
    may_be_wider: bool = False,
) -> sparse.csr_array:
    """New rows with the training columns first, and then any others. Every model uses this.

    Args:
        names: those of the matrix's columns.
        known, width: the names of the training columns, and their number.
        model, argument: what the messages call the model and the matrix.
        may_be_wider: whether a plain matrix may follow the training columns with new ones.
    """
    if known is not None and names is not None and not goes_by_position(names, known):
        refuse_other_naming(names, known, argument)
        return align(matrix, names, known)
    if not are_positions(known):
        raise ValueError(
            f"{model} was fitted on named columns, but {argument} has no names. Pass a DataFrame, "
            f"or Counts({argument}, column_names=...) with the names of training."
        )
    if may_be_wider and matrix.shape[1] < width:
        raise ValueError(
            f"Expected rows with at least the {width} fitted columns, but got shape {matrix.shape}."
        )
    if not may_be_wider and matrix.shape[1] != width:
        raise ValueError(
            f"{argument} has {matrix.shape[1]} features, but {model} is expecting "
            f"{width} features as input. Only named columns may vary."
        )
    if not are_positions(names):
        warn(f"{model} was fitted without column names, so these go by position.")
    return matrix
