"""The one check that input holds counts."""

from typing import Literal, NamedTuple

import jax
import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import sparse

from jaxcount.arguments import CountsLike

MAX_COUNT = 2**53
"""Counts, and their total, stay below this so that float64 holds them exactly."""

FAILED_DRAW = -1
"""What a compiled sampler returns in place of a draw that it could not hold."""

BadValueKind = Literal["missing", "infinite", "negative", "too large", "fractional", "text"]


class NotCountsError(ValueError):
    """A value that is not a count. Callers read its fields, and never its message.

    Attributes:
        kind: what is wrong with the value.
        problem: the same in words, as the start of a sentence.
        location: where the value stands, such as ``"line 3, column 'oak'"``.
        advice: any further sentences of the message.
    """

    def __init__(self, kind: BadValueKind, problem: str, location: str, advice: str = "") -> None:
        message = f"{problem} at {location}. Counts must be whole numbers of at least 0. {advice}"
        super().__init__(message.rstrip())
        self.kind = kind
        self.problem = problem
        self.location = location
        self.advice = advice

    def __reduce__(self) -> tuple[object, ...]:
        # By default, pickle would pass the message alone to the constructor.
        return type(self), (self.kind, self.problem, self.location, self.advice), vars(self)


def with_advice(error: ValueError, advice: str) -> ValueError:
    """A new error with further sentences at its end. A `NotCountsError` keeps its fields."""
    if isinstance(error, NotCountsError):
        all_advice = f"{error.advice} {advice}".lstrip()
        return NotCountsError(error.kind, error.problem, error.location, all_advice)
    return ValueError(f"{error} {advice}")


class BadCount(NamedTuple):
    """A value that is not a count, by its flat position. The rest is as in `NotCountsError`."""

    position: int
    kind: BadValueKind
    problem: str

    def error(self, location: str, values: np.ndarray | None = None) -> NotCountsError:
        """The error for this value. Given all the ``values``, it also mentions negative ones."""
        advice = ""
        if values is not None and self.kind != "negative" and (values < 0).any():
            advice = "Negative values in data follow it."  # scikit-learn looks for these words.
        return NotCountsError(self.kind, self.problem, location, advice)


def is_traced(value: object) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(value))


def unmasked(array: CountsLike) -> np.ndarray:
    """The values as an array, with NaN for any that a NumPy mask hides."""
    if isinstance(array, list | tuple) and any(map(np.ma.is_masked, array)):
        array = np.ma.array(array)
    if np.ma.is_masked(array):
        return array.astype(float).filled(np.nan)
    return np.asarray(array)


def first_bad_count(values: np.ndarray) -> BadCount | None:
    """The first value that is not a count, if there is one."""
    is_count = (values >= 0) & (values < float(MAX_COUNT))
    if values.dtype.kind == "f":
        is_count &= values == np.floor(values)
    if is_count.all():
        return None

    position = int(np.argmin(is_count))
    value = values.flat[position]
    if np.isnan(value):
        return BadCount(position, "missing", "NaN or a missing value")
    if np.isinf(value):
        return BadCount(position, "infinite", f"An infinite value ({value})")
    if value < 0:
        # scikit-learn looks for the words "Negative values in data".
        problem = f"Negative values in data, the first of them {value},"
        return BadCount(position, "negative", problem)
    if value >= MAX_COUNT:
        return BadCount(position, "too large", f"A value of 2**53 or more ({value})")
    return BadCount(position, "fractional", f"A fractional value ({value})")


def check_counts(values: np.ndarray) -> None:
    """Raise unless every element of a dense array of any rank is a count."""
    values = unmasked(values)
    bad = first_bad_count(values)
    if bad is not None:
        index = tuple(map(int, np.unravel_index(bad.position, values.shape)))
        raise bad.error(f"index {index}", values)


def _check_column_types(frame: pd.DataFrame) -> None:
    for position, (name, dtype) in enumerate(frame.dtypes.items()):
        # pandas 2 holds text as objects, but objects may also be numbers.
        if dtype == np.dtype(object):
            if pd.api.types.infer_dtype(frame.iloc[:, position]) == "string":
                raise ValueError(f"The column {name!r} holds text, not counts.")
        elif not pd.api.types.is_numeric_dtype(dtype):
            raise ValueError(f"The column {name!r} holds {dtype}, not counts.")


