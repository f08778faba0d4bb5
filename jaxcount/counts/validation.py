"""The one check that input holds counts."""

from typing import Any

import jax
import numpy as np
import pandas as pd
from scipy import sparse

MAX_COUNT = 2**53
"""Counts, and their total, stay below this so that float64 holds them exactly."""

FAILED_DRAW = -1
"""What a compiled sampler returns in place of a draw that it could not hold."""


def is_traced(value: Any) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(value))


def unmasked(array: Any) -> np.ndarray:
    """The values as an array, with NaN for any that a NumPy mask hides."""
    if isinstance(array, list | tuple) and any(map(np.ma.is_masked, array)):
        array = np.ma.array(array)
    return array.astype(float).filled(np.nan) if np.ma.is_masked(array) else np.asarray(array)


def first_bad_count(values: np.ndarray) -> tuple[int, str] | None:
    """The flat position of the first value that is not a count, and what is wrong with it."""
    good = (values >= 0) & (values < float(MAX_COUNT))
    if values.dtype.kind == "f":
        good &= values == np.floor(values)
    if good.all():
        return None
    position = int(np.argmin(good))
    value = values.flat[position]
    if np.isnan(value):
        return position, "NaN or a missing value"
    if np.isinf(value):
        return position, f"An infinite value ({value})"
    if value < 0:
        return position, f"Negative values in data, the first of them {value},"
    if value >= MAX_COUNT:
        return position, f"A value of 2**53 or more ({value})"
    return position, f"A fractional value ({value})"


def check_counts(values: np.ndarray) -> None:
    """Raise unless every element of a dense array of any rank is a count."""
    values = unmasked(values)
    bad = first_bad_count(values)
    if bad:
        place = tuple(int(i) for i in np.unravel_index(bad[0], values.shape))
        raise not_counts(bad[1], f"index {place}", values)


def not_counts(problem: str, place: str, values: np.ndarray | None = None) -> ValueError:
    message = f"{problem} at {place}. Counts must be whole numbers of at least 0."
    if values is not None and (values < 0).any() and not problem.startswith("Negative"):
        message += " Negative values in data follow it."  # scikit-learn looks for these words
    return ValueError(message)


def as_numeric(array: Any) -> np.ndarray:
    if isinstance(array, pd.DataFrame):
        for place, (name, dtype) in enumerate(array.dtypes.items()):
            if dtype == np.dtype(object):  # which is how pandas 2 holds text
                if pd.api.types.infer_dtype(array.iloc[:, place]) == "string":
                    raise ValueError(f"The column {name!r} holds text, not counts.")
            elif not pd.api.types.is_numeric_dtype(dtype):
                raise ValueError(f"The column {name!r} holds {dtype}, not counts.")
        if not all(isinstance(dtype, np.dtype) for dtype in array.dtypes):
            return array.to_numpy(float, na_value=np.nan)
    array = unmasked(array)
    if array.dtype.kind == "c":
        raise ValueError("Complex data not supported: counts are whole numbers.")
    if array.dtype.kind in "US":
        raise ValueError(
            "Expected counts, but got text. Count its tokens first: TextCounter().transform(texts)."
        )
    return (
        array if array.dtype.kind in "biuf" and array.dtype != np.float16 else array.astype(float)
    )


def compressed(dense: np.ndarray) -> sparse.csr_array:
    """Convert a dense array to CSR form.

    Several times as fast as SciPy's conversion, which finds two indices for each cell.
    """
    by_column = dense.flags.f_contiguous and not dense.flags.c_contiguous
    lines = dense.T if by_column else dense
    places = np.flatnonzero(lines != 0)
    indptr = np.searchsorted(places, np.arange(len(lines) + 1) * lines.shape[1])
    index_type = sparse.get_index_dtype(maxval=max(len(places), *lines.shape))
    arrays = (
        lines.ravel()[places],
        (places % max(lines.shape[1], 1)).astype(index_type),
        indptr.astype(index_type),
    )
    matrix = sparse.csr_array(arrays, lines.shape)
    return matrix.T.tocsr() if by_column else matrix


def _has_sparse_columns(frame: pd.DataFrame) -> bool:
    return frame.shape[1] > 0 and all(
        isinstance(dtype, pd.SparseDtype) and dtype.fill_value == 0 for dtype in frame.dtypes
    )


def _name(axis: str, index: int, names: pd.Index | None) -> str:
    return f"{axis} {index}" if names is None else f"{axis} {names[[index]].tolist()[0]!r}"


def checked_matrix(
    matrix: Any, *, row_names: pd.Index | None = None, column_names: pd.Index | None = None
) -> sparse.csr_array:
    """A new int64 CSR matrix with sorted indices and no stored zeros, or an error that names the
    first value that is not a count."""
    if isinstance(matrix, pd.DataFrame) and _has_sparse_columns(matrix):
        matrix = matrix.sparse.to_coo()
    if not sparse.issparse(matrix):
        matrix = as_numeric(matrix)
    if matrix.ndim != 2:
        raise ValueError(
            f"Expected a 2D array of rows × columns, but got shape {matrix.shape}. "
            "Reshape your data with .reshape(1, -1) if it is a single row."
        )
    for axis, names, size in zip(
        ("row", "column"), (row_names, column_names), matrix.shape, strict=True
    ):
        if names is not None and len(names) != size:
            raise ValueError(f"{axis}_names has {len(names)} entries for {size} {axis}s.")

    def check(values: np.ndarray, stored: Any) -> None:
        bad = first_bad_count(values)
        if bad:
            rows, columns = stored.tocoo(copy=False).coords
            row = _name("row", rows[bad[0]], row_names)
            column = _name("column", columns[bad[0]], column_names)
            raise not_counts(bad[1], f"{row}, {column}", values)

    # Checked and widened before repeated entries are summed, which could hide or wrap a value.
    if not sparse.issparse(matrix):
        stored = compressed(matrix.astype(matrix.dtype.newbyteorder("="), copy=False))
    else:
        stored = matrix if matrix.format == "coo" else sparse.csr_array(matrix)
    check(as_numeric(stored.data), stored)
    if stored.data.sum(dtype=float) >= MAX_COUNT:
        raise ValueError("The counts add up to 2**53 or more, which float64 cannot hold exactly.")
    stored = stored.copy()
    stored.data = stored.data.astype(np.int64, copy=False)
    result = sparse.csr_array(stored)
    result.sum_duplicates()
    result.eliminate_zeros()
    return result
