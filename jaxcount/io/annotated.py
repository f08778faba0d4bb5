"""Annotated matrices: AnnData's .h5ad and Zarr stores, and Loom files."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from html import unescape
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from jaxcount.counts.containers import chosen_layer, layers_of, named_layers
from jaxcount.counts.table import Counts
from jaxcount.counts.validation import compressed
from jaxcount.extras import require
from jaxcount.io.files import Source, parsed_as
from jaxcount.io.hdf5 import hdf5_file
from jaxcount.io.matrices import checked_structure, chosen_features, made_unique, own_labels
from jaxcount.io.read_options import Options, Part, Plan, ReadResult, rounded

_DENSE_CELLS = 2**24  # A dense layer is read in slabs of this size, so that it is never held whole.


class _Contents(NamedTuple):
    """``obs``, and each layer with its ``var``. The layers stay on the disk where they can."""

    obs: pd.DataFrame
    layers: dict[str, tuple[Any, pd.DataFrame]]


def _anndata_contents(source: Source, file: Any) -> _Contents:
    anndata = require("anndata", extra="formats")
    with parsed_as("an AnnData file"), warnings.catch_warnings(action="ignore"):
        if "encoding-type" not in file.attrs:  # from before version 0.8
            data = (
                anndata.read_zarr(source.path)
                if source.is_folder
                else anndata.read_h5ad(source.binary())
            )
            return _Contents(data.obs, layers_of(data))

        def lazy(item: Any) -> Any:
            return (
                item if item is None or hasattr(item, "shape") else anndata.io.sparse_dataset(item)
            )

        stored = file["layers"] if "layers" in file else {}  # noqa: SIM401
        layers = {name: lazy(stored[name]) for name in stored}
        raw = (
            (lazy(file["raw/X"]), anndata.io.read_elem(file["raw/var"]))
            if "raw/X" in file
            else None
        )
        named = named_layers(lazy(file.get("X")), layers, anndata.io.read_elem(file["var"]), raw)
        return _Contents(anndata.io.read_elem(file["obs"]), named)


class _Transposed(NamedTuple):
    """A dataset of features × samples, whose samples are read by slice."""

    dataset: Any

    @property
    def shape(self) -> tuple[int, ...]:
        return self.dataset.shape[::-1]

    def __getitem__(self, rows: Any) -> Any:
        return self.dataset[:, rows].T


def _loom_contents(_: Source, file: Any) -> _Contents:
    def values(vector: Any) -> Any:
        # Loom writes what is not ASCII as XML entities.
        is_text = vector.dtype.kind in "SO"
        return list(map(unescape, vector.asstr("utf-8")[()])) if is_text else vector[()]

    def table(group: Any, size: int, *names: str) -> pd.DataFrame:
        vectors = {name: values(x) for name, x in group.items() if x.ndim == 1}
        frame = pd.DataFrame(vectors, range(size))
        return next((frame.set_index(name) for name in names if name in frame), frame)

    with parsed_as("a Loom file"):
        num_features, num_samples = file["matrix"].shape
        obs = table(file["col_attrs"], num_samples, "CellID", "obs_names")
        var = table(file["row_attrs"], num_features, "Gene", "var_names", "Accession")
        layers = {name: _Transposed(x) for name, x in file.get("layers", {}).items()}
        return _Contents(obs, named_layers(_Transposed(file["matrix"]), layers, var, None))


@contextmanager
def _zarr_group(source: Source) -> Iterator[Any]:
    zarr = require("zarr", extra="formats")
    with parsed_as("a Zarr store"):
        group = zarr.open_group(source.path, mode="r")
    yield group


def _rows(stored: Any, rows: slice) -> Any:
    if hasattr(stored, "format"):
        return checked_structure(stored[rows])
    step = max(_DENSE_CELLS // max(stored.shape[1], 1), 1)
    starts = range(rows.start, rows.stop, step) or [0]
    slabs = (np.asarray(stored[i : min(i + step, rows.stop)]) for i in starts)
    parts = [
        compressed(x.astype("f4" if x.dtype == "f2" else x.dtype.newbyteorder("="), copy=False))
        for x in slabs
    ]
    return parts[0] if len(parts) == 1 else sparse.vstack(parts, "csr")


def _parts(contents: _Contents, options: Options, plan: Plan) -> Iterator[Part]:
    obs, layers = contents
    layer = chosen_layer(options.layer, list(layers))
    (stored, var) = layers[layer]
    others = [name for name in layers if name != layer]
    if stored.shape != (len(obs), len(var)):
        raise ValueError(f"It names {len(obs):,} × {len(var):,}, but claims {stored.shape}.")
    kept, left_out = chosen_features(var, options)
    var = var.iloc[kept]
    columns, notes = made_unique(var.index)
    about = var.set_axis(columns) if var.shape[1] else None
    labels, labelled = own_labels(obs, options, plan)
    if getattr(stored, "format", None) == "csc":  # whose rows cannot be read by themselves
        with parsed_as("an annotated matrix"):
            stored = checked_structure(stored[:, :]).tocsr()

    def read(part: slice) -> ReadResult:
        with parsed_as("an annotated matrix"):
            matrix = rounded(_rows(stored, part), options.round_counts)
        rows = obs.iloc[part]
        try:
            counts = Counts(
                matrix if isinstance(kept, slice) else matrix[:, kept],
                row_names=rows.index,
                column_names=columns,
                labels=None if labels is None else labels[part],
                row_data=rows if rows.shape[1] else None,
                column_data=about,
            )
        except ValueError as error:
            hint = f" This is layer {layer!r}. Set layer to try one of {others}." * bool(others)
            raise ValueError(f"{error}{hint}") from None
        return ReadResult(counts, [f"layer {layer!r}", *left_out, *notes, *labelled])

    size = plan.size or len(obs) or 1
    return (partial(read, slice(i, min(i + size, len(obs)))) for i in range(0, len(obs) or 1, size))


def anndata_parts(source: Source, options: Options, plan: Plan) -> Iterator[Part]:
    with (_zarr_group if source.is_folder else hdf5_file)(source) as file:
        yield from _parts(_anndata_contents(source, file), options, plan)


def loom_parts(source: Source, options: Options, plan: Plan) -> Iterator[Part]:
    with hdf5_file(source) as file:
        yield from _parts(_loom_contents(source, file), options, plan)
