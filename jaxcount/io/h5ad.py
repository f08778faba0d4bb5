"""AnnData's files."""

import warnings
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from jaxcount.counts.table import Counts
from jaxcount.extras import require
from jaxcount.io.files import parsed_as
from jaxcount.io.hdf5 import hdf5_file
from jaxcount.io.matrices import checked_structure, made_unique, the_one
from jaxcount.io.options import Options, Part, Table


def _contents(path: Path, file: Any) -> tuple[Any, dict[str, tuple[Any, Any]]]:
    """``obs``, and each layer with its ``var``. Those of a current file stay on the disk."""
    anndata = require("anndata", extra="formats")
    with parsed_as("an AnnData file"), warnings.catch_warnings(action="ignore"):
        if "encoding-type" not in file.attrs:  # from before version 0.8
            data = anndata.read_h5ad(path)
            layers = {
                name: (x, data.var)
                for name, x in ({"X": data.X} | dict(data.layers)).items()
                if x is not None
            }
            return data.obs, layers | ({"raw": (data.raw.X, data.raw.var)} if data.raw else {})

        def lazy(item: Any) -> Any:
            return item if hasattr(item, "shape") else anndata.io.sparse_dataset(item)

        var = anndata.io.read_elem(file["var"])
        stored = {"X": file.get("X"), **file.get("layers", {})}
        layers = {name: (lazy(x), var) for name, x in stored.items() if x is not None}
        if "raw/X" in file:
            layers["raw"] = lazy(file["raw/X"]), anndata.io.read_elem(file["raw/var"])
        return anndata.io.read_elem(file["obs"]), layers


def h5ad_parts(path: Path, options: Options, size: int | None) -> Iterator[Part]:
    with hdf5_file(path) as file:
        obs, layers = _contents(path, file)
        layer = the_one("layer", options.layer or ("X" if "X" in layers else None), list(layers))
        (stored, var), others = layers[layer], [name for name in layers if name != layer]
        if stored.shape != (len(obs), len(var)):
            raise ValueError(f"It names {len(obs):,} × {len(var):,}, but claims {stored.shape}.")
        columns, notes = made_unique(var.index)
        about = var.set_axis(columns) if var.shape[1] else None
        if getattr(stored, "format", None) == "csc":  # whose rows cannot be read by themselves
            with parsed_as("an AnnData file"):
                stored = checked_structure(stored[:, :]).tocsr()

        def read(part: slice) -> Table:
            with parsed_as("an AnnData file"):
                matrix, rows = checked_structure(stored[part]), obs.iloc[part]
            try:
                counts = Counts(
                    matrix,
                    row_names=rows.index,
                    column_names=columns,
                    row_data=rows if rows.shape[1] else None,
                    column_data=about,
                )
            except ValueError as error:
                hint = f" This is layer {layer!r}. Set layer to try one of {others}." * bool(others)
                raise ValueError(f"{error}{hint}") from None
            return Table(counts, [f"layer {layer!r}", *notes])

        size = size or len(obs) or 1
        yield from (partial(read, slice(i, i + size)) for i in range(0, len(obs) or 1, size))


def read_h5ad(path: Path, options: Options) -> Table:
    (table,) = (part() for part in h5ad_parts(path, options, None))
    return table
