"""The objects in which users hold counts, taken apart into a matrix and its names.

They are told apart by their attributes, so that no optional package has to be imported. For the
same reason, objects of those packages have the type ``Any``.
"""

from collections.abc import Mapping, Sequence
from numbers import Number
from typing import Any, NamedTuple

import pandas as pd
from scipy import sparse

from jaxcount.arguments import CountsLike, option, warn


class Layer(NamedTuple):
    """One matrix of an annotated matrix, which may still be on the disk, and its features."""

    matrix: CountsLike
    var: pd.DataFrame


class Parts(NamedTuple):
    """What a container holds, not yet checked. The fields are arguments of `Counts`."""

    matrix: CountsLike
    row_names: pd.Index | list[str] | None = None
    column_names: pd.Index | None = None
    row_data: pd.DataFrame | None = None
    column_data: pd.DataFrame | None = None


def _class_has(value: object, *attributes: str) -> bool:
    # The instance is not asked, since a data frame has an attribute for each of its columns.
    return all(hasattr(type(value), attribute) for attribute in attributes)


def is_anndata(value: object) -> bool:
    return _class_has(value, "X", "obs", "var")


def is_frame(value: object) -> bool:
    """Whether it is a data frame of any library, such as pandas, polars or Arrow."""
    return _class_has(value, "columns")


def _is_arrow(value: object) -> bool:
    if not _class_has(value, "num_rows"):
        return False
    return hasattr(getattr(value, "schema", None), "pandas_metadata")


def _is_biom(value: object) -> bool:
    return _class_has(value, "matrix_data", "ids", "metadata")


def has_names(value: object) -> bool:
    """Whether it is one of the other libraries' containers that name their columns."""
    return is_anndata(value) or is_frame(value) or _is_biom(value)


def none_if_no_columns(frame: pd.DataFrame) -> pd.DataFrame | None:
    return frame if frame.shape[1] else None


def from_arrow(table: Any) -> pd.DataFrame:
    """An Arrow table as a data frame, with the index and categories that pandas recorded in it."""
    frame = table.to_pandas()
    recorded = table.schema.pandas_metadata or {}
    # Parquet stores categories of numbers as plain numbers.
    for column in recorded.get("columns", []):
        if column["pandas_type"] == "categorical" and column["name"] in frame:
            frame[column["name"]] = frame[column["name"]].astype("category")
    return frame


def as_pandas(frame: CountsLike) -> pd.DataFrame:
    """A data frame of any library as one of pandas."""
    if isinstance(frame, pd.DataFrame):
        return frame
    if _is_arrow(frame):
        return from_arrow(frame)
    if _class_has(frame, "collect"):
        raise ValueError("The data frame is lazy, so call its collect() first.")
    import narwhals  # It takes a while to import, and most programs never need it.

    columns = narwhals.from_native(frame, eager_only=True).iter_columns()
    return pd.DataFrame({column.name: column.to_numpy() for column in columns})


def named_layers(
    main: CountsLike | None, layers: Mapping[str, CountsLike], var: pd.DataFrame, raw: Layer | None
) -> dict[str, Layer]:
    """The matrices of an AnnData, by the names that ``layer`` accepts. ``main`` is its ``X``.

    A layer whose name is taken, as ``raw`` is by ``.raw``, goes under ``layers/``.
    """
    named = {}
    if main is not None:
        named["X"] = Layer(main, var)
    if raw is not None:
        named["raw"] = raw
    for name, matrix in layers.items():
        if name in named:
            named[f"layers/{name}"] = Layer(matrix, var)
        elif name:
            named[name] = Layer(matrix, var)
    return named


def layers_of(adata: Any) -> dict[str, Layer]:
    raw = None if adata.raw is None else Layer(adata.raw.X, adata.raw.var)
    return named_layers(adata.X, adata.layers, adata.var, raw)


