"""From a matrix as a file stores it to `Counts`."""

from collections import Counter

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import sparse

from jaxcount.arguments import CountsLike, option
from jaxcount.counts.containers import none_if_no_columns
from jaxcount.counts.table import Counts
from jaxcount.io.read_options import Options, Plan, ReadResult, rounded
from jaxcount.io.spellings import as_labels
from jaxcount.io.tables.cells import find_column

_GENES = "Gene Expression"  # 10x's name for this type of feature
_MOST_ROWS = 10**8  # A header can claim any number of empty rows, and each takes memory.


def checked_structure(matrix: CountsLike) -> CountsLike:
    """The same matrix, once its number of rows and any sparse indices have been checked.

    SciPy trusts the indices that a binary file gives it, and would write out of bounds.
    """
    if sparse.issparse(matrix) and matrix.format in ("csr", "csc", "bsr"):
        matrix.check_format()
    num_rows = matrix.shape[0]
    if num_rows > _MOST_ROWS:
        raise ValueError(f"The file claims {num_rows:,} rows, and the limit is {_MOST_ROWS:,}.")
    return matrix


def numbered(matrix: CountsLike, options: Options, *, first_index: int) -> ReadResult:
    """Counts whose rows and columns are named by their indices as the format writes them."""
    if matrix.ndim != 2:
        raise ValueError(f"It holds an array of shape {matrix.shape}, and not a matrix.")
    if options.transpose:
        matrix = matrix.T
    matrix = rounded(checked_structure(matrix), options.round_counts)
    num_rows, num_columns = matrix.shape
    counts = Counts(
        matrix,
        row_names=pd.RangeIndex(first_index, first_index + num_rows),
        column_names=pd.RangeIndex(first_index, first_index + num_columns),
    )
    return ReadResult(counts, ["transposed" if options.transpose else "rows as stored"])


def made_unique(names: ArrayLike | pd.Index) -> tuple[pd.Index, list[str]]:
    """Distinct names, and a note if any had to change. A repeat gets -1, -2, ..., as in AnnData."""
    index = pd.Index(np.asarray(names, object), object)
    if index.is_unique:
        return index, []

    taken = set(index)
    last_suffixes = Counter[object]()
    new_names = index.tolist()
    repeats = np.flatnonzero(index.duplicated())
    for position in repeats:
        name = new_names[position]
        # A name with a suffix may itself be among the names.
        while new_names[position] in taken:
            last_suffixes[name] += 1
            new_names[position] = f"{name}-{last_suffixes[name]}"
        taken.add(new_names[position])
    note = f"{len(repeats):,} repeated feature names numbered, such as {new_names[repeats[0]]!r}"
    return pd.Index(new_names, object), [note]


def from_features_in_rows(
    matrix: CountsLike,
    samples: pd.Index,
    features: np.ndarray | pd.Index,
    column_data: pd.DataFrame | None,
) -> ReadResult:
    """Counts from a matrix that is stored as features × samples."""
    column_names, notes = made_unique(features)
    if column_data is not None:
        column_data = none_if_no_columns(column_data.set_axis(column_names))
    counts = Counts(
        checked_structure(matrix.T),
        row_names=samples,
        column_names=column_names,
        column_data=column_data,
    )
    return ReadResult(counts, ["stored as features × samples", *notes])


def chosen_part(argument: str, wanted: str | None, names: list[str]) -> str:
    """The part of a file to read, such as a sheet: the one that is wanted, or the only one."""
    if not names:
        raise ValueError("It holds no counts.")
    advice = f"Set {option(argument)} to one of {names[:20]}."
    if wanted is None:
        if len(names) > 1:
            raise ValueError(f"It has more than one {argument}. {advice}")
        return names[0]
    if wanted not in names:
        raise ValueError(f"It has no {argument} {wanted!r}. {advice}")
    return wanted


def chosen_features(about: pd.DataFrame, options: Options) -> tuple[np.ndarray | slice, list[str]]:
    """The features of the ``feature_type`` that was asked for, or else the genes, and a note.

    If all the features are to be read, their positions are given as a slice.
    """
    wanted = options.feature_type
    headers = about.columns.intersection(["feature_type", "feature_types"])
    if not len(headers):
        if wanted:
            raise ValueError(
                f"{option('feature_type')} does not apply, since its features have no types."
            )
        return slice(None), []

    feature_types = about[headers[0]]
    distinct_types = feature_types.dropna().unique().tolist()
    if wanted is None and _GENES in distinct_types and len(distinct_types) > 1:
        wanted = _GENES
    if not wanted:
        return slice(None), []

    kept = np.flatnonzero(feature_types == chosen_part("feature_type", wanted, distinct_types))
    other_types = [name for name in distinct_types if name != wanted]
    if not other_types:
        return kept, []
    return kept, [f"{len(about) - len(kept):,} features of the types {other_types} left out"]


def no_metadata_error(label_column: str) -> ValueError:
    return ValueError(
        f"{option('label_column')} is {label_column!r}, but this file says nothing about its "
        f"samples. Set {option('metadata')} to a table that does."
    )


def labels_in_metadata(
    about: pd.DataFrame | None, options: Options, plan: Plan
) -> tuple[np.ndarray | None, list[str]]:
    """The labels that ``label_column`` names among a file's own metadata, and a note."""
    header = options.label_column
    if not header:
        return None, []
    headers = [] if about is None else about.columns.tolist()
    if plan.earlier is not None and header not in headers:  # A second file may be unlabelled.
        return None, []
    if about is None or not headers:
        raise no_metadata_error(header)
    values = about.iloc[:, find_column(headers, header, "label_column")]
    return as_labels(values, options), [f"labels in column {header!r}"]
