"""From a matrix as a file stores it to `Counts`."""

from collections import Counter
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from jaxcount.counts.table import Counts
from jaxcount.io.read_options import Options, Plan, ReadResult, rounded
from jaxcount.io.spellings import as_labels
from jaxcount.io.tables.cells import find_column

_GENES = "Gene Expression"
MAX_ROWS = 10**8
"""A header can claim any number of empty rows, and each takes memory."""


def check_rows(num_rows: int) -> None:
    if num_rows > MAX_ROWS:
        raise ValueError(f"The file claims {num_rows:,} rows, and the limit is {MAX_ROWS:,}.")


def checked_structure(matrix: Any) -> Any:
    """Check the indices of a sparse matrix.

    SciPy trusts the indices that a binary file gives it, and would write out of bounds.
    """
    if sparse.issparse(matrix) and matrix.format in ("csr", "csc", "bsr"):
        matrix.check_format()
    check_rows(matrix.shape[0] if matrix.shape else 0)
    return matrix


def numbered(matrix: Any, first: int, options: Options) -> ReadResult:
    """A table whose rows and columns are named by their indices as written."""
    if matrix.ndim != 2:
        raise ValueError(f"It holds an array of shape {matrix.shape}, and not a matrix.")
    matrix = checked_structure(matrix.T if options.transpose else matrix)
    matrix = rounded(matrix, options.round_counts)
    rows, columns = (pd.RangeIndex(first, first + size) for size in matrix.shape)
    counts = Counts(matrix, row_names=rows, column_names=columns)
    return ReadResult(counts, ["transposed" if options.transpose else "rows as stored"])


def made_unique(names: Any) -> tuple[pd.Index, list[str]]:
    """Make repeated names distinct, and note it.

    A repeat gets -1, -2, ... after it, as in AnnData.
    """
    names = pd.Index(np.asarray(names, object), object)
    if names.is_unique:
        return names, []
    taken = set(names)
    repeats = Counter[Any]()
    result = names.tolist()
    places = np.flatnonzero(names.duplicated())
    for place in places:
        name = result[place]
        while result[place] in taken:
            repeats[name] += 1
            result[place] = f"{name}-{repeats[name]}"
        taken.add(result[place])
    note = f"{len(places):,} repeated feature names numbered, such as {result[places[0]]!r}"
    return pd.Index(result, object), [note]


def by_feature(matrix: Any, samples: Any, features: Any, about: pd.DataFrame | None) -> ReadResult:
    """A table from a matrix that is stored as features × samples."""
    columns, notes = made_unique(features)
    about = None if about is None or not about.shape[1] else about.set_axis(columns)
    matrix = checked_structure(matrix.T)
    counts = Counts(matrix, row_names=samples, column_names=columns, column_data=about)
    return ReadResult(counts, ["stored as features × samples", *notes])


def the_one(option: str, wanted: str | None, names: list[str]) -> str:
    """Choose the part of a file to read, such as a layer or a variable."""
    if wanted in names or (wanted is None and len(names) == 1):
        return wanted or names[0]
    if not names:
        raise ValueError("It holds no counts.")
    problem = (
        f"It has more than one {option}" if wanted is None else f"It has no {option} {wanted!r}"
    )
    raise ValueError(f"{problem}. Set {option} to one of {names[:20]}.")


def chosen_features(about: pd.DataFrame, options: Options) -> tuple[np.ndarray | slice, list[str]]:
    """The features of the ``feature_type`` that was asked for, or else the genes, and a note."""
    headers = about.columns.intersection(["feature_type", "feature_types"])
    wanted = options.feature_type
    if wanted and not len(headers):
        raise ValueError("feature_type does not apply, since its features have no types.")
    kinds = about[headers[0]].dropna().unique().tolist() if len(headers) else []
    if wanted is None and _GENES in kinds and len(kinds) > 1:
        wanted = _GENES
    if not wanted:
        return slice(None), []
    kept = np.flatnonzero(about[headers[0]] == the_one("feature_type", wanted, kinds))
    kinds.remove(wanted)
    note = f"{len(about) - len(kept):,} features of the types {kinds} left out"
    return kept, [note] if kinds else []


def own_labels(
    about: pd.DataFrame | None, options: Options, plan: Plan
) -> tuple[np.ndarray | None, list[str]]:
    """The labels among a file's own metadata, and a note. A second file may lack them."""
    label = options.label_column
    headers = [] if about is None else about.columns.tolist()
    if not label or (plan.earlier is not None and label not in headers):
        return None, []
    if about is None or not headers:
        raise ValueError(
            f"label_column is {label!r}, but this file says nothing about its samples. Set "
            "metadata to a table that does."
        )
    column = about.iloc[:, find_column(headers, label, "label_column")]
    return as_labels(column, options), [f"labels in column {label!r}"]
