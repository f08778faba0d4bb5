"""Lining up the columns of new rows with those of earlier ones, by name.

Throughout, ``names`` belong to the new columns, and ``known`` to those of training. Hashed features
can make a range of names far too long to spell out, so only the columns that hold a count are
looked up.
"""

import re
from collections.abc import Iterable
from unicodedata import normalize

import numpy as np
import pandas as pd
from scipy import sparse

from jaxcount.arguments import warn

WHOLE_NUMBER = r"0|-?[1-9]\d{0,17}"
"""An integer as Python writes it, and small enough for int64."""

TOKENS = "token"
"""The name of an index of a text's tokens. Unlike a table's features, they may all be new."""

_LONGEST_LOOKUP_ARRAY = 2**22
_TYPES_WITH_INTEGERS = ("integer", "mixed-integer")


def are_tokens(names: pd.Index | None) -> bool:
    """Whether the columns are the words of texts."""
    return names is not None and names.name == TOKENS


def as_numbers(names: pd.Index) -> pd.Index:
    """The names, with each whole number that is written as text as an integer."""
    if names.inferred_type not in ("string", "mixed-integer"):
        return names
    is_number = re.compile(WHOLE_NUMBER).fullmatch
    return pd.Index(
        [int(name) if isinstance(name, str) and is_number(name) else name for name in names]
    )


def spelling_key(name: str) -> str:
    """What stays of a name without its case, its unusual spaces and a final full stop."""
    words = normalize("NFKC", name).lower().rstrip(".").split()
    return " ".join(words) or name


def look_alikes(names: Iterable[str]) -> tuple[str, str] | None:
    """Two names that may be spellings of one, if there are any."""
    first_spellings: dict[str, str] = {}
    for name in names:
        first = first_spellings.setdefault(spelling_key(name), name)
        if first != name:
            return first, name
    return None


def _comparable(known: pd.Index, names: pd.Index) -> tuple[pd.Index, pd.Index]:
    """Two sets of names in a form in which they can be compared.

    A header's ``"7"`` and an index file's 7 are the same name.
    """
    if known.inferred_type in _TYPES_WITH_INTEGERS or names.inferred_type in _TYPES_WITH_INTEGERS:
        known_numbers = as_numbers(known)
        numbers = as_numbers(names)
        # A table may itself have both spellings, and then they are different columns.
        if known_numbers.is_unique and numbers.is_unique:
            return known_numbers, numbers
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
    """The index of each column among the sorted ``known``, or ``len(known)`` if it is not there."""
    if not len(known):
        return np.zeros(len(columns), int)
    indices = np.searchsorted(known, columns)
    is_known = known.take(indices, mode="clip") == columns
    return np.where(is_known, indices, len(known))


def num_others(known: np.ndarray, matrix: sparse.csr_array) -> int:
    """How many columns hold a count, and are not among the sorted ``known``."""
    indices = indices_among(known, pd.unique(matrix.indices))
    return int((indices == len(known)).sum())


def vocabulary_size(known: np.ndarray, size: int, matrix: sparse.csr_array) -> int:
    """The ``size`` of a model's vocabulary, plus the further words that new rows bring.

    ``known`` holds the sorted columns that had a count in training, which are the vocabulary.
    """
    if size > len(known):
        # A model of format 1 also counted the empty columns, so every column is a word.
        return matrix.shape[1]
    return size + num_others(known, matrix)


class FeatureIndices:
    """`indices_among` for many calls with the same sorted ``known`` columns.

    It keeps the index of every column in an array, unless hashed features make that too long.
    """

    def __init__(self, known: np.ndarray) -> None:
        self.known = known
        self.by_column = None
        # One element past the last known column stands for all the columns beyond it.
        length = int(known.max(initial=0)) + 2
        if length <= _LONGEST_LOOKUP_ARRAY:
            self.by_column = np.full(length, len(known), np.int32)
            self.by_column[known] = np.arange(len(known))

    def __call__(self, columns: np.ndarray) -> np.ndarray:
        if self.by_column is None:
            return indices_among(self.known, columns)
        return self.by_column.take(columns, mode="clip")


def extended(known: pd.Index, names: pd.Index) -> pd.Index:
    """The known names, and then the others."""
    # If one range holds the other, the result stays a range, and is not spelt out.
    if isinstance(known, pd.RangeIndex) and isinstance(names, pd.RangeIndex):
        if names[: len(known)].equals(known):
            return names
        if _num_shared(known, names) == len(names):
            return known
    new_names = names[positions_of(names, known) < 0]
    return known.append(new_names) if len(new_names) else known


def align(matrix: sparse.csr_array, names: pd.Index, known: pd.Index) -> sparse.csr_array:
    """The matrix with the known columns first, in their order, and then the others."""
    if names.equals(known):
        return matrix
    num_rows = matrix.shape[0]

    # Numbered columns that start alike are in order already, and only the width may change.
    shorter = min(len(known), len(names))
    if isinstance(names, pd.RangeIndex) and names[:shorter].equals(known[:shorter]):
        shape = (num_rows, max(len(known), len(names)))
        return sparse.csr_array((matrix.data, matrix.indices, matrix.indptr), shape)

    # Of the columns that hold a count, the new ones follow the known, in order of first appearance.
    known, names = _comparable(known, names)
    codes, used_columns = pd.factorize(matrix.indices)
    positions = known.get_indexer(names.take(used_columns))
    is_new = positions < 0
    positions[is_new] = len(known) + np.arange(is_new.sum())
    shape = (num_rows, union_size(known, names))
    return sparse.csr_array((matrix.data, positions[codes], matrix.indptr), shape)


def are_positions(names: pd.Index | None) -> bool:
    """Whether there are no names, or only pandas's default labels 0, 1, 2 and so on."""
    return names is None or names.equals(pd.RangeIndex(len(names)))


def goes_by_position(names: pd.Index | None, known: pd.Index | None) -> bool:
    """Whether two matrices are matched by the position of their columns, and not by name.

    pandas's default labels serve as names if the known names are numbers too, even as text.
    """
    if names is None or known is None:
        return True
    has_default_labels = len(names) > 0 and are_positions(names)
    return has_default_labels and known.inferred_type == "string" and not _num_shared(known, names)


def _loosely_spelt(names: pd.Index) -> pd.Index:
    """The names without their case, their punctuation and any version number."""
    return names.str.lower().str.replace(r"\.\d+$|\W|_", "", regex=True)


def refuse_other_naming(names: pd.Index, known: pd.Index, argument: str = "X") -> None:
    """Raise if a table names its features in another way than training did."""
    if are_tokens(names) or names.equals(known):
        return
    num_shared = _num_shared(known, names)
    if 2 * num_shared >= min(len(names), len(known)):
        return

    if not num_shared:
        problem = "No column name matches those of training"
    elif names.inferred_type == known.inferred_type == "string":
        # Mouse and human genes, say, share a few names as they stand, and most apart from case.
        num_alike = _loosely_spelt(names).isin(_loosely_spelt(known)).sum()
        if num_alike <= 2 * num_shared + 1:
            return
        problem = "Most column names are spelt in another way than those of training"
    else:
        return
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
        matrix: the new rows.
        names: the names of their columns.
        known: the names of the training columns.
        width: the number of training columns.
        model: what the messages call the model.
        argument: what the messages call the matrix.
        may_be_wider: whether a plain matrix may follow the training columns with new ones.
    """
    if known is not None and names is not None and not goes_by_position(names, known):
        refuse_other_naming(names, known, argument)
        return align(matrix, names, known)

    # The columns go by position, which is safe only if training had no names and the widths fit.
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