def as_numeric(array: ArrayLike | pd.DataFrame) -> np.ndarray:
    """Dense input as an array of real numbers, with NaN for any that is missing."""
    if isinstance(array, pd.DataFrame):
        _check_column_types(array)
        has_extension_types = not all(isinstance(dtype, np.dtype) for dtype in array.dtypes)
        if has_extension_types:
            return array.to_numpy(float, na_value=np.nan)

    values = unmasked(array)
    if values.dtype.kind == "c":
        raise ValueError("Complex data not supported: counts are whole numbers.")
    if values.dtype.kind in "US":
        raise ValueError(
            "Expected counts, but got text. Count its tokens first: TextCounter().transform(texts)."
        )
    # SciPy's sparse matrices cannot hold float16.
    if values.dtype.kind in "biuf" and values.dtype != np.float16:
        return values
    return values.astype(float)


def compressed(dense: np.ndarray) -> sparse.csr_array:
    """Convert a dense array to CSR form.

    This is several times as fast as SciPy's conversion, which finds two indices for each cell.
    """
    # An array that is stored by columns is read in that order, as its transpose.
    if dense.flags.f_contiguous and not dense.flags.c_contiguous:
        return compressed(dense.T).T.tocsr()

    num_rows, width = dense.shape
    flat_indices = np.flatnonzero(dense != 0)
    index_type = sparse.get_index_dtype(maxval=max(len(flat_indices), num_rows, width))
    values = dense.ravel()[flat_indices]
    columns = (flat_indices % max(width, 1)).astype(index_type)
    indptr = np.searchsorted(flat_indices, np.arange(num_rows + 1) * width).astype(index_type)
    return sparse.csr_array((values, columns, indptr), dense.shape)


def _has_sparse_columns(frame: pd.DataFrame) -> bool:
    return frame.shape[1] > 0 and all(
        isinstance(dtype, pd.SparseDtype) and dtype.fill_value == 0 for dtype in frame.dtypes
    )


def _check_number_of_names(axis: str, names: pd.Index | None, size: int) -> None:
    if names is not None and len(names) != size:
        raise ValueError(f"{axis}_names has {len(names)} entries for {size} {axis}s.")


def _location(axis: str, index: int, names: pd.Index | None) -> str:
    if names is None:
        return f"{axis} {index}"
    name = names[[index]].tolist()[0]  # A list holds Python's scalars, which print plainly.
    return f"{axis} {name!r}"


def _check_entries(
    matrix: sparse.sparray, row_names: pd.Index | None, column_names: pd.Index | None
) -> None:
    values = as_numeric(matrix.data)
    bad = first_bad_count(values)
    if bad is not None:
        rows, columns = matrix.tocoo(copy=False).coords
        row = _location("row", rows[bad.position], row_names)
        column = _location("column", columns[bad.position], column_names)
        raise bad.error(f"{row}, {column}", values)
    if matrix.data.sum(dtype=float) >= MAX_COUNT:
        raise ValueError("The counts add up to 2**53 or more, which float64 cannot hold exactly.")


def checked_matrix(
    matrix: CountsLike, *, row_names: pd.Index | None = None, column_names: pd.Index | None = None
) -> sparse.csr_array:
    """A new int64 CSR matrix with sorted indices and no stored zeros.

    Raises:
        NotCountsError: for the first value that is not a count, by the names of its row and column.
    """
    if isinstance(matrix, pd.DataFrame) and _has_sparse_columns(matrix):
        matrix = matrix.sparse.to_coo()
    if not sparse.issparse(matrix):
        matrix = as_numeric(matrix)
    if matrix.ndim != 2:
        raise ValueError(
            f"Expected a 2D array of rows × columns, but got shape {matrix.shape}. "
            "Reshape your data with .reshape(1, -1) if it is a single row."
        )
    _check_number_of_names("row", row_names, matrix.shape[0])
    _check_number_of_names("column", column_names, matrix.shape[1])

    # Summing repeated entries could hide a bad value or wrap a narrow integer. So they are checked
    # and widened first, and a COO matrix, which is summed on conversion, is converted last.
    if not sparse.issparse(matrix):
        native_type = matrix.dtype.newbyteorder("=")
        stored = compressed(matrix.astype(native_type, copy=False))
    elif matrix.format == "coo":
        stored = matrix
    else:
        stored = sparse.csr_array(matrix)
    _check_entries(stored, row_names, column_names)
    stored = stored.copy()
    stored.data = stored.data.astype(np.int64, copy=False)

    result = sparse.csr_array(stored)
    result.sum_duplicates()
    result.eliminate_zeros()
    return result
