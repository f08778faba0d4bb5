"""The objects in which users hold counts, taken apart into a matrix and its names."""

from collections.abc import Sequence
from numbers import Number
from typing import Any, NamedTuple

import pandas as pd
from scipy import sparse


class Parts(NamedTuple):
    matrix: Any
    row_names: Any = None
    column_names: Any = None
    row_data: pd.DataFrame | None = None
    column_data: pd.DataFrame | None = None


def _is_annotated(value: Any) -> bool:
    """Whether it is an AnnData, which is told without importing that package."""
    return all(hasattr(type(value), name) for name in ("X", "obs", "var"))


def _is_frame(value: Any) -> bool:
    return hasattr(type(value), "columns")


def has_names(value: Any) -> bool:
    return _is_annotated(value) or _is_frame(value)


def _as_pandas(frame: Any) -> pd.DataFrame:
    import narwhals  # it takes a while, and most programs never need it

    columns = narwhals.from_native(frame, eager_only=True).iter_columns()
    return pd.DataFrame({column.name: column.to_numpy() for column in columns})


def taken_apart(value: Any) -> Parts:
    """Any other object is refused, since NumPy would index it again and again to find its shape."""
    if isinstance(value, pd.DataFrame):
        return Parts(value, value.index, value.columns)
    if _is_frame(value):
        return Parts(frame := _as_pandas(value), None, frame.columns)
    if _is_annotated(value):
        if value.X is None:
            raise ValueError(f"The AnnData has no X. Its layers are {list(value.layers)}.")
        about = (table if table.shape[1] else None for table in (value.obs, value.var))
        matrix = value.to_memory().X if value.isbacked else value.X
        return Parts(matrix, value.obs_names, value.var_names, *about)
    is_array = hasattr(value, "__array__") or hasattr(value, "__array_interface__")
    if is_array or sparse.issparse(value) or isinstance(value, Sequence | Number):
        return Parts(value)
    raise ValueError(
        "Expected a 2D array of rows × columns, a sparse matrix, a data frame or an AnnData, but "
        f"got a {type(value).__name__}."
    )
