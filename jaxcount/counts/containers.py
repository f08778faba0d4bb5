"""The objects in which users hold counts, taken apart into a matrix and its names.

They are told apart by their attributes, so that no optional package has to be imported.
"""

from collections.abc import Mapping, Sequence
from numbers import Number
from typing import Any, NamedTuple

import pandas as pd
from scipy import sparse

from jaxcount.arguments import warn

Layers = dict[str, tuple[Any, pd.DataFrame]]
"""An annotated matrix's layers by name, each with the table of its features."""


class Parts(NamedTuple):
    matrix: Any
    row_names: Any = None
    column_names: Any = None
    row_data: pd.DataFrame | None = None
    column_data: pd.DataFrame | None = None


def _has(value: Any, *names: str) -> bool:
    return all(hasattr(type(value), name) for name in names)


def is_anndata(value: Any) -> bool:
    return _has(value, "X", "obs", "var")


def is_frame(value: Any) -> bool:
    return _has(value, "columns")


def _is_biom(value: Any) -> bool:
    return _has(value, "matrix_data", "ids", "metadata")


def has_names(value: Any) -> bool:
    return is_anndata(value) or is_frame(value) or _is_biom(value)


def from_arrow(table: Any) -> pd.DataFrame:
    """An Arrow table as a data frame, with the index and categories that pandas recorded in it."""
    frame = table.to_pandas()
    # Parquet stores categories of numbers as plain numbers.
    for column in (table.schema.pandas_metadata or {}).get("columns", []):
        if column["pandas_type"] == "categorical" and column["name"] in frame:
            frame[column["name"]] = frame[column["name"]].astype("category")
    return frame


def as_pandas(frame: Any) -> pd.DataFrame:
    if isinstance(frame, pd.DataFrame):
        return frame
    if hasattr(
        getattr(frame, "schema", None) if _has(frame, "num_rows") else None, "pandas_metadata"
    ):
        return from_arrow(frame)
    if _has(frame, "collect"):
        raise ValueError("The data frame is lazy, so call its collect() first.")
    import narwhals  # it takes a while, and most programs never need it

    columns = narwhals.from_native(frame, eager_only=True).iter_columns()
    return pd.DataFrame({column.name: column.to_numpy() for column in columns})


def named_layers(matrix: Any, layers: Mapping[str, Any], var: pd.DataFrame, raw: Any) -> Layers:
    """The matrices of an AnnData, by the names that ``layer`` accepts.

    A layer whose name is taken, as ``raw`` is by ``.raw``, goes under ``layers/``.
    """
    named = {} if matrix is None else {"X": (matrix, var)}
    named |= {} if raw is None else {"raw": raw}
    return named | {f"layers/{k}" if k in named else k: (x, var) for k, x in layers.items() if k}


def layers_of(data: Any) -> Layers:
    raw = None if data.raw is None else (data.raw.X, data.raw.var)
    return named_layers(data.X, data.layers, data.var, raw)


def chosen_layer(wanted: str | None, names: list[str]) -> str:
    if wanted is None and ("X" in names or len(names) == 1):
        return "X" if "X" in names else names[0]
    if wanted and f"layers/{wanted}" in names:
        warn(
            f"It has both .{wanted} and a layer of that name. This is the first. "
            f"Set layer to 'layers/{wanted}' for the second."
        )
    for name in wanted, str(wanted).removeprefix("layers/"):
        if name in names:
            return str(name)
    problem = "There is no X" if wanted is None else f"There is no layer {wanted!r}"
    raise ValueError(
        f"{problem}. Set layer to one of {names[:20]}." if names else "It holds no counts."
    )


def _of_anndata(data: Any, layer: str | None) -> Parts:
    layers = layers_of(data)
    matrix, var = layers[chosen_layer(layer, list(layers))]
    if data.isbacked and not (sparse.issparse(matrix) or hasattr(matrix, "flags")):
        matrix = matrix[:, :]
    about = (table if table.shape[1] else None for table in (data.obs, var))
    return Parts(matrix, data.obs_names, var.index, *about)


def _of_biom(table: Any) -> Parts:
    def about(axis: str) -> pd.DataFrame | None:
        """What a BIOM table says about one of its axes, as a data frame.

        A lineage becomes one text, as in a classic table.
        """
        records = table.metadata(axis=axis)
        if records is None:
            return None
        lines = [
            {
                k: "; ".join(map(str, x)) if isinstance(x, list | tuple) else x
                for k, x in (record or {}).items()
            }
            for record in records
        ]
        return pd.DataFrame(lines, table.ids(axis).tolist())

    names = table.ids().tolist(), pd.Index(table.ids("observation").tolist(), object)
    return Parts(table.matrix_data.T, *names, about("sample"), about("observation"))


def _of_frame(value: Any, headers: list[str]) -> Parts:
    frame = as_pandas(value)
    rows = frame.index
    if frame is not value and isinstance(rows, pd.RangeIndex) and not rows.name:
        rows = None
        # Without an index, the names of the rows can only be a column.
        if frame.shape[1] > 1 and (first := frame.columns[0]) not in headers:
            names = pd.Index(frame[first])
            if names.inferred_type == "string" and names.is_unique:
                frame = frame.set_index(first)
                rows = names
    headers = [header for header in headers if header in frame]
    if not headers:
        return Parts(frame, rows, frame.columns)
    matrix = frame.drop(columns=headers)
    return Parts(matrix, rows, matrix.columns, frame[headers])


def taken_apart(value: Any, layer: str | None = None, headers: Sequence[str] = ()) -> Parts:
    """Split a supported container into its matrix, its names and its metadata.

    Any other object is refused, since NumPy would index it again and again to find its shape.

    Args:
        value: the object.
        layer: that of an AnnData.
        headers: those of a data frame's columns that are about the rows, and are not counts.
    """
    if is_anndata(value):
        return _of_anndata(value, layer)
    if layer is not None:
        raise ValueError(f"layer is {layer!r}, but a {type(value).__name__} has no layers.")
    if is_frame(value):
        return _of_frame(value, list(dict.fromkeys(headers)))
    if _is_biom(value):
        return _of_biom(value)
    is_array = hasattr(value, "__array__") or hasattr(value, "__array_interface__")
    if is_array or sparse.issparse(value) or isinstance(value, Sequence | Number):
        return Parts(value)
    raise ValueError(
        "Expected a 2D array of rows × columns, a sparse matrix, a data frame, an AnnData or a "
        f"BIOM table, but got a {type(value).__name__}."
    )