def chosen_layer(wanted: str | None, names: list[str]) -> str:
    """The name of the layer to read: the one wanted or, by default, ``X`` or the only one."""
    if not names:
        raise ValueError("It holds no counts.")
    advice = f"Set {option('layer')} to one of {names[:20]}."
    if wanted is None:
        if "X" in names:
            return "X"
        if len(names) == 1:
            return names[0]
        raise ValueError(f"There is no X. {advice}")

    if f"layers/{wanted}" in names:
        warn(
            f"It has both .{wanted} and a layer of that name. This is the first. Set "
            f"{option('layer')} to 'layers/{wanted}' for the second."
        )
    for name in wanted, str(wanted).removeprefix("layers/"):
        if name in names:
            return name
    raise ValueError(f"There is no layer {wanted!r}. {advice}")


def _parts_of_anndata(adata: Any, layer: str | None) -> Parts:
    layers = layers_of(adata)
    matrix, var = layers[chosen_layer(layer, list(layers))]
    is_in_memory = sparse.issparse(matrix) or hasattr(matrix, "flags")
    if adata.isbacked and not is_in_memory:
        matrix = matrix[:, :]
    return Parts(
        matrix,
        row_names=adata.obs_names,
        column_names=var.index,
        row_data=none_if_no_columns(adata.obs),
        column_data=none_if_no_columns(var),
    )


def _biom_metadata(table: Any, axis: str) -> pd.DataFrame | None:
    """What a BIOM table says about one of its axes, as a data frame."""
    records = table.metadata(axis=axis)
    if records is None:
        return None
    rows = []
    for record in records:
        row = dict(record or {})
        for key, value in row.items():
            # A lineage is a list of taxa. It becomes one text, as in a classic OTU table.
            if isinstance(value, list | tuple):
                row[key] = "; ".join(map(str, value))
        rows.append(row)
    return pd.DataFrame(rows, table.ids(axis).tolist())


def _parts_of_biom(table: Any) -> Parts:
    return Parts(
        table.matrix_data.T,
        row_names=table.ids().tolist(),
        column_names=pd.Index(table.ids("observation").tolist(), object),
        row_data=_biom_metadata(table, "sample"),
        column_data=_biom_metadata(table, "observation"),
    )


def _parts_of_frame(value: CountsLike, metadata_headers: list[str]) -> Parts:
    frame = as_pandas(value)
    row_names = frame.index

    # Other libraries' frames have no index, so the names of the rows can only be a column.
    was_converted = frame is not value
    if was_converted and isinstance(row_names, pd.RangeIndex) and not row_names.name:
        row_names = None
        if frame.shape[1] > 1 and frame.columns[0] not in metadata_headers:
            first_header = frame.columns[0]
            first_column = pd.Index(frame[first_header])
            if first_column.inferred_type == "string" and first_column.is_unique:
                frame = frame.set_index(first_header)
                row_names = first_column

    present = [header for header in metadata_headers if header in frame]
    if not present:
        return Parts(frame, row_names, frame.columns)
    matrix = frame.drop(columns=present)
    return Parts(matrix, row_names, matrix.columns, row_data=frame[present])


def taken_apart(
    value: CountsLike, layer: str | None = None, metadata_headers: Sequence[str] = ()
) -> Parts:
    """Split a supported container into its matrix, its names and its metadata.

    Any other object is refused, since NumPy would index it again and again to find its shape.

    Args:
        value: the container.
        layer: the layer to take from an AnnData.
        metadata_headers: the columns of a data frame that are about the rows, and are not counts.
    """
    if is_anndata(value):
        return _parts_of_anndata(value, layer)
    if layer is not None:
        raise ValueError(f"layer is {layer!r}, but a {type(value).__name__} has no layers.")
    if is_frame(value):
        return _parts_of_frame(value, list(dict.fromkeys(metadata_headers)))
    if _is_biom(value):
        return _parts_of_biom(value)
    is_array = hasattr(value, "__array__") or hasattr(value, "__array_interface__")
    if is_array or sparse.issparse(value) or isinstance(value, Sequence | Number):
        return Parts(value)
    raise ValueError(
        "Expected a 2D array of rows × columns, a sparse matrix, a data frame, an AnnData or a "
        f"BIOM table, but got a {type(value).__name__}."
    )
